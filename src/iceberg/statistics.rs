//! Statistics files, of distinct counts and of partitions.

use std::collections::HashMap;

use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use serde_json::json;

use super::spec::theta::Sketch;
use super::spec::update::Update;
use super::spec::{puffin, single_value};
use super::{Attempt, IcebergTable};
use crate::error::{Error, Result};
use crate::storage::{Written, location};
use crate::table::arrays::uuids_from_text;
use crate::table::{Column, DistinctCount, Primitive, Table, Value};

const SKETCH: &str = "apache-datasketches-theta-v1";

impl IcebergTable {
    /// The table's metadata repeats each sketch's estimate, so no file is read.
    pub(super) fn stored_counts(&self) -> HashMap<i32, DistinctCount> {
        let files = self.metadata().extra.get("statistics").and_then(|files| files.as_array()).into_iter().flatten();
        let mut blobs: Vec<_> = files.filter_map(|file| file["blob-metadata"].as_array()).flatten().collect();
        blobs.sort_by_key(|blob| blob["sequence-number"].as_i64());
        let count = |blob: &serde_json::Value| {
            let [field] = &blob["fields"].as_array().filter(|_| blob["type"] == SKETCH)?[..] else { return None };
            let summary = blob["snapshot-id"].as_i64().and_then(|id| Some(&self.metadata().snapshot(id)?.summary));
            let rows = summary.and_then(|summary| summary.get("total-records")?.parse().ok());
            let values = blob["properties"]["ndv"].as_str()?.parse().ok()?;
            Some((i32::try_from(field.as_i64()?).ok()?, DistinctCount { values, rows }))
        };
        blobs.into_iter().filter_map(count).collect()
    }

    /// Takes the rows of a snapshot, with just these columns. Gives the file's location.
    pub(super) async fn store_statistics(
        &self,
        snapshot_id: i64,
        columns: &[Column],
        mut rows: SendableRecordBatchStream,
    ) -> Result<String> {
        self.writable()?;
        let sequence_number = super::version::find_snapshot(self.metadata(), snapshot_id)?.sequence_number();
        let mut sketches: Vec<_> = columns.iter().map(|_| Sketch::default()).collect();
        while let Some(batch) = rows.try_next().await? {
            for ((Column { ty, .. }, sketch), array) in columns.iter().zip(&mut sketches).zip(batch.columns()) {
                let array = if *ty == Primitive::Uuid { uuids_from_text(array)? } else { array.clone() };
                (0..array.len())
                    .filter_map(|row| Value::at(&array, row))
                    .for_each(|value| sketch.add(&single_value::to_bytes(&value, ty)));
            }
        }
        let about = |(column, sketch): (&Column, &Sketch)| {
            json!({
                "type": SKETCH,
                "snapshot-id": snapshot_id,
                "sequence-number": sequence_number,
                "fields": [column.id],
                "properties": {"ndv": sketch.estimate().to_string()},
            })
        };
        let blobs: Vec<_> = columns.iter().zip(&sketches).map(about).collect();
        let (content, ranges) =
            puffin::encode_blobs(blobs.iter().cloned().zip(sketches.iter().map(Sketch::encode)).collect());
        let footer_start =
            ranges.last().ok_or_else(|| Error::invalid("there is no column to count the values of"))?.end;
        let path = location::join(
            &self.properties().metadata_folder(),
            &format!("{snapshot_id}-{}.stats", uuid::Uuid::new_v4()),
        );
        let file = &json!({
            "snapshot-id": snapshot_id,
            "statistics-path": path,
            "file-size-in-bytes": content.len(),
            "file-footer-size-in-bytes": content.len() as u64 - footer_start,
            "blob-metadata": blobs,
        });
        let written = Written::new(self.storage());
        written.put(&path, content).await?;
        self.commit_statistics(snapshot_id, &Update::SetStatistics(file.clone()), &written).await.map(|()| path)
    }

    pub(super) async fn store_partition_statistics(&self, snapshot_id: i64) -> Result<String> {
        self.writable()?;
        super::version::find_snapshot(self.metadata(), snapshot_id)?;
        let name = format!("partition-stats-{snapshot_id}-{}.parquet", uuid::Uuid::new_v4());
        let (path, written) =
            (location::join(&self.properties().metadata_folder(), &name), Written::new(self.storage()));
        let size =
            self.at(crate::table::Version::Snapshot(snapshot_id))?.write_partition_totals(&path, &written).await?;
        let file = json!({"snapshot-id": snapshot_id, "statistics-path": path, "file-size-in-bytes": size});
        self.commit_statistics(snapshot_id, &Update::SetPartitionStatistics(file), &written).await.map(|()| path)
    }

    async fn commit_statistics(&self, snapshot_id: i64, update: &Update, written: &Written) -> Result<()> {
        let sent = written.hand_over();
        let committed = self.commit_with(|head| async move {
            super::version::find_snapshot(head.metadata(), snapshot_id)?;
            let mut attempt = Attempt::default();
            attempt.updates.push(update.clone());
            Ok((attempt, ()))
        });
        committed.await.inspect_err(|error| sent.settle(error))
    }
}
