//! For `GROUP BY ... ORDER BY ... LIMIT`, DataFusion keeps only the top groups while it aggregates. It ranks them by any
//! column that has the sort key's name, and it does so below a window too, which needs all groups. So the rule is left out.
//!
//! Reported in part at <https://github.com/apache/datafusion/pull/25066>.

use super::rules::Stock;

pub(super) fn is_kept(rule: &str) -> bool {
    !Stock::TopGroups.is(rule)
}
