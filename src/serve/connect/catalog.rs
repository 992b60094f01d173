//! `spark.catalog`. Each call is a relation, whose columns the client reads by their places.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, ListBuilder, RecordBatch, StringBuilder};
use datafusion::arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::Ident;

use super::errors::{lacks, refused};
use super::held::held_batch;
use super::proto;
use super::proto::catalog::CatType;
use super::translate::Translator;
use super::types::text_of;
use crate::bind::names::quoted;
use crate::catalog::LOCATION;
use crate::error::{Error, ErrorClass, Result, unless_missing};
use crate::functions::spark::{self, type_name};
use crate::session::listing::{Description, Entry, Kind};
use crate::syntax::dataset::Source;
use crate::syntax::statement::{ColumnDefinition, Command, CreateTable, Name, Statement as Tree, display_name};
use crate::syntax::trees::select_all;
use crate::table::report::{rows, texts};
use crate::table::{Field, Type};

fn flags(values: impl IntoIterator<Item = bool>) -> ArrayRef {
    Arc::new(values.into_iter().map(Some).collect::<BooleanArray>())
}

/// Of full names, the levels after the catalog.
fn namespaces<'a>(homes: impl IntoIterator<Item = &'a [String]>) -> ArrayRef {
    let mut lists = ListBuilder::new(StringBuilder::new());
    homes.into_iter().for_each(|home| lists.append_value(home.iter().skip(1).map(Some)));
    Arc::new(lists.finish())
}

/// `*` stands for any text, and `|` parts the choices.
fn matches(pattern: &Option<String>, name: &str) -> bool {
    let options = glob::MatchOptions { case_sensitive: false, ..glob::MatchOptions::new() };
    let fits = |choice: &str| {
        let parts: Vec<_> = choice.trim().split('*').map(glob::Pattern::escape).collect();
        glob::Pattern::new(&parts.join("*")).is_ok_and(|own| own.matches_with(name, options))
    };
    pattern.as_ref().is_none_or(|pattern| pattern.split('|').any(fits))
}

fn table_rows(found: &[(Entry, Description)]) -> Result<RecordBatch> {
    let entries = || found.iter().map(|(entry, _)| entry);
    let kind = |entry: &Entry| match entry.kind {
        Kind::Table => Some("MANAGED"),
        Kind::View => Some("VIEW"),
        Kind::Temporary => Some("TEMPORARY"),
    };
    rows(vec![
        ("name", texts(entries().map(|own| Some(&own.name)))),
        ("catalog", texts(entries().map(|own| own.home.first()))),
        ("namespace", namespaces(entries().map(|own| &own.home[..]))),
        ("description", texts(found.iter().map(|(_, own)| own.comment.as_ref()))),
        ("tableType", texts(entries().map(kind))),
        ("isTemporary", flags(entries().map(|own| own.kind == Kind::Temporary))),
    ])
}

fn function_rows(found: &[(String, Option<String>)]) -> Result<RecordBatch> {
    let nothing = || texts(found.iter().map(|_| None::<&str>));
    rows(vec![
        ("name", texts(found.iter().map(|(name, _)| Some(name)))),
        ("catalog", nothing()),
        ("namespace", nothing()),
        ("description", texts(found.iter().map(|(_, text)| text.as_ref()))),
        ("className", nothing()),
        ("isTemporary", flags(found.iter().map(|_| true))),
    ])
}

impl Translator<'_> {
    pub(super) async fn catalog(&mut self, call: proto::Catalog) -> Result<Source> {
        let batch = match call.cat_type.ok_or_else(|| lacks("a call of the catalog"))? {
            CatType::CreateTable(create) => return self.create_table(create).await,
            CatType::CreateExternalTable(proto::CreateExternalTable { table_name, path, source, schema, options }) => {
                return self
                    .create_table(proto::CreateTable { table_name, path, source, schema, options, description: None })
                    .await;
            }
            other => self.catalog_rows(other).await?,
        };
        Ok(Source::Rows(held_batch(self.client, &batch)?))
    }

    fn within(&self, namespace: &Option<String>, name: &str) -> Result<Name> {
        Ok([namespace.as_deref().map_or(Ok(Vec::new()), |own| self.name(own))?, self.name(name)?].concat())
    }

    async fn existing(&self, name: &[Ident]) -> Result<(Entry, Description)> {
        let missing =
            || Error::of(ErrorClass::TableNotFound, format!("table or view {} does not exist", display_name(name)));
        self.draft.entry(name).await?.ok_or_else(missing)
    }

    async fn full_name(&self, name: &str) -> Result<Vec<String>> {
        let (entry, _) = self.existing(&self.name(name)?).await?;
        Ok([entry.home, vec![entry.name.to_lowercase()]].concat())
    }

    fn functions(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<(String, Option<String>)> {
        let built_in = spark::reference()
            .flat_map(|own| own.names().map(move |name| (name.to_owned(), Some(own.description.to_owned()))));
        let own =
            self.draft.environment().objects.functions.iter().map(|own| (own.name.value.clone(), own.comment.clone()));
        let mut all: Vec<_> = built_in.chain(own).filter(|(name, _)| is_wanted(name)).collect();
        all.sort();
        all
    }

    async fn catalog_rows(&mut self, call: CatType) -> Result<RecordBatch> {
        use CatType::*;
        let current = self.client.session.namespace();
        let (text, flag) =
            (|own: &str| rows(vec![("value", texts([Some(own)]))]), |own| rows(vec![("value", flags([own]))]));
        match call {
            CurrentCatalog(_) => text(&current[0]),
            CurrentDatabase(_) => text(&current[1..].join(".")),
            SetCurrentCatalog(own) => {
                self.client.command(Command::Use(vec![Ident::new(own.catalog_name)])).await.and(flag(true))
            }
            SetCurrentDatabase(own) => {
                self.client.command(Command::Use(self.name(&own.db_name)?)).await.and(flag(true))
            }
            ListCatalogs(own) => {
                let names: Vec<_> =
                    self.draft.catalog_names().into_iter().filter(|name| matches(&own.pattern, name)).collect();
                rows(vec![
                    ("name", texts(names.iter().map(Some))),
                    ("description", texts(names.iter().map(|_| None::<&str>))),
                ])
            }
            ListDatabases(own) => {
                let all = self.draft.namespaces(&[quoted(&current[0])]).await?.into_iter();
                let names = all.filter(|path| matches(&own.pattern, &path[1..].join(".")));
                self.database_rows(names.map(|path| path.iter().map(|part| quoted(part)).collect()).collect()).await
            }
            GetDatabase(own) => self.database_rows(vec![self.name(&own.db_name)?]).await,
            DatabaseExists(own) => {
                flag(unless_missing(self.draft.namespace(&self.name(&own.db_name)?).await)?.is_some())
            }
            ListTables(own) => {
                let current = || Ok(current.iter().map(|part| quoted(part)).collect());
                let namespace: Name = own.db_name.as_deref().map_or_else(current, |name| self.name(name))?;
                let mut found = Vec::new();
                for entry in [self.draft.entries(&namespace).await?, self.draft.temporary_entries()].concat() {
                    if matches(&own.pattern, &entry.name) {
                        let name: Name = entry.home.iter().chain([&entry.name]).map(|part| quoted(part)).collect();
                        // One table that cannot be read must not hide the rest.
                        let description = self.existing(&name).await.map(|(_, own)| own).unwrap_or_default();
                        found.push((entry, description));
                    }
                }
                table_rows(&found)
            }
            GetTable(own) => table_rows(&[self.existing(&self.within(&own.db_name, &own.table_name)?).await?]),
            TableExists(own) => flag(self.draft.entry(&self.within(&own.db_name, &own.table_name)?).await?.is_some()),
            ListColumns(own) => self.column_rows(self.within(&own.db_name, &own.table_name)?).await,
            ListFunctions(own) => function_rows(&self.functions(|name| matches(&own.pattern, name))),
            FunctionExists(own) => {
                flag(!self.functions(|name| name.eq_ignore_ascii_case(&own.function_name)).is_empty())
            }
            GetFunction(own) => match &self.functions(|name| name.eq_ignore_ascii_case(&own.function_name))[..] {
                [] => Err(Error::of(
                    ErrorClass::RoutineNotFound,
                    format!("function {} does not exist", own.function_name),
                )),
                found => function_rows(found),
            },
            DropTempView(own) => {
                let name = vec![Ident::new(own.view_name)];
                let exists = self.draft.environment().view(&name)?.is_some();
                if exists {
                    self.client.command(Command::DropView { name, if_exists: true }).await?;
                }
                flag(exists)
            }
            // The engine caches what it reads, and sees each commit at once. So these only keep a record.
            IsCached(own) => self
                .full_name(&own.table_name)
                .await
                .and_then(|name| flag(self.client.kept.lock().cached_tables.contains(&name))),
            CacheTable(own) => self
                .full_name(&own.table_name)
                .await
                .and_then(|name| flag(self.client.kept.lock().cached_tables.insert(name))),
            UncacheTable(own) => self
                .full_name(&own.table_name)
                .await
                .and_then(|name| flag(self.client.kept.lock().cached_tables.remove(&name))),
            RefreshTable(proto::RefreshTable { table_name })
            | RecoverPartitions(proto::RecoverPartitions { table_name }) => {
                self.full_name(&table_name).await.and(flag(true))
            }
            ClearCache(_) => {
                let mut kept = self.client.kept.lock();
                kept.cached_tables.clear();
                kept.persisted.clear();
                flag(true)
            }
            RefreshByPath(_) => flag(true),
            DropGlobalTempView(_) | CreateTable(_) | CreateExternalTable(_) => Err(refused("global temporary views")),
        }
    }

    async fn database_rows(&self, names: Vec<Name>) -> Result<RecordBatch> {
        let mut found = Vec::new();
        for name in names {
            found.push(self.draft.namespace(&name).await?);
        }
        let property = |key: &str| texts(found.iter().map(|(_, properties)| properties.get(key)));
        rows(vec![
            ("name", texts(found.iter().map(|(path, _)| Some(path[1..].join("."))))),
            ("catalog", texts(found.iter().map(|(path, _)| path.first()))),
            ("description", property("comment")),
            ("locationUri", property(LOCATION)),
        ])
    }

    async fn column_rows(&mut self, name: Name) -> Result<RecordBatch> {
        let (_, description) = self.existing(&name).await?;
        let statement = self.prepare(Tree::query(select_all(name.into()))).await?;
        let fields = statement.schema().fields();
        let details = || fields.iter().map(|field| description.columns.iter().find(|own| own.name == *field.name()));
        rows(vec![
            ("name", texts(fields.iter().map(|own| Some(own.name())))),
            ("description", texts(details().map(|own| own?.comment.as_ref()))),
            ("dataType", texts(fields.iter().map(|own| Some(type_name(own))))),
            ("nullable", flags(fields.iter().map(|own| own.is_nullable()))),
            ("isPartition", flags(details().map(|own| own.is_some_and(|own| own.is_partition)))),
            ("isBucket", flags(fields.iter().map(|_| false))),
            ("isCluster", flags(details().map(|own| own.is_some_and(|own| own.is_clustering)))),
        ])
    }

    async fn create_table(&mut self, call: proto::CreateTable) -> Result<Source> {
        let name = self.name(&call.table_name)?;
        let mut create = CreateTable { location: call.path, ..CreateTable::named(name.clone()) };
        super::writes::set_source(&mut create, call.source.as_deref())?;
        create
            .properties
            .extend(call.options.into_iter().chain(call.description.map(|text| ("comment".to_owned(), text))));
        let declared = call.schema.map(|schema| self.draft.spark()?.field("", &text_of(&schema)?)).transpose()?;
        if let Some(DataType::Struct(fields)) = declared.as_ref().map(|own| own.data_type()) {
            for own in fields {
                let field = Field::optional(0, own.name(), Type::from_arrow(own.data_type())?);
                create.columns.push(ColumnDefinition { field, default: None });
            }
        }
        self.client.command(Command::CreateTable(create)).await?;
        Ok(self.table(name, None))
    }
}
