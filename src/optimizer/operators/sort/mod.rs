//! A sort that spills, whatever the width of its rows.
//!
//! It sorts as many rows at once as the pool has room for. If those are not all, it writes them to a file, which is called a
//! run, and merges the runs in the end.

mod first_rows;
mod order;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::compute::{concat_batches, interleave};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation, UnboundedMemoryPool};
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::streaming_merge::StreamingMergeBuilder;
use futures::TryStreamExt;

pub(super) use self::first_rows::{FirstRows, with_first_rows};
use super::sizes::{BATCH_BYTES, batch_of, evaluate, held, pieces, rows_within, value_bytes};
use super::spill::PIECE_BYTES;
use super::{Operator, Output, Plan, SpillFile, Task};

/// With a smaller LIMIT, DataFusion's heap is faster, and takes little memory.
const MIN_LIMIT: usize = 10_000;
/// The rows that are sorted at once must fit the places of [`order`].
const MAX_ROWS: usize = order::MAX_BATCHES / 4 * order::MAX_BATCH_ROWS;
const MAX_MERGED_RUNS: usize = 32;
/// A merge holds two batches of each run, and their keys.
const BYTES_PER_RUN: usize = 4 * PIECE_BYTES;

#[derive(Debug)]
struct Sort {
    input: Plan,
    keys: LexOrdering,
    limit: Option<usize>,
    first_rows: Option<FirstRows>,
}

fn sort_fields(keys: &[PhysicalSortExpr], schema: &Schema) -> Result<Vec<SortField>> {
    keys.iter().map(|key| Ok(SortField::new_with_options(key.expr.data_type(schema)?, key.options))).collect()
}

pub(super) fn operator(plan: &Plan, first_rows: Option<FirstRows>) -> Option<Arc<dyn Operator>> {
    let stock = plan.downcast_ref::<SortExec>().filter(|stock| stock.fetch().is_none_or(|limit| limit >= MIN_LIMIT))?;
    let (input, keys) = (Arc::clone(stock.input()), stock.expr().clone());
    let is_sorted = input.equivalence_properties().ordering_satisfy(keys.clone()).ok()?;
    let can_encode = RowConverter::supports_fields(&sort_fields(&keys, &input.schema()).ok()?);
    (can_encode && !is_sorted).then(|| Arc::new(Sort { input, keys, limit: stock.fetch(), first_rows }) as _)
}

/// The rows that wait to be sorted.
struct Unsorted {
    batches: Vec<RecordBatch>,
    rows: usize,
    memory: MemoryReservation,
}

struct Run {
    file: SpillFile,
    /// How many merges have gone into it.
    level: usize,
}

impl Sort {
    /// False if the pool has no room for the batch, which is added all the same.
    fn add(&self, unsorted: &mut Unsorted, batch: RecordBatch) -> Result<bool> {
        let (batch, bytes) = held(batch)?;
        // An encoded key is a little longer than its values, and each row has an offset and an entry.
        let keys = evaluate(self.keys.iter().map(|key| &key.expr), &batch)?;
        let key_bytes = keys.iter().map(value_bytes).sum::<usize>() / 8 * 9 + batch.num_rows() * 24;
        unsorted.rows += batch.num_rows();
        unsorted.batches.push(batch);
        Ok(unsorted.rows < MAX_ROWS && unsorted.memory.try_grow(bytes + key_bytes).is_ok())
    }

    /// Takes the rows, and gives them in order, up to the limit. Their memory is still to be freed.
    fn sorted(
        &self,
        unsorted: &mut Unsorted,
        batch_size: usize,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let schema = self.input.schema();
        let batches = few_batches(&schema, std::mem::take(&mut unsorted.batches), std::mem::take(&mut unsorted.rows))?;
        let converter = RowConverter::new(sort_fields(&self.keys, &schema)?)?;
        let encode = |batch| Ok(converter.convert_columns(&evaluate(self.keys.iter().map(|key| &key.expr), batch)?)?);
        let mut entries = order::sorted(&batches.iter().map(encode).collect::<Result<Vec<Rows>>>()?);
        entries.truncate(self.limit.unwrap_or(usize::MAX));
        let step = batches.iter().map(|batch| rows_within(BATCH_BYTES, batch)).fold(batch_size, usize::min);
        Ok((0..entries.len()).step_by(step).map(move |start| {
            let places: Vec<_> = entries[start..].iter().take(step).map(|entry| entry.place()).collect();
            let column = |index| {
                let parts: Vec<&dyn Array> = batches.iter().map(|batch| batch.column(index).as_ref()).collect();
                Ok(interleave(&parts, &places)?)
            };
            batch_of(&schema, (0..schema.fields().len()).map(column).collect::<Result<_>>()?, places.len())
        }))
    }

    fn merge(&self, runs: Vec<Run>, batch_size: usize) -> Result<SendableRecordBatchStream> {
        // The caller has charged the real pool, and the merge would fail if that refused it.
        let pool: Arc<dyn MemoryPool> = Arc::new(UnboundedMemoryPool::default());
        StreamingMergeBuilder::new()
            .with_streams(runs.iter().map(|run| run.file.read()).collect::<Result<_>>()?)
            .with_schema(self.input.schema())
            .with_expressions(&self.keys)
            .with_metrics(BaselineMetrics::new(&ExecutionPlanMetricsSet::new(), 0))
            .with_batch_size(batch_size)
            .with_fetch(self.limit)
            .with_round_robin_tie_breaker(false)
            .with_reservation(MemoryConsumer::new("SortMerge").register(&pool))
            .build()
    }

    /// Makes one run of the last `count`.
    async fn merge_last(&self, runs: &mut Vec<Run>, count: usize, batch_size: usize, task: &Task) -> Result<()> {
        let last = runs.split_off(runs.len() - count);
        let level = last.first().map_or(0, |run| run.level + 1);
        let (mut merged, mut writer) = (self.merge(last, batch_size)?, task.spiller(self.input.schema()).writer());
        while let Some(batch) = merged.try_next().await? {
            writer.write(batch)?;
        }
        runs.push(Run { file: writer.finish()?, level });
        Ok(())
    }

    async fn spill(&self, unsorted: &mut Unsorted, task: &Task) -> Result<Run> {
        let mut writer = task.spiller(self.input.schema()).writer();
        for batch in self.sorted(unsorted, task.batch_size())? {
            writer.write(batch?)?;
            tokio::task::coop::consume_budget().await;
        }
        Ok(Run { file: writer.finish()?, level: 0 })
    }
}

/// Joins neighbours, since picking rows from many batches is slow.
fn few_batches(schema: &SchemaRef, batches: Vec<RecordBatch>, rows: usize) -> Result<Vec<RecordBatch>> {
    let most = order::MAX_BATCHES / 2;
    if batches.len() <= most {
        return Ok(batches);
    }
    let (mut joined, mut group, mut group_rows) = (Vec::new(), Vec::new(), 0);
    for batch in batches {
        group_rows += batch.num_rows();
        group.push(batch);
        if group_rows > rows / most {
            joined.push(concat_batches(schema, &std::mem::take(&mut group))?);
            group_rows = 0;
        }
    }
    joined.push(concat_batches(schema, &group)?);
    Ok(joined)
}

#[async_trait]
impl Operator for Sort {
    async fn run(self: Arc<Self>, task: Task, output: &mut Output) -> Result<()> {
        let mut input = task.read(&self.input, task.partition)?;
        if let Some(first_rows) = &self.first_rows {
            input = first_rows.of(input, self.input.schema(), &task);
        }
        let mut unsorted = Unsorted { batches: Vec::new(), rows: 0, memory: task.spillable_memory("Sort") };
        let (mut runs, mut merged_at_once, mut merged_rows) = (Vec::<Run>::new(), MAX_MERGED_RUNS, task.batch_size());
        while let Some(batch) = input.try_next().await? {
            for piece in pieces(batch, BATCH_BYTES) {
                if !self.add(&mut unsorted, piece.clone())? {
                    merged_rows = merged_rows.min(rows_within(4 * PIECE_BYTES, &piece));
                    merged_at_once = (unsorted.memory.size() / BYTES_PER_RUN).clamp(4, MAX_MERGED_RUNS);
                    runs.push(self.spill(&mut unsorted, &task).await?);
                    // Each run keeps a file open, so those of one level are merged as soon as there are enough.
                    while let Some(start) = runs.len().checked_sub(merged_at_once)
                        && runs[start].level == runs[runs.len() - 1].level
                    {
                        self.merge_last(&mut runs, merged_at_once, merged_rows, &task).await?;
                    }
                    unsorted.memory.free();
                } else if self.limit.is_some_and(|limit| unsorted.rows / 4 > limit) {
                    let best = self.sorted(&mut unsorted, task.batch_size())?;
                    unsorted.memory.free();
                    for batch in best {
                        self.add(&mut unsorted, batch?)?;
                    }
                }
            }
        }
        drop(input);
        if runs.is_empty() {
            for batch in self.sorted(&mut unsorted, task.batch_size())? {
                output.send(batch?).await?;
            }
            return Ok(());
        }
        runs.push(self.spill(&mut unsorted, &task).await?);
        unsorted.memory.resize(runs.len().min(merged_at_once) * BYTES_PER_RUN);
        while runs.len() > merged_at_once {
            let count = merged_at_once.min(runs.len() + 1 - merged_at_once);
            self.merge_last(&mut runs, count, merged_rows, &task).await?;
        }
        let mut merged = self.merge(runs, merged_rows)?;
        while let Some(batch) = merged.try_next().await? {
            output.send(batch).await?;
        }
        Ok(())
    }
}
