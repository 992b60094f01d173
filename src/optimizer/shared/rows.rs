//! Runs the plan of shared rows once, and keeps the rows in memory or on disk for all their readers.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DataFusionError, Result, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::datasource::{TableType, provider_as_source};
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, TableScanBuilder};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet, SpillMetrics};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties};
use datafusion::physical_plan::{StatisticsArgs, execute_stream};
use futures::future::{self, BoxFuture};
use futures::{FutureExt, StreamExt, TryFutureExt, stream};

use super::{Purpose, Shared};
use crate::optimizer::cardinality::Estimate;
use crate::optimizer::operators::{SpillFile, Spiller, held};
use crate::write::final_properties;

type Plan = Arc<dyn ExecutionPlan>;
type Keeping = future::Shared<BoxFuture<'static, Result<Arc<Kept>, Arc<DataFusionError>>>>;

/// Wraps the session's planner, which may be an application's and knows nothing of these nodes.
#[derive(Debug)]
pub(in crate::optimizer) struct SharingPlanner(pub Arc<dyn QueryPlanner + Send + Sync>);

#[async_trait]
impl QueryPlanner for SharingPlanner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Plan> {
        let (mut all, mut repeated, mut tables) = (Vec::new(), HashSet::new(), HashMap::new());
        inner_first(plan, &mut all, &mut repeated)?;
        if all.is_empty() {
            return self.0.create_physical_plan(plan, session).await;
        }
        // The optimizer may have removed all readers but one.
        for shared in
            all.into_iter().filter(|shared| shared.purpose == Purpose::SameRows || repeated.contains(&shared.id))
        {
            let plan = self.0.create_physical_plan(&with_scans(shared.input, &tables)?, session).await?;
            if shared.purpose == Purpose::SameRows || !plan.boundedness().is_unbounded() {
                let partitions = plan.output_partitioning().partition_count();
                let (estimate, number) = (Estimate::of(plan.as_ref()), tables.len() + 1);
                let (kept, is_shown, metrics) = Default::default();
                let rows = SharedRows { number, plan, partitions, estimate, kept, is_shown, metrics };
                tables.insert(shared.id, Arc::new(SharedTable(Arc::new(rows))));
            }
        }
        self.0.create_physical_plan(&with_scans(plan.clone(), &tables)?, session).await
    }
}

/// Lists the first copy of each, after those inside it.
fn inner_first(plan: &LogicalPlan, all: &mut Vec<Shared>, repeated: &mut HashSet<u64>) -> Result<()> {
    let visit = |node: &LogicalPlan| {
        let Some(shared) = Shared::of(node) else { return Ok(TreeNodeRecursion::Continue) };
        if let Some(first) = all.iter().find(|known| known.id == shared.id) {
            // An application's rule could change one copy, and its reader would then get other columns.
            first.input.schema().has_equivalent_names_and_types(shared.input.schema())?;
            repeated.insert(shared.id);
        } else {
            inner_first(&shared.input, all, repeated)?;
            all.push(shared.clone());
        }
        Ok(TreeNodeRecursion::Jump)
    };
    plan.apply_with_subqueries(visit).map(drop)
}

fn with_scans(plan: LogicalPlan, tables: &HashMap<u64, Arc<SharedTable>>) -> Result<LogicalPlan> {
    let scanned = plan.transform_down_with_subqueries(|node| {
        let Some(shared) = Shared::of(&node) else { return Ok(Transformed::no(node)) };
        let Some(table) = tables.get(&shared.id) else {
            return Ok(Transformed::new(with_scans(shared.input.clone(), tables)?, true, TreeNodeRecursion::Jump));
        };
        // Its columns are found by their places, so the scan can have the node's qualifiers.
        let scan = TableScanBuilder::new("shared", provider_as_source(Arc::clone(table) as _)).build()?;
        Ok(Transformed::yes(LogicalPlan::TableScan(TableScan { projected_schema: Arc::clone(node.schema()), ..scan })))
    });
    Ok(scanned?.data)
}

#[derive(Debug)]
struct SharedRows {
    number: usize,
    plan: Plan,
    partitions: usize,
    estimate: Option<Estimate>,
    kept: OnceLock<Keeping>,
    is_shown: AtomicBool,
    metrics: ExecutionPlanMetricsSet,
}

/// For each partition, the first batches and a file of the others.
#[derive(Debug)]
struct Kept {
    partitions: Vec<(Vec<RecordBatch>, SpillFile)>,
    _memory: MemoryReservation,
}

async fn keep(plan: Plan, partitions: usize, metrics: SpillMetrics, context: Arc<TaskContext>) -> Result<Arc<Kept>> {
    let growing = MemoryConsumer::new("SharedRows").with_can_spill(true).register(context.memory_pool());
    let spiller = Spiller::new(&context, metrics, plan.schema());
    let mut parts: Vec<_> = (0..partitions).map(|_| (Vec::new(), spiller.writer())).collect();
    let (mut batches, mut is_full) = (execute_stream(plan, Arc::clone(&context))?.enumerate(), false);
    while let Some((turn, batch)) = batches.next().await {
        let ((batch, bytes), (in_memory, file)) = (held(batch?)?, &mut parts[turn % partitions]);
        is_full = is_full || growing.try_grow(bytes).is_err();
        if is_full { file.write(batch)? } else { in_memory.push(batch) }
    }
    let memory = MemoryConsumer::new("SharedRows").register(context.memory_pool());
    memory.grow(growing.free());
    let partitions =
        parts.into_iter().map(|(in_memory, file)| Ok((in_memory, file.finish()?))).collect::<Result<_>>()?;
    Ok(Arc::new(Kept { partitions, _memory: memory }))
}

#[derive(Debug)]
struct SharedTable(Arc<SharedRows>);

#[async_trait]
impl TableProvider for SharedTable {
    fn schema(&self) -> SchemaRef {
        self.0.plan.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(&self, _: &dyn Session, _: Option<&Vec<usize>>, _: &[Expr], _: Option<usize>) -> Result<Plan> {
        let properties = final_properties(self.schema(), self.0.partitions);
        Ok(Arc::new(SharedExec { rows: Arc::clone(&self.0), properties, shows_plan: false }))
    }
}

/// One reader. The rows' plan is optimized already, so it becomes a child only in the end, for EXPLAIN and for counting progress.
#[derive(Debug, Clone)]
pub(in crate::optimizer) struct SharedExec {
    rows: Arc<SharedRows>,
    properties: Arc<PlanProperties>,
    shows_plan: bool,
}

impl SharedExec {
    pub fn estimate(&self) -> Option<Estimate> {
        self.rows.estimate.clone()
    }
}

impl DisplayAs for SharedExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let name = if format == DisplayFormatType::TreeRender { "" } else { "SharedExec: " };
        write!(f, "{name}number={}", self.rows.number)
    }
}

impl ExecutionPlan for SharedExec {
    fn name(&self) -> &str {
        "SharedExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.shows_plan.then_some(&self.rows.plan).into_iter().collect()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    /// The other readers have the same plan, so it cannot be replaced.
    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let rows = self.rows.estimate.as_ref().map(|estimate| estimate.rows as usize);
        let rows =
            rows.map_or(datafusion::common::stats::Precision::Absent, datafusion::common::stats::Precision::Inexact);
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(rows)))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let SharedRows { plan, partitions, kept, metrics, .. } = &*self.rows;
        let start = || {
            keep(Arc::clone(plan), *partitions, SpillMetrics::new(metrics, 0), context)
                .map_err(Arc::new)
                .boxed()
                .shared()
        };
        let kept = kept.get_or_init(start).clone().map_err(DataFusionError::Shared);
        let batches = kept.and_then(move |kept| async move {
            let (in_memory, file) = &kept.partitions[partition];
            Ok(stream::iter(in_memory.clone()).map(Ok).chain(file.read()?))
        });
        let batches = RecordBatchStreamAdapter::new(self.schema(), batches.try_flatten_stream());
        Ok(datafusion::physical_plan::coop::make_cooperative(Box::pin(batches)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.shows_plan.then(|| self.rows.metrics.clone_inner())
    }
}

/// Puts the rows' plan below their first reader.
#[derive(Debug)]
pub(in crate::optimizer) struct ShowShared;

impl PhysicalOptimizerRule for ShowShared {
    fn name(&self) -> &str {
        "nunatak_show_shared"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let shown = plan.transform_up(|node| {
            let first =
                node.downcast_ref::<SharedExec>().filter(|own| !own.rows.is_shown.swap(true, Ordering::Relaxed));
            let first = first.map(|own| Arc::new(SharedExec { shows_plan: true, ..own.clone() }) as Plan);
            Ok(first.map_or(Transformed::no(node), Transformed::yes))
        });
        Ok(shown?.data)
    }
}
