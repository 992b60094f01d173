//! The plan node that turns its writers' output into one change and commits it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, UInt64Array};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{Distribution, PhysicalExpr};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};
use datafusion::physical_plan::{InputDistributionRequirements, PlanProperties, execute_stream};

use super::exec::{WriteExec, final_properties, only_child};
use super::task::{Destination, TaskOutput};
use super::{AfterWrite, Cluster, Layout, Write};
use crate::error::{Error, Result};
use crate::storage::Written;
use crate::table::{Change, Committed, NewFile, Operation, Table, WriteSettings};

#[derive(Debug)]
pub(super) struct CommitExec {
    input: Arc<dyn ExecutionPlan>,
    write: Arc<Write>,
    written: Arc<Written>,
    after_write: Option<Arc<dyn AfterWrite>>,
    properties: Arc<PlanProperties>,
}

impl CommitExec {
    pub fn new(
        input: Arc<dyn ExecutionPlan>,
        write: Arc<Write>,
        written: Arc<Written>,
        after_write: Option<Arc<dyn AfterWrite>>,
    ) -> Self {
        Self { properties: final_properties(write.result_schema(), 1), input, write, written, after_write }
    }
}

impl DisplayAs for CommitExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "CommitExec: table={}, operation=", self.write.table.name())?;
        match &self.write.operation {
            Operation::Append => f.write_str("append"),
            Operation::Overwrite(_) => f.write_str("overwrite"),
            Operation::Rewrite => f.write_str("rewrite"),
            Operation::ReplacePartitions => f.write_str("replace partitions"),
            Operation::Rows(command) => {
                let mode = if self.write.survivors.is_some() { "copy-on-write" } else { "merge-on-read" };
                write!(f, "{}, mode={mode}, files_dropped_unread={}", command.name(), self.write.dropped_files.len())
            }
        }
    }
}

impl ExecutionPlan for CommitExec {
    fn name(&self) -> &str {
        "CommitExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    /// One commit takes the files of all the tasks.
    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![Distribution::SinglePartition])
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DataFusionResult<TreeNodeRecursion>,
    ) -> DataFusionResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(
            only_child(children)?,
            Arc::clone(&self.write),
            Arc::clone(&self.written),
            self.after_write.clone(),
        )))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> DataFusionResult<SendableRecordBatchStream> {
        if self.write.started.swap(true, Ordering::SeqCst) {
            return Err(Error::invalid("this write has already run; plan the statement again to repeat it").into());
        }
        let unsent = Unsent(Some(Arc::clone(&self.written)));
        // This gathers every partition, even in a session that has no rule to enforce the distribution.
        let outputs = execute_stream(Arc::clone(&self.input), Arc::clone(&context))?;
        let (write, written) = (Arc::clone(&self.write), Arc::clone(&self.written));
        let result = async move {
            let output = TaskOutput::gather(outputs, &written).await?;
            let dropped_rows: u64 = write.dropped_files.iter().filter_map(|file| file.live_rows()).sum();
            let (inserted, updated, deleted) = (output.inserted, output.updated, output.deleted + dropped_rows);
            let change = build_change(&write, output, &written, &context).await?;
            let committed = send(&write.table, change, unsent).await?;
            report(&write, [inserted, updated, deleted], committed)
        };
        let after_write = self.after_write.clone();
        let result = async move {
            let outcome = result.await;
            Ok(match after_write {
                Some(after_write) => after_write.after(outcome).await?,
                None => outcome?,
            })
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), futures::stream::once(result))))
    }
}

/// Takes a write's files back if it fails or is dropped before its commit is sent.
struct Unsent(Option<Arc<Written>>);

impl Drop for Unsent {
    fn drop(&mut self) {
        if let Some(written) = &self.0 {
            written.discard();
        }
    }
}

/// Stores the deleted positions, or under copy-on-write copies the rows around them.
async fn build_change(
    write: &Write,
    output: TaskOutput,
    written: &Arc<Written>,
    context: &Arc<TaskContext>,
) -> Result<Change> {
    let table = write.table.as_ref();
    let mut added_files = output.files;
    let mut removed_files: Vec<_> = write.dropped_files.iter().map(|file| Arc::clone(&file.path)).collect();
    let mut thinned = Vec::new();
    for (path, mut positions) in output.positions {
        let file = write.reads.file(&path)?;
        positions |= &*table.deleted_positions(&file).await?;
        let is_emptied = positions.range_cardinality(..file.record_count) == file.record_count;
        if is_emptied || write.survivors.is_some() {
            removed_files.push(Arc::clone(&file.path));
        }
        if !is_emptied {
            thinned.push((file, positions));
        }
    }
    let mut added_deletes = Vec::new();
    match &write.survivors {
        _ if thinned.is_empty() => {}
        Some(survivors) => {
            added_files
                .extend(copy_rows(table, table.write_settings()?, survivors.scan(thinned)?, written, context).await?);
        }
        None => added_deletes = table.write_deletes(thinned, written).await?,
    }
    let change = Change::new(write.operation.clone(), table.snapshot_id(), write.reads.filter());
    Ok(Change { has_read_twice: write.reads.scans() > 1, added_files, added_deletes, removed_files, ..change })
}

/// Writes a plan of [`Layout::CopiedRows`].
pub(crate) async fn copy_rows(
    table: &dyn Table,
    settings: WriteSettings,
    rows: Arc<dyn ExecutionPlan>,
    written: &Arc<Written>,
    context: &Arc<TaskContext>,
) -> Result<Vec<NewFile>> {
    let writers = WriteExec::arranged(rows, Destination::with_settings(table, settings, Layout::CopiedRows, written)?)?;
    let plan = match context.session_config().get_extension::<Cluster>() {
        Some(cluster) => cluster.0.optimize(Arc::new(writers), context.session_config().options())?,
        None => Arc::new(writers),
    };
    Ok(TaskOutput::gather(execute_stream(plan, Arc::clone(context))?, written).await?.files)
}

/// Commits a change whose new files `written` holds.
pub(crate) async fn commit(table: &Arc<dyn Table>, change: Change, written: Arc<Written>) -> Result<Committed> {
    send(table, change, Unsent(Some(written))).await
}

/// Commits on a task of its own, which dropping the statement does not cancel.
async fn send(table: &Arc<dyn Table>, change: Change, mut unsent: Unsent) -> Result<Committed> {
    let start = || {
        let (table, written) = (Arc::clone(table), unsent.0.take());
        async move {
            // If the runtime stops under this task the outcome is unknown, and the files must stay.
            let files = written.map(|written| written.hand_over());
            table.commit_or_stage(&change).await.inspect_err(|error| files.iter().for_each(|files| files.settle(error)))
        }
    };
    table.context().watch.spawn(start)?.await
}

fn report(write: &Write, [inserted, updated, deleted]: [u64; 3], committed: Committed) -> Result<RecordBatch> {
    let (count, deleted) = match write.operation {
        Operation::Append | Operation::Rows(_) | Operation::Rewrite => {
            (Some(inserted + updated + deleted), Some(deleted))
        }
        // TRUNCATE, which adds nothing, affects the rows that it removes.
        Operation::Overwrite(_) if write.layout == Layout::Deletes => {
            (committed.replaced_rows, committed.replaced_rows)
        }
        Operation::Overwrite(_) | Operation::ReplacePartitions => (Some(inserted), committed.replaced_rows),
    };
    let columns: Vec<ArrayRef> = match write.count_only {
        true => vec![Arc::new(UInt64Array::from(vec![inserted]))],
        false => {
            let counts = [count, Some(inserted), Some(updated), deleted].map(|count| count.map(u64::cast_signed));
            counts
                .into_iter()
                .chain([committed.snapshot_id])
                .map(|value| Arc::new(Int64Array::from(vec![value])) as _)
                .collect()
        }
    };
    Ok(RecordBatch::try_new(write.result_schema(), columns)?)
}
