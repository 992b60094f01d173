//! The literals of numbers and intervals.

use datafusion::common::ScalarValue;

use super::call::{Context, Typed};
use super::casts::parse_decimal;
use super::interval_text::{Parts, Units};
use super::time::{DAY, fitting};
use super::types::{MAX_DIGITS, YEAR_MONTH};
use crate::error::{Error, Result};

/// With its sign and its suffix, as in `-1.5BD`. A DataFrame's literal can also be a double that SQL cannot spell.
pub(crate) fn number(text: &str) -> Result<Typed> {
    if let ("NaN" | "Infinity" | "-Infinity", Ok(number)) = (text, text.parse::<f64>()) {
        return Ok(Typed::literal(number));
    }
    let digits = text.trim_end_matches(|character: char| character.is_ascii_alphabetic());
    let value = match &*text[digits.len()..].to_ascii_uppercase() {
        "Y" => digits.parse::<i8>().ok().map(Into::into),
        "S" => digits.parse::<i16>().ok().map(Into::into),
        "L" => digits.parse::<i64>().ok().map(Into::into),
        "F" => digits.parse::<f32>().ok().filter(|number| number.is_finite()).map(Into::into),
        "BD" => decimal(digits),
        suffix if suffix == "D" || digits.contains(['e', 'E']) => {
            digits.parse::<f64>().ok().filter(|number| number.is_finite()).map(Into::into)
        }
        _ => digits
            .parse::<i32>()
            .map(Into::into)
            .or_else(|_| digits.parse::<i64>().map(Into::into))
            .ok()
            .or_else(|| decimal(digits)),
    };
    value.map(Typed::scalar).ok_or_else(|| Error::syntax(format!("the number {text} does not fit its type")))
}

/// As the name of a column has it.
pub(crate) fn number_label(text: &str) -> String {
    match number(text).ok().and_then(|number| number.expr.as_literal().cloned()) {
        Some(ScalarValue::Float64(Some(number))) => super::printing::print_float(number),
        Some(ScalarValue::Float32(Some(number))) => super::printing::print_float(number),
        _ => text.trim_end_matches(|character: char| character.is_ascii_alphabetic()).to_owned(),
    }
}

/// Such as `DATE '2026-01-31'` or `X'0A'`.
pub(crate) fn typed_literal(context: &Context, ty: &str, text: &str) -> Result<Typed> {
    let days_on =
        |count| context.apply("date_add", vec![context.apply("current_date", Vec::new())?, Typed::literal(count)]);
    let value = match (ty, &*text.trim().to_lowercase()) {
        ("X", _) => {
            return super::encodings::unhex(text)
                .map(Typed::literal)
                .ok_or_else(|| Error::syntax(format!("'{text}' is not hexadecimal")));
        }
        (_, "epoch") => Typed::text("1970-01-01 00:00:00Z"),
        (_, "now") => context.apply("now", Vec::new())?,
        (_, "today") => days_on(0)?,
        (_, "yesterday") => days_on(-1)?,
        (_, "tomorrow") => days_on(1)?,
        _ => Typed::text(text),
    };
    let value = context.folded(context.cast_as(value, ty, true)?)?;
    match value.expr.as_literal().is_some_and(ScalarValue::is_null) {
        true => Err(Error::syntax(format!("'{text}' is no {ty}"))),
        false => Ok(value),
    }
}

fn decimal(text: &str) -> Option<ScalarValue> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let places = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let scale = i32::try_from(places).ok()?.checked_sub(exponent.parse().ok()?)?.max(0);
    let value = parse_decimal(text, scale)?;
    let precision = (value.unsigned_abs().checked_ilog10().unwrap_or(0) as i32 + 1).max(scale);
    (precision <= MAX_DIGITS).then_some(ScalarValue::Decimal128(Some(value), precision as u8, scale as i8))
}

/// `INTERVAL value units`. With no units, the value has them, as `1 day 2 hours` does.
pub(crate) fn interval(context: &Context, value: &str, units: &str) -> Result<Typed> {
    let wrong = || Error::syntax(format!("'{value}' {units} is no interval, or is out of range"));
    let (count, units) = match Units::parse(units) {
        Some(units) => (i128::from(units.read(value).ok_or_else(wrong)?), units),
        None if !units.is_empty() => return Err(wrong()),
        None => {
            let parts = Parts::read(value).ok_or_else(wrong)?;
            let units = parts.units.iter().copied().reduce(Units::with).ok_or_else(wrong)?;
            if parts.units.iter().any(|one| one.ty() != units.ty()) {
                return Err(Error::syntax(format!("the interval {value} cannot have both months and days")));
            }
            (parts.months + parts.days * i128::from(DAY) + parts.micros, units)
        }
    };
    let value = match units.ty() {
        YEAR_MONTH => ScalarValue::IntervalYearMonth(Some(fitting(count)?)),
        _ => ScalarValue::DurationMicrosecond(Some(fitting(count)?)),
    };
    context.cast_to(Typed::scalar(value), &units.ty(), Some(units), false)
}
