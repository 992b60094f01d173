//! Intervals compare by their length, with 30 days to a month, as in PostgreSQL and DuckDB. Arrow compares months,
//! then days, then the rest, so that 25 hours would be less than a day.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StructArray};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Field, Fields, IntervalMonthDayNanoType, IntervalUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator};
use datafusion::optimizer::AnalyzerRule;

use super::steps::Step;
use crate::table::arrays::masked_by;
use crate::upstream::rewrite_expressions;

pub(super) const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
pub(super) const LENGTH: DataType = DataType::Decimal128(38, 0);
const NANOS_PER_DAY: i128 = 86_400_000_000_000;

#[derive(Debug)]
pub(super) struct IntervalLengths;

impl AnalyzerRule for IntervalLengths {
    fn name(&self) -> &str {
        "nunatak_interval_lengths"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewritten = plan.transform_up_with_subqueries(|mut plan| {
            if let LogicalPlan::Sort(sort) = &mut plan {
                measure(sort.expr.iter_mut().map(|key| &mut key.expr), Step::Length, sort.input.schema());
            }
            Ok(Transformed::yes(rewrite_expressions(plan, rewrite)?.data))
        });
        Ok(rewritten?.data)
    }
}

/// Takes `step` on each operand that is an interval, and says whether there was one.
fn measure<'a>(operands: impl IntoIterator<Item = &'a mut Expr>, step: Step, schema: &DFSchema) -> bool {
    let intervals = operands.into_iter().filter(|operand| operand.get_type(schema).is_ok_and(|ty| ty == INTERVAL));
    intervals.map(|operand| *operand = step.call(vec![std::mem::take(operand)])).count() > 0
}

fn rewrite(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    use Operator::*;
    let length = Step::Length;
    let is_changed = match &mut expr {
        Expr::BinaryExpr(test)
            if matches!(test.op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom) =>
        {
            measure([&mut *test.right], length, schema) && measure([&mut *test.left], length, schema)
        }
        Expr::Between(test) => measure([&mut *test.expr, &mut *test.low, &mut *test.high], length, schema),
        Expr::InList(test) => measure([&mut *test.expr], length, schema) && measure(&mut test.list, length, schema),
        Expr::Case(case) => {
            let whens = case.when_then_expr.iter_mut().map(|(when, _)| &mut **when);
            measure(case.expr.as_deref_mut(), length, schema) && measure(whens, length, schema)
        }
        Expr::ScalarFunction(call) if matches!(call.name(), "greatest" | "least") => {
            let is_changed = measure(&mut call.args, Step::AfterLength, schema);
            return Ok(if is_changed {
                Transformed::yes(Step::WithoutLength.call(vec![expr]))
            } else {
                Transformed::no(expr)
            });
        }
        Expr::AggregateFunction(call) if call.params.distinct => {
            call.func.name() == "count" && measure(&mut call.params.args, length, schema)
        }
        Expr::AggregateFunction(call) => {
            measure(call.params.order_by.iter_mut().map(|key| &mut key.expr), length, schema)
        }
        Expr::WindowFunction(call) => {
            let params = &mut call.params;
            let counted = params.args.iter_mut().filter(|_| params.distinct && call.fun.name() == "count");
            measure(
                params.order_by.iter_mut().map(|key| &mut key.expr).chain(&mut params.partition_by).chain(counted),
                length,
                schema,
            )
        }
        _ => false,
    };
    Ok(Transformed::new_transformed(expr, is_changed))
}

/// In nanoseconds.
pub(super) fn lengths(intervals: ArrayRef) -> Result<ArrayRef> {
    let Some(intervals) = intervals.as_primitive_opt::<IntervalMonthDayNanoType>() else {
        return internal_err!("expected intervals");
    };
    let lengths = intervals.unary::<_, Decimal128Type>(|span| {
        (i128::from(span.months) * 30 + i128::from(span.days)) * NANOS_PER_DAY + i128::from(span.nanoseconds)
    });
    Ok(Arc::new(lengths.with_data_type(LENGTH)))
}

pub(super) fn pair() -> Fields {
    Fields::from(vec![Field::new("length", LENGTH, true), Field::new("interval", INTERVAL, true)])
}

/// Pairs that sort by length, from which the greatest or least interval can be taken as it was written.
pub(super) fn after_lengths(intervals: ArrayRef) -> Result<ArrayRef> {
    let nulls = intervals.nulls().cloned();
    Ok(Arc::new(StructArray::try_new(pair(), vec![lengths(Arc::clone(&intervals))?, intervals], nulls)?))
}

pub(super) fn without_lengths(pairs: ArrayRef) -> Result<ArrayRef> {
    match pairs.as_struct_opt().map(|pairs| (pairs, pairs.columns())) {
        Some((pairs, [_, intervals])) => Ok(masked_by(pairs, intervals)?),
        _ => internal_err!("expected intervals with their lengths"),
    }
}
