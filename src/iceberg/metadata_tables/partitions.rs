//! `partitions`.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::arrow::array::{Int32Array, Int64Array, RecordBatch};
use futures::{StreamExt, TryStreamExt, stream};

use super::{Batches, Source, batch, column, instants};
use crate::error::Result;
use crate::table::{PartitionSpec, Value};

/// Each array is indexed by the files' content.
#[derive(Default)]
pub(super) struct Totals {
    pub spec_id: i32,
    pub records: [i64; 3],
    pub files: [i32; 3],
    pub bytes: [i64; 3],
    /// How many of the files of position deletes are deletion vectors.
    pub vectors: i32,
    /// The time and the id of a snapshot.
    pub last_updated: Option<(i64, i64)>,
}

/// The value of each field of the partition column, and whether the spec has that field at all.
type Key = (Vec<Option<Value>>, Vec<bool>);

impl Source {
    pub(super) fn partitions(self) -> Batches {
        stream::once(async move { self.partition_rows(&self.totals().await?) }).boxed()
    }

    pub(super) async fn totals(&self) -> Result<BTreeMap<Key, Totals>> {
        let snapshots = &self.table.metadata().snapshots;
        let times: HashMap<_, _> =
            snapshots.iter().map(|snapshot| (snapshot.snapshot_id, snapshot.timestamp_ms)).collect();
        let (fields, mut partitions) = (self.partition_fields(), BTreeMap::<Key, Totals>::new());
        let mut manifests = self.visit(None, |_, spec, manifest| Ok((Arc::clone(spec), manifest)));
        while let Some((spec, manifest)) = manifests.try_next().await? {
            let indexes: Vec<_> = fields.iter().map(|field| index_in(&spec, field.id)).collect();
            for entry in manifest.live_entries() {
                let (file, content) = (&entry.file, entry.file.content as usize);
                let values = indexes.iter().map(|index| file.partition.get((*index)?)?.clone()).collect();
                let totals = partitions.entry((values, indexes.iter().map(Option::is_some).collect())).or_default();
                totals.records[content] = totals.records[content].saturating_add_unsigned(file.record_count);
                totals.bytes[content] = totals.bytes[content].saturating_add_unsigned(file.size);
                totals.files[content] += 1;
                totals.vectors += i32::from(file.content_offset.is_some());
                let made = entry.snapshot_id.and_then(|id| Some((*times.get(&id)?, id)));
                if totals.last_updated.is_none() || made > totals.last_updated {
                    (totals.last_updated, totals.spec_id) = (made, spec.spec_id);
                }
            }
        }
        Ok(partitions)
    }

    pub(super) fn partition_rows(&self, partitions: &BTreeMap<Key, Totals>) -> Result<RecordBatch> {
        let each = || partitions.values();
        let records = |content: usize| column::<Int64Array, _>(each().map(|totals| totals.records[content]));
        let files = |content: usize| column::<Int32Array, _>(each().map(|totals| totals.files[content]));
        let values = |index: usize, _| partitions.keys().map(|(values, _)| values[index].clone()).collect();
        let mut columns = Vec::from_iter(self.partition_column(values)?);
        if !columns.is_empty() {
            columns.push(("spec_id", column::<Int32Array, _>(each().map(|totals| totals.spec_id))));
        }
        columns.extend([
            ("record_count", records(0)),
            ("file_count", files(0)),
            ("total_data_file_size_in_bytes", column::<Int64Array, _>(each().map(|totals| totals.bytes[0]))),
            ("position_delete_record_count", records(1)),
            ("position_delete_file_count", files(1)),
            ("equality_delete_record_count", records(2)),
            ("equality_delete_file_count", files(2)),
            ("last_updated_at", instants(each().map(|totals| Some(totals.last_updated?.0)), &self.zone)),
            ("last_updated_snapshot_id", column::<Int64Array, _>(each().map(|totals| Some(totals.last_updated?.1)))),
        ]);
        batch(columns)
    }
}

pub(super) fn index_in(spec: &PartitionSpec, field_id: i32) -> Option<usize> {
    spec.fields.iter().position(|field| field.field_id == field_id)
}
