//! The one node of ours that Ballista sees.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, GenericByteViewArray, RecordBatch};
use datafusion::arrow::datatypes::{ByteViewType, DataType, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::Distribution;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties};
use datafusion::physical_plan::{InputDistributionRequirements, PlanProperties};
use datafusion_proto::bytes::physical_plan_to_bytes_with_extension_codec;
use datafusion_proto::protobuf;
use futures::TryStreamExt;
use prost::Message;
use tokio::runtime::Handle;
use tokio::sync::mpsc::Sender;

use super::{Body, Codec, Expr, Input, Plan, STOCK, restamped};
use crate::distributed::failure::Failure;
use crate::error::{Error, Result};
use crate::storage::Storage;
use crate::write::final_properties;

/// What a task reports of the nodes inside it.
pub(in crate::distributed) const COUNTERS: [&str; 7] = [
    "tasks",
    "files_read",
    "bytes_scanned",
    "files_skipped_at_run_time",
    "rows_removed_by_deletes",
    "rows_written",
    "files_written",
];

/// What an executor gives its tasks.
#[derive(Debug)]
pub(in crate::distributed) struct Worker {
    pub storage: Storage,
    /// Ballista's own threads have too small a stack for a long expression.
    pub runtime: Handle,
}

#[derive(Clone, Message)]
#[prost(skip_debug)]
struct Stage {
    /// A [`Body`], which only an executor decodes.
    #[prost(bytes = "bytes", tag = 1)]
    body: Bytes,
    #[prost(message, required, tag = 2)]
    schema: protobuf::Schema,
    /// [`Input::is_whole`] of each child.
    #[prost(bool, repeated, tag = 3)]
    is_whole: Vec<bool>,
}

type Started = (Plan, Arc<TaskContext>);

/// Its partition `n` needs only partition `n` of each input, or the whole of it.
#[derive(Clone)]
pub(in crate::distributed) struct TaskExec {
    stage: Arc<Stage>,
    inputs: Vec<Plan>,
    properties: Arc<PlanProperties>,
    worker: Option<Arc<Worker>>,
    started: Arc<OnceLock<Result<Started>>>,
    finished_partitions: Arc<AtomicUsize>,
}

impl TaskExec {
    pub fn new(body: &Body, schema: SchemaRef, inputs: Vec<Input>) -> Result<Self> {
        let (inputs, is_whole) = inputs.into_iter().map(|input| (input.plan, input.is_whole)).unzip();
        let encoded = schema.as_ref().try_into().map_err(Error::unsupported)?;
        let stage = Stage { body: body.encode_to_vec().into(), schema: encoded, is_whole };
        Ok(Self::over(Arc::new(stage), schema, inputs, None))
    }

    /// Without its inputs.
    pub(super) fn encode(&self) -> Vec<u8> {
        self.stage.encode_to_vec()
    }

    pub(super) fn decode(bytes: &[u8], inputs: &[Plan], worker: Option<Arc<Worker>>) -> Result<Self> {
        let stage = Stage::decode(bytes).map_err(Error::invalid)?;
        let schema = Schema::try_from(&stage.schema).map_err(Error::invalid)?;
        Ok(Self::over(Arc::new(stage), Arc::new(schema), inputs.to_vec(), worker))
    }

    fn over(stage: Arc<Stage>, schema: SchemaRef, inputs: Vec<Plan>, worker: Option<Arc<Worker>>) -> Self {
        let shared_out = inputs.iter().zip(&stage.is_whole).find(|(_, is_whole)| !**is_whole);
        let partitions = shared_out.map_or(1, |(input, _)| input.output_partitioning().partition_count());
        let (started, finished_partitions) = Default::default();
        Self { stage, inputs, properties: final_properties(schema, partitions), worker, started, finished_partitions }
    }

    async fn run(
        &self,
        partition: usize,
        worker: &Worker,
        context: &TaskContext,
        output: Sender<DataFusionResult<RecordBatch>>,
    ) -> Result<()> {
        let start = || {
            let own = TaskContext::from(&*STOCK).with_session_config(context.session_config().clone());
            let own = own.with_task_id(context.task_id().unwrap_or_default());
            let body = Body::decode(self.stage.body.clone()).map_err(Error::invalid)?;
            body.plan(&self.inputs, &worker.storage, own.with_runtime(context.runtime_env()))
        };
        let (plan, own) = self.started.get_or_init(start).clone()?;
        let (mut batches, schema) = (plan.execute(partition, own)?, self.schema());
        while let Some(batch) = batches.try_next().await? {
            if batch.num_rows() > 0 && output.send(restamped(&compacted(batch)?, &schema)).await.is_err() {
                return Ok(());
            }
        }
        if self.finished_partitions.fetch_add(1, Ordering::SeqCst) + 1 == self.properties.partitioning.partition_count()
        {
            tracing::info!("{} ended: {}", context.task_id().unwrap_or_default(), self.summary());
        }
        Ok(())
    }

    fn counts(&self) -> [usize; COUNTERS.len()] {
        fn sum(plan: &Plan, name: &str) -> usize {
            let own = plan.metrics().and_then(|metrics| metrics.sum_by_name(name)).map_or(0, |sum| sum.as_usize());
            own + plan.children().into_iter().map(|child| sum(child, name)).sum::<usize>()
        }
        match self.started.get() {
            Some(Ok((plan, _))) => COUNTERS.map(|name| sum(plan, name) + usize::from(name == COUNTERS[0])),
            _ => Default::default(),
        }
    }

    fn summary(&self) -> String {
        let encoded = physical_plan_to_bytes_with_extension_codec(Arc::new(self.clone()), &Codec::default());
        let counts = COUNTERS.iter().zip(self.counts()).skip(1).map(|(name, count)| format!(" {name}={count}"));
        format!("plan_bytes={}{}", encoded.map_or(0, |bytes| bytes.len()), counts.collect::<String>())
    }
}

/// Whether Ballista is making part of a stage's output anew, after an executor's loss. The new rows
/// need not fall as the old ones did, and Ballista may then give a later stage both.
fn is_repair(task_id: &str) -> bool {
    // TID job/stage.attempt/task.attempt
    !task_id.rsplit('/').nth(1).is_some_and(|stage| stage.ends_with(".0"))
}

/// A few strings may hold on to whole pages, all of which a shuffle would write.
fn compacted(batch: RecordBatch) -> DataFusionResult<RecordBatch> {
    fn without_slack<T: ByteViewType + ?Sized>(array: &GenericByteViewArray<T>) -> Option<ArrayRef> {
        let held: usize = array.data_buffers().iter().map(|buffer| buffer.len()).sum();
        (held > 2 * array.total_buffer_bytes_used()).then(|| Arc::new(array.gc()) as _)
    }
    let (schema, mut columns, rows) = batch.into_parts();
    for column in &mut columns {
        let smaller = match column.data_type() {
            DataType::Utf8View => without_slack(column.as_string_view()),
            DataType::BinaryView => without_slack(column.as_binary_view()),
            _ => None,
        };
        smaller.into_iter().for_each(|smaller| *column = smaller);
    }
    let options = datafusion::arrow::array::RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema, columns, &options)?)
}

/// Leaves out the stage, which may hold vended credentials.
impl fmt::Debug for TaskExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(self.name()).finish_non_exhaustive()
    }
}

impl DisplayAs for TaskExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for TaskExec {
    fn name(&self) -> &str {
        "TaskExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    /// Ballista gives each task all of an input that must be one partition.
    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        let distribution = |is_whole: &bool| match is_whole {
            true => Distribution::SinglePartition,
            false => Distribution::UnspecifiedDistribution,
        };
        InputDistributionRequirements::new(self.stage.is_whole.iter().map(distribution).collect())
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.inputs.len()]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Expr) -> DataFusionResult<TreeNodeRecursion>,
    ) -> DataFusionResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> DataFusionResult<Plan> {
        Ok(Arc::new(Self::over(Arc::clone(&self.stage), self.schema(), children, self.worker.clone())))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        let metrics = ExecutionPlanMetricsSet::new();
        for (name, count) in COUNTERS.into_iter().zip(self.counts()) {
            MetricBuilder::new(&metrics).global_counter(name).add(count);
        }
        Some(metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> DataFusionResult<SendableRecordBatchStream> {
        let worker = self.worker.clone().ok_or_else(|| Error::invalid("only an executor runs a task"))?;
        if is_repair(&context.task_id().unwrap_or_default()) {
            return Err(Failure::Lost("it held the output of an earlier stage".to_owned()).into());
        }
        let mut batches = RecordBatchReceiverStreamBuilder::new(self.schema(), 2);
        let (task, output, runtime) = (self.clone(), batches.tx(), worker.runtime.clone());
        let run = async move { Ok(task.run(partition, &worker, &context, output).await.map_err(Failure::of)?) };
        batches.spawn_on(run, &runtime);
        Ok(batches.build())
    }
}
