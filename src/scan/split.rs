//! Reads one split of one data file.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use tokio::sync::OwnedSemaphorePermit;

use super::condition::{cheap_true_rows, is_cheap, true_rows};
use super::conversion::ColumnSource;
use super::decoded::blocks_of;
use super::equality::EqualityFilter;
use super::fetched::total_bytes;
use super::file_columns::FileColumns;
use super::filter::to_predicate;
use super::morsel::{Morsel, Place, Rows, Slot};
use super::parquet::ParquetReader;
use super::prune::Pruner;
use super::read_ahead::pages;
use super::selection::live_rows;
use super::source::{Counters, Request};
use crate::error::{Error, Result};
use crate::storage::{SMALL_FILE_BYTES, location};
use crate::table::{Positions, Predicate, ScanFile, Test, UTC};

/// A morsel's decoded filter columns are held in memory, so its size is bounded both ways.
const MAX_MORSEL_ROWS: usize = 1 << 19;
const MAX_MORSEL_BYTES: usize = 64 << 20;
/// A batch of long values has fewer rows.
const MAX_BATCH_BYTES: usize = 4 << 20;
const MAX_SMALL_MORSELS: usize = 6;
/// Smaller row groups aren't shared between splits, as each split decodes the dictionaries anew.
const MIN_SHARED_ROW_GROUP_ROWS: u64 = 200_000;

/// What travels with each `PartitionedFile`.
#[derive(Debug, Clone)]
pub(crate) struct Split {
    pub file: Arc<ScanFile>,
    /// Positions to leave out, in place of those that the file's deletes give.
    pub deleted: Option<Arc<Positions>>,
    /// The values of fields that no file has, by id.
    pub constants: Arc<[(i32, ScalarValue)]>,
}

impl Split {
    pub fn new(file: Arc<ScanFile>, deleted: Option<Positions>) -> Self {
        Self { file, deleted: deleted.map(Arc::new), constants: Arc::default() }
    }

    /// Just the rows at these positions, deleted or not.
    pub fn of_rows(file: &Arc<ScanFile>, chosen: &Positions) -> Self {
        let mut all = Positions::new();
        all.insert_range(..file.record_count);
        Self::new(Arc::clone(file), Some(all - chosen))
    }

    pub(super) fn whole(self) -> PartitionedFile {
        PartitionedFile::new(location::split(&self.file.path).1, self.file.size).with_extension(self)
    }
}

pub(super) struct SplitReader {
    request: Arc<Request>,
    counters: Counters,
    file: Arc<ScanFile>,
    reader: ParquetReader,
    columns: FileColumns,
    /// The request's columns, then the keys of each of `equality`.
    slots: Arc<[Slot]>,
    deleted: Arc<Positions>,
    equality: Vec<EqualityFilter>,
    pending: VecDeque<RowRange>,
    reservation: MemoryReservation,
    /// For the pages that were fetched before its turn.
    allowance: Option<OwnedSemaphorePermit>,
    has_all_pages: bool,
}

/// Rows of one row group.
struct RowRange {
    row_group: usize,
    /// The position in the file of the row group's first row.
    group_start: u64,
    rows: Range<usize>,
    /// Of the columns that are read.
    row_bytes: usize,
}

impl SplitReader {
    /// `bytes` is the split's share of the file. Returns `None` if a filter has since ruled it out.
    pub async fn open(
        request: Arc<Request>,
        split: Split,
        bytes: Range<u64>,
        counters: Counters,
    ) -> Result<Option<Self>> {
        let Split { file, deleted, constants } = split;
        let scan = &request.scan;
        if !request.dynamic_filters.is_empty() && !file.might_match(&request.current_predicate()) {
            counters.files_skipped_at_run_time.add(usize::from(bytes.start == 0));
            return Ok(None);
        }
        let deleted = async {
            match deleted {
                Some(deleted) => Ok(deleted),
                None => scan.table.deleted_positions(&file).await,
            }
        };
        let (mut reader, deleted) =
            futures::try_join!(ParquetReader::open(scan.table.storage(), &file.path, file.size), deleted)?;
        reader.fetched.iter().for_each(|fetched| fetched.charge_to(&scan.pool));
        reader.bytes_read = counters.bytes_scanned.clone();
        counters.files_read.add(usize::from(bytes.start == 0));
        let stored_rows = reader
            .metadata()
            .row_groups()
            .iter()
            .fold(0_u64, |rows, group| rows.saturating_add(group.num_rows().unsigned_abs()));
        if stored_rows != file.record_count {
            return Err(Error::invalid(format!(
                "{} has {stored_rows} rows, but the table records {}",
                file.path, file.record_count
            )));
        }
        let columns = FileColumns::of_data_file(&reader, &file, scan.table.column_matching())?;
        let equality = request.equality_deletes.filters(&file, scan.table.storage(), &scan.pool).await?;
        let wanted = request.columns.iter().map(|index| &scan.fields[*index]).map(|field| {
            match constants.iter().find(|(id, _)| *id == field.id) {
                Some((_, value)) => Ok(Slot::constant(field, &scan.zone, value.clone())),
                None => Slot::new(field, &scan.zone, &file, &columns),
            }
        });
        let keys =
            equality.iter().flat_map(|filter| &filter.fields).map(|field| Slot::new(field, UTC, &file, &columns));
        let slots: Arc<[Slot]> = wanted.chain(keys).collect::<Result<_>>()?;
        let pending = row_ranges(&reader, &file, &bytes, &ColumnSource::roots(slots.iter().filter_map(Slot::stored)));
        let reservation = MemoryConsumer::new("Scan").register(&scan.pool);
        let (allowance, has_all_pages) = (None, reader.fetched.is_none());
        Ok(Some(Self {
            request,
            counters,
            file,
            reader,
            columns,
            slots,
            deleted,
            equality,
            pending,
            reservation,
            allowance,
            has_all_pages,
        }))
    }

    /// Asks a bucket at once for the pages that statistics leave. Large columns wait for filters
    /// that are likely to rule most of their pages out.
    pub async fn fetch_pages(&mut self, is_ahead: bool) -> Result<()> {
        let Some(fetched) = self.reader.fetched.as_ref().filter(|_| !self.has_all_pages) else { return Ok(()) };
        let (request, predicate) = (&self.request, self.request.current_predicate());
        let filters = request.filters.iter().flatten().chain(request.dynamic_filters.iter().map(|filter| &filter.expr));
        let tested: Vec<_> = filters.flat_map(|filter| self.slots_of(filter)).collect();
        let roots = |is_tested: bool| {
            let slots = self.slots.iter().enumerate().filter(|(slot, _)| tested.contains(slot) == is_tested);
            ColumnSource::roots(slots.filter_map(|(_, slot)| slot.stored()))
        };
        let mut row_groups: Vec<_> = self.pending.iter().map(|range| range.row_group).collect();
        row_groups.dedup();
        let (mut early, mut late) = (Vec::new(), Vec::new());
        for row_group in row_groups {
            let pruner = Pruner { file: &self.file, reader: &self.reader, columns: &self.columns, row_group };
            if pruner.row_group_might_match(&predicate) && pruner.blooms_might_match(&predicate).await {
                let length = self.reader.metadata().row_group(row_group).num_rows() as usize;
                let rows = pruner.matching_rows(&predicate, &(0..length));
                if rows.count_set_bits() > 0 {
                    let blocks: Vec<_> = blocks_of(&rows, 0).map(|(block, _)| block).collect();
                    for (ranges, mut roots) in [(&mut early, roots(true)), (&mut late, roots(false))] {
                        roots.retain(|root| !self.reader.footer.decoded.has(row_group, *root, &blocks));
                        ranges.extend(pages(&self.reader, row_group, &roots, 0, &rows));
                    }
                }
            }
        }
        let seeks_values = !predicate.evaluate(true, &|_, test| !matches!(test, Test::In(_)));
        let waits = !tested.is_empty()
            && request.read_ahead.is_selective(seeks_values)
            && total_bytes(&late) > total_bytes(&early).max(2 * SMALL_FILE_BYTES as usize);
        early.extend(late.into_iter().filter(|_| !waits));
        let spans = fetched.missing(&early);
        self.allowance = request.read_ahead.allow(total_bytes(&spans)).filter(|_| is_ahead);
        if !is_ahead || self.allowance.is_some() {
            fetched.fetch(&self.reader.storage, &self.reader.path, &spans).await?;
            self.has_all_pages = !waits;
        }
        Ok(())
    }

    pub fn into_stream(self) -> impl Stream<Item = Result<RecordBatch>> + Send {
        let schema = Arc::clone(&self.request.output_schema);
        let morsels = stream::try_unfold(self, |mut reader| async move {
            Ok::<_, Error>(reader.next_morsel().await?.map(|rows| (rows, reader)))
        });
        let batches = morsels.map_ok(|rows| {
            stream::try_unfold(
                rows,
                |mut rows| async move { Ok::<_, Error>(rows.next().await?.map(|batch| (batch, rows))) },
            )
        });
        batches.try_flatten().map(move |batch| {
            let (_, columns, rows) = batch?.into_parts();
            Ok(RecordBatch::try_new_with_options(
                Arc::clone(&schema),
                columns,
                &RecordBatchOptions::new().with_row_count(Some(rows)),
            )?)
        })
    }

    async fn next_morsel(&mut self) -> Result<Option<Rows>> {
        self.allowance = None;
        self.fetch_pages(false).await?;
        while let Some(mut range) = self.pending.pop_front() {
            if range.rows.len() > self.request.batch_size && self.request.should_hold_back() {
                let rest = range.rows.start + self.request.batch_size..range.rows.end;
                range.rows.end = rest.start;
                self.pending.push_front(RowRange { rows: rest, ..range });
            }
            if let Some(mut morsel) = self.select(range).await {
                let candidates = morsel.row_count();
                self.apply_filters(&mut morsel).await?;
                self.request.read_ahead.record(candidates, morsel.row_count());
                // A morsel is bounded, so the scan reports its memory and leaves spilling to others.
                self.reservation.resize(morsel.memory_size());
                return morsel.read(&self.request.output).await.map(Some);
            }
        }
        Ok(None)
    }

    /// The rows that statistics and deleted positions leave.
    async fn select(&mut self, RowRange { row_group, group_start, rows, row_bytes }: RowRange) -> Option<Morsel> {
        let predicate = self.request.current_predicate();
        let pruner = Pruner { file: &self.file, reader: &self.reader, columns: &self.columns, row_group };
        let might_match = pruner.row_group_might_match(&predicate) && pruner.blooms_might_match(&predicate).await;
        let is_first = usize::from(rows.start == 0);
        if !might_match {
            self.counters.row_groups.add_pruned(is_first);
            return None;
        }
        self.counters.row_groups.add_matched(is_first);
        let in_pages = pruner.matching_rows(&predicate, &rows);
        let candidates = in_pages.count_set_bits();
        self.counters.rows_by_page.add_matched(candidates);
        self.counters.rows_by_page.add_pruned(rows.len() - candidates);
        let first_position = group_start + rows.start as u64;
        let selected = if self.deleted.is_empty() {
            in_pages
        } else {
            &in_pages & &live_rows(&self.deleted, first_position, rows.len())
        };
        let batch_size = self.request.batch_size.min(MAX_BATCH_BYTES / row_bytes).max(1);
        let place = Place { row_group, first_row: rows.start, first_position };
        let morsel = Morsel::new(&self.reader, &self.slots, place, selected, batch_size, &self.request.visit);
        self.counters.deleted_rows.add(candidates - morsel.row_count());
        Some(morsel)
    }

    /// Equality deletes go first, so that no filter is evaluated, and fails, on a deleted row.
    async fn apply_filters(&self, morsel: &mut Morsel) -> Result<()> {
        let request = &self.request;
        let all_columns: Vec<_> = (0..request.columns.len()).collect();
        let mut next_slot = all_columns.len();
        for filter in &self.equality {
            let keys: Vec<_> = (next_slot..next_slot + filter.fields.len()).collect();
            next_slot += keys.len();
            let before = morsel.row_count();
            morsel.narrow(&keys, &[], |batch| filter.evaluate(batch.columns())).await?;
            self.counters.deleted_rows.add(before - morsel.row_count());
        }
        let [cheap, costly] = request.filters.clone().map(|filter| filter.map(|filter| (filter, None)));
        let mut dynamic: Vec<_> = request.dynamic_filters.iter().collect();
        dynamic.sort_by_cached_key(|filter| filter.passing());
        let dynamic = dynamic.into_iter().filter_map(|filter| Some((filter.take_turn()?, Some(filter))));
        let stages = cheap.into_iter().chain(costly).chain(dynamic);
        let stages: Vec<_> = stages.map(|(expr, dynamic)| (self.slots_of(&expr), expr, dynamic)).collect();
        for (index, (inputs, expr, dynamic)) in stages.iter().enumerate() {
            let is_needed = |slot: &usize| {
                request.output.contains(slot) || stages[index + 1..].iter().any(|(inputs, ..)| inputs.contains(slot))
            };
            let needed_later: Vec<_> = all_columns.iter().copied().filter(is_needed).collect();
            let schema: SchemaRef = Arc::new(Schema::new(
                inputs.iter().map(|slot| Arc::clone(&self.slots[*slot].field)).collect::<Vec<_>>(),
            ));
            let expr = reassign_expr_columns(Arc::clone(expr), &schema)?;
            let before = morsel.row_count();
            let test = if is_cheap(&expr) { cheap_true_rows } else { true_rows };
            let test = |batch: &RecordBatch| match test(&expr, batch) {
                // A join's key may be a cast that fails on a row which would never reach that join.
                Err(_) if dynamic.is_some() => Ok(BooleanBuffer::new_set(batch.num_rows())),
                verdict => verdict,
            };
            morsel.narrow(inputs, &needed_later, test).await?;
            dynamic.inspect(|filter| filter.record(before, morsel.row_count()));
            self.counters.filtered_rows.add(before - morsel.row_count());
        }
        Ok(())
    }

    fn slots_of(&self, expr: &Arc<dyn PhysicalExpr>) -> Vec<usize> {
        let columns = collect_columns(expr);
        (0..self.request.columns.len())
            .filter(|slot| columns.iter().any(|column| column.name() == self.slots[*slot].field.name()))
            .collect()
    }
}

impl Request {
    /// A join starts its inputs before an upper join has sent its keys. A few small morsels fill
    /// the queue above the scan, which then waits, in place of reading on unfiltered.
    fn should_hold_back(&self) -> bool {
        self.dynamic_filters.iter().any(|filter| filter.current().is_none())
            && self.small_morsels.fetch_add(1, Ordering::Relaxed) < MAX_SMALL_MORSELS
    }

    /// The scan's own filter, and the dynamic ones as they are now.
    fn current_predicate(&self) -> Predicate {
        let dynamic =
            self.dynamic_filters.iter().map(|filter| to_predicate(&filter.expr, &self.scan.fields, &self.scan.zone));
        Predicate::all(dynamic.chain([self.predicate.clone()]))
    }
}

/// The rows that a byte range stands for. Each edge maps to a row by itself, so splits that meet
/// in bytes meet in rows, and every row belongs to exactly one.
fn row_ranges(reader: &ParquetReader, file: &ScanFile, bytes: &Range<u64>, roots: &[usize]) -> VecDeque<RowRange> {
    let metadata = reader.metadata();
    let row_at = |byte: u64| {
        (u128::from(byte.min(file.size)) * u128::from(file.record_count) / u128::from(file.size.max(1))) as u64
    };
    let mut ranges = VecDeque::new();
    let mut group_start = 0;
    for (row_group, group) in metadata.row_groups().iter().enumerate() {
        let length = group.num_rows().unsigned_abs();
        // In a bucket, that would multiply the requests.
        let can_share =
            length >= MIN_SHARED_ROW_GROUP_ROWS && metadata.offset_index().is_some() && reader.fetched.is_none();
        let edge = |byte: u64| match row_at(byte).saturating_sub(group_start).min(length) {
            row if can_share => row as usize,
            row if row * 2 < length => 0,
            _ => length as usize,
        };
        let row_bytes = reader.row_bytes(row_group, roots);
        let most_rows = (MAX_MORSEL_BYTES / row_bytes).clamp(64, MAX_MORSEL_ROWS);
        let (start, end) = (edge(bytes.start), edge(bytes.end));
        let step = end.saturating_sub(start).div_ceil(end.saturating_sub(start).div_ceil(most_rows).max(1)).max(1);
        ranges.extend((start..end).step_by(step).map(|first| RowRange {
            row_group,
            group_start,
            rows: first..end.min(first + step),
            row_bytes,
        }));
        group_start += length;
    }
    ranges
}
