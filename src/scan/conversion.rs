//! Turns the arrays that a file gives into the values of a table's fields.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StructArray, new_null_array};
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields, Float64Type, Int64Type};
use datafusion::common::ScalarValue;

use super::calendar::Calendar;
use super::twelve_bytes;
use crate::error::{Error, Result};
use crate::table::arrays::{
    canonical_nans, cast_keeping_instants, descend, masked_by, uuids_to_text, with_elements, with_entries, wrong_shape,
};
use crate::table::geo::GeoType;
use crate::table::variant;

/// How to get one field's values.
#[derive(Debug)]
pub(super) enum ColumnSource {
    /// From the sibling at this index.
    Stored(usize, Conversion),
    Constant(ScalarValue),
}

/// A calendar is given where old dates must be rebased.
#[derive(Debug)]
pub(super) enum Conversion {
    Cast(DataType, Option<Calendar>),
    Null(DataType),
    Int96 {
        to: DataType,
        is_exact: bool,
        calendar: Option<Calendar>,
    },
    Interval,
    /// From 64-bit integers, which a double holds only up to 2^53.
    ExactDouble,
    /// From decimals, as which COPY writes a literal such as `1.5`.
    NearestFloat(DataType),
    Uuid,
    Variant,
    Geo(GeoType),
    Struct(Fields, Vec<ColumnSource>),
    List(FieldRef, Box<Conversion>),
    Map(FieldRef, Box<[Conversion; 2]>),
}

fn rebased(array: &ArrayRef, calendar: Option<Calendar>) -> Result<ArrayRef> {
    calendar.map_or_else(|| Ok(Arc::clone(array)), |calendar| calendar.rebase(array))
}

fn exact_doubles(array: &ArrayRef) -> Result<ArrayRef> {
    let convert = |value: i64| match value as f64 {
        double if double as i128 == i128::from(value) => Ok(double),
        _ => Err(Error::invalid(format!("the integer {value} is read as a double, which cannot hold it"))),
    };
    let integers = array.as_primitive_opt::<Int64Type>().ok_or_else(|| wrong_shape(array, "bigint"))?;
    Ok(Arc::new(integers.try_unary::<_, Float64Type, _>(convert)?))
}

impl ColumnSource {
    /// The top-level columns that these need, in the order that a reader returns them.
    pub fn roots<'a>(sources: impl IntoIterator<Item = &'a Self>) -> Vec<usize> {
        let stored = sources.into_iter().filter_map(|source| match source {
            Self::Stored(index, _) => Some(*index),
            Self::Constant(_) => None,
        });
        stored.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    /// This field's values, given the arrays that were read for `roots`.
    pub fn extract(&self, roots: &[usize], arrays: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        self.values(|index| arrays.get(roots.binary_search(&index).ok()?), rows)
    }

    fn values<'a>(&self, sibling: impl Fn(usize) -> Option<&'a ArrayRef>, rows: usize) -> Result<ArrayRef> {
        match self {
            Self::Stored(index, conversion) => {
                conversion.apply(sibling(*index).ok_or_else(|| Error::invalid("a column was not decoded"))?)
            }
            Self::Constant(value) => Ok(value.to_array_of_size(rows)?),
        }
    }
}

impl Conversion {
    fn apply(&self, array: &ArrayRef) -> Result<ArrayRef> {
        match self {
            Self::Cast(to, calendar) => Ok(canonical_nans(cast_keeping_instants(&rebased(array, *calendar)?, to)?)),
            Self::Null(to) => Ok(new_null_array(to, array.len())),
            Self::Int96 { to, is_exact, calendar } => {
                rebased(&twelve_bytes::timestamps(array, to, *is_exact)?, *calendar)
            }
            Self::Interval => twelve_bytes::intervals(array),
            Self::NearestFloat(to) => crate::table::casts::exact_cast(array, to, false),
            Self::ExactDouble => exact_doubles(array),
            Self::Uuid => uuids_to_text(array),
            Self::Variant => variant::from_stored(array),
            // COPY writes a geometry as the struct that queries see.
            Self::Geo(ty) if array.data_type().is_nested() => ty.wrap(&descend(array, &[0])?),
            Self::Geo(ty) => ty.wrap(array),
            Self::Struct(fields, sources) => {
                let parent = array.as_struct_opt().ok_or_else(|| wrong_shape(array, "struct"))?;
                let child = |source: &ColumnSource| {
                    masked_by(parent, &source.values(|index| parent.columns().get(index), parent.len())?)
                };
                let children = sources.iter().map(child).collect::<Result<_>>()?;
                Ok(Arc::new(StructArray::try_new_with_length(
                    fields.clone(),
                    children,
                    parent.nulls().cloned(),
                    parent.len(),
                )?))
            }
            Self::List(field, element) => {
                let list = array.as_list_opt().ok_or_else(|| wrong_shape(array, "list"))?;
                with_elements(list, field, element.apply(list.values())?)
            }
            Self::Map(field, entry) => {
                let map = array.as_map_opt().ok_or_else(|| wrong_shape(array, "map"))?;
                with_entries(map, field, entry[0].apply(map.keys())?, entry[1].apply(map.values())?)
            }
        }
    }
}
