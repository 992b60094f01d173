//! Keeps DataFusion's nested loop join from spilling, so that it fails for lack of memory and gives no wrong rows.
//!
//! To spill, it runs its left input a second time, and a scan then has only the files that the first run left. It also
//! repeats unmatched rows once for each partition. It spills only if its context allows files, so it gets one that does not.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::disk_manager::{DiskManager, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlanProperties, replace_children_if_necessary};
use futures::{TryStreamExt, stream};

use super::task::Handout;
use super::{Operator, Output, Plan, Task};

#[derive(Debug)]
struct NestedLoop {
    stock: Plan,
    running: Handout<Result<Plan, Arc<datafusion::common::DataFusionError>>>,
}

pub(super) fn operator(plan: &Plan) -> Option<Arc<dyn Operator>> {
    plan.is::<NestedLoopJoinExec>()
        .then(|| Arc::new(NestedLoop { stock: Arc::clone(plan), running: Handout::default() }) as _)
}

/// A partition of an input, which runs in the statement's own context and so can still spill.
#[derive(Debug)]
struct Input {
    plan: Plan,
    schema: SchemaRef,
    partition: usize,
    context: Arc<TaskContext>,
}

impl PartitionStream for Input {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = stream::iter([self.plan.execute(self.partition, Arc::clone(&self.context))]).try_flatten();
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), batches))
    }
}

impl NestedLoop {
    fn over_inputs(&self, context: &Arc<TaskContext>) -> Result<Plan> {
        let input = |plan: &Plan| {
            let part = |partition| {
                Arc::new(Input {
                    plan: Arc::clone(plan),
                    schema: plan.schema(),
                    partition,
                    context: Arc::clone(context),
                }) as _
            };
            let parts = (0..plan.output_partitioning().partition_count()).map(part).collect();
            Ok(Arc::new(StreamingTableExec::try_new(plan.schema(), parts, None, [], false, None)?) as Plan)
        };
        let inputs = self.stock.children().into_iter().map(input).collect::<Result<_>>()?;
        replace_children_if_necessary(Arc::clone(&self.stock), inputs)
    }
}

#[async_trait]
impl Operator for NestedLoop {
    async fn run(self: Arc<Self>, task: Task, output: &mut Output) -> Result<()> {
        let partitions = self.stock.output_partitioning().partition_count();
        let join = self.running.get(partitions, || self.over_inputs(&task.context).map_err(Arc::new));
        let disk_manager = Arc::new(DiskManager::builder().with_mode(DiskManagerMode::Disabled).build()?);
        let runtime = Arc::new(RuntimeEnv { disk_manager, ..RuntimeEnv::clone(&task.context.runtime_env()) });
        let context =
            TaskContext::default().with_session_config(task.context.session_config().clone()).with_runtime(runtime);
        let mut batches =
            join.map_err(datafusion::common::DataFusionError::Shared)?.execute(task.partition, Arc::new(context))?;
        while let Some(batch) = batches.try_next().await? {
            output.send_now(batch).await?;
        }
        Ok(())
    }
}
