//! Tables that describe a table, such as `db.t.files`, with Spark's columns.

mod files;
mod history;
mod manifests;
mod partition_statistics;
mod partitions;
mod position_deletes;

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, MapArray, RecordBatch, StructArray, TimestampMicrosecondArray, new_empty_array,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::ScalarValue;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::IcebergTable;
use super::manifests::Manifest;
use super::spec::metadata::Snapshot;
use crate::error::{Error, Result};
use crate::table::{self, MetadataColumn, PartitionSpec, Predicate, Primitive, Value};

type Batches = BoxStream<'static, Result<RecordBatch>>;

#[derive(Debug, Clone, Copy)]
pub(super) struct MetadataTable(pub &'static str);

impl MetadataTable {
    pub fn provider(self, table: &Arc<IcebergTable>, zone: &str) -> Result<Arc<dyn TableProvider>> {
        let source =
            Source { table: Arc::clone(table), zone: zone.into(), covers_all_snapshots: self.0.starts_with("all_") };
        let whole = |rows: RecordBatch| Ok(Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?) as _);
        let no_spec = &PartitionSpec::default();
        let (no_rows, batches): (_, fn(Source) -> Batches) = match self.0.trim_start_matches("all_") {
            "snapshots" => return whole(history::snapshots(table.metadata(), zone)?),
            "refs" => return whole(history::refs(table.metadata())?),
            "history" => return whole(history::history(table.metadata(), zone)?),
            "metadata_log_entries" => return whole(history::metadata_log(&table.stored, zone)?),
            "manifests" => (source.manifest_rows(&[], 0), Source::manifests),
            "partitions" => (source.partition_rows(&Default::default()), Source::partitions),
            "position_deletes" => {
                (source.position_rows(no_spec, &Default::default(), "", Vec::new()), Source::position_deletes)
            }
            "entries" => (source.entry_rows(no_spec, &[]), Source::entries),
            "data_files" => (source.file_rows(no_spec, &[]), |source| source.files(Some(false))),
            "delete_files" => (source.file_rows(no_spec, &[]), |source| source.files(Some(true))),
            _ => (source.file_rows(no_spec, &[]), |source| source.files(None)),
        };
        let schema = no_rows?.schema();
        Ok(Arc::new(StreamingTable::try_new(
            Arc::clone(&schema),
            vec![Arc::new(Streamed { source, schema, batches })],
        )?))
    }
}

/// What a metadata table describes.
#[derive(Debug, Clone)]
struct Source {
    table: Arc<IcebergTable>,
    zone: Arc<str>,
    covers_all_snapshots: bool,
}

#[derive(Debug)]
struct Streamed {
    source: Source,
    schema: SchemaRef,
    batches: fn(Source) -> Batches,
}

impl PartitionStream for Streamed {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&self.schema),
            (self.batches)(self.source.clone()).err_into(),
        ))
    }
}

impl Source {
    fn snapshots(&self) -> Vec<Arc<Snapshot>> {
        match self.covers_all_snapshots {
            true => self.table.metadata().snapshots.clone(),
            false => self.table.snapshot().cloned().into_iter().collect(),
        }
    }

    /// Visits each manifest once, those of data first. With `holds_deletes`, only those of one kind.
    fn visit<T: Send + 'static>(
        &self,
        holds_deletes: Option<bool>,
        visit: fn(&Self, &Arc<PartitionSpec>, Arc<Manifest>) -> Result<T>,
    ) -> BoxStream<'static, Result<T>> {
        let source = self.clone();
        let results =
            async move {
                let (mut manifests, mut seen) = (Vec::new(), HashSet::new());
                for snapshot in source.snapshots() {
                    let list = source.table.manifest_list(&snapshot).await?;
                    let wanted =
                        list.iter().filter(|manifest| holds_deletes.is_none_or(|kind| kind == manifest.holds_deletes));
                    manifests.extend(wanted.filter(|manifest| seen.insert(Arc::clone(&manifest.path))).cloned());
                }
                manifests.sort_by_key(|manifest| manifest.holds_deletes);
                let table = Arc::clone(&source.table);
                Ok::<_, Error>(table.visit_manifests(manifests, &Predicate::True, move |_, spec, manifest| {
                    visit(&source, spec, manifest)
                }))
            };
        stream::once(results).try_flatten().boxed()
    }

    fn partition_fields(&self) -> Vec<table::Field> {
        MetadataColumn::Partition.field_of(&*self.table).ty.children().to_vec()
    }

    /// `values` takes a field's index and id. `None` if the table has never been partitioned.
    fn partition_column(
        &self,
        values: impl Fn(usize, i32) -> Vec<Option<Value>>,
    ) -> Result<Option<(&'static str, ArrayRef)>> {
        let fields = self.partition_fields();
        let columns = fields.iter().enumerate().map(|(index, field)| {
            Ok((field.name.as_str(), values_column(field, values(index, field.id).into_iter(), &self.zone)?))
        });
        (!fields.is_empty()).then(|| Ok(("partition", struct_column(columns.collect::<Result<_>>()?)?))).transpose()
    }
}

fn instants(milliseconds: impl Iterator<Item = Option<i64>>, zone: &str) -> ArrayRef {
    Arc::new(
        milliseconds.map(|time| time?.checked_mul(1000)).collect::<TimestampMicrosecondArray>().with_timezone(zone),
    )
}

/// Every column is nullable, so that the schema doesn't depend on the rows.
fn batch(columns: Vec<(&str, ArrayRef)>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, column)| (name, column, true)))?)
}

fn column<A: Array + FromIterator<T> + 'static, T>(values: impl IntoIterator<Item = T>) -> ArrayRef {
    Arc::new(values.into_iter().collect::<A>())
}

/// A map for each row, or null, with keys in an array `K` and values in an array `V`.
fn map_column<K, V, Key, Value>(
    maps: impl IntoIterator<Item = Option<impl IntoIterator<Item = (Key, Value)>>>,
) -> Result<ArrayRef>
where
    K: Array + FromIterator<Option<Key>> + 'static,
    V: Array + FromIterator<Option<Value>> + 'static,
{
    let (mut keys, mut values, mut lengths, mut is_valid) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for map in maps {
        is_valid.push(map.is_some());
        let before = keys.len();
        for (key, value) in map.into_iter().flatten() {
            keys.push(Some(key));
            values.push(Some(value));
        }
        lengths.push(keys.len() - before);
    }
    let (keys, values) = (column::<K, _>(keys), column::<V, _>(values));
    let fields =
        vec![Field::new("key", keys.data_type().clone(), false), Field::new("value", values.data_type().clone(), true)];
    let entries = StructArray::try_new(fields.into(), vec![keys, values], None)?;
    let field = Arc::new(Field::new("entries", DataType::Struct(entries.fields().clone()), false));
    Ok(Arc::new(MapArray::try_new(
        field,
        OffsetBuffer::from_lengths(lengths),
        entries,
        Some(NullBuffer::from(is_valid)),
        false,
    )?))
}

fn struct_column(fields: Vec<(&str, ArrayRef)>) -> Result<ArrayRef> {
    Ok(Arc::new(StructArray::from(batch(fields)?)))
}

/// A value that doesn't fit the field's type, such as a shortened bound of a fixed, shows as null.
fn values_column(field: &table::Field, values: impl Iterator<Item = Option<Value>>, zone: &str) -> Result<ArrayRef> {
    let ty = field.ty.as_primitive().unwrap_or(&Primitive::Unknown);
    let null = ScalarValue::try_new_null(&ty.to_arrow(zone))?;
    let scalars: Vec<_> = values
        .map(|value| value.and_then(|value| value.to_scalar(ty, zone).ok()).unwrap_or_else(|| null.clone()))
        .collect();
    Ok(if scalars.is_empty() { new_empty_array(&null.data_type()) } else { ScalarValue::iter_to_array(scalars)? })
}
