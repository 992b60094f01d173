//! Variant columns as Arrow arrays: a struct of each value's metadata and bytes, never shredded.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringViewArray, StructArray};
use datafusion::arrow::datatypes::{DataType, Field, Fields};
use parquet_variant::{ObjectFieldBuilder, Variant, VariantBuilderExt};
use parquet_variant::{VariantDecimal4, VariantDecimal8, VariantDecimal16};
use parquet_variant_compute::{VariantArray, VariantArrayBuilder, cast_to_variant_with_options, unshred_variant};
use parquet_variant_json::VariantToJson;

use super::arrays::{STRICT, checked_cast, holds, is_variant_or_geo, wrong_shape};
use super::json::{Json, only_value};
use crate::error::{Error, Result};
use datafusion::arrow::array::BinaryViewArray;
use datafusion::arrow::compute::{is_not_null, kernels::zip::zip};

/// Building and printing a value recurse once for each level.
const MAX_DEPTH: usize = 100;

/// No struct column has these, because its fields are nullable and its binaries are not views.
pub(crate) fn fields() -> Fields {
    ["metadata", "value"].map(|name| Field::new(name, DataType::BinaryView, false)).into_iter().collect()
}

pub(crate) fn is_variant(data_type: &DataType) -> bool {
    let is_part = |field: &Field, name: &str| field.name() == name && *field.data_type() == DataType::BinaryView;
    matches!(data_type, DataType::Struct(parts) if matches!(&parts[..], [metadata, value]
        if is_part(metadata, "metadata") && !metadata.is_nullable() && is_part(value, "value")))
}

/// Takes the layout of any file, shredded or not.
pub(crate) fn from_stored(array: &dyn Array) -> Result<ArrayRef> {
    finish(&unshred_variant(&VariantArray::try_new(array)?)?)
}

pub(crate) fn finish(variants: &VariantArray) -> Result<ArrayRef> {
    let parts = [variants.metadata_column(), variants.value_column()];
    let mut parts: Vec<_> =
        parts.into_iter().map(|part| checked_cast(part, &DataType::BinaryView)).collect::<Result<_>>()?;
    // A shredded variant that has neither a value nor a typed one is the variant null, whose encoding is one zero.
    if let Some(values) =
        parts.last_mut().filter(|values| values.null_count() > variants.nulls().map_or(0, |nulls| nulls.null_count()))
    {
        *values = zip(&is_not_null(values)?, values, &BinaryViewArray::new_scalar([0]))?;
    }
    Ok(Arc::new(StructArray::try_new(fields(), parts, variants.nulls().cloned())?))
}

/// Each row's value, checked so that nothing done with it can panic.
pub(crate) fn values(array: &dyn Array) -> Result<impl Iterator<Item = Result<Option<Variant<'_, '_>>>>> {
    let parts = array.as_struct_opt().filter(|_| is_variant(array.data_type()));
    let parts = parts.ok_or_else(|| wrong_shape(array, "variant"))?;
    let (metadata, bytes) = (parts.column(0).as_binary_view(), parts.column(1).as_binary_view());
    let value = move |row| {
        Variant::try_new(metadata.value(row), bytes.value(row))
            .map_err(|error| Error::from(error).context("a variant is damaged"))
    };
    Ok((0..parts.len()).map(move |row| parts.is_valid(row).then(|| value(row)).transpose()))
}

/// Each value as a variant of its own type. Text stays text.
pub(crate) fn from_values(array: &ArrayRef) -> Result<ArrayRef> {
    match array.data_type() {
        variant if is_variant(variant) => from_stored(array),
        other if holds(other, &is_variant_or_geo) => {
            Err(Error::unsupported("a geometry, or a value with a variant inside it, cannot be converted to a variant"))
        }
        _ => finish(&cast_to_variant_with_options(array, &STRICT)?),
    }
}

pub(crate) fn to_json(array: &dyn Array) -> Result<ArrayRef> {
    let texts = values(array)?.map(|value| value?.as_ref().map(json_of).transpose());
    Ok(Arc::new(texts.collect::<Result<StringViewArray>>()?))
}

pub(crate) fn json_of(value: &Variant) -> Result<String> {
    Ok(match value.as_f64().filter(|number| !number.is_finite()) {
        // JSON has no such number.
        Some(number) => format!("\"{}\"", number.to_string().replace("inf", "Infinity")),
        None => value.to_json_string()?,
    })
}

/// With `is_lenient`, text that is not JSON gives null.
pub(crate) fn parse_json(texts: &StringViewArray, is_lenient: bool) -> Result<ArrayRef> {
    let mut builder = VariantArrayBuilder::new(texts.len());
    for text in texts {
        let Some(text) = text else {
            builder.append_null();
            continue;
        };
        match only_value(text).and_then(|json| append(json, &mut builder, 0)) {
            Ok(()) => {}
            Err(_) if is_lenient => builder.append_null(),
            Err(cause) => {
                return Err(Error::invalid(format!("'{}': {cause}", super::transform::truncate_text(text, 60))));
            }
        }
    }
    finish(&builder.build())
}

/// Arrow's own parser would round decimals and large integers to doubles.
fn append(json: &str, builder: &mut impl VariantBuilderExt, depth: usize) -> Result<(), String> {
    if depth > MAX_DEPTH {
        return Err(format!("it is nested more than {MAX_DEPTH} deep"));
    }
    match Json::of(json)? {
        Json::Null => builder.append_value(Variant::Null),
        Json::Boolean => builder.append_value(json == "true"),
        Json::Number => builder.append_value(number(json).ok_or("a number is out of range")?),
        Json::Text(text) => builder.append_value(&*text),
        Json::Array(items) => {
            let mut list = builder.try_new_list().map_err(|error| error.to_string())?;
            items.into_iter().try_for_each(|item| append(item, &mut list, depth + 1))?;
            list.finish();
        }
        Json::Object(members) => {
            let (mut object, mut keys) = (builder.try_new_object().map_err(|error| error.to_string())?, HashSet::new());
            for (key, value) in &members {
                if !keys.insert(key) {
                    return Err(format!("the key {key} comes twice in one object"));
                }
                append(value, &mut ObjectFieldBuilder::new(key, &mut object), depth + 1)?;
            }
            object.finish();
        }
    }
    Ok(())
}

/// The narrowest type that holds it exactly, or else a double.
fn number(text: &str) -> Option<Variant<'static, 'static>> {
    let integer = || {
        let narrow = text.parse().map(Variant::Int8).or_else(|_| text.parse().map(Variant::Int16));
        narrow.or_else(|_| text.parse().map(Variant::Int32)).or_else(|_| text.parse().map(Variant::Int64)).ok()
    };
    let decimal = || {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let (unscaled, scale) = (format!("{whole}{fraction}"), fraction.len().try_into().ok()?);
        let small = || Some(VariantDecimal4::try_new(unscaled.parse().ok()?, scale).ok()?.into());
        let medium = || Some(VariantDecimal8::try_new(unscaled.parse().ok()?, scale).ok()?.into());
        small().or_else(medium).or_else(|| Some(VariantDecimal16::try_new(unscaled.parse().ok()?, scale).ok()?.into()))
    };
    integer().or_else(decimal).or_else(|| text.parse().ok().filter(|n: &f64| n.is_finite()).map(Variant::Double))
}
