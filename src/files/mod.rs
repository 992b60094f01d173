//! Plain files as tables: Parquet, CSV and JSON, alone, in a folder or by a glob.
//!
//! Text is never guessed at. A column that fits no type stays text, with a notice. Where two readings give different
//! values, the error names the line and the option that would settle it.

mod csv;
mod external;
mod hive;
mod json;
mod listing;
mod options;
mod parquet;
mod provider;
mod text;
mod unify;

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::execution::SessionState;

pub(crate) use self::external::ExternalTable;
pub(crate) use self::options::{Argument, Format, Options};
use self::parquet::{Columns, ParquetFiles};
use self::provider::Files;
#[cfg(feature = "distributed")]
pub(crate) use self::{listing::Listed, parquet::PLAIN};
use crate::error::{Context, Result};
use crate::storage::Storage;
use crate::table::MetadataColumn;

/// Without a format in `options`, the files' names must agree on one.
pub(crate) async fn open(
    path: &str,
    options: Options,
    storage: &Storage,
    zone: &str,
    state: &SessionState,
) -> Result<Arc<dyn TableProvider>> {
    let about = || format!("cannot read '{path}'");
    let listing = Arc::new(listing::list(path, state).await.context(about)?);
    let zone = zone.to_owned();
    let reader = match options.format.map_or_else(|| listing.format(), Ok).context(about)? {
        Format::Parquet => {
            let files = ParquetFiles::open(path, &listing.files, Columns::Found(&options), storage, &zone).await;
            return Ok(Arc::new(files.context(about)?));
        }
        Format::Csv => text::open(&listing, options, move |sample, options| csv::infer(sample, options, zone)).await?,
        Format::Json => {
            text::open(&listing, options, move |sample, options| json::infer(sample, options, zone)).await?
        }
    };
    Ok(Arc::new(Files::new(listing, reader).context(about)?))
}

/// Parquet files with those of the `wanted` columns that any file has, after their own, and the number of those.
pub(crate) fn with_metadata_columns(
    files: &Arc<dyn TableProvider>,
    wanted: &[MetadataColumn],
) -> Option<(Arc<dyn TableProvider>, usize)> {
    let is_free = |column: &MetadataColumn| {
        files.schema().fields().iter().all(|field| !field.name().eq_ignore_ascii_case(column.name()))
    };
    let columns = [MetadataColumn::File, MetadataColumn::Pos]
        .into_iter()
        .filter(|column| wanted.contains(column))
        .filter(is_free);
    let fields: Vec<_> = columns.map(|column| column.field([])).collect();
    let added = Some(fields.len()).filter(|added| *added > 0)?;
    match files.downcast_ref::<ExternalTable>() {
        Some(table) => Some((Arc::new(table.clone().with_metadata_fields(fields)), added)),
        None => Some((Arc::new(files.downcast_ref::<ParquetFiles>()?.clone().with_metadata_fields(&fields)), added)),
    }
}
