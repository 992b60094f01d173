//! An interval times a number, or divided by one. As in PostgreSQL, a fraction of a month is that much of 30 days, and a
//! fraction of a day is that much of 24 hours.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, IntervalMonthDayNanoArray};
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type, IntervalMonthDayNano as Span};
use datafusion::arrow::datatypes::{IntervalMonthDayNanoType, IntervalUnit};
use datafusion::logical_expr::{Expr, ScalarUDF};

use super::Function;
use crate::error::{Error, ErrorClass, Result};
use crate::table::arrays::{checked_cast, wrong_shape};

const NANOS_PER_DAY: f64 = 86_400e9;

pub(super) fn functions() -> Vec<Function> {
    vec![function(false), function(true)]
}

/// `interval * number`, or `interval / number`.
pub(crate) fn scaled_interval(interval: Expr, number: Expr, divides: bool) -> Expr {
    ScalarUDF::new_from_impl(function(divides)).call(vec![interval, number])
}

fn function(divides: bool) -> Function {
    let name = if divides { "divide_interval" } else { "multiply_interval" };
    Function::new(name, &[2], move |arguments| scale(&arguments[0], &arguments[1], divides))
}

fn scale(intervals: &ArrayRef, numbers: &ArrayRef, divides: bool) -> Result<ArrayRef> {
    if !matches!(intervals.data_type(), DataType::Interval(_) | DataType::Duration(_) | DataType::Null) {
        return Err(wrong_shape(intervals, "interval"));
    }
    if !numbers.data_type().is_numeric() && !numbers.data_type().is_null() {
        return Err(wrong_shape(numbers, "number"));
    }
    let intervals = checked_cast(intervals, &DataType::Interval(IntervalUnit::MonthDayNano))?;
    let intervals = intervals.as_primitive::<IntervalMonthDayNanoType>();
    let overflow = || Error::of(ErrorClass::ArithmeticOverflow, "arithmetic overflow: the interval is out of range");
    let scaled: Result<IntervalMonthDayNanoArray> = if numbers.data_type().is_integer() && !divides {
        let numbers = checked_cast(numbers, &DataType::Int64)?;
        let pairs = intervals.iter().zip(numbers.as_primitive::<Int64Type>());
        pairs
            .map(|(span, number)| {
                span.zip(number).map(|(span, number)| times(span, number).ok_or_else(overflow)).transpose()
            })
            .collect()
    } else {
        let numbers = checked_cast(numbers, &DataType::Float64)?;
        let one = |(span, number): (Span, f64)| match divides {
            true if number == 0.0 => Err(Error::of(ErrorClass::DivideByZero, "division by zero")),
            true => with_fractions(span, |part| part / number).ok_or_else(overflow),
            false => with_fractions(span, |part| part * number).ok_or_else(overflow),
        };
        let pairs = intervals.iter().zip(numbers.as_primitive::<Float64Type>());
        pairs.map(|(span, number)| span.zip(number).map(one).transpose()).collect()
    };
    Ok(Arc::new(scaled?))
}

fn times(span: Span, number: i64) -> Option<Span> {
    let short = |part: i32| i64::from(part).checked_mul(number)?.try_into().ok();
    Some(Span::new(short(span.months)?, short(span.days)?, span.nanoseconds.checked_mul(number)?))
}

fn with_fractions(span: Span, scale: impl Fn(f64) -> f64) -> Option<Span> {
    // A third of a month is ten days, and not a hair less.
    let tidy = |count: f64| if (count - count.round()).abs() < 1e-12 { count.round() } else { count };
    let months = tidy(scale(span.months.into()));
    let days = tidy(scale(span.days.into()) + months.fract() * 30.0);
    // Timestamps have microseconds, so an interval that has no finer part gets none.
    let unit = if span.nanoseconds % 1000 == 0 { 1000 } else { 1 };
    let units = (scale((span.nanoseconds / unit) as f64) + days.fract() * NANOS_PER_DAY / unit as f64).round();
    let whole = |count: f64| (count.abs() < 2_f64.powi(63)).then_some(count as i64);
    Some(Span::new(whole(months)?.try_into().ok()?, whole(days)?.try_into().ok()?, whole(units)?.checked_mul(unit)?))
}
