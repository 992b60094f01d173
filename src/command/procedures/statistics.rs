//! ANALYZE TABLE and `compute_table_stats`, which store the counts of distinct values.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::catalog::TableProvider;
use datafusion::physical_plan::execute_stream;
use datafusion::sql::sqlparser::ast::Ident;

use crate::bind::arguments::Arguments;
use crate::bind::columns::find_field;
use crate::bind::planner::Planner;
use crate::error::{Error, Result};
use crate::scan::Provider;
use crate::syntax::statement::{Name, display_name};
use crate::syntax::trees::select_all;
use crate::table::report::texts;
use crate::table::{Column, Field, Point, Primitive, Table, UTC};

fn countable(field: &Field) -> Option<&Primitive> {
    field.ty.as_primitive().filter(|ty| ty.is_ordered())
}

impl Planner<'_> {
    pub(super) async fn compute_partition_stats(
        &mut self,
        name: &[Ident],
        arguments: &Arguments<'_, '_>,
    ) -> Result<Vec<ArrayRef>> {
        let table = self.table(name).await?.table;
        let manifests = table.manifests("compute_partition_stats")?;
        let file = match arguments.integer("snapshot_id")?.or(table.snapshot_id()) {
            Some(id) => Some(manifests.write_partition_statistics(id).await?),
            None => None,
        };
        Ok(vec![texts(file.map(Some))])
    }

    pub(super) async fn analyze(&mut self, name: &[Ident], columns: &[Name], is_optional: bool) -> Result<()> {
        if is_optional && self.table(name).await.is_err() {
            // It may be a view, and this fails if it is nothing at all.
            return self.query(select_all(name.to_vec().into())).await.map(drop);
        }
        let table = self.table(name).await?.table;
        let has_plain_column = table.schema().fields.iter().any(|field| countable(field).is_some());
        if is_optional && (table.as_manifests().is_none() || !has_plain_column) {
            return Ok(());
        }
        self.count_values(&*table, "ANALYZE TABLE", None, columns).await.map(drop)
    }

    pub(super) async fn compute_table_stats(
        &mut self,
        name: &[Ident],
        arguments: &Arguments<'_, '_>,
    ) -> Result<Vec<ArrayRef>> {
        let table = self.table(name).await?.table;
        let (id, columns) = (arguments.integer("snapshot_id")?, arguments.names("columns")?);
        let file = self.count_values(&*table, "compute_table_stats", id, &columns).await?;
        Ok(vec![texts(file.map(Some))])
    }

    /// Gives the location of the statistics file, unless the table has no snapshot.
    async fn count_values(
        &self,
        table: &dyn Table,
        what: &str,
        id: Option<i64>,
        names: &[Name],
    ) -> Result<Option<String>> {
        let manifests = table.manifests(what)?;
        let Some(id) = id.or(table.snapshot_id()) else { return Ok(None) };
        let then = table.travel(&Point::SnapshotId(id)).await?;
        let column = |field: &Field| {
            let ty = countable(field)?.clone();
            then.schema().fields.contains(field).then(|| (field.clone(), Column { id: field.id, ty }))
        };
        let named = |name: &Vec<Ident>| {
            column(find_field(then.schema(), name, "count the values of")?).ok_or_else(|| {
                Error::invalid(format!(
                    "cannot count the values of {}, which is not a top-level column of a plain type",
                    display_name(name)
                ))
            })
        };
        let (fields, columns): (Vec<_>, Vec<_>) = match names {
            [] => then.schema().fields.iter().filter_map(column).unzip(),
            names => names.iter().map(named).collect::<Result<_>>()?,
        };
        let scan = Provider::of_columns(Arc::clone(&then), fields, UTC).scan(self.state, None, &[], None).await?;
        manifests.write_statistics(id, &columns, execute_stream(scan, self.state.task_ctx())?).await.map(Some)
    }
}
