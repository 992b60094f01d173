//! Single values: the binary form of bounds, and the JSON form of defaults.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, ListArray, MapArray, StructArray, new_empty_array};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::ScalarValue;

use super::Json;
use crate::table::value::{decimal_from_bytes, decimal_to_bytes};
use crate::table::{Field, Primitive, Type, UTC, Value};

/// A bound of a column that has type `ty` now. A 4-byte bound is from before a promotion.
/// `None` if it cannot be decoded, which leaves the column unbounded.
pub(crate) fn from_bytes(bytes: &[u8], ty: &Primitive) -> Option<Value> {
    let int = || bytes.try_into().ok().map(|bytes| i128::from(i32::from_le_bytes(bytes)));
    let long = || bytes.try_into().ok().map(|bytes| i128::from(i64::from_le_bytes(bytes)));
    let float = || bytes.try_into().ok().map(|bytes| f64::from(f32::from_le_bytes(bytes)));
    Some(match ty {
        Primitive::Boolean => Value::Int((<[u8; 1]>::try_from(bytes).ok()? != [0]).into()),
        Primitive::Int | Primitive::Long | Primitive::Date => Value::Int(long().or_else(int)?),
        Primitive::Time => Value::Int(long()?),
        Primitive::Timestamp { nanos, .. } => {
            let units_per_day = if *nanos { 86_400_000_000_000 } else { 86_400_000_000 };
            Value::Int(long().or_else(|| Some(int()? * units_per_day))?)
        }
        Primitive::Float | Primitive::Double => {
            Value::Float(bytes.try_into().ok().map(f64::from_le_bytes).or_else(float)?)
        }
        Primitive::Decimal { .. } => Value::Int(decimal_from_bytes(bytes)?),
        Primitive::String => Value::bytes(str::from_utf8(bytes).ok()?),
        Primitive::Uuid | Primitive::Fixed(_) | Primitive::Binary => Value::bytes(bytes),
        Primitive::Coordinate(axis) => Value::Float(f64::from_le_bytes(*bytes.get(axis * 8..)?.first_chunk()?)),
        Primitive::Variant
        | Primitive::Geo(_)
        | Primitive::Unknown
        | Primitive::Arrow(_)
        | Primitive::Unsupported(_) => return None,
    })
}

/// Like [`from_bytes`], for pruning. Java finds UUID bounds by signed comparison, against the
/// specification, so they prove nothing.
pub(crate) fn trusted_bound(bytes: &[u8], ty: &Primitive) -> Option<Value> {
    from_bytes(bytes, ty).filter(|_| *ty != Primitive::Uuid)
}

pub(crate) fn to_bytes(value: &Value, ty: &Primitive) -> Vec<u8> {
    match (value, ty) {
        (Value::Int(value), Primitive::Boolean) => vec![*value as u8],
        (Value::Int(value), Primitive::Int | Primitive::Date) => (*value as i32).to_le_bytes().into(),
        (Value::Int(value), Primitive::Decimal { .. }) => decimal_to_bytes(*value),
        (Value::Int(value), _) => (*value as i64).to_le_bytes().into(),
        (Value::Float(value), Primitive::Float) => (*value as f32).to_le_bytes().into(),
        (Value::Float(value), _) => value.to_le_bytes().into(),
        (Value::Bytes(bytes), _) => bytes.to_vec(),
    }
}

/// `None` for a value that JSON has no form for.
pub(crate) fn to_json(value: &ScalarValue, ty: &Primitive) -> Option<Json> {
    Some(match (Value::from_scalar(value)?, ty) {
        (Value::Int(value), Primitive::Boolean) => (value != 0).into(),
        (Value::Int(value), Primitive::Int | Primitive::Long) => i64::try_from(value).ok()?.into(),
        (Value::Float(value), _) => serde_json::Number::from_f64(value)?.into(),
        (Value::Bytes(bytes), Primitive::Fixed(_) | Primitive::Binary) => {
            bytes.iter().map(|byte| format!("{byte:02X}")).collect::<String>().into()
        }
        (instant @ Value::Int(_), Primitive::Timestamp { nanos, zoned: true }) => {
            let zoneless = Primitive::Timestamp { nanos: *nanos, zoned: false };
            format!("{}+00:00", to_json(&instant.to_scalar(&zoneless, UTC).ok()?, &zoneless)?.as_str()?).into()
        }
        _ => array_value_to_string(&value.to_array().ok()?, 0).ok()?.into(),
    })
}

/// A default value, in the Arrow type of `ty`. A struct's fields that `json` leaves out take
/// the default that `default_of` gives.
pub(crate) fn from_json(json: &Json, ty: &Type, default_of: fn(&Field) -> &Option<ScalarValue>) -> Option<ScalarValue> {
    let data_type = ty.to_arrow(UTC);
    let array_of = |items: &Json, field: &Field| -> Option<ArrayRef> {
        let items: Vec<_> =
            items.as_array()?.iter().map(|item| from_json(item, &field.ty, default_of)).collect::<Option<_>>()?;
        if items.is_empty() {
            Some(new_empty_array(&field.ty.to_arrow(UTC)))
        } else {
            ScalarValue::iter_to_array(items).ok()
        }
    };
    Some(match (ty, data_type) {
        (_, data_type) if json.is_null() => ScalarValue::try_new_null(&data_type).ok()?,
        (Type::Primitive(ty @ (Primitive::Fixed(_) | Primitive::Binary)), _) => {
            let hex = json.as_str()?;
            let byte = |at: usize| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok();
            Value::bytes((0..hex.len()).step_by(2).map(byte).collect::<Option<Vec<_>>>()?).to_scalar(ty, UTC).ok()?
        }
        (Type::Primitive(Primitive::Decimal { precision, scale }), _) => {
            let unscaled = datafusion::arrow::compute::kernels::cast_utils::parse_decimal::<
                datafusion::arrow::datatypes::Decimal128Type,
            >;
            ScalarValue::Decimal128(
                Some(unscaled(json.as_str()?, *precision, scale.cast_signed()).ok()?),
                *precision,
                scale.cast_signed(),
            )
        }
        (Type::Primitive(_), data_type) => {
            ScalarValue::try_from_string(json.as_str().map_or_else(|| json.to_string(), str::to_owned), &data_type)
                .ok()?
        }
        (Type::Struct(fields), DataType::Struct(arrow_fields)) => {
            let value = |field: &Field| match (json.get(field.id.to_string()), default_of(field)) {
                (None, Some(default)) => default.to_array().ok(),
                (given, _) => from_json(given.unwrap_or(&Json::Null), &field.ty, default_of)?.to_array().ok(),
            };
            ScalarValue::Struct(Arc::new(
                StructArray::try_new(arrow_fields, fields.iter().map(value).collect::<Option<_>>()?, None).ok()?,
            ))
        }
        (Type::List(element), DataType::List(field)) => {
            let values = array_of(json, element)?;
            ScalarValue::List(Arc::new(
                ListArray::try_new(field, OffsetBuffer::from_lengths([values.len()]), values, None).ok()?,
            ))
        }
        (Type::Map(entry), DataType::Map(field, _)) => {
            let DataType::Struct(fields) = field.data_type().clone() else { return None };
            let (keys, values) = (array_of(json.get("keys")?, &entry[0])?, array_of(json.get("values")?, &entry[1])?);
            let offsets = OffsetBuffer::from_lengths([keys.len()]);
            let entries = StructArray::try_new(fields, vec![keys, values], None).ok()?;
            ScalarValue::Map(Arc::new(MapArray::try_new(field, offsets, entries, None, false).ok()?))
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_from_before_a_promotion_is_decoded_by_its_length() {
        assert_eq!(from_bytes(&(-7_i32).to_le_bytes(), &Primitive::Long), Some(Value::Int(-7)));
        assert_eq!(from_bytes(&3.5_f32.to_le_bytes(), &Primitive::Double), Some(Value::Float(3.5)));
        let timestamp = Primitive::Timestamp { nanos: false, zoned: false };
        assert_eq!(from_bytes(&(-2_i32).to_le_bytes(), &timestamp), Some(Value::Int(-2 * 86_400_000_000)));
    }

    #[test]
    fn int_and_date_bounds_take_four_bytes() {
        assert_eq!(to_bytes(&Value::Int(-2), &Primitive::Int), [0xFE, 0xFF, 0xFF, 0xFF]);
        assert_eq!(to_bytes(&Value::Int(258), &Primitive::Date), [2, 1, 0, 0]);
    }

    #[test]
    fn an_undecodable_bound_is_ignored() {
        assert_eq!(from_bytes(&"東".as_bytes()[..2], &Primitive::String), None);
        assert_eq!(from_bytes(&[1, 2, 3], &Primitive::Long), None);
        assert_eq!(from_bytes(&[], &Primitive::Decimal { precision: 5, scale: 0 }), None);
    }
}
