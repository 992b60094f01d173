//! What the binder does differently in Spark's dialect.
//!
//! Scopes, joins, grouping and subqueries are the same in both dialects. Expressions are not: here each operator and each
//! call goes to the table in [`crate::functions::spark`], which adds Spark's casts and gives the result's type.

mod aggregates;
mod calls;
mod dataset;
mod expression;
mod generators;
mod labels;
mod lambdas;
mod names;
mod relations;
mod routines;

use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast;

pub(super) use self::aggregates::order_of;
pub(crate) use self::labels::label_of;
use super::Binder;
use crate::error::Result;
use crate::functions::spark::{Context, Typed};

/// What is in scope besides the columns of the frames.
#[derive(Default)]
pub(super) struct SparkScope {
    /// The parameters of the lambdas that are being bound, from the outermost.
    lambda_parameters: Vec<(String, Column)>,
    /// The SQL functions whose bodies are being bound, from the outermost.
    routines: Vec<routines::Activation>,
    /// The condition that each aggregate of a PIVOT's column gets.
    pivot_filter: Option<Expr>,
    /// How often a SQL function has been expanded.
    expansions: usize,
    marks: dataset::Marks,
}

impl SparkScope {
    /// The body of a function cannot see the frames of its caller.
    pub fn hidden_frames(&self) -> usize {
        self.routines.last().map_or(0, |routine| routine.frames)
    }
}

impl<'a> Binder<'a> {
    pub(super) fn is_spark(&self) -> bool {
        self.tables.language.is_spark()
    }

    fn spark(&self) -> Result<Context<'a>> {
        Ok(Context::new(self.tables.context.state)?.in_language(self.tables.language))
    }

    /// One of Spark's functions or operators.
    pub(super) fn apply(&self, name: &str, args: impl Into<Vec<Typed>>) -> Result<Typed> {
        self.spark()?.apply(name, args.into())
    }

    pub(super) fn with_type(&self, expr: Expr) -> Result<Typed> {
        Typed::of(expr, &self.fields)
    }

    /// An argument of one of Spark's functions, which the default dialect can call too.
    fn typed(&mut self, expr: &ast::Expr) -> Result<Typed> {
        if self.is_spark() {
            return self.spark_expr(expr);
        }
        match self.expr(expr)? {
            Expr::Literal(ScalarValue::Int64(Some(number)), _) if let Ok(small) = i32::try_from(number) => {
                Ok(Typed::literal(small))
            }
            other => self.with_type(self.settled(other)?),
        }
    }
}
