//! Window functions over whole batches of sorted rows. DataFusion keeps a state for each partition and goes row by row, which
//! is slow for many small partitions, and for some functions it holds all of its input without counting it.
//!
//! Each call sees every batch once, and gives its results when it knows them: a rank at once, and a partition's sum when
//! the partition ends. Meanwhile the rows wait in a queue, which can spill.

mod aggregates;
mod chosen_row;
mod distribution;
mod positions;
mod results;
mod running;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, BooleanBufferBuilder, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::kernels::cmp::distinct;
use datafusion::arrow::compute::{concat, partition};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{InputOrderMode, WindowExpr};
use futures::TryStreamExt;

use self::aggregates::{OfPartition, WholePartitions};
use self::chosen_row::ChosenRow;
use self::distribution::Distribution;
pub(super) use self::positions::Ranking;
use self::positions::{Ranks, Shift};
use self::results::Results;
use super::sizes::{BATCH_BYTES, batch_of, evaluate};
use super::spill::Queue;
use super::{Operator, Output, Plan, Task};

/// Which rows of a batch begin something.
struct Starts {
    partitions: BooleanBuffer,
    /// Peers are the rows of a partition that tie in its order.
    peers: BooleanBuffer,
}

trait Call: Send {
    fn push(&mut self, batch: &RecordBatch, starts: &Starts, results: &mut Results) -> Result<()>;

    /// Gives the results that it still owes, since no more rows will come.
    fn finish(&mut self, _: &mut Results) -> Result<()> {
        Ok(())
    }

    fn needs_peers(&self) -> bool {
        false
    }

    fn memory_size(&self) -> usize {
        0
    }
}

#[derive(Debug)]
struct Window {
    input: Plan,
    schema: SchemaRef,
    exprs: Vec<Arc<dyn WindowExpr>>,
}

/// `None` for a call that needs all rows of a partition at once, or that DataFusion does better.
fn streaming_call(expr: &Arc<dyn WindowExpr>) -> Option<Box<dyn Call>> {
    let kinds = [Ranks::of, Shift::of, Distribution::of, ChosenRow::of, OfPartition::of, running::of];
    kinds.into_iter().find_map(|of| of(expr))
}

pub(super) fn operator(plan: &Plan) -> Option<Arc<dyn Operator>> {
    let (input, exprs) = match plan.downcast_ref::<BoundedWindowAggExec>() {
        Some(stock) => {
            let suits = stock.input_order_mode == InputOrderMode::Sorted;
            (suits && stock.window_expr().iter().all(|expr| streaming_call(expr).is_some()))
                .then_some((stock.input(), stock.window_expr()))
        }
        None => plan.downcast_ref::<WindowAggExec>().map(|stock| (stock.input(), stock.window_expr())),
    }?;
    Some(Arc::new(Window { input: Arc::clone(input), schema: plan.schema(), exprs: exprs.to_vec() }))
}

/// Finds the rows whose keys differ from those of the row before.
struct Changes {
    keys: Vec<Arc<dyn PhysicalExpr>>,
    /// `None` before the first batch.
    last: Option<Vec<ArrayRef>>,
}

/// One bit for each row but the first.
fn differences(column: &ArrayRef) -> Result<BooleanBuffer> {
    let pairs = column.len() - 1;
    if !column.data_type().is_nested()
        && let Ok(differs) = distinct(&column.slice(0, pairs), &column.slice(1, pairs))
    {
        return Ok(differs.values().clone());
    }
    let mut differs = BooleanBufferBuilder::new(pairs);
    differs.append_n(pairs, false);
    partition(std::slice::from_ref(column))?
        .ranges()
        .iter()
        .skip(1)
        .for_each(|run| differs.set_bit(run.start - 1, true));
    Ok(differs.finish())
}

impl Changes {
    /// The batch must have a row.
    fn of(&mut self, batch: &RecordBatch) -> Result<BooleanBuffer> {
        let (keys, pairs) = (evaluate(&self.keys, batch)?, batch.num_rows() - 1);
        let (mut first, mut others) = (self.last.is_none(), BooleanBuffer::new_unset(pairs));
        for (last, key) in self.last.iter().flatten().zip(&keys) {
            first |= differences(&concat(&[last, &key.slice(0, 1)])?)?.value(0);
        }
        for key in &keys {
            others = &others | &differences(key)?;
        }
        self.last = Some(keys.iter().map(|key| key.slice(pairs, 1)).collect());
        let mut changes = BooleanBufferBuilder::new(batch.num_rows());
        changes.append(first);
        changes.append_buffer(&others);
        Ok(changes.finish())
    }
}

struct Running {
    call: Box<dyn Call>,
    partitions: Changes,
    peers: Option<Changes>,
    results: Results,
}

impl Running {
    fn new(expr: &Arc<dyn WindowExpr>) -> Self {
        let call = streaming_call(expr).unwrap_or_else(|| Box::new(WholePartitions::new(expr)));
        let order = expr.order_by().iter().map(|key| Arc::clone(&key.expr)).collect();
        let peers = call.needs_peers().then_some(Changes { keys: order, last: None });
        Self {
            call,
            partitions: Changes { keys: expr.partition_by().to_vec(), last: None },
            peers,
            results: Results::default(),
        }
    }

    fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let partitions = self.partitions.of(batch)?;
        let peers = match &mut self.peers {
            Some(peers) => &peers.of(batch)? | &partitions,
            None => partitions.clone(),
        };
        self.call.push(batch, &Starts { partitions, peers }, &mut self.results)
    }
}

#[async_trait]
impl Operator for Window {
    async fn run(self: Arc<Self>, task: Task, output: &mut Output) -> Result<()> {
        let mut calls: Vec<_> = self.exprs.iter().map(Running::new).collect();
        let (mut input, memory) = (task.read(&self.input, task.partition)?, task.memory("Window"));
        let mut queue = Queue::new(task.spiller(self.input.schema()), task.spillable_memory("WindowRows"));
        // The oldest rows, which have left the queue, and how many rows wait in all.
        let (mut oldest, mut waiting, mut has_ended) = (None, 0, false);
        while !has_ended {
            match input.try_next().await? {
                Some(batch) if batch.num_rows() == 0 => continue,
                Some(batch) => {
                    calls.iter_mut().try_for_each(|running| running.push(&batch))?;
                    waiting += batch.num_rows();
                    queue.push(batch)?;
                }
                None => {
                    calls.iter_mut().try_for_each(|running| running.call.finish(&mut running.results))?;
                    has_ended = true;
                }
            }
            match calls.iter().map(|running| running.call.memory_size() + running.results.memory_size()).sum() {
                // No more than the results of a batch or two, which it cannot do without.
                bytes @ ..BATCH_BYTES => memory.resize(bytes),
                bytes => memory.try_resize(bytes)?,
            }
            while waiting > 0 {
                let rows: RecordBatch = match oldest.take() {
                    Some(rows) => rows,
                    None => queue.pop().await?,
                };
                if !has_ended && calls.iter().any(|running| running.results.len() < rows.num_rows()) {
                    oldest = Some(rows);
                    break;
                }
                let mut columns = rows.columns().to_vec();
                for running in &mut calls {
                    columns.push(running.results.take(rows.num_rows())?);
                }
                waiting -= rows.num_rows();
                output.send_now(batch_of(&self.schema, columns, rows.num_rows())?).await?;
            }
        }
        Ok(())
    }
}
