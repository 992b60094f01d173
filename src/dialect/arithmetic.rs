//! Integer and decimal arithmetic that fails on overflow, and floats with one kind of NaN.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator};
use datafusion::optimizer::AnalyzerRule;

use super::checked::{checked, is_division};
use super::steps::Step;
use crate::upstream::rewrite_expressions;

/// Functions that can make a NaN from numbers.
const PARTIAL_FUNCTIONS: [&str; 14] =
    ["sqrt", "ln", "log", "log2", "log10", "power", "sin", "cos", "tan", "cot", "asin", "acos", "acosh", "atanh"];

/// Runs after type coercion. The operators become functions, so that constant folding checks too.
#[derive(Debug)]
pub(super) struct ExactArithmetic;

impl AnalyzerRule for ExactArithmetic {
    fn name(&self) -> &str {
        "nunatak_exact_arithmetic"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        Ok(plan.transform_up_with_subqueries(|plan| rewrite_expressions(plan, rewrite))?.data)
    }
}

fn rewrite(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let is_arithmetic = match &expr {
        Expr::BinaryExpr(binary) => binary.op.is_numerical_operators(),
        Expr::Negative(_) => true,
        Expr::ScalarFunction(call) => PARTIAL_FUNCTIONS.contains(&call.name()) || is_division(&call.func).is_some(),
        _ => false,
    };
    let ty = if is_arithmetic { expr.get_type(schema)? } else { DataType::Null };
    let is_integer = |operand: &Expr| operand.get_type(schema).is_ok_and(|own| own == ty);
    let is_decimal = |operand: &Expr| operand.get_type(schema).is_ok_and(|ty| ty.is_decimal());
    Ok(Transformed::yes(match expr {
        Expr::BinaryExpr(mut binary) if ty.is_floating() => {
            (*binary.left, *binary.right) = (any_nan(*binary.left), any_nan(*binary.right));
            Step::CanonicalNan.call(vec![Expr::BinaryExpr(binary)])
        }
        _ if ty.is_floating() => Step::CanonicalNan.call(vec![expr]),
        Expr::Negative(operand) if ty.is_integer() => Step::Negate.call(vec![*operand]),
        Expr::BinaryExpr(binary)
            if ty.is_integer()
                && matches!(binary.op, Operator::Plus | Operator::Minus | Operator::Multiply)
                && is_integer(&binary.left)
                && !(ty == DataType::Int64
                    && fits_32_bits(&binary.left, schema)
                    && fits_32_bits(&binary.right, schema)) =>
        {
            checked(*binary.left, binary.op, *binary.right)
        }
        Expr::BinaryExpr(binary) if ty.is_decimal() && is_decimal(&binary.left) && is_decimal(&binary.right) => {
            checked(*binary.left, binary.op, *binary.right)
        }
        other => return Ok(Transformed::no(other)),
    }))
}

/// Only the last step of a calculation needs to mend its NaN.
fn any_nan(operand: Expr) -> Expr {
    match operand {
        Expr::ScalarFunction(mut call) if Step::of(&call.func) == Some(Step::CanonicalNan) => {
            call.args.pop().unwrap_or_default()
        }
        other => other,
    }
}

/// Two such operands cannot overflow 64 bits, and a plain operator is one that DataFusion can simplify.
pub(super) fn fits_32_bits(expr: &Expr, schema: &DFSchema) -> bool {
    match expr {
        Expr::Literal(ScalarValue::Int64(value), _) => value.is_none_or(|value| i32::try_from(value).is_ok()),
        Expr::Cast(cast) => cast
            .expr
            .get_type(schema)
            .is_ok_and(|ty| matches!(ty, DataType::Int8 | DataType::Int16 | DataType::Int32 | DataType::Boolean)),
        Expr::Case(case) => case
            .when_then_expr
            .iter()
            .map(|(_, then)| then)
            .chain(&case.else_expr)
            .all(|result| fits_32_bits(result, schema)),
        _ => false,
    }
}
