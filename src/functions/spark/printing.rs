//! Values as text, as a cast to STRING gives them.

use std::fmt::{Display, LowerExp};

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Float32Type};

use super::interval_text::{Units, print_calendar};
use super::kernel::{
    Bin, Calendar, Clock, Column, Date, Double, Instant, Kind, Micros, Months, Seconds, Str, each_row,
};
use super::lists::{Lists, map_parts};
use super::time::{Zone, date, print_timestamp};
use super::types::{CALENDAR, CLOCK, DAY_TIME, STRING, YEAR_MONTH};
use crate::error::{Error, Result};
use crate::table::arrays::{checked_cast, is_variant_or_geo, printable};

/// As Java's `Double.toString`.
pub(super) fn print_float<F: Display + LowerExp + Into<f64> + Copy>(number: F) -> String {
    let size = number.into().abs();
    let with_point = |digits: &str| if digits.contains('.') { digits.to_owned() } else { format!("{digits}.0") };
    match format!("{number:e}").split_once('e') {
        None => number.to_string().replace("inf", "Infinity"),
        Some(_) if size == 0.0 || (1e-3..1e7).contains(&size) => with_point(&number.to_string()),
        Some((digits, exponent)) => format!("{}E{exponent}", with_point(digits)),
    }
}

/// Decimals as Java's `BigDecimal.toString` gives them, which has an exponent for those under a millionth.
pub(super) fn print_decimals(array: &ArrayRef, scale: i8) -> Result<ArrayRef> {
    let (plain, all) = (Column::<Str>::of(&checked_cast(array, &STRING)?)?, Column::<Seconds>::of(array)?);
    let printed = |row| {
        let value = all.get(row)?;
        let (digits, sign) = (value.unsigned_abs().to_string(), if value < 0 { "-" } else { "" });
        let (exponent, (first, rest)) = (digits.len() as i32 - 1 - i32::from(scale), digits.split_at(1));
        let point = if rest.is_empty() { "" } else { "." };
        if exponent < -6 {
            Some(format!("{sign}{first}{point}{rest}E{exponent}"))
        } else {
            plain.get(row).map(str::to_owned)
        }
    };
    each_row::<Str, _>(array.len(), &STRING, |row| Ok(printed(row)))
}

fn each<K: Kind>(array: &ArrayRef, print: impl Fn(K::Value<'_>) -> Result<String>) -> Result<ArrayRef> {
    let values = Column::<K>::of(array)?;
    each_row::<Str, _>(array.len(), &STRING, |row| values.get(row).map(&print).transpose())
}

/// The array has one of the canonical types.
pub(super) fn print(array: &ArrayRef, units: Units, zone: &Zone) -> Result<ArrayRef> {
    print_as(array, units, zone, false)
}

/// `DataFrame.show` prints bytes in hexadecimal, and a NULL inside a value in capitals.
pub(super) fn print_as(array: &ArrayRef, units: Units, zone: &Zone, is_shown: bool) -> Result<ArrayRef> {
    let inner =
        |values: &ArrayRef| Column::<Str>::of(&print_as(values, Units::all_of(values.data_type()), zone, is_shown)?);
    let shown = |texts: &Column<Str>, row| texts.get(row).unwrap_or(if is_shown { "NULL" } else { "null" }).to_owned();
    let bracketed = |[open, close]: [char; 2], parts: &dyn Fn(usize) -> Vec<String>| {
        each_row::<Str, _>(array.len(), &STRING, |row| {
            Ok(array.is_valid(row).then(|| format!("{open}{}{close}", parts(row).join(", "))))
        })
    };
    match array.data_type() {
        ty if is_variant_or_geo(ty) => checked_cast(&printable(array)?, &STRING),
        DataType::Float32 => {
            let numbers = array.as_primitive::<Float32Type>();
            each_row::<Str, _>(array.len(), &STRING, |row| {
                Ok(numbers.is_valid(row).then(|| print_float(numbers.value(row))))
            })
        }
        DataType::Float64 => each::<Double>(array, |number| Ok(print_float(number))),
        DataType::Binary if is_shown => each::<Bin>(array, |bytes| {
            Ok(format!("[{}]", bytes.iter().map(|byte| format!("{byte:02X}")).collect::<Vec<_>>().join(" ")))
        }),
        DataType::Binary => each::<Bin>(array, |bytes| {
            let cause = "a string cannot hold bytes that are not UTF-8; make_valid_utf8 replaces them";
            String::from_utf8(bytes.to_vec()).map_err(|_| Error::unsupported(cause))
        }),
        DataType::Date32 => each::<Date>(array, |days| Ok(date(days)?.to_string())),
        &CLOCK => each::<Clock>(array, |micros| Zone::utc().clock(micros).map(print_timestamp)),
        DataType::Timestamp(..) => each::<Instant>(array, |micros| zone.clock(micros).map(print_timestamp)),
        &YEAR_MONTH => each::<Months>(array, |months| Ok(units.print(months.into()))),
        &DAY_TIME => each::<Micros>(array, |micros| Ok(units.print(micros))),
        &CALENDAR => each::<Calendar>(array, |span| Ok(print_calendar(span))),
        DataType::List(_) => {
            let lists = Lists::of(array)?;
            let elements = inner(lists.values())?;
            bracketed(['[', ']'], &|row| lists.places(row).map(|place| shown(&elements, place)).collect())
        }
        DataType::Map(..) => {
            let (keys, values) = map_parts(array)?;
            let (key_texts, value_texts) = (inner(keys.values())?, inner(values.values())?);
            let entry = |place| format!("{} -> {}", shown(&key_texts, place), shown(&value_texts, place));
            bracketed(['{', '}'], &|row| keys.places(row).map(entry).collect())
        }
        DataType::Struct(_) => {
            let fields = array.as_struct().columns().iter().map(inner).collect::<Result<Vec<_>>>()?;
            bracketed(['{', '}'], &|row| fields.iter().map(|field| shown(field, row)).collect())
        }
        _ => checked_cast(array, &STRING),
    }
}
