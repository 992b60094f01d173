//! sqlparser lets `IS [NOT] DISTINCT FROM` take all that follows it, an AND or OR too, and binds `||` as tightly as `*`.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator, Value, VisitMut};

use crate::error::Result;
use crate::syntax::visit::{Visitor, visit};

pub(super) fn regrouped<T: VisitMut>(mut node: T) -> Result<T> {
    regroup(&mut node)?;
    Ok(node)
}

pub(super) fn regroup(node: &mut impl VisitMut) -> Result<()> {
    visit(node, &mut Regrouper)
}

/// From the loosest to the tightest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Precedence {
    Or,
    And,
    Not,
    Is,
    Concat,
    Sum,
    Product,
}

fn of(op: &BinaryOperator) -> Option<Precedence> {
    match op {
        BinaryOperator::Or => Some(Precedence::Or),
        BinaryOperator::And => Some(Precedence::And),
        BinaryOperator::StringConcat => Some(Precedence::Concat),
        BinaryOperator::Plus | BinaryOperator::Minus => Some(Precedence::Sum),
        BinaryOperator::Multiply
        | BinaryOperator::Divide
        | BinaryOperator::Modulo
        | BinaryOperator::DuckIntegerDivide
        | BinaryOperator::MyIntegerDivide => Some(Precedence::Product),
        _ => None,
    }
}

fn right_operand(expr: &mut Expr) -> Option<(&mut Expr, Precedence)> {
    match expr {
        Expr::IsDistinctFrom(_, right) | Expr::IsNotDistinctFrom(_, right) => Some((right, Precedence::Is)),
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => Some((expr, Precedence::Not)),
        Expr::BinaryOp { op, right, .. } => Some((right, of(op)?)),
        _ => None,
    }
}

/// Parentheses are nodes of their own, so an operand that binds more loosely than its operator is misplaced.
fn is_looser(operand: &Expr, than: Precedence) -> bool {
    matches!(operand, Expr::BinaryOp { op, .. } if of(op).is_some_and(|own| own < than))
}

fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::value(Value::Null))
}

/// Turns `a ∘ (b AND c)`, which was written without the parentheses, into `(a ∘ b) AND c`.
fn lift_right_operand(expr: &mut Expr) {
    let Some((right, precedence)) = right_operand(expr).filter(|(right, own)| is_looser(right, *own)) else {
        return;
    };
    let mut rest = take(right);
    let mut first = &mut rest;
    while is_looser(first, precedence) {
        let Expr::BinaryOp { left, .. } = first else { return };
        first = left;
    }
    *right = take(first);
    *first = take(expr);
    *expr = rest;
}

/// Turns `(a || b) * c`, which was written without the parentheses, into `a || (b * c)`.
fn lift_left_operand(expr: &mut Expr) {
    let Expr::BinaryOp { left, op, .. } = expr else { return };
    if of(op) != Some(Precedence::Product) || !is_looser(left, Precedence::Sum) {
        return;
    }
    let mut rest = take(left);
    let Expr::BinaryOp { right: last, .. } = &mut rest else { return };
    **left = take(last);
    **last = take(expr);
    *expr = rest;
}

struct Regrouper;

impl Visitor for Regrouper {
    fn leave_expr(&mut self, expr: &mut Expr) -> Result<()> {
        lift_right_operand(expr);
        lift_left_operand(expr);
        Ok(())
    }
}
