//! Turns cells of text into an array. A cell that would change on the way is refused.

use std::sync::Arc;

use chrono::{NaiveTime, Timelike};
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{
    ArrayRef, BooleanBuilder, Date32Builder, Decimal128Builder, Float64Builder, Int64Builder, StringViewArray,
    StringViewBuilder,
};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, DecimalType, TimeUnit};

use super::{Mark, Moment, Number, Order};
use crate::error::Result;
use crate::table::Type;
use crate::table::arrays::checked_cast;
use crate::table::casts::instant_of;

/// Whether this is a usual word for no value. It is one only in a column that is not text.
pub(in crate::files) fn is_missing(text: &str) -> bool {
    text.len() <= 4 && ["", "null", "na", "n/a", "#n/a", "\\N"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// As [`str::trim`], which is slow to find that there is nothing to do.
#[inline]
pub(in crate::files) fn trimmed(text: &str) -> &str {
    match text.as_bytes() {
        [b'!'..=b'~'] | [b'!'..=b'~', .., b'!'..=b'~'] => text,
        _ => text.trim(),
    }
}

/// How a column's values are written.
#[derive(Debug, Clone, Default)]
pub(in crate::files) struct Style {
    /// `None` is a point, with no commas between thousands.
    pub mark: Option<Mark>,
    /// `None` takes only dates that are the same in either order.
    pub order: Option<Order>,
    pub date_format: Option<String>,
    /// The user gave the type, so `007` may be a number and a time with no zone is in the session's.
    pub is_declared: bool,
}

impl Style {
    /// `convert` is compiled twice, so that for a plain number only the parts that it uses are worked out.
    #[inline(always)]
    fn number<T>(&self, text: &str, convert: impl Fn(Number) -> Option<T>) -> Option<T> {
        let mark = self.mark.unwrap_or_default();
        if let Some(number) = Number::parse_plain(text, mark).filter(|number| !number.is_code) {
            return convert(number);
        }
        let fits =
            |number: &Number| (self.mark.is_some() || !number.is_grouped) && (self.is_declared || !number.is_code);
        Number::parse_any(text, mark).filter(fits).and_then(convert)
    }

    fn moment(&self, text: &str) -> Option<Moment> {
        let moment = match (&self.date_format, self.order) {
            (Some(format), _) => Moment::parse_as(text, format).or_else(|| Moment::parse_iso(text)),
            (None, Some(order)) => Moment::parse(text, order),
            (None, None) => Moment::parse_iso(text).or_else(|| {
                let moment = Moment::parse(text, Order::DayFirst);
                moment.filter(|_| moment == Moment::parse(text, Order::MonthFirst))
            }),
        };
        moment.filter(|moment| !moment.has_short_year)
    }
}

enum Values {
    Text(StringViewBuilder),
    /// Any other type, which Arrow converts.
    Cast(StringViewBuilder),
    Boolean(BooleanBuilder),
    Integer(Int64Builder),
    Decimal(Decimal128Builder, u8, i8),
    Float(Float64Builder),
    Date(Date32Builder),
    Timestamp(Int64Builder, TimeUnit, Option<Tz>),
}

pub(in crate::files) struct Column {
    data_type: DataType,
    style: Style,
    values: Values,
}

impl Column {
    pub fn new(data_type: &DataType, style: &Style) -> Result<Self> {
        let values = match data_type {
            DataType::Utf8View => Values::Text(Default::default()),
            DataType::Boolean => Values::Boolean(Default::default()),
            DataType::Int32 | DataType::Int64 => Values::Integer(Default::default()),
            DataType::Decimal128(precision, scale) => Values::Decimal(Default::default(), *precision, *scale),
            DataType::Float32 | DataType::Float64 => Values::Float(Default::default()),
            DataType::Date32 => Values::Date(Default::default()),
            DataType::Timestamp(unit, zone) => {
                Values::Timestamp(Default::default(), *unit, zone.as_deref().map(str::parse).transpose()?)
            }
            _ => Values::Cast(Default::default()),
        };
        Ok(Self { data_type: data_type.clone(), style: style.clone(), values })
    }

    pub fn push_null(&mut self) {
        match &mut self.values {
            Values::Text(values) | Values::Cast(values) => values.append_null(),
            Values::Boolean(values) => values.append_null(),
            Values::Integer(values) | Values::Timestamp(values, ..) => values.append_null(),
            Values::Decimal(values, ..) => values.append_null(),
            Values::Float(values) => values.append_null(),
            Values::Date(values) => values.append_null(),
        }
    }

    /// Fails with the cause, for the caller to say where.
    pub fn push(&mut self, text: &str, name: &str) -> Result<(), String> {
        if let Values::Text(values) = &mut self.values {
            values.append_value(text);
        } else if self.push_parsed(trimmed(text)).is_none() {
            if !is_missing(text.trim()) {
                return Err(self.misfit(text, name));
            }
            self.push_null();
        }
        Ok(())
    }

    fn push_parsed(&mut self, text: &str) -> Option<()> {
        let Self { data_type, style, values } = self;
        match values {
            Values::Text(values) => values.append_value(text),
            Values::Cast(values) => {
                checked_cast(&StringViewArray::from(vec![text]), data_type).ok()?;
                values.append_value(text);
            }
            Values::Boolean(values) => {
                let is = |words: [&str; 5]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
                let is_true = is(["true", "t", "yes", "y", "1"]);
                values.append_value((is_true || is(["false", "f", "no", "n", "0"])).then_some(is_true)?);
            }
            Values::Integer(values) => {
                // Where no mark was seen before, 1.000 may be a thousand.
                let whole = |number: Number| number.scaled(0).filter(|_| style.is_declared || !number.has_mark);
                let value = i64::try_from(style.number(text, whole)?).ok()?;
                values.append_value((*data_type == DataType::Int64 || i32::try_from(value).is_ok()).then_some(value)?);
            }
            Values::Decimal(values, precision, scale) => {
                let value = style.number(text, |number| number.scaled(*scale))?;
                values.append_value(Decimal128Type::is_valid_decimal_precision(value, *precision).then_some(value)?);
            }
            Values::Float(values) => {
                let value = style.number(text, |number| number.double(text, style.mark.unwrap_or_default()))?;
                let fits = *data_type == DataType::Float64 || (value as f32).is_finite() == value.is_finite();
                values.append_value(fits.then_some(value)?);
            }
            Values::Date(values) => {
                let moment = style.moment(text).filter(|moment| moment.local.time() == NaiveTime::MIN)?;
                values.append_value(moment.local.date().to_epoch_days());
            }
            Values::Timestamp(values, unit, zone) => {
                let Moment { local, offset, .. } = style.moment(text)?;
                let utc = match (offset, zone) {
                    (None, None) => local,
                    (Some(offset), Some(_)) => local.checked_sub_offset(offset)?,
                    (None, Some(zone)) if style.is_declared => instant_of(local, zone)?,
                    _ => return None,
                };
                values.append_value(match unit {
                    TimeUnit::Nanosecond => utc.and_utc().timestamp_nanos_opt()?,
                    _ => utc.nanosecond().is_multiple_of(1000).then(|| utc.and_utc().timestamp_micros())?,
                });
            }
        }
        Some(())
    }

    fn misfit(&self, text: &str, name: &str) -> String {
        let (text, ty) = (crate::error::excerpt(text), Type::describe(&self.data_type));
        let advice = match self.style.is_declared {
            true => String::new(),
            false => format!(
                ", the type of the rows that were sampled; set full_scan => true or columns => {{'{name}': 'STRING'}}"
            ),
        };
        format!("'{text}' in column {name} does not fit {ty}{advice}")
    }

    pub fn finish(&mut self) -> Result<ArrayRef> {
        let values: ArrayRef = match &mut self.values {
            Values::Text(values) | Values::Cast(values) => Arc::new(values.finish()),
            Values::Boolean(values) => Arc::new(values.finish()),
            Values::Integer(values) | Values::Timestamp(values, ..) => Arc::new(values.finish()),
            Values::Decimal(values, ..) => Arc::new(values.finish().with_data_type(self.data_type.clone())),
            Values::Float(values) => Arc::new(values.finish()),
            Values::Date(values) => Arc::new(values.finish()),
        };
        checked_cast(&values, &self.data_type)
    }
}
