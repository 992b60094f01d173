//! Writes a statistics file of distinct counts.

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
use crate::table::{Column, Primitive, Table, Value};

impl IcebergTable {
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
                "type": "apache-datasketches-theta-v1",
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
        let sent = written.hand_over();
        let committed = self.commit_with(|head| async move {
            super::version::find_snapshot(head.metadata(), snapshot_id)?;
            let mut attempt = Attempt::default();
            attempt.updates.push(Update::SetStatistics(file.clone()));
            Ok((attempt, ()))
        });
        committed.await.inspect_err(|error| sent.settle(error)).map(|()| path)
    }
}
