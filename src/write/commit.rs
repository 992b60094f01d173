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
use crate::table::{Change, ChangeType, Committed, NewFile, Operation, Table, WriteSettings};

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
    let removed_rows = write_removed_rows(write, &output, written, context).await?;
    let (mut added_files, change_files) = (output.files, [output.change_files, removed_rows].concat());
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
    let marks = write.identities.iter().filter_map(|counter| Some((counter.field_id, counter.high_water_mark()?)));
    Ok(Change {
        has_read_twice: write.reads.scans() > 1,
        added_files,
        added_deletes,
        removed_files,
        change_files,
        identity_marks: marks.collect(),
        ..Change::new(write.operation.clone(), table.snapshot_id(), write.reads.filter())
    })
}

/// The change files for the rows that were deleted, and for updated rows as they were.
async fn write_removed_rows(
    write: &Write,
    output: &TaskOutput,
    written: &Arc<Written>,
    context: &Arc<TaskContext>,
) -> Result<Vec<NewFile>> {
    // A commit that only drops whole files needs no change files. One that has any must list all its changes there.
    let needs_files = !output.positions.is_empty() || !output.change_files.is_empty();
    let Some(rows) = write.removed_rows.as_ref().filter(|_| needs_files) else { return Ok(Vec::new()) };
    let mut files: Vec<_> =
        write.dropped_files.iter().map(|file| (Arc::clone(file), None, ChangeType::Delete)).collect();
    for (path, positions) in &output.positions {
        let (file, updated) =
            (write.reads.file(path)?, output.updated_positions.get(path).cloned().unwrap_or_default());
        let kinds = [(positions - &updated, ChangeType::Delete), (updated, ChangeType::UpdatePreimage)];
        let kinds = kinds.into_iter().filter(|(positions, _)| !positions.is_empty());
        files.extend(kinds.map(|(positions, kind)| (Arc::clone(&file), Some(positions), kind)));
    }
    match Destination::new(&*write.table, write.table.write_settings()?, write.layout, written)?.for_changes()? {
        Some(destination) if !files.is_empty() => write_all(rows.scan(files), destination, context).await,
        _ => Ok(Vec::new()),
    }
}

/// Writes a plan of [`Layout::CopiedRows`].
pub(crate) async fn copy_rows(
    table: &dyn Table,
    settings: WriteSettings,
    rows: Arc<dyn ExecutionPlan>,
    written: &Arc<Written>,
    context: &Arc<TaskContext>,
) -> Result<Vec<NewFile>> {
    write_all(rows, Destination::new(table, settings, Layout::CopiedRows, written)?, context).await
}

async fn write_all(
    rows: Arc<dyn ExecutionPlan>,
    destination: Arc<Destination>,
    context: &Arc<TaskContext>,
) -> Result<Vec<NewFile>> {
    let written = &Arc::clone(&destination.written);
    let writers = WriteExec::arranged(rows, destination)?;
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
