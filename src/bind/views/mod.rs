//! Views. Each is planned anew at each use, so it sees its tables as that statement does.

mod first_names;
mod stored;

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::datasource::ViewTable;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{Ident, Query};
use futures::future::BoxFuture;

pub(crate) use self::first_names::{number_repeats, was_named};
pub(crate) use self::stored::{
    FORMAT_VERSION, FoundView, OWN_PROPERTIES, QUERY_COLUMNS, SPARK_DIALECT, TABLE_COLUMNS, has_star, tokens_of,
};
use crate::bind::catalogs::Catalogs;
use crate::bind::datasets::Datasets;
use crate::bind::lookup::Loaded;
use crate::bind::names::pick;
use crate::bind::planner::Planner;
use crate::error::{Context, Error, Result};
use crate::syntax::dialect::Language;
use crate::table::Field;

const MAX_VIEW_DEPTH: usize = 32;

#[derive(Debug, Clone)]
pub(crate) struct View {
    pub name: String,
    /// None keeps the names that the query gives.
    pub columns: Vec<String>,
    pub query: Box<Query>,
    /// As they were at its creation, so that a later USE doesn't change what it means.
    pub catalogs: Catalogs,
    /// True while its own CREATE VIEW tries it out.
    pub is_new: bool,
    /// Whether it was stored in format 1, when columns without an alias had other names.
    pub has_first_names: bool,
    pub origin: Origin,
    pub language: Language,
    pub table_columns: TableColumns,
    /// Set for a view of a dataset.
    pub datasets: Option<Arc<Datasets>>,
}

/// The columns that each table had at a view's creation, by its name without the catalog's. A `*` means those.
pub(crate) type TableColumns = BTreeMap<String, Vec<String>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Session,
    Stored,
}

impl Planner<'_> {
    /// The view's query, with the names that the query gives, and the columns of the tables that it names.
    pub fn plan_view<'s>(&'s mut self, view: &'s View) -> BoxFuture<'s, Result<(LogicalPlan, TableColumns)>> {
        Box::pin(async move {
            // A view of a dataset may read the view that it has replaced.
            let identity = |own: &View| (own.name.clone(), own.datasets.as_ref().map(|own| Arc::as_ptr(own).addr()));
            if self.views_in_progress.iter().any(|outer| identity(outer) == identity(view)) {
                return Err(Error::invalid(format!("view {} refers to itself", view.name)));
            }
            if self.views_in_progress.len() >= MAX_VIEW_DEPTH {
                return Err(Error::unsupported(format!("views cannot be nested more than {MAX_VIEW_DEPTH} deep")));
            }
            self.views_in_progress.push(view.clone());
            let outer = std::mem::replace(&mut self.catalogs, view.catalogs.clone());
            let plan = self.query(view.query.clone()).await;
            self.catalogs = outer;
            let table_columns = self.views_in_progress.pop().map(|view| view.table_columns).unwrap_or_default();
            let plan = plan.map(|plan| (plan, table_columns));
            // Places in its query are in the text of this statement only while it is being created.
            let name = view.name.rsplit('.').next().unwrap_or_default();
            plan.context(|| format!("view {}", view.name))
                .map_err(|error| if view.is_new { error } else { error.about(name) })
        })
    }

    pub async fn expand(&mut self, view: &View) -> Result<LogicalPlan> {
        let (plan, _) = self.plan_view(view).await?;
        view.check_width(&plan)?;
        if view.columns.is_empty() {
            return Ok(plan);
        }
        let columns = plan
            .schema()
            .columns()
            .into_iter()
            .zip(&view.columns)
            .map(|(column, name)| Expr::Column(column).alias(name));
        Ok(LogicalPlanBuilder::from(plan.clone()).project(columns)?.build()?)
    }

    /// Those of the innermost view that is being planned, or else the statement's.
    pub fn datasets(&self) -> Option<&Arc<Datasets>> {
        self.views_in_progress.last().map_or(&self.environment.datasets, |view| &view.datasets).as_ref()
    }

    pub fn temporary_view(&self, name: &[Ident]) -> Result<Option<View>> {
        let view = match (name, self.views_in_progress.last().and_then(|view| view.datasets.as_ref())) {
            ([only], Some(datasets)) => pick(only, datasets.views.iter().map(Arc::as_ref), |view| &view.name)?,
            _ => self.environment.view(name)?,
        };
        Ok(view.cloned())
    }

    /// Of the innermost view that is being planned.
    pub fn origin(&self) -> Origin {
        self.views_in_progress.last().map_or(Origin::Session, |view| view.origin)
    }

    /// The table's columns, as the view that is being planned sees them.
    pub fn visible_columns(&mut self, loaded: &Loaded) -> Vec<Field> {
        let fields = &loaded.table.schema().fields;
        let is_current = loaded.table.version().is_branch();
        let Some(view) = self.views_in_progress.last_mut().filter(|_| is_current) else { return fields.clone() };
        let all = || fields.iter().map(|field| field.name.clone()).collect();
        let names = view.table_columns.entry(loaded.path[1..].join(".")).or_insert_with(all);
        names
            .iter()
            .filter_map(|name| fields.iter().find(|field| field.name.eq_ignore_ascii_case(name)))
            .cloned()
            .collect()
    }
}

impl View {
    pub fn check_width(&self, plan: &LogicalPlan) -> Result<()> {
        match (self.columns.len(), plan.schema().fields().len()) {
            (named, given) if named == 0 || named == given => Ok(()),
            (named, given) => {
                Err(Error::invalid(format!("view {} names {named} columns, but its query has {given}", self.name)))
            }
        }
    }
}

pub(crate) fn view_table(plan: LogicalPlan) -> Arc<dyn TableProvider> {
    Arc::new(ViewTable::new(plan, None))
}
