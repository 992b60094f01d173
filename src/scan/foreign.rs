//! Describes, from its footer, a Parquet file that another program wrote, such as one that is to join a table as it is.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Fields, TimeUnit};

use super::calendar::Calendar;
use super::file_columns::{FileColumn, FileColumns, stored_id};
use super::parquet::ParquetReader;
use super::prune::Pruner;
use super::twelve_bytes::TwelveBytes;
use crate::error::{Error, Result};
use crate::storage::Storage;
use crate::table::schema::descendants;
use crate::table::{
    Column, ColumnMatching, ColumnMetrics, ColumnStats, FileStats, NameMapping, NewFile, Partition, Primitive, ScanFile,
};
use crate::table::{PartitionSpec, Schema, UTC, Value, WriteSettings};
use crate::write::shortened;

pub(crate) struct ForeignFile {
    pub(super) reader: ParquetReader,
    size: u64,
}

/// The ids of all the fields that a data file stores.
pub(crate) async fn stored_field_ids(
    storage: &Storage,
    file: &Arc<ScanFile>,
    matching: ColumnMatching<'_>,
) -> Result<Vec<i32>> {
    let reader = ParquetReader::open(storage, &file.path, file.size).await?;
    Ok(FileColumns::of_data_file(&reader, file, matching)?.all().filter_map(|column| column.id).collect())
}

#[derive(Debug)]
struct Unknown;

impl FileStats for Unknown {
    fn column(&self, _: &Column) -> ColumnStats {
        ColumnStats::default()
    }

    fn column_size(&self, _: i32) -> Option<u64> {
        None
    }

    fn sort_order_id(&self) -> Option<i32> {
        None
    }
}

impl ForeignFile {
    pub async fn open(storage: &Storage, path: &Arc<str>, size: u64) -> Result<Self> {
        // A small file in a bucket came whole, and many may be open at once.
        Ok(Self { reader: ParquetReader { fetched: None, ..ParquetReader::open(storage, path, size).await? }, size })
    }

    pub fn row_count(&self) -> u64 {
        self.reader.metadata().file_metadata().num_rows().unsigned_abs()
    }

    /// With no statistics.
    pub fn scan_file(&self, spec: &Arc<PartitionSpec>, partition: Partition) -> ScanFile {
        ScanFile {
            path: Arc::clone(&self.reader.path),
            size: self.size,
            record_count: self.row_count(),
            spec: Arc::clone(spec),
            partition,
            data_sequence_number: 0,
            first_row_id: None,
            stats: Arc::new(Unknown),
            deletes: Vec::new(),
        }
    }

    /// Fails if Iceberg's readers, which know one calendar, might misread a date or a time of `fields`.
    pub fn check_calendar(&self, file: &Arc<ScanFile>, matching: ColumnMatching, schema: &Schema) -> Result<()> {
        let calendar = Calendar::of(self.reader.metadata().file_metadata());
        let columns = FileColumns::of_data_file(&self.reader, file, matching)?;
        let is_julian = |stored: &&FileColumn| {
            calendar.affects(stored.field.data_type(), stored.twelve_bytes == Some(TwelveBytes::Int96))
        };
        for field in columns.all().filter(is_julian).filter_map(|stored| schema.field(stored.id?)) {
            let Some(ty) = field.ty.as_primitive() else { continue };
            let stats = Pruner::file_stats(file, &self.reader, &columns, &Column { id: field.id, ty: ty.clone() });
            let is_modern = |stats: ColumnStats| {
                !stats.may_hold_value || stats.lower.is_some_and(|lower| Calendar::is_modern(&lower, ty))
            };
            // INT96 has no bounds. Spark 3 marks such a column for any value, and nearly all are modern.
            let is_int96 = columns.leaf(field.id).is_some_and(|stored| stored.twelve_bytes.is_some());
            if !is_int96 && !stats.is_none_or(is_modern) {
                return Err(Error::unsupported(format!(
                    "column {} of {} may hold old dates in Spark's legacy calendar, which Iceberg's readers would shift; rewrite it first",
                    field.name, file.path
                )));
            }
        }
        Ok(())
    }

    pub fn columns(&self) -> &Fields {
        self.reader.footer.schema().fields()
    }

    /// Fails unless a scan would read it as `schema`.
    pub fn describe(
        &self,
        schema: &Schema,
        mapping: &NameMapping,
        settings: &WriteSettings,
        partition: Partition,
    ) -> Result<NewFile> {
        let (path, footer) = (&self.reader.path, self.reader.metadata());
        for column in self.reader.footer.schema().flattened_fields() {
            let is_named_alike =
                |id| schema.field(id).is_some_and(|field| field.name.eq_ignore_ascii_case(column.name()));
            if stored_id(column).is_some_and(|id| !is_named_alike(id)) {
                return Err(Error::invalid(format!(
                    "{path} has the field ids of another table, at column {}; load it with INSERT",
                    column.name()
                )));
            }
        }
        let (file, matching) = (Arc::new(self.scan_file(&settings.spec, partition)), ColumnMatching::Id(Some(mapping)));
        let columns = FileColumns::of_data_file(&self.reader, &file, matching)?;
        schema.fields.iter().try_for_each(|field| columns.source(field, UTC).map(drop))?;
        self.check_calendar(&file, matching, schema)?;
        let fields: HashMap<_, _> = descendants(&schema.fields).map(|field| (field.id, field)).collect();
        for (stored, field) in columns.all().filter_map(|stored| Some((stored, *fields.get(&stored.id?)?))) {
            if field.ty.as_primitive().is_some_and(|ty| !every_engine_reads(stored, ty)) {
                return Err(Error::invalid(format!(
                    "column {} is {}, and {path} stores it as {}, which not every engine converts; load it with INSERT",
                    field.name,
                    field.ty,
                    stored.field.data_type()
                )));
            }
        }
        let mut metrics = Vec::new();
        for field in descendants(&schema.fields) {
            let Some((stored, ty)) = columns.leaf(field.id).zip(field.ty.as_primitive()) else { continue };
            let chunks = || footer.row_groups().iter().filter_map(|group| group.columns().get(stored.leaf));
            let nulls: Option<u64> = chunks().map(|chunk| chunk.statistics()?.null_count_opt()).sum();
            if field.required && stored.field.is_nullable() && nulls != Some(0) {
                return Err(Error::invalid(format!(
                    "column {} is NOT NULL, and {path} may have a NULL there",
                    field.name
                )));
            }
            let column = Column { id: field.id, ty: ty.clone() };
            let stats = Pruner::file_stats(&file, &self.reader, &columns, &column);
            let is_all = |value: Option<&Value>| match (value, &stats) {
                (None, _) => nulls == Some(file.record_count),
                (value, Some(stats)) => {
                    (stats.lower.as_ref(), stats.upper.as_ref()) == (value, value) && nulls.unwrap_or(0) == 0
                }
                (_, None) => false,
            };
            if file.record_count > 0 && !file.spec.identity_value(&file.partition, field.id).is_none_or(is_all) {
                return Err(Error::invalid(format!("{path} may have another {} than its folder says", field.name)));
            }
            let bounds = stats
                .filter(|_| ty.is_ordered() && *ty != Primitive::Uuid)
                .and_then(|stats| stats.lower.zip(stats.upper));
            let (lower, upper) = shortened(bounds, ty, settings.metrics_mode(field.id));
            let size = chunks().map(|chunk| chunk.compressed_size().unsigned_abs()).sum();
            // A count of 0 can be a library's default for one that it doesn't have.
            let null_count = nulls.filter(|nulls| *nulls > 0);
            metrics.push(ColumnMetrics {
                column,
                size,
                value_count: Some(file.record_count),
                null_count,
                nan_count: None,
                lower,
                upper,
            });
        }
        Ok(NewFile {
            path: path.to_string(),
            size: self.size,
            record_count: file.record_count,
            spec_id: settings.spec.spec_id,
            partition: Arc::clone(&file.partition),
            columns: metrics,
            split_offsets: Vec::new(),
            sort_order_id: None,
        })
    }
}

/// Whether a column is stored as Iceberg's specification says for its type, or for one that can be promoted to it.
/// Iceberg's Java library converts nothing else: it would read 12.5 as 1.25, or milliseconds as microseconds.
fn every_engine_reads(column: &FileColumn, ty: &Primitive) -> bool {
    use DataType::*;
    match (ty, column.field.data_type()) {
        (Primitive::Timestamp { nanos, .. }, _) if column.twelve_bytes == Some(TwelveBytes::Int96) => !nanos,
        (Primitive::Timestamp { nanos, zoned }, Timestamp(unit, zone)) => {
            *unit == if *nanos { TimeUnit::Nanosecond } else { TimeUnit::Microsecond } && *zoned == zone.is_some()
        }
        (Primitive::Decimal { precision, scale }, Decimal128(digits, stored) | Decimal256(digits, stored)) => {
            digits <= precision && scale.cast_signed() == *stored
        }
        (Primitive::Fixed(_) | Primitive::Uuid | Primitive::Variant | Primitive::Geo(_) | Primitive::Unknown, _)
        | (_, Null)
        | (Primitive::Int | Primitive::Long, Int8 | Int16 | Int32 | UInt8 | UInt16)
        | (Primitive::Long, Int64)
        | (Primitive::Float | Primitive::Double, Float32)
        | (Primitive::Double, Float64)
        | (Primitive::Boolean, Boolean)
        | (Primitive::Date, Date32)
        | (Primitive::Time, Time64(TimeUnit::Microsecond))
        | (Primitive::String | Primitive::Binary, Utf8View | Binary) => true,
        _ => false,
    }
}
