//! What JSON, CSV and XML share: their options, their dates and times, and the shapes that a schema is inferred from.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;

use super::call::{Call, Context, Typed};
use super::casts::Conversion;
use super::interval_text::Units;
use super::kernel::{Column, Date, Instant, Str, each_row};
use super::patterns::Pattern;
use super::printing::print;
use super::time::{DAY, Zone, days};
use super::types::{CLOCK, STRING, digits, map_of, name_of};
use crate::error::{Error, ErrorClass, Result};

/// The type that the second argument of `from_json` and its kin names.
pub(super) fn schema_in(call: &mut Call) -> Result<DataType> {
    let ty = call.context.parse_type(&call.constant_text(1)?)?.0;
    match super::types::fields_of(&ty).and_then(|fields| fields.find("_corrupt_record")) {
        Some(_) => Err(Error::unsupported(
            "a field _corrupt_record is not supported; use the mode FAILFAST to find bad records",
        )),
        None => Ok(ty),
    }
}

/// By their names in lower case.
pub(super) struct Options(pub BTreeMap<String, String>);

impl Options {
    /// From the map that a call may have at `place`.
    pub fn of(call: &mut Call, place: usize) -> Result<Self> {
        if call.args.len() <= place {
            return Ok(Self(BTreeMap::new()));
        }
        call.args[place] = call.context.cast(call.arg(place), &map_of(STRING, STRING))?;
        let ScalarValue::Map(map) = call.constant(place)? else { return Err(call.mismatch()) };
        let entries = map.value(0);
        let pairs = entries.column(0).as_string_view().iter().zip(entries.column(1).as_string_view());
        Ok(Self(pairs.filter_map(|(key, value)| Some((key?.to_lowercase(), value?.to_owned()))).collect()))
    }

    pub fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(name)
    }

    pub fn flag(&mut self, name: &str, default: bool) -> Result<bool> {
        self.take(name).map_or(Ok(default), |text| {
            text.to_lowercase().parse().map_err(|_| Error::invalid(format!("the option {name} is true or false")))
        })
    }

    /// Takes the options that all formats have, and refuses any that is left.
    pub fn finish(mut self, context: &Context) -> Result<Leaves> {
        let fails_fast = match self.take("mode").map(|mode| mode.to_uppercase()).as_deref() {
            None | Some("PERMISSIVE") => false,
            Some("FAILFAST") => true,
            Some(other) => {
                return Err(Error::unsupported(format!(
                    "the mode {other} is not supported; there are PERMISSIVE and FAILFAST"
                )));
            }
        };
        let zone = self.take("timezone").map_or(Ok(context.zone.clone()), |name| Zone::named(&name))?;
        let [date, instant, clock] = ["dateformat", "timestampformat", "timestampntzformat"]
            .map(|name| self.take(name).map(|text| Pattern::compile(&text)).transpose());
        match self.0.keys().next() {
            Some(other) => Err(Error::unsupported(format!("the option {other} is not supported"))),
            None => Ok(Leaves { date: date?, instant: instant?, clock: clock?, zone, fails_fast }),
        }
    }
}

/// How the values that have no parts are read and written.
pub(super) struct Leaves {
    date: Option<Pattern>,
    instant: Option<Pattern>,
    clock: Option<Pattern>,
    pub zone: Zone,
    pub fails_fast: bool,
}

pub(super) fn malformed() -> Error {
    Error::of(ErrorClass::MalformedRecord, "a record does not fit its schema, and the mode is FAILFAST")
}

impl Leaves {
    fn pattern(&self, ty: &DataType) -> Option<&Pattern> {
        match ty {
            DataType::Date32 => self.date.as_ref(),
            DataType::Timestamp(_, None) => self.clock.as_ref(),
            DataType::Timestamp(..) => self.instant.as_ref(),
            _ => None,
        }
    }

    /// A text that does not fit gives NULL.
    pub fn read(&self, texts: StringViewArray, ty: &DataType) -> Result<ArrayRef> {
        let parsed = |row| self.pattern(ty)?.parse(texts.is_valid(row).then(|| texts.value(row))?).ok();
        let values = match *ty {
            _ if self.pattern(ty).is_none() => {
                Conversion::lenient(&self.zone).convert(&(Arc::new(texts.clone()) as ArrayRef), ty)?
            }
            DataType::Date32 => {
                each_row::<Date, _>(texts.len(), ty, |row| Ok(parsed(row).map(|(clock, _)| days(clock.date()))))?
            }
            CLOCK => each_row::<Instant, _>(texts.len(), ty, |row| {
                Ok(parsed(row).map(|(clock, _)| Zone::utc().instant(clock)))
            })?,
            _ => each_row::<Instant, _>(texts.len(), ty, |row| {
                Ok(parsed(row).map(|(clock, own)| own.as_ref().unwrap_or(&self.zone).instant(clock)))
            })?,
        };
        if self.fails_fast && values.logical_null_count() > texts.null_count() { Err(malformed()) } else { Ok(values) }
    }

    pub fn write(&self, values: &ArrayRef) -> Result<Column<Str>> {
        let (ty, utc) = (values.data_type(), Zone::utc());
        let usual = match ty {
            DataType::Timestamp(_, own) => Some(Pattern::compile(if own.is_some() {
                "yyyy-MM-dd'T'HH:mm:ss.SSSXXX"
            } else {
                "yyyy-MM-dd'T'HH:mm:ss.SSS"
            })?),
            _ => None,
        };
        Column::of(&match (self.pattern(ty).or(usual.as_ref()), ty) {
            (None, DataType::Decimal128(_, scale)) => super::printing::print_decimals(values, *scale)?,
            (None, _) => print(values, Units::all_of(ty), &self.zone)?,
            (Some(pattern), DataType::Date32) => {
                let dates = Column::<Date>::of(values)?;
                each_row::<Str, _>(values.len(), &STRING, |row| {
                    dates.get(row).map(|day| pattern.format(i64::from(day).saturating_mul(DAY), &utc)).transpose()
                })?
            }
            (Some(pattern), _) => {
                let (times, zone) = (Column::<Instant>::of(values)?, if *ty == CLOCK { &utc } else { &self.zone });
                each_row::<Str, _>(values.len(), &STRING, |row| {
                    times.get(row).map(|time| pattern.format(time, zone)).transpose()
                })?
            }
        })
    }

    /// The narrowest type of a field of CSV or XML.
    pub fn infer(&self, text: &str, has_ints: bool) -> DataType {
        let instant =
            DataType::Timestamp(datafusion::arrow::datatypes::TimeUnit::Microsecond, Some(Arc::clone(&self.zone.name)));
        let is_date = || {
            self.date.as_ref().map_or_else(
                || text.len() == 10 && chrono::NaiveDate::parse_from_str(text, "%Y-%m-%d").is_ok(),
                |own| own.parse(text).is_ok(),
            )
        };
        let is_time = || {
            self.instant
                .as_ref()
                .map_or_else(|| super::time::parse_timestamp(text).is_some(), |own| own.parse(text).is_ok())
        };
        match () {
            () if has_ints && text.parse::<i32>().is_ok() => DataType::Int32,
            () if text.parse::<i64>().is_ok() => DataType::Int64,
            () if let Some(length) = text
                .parse::<i128>()
                .ok()
                .map(|number| number.unsigned_abs().to_string().len())
                .filter(|length| *length <= 38) =>
            {
                DataType::Decimal128(length as u8, 0)
            }
            () if ["NaN", "Inf", "-Inf"].contains(&text)
                || (text.contains(|own: char| own.is_ascii_digit()) && text.trim().parse::<f64>().is_ok()) =>
            {
                DataType::Float64
            }
            () if is_date() => DataType::Date32,
            () if is_time() => instant,
            () if text.to_lowercase().parse::<bool>().is_ok() => DataType::Boolean,
            () => STRING,
        }
    }
}

/// The type of the values that have been seen.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) enum Shape {
    #[default]
    Null,
    Leaf(DataType),
    Array(Box<Shape>),
    Object(BTreeMap<String, Shape>),
    /// Values that have no type in common.
    Mixed,
}

impl Shape {
    pub fn with(self, other: Self) -> Self {
        match (self, other) {
            (Self::Null, one) | (one, Self::Null) => one,
            (Self::Array(left), Self::Array(right)) => Self::Array(Box::new(left.with(*right))),
            (Self::Object(mut fields), Self::Object(more)) => {
                for (name, shape) in more {
                    let own = fields.entry(name).or_default();
                    *own = std::mem::take(own).with(shape);
                }
                Self::Object(fields)
            }
            (Self::Leaf(left), Self::Leaf(right)) => match digits(&left).zip(digits(&right)) {
                _ if left == right => Self::Leaf(left),
                _ if left.is_integer() && right.is_integer() => Self::Leaf(DataType::Int64),
                Some(((p1, s1), (p2, s2))) if (p1 - s1).max(p2 - s2) + s1.max(s2) <= 38 => {
                    Self::Leaf(super::types::decimal((p1 - s1).max(p2 - s2) + s1.max(s2), s1.max(s2)))
                }
                _ if left.is_numeric() && right.is_numeric() => Self::Leaf(DataType::Float64),
                _ if left.is_temporal() && right.is_temporal() => {
                    Self::Leaf(if left == DataType::Date32 { right } else { left })
                }
                _ => Self::Mixed,
            },
            _ => Self::Mixed,
        }
    }

    /// As Spark prints a schema. That of a variant has other words.
    pub fn print(&self, is_variant: bool) -> String {
        match self {
            Self::Null if is_variant => "VOID".to_owned(),
            Self::Mixed if is_variant => "VARIANT".to_owned(),
            Self::Null | Self::Mixed => "STRING".to_owned(),
            Self::Leaf(ty) => name_of(ty, None).to_uppercase(),
            Self::Array(element) => format!("ARRAY<{}>", element.print(is_variant)),
            Self::Object(fields) => {
                format!("{}<{}>", if is_variant { "OBJECT" } else { "STRUCT" }, print_fields(fields, is_variant))
            }
        }
    }

    pub fn as_text(&self) -> Typed {
        Typed::text(&self.print(false))
    }
}

pub(super) fn print_fields<'f>(fields: impl IntoIterator<Item = (&'f String, &'f Shape)>, is_variant: bool) -> String {
    let field = |(name, shape): (&String, &Shape)| {
        let is_plain = name.starts_with(|first: char| !first.is_ascii_digit())
            && name.chars().all(|own| own.is_ascii_alphanumeric() || own == '_');
        format!(
            "{}: {}",
            if is_plain { name.clone() } else { format!("`{}`", name.replace('`', "``")) },
            shape.print(is_variant)
        )
    };
    fields.into_iter().map(field).collect::<Vec<_>>().join(", ")
}
