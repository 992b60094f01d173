//! A Parquet file that is in no table: the types of its columns, and what its footer says of their values.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, make_array};
use datafusion::arrow::datatypes::{DataType, FieldRef, IntervalUnit, TimeUnit};
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::basic::{ConvertedType, LogicalType};
use datafusion::parquet::schema::types::ColumnDescriptor;
use parking_lot::Mutex;

use super::file_columns::FileColumns;
use super::foreign::ForeignFile;
use super::parquet::ParquetReader;
use super::prune::Pruner;
use super::twelve_bytes::{TwelveBytes, has_nanoseconds};
use crate::error::{Context, Error, Result};
use crate::table::geo::{self, GeoType};
use crate::table::schema::MAX_DEPTH;
use crate::table::{Column, ColumnMatching, ColumnStats, Field, FileStats, Primitive, ScanFile, Type, variant};

/// Whether INT96 timestamps have nanoseconds is judged by this many rows of a file.
const SAMPLED_ROWS: usize = 8192;

/// The arrays of the Parquet leaves in an array, in their order.
fn leaves(array: &ArrayRef) -> Vec<ArrayRef> {
    match array.data_type().is_nested() {
        true => array.to_data().child_data().iter().flat_map(|child| leaves(&make_array(child.clone()))).collect(),
        false => vec![Arc::clone(array)],
    }
}

fn children(data_type: &DataType) -> Vec<FieldRef> {
    use DataType::*;
    match data_type {
        Struct(fields) => fields.to_vec(),
        Map(entries, _) => children(entries.data_type()),
        List(element) | LargeList(element) | FixedSizeList(element, _) | ListView(element) | LargeListView(element) => {
            vec![Arc::clone(element)]
        }
        _ => Vec::new(),
    }
}

fn leaf_count(data_type: &DataType) -> usize {
    children(data_type).iter().map(|child| leaf_count(child.data_type())).sum::<usize>().max(1)
}

/// A CRS can be a whole PROJJSON document, which then has its usual name inside.
fn geo_type(kind: &str, crs: Option<&String>, algorithm: Option<String>) -> Option<GeoType> {
    let named = |crs: &String| match serde_json::from_str::<serde_json::Value>(crs) {
        Ok(json) if json.is_object() => {
            Some(format!("{}:{}", json["id"]["authority"].as_str()?, json["id"]["code"].to_string().trim_matches('"')))
        }
        _ => Some(crs.clone()),
    };
    let crs = crs.filter(|crs| !crs.is_empty()).map_or(Some("OGC:CRS84".to_owned()), named)?;
    GeoType::new(kind, &[Some(crs), algorithm].into_iter().flatten().collect::<Vec<_>>())
}

struct Typer<'a> {
    reader: &'a ParquetReader,
    /// The leaves whose INT96 values have nanoseconds.
    nanosecond_leaves: Vec<usize>,
}

impl Typer<'_> {
    /// `hint` is the type that an Arrow writer recorded, and `leaf` the column's first.
    fn ty(&self, stored: &DataType, hint: Option<&DataType>, leaf: usize, depth: usize) -> Result<Type> {
        if depth > MAX_DEPTH {
            return Err(Error::unsupported(format!("its type is nested more than {MAX_DEPTH} deep")));
        }
        if self.is_variant(stored, leaf) || hint.is_some_and(variant::is_variant) {
            return Ok(Primitive::Variant.into());
        }
        if let Some(ty) = hint.and_then(geo::type_of) {
            return Ok(Primitive::Geo(ty).into());
        }
        let inner = || self.fields(&children(stored), &hint.map(children).unwrap_or_default(), leaf, depth + 1);
        Ok(match stored {
            DataType::Struct(_) => Type::Struct(inner()?),
            DataType::List(_) | DataType::Map(..) => match &inner()?[..] {
                [key, value] => Type::map(key.ty.clone(), value.ty.clone()),
                [element] => Type::list(element.ty.clone()),
                _ => return Err(Error::invalid("a map needs a key and a value")),
            },
            _ => self.primitive(stored, hint, leaf).into(),
        })
    }

    fn fields(&self, stored: &[FieldRef], hints: &[FieldRef], mut leaf: usize, depth: usize) -> Result<Vec<Field>> {
        let field = |(index, column): (usize, &FieldRef)| {
            let hint = hints.get(index).map(|hint| hint.data_type());
            let ty = self.ty(column.data_type(), hint, leaf, depth).context(|| format!("column {}", column.name()))?;
            leaf += leaf_count(column.data_type());
            Ok(Field::optional(0, column.name(), ty))
        };
        stored.iter().enumerate().map(field).collect()
    }

    /// The annotation is on the group that holds the leaf `metadata`.
    fn is_variant(&self, stored: &DataType, mut leaf: usize) -> bool {
        let DataType::Struct(fields) = stored else { return false };
        let Some((index, _)) = fields.find("metadata").filter(|(_, field)| !field.data_type().is_nested()) else {
            return false;
        };
        leaf += fields[..index].iter().map(|field| leaf_count(field.data_type())).sum::<usize>();
        let schema = self.reader.footer.parquet_schema();
        let group = schema.columns().get(leaf).and_then(|column| {
            let mut names = column.path().parts().split_last()?.1.iter();
            names.try_fold(schema.root_schema(), |group, name| {
                group.get_fields().iter().find(|child| child.is_group() && child.name() == name).map(AsRef::as_ref)
            })
        });
        group.is_some_and(|group| matches!(group.get_basic_info().logical_type_ref(), Some(LogicalType::Variant(_))))
    }

    fn primitive(&self, stored: &DataType, hint: Option<&DataType>, leaf: usize) -> Primitive {
        let column: Option<&ColumnDescriptor> = self.reader.stored_column(leaf);
        let geo = match column.and_then(ColumnDescriptor::logical_type_ref) {
            Some(LogicalType::Uuid) => return Primitive::Uuid,
            Some(LogicalType::Geometry(ty)) => geo_type("geometry", ty.crs.as_ref(), None),
            Some(LogicalType::Geography(ty)) => {
                geo_type("geography", ty.crs.as_ref(), ty.algorithm().map(|algorithm| algorithm.to_string()))
            }
            _ => None,
        };
        match (column.and_then(TwelveBytes::of), stored, hint) {
            _ if let Some(geo) = geo => Primitive::Geo(geo),
            (Some(TwelveBytes::Int96), ..) => {
                let has_nanos = self.nanosecond_leaves.contains(&leaf);
                let unit = if has_nanos { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
                Primitive::Arrow(DataType::Timestamp(unit, None))
            }
            (Some(TwelveBytes::Interval), ..) => Primitive::Arrow(DataType::Interval(IntervalUnit::MonthDayNano)),
            (_, DataType::Null, _) => Primitive::Unknown,
            (_, DataType::Time64(TimeUnit::Nanosecond), _) => Primitive::Arrow(stored.clone()),
            (_, DataType::Binary, Some(hint)) if hint.is_string() => Primitive::String,
            _ if column.is_some_and(|column| column.converted_type() == ConvertedType::ENUM) => Primitive::String,
            // Parquet has no duration, and no time in seconds.
            (_, _, Some(hint)) if stored.is_integer() && hint.is_temporal() => Primitive::Arrow(hint.clone()),
            _ => Primitive::from_arrow(stored).unwrap_or_else(|| Primitive::Arrow(stored.clone())),
        }
    }
}

impl ForeignFile {
    /// Its columns, with no ids.
    pub async fn fields(&self) -> Result<Vec<Field>> {
        let file = self.reader.metadata().file_metadata();
        let hints = parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata()).ok();
        let hints = hints.as_ref().map_or(&[][..], |schema| schema.fields());
        let typer = Typer { reader: &self.reader, nanosecond_leaves: self.nanosecond_leaves().await? };
        typer.fields(self.columns(), hints, 0, 0).context(|| format!("cannot read {}", self.reader.path))
    }

    async fn nanosecond_leaves(&self) -> Result<Vec<usize>> {
        let (reader, schema) = (&self.reader, self.reader.footer.parquet_schema());
        // Spark's timestamps never have any.
        let pairs = reader.metadata().file_metadata().key_value_metadata();
        let is_by_spark = pairs.into_iter().flatten().any(|pair| pair.key.starts_with("org.apache.spark."));
        let is_int96 = |leaf: &usize| reader.stored_column(*leaf).and_then(TwelveBytes::of) == Some(TwelveBytes::Int96);
        let mut found = Vec::new();
        for leaf in (0..schema.num_columns()).filter(|leaf| !is_by_spark && self.row_count() > 0 && is_int96(leaf)) {
            let root = schema.get_column_root_idx(leaf);
            let earlier = (0..leaf).filter(|other| schema.get_column_root_idx(*other) == root).count();
            let batch = reader.batches(&[root], 0..1, None, SAMPLED_ROWS)?.next().await?;
            if let Some(values) = batch.and_then(|batch| leaves(batch.columns().first()?).into_iter().nth(earlier))
                && has_nanoseconds(&values)?
            {
                found.push(leaf);
            }
        }
        Ok(found)
    }

    /// The top-level columns that have an INT96 timestamp at any depth.
    pub fn int96_columns(&self) -> Vec<String> {
        let leaves =
            (0..self.reader.footer.parquet_schema().num_columns()).filter_map(|leaf| self.reader.stored_column(leaf));
        let leaves = leaves.filter(|leaf| TwelveBytes::of(leaf) == Some(TwelveBytes::Int96));
        leaves.filter_map(|leaf| leaf.path().parts().first().cloned()).collect()
    }

    pub fn is_by_duckdb(&self) -> bool {
        self.reader.metadata().file_metadata().created_by().is_some_and(|writer| writer.starts_with("DuckDB"))
    }

    /// `file` with the statistics of its footer.
    pub fn with_stats(&self, file: ScanFile, matching: ColumnMatching) -> Result<ScanFile> {
        let bare = Arc::new(file.clone());
        let columns = FileColumns::of_data_file(&self.reader, &bare, matching)?;
        let stats = FooterStats { reader: self.reader.clone(), file: bare, columns, known: Mutex::default() };
        Ok(ScanFile { stats: Arc::new(stats), ..file })
    }
}

#[derive(Debug)]
struct FooterStats {
    reader: ParquetReader,
    file: Arc<ScanFile>,
    columns: FileColumns,
    known: Mutex<HashMap<Column, ColumnStats>>,
}

impl FileStats for FooterStats {
    fn column(&self, column: &Column) -> ColumnStats {
        let read = || Pruner::file_stats(&self.file, &self.reader, &self.columns, column).unwrap_or_default();
        self.known.lock().entry(column.clone()).or_insert_with(read).clone()
    }

    fn column_size(&self, id: i32) -> Option<u64> {
        let (leaf, groups) = (self.columns.leaf(id)?.leaf, self.reader.metadata().row_groups());
        groups.iter().map(|group| Some(group.columns().get(leaf)?.compressed_size().unsigned_abs())).sum()
    }

    fn sort_order_id(&self) -> Option<i32> {
        None
    }
}
