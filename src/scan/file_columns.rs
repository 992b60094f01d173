//! Matches a file's columns to a table's fields by id, at every depth, and says how to convert their values.

use std::sync::Arc;

use datafusion::arrow::datatypes::{self as arrow, DataType, FieldRef, Fields, SchemaRef, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderMetadata;

use super::calendar::Calendar;
use super::conversion::{ColumnSource, Conversion};
use super::parquet::ParquetReader;
use super::twelve_bytes::TwelveBytes;
use crate::error::{Context, Error, Result};
use crate::table::value::nullable_scalar;
use crate::table::{ColumnMatching, Field, MetadataColumn, NameMapping, Primitive, ScanFile, Type};

/// The types to decode a file in, which has strings as views.
pub(super) fn reader_schema(stored: &ArrowReaderMetadata) -> SchemaRef {
    fn retype(field: &FieldRef) -> FieldRef {
        let data_type = match field.data_type() {
            DataType::Struct(fields) => DataType::Struct(fields.iter().map(retype).collect()),
            DataType::List(element) => DataType::List(retype(element)),
            DataType::Map(entries, sorted) => DataType::Map(retype(entries), *sorted),
            DataType::Utf8 => DataType::Utf8View,
            leaf => leaf.clone(),
        };
        Arc::new(field.as_ref().clone().with_data_type(data_type))
    }
    Arc::new(arrow::Schema::new(stored.schema().fields().iter().map(retype).collect::<Fields>()))
}

/// A column of a file, at any depth.
#[derive(Debug)]
pub(super) struct FileColumn {
    pub id: Option<i32>,
    pub field: FieldRef,
    /// The index of its first Parquet leaf.
    pub leaf: usize,
    /// Set if it is such a leaf. Its `field` then has the type of the bytes.
    pub twelve_bytes: Option<TwelveBytes>,
    children: Vec<FileColumn>,
}

/// A file's columns, and where values come from for the fields that it lacks.
#[derive(Debug)]
pub(super) struct FileColumns {
    path: Arc<str>,
    roots: Vec<FileColumn>,
    /// `None` for a delete file, which may lack nothing.
    data_file: Option<Arc<ScanFile>>,
    calendar: Calendar,
}

impl FileColumns {
    pub fn of_data_file(reader: &ParquetReader, file: &Arc<ScanFile>, matching: ColumnMatching) -> Result<Self> {
        let fields = reader.footer.schema().fields();
        let (mapping, is_by_name) = match (matching, fields.iter().any(|field| stored_id(field).is_some())) {
            (ColumnMatching::Name(mapping), _) => (Some(mapping), true),
            (ColumnMatching::IdOrName(mapping), true) => (Some(mapping), false),
            (ColumnMatching::Id(_), true) => (None, false),
            (ColumnMatching::Id(Some(mapping)), false) => (Some(mapping), false),
            (ColumnMatching::IdOrName(_), false) => {
                return Err(Error::invalid(format!(
                    "{} has no field ids, and the table finds its columns by them",
                    file.path
                )));
            }
            (ColumnMatching::Id(None), false) => {
                return Err(Error::unsupported(format!(
                    "{} has no field ids, and the table has no name mapping (schema.name-mapping.default) to supply them",
                    file.path
                )));
            }
        };
        let roots =
            describe(reader, fields.iter().map(|field| (field.name().as_str(), field)), mapping, is_by_name, &mut 0);
        // Iceberg's readers take every file's days as they are stored, and so do the bounds in its manifests.
        let calendar = match matching {
            ColumnMatching::Id(_) => Calendar::default(),
            _ => Calendar::of(reader.metadata().file_metadata()),
        };
        Ok(Self { path: Arc::clone(&file.path), roots, data_file: Some(Arc::clone(file)), calendar })
    }

    pub fn of_delete_file(reader: &ParquetReader) -> Self {
        let roots = reader.footer.schema().fields().iter().map(|field| (field.name().as_str(), field));
        let roots = describe(reader, roots, None, false, &mut 0);
        Self { path: Arc::clone(&reader.path), roots, data_file: None, calendar: Calendar::default() }
    }

    /// Every column, at any depth.
    pub fn all(&self) -> impl Iterator<Item = &FileColumn> {
        let mut pending: Vec<_> = self.roots.iter().collect();
        std::iter::from_fn(move || pending.pop().inspect(|column| pending.extend(&column.children)))
    }

    /// Whether its oldest values are not stored as they are read.
    pub fn is_rebased(&self, column: &FileColumn) -> bool {
        self.calendar.affects(column.field.data_type(), column.twelve_bytes == Some(TwelveBytes::Int96))
    }

    /// The stored primitive with this id, if only structs lead to it.
    pub fn leaf(&self, id: i32) -> Option<&FileColumn> {
        fn find(columns: &[FileColumn], id: i32) -> Option<&FileColumn> {
            columns.iter().find_map(|column| match column.field.data_type() {
                DataType::Struct(_) => find(&column.children, id),
                other => (column.id == Some(id) && !other.is_nested()).then_some(column),
            })
        }
        find(&self.roots, id)
    }

    pub fn source(&self, field: &Field, zone: &str) -> Result<ColumnSource> {
        self.source_among(&self.roots, field, zone).context(|| format!("cannot read {}", self.path))
    }

    fn source_among(&self, siblings: &[FileColumn], field: &Field, zone: &str) -> Result<ColumnSource> {
        match siblings.iter().position(|column| column.id == Some(field.id)) {
            Some(index)
                if *siblings[index].field.data_type() != DataType::Null && field.ty != Primitive::Unknown.into() =>
            {
                Ok(ColumnSource::Stored(index, self.conversion(&siblings[index], field, zone)?))
            }
            _ => self.absent_value(field, zone).map(ColumnSource::Constant),
        }
    }

    /// The identity partition value, else the initial default, else null.
    fn absent_value(&self, field: &Field, zone: &str) -> Result<ScalarValue> {
        let absent = || Error::invalid(format!("it lacks the required column {}", field.name));
        let file = self.data_file.as_ref().ok_or_else(absent)?;
        let data_type = field.ty.to_arrow(zone);
        match (file.spec.identity_value(&file.partition, field.id).zip(field.ty.as_primitive()), &field.initial_default)
        {
            (Some((value, ty)), _) => nullable_scalar(value, ty, zone),
            (None, Some(default)) => Ok(default.cast_to(&data_type)?),
            (None, None) if field.required && MetadataColumn::from_id(field.id).is_none() => Err(absent()),
            (None, None) => Ok(ScalarValue::try_new_null(&data_type)?),
        }
    }

    fn conversion(&self, column: &FileColumn, field: &Field, zone: &str) -> Result<Conversion> {
        let stored = column.field.data_type();
        let calendar = self.is_rebased(column).then_some(self.calendar);
        Ok(match (&field.ty, field.ty.to_arrow(zone), stored, &column.children[..]) {
            (_, to, DataType::Null, _) => Conversion::Null(to),
            (ty, to @ DataType::Timestamp(TimeUnit::Microsecond | TimeUnit::Nanosecond, _), ..)
                if column.twelve_bytes == Some(TwelveBytes::Int96) =>
            {
                Conversion::Int96 { to, is_exact: matches!(ty, Type::Primitive(Primitive::Arrow(_))), calendar }
            }
            (_, DataType::Interval(_), ..) if column.twelve_bytes == Some(TwelveBytes::Interval) => {
                Conversion::Interval
            }
            (Type::Struct(fields), DataType::Struct(to), DataType::Struct(_), children) => Conversion::Struct(
                to,
                fields.iter().map(|field| self.source_among(children, field, zone)).collect::<Result<_>>()?,
            ),
            (Type::List(element), DataType::List(to), DataType::List(_), [child]) => {
                Conversion::List(to, Box::new(self.conversion(child, element, zone)?))
            }
            (Type::Map(entry), DataType::Map(to, _), DataType::Map(..), [key, value]) => Conversion::Map(
                to,
                Box::new([self.conversion(key, &entry[0], zone)?, self.conversion(value, &entry[1], zone)?]),
            ),
            (Type::Primitive(Primitive::Uuid), _, DataType::FixedSizeBinary(16), _) => Conversion::Uuid,
            (Type::Primitive(Primitive::Variant), _, DataType::Struct(_), _) => Conversion::Variant,
            (Type::Primitive(Primitive::Geo(ty)), _, DataType::Binary, _)
            | (Type::Primitive(Primitive::Geo(ty)), _, DataType::Struct(_), [_]) => Conversion::Geo(ty.clone()),
            (Type::Primitive(Primitive::Double), _, DataType::Int64, _) => Conversion::ExactDouble,
            (Type::Primitive(Primitive::Float | Primitive::Double), to, DataType::Decimal128(..), _) => {
                Conversion::NearestFloat(to)
            }
            (Type::Primitive(ty), to, _, _) if can_read_as(stored, ty) && column.twelve_bytes.is_none() => {
                Conversion::Cast(to, calendar)
            }
            _ => {
                return Err(Error::invalid(format!(
                    "column {} is {} in the table but {stored} in the file",
                    field.name, field.ty
                )));
            }
        })
    }
}

/// Whether a stored type is the field's, one it was promoted from, or an imported file's spelling.
pub(super) fn can_read_as(stored: &DataType, ty: &Primitive) -> bool {
    use DataType::*;
    match (ty, stored) {
        (Primitive::Decimal { scale, .. }, Decimal128(_, stored) | Decimal256(_, stored)) => {
            scale.cast_signed() >= *stored
        }
        (Primitive::Fixed(length), FixedSizeBinary(stored)) => length == stored,
        (Primitive::Int | Primitive::Long | Primitive::Decimal { .. }, _) if stored.is_integer() => true,
        (_, Null)
        | (Primitive::Boolean, Boolean)
        | (Primitive::Arrow(_), _)
        | (Primitive::Float, Float16 | Float32)
        | (Primitive::Double, Float16 | Float32 | Float64 | Int8 | Int16 | Int32 | UInt8 | UInt16 | UInt32)
        | (Primitive::Date, Date32)
        | (Primitive::Time, Time32(_) | Time64(_))
        | (Primitive::Timestamp { .. }, Timestamp(..) | Date32)
        | (Primitive::String | Primitive::Binary, Utf8View | Binary)
        | (Primitive::Binary, FixedSizeBinary(_)) => true,
        _ => false,
    }
}

pub(crate) fn stored_id(field: &arrow::Field) -> Option<i32> {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok()
}

/// Each field comes with the name that a name mapping knows it by.
fn describe<'a>(
    reader: &ParquetReader,
    fields: impl IntoIterator<Item = (&'a str, &'a FieldRef)>,
    mapping: Option<&NameMapping>,
    is_by_name: bool,
    next_leaf: &mut usize,
) -> Vec<FileColumn> {
    let mut columns = Vec::new();
    for (name, field) in fields {
        let mapped =
            mapping.and_then(|mapping| if is_by_name { mapping.find_in_any_case(name) } else { mapping.find(name) });
        let children: Vec<(&str, &FieldRef)> = match field.data_type() {
            DataType::Struct(fields) => fields.iter().map(|field| (field.name().as_str(), field)).collect(),
            DataType::List(element) => vec![("element", element)],
            DataType::Map(entries, _) => match entries.data_type() {
                DataType::Struct(fields) => ["key", "value"].into_iter().zip(fields).collect(),
                _ => Vec::new(),
            },
            _ => Vec::new(),
        };
        let leaf = *next_leaf;
        *next_leaf += usize::from(children.is_empty());
        let twelve_bytes = reader.stored_column(leaf).filter(|_| children.is_empty()).and_then(TwelveBytes::of);
        let children = describe(reader, children, mapped.map(|mapped| &mapped.fields), is_by_name, next_leaf);
        columns.push(FileColumn {
            id: mapped.map_or(stored_id(field).filter(|_| !is_by_name), |mapped| mapped.field_id),
            field: Arc::clone(field),
            leaf,
            twelve_bytes,
            children,
        });
    }
    columns
}
