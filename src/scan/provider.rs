//! A table as DataFusion sees it.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use datafusion::arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result as DataFusionResult;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{Column, cast};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;
use parking_lot::Mutex;

use super::plan::{Scan, translate};
use crate::error::{Error, Result};
use crate::table::ReadLog;
use crate::table::{Field, Operation, Predicate, ScanFile, ScanPlan, Schema, Table};
use crate::write::{AfterWrite, Layout, Write};

/// When the latest query began and the version that it read, so that its other scans read the same.
type LatestRead = (DateTime<Utc>, Weak<dyn Table>);

#[derive(Debug)]
pub(crate) struct Provider {
    table: Arc<dyn Table>,
    columns: Schema,
    zone: Arc<str>,
    schema: SchemaRef,
    /// Set if the provider follows the table.
    latest: Option<Mutex<Option<LatestRead>>>,
    reads: Option<Arc<ReadLog>>,
    /// What follows its writes, or why it must not write.
    after_write: Option<Result<Arc<dyn AfterWrite>>>,
    left_out: HashSet<Arc<str>>,
    /// To read in place of the table's own.
    files: Option<Vec<Arc<ScanFile>>>,
    /// By column name, for the columns that an INSERT in another session leaves out.
    defaults: HashMap<String, Expr>,
}

impl Provider {
    /// Reads exactly this version, with `metadata_columns` after the table's own.
    pub fn pinned(table: Arc<dyn Table>, metadata_columns: Vec<Field>, zone: &str) -> Self {
        let fields = [table.schema().fields.clone(), metadata_columns].concat();
        Self::of_columns(table, fields, zone)
    }

    /// Reads just these columns of exactly this version.
    pub fn of_columns(table: Arc<dyn Table>, fields: Vec<Field>, zone: &str) -> Self {
        let columns = Schema { fields };
        let schema = Arc::new(columns.to_arrow(zone));
        Self {
            table,
            columns,
            zone: zone.into(),
            schema,
            latest: None,
            reads: None,
            after_write: None,
            left_out: HashSet::new(),
            files: None,
            defaults: HashMap::new(),
        }
    }

    /// Reads the newest version at each query, as the columns that the table has now.
    pub fn following(table: Arc<dyn Table>, after_write: Result<Arc<dyn AfterWrite>>, zone: &str) -> Self {
        Self { latest: Some(Mutex::default()), after_write: Some(after_write), ..Self::pinned(table, Vec::new(), zone) }
    }

    pub fn with_defaults(self, defaults: HashMap<String, Expr>) -> Self {
        Self { defaults, ..self }
    }

    pub fn recording(self, reads: Arc<ReadLog>) -> Self {
        Self { reads: Some(reads), ..self }
    }

    pub fn leaving_out(self, paths: HashSet<Arc<str>>) -> Self {
        Self { left_out: paths, ..self }
    }

    pub fn over(self, files: Vec<Arc<ScanFile>>) -> Self {
        Self { files: Some(files), ..self }
    }

    /// Translates a simplified filter on this provider's columns.
    pub fn translate(&self, filter: &Expr, session: &dyn Session) -> Result<(Arc<dyn PhysicalExpr>, Predicate)> {
        translate(filter, &self.schema, &self.columns.fields, &self.zone, session)
    }

    /// A scan applies exactly each filter that it can evaluate.
    pub fn pushdown(filters: &[&Expr]) -> Vec<TableProviderFilterPushDown> {
        let support = |filter: &&Expr| match Self::can_evaluate(filter) {
            true => TableProviderFilterPushDown::Exact,
            false => TableProviderFilterPushDown::Unsupported,
        };
        filters.iter().map(support).collect()
    }

    /// Whether a scan can evaluate the filter by itself.
    pub fn can_evaluate(filter: &Expr) -> bool {
        let needs_plan = |expr: &Expr| {
            Ok(matches!(
                expr,
                Expr::ScalarSubquery(_)
                    | Expr::Exists(_)
                    | Expr::InSubquery(_)
                    | Expr::SetComparison(_)
                    | Expr::Placeholder(_)
                    | Expr::OuterReferenceColumn(..)
            ))
        };
        !filter.is_volatile() && filter.exists(needs_plan).is_ok_and(|found| !found)
    }

    async fn version(&self, session: &dyn Session) -> Result<Arc<dyn Table>> {
        let Some(latest) = &self.latest else { return Ok(Arc::clone(&self.table)) };
        let began = session.execution_props().query_execution_start_time;
        let known =
            latest.lock().as_ref().filter(|(time, _)| Some(*time) == began).and_then(|(_, table)| table.upgrade());
        if let Some(table) = known {
            return Ok(table);
        }
        let table = self.table.refresh().await?;
        *latest.lock() = began.map(|time| (time, Arc::downgrade(&table)));
        Ok(table)
    }
}

#[async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.defaults.get(column)
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> DataFusionResult<Vec<TableProviderFilterPushDown>> {
        Ok(Self::pushdown(filters))
    }

    /// The limit is left to DataFusion, which applies it to what the splits yield, after deletes.
    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        let columns = projection.cloned().unwrap_or_else(|| (0..self.columns.fields.len()).collect());
        columns.iter().try_for_each(|index| self.columns.fields[*index].check_supported())?;
        let (filters, predicates): (Vec<_>, Vec<_>) =
            filters.iter().map(|filter| self.translate(filter, session)).collect::<Result<_>>()?;
        let predicate = Predicate::all(predicates);
        let table = self.version(session).await?;
        let mut files = match &self.files {
            Some(files) => ScanPlan {
                files: files.iter().filter(|file| file.might_match(&predicate)).cloned().collect(),
                ..ScanPlan::default()
            },
            None => table.plan(&predicate).await?,
        };
        files.files.retain(|file| !self.left_out.contains(&file.path));
        if let Some(reads) = &self.reads {
            reads.record_scan(&predicate, &files.files);
        }
        Ok(Scan::new(table, self.columns.fields.clone(), Arc::clone(&self.zone), session)
            .plan(&files, &columns, filters, &predicate))
    }

    async fn insert_into(
        &self,
        session: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        mode: InsertOp,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        let after_write = self.after_write.clone().transpose()?;
        let table = self.version(session).await?;
        if *table.schema() != self.columns {
            return Err(Error::conflict(format!(
                "the columns of {} have changed since this provider was made",
                table.name()
            ))
            .into());
        }
        // DataFusion has put NULL for each column that the statement left out, and nothing here would fill it in.
        if let Some(field) = table.schema().fields.iter().find(|field| field.generated.is_some()) {
            let cause =
                format!("column {} is generated, so the table takes rows only through a Nunatak session", field.name);
            return Err(Error::unsupported(cause).into());
        }
        datafusion::common::SchemaExt::logically_equivalent_names_and_types(self.schema.as_ref(), &input.schema())?;
        // That lets through other encodings of a type, and the writers take only the table's.
        let column = |(index, field): (usize, &FieldRef)| {
            let column = Arc::new(Column::new(input.schema().field(index).name(), index));
            Ok((cast(column, &input.schema(), field.data_type().clone())?, field.name().clone()))
        };
        let columns = self.schema.fields().iter().enumerate().map(column).collect::<DataFusionResult<Vec<_>>>()?;
        let input = Arc::new(ProjectionExec::try_new(columns, input)?);
        let reads = Arc::new(ReadLog::default());
        let operation = match mode {
            InsertOp::Append => Operation::Append,
            InsertOp::Overwrite => {
                // The input may have read this table, in scans that we cannot see.
                reads.record(&Predicate::True, &[]);
                Operation::Overwrite(Predicate::True)
            }
            InsertOp::Replace => return Err(Error::unsupported("REPLACE INTO is not supported; use MERGE").into()),
        };
        let mut write = Write::new(table, operation, Layout::NewRows, reads);
        write.count_only = true;
        Ok(Arc::new(write).plan(input, after_write)?)
    }
}
