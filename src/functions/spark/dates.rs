//! Functions of dates, and the fields of dates, timestamps and intervals.

use chrono::{Datelike, NaiveDate, NaiveDateTime, Timelike};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;

use super::call::{Call, Typed};
use super::kernel::{Bool, Calendar, Date, Double, Int, Long, Seconds, Str, Time, rows};
use super::patterns::{MONTHS, WEEKDAYS};
use super::time::{DAY, HOUR, MINUTE, SECOND, date, days, fitting, midnight, overflow, plus_days, plus_months};
use super::types::{CALENDAR, YEAR_MONTH, is_interval};
use super::{Entry, intervals};
use crate::error::{Error, Result};

pub(super) const FUNCTIONS: &[Entry] = &[
    ("current_date|curdate()", |call| call.context.cast(call.apply("now", [])?, &DataType::Date32)),
    ("year(date)", |call| {
        let start = |year: i32| Some(ScalarValue::Date32(Some(days(NaiveDate::from_yo_opt(year, 1)?))));
        Ok(of_date(&call, |date| date.year())?.with_preimage(move |year| match year {
            ScalarValue::Int32(Some(year)) => Some([start(*year)?, start(year.checked_add(1)?)?]),
            _ => None,
        }))
    }),
    ("quarter(date)", |call| of_date(&call, |date| date.quarter() as i32)),
    ("month(date)", |call| of_date(&call, |date| date.month() as i32)),
    ("day|dayofmonth(date)", |call| of_date(&call, |date| date.day() as i32)),
    ("dayofyear(date)", |call| of_date(&call, |date| date.ordinal() as i32)),
    ("dayofweek(date)", |call| of_date(&call, |date| date.weekday().number_from_sunday() as i32)),
    ("weekday(date)", |call| of_date(&call, |date| date.weekday() as i32)),
    ("weekofyear(date)", |call| of_date(&call, |date| date.iso_week().week() as i32)),
    ("dayname(date)", |call| rows!(call, |day: Date| -> Str { &WEEKDAYS[date(day)?.weekday() as usize][..3] })),
    ("monthname(date)", |call| rows!(call, |day: Date| -> Str { &MONTHS[date(day)?.month0() as usize][..3] })),
    ("hour(timestamp)", |call| of_time(&call, Timelike::hour)),
    ("minute(timestamp)", |call| of_time(&call, Timelike::minute)),
    ("second(timestamp)", |call| of_time(&call, Timelike::second)),
    ("extract|date_part|datepart(field, source)", extract),
    ("unix_date(date)", |call| rows!(call, |day: Date| -> Int { day })),
    ("date_from_unix_date(days)", |call| rows!(call, |count: Int| -> Date { count })),
    ("make_date(year, month, day)", |call| {
        Ok(call.leniently_if_asked(rows!(call, |year: Int, month: Int, day: Int| -> Date {
            days(make_date(year, month, day)?)
        })?))
    }),
    ("date_add|dateadd(start_date, num_days[, timestamp])", |call| match call.args.len() {
        3 => call.context.apply("timestampadd", call.args.clone()),
        _ => rows!(with_days(call)?, |day: Date, count: Int| -> Date { day.wrapping_add(count) }),
    }),
    ("date_sub(start_date, num_days)", |call| {
        rows!(with_days(call)?, |day: Date, count: Int| -> Date { day.wrapping_sub(count) })
    }),
    ("datediff|date_diff(endDate, startDate[, end])", |call| match call.args.len() {
        3 => call.context.apply("timestampdiff", call.args.clone()),
        _ => rows!(call, |end: Date, start: Date| -> Int { end.wrapping_sub(start) }),
    }),
    ("add_months(start_date, num_months)", |call| {
        rows!(call, |day: Date, months: Int| -> Date { days(plus_months(midnight(date(day)?), months.into())?.date()) })
    }),
    ("last_day(date)", |call| {
        rows!(call, |day: Date| -> Date {
            date(day).map(|own| day + i32::from(own.num_days_in_month()) - own.day() as i32)?
        })
    }),
    ("next_day(start_date, day_of_week)", |call| {
        rows!(call, |day: Date, name: Str| -> Date {
            let is_meant = |own: &&str| [&own[..2], &own[..3], own].iter().any(|form| form.eq_ignore_ascii_case(name));
            let wanted = WEEKDAYS
                .iter()
                .position(is_meant)
                .ok_or_else(|| Error::invalid(format!("'{name}' is no day of the week")))?;
            day + 1 + (wanted as i32 + 6 - date(day)?.weekday() as i32) % 7
        })
        .map(|found| call.leniently_if_asked(found))
    }),
    ("trunc(date, fmt)", |call| {
        rows!(call, |day: Date, unit: Str| -> Date { start_of_days(date(day)?, &unit.to_uppercase())?.map(days) })
    }),
    ("months_between(timestamp1, timestamp2[, roundOff])", |call| {
        let zone = call.zone();
        rows!(call.or(2, Typed::literal(true)), |end: Time, start: Time, rounds: Bool| -> Double {
            let months = months_between(end, start, &zone)?;
            if rounds { (months * 1e8 + 0.5).floor() / 1e8 } else { months }
        })
    }),
];

fn of_date(call: &Call, field: fn(NaiveDate) -> i32) -> Result<Typed> {
    rows!(call, |day: Date| -> Int { field(date(day)?) })
}

fn of_time(call: &Call, field: fn(&NaiveDateTime) -> u32) -> Result<Typed> {
    let zone = call.zone();
    rows!(call, |time: Time| -> Int { field(&zone.clock(time)?) as i32 })
}

/// A count of days is an int at most.
fn with_days(call: Call) -> Result<Call> {
    let is_wider = call.ty(1).is_numeric() && !matches!(call.ty(1), DataType::Int8 | DataType::Int16 | DataType::Int32);
    if is_wider { Err(call.mismatch()) } else { Ok(call) }
}

pub(super) fn make_date(year: i32, month: i32, day: i32) -> Result<NaiveDate> {
    NaiveDate::from_ymd_opt(year, month.cast_unsigned(), day.cast_unsigned())
        .ok_or_else(|| Error::invalid(format!("{year}-{month}-{day} is not a date")))
}

/// `None` for a unit that is no week, month, quarter or year.
pub(super) fn start_of_days(date: NaiveDate, unit: &str) -> Result<Option<NaiveDate>> {
    Ok(match unit {
        "WEEK" => Some(plus_days(midnight(date), -(date.weekday() as i64))?.date()),
        "MONTH" | "MON" | "MM" => date.with_day(1),
        "QUARTER" => NaiveDate::from_ymd_opt(date.year(), date.quarter() * 3 - 2, 1),
        "YEAR" | "YYYY" | "YY" => date.with_ordinal(1),
        _ => None,
    })
}

/// Each month counts as 31 days. The same day of two months, or the last day of both, gives whole months.
fn months_between(end: i64, start: i64, zone: &super::time::Zone) -> Result<f64> {
    let seconds = |time: i64, clock: NaiveDateTime| {
        (i64::from(clock.day()) * 86400 + (time - zone.instant(midnight(clock.date()))) / SECOND) as f64
    };
    let gap = seconds(end, zone.clock(end)?) - seconds(start, zone.clock(start)?);
    let (end, start) = (zone.clock(end)?, zone.clock(start)?);
    let months = f64::from((end.year() - start.year()) * 12) + f64::from(end.month()) - f64::from(start.month());
    let is_last = |time: NaiveDateTime| time.day() == u32::from(time.num_days_in_month());
    Ok(if end.day() == start.day() || (is_last(end) && is_last(start)) {
        months
    } else {
        months + gap / (31.0 * 86400.0)
    })
}

fn extract(mut call: Call) -> Result<Typed> {
    if call.constant(0)?.is_null() {
        return call.context.cast(Typed::null(), &DataType::Float64);
    }
    let written = call.constant_text(0)?;
    let field = match &*written.to_uppercase() {
        "YEAR" | "Y" | "YEARS" | "YR" | "YRS" => "year",
        "MONTH" | "MON" | "MONS" | "MONTHS" => "month",
        "DAY" | "D" | "DAYS" => "day",
        "HOUR" | "H" | "HOURS" | "HR" | "HRS" => "hour",
        "MINUTE" | "M" | "MIN" | "MINS" | "MINUTES" => "minute",
        "SECOND" | "S" | "SEC" | "SECONDS" | "SECS" => "second",
        "QUARTER" | "QTR" => "quarter",
        "WEEK" | "W" | "WEEKS" => "weekofyear",
        "DAYOFWEEK" | "DOW" => "dayofweek",
        "DAYOFWEEK_ISO" | "DOW_ISO" => "weekday",
        "DOY" => "dayofyear",
        "YEAROFWEEK" => "yearofweek",
        _ => return Err(Error::invalid(format!("there is no field {written} to extract"))),
    };
    let call = call.with(vec![call.arg(1)]);
    let value = match field {
        _ if is_interval(call.ty(0)) || *call.ty(0) == CALENDAR => of_interval(&call, field)?,
        "second" => {
            let zone = call.zone();
            rows!(call, |time: Time| -> Seconds {
                i128::from(zone.clock(time)?.second()) * i128::from(SECOND) + i128::from(time.rem_euclid(SECOND))
            })?
        }
        "weekday" => of_date(&call, |date| date.weekday().number_from_monday() as i32)?,
        "yearofweek" => of_date(&call, |date| date.iso_week().year())?,
        _ => call.apply(field, [call.arg(0)])?,
    };
    if field == "second" { call.context.cast(value, &DataType::Decimal128(8, 6)) } else { Ok(value) }
}

fn of_interval(call: &Call, field: &str) -> Result<Typed> {
    let (of_months, unit, per_larger, ty) = match field {
        "year" => (true, 12, i64::MAX, DataType::Int32),
        "month" => (true, 1, 12, DataType::Int8),
        "day" => (false, DAY, i64::MAX, DataType::Int32),
        "hour" => (false, HOUR, 24, DataType::Int8),
        "minute" => (false, MINUTE, 60, DataType::Int8),
        "second" => (false, 1, MINUTE, DataType::Int64),
        _ => return Err(call.mismatch()),
    };
    let count = match *call.ty(0) {
        CALENDAR if of_months => rows!(call, |span: Calendar| -> Long { i64::from(span.months) })?,
        CALENDAR if unit == DAY => rows!(call, |span: Calendar| -> Long {
            (i64::from(span.days) + span.nanoseconds / 1000 / DAY).checked_mul(DAY).ok_or_else(overflow)?
        })?,
        CALENDAR => rows!(call, |span: Calendar| -> Long { span.nanoseconds / 1000 })?,
        _ if (*call.ty(0) == YEAR_MONTH) == of_months => intervals::count(call, 0)?,
        _ => return Err(call.mismatch()),
    };
    if field == "second" {
        return rows!(call.with(vec![count]), |micros: Long| -> Seconds { i128::from(micros % MINUTE) });
    }
    call.context.cast(
        rows!(call.with(vec![count]), |count: Long| -> Int { fitting::<i32, _>(count / unit % per_larger)? })?,
        &ty,
    )
}
