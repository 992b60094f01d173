//! Reading and writing JSON in strings.

use std::borrow::Cow;
use std::fmt;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::DataType;
use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::Entry;
use super::call::{Call, Typed};
use super::interval_text::Units;
use super::kernel::{Column, Int, Str, Strs, each_row, rows};
use super::lists::{Lists, build, map_from, map_parts, struct_from};
use super::printing::{print, print_float};
use super::records::{Leaves, Options, Shape, malformed, schema_in};
use super::types::{STRING, element_of, entry_of, fields_of, is_datetime, is_interval};
use crate::error::{Error, Result};
use crate::table::arrays::{holds, is_variant_or_geo};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

/// JSON that is nested deeper counts as malformed.
const MAX_DEPTH: usize = 128;

pub(super) const FUNCTIONS: &[Entry] = &[
    ("get_json_object(json_txt, path)", |call| {
        rows!(call, cache, |text: Str, path: Str| -> Str {
            let (text, steps) = (double_quoted(text), cache.get(path, |path| Ok(parse_path(path)))?);
            let found = match steps.as_deref() {
                // The usual path needs just one pass over the text.
                Some([Step::Key(key), rest @ ..]) => member(&text, key).and_then(|own| find(own, rest, false)),
                other => other.and_then(|steps| find(parse(&text)?, steps, false)),
            };
            found.as_deref().and_then(plain_text).map(Cow::into_owned)
        })
    }),
    ("json field(json, name)", |call| {
        rows!(call, |text: Str, name: Str| -> Str {
            let text = double_quoted(text);
            let all = parse(&text).and_then(members);
            all.and_then(|all| plain_text(all.into_iter().rfind(|(key, _)| key == name)?.1)).map(Cow::into_owned)
        })
    }),
    ("json_array_length(jsonArray)", |call| {
        rows!(call, |text: Str| -> Int { parse(&double_quoted(text)).and_then(elements).map(|all| all.len() as i32) })
    }),
    ("json_object_keys(json_object)", |call| {
        rows!(call, |text: Str| -> Strs {
            parse(&double_quoted(text))
                .and_then(members)
                .map(|all| all.into_iter().map(|(key, _)| key.into_owned()).collect::<Vec<_>>())
        })
    }),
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
    shape(parse(&double_quoted(text))?, 0)
}

fn shape(value: &RawValue, depth: usize) -> Option<Shape> {
    let (depth, text) = (Some(depth + 1).filter(|depth| *depth < MAX_DEPTH)?, value.get());
    let digits = text.trim_start_matches('-').len();
    Some(match text.as_bytes().first()? {
        b'{' => Shape::Object(
            members(value)?
                .into_iter()
                .map(|(key, own)| Some((key.into_owned(), shape(own, depth)?)))
                .collect::<Option<_>>()?,
        ),
        b'[' => Shape::Array(Box::new(
            elements(value)?.into_iter().try_fold(Shape::Null, |all, own| Some(all.with(shape(own, depth)?)))?,
        )),
        b'"' if text.len() > 2 => Shape::Leaf(STRING),
        b'"' | b'n' => Shape::Null,
        b't' | b'f' => Shape::Leaf(DataType::Boolean),
        _ if text.parse::<i64>().is_ok() => Shape::Leaf(DataType::Int64),
        _ if text.contains(['.', 'e', 'E']) || digits > 38 => Shape::Leaf(DataType::Float64),
        _ => Shape::Leaf(DataType::Decimal128(digits as u8, 0)),
    })
}

/// Spark's parser also takes strings in single quotes.
fn double_quoted(text: &str) -> Cow<'_, str> {
    if !text.contains('\'') {
        return text.into();
    }
    let (mut restated, mut quote, mut characters) = (String::new(), None, text.chars());
    while let Some(own) = characters.next() {
        match own {
            '\\' => match characters.next() {
                Some('\'') => restated.push('\''),
                next => restated.extend(['\\'].into_iter().chain(next)),
            },
            '"' | '\'' if quote.is_none_or(|open| open == own) => {
                quote = quote.xor(Some(own));
                restated.push('"');
            }
            '"' => restated += "\\\"",
            other => restated.push(other),
        }
    }
    restated.into()
}

/// What follows the first value is passed over.
fn parse(text: &str) -> Option<&RawValue> {
    <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(text)).ok()
}

struct Members<'a>(Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::with_capacity(8)))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some((key, value)) = map.next_entry::<&RawValue, _>()? {
            self.0.push((string(key).unwrap_or_default(), value));
        }
        Ok(self)
    }
}

/// Finds the first member of a name that is not null.
struct Member<'k>(&'k str);

impl<'a> Visitor<'a> for Member<'_> {
    type Value = Option<&'a RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let mut found = None;
        while let Some(key) = map.next_key::<&RawValue>()? {
            if found.is_none() && string(key).is_some_and(|key| key == self.0) {
                found = Some(map.next_value::<&RawValue>()?).filter(|value| value.get() != "null");
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(found)
    }
}

fn member<'a>(text: &'a str, key: &str) -> Option<&'a RawValue> {
    serde_json::Deserializer::from_str(text).deserialize_map(Member(key)).ok()?
}

fn members(value: &RawValue) -> Option<Vec<(Cow<'_, str>, &RawValue)>> {
    value.get().starts_with('{').then(|| serde_json::from_str::<Members>(value.get()).ok())?.map(|all| all.0)
}

fn elements(value: &RawValue) -> Option<Vec<&RawValue>> {
    value.get().starts_with('[').then(|| serde_json::from_str(value.get()).ok())?
}

fn string(value: &RawValue) -> Option<Cow<'_, str>> {
    let inner = value.get().strip_prefix('"')?.strip_suffix('"')?;
    if inner.contains('\\') {
        serde_json::from_str::<String>(value.get()).ok().map(Cow::Owned)
    } else {
        Some(inner.into())
    }
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Without spaces, and with each fraction as Java prints a double.
fn compact(value: &RawValue, depth: usize) -> Option<String> {
    let depth = Some(depth + 1).filter(|depth| *depth < MAX_DEPTH)?;
    Some(match value.get().as_bytes().first()? {
        b'{' => {
            let all = members(value)?
                .into_iter()
                .map(|(key, value)| Some(format!("{}:{}", quoted(&key), compact(value, depth)?)));
            format!("{{{}}}", all.collect::<Option<Vec<_>>>()?.join(","))
        }
        b'[' => format!(
            "[{}]",
            elements(value)?.into_iter().map(|own| compact(own, depth)).collect::<Option<Vec<_>>>()?.join(",")
        ),
        b'"' => quoted(&string(value)?),
        b'-' | b'0'..=b'9' if value.get().contains(['.', 'e', 'E']) => print_float(value.get().parse::<f64>().ok()?),
        _ => value.get().to_owned(),
    })
}

fn plain_text(value: &RawValue) -> Option<Cow<'_, str>> {
    string(value).or_else(|| compact(value, 0).filter(|text| text != "null").map(Cow::Owned))
}

enum Step {
    Key(String),
    Index(usize),
    Each,
}

fn parse_path(path: &str) -> Option<Vec<Step>> {
    let (mut steps, mut rest) = (Vec::new(), path.strip_prefix('$')?);
    while !rest.is_empty() {
        let step;
        (step, rest) = match rest.strip_prefix('.') {
            Some(after) => after.split_at(after.find(['.', '[']).unwrap_or(after.len())),
            None if rest.starts_with("['") => rest[2..].split_once("']")?,
            None => {
                let (index, after) = rest.strip_prefix('[')?.split_once(']')?;
                steps.push(if index == "*" { Step::Each } else { Step::Index(index.parse().ok()?) });
                rest = after;
                continue;
            }
        };
        steps.push(Step::Key(Some(step).filter(|key| !key.is_empty())?.to_owned()));
    }
    (steps.len() < MAX_DEPTH).then_some(steps)
}

/// A `[*]` gives an array of what it finds, unless that is just one value and no other `[*]` is round it.
fn find<'a>(value: &'a RawValue, steps: &[Step], is_inner: bool) -> Option<Cow<'a, RawValue>> {
    let each = |rest| Some(elements(value)?.into_iter().filter_map(|own| find(own, rest, true)).collect::<Vec<_>>());
    let array = |texts: Vec<&str>| (!texts.is_empty()).then(|| format!("[{}]", texts.join(",")));
    let text = match steps {
        [] => return Some(Cow::Borrowed(value)),
        [Step::Key(key), rest @ ..] => return find(member(value.get(), key)?, rest, is_inner),
        [Step::Index(place), rest @ ..] => {
            return find(elements(value)?.get(*place)?, rest, is_inner || matches!(rest, [Step::Each, ..]));
        }
        // Two of them flatten what they find.
        [Step::Each, Step::Each, rest @ ..] => {
            let found = each(rest)?;
            let mut flat: Vec<&RawValue> = found.iter().map(|own| &**own).collect();
            for _ in 0..MAX_DEPTH {
                flat = flat.into_iter().flat_map(|own| elements(own).unwrap_or_else(|| vec![own])).collect();
                if !flat.iter().any(|own| own.get().starts_with('[')) {
                    break;
                }
            }
            array(flat.into_iter().map(RawValue::get).collect())?
        }
        [Step::Each, rest @ ..] => match &each(rest)?[..] {
            // The one value keeps its quotes.
            [only] if !is_inner && only.get().starts_with('"') => quoted(only.get()),
            [only] if !is_inner => only.get().to_owned(),
            found => array(found.iter().map(|own| own.get()).collect())?,
        },
    };
    RawValue::from_string(text).ok().map(Cow::Owned)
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
        let texts: Vec<_> = (0..args.rows)
            .map(|row| texts.get(row).filter(|text| !text.trim().is_empty()).map(double_quoted))
            .collect();
        let mut values: Vec<_> = texts.iter().map(|text| parse(text.as_deref()?)).collect();
        let is_object = |value: &Option<&RawValue>| value.is_some_and(|own| own.get().starts_with('{'));
        if leaves.fails_fast
            && texts.iter().zip(&values).any(|(text, value)| {
                text.is_some() && (value.is_none() || (fields_of(&ty).is_some() && !is_object(value)))
            })
        {
            return Err(malformed());
        }
        // Malformed text gives a struct of NULLs.
        for (value, text) in values.iter_mut().zip(&texts).filter(|_| fields_of(&ty).is_some()) {
            *value = if is_object(value) { *value } else { text.as_ref().and_then(|_| parse("{}")) };
        }
        Ok(read(&values, &ty, &leaves, true)?.0)
    }))
}

/// The values, and which of them do not fit the type. A struct keeps its other fields, but a misfit voids an array or a map.
fn read(values: &[Option<&RawValue>], ty: &DataType, leaves: &Leaves, is_root: bool) -> Result<(ArrayRef, Vec<bool>)> {
    let values: Vec<_> = values.iter().map(|value| value.filter(|value| value.get() != "null")).collect();
    let lists = |each: &[Option<Vec<Option<&RawValue>>>],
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
        crate::table::variant::parse_json(&values.iter().map(|value| Some((*value)?.get())).collect(), true)?
    } else if let Some(element) = element_of(ty) {
        // At the root, one object passes for an array of it.
        let is_alone = |value: &RawValue| is_root && fields_of(element).is_some() && value.get().starts_with('{');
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
    } else if ty.is_nested() {
        let objects: Vec<_> = values.iter().map(|value| members((*value)?)).collect();
        if let Some((_, value)) = entry_of(ty) {
            let each: Vec<_> =
                objects.iter().map(|own| Some(own.as_ref()?.iter().map(|(_, value)| Some(*value)).collect())).collect();
            let (all, places) = lists(&each, value)?;
            let keys: ArrayRef = std::sync::Arc::new(StringViewArray::from_iter_values(
                objects.iter().flatten().flatten().map(|(key, _)| key),
            ));
            map_from(&joined(&keys, &places)?, &joined(&all, &places)?)?
        } else {
            let fields = fields_of(ty).cloned().unwrap_or_default();
            let column = |name: &str, ty| {
                let own: Vec<_> =
                    objects.iter().map(|own| Some(own.as_ref()?.iter().rfind(|(key, _)| key == name)?.1)).collect();
                Ok(read(&own, ty, leaves, false)?.0)
            };
            let columns = fields.iter().map(|field| column(field.name(), field.data_type())).collect::<Result<_>>()?;
            let names: Vec<_> = fields.iter().map(|field| field.name().clone()).collect();
            struct_from(
                &names,
                columns,
                Some(objects.iter().map(Option::is_some).collect::<NullBuffer>()),
                values.len(),
            )?
        }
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

/// The text from which a cast gives the value. `None` if JSON of this kind does not go into the type.
fn leaf_text<'a>(value: &'a RawValue, ty: &DataType) -> Option<Cow<'a, str>> {
    let is_number = value.get().starts_with(|first: char| first == '-' || first.is_ascii_digit());
    match string(value) {
        Some(text) if ty.is_floating() => {
            Some(text).filter(|text| ["NaN", "Infinity", "-Infinity", "+Infinity", "+INF", "-INF"].contains(&&**text))
        }
        Some(text) if ty.is_decimal() => Some(text.replace(',', "").into()),
        Some(text) => Some(text).filter(|_| ty.is_string() || is_datetime(ty)),
        None if matches!(ty, DataType::Timestamp(_, Some(_))) => Some(
            chrono::DateTime::from_timestamp(value.get().parse().ok()?, 0)?
                .format("%Y-%m-%d %H:%M:%SZ")
                .to_string()
                .into(),
        ),
        None if ty.is_string() => compact(value, 0).map(Cow::Owned),
        None => {
            ((is_number && ty.is_numeric()) || (!is_number && *ty == DataType::Boolean)).then(|| value.get().into())
        }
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
