//! The cache of decoded columns. Data files never change, so a query that comes again need not decompress them again.
//!
//! A column of a row group is kept from its second scan on, in blocks of rows, and only the blocks that were needed. So a
//! table that is read once costs no memory. A column may evict only those that have not been used since its own scan before
//! this one. So a table that is larger than the cache keeps a part there, in place of evicting itself again and again.
//!
//! The blocks belong to the file's cached footer. Whoever may see that may see them, and they go when it goes.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanBufferBuilder, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Int32Type, Int64Type};
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::parquet::basic::Type as Physical;
use parking_lot::Mutex;

use super::decoding::ColumnDecoder;
use super::parquet::ParquetReader;
use crate::error::Result;
use crate::storage::{Age, Evictable, LendingPool};

pub(super) const BLOCK_ROWS: usize = 8192;
/// The blocks of a column of longer values would be too large.
const MAX_VALUE_BYTES: usize = 512;

/// A number that is higher for each later call.
pub(super) fn now() -> u64 {
    static CLOCK: AtomicU64 = AtomicU64::new(1);
    CLOCK.fetch_add(1, Ordering::Relaxed)
}

/// One scan, as the cache knows it.
#[derive(Debug, Clone)]
pub(super) struct Visit {
    pub time: u64,
    pub pool: Arc<dyn MemoryPool>,
}

/// What is kept of one file, by row group and top-level column.
#[derive(Debug, Default)]
pub(super) struct DecodedColumns(Mutex<HashMap<(usize, usize), Arc<Chunk>>>);

#[derive(Debug)]
struct Chunk {
    pool: Arc<dyn MemoryPool>,
    number: u64,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// The times of the last scan and of the one before it, or 0.
    last_scan: u64,
    earlier_scan: u64,
    blocks: HashMap<usize, ArrayRef>,
    bytes: usize,
    /// Its place in the pool's list, while it has blocks.
    age: Option<Age>,
}

impl Evictable for Chunk {
    fn evict(&self) {
        let mut state = self.state.lock();
        if let Some(pool) = self.pool.downcast_ref::<LendingPool>().filter(|_| state.age.is_some()) {
            state.blocks = HashMap::new();
            pool.settle(std::mem::take(&mut state.bytes), 0);
            pool.move_entry(state.age.take(), None);
        }
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        self.evict();
    }
}

impl Chunk {
    fn mark_used(self: &Arc<Self>, state: &mut State, pool: &LendingPool) {
        let age = (state.last_scan, self.number);
        if !state.blocks.is_empty() && state.age != Some(age) {
            let entry: Weak<Self> = Arc::downgrade(self);
            pool.move_entry(state.age.replace(age), Some((age, entry)));
        }
    }
}

impl DecodedColumns {
    /// Whether the blocks that these rows lie in are all here.
    pub fn has(&self, row_group: usize, root: usize, blocks: &[usize]) -> bool {
        let chunk = self.0.lock().get(&(row_group, root)).cloned();
        chunk.is_some_and(|chunk| {
            let state = chunk.state.lock();
            blocks.iter().all(|block| state.blocks.contains_key(block))
        })
    }
}

/// The blocks that hold a set bit of `mask`, which begins `offset` rows into its row group, each with its bits in `mask`.
pub(super) fn blocks_of(
    mask: &datafusion::arrow::buffer::BooleanBuffer,
    offset: usize,
) -> impl Iterator<Item = (usize, Range<usize>)> {
    let bits = move |block: usize| {
        (block * BLOCK_ROWS).saturating_sub(offset)..((block + 1) * BLOCK_ROWS - offset).min(mask.len())
    };
    let blocks =
        (offset / BLOCK_ROWS..(offset + mask.len()).div_ceil(BLOCK_ROWS)).map(move |block| (block, bits(block)));
    blocks.filter(|(_, bits)| mask.slice(bits.start, bits.len()).count_set_bits() > 0)
}

/// A decimal takes 16 bytes in a query. It is kept in the 4 or 8 that its file has.
fn narrowed(column: &ArrayRef, stored: Option<Physical>) -> ArrayRef {
    match (column.as_primitive_opt::<Decimal128Type>(), stored) {
        (Some(decimals), Some(Physical::INT32)) => Arc::new(decimals.unary::<_, Int32Type>(|value| value as i32)),
        (Some(decimals), Some(Physical::INT64)) => Arc::new(decimals.unary::<_, Int64Type>(|value| value as i64)),
        _ => Arc::clone(column),
    }
}

/// Rows of a cached block, in the type `ty` of their column.
pub(super) fn widened(rows: &ArrayRef, ty: &DataType) -> ArrayRef {
    let decimals = match (ty, rows.data_type()) {
        (DataType::Decimal128(..), DataType::Int32) => {
            rows.as_primitive::<Int32Type>().unary::<_, Decimal128Type>(i128::from)
        }
        (DataType::Decimal128(..), DataType::Int64) => rows.as_primitive::<Int64Type>().unary(i128::from),
        _ => return Arc::clone(rows),
    };
    Arc::new(decimals.with_data_type(ty.clone()))
}

impl ParquetReader {
    /// These blocks of a column, or `None` if it is not worth keeping or there is no room for it.
    pub async fn cached_blocks(
        &self,
        row_group: usize,
        root: usize,
        wanted: &[usize],
        visit: &Visit,
    ) -> Result<Option<Vec<ArrayRef>>> {
        let new = || Arc::new(Chunk { pool: Arc::clone(&visit.pool), number: now(), state: Mutex::default() });
        let chunk = Arc::clone(self.footer.decoded.0.lock().entry((row_group, root)).or_insert_with(new));
        let Some(pool) = chunk.pool.downcast_ref::<LendingPool>() else { return Ok(None) };
        let (mut blocks, earlier_scan) = {
            let mut state = chunk.state.lock();
            if visit.time > state.last_scan {
                state.earlier_scan = std::mem::replace(&mut state.last_scan, visit.time);
                chunk.mark_used(&mut state, pool);
            }
            (wanted.iter().map(|block| state.blocks.get(block).cloned()).collect::<Vec<_>>(), state.earlier_scan)
        };
        let missing: Vec<_> =
            wanted.iter().zip(&blocks).filter(|(_, kept)| kept.is_none()).map(|(block, _)| *block).collect();
        if !missing.is_empty() {
            let (rows, stored) =
                (self.metadata().row_group(row_group).num_rows() as usize, self.row_bytes(row_group, &[root]));
            let ty = self.footer.schema().field(root).data_type();
            let estimate =
                ty.primitive_width().unwrap_or(size_of::<u128>() + stored) * rows.min(missing.len() * BLOCK_ROWS);
            if earlier_scan == 0 || stored > MAX_VALUE_BYTES || !pool.lend(estimate, earlier_scan) {
                return Ok(None);
            }
            let loan = Loan(pool, estimate);
            let decoded = self.decode_blocks(row_group, root, &missing).await?;
            let (mut state, mut counter) = (chunk.state.lock(), RecordBatchMemoryCounter::new());
            for ((block, batch), place) in
                missing.into_iter().zip(decoded).zip(blocks.iter_mut().filter(|kept| kept.is_none()))
            {
                // Another split may have decoded it meanwhile.
                if state.blocks.insert(block, Arc::clone(batch.column(0))).is_none() {
                    counter.count_batch(&batch);
                }
                *place = Some(Arc::clone(batch.column(0)));
            }
            pool.settle(0, counter.memory_usage());
            state.bytes += counter.memory_usage();
            chunk.mark_used(&mut state, pool);
            drop(loan);
        }
        Ok(blocks.into_iter().collect())
    }

    async fn decode_blocks(&self, row_group: usize, root: usize, blocks: &[usize]) -> Result<Vec<RecordBatch>> {
        let rows = self.metadata().row_group(row_group).num_rows() as usize;
        let length = |block: &usize| BLOCK_ROWS.min(rows - block * BLOCK_ROWS);
        let first_row = blocks.first().map_or(0, |block| block * BLOCK_ROWS);
        let mut selected = BooleanBufferBuilder::new(0);
        for block in blocks {
            selected.append_n(block * BLOCK_ROWS - first_row - selected.len(), false);
            selected.append_n(length(block), true);
        }
        let mut decoder = ColumnDecoder::new(self, row_group, vec![root], first_row, selected.finish(), BLOCK_ROWS);
        let stored = self.first_leaf(root).and_then(|leaf| self.stored_column(leaf)).map(|leaf| leaf.physical_type());
        let mut decoded = Vec::new();
        for block in blocks {
            let column = decoder.next().await?.pop().filter(|column| column.len() == length(block));
            decoded.push(RecordBatch::try_from_iter([(
                "block",
                narrowed(&column.ok_or_else(|| self.miscounted())?, stored),
            )])?);
            tokio::task::coop::consume_budget().await;
        }
        Ok(decoded)
    }
}

/// The room for blocks that are being decoded. It goes back even if the statement is cancelled meanwhile.
struct Loan<'a>(&'a LendingPool, usize);

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.0.settle(self.1, 0);
    }
}
