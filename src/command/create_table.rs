//! CREATE TABLE, CREATE OR REPLACE TABLE and CREATE TABLE AS.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{Ident, Query};

use super::after_commit::follow_with_mirror;
use super::definition::{add_partition_field, check_new_folders, set_clustering};
use crate::bind::lookup::{Loaded, path_in};
use crate::bind::names::can_mean;
use crate::bind::planner::Planner;
use crate::bind::write::check_width;
use crate::catalog::{ExistingTable, NewTable, stage_by_path};
use crate::dml::{self, assign};
use crate::error::{Context, Error, ErrorKind, Result, unless_missing};
use crate::storage::location::is_same_folder;
use crate::syntax::statement::{ColumnDefinition, CreateTable, Properties};
use crate::table::schema::PADDING;
use crate::table::{Definition, Feature, Field, Format, OF_FILES, Operation, Schema, Table, Type, Version};

/// A CREATE TABLE AS whose query is bound. The catalog has not heard of the table yet, as staging it there is an effect.
pub(crate) struct PendingTable {
    pub create: CreateTable,
    pub rows: LogicalPlan,
    /// A table that the query reads is replaced as of that same snapshot.
    loaded: HashMap<(Vec<String>, Version), Loaded>,
}

/// The places of the statement's columns in the table's order. Spark puts the partition columns of a table of files last.
fn column_order(create: &CreateTable) -> Vec<usize> {
    let mut places: Vec<_> = (0..create.columns.len()).collect();
    places.sort_by_key(|place| {
        let is_own = |name: &[Ident]| matches!(name, [only] if can_mean(only, &create.columns[*place].field.name));
        create.partitioning.iter().position(|own| create.is_of_files && is_own(&own.term.source))
    });
    places
}

impl Planner<'_> {
    pub(super) async fn create_table(&mut self, mut create: CreateTable) -> Result<()> {
        if let Some(folder) = path_in(&create.name).filter(|_| create.adopts_files).map(|(_, path)| path.to_owned()) {
            return Box::pin(self.create_from_files(create, &folder)).await.map(drop);
        }
        if let Some(source) = create.like.take() {
            create = self.like(create, &source).await?;
        }
        let Some(table) = self.stage_table(&create, false).await? else { return Ok(()) };
        match table.commit_staged().await {
            Ok(()) => follow_with_mirror(&*table).await,
            // Another process made it a moment ago.
            Err(error)
                if create.if_not_exists && error.kind() == ErrorKind::Conflict && self.is_taken(&create).await? => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// `None` if the table exists and may.
    pub(super) async fn bind_create_table_as(
        &mut self,
        create: CreateTable,
        query: Box<Query>,
    ) -> Result<Option<PendingTable>> {
        self.environment.check_no_transaction()?;
        let rows = self.query(query).await?;
        self.note_created(&create).await?;
        if create.if_not_exists && !create.or_replace && self.is_taken(&create).await? {
            return Ok(None);
        }
        Ok(Some(PendingTable { create, rows, loaded: self.loaded.clone() }))
    }

    /// The plan that writes the rows, and creates the table in the same commit. `None` if it exists by now, and may.
    pub async fn stage_with_rows(
        &mut self,
        PendingTable { mut create, rows, loaded }: PendingTable,
    ) -> Result<Option<LogicalPlan>> {
        self.loaded = loaded;
        // Only analysis settles the types.
        let analyzed = self.state.analyzer().execute_and_check(rows.clone(), self.state.config_options(), |_, _| {})?;
        if create.columns.is_empty() {
            let column = |field: &FieldRef| {
                let ty = Type::from_arrow(field.data_type()).context(|| format!("column {}", field.name()))?;
                let padding = field.metadata().get(PADDING).filter(|_| self.language().is_spark());
                let padding = padding.and_then(|length| length.parse().ok());
                Ok(ColumnDefinition { field: Field { padding, ..Field::optional(0, field.name(), ty) }, default: None })
            };
            create.columns = analyzed.schema().fields().iter().map(column).collect::<Result<_>>()?;
        }
        let Some(table) = self.stage_table(&create, true).await? else { return Ok(None) };
        let (fields, sources) = (&table.schema().fields, rows.schema().columns());
        check_width(&*table, fields.len(), sources.len())?;
        fields.iter().try_for_each(Field::check_may_insert)?;
        let sources = column_order(&create).into_iter().filter_map(|place| sources.get(place).cloned());
        let value = |(source, field)| assign(Expr::Column(source), field, self.zone()).alias(&field.name);
        let rows = LogicalPlanBuilder::from(rows).project(sources.zip(fields).map(value))?.build()?;
        self.generating(dml::insert(table, rows, Operation::Append, Arc::default())?).map(Some)
    }

    pub(super) async fn is_taken(&self, create: &CreateTable) -> Result<bool> {
        if let Some((format, path)) = path_in(&create.name)
            && let Some(in_folder) = format.in_folder()
        {
            return in_folder.exists(&self.folder_at(path)?).await;
        }
        let (home, table) = self.catalogs.new_home(&create.name).await?;
        Ok(home.occupant(table).await?.is_some())
    }

    /// The table as it will be once committed. `None` if it exists and may, or if the statement only gave it a name.
    pub(super) async fn stage_table(&mut self, create: &CreateTable, has_rows: bool) -> Result<Option<Arc<dyn Table>>> {
        if create.or_replace {
            let found = self.find_table(&create.name).await;
            let found = if path_in(&create.name).is_some() { unless_missing(found)?.flatten() } else { found? };
            if let Some(old) = found {
                return self.stage_replacement(&*old.table, create).await.map(Some);
            }
        }
        let new_table = |format: &'static dyn Format, defaults: &Properties| -> Result<_> {
            let definition =
                self.completed(Definition::new(self.schema_of(create, format)?)?, format, create, defaults)?;
            Ok(NewTable {
                format,
                location: create.location.clone(),
                definition,
                has_rows,
                adopts_files: create.adopts_files,
            })
        };
        if let Some((format, path)) = path_in(&create.name) {
            if create.if_not_exists && self.is_taken(create).await? {
                return Ok(None);
            }
            let table = stage_by_path(self.folder_at(path)?, new_table(format, &Properties::new())?).await?;
            return self.checked(table.with_context(self.commit.clone())).map(Some);
        }

        let (home, name) = self.catalogs.new_home(&create.name).await?;
        match home.occupant(name).await? {
            Some(_) if create.if_not_exists => return Ok(None),
            Some((kind, taken)) => return Err(home.already_has(kind, &taken)),
            None => {}
        }
        let catalog = Arc::clone(home.catalog());
        let id = home.id(&name.value);
        let format = create.format.unwrap_or(catalog.default_format());
        let defines_nothing = create.columns.is_empty()
            && create.properties.is_empty()
            && create.partitioning.is_empty()
            && create.clustering.is_empty();
        if let Some(location) = create.location.as_deref().filter(|_| defines_nothing) {
            return catalog.register_table(&id, ExistingTable::Folder(format, location)).await.map(|_| None);
        }
        let new = new_table(format, &home.attached.table_defaults)?;
        let folders = new.definition.new_folders(None);
        let mut table = catalog.stage_table(&id, new).await?;
        check_new_folders(&folders, table.storage(), None).await?;
        if let Some(branching) = table.as_branching() {
            table = branching.at_version(self.session_version(&*table)?)?;
        }
        self.checked(table.with_context(self.commit.clone())).map(Some)
    }

    /// A new table, ready to take rows.
    fn checked(&self, table: Arc<dyn Table>) -> Result<Arc<dyn Table>> {
        self.check_generated(&*table)?;
        self.with_checks(table)
    }

    async fn stage_replacement(&self, old: &dyn Table, create: &CreateTable) -> Result<Arc<dyn Table>> {
        let name = old.name();
        let location = old.details().location;
        let refuse =
            |change: &str| Error::unsupported(format!("table {name} cannot {change} as it is replaced; DROP it first"));
        if let Some(asked) = create.location.as_ref().filter(|asked| !is_same_folder(asked, &location)) {
            return Err(refuse(&format!("move to {asked}")));
        }
        if create.format.is_some_and(|asked| asked.name() != old.format().name()) {
            return Err(refuse("change its format"));
        }
        let definition = self.completed(
            old.replacement(self.schema_of(create, old.format())?)?,
            old.format(),
            create,
            &Properties::new(),
        )?;
        check_new_folders(&definition.new_folders(Some(old.properties())), old.storage(), Some(&location)).await?;
        let new = old.stage_replace(definition)?;
        if self.wap_id(old)?.or(self.wap_id(&*new)?).is_some() {
            return Err(Error::unsupported(format!("replacing {name} cannot be staged; RESET spark.wap.id first")));
        }
        if let Some(branch) = self.wap_branch(old)?.or(self.wap_branch(&*new)?) {
            return Err(Error::unsupported(format!(
                "replacing {name} would empty its main branch, and spark.wap.branch is {branch}"
            )));
        }
        self.checked(new)
    }

    fn schema_of(&self, create: &CreateTable, format: &'static dyn Format) -> Result<Schema> {
        let column = |place: usize| {
            let field = self.define_column(&create.columns[place], format, false)?;
            match field.padding {
                // Spark does not pad either in a table that is said to have such a format.
                Some(2..) if !format.has(Feature::Padding) && create.format.is_none() => {
                    Err(Error::unsupported(format!(
                        "column {} is a CHAR, whose values Spark would pad with spaces, and {} tables cannot; \
                     declare it as STRING, or name the table's format with USING",
                        field.name,
                        format.title()
                    )))
                }
                padding => Ok(Field { padding: padding.filter(|_| format.has(Feature::Padding)), ..field }),
            }
        };
        Ok(Schema { fields: column_order(create).into_iter().map(column).collect::<Result<_>>()? })
    }

    /// Adds the statement's partitioning and properties. A catalog's `defaults` count only where the format has them.
    fn completed(
        &self,
        mut definition: Definition,
        format: &'static dyn Format,
        create: &CreateTable,
        defaults: &Properties,
    ) -> Result<Definition> {
        for term in &create.partitioning {
            add_partition_field(&mut definition, term)?;
        }
        set_clustering(&mut definition, &create.clustering)?;
        if !create.constraints.is_empty() {
            format.require(Feature::Constraints)?;
            definition.constraints.clone_from(&create.constraints);
        }
        if create.is_of_files && !create.partitioning.is_empty() {
            self.set_property(&mut definition, format, OF_FILES, Some("true"))?;
        }
        let applies = |key: &String| !create.properties.contains_key(key) && format.check_property(key).is_ok();
        for (key, value) in defaults.iter().filter(|(key, _)| applies(key)).chain(&create.properties) {
            self.set_property(&mut definition, format, key, Some(value))?;
        }
        Ok(definition)
    }
}
