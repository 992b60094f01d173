//! Puts our casts and functions where DataFusion's would give a wrong answer.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::functions_aggregate::average::avg_udaf;
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, LogicalPlan, TryCast, cast, when};
use datafusion::optimizer::AnalyzerRule;

use crate::functions::{Conversion, convert, mended};
use crate::table::UTC;
use crate::table::casts::{differs_from_arrow, is_clock_type};
use crate::table::zone::time_zone;
use crate::upstream::rewrite_expressions;

/// Runs after type coercion, so that it sees the casts that nobody wrote.
#[derive(Debug)]
pub(super) struct RightCalls;

impl AnalyzerRule for RightCalls {
    fn name(&self) -> &str {
        "nunatak_right_calls"
    }

    fn analyze(&self, plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        let rewritten = plan.transform_up_with_subqueries(|plan| {
            rewrite_expressions(plan, |expr, schema| rewrite(expr, schema, options))
        });
        Ok(rewritten?.data)
    }
}

fn rewrite(expr: Expr, schema: &DFSchema, options: &ConfigOptions) -> Result<Transformed<Expr>> {
    let differs = |operand: &Expr, to| operand.get_type(schema).is_ok_and(|from| differs_from_arrow(&from, to));
    let mut expr = expr;
    if let Expr::Cast(Cast { expr: operand, field }) | Expr::TryCast(TryCast { expr: operand, field }) = &mut expr
        && time_zone(options) != UTC
        && is_clock_type(field.data_type())
        && operand.get_type(schema)?.is_string()
    {
        **operand =
            Conversion::LocalTexts(time_zone(options).to_owned()).function().call(vec![std::mem::take(operand)]);
        return Ok(Transformed::yes(expr));
    }
    Ok(Transformed::yes(match expr {
        Expr::Cast(ref cast) if differs(&cast.expr, cast.field.data_type()) => {
            convert((*cast.expr).clone(), cast.field.data_type().clone(), false)
        }
        Expr::TryCast(ref cast) if differs(&cast.expr, cast.field.data_type()) => {
            convert((*cast.expr).clone(), cast.field.data_type().clone(), true)
        }
        Expr::AggregateFunction(mut call) if let Some(value) = averaged(call.func.name(), &call.params.args)? => {
            (call.func, call.params.args) = (avg_udaf(), vec![value]);
            Expr::AggregateFunction(call)
        }
        Expr::WindowFunction(mut call) if let Some(value) = averaged(call.fun.name(), &call.params.args)? => {
            (call.fun, call.params.args) = (avg_udaf().into(), vec![value]);
            Expr::WindowFunction(call)
        }
        // Its scale would follow the digits once they are folded to a constant.
        Expr::ScalarFunction(ref call)
            if call.name() == "round"
                && call.args.get(1).is_some_and(|digits| digits.as_literal().is_none())
                && let ty @ DataType::Decimal128(..) = expr.get_type(schema)? =>
        {
            cast(expr, ty)
        }
        // Syntax such as `s.field` and EXTRACT calls DataFusion's function whatever the session has by that name.
        Expr::ScalarFunction(ref call) if let Some(ours) = mended(&call.func, options) => {
            let ours = ours.call(call.args.clone());
            if ours.get_type(schema)? != expr.get_type(schema)? {
                return Ok(Transformed::no(expr));
            }
            ours
        }
        other => return Ok(Transformed::no(other)),
    }))
}

/// What `regr_avgx` or `regr_avgy` is the average of. Their running mean makes NaN of an infinity.
fn averaged(function: &str, arguments: &[Expr]) -> Result<Option<Expr>> {
    match (function, arguments) {
        ("regr_avgx", [other, value]) | ("regr_avgy", [value, other]) => {
            when(other.clone().is_not_null(), value.clone()).end().map(Some)
        }
        _ => Ok(None),
    }
}
