//! How a table's columns are stored in Parquet, and the last check of rows on their way there.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StructArray, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{self as arrow, DataType, Decimal128Type, SchemaRef};
use datafusion::parquet::basic::EdgeInterpolationAlgorithm::{ANDOYER, KARNEY, SPHERICAL, THOMAS, VINCENTY};
use datafusion::parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use datafusion::parquet::schema::types::{SchemaDescriptor, Type as ParquetType, TypePtr};

use crate::error::{Context, Error, ErrorClass, Result, excerpt};
use crate::table::arrays::{
    canonical_nans, cast_keeping_instants, masked_by, uuids_from_text, with_elements, with_entries, wrong_shape,
};
use crate::table::geo::{self, GeoType};
use crate::table::value::decimal_width;
use crate::table::{Field, Primitive, StoredNames, Type, UTC};

/// The schema of the files that one write makes.
#[derive(Debug)]
pub(crate) struct FileSchema {
    /// The fields that batches bring, in order.
    pub(super) fields: Vec<Field>,
    pub(super) arrow: SchemaRef,
    pub(super) parquet: SchemaDescriptor,
    max_lengths: HashMap<i32, u32>,
}

impl FileSchema {
    pub fn new(fields: Vec<Field>, names: &StoredNames) -> Result<Self> {
        fields.iter().try_for_each(Field::check_supported)?;
        let root = ParquetType::group_type_builder("table").with_fields(parquet_fields(&fields, names)?).build()?;
        let arrow = Arc::new(arrow::Schema::new(arrow_fields(&fields, names)));
        Ok(Self {
            fields,
            arrow,
            parquet: SchemaDescriptor::new(Arc::new(root)),
            max_lengths: names.max_lengths.clone(),
        })
    }

    /// Fails on a string that is longer than its declared length.
    pub(super) fn check_lengths(&self, columns: &[ArrayRef]) -> Result<()> {
        let mut columns = self.fields.iter().zip(columns).filter(|_| !self.max_lengths.is_empty());
        columns.try_for_each(|(field, column)| {
            check_lengths(column, field, &self.max_lengths).context(|| format!("column {}", field.name))
        })
    }

    pub(super) fn field_names(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|field| field.name.as_str())
    }

    /// The fields that have a column in the file.
    pub(super) fn stored_fields(&self) -> impl Iterator<Item = &Field> {
        stored(&self.fields)
    }

    /// Turns columns as queries see them into a batch to store. Fails on a null in a required field.
    pub fn conform(&self, columns: &[ArrayRef]) -> Result<RecordBatch> {
        let stored = self.fields.iter().zip(columns).filter(|(field, _)| is_stored(field));
        let columns =
            stored.zip(self.arrow.fields()).map(|((field, column), to)| conform(column, field, to, &field.name, 0));
        Ok(RecordBatch::try_new(Arc::clone(&self.arrow), columns.collect::<Result<_>>()?)?)
    }
}

fn is_stored(field: &Field) -> bool {
    field.ty != Type::Primitive(Primitive::Unknown)
}

pub(super) fn stored(fields: &[Field]) -> impl Iterator<Item = &Field> {
    fields.iter().filter(|field| is_stored(field))
}

/// `excused_nulls` counts the rows whose parent struct is null, where even a required field is.
fn conform(array: &ArrayRef, field: &Field, to: &arrow::Field, name: &str, excused_nulls: usize) -> Result<ArrayRef> {
    if field.required && array.logical_null_count() > excused_nulls {
        return Err(Error::of(
            ErrorClass::NotNullViolation,
            format!("column {name} is NOT NULL, but a row has NULL there"),
        ));
    }
    let child = |array: &ArrayRef, field: &Field, to: &arrow::Field, excused| {
        conform(array, field, to, &format!("{name}.{}", field.name), excused)
    };
    match (&field.ty, to.data_type()) {
        (Type::Struct(fields), DataType::Struct(to)) => {
            let parent = array.as_struct_opt().ok_or_else(|| wrong_shape(array, "struct"))?;
            let columns = fields.iter().zip(parent.columns()).filter(|(field, _)| is_stored(field)).zip(to);
            let columns =
                columns.map(|((field, column), to)| child(&masked_by(parent, column)?, field, to, parent.null_count()));
            Ok(Arc::new(StructArray::try_new(to.clone(), columns.collect::<Result<_>>()?, parent.nulls().cloned())?))
        }
        (Type::List(element), DataType::List(to)) => {
            let array = compact(array)?;
            let list = array.as_list_opt().ok_or_else(|| wrong_shape(&array, "list"))?;
            with_elements(list, to, child(list.values(), element, to, 0)?)
        }
        (Type::Map(entry), DataType::Map(to, _)) => {
            let array = compact(array)?;
            let map = array.as_map_opt().ok_or_else(|| wrong_shape(&array, "map"))?;
            let [key, value] = &**entry;
            let DataType::Struct(pair) = to.data_type() else { return Err(wrong_shape(&array, "map")) };
            with_entries(map, to, child(map.keys(), key, &pair[0], 0)?, child(map.values(), value, &pair[1], 0)?)
        }
        (Type::Primitive(Primitive::Geo(_)), _) => Ok(Arc::new(geo::unwrap(array)?)),
        (Type::Primitive(Primitive::Uuid), _) => uuids_from_text(array).context(|| format!("column {name}")),
        // Arithmetic at the largest precision can leave it, and so can a file that is being loaded.
        (_, DataType::Decimal128(precision, _)) if array.data_type() == to.data_type() => {
            array
                .as_primitive::<Decimal128Type>()
                .validate_decimal_precision(*precision)
                .context(|| format!("column {name}"))?;
            Ok(Arc::clone(array))
        }
        (_, to) => Ok(canonical_nans(cast_keeping_instants(array, to).context(|| format!("column {name}"))?)),
    }
}

fn check_lengths(array: &ArrayRef, field: &Field, max_lengths: &HashMap<i32, u32>) -> Result<()> {
    let children = match (&field.ty, max_lengths.get(&field.id)) {
        (Type::Primitive(_), Some(max)) => {
            let is_long = |text: &&str| text.len() > *max as usize && text.chars().count() > *max as usize;
            return match array.as_string_view_opt().into_iter().flatten().flatten().find(is_long) {
                Some(text) => Err(Error::invalid(format!("'{}' is too long for varchar({max})", excerpt(text)))),
                None => Ok(()),
            };
        }
        (Type::Primitive(_), None) => return Ok(()),
        _ if let Some(parent) = array.as_struct_opt() => {
            parent.columns().iter().map(|child| masked_by(parent, child)).collect::<Result<_>>()?
        }
        (Type::List(_), _) => Vec::from_iter(compact(array)?.as_list_opt::<i32>().map(|list| list.values().clone())),
        _ => compact(array)?.as_map_opt().map(|map| map.entries().columns().to_vec()).unwrap_or_default(),
    };
    children.iter().zip(field.ty.children()).try_for_each(|(array, field)| check_lengths(array, field, max_lengths))
}

/// Drops the elements that no row refers to, which slices and null rows leave behind.
fn compact(array: &ArrayRef) -> Result<ArrayRef> {
    let rows: UInt32Array = (0..array.len()).map(|row| array.is_valid(row).then_some(row as u32)).collect();
    Ok(take(array, &rows, None)?)
}

fn arrow_fields(fields: &[Field], names: &StoredNames) -> arrow::Fields {
    stored(fields).map(|field| arrow_field(field, names)).collect()
}

fn arrow_field(field: &Field, names: &StoredNames) -> arrow::Field {
    let data_type = match &field.ty {
        _ if let Some(bits) = names.narrow_ints.get(&field.id) => {
            if *bits == 8 {
                DataType::Int8
            } else {
                DataType::Int16
            }
        }
        Type::Primitive(Primitive::Uuid) => DataType::FixedSizeBinary(16),
        Type::Primitive(Primitive::Geo(_)) => DataType::BinaryView,
        Type::Primitive(primitive) => primitive.to_arrow(UTC),
        Type::Struct(fields) => DataType::Struct(arrow_fields(fields, names)),
        Type::List(element) => DataType::List(Arc::new(arrow_field(element, names))),
        Type::Map(entry) => DataType::Map(
            Arc::new(arrow::Field::new_struct("key_value", arrow_fields(&entry[..], names), false)),
            false,
        ),
    };
    arrow::Field::new(names.of(field), data_type, !field.required)
}

fn parquet_fields(fields: &[Field], names: &StoredNames) -> Result<Vec<TypePtr>> {
    stored(fields).map(|field| parquet_field(field, names).map(Arc::new)).collect()
}

/// Spelled out here because Arrow's own conversion has no UUID and stores `decimal(1)` as a long.
fn parquet_field(field: &Field, names: &StoredNames) -> Result<ParquetType> {
    let repetition = if field.required { Repetition::REQUIRED } else { Repetition::OPTIONAL };
    let (name, id) = (names.of(field), Some(field.id).filter(|id| !names.without_ids.contains(id)));
    let group = ParquetType::group_type_builder(name).with_repetition(repetition).with_id(id);
    let children = parquet_fields(field.ty.children(), names)?;
    let is_whole = match &field.ty {
        Type::Struct(_) => !children.is_empty(),
        other => children.len() == other.children().len(),
    };
    if !is_whole {
        return Err(Error::unsupported(format!("column {} of type {} cannot be stored", field.name, field.ty)));
    }
    let repeated = |name| {
        ParquetType::group_type_builder(name)
            .with_repetition(Repetition::REPEATED)
            .with_fields(children.clone())
            .build()
    };
    let primitive = match &field.ty {
        Type::Primitive(primitive) => primitive,
        Type::Struct(_) => return Ok(group.with_fields(children).build()?),
        Type::List(_) => {
            return Ok(group
                .with_logical_type(Some(LogicalType::List))
                .with_fields(vec![Arc::new(repeated("list")?)])
                .build()?);
        }
        Type::Map(_) => {
            return Ok(group
                .with_logical_type(Some(LogicalType::Map))
                .with_fields(vec![Arc::new(repeated("key_value")?)])
                .build()?);
        }
    };
    let of = |physical| ParquetType::primitive_type_builder(name, physical).with_repetition(repetition).with_id(id);
    let annotated = |physical, logical| of(physical).with_logical_type(Some(logical));
    let builder = match primitive {
        Primitive::Boolean => of(Physical::BOOLEAN),
        Primitive::Int if let Some(bits) = names.narrow_ints.get(&field.id) => {
            annotated(Physical::INT32, LogicalType::integer(bits.cast_signed(), true))
        }
        Primitive::Int => of(Physical::INT32),
        Primitive::Long => of(Physical::INT64),
        Primitive::Float => of(Physical::FLOAT),
        Primitive::Double => of(Physical::DOUBLE),
        Primitive::Decimal { precision, scale } => {
            let stored = match precision {
                ..=9 => of(Physical::INT32),
                10..=18 => of(Physical::INT64),
                _ => of(Physical::FIXED_LEN_BYTE_ARRAY).with_length(decimal_width(*precision) as i32),
            };
            let (precision, scale) = (i32::from(*precision), i32::from(*scale));
            stored
                .with_logical_type(Some(LogicalType::decimal(scale, precision)))
                .with_precision(precision)
                .with_scale(scale)
        }
        Primitive::Date => annotated(Physical::INT32, LogicalType::Date),
        Primitive::Time => annotated(Physical::INT64, LogicalType::time(false, TimeUnit::MICROS)),
        Primitive::Timestamp { nanos, zoned } => annotated(
            Physical::INT64,
            LogicalType::timestamp(*zoned, if *nanos { TimeUnit::NANOS } else { TimeUnit::MICROS }),
        ),
        Primitive::String => annotated(Physical::BYTE_ARRAY, LogicalType::String),
        Primitive::Uuid => annotated(Physical::FIXED_LEN_BYTE_ARRAY, LogicalType::Uuid).with_length(16),
        Primitive::Fixed(length) => of(Physical::FIXED_LEN_BYTE_ARRAY).with_length(*length),
        Primitive::Variant => {
            let part = |name| {
                let part = ParquetType::primitive_type_builder(name, Physical::BYTE_ARRAY);
                part.with_repetition(Repetition::REQUIRED).build().map(Arc::new)
            };
            let group = group.with_logical_type(Some(LogicalType::variant(Some(1))));
            return Ok(group.with_fields(vec![part("metadata")?, part("value")?]).build()?);
        }
        Primitive::Geo(GeoType { crs, algorithm }) => {
            let algorithms = geo::ALGORITHMS.into_iter().zip([SPHERICAL, VINCENTY, THOMAS, ANDOYER, KARNEY]);
            let logical = match algorithms.into_iter().find(|(name, _)| Some(*name) == algorithm.as_deref()) {
                Some((_, edges)) => LogicalType::geography(crs.clone(), Some(edges)),
                None => LogicalType::geometry(crs.clone()),
            };
            annotated(Physical::BYTE_ARRAY, logical)
        }
        Primitive::Binary
        | Primitive::Coordinate(_)
        | Primitive::Unknown
        | Primitive::Arrow(_)
        | Primitive::Unsupported(_) => of(Physical::BYTE_ARRAY),
    };
    Ok(builder.build()?)
}
