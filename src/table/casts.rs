//! The casts in which Arrow's answer is not SQL's.
//!
//! Arrow drops a time zone as if it were UTC, fails on a time that clocks skip or repeat, cuts a time before 1970
//! towards 1970, and converts between floats and decimals with a second rounding.

use std::borrow::Cow;
use std::sync::Arc;

use chrono::{NaiveDateTime, TimeDelta, Utc};
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Int64Array, StringViewArray};
use datafusion::arrow::compute::kernels::cast_utils::{parse_decimal, string_to_datetime};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, DecimalType, Float32Type, Float64Type};
use datafusion::arrow::datatypes::{Int64Type, TimeUnit};

use super::arrays::checked_cast;
use super::zone::{offset_at_clock, offset_at_instant, whole_second};
use super::{Type, UTC};
use crate::error::{Error, ErrorClass, Result};

/// Of a decimal that a double holds exactly.
const DOUBLE_DIGITS: u8 = 15;

pub(crate) fn per_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}

/// Whether [`exact_cast`] can give another answer than Arrow's cast.
pub(crate) fn differs_from_arrow(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    let is_local = |zone: &Option<Arc<str>>| zone.as_deref().is_some_and(|zone| zone != UTC);
    match (from, to) {
        (Timestamp(from_unit, from), Timestamp(to_unit, to)) => {
            to_unit < from_unit || (from.is_some() != to.is_some() && (is_local(from) || is_local(to)))
        }
        (Date32 | Utf8 | LargeUtf8 | Utf8View, Timestamp(_, zone)) => is_local(zone),
        (Float32 | Float64, Decimal128(_, scale)) => *scale >= 0,
        (Decimal128(precision, scale), Float64) => *precision > DOUBLE_DIGITS && *scale > 0,
        _ => false,
    }
}

/// With `is_lenient`, a value that doesn't convert gives null.
pub(crate) fn exact_cast(array: &dyn Array, to: &DataType, is_lenient: bool) -> Result<ArrayRef> {
    use DataType::*;
    let unfit = |value: &dyn std::fmt::Display| match is_lenient {
        true => Ok(()),
        false => Err(Error::of(ErrorClass::InvalidCast, format!("{value} cannot be cast to {}", Type::describe(to)))),
    };
    match (array.data_type(), to) {
        (from, _) if !differs_from_arrow(from, to) => match is_lenient {
            true => Ok(datafusion::arrow::compute::cast(array, to)?),
            false => checked_cast(array, to),
        },
        (Timestamp(from_unit, from_zone), Timestamp(to_unit, to_zone)) => {
            let (from_zone, to_zone) = (parse_zone(from_zone.as_deref())?, parse_zone(to_zone.as_deref())?);
            let (from_rate, to_rate) = (per_second(*from_unit), per_second(*to_unit));
            let convert = |count: i64| {
                let shift = match (&from_zone, &to_zone) {
                    (Some(zone), None) => offset_at_instant(zone, &whole_second(count, from_rate)?),
                    (None, Some(zone)) => -offset_at_clock(zone, &whole_second(count, from_rate)?),
                    _ => 0,
                };
                let count = match to_rate < from_rate {
                    true => count.div_euclid(from_rate / to_rate),
                    false => count.checked_mul(to_rate / from_rate)?,
                };
                count.checked_add(i64::from(shift) * to_rate)
            };
            let counts = checked_cast(array, &Int64)?;
            let counts = each(counts.as_primitive::<Int64Type>(), convert, |_| unfit(&"a time out of range"))?;
            checked_cast(&Int64Array::from(counts), to)
        }
        (Date32, Timestamp(..)) => {
            exact_cast(&checked_cast(array, &Timestamp(TimeUnit::Second, None))?, to, is_lenient)
        }
        (_, Timestamp(unit, Some(zone))) => {
            let (texts, zone) = (checked_cast(array, &Utf8View)?, zone.parse()?);
            let convert = |text| count_of(&parse_instant(text, &zone)?, *unit);
            let counts = each(texts.as_string_view(), convert, |text| unfit(&format_args!("'{text}'")))?;
            checked_cast(&Int64Array::from(counts), to)
        }
        (from, Decimal128(precision, scale)) => {
            let digits = match from {
                Float32 => {
                    let convert = |value: f32| from_text(&value.to_string(), *precision, *scale);
                    each(array.as_primitive::<Float32Type>(), convert, |value| unfit(&format_args!("{value:?}")))
                }
                _ => {
                    let convert = |value| from_double(value, *precision, *scale);
                    each(array.as_primitive::<Float64Type>(), convert, |value| unfit(&format_args!("{value:?}")))
                }
            };
            Ok(Arc::new(Decimal128Array::from(digits?).with_data_type(to.clone())))
        }
        (Decimal128(_, scale), _) => {
            let power = 10_f64.powi((*scale).into());
            let convert = |digits: i128| match digits.unsigned_abs() >> f64::MANTISSA_DIGITS == 0 && *scale <= 22 {
                // Both are exact, so the quotient is rounded once.
                true => digits as i64 as f64 / power,
                false => format!("{digits}e-{scale}").parse().unwrap_or(f64::NAN),
            };
            Ok(Arc::new(array.as_primitive::<Decimal128Type>().unary::<_, Float64Type>(convert)))
        }
        _ => checked_cast(array, to),
    }
}

/// Converts each value that is not null. One that doesn't convert gives null, unless `unfit` fails.
fn each<A: Copy, B>(
    values: impl IntoIterator<Item = Option<A>>,
    convert: impl Fn(A) -> Option<B>,
    unfit: impl Fn(A) -> Result<()>,
) -> Result<Vec<Option<B>>> {
    let one = |value: A| convert(value).map_or_else(|| unfit(value).map(|()| None), |value| Ok(Some(value)));
    values.into_iter().map(|value| value.map_or(Ok(None), one)).collect()
}

fn parse_zone(zone: Option<&str>) -> Result<Option<Tz>> {
    Ok(zone.map(str::parse).transpose()?)
}

/// The time in UTC that a text means. One without a zone of its own is a clock time in `zone`.
pub(crate) fn parse_instant(text: &str, zone: &Tz) -> Option<NaiveDateTime> {
    match string_to_datetime(zone, text) {
        Ok(time) => Some(time.naive_utc()),
        // What fails in `zone` alone is a time that its clocks skip or repeat.
        Err(_) => instant_of(string_to_datetime(&Utc, text).ok()?.naive_utc(), zone),
    }
}

/// Whether its values are what a clock or a calendar shows, in no zone.
pub(crate) fn is_clock_type(ty: &DataType) -> bool {
    matches!(ty, DataType::Date32 | DataType::Timestamp(_, None))
}

/// Restates each text of a time that names a zone as a clock time in `zone`. Arrow would take the one in UTC.
pub(crate) fn local_texts(texts: &dyn Array, zone: &str) -> Result<ArrayRef> {
    let (zone, other): (Tz, Tz) = (zone.parse()?, "+01:00".parse()?);
    let local = |text: &str| {
        let instant = string_to_datetime(&Utc, text).ok()?;
        // It names a zone if it means the same wherever it is read.
        (string_to_datetime(&other, text).ok()? == instant)
            .then(|| instant.with_timezone(&zone).naive_local().to_string())
    };
    let texts = checked_cast(texts, &DataType::Utf8View)?;
    let texts =
        texts.as_string_view().iter().map(|text| text.map(|text| local(text).map_or(Cow::Borrowed(text), Cow::Owned)));
    Ok(Arc::new(texts.collect::<StringViewArray>()))
}

/// The time in UTC at which the clocks of `zone` show `clock`.
pub(crate) fn instant_of(clock: NaiveDateTime, zone: &Tz) -> Option<NaiveDateTime> {
    clock.checked_sub_signed(TimeDelta::seconds(offset_at_clock(zone, &clock).into()))
}

/// The whole units from 1970 to `time`.
pub(crate) fn count_of(time: &NaiveDateTime, unit: TimeUnit) -> Option<i64> {
    let (time, rate) = (time.and_utc(), i128::from(per_second(unit)));
    (i128::from(time.timestamp()) * rate + i128::from(time.timestamp_subsec_nanos()) * rate / 1_000_000_000)
        .try_into()
        .ok()
}

/// A double stands for the shortest decimal that reads back as it, as in Spark: 1.005 rounds to 1.01.
fn from_double(value: f64, precision: u8, scale: i8) -> Option<i128> {
    let scaled = value * 10_f64.powi(scale.into());
    // The product's own error is too small to move such a value past a half.
    if scaled.abs() < 1e12 && (scaled.abs().fract() - 0.5).abs() > 0.01 {
        let digits = i128::from(scaled.round() as i64);
        return Decimal128Type::is_valid_decimal_precision(digits, precision).then_some(digits);
    }
    from_text(&value.to_string(), precision, scale)
}

fn from_text(text: &str, precision: u8, scale: i8) -> Option<i128> {
    // Arrow counts the digits in a byte, which a large double has too many for.
    if text.find('.').unwrap_or(text.len()) > 40 {
        return None;
    }
    let cut = parse_decimal::<Decimal128Type>(text, precision, scale).ok()?;
    let next = text
        .split_once('.')
        .and_then(|(_, fraction)| fraction.as_bytes().get(usize::from(scale.unsigned_abs())).copied());
    let digits = cut + i128::from(next >= Some(b'5')) * if text.starts_with('-') { -1 } else { 1 };
    Decimal128Type::is_valid_decimal_precision(digits, precision).then_some(digits)
}
