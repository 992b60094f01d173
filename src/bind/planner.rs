//! Plans one statement. It loads each table once, so the whole statement sees one snapshot of it.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{DFSchema, TableReference};
use datafusion::datasource::MemTable;
use datafusion::datasource::listing::ListingTable;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement as DataFusionStatement};
use datafusion::sql::planner::SqlToRel;
use datafusion::sql::sqlparser::ast::{self, FunctionArg, Ident, Query};

use super::datasets::Datasets;
use super::environment::{Environment, SessionObjects};
use super::identity::Identities;
use super::objects::{Accesses, Object, ObjectKind};
use super::query::Binder;
use crate::bind::arguments;
use crate::bind::catalogs::Catalogs;
use crate::bind::context::Context;
use crate::bind::information_schema;
use crate::bind::lookup::Loaded;
use crate::bind::mentions::{Mentions, factor_key};
use crate::bind::names::{Binding, can_mean, pick};
use crate::bind::table_functions::{TABLE_CHANGES, TABLE_HEALTH};
use crate::bind::views::{Origin, View, view_table};
use crate::catalog::{FORMATS, any_format};
use crate::error::{Error, Result};
use crate::files::{self, Format};
use crate::scan::Provider;
use crate::syntax::dialect::Language;
use crate::syntax::parser::{TIMESTAMP_AS_OF, VERSION_AS_OF};
use crate::syntax::statement::RoutineBody;
use crate::syntax::statement::display_name;
use crate::syntax::trees::{format_of_source, select_all};
use crate::table::zone::time_zone;
use crate::table::{CommitContext, METADATA_TABLES, MetadataColumn, Table, Transaction, Version};

pub(crate) struct Planner<'a> {
    pub environment: &'a Environment,
    pub state: &'a SessionState,
    /// The session's, or while a view is being expanded those of its creation.
    pub catalogs: Catalogs,
    /// By the table's path.
    pub loaded: HashMap<(Vec<String>, Version), Loaded>,
    pub views_in_progress: Vec<View>,
    pub commit: CommitContext,
    pub transaction: Option<Arc<Transaction>>,
    pub accesses: Accesses,
    /// The branches that the statement's queries name.
    pub queried: Vec<Arc<dyn Table>>,
    /// The table that the statement writes to.
    pub written: Option<Arc<dyn Table>>,
    /// Whether it has a source that may not give its rows a second time.
    pub reads_once: bool,
    /// The WITH before a statement that writes.
    pub with: Option<ast::With>,
    /// A temporary view that a procedure wants the session to have.
    pub new_view: Option<crate::syntax::statement::CreateView>,
    /// Its views share them too.
    pub identities: Arc<Identities>,
}

/// The tables that some part of a statement names.
pub(crate) struct Tables<'a> {
    /// By [`factor_key`]. A failure matters only if the name turns out not to be that of a WITH query.
    pub known: HashMap<String, Result<Binding>>,
    /// The WITH before a statement that writes.
    pub with: Option<ast::With>,
    pub context: Context<'a>,
    pub language: Language,
    pub objects: Arc<SessionObjects>,
    pub datasets: Option<Arc<Datasets>>,
    /// The current catalog, and the levels of the current namespace.
    pub namespace: Vec<String>,
    pub identities: Arc<Identities>,
}

/// What a name in FROM stands for.
pub(crate) struct Source {
    pub path: Vec<String>,
    pub provider: Arc<dyn TableProvider>,
    pub hidden_columns: usize,
}

impl<'a> Planner<'a> {
    pub fn new(environment: &'a Environment, state: &'a SessionState) -> Self {
        Self {
            environment,
            state,
            catalogs: environment.catalogs.clone(),
            loaded: HashMap::new(),
            views_in_progress: Vec::new(),
            commit: CommitContext {
                summary: environment.summary.clone(),
                watch: state.config().get_extension().unwrap_or_default(),
                ..CommitContext::default()
            },
            transaction: environment.transaction.clone(),
            accesses: Accesses::default(),
            queried: Vec::new(),
            new_view: None,
            written: None,
            reads_once: false,
            identities: Arc::default(),
            with: None,
        }
    }

    pub fn zone(&self) -> &'a str {
        time_zone(self.state.config_options())
    }

    /// That of the innermost view that is being planned, or else the session's.
    pub fn language(&self) -> Language {
        self.views_in_progress.last().map_or_else(|| Language::of(self.state.config_options()), |view| view.language)
    }

    /// What an expression that names no table is bound with.
    pub fn no_tables(&self) -> Tables<'a> {
        Tables {
            known: HashMap::new(),
            with: None,
            context: Context::new(self.state),
            language: self.language(),
            // A stored view means the same in every session.
            objects: if self.origin() == Origin::Session {
                Arc::clone(&self.environment.objects)
            } else {
                Arc::default()
            },
            datasets: self.datasets().cloned(),
            namespace: self.environment.catalogs.current.path(),
            identities: Arc::default(),
        }
    }

    pub async fn query(&mut self, mut query: Box<Query>) -> Result<LogicalPlan> {
        let mut mentions = Mentions::default();
        mentions.add(&mut query);
        let tables = self.load(&mut mentions).await;
        Binder::new(&tables).written_for(self.views_in_progress.last()).statement(&query)
    }

    /// DataFusion plans the rest of a COPY, on a view of the bound query.
    async fn bound_copy(&mut self, mut copy: CopyToStatement, query: Box<Query>) -> Result<LogicalPlan> {
        const ROWS: &str = "rows";
        let mut context = Context::new(self.state);
        context.tables.insert(TableReference::bare(ROWS), view_table(self.query(query).await?));
        copy.source = CopyToSource::Relation(vec![Ident::new(ROWS)].into());
        let plan = SqlToRel::new(&context).statement_to_plan(DataFusionStatement::CopyTo(copy))?;
        crate::bind::copy::through_export(plan, self.catalogs.main_storage())
    }

    /// A query, or a statement that DataFusion plans.
    pub async fn datafusion_statement(&mut self, statement: DataFusionStatement) -> Result<LogicalPlan> {
        match &statement {
            DataFusionStatement::CopyTo(copy) => {
                self.accesses.writes.insert(Object::path(&copy.target));
                let query = match &copy.source {
                    CopyToSource::Relation(name) => select_all(name.clone()),
                    CopyToSource::Query(query) => query.clone(),
                };
                return self.bound_copy(copy.clone(), query).await;
            }
            DataFusionStatement::CreateExternalTable(create) => {
                self.accesses.reads.extend(create.locations.iter().map(|location| Object::path(location)));
            }
            DataFusionStatement::Statement(inner) => match &**inner {
                ast::Statement::Query(query) => return self.query(query.clone()).await,
                ast::Statement::ShowVariable { .. } | ast::Statement::ShowFunctions { .. } => {}
                other => return Err(Error::unsupported(format!("this statement is not supported: {other}"))),
            },
            _ => {}
        }
        let mut state = self.state.clone();
        state.config_mut().options_mut().catalog.information_schema = true;
        Ok(state.statement_to_plan(statement).await?)
    }

    pub async fn load(&mut self, mentions: &mut Mentions) -> Tables<'a> {
        let mut tables = Tables { identities: Arc::clone(&self.identities), ..self.no_tables() };
        // A view does not see the WITH of the statement that uses it.
        if let Some(mut with) = self.with.clone().filter(|_| self.views_in_progress.is_empty()) {
            mentions.add_with(&mut with);
            tables.with = Some(with);
        }
        if let Some(datasets) = &tables.datasets {
            mentions.extend(&datasets.mentions);
            mentions.tables.retain(|(name, _)| datasets.find(name).is_none());
        }
        // The list grows as it is walked.
        let mut walked = 0;
        while let Some(name) = mentions.functions.get(walked) {
            walked += 1;
            match tables.objects.function(name).map(|function| function.body.clone()) {
                Some(RoutineBody::Scalar(mut value)) => mentions.add(&mut value),
                Some(RoutineBody::Table { mut query, .. }) => mentions.add(&mut query),
                None => {}
            }
        }
        for (name, arguments) in &mentions.tables {
            let key = factor_key(name, arguments.as_ref());
            let name: Vec<_> = name.0.iter().filter_map(|part| part.as_ident().cloned()).collect();
            if tables.known.contains_key(&key) {
                continue;
            }
            let (mut arguments, columns) =
                (arguments.clone().map(|arguments| arguments.args), &mentions.metadata_columns);
            let last = arguments.as_mut().and_then(|all| all.pop_if(|last| time_travel(last).is_some()));
            let travel = last.as_ref().and_then(time_travel);
            let is = |function: &str| matches!(&name[..], [written] if can_mean(written, function));
            let format = Format::ALL.into_iter().find(|format| is(format.function()));
            let source = match (arguments.as_deref(), travel, format) {
                (None, ..) | (Some([]), Some(_), _) => self.source(&name, travel, columns).await,
                (Some(arguments), ..)
                    if let Some(format) = FORMATS.into_iter().find(|format| is(&format.scan_function())) =>
                {
                    self.scan_by_path(format, arguments, travel, columns).await
                }
                (_, Some((clause, _)), _) => {
                    Err(Error::invalid(format!("{clause} takes a table, and {} is a function", display_name(&name))))
                }
                (Some(arguments), ..) if let Some(format) = format_of_source(&name) => {
                    Box::pin(self.data_source(format, arguments)).await
                }
                (Some(arguments), ..) if is(TABLE_CHANGES) => self.table_changes(arguments).await,
                (Some(arguments), ..) if is(TABLE_HEALTH) => self.health_source(arguments).await,
                (Some(arguments), _, Some(format)) => {
                    let path = vec![format.function().to_owned()];
                    self.read_files(format, arguments).await.map(|provider| Source {
                        path,
                        provider,
                        hidden_columns: 0,
                    })
                }
                _ => {
                    let registered = self.state.table_functions().keys().any(|own| is(own));
                    self.reads_once |= registered && !["generate_series", "range"].into_iter().any(is);
                    continue;
                }
            };
            let reference = arguments.map(|_| vec![key.clone()]);
            let binding = source.map(|mut source| {
                if let Some((provider, added)) = files::with_metadata_columns(&source.provider, columns) {
                    (source.provider, source.hidden_columns) = (provider, added);
                }
                let reference = reference.unwrap_or_else(|| reference_to(&source.path, name.len()));
                let binding =
                    Binding::of(source.path, reference, source.provider.schema().fields(), source.hidden_columns);
                tables.context.tables.insert(table_reference(&binding.reference), source.provider);
                binding
            });
            tables.known.insert(key, binding);
        }
        tables
    }

    /// Whether `name` means something of the session's own, which hides a catalog's table.
    pub async fn is_session_name(&self, name: &[Ident]) -> Result<bool> {
        Ok(self.environment.view(name)?.is_some() || self.registered(name).await?.is_some())
    }

    /// Temporary views, and tables registered with DataFusion that need no qualifier.
    pub fn temporary_names(&self) -> Vec<String> {
        let registered = self.state.schema_for_ref("table").map(|schema| schema.table_names()).unwrap_or_default();
        let mut names: Vec<_> = self.environment.views.iter().map(|view| view.name.clone()).chain(registered).collect();
        names.sort();
        names
    }

    /// A table that the application, or CREATE EXTERNAL TABLE, registered with DataFusion.
    async fn registered(&self, name: &[Ident]) -> Result<Option<Source>> {
        let defaults = &self.state.config_options().catalog;
        let [catalog, schema] =
            [&defaults.default_catalog, &defaults.default_schema].map(|name| crate::bind::names::quoted(name));
        let (catalog, schema, table) = match name {
            [table] => (&catalog, &schema, table),
            [schema, table] => (&catalog, schema, table),
            [catalog, schema, table] => (catalog, schema, table),
            _ => return Ok(None),
        };
        let list = self.state.catalog_list();
        let Some((catalog, catalog_name)) =
            pick(catalog, list.catalog_names(), |name| name)?.and_then(|name| Some((list.catalog(&name)?, name)))
        else {
            return Ok(None);
        };
        let Some((schema, schema_name)) =
            pick(schema, catalog.schema_names(), |name| name)?.and_then(|name| Some((catalog.schema(&name)?, name)))
        else {
            return Ok(None);
        };
        let table = pick(table, schema.table_names(), |name| name)?.unwrap_or_else(|| table.value.clone());
        Ok(schema.table(&table).await?.map(|provider| Source {
            path: vec![catalog_name, schema_name, table],
            provider,
            hidden_columns: 0,
        }))
    }

    async fn source(
        &mut self,
        name: &[Ident],
        travel: Option<(&str, &ast::Expr)>,
        metadata_columns: &[MetadataColumn],
    ) -> Result<Source> {
        let plain = |path, provider| match travel {
            Some((clause, _)) => Err(Error::invalid(format!(
                "{clause} takes an {} table, and {} is not one",
                any_format(),
                display_name(name)
            ))),
            None => Ok(Source { path, provider, hidden_columns: 0 }),
        };
        if let [file @ Ident { quote_style: Some('\''), .. }] = name {
            self.accesses.reads.insert(Object::path(&file.value));
            let provider =
                files::open(&file.value, Default::default(), self.catalogs.main_storage(), self.zone(), self.state)
                    .await;
            return plain(vec![file.value.clone()], provider.map_err(|error| error.about(&file.value))?);
        }
        // A stored view means the same in every session.
        let sees_session = self.origin() == Origin::Session;
        if sees_session && let Some(view) = self.temporary_view(name)? {
            self.accesses.reads.insert(Object::new(ObjectKind::Temporary, vec![view.name.clone()]));
            return plain(vec![view.name.clone()], view_table(self.expand(&view).await?));
        }
        if let Some((path, provider)) = information_schema::find(self, name).await? {
            return plain(path, provider);
        }
        if sees_session && let Some(source) = self.registered(name).await? {
            self.accesses
                .reads
                .insert(Object::new(ObjectKind::Temporary, source.path.last().cloned().into_iter().collect()));
            let provider = &source.provider;
            self.reads_once |= !(provider.is::<MemTable>()
                || provider.is::<ListingTable>()
                || provider.is::<files::ExternalTable>()
                || provider.is::<Provider>());
            return plain(source.path, source.provider);
        }
        if let Some(found) = self.find_version(name).await? {
            let loaded = self.chosen_version(name, found, travel, false).await?;
            return Ok(self.scan_source(loaded, metadata_columns));
        }
        if let Some(view) = self.catalogs.find_view(name).await? {
            self.accesses.reads.insert(view.object());
            return plain(view.path(), view_table(self.expand_stored(&view).await?));
        }
        if let Some((last, table @ [_, ..])) = name.split_last()
            && let Some(kind) = metadata_table_named(&last.value)
            && let Some(found) = self.find_version(table).await?
        {
            let loaded = self.chosen_version(name, found, travel, true).await?;
            let provider = loaded.table.metadata_table(kind, self.zone()).await?;
            self.accesses.reads.insert(loaded.object);
            return Ok(Source {
                path: [loaded.path, vec![last.value.to_lowercase()]].concat(),
                provider,
                hidden_columns: 0,
            });
        }
        if !sees_session && self.is_session_name(name).await? {
            return Err(Error::invalid(format!("a stored view cannot use {}, which is temporary", display_name(name))));
        }
        if let Some((last, table @ [_, ..])) = name.split_last()
            && self.find_table(table).await?.is_some()
        {
            let error = Error::not_found(format!("table {} has no metadata table {last}", display_name(table)));
            return Err(error.at(last.span).suggesting(&last.value, METADATA_TABLES));
        }
        // In `t.files`, it is `t` that is missing.
        let name = match name.split_last() {
            Some((last, table @ [_, ..]))
                if metadata_table_named(&last.value).is_some()
                    && self.catalogs.find_namespace(table).await?.is_none() =>
            {
                table
            }
            _ => name,
        };
        Err(self.catalogs.no_such_table(name, self.temporary_names()).await)
    }

    /// `found` tells whether the name chose a version.
    async fn chosen_version(
        &mut self,
        name: &[Ident],
        found: (Loaded, bool),
        travel: Option<(&str, &ast::Expr)>,
        is_metadata: bool,
    ) -> Result<Loaded> {
        match (found, travel) {
            ((_, true), Some((clause, _))) => {
                Err(Error::invalid(format!("{} already names a version, so it takes no {clause}", display_name(name))))
            }
            ((main, false), Some(travel)) => self.travel(main, travel).await,
            ((main, false), None) if !is_metadata => self.on_session_branch(main),
            ((loaded, _), None) => Ok(loaded),
        }
    }

    pub(super) fn scan_source(&mut self, loaded: Loaded, metadata_columns: &[MetadataColumn]) -> Source {
        self.accesses.reads.insert(loaded.object.clone());
        self.queried.extend(loaded.table.version().is_branch().then(|| Arc::clone(&loaded.table)));
        let fields = loaded.metadata_fields(metadata_columns);
        let (hidden_columns, fields) = (fields.len(), [self.visible_columns(&loaded), fields].concat());
        Source {
            path: loaded.path,
            provider: Arc::new(Provider::of_columns(loaded.table, fields, self.zone()).recording(loaded.reads)),
            hidden_columns,
        }
    }
}

fn metadata_table_named(name: &str) -> Option<&'static str> {
    METADATA_TABLES.iter().copied().find(|own| own.eq_ignore_ascii_case(name))
}

/// The clause and the value of an argument that the parser made of time travel.
fn time_travel(argument: &FunctionArg) -> Option<(&str, &ast::Expr)> {
    let (name, value) = arguments::split(argument)?;
    Some((name?.value.as_str(), value)).filter(|(name, _)| [VERSION_AS_OF, TIMESTAMP_AS_OF].contains(name))
}

impl Tables<'_> {
    /// An expression on one row of `schema`, whose tables are `bindings`.
    pub fn row_expression(&self, bindings: &[Binding], schema: &DFSchema, expr: &ast::Expr) -> Result<Expr> {
        Binder::new(self).row_expression(expr, bindings, schema)
    }
}

/// As much of a path as was written, in at most the three parts that DataFusion takes.
pub(crate) fn reference_to(path: &[String], written_parts: usize) -> Vec<String> {
    let written = &path[path.len().saturating_sub(written_parts)..];
    match written.len().checked_sub(2).filter(|joined| *joined > 1).map(|joined| written.split_at(joined)) {
        Some((front, back)) => [&[front.join(".")], back].concat(),
        None => written.to_vec(),
    }
}

pub(crate) fn table_reference(reference: &[String]) -> TableReference {
    match reference {
        [catalog, schema, table] => TableReference::full(catalog.as_str(), schema.as_str(), table.as_str()),
        [schema, table] => TableReference::partial(schema.as_str(), table.as_str()),
        other => TableReference::bare(other.concat()),
    }
}
