//! Hashes of keys, and files that rows are dealt into by those hashes.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{is_null, take_arrays};
use datafusion::common::Result;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::utils::normalize_float_zero;

use super::sizes::batch_of;
use super::spill::{SpillFile, SpillWriter, Spiller};

const BUCKETS: usize = 16;

/// Spreads a number over all bits, since a hash table uses both ends.
pub(super) fn scrambled(number: u64) -> u64 {
    let product = u128::from(number ^ 0x2d35_8dcc_aa6c_78a5) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}

pub(super) fn without_negative_zeros(keys: &[ArrayRef]) -> Vec<ArrayRef> {
    keys.iter().map(normalize_float_zero).collect()
}

pub(super) fn hashes(keys: &[ArrayRef], seed: u64) -> Result<Vec<u64>> {
    let mut hashes = vec![0; keys.first().map_or(0, |key| key.len())];
    create_hashes(keys, &RandomState::with_seed(seed), &mut hashes)?;
    // Rows that have come to one partition or one file agree in some bits of a like hash.
    hashes.iter_mut().for_each(|hash| *hash = scrambled(hash.wrapping_add(seed)));
    Ok(hashes)
}

/// Rows with equal keys go to the same file.
pub(super) struct Buckets {
    writers: Vec<SpillWriter>,
    depth: u64,
}

impl Buckets {
    /// `depth` is how often the rows have been dealt out before. Each time has a hash of its own.
    pub fn new(spiller: &Spiller, depth: u64) -> Self {
        Self { writers: (0..BUCKETS).map(|_| spiller.writer()).collect(), depth }
    }

    pub fn write(&mut self, batch: &RecordBatch, keys: &[ArrayRef]) -> Result<()> {
        let mut rows = vec![Vec::new(); BUCKETS];
        // A NULL leaves a hash as it is, so (1, NULL) and (NULL, 1) would never part.
        let mut keys = without_negative_zeros(keys);
        let nulls = keys.iter().filter(|_| keys.len() > 1).map(|key| Ok(Arc::new(is_null(key)?) as ArrayRef));
        keys.extend(nulls.collect::<Result<Vec<_>>>()?);
        for (hash, row) in hashes(&keys, self.depth + 1)?.into_iter().zip(0_u32..) {
            rows[hash as usize % BUCKETS].push(row);
        }
        for (writer, rows) in self.writers.iter_mut().zip(rows).filter(|(_, rows)| !rows.is_empty()) {
            let rows = UInt32Array::from(rows);
            writer.write(batch_of(batch.schema_ref(), take_arrays(batch.columns(), &rows, None)?, rows.len())?)?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Vec<SpillFile>> {
        self.writers.into_iter().map(SpillWriter::finish).collect()
    }
}
