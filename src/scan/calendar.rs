//! Old dates in files that Spark wrote by the Julian calendar.
//!
//! Before version 3, and since then in its legacy mode, Spark counts days before 15 October 1582 by the Julian calendar,
//! where Parquet counts by the Gregorian one. Read as it is stored, 0001-01-01 would become 0000-12-30.

use std::sync::Arc;

use chrono::NaiveDate;
use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Date32Type, Int64Type, TimeUnit};
use datafusion::parquet::file::metadata::FileMetaData;

use crate::error::{Error, Result};
use crate::table::arrays::checked_cast;
use crate::table::{Primitive, Value};

const FIRST_GREGORIAN_DAY: i32 = -141_427;
/// Before 1900, Spark's two calendars also differ in the offsets of time zones.
const FIRST_DAY_OF_1900: i32 = -25_567;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Calendar {
    is_julian: bool,
    /// Spark has another setting for the timestamps that it stores as INT96.
    is_julian_in_int96: bool,
    is_utc: bool,
}

impl Calendar {
    pub fn of(file: &FileMetaData) -> Self {
        let pairs = || file.key_value_metadata().into_iter().flatten();
        let find = |name: &str| pairs().find(|pair| pair.key.strip_prefix("org.apache.spark.") == Some(name));
        let text = |name| find(name).and_then(|pair| pair.value.as_deref());
        let is_before = |version: &str| text("version").is_some_and(|own| own.len() < 8 && own < version);
        Self {
            is_julian: find("legacyDateTime").is_some() || is_before("3.0.0"),
            is_julian_in_int96: find("legacyINT96").is_some() || is_before("3.1.0"),
            is_utc: text("timeZone").is_some_and(|zone| ["UTC", "Etc/UTC", "GMT", "Z", "+00:00"].contains(&zone)),
        }
    }

    /// Whether a column that is stored in this way may hold Julian days.
    pub fn affects(self, stored: &DataType, is_int96: bool) -> bool {
        match stored {
            _ if is_int96 => self.is_julian_in_int96,
            DataType::Date32 | DataType::Timestamp(_, Some(_)) => self.is_julian,
            _ => false,
        }
    }

    /// Whether the two calendars agree on all values from `lower` on.
    pub fn is_modern(lower: &Value, ty: &Primitive) -> bool {
        let first = match ty {
            Primitive::Timestamp { nanos, .. } => {
                i128::from(FIRST_DAY_OF_1900) * 86_400 * if *nanos { 1_000_000_000 } else { 1_000_000 }
            }
            _ => FIRST_GREGORIAN_DAY.into(),
        };
        *lower >= Value::Int(first)
    }

    /// Gives each value the day that has its year, month and day in the Gregorian calendar.
    pub fn rebase(self, array: &ArrayRef) -> Result<ArrayRef> {
        let per_day: i64 = match array.data_type() {
            DataType::Date32 => {
                return Ok(Arc::new(array.as_primitive::<Date32Type>().unary::<_, Date32Type>(gregorian_day)));
            }
            DataType::Timestamp(TimeUnit::Millisecond, _) => 86_400_000,
            DataType::Timestamp(TimeUnit::Microsecond, _) => 86_400_000_000,
            _ => return Ok(Arc::clone(array)),
        };
        let rebase = |time: i64| match i32::try_from(time.div_euclid(per_day)) {
            Ok(FIRST_DAY_OF_1900..) => Ok(time),
            Ok(day) if self.is_utc => Ok(time.saturating_add(i64::from(gregorian_day(day) - day) * per_day)),
            _ => Err(Error::unsupported(
                "it has a timestamp from before 1900 in Spark's legacy calendar and a zone other than UTC; rewrite it \
                 with Spark 3 or later",
            )),
        };
        let times = checked_cast(array, &DataType::Int64)?;
        checked_cast(&times.as_primitive::<Int64Type>().try_unary::<_, Int64Type, _>(rebase)?, array.data_type())
    }
}

fn gregorian_day(day: i32) -> i32 {
    if day >= FIRST_GREGORIAN_DAY {
        return day;
    }
    // Counted from 1 March of the year -4800, so that a leap day ends its year.
    let days = i64::from(day) + 2_472_670;
    let years = (4 * days + 3).div_euclid(1461);
    let day_of_year = days - (1461 * years).div_euclid(4);
    let months = (5 * day_of_year + 2) / 153;
    let (year, month) = (years - 4800 + months / 10, months + 3 - 12 * (months / 10));
    let first = NaiveDate::from_ymd_opt(year as i32, month as u32, 1);
    first.map_or(day, |first| Date32Type::from_naive_date(first) + (day_of_year - (153 * months + 2) / 5) as i32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_julian_day_keeps_its_date() {
        let day = |year, month, day| Date32Type::from_naive_date(NaiveDate::from_ymd_opt(year, month, day).unwrap());
        assert_eq!(gregorian_day(-719_164), day(1, 1, 1));
        assert_eq!(gregorian_day(-141_428), day(1582, 10, 4));
        assert_eq!(gregorian_day(-141_427), day(1582, 10, 15));
    }
}
