//! One schema for Parquet files whose columns differ in the case of a name, or in the width of a type.

use std::collections::HashMap;

use datafusion::arrow::datatypes::{DataType, TimeUnit};

use crate::error::{Context, Error, Result};
use crate::table::{Field, Primitive, Type, UTC};

/// Widens `all` so that it holds the columns of one more file too.
pub(super) fn add_columns(all: &mut Vec<Field>, columns: &[Field]) -> Result<()> {
    let exact: HashMap<_, _> = all.iter().enumerate().map(|(index, field)| (field.name.clone(), index)).collect();
    let alike: HashMap<_, _> =
        all.iter().enumerate().rev().map(|(index, field)| (field.name.to_lowercase(), index)).collect();
    for column in columns {
        // A file that has both `a` and `A` means two columns.
        let is_free = |index: &&usize| columns.iter().all(|other| other.name != all[**index].name);
        match exact.get(&column.name).or_else(|| alike.get(&column.name.to_lowercase()).filter(is_free)) {
            Some(index) => widen(&mut all[*index].ty, &column.ty).context(|| format!("column {}", column.name))?,
            None => all.push(column.clone()),
        }
    }
    Ok(())
}

fn widen(ty: &mut Type, other: &Type) -> Result<()> {
    match (&mut *ty, other) {
        (_, Type::Primitive(Primitive::Unknown)) => {}
        (Type::Primitive(Primitive::Unknown), _) => *ty = other.clone(),
        (Type::Struct(fields), Type::Struct(more)) => add_columns(fields, more)?,
        (Type::List(_), Type::List(_)) | (Type::Map(_), Type::Map(_)) => {
            let mut parts = ty.children_mut().iter_mut().zip(other.children());
            parts.try_for_each(|(part, other)| widen(&mut part.ty, &other.ty))?;
        }
        (Type::Primitive(own), Type::Primitive(other))
            if let Some(both) = common(own, other).or(common(other, own)) =>
        {
            *own = both;
        }
        _ => return Err(Error::invalid(format!("it is {other} here and {ty} in an earlier file"))),
    }
    Ok(())
}

/// The digits before and after the point.
fn digits(ty: &Primitive) -> Option<(u8, u8)> {
    match ty {
        Primitive::Int => Some((10, 0)),
        Primitive::Long => Some((19, 0)),
        Primitive::Decimal { precision, scale } => Some((precision.saturating_sub(*scale), *scale)),
        _ => None,
    }
}

/// A type that holds the values of both, for one order of the two.
fn common(a: &Primitive, b: &Primitive) -> Option<Primitive> {
    use Primitive::*;
    Some(match (a, b) {
        _ if a.widens_to(b) => b.clone(),
        // pandas stores a column of integers as doubles once it has a missing value. Reading checks that each fits.
        (Int | Long, Float | Double) => Double,
        (_, Decimal { .. }) => {
            let ((whole, scale), (other_whole, other_scale)) = digits(a).zip(digits(b))?;
            let scale = scale.max(other_scale);
            Decimal { precision: Some(whole.max(other_whole) + scale).filter(|precision| *precision <= 38)?, scale }
        }
        (Date, Timestamp { zoned: false, .. }) | (String | Fixed(_), Binary) => b.clone(),
        (Fixed(_), Fixed(_)) => Binary,
        (Time, Arrow(DataType::Time64(_))) => b.clone(),
        (Timestamp { nanos, zoned }, Timestamp { nanos: other, zoned: same }) if zoned == same => {
            Timestamp { nanos: *nanos || *other, zoned: *zoned }
        }
        (Arrow(DataType::Duration(unit)), Arrow(DataType::Duration(other))) => {
            Arrow(DataType::Duration(*unit.max(other)))
        }
        // INT96 doesn't say whether it has a zone.
        (Arrow(DataType::Timestamp(unit @ (TimeUnit::Microsecond | TimeUnit::Nanosecond), zone)), _) => {
            let DataType::Timestamp(other_unit, other_zone) = b.to_arrow(UTC) else { return None };
            Arrow(DataType::Timestamp(other_unit.max(*unit), zone.clone().or(other_zone)))
        }
        _ => return None,
    })
}
