//! The one flow of every write. A query yields rows to add and positions to delete, a
//! [`WriteExec`](exec::WriteExec) on each core turns them into files, and one
//! [`CommitExec`](commit::CommitExec) commits them.

mod backlog;
mod commit;
mod data_writer;
mod dictionary;
mod exec;
mod file_schema;
mod metrics;
mod open_files;
mod parquet_file;
mod partition_path;
mod task;
#[cfg(feature = "distributed")]
pub(crate) mod wire;

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;

pub(crate) use commit::{commit, copy_rows};
pub(crate) use exec::{final_properties, only_child, sorted};
pub(crate) use file_schema::FileSchema;
pub(crate) use metrics::shortened;
pub(crate) use open_files::open_file_limit;
pub(crate) use parquet_file::ParquetFile;
pub(crate) use partition_path::{describe_partition, describe_value, new_file_location};

use crate::error::Result;
use crate::table::{ChangeType, Check, IdentityCounter, Operation, Positions, ReadLog, ScanFile, Table};

/// The columns of the row that a write returns.
pub(crate) const RESULT_COLUMNS: [&str; 5] = ["count", "inserted", "updated", "deleted", "snapshot_id"];

pub(crate) fn result_schema() -> SchemaRef {
    Arc::new(Schema::new(RESULT_COLUMNS.map(|name| Field::new(name, DataType::Int64, true)).to_vec()))
}

/// What a row of a write's input does. An update deletes its position and adds its values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(i8)]
pub(crate) enum Action {
    Insert = 0,
    Update = 1,
    Delete = 2,
}

/// The columns of a write's input. "Values" are the table's columns, in its order and types.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Layout {
    /// Values.
    NewRows,
    /// Values, then the two lineage columns if the table has them.
    CopiedRows,
    /// `_file` and `_pos`.
    Deletes,
    /// As `CopiedRows`, then `_file`, `_pos` and an [`Action`].
    Changes,
}

/// Reads the rows that stay when a file is rewritten under copy-on-write.
pub(crate) trait Survivors: Debug + Send + Sync {
    /// A plan of [`Layout::CopiedRows`] that leaves out exactly the given positions, and the rows
    /// that equality deletes hit.
    fn scan(&self, files: Vec<(Arc<ScanFile>, Positions)>) -> Result<Arc<dyn ExecutionPlan>>;
}

/// Reads the rows that a statement has removed, for its change files.
pub(crate) trait RemovedRows: Debug + Send + Sync {
    /// A plan of the table's columns and then the change type. It has the given positions of each file, or all its live rows.
    fn scan(&self, files: Vec<(Arc<ScanFile>, Option<Positions>, ChangeType)>) -> Arc<dyn ExecutionPlan>;
}

/// Among the extensions of a session on a cluster. Its rule moves what it can of a plan there.
pub(crate) struct Cluster(pub Arc<dyn PhysicalOptimizerRule + Send + Sync>);

/// What follows a write: another run after a conflict, or upkeep after a commit. Its result is the statement's.
#[async_trait]
pub(crate) trait AfterWrite: Debug + Send + Sync {
    async fn after(&self, outcome: Result<RecordBatch>) -> Result<RecordBatch>;
}

/// One statement's write to one table.
#[derive(Debug)]
pub(crate) struct Write {
    pub table: Arc<dyn Table>,
    pub operation: Operation,
    pub layout: Layout,
    /// What the statement's scans read of the table.
    pub reads: Arc<ReadLog>,
    /// Files that a DELETE covers whole, which are dropped unread.
    pub dropped_files: Vec<Arc<ScanFile>>,
    /// Set under copy-on-write.
    pub survivors: Option<Arc<dyn Survivors>>,
    /// Set if the table wants change files.
    pub removed_rows: Option<Arc<dyn RemovedRows>>,
    /// One for each identity column.
    pub identities: Vec<Arc<IdentityCounter>>,
    /// What this statement demands of its new rows, beside the table's own constraints.
    pub checks: Vec<Check>,
    /// Whether the result is just DataFusion's `count`, as its own planner expects of an INSERT.
    pub count_only: bool,
    started: AtomicBool,
}

impl Write {
    pub fn new(table: Arc<dyn Table>, operation: Operation, layout: Layout, reads: Arc<ReadLog>) -> Self {
        let identities = table.schema().fields.iter().filter(|field| field.identity().is_some());
        let counter =
            |field: &crate::table::Field| IdentityCounter::new(field, table.identity_mark(field.id)).map(Arc::new);
        Self {
            identities: identities.filter_map(counter).collect(),
            table: Arc::clone(&table),
            operation,
            layout,
            reads,
            dropped_files: Vec::new(),
            survivors: None,
            removed_rows: None,
            checks: Vec::new(),
            count_only: false,
            started: AtomicBool::new(false),
        }
    }

    pub fn result_schema(&self) -> SchemaRef {
        match self.count_only {
            true => Arc::new(Schema::new(vec![Field::new("count", DataType::UInt64, false)])),
            false => result_schema(),
        }
    }

    /// The plan that writes `input` and commits it.
    pub fn plan(
        self: &Arc<Self>,
        input: Arc<dyn ExecutionPlan>,
        after_write: Option<Arc<dyn AfterWrite>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let written = Arc::new(crate::storage::Written::new(self.table.storage()));
        let mut settings = self.table.write_settings()?;
        settings.checks.extend(self.checks.iter().cloned());
        let writers =
            exec::WriteExec::new(input, task::Destination::new(&*self.table, settings, self.layout, &written)?)?;
        Ok(Arc::new(commit::CommitExec::new(Arc::new(writers), Arc::clone(self), written, after_write)))
    }
}
