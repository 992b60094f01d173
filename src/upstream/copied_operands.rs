//! DataFusion restates `coalesce` and BETWEEN with two copies of an operand. So `random()` is drawn twice, and nested calls
//! double at each level: twenty of them make a million copies.
//!
//! Reported in part at:
//!
//! - <https://github.com/apache/datafusion/issues/25457>
//! - <https://github.com/apache/datafusion/issues/25477>

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{Expr, LogicalPlan, when};
use datafusion::optimizer::AnalyzerRule;

use super::rules::{Failures, fold, rewrite_expressions};
use super::shield::Shield;
use crate::error::{Error, ErrorClass};

/// An operand is left to DataFusion if no part of it has been copied more often than this.
const FEW_COPIES: usize = 2;
const MAX_COPIES: usize = 1024;

/// Runs after type coercion.
#[derive(Debug)]
pub(crate) struct CopiedOperands(pub Failures);

impl AnalyzerRule for CopiedOperands {
    fn name(&self) -> &str {
        "nunatak_copied_operands"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewrite = |node| rewrite_expressions(node, |expr, schema| self.rewrite(expr, schema));
        Ok(plan.transform_up_with_subqueries(rewrite)?.data)
    }
}

fn is_coalesce(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if matches!(call.name(), "coalesce" | "nvl"))
}

/// How often the most copied part of `expr` will be there once it is simplified.
fn copies(expr: &Expr) -> usize {
    fold(expr, &|part, operands: Vec<usize>| {
        let is_copied = |place: usize| match part {
            Expr::Between(_) => place == 0,
            // Its WHENs, in case it is one of booleans.
            Expr::Case(case) if case.expr.is_none() => place.is_multiple_of(2) && place + 1 < operands.len(),
            other => is_coalesce(other) && place + 1 < operands.len(),
        };
        let each =
            operands.iter().enumerate().map(|(place, own)| own.saturating_mul(1 + usize::from(is_copied(place))));
        each.max().unwrap_or(1)
    })
}

pub(super) fn can_copy(operand: &Expr) -> bool {
    !operand.is_volatile() && copies(operand) <= FEW_COPIES
}

impl CopiedOperands {
    fn rewrite(&self, expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
        let is_coalesce = is_coalesce(&expr);
        Ok(Transformed::yes(match expr {
            Expr::Between(test) if !can_copy(&test.expr) => {
                let within = Shield::Between.call(vec![*test.expr, *test.low, *test.high]);
                if test.negated { !within } else { within }
            }
            Expr::ScalarFunction(call) if is_coalesce && !call.args.iter().rev().skip(1).all(can_copy) => {
                // Ours computes each argument for all rows, which only one that cannot fail allows.
                let can_fail = call.args.iter().skip(1).any(|later| (self.0.can_fail)(later, schema));
                if !can_fail || call.args.iter().rev().skip(1).any(Expr::is_volatile) {
                    Shield::FirstValue.call(call.args)
                } else {
                    return flattened(call).map(Transformed::yes);
                }
            }
            // As a CASE already, it gets a shield.
            Expr::ScalarFunction(ref call)
                if let ("nvl2", [test, then, otherwise]) = (call.name(), &call.args[..])
                    && !can_copy(test) =>
            {
                when(test.clone().is_not_null(), then.clone()).otherwise(otherwise.clone())?
            }
            other => return Ok(Transformed::no(other)),
        }))
    }
}

/// `coalesce(coalesce(a, b), c)` as `coalesce(a, b, c)`.
fn flattened(call: datafusion::logical_expr::expr::ScalarFunction) -> Result<Expr> {
    let spread = |argument: Expr| match (is_coalesce(&argument), argument) {
        (true, Expr::ScalarFunction(inner)) => inner.args,
        (_, other) => vec![other],
    };
    let flat = datafusion::functions::expr_fn::coalesce(call.args.into_iter().flat_map(spread).collect());
    if copies(&flat) > MAX_COPIES {
        let cause = "coalesce is nested over 10 deep in other calls, with later arguments that can fail; \
                     compute an inner value in a subquery";
        return Err(Error::of(ErrorClass::LimitExceeded, cause).into());
    }
    Ok(flat)
}
