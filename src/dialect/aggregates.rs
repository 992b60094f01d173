//! Computes an aggregate another way where DataFusion's would give a wrong number. Its sums wrap, its average of
//! decimals is cut off, and its grouped MIN and MAX of floats depend on where in the input a NaN comes.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::functions_aggregate::{count::count_udaf, sum::sum_udaf};
use datafusion::logical_expr::{Aggregate, AggregateUDF, Expr, ExprSchemable, LogicalPlan, Operator, Projection};
use datafusion::logical_expr::{Window, WindowFunctionDefinition, cast};
use datafusion::optimizer::AnalyzerRule;

use super::arithmetic::fits_32_bits;
use super::checked::checked;
use super::decimal_sum::decimal_sum;
use super::intervals::INTERVAL;
use super::steps::{NARROW_DIGITS, Step};

#[derive(Debug)]
pub(super) struct ExactAggregates;

impl AnalyzerRule for ExactAggregates {
    fn name(&self) -> &str {
        "nunatak_exact_aggregates"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        Ok(plan.transform_up_with_subqueries(rewrite)?.data)
    }
}

/// The calls to make in place of one, and how their results give its own.
struct Detour {
    calls: Vec<Expr>,
    finish: Finish,
}

#[derive(Clone, Copy)]
enum Finish {
    Cast,
    Step(Step),
    /// A sum by a count.
    Divide,
}

fn rewrite(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let (calls, input, is_grouped) = match &plan {
        LogicalPlan::Aggregate(aggregate) => (&aggregate.aggr_expr, &aggregate.input, !aggregate.group_expr.is_empty()),
        LogicalPlan::Window(window) => (&window.window_expr, &window.input, false),
        _ => return Ok(Transformed::no(plan)),
    };
    let detours: Vec<_> = calls.iter().map(|call| detour(call, input.schema(), is_grouped)).collect();
    if detours.iter().all(Option::is_none) {
        return Ok(Transformed::no(plan));
    }
    // The calls are the last columns of either node.
    let (schema, first) = (plan.schema(), plan.schema().fields().len() - calls.len());
    let mut columns: Vec<_> = schema.columns().into_iter().map(Expr::Column).collect();
    let mut inner_calls = Vec::new();
    for ((call, detour), index) in calls.iter().zip(detours).zip(first..) {
        let Some(Detour { calls, finish }) = detour else {
            inner_calls.push(call.clone());
            continue;
        };
        let field = schema.field(index);
        let names = ["exact", "count of"].map(|part| format!("{part} {}", field.name()));
        inner_calls.extend(calls.into_iter().zip(&names).map(|(call, name)| call.alias(name)));
        let [value, count] = names.map(datafusion::logical_expr::ident);
        let value = match finish {
            Finish::Cast => value,
            Finish::Step(step) => step.call(vec![value]),
            Finish::Divide => checked(value, Operator::Divide, cast(count, DataType::Decimal128(20, 0))),
        };
        columns[index] = cast(value, field.data_type().clone()).alias(field.name());
    }
    let inner = match &plan {
        LogicalPlan::Aggregate(aggregate) => {
            LogicalPlan::Aggregate(Aggregate::try_new(Arc::clone(input), aggregate.group_expr.clone(), inner_calls)?)
        }
        _ => LogicalPlan::Window(Window::try_new(inner_calls, Arc::clone(input))?),
    };
    Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(columns, Arc::new(inner))?)))
}

fn detour(call: &Expr, schema: &DFSchema, is_grouped: bool) -> Option<Detour> {
    use DataType::*;
    let (function, arguments, is_plain) = match call {
        Expr::Alias(alias) => return detour(&alias.expr, schema, is_grouped),
        Expr::AggregateFunction(call) => (&call.func, &call.params.args, !call.params.distinct),
        Expr::WindowFunction(call) => match &call.fun {
            WindowFunctionDefinition::AggregateUDF(function) => (function, &call.params.args, false),
            WindowFunctionDefinition::WindowUDF(_) => return None,
        },
        _ => return None,
    };
    let [argument] = &arguments[..] else { return None };
    let same = |function: Arc<AggregateUDF>| with(call, function, argument.clone());
    let of = |argument| vec![with(call, Arc::clone(function), argument)];
    let (calls, finish) = match (function.name(), argument.get_type(schema).ok()?) {
        // It takes four billion of the largest ints to overflow a bigint.
        ("sum", Int64) if !fits_32_bits(argument, schema) => {
            (of(Step::Widen.call(vec![argument.clone()])), Finish::Cast)
        }
        ("sum", UInt64) => (of(cast(argument.clone(), Decimal128(NARROW_DIGITS, 0))), Finish::Cast),
        ("sum", Decimal128(precision, scale)) if precision > NARROW_DIGITS => match is_plain {
            true if *function == decimal_sum() => return None,
            true => (vec![same(decimal_sum())], Finish::Step(Step::CheckDigits)),
            false => (of(cast(argument.clone(), Decimal256(precision, scale))), Finish::Cast),
        },
        ("sum", Decimal32(precision, scale) | Decimal64(precision, scale)) => {
            (of(cast(argument.clone(), Decimal128(precision, scale))), Finish::Cast)
        }
        ("avg", Decimal128(..=NARROW_DIGITS, _)) if !argument.is_volatile() => {
            (vec![same(sum_udaf()), same(count_udaf())], Finish::Divide)
        }
        // To cut off one digit later, and then round, is to round.
        ("avg", Decimal32(precision, scale) | Decimal64(precision, scale) | Decimal128(precision, scale)) => {
            (of(cast(argument.clone(), Decimal256(precision + 1, scale + 1))), Finish::Cast)
        }
        ("min" | "max", Float32 | Float64) if is_grouped => {
            let bits = Step::FlipOrderedBits.call(vec![cast(argument.clone(), Float64)]);
            (of(bits), Finish::Step(Step::FlipOrderedBits))
        }
        ("min" | "max", INTERVAL) => {
            (of(Step::AfterLength.call(vec![argument.clone()])), Finish::Step(Step::WithoutLength))
        }
        _ => return None,
    };
    Some(Detour { calls, finish })
}

/// `call`, with its clauses, of another function or argument.
fn with(call: &Expr, function: Arc<AggregateUDF>, argument: Expr) -> Expr {
    let mut call = call.clone();
    match &mut call {
        Expr::AggregateFunction(call) => (call.func, call.params.args) = (function, vec![argument]),
        Expr::WindowFunction(call) => {
            (call.fun, call.params.args) = (WindowFunctionDefinition::AggregateUDF(function), vec![argument]);
        }
        _ => {}
    }
    call
}
