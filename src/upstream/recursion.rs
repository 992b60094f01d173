//! DataFusion runs a recursive query for ever if each round adds rows, and it lets only one node read the last round's rows.
//! A correlated subquery needs to read them twice.
//!
//! So the recursive term scans a [`LastRound`] table. A node on top of the term counts the rounds, takes the rows from
//! DataFusion, and hands them to those scans in the task's context.

use std::any::Any;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::physical_plan::work_table::WorkTableExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, replace_children_if_necessary,
};
use futures::{StreamExt, TryStreamExt, stream};

use super::fence::Plan;
use crate::error::{Error, ErrorClass};
use crate::write::only_child;

pub(crate) const DEPTH_SETTING: &str = "nunatak.max_recursion_depth";

/// The most rounds of a recursive query that may add rows. It is an extension of the session's configuration.
#[derive(Debug)]
pub(crate) struct MaxDepth(pub usize);

impl Default for MaxDepth {
    fn default() -> Self {
        Self(10_000)
    }
}

/// By the name of the recursive query.
#[derive(Debug, Default, Clone)]
struct Rounds(HashMap<String, Vec<RecordBatch>>);

#[derive(Debug)]
struct LastRound {
    name: String,
    schema: SchemaRef,
}

/// The rows that the last round of the recursive query `name` added.
pub(crate) fn last_round(name: &str, schema: SchemaRef) -> Result<StreamingTable> {
    StreamingTable::try_new(Arc::clone(&schema), vec![Arc::new(LastRound { name: name.to_owned(), schema })])
}

impl PartitionStream for LastRound {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let rounds = context.session_config().get_extension::<Rounds>().unwrap_or_default();
        let relabelled =
            |batch: &RecordBatch| Ok(RecordBatch::try_new(Arc::clone(&self.schema), batch.columns().to_vec())?);
        let batches = match rounds.0.get(&self.name) {
            Some(batches) => batches.iter().map(relabelled).collect(),
            None => vec![Err(internal_datafusion_err!("{} is read outside its recursive query", self.name))],
        };
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), stream::iter(batches)))
    }
}

#[derive(Debug)]
pub(super) struct RunRounds;

impl PhysicalOptimizerRule for RunRounds {
    fn name(&self) -> &str {
        "nunatak_run_rounds"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let rewritten = plan.transform_up(|plan| {
            let Some(query) = plan.downcast_ref::<RecursiveQueryExec>() else { return Ok(Transformed::no(plan)) };
            let term = Arc::clone(query.recursive_term());
            // An application may have built this query on DataFusion's own table.
            if term.exists(|node| Ok(node.is::<WorkTableExec>()))? {
                return Ok(Transformed::no(plan));
            }
            let name = query.name().to_owned();
            let rows = Arc::new(WorkTableExec::new(name.clone(), query.schema(), None)?);
            let round = Arc::new(RoundExec { name, rows, term, count: Arc::default() });
            let inputs = vec![Arc::clone(query.static_term()), round];
            replace_children_if_necessary(plan, inputs).map(Transformed::yes)
        });
        Ok(rewritten?.data)
    }
}

/// Runs once for each round.
#[derive(Debug, Clone)]
struct RoundExec {
    name: String,
    /// It is no child, since DataFusion would count it as a second reader.
    rows: Plan,
    term: Plan,
    count: Arc<AtomicUsize>,
}

impl DisplayAs for RoundExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        if format == DisplayFormatType::TreeRender { Ok(()) } else { f.write_str(self.name()) }
    }
}

impl ExecutionPlan for RoundExec {
    fn name(&self) -> &str {
        "RoundExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.term.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.term]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { term: only_child(children)?, ..Self::clone(&self) }))
    }

    /// DataFusion calls this whenever the recursive query starts anew, which it does in each round of an outer one.
    fn with_new_state(&self, state: Arc<dyn Any + Send + Sync>) -> Option<Plan> {
        Some(Arc::new(Self { rows: self.rows.with_new_state(state)?, count: Arc::default(), ..self.clone() }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let limit = context.session_config().get_extension::<MaxDepth>().unwrap_or_default().0;
        if self.count.fetch_add(1, Ordering::Relaxed) > limit {
            let name = self.name.rsplit_once('#').map_or(&*self.name, |(label, _)| label);
            let cause = format!(
                "the recursive query {name} has not ended after {limit} rounds; if it would, raise {DEPTH_SETTING}"
            );
            return Err(Error::of(ErrorClass::LimitExceeded, cause).into());
        }
        let (rows, this) = (self.rows.execute(0, Arc::clone(&context))?, self.clone());
        let round = async move {
            let batches: Vec<_> = rows.try_collect().await?;
            let memory = MemoryConsumer::new("RecursiveRound").register(context.memory_pool());
            memory.try_grow(batches.iter().map(RecordBatch::get_array_memory_size).sum())?;
            let mut rounds =
                Arc::unwrap_or_clone(context.session_config().get_extension::<Rounds>().unwrap_or_default());
            rounds.0.insert(this.name, batches);
            let config = context.session_config().clone().with_extension(Arc::new(rounds));
            // Operators hold their functions, so a context without any will do.
            let context = TaskContext::default().with_session_config(config).with_runtime(context.runtime_env());
            let added = this.term.execute(partition, Arc::new(context))?;
            Ok::<_, datafusion::error::DataFusionError>(added.inspect(move |_| _ = &memory))
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(round).try_flatten())))
    }
}
