//! Converting between JSON in strings and typed values.

use std::borrow::Cow;
use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};

use super::Entry;
use super::call::{Call, Typed};
use super::interval_text::Units;
use super::json_text::{FLOAT_WORDS, MAX_DEPTH, Tolerance, compact, quoted, restated};
use super::kernel::{Column, Str, each_row};
use super::lists::{Lists, build, map_from, map_parts, struct_from};
use super::printing::print;
use super::records::{Leaves, Options, Shape, malformed, schema_in};
use super::types::{STRING, element_of, entry_of, fields_of, is_datetime, is_interval};
use crate::error::{Error, Result};
use crate::table::arrays::{holds, is_variant_or_geo};
use crate::table::json::{Cursor, Malformed, elements, members, string};

pub(super) const FUNCTIONS: &[Entry] = &[
    ("from_json(jsonStr, schema[, options])", from_json),
    ("to_json(expr[, options])", |mut call| {
        let (ty, mut options) = (call.context.canonical(call.ty(0)), Options::of(&mut call, 1)?);
        let (keeps_nulls, leaves) = (!options.flag("ignorenullfields", true)?, options.finish(call.context)?);
        if !ty.is_nested() {
            return Err(call.mismatch());
        }
        Ok(call.kernel(vec![call.context.cast(call.arg(0), &ty)?], STRING, move |args| {
            write(&args.array(0)?, &leaves, keeps_nulls)
        }))
    }),
    ("schema_of_json(json[, options])", |mut call| {
        let text = call.constant_text(0)?;
        Options::of(&mut call, 1)?.finish(call.context)?;
        shape_of(&text).map(|shape| shape.as_text()).ok_or_else(|| Error::invalid("the text is not JSON"))
    }),
];

pub(super) fn shape_of(text: &str) -> Option<Shape> {
    shape(&first_value(text, Tolerance::Nothing)?, 0)
}

fn shape(text: &str, depth: usize) -> Option<Shape> {
    let depth = Some(depth + 1).filter(|depth| *depth < MAX_DEPTH)?;
    let digits = text.trim_start_matches('-').len();
    Some(match text.as_bytes().first()? {
        b'{' => Shape::Object(
            members(text)?
                .into_iter()
                .map(|(key, own)| Some((key.into_owned(), shape(own, depth)?)))
                .collect::<Option<_>>()?,
        ),
        b'[' => Shape::Array(Box::new(
            elements(text)?.into_iter().try_fold(Shape::Null, |all, own| Some(all.with(shape(own, depth)?)))?,
        )),
        b'"' if text.len() > 2 => Shape::Leaf(STRING),
        b'"' | b'n' => Shape::Null,
        b't' | b'f' => Shape::Leaf(DataType::Boolean),
        _ if text.parse::<i64>().is_ok() => Shape::Leaf(DataType::Int64),
        _ if text.contains(['.', 'e', 'E']) || digits > 38 => Shape::Leaf(DataType::Float64),
        _ => Shape::Leaf(DataType::Decimal128(digits as u8, 0)),
    })
}

/// What follows the first value is passed over.
fn first_value(text: &str, tolerance: Tolerance) -> Option<Cow<'_, str>> {
    let strict = Cursor::new(text).value().ok().map(Cow::Borrowed);
    strict.or_else(|| Some(Cursor::new(&restated(text, tolerance)).value().ok()?.to_owned().into()))
}

fn from_json(mut call: Call) -> Result<Typed> {
    let (ty, leaves) = (schema_in(&mut call)?, Options::of(&mut call, 2)?.finish(call.context)?);
    let is_odd = |part: &DataType| is_interval(part) || entry_of(part).is_some_and(|(key, _)| !key.is_string());
    if holds(&ty, &is_odd) {
        return Err(Error::unsupported("from_json cannot read intervals, or maps whose keys are not strings"));
    }
    if !ty.is_nested() {
        return Err(call.mismatch());
    }
    Ok(call.kernel(vec![call.to(0, &STRING)?], ty.clone(), move |args| {
        let texts = args.column::<Str>(0)?;
        let texts: Vec<_> = (0..args.rows).map(|row| texts.get(row).filter(|text| !text.trim().is_empty())).collect();
        let parsed: Vec<_> = texts.iter().map(|text| first_value((*text)?, Tolerance::FloatWords)).collect();
        let mut values: Vec<_> = parsed.iter().map(Option::as_deref).collect();
        let is_object = |value: &Option<&str>| value.is_some_and(|own| own.starts_with('{'));
        if leaves.fails_fast
            && texts.iter().zip(&values).any(|(text, value)| {
                text.is_some() && (value.is_none() || (fields_of(&ty).is_some() && !is_object(value)))
            })
        {
            return Err(malformed());
        }
        // Malformed text gives a struct of NULLs.
        for (value, text) in values.iter_mut().zip(&texts).filter(|_| fields_of(&ty).is_some()) {
            *value = if is_object(value) { *value } else { text.and(Some("{}")) };
        }
        Ok(read(&values, &ty, &leaves, true)?.0)
    }))
}

/// The values, and which of them do not fit the type. A struct keeps its other fields, but a misfit voids an array or a map.
fn read(values: &[Option<&str>], ty: &DataType, leaves: &Leaves, is_root: bool) -> Result<(ArrayRef, Vec<bool>)> {
    let values: Vec<_> = values.iter().map(|value| value.filter(|value| *value != "null")).collect();
    let lists = |each: &[Option<Vec<Option<&str>>>],
                 ty: &DataType|
     -> Result<(ArrayRef, Vec<Option<std::ops::Range<usize>>>)> {
        let ((all, misfits), mut end) =
            (read(&each.iter().flatten().flatten().copied().collect::<Vec<_>>(), ty, leaves, false)?, 0);
        let places = each.iter().map(|own| {
            let start = end;
            end += own.as_ref()?.len();
            Some(start..end).filter(|places| !misfits[places.clone()].contains(&true))
        });
        Ok((all, places.collect()))
    };
    let joined = |all: &ArrayRef, places: &[Option<std::ops::Range<usize>>]| {
        build(&[all], places.len(), |row| {
            Ok(places[row].clone().map(|places| places.map(|place| Some((0, place))).collect()))
        })
    };
    let array = if is_variant_or_geo(ty) {
        crate::table::variant::parse_json(&values.iter().copied().collect(), true)?
    } else if let Some(element) = element_of(ty) {
        // At the root, one object passes for an array of it.
        let is_alone = |value: &str| is_root && fields_of(element).is_some() && value.starts_with('{');
        let each: Vec<_> = values
            .iter()
            .map(|value| {
                Some(if is_alone((*value)?) {
                    vec![*value]
                } else {
                    elements((*value)?)?.into_iter().map(Some).collect()
                })
            })
            .collect();
        let (all, places) = lists(&each, element)?;
        joined(&all, &places)?
    } else if let Some((_, value)) = entry_of(ty) {
        let objects: Vec<_> = values.iter().map(|value| members((*value)?)).collect();
        let each: Vec<_> =
            objects.iter().map(|own| Some(own.as_ref()?.iter().map(|(_, value)| Some(*value)).collect())).collect();
        let (all, places) = lists(&each, value)?;
        let keys: ArrayRef = std::sync::Arc::new(StringViewArray::from_iter_values(
            objects.iter().flatten().flatten().map(|(key, _)| key),
        ));
        map_from(&joined(&keys, &places)?, &joined(&all, &places)?)?
    } else if let Some(fields) = fields_of(ty) {
        read_structs(&values, fields, leaves)?
    } else if ty.is_binary() {
        each_row::<super::kernel::Bin, _>(values.len(), ty, |row| {
            Ok(values[row].and_then(string).and_then(|text| STANDARD.decode(&*text).ok()))
        })?
    } else {
        leaves.read(values.iter().map(|value| leaf_text((*value)?, ty)).collect(), ty)?
    };
    let misfits: Vec<_> = values.iter().enumerate().map(|(row, value)| value.is_some() && array.is_null(row)).collect();
    if leaves.fails_fast && misfits.contains(&true) {
        return Err(malformed());
    }
    Ok((array, misfits))
}

/// Of a key that comes twice, the last value counts.
fn read_structs<'a>(values: &[Option<&'a str>], fields: &Fields, leaves: &Leaves) -> Result<ArrayRef> {
    let names: Vec<_> = fields.iter().map(|field| field.name().clone()).collect();
    let places: HashMap<_, _> = names.iter().map(String::as_str).zip(0..).collect();
    let mut members = vec![vec![None; values.len()]; fields.len()];
    let mut is_object = |(row, value): (usize, &Option<&'a str>)| {
        // Keys most often come in the order of the fields.
        let mut next = 0;
        let member = |key: Cow<str>, cursor: &mut Cursor<'a>| {
            let value = cursor.value()?;
            let is_next = places.len() == names.len() && names.get(next).is_some_and(|name| *name == key);
            if let Some(place) = if is_next { Some(next) } else { places.get(&*key).copied() } {
                (members[place][row], next) = (Some(value), place + 1);
            }
            Ok::<_, Malformed>(())
        };
        value.is_some_and(|text| Cursor::new(text).members(member).is_ok())
    };
    let nulls: NullBuffer = values.iter().enumerate().map(&mut is_object).collect();
    let column = |(field, own): (&FieldRef, &Vec<_>)| Ok(read(own, field.data_type(), leaves, false)?.0);
    struct_from(&names, fields.iter().zip(&members).map(column).collect::<Result<_>>()?, Some(nulls), values.len())
}

/// The text from which a cast gives the value. `None` if JSON of this kind does not go into the type.
fn leaf_text<'a>(value: &'a str, ty: &DataType) -> Option<Cow<'a, str>> {
    let is_number = value.starts_with(|first: char| first == '-' || first.is_ascii_digit());
    match string(value) {
        Some(text) if ty.is_floating() => Some(text).filter(|text| FLOAT_WORDS.contains(&&**text)),
        Some(text) if ty.is_decimal() => Some(text.replace(',', "").into()),
        Some(text) => Some(text).filter(|_| ty.is_string() || is_datetime(ty)),
        None if matches!(ty, DataType::Timestamp(_, Some(_))) => Some(
            chrono::DateTime::from_timestamp(value.parse().ok()?, 0)?.format("%Y-%m-%d %H:%M:%SZ").to_string().into(),
        ),
        None if ty.is_string() => compact(value, 0).map(Cow::Owned),
        None => ((is_number && ty.is_numeric()) || (!is_number && *ty == DataType::Boolean)).then(|| value.into()),
    }
}

/// A struct's fields that are NULL are left out, unless it `keeps_nulls`.
fn write(array: &ArrayRef, leaves: &Leaves, keeps_nulls: bool) -> Result<ArrayRef> {
    let (inner, zone) = (|values: &ArrayRef| Column::<Str>::of(&write(values, leaves, keeps_nulls)?), &leaves.zone);
    let bracketed = |[open, close]: [char; 2], parts: &dyn Fn(usize) -> Vec<String>| {
        each_row::<Str, _>(array.len(), &STRING, |row| {
            Ok(array.is_valid(row).then(|| format!("{open}{}{close}", parts(row).join(","))))
        })
    };
    match array.data_type() {
        ty if is_variant_or_geo(ty) => print(array, Units::all_of(ty), zone),
        DataType::List(_) => {
            let lists = Lists::of(array)?;
            let all = inner(lists.values())?;
            bracketed(['[', ']'], &|row| {
                lists.places(row).map(|place| all.get(place).unwrap_or("null").to_owned()).collect()
            })
        }
        DataType::Map(..) => {
            let (keys, values) = map_parts(array)?;
            if keys.values().data_type().is_nested() || keys.values().data_type().is_temporal() {
                return Err(Error::unsupported("to_json takes maps whose keys are strings or numbers"));
            }
            let (names, all) = (Column::<Str>::of(&print(keys.values(), Units::DAY, zone)?)?, inner(values.values())?);
            let entry = |place| {
                format!("{}:{}", quoted(names.get(place).unwrap_or_default()), all.get(place).unwrap_or("null"))
            };
            bracketed(['{', '}'], &|row| keys.places(row).map(entry).collect())
        }
        DataType::Struct(fields) => {
            let columns = array.as_struct().columns().iter().map(inner).collect::<Result<Vec<_>>>()?;
            let names: Vec<_> = fields.iter().map(|field| quoted(field.name())).collect();
            bracketed(['{', '}'], &|row| {
                names
                    .iter()
                    .zip(&columns)
                    .filter_map(|(name, own)| {
                        Some(format!("{name}:{}", own.get(row).or(keeps_nulls.then_some("null"))?))
                    })
                    .collect()
            })
        }
        DataType::Binary => {
            let all = Column::<super::kernel::Bin>::of(array)?;
            each_row::<Str, _>(array.len(), &STRING, |row| {
                Ok(all.get(row).map(|bytes| quoted(&STANDARD.encode(bytes))))
            })
        }
        ty if is_interval(ty) => Err(Error::unsupported("to_json cannot write intervals")),
        ty => {
            let texts = leaves.write(array)?;
            let is_bare = |text: &str| {
                *ty == DataType::Boolean || (ty.is_numeric() && text.ends_with(|last: char| last.is_ascii_digit()))
            };
            each_row::<Str, _>(array.len(), &STRING, |row| {
                Ok(texts.get(row).map(|text| if is_bare(text) { text.to_owned() } else { quoted(text) }))
            })
        }
    }
}
