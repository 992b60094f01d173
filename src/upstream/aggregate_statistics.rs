//! DataFusion answers `min` and `max` from statistics that it holds to be exact. But a constant column has exact bounds
//! even where there are no rows. So its rule is left only the counts of rows.

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_plan::aggregates::AggregateExec;

use super::fence::Plan;

pub(super) fn has_other_totals_than_counts(plan: &Plan) -> Result<bool> {
    plan.exists(|plan| {
        let totals = plan.downcast_ref::<AggregateExec>().filter(|aggregate| aggregate.group_expr().is_empty());
        let mut calls = totals.into_iter().flat_map(AggregateExec::aggr_expr);
        Ok(calls.any(|call| call.fun().name() != "count" || call.is_distinct()))
    })
}
