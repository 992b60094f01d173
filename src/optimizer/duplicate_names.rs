//! DataFusion moves a filter down a plan by its columns' names. After a join two columns may have
//! one name, and the filter would test the wrong one.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{JoinType, Result, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::filter_pushdown::{ChildFilterDescription, FilterDescription, FilterPushdownPhase};
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

use super::fence::{Fence, Plan};

/// Lets into a node only the filters whose columns it finds again by name.
pub(super) const FENCE: Fence = Fence {
    over: |plan| {
        let passable = passable(plan);
        let is_needed = passable.len() < plan.schema().fields().len();
        Ok(is_needed.then(|| Arc::new(DuplicateNamesExec { input: Arc::clone(plan), passable }) as Plan))
    },
    under: |plan| plan.downcast_ref::<DuplicateNamesExec>().map(|fence| Arc::clone(&fence.input)),
};

fn passable(plan: &Plan) -> HashSet<usize> {
    let mut doubtful = HashSet::new();
    let inputs: Vec<_> = plan.children().into_iter().map(|input| input.schema()).collect();
    for input in &inputs {
        let mut seen = HashSet::new();
        doubtful.extend(input.fields().iter().map(|field| field.name()).filter(|name| !seen.insert(*name)));
    }
    // A semi join also sends a filter on its key to the other side, under the same name.
    if let (Some(join), [left, right]) = (plan.downcast_ref::<HashJoinExec>(), &inputs[..])
        && matches!(join.join_type(), JoinType::LeftSemi | JoinType::RightSemi)
    {
        let is = |key: &Arc<dyn PhysicalExpr>, name| key.downcast_ref::<Column>().is_some_and(|key| key.name() == name);
        let is_paired = |name| join.on().iter().any(|(left, right)| is(left, name) && is(right, name));
        let shared = left.fields().iter().map(|field| field.name()).filter(|name| right.fields().find(name).is_some());
        doubtful.extend(shared.filter(|name| !is_paired(name.as_str())));
    }
    // Of the node's own columns, a name finds the first.
    let schema = plan.schema();
    schema.fields().iter().enumerate().filter(|(_, field)| doubtful.insert(field.name())).map(|(at, _)| at).collect()
}

#[derive(Debug)]
struct DuplicateNamesExec {
    input: Plan,
    passable: HashSet<usize>,
}

impl DisplayAs for DuplicateNamesExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for DuplicateNamesExec {
    fn name(&self) -> &str {
        "DuplicateNamesExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let Some(input) = children.pop() else { return internal_err!("DuplicateNamesExec needs an input") };
        Ok(Arc::new(Self { input, passable: self.passable.clone() }))
    }

    fn gather_filters_for_pushdown(
        &self,
        _: FilterPushdownPhase,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        let input =
            ChildFilterDescription::from_child_with_allowed_indices(&filters, self.passable.clone(), &self.input)?;
        Ok(FilterDescription::new().with_child(input))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }
}
