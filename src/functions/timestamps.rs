//! Functions that make a timestamp. DataFusion's go through nanoseconds, which end in 2262, and lose the session's
//! zone on a column.

use std::sync::Arc;

use crate::table::zone::whole_second;
use chrono::NaiveDateTime;
use chrono::format::{Parsed, StrftimeItems, parse};
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, new_null_array};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Field, FieldRef, Int64Type, TimeUnit};
use datafusion::common::{Result as DataFusionResult, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl};
use datafusion::logical_expr::{Signature, Volatility};

use super::{invoke, texts};
use crate::error::{Context, Error, ErrorClass, Result};
use crate::table::arrays::{checked_cast, wrong_shape};
use crate::table::casts::{count_of, exact_cast, instant_of, parse_instant, per_second};
use crate::table::zone::time_zone;

/// What `x AT TIME ZONE zone` calls, by PostgreSQL's name for it.
pub(crate) const AT_TIME_ZONE: &str = "timezone";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Maker {
    /// `to_timestamp`, to which a number is seconds.
    Any,
    /// `to_timestamp_millis` and its kin, to which a number is of the result's unit.
    In(TimeUnit),
    FromUnixTime,
    AtTimeZone,
}

impl Maker {
    /// The one that replaces a function of DataFusion's.
    pub fn instead_of(function: &ScalarUDF) -> Option<Self> {
        use datafusion::functions::datetime::from_unixtime::FromUnixtimeFunc;
        use datafusion::functions::datetime::to_timestamp as stock;
        let inner = function.inner();
        let makers = [
            (inner.is::<stock::ToTimestampFunc>(), Self::Any),
            (inner.is::<stock::ToTimestampSecondsFunc>(), Self::In(TimeUnit::Second)),
            (inner.is::<stock::ToTimestampMillisFunc>(), Self::In(TimeUnit::Millisecond)),
            (inner.is::<stock::ToTimestampMicrosFunc>(), Self::In(TimeUnit::Microsecond)),
            (inner.is::<stock::ToTimestampNanosFunc>(), Self::In(TimeUnit::Nanosecond)),
            (inner.is::<FromUnixtimeFunc>(), Self::FromUnixTime),
        ];
        makers.into_iter().find_map(|(is_it, maker)| is_it.then_some(maker))
    }

    pub fn function(self, options: &ConfigOptions) -> ScalarUDF {
        let signature = Signature::variadic_any(Volatility::Immutable);
        Timestamps { maker: self, zone: time_zone(options).into(), signature }.into()
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Timestamps {
    maker: Maker,
    zone: Arc<str>,
    signature: Signature,
}

impl Timestamps {
    /// `named_zone` is the argument that names a zone, if the function has one.
    fn result_type(&self, arguments: &[DataType], named_zone: Option<&str>) -> Result<DataType> {
        let (micros, session) = (TimeUnit::Microsecond, Some(Arc::clone(&self.zone)));
        let named = || {
            let zone = named_zone.ok_or_else(|| Error::invalid("the time zone must be a constant string"))?;
            zone.parse::<Tz>().map_err(|_| Error::invalid(format!("'{zone}' is not a time zone")))?;
            Ok::<_, Error>(Some(Arc::from(zone)))
        };
        let unit_of = |ty: &DataType| if let DataType::Timestamp(unit, _) = ty { micros.max(*unit) } else { micros };
        let (unit, zone) = match (self.maker, arguments) {
            (Maker::Any, [value, ..]) => (unit_of(value), session),
            (Maker::In(unit), _) => (unit, session),
            (Maker::FromUnixTime, [_]) => (micros, None),
            (Maker::FromUnixTime, [_, _]) => (micros, named()?),
            // An instant is shown in the zone. A clock time is read in it, which gives an instant like any other.
            (Maker::AtTimeZone, [_, value @ DataType::Timestamp(_, Some(_))]) => (unit_of(value), named()?),
            (Maker::AtTimeZone, [_, value]) => (unit_of(value), named().and(Ok(session))?),
            _ => return Err(Error::invalid("it has the wrong number of arguments")),
        };
        Ok(DataType::Timestamp(unit, zone))
    }

    fn make(&self, arguments: &[ArrayRef], to: &DataType) -> Result<ArrayRef> {
        let DataType::Timestamp(unit, _) = *to else { return Err(Error::invalid("its type is not known")) };
        let in_zone = |zone: &str| DataType::Timestamp(unit, Some(zone.into()));
        match (self.maker, arguments) {
            (Maker::AtTimeZone, [zone, value]) => match texts(zone)?.iter().flatten().next() {
                Some(zone) => checked_cast(&instants(value, None, &in_zone(zone))?, to),
                None => Ok(new_null_array(to, value.len())),
            },
            (Maker::FromUnixTime, [seconds, ..])
                if seconds.data_type().is_numeric() || seconds.data_type().is_null() =>
            {
                exact_cast(&instants(seconds, Some(TimeUnit::Second), &in_zone(&self.zone))?, to, false)
            }
            (Maker::FromUnixTime, [other, ..]) => Err(wrong_shape(other, "number")),
            (Maker::In(unit), [value]) => instants(value, Some(unit), to),
            (_, [value]) => instants(value, Some(TimeUnit::Second), to),
            (_, [values, formats @ ..]) => formatted(values, formats, unit, &self.zone.parse()?, to),
            _ => Err(Error::invalid("it needs an argument")),
        }
    }
}

/// `counts` is the unit of a number, where one is allowed.
fn instants(values: &ArrayRef, counts: Option<TimeUnit>, to: &DataType) -> Result<ArrayRef> {
    match (values.data_type(), counts, to) {
        (DataType::Dictionary(_, ty), ..) => instants(&checked_cast(values, ty)?, counts, to),
        (ty, Some(counts), DataType::Timestamp(unit, _)) if ty.is_numeric() => {
            let scale = (per_second(*unit) / per_second(counts)).ilog10() as i8;
            let units = exact_cast(values, &DataType::Decimal128(38, scale), false)?;
            let units = units.as_primitive::<Decimal128Type>().clone().with_data_type(DataType::Decimal128(38, 0));
            let units = checked_cast(&units, &DataType::Int64)?;
            match units
                .as_primitive::<Int64Type>()
                .iter()
                .flatten()
                .all(|count| whole_second(count, per_second(*unit)).is_some())
            {
                true => checked_cast(&units, to),
                false => Err(Error::of(ErrorClass::ArithmeticOverflow, "a time is out of range")),
            }
        }
        (ty, ..) if ty.is_string() || matches!(ty, DataType::Null | DataType::Date32 | DataType::Timestamp(..)) => {
            exact_cast(values, to, false)
        }
        _ => Err(wrong_shape(values, "timestamp")),
    }
}

/// Reads each text by the first format that fits it.
fn formatted(values: &ArrayRef, formats: &[ArrayRef], unit: TimeUnit, zone: &Tz, to: &DataType) -> Result<ArrayRef> {
    let formats = formats.iter().map(texts).collect::<Result<Vec<_>>>()?;
    let one = |(row, text): (usize, Option<&str>)| {
        let mut formats = formats.iter().filter(|all| all.is_valid(row)).map(|all| all.value(row)).peekable();
        let Some((text, first)) = text.zip(formats.peek().copied()) else { return Ok(None) };
        let time = formats.find_map(|format| parse_formatted(text, format, zone));
        let time = time.ok_or_else(|| Error::invalid(format!("'{text}' is not a time in the format '{first}'")))?;
        count_of(&time, unit).map(Some).ok_or_else(|| Error::invalid(format!("'{text}' is out of range")))
    };
    checked_cast(&texts(values)?.iter().enumerate().map(one).collect::<Result<Int64Array>>()?, to)
}

fn parse_formatted(text: &str, format: &str, zone: &Tz) -> Option<NaiveDateTime> {
    // Chrono skips a zone's name without reading it.
    if let Some(format) = format.trim_end().strip_suffix(" %Z") {
        let (text, name) = text.trim_end().rsplit_once(' ')?;
        return parse_formatted(text, format, &name.parse().ok()?);
    }
    if format == "%+" {
        return parse_instant(text, zone);
    }
    let mut parsed = Parsed::new();
    parse(&mut parsed, text, StrftimeItems::new(format)).ok().filter(|()| !format.contains("%Z"))?;
    if parsed.timestamp().is_some() {
        return Some(parsed.to_datetime().ok()?.naive_utc());
    }
    if parsed.hour_mod_12().is_none() {
        parsed.set_hour(0).ok()?;
    }
    if parsed.minute().is_none() {
        parsed.set_minute(0).ok()?;
    }
    match parsed.offset() {
        Some(_) => Some(parsed.to_datetime().ok()?.naive_utc()),
        None => instant_of(parsed.to_naive_datetime_with_offset(0).ok()?, zone),
    }
}

impl ScalarUDFImpl for Timestamps {
    fn name(&self) -> &str {
        match self.maker {
            Maker::Any => "to_timestamp",
            Maker::In(TimeUnit::Second) => "to_timestamp_seconds",
            Maker::In(TimeUnit::Millisecond) => "to_timestamp_millis",
            Maker::In(TimeUnit::Microsecond) => "to_timestamp_micros",
            Maker::In(TimeUnit::Nanosecond) => "to_timestamp_nanos",
            Maker::FromUnixTime => "from_unixtime",
            Maker::AtTimeZone => AT_TIME_ZONE,
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn schema_name(&self, arguments: &[Expr]) -> DataFusionResult<String> {
        let names: Vec<_> = arguments.iter().map(|argument| argument.schema_name().to_string()).collect();
        Ok(match (self.maker, &names[..]) {
            (Maker::AtTimeZone, [zone, value]) => format!("{value} AT TIME ZONE {zone}"),
            _ => format!("{}({})", self.name(), names.join(",")),
        })
    }

    fn return_type(&self, _: &[DataType]) -> DataFusionResult<DataType> {
        internal_err!("the type of {} comes with its field", self.name())
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> DataFusionResult<FieldRef> {
        let types: Vec<_> = arguments.arg_fields.iter().map(|field| field.data_type().clone()).collect();
        let zone = arguments.scalar_arguments.get(usize::from(self.maker != Maker::AtTimeZone)).copied().flatten();
        let ty = self.result_type(&types, zone.and_then(|zone| zone.try_as_str().flatten())).context(|| self.name())?;
        Ok(Arc::new(Field::new(self.name(), ty, true)))
    }

    fn with_updated_config(&self, options: &ConfigOptions) -> Option<ScalarUDF> {
        Some(self.maker.function(options))
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        let make = |arrays: &[ArrayRef]| self.make(arrays, arguments.return_type()).context(|| self.name());
        invoke(&arguments, Volatility::Immutable, make)
    }
}
