//! Hides a bucket's latency: opens the next splits, and fetches their pages, while one is decoded.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::common::runtime::SpawnedTask;
use futures::{Stream, TryStreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::parquet::ParquetReader;
use super::source::{Counters, Request};
use super::split::{Split, SplitReader};
use crate::error::{Error, Result, task_failed};

/// For a whole scan, shared among its cores.
const MAX_OPEN_SPLITS: usize = 128;
/// For each core, beside the split that it decodes.
const MAX_BYTES_AHEAD: usize = 128 << 20;

/// Splits that one core reads in turn, each with its share of its file's bytes.
#[derive(Debug, Clone)]
pub(super) struct Run(pub Vec<(Split, Range<u64>)>);

#[derive(Debug)]
pub(super) struct ReadAhead {
    max_splits: usize,
    bytes: Arc<Semaphore>,
    /// Morsels with many rows left after their filters, less the others.
    survival: AtomicIsize,
}

impl ReadAhead {
    /// A scan that is likely to stop early reads nothing ahead.
    pub fn new(cores: usize, stops_early: bool) -> Self {
        let max_splits = if stops_early { 1 } else { (MAX_OPEN_SPLITS / cores).clamp(4, 32) };
        Self { max_splits, bytes: Arc::new(Semaphore::new(MAX_BYTES_AHEAD)), survival: AtomicIsize::new(0) }
    }

    pub fn allow(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.bytes).try_acquire_many_owned(bytes.try_into().ok()?).ok()
    }

    pub fn record(&self, rows: usize, survivors: usize) {
        // With that many, nearly every page holds one.
        self.survival.fetch_add(if survivors * 2000 > rows { 1 } else { -1 }, Ordering::Relaxed);
    }

    /// Whether the filters are likely to leave most pages unread. `guess` is for before any has run.
    pub fn is_selective(&self, guess: bool) -> bool {
        self.survival.load(Ordering::Relaxed) < isize::from(guess)
    }
}

impl Run {
    pub fn read(self, request: Arc<Request>, counters: Counters) -> impl Stream<Item = Result<RecordBatch>> + Send {
        let readers =
            stream::try_unfold((self.0.into_iter(), VecDeque::new(), 0), move |(mut waiting, mut open, done)| {
                // A filter that has not arrived yet may rule the next files out.
                let is_early = request.dynamic_filters.iter().any(|filter| filter.current().is_none());
                let width = request.read_ahead.max_splits.min(if is_early { 1 + done / 8 } else { usize::MAX });
                while open.len() < width
                    && let Some((split, bytes)) = waiting.next()
                {
                    let reader = SplitReader::open(Arc::clone(&request), split, bytes, counters.clone());
                    open.push_back(SpawnedTask::spawn(async move {
                        let Some(mut reader) = reader.await? else { return Ok(None) };
                        reader.fetch_pages(true).await.map(|()| Some(reader))
                    }));
                }
                async move {
                    let Some(next) = open.pop_front() else { return Ok::<_, Error>(None) };
                    Ok(Some((next.await.map_err(task_failed)??, (waiting, open, done + 1))))
                }
            });
        readers.try_filter_map(|reader| std::future::ready(Ok(reader))).map_ok(SplitReader::into_stream).try_flatten()
    }
}

/// The bytes that decoding `rows`, which begin at `first_row` of a row group, needs of these top-level columns. `roots` must ascend.
pub(super) fn pages(
    reader: &ParquetReader,
    row_group: usize,
    roots: &[usize],
    first_row: usize,
    rows: &BooleanBuffer,
) -> Vec<Range<u64>> {
    let (metadata, schema) = (reader.metadata(), reader.footer.parquet_schema());
    let is_whole = rows.count_set_bits() as i64 == metadata.row_group(row_group).num_rows();
    let offsets = metadata.offset_index().and_then(|all| all.get(row_group)).filter(|_| !is_whole);
    let mut ranges = Vec::new();
    for (leaf, chunk) in metadata.row_group(row_group).columns().iter().enumerate() {
        if roots.binary_search(&schema.get_column_root_idx(leaf)).is_err() {
            continue;
        }
        let (start, length) = chunk.byte_range();
        let Some(pages @ [first, ..]) = offsets.and_then(|all| all.get(leaf)).map(|index| &index.page_locations()[..])
        else {
            ranges.push(start..start + length);
            continue;
        };
        // The dictionary.
        ranges.push(start..first.offset.unsigned_abs().min(start + length));
        let row = |index: usize| {
            let start = pages.get(index).map_or(usize::MAX, |page| page.first_row_index as usize);
            start.saturating_sub(first_row).min(rows.len())
        };
        for (index, page) in pages.iter().enumerate() {
            if rows.slice(row(index), row(index + 1).saturating_sub(row(index))).count_set_bits() > 0 {
                let offset = page.offset.unsigned_abs();
                ranges.push(offset..(offset + u64::from(page.compressed_page_size.unsigned_abs())).min(start + length));
            }
        }
    }
    ranges.retain(|range| !range.is_empty());
    ranges
}
