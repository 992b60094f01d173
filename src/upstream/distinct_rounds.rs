//! A recursive query with UNION keeps only the rows that it has not seen. DataFusion takes a row as seen if a row before it in
//! its batch has got a higher group number. But rows whose hashes collide are numbered last, as `(5, 1, NULL)` and
//! `(5, NULL, 1)` are, so new rows after them are lost.
//!
//! So the query becomes one with UNION ALL, and a node on top of each of its terms drops the rows that either has given.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{Fields, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::StreamExt;
use parking_lot::Mutex;

use super::fence::Plan;
use crate::write::only_child;

#[derive(Debug)]
pub(super) struct DistinctRounds;

impl PhysicalOptimizerRule for DistinctRounds {
    fn name(&self) -> &str {
        "nunatak_distinct_rounds"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let rewritten = plan.transform_up(|plan| {
            let query = plan.downcast_ref::<RecursiveQueryExec>().filter(|query| query.is_distinct());
            let Some(query) = query else { return Ok(Transformed::no(plan)) };
            let seen = Arc::default();
            let [first, later] =
                [(query.static_term(), true), (query.recursive_term(), false)].map(|(term, is_first)| {
                    Arc::new(NewRowsExec { term: Arc::clone(term), is_first, seen: Arc::clone(&seen) })
                });
            let all = RecursiveQueryExec::try_new(query.name().to_owned(), query.schema(), first, later, false)?;
            Ok(Transformed::yes(Arc::new(all) as Plan))
        });
        Ok(rewritten?.data)
    }
}

struct Seen {
    rows: Box<dyn GroupValues>,
    memory: MemoryReservation,
}

impl fmt::Debug for Seen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Seen({} rows)", self.rows.len())
    }
}

impl Seen {
    fn new_rows(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let (before, mut numbers) = (self.rows.len(), Vec::new());
        self.rows.intern(batch.columns(), &mut numbers)?;
        self.memory.try_resize(self.rows.size())?;
        let mut is_wanted = vec![true; self.rows.len() - before];
        let is_new = |number: &usize| number.checked_sub(before).is_some_and(|new| std::mem::take(&mut is_wanted[new]));
        Ok(filter_record_batch(batch, &BooleanArray::new(numbers.iter().map(is_new).collect::<BooleanBuffer>(), None))?)
    }
}

#[derive(Debug, Clone)]
struct NewRowsExec {
    term: Plan,
    /// Whether the query begins with this term. It begins anew in each round of an outer one.
    is_first: bool,
    seen: Arc<Mutex<Option<Seen>>>,
}

impl DisplayAs for NewRowsExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        if format == DisplayFormatType::TreeRender { Ok(()) } else { f.write_str(self.name()) }
    }
}

impl ExecutionPlan for NewRowsExec {
    fn name(&self) -> &str {
        "NewRowsExec"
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

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        if self.is_first {
            let fields: Fields =
                self.schema().fields().iter().map(|field| field.as_ref().clone().with_nullable(true)).collect();
            let rows = new_group_values(Arc::new(Schema::new(fields)), &GroupOrdering::None)?;
            *self.seen.lock() =
                Some(Seen { rows, memory: MemoryConsumer::new("RecursiveUnion").register(context.memory_pool()) });
        }
        let seen = Arc::clone(&self.seen);
        let batches = self.term.execute(partition, context)?.map(move |batch| {
            seen.lock()
                .as_mut()
                .ok_or_else(|| internal_datafusion_err!("a round ran before its query began"))?
                .new_rows(&batch?)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
