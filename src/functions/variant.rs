//! Functions that make variants and take values out of them.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, ListArray, MapArray, StringViewArray, StructArray, new_null_array};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::{CastOptions, can_cast_types, cast_with_options, interleave};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result as DataFusionResult, ScalarValue, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl};
use datafusion::logical_expr::{Signature, TypeSignature, Volatility};
use parquet_variant::Variant;
use parquet_variant_compute::VariantArrayBuilder;

use super::{Function, Last, invoke, texts};
use crate::error::{Context, Error, Result, excerpt};
use crate::syntax::parser;
use crate::table::arrays::{checked_cast, wrong_shape};
use crate::table::variant::{self, is_variant, json_of};
use crate::table::zone::time_zone;
use crate::table::{Type, UTC};

pub(super) fn functions() -> Vec<Function> {
    vec![
        Function::new("parse_json", &[1], |arguments| variant::parse_json(&texts(&arguments[0])?, false)),
        Function::new("try_parse_json", &[1], |arguments| variant::parse_json(&texts(&arguments[0])?, true)),
        Function::new("to_json", &[1], |arguments| variant::to_json(&variant::from_values(&arguments[0])?)),
        Function::new("is_variant_null", &[1], |arguments| {
            let is_null = variant::values(&arguments[0])?.map(|value| Ok(Some(value? == Some(Variant::Null))));
            Ok(Arc::new(is_null.collect::<Result<datafusion::arrow::array::BooleanArray>>()?))
        }),
    ]
}

pub(super) fn get(options: &ConfigOptions, is_lenient: bool) -> ScalarUDF {
    let signature = Signature::one_of(vec![TypeSignature::Any(2), TypeSignature::Any(3)], Volatility::Immutable);
    ScalarUDF::new_from_impl(Get { is_lenient, zone: time_zone(options).into(), signature })
}

/// `variant_get(v, path [, type])`
#[derive(Debug, PartialEq, Eq, Hash)]
struct Get {
    is_lenient: bool,
    zone: Arc<str>,
    signature: Signature,
}

impl ScalarUDFImpl for Get {
    fn name(&self) -> &str {
        if self.is_lenient { "try_variant_get" } else { "variant_get" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn with_updated_config(&self, options: &ConfigOptions) -> Option<ScalarUDF> {
        Some(get(options, self.is_lenient))
    }

    fn return_type(&self, _: &[DataType]) -> DataFusionResult<DataType> {
        internal_err!("the type of variant_get comes with its field")
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> DataFusionResult<FieldRef> {
        let operand = arguments.arg_fields.first().map_or(&DataType::Null, |field| field.data_type());
        if !is_variant(operand) && !operand.is_null() {
            let error = wrong_shape(&new_null_array(operand, 0), "variant");
            return Err(error.context("a path needs a variant, which parse_json makes from text").into());
        }
        let to = match arguments.scalar_arguments.get(2).map(|name| name.and_then(|name| name.try_as_str()?)) {
            None => DataType::Struct(variant::fields()),
            Some(Some(name)) => {
                let ty = parser::parse_type(name, &ConfigOptions::default());
                ty.map_err(|error| error.about(name))?.to_arrow(&self.zone)
            }
            Some(None) => return Err(Error::invalid("variant_get takes its type as a constant, such as 'int'").into()),
        };
        Ok(Arc::new(Field::new(self.name(), to, true)))
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        invoke(&arguments, Volatility::Immutable, |arrays| {
            if arrays[0].data_type().is_null() {
                return Ok(new_null_array(arguments.return_type(), arrays[0].len()));
            }
            let (paths, mut last) = (texts(&arrays[1])?, Last(None));
            let found = variant::values(&arrays[0])?.zip(&paths).map(|(value, path)| match value?.zip(path) {
                Some((value, path)) => Ok(last.get(path, steps)?.iter().try_fold(value, |value, step| match step {
                    Step::Key(key) => value.get_object_field(key),
                    Step::Index(index) => value.get_list_element(*index),
                })),
                None => Ok(None),
            });
            typed(found.collect::<Result<_>>()?, arguments.return_type(), self.is_lenient).context(|| self.name())
        })
    }
}

#[derive(Debug, PartialEq)]
enum Step {
    Key(String),
    Index(usize),
}

fn steps(path: &str) -> Result<Vec<Step>> {
    fn next(path: &str) -> Option<(Step, &str)> {
        if let Some(rest) = path.strip_prefix('.') {
            let (key, rest) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
            return (!key.is_empty() && key != "*").then(|| (Step::Key(key.to_owned()), rest));
        }
        let inside = path.strip_prefix('[')?;
        let mut characters = inside.chars();
        let Some(quote @ ('\'' | '"')) = characters.next() else {
            return inside.split_once(']').and_then(|(index, rest)| Some((Step::Index(index.parse().ok()?), rest)));
        };
        let mut key = String::new();
        loop {
            match characters.next()? {
                '\\' => key.push(characters.next()?),
                end if end == quote => return Some((Step::Key(key), characters.as_str().strip_prefix(']')?)),
                other => key.push(other),
            }
        }
    }
    let invalid = || Error::invalid(format!("'{}' is not a path such as $.a.b[0] or $['a b']", excerpt(path)));
    let (mut rest, mut steps) = (path.strip_prefix('$').ok_or_else(invalid)?, Vec::new());
    while !rest.is_empty() {
        let (step, after) = next(rest).ok_or_else(invalid)?;
        steps.push(step);
        rest = after;
    }
    Ok(steps)
}

/// The values as one type. JSON's null becomes SQL's, unless that type is variant.
pub(super) fn typed(mut values: Vec<Option<Variant>>, to: &DataType, is_lenient: bool) -> Result<ArrayRef> {
    if is_variant(to) {
        let mut builder = VariantArrayBuilder::new(values.len());
        values.into_iter().for_each(|value| match value {
            Some(value) => builder.append_variant(value),
            None => builder.append_null(),
        });
        return variant::finish(&builder.build());
    }
    for value in &mut values {
        let fits = match (&*value, to) {
            (None | Some(Variant::Null), _) => {
                *value = None;
                continue;
            }
            (Some(Variant::List(_)), DataType::List(_))
            | (Some(Variant::Object(_)), DataType::Struct(_) | DataType::Map(..)) => true,
            (Some(Variant::List(_) | Variant::Object(_)), _) => to.is_string(),
            _ => !to.is_nested(),
        };
        if let Some(misfit) = value.take_if(|_| !fits).filter(|_| !is_lenient) {
            return Err(mismatch(&misfit, to));
        }
    }
    let nulls = || Some(values.iter().map(Option::is_some).collect::<NullBuffer>());
    let objects = || values.iter().map(|value| value.as_ref()?.as_object());
    Ok(match to {
        DataType::List(element) => {
            let lists = || values.iter().map(|value| value.as_ref()?.as_list());
            let items = lists().flatten().flat_map(|list| list.iter()).map(Some).collect();
            let offsets = OffsetBuffer::from_lengths(lists().map(|list| list.map_or(0, |list| list.len())));
            Arc::new(ListArray::try_new(
                Arc::clone(element),
                offsets,
                typed(items, element.data_type(), is_lenient)?,
                nulls(),
            )?)
        }
        DataType::Struct(fields) => {
            let child = |field: &FieldRef| {
                typed(objects().map(|object| object?.get(field.name())).collect(), field.data_type(), is_lenient)
            };
            Arc::new(StructArray::try_new(fields.clone(), fields.iter().map(child).collect::<Result<_>>()?, nulls())?)
        }
        DataType::Map(entries, _) if let DataType::Struct(fields) = entries.data_type() => {
            let members = objects().flatten().flat_map(|object| object.iter()).map(|(key, value)| (key, Some(value)));
            let (keys, items): (Vec<_>, _) = members.unzip();
            let keys = checked_cast(&StringViewArray::from(keys), fields[0].data_type())?;
            let members = StructArray::try_new(
                fields.clone(),
                vec![keys, typed(items, fields[1].data_type(), is_lenient)?],
                None,
            )?;
            let offsets = OffsetBuffer::from_lengths(objects().map(|object| object.map_or(0, |object| object.len())));
            Arc::new(MapArray::try_new(Arc::clone(entries), offsets, members, nulls(), false)?)
        }
        _ => primitives(&values, to, is_lenient)?,
    })
}

fn mismatch(value: &Variant, to: &DataType) -> Error {
    Error::invalid(format!(
        "{} cannot be converted to {}",
        excerpt(&json_of(value).unwrap_or_default()),
        Type::describe(to)
    ))
}

/// Gathers the values of each type, so that Arrow's casts convert them.
fn primitives(values: &[Option<Variant>], to: &DataType, is_lenient: bool) -> Result<ArrayRef> {
    let (mut groups, mut places) = (Vec::<(DataType, Vec<ScalarValue>)>::new(), Vec::with_capacity(values.len()));
    for value in values {
        let mut own = value.as_ref().map_or(Ok(ScalarValue::Null), scalar)?;
        let from = own.data_type();
        // Arrow would take a number for a date, a date for a number, and a number for its bytes.
        let is_same_kind = from.is_temporal() == to.is_temporal() && from.is_binary() == to.is_binary();
        let fits = from.is_null() || from.is_string() || to.is_string() || is_same_kind;
        match value {
            _ if fits && can_cast_types(&from, to) => {}
            Some(misfit) if !is_lenient => return Err(mismatch(misfit, to)),
            _ => own = ScalarValue::Null,
        }
        let from = own.data_type();
        let group = groups.iter().position(|(ty, _)| *ty == from).unwrap_or(groups.len());
        groups.resize_with(groups.len().max(group + 1), || (from.clone(), Vec::new()));
        places.push((group, groups[group].1.len()));
        groups[group].1.push(own);
    }
    let options = CastOptions { safe: is_lenient, ..CastOptions::default() };
    let cast = |(_, scalars)| Ok(cast_with_options(&ScalarValue::iter_to_array(scalars)?, to, &options)?);
    match groups.into_iter().map(cast).collect::<Result<Vec<_>>>()? {
        none if none.is_empty() => Ok(new_null_array(to, 0)),
        arrays => Ok(interleave(&arrays.iter().map(Arc::as_ref).collect::<Vec<_>>(), &places)?),
    }
}

/// An object or a list is its JSON.
fn scalar(value: &Variant) -> Result<ScalarValue> {
    let decimal = |unscaled: i128, scale: u8| ScalarValue::Decimal128(Some(unscaled), 38, scale.cast_signed());
    Ok(match value {
        Variant::Null => ScalarValue::Null,
        Variant::BooleanTrue | Variant::BooleanFalse => ScalarValue::Boolean(value.as_boolean()),
        Variant::Int8(_) | Variant::Int16(_) | Variant::Int32(_) | Variant::Int64(_) => {
            ScalarValue::Int64(value.as_int64())
        }
        Variant::Decimal4(number) => decimal(number.integer().into(), number.scale()),
        Variant::Decimal8(number) => decimal(number.integer().into(), number.scale()),
        Variant::Decimal16(number) => decimal(number.integer(), number.scale()),
        Variant::Float(number) => (*number).into(),
        Variant::Double(number) => (*number).into(),
        Variant::Date(date) => ScalarValue::Date32(Some(date.to_epoch_days())),
        Variant::Time(time) => ScalarValue::Time64Microsecond((*time - chrono::NaiveTime::MIN).num_microseconds()),
        Variant::TimestampMicros(at) => {
            ScalarValue::TimestampMicrosecond(Some(at.timestamp_micros()), Some(UTC.into()))
        }
        Variant::TimestampNtzMicros(at) => {
            ScalarValue::TimestampMicrosecond(Some(at.and_utc().timestamp_micros()), None)
        }
        Variant::TimestampNanos(at) => ScalarValue::TimestampNanosecond(at.timestamp_nanos_opt(), Some(UTC.into())),
        Variant::TimestampNtzNanos(at) => ScalarValue::TimestampNanosecond(at.and_utc().timestamp_nanos_opt(), None),
        Variant::Binary(bytes) => ScalarValue::Binary(Some(bytes.to_vec())),
        Variant::Uuid(uuid) => ScalarValue::Utf8View(Some(uuid.to_string())),
        Variant::String(_) | Variant::ShortString(_) => ScalarValue::Utf8View(value.as_string().map(str::to_owned)),
        Variant::Object(_) | Variant::List(_) => ScalarValue::Utf8View(Some(json_of(value)?)),
    })
}
