//! What `spark.sql.ansi.enabled = false` changes: which types give way to which, and integers that wrap round.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType::{self, Float32, Float64, Int8, Int16, Int32, Int64};

use super::kernel::{Column, Double, Long, Seconds, Str, each_row};
use super::time::trimmed;
use super::types::{STRING, is_datetime, is_interval};
use crate::error::Result;
use crate::table::arrays::checked_cast;

/// Where it differs from ANSI mode. The types are canonical, and not the same.
pub(super) fn wider(left: &DataType, right: &DataType) -> Option<Option<DataType>> {
    match (left, right) {
        (&STRING, other) | (other, &STRING) if !other.is_null() => {
            Some((other.is_numeric() || is_datetime(other) || is_interval(other)).then_some(STRING))
        }
        (Float32, other) | (other, Float32) if other.is_integer() => Some(Some(Float32)),
        _ => None,
    }
}

/// The type in which a string is compared with another value, or a boolean with a number.
pub(super) fn compared(left: &DataType, right: &DataType) -> Option<DataType> {
    match (left, right) {
        (&STRING, other) | (other, &STRING) if other.is_decimal() => Some(Float64),
        (&STRING, other) | (other, &STRING) if !other.is_null() && !other.is_nested() => Some(other.clone()),
        (DataType::Boolean, other) | (other, DataType::Boolean) if other.is_numeric() => Some(other.clone()),
        _ => None,
    }
}

/// A number or a text as an integer, the way Java converts it. `None` for the other casts.
pub(super) fn to_integer(values: &ArrayRef, to: &DataType) -> Result<Option<ArrayRef>> {
    let narrowed = |number: i64| match to {
        Int8 => i64::from(number as i8),
        Int16 => i64::from(number as i16),
        Int32 => i64::from(number as i32),
        _ => number,
    };
    let longs = match values.data_type() {
        _ if !to.is_integer() => return Ok(None),
        from if from.is_integer() => {
            let all = Column::<Long>::of(&checked_cast(values, &Int64)?)?;
            each_row::<Long, _>(values.len(), &Int64, |row| Ok(all.get(row).map(narrowed)))
        }
        from if from.is_floating() => {
            let all = Column::<Double>::of(&checked_cast(values, &Float64)?)?;
            each_row::<Long, _>(values.len(), &Int64, |row| {
                Ok(all.get(row).map(|own| if *to == Int64 { own as i64 } else { narrowed((own as i32).into()) }))
            })
        }
        DataType::Decimal128(_, scale) => {
            let (all, unit) = (Column::<Seconds>::of(values)?, 10_i128.pow(scale.unsigned_abs().into()));
            each_row::<Long, _>(values.len(), &Int64, |row| Ok(all.get(row).map(|own| narrowed((own / unit) as i64))))
        }
        &STRING => {
            let all = Column::<Str>::of(values)?;
            let read = |text: &str| {
                let (whole, fraction) = trimmed(text).split_once('.').unwrap_or((trimmed(text), ""));
                let number =
                    if ["", "-", "+"].contains(&whole) && text.contains('.') { 0 } else { whole.parse().ok()? };
                (fraction.bytes().all(|digit| digit.is_ascii_digit()) && narrowed(number) == number).then_some(number)
            };
            each_row::<Long, _>(values.len(), &Int64, |row| Ok(all.get(row).and_then(read)))
        }
        _ => return Ok(None),
    };
    checked_cast(&longs?, to).map(Some)
}
