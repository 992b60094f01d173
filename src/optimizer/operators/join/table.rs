//! Build rows in memory, and the way from a key to all the rows that have it.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::{Stream, TryStreamExt};

use super::HashJoin;
use super::keys::{KeyIndex, NO_ROW};
use crate::optimizer::operators::Task;
use crate::optimizer::operators::sizes::held;

/// What the index takes for each row while it is made, at most.
const INDEX_BYTES: usize = 48;
/// Rows are numbered in 32 bits.
const MAX_ROWS: usize = 1 << 31;

#[derive(Debug)]
pub(super) struct Table {
    pub rows: RecordBatch,
    pub index: Arc<KeyIndex>,
    pub distinct_keys: usize,
    /// `None` if no two rows have the same key.
    groups: Option<Groups>,
    _memory: MemoryReservation,
}

/// The rows with the key whose first row is `n` are `rows[starts[n]..starts[n + 1]]`.
#[derive(Debug)]
struct Groups {
    starts: Vec<u32>,
    rows: Vec<u32>,
}

/// As many build rows as the pool has room for.
pub(super) struct Loaded {
    pub batches: Vec<RecordBatch>,
    /// Whether the input has ended.
    pub is_all: bool,
    _memory: MemoryReservation,
}

impl Loaded {
    /// Gives the memory back, for batches that are about to be spilled.
    pub fn into_batches(self) -> std::vec::IntoIter<RecordBatch> {
        self.batches.into_iter()
    }
}

/// It takes one batch more than the pool allows, so that there is always progress.
pub(super) async fn load(input: &mut (impl Stream<Item = Result<RecordBatch>> + Unpin), task: &Task) -> Result<Loaded> {
    let (mut batches, mut rows, memory) = (Vec::new(), 0, task.spillable_memory("HashJoinInput"));
    while let Some(batch) = input.try_next().await? {
        let (batch, bytes) = held(batch)?;
        rows += batch.num_rows();
        // The batches are copied into one.
        let fits = rows < MAX_ROWS && memory.try_grow(2 * bytes + batch.num_rows() * INDEX_BYTES).is_ok();
        batches.push(batch);
        if !fits {
            return Ok(Loaded { batches, is_all: false, _memory: memory });
        }
    }
    Ok(Loaded { batches, is_all: true, _memory: memory })
}

impl Groups {
    fn of(firsts: &[u32]) -> Option<Self> {
        let keyed = || firsts.iter().zip(0..firsts.len() as u32).filter(|(first, _)| **first != NO_ROW);
        keyed().find(|(first, row)| *first != row)?;
        let mut starts = vec![0_u32; firsts.len() + 1];
        keyed().for_each(|(first, _)| starts[*first as usize] += 1);
        let mut total = 0;
        for end in &mut starts {
            total += *end;
            *end = total;
        }
        // Filling each group from its end leaves its start behind.
        let mut rows = vec![0; total as usize];
        for (first, row) in keyed().rev() {
            starts[*first as usize] -= 1;
            rows[starts[*first as usize] as usize] = row;
        }
        Some(Self { starts, rows })
    }
}

impl Table {
    /// Also gives the rows' keys.
    pub fn new(join: &HashJoin, schema: &SchemaRef, loaded: Loaded, task: &Task) -> Result<(Self, Vec<ArrayRef>)> {
        let rows = concat_batches(schema, &loaded.batches)?;
        let keys = super::keys_of(&join.build_keys, &rows)?;
        let (index, firsts) = KeyIndex::new(keys.clone(), join.null_equality)?;
        let groups = Groups::of(&firsts);
        let distinct_keys = firsts.iter().zip(0..).filter(|(first, row)| *first == row).count();
        drop(loaded);
        let memory = task.memory("HashJoin");
        let group_bytes = if groups.is_some() { 2 * size_of_val(&firsts[..]) } else { 0 };
        memory.grow(rows.get_array_memory_size() + index.memory_size() + group_bytes);
        Ok((Self { rows, index: Arc::new(index), distinct_keys, groups, _memory: memory }, keys))
    }

    pub fn has_unique_keys(&self) -> bool {
        self.groups.is_none()
    }

    /// `first` is a result of [`KeyIndex::find`].
    pub fn rows_with<'a>(&'a self, first: &'a u32) -> &'a [u32] {
        match &self.groups {
            _ if *first == NO_ROW => &[],
            None => std::slice::from_ref(first),
            Some(Groups { starts, rows }) => {
                &rows[starts[*first as usize] as usize..starts[*first as usize + 1] as usize]
            }
        }
    }
}
