//! Puts our casts and functions where DataFusion's would give a wrong answer.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Projection, Unnest};
use datafusion::optimizer::AnalyzerRule;

use super::rewrite_expressions;
use super::steps::Step;
use crate::sql::functions::{convert, mended};
use crate::table::casts::differs_from_arrow;

/// Runs after type coercion, so that it sees the casts that nobody wrote.
#[derive(Debug)]
pub(super) struct RightCalls;

impl AnalyzerRule for RightCalls {
    fn name(&self) -> &str {
        "nunatak_right_calls"
    }

    fn analyze(&self, plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        let rewritten = plan.transform_up_with_subqueries(|plan| match plan {
            LogicalPlan::Unnest(unnest) if !unnest.struct_type_columns.is_empty() => with_null_fields(unnest),
            other => rewrite_expressions(other, |expr, schema| rewrite(expr, schema, options)),
        });
        Ok(rewritten?.data)
    }
}

fn rewrite(expr: Expr, schema: &DFSchema, options: &ConfigOptions) -> Result<Transformed<Expr>> {
    let differs = |operand: &Expr, to| operand.get_type(schema).is_ok_and(|from| differs_from_arrow(&from, to));
    Ok(Transformed::yes(match expr {
        Expr::Cast(ref cast) if differs(&cast.expr, cast.field.data_type()) => {
            convert((*cast.expr).clone(), cast.field.data_type().clone(), false)
        }
        Expr::TryCast(ref cast) if differs(&cast.expr, cast.field.data_type()) => {
            convert((*cast.expr).clone(), cast.field.data_type().clone(), true)
        }
        // DataFusion restates these two with a copy of the operand, which would be drawn again.
        Expr::Between(test) if test.expr.is_volatile() => {
            let within = Step::Between.call(vec![*test.expr, *test.low, *test.high]);
            if test.negated { !within } else { within }
        }
        Expr::ScalarFunction(call)
            if matches!(call.name(), "coalesce" | "nvl") && call.args.iter().rev().skip(1).any(Expr::is_volatile) =>
        {
            Step::FirstValue.call(call.args)
        }
        // Syntax such as `s.field` and EXTRACT calls DataFusion's function whatever the session has by that name.
        Expr::ScalarFunction(mut call) if matches!(call.name(), "get_field" | "date_part" | "array_has") => {
            let Some(ours) = mended(&call.func, options) else {
                return Ok(Transformed::no(Expr::ScalarFunction(call)));
            };
            call.func = ours;
            Expr::ScalarFunction(call)
        }
        other => return Ok(Transformed::no(other)),
    }))
}

/// UNNEST of a struct gives whatever lies under one that is NULL.
fn with_null_fields(unnest: Unnest) -> Result<Transformed<LogicalPlan>> {
    let columns = unnest.input.schema().columns().into_iter().enumerate().map(|(index, column)| {
        let value = Expr::Column(column.clone());
        match unnest.struct_type_columns.contains(&index) {
            true => Step::NullFields.call(vec![value]).alias_qualified(column.relation, column.name),
            false => value,
        }
    });
    let input = LogicalPlan::Projection(Projection::try_new(columns.collect(), Arc::clone(&unnest.input))?);
    Ok(Transformed::yes(LogicalPlan::Unnest(Unnest { input: Arc::new(input), ..unnest })))
}
