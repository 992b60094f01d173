//! Row masks: what to ask the Parquet decoder for, and how to apply the rest.

use std::collections::VecDeque;

use datafusion::arrow::array::{BooleanArray, BooleanBufferBuilder, RecordBatch, UInt32Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{concat_batches, filter_record_batch, take_record_batch};
use datafusion::parquet::arrow::arrow_reader::{RowSelection, RowSelector};

use crate::error::Result;
use crate::table::Positions;

/// Changing between reading and skipping costs the decoder about as much as this many rows.
const ROWS_PER_EDGE: usize = 24;
/// Where rows are too scattered to skip between, only gaps of whole blocks are skipped.
const BLOCK_ROWS: usize = 1024;

/// The rows to decode for a mask.
pub(super) struct Decoding {
    pub selection: RowSelection,
    /// Which decoded rows are wanted; `None` if all are.
    pub wanted: Option<BooleanBuffer>,
}

impl Decoding {
    /// `mask` begins `offset` rows into its row group.
    pub fn new(mask: &BooleanBuffer, offset: usize) -> Self {
        let mut selectors = vec![RowSelector::skip(offset)];
        if edges(mask) * ROWS_PER_EDGE <= mask.len() - mask.count_set_bits() {
            let mut done = 0;
            for (start, end) in mask.set_slices() {
                selectors.extend([RowSelector::skip(start - done), RowSelector::select(end - start)]);
                done = end;
            }
            return Self { selection: selectors.into(), wanted: None };
        }
        let mut wanted = BooleanBufferBuilder::new(mask.len());
        for start in (0..mask.len()).step_by(BLOCK_ROWS) {
            let block = mask.slice(start, BLOCK_ROWS.min(mask.len() - start));
            if block.count_set_bits() == 0 {
                selectors.push(RowSelector::skip(block.len()));
            } else {
                selectors.push(RowSelector::select(block.len()));
                wanted.append_buffer(&block);
            }
        }
        Self { selection: selectors.into(), wanted: Some(wanted.finish()) }
    }
}

/// Which of `length` rows from `first_position` on are not deleted.
pub(super) fn live_rows(deleted: &Positions, first_position: u64, length: usize) -> BooleanBuffer {
    let mut live = BooleanBufferBuilder::new(length);
    live.append_n(length, true);
    let mut positions = deleted.iter();
    positions.advance_to(first_position);
    let offsets = positions.map(|position| position - first_position).take_while(|offset| *offset < length as u64);
    offsets.for_each(|offset| live.set_bit(offset as usize, false));
    live.finish()
}

/// How often a bit differs from the one before.
fn edges(mask: &BooleanBuffer) -> usize {
    mask.len()
        .checked_sub(1)
        .map_or(0, |pairs| (&mask.slice(0, pairs) ^ &mask.slice(1.min(pairs), pairs)).count_set_bits())
}

pub(super) fn keep_rows(batch: &RecordBatch, mask: BooleanBuffer) -> Result<RecordBatch> {
    // Arrow copies a dense selection run by run, which is slow where the runs are short.
    let kept = mask.count_set_bits();
    if kept * 5 > mask.len() * 4 && (mask.len() - kept) * ROWS_PER_EDGE > mask.len() && batch.num_columns() > 0 {
        let mut rows = Vec::with_capacity(kept);
        rows.extend(mask.set_indices_u32());
        return Ok(take_record_batch(batch, &UInt32Array::from(rows))?);
    }
    Ok(filter_record_batch(batch, &BooleanArray::new(mask, None))?)
}

/// Batches that are decoded already, each with the mask of its wanted rows unless all are.
#[derive(Default)]
pub(super) struct Ready(pub VecDeque<(RecordBatch, Option<BooleanBuffer>)>);

impl Ready {
    /// The rows of the first batch, and of as many more as make up a batch that is not too small.
    pub fn next_rows(&self, batch_size: usize) -> Option<usize> {
        let mut rows = 0;
        for (batch, mask) in &self.0 {
            rows += mask.as_ref().map_or(batch.num_rows(), BooleanBuffer::count_set_bits);
            if rows * 4 >= batch_size {
                break;
            }
        }
        (rows > 0).then(|| rows.min(batch_size))
    }

    pub fn take(&mut self, mut rows: usize) -> Result<Option<RecordBatch>> {
        let mut parts = Vec::new();
        while rows > 0
            && let Some((batch, mask)) = self.0.pop_front()
        {
            let batch = if let Some(mask) = mask { keep_rows(&batch, mask)? } else { batch };
            let length = rows.min(batch.num_rows());
            if length < batch.num_rows() {
                self.0.push_front((batch.slice(length, batch.num_rows() - length), None));
            }
            parts.push(batch.slice(0, length));
            rows -= length;
        }
        Ok(if parts.len() > 1 { Some(concat_batches(parts[0].schema_ref(), &parts)?) } else { parts.pop() })
    }
}

/// Lays `bits`, one for each set bit of `mask`, over those bits.
pub(super) fn scatter(bits: &BooleanBuffer, mask: &BooleanBuffer) -> BooleanBuffer {
    if bits.len() == mask.len() {
        return bits.clone();
    }
    let mut source = bits.bit_chunks().iter_padded();
    // The bits of `source` that are read and not yet used, lowest first.
    let (mut buffered, mut count) = (0_u128, 0);
    let words = mask.bit_chunks().iter_padded().map(|mut slots| {
        let wanted = slots.count_ones();
        if count < wanted {
            buffered |= u128::from(source.next().unwrap_or(0)) << count;
            count += 64;
        }
        let mut values = (buffered & ((1 << wanted) - 1)) as u64;
        (buffered, count) = (buffered >> wanted, count - wanted);
        if slots == u64::MAX {
            return values.to_le();
        }
        let mut word = 0;
        while values != 0 {
            word |= slots & slots.wrapping_neg() & (values & 1).wrapping_neg();
            (slots, values) = (slots & (slots - 1), values >> 1);
        }
        word.to_le()
    });
    BooleanBuffer::new(words.collect::<Vec<u64>>().into(), 0, mask.len())
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn masks_of_every_density_select_exactly_their_rows() {
        let mut random = StdRng::seed_from_u64(0);
        for (density, length) in [0.0, 0.002, 0.05, 0.5, 0.9, 0.999, 1.0]
            .into_iter()
            .flat_map(|density| [1, 64, 65, 5000].map(|length| (density, length)))
        {
            let mask = (0..length + 3)
                .map(|row| !(1500..3500).contains(&row) && random.random_bool(density))
                .collect::<BooleanBuffer>()
                .slice(3, length);
            let rows: Vec<_> = mask.set_indices().collect();

            let Decoding { selection, wanted } = Decoding::new(&mask, 7);
            let is_decoded =
                selection.iter().flat_map(|selector| std::iter::repeat_n(!selector.skip, selector.row_count));
            let decoded = is_decoded.enumerate().filter(|(_, is_decoded)| *is_decoded).map(|(row, _)| row - 7);
            let kept =
                decoded.enumerate().filter(|(index, _)| wanted.as_ref().is_none_or(|wanted| wanted.value(*index)));
            assert_eq!(kept.map(|(_, row)| row).collect::<Vec<_>>(), rows);

            let bits: BooleanBuffer = rows.iter().map(|_| random.random_bool(0.6)).collect();
            assert_eq!(
                scatter(&bits, &mask).set_indices().collect::<Vec<_>>(),
                bits.set_indices().map(|index| rows[index]).collect::<Vec<_>>()
            );
        }
    }
}
