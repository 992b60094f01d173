//! An aggregate fails if its ORDER BY has one key twice. The accumulator drops the repeat from its rows, but not from
//! their type.
//!
//! Reported at <https://github.com/apache/datafusion/issues/25398>.

use std::collections::HashSet;

use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::Expr;

pub(super) fn without_repeated_keys(mut expr: Expr) -> Transformed<Expr> {
    let Expr::AggregateFunction(call) = &mut expr else { return Transformed::no(expr) };
    let (keys, mut seen) = (&mut call.params.order_by, HashSet::new());
    let count = keys.len();
    keys.retain(|key| seen.insert(key.expr.clone().unalias_nested().data));
    let is_changed = keys.len() < count;
    Transformed::new_transformed(expr, is_changed)
}
