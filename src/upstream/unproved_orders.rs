//! DataFusion leaves out a sort, or groups rows as they come, by what it believes of a plan's rows. These are the
//! operators of which it believes too much.
//!
//! Reported in part at:
//!
//! - <https://github.com/apache/datafusion/issues/24414>
//! - <https://github.com/apache/datafusion/pull/24422>

use std::sync::Arc;

use datafusion::common::{JoinType, Result};
use datafusion::physical_optimizer::output_requirements::OutputRequirementExec;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateOutputMode};
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PiecewiseMergeJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::{
    BoundedWindowAggExec, StandardWindowExpr, WindowAggExec, WindowExpr, WindowUDFExpr,
};
use datafusion::physical_plan::{ExecutionPlan, replace_children_if_necessary};

use super::fence::{Fence, Plan};
use super::forget::{Equalities, ForgetExec, Kept};

/// A node stands at each of them while sorts are placed. It stays if it hides something, because operators consult
/// their input again when they run.
pub(super) const FENCE: Fence = Fence {
    over: |plan| match kept_of_output(plan) {
        // Our hash join gives its rows in another order if it spills.
        _ if plan.is::<HashJoinExec>() => {
            let join = with_doubted_inputs(plan)?.unwrap_or_else(|| Arc::clone(plan));
            ForgetExec::over(join, BUILT).map(Some)
        }
        Some(kept) => ForgetExec::over(Arc::clone(plan), kept).map(Some),
        None if plan.is::<OutputRequirementExec>() => with_own_order(plan),
        None => with_doubted_inputs(plan),
    },
    under: |plan| {
        let node = plan.downcast_ref::<ForgetExec>()?;
        // It also stops projection pushdown, which would drop or move the columns under this join's filter.
        (!node.hides_something() && !node.input.is::<SortMergeJoinExec>()).then(|| Arc::clone(&node.input))
    },
};

/// An outer join adds NULLs, so a constant column of its input may not stay constant.
const PADDED: Kept = Kept { equalities: Equalities::OfColumns, orders_of: 0..0, ranks: 0 };
/// Rows that tie in the probe side's order are not in the build side's, though DataFusion says so.
const BUILT: Kept = Kept { equalities: Equalities::All, orders_of: 0..0, ranks: 0 };

/// The query's last sort has no finer one above it.
fn with_own_order(output: &Plan) -> Result<Option<Plan>> {
    let nodes = output.children().into_iter().filter_map(|input| input.downcast_ref::<ForgetExec>());
    let last = nodes.map(|node| &node.input).find(|input| input.is::<SortExec>() || input.is::<GlobalLimitExec>());
    last.map(|last| replace_children_if_necessary(Arc::clone(output), vec![Arc::clone(last)])).transpose()
}

fn with_doubted_inputs(plan: &Plan) -> Result<Option<Plan>> {
    let hashed = plan.downcast_ref::<HashJoinExec>().map(|join| *join.join_type());
    let kind = hashed
        .or(plan.downcast_ref::<NestedLoopJoinExec>().map(|join| *join.join_type()))
        .or(plan.downcast_ref::<PiecewiseMergeJoinExec>().map(PiecewiseMergeJoinExec::join_type));
    let sides = match kind {
        Some(JoinType::Left) => [None, Some(PADDED)],
        Some(JoinType::Right) => [Some(PADDED), None],
        Some(JoinType::Full) => [Some(PADDED), Some(PADDED)],
        _ => return Ok(None),
    };
    let inputs = plan.children().into_iter().cloned().zip(sides).map(|(input, kept)| match kept {
        Some(kept) => ForgetExec::over(input, kept),
        None => Ok(input),
    });
    replace_children_if_necessary(Arc::clone(plan), inputs.collect::<Result<_>>()?).map(Some)
}

fn kept_of_output(plan: &Plan) -> Option<Kept> {
    let width = |plan: &dyn ExecutionPlan| plan.schema().fields().len();
    let all = width(plan.as_ref());
    let (equalities, orders_of) = if let Some(join) = plan.downcast_ref::<SortMergeJoinExec>() {
        // As with other joins, but this one must see the order of its inputs.
        let left = width(join.left().as_ref());
        match join.join_type() {
            JoinType::Inner => (Equalities::All, 0..left),
            JoinType::Left | JoinType::Full => (Equalities::OfColumns, 0..left),
            JoinType::Right => (Equalities::OfColumns, left..all),
            _ => (Equalities::All, 0..all),
        }
    } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        match aggregate.group_expr().has_grouping_set() {
            // Each set puts NULL in other keys.
            true => (Equalities::None, 0..0),
            // A projection would take another column for the unique key, which the node does not tell.
            false if aggregate.mode().output_mode() == AggregateOutputMode::Final => (Equalities::All, 0..all),
            false => return None,
        }
    } else if plan.is::<GlobalLimitExec>() || (plan.is::<SortExec>() && plan.fetch().is_some()) {
        // A finer sort would be moved below the merge of the partitions, which goes on merging by fewer keys.
        (Equalities::All, 0..0)
    } else {
        // A running maximum, for one, counts as sorted with its NULLs last, though they come first.
        let calls = window_calls(plan)?;
        let ranks = calls.iter().take_while(|call| is_ranking(call)).count();
        return Some(Kept { equalities: Equalities::All, orders_of: 0..all - calls.len(), ranks });
    };
    Some(Kept { equalities, orders_of, ranks: 0 })
}

pub(super) fn window_calls(plan: &Plan) -> Option<&[Arc<dyn WindowExpr>]> {
    let calls = plan.downcast_ref::<WindowAggExec>().map(WindowAggExec::window_expr);
    calls.or(plan.downcast_ref::<BoundedWindowAggExec>().map(BoundedWindowAggExec::window_expr))
}

/// Such a call is never NULL, and never falls within a partition.
fn is_ranking(call: &Arc<dyn WindowExpr>) -> bool {
    let call = call.as_any().downcast_ref::<StandardWindowExpr>();
    let function = call.and_then(|call| call.get_standard_func_expr().as_any().downcast_ref::<WindowUDFExpr>());
    function.is_some_and(|function| ["row_number", "rank", "dense_rank"].contains(&function.fun().name()))
}
