//! Makes `COPY ... TO` leave its whole result or nothing, at the target as it is written. DataFusion alone reads the
//! target as a URL, and leaves well-formed files with some of the rows when a query fails.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{DataType, FieldRef, SchemaRef, UInt64Type};
use datafusion::common::Result as DataFusionResult;
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::functions::expr_fn::coalesce;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast, lit};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use futures::TryStreamExt;
use object_store::ObjectStore;

use crate::dml::on_top;
use crate::error::{Error, Result};
use crate::functions::printed;
use crate::storage::location::local_path;
use crate::storage::{Export, NULL_STAND_IN, Storage};
use crate::table::arrays::{holds, is_variant_or_geo};

/// The option of a COPY to CSV whose one column holds the lines of a JSON file, which only changes the files' names.
pub(crate) const HAS_JSON_LINES: &str = "nunatak.has_json_lines";

/// Leaves any plan but a COPY as it is.
pub(crate) fn through_export(plan: LogicalPlan, storage: &Storage) -> Result<LogicalPlan> {
    let LogicalPlan::Copy(mut copy) = plan else { return Ok(plan) };
    copy.input = printable(copy.input, &copy.file_type.get_ext())?;
    let keeps_keys =
        copy.options.iter().any(|(key, value)| key.ends_with("keep_partition_by_columns") && value == "true");
    if !copy.partition_by.is_empty() && !keeps_keys {
        copy.input = with_null_folders(copy.input, &copy.partition_by)?;
    }
    let target = std::mem::take(&mut copy.output_url);
    let compression = [(".gz", "gzip"), (".zst", "zstd")].into_iter().find(|(ending, _)| target.ends_with(ending));
    if let Some((_, name)) = compression.filter(|_| copy.file_type.get_ext() != "parquet") {
        copy.options.entry("format.compression".to_owned()).or_insert_with(|| name.to_owned());
    }
    let existing = local_path(&target).ok().and_then(|path| path.metadata().ok());
    if existing.as_ref().is_some_and(|found| !found.is_file() && !found.is_dir()) {
        return Err(Error::unsupported(format!("{target} is a pipe or a device, and COPY writes files")));
    }
    let is_json = copy.options.remove(HAS_JSON_LINES).is_some();
    let export = Export::new(storage, &target, is_json.then(|| ".json".to_owned()))?;
    let store: Arc<dyn ObjectStore> = Arc::new(export.clone());
    // DataFusion tells a file from a folder by how its name ends.
    let ending = match Path::new(&target).extension() {
        _ if target.ends_with('/') || existing.is_some_and(|found| found.is_dir()) => "/",
        Some(_) => ".file",
        None => "",
    };
    copy.output_url = format!("{}/target{ending}", storage.lend(&store));
    let schema = Arc::clone(&copy.output_schema);
    let sink = Arc::new(Publish { export, _store: store, schema: Arc::clone(schema.inner()) });
    Ok(on_top(LogicalPlan::Copy(copy), &target, schema, move |input| {
        Ok(Arc::new(DataSinkExec::new(input, Arc::clone(&sink) as _, None)))
    }))
}

/// DataFusion would put a row whose key is NULL into the folder of whatever value lies under it, such as 0.
fn with_null_folders(rows: Arc<LogicalPlan>, keys: &[String]) -> Result<Arc<LogicalPlan>> {
    let columns = rows.schema().columns().into_iter().map(|column| match keys.contains(&column.name) {
        true => coalesce(vec![cast(Expr::Column(column.clone()), DataType::Utf8), lit(NULL_STAND_IN)])
            .alias_qualified(column.relation, column.name),
        false => Expr::Column(column),
    });
    Ok(Arc::new(LogicalPlanBuilder::from(Arc::clone(&rows)).project(columns)?.build()?))
}

/// A text file gets variants as JSON and geometries as WKT.
fn printable(rows: Arc<LogicalPlan>, extension: &str) -> Result<Arc<LogicalPlan>> {
    let is_opaque = |field: &FieldRef| holds(field.data_type(), &is_variant_or_geo);
    if !["csv", "json"].contains(&extension) || !rows.schema().fields().iter().any(is_opaque) {
        return Ok(rows);
    }
    let columns = rows
        .schema()
        .columns()
        .into_iter()
        .map(|column| printed(Expr::Column(column.clone())).alias_qualified(column.relation, column.name));
    Ok(Arc::new(LogicalPlanBuilder::from(Arc::clone(&rows)).project(columns)?.build()?))
}

/// Takes the count that the COPY yields when it is done.
#[derive(Debug)]
struct Publish {
    export: Export,
    /// Keeps it known to the session.
    _store: Arc<dyn ObjectStore>,
    schema: SchemaRef,
}

impl DisplayAs for Publish {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "publish at {}", self.export)
    }
}

#[async_trait]
impl DataSink for Publish {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    async fn write_all(&self, counts: SendableRecordBatchStream, _: &Arc<TaskContext>) -> DataFusionResult<u64> {
        let counts = counts.try_collect::<Vec<_>>().await?;
        self.export.publish().await?;
        Ok(counts.iter().flat_map(|batch| batch.column(0).as_primitive::<UInt64Type>().values()).sum())
    }
}
