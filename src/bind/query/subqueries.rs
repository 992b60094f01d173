//! Subqueries in expressions. They stay expressions until `decorrelate` turns the node that has them into joins.

use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::{Expr, Operator, Subquery};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Query};

use super::operators::operator;
use super::select::unbracketed;
use super::{Binder, Order};
use crate::bind::plans;
use crate::error::{Error, ErrorClass, Result};

impl Binder<'_> {
    fn subquery(&mut self, query: &Query, width: Option<usize>) -> Result<Subquery> {
        let rows = self.query(query, Order::Unseen)?;
        self.check_is_not_recursive(&rows.plan, "in a subquery outside FROM")?;
        match (width, rows.columns.len()) {
            (Some(wanted), found) if wanted != found => Err(Error::of(
                ErrorClass::InvalidStatement,
                format!("a subquery has {found} columns where {wanted} are needed"),
            )),
            _ => Ok(plans::subquery(self.positional(rows)?.plan)),
        }
    }

    pub(super) fn scalar_subquery(&mut self, query: &Query) -> Result<Expr> {
        self.subquery(query, Some(1)).map(Expr::ScalarSubquery)
    }

    pub(super) fn exists(&mut self, query: &Query, negated: bool) -> Result<Expr> {
        Ok(Expr::Exists(Exists::new(self.subquery(query, None)?, negated)))
    }

    /// Several operands travel as the arguments of one call, which is never evaluated.
    pub(super) fn in_subquery(&mut self, operand: &ast::Expr, query: &Query, negated: bool) -> Result<Expr> {
        let (operand, width) = match unbracketed(operand) {
            ast::Expr::Tuple(operands) if operands.len() > 1 => {
                (datafusion::functions::core::r#struct().call(self.exprs(operands)?), operands.len())
            }
            single => (self.expr(single)?, 1),
        };
        Ok(Expr::InSubquery(InSubquery::new(Box::new(operand), self.subquery(query, Some(width))?, negated)))
    }

    /// `left op ANY (right)`, or `ALL`, which holds if the opposite holds for none.
    pub(super) fn quantified(
        &mut self,
        left: &ast::Expr,
        op: &BinaryOperator,
        is_all: bool,
        right: &ast::Expr,
    ) -> Result<Expr> {
        use Operator::*;
        let comparison = Some(operator(op)?).filter(|op| matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq));
        let op = comparison
            .and_then(|own| if is_all { own.negate() } else { Some(own) })
            .ok_or_else(|| Error::unsupported(format!("{op} before ANY or ALL is not supported")))?;
        let any = match right {
            ast::Expr::Subquery(query) if op == Eq => self.in_subquery(left, query, false)?,
            ast::Expr::Subquery(query) => {
                let (operand, rows) = (Box::new(self.expr(left)?), self.subquery(query, Some(1))?);
                Expr::SetComparison(SetComparison::new(operand, rows, op, SetQuantifier::Any))
            }
            list => {
                let (value, list) = (self.expr(left)?, self.expr(list)?);
                self.any_element(value, op, list)?
            }
        };
        Ok(if is_all { Expr::Not(Box::new(any)) } else { any })
    }
}
