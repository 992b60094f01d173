//! An opened Parquet file: its cached footer, and batches of chosen columns and rows.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::parquet::DecodeResult;
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, RowSelection, RowSelectionPolicy,
};
use datafusion::parquet::arrow::push_decoder::{ParquetPushDecoder, ParquetPushDecoderBuilder};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::parquet::schema::types::ColumnDescriptor;
use datafusion::physical_plan::metrics::Count;

use super::conversion::ColumnSource;
use super::decoded::DecodedColumns;
use super::fetched::Fetched;
use super::file_columns::{FileColumns, reader_schema};
use super::footer;
use crate::error::{Context, Error, Result};
use crate::storage::{CachedFile, Storage};
use crate::table::{DeleteFile, Field, UTC};

#[derive(Debug, Clone)]
pub(super) struct ParquetReader {
    pub storage: Storage,
    pub path: Arc<str>,
    pub footer: Arc<Footer>,
    pub bytes_read: Count,
    /// `None` for a file on a disk.
    pub fetched: Option<Arc<Fetched>>,
}

/// What the cache has of a file.
#[derive(Debug)]
pub(super) struct Footer {
    metadata: ArrowReaderMetadata,
    pub decoded: DecodedColumns,
    on_disk: Option<Arc<CachedFile>>,
}

impl std::ops::Deref for Footer {
    type Target = ArrowReaderMetadata;

    fn deref(&self) -> &ArrowReaderMetadata {
        &self.metadata
    }
}

impl ParquetReader {
    pub async fn open(storage: &Storage, path: &Arc<str>, size: u64) -> Result<Self> {
        let fetched = storage.is_remote(path).then(Arc::<Fetched>::default);
        let load = async {
            let metadata = Arc::new(footer::read(storage, path, size, fetched.as_deref()).await?);
            let bytes = metadata.memory_size();
            let stored = ArrowReaderMetadata::try_new(
                Arc::clone(&metadata),
                ArrowReaderOptions::new().with_skip_arrow_metadata(true),
            );
            let footer = stored.and_then(|stored| {
                ArrowReaderMetadata::try_new(metadata, ArrowReaderOptions::new().with_schema(reader_schema(&stored)))
            });
            let metadata = footer.context(|| format!("cannot read {path}"))?;
            let on_disk = fetched.as_ref().and_then(|fetched| fetched.on_disk.get().cloned());
            Ok((Footer { metadata, decoded: Default::default(), on_disk }, bytes))
        };
        let footer = storage.cached(path, size, load).await?;
        if let Some((fetched, file)) = fetched.as_ref().zip(footer.on_disk.as_ref()) {
            fetched.on_disk.get_or_init(|| Arc::clone(file));
        }
        Ok(Self { footer, storage: storage.clone(), path: Arc::clone(path), bytes_read: Count::new(), fetched })
    }

    pub async fn read(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let content = match &self.fetched {
            Some(fetched) => fetched.read(&self.storage, &self.path, ranges).await?,
            None => self.storage.read_ranges(&self.path, ranges).await?,
        };
        self.bytes_read.add(content.iter().map(Bytes::len).sum());
        Ok(content)
    }

    pub fn metadata(&self) -> &ParquetMetaData {
        self.footer.metadata()
    }

    /// What a row of these top-level columns takes before compression, on average.
    pub fn row_bytes(&self, row_group: usize, roots: &[usize]) -> usize {
        let (group, schema) = (self.metadata().row_group(row_group), self.footer.parquet_schema());
        let read =
            group.columns().iter().enumerate().filter(|(leaf, _)| roots.contains(&schema.get_column_root_idx(*leaf)));
        let each =
            read.map(|(_, chunk)| chunk.uncompressed_size().unsigned_abs() / group.num_rows().unsigned_abs().max(1));
        usize::try_from(each.fold(1, u64::saturating_add)).unwrap_or(usize::MAX)
    }

    pub fn miscounted(&self) -> Error {
        Error::invalid(format!("cannot read {}: its pages and its footer disagree on the number of rows", self.path))
    }

    /// The index of the first leaf column in a top-level column.
    pub fn first_leaf(&self, root: usize) -> Option<usize> {
        let schema = self.footer.parquet_schema();
        let (mut low, mut high) = (0, schema.num_columns());
        while low < high {
            let middle = low.midpoint(high);
            if schema.get_column_root_idx(middle) < root { low = middle + 1 } else { high = middle }
        }
        (low < schema.num_columns() && schema.get_column_root_idx(low) == root).then_some(low)
    }

    /// A leaf column as the file declares it.
    pub fn stored_column(&self, leaf: usize) -> Option<&ColumnDescriptor> {
        let schema =
            self.metadata().row_groups().first().map_or(self.footer.parquet_schema(), |group| group.schema_descr());
        schema.columns().get(leaf).map(AsRef::as_ref)
    }

    /// Reads top-level columns, by index, for the selected rows of some row groups.
    pub fn batches(
        &self,
        roots: &[usize],
        row_groups: Range<usize>,
        rows: Option<RowSelection>,
        batch_size: usize,
    ) -> Result<Batches> {
        let mut builder = ParquetPushDecoderBuilder::new_with_metadata(self.footer.metadata.clone())
            .with_projection(ProjectionMask::roots(self.footer.parquet_schema(), roots.iter().copied()))
            .with_row_groups(row_groups.collect())
            .with_batch_size(batch_size);
        if let Some(selection) = rows {
            builder = builder.with_row_selection(selection).with_row_selection_policy(RowSelectionPolicy::Selectors);
        }
        Ok(Batches { decoder: builder.build()?, file: self.clone() })
    }
}

pub(super) struct Batches {
    decoder: ParquetPushDecoder,
    file: ParquetReader,
}

impl Batches {
    pub async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let path = &self.file.path;
        loop {
            // The decoder can panic on a damaged page. It is dropped with the error, never reused.
            let step = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.decoder.try_decode()));
            let step = step.map_err(|_| Error::invalid(format!("cannot read {path}: a page is damaged")))?;
            match step.context(|| format!("cannot read {path}"))? {
                DecodeResult::NeedsData(ranges) => {
                    let content = self.file.read(&ranges).await?;
                    self.decoder.push_ranges(ranges, content)?;
                }
                DecodeResult::Data(batch) => return Ok(Some(batch)),
                DecodeResult::Finished => return Ok(None),
            }
        }
    }
}

/// Passes every row of a delete file to `consume`, as `fields`, all of which it must hold.
pub(crate) async fn read_columns(
    storage: &Storage,
    file: &DeleteFile,
    fields: &[Field],
    mut consume: impl FnMut(&[ArrayRef]) -> Result<()>,
) -> Result<()> {
    let reader = ParquetReader::open(storage, &file.path, file.size).await?;
    let columns = FileColumns::of_delete_file(&reader);
    let sources: Vec<ColumnSource> = fields.iter().map(|field| columns.source(field, UTC)).collect::<Result<_>>()?;
    let roots = ColumnSource::roots(&sources);
    let mut batches = reader.batches(&roots, 0..reader.metadata().num_row_groups(), None, 8192)?;
    while let Some(batch) = batches.next().await? {
        let arrays = sources.iter().map(|source| source.extract(&roots, batch.columns(), batch.num_rows()));
        consume(&arrays.collect::<Result<Vec<_>>>().context(|| format!("cannot read {}", file.path))?)?;
    }
    Ok(())
}

/// For a file whose table does not record it.
pub(crate) async fn row_count(storage: &Storage, path: &Arc<str>, size: u64) -> Result<u64> {
    Ok(ParquetReader::open(storage, path, size).await?.metadata().file_metadata().num_rows().unsigned_abs())
}
