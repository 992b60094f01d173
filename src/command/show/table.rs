//! DESCRIBE HISTORY and DESCRIBE DETAIL.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int32Array, ListBuilder, RecordBatch, StringBuilder};

use crate::error::Result;
use crate::table::report::{counts, longs, maps, rows, texts, times};
use crate::table::{PartitionField, Predicate, Table};

fn one_list(items: impl IntoIterator<Item = String>) -> ArrayRef {
    let mut builder = ListBuilder::new(StringBuilder::new());
    builder.append_value(items.into_iter().map(Some));
    Arc::new(builder.finish())
}

/// The newest first, with the names that Delta gives these columns.
pub(super) async fn history(table: &dyn Table, zone: &str) -> Result<RecordBatch> {
    let commits = table.history().await?;
    let each = || commits.iter().rev();
    rows(vec![
        ("version", longs(each().map(|commit| Some(commit.id)))),
        ("timestamp", times(each().map(|commit| Some(commit.timestamp_ms)), zone)),
        ("operation", texts(each().map(|commit| commit.operation.as_ref()))),
        ("operationParameters", maps(each().map(|commit| &commit.parameters))?),
        ("operationMetrics", maps(each().map(|commit| &commit.metrics))?),
        ("userMetadata", texts(each().map(|commit| commit.user_metadata.as_ref()))),
        ("engineInfo", texts(each().map(|commit| commit.engine.as_ref()))),
    ])
}

pub(super) async fn detail(table: &dyn Table, zone: &str) -> Result<RecordBatch> {
    let (details, files) = (table.details(), table.plan(&Predicate::True).await?.files);
    let term = |field: &PartitionField| field.transform.of(&table.schema().path_name(field.source_id));
    let [reader, writer] = details.versions.map(|version| Arc::new(Int32Array::from(vec![version])) as ArrayRef);
    rows(vec![
        ("format", texts([Some(table.format().name())])),
        ("id", texts([details.id])),
        ("name", texts([Some(table.name())])),
        ("description", texts([details.comment])),
        ("location", texts([Some(details.location)])),
        ("createdAt", times([details.created_ms], zone)),
        ("lastModified", times([table.history().await?.last().map(|commit| commit.timestamp_ms)], zone)),
        ("partitionColumns", one_list(details.spec.fields.iter().map(term))),
        ("numFiles", counts([files.len() as u64])),
        ("sizeInBytes", counts([files.iter().map(|file| file.size).fold(0, u64::saturating_add)])),
        ("properties", maps([table.properties().0])?),
        ("minReaderVersion", reader),
        ("minWriterVersion", writer),
        ("tableFeatures", one_list(details.features)),
        ("clusteringColumns", one_list(details.clustering.iter().map(|id| table.schema().path_name(*id)))),
    ])
}
