//! The partition transforms, as `system.bucket(16, id)` and the like.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use datafusion::arrow::datatypes::{DataType, Int64Type};

use super::Function;
use crate::error::{Error, Result};
use crate::scan::TRANSFORM_PREFIX;
use crate::table::arrays::{cast_keeping_instants, checked_cast, wrong_shape};
use crate::table::{Primitive, Transform, Type, UTC};

pub(super) fn functions() -> Vec<Function> {
    let function = |name: &'static str| {
        let arity = if ["bucket", "truncate"].contains(&name) { 2 } else { 1 };
        Function::new(format!("{TRANSFORM_PREFIX}{name}"), &[arity], move |arguments| {
            let number = (arity == 2).then(|| constant(&arguments[0])).transpose()?;
            apply(&Transform::named(name, number)?, &arguments[arity - 1])
        })
    };
    ["bucket", "truncate", "years", "months", "days", "hours", "year", "month", "day", "hour"].map(function).into()
}

fn constant(numbers: &ArrayRef) -> Result<i64> {
    if !numbers.data_type().is_integer() {
        return Err(wrong_shape(numbers, "whole number first"));
    }
    let numbers = checked_cast(numbers, &DataType::Int64)?;
    let mut numbers = numbers.as_primitive::<Int64Type>().iter();
    let first = numbers.next().unwrap_or(Some(1));
    first.filter(|_| numbers.all(|other| other == first)).ok_or_else(|| Error::invalid("its number must be a constant"))
}

fn apply(transform: &Transform, values: &ArrayRef) -> Result<ArrayRef> {
    if values.data_type().is_null() {
        return Ok(new_null_array(&transform.result_type(&Primitive::Unknown).to_arrow(UTC), values.len()));
    }
    match Type::from_arrow(values.data_type()) {
        Ok(Type::Primitive(ty)) if transform.accepts(&ty) => {
            transform.apply(&cast_keeping_instants(values, &ty.to_arrow(UTC))?, &ty)
        }
        _ => Err(Error::invalid(format!("it takes no value of type {}", Type::describe(values.data_type())))),
    }
}
