//! Tools for kernels on arrays and maps, whatever their elements' types.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, UInt32Array, new_null_array,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::{interleave, take};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::utils::normalize_float_zero;

use super::time::fitting;
use super::types::map_of;
use crate::error::{Error, ErrorClass, Result};

/// The most elements of all the arrays that one batch of a kernel may make.
const MAX_ELEMENTS: usize = 1 << 26;

fn element(ty: &DataType) -> FieldRef {
    Arc::new(Field::new_list_field(ty.clone(), true))
}

pub(super) fn check_count(elements: usize) -> Result<usize> {
    let cause = || {
        format!(
            "the arrays or strings of one batch of rows cannot have over {MAX_ELEMENTS} elements; set datafusion.execution.batch_size lower"
        )
    };
    if elements > MAX_ELEMENTS { Err(Error::of(ErrorClass::ResourceExhausted, cause())) } else { Ok(elements) }
}

pub(super) struct Lists(ListArray);

impl Lists {
    pub fn of(array: &ArrayRef) -> Result<Self> {
        array.as_list_opt().cloned().map(Self).ok_or_else(|| Error::internal("a kernel got no list"))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn values(&self) -> &ArrayRef {
        self.0.values()
    }

    /// Where a row's elements are among the values. `None` for NULL.
    pub fn get(&self, row: usize) -> Option<Range<usize>> {
        let offsets = self.0.value_offsets();
        self.0.is_valid(row).then(|| offsets[row] as usize..offsets[row + 1] as usize)
    }

    pub fn places(&self, row: usize) -> Range<usize> {
        self.get(row).unwrap_or_default()
    }

    /// Without the values that no row has, on which a kernel must not fail.
    pub fn compact(&self) -> Result<Self> {
        Self::of(&self.select(|_, places| Ok(Some(places.collect())))?)
    }

    /// With another value in the place of each.
    pub fn with_values(&self, values: ArrayRef) -> Result<ArrayRef> {
        Ok(Arc::new(ListArray::try_new(
            element(values.data_type()),
            self.0.offsets().clone(),
            values,
            self.0.nulls().cloned(),
        )?))
    }

    pub fn into_array(self) -> ArrayRef {
        Arc::new(self.0)
    }

    /// Lists of the elements at the places that `choose` gives for each row that is not NULL.
    pub fn select(
        &self,
        mut choose: impl FnMut(usize, Range<usize>) -> Result<Option<Vec<usize>>>,
    ) -> Result<ArrayRef> {
        build(&[self.values()], self.len(), |row| {
            let chosen = self.get(row).map(|places| choose(row, places)).transpose()?.flatten();
            Ok(chosen.map(|places| places.into_iter().map(|place| Some((0, place))).collect()))
        })
    }
}

/// One of several arrays, and a place in it. `None` for NULL.
pub(super) type Source = Option<(usize, usize)>;

/// A list for each row, of values from `sources`, which have one type.
pub(super) fn build(
    sources: &[&ArrayRef],
    rows: usize,
    mut list: impl FnMut(usize) -> Result<Option<Vec<Source>>>,
) -> Result<ArrayRef> {
    let (mut places, mut lengths, mut is_valid) = (Vec::new(), Vec::new(), Vec::new());
    for row in 0..rows {
        let list = list(row)?;
        is_valid.push(list.is_some());
        lengths.push(list.as_ref().map_or(0, Vec::len));
        places.extend(list.into_iter().flatten().map(|source| source.unwrap_or((sources.len(), 0))));
        check_count(places.len())?;
    }
    let null = new_null_array(sources.first().map_or(&DataType::Null, |first| first.data_type()), 1);
    let values = interleave(&sources.iter().copied().chain([&null]).map(AsRef::as_ref).collect::<Vec<_>>(), &places)?;
    let (offsets, nulls) = (OffsetBuffer::from_lengths(lengths), Some(NullBuffer::from(is_valid)));
    Ok(Arc::new(ListArray::try_new(element(values.data_type()), offsets, values, nulls)?))
}

/// One of `values`, or NULL, for each row.
pub(super) fn pick(
    values: &ArrayRef,
    rows: usize,
    place: impl FnMut(usize) -> Result<Option<usize>>,
) -> Result<ArrayRef> {
    let places = (0..rows).map(place).map(|place| place?.map(fitting::<u32, _>).transpose());
    Ok(take(values, &places.collect::<Result<UInt32Array>>()?, None)?)
}

/// Values of any type in a form that compares and sorts as they do, with NULL first.
pub(super) struct Keys {
    rows: Rows,
    nulls: Option<NullBuffer>,
}

impl Keys {
    pub fn of(values: &ArrayRef) -> Result<Self> {
        let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
        Ok(Self { rows: converter.convert_columns(&[normalize_float_zero(values)])?, nulls: values.logical_nulls() })
    }

    /// The values of type `ty` whose keys are in a binary array.
    pub fn values_of(keys: &ArrayRef, ty: &DataType) -> Result<ArrayRef> {
        let converter = RowConverter::new(vec![SortField::new(ty.clone())])?;
        let (parser, null) = (converter.parser(), converter.convert_columns(&[new_null_array(ty, 1)])?);
        let rows = keys.as_binary::<i32>().iter().map(|key| key.map_or(null.row(0), |key| parser.parse(key)));
        converter.convert_rows(rows)?.pop().ok_or_else(|| Error::internal("a key has no value"))
    }

    pub fn get(&self, place: usize) -> Option<&[u8]> {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(place)).then(|| self.rows.row(place).data())
    }
}

/// The keys and the values of maps, as lists.
pub(super) fn map_parts(maps: &ArrayRef) -> Result<(Lists, Lists)> {
    let maps = maps.as_map_opt().ok_or_else(|| Error::internal("a kernel got no map"))?;
    let lists = |values: &ArrayRef| {
        ListArray::try_new(
            element(values.data_type()),
            maps.offsets().clone(),
            Arc::clone(values),
            maps.nulls().cloned(),
        )
    };
    Ok((Lists(lists(maps.keys())?), Lists(lists(maps.values())?)))
}

/// Maps of lists of keys and lists of values. A key that is NULL or repeated is an error.
pub(super) fn map_from(keys: &ArrayRef, values: &ArrayRef) -> Result<ArrayRef> {
    let (keys, values) = (Lists::of(keys)?, Lists::of(values)?);
    let where_both = |own: &Lists, other: &Lists| {
        let same_length = |row, places: Range<usize>| match other.get(row) {
            Some(others) if others.len() != places.len() => Err(Error::invalid("a map needs as many values as keys")),
            others => Ok(others.map(|_| places.collect())),
        };
        Lists::of(&own.select(same_length)?)
    };
    let (keys, values) = (where_both(&keys, &values)?, where_both(&values, &keys)?);
    let compared = Keys::of(keys.values())?;
    for row in 0..keys.len() {
        let mut seen = HashSet::new();
        for place in keys.places(row) {
            if !seen.insert(compared.get(place).ok_or_else(|| Error::invalid("a map's key cannot be NULL"))?) {
                return Err(Error::of(ErrorClass::DuplicatedMapKey, "a map cannot have one key twice"));
            }
        }
    }
    let ty = map_of(keys.values().data_type().clone(), values.values().data_type().clone());
    let DataType::Map(entry, _) = ty else { return Err(Error::internal("a map has another type")) };
    let DataType::Struct(fields) = entry.data_type().clone() else {
        return Err(Error::internal("a map has no entries"));
    };
    let entries = StructArray::try_new(fields, vec![Arc::clone(keys.values()), Arc::clone(values.values())], None)?;
    Ok(Arc::new(MapArray::try_new(entry, keys.0.offsets().clone(), entries, keys.0.nulls().cloned(), false)?))
}

pub(super) fn struct_from(
    names: &[String],
    columns: Vec<ArrayRef>,
    nulls: Option<NullBuffer>,
    rows: usize,
) -> Result<ArrayRef> {
    let fields = names.iter().zip(&columns).map(|(name, column)| Field::new(name, column.data_type().clone(), true));
    Ok(Arc::new(StructArray::try_new_with_length(fields.collect(), columns, nulls, rows)?))
}
