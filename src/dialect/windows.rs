//! Window calls whose arguments DataFusion would ignore, and frames that it would get wrong.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::functions_aggregate::{average::avg_udaf, count::count_udaf, sum::sum_udaf};
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction};
use datafusion::logical_expr::{Expr, LogicalPlan, WindowFrameBound, WindowFunctionDefinition, when};
use datafusion::optimizer::AnalyzerRule;

use crate::error::Error;
use crate::upstream::rewrite_expressions;
use crate::upstream::{range_frames, sliding_frames};

fn in_windows(plan: LogicalPlan, rewrite: fn(Expr, &DFSchema) -> Result<Transformed<Expr>>) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|plan| match plan {
        LogicalPlan::Window(_) => rewrite_expressions(plan, rewrite),
        other => Ok(Transformed::no(other)),
    });
    Ok(rewritten?.data)
}

/// `last_value(x, true)` is Spark's way to write `last_value(x) IGNORE NULLS`.
#[derive(Debug)]
pub(super) struct WindowArguments;

impl AnalyzerRule for WindowArguments {
    fn name(&self) -> &str {
        "nunatak_window_arguments"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        in_windows(in_windows(plan, range_frames::by_peers)?, |mut expr, _| {
            let Expr::WindowFunction(call) = &mut expr else { return Ok(Transformed::no(expr)) };
            let (name, params) = (call.fun.name().to_owned(), &mut call.params);
            let wanted = match &*name {
                "first_value" | "last_value" => 1,
                "nth_value" => 2,
                _ => return Ok(Transformed::no(expr)),
            };
            match (params.args.get(wanted..), params.null_treatment) {
                (Some([]), _) => Ok(Transformed::no(expr)),
                (Some([Expr::Literal(ScalarValue::Boolean(Some(ignores_nulls)), _)]), None) => {
                    params.null_treatment = ignores_nulls.then_some(NullTreatment::IgnoreNulls);
                    params.args.truncate(wanted);
                    Ok(Transformed::yes(expr))
                }
                _ => {
                    let form = if wanted == 1 { "a value" } else { "a value and a position" };
                    Err(Error::invalid(format!(
                        "{name} takes {form}, and then either true or IGNORE NULLS to skip NULLs"
                    ))
                    .into())
                }
            }
        })
    }
}

/// Runs after type coercion, which gives the bounds of a frame their types.
#[derive(Debug)]
pub(super) struct SoundFrames;

impl AnalyzerRule for SoundFrames {
    fn name(&self) -> &str {
        "nunatak_sound_frames"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        in_windows(plan, |mut expr, schema| {
            let Expr::WindowFunction(call) = &mut expr else { return Ok(Transformed::no(expr)) };
            let frame = &call.params.window_frame;
            if [&frame.start_bound, &frame.end_bound].into_iter().any(is_negative) {
                return Err(Error::invalid("the offset before PRECEDING or FOLLOWING cannot be negative").into());
            }
            let is_changed = fold_filter(call)?;
            let rewritten = sliding_frames::rewrite(expr, schema);
            Ok(Transformed::new_transformed(rewritten.data, is_changed || rewritten.transformed))
        })
    }
}

/// For an aggregate that passes over NULLs, a FILTER is a CASE round its argument. Only in that form can our operator see the
/// condition, and so stream the partition.
fn fold_filter(call: &mut WindowFunction) -> Result<bool> {
    let skips_nulls = matches!(&call.fun, WindowFunctionDefinition::AggregateUDF(own)
        if [sum_udaf(), count_udaf(), avg_udaf(), min_udaf(), max_udaf()].contains(own));
    let ([argument], true) = (&mut call.params.args[..], skips_nulls) else { return Ok(false) };
    let Some(condition) = call.params.filter.take() else { return Ok(false) };
    *argument = when(*condition, std::mem::take(argument)).end()?;
    Ok(true)
}

fn is_negative(bound: &WindowFrameBound) -> bool {
    let (WindowFrameBound::Preceding(offset) | WindowFrameBound::Following(offset)) = bound else { return false };
    match offset {
        ScalarValue::IntervalMonthDayNano(Some(span)) => span.months < 0 || span.days < 0 || span.nanoseconds < 0,
        ScalarValue::Float64(Some(offset)) if offset.is_nan() => true,
        _ => !offset.is_null() && ScalarValue::new_zero(&offset.data_type()).is_ok_and(|zero| *offset < zero),
    }
}
