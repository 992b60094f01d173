//! CREATE, ALTER and the constraints of Delta tables.

use std::sync::Arc;

use datafusion::common::{DFSchema, TableReference};
use datafusion::dataframe::DataFrame;
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{self, Ident};

use super::catalogs::Place;
use super::context::Context;
use super::definition::{IDENTIFIER_FIELDS, SORT_ORDER, find_field};
use super::names::{Known, can_mean};
use super::planner::{Planner, Tables};
use super::statement::{Alteration, ColumnChange, CreateTable, Properties, display_name};
use super::views::spark;
use crate::catalog::{AnyTable, Entry, Provenance};
use crate::delta::{self, CONSTRAINT_PREFIX, Definition, DeltaTable, Site};
use crate::error::{Context as _, Error, ErrorKind, Result};
use crate::iceberg::Draft;
use crate::scan::Provider;
use crate::table::{Check, Constraint, GC_ENABLED, MIRROR_LOCATION, Retries, Schema, Table, Transform, folder};

/// The folder in Spark's name for a table by its path, ``delta.`/path` ``.
pub(super) fn path_in(name: &[Ident]) -> Option<&str> {
    match name {
        [format, path] if can_mean(format, "delta") && path.value.contains('/') => Some(&path.value),
        _ => None,
    }
}

fn check_property(key: &str) -> Result<()> {
    let is_mode = key.starts_with("write.") && (key.ends_with(".mode") || key.ends_with(".isolation-level"));
    let hint = match key {
        _ if key.to_lowercase().starts_with(CONSTRAINT_PREFIX) => "is set by ALTER TABLE ... ADD CONSTRAINT",
        _ if is_mode => "is Iceberg's; Delta has delta.enableDeletionVectors and delta.isolationLevel",
        "format-version" | "write.data.path" | "write.wap.enabled" | SORT_ORDER | IDENTIFIER_FIELDS => {
            "is Iceberg's, and means nothing to a Delta table"
        }
        _ => return Ok(()),
    };
    Err(Error::unsupported(format!("table property {key} {hint}")).about(key))
}

fn operation_name(changes: &[Alteration]) -> &'static str {
    match changes.first() {
        Some(Alteration::AddColumn { .. }) => "ADD COLUMNS",
        Some(Alteration::DropColumn { .. }) => "DROP COLUMNS",
        Some(Alteration::Column(_, ColumnChange::Name(_))) => "RENAME COLUMN",
        Some(Alteration::Column(..)) => "CHANGE COLUMN",
        Some(Alteration::Constraint { condition: Some(_), .. }) => "ADD CONSTRAINT",
        Some(Alteration::Constraint { .. }) => "DROP CONSTRAINT",
        _ => "SET TBLPROPERTIES",
    }
}

impl Planner<'_> {
    pub fn site_at(&self, path: &str) -> Result<Site> {
        let storage = self.catalogs.current.catalog().storage().clone();
        Ok(Site { root: storage.absolute(path)?, storage, read_only: None })
    }

    /// A constraint's text is Spark's SQL, since Spark enforces it too.
    fn condition_of(&self, constraint: &Constraint, table: &dyn Table) -> Result<Expr> {
        super::parser::check_is_one_expression(&constraint.sql)?;
        let query = spark::parse(&format!("SELECT 1 WHERE ({})", constraint.sql), self.state.config_options())?;
        let ast::SetExpr::Select(select) = *query.body else { return Err(Error::invalid("it is no condition")) };
        let mut condition = select.selection.ok_or_else(|| Error::invalid("it is no condition"))?;
        let schema = Arc::new(table.schema().to_arrow(self.zone()));
        let (mut tables, name) =
            (Tables { known: Known::default(), context: Context::new(self.state) }, vec!["t".to_owned()]);
        let binding = tables.bind(name.clone(), name, schema.fields(), 0);
        let mut resolver = self.resolver(&tables);
        resolver.set_scope(vec![binding]);
        resolver.values(&mut condition)?;
        let condition = tables.expression(condition, &DFSchema::try_from_qualified_schema("t", &schema)?)?;
        if !Provider::can_evaluate(&condition) {
            return Err(Error::invalid("it can have no subquery and no random value"));
        }
        let no_rows = provider_as_source(Arc::new(MemTable::try_new(schema, vec![Vec::new()])?));
        let plan = LogicalPlanBuilder::scan(TableReference::bare("t"), no_rows, None)?.filter(condition)?.build()?;
        spark::check(&plan)?;
        match self.state.analyzer().execute_and_check(plan, self.state.config_options(), |_, _| {})? {
            LogicalPlan::Filter(filter) => {
                Ok(Context::new(self.state).simplify(filter.predicate, filter.input.schema())?)
            }
            _ => Err(Error::invalid("it is no condition")),
        }
    }

    /// The table, ready to take rows.
    pub fn with_checks(&self, table: &DeltaTable) -> Result<DeltaTable> {
        let schema = DFSchema::try_from(table.schema().to_arrow(self.zone()))?;
        let check = |constraint: &Constraint| {
            let condition = self.condition_of(constraint, table);
            let condition = condition
                .and_then(|condition| Ok(self.state.create_physical_expr(unnormalize_col(condition), &schema)?));
            let about = || format!("the constraint {} of table {}, {}", constraint.name, table.name(), constraint.sql);
            Ok(Check {
                constraint: constraint.clone(),
                condition: condition.context(about).map_err(|error| error.about(""))?,
            })
        };
        Ok(table.clone().with_checks(table.constraints().iter().map(check).collect::<Result<_>>()?))
    }

    fn delta_definition(&self, create: &CreateTable, defaults: &Properties) -> Result<Definition> {
        let fields = create.columns.iter().map(|column| self.define_column(column, false)).collect::<Result<_>>()?;
        let schema = Draft::new(Schema { fields }, None)?.schema().clone();
        let mut partition_ids = Vec::new();
        for term in create.partitioning.iter().map(|partition| &partition.term) {
            let id = find_field(&schema, &term.source, "partition by")?.id;
            if term.transform != Transform::Identity || partition_ids.contains(&id) {
                let term = term.transform.of(&display_name(&term.source));
                return Err(Error::unsupported(format!(
                    "a Delta table is partitioned by plain columns, each once, and not by {term}"
                )));
            }
            partition_ids.push(id);
        }
        create.properties.keys().try_for_each(|key| check_property(key))?;
        let defaults = defaults.iter().filter(|(key, _)| check_property(key).is_ok());
        let properties = defaults.chain(&create.properties).map(|(key, value)| (key.clone(), value.clone())).collect();
        Ok(Definition {
            schema,
            partition_ids,
            properties,
            earlier_types: Default::default(),
            stored_names: Default::default(),
        })
    }

    pub fn stage_delta_replace(&self, old: &DeltaTable, create: &CreateTable) -> Result<AnyTable> {
        let mut definition = self.delta_definition(create, &Properties::new())?;
        if let Some(mirror) = old.properties().get(MIRROR_LOCATION) {
            definition.properties.insert(MIRROR_LOCATION.to_owned(), mirror.to_owned());
        }
        // The files of its earlier versions are still shared.
        if let Some(value) = old.properties().get(GC_ENABLED) {
            definition.properties.entry(GC_ENABLED.to_owned()).or_insert_with(|| value.to_owned());
        }
        self.with_checks(&old.stage_replace(definition)?).map(AnyTable::from)
    }

    /// With no `home`, the table has only its path. `None` if the statement only gave a name to a table that exists.
    pub async fn stage_delta(&self, home: Option<(&Place, &str)>, create: &CreateTable) -> Result<Option<AnyTable>> {
        let entry = home.map(|(place, name)| Entry(Arc::clone(place.catalog()), place.id(name)));
        let (name, site) = match &entry {
            Some(Entry(catalog, id)) => {
                (format!("{}.{id}", catalog.name()), catalog.stage_delta(id, create.location.as_deref()).await?)
            }
            None => self.site_at(path_in(&create.name).unwrap_or_default()).map(|site| (site.root.clone(), site))?,
        };
        match (delta::exists(&site.storage, &site.root).await?, &entry) {
            (true, Some(Entry(catalog, id)))
                if create.columns.is_empty() && create.properties.is_empty() && create.partitioning.is_empty() =>
            {
                return catalog
                    .register_delta(id, &DeltaTable::open(name, site).await?, Provenance::Registered)
                    .await
                    .map(|()| None);
            }
            (true, None) if create.if_not_exists => return Ok(None),
            (true, _) => {
                let advice = "to give it a name, write CREATE TABLE name USING delta LOCATION '...' and no more";
                return Err(Error::invalid(format!("{} holds a Delta table already; {advice}", site.root)));
            }
            (false, _) if create.columns.is_empty() => {
                return Err(Error::not_found(format!(
                    "no Delta table at {}, and the statement has no columns",
                    site.root
                )));
            }
            (false, None) => folder::check_is_free(&site.storage, &site.root).await?,
            (false, Some(_)) if create.location.is_some() => folder::check_is_free(&site.storage, &site.root).await?,
            // A catalog chooses a folder that is free.
            (false, Some(_)) => {}
        }
        let defaults = home.map(|(place, _)| place.attached.table_defaults.clone()).unwrap_or_default();
        let registrar = entry.map(|entry| Arc::new(entry) as _);
        let table = DeltaTable::stage_create(name, site, self.delta_definition(create, &defaults)?, registrar)?;
        Ok(Some(table.with_context(self.delta_context()).into()))
    }

    /// The table as `edit` changes its columns and properties.
    pub async fn redefined(
        &self,
        table: &DeltaTable,
        operation: &'static str,
        edit: impl FnOnce(&mut Draft) -> Result<()>,
    ) -> Result<DeltaTable> {
        let (old, last_id) = table.definition();
        let mut draft = Draft::of_columns(old.schema.clone(), last_id, old.properties.clone());
        edit(&mut draft)?;
        if let Some(id) = old.partition_ids.iter().find(|id| draft.schema().field(**id).is_none()) {
            return Err(Error::invalid(format!(
                "cannot drop column {}: the table is partitioned by it",
                old.schema.path_name(*id)
            )));
        }
        table
            .stage_alter(Definition { schema: draft.schema().clone(), properties: draft.properties, ..old }, operation)
            .await
    }

    fn apply_to_delta(&self, draft: &mut Draft, change: &Alteration) -> Result<()> {
        let what = match change {
            Alteration::Constraint { name, condition, if_exists } => {
                let key = format!("{CONSTRAINT_PREFIX}{}", name.value.to_lowercase());
                return match (draft.properties.remove(&key), condition) {
                    (Some(_), Some(_)) => Err(Error::invalid(format!("the constraint {name} exists already"))),
                    (None, None) if !if_exists => Err(Error::not_found(format!("there is no constraint {name}"))),
                    _ => {
                        draft.properties.extend(condition.clone().map(|sql| (key, sql)));
                        Ok(())
                    }
                };
            }
            Alteration::Properties(changes) => {
                return changes
                    .iter()
                    .try_for_each(|(key, _)| check_property(key))
                    .and_then(|()| self.apply(draft, change));
            }
            Alteration::AddColumn { .. } | Alteration::DropColumn { .. } | Alteration::Column(..) => {
                return self.apply(draft, change);
            }
            Alteration::Partitioning { .. } => "changing the partitioning",
            Alteration::Write { .. } => "a write order",
            Alteration::Identifiers { .. } => "an identifier field",
            Alteration::Ref(_) | Alteration::DropRef { .. } => "a branch or a tag",
        };
        Err(Error::unsupported(format!("{what} is for Iceberg tables, and this is a Delta table")))
    }

    async fn try_alter_delta(&self, table: &DeltaTable, changes: &[Alteration]) -> Result<()> {
        let mut tightened = Vec::new();
        let edit = |draft: &mut Draft| {
            changes.iter().try_for_each(|change| self.apply_to_delta(draft, change))?;
            tightened = super::alter::tightened(table, draft);
            Ok(())
        };
        let new = self.redefined(table, operation_name(changes), edit).await?;
        // A constraint must not lose its column, though one that we can't read may stay as it is.
        let added: Vec<_> = new.constraints().iter().filter(|one| !table.constraints().contains(one)).collect();
        if !added.is_empty()
            || changes.iter().any(|change| matches!(change, Alteration::DropColumn { .. } | Alteration::Column(..)))
        {
            self.with_checks(&new)?;
        }
        for constraint in &added {
            let rows = provider_as_source(Arc::new(Provider::pinned(Arc::new(new.clone()), Vec::new(), self.zone())));
            let breaking = LogicalPlanBuilder::scan("t", rows, None)?
                .filter(self.condition_of(constraint, &new)?.is_not_true())?;
            if DataFrame::new(self.state.clone(), breaking.limit(0, Some(1))?.build()?).count().await? > 0 {
                return Err(Error::invalid(format!(
                    "a row of table {} breaks the constraint {}",
                    table.name(),
                    constraint.name
                )));
            }
        }
        for id in &tightened {
            self.check_no_nulls(Arc::new(table.clone()), *id, "the table").await?;
        }
        new.commit_alteration(!added.is_empty() || !tightened.is_empty()).await?;
        let claims = |change: &Alteration| matches!(change, Alteration::Properties(all) if all.iter().any(|(key, _)| key == GC_ENABLED));
        if changes.iter().any(claims) { table.claim_files().await } else { Ok(()) }
    }

    /// After a conflict the changes are made anew, to the table as it then is.
    pub async fn alter_delta(&self, table: &DeltaTable, changes: &[Alteration]) -> Result<()> {
        let (mut table, mut retries) = (table.clone(), Retries::new());
        loop {
            match self.try_alter_delta(&table, changes).await {
                Err(error) if error.kind() == ErrorKind::Conflict && retries.may_run_again(&table).await? => {
                    table = table.reload().await?
                }
                outcome => return outcome,
            }
        }
    }
}
