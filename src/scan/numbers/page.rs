//! Picks chosen rows out of one data page of a flat column.

use bytes::Bytes;
use datafusion::arrow::array::NullBufferBuilder;
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::datatypes::ArrowNativeType;
use datafusion::parquet::basic::Encoding;
use datafusion::parquet::column::page::Page;

use super::runs::{Runs, SLACK};

/// So many rows are worked on at a time, which keeps their indexes in the processor's cache.
pub(super) const PART_ROWS: usize = 8192;
/// If fewer than one in so many indexes is wanted, the others are skipped and not unpacked.
const SPARSE: usize = 12;

/// A value that a page stores in `BYTES` bytes.
pub(super) trait Stored<const BYTES: usize>: ArrowNativeType {
    fn decode(bytes: [u8; BYTES]) -> Self;
}

macro_rules! stored {
    ($($native:ty: $stored:ty),*) => {$(
        impl Stored<{ size_of::<$stored>() }> for $native {
            fn decode(bytes: [u8; size_of::<$stored>()]) -> Self {
                <$stored>::from_le_bytes(bytes).into()
            }
        }
    )*};
}
stored!(i32: i32, i64: i64, i128: i32, i128: i64);

enum Values {
    Plain(Bytes),
    Indexes(Runs),
}

pub(super) struct DataPage {
    pub rows: usize,
    /// `None` for a required column.
    levels: Option<Runs>,
    values: Values,
}

/// Buffers that are used again for each part.
#[derive(Default)]
pub(super) struct Scratch {
    valid: Vec<u64>,
    ranks: Vec<u32>,
    picks: Vec<u32>,
    indexes: Vec<u32>,
}

pub(super) struct Output<T> {
    pub values: Vec<T>,
    pub nulls: NullBufferBuilder,
}

fn split(bytes: &Bytes, at: usize) -> Option<(Bytes, Bytes)> {
    (at <= bytes.len()).then(|| (bytes.slice(..at), bytes.slice(at..)))
}

impl DataPage {
    /// `None` for any encoding but the plain one and the dictionary.
    pub fn new(page: &Page, is_optional: bool) -> Option<Self> {
        let (levels, values) = match page {
            Page::DataPage { buf, .. } if !is_optional => (Bytes::new(), buf.clone()),
            Page::DataPage { buf, def_level_encoding: Encoding::RLE, .. } => {
                split(&split(buf, 4)?.1, u32::from_le_bytes(*buf.first_chunk()?) as usize)?
            }
            Page::DataPageV2 { buf, def_levels_byte_len, rep_levels_byte_len, .. } => {
                split(&split(buf, *rep_levels_byte_len as usize)?.1, *def_levels_byte_len as usize)?
            }
            _ => return None,
        };
        let values = match page.encoding() {
            Encoding::PLAIN => Values::Plain(values),
            Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY => {
                Values::Indexes(Runs::new(split(&values, 1)?.1, values[0])?)
            }
            _ => return None,
        };
        Some(Self { rows: page.num_values() as usize, levels: Runs::new(levels, 1).filter(|_| is_optional), values })
    }

    /// How many of the next rows have a value. Unless all do, `valid` gets a bit for each.
    fn read_levels(&mut self, rows: usize, valid: &mut Vec<u64>) -> Option<usize> {
        let Some(levels) = &mut self.levels else { return Some(rows) };
        if levels.skip_if_ones(rows)? { Some(rows) } else { levels.read_bits(rows, valid) }
    }

    pub fn skip(&mut self, mut rows: usize, value_bytes: usize, scratch: &mut Scratch) -> Option<()> {
        while rows > 0 {
            let present = self.read_levels(rows.min(PART_ROWS), &mut scratch.valid)?;
            rows = rows.saturating_sub(PART_ROWS);
            match &mut self.values {
                Values::Plain(bytes) => *bytes = split(bytes, present * value_bytes)?.1,
                Values::Indexes(runs) => runs.skip(present)?,
            }
        }
        Some(())
    }

    /// `rows` is ascending, and its first stands for the page's next row. It passes all rows up to the last of them.
    pub fn read<T: Stored<BYTES>, const BYTES: usize>(
        &mut self,
        rows: &[u32],
        dictionary: &[T],
        Scratch { valid, ranks, picks, indexes }: &mut Scratch,
        output: &mut Output<T>,
    ) -> Option<()> {
        let first = *rows.first()?;
        let span = (rows.last()? - first) as usize + 1;
        let (present, start) = (self.read_levels(span, valid)?, output.values.len());
        if present == 0 {
            output.values.resize(start + rows.len(), T::default());
            output.nulls.append_n_nulls(rows.len());
            return Some(());
        }
        // For each row, the place of its value among those that are present. It stays empty if that is the row's own.
        picks.clear();
        let nulls = (present < span).then(|| place_values(rows, valid, present, ranks, picks));
        if nulls.is_none() && rows.len() < span {
            picks.extend(rows.iter().map(|row| row - first));
        }
        match &mut self.values {
            Values::Plain(bytes) => {
                let (own, rest) = split(bytes, present * BYTES)?;
                let stored = own.as_chunks::<BYTES>().0;
                match picks.is_empty() {
                    true => output.values.extend(stored.iter().map(|value| T::decode(*value))),
                    false => output.values.extend(picks.iter().map(|pick| T::decode(stored[*pick as usize]))),
                }
                *bytes = rest;
            }
            Values::Indexes(runs) => look_up(runs, present, picks, indexes, dictionary, &mut output.values)?,
        }
        match nulls {
            Some(nulls) => {
                // A NULL got its neighbour's value, which may be that of a deleted row.
                (!nulls.inner()).set_indices().for_each(|row| output.values[start + row] = T::default());
                output.nulls.append_buffer(&nulls);
            }
            None => output.nulls.append_n_non_nulls(rows.len()),
        }
        Some(())
    }
}

/// Fills `picks` where some rows are NULL, and gives the chosen rows' validity.
fn place_values(rows: &[u32], valid: &[u64], present: usize, ranks: &mut Vec<u32>, picks: &mut Vec<u32>) -> NullBuffer {
    let (first, last_value) = (rows[0], present as u32 - 1);
    let is_valid = |row: usize| valid[row / 64] >> (row % 64) & 1;
    let mut before = 0;
    if (rows[rows.len() - 1] - first) as usize + 1 == rows.len() {
        picks.extend((0..rows.len()).map(|row| {
            let pick = last_value.min(before);
            before += is_valid(row) as u32;
            pick
        }));
        let words: Vec<_> = valid.iter().map(|word| word.to_le()).collect();
        return BooleanBuffer::new(words.into(), 0, rows.len()).into();
    }
    ranks.clear();
    ranks.extend(valid.iter().map(|word| {
        before += word.count_ones();
        before - word.count_ones()
    }));
    picks.extend(
        rows.iter()
            .map(|row| (row - first) as usize)
            .map(|row| last_value.min(ranks[row / 64] + (valid[row / 64] & ((1 << (row % 64)) - 1)).count_ones())),
    );
    BooleanBuffer::collect_bool(rows.len(), |index| is_valid((rows[index] - first) as usize) == 1).into()
}

/// Passes `present` indexes, and adds the dictionary's values for those at `picks`, or for all if there are none.
fn look_up<T: ArrowNativeType>(
    runs: &mut Runs,
    present: usize,
    picks: &[u32],
    indexes: &mut Vec<u32>,
    dictionary: &[T],
    values: &mut Vec<T>,
) -> Option<()> {
    let mut is_sound = true;
    let mut value = |index: u32| {
        dictionary.get(index as usize).copied().unwrap_or_else(|| {
            is_sound = false;
            T::default()
        })
    };
    if !picks.is_empty() && picks.len() * SPARSE < present {
        let (mut passed, mut index) = (0, 0);
        for pick in picks {
            // A NULL has the same pick as the row after it.
            if let Some(gap) = (*pick as usize).checked_sub(passed) {
                runs.skip(gap)?;
                index = runs.next()?;
                passed += gap + 1;
            }
            values.push(value(index));
        }
        runs.skip(present - passed)?;
    } else {
        indexes.resize(indexes.len().max(present + SLACK), 0);
        runs.read(&mut indexes[..present + SLACK])?;
        match picks.is_empty() {
            true => values.extend(indexes[..present].iter().map(|index| value(*index))),
            false => values.extend(picks.iter().map(|pick| value(indexes[*pick as usize]))),
        }
    }
    is_sound.then_some(())
}
