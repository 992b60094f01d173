//! The simplifier combines two IN lists on one operand as if there were no NULL. An IN list also tells -0.0 from 0.0.
//! And it takes an item to be constant if that gives one value for a batch without rows, as a CASE can.
//!
//! Reported at:
//!
//! - <https://github.com/apache/datafusion/issues/24246>
//! - <https://github.com/apache/datafusion/pull/25186>

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, lit, when};

use crate::upstream::Shield;

/// What an IN list tests, or a pair of comparisons that the simplifier would make one of.
pub(super) fn list_operand(expr: &Expr) -> Option<&Expr> {
    fn compared(expr: &Expr, op: Operator) -> Option<&Expr> {
        let Expr::BinaryExpr(test) = expr else { return None };
        [&*test.left, &*test.right].into_iter().find(|side| test.op == op && side.any_column_refs())
    }
    match expr {
        Expr::InList(list) => Some(&list.expr),
        Expr::BinaryExpr(both) if matches!(both.op, Operator::Or | Operator::And) => {
            let op = if both.op == Operator::Or { Operator::Eq } else { Operator::NotEq };
            compared(&both.left, op).filter(|operand| compared(&both.right, op) == Some(operand))
        }
        _ => None,
    }
}

pub(super) fn has_null_item(expr: &Expr) -> bool {
    let is_null =
        |item: &Expr| item.exists(|expr| Ok(expr.as_literal().is_some_and(|value| value.is_null()))).unwrap_or(true);
    matches!(expr, Expr::InList(list) if list.list.iter().any(is_null))
}

pub(super) fn with_both_zeros(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    match expr {
        Expr::InList(mut list) if list.expr.get_type(schema)?.is_floating() => {
            let zero = lit(0).cast_to(&list.expr.get_type(schema)?, schema)?;
            let mirrored = |item: &Expr| when(item.clone().eq(zero.clone()), -item.clone()).otherwise(item.clone());
            let more: Vec<_> =
                list.list.iter().filter(|item| !item.is_volatile()).map(mirrored).collect::<Result<_>>()?;
            list.list.extend(more);
            Ok(Transformed::yes(Expr::InList(list)))
        }
        other => Ok(Transformed::no(other)),
    }
}

/// Says whether it changed anything. A list of one item becomes a comparison anyway.
pub(super) fn shield_items(expr: &mut Expr) -> bool {
    let Expr::InList(test) = expr else { return false };
    let (has_several, mut is_changed) = (test.list.len() > 1, false);
    for item in test.list.iter_mut().filter(|item| has_several && (item.any_column_refs() || item.is_volatile())) {
        *item = Shield::EachRow.call(vec![std::mem::take(item)]);
        is_changed = true;
    }
    is_changed
}
