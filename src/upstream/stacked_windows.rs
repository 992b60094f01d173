//! DataFusion moves a LIMIT below windows, and lets it read ahead as far as the widest frame does. If one window is
//! computed from another, it should read ahead for each in turn, so the last rows get wrong values.

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;

use super::fence::Plan;
use super::unproved_orders::window_calls;

pub(super) fn has_stacked_windows(plan: &Plan) -> Result<bool> {
    let is_window = |plan: &Plan| Ok(window_calls(plan).is_some());
    plan.exists(|plan| match plan.children()[..] {
        [input] if is_window(plan)? => input.exists(is_window),
        _ => Ok(false),
    })
}
