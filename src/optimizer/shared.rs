//! Rows that are computed once, and read in several places of a plan.
//!
//! A logical plan is a tree, so each place has a copy of the rows' plan, under a [`Shared`] node with the same id. No filter
//! or projection passes that node, so the copies stay alike. Only the first one is then run, and its rows are kept in memory.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::catalog::Session;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{Column, DFSchemaRef, DataFusionError, Result, ScalarValue};
use datafusion::datasource::provider_as_source;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, TableScan, TableScanBuilder, UserDefinedLogicalNodeCore};
use datafusion::logical_expr::{Projection, lit};
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::future::{self, BoxFuture};
use futures::{FutureExt, TryFutureExt, TryStreamExt, stream};

use crate::write::only_child;

#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
pub(crate) struct Shared {
    pub id: u64,
    pub input: LogicalPlan,
    pruning: Pruning,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash)]
enum Pruning {
    Pending,
    /// In a plan that is made only to see which columns each copy needs.
    Trial,
    Done,
}

impl Shared {
    /// Every copy of the result gives the same rows.
    pub fn over(input: LogicalPlan) -> LogicalPlan {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let node = Arc::new(Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), input, pruning: Pruning::Pending });
        LogicalPlan::Extension(Extension { node })
    }

    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        if let LogicalPlan::Extension(Extension { node }) = plan { node.as_any().downcast_ref() } else { None }
    }
}

impl UserDefinedLogicalNodeCore for Shared {
    fn name(&self) -> &str {
        "Shared"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Shared")
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self { input: only_child(inputs)?, ..*self })
    }

    fn necessary_children_exprs(&self, needed: &[usize]) -> Option<Vec<Vec<usize>>> {
        (self.pruning == Pruning::Trial).then(|| vec![needed.to_vec()])
    }
}

/// Puts NULL in place of the columns that no copy's readers need, so that those are neither computed nor kept.
#[derive(Debug)]
pub(super) struct PruneShared;

fn with_inputs(
    plan: LogicalPlan,
    pruning: Pruning,
    input: impl Fn(&Shared) -> Result<LogicalPlan>,
) -> Result<Transformed<LogicalPlan>> {
    plan.transform_up_with_subqueries(|node| {
        let Some(old) = Shared::of(&node) else { return Ok(Transformed::no(node)) };
        let node = Arc::new(Shared { id: old.id, input: input(old)?, pruning });
        Ok(Transformed::yes(LogicalPlan::Extension(Extension { node })))
    })
}

fn all_shared(plan: &LogicalPlan, mut each: impl FnMut(&Shared)) -> Result<()> {
    let visit = |node: &LogicalPlan| {
        if let Some(shared) = Shared::of(node) {
            each(shared);
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_with_subqueries(visit).map(drop)
}

impl OptimizerRule for PruneShared {
    fn name(&self) -> &str {
        "nunatak_prune_shared"
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let (mut is_pending, mut needed) = (false, HashSet::new());
        all_shared(&plan, |shared| is_pending |= shared.pruning == Pruning::Pending)?;
        if !is_pending {
            return Ok(Transformed::no(plan));
        }
        let trial = with_inputs(plan.clone(), Pruning::Trial, |shared| Ok(shared.input.clone()))?.data;
        all_shared(&OptimizeProjections::new().rewrite(trial, config)?.data, |shared| {
            needed.extend(shared.input.schema().columns().into_iter().map(|column| (shared.id, column)));
        })?;
        with_inputs(plan, Pruning::Done, |Shared { id, input, .. }| {
            let value = |(column, field): (Column, &FieldRef)| match needed.contains(&(*id, column.clone())) {
                true => Ok(Expr::Column(column)),
                false => {
                    Ok(lit(ScalarValue::try_new_null(field.data_type())?).alias_qualified(column.relation, column.name))
                }
            };
            let values =
                input.schema().columns().into_iter().zip(input.schema().fields()).map(value).collect::<Result<_>>()?;
            Ok(LogicalPlan::Projection(Projection::try_new(values, Arc::new(input.clone()))?))
        })
    }
}

/// Wraps the session's planner, which may be an application's and knows nothing of these nodes.
#[derive(Debug)]
pub(super) struct SharingPlanner(pub Arc<dyn QueryPlanner + Send + Sync>);

#[async_trait]
impl QueryPlanner for SharingPlanner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        let (mut inputs, mut tables) = (Vec::new(), HashMap::new());
        all_shared(plan, |shared| inputs.push((shared.id, shared.input.clone())))?;
        if inputs.is_empty() {
            return self.0.create_physical_plan(plan, session).await;
        }
        // Backwards, each comes after those inside it.
        for (id, input) in inputs.into_iter().rev() {
            if !tables.contains_key(&id) {
                let plan = self.0.create_physical_plan(&with_scans(input, &tables)?, session).await?;
                let rows = Arc::new(SharedRows { schema: plan.schema(), plan, rows: OnceLock::new() });
                tables.insert(id, Arc::new(StreamingTable::try_new(Arc::clone(&rows.schema), vec![rows])?));
            }
        }
        self.0.create_physical_plan(&with_scans(plan.clone(), &tables)?, session).await
    }
}

fn with_scans(plan: LogicalPlan, tables: &HashMap<u64, Arc<StreamingTable>>) -> Result<LogicalPlan> {
    let scanned = plan.transform_down_with_subqueries(|node| {
        let Some(table) = Shared::of(&node).and_then(|shared| tables.get(&shared.id)) else {
            return Ok(Transformed::no(node));
        };
        // Its columns are found by their places, so the scan can have the node's qualifiers.
        let scan = TableScanBuilder::new("shared", provider_as_source(Arc::clone(table) as _)).build()?;
        Ok(Transformed::yes(LogicalPlan::TableScan(TableScan { projected_schema: Arc::clone(node.schema()), ..scan })))
    });
    Ok(scanned?.data)
}

type Kept = Result<Arc<(Vec<RecordBatch>, MemoryReservation)>, Arc<DataFusionError>>;

#[derive(Debug)]
struct SharedRows {
    schema: SchemaRef,
    plan: Arc<dyn ExecutionPlan>,
    rows: OnceLock<future::Shared<BoxFuture<'static, Kept>>>,
}

impl PartitionStream for SharedRows {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let plan = Arc::clone(&self.plan);
        let collect = async move {
            let (mut all, memory) = (Vec::new(), MemoryConsumer::new("SharedRows").register(context.memory_pool()));
            let mut batches = execute_stream(plan, context)?;
            while let Some(batch) = batches.try_next().await? {
                memory.try_grow(batch.get_array_memory_size())?;
                all.push(batch);
            }
            Ok(Arc::new((all, memory)))
        };
        let kept = self.rows.get_or_init(|| collect.map_err(Arc::new).boxed().shared()).clone();
        let batches =
            kept.map_err(DataFusionError::Shared).map_ok(|kept| stream::iter(kept.0.clone().into_iter().map(Ok)));
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), batches.try_flatten_stream()))
    }
}
