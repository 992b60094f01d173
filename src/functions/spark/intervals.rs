//! Arithmetic on dates, timestamps and intervals, and the functions that make intervals.

use datafusion::arrow::datatypes::{DataType, IntervalMonthDayNano};
use datafusion::logical_expr::Operator::{self, Divide, Minus, Multiply, Plus};

use super::Entry;
use super::arithmetic::{checked, division_by_zero};
use super::call::{Call, Typed};
use super::interval_text::Units;
use super::kernel::{Calendar, Date, Double, Int, Long, Micros, Months, Seconds, Time, rows};
use super::time::{DAY, HOUR, MINUTE, Zone, date, days, fitting, midnight, overflow, plus_days, plus_months};
use super::types::{CALENDAR, CLOCK, DAY_TIME, STRING, YEAR_MONTH, digits, is_datetime, is_interval};
use crate::error::{Error, Result};

pub(super) const FUNCTIONS: &[Entry] = &[
    ("make_ym_interval([years, months])", |call| {
        rows!(with_zeros(call, 2), |years: Int, months: Int| -> Months {
            fitting::<i32, _>(i64::from(years) * 12 + i64::from(months))?
        })
    }),
    ("make_dt_interval([days, hours, mins, secs])", |call| {
        rows!(with_zeros(call, 4), |days: Int, hours: Int, minutes: Int, micros: Seconds| -> Micros {
            fitting::<i64, _>(i128::from(days) * i128::from(DAY) + time_of(hours, minutes, micros))?
        })
    }),
    ("make_interval([years, months, weeks, days, hours, mins, secs])", |call| {
        Ok(call.leniently_if_asked(make_interval(call.clone())?))
    }),
    ("try_make_interval(years[, months, weeks, days, hours, mins, secs])", |call| {
        make_interval(call).map(Typed::leniently)
    }),
];

fn with_zeros(call: Call, count: usize) -> Call {
    (0..count).fold(call, |call, place| call.or(place, Typed::literal(0)))
}

fn time_of(hours: i32, minutes: i32, micros: i128) -> i128 {
    i128::from(hours) * i128::from(HOUR) + i128::from(minutes) * i128::from(MINUTE) + micros
}

fn make_interval(call: Call) -> Result<Typed> {
    rows!(with_zeros(call, 7), |years: Int,
                                months: Int,
                                weeks: Int,
                                days: Int,
                                hours: Int,
                                minutes: Int,
                                micros: Seconds|
     -> Calendar {
        let (months, days) = (i64::from(years) * 12 + i64::from(months), i64::from(weeks) * 7 + i64::from(days));
        IntervalMonthDayNano::new(fitting(months)?, fitting(days)?, fitting(time_of(hours, minutes, micros) * 1000)?)
    })
}

/// The months or the microseconds of an argument.
pub(super) fn count(call: &Call, place: usize) -> Result<Typed> {
    match *call.ty(place) {
        YEAR_MONTH => rows!(call.with(vec![call.arg(place)]), |months: Months| -> Long { i64::from(months) }),
        _ => rows!(call.with(vec![call.arg(place)]), |micros: Micros| -> Long { micros }),
    }
}

/// The interval of type `ty` that has a count of months or microseconds.
pub(super) fn of_count(call: &Call, count: Typed, ty: &DataType) -> Result<Typed> {
    match *ty {
        YEAR_MONTH => rows!(call.with(vec![count]), |months: Long| -> Months { fitting::<i32, _>(months)? }),
        _ => rows!(call.with(vec![count]), |micros: Long| -> Micros { micros }),
    }
}

/// Months and days move the clock, and the rest moves the instant.
pub(super) fn later(zone: &Zone, time: i64, months: i64, days: i64, micros: i64) -> Result<i64> {
    let time = if months == 0 { time } else { zone.moved(time, |clock| plus_months(clock, months))? };
    let moved = if days == 0 { time } else { zone.moved(time, |clock| plus_days(clock, days))? };
    moved.checked_add(micros).ok_or_else(overflow)
}

pub(super) fn operation(call: &Call, op: Operator) -> Result<Typed> {
    let context = call.context;
    let (left, right) = (&context.canonical(call.ty(0)), &context.canonical(call.ty(1)));
    let is_span = |ty: &DataType| is_interval(ty) || *ty == CALENDAR;
    let swapped = || operation(&call.with(vec![call.arg(1), call.arg(0)]), op);
    match op {
        Multiply | Divide if is_span(left) => scaled(call, op == Divide),
        Multiply if is_span(right) => swapped(),
        Plus | Minus if is_span(left) && (left == right || right.is_null()) || left.is_null() && is_span(right) => {
            let both = call.unified([0, 1])?;
            Ok(checked(call, op, both[0].clone(), both[1].clone()).in_units(both[0].units()))
        }
        Plus if !is_datetime(left) && (is_datetime(right) || (is_span(left) && *right == STRING)) => swapped(),
        Plus | Minus if *left == STRING && is_span(right) && *right != YEAR_MONTH => {
            let moved = operation(&call.with(vec![call.to(0, &context.timestamp())?, call.arg(1)]), op)?;
            context.cast(moved, &STRING)
        }
        Plus | Minus if is_datetime(left) && is_span(right) => moved(call, if op == Plus { 1 } else { -1 }),
        Plus if is_datetime(left) && right.is_null() => context.cast(Typed::null(), left),
        Plus | Minus if *left == DataType::Date32 && (right.is_integer() || (op == Plus && *right == STRING)) => {
            call.apply(if op == Plus { "date_add" } else { "date_sub" }, [call.arg(0), call.arg(1)])
        }
        Minus => match context.wider(left, right) {
            Some(DataType::Date32) => {
                let span = rows!(call, |end: Date, start: Date| -> Micros {
                    (i64::from(end) - i64::from(start)).checked_mul(DAY).ok_or_else(overflow)?
                });
                Ok(span?.in_units(Units::DAY))
            }
            Some(DataType::Timestamp(_, Some(_))) if [left, right].contains(&&CLOCK) => {
                operation(&call.with(call.all_to(&CLOCK)?), op)
            }
            Some(DataType::Timestamp(..)) => {
                let zone = call.zone();
                rows!(call, |end: Time, start: Time| -> Micros {
                    (zone.clock(end)? - zone.clock(start)?).num_microseconds().ok_or_else(overflow)?
                })
            }
            _ => Err(call.mismatch()),
        },
        _ => Err(call.mismatch()),
    }
}

/// A date or a timestamp plus an interval, or minus it if `sign` is -1.
fn moved(call: &Call, sign: i64) -> Result<Typed> {
    let (zone, is_date) = (call.zone(), *call.ty(0) == DataType::Date32);
    let day_after = move |day: i32, months: i64, count: i64| {
        Ok::<_, Error>(days(plus_days(plus_months(midnight(date(day)?), sign * months)?, sign * count)?.date()))
    };
    match *call.ty(1) {
        YEAR_MONTH if is_date => rows!(call, |day: Date, months: Months| -> Date { day_after(day, months.into(), 0)? }),
        YEAR_MONTH => {
            rows!(call, |time: Time, months: Months| -> Time { later(&zone, time, sign * i64::from(months), 0, 0)? })
        }
        CALENDAR if is_date => rows!(call, |day: Date, span: Calendar| -> Date {
            let whole_days = (span.nanoseconds == 0)
                .then_some(span.days)
                .ok_or_else(|| Error::invalid("hours, minutes or seconds cannot be added to a date"))?;
            day_after(day, span.months.into(), whole_days.into())?
        }),
        CALENDAR => rows!(call, |time: Time, span: Calendar| -> Time {
            later(
                &zone,
                time,
                sign * i64::from(span.months),
                sign * i64::from(span.days),
                sign * (span.nanoseconds / 1000),
            )?
        }),
        _ if is_date && call.arg(1).units() == Units::DAY => {
            rows!(call, |day: Date, micros: Micros| -> Date { day_after(day, 0, micros / DAY)? })
        }
        _ => rows!(call, |time: Time, micros: Micros| -> Time {
            later(&zone, time, 0, sign * (micros / DAY), sign * (micros % DAY))?
        }),
    }
}

/// With a half going away from zero.
fn rounded_quotient(dividend: i128, divisor: i128) -> Result<i64> {
    let quotient = dividend.checked_div(divisor).ok_or_else(division_by_zero)?;
    let is_far = (dividend % divisor).unsigned_abs() * 2 >= divisor.unsigned_abs();
    fitting(quotient + i128::from(is_far) * dividend.signum() * divisor.signum())
}

fn scaled(call: &Call, divides: bool) -> Result<Typed> {
    if *call.ty(0) == CALENDAR {
        // A fraction of a month is dropped, and one of a day becomes time.
        let span = rows!(call, |span: Calendar, number: Double| -> Calendar {
            if divides && number == 0.0 {
                return Err(division_by_zero());
            }
            let scaled = |count: f64| if divides { count / number } else { count * number };
            let (months, days) = (scaled(span.months.into()), scaled(span.days.into()));
            let micros = scaled((span.nanoseconds / 1000) as f64) + DAY as f64 * days.fract();
            let nanoseconds = i128::from((micros + 0.5).floor() as i64) * 1000;
            IntervalMonthDayNano::new(fitting(months as i64)?, fitting(days as i64)?, fitting(nanoseconds)?)
        });
        return Ok(call.leniently_if_asked(span?));
    }
    let count = count(call, 0)?;
    let scaled = match digits(call.ty(1)) {
        Some((_, scale @ ..=18)) => {
            let power = 10_i128.pow(scale.unsigned_abs());
            let whole = call.apply(
                "*",
                [
                    call.context.cast(call.arg(1), &DataType::Decimal128(19 + scale as u8, scale as i8))?,
                    Typed::literal(power as i64),
                ],
            )?;
            rows!(call.with(vec![count, whole]), |count: Long, number: Long| -> Long {
                let (count, number) = (i128::from(count), i128::from(number));
                if divides {
                    rounded_quotient(count * power, number)?
                } else {
                    rounded_quotient(count * number, power)?
                }
            })
        }
        _ => rows!(call.with(vec![count, call.arg(1)]), |count: Long, number: Double| -> Long {
            if divides && number == 0.0 {
                return Err(division_by_zero());
            }
            let scaled = if divides { count as f64 / number } else { count as f64 * number }.round();
            fitting::<i64, _>(Some(scaled).filter(|scaled| scaled.is_finite()).ok_or_else(overflow)? as i128)?
        }),
    }?;
    let ty = if *call.ty(0) == YEAR_MONTH { YEAR_MONTH } else { DAY_TIME };
    of_count(call, if call.name.starts_with("try_") { scaled.leniently() } else { scaled }, &ty)
}
