//! DataFusion moves a filter down a plan by its columns' names. After a join two columns may have
//! one name, and the filter would test the wrong one.
//!
//! The columns of a bound query have names of their own, so this costs it nothing. It is for a MERGE, for views that are
//! joined, and for what an application builds on a `DataFrame`.
//!
//! Reported at <https://github.com/apache/datafusion/issues/25244>.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::joins::HashJoinExec;

use super::fence::Plan;

/// The columns of a node that a filter would find again by name.
pub(super) fn passable(plan: &Plan) -> HashSet<usize> {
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
