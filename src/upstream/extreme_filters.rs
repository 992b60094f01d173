//! While DataFusion computes `min` and `max`, it has the scan drop the rows that cannot beat the values so far. It leaves out
//! of that filter any call whose argument is no plain column or whose value is still NULL, and so drops rows which that call
//! needs. So the filter reaches the scan only where there is one call.
//!
//! Reported at:
//!
//! - <https://github.com/apache/datafusion/issues/24816>
//! - <https://github.com/apache/datafusion/issues/25147>

use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::replace_children_if_necessary;

use super::fence::Fence;
use super::filter_fence;

pub(super) const FENCE: Fence = Fence {
    over: |plan| {
        let totals = plan.downcast_ref::<AggregateExec>();
        let doubtful = totals.filter(|own| own.group_expr().is_empty() && own.aggr_expr().len() > 1);
        doubtful
            .map(|own| replace_children_if_necessary(plan.clone(), vec![filter_fence::closed(own.input())]))
            .transpose()
    },
    under: filter_fence::FENCE.under,
};
