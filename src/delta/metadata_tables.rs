//! Those of Iceberg's metadata tables that mean something for a Delta table, with the columns that do.

use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, Int32Array, RecordBatch, StructArray};
use datafusion::common::ScalarValue;

use crate::error::{Error, Result};
use crate::table::report::{counts, longs, maps, rows, texts, times};
use crate::table::value::nullable_scalar;
use crate::table::{Commit, Predicate, Table};

async fn files(table: &dyn Table, zone: &str) -> Result<RecordBatch> {
    let files = table.plan(&Predicate::True).await?.files;
    let each = || files.iter();
    let mut columns = vec![
        ("content", Arc::new(Int32Array::from_value(0, files.len())) as _),
        ("file_path", texts(each().map(|file| Some(&file.path)))),
        ("file_format", texts(each().map(|_| Some("PARQUET")))),
        ("spec_id", Arc::new(Int32Array::from_value(0, files.len())) as _),
    ];
    let (spec, mut partition) = (table.details().spec, Vec::new());
    for (index, field) in spec.fields.iter().enumerate() {
        // A null goes first, to give the type even with no files.
        let values = [None].into_iter().chain(each().map(|file| file.partition.get(index)?.as_ref()));
        let values =
            values.map(|value| nullable_scalar(value, &field.source_type, zone)).collect::<Result<Vec<_>>>()?;
        partition.push((field.name.as_str(), ScalarValue::iter_to_array(values)?.slice(1, files.len())));
    }
    if !partition.is_empty() {
        columns.push(("partition", Arc::new(StructArray::from(rows(partition)?))));
    }
    columns.extend([
        ("record_count", counts(each().map(|file| file.record_count))),
        ("file_size_in_bytes", counts(each().map(|file| file.size))),
        ("first_row_id", longs(each().map(|file| file.first_row_id))),
        (
            "deleted_record_count",
            counts(each().map(|file| file.deletes.iter().map(|vector| vector.record_count).sum())),
        ),
    ]);
    rows(columns)
}

pub(super) async fn read(table: &dyn Table, name: &str, zone: &str) -> Result<RecordBatch> {
    let commits = if ["snapshots", "history"].contains(&name) { table.history().await? } else { Vec::new() };
    let column = |value: fn(&Commit) -> Option<i64>| commits.iter().map(value);
    let (time, id, parent) = (
        times(column(|one| Some(one.timestamp_ms)), zone),
        longs(column(|one| Some(one.id))),
        longs(column(|one| one.parent_id)),
    );
    match name {
        "files" | "data_files" => files(table, zone).await,
        "refs" => rows(vec![
            ("name", texts([Some("main")])),
            ("type", texts([Some("BRANCH")])),
            ("snapshot_id", longs([table.snapshot_id()])),
        ]),
        "history" => {
            let is_ancestor = Arc::new(BooleanArray::from(vec![true; commits.len()]));
            rows(vec![
                ("made_current_at", time),
                ("snapshot_id", id),
                ("parent_id", parent),
                ("is_current_ancestor", is_ancestor),
            ])
        }
        "snapshots" => rows(vec![
            ("committed_at", time),
            ("snapshot_id", id),
            ("parent_id", parent),
            ("operation", texts(commits.iter().map(|commit| commit.operation.as_ref()))),
            ("summary", maps(commits.iter().map(|commit| &commit.metrics))?),
        ]),
        _ => Err(Error::unsupported(format!(
            "{} is a Delta table, whose metadata tables are files, data_files, history, refs and snapshots",
            table.name()
        ))),
    }
}
