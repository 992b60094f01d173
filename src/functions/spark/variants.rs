//! Spark's functions of variants, on those that the default dialect has.

use datafusion::arrow::array::{ArrayRef, Int32Array, StringViewArray};
use datafusion::arrow::datatypes::DataType;
use parquet_variant::Variant;

use super::Entry;
use super::aggregates::collect;
use super::call::{Call, Typed};
use super::kernel::{Str, each_row};
use super::lists::{Lists, build, struct_from};
use super::records::Shape;
use super::types::{CLOCK, STRING, decimal, list_of, struct_of};
use crate::error::{Error, Result};
use crate::functions::variant::typed;
use crate::table::variant::{self, is_variant};

const MAX_DEPTH: usize = 128;

pub(super) const FUNCTIONS: &[Entry] = &[
    ("parse_json|try_parse_json(jsonStr)", |call| call.context.stock(call.name, call.all_to(&STRING)?, variant_type())),
    ("is_variant_null(expr)", |call| call.context.stock(call.name, vec![operand(&call)?], DataType::Boolean)),
    ("variant_get|try_variant_get(v, path[, type])", |mut call| {
        let found = call.context.stock("variant_get", vec![operand(&call)?, call.to(1, &STRING)?], variant_type())?;
        if call.args.len() == 2 {
            Ok(found)
        } else {
            call.context.cast_as(found, &call.constant_text(2)?, call.name.starts_with("try_"))
        }
    }),
    ("to_variant_object(expr)", |call| {
        if call.ty(0).is_nested() { call.context.cast(call.arg(0), &variant_type()) } else { Err(call.mismatch()) }
    }),
    ("schema_of_variant(v)", |call| {
        Ok(call.kernel(vec![operand(&call)?], STRING, |args| {
            let shapes = shapes(&args.array(0)?)?;
            each_row::<Str, _>(args.rows, &STRING, |row| Ok(shapes[row].as_ref().map(|own| own.print(true))))
        }))
    }),
    ("variant entries(v)", |call| {
        let names = ["pos", "key", "value"].map(str::to_owned);
        let ty = list_of(struct_of(names.iter().zip([DataType::Int32, STRING, variant_type()])));
        Ok(call.kernel(vec![operand(&call)?], ty, move |args| {
            let (all, mut lengths, mut entries) = (args.array(0)?, Vec::new(), Vec::new());
            for value in variant::values(&all)? {
                let own: Vec<_> = match value? {
                    Some(Variant::List(list)) => list.iter().map(|element| (None, element)).collect(),
                    Some(Variant::Object(object)) => object.iter().map(|(key, member)| (Some(key), member)).collect(),
                    _ => Vec::new(),
                };
                lengths.push(own.len());
                entries.extend((0..).zip(own));
            }
            let places: ArrayRef =
                std::sync::Arc::new(Int32Array::from_iter_values(entries.iter().map(|(place, _)| *place)));
            let keys: ArrayRef =
                std::sync::Arc::new(entries.iter().map(|(_, (key, _))| *key).collect::<StringViewArray>());
            let values =
                typed(entries.into_iter().map(|(_, (_, value))| Some(value)).collect(), &variant_type(), false)?;
            let (count, mut next) = (values.len(), 0..);
            let structs = struct_from(&names, vec![places, keys, values], None, count)?;
            build(&[&structs], args.rows, |row| {
                Ok(Some(next.by_ref().take(lengths[row]).map(|place| Some((0, place))).collect()))
            })
        }))
    }),
];

pub(super) const AGGREGATES: &[Entry] = &[("schema_of_variant_agg(v)", |call| {
    Ok(call.kernel(vec![collect(&call.with(vec![operand(&call)?]))?], STRING, |args| {
        let lists = Lists::of(&args.array(0)?)?;
        let shapes = shapes(lists.values())?;
        each_row::<Str, _>(args.rows, &STRING, |row| {
            Ok(shapes[lists.places(row)].iter().flatten().cloned().fold(Shape::Null, Shape::with).print(true))
        })
    }))
})];

fn variant_type() -> DataType {
    DataType::Struct(variant::fields())
}

fn operand(call: &Call) -> Result<Typed> {
    if is_variant(call.ty(0)) || call.ty(0).is_null() {
        call.context.cast(call.arg(0), &variant_type())
    } else {
        Err(call.mismatch())
    }
}

fn shapes(variants: &ArrayRef) -> Result<Vec<Option<Shape>>> {
    variant::values(variants)?.map(|value| value?.map(|value| shape_of(&value, 0)).transpose()).collect()
}

fn shape_of(value: &Variant, depth: usize) -> Result<Shape> {
    if depth > MAX_DEPTH {
        return Err(Error::unsupported(format!("the schema of a variant cannot be nested more than {MAX_DEPTH} deep")));
    }
    // Without the zeros at its end.
    let exact = |mut digits: i128, mut scale: u8| {
        while scale > 0 && digits % 10 == 0 {
            (digits, scale) = (digits / 10, scale - 1);
        }
        decimal((digits.unsigned_abs().checked_ilog10().unwrap_or(0) as i32 + 1).max(scale.into()), scale.into())
    };
    Ok(Shape::Leaf(match value {
        Variant::Null => return Ok(Shape::Null),
        Variant::List(list) => {
            return Ok(Shape::Array(Box::new(
                list.iter().try_fold(Shape::Null, |all, own| shape_of(&own, depth + 1).map(|own| all.with(own)))?,
            )));
        }
        Variant::Object(object) => {
            return Ok(Shape::Object(
                object
                    .iter()
                    .map(|(key, own)| Ok((key.to_owned(), shape_of(&own, depth + 1)?)))
                    .collect::<Result<_>>()?,
            ));
        }
        Variant::BooleanTrue | Variant::BooleanFalse => DataType::Boolean,
        Variant::Int8(_) | Variant::Int16(_) | Variant::Int32(_) | Variant::Int64(_) => DataType::Int64,
        Variant::Decimal4(number) => exact(number.integer().into(), number.scale()),
        Variant::Decimal8(number) => exact(number.integer().into(), number.scale()),
        Variant::Decimal16(number) => exact(number.integer(), number.scale()),
        Variant::Float(_) => DataType::Float32,
        Variant::Double(_) => DataType::Float64,
        Variant::Date(_) => DataType::Date32,
        Variant::TimestampMicros(_) | Variant::TimestampNanos(_) => {
            DataType::Timestamp(datafusion::arrow::datatypes::TimeUnit::Microsecond, Some("UTC".into()))
        }
        Variant::TimestampNtzMicros(_) | Variant::TimestampNtzNanos(_) => CLOCK,
        Variant::Binary(_) => DataType::Binary,
        Variant::String(_) | Variant::ShortString(_) | Variant::Uuid(_) | Variant::Time(_) => STRING,
    }))
}
