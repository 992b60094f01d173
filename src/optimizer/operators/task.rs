//! What an operator has while it runs one partition: its inputs, its memory, and the way out for its rows.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Poll;
use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext, TryEmitter, async_try_stream};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::{BaselineMetrics, SpillMetrics};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, ready};
use parking_lot::Mutex;

use super::sizes::{BATCH_BYTES, passed_on, value_bytes};
use super::spill::Spiller;
use super::{OwnExec, Plan};

pub(super) type Batches = BoxStream<'static, Result<RecordBatch>>;

#[derive(Debug, Clone)]
pub(super) struct Task {
    pub partition: usize,
    pub context: Arc<TaskContext>,
    spills: SpillMetrics,
    /// The time that the inputs have worked within the operator's turn, which is not its own.
    input_nanos: Arc<AtomicU64>,
}

impl Task {
    /// Starts one partition of an input.
    pub fn read(&self, input: &Plan, partition: usize) -> Result<Batches> {
        let (mut batches, nanos) =
            (input.execute(partition, Arc::clone(&self.context))?, Arc::clone(&self.input_nanos));
        Ok(stream::poll_fn(move |waker| {
            let start = Instant::now();
            let next = batches.poll_next_unpin(waker);
            nanos.fetch_add(start.elapsed().as_nanos() as u64, Ordering::Relaxed);
            next
        })
        .boxed())
    }

    pub fn batch_size(&self) -> usize {
        self.context.session_config().batch_size()
    }

    /// For rows that go to disk when the pool refuses more.
    pub fn spillable_memory(&self, name: &str) -> MemoryReservation {
        MemoryConsumer::new(name).with_can_spill(true).register(self.context.memory_pool())
    }

    pub fn memory(&self, name: &str) -> MemoryReservation {
        MemoryConsumer::new(name).register(self.context.memory_pool())
    }

    pub fn spiller(&self, schema: SchemaRef) -> Spiller {
        Spiller::new(&self.context, self.spills.clone(), schema)
    }
}

/// Something that the first partition makes and all share. The last one takes it away, so that it is dropped when they end.
pub(super) struct Handout<T>(Mutex<Option<(T, usize)>>);

impl<T> Default for Handout<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> fmt::Debug for Handout<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Handout")
    }
}

impl<T: Clone> Handout<T> {
    pub fn get(&self, partitions: usize, make: impl FnOnce() -> T) -> T {
        let mut slot = self.0.lock();
        let (value, waiting) = slot.take().unwrap_or_else(|| (make(), partitions));
        *slot = (waiting > 1).then(|| (value.clone(), waiting - 1));
        value
    }
}

pub(super) struct Output {
    emitter: TryEmitter<RecordBatch, DataFusionError>,
    small: Vec<RecordBatch>,
    small_rows: usize,
    small_bytes: usize,
    enough_rows: usize,
}

impl Output {
    /// Small batches wait for each other. This also lets a statement be cancelled that finds no rows for a long time.
    pub async fn send(&mut self, batch: RecordBatch) -> Result<()> {
        tokio::task::coop::consume_budget().await;
        if batch.num_rows() >= self.enough_rows {
            self.flush().await?;
            self.emitter.emit(passed_on(batch)?).await;
        } else if batch.num_rows() > 0 {
            // A few rows can keep whole pages of strings alive, so those count for a little too.
            let values: usize = batch.columns().iter().map(value_bytes).sum();
            let bytes = values + batch.get_array_memory_size() / 8;
            self.small_rows += batch.num_rows();
            self.small_bytes += bytes;
            self.small.push(batch);
            if self.small_rows >= self.enough_rows || self.small_bytes >= BATCH_BYTES / 2 {
                self.flush().await?;
            }
        }
        Ok(())
    }

    /// For an operator whose batches are as large as its input's. A LIMIT above may need no more than these rows.
    pub async fn send_now(&mut self, batch: RecordBatch) -> Result<()> {
        self.send(batch).await?;
        self.flush().await
    }

    async fn flush(&mut self) -> Result<()> {
        let small = std::mem::take(&mut self.small);
        (self.small_rows, self.small_bytes) = (0, 0);
        match &small[..] {
            [] => {}
            [only] => self.emitter.emit(passed_on(only.clone())?).await,
            [first, ..] => self.emitter.emit(passed_on(concat_batches(first.schema_ref(), &small)?)?).await,
        }
        Ok(())
    }
}

/// Nothing runs until the stream is polled.
pub(super) fn start(node: &OwnExec, partition: usize, context: Arc<TaskContext>) -> SendableRecordBatchStream {
    let (metrics, input_nanos) = (BaselineMetrics::new(&node.metrics, partition), Arc::<AtomicU64>::default());
    let spills = SpillMetrics::new(&node.metrics, partition);
    let task = Task { partition, context, spills, input_nanos: Arc::clone(&input_nanos) };
    let mut wanted = node.stock.fetch().unwrap_or(usize::MAX);
    let (operator, enough_rows) = (Arc::clone(&node.operator), (task.batch_size() / 2).min(wanted).max(1));
    let batches = async_try_stream(move |emitter| async move {
        let mut output = Output { emitter, small: Vec::new(), small_rows: 0, small_bytes: 0, enough_rows };
        operator.run(task, &mut output).await?;
        output.flush().await
    });
    let mut batches = batches.boxed();
    let measured = stream::poll_fn(move |waker| {
        if wanted == 0 {
            // This ends the inputs' work, and gives the memory back.
            batches = stream::empty().boxed();
        }
        let start = Instant::now();
        let next = batches.poll_next_unpin(waker);
        let of_inputs = Duration::from_nanos(input_nanos.swap(0, Ordering::Relaxed));
        metrics.elapsed_compute().add_duration(start.elapsed().saturating_sub(of_inputs));
        let limited = |batch: RecordBatch| {
            let rows = batch.num_rows().min(wanted);
            wanted -= rows;
            if rows < batch.num_rows() { batch.slice(0, rows) } else { batch }
        };
        metrics.record_poll(Poll::Ready(ready!(next).map(|batch| batch.map(limited))))
    });
    Box::pin(RecordBatchStreamAdapter::new(node.schema(), measured))
}
