//! Functions that make, move and print timestamps.

use chrono::{Datelike, Duration, NaiveDateTime};
use datafusion::arrow::datatypes::DataType;

use super::Entry;
use super::call::{Call, Typed};
use super::dates::{make_date, start_of_days};
use super::intervals::later;
use super::kernel::{Clock, Date, Instant, Int, Long, Seconds, Str, Time, rows};
use super::patterns::Pattern;
use super::time::{DAY, HOUR, MINUTE, SECOND, Zone, date, fitting, midnight, overflow};
use super::types::{CLOCK, is_datetime};
use crate::error::{Error, Result};

const USUAL_PATTERN: &str = "yyyy-MM-dd HH:mm:ss";

pub(super) const FUNCTIONS: &[Entry] = &[
    ("now|current_timestamp()", |call| call.context.stock("now", Vec::new(), call.context.timestamp())),
    ("localtimestamp()", |call| call.context.cast(call.apply("now", [])?, &CLOCK)),
    ("current_timezone()", |call| Ok(Typed::text(&call.context.zone.name.replace("+00:00", "UTC")))),
    ("date_format(timestamp, fmt)", |call| {
        let zone = call.context.zone.clone();
        rows!(call, cache, |time: Instant, pattern: Str| -> Str {
            cache.get(pattern, Pattern::compile)?.format(time, &zone)?
        })
    }),
    ("from_unixtime(unix_time[, fmt])", |call| {
        let call = call.or(1, Typed::text(USUAL_PATTERN));
        call.apply("date_format", [call.apply("timestamp_seconds", [call.to(0, &DataType::Int64)?])?, call.arg(1)])
    }),
    ("unix_timestamp([timeExp, fmt])", |call| unix_timestamp(call.clone().or(0, call.apply("now", [])?))),
    ("to_unix_timestamp(timeExp[, fmt])", unix_timestamp),
    ("to_timestamp|to_timestamp_ltz|try_to_timestamp(timestamp_str[, fmt])", |call| {
        parse(&call, &call.context.timestamp())
    }),
    ("to_timestamp_ntz(timestamp_str[, fmt])", |call| parse(&call, &CLOCK)),
    ("to_date|try_to_date(date_str[, fmt])", |call| parse(&call, &DataType::Date32)),
    ("timestamp_seconds(seconds)", |call| {
        if call.ty(0).is_numeric() || call.ty(0).is_null() {
            call.context.cast(call.arg(0), &call.context.timestamp())
        } else {
            Err(call.mismatch())
        }
    }),
    ("timestamp_millis(milliseconds)", |call| {
        rows!(call, |millis: Long| -> Instant { millis.checked_mul(1000).ok_or_else(overflow)? })
    }),
    ("timestamp_micros(microseconds)", |call| rows!(call, |micros: Long| -> Instant { micros })),
    ("unix_seconds(timestamp)", |call| rows!(call, |time: Instant| -> Long { time.div_euclid(SECOND) })),
    ("unix_millis(timestamp)", |call| rows!(call, |time: Instant| -> Long { time.div_euclid(1000) })),
    ("unix_micros(timestamp)", |call| rows!(call, |time: Instant| -> Long { time })),
    ("from_utc_timestamp(timestamp, timezone)", |call| {
        rows!(call, cache, |time: Instant, zone: Str| -> Instant {
            Zone::utc().instant(cache.get(zone, Zone::named)?.clock(time)?)
        })
    }),
    ("to_utc_timestamp(timestamp, timezone)", |call| {
        rows!(call, cache, |time: Instant, zone: Str| -> Instant {
            cache.get(zone, Zone::named)?.instant(Zone::utc().clock(time)?)
        })
    }),
    ("convert_timezone(sourceTz, targetTz[, sourceTs])", |mut call| {
        if call.args.len() == 2 {
            call.args.insert(0, Typed::text(&call.context.zone.name));
        }
        let utc = Zone::utc();
        rows!(call, |from: Str, to: Str, time: Clock| -> Clock {
            utc.instant(Zone::named(to)?.clock(Zone::named(from)?.instant(utc.clock(time)?))?)
        })
    }),
    ("date_trunc(fmt, ts)", |call| {
        let zone = call.context.zone.clone();
        rows!(call, cache, |unit: Str, time: Instant| -> Instant {
            truncate(time, cache.get(unit, |unit| Ok(unit.to_uppercase()))?, &zone)?
        })
    }),
    (
        "make_timestamp|make_timestamp_ltz|try_make_timestamp|try_make_timestamp_ltz(year[, month, day, hour, min, sec, timezone])",
        |call| {
            let zone = call.args.get(6).cloned().unwrap_or_else(|| Typed::text(&call.context.zone.name));
            let instant =
                rows!(call.with(vec![make_clock(&call)?, zone]), cache, |time: Clock, zone: Str| -> Instant {
                    cache.get(zone, Zone::named)?.instant(Zone::utc().clock(time)?)
                })?;
            Ok(call.leniently_if_asked(instant))
        },
    ),
    ("make_timestamp_ntz|try_make_timestamp_ntz(year, month, day, hour, min, sec)", |call| make_clock(&call)),
    ("timestampadd(unit, quantity, timestamp)", |mut call| {
        let ((months, days, micros), zone) = (unit_of(&mut call)?, call.zone());
        rows!(call.with(call.args[1..].to_vec()), |count: Long, time: Time| -> Time {
            let times = |size: i64| count.checked_mul(size).ok_or_else(overflow);
            later(&zone, time, times(months)?, times(days)?, times(micros)?)?
        })
    }),
    ("timestampdiff|timediff(unit, start, end)", |mut call| {
        let ((months, days, micros), zone) = (unit_of(&mut call)?, call.context.zone.clone());
        rows!(call.with(call.args[1..].to_vec()), |start: Instant, end: Instant| -> Long {
            let (start, end) = (zone.clock(start)?, zone.clock(end)?);
            if months > 0 {
                whole_months(start, end) / months
            } else {
                (end - start).num_microseconds().ok_or_else(overflow)? / (days * DAY + micros)
            }
        })
    }),
];

/// In months, days and microseconds.
fn unit_of(call: &mut Call) -> Result<(i64, i64, i64)> {
    Ok(match &*call.constant_text(0)?.to_uppercase() {
        "YEAR" => (12, 0, 0),
        "QUARTER" => (3, 0, 0),
        "MONTH" => (1, 0, 0),
        "WEEK" => (0, 7, 0),
        "DAY" | "DAYOFYEAR" => (0, 1, 0),
        "HOUR" => (0, 0, HOUR),
        "MINUTE" => (0, 0, MINUTE),
        "SECOND" => (0, 0, SECOND),
        "MILLISECOND" => (0, 0, 1000),
        "MICROSECOND" => (0, 0, 1),
        other => return Err(Error::invalid(format!("{} has no unit {other}", call.name))),
    })
}

fn whole_months(start: NaiveDateTime, end: NaiveDateTime) -> i64 {
    let months = i64::from(end.year() - start.year()) * 12 + i64::from(end.month()) - i64::from(start.month());
    // Java first takes the last day off if it is not whole, which can lead into the month before.
    let day = match end.date().cmp(&start.date()) {
        std::cmp::Ordering::Greater if end.time() < start.time() => end.date().pred_opt(),
        std::cmp::Ordering::Less if end.time() > start.time() => end.date().succ_opt(),
        _ => None,
    };
    match day {
        Some(day) => whole_months(midnight(start.date()), midnight(day)),
        None => (months * 32 + i64::from(end.day()) - i64::from(start.day())) / 32,
    }
}

fn truncate(time: i64, unit: &str, zone: &Zone) -> Result<Option<i64>> {
    let clock = zone.clock(time)?;
    let within = |size: i64| Ok(Some(time - clock.and_utc().timestamp_micros().rem_euclid(size)));
    match unit {
        "MICROSECOND" => within(1),
        "MILLISECOND" => within(1000),
        "SECOND" => within(SECOND),
        "MINUTE" => within(MINUTE),
        "HOUR" => within(HOUR),
        "DAY" | "DD" => Ok(Some(zone.instant(midnight(clock.date())))),
        _ => Ok(start_of_days(clock.date(), unit)?.map(|start| zone.instant(midnight(start)))),
    }
}

fn make_clock(call: &Call) -> Result<Typed> {
    let clock = match call.args.len() {
        1 => rows!(call, |day: Date| -> Clock { Zone::utc().instant(midnight(date(day)?)) }),
        6 | 7 => rows!(call, |year: Int, month: Int, day: Int, hour: Int, minute: Int, micros: Seconds| -> Clock {
            let start = make_date(year, month, day)?.and_hms_opt(hour.cast_unsigned(), minute.cast_unsigned(), 0);
            let start = start
                .filter(|_| (0..=MINUTE.into()).contains(&micros))
                .ok_or_else(|| Error::invalid("a field of the time is out of its range"))?;
            Zone::utc()
                .instant(start.checked_add_signed(Duration::microseconds(fitting(micros)?)).ok_or_else(overflow)?)
        }),
        _ => Err(call.mismatch()),
    }?;
    Ok(call.leniently_if_asked(clock))
}

/// The pattern matters only for text.
fn parse(call: &Call, ty: &DataType) -> Result<Typed> {
    let (is_lenient, zone) = (call.is_lenient(), call.context.zone.clone());
    if call.args.len() == 1 || is_datetime(call.ty(0)) {
        return call.context.cast_to(call.arg(0), ty, None, is_lenient);
    }
    let parsed = match *ty {
        CLOCK => rows!(call, cache, |text: Str, pattern: Str| -> Clock {
            Zone::utc().instant(cache.get(pattern, Pattern::compile)?.parse(text)?.0)
        }),
        _ => rows!(call, cache, |text: Str, pattern: Str| -> Instant {
            let (clock, own) = cache.get(pattern, Pattern::compile)?.parse(text)?;
            own.as_ref().unwrap_or(&zone).instant(clock)
        }),
    }?;
    call.context.cast(if is_lenient { parsed.leniently() } else { parsed }, ty)
}

fn unix_timestamp(call: Call) -> Result<Typed> {
    let call = call.or(1, Typed::text(USUAL_PATTERN));
    let time = if *call.ty(0) == CLOCK { call.arg(0) } else { parse(&call, &call.context.timestamp())? };
    rows!(call.with(vec![time]), |time: Time| -> Long { time / SECOND })
}
