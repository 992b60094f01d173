//! A partial aggregate by strings with few distinct values, such as a status or a country. It
//! hashes each distinct key once in a batch, where DataFusion hashes every row's.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_arrays;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::EmitTo;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::group_values::new_group_values;
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::execution_plan::{ChildrenPropertiesMode, ReplaceChildrenOptions};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput};
use datafusion::physical_plan::stream::{EmptyRecordBatchStream, RecordBatchStreamAdapter};
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, InputOrderMode, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::distinct_views::number_rows;
use super::operators::OwnExec;

/// Past this, the usual operator takes over. It can give memory back, and this one cannot.
const MAX_GROUPS: usize = 1024;

#[derive(Debug)]
pub(super) struct FewGroups;

impl PhysicalOptimizerRule for FewGroups {
    fn name(&self) -> &str {
        "nunatak_few_groups"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(plan
            .transform_up(|plan| Ok(FewGroupsExec::over(&plan).map_or(Transformed::no(plan), Transformed::yes)))?
            .data)
    }
}

#[derive(Debug)]
pub(crate) struct FewGroupsExec {
    pub aggregate: Arc<AggregateExec>,
    metrics: ExecutionPlanMetricsSet,
}

impl FewGroupsExec {
    pub fn over(plan: &Arc<dyn ExecutionPlan>) -> Option<Arc<dyn ExecutionPlan>> {
        let aggregate = plan.downcast_ref::<AggregateExec>()?;
        let (groups, input) = (aggregate.group_expr(), aggregate.input().schema());
        let has_small_state = |call: &Arc<AggregateFunctionExpr>| {
            matches!(call.fun().name(), "sum" | "count" | "avg" | "min" | "max")
                && !call.is_distinct()
                && call.order_bys().is_empty()
                && call.groups_accumulator_supported()
        };
        let suits = *aggregate.mode() == AggregateMode::Partial
            && *aggregate.input_order_mode() == InputOrderMode::Linear
            && aggregate.limit_options().is_none()
            && groups.is_single()
            && !groups.is_empty()
            && groups.expr().iter().all(|(key, _)| key.data_type(&input).is_ok_and(|ty| ty == DataType::Utf8View))
            && aggregate.aggr_expr().iter().all(has_small_state)
            && aggregate.filter_expr().iter().all(Option::is_none);
        suits.then(|| Arc::new(Self { aggregate: Arc::new(aggregate.clone()), metrics: Default::default() }) as _)
    }
}

fn with_input(aggregate: &Arc<AggregateExec>, input: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
    Arc::clone(aggregate).replace_children(input, ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute))
}

fn evaluate(exprs: &[Arc<dyn PhysicalExpr>], batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    exprs.iter().map(|expr| expr.evaluate(batch)?.into_array(batch.num_rows())).collect()
}

/// Aggregates `input` while its groups are few, and leaves the rest to the usual operator. A group may
/// come out twice, which the final aggregate mends.
async fn aggregate(
    plan: Arc<AggregateExec>,
    mut input: SendableRecordBatchStream,
    context: Arc<TaskContext>,
    metrics: BaselineMetrics,
) -> Result<impl futures::Stream<Item = Result<RecordBatch>>> {
    let reservation = MemoryConsumer::new("FewGroups").register(context.memory_pool());
    let key_exprs = plan.group_expr().input_exprs();
    let mut groups = new_group_values(plan.group_expr().group_schema(&input.schema())?, &GroupOrdering::None)?;
    let calls = plan.aggr_expr().iter().map(|call| Ok((call.expressions(), call.create_groups_accumulator()?)));
    let mut calls = calls.collect::<Result<Vec<_>>>()?;
    let (mut numbers, mut group_of_number, mut rest) = (Vec::new(), Vec::new(), None);
    while let Some(batch) = input.try_next().await? {
        let _timer = metrics.elapsed_compute().timer();
        let keys = evaluate(&key_exprs, &batch)?;
        let strings: Option<Vec<_>> = keys.iter().map(|key| key.as_string_view_opt()).collect();
        let strings = strings.filter(|_| groups.len() <= MAX_GROUPS);
        let Some(first_rows) = strings.and_then(|strings| number_rows(&strings, &mut numbers)) else {
            let schema = input.schema();
            let unread = RecordBatchStreamAdapter::new(Arc::clone(&schema), stream::iter([Ok(batch)]).chain(input));
            let unread = Arc::new(Unread(Arc::clone(&schema), Mutex::new(Some(Box::pin(unread)))));
            let unread = StreamingTableExec::try_new(schema, vec![unread], None, [], false, None)?;
            rest = Some(OwnExec::over(with_input(&plan, vec![Arc::new(unread)])?).execute(0, Arc::clone(&context))?);
            break;
        };
        groups.intern(&take_arrays(&keys, &UInt32Array::from(first_rows), None)?, &mut group_of_number)?;
        numbers.iter_mut().for_each(|number| *number = group_of_number[*number]);
        for (arguments, accumulator) in &mut calls {
            accumulator.update_batch(&evaluate(arguments, &batch)?, &numbers, None, groups.len())?;
        }
        reservation.resize(groups.size() + calls.iter().map(|(_, accumulator)| accumulator.size()).sum::<usize>());
    }
    let mut states = None;
    if !groups.is_empty() {
        let mut columns = groups.emit(EmitTo::All)?;
        for (_, accumulator) in &mut calls {
            columns.extend(accumulator.state(EmitTo::All)?);
        }
        states = Some(Ok(RecordBatch::try_new(plan.schema(), columns)?));
    }
    Ok(stream::iter(states).chain(stream::iter(rest).flatten()).map_ok(move |batch| batch.record_output(&metrics)))
}

/// The rest of one partition's input.
struct Unread(SchemaRef, Mutex<Option<SendableRecordBatchStream>>);

impl fmt::Debug for Unread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Unread")
    }
}

impl PartitionStream for Unread {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        self.1.lock().take().unwrap_or_else(|| Box::pin(EmptyRecordBatchStream::new(Arc::clone(&self.0))))
    }
}

impl DisplayAs for FewGroupsExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        if format != DisplayFormatType::TreeRender {
            f.write_str("FewGroupsExec, then ")?;
        }
        self.aggregate.fmt_as(format, f)
    }
}

impl ExecutionPlan for FewGroupsExec {
    fn name(&self) -> &str {
        "FewGroupsExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.aggregate.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.aggregate.children()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.aggregate.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = with_input(&self.aggregate, children)?;
        Ok(Self::over(&plan).unwrap_or(plan))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let input = self.aggregate.input().execute(partition, Arc::clone(&context))?;
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let batches = stream::once(aggregate(Arc::clone(&self.aggregate), input, context, metrics)).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
