//! One non-null value of a primitive type, as partitions, bounds and filters hold it.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, TimeUnit};
use datafusion::arrow::datatypes::{Date32Type, Int32Type, Int64Type, Time64MicrosecondType};
use datafusion::arrow::datatypes::{TimestampMicrosecondType, TimestampNanosecondType};
use datafusion::common::ScalarValue;
use serde::{Deserialize, Serialize};

use super::schema::Primitive;
use crate::error::{Error, Result};

/// The field's type gives a value its meaning, so widening a type changes no value.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Value {
    /// Booleans as 0 or 1, integers, unscaled decimals, and dates and times in their own unit.
    Int(i128),
    Float(#[serde(with = "float_bits")] f64),
    /// Strings as UTF-8, UUIDs as 16 bytes, and binaries.
    Bytes(Arc<[u8]>),
}

impl Value {
    pub fn bytes(bytes: impl AsRef<[u8]>) -> Self {
        Self::Bytes(bytes.as_ref().into())
    }

    pub fn is_nan(&self) -> bool {
        matches!(self, Self::Float(value) if value.is_nan())
    }

    /// Compares as SQL does. It differs from `Ord`, which tells partitions apart, in that -0 = 0.
    pub fn sql_cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Float(a), Self::Float(b)) if a == b => Ordering::Equal,
            _ => self.cmp(other),
        }
    }

    /// The value in one row of an array; `None` for null, and for a type that no table has.
    pub fn at(array: &dyn Array, row: usize) -> Option<Self> {
        if array.is_null(row) {
            return None;
        }
        let int = |value: i64| Self::Int(value.into());
        Some(match array.data_type() {
            DataType::Boolean => int(array.as_boolean().value(row).into()),
            DataType::Int32 => int(array.as_primitive::<Int32Type>().value(row).into()),
            DataType::Date32 => int(array.as_primitive::<Date32Type>().value(row).into()),
            DataType::Int64 => int(array.as_primitive::<Int64Type>().value(row)),
            DataType::Time64(TimeUnit::Microsecond) => int(array.as_primitive::<Time64MicrosecondType>().value(row)),
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                int(array.as_primitive::<TimestampMicrosecondType>().value(row))
            }
            DataType::Timestamp(TimeUnit::Nanosecond, _) => {
                int(array.as_primitive::<TimestampNanosecondType>().value(row))
            }
            DataType::Decimal128(..) => Self::Int(array.as_primitive::<Decimal128Type>().value(row)),
            DataType::Float32 => Self::Float(array.as_primitive::<Float32Type>().value(row).into()),
            DataType::Float64 => Self::Float(array.as_primitive::<Float64Type>().value(row)),
            DataType::Utf8 => Self::bytes(array.as_string::<i32>().value(row)),
            DataType::LargeUtf8 => Self::bytes(array.as_string::<i64>().value(row)),
            DataType::Utf8View => Self::bytes(array.as_string_view().value(row)),
            DataType::Binary => Self::bytes(array.as_binary::<i32>().value(row)),
            DataType::BinaryView => Self::bytes(array.as_binary_view().value(row)),
            DataType::FixedSizeBinary(_) => Self::bytes(array.as_fixed_size_binary().value(row)),
            _ => return None,
        })
    }

    pub fn from_scalar(scalar: &ScalarValue) -> Option<Self> {
        Self::at(&scalar.to_array().ok()?, 0)
    }

    /// The value as queries see it, in the Arrow type of `ty`.
    pub fn to_scalar(&self, ty: &Primitive, zone: &str) -> Result<ScalarValue> {
        let convert = || {
            Some(match (self, ty) {
                (Self::Int(v), Primitive::Boolean) => ScalarValue::Boolean(Some(*v != 0)),
                (Self::Int(v), Primitive::Int) => ScalarValue::Int32(Some((*v).try_into().ok()?)),
                (Self::Int(v), Primitive::Long) => ScalarValue::Int64(Some((*v).try_into().ok()?)),
                (Self::Int(v), Primitive::Date) => ScalarValue::Date32(Some((*v).try_into().ok()?)),
                (Self::Int(v), Primitive::Time) => ScalarValue::Time64Microsecond(Some((*v).try_into().ok()?)),
                (Self::Int(v), Primitive::Timestamp { nanos, zoned }) => {
                    let make =
                        if *nanos { ScalarValue::TimestampNanosecond } else { ScalarValue::TimestampMicrosecond };
                    make(Some((*v).try_into().ok()?), zoned.then(|| zone.into()))
                }
                (Self::Int(v), Primitive::Decimal { precision, scale }) => {
                    ScalarValue::Decimal128(Some(*v), *precision, scale.cast_signed())
                }
                (Self::Float(v), Primitive::Float) => ScalarValue::Float32(Some(positive_nan(*v) as f32)),
                (Self::Float(v), Primitive::Double) => ScalarValue::Float64(Some(positive_nan(*v))),
                (Self::Bytes(v), Primitive::String) => ScalarValue::Utf8View(Some(str::from_utf8(v).ok()?.to_owned())),
                (Self::Bytes(v), Primitive::Uuid) => {
                    ScalarValue::Utf8View(Some(uuid::Uuid::from_slice(v).ok()?.to_string()))
                }
                (Self::Bytes(v), Primitive::Fixed(length)) if v.len() == *length as usize => {
                    ScalarValue::FixedSizeBinary(*length, Some(v.to_vec()))
                }
                (Self::Bytes(v), Primitive::Binary) => ScalarValue::Binary(Some(v.to_vec())),
                _ => return None,
            })
        };
        convert().ok_or_else(|| Error::invalid(format!("a stored value is not of the type {ty}")))
    }
}

/// A value that may be null, as queries see it.
pub(crate) fn nullable_scalar(value: Option<&Value>, ty: &Primitive, zone: &str) -> Result<ScalarValue> {
    match value {
        Some(value) => value.to_scalar(ty, zone),
        None => Ok(ScalarValue::try_new_null(&ty.to_arrow(zone))?),
    }
}

/// An unscaled decimal as the fewest big-endian two's-complement bytes.
pub(crate) fn decimal_to_bytes(value: i128) -> Vec<u8> {
    let sign_bits = if value < 0 { value.leading_ones() } else { value.leading_zeros() };
    value.to_be_bytes()[(sign_bits as usize - 1) / 8..].to_vec()
}

pub(crate) fn decimal_from_bytes(bytes: &[u8]) -> Option<i128> {
    let mut wide = [if *bytes.first()? >= 0x80 { 0xFF } else { 0 }; 16];
    wide[16_usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
    Some(i128::from_be_bytes(wide))
}

/// The bytes that any decimal of this precision fits in.
pub(crate) fn decimal_width(precision: u8) -> usize {
    decimal_to_bytes(10_i128.saturating_pow(precision.into()) - 1).len()
}

fn positive_nan(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value }
}

impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => a.cmp(b),
            (Self::Float(a), Self::Float(b)) => positive_nan(*a).total_cmp(&positive_nan(*b)),
            (Self::Bytes(a), Self::Bytes(b)) => a.cmp(b),
            (Self::Int(_), _) | (_, Self::Bytes(_)) => Ordering::Less,
            (Self::Bytes(_), _) | (_, Self::Int(_)) => Ordering::Greater,
        }
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Int(value) => value.hash(state),
            Self::Float(value) => positive_nan(*value).to_bits().hash(state),
            Self::Bytes(value) => value.hash(state),
        }
    }
}

/// JSON has no NaN or infinity.
mod float_bits {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(value.to_bits())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
        u64::deserialize(deserializer).map(f64::from_bits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_take_the_fewest_signed_bytes() {
        for (value, bytes) in
            [(0, &[0][..]), (-1, &[0xFF]), (127, &[0x7F]), (128, &[0, 0x80]), (-128, &[0x80]), (-129, &[0xFF, 0x7F])]
        {
            assert_eq!(decimal_to_bytes(value), bytes);
            assert_eq!(decimal_from_bytes(bytes), Some(value));
        }
        assert_eq!([1, 9, 10, 18, 19, 38].map(decimal_width), [1, 4, 5, 8, 9, 16]);
    }
}
