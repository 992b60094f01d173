//! Reads a Parquet file's footer, and mends what some writers get wrong in it.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::parquet::DecodeResult;
use datafusion::parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, PageIndexPolicy, ParquetMetaData, ParquetMetaDataBuilder,
};
use datafusion::parquet::file::metadata::{ParquetMetaDataPushDecoder, ParquetMetaDataReader};
use datafusion::parquet::schema::types::SchemaDescriptor;

use super::fetched::Fetched;
use super::thrift;
use super::twelve_bytes::{self, TwelveBytes};
use crate::error::{Context, Error, Result};
use crate::storage::{SMALL_FILE_BYTES, Storage};

/// One read of this many bytes holds most files' footer and page index.
const TAIL_BYTES: u64 = 64 << 10;
const REMOTE_TAIL_BYTES: u64 = 512 << 10;

pub(super) async fn read(
    storage: &Storage,
    path: &str,
    size: u64,
    fetched: Option<&Fetched>,
) -> Result<ParquetMetaData> {
    let damaged = || format!("{path} is not a whole Parquet file");
    let mut decoder =
        ParquetMetaDataPushDecoder::try_new(size).context(damaged)?.with_page_index_policy(PageIndexPolicy::Optional);
    let tail = match fetched {
        Some(_) if size <= SMALL_FILE_BYTES => size,
        Some(_) => REMOTE_TAIL_BYTES,
        None => TAIL_BYTES,
    };
    let mut ranges = Vec::from_iter(Some(size.saturating_sub(tail)..size));
    let mut footer_bytes = 0;
    let metadata = loop {
        let content = storage.read_ranges(path, &ranges).await?;
        if let (0, Some([.., a, b, c, d, _, _, _, _])) = (footer_bytes, content.first().map(|tail| &tail[..])) {
            footer_bytes = u64::from(u32::from_le_bytes([*a, *b, *c, *d])) + 8;
        }
        if let Some((fetched, whole)) = fetched.zip(content.first()).filter(|(_, whole)| whole.len() as u64 == size) {
            fetched.put(0, whole.clone());
        }
        if let Some((fetched, tail)) = fetched.zip(content.first())
            && fetched.on_disk.get().is_none()
            && let Some(file) = storage.cached_file(path, size, tail).await
        {
            fetched.on_disk.get_or_init(|| file);
        }
        decoder.push_ranges(ranges, content).context(damaged)?;
        match decoder.try_decode() {
            Ok(DecodeResult::NeedsData(more)) => ranges = more,
            Ok(DecodeResult::Data(metadata)) => break metadata,
            Ok(DecodeResult::Finished) => return Err(Error::invalid(damaged())),
            Err(error) => {
                break read_without_foreign_fields(storage, path, size).await.ok_or(error).context(damaged)?;
            }
        }
    };
    check_offsets(&metadata, size)
        .and_then(|()| mended(with_whole_chunks(metadata, size.saturating_sub(footer_bytes))?))
        .context(damaged)
}

/// Such a file is read without its page index.
async fn read_without_foreign_fields(storage: &Storage, path: &str, size: u64) -> Option<ParquetMetaData> {
    let end = size.checked_sub(8)?;
    let tail = storage.read_range(path, end..size).await.ok()?;
    let length = u32::from_le_bytes(tail.strip_suffix(b"PAR1")?.try_into().ok()?);
    let footer: Bytes = storage.read_range(path, end.checked_sub(length.into())?..end).await.ok()?;
    ParquetMetaDataReader::decode_metadata(&thrift::without_foreign_fields(&footer)?).ok()
}

/// The Parquet crate asserts these, and panics where they fail.
fn check_offsets(metadata: &ParquetMetaData, size: u64) -> Result<()> {
    let in_file = |offset: i64| u64::try_from(offset).is_ok_and(|offset| offset <= size);
    let is_sound = metadata.row_groups().iter().all(|group| {
        let mut offsets = group.columns().iter().flat_map(|chunk| {
            [chunk.data_page_offset(), chunk.dictionary_page_offset().unwrap_or(0), chunk.compressed_size()]
        });
        group.num_rows() >= 0 && offsets.all(in_file)
    });
    if is_sound { Ok(()) } else { Err(Error::invalid("its footer points outside the file")) }
}

/// Some writers give 0 for the offset of a dictionary that isn't there. The first versions of parquet-mr, which give no
/// version of their own, left a dictionary's header out of its chunk's size.
fn with_whole_chunks(metadata: ParquetMetaData, footer_offset: u64) -> Result<ParquetMetaData> {
    let chunks = || metadata.row_groups().iter().flat_map(|group| group.columns());
    let is_short = metadata.file_metadata().created_by() == Some("parquet-mr");
    if !is_short && chunks().all(|chunk| chunk.dictionary_page_offset() != Some(0)) {
        return Ok(metadata);
    }
    let dictionary = |chunk: &ColumnChunkMetaData| chunk.dictionary_page_offset().filter(|offset| *offset > 0);
    let start = |chunk: &ColumnChunkMetaData| dictionary(chunk).unwrap_or(chunk.data_page_offset());
    let starts: BTreeSet<_> = chunks().map(start).chain([footer_offset.cast_signed()]).collect();
    let whole = |chunk: &ColumnChunkMetaData| {
        let next = starts.range(start(chunk) + 1..).next().filter(|_| is_short);
        let size = next.map_or(chunk.compressed_size(), |next| next - start(chunk));
        chunk
            .clone()
            .into_builder()
            .set_dictionary_page_offset(dictionary(chunk))
            .set_total_compressed_size(size)
            .build()
    };
    let mut builder = metadata.into_builder();
    for group in builder.take_row_groups() {
        let chunks = group.columns().iter().map(whole).collect::<Result<_, _>>()?;
        builder = builder.add_row_group(group.into_builder().set_column_metadata(chunks).build()?);
    }
    Ok(builder.build())
}

/// With the row count of its row groups, which early writers left at 0, and with [`twelve_bytes::as_bytes`] applied.
/// The row groups keep the types that were stored.
fn mended(metadata: ParquetMetaData) -> Result<ParquetMetaData> {
    let file = metadata.file_metadata();
    let rows = metadata.row_groups().iter().map(|group| group.num_rows()).fold(0, i64::saturating_add);
    let has_twelve_bytes = file.schema_descr().columns().iter().any(|column| TwelveBytes::of(column).is_some());
    if rows == file.num_rows() && !has_twelve_bytes {
        return Ok(metadata);
    }
    let schema = match has_twelve_bytes && !metadata.row_groups().is_empty() {
        true => Arc::new(SchemaDescriptor::new(twelve_bytes::as_bytes(&file.schema_descr().root_schema_ptr())?)),
        false => file.schema_descr_ptr(),
    };
    let (writer, pairs) = (file.created_by().map(str::to_owned), file.key_value_metadata().cloned());
    let file = FileMetaData::new(file.version(), rows, writer, pairs, schema, file.column_orders().cloned());
    let mut old = metadata.into_builder();
    let new = ParquetMetaDataBuilder::new(file).set_row_groups(old.take_row_groups());
    Ok(new.set_column_index(old.take_column_index()).set_offset_index(old.take_offset_index()).build())
}
