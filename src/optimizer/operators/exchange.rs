//! Deals the rows of several partitions out to others. DataFusion's operator can wait for ever once two of its inputs have
//! spilled at the same moment: <https://github.com/apache/datafusion/issues/24883>.
//!
//! Each input runs on a task of its own, and pauses while every output has rows waiting. It cannot pause for one slow output,
//! since that may be waiting for the rows of another. So each output has a queue that can spill.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result, internal_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::Time;
use datafusion::physical_plan::repartition::{BatchPartitioner, RepartitionExec};
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning};
use futures::{FutureExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::spill::{Part, Queue};
use super::task::Handout;
use super::{Operator, Output, Plan, Task};

#[derive(Debug)]
struct Exchange {
    input: Plan,
    partitioning: Partitioning,
    running: Handout<Arc<Running>>,
}

/// The inputs' tasks end when the last output lets go of this.
struct Running {
    queues: Arc<Queues>,
    _tasks: Vec<SpawnedTask<()>>,
}

struct Queues {
    outputs: Vec<Outlet>,
    unfinished_inputs: AtomicUsize,
    error: Mutex<Option<Arc<DataFusionError>>>,
    /// Tells the inputs that an output has run dry.
    demand: Notify,
}

struct Outlet {
    /// `None` once its reader has gone.
    queue: Mutex<Option<Queue>>,
    news: Notify,
}

pub(super) fn operator(plan: &Plan) -> Option<Arc<dyn Operator>> {
    let stock = plan.downcast_ref::<RepartitionExec>().filter(|stock| !stock.preserve_order())?;
    let (input, partitioning) = (Arc::clone(stock.input()), stock.partitioning().clone());
    let has_several_inputs = input.output_partitioning().partition_count() > 1;
    has_several_inputs.then(|| Arc::new(Exchange { input, partitioning, running: Handout::default() }) as _)
}

impl Queues {
    async fn fill(
        &self,
        input: Plan,
        partition: usize,
        partitioning: Partitioning,
        context: Arc<TaskContext>,
    ) -> Result<()> {
        let inputs = input.output_partitioning().partition_count();
        let mut partitioner = BatchPartitioner::try_new(partitioning, Time::new(), partition, inputs)?;
        let mut batches = input.execute(partition, context)?;
        while let Some(batch) = batches.try_next().await? {
            if batch.num_rows() == 0 {
                continue;
            }
            partitioner.partition(batch, |index, rows| {
                let Outlet { queue, news } = &self.outputs[index];
                queue.lock().as_mut().map(|queue| queue.push(rows)).transpose()?;
                news.notify_one();
                Ok(())
            })?;
            tokio::task::coop::consume_budget().await;
            loop {
                // It is made first, so that it hears what happens during the check.
                let demand = self.demand.notified();
                if self.outputs.iter().any(|output| output.queue.lock().as_ref().is_some_and(Queue::is_short)) {
                    break;
                }
                demand.await;
            }
        }
        Ok(())
    }

    fn finish(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.error.lock().get_or_insert_with(|| Arc::new(error));
        }
        self.unfinished_inputs.fetch_sub(1, Ordering::SeqCst);
        self.outputs.iter().for_each(|output| output.news.notify_one());
    }

    async fn next(&self, partition: usize) -> Result<Option<Part>> {
        let Outlet { queue, news } = &self.outputs[partition];
        loop {
            // Whatever the inputs gave before they finished is in the queue by now.
            let has_ended = self.unfinished_inputs.load(Ordering::SeqCst) == 0;
            if let Some(error) = &*self.error.lock() {
                return Err(DataFusionError::Shared(Arc::clone(error)));
            }
            let part = queue.lock().as_mut().map(Queue::pop_part).transpose()?.flatten();
            self.demand.notify_waiters();
            if part.is_some() || has_ended {
                return Ok(part);
            }
            news.notified().await;
        }
    }
}

impl Exchange {
    fn start(&self, task: &Task) -> Arc<Running> {
        let outlet = |_| {
            let queue = Queue::new(task.spiller(self.input.schema()), task.spillable_memory("Repartition"));
            Outlet { queue: Mutex::new(Some(queue)), news: Notify::new() }
        };
        let inputs = self.input.output_partitioning().partition_count();
        let outputs = (0..self.partitioning.partition_count()).map(outlet).collect();
        let queues = Arc::new(Queues {
            outputs,
            unfinished_inputs: inputs.into(),
            error: Mutex::default(),
            demand: Notify::new(),
        });
        let spawn = |partition| {
            let (queues, input) = (Arc::clone(&queues), Arc::clone(&self.input));
            let (partitioning, context) = (self.partitioning.clone(), Arc::clone(&task.context));
            SpawnedTask::spawn(async move {
                let outcome =
                    AssertUnwindSafe(queues.fill(input, partition, partitioning, context)).catch_unwind().await;
                queues.finish(outcome.unwrap_or_else(|panic| {
                    let cause =
                        panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
                    internal_err!("a task panicked: {}", cause.unwrap_or_default())
                }));
            })
        };
        Arc::new(Running { _tasks: (0..inputs).map(spawn).collect(), queues })
    }
}

/// Closes an output's queue, so that no more rows are kept for it.
struct Reader(Arc<Running>, usize);

impl Drop for Reader {
    fn drop(&mut self) {
        self.0.queues.outputs[self.1].queue.lock().take();
    }
}

#[async_trait]
impl Operator for Exchange {
    async fn run(self: Arc<Self>, task: Task, output: &mut Output) -> Result<()> {
        let reader =
            Reader(self.running.get(self.partitioning.partition_count(), || self.start(&task)), task.partition);
        while let Some(part) = reader.0.queues.next(task.partition).await? {
            match part {
                Part::Batch(batch, _) => output.send(batch).await?,
                Part::File(mut batches) => {
                    while let Some(batch) = batches.try_next().await? {
                        output.send(batch).await?;
                    }
                }
            }
        }
        Ok(())
    }
}
