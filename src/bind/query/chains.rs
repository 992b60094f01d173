//! Long chains of operators, such as a sum of a thousand terms. As a tree, such a chain is as deep as it is long, and
//! DataFusion asks each link for the type of all the links below it.

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, Operator, cast, lit};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator};

use super::Binder;
use super::operators::operator;
use crate::dialect::{is_own_product, long_chain};
use crate::error::Result;

/// Up to here a chain stays a tree, in which DataFusion can simplify and share the parts.
const SHORT: usize = 16;

type Links<'e> = [(&'e BinaryOperator, &'e ast::Expr)];

impl Binder<'_> {
    pub(super) fn chain(&mut self, mut first: &ast::Expr) -> Result<Expr> {
        let mut links = Vec::new();
        while let ast::Expr::BinaryOp { left, op, right } = first {
            links.push((op, &**right));
            first = left;
        }
        links.reverse();
        let mut value = self.expr(first)?;
        let is_arithmetic =
            |op| operator(op).is_ok_and(|op: Operator| op.is_numerical_operators() && op != Operator::IntegerDivide);
        for run in links.chunk_by(|(one, _), (next, _)| one == next || (is_arithmetic(*one) && is_arithmetic(*next))) {
            value = match run[0].0 {
                // Its start stays a tree, which may be a key of GROUP BY.
                op if run.len() > SHORT && is_arithmetic(op) => {
                    let start = self.tree(value, &run[..SHORT])?;
                    self.arithmetic(start, &run[SHORT..])?
                }
                BinaryOperator::And | BinaryOperator::Or | BinaryOperator::StringConcat if run.len() > SHORT => {
                    self.associative(value, run)?
                }
                _ => self.tree(value, run)?,
            };
        }
        Ok(value)
    }

    fn tree(&mut self, first: Expr, links: &Links) -> Result<Expr> {
        links
            .iter()
            .try_fold(first, |left, (op, right)| self.expr(right).and_then(|right| self.operation(left, op, right)))
    }

    /// Makes one call of the links whose operands are numbers, unless an application's planner takes them.
    fn arithmetic(&mut self, first: Expr, links: &Links) -> Result<Expr> {
        let joined = |ops: Vec<Operator>, mut operands: Vec<Expr>| {
            if ops.is_empty() { operands.remove(0) } else { long_chain(ops, operands) }
        };
        let mut so_far = self.type_of(&first)?;
        let (mut ops, mut operands) = (Vec::new(), vec![first]);
        for (op, right) in links {
            let right = self.expr(right)?;
            if so_far.is_numeric() && self.type_of(&right)?.is_numeric() {
                let stand_in = cast(lit(datafusion::common::ScalarValue::Null), so_far.clone());
                let link = self.operation(stand_in.clone(), op, right.clone())?;
                let ty = self.type_of(&link)?;
                let is_product = is_own_product(&link);
                let plain = match link {
                    Expr::BinaryExpr(both) if *both.left == stand_in => Some((both.op, *both.right)),
                    Expr::ScalarFunction(mut call) if is_product => {
                        call.args.pop().map(|right| (Operator::Multiply, right))
                    }
                    _ => None,
                };
                if let Some((op, right)) = plain {
                    ops.push(op);
                    operands.push(right);
                    so_far = ty;
                    continue;
                }
            }
            let left = joined(std::mem::take(&mut ops), std::mem::take(&mut operands));
            operands.push(self.operation(left, op, right)?);
            so_far = self.type_of(&operands[0])?;
        }
        Ok(joined(ops, operands))
    }

    /// Joins neighbours in pairs, which keeps their order.
    fn associative(&mut self, first: Expr, links: &Links) -> Result<Expr> {
        let op = links[0].0;
        let mut parts = vec![first];
        parts.extend(self.exprs(links.iter().map(|(_, right)| *right))?);
        let is_text = |part: &Expr| self.type_of(part).is_ok_and(|ty: DataType| ty.is_string());
        // With lists, `||` depends on where the brackets are.
        if *op == BinaryOperator::StringConcat && !parts.iter().all(is_text) {
            let first = parts.remove(0);
            return parts.into_iter().try_fold(first, |left, right| self.operation(left, op, right));
        }
        while parts.len() > 1 {
            let (mut pending, mut pairs) = (parts.into_iter(), Vec::new());
            while let Some(left) = pending.next() {
                pairs.push(match pending.next() {
                    Some(right) => self.operation(left, op, right)?,
                    None => left,
                });
            }
            parts = pairs;
        }
        Ok(parts.remove(0))
    }
}
