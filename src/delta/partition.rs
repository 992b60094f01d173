//! Partition values as the log's plain strings.

use std::collections::BTreeMap;

use chrono::{DateTime, NaiveDateTime};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::ScalarValue;

use super::actions::FileAction;
use super::columns::Columns;
use crate::error::{Error, Result};
use crate::table::zone::offset_at_clock;
use crate::table::{Partition, PartitionField, Primitive, UTC, Value};

type Values = BTreeMap<String, Option<String>>;

/// Java prints a small or zero decimal with an exponent, as in `0E-8` or `1.5E-7`.
fn parse_decimal(text: &str, scale: u8) -> Option<i128> {
    let (mantissa, exponent) = text.split_once(['e', 'E'])?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
    let shift = exponent.parse::<i32>().ok()?.checked_add(i32::from(scale) - i32::try_from(fraction.len()).ok()?)?;
    let factor = 10_i128.checked_pow(shift.unsigned_abs())?;
    if shift >= 0 { digits.checked_mul(factor) } else { (digits % factor == 0).then_some(digits / factor) }
}

/// The microseconds of a clock time without an offset, in `zone`.
fn parse_clock(text: &str, zone: &str) -> Option<Value> {
    let clock = NaiveDateTime::parse_from_str(text, "%Y-%m-%d %H:%M:%S%.f").ok()?;
    let offset = i64::from(offset_at_clock(&zone.parse().ok()?, &clock));
    Some(Value::Int((clock.and_utc().timestamp_micros() - offset * 1_000_000).into()))
}

/// A timestamp without an offset is taken for UTC.
pub(super) fn parse_value(text: &str, ty: &Primitive) -> Option<Value> {
    match ty {
        Primitive::String | Primitive::Binary => Some(Value::bytes(text)),
        Primitive::Int | Primitive::Long => text.parse().ok().map(Value::Int),
        Primitive::Float => text.parse::<f32>().ok().map(|value| Value::Float(value.into())),
        Primitive::Double => text.parse().ok().map(Value::Float),
        Primitive::Decimal { scale, .. } if text.contains(['e', 'E']) => parse_decimal(text, *scale).map(Value::Int),
        _ => Value::from_scalar(&ScalarValue::from(text).cast_to(&ty.to_arrow(UTC)).ok()?),
    }
}

pub(super) fn decode(values: Option<&Values>, columns: &Columns, zone: &str) -> Result<Partition> {
    let value = |field: &PartitionField| {
        let name = columns.physical_name(field.source_id);
        let text = values.and_then(|values| {
            values
                .get(name)
                .or_else(|| values.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, text)| text))
        });
        let parse = |text: &str| {
            let is_instant = matches!(field.source_type, Primitive::Timestamp { zoned: true, .. });
            let local = is_instant.then(|| parse_clock(text, zone)).flatten();
            local.or_else(|| parse_value(text, &field.source_type)).ok_or_else(|| {
                Error::invalid(format!("its partition value '{text}' for {} is no {}", field.name, field.source_type))
            })
        };
        text.and_then(Option::as_deref).filter(|text| !text.is_empty()).map(parse).transpose()
    };
    columns.spec().fields.iter().map(value).collect()
}

/// The protocol wants a key for each partition column, and the kernel leaves out those whose value is NULL.
pub(super) fn complete(file: &mut FileAction, columns: &Columns) {
    let values = file.partition_values.get_or_insert_default();
    for name in columns.spec().fields.iter().map(|field| columns.physical_name(field.source_id)) {
        if !values.keys().any(|key| key.eq_ignore_ascii_case(name)) {
            values.insert(name.to_owned(), None);
        }
    }
}

pub(super) fn format_value(value: &Value, ty: &Primitive) -> Option<String> {
    Some(match (value, ty) {
        (Value::Bytes(bytes), _) => str::from_utf8(bytes).ok()?.to_owned(),
        (Value::Float(value), _) if value.is_infinite() => format!("{}Infinity", if *value < 0.0 { "-" } else { "" }),
        (Value::Int(micros), Primitive::Timestamp { zoned, .. }) => {
            let form = if *zoned { "%Y-%m-%dT%H:%M:%S%.6fZ" } else { "%Y-%m-%d %H:%M:%S%.6f" };
            DateTime::from_timestamp_micros((*micros).try_into().ok()?)?.format(form).to_string()
        }
        _ => array_value_to_string(&value.to_scalar(ty, UTC).ok()?.to_array().ok()?, 0).ok()?,
    })
}

pub(super) fn encode(partition: &Partition, columns: &Columns) -> Result<Values> {
    let entry = |(field, value): (&PartitionField, &Option<Value>)| {
        let format = |value: &Value| {
            // One that could not be read back would make the whole table unreadable.
            let text = format_value(value, &field.source_type)
                .filter(|text| parse_value(text, &field.source_type).as_ref() == Some(value));
            text.ok_or_else(|| {
                Error::unsupported(format!(
                    "column {} has a value that a Delta partition cannot hold as text",
                    field.name
                ))
            })
        };
        Ok((columns.physical_name(field.source_id).to_owned(), value.as_ref().map(format).transpose()?))
    };
    columns.spec().fields.iter().zip(partition.iter()).map(entry).collect()
}
