//! CAST and TRY_CAST.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Float32Array, StructArray, new_null_array};
use datafusion::arrow::compute::kernels::cmp::neq;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Operator, cast};

use super::call::{Call, Context, Typed};
use super::interval_text::{Parts, Units};
use super::kernel::{Bool, Calendar, Clock, Column, Date, Double, Instant, Kind, Long, Micros, Months, Put, Str};
use super::kernel::{each_row, null_where_failing};
use super::lists::{Lists, map_from, map_parts};
use super::printing::{print, print_decimals};
use super::time::{SECOND, Zone, date, days, fitting, midnight, overflow, parse_date, parse_timestamp, trimmed};
use super::types::{CALENDAR, CLOCK, DAY_TIME, STRING, YEAR_MONTH, digits, element_of, entry_of, fields_of};
use super::types::{canonical, is_datetime, is_interval, name_of};
use crate::error::{Error, ErrorClass, Result, excerpt};
use crate::functions::convert;
use crate::functions::decimal::decimal_arithmetic;
use crate::table::arrays::{checked_cast, is_variant_or_geo, masked_by};
use crate::table::casts::exact_cast;

fn is_instant(ty: &DataType) -> bool {
    matches!(ty, DataType::Timestamp(_, Some(_)))
}

/// Of canonical types, in ANSI mode.
fn can_cast(from: &DataType, to: &DataType) -> bool {
    let is_number = |ty: &DataType| ty.is_numeric() || *ty == DataType::Boolean;
    match () {
        () if from == to || from.is_null() || to.is_string() => true,
        () if let Some((from, to)) = element_of(from).zip(element_of(to)) => can_cast(from, to),
        () if let Some(((k1, v1), (k2, v2))) = entry_of(from).zip(entry_of(to)) => can_cast(k1, k2) && can_cast(v1, v2),
        () if let Some((from, to)) = fields_of(from).zip(fields_of(to)) => {
            from.len() == to.len() && from.iter().zip(to).all(|(from, to)| can_cast(from.data_type(), to.data_type()))
        }
        () if from.is_string() => !to.is_nested() && !to.is_null(),
        () => [(from, to), (to, from)].into_iter().any(|(one, other)| {
            (is_number(one) && is_number(other))
                || (is_datetime(one) && is_datetime(other))
                || (one.is_numeric() && is_instant(other))
                || (digits(one).is_some() && is_interval(other))
        }),
    }
}

/// Whether DataFusion's cast gives Spark's answer for every value, and never fails. Its optimizer can then see through it.
fn only_widens(from: &DataType, to: &DataType) -> bool {
    match digits(from).zip(digits(to)) {
        Some(((p1, s1), (p2, s2))) => s2 >= s1 && p2 - s2 >= p1 - s1 && (from.is_integer() || to.is_decimal()),
        None => (from.is_integer() || from.is_floating()) && to.is_floating(),
    }
}

impl Context<'_> {
    pub(super) fn cast(&self, value: Typed, to: &DataType) -> Result<Typed> {
        self.cast_to(value, to, None, false)
    }

    /// To a type as SQL spells it.
    pub fn cast_as(&self, value: Typed, to: &str, is_lenient: bool) -> Result<Typed> {
        let (to, units) = self.parse_type(to)?;
        self.cast_to(value, &to, units, is_lenient)
    }

    pub fn cast_like(&self, value: Typed, like: &Typed) -> Result<Typed> {
        self.cast_to(value, &like.ty, like.units, false)
    }

    pub(super) fn cast_to(&self, value: Typed, to: &DataType, units: Option<Units>, is_lenient: bool) -> Result<Typed> {
        let (from, to_units) = (self.canonical(&value.ty), units.unwrap_or(Units::all_of(to)));
        if value.ty == *to
            && !matches!(value.expr, datafusion::logical_expr::Expr::Placeholder(_))
            && (!is_interval(to) || value.units() == to_units)
        {
            return Ok(value);
        }
        if is_variant_or_geo(&from) || is_variant_or_geo(to) {
            return Ok(Typed::new(convert(value.expr, to.clone(), is_lenient), to.clone()));
        }
        if !can_cast(&from, &self.canonical(to)) {
            let cause =
                format!("a value of type {} cannot be cast to {}", name_of(&from, value.units), name_of(to, units));
            return Err(Error::of(ErrorClass::TypeMismatch, cause));
        }
        if from.is_null() && value.expr.as_literal().is_some() && to_units == Units::all_of(to) {
            return Ok(Typed::scalar(ScalarValue::try_new_null(to)?));
        }
        if only_widens(&from, to) || (from == *to && !to.is_nested() && !is_interval(to)) {
            return Ok(Typed::new(cast(value.expr, to.clone()), to.clone()));
        }
        let (wraps, ty) = (self.is_legacy && !is_lenient, to.clone());
        let conversion = Conversion {
            from_units: value.units,
            to_units: units,
            zone: self.zone.clone(),
            is_lenient: is_lenient || wraps,
            wraps,
        };
        let mut call = Call::new("cast", vec![value], self);
        call.constants += &is_lenient.to_string();
        let converted = call.kernel(call.args.clone(), to.clone(), move |args| {
            // A parameter has had no type until now.
            let array = args.array(0)?;
            let from = canonical(array.data_type(), &conversion.zone.name);
            let array = if *array.data_type() == from { array } else { exact_cast(&array, &from, false)? };
            conversion.convert(&array, &canonical(&ty, &conversion.zone.name))
        });
        Ok(match (call.ty(0).clone(), to) {
            (DataType::Timestamp(TimeUnit::Microsecond, own), DataType::Date32) => {
                let zone = own.as_ref().map_or_else(Zone::utc, |_| self.zone.clone());
                let start = move |day| {
                    Some(ScalarValue::TimestampMicrosecond(Some(zone.instant(midnight(date(day).ok()?))), own.clone()))
                };
                converted.with_preimage(move |day| match day {
                    ScalarValue::Date32(Some(day)) => Some([start(*day)?, start(day.checked_add(1)?)?]),
                    _ => None,
                })
            }
            _ if is_interval(to) => converted.in_units(to_units),
            _ => converted,
        })
    }
}

#[derive(Clone)]
pub(super) struct Conversion {
    from_units: Option<Units>,
    to_units: Option<Units>,
    zone: Zone,
    is_lenient: bool,
    /// Whether an integer that is too large loses its high bits.
    wraps: bool,
}

fn each<A: Kind, B: Kind, T: Put<B>>(
    array: &ArrayRef,
    to: &DataType,
    convert: impl Fn(A::Value<'_>) -> Result<T>,
) -> Result<ArrayRef> {
    let values = Column::<A>::of(array)?;
    each_row::<B, _>(array.len(), to, |row| values.get(row).map(&convert).transpose())
}

impl Conversion {
    pub fn lenient(zone: &Zone) -> Self {
        Self { from_units: None, to_units: None, zone: zone.clone(), is_lenient: true, wraps: false }
    }

    /// Between canonical types.
    pub fn convert(&self, array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        let inner = |values: &ArrayRef, to: &DataType| {
            Self { from_units: None, to_units: None, ..self.clone() }.convert(values, to)
        };
        match array.data_type() {
            DataType::Null => Ok(new_null_array(to, array.len())),
            from if from == to && !is_interval(to) => Ok(Arc::clone(array)),
            DataType::Decimal128(_, scale) if to.is_string() && self.wraps => print_decimals(array, *scale),
            _ if to.is_string() => {
                print(array, self.from_units.unwrap_or(Units::all_of(array.data_type())), &self.zone)
            }
            _ if self.wraps
                && let Some(integers) = super::legacy::to_integer(array, to)? =>
            {
                Ok(integers)
            }
            _ if let Some(element) = element_of(to) => {
                let lists = Lists::of(array)?.compact()?;
                lists.with_values(inner(lists.values(), element)?)
            }
            _ if let Some((key, value)) = entry_of(to) => {
                let (keys, values) = map_parts(array)?;
                let (keys, values) = (keys.compact()?, values.compact()?);
                map_from(
                    &keys.with_values(inner(keys.values(), key)?)?,
                    &values.with_values(inner(values.values(), value)?)?,
                )
            }
            _ if let Some((fields, own)) = fields_of(to).zip(array.as_struct_opt()) => {
                let columns = own
                    .columns()
                    .iter()
                    .zip(fields)
                    .map(|(column, field)| inner(&masked_by(own, column)?, field.data_type()));
                Ok(Arc::new(StructArray::try_new_with_length(
                    fields.clone(),
                    columns.collect::<Result<_>>()?,
                    own.nulls().cloned(),
                    own.len(),
                )?))
            }
            _ if self.is_lenient => {
                null_where_failing(0, array.len(), to, &|start, rows| self.plain(&array.slice(start, rows), to))
            }
            _ => self.plain(array, to),
        }
    }

    fn plain(&self, array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        use DataType::*;
        let (zone, utc, from) = (&self.zone, &Zone::utc(), array.data_type());
        let (from_units, to_units) =
            (self.from_units.unwrap_or(Units::all_of(from)), self.to_units.unwrap_or(Units::all_of(to)));
        let number = |array: &ArrayRef, to: &DataType| {
            let cause = || format!("a value of type {} does not fit {}", name_of(from, None), name_of(to, None));
            exact_cast(array, to, false).map_err(|_| Error::of(ErrorClass::CastOverflow, cause()))
        };
        let interval = |counts: &ArrayRef| match *to {
            YEAR_MONTH => each::<Long, Months, _>(counts, to, |months| fitting::<i32, _>(to_units.truncate(months))),
            _ => each::<Long, Micros, _>(counts, to, |micros| Ok(to_units.truncate(micros))),
        };
        // The product of exact numbers and a whole one, or their quotient.
        let scaled = |numbers: &ArrayRef, op, by: i64, ty: &DataType| -> Result<ArrayRef> {
            let numbers = if numbers.data_type().is_decimal() {
                Arc::clone(numbers)
            } else {
                checked_cast(numbers, &Decimal128(20, 0))?
            };
            Ok(decimal_arithmetic(op, &numbers, &ScalarValue::Decimal128(Some(by.into()), 20, 0).to_scalar()?, ty)?)
        };
        match (from, to) {
            (&STRING, _) => self.parse(array, to),
            (Date32, Timestamp(_, own)) => each::<Date, Instant, _>(array, to, |day| {
                Ok(own.as_ref().map_or(utc, |_| zone).instant(midnight(date(day)?)))
            }),
            (Timestamp(_, own), Date32) => each::<Instant, Date, _>(array, to, |micros| {
                Ok(days(own.as_ref().map_or(utc, |_| zone).clock(micros)?.date()))
            }),
            (&CLOCK, Timestamp(..)) => {
                each::<Clock, Instant, _>(array, to, |micros| Ok(zone.instant(utc.clock(micros)?)))
            }
            (Timestamp(..), &CLOCK) => {
                each::<Instant, Clock, _>(array, to, |micros| Ok(utc.instant(zone.clock(micros)?)))
            }
            (Timestamp(..), _) if to.is_integer() => {
                number(&each::<Instant, Long, _>(array, &Int64, |micros| Ok(micros.div_euclid(SECOND)))?, to)
            }
            (Timestamp(..), _) => {
                number(&each::<Instant, Double, _>(array, &Float64, |micros| Ok(micros as f64 / 1e6))?, to)
            }
            (Float32 | Float64, Timestamp(..)) => {
                each::<Double, Instant, _>(&checked_cast(array, &Float64)?, to, |seconds| {
                    Some((seconds * 1e6) as i64).filter(|_| (seconds * 1e6).abs() < 2_f64.powi(63)).ok_or_else(overflow)
                })
            }
            (_, Timestamp(..)) => {
                let micros = scaled(array, Operator::Multiply, SECOND, &Decimal128(38, 12))?;
                each::<Long, Instant, _>(&number(&micros, &Int64)?, to, Ok)
            }
            (&YEAR_MONTH | &DAY_TIME, _) => {
                let counts = match *from {
                    YEAR_MONTH => each::<Months, Long, _>(array, &Int64, |months| Ok(i64::from(months)))?,
                    _ => each::<Micros, Long, _>(array, &Int64, Ok)?,
                };
                match from_units.step() {
                    _ if is_interval(to) => interval(&counts),
                    SECOND if to.is_decimal() => scaled(&counts, Operator::Divide, SECOND, to),
                    step => number(&each::<Long, Long, _>(&counts, &Int64, |count| Ok(count / step))?, to),
                }
            }
            (_, &YEAR_MONTH | &DAY_TIME) => {
                interval(&number(&scaled(array, Operator::Multiply, to_units.step(), &Decimal128(38, 0))?, &Int64)?)
            }
            (Boolean, Decimal128(..)) => number(&checked_cast(array, &Int32)?, to),
            (Decimal128(..), Boolean) => Ok(Arc::new(neq(array, &ScalarValue::new_zero(from)?.to_scalar()?)?)),
            // Spark goes by the digits that a float prints as a double.
            (Float32, Decimal128(..)) => self.plain(&checked_cast(array, &Float64)?, to),
            (Float64, Decimal128(..)) => {
                number(&each::<Double, Double, _>(array, from, |number| Ok(number.is_finite().then_some(number)))?, to)
            }
            _ => number(array, to),
        }
    }

    fn parse(&self, texts: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        use DataType::*;
        fn checked<T>(value: Option<T>, text: &str, to: &DataType, is_lenient: bool) -> Result<Option<T>> {
            if value.is_some() || is_lenient {
                return Ok(value);
            }
            let cause = format!(
                "the text '{}' cannot be cast to {}; try_cast gives NULL for it",
                excerpt(text),
                name_of(to, None)
            );
            Err(Error::of(ErrorClass::InvalidCast, cause))
        }
        let (all, to_units) = (Column::<Str>::of(texts)?, self.to_units.unwrap_or(Units::all_of(to)));
        macro_rules! read {
            ($kind:ty, $ty:expr, $read:expr) => {
                each::<Str, $kind, _>(texts, $ty, |text| {
                    checked(Option::and_then(Some(trimmed(text)), $read), text, to, self.is_lenient)
                })
            };
        }
        let rows = (0..texts.len()).map(|row| all.get(row));
        match *to {
            Boolean => read!(Bool, to, parse_boolean),
            Int8 | Int16 | Int32 | Int64 => {
                let limit = 1_i128 << (to.primitive_width().unwrap_or(8) * 8 - 1);
                let integer = |text: &str| {
                    text.parse::<i64>().ok().filter(|number| (-limit..limit).contains(&i128::from(*number)))
                };
                checked_cast(&read!(Long, &Int64, integer)?, to)
            }
            Float64 => read!(Double, to, parse_float::<f64>),
            Float32 => {
                let float = |text: &str| checked(parse_float::<f32>(trimmed(text)), text, to, self.is_lenient);
                Ok(Arc::new(rows.map(|text| text.map_or(Ok(None), float)).collect::<Result<Float32Array>>()?))
            }
            Decimal128(precision, scale) => {
                let fits = |value: &i128| value.unsigned_abs() < 10_u128.pow(precision.into());
                let decimal = |text: &str| {
                    checked(parse_decimal(trimmed(text), scale.into()).filter(fits), text, to, self.is_lenient)
                };
                Ok(Arc::new(
                    rows.map(|text| text.map_or(Ok(None), decimal))
                        .collect::<Result<Decimal128Array>>()?
                        .with_data_type(to.clone()),
                ))
            }
            Date32 => read!(Date, to, |text| parse_date(text).map(days)),
            CLOCK => {
                read!(Clock, to, |text| parse_timestamp(text).map(|(clock, _)| clock.and_utc().timestamp_micros()))
            }
            Timestamp(..) => read!(Instant, to, |text| parse_timestamp(text)
                .map(|(clock, own)| own.as_ref().unwrap_or(&self.zone).instant(clock))),
            YEAR_MONTH => read!(Months, to, |text| i32::try_from(to_units.read_cast(text)?).ok()),
            DAY_TIME => read!(Micros, to, |text| to_units.read_cast(text)),
            CALENDAR => {
                each::<Str, Calendar, _>(texts, to, |text| Ok(Parts::read(text).and_then(|parts| parts.calendar())))
            }
            _ => checked_cast(texts, to),
        }
    }
}

fn parse_boolean(text: &str) -> Option<bool> {
    let is_among = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    is_among(["t", "true", "y", "yes", "1"])
        .then_some(true)
        .or_else(|| is_among(["f", "false", "n", "no", "0"]).then_some(false))
}

/// Java takes a `d` or an `f` after the digits.
fn parse_float<F: std::str::FromStr>(text: &str) -> Option<F> {
    let bare = text
        .strip_suffix(['d', 'D', 'f', 'F'])
        .filter(|bare| bare.ends_with(|last: char| last.is_ascii_digit() || last == '.'));
    bare.unwrap_or(text).parse().ok()
}

/// A number's digits at `scale`, with a half going away from zero.
pub(super) fn parse_decimal(text: &str, scale: i32) -> Option<i128> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let all = || whole.bytes().chain(fraction.bytes());
    if all().next().is_none() || !all().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let kept = i64::try_from(whole.len()).ok()? + i64::from(exponent.parse::<i32>().ok()?) + i64::from(scale);
    let Ok(kept) = usize::try_from(kept) else { return Some(0) };
    // Past this many zeros only a zero still fits.
    let mut digits = all().chain(std::iter::repeat_n(b'0', 40)).map(|digit| i128::from(digit - b'0'));
    let value =
        digits.by_ref().take(kept).try_fold(0_i128, |value, digit| value.checked_mul(10)?.checked_add(digit))?;
    let value = value.checked_add(i128::from(digits.next().is_some_and(|next| next >= 5)))?;
    Some(if mantissa.starts_with('-') { -value } else { value })
}
