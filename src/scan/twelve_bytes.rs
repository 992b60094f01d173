//! Parquet's two types of twelve bytes, INT96 and INTERVAL. We decode them ourselves, because the Parquet crate drops
//! an interval's months, and either a timestamp's nanoseconds or its years outside 1677 to 2262.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, IntervalMonthDayNanoArray};
use datafusion::arrow::datatypes::{DataType, IntervalMonthDayNano, TimeUnit};
use datafusion::parquet::basic::{ConvertedType, Type as Physical};
use datafusion::parquet::schema::types::{ColumnDescriptor, Type as ParquetType, TypePtr};

use crate::error::{Error, Result};
use crate::table::arrays::{checked_cast, wrong_shape};

const JULIAN_DAY_OF_1970: i128 = 2_440_588;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum TwelveBytes {
    Int96,
    Interval,
}

impl TwelveBytes {
    pub fn of(column: &ColumnDescriptor) -> Option<Self> {
        match (column.physical_type(), column.converted_type()) {
            (Physical::INT96, _) => Some(Self::Int96),
            (Physical::FIXED_LEN_BYTE_ARRAY, ConvertedType::INTERVAL) => Some(Self::Interval),
            _ => None,
        }
    }
}

/// The schema with those types as plain bytes, which are encoded in the same way.
pub(super) fn as_bytes(ty: &TypePtr) -> Result<TypePtr> {
    let info = ty.get_basic_info();
    Ok(match &**ty {
        ParquetType::GroupType { fields, .. } => Arc::new(ParquetType::GroupType {
            basic_info: info.clone(),
            fields: fields.iter().map(as_bytes).collect::<Result<_>>()?,
        }),
        _ if ty.get_physical_type() == Physical::INT96 || info.converted_type() == ConvertedType::INTERVAL => {
            let bytes =
                ParquetType::primitive_type_builder(info.name(), Physical::FIXED_LEN_BYTE_ARRAY).with_length(12);
            Arc::new(bytes.with_repetition(info.repetition()).with_id(info.has_id().then(|| info.id())).build()?)
        }
        _ => Arc::clone(ty),
    })
}

fn values(array: &ArrayRef) -> Result<impl Iterator<Item = Option<[u32; 3]>>> {
    let bytes = array.as_fixed_size_binary_opt().filter(|bytes| bytes.value_length() == 12);
    let words = |value: &[u8]| std::array::from_fn(|index| u32::from_le_bytes(value.as_chunks().0[index]));
    Ok(bytes.ok_or_else(|| wrong_shape(array, "value of twelve bytes"))?.iter().map(move |value| value.map(words)))
}

fn nanoseconds([low, high, day]: [u32; 3]) -> i128 {
    let of_day = (i64::from(high.cast_signed()) << 32) | i64::from(low);
    (i128::from(day.cast_signed()) - JULIAN_DAY_OF_1970) * 86_400_000_000_000 + i128::from(of_day)
}

pub(super) fn has_nanoseconds(int96: &ArrayRef) -> Result<bool> {
    Ok(values(int96)?.flatten().any(|value| nanoseconds(value) % 1000 != 0))
}

/// `to` is a timestamp in microseconds or nanoseconds. Unless `is_exact`, microseconds are cut off as Spark does it.
pub(super) fn timestamps(int96: &ArrayRef, to: &DataType, is_exact: bool) -> Result<ArrayRef> {
    let convert = |value| match (nanoseconds(value), to) {
        (nanos, DataType::Timestamp(TimeUnit::Nanosecond, _)) => i64::try_from(nanos)
            .map_err(|_| Error::invalid("a timestamp lies outside 1677 to 2262, the years that TIMESTAMP(9) holds")),
        (nanos, _) if is_exact && nanos % 1000 != 0 => Err(Error::invalid(
            "a timestamp has nanoseconds, and the first rows had none; pass columns => {'name': 'TIMESTAMP(9)'} to \
             read_parquet",
        )),
        // Spark lets the count wrap round as it writes the farthest years, and as it reads them.
        (nanos, _) => Ok(nanos.div_euclid(1000) as i64),
    };
    let counts: Int64Array = values(int96)?.map(|value| value.map(convert).transpose()).collect::<Result<_>>()?;
    checked_cast(&counts, to)
}

pub(super) fn intervals(array: &ArrayRef) -> Result<ArrayRef> {
    let convert = |words: [u32; 3]| {
        let [months, days, millis] = words.map(u32::cast_signed);
        IntervalMonthDayNano::new(months, days, i64::from(millis) * 1_000_000)
    };
    Ok(Arc::new(values(array)?.map(|value| value.map(convert)).collect::<IntervalMonthDayNanoArray>()))
}
