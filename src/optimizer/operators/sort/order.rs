//! Puts rows in the order of their keys, which Arrow has encoded so that their bytes compare as the keys do.
//!
//! Most of those bytes are the same in all rows, such as the high bytes of small numbers. The first twelve that differ are
//! packed into one integer with the row's place, and the integers are sorted. Rows that tie are sorted by the next twelve.

use datafusion::arrow::row::Rows;

const KEY_BYTES: usize = 12;
/// How many bytes of each key are searched at a time for those that differ.
const WINDOW: usize = 64;
/// So few rows are sorted by comparing their keys.
const FEW_ROWS: usize = 24;
/// A place has this many bits for the row, and the others for the batch.
const ROW_BITS: u32 = 24;
pub(super) const MAX_BATCHES: usize = 1 << (32 - ROW_BITS);
pub(super) const MAX_BATCH_ROWS: usize = 1 << ROW_BITS;

/// Some bytes of a row's key, and its place in the low 32 bits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Entry(u128);

impl Entry {
    /// The batch, and the row within it.
    pub fn place(self) -> (usize, usize) {
        let place = self.0 as u32;
        ((place >> ROW_BITS) as usize, (place & ((1 << ROW_BITS) - 1)) as usize)
    }
}

/// Rows with equal keys stay in the order that they have.
pub(super) fn sorted(batches: &[Rows]) -> Vec<Entry> {
    let mut entries = Vec::with_capacity(batches.iter().map(Rows::num_rows).sum());
    for (rows, batch) in batches.iter().zip(0_u128..) {
        entries.extend((0..rows.num_rows()).map(|row| Entry(batch << ROW_BITS | row as u128)));
    }
    // No key is the start of another, so one that has ended equals all that it has tied with.
    let key_from = |entry: &Entry, offset: usize| {
        let (batch, row) = entry.place();
        batches[batch].row(row).data().get(offset..).unwrap_or_default()
    };
    let mut pending = vec![(0..entries.len(), 0)];
    while let Some((range, offset)) = pending.pop() {
        let tied = &mut entries[range.clone()];
        let by_key = |a: &Entry, b: &Entry| key_from(a, offset).cmp(key_from(b, offset));
        if tied.len() <= FEW_ROWS {
            tied.sort_by(by_key);
            continue;
        }
        let (differing, longest) = differing_bytes(tied.iter().map(|entry| key_from(entry, offset)));
        let used = if differing.len() > KEY_BYTES { differing[KEY_BYTES] } else { WINDOW };
        let differing = &differing[..differing.len().min(KEY_BYTES)];
        for entry in &mut *tied {
            let key = key_from(entry, offset);
            let bytes =
                differing.iter().fold(0, |bytes, at| bytes << 8 | u128::from(key.get(*at).copied().unwrap_or(0)));
            entry.0 = bytes << 32 | u128::from(entry.0 as u32);
        }
        sort_entries(tied, differing.len());
        if longest > used {
            let mut start = range.start;
            for run in tied.chunk_by_mut(|a, b| a.0 >> 32 == b.0 >> 32) {
                match run.len() {
                    1 => {}
                    ..=FEW_ROWS => run.sort_by(by_key),
                    length => pending.push((start..start + length, offset + used)),
                }
                start += run.len();
            }
        }
    }
    entries
}

/// The places within [`WINDOW`] where some keys differ, and the length of the longest key.
fn differing_bytes<'a>(mut keys: impl Iterator<Item = &'a [u8]>) -> (Vec<usize>, usize) {
    let first = keys.next().unwrap_or_default();
    let (mut changes, mut shortest, mut longest) = ([0_u8; WINDOW], first.len(), first.len());
    for key in keys {
        changes.iter_mut().zip(key.iter().zip(first)).for_each(|(change, (a, b))| *change |= a ^ b);
        (shortest, longest) = (shortest.min(key.len()), longest.max(key.len()));
    }
    ((0..longest.min(WINDOW)).filter(|at| changes[*at] != 0 || *at >= shortest).collect(), longest)
}

/// A long list is first cut up by its highest bits that differ, so that each part is sorted within the processor's cache.
fn sort_entries(entries: &mut [Entry], key_bytes: usize) {
    const BITS: u32 = 11;
    if entries.len() < 1 << 16 || key_bytes == 0 || entries.is_sorted() {
        return entries.sort_unstable();
    }
    let changes = entries.iter().fold(0, |changes, entry| changes | (entry.0 ^ entries[0].0));
    let shift = (u128::BITS - changes.leading_zeros()).saturating_sub(BITS);
    let part_of = |entry: Entry| (entry.0 >> shift) as usize % (1 << BITS);
    let mut ends = vec![0; 1 << BITS];
    entries.iter().for_each(|entry| ends[part_of(*entry)] += 1);
    let mut next = Vec::with_capacity(ends.len());
    let mut total = 0;
    for end in &mut ends {
        next.push(total);
        total += *end;
        *end = total;
    }
    // Each swap puts one entry into its part. Going on to the next entry at once lets the processor overlap their reads.
    let mut unfinished: Vec<_> = (0..ends.len()).collect();
    while !unfinished.is_empty() {
        for part in &unfinished {
            for at in next[*part]..ends[*part] {
                let home = &mut next[part_of(entries[at])];
                entries.swap(at, *home);
                *home += 1;
            }
        }
        unfinished.retain(|part| next[*part] < ends[*part]);
    }
    let mut start = 0;
    for end in ends {
        entries[start..end].sort_unstable();
        start = end;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::array::{ArrayRef, Int64Array, StringArray};
    use datafusion::arrow::datatypes::DataType;
    use datafusion::arrow::row::{RowConverter, SortField};
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn the_order_is_that_of_a_stable_sort() {
        let mut random = StdRng::seed_from_u64(0);
        let converter = RowConverter::new([DataType::Utf8, DataType::Int64].map(SortField::new).into()).unwrap();
        for (rows, texts, numbers, prefix) in [
            (0, 1, 1, 0),
            (9, 3, 3, 0),
            (500, 1, 1, 0),
            (3000, 40, 9, 200),
            (3000, 5000, 2, 5),
            (40_000, 1, 1 << 40, 0),
        ] {
            let mut batch = || {
                let mut text = || {
                    let number: usize = random.random_range(0..texts);
                    (number != 7).then(|| format!("{}{}", "p".repeat(prefix), number.to_string().repeat(number % 30)))
                };
                let texts: ArrayRef = Arc::new((0..rows).map(|_| text()).collect::<StringArray>());
                let number = |_| Some(random.random_range(-numbers..numbers)).filter(|number| *number != 2);
                converter.convert_columns(&[texts, Arc::new((0..rows).map(number).collect::<Int64Array>())]).unwrap()
            };
            let batches = [batch(), batch()];
            let mut expected: Vec<_> = (0..2).flat_map(|batch| (0..rows).map(move |row| (batch, row))).collect();
            expected.sort_by_key(|(batch, row)| batches[*batch].row(*row));
            assert!(sorted(&batches).into_iter().map(Entry::place).eq(expected), "{rows} rows of {texts} texts");
        }
    }
}
