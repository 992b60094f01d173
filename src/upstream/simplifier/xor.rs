//! The simplifier turns `x ^ x` into 0, even if `x` is NULL.
//!
//! Reported at <https://github.com/apache/datafusion/issues/24246>.

use datafusion::logical_expr::{Expr, Operator};

use crate::upstream::shield::Shield;

/// Returns whether it changed `expr`.
pub(super) fn shield(expr: &mut Expr) -> bool {
    let hide = |operand: &mut Expr| *operand = Shield::AsWritten.call(vec![std::mem::take(operand)]);
    match expr {
        Expr::BinaryExpr(both) if both.op == Operator::BitwiseXor => hide(&mut both.right),
        _ => return false,
    }
    hide(expr);
    true
}
