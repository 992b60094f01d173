//! Finds the first build row that has a key.
//!
//! Integer keys are packed into one number, which is their place among all the values that the build side's bounds allow. If
//! there are not too many of those, the number indexes an array, and nothing is hashed or compared.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, make_comparator};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{ArrowNativeType, DataType};
use datafusion::common::{NullEquality, Result};
use hashbrown::HashTable;

use crate::optimizer::operators::hashing::{hashes, scrambled};

/// In place of a row, for a key that the build side lacks.
pub(super) const NO_ROW: u32 = u32::MAX;
/// In place of a number, for a key that is out of bounds or NULL.
const NO_NUMBER: u64 = u64::MAX;

#[derive(Debug)]
pub(super) struct KeyIndex {
    kind: Kind,
    nulls_match: bool,
}

#[derive(Debug)]
enum Kind {
    /// A row for each number, and [`NO_ROW`] at the end.
    Direct(Packing, Vec<u32>),
    /// A bit for each number. The rows are in the order of the set bits.
    Ranked {
        packing: Packing,
        words: Vec<u64>,
        bits_before: Vec<u32>,
        rows: Vec<u32>,
    },
    Packed(Packing, HashTable<(u64, u32)>),
    /// By the keys' hash.
    Hashed(Vec<ArrayRef>, HashTable<(u64, u32)>),
}

/// Each key's least value, and how many values lie within its bounds.
#[derive(Debug)]
struct Packing(Vec<(i64, u64)>);

enum Integers {
    Narrow(ScalarBuffer<i32>),
    Wide(ScalarBuffer<i64>),
}

fn integers(array: &ArrayRef) -> Option<Integers> {
    use DataType::*;
    fn values<T: ArrowNativeType>(array: &ArrayRef) -> Option<ScalarBuffer<T>> {
        let data = array.to_data();
        Some(ScalarBuffer::new(data.buffers().first()?.clone(), data.offset(), data.len()))
    }
    match array.data_type() {
        Int32 | Date32 => values(array).map(Integers::Narrow),
        Int64 | UInt64 | Timestamp(..) => values(array).map(Integers::Wide),
        _ => None,
    }
}

fn valid_rows(keys: &[ArrayRef]) -> Option<NullBuffer> {
    let all = keys.iter().fold(None, |all, key| NullBuffer::union(all.as_ref(), key.logical_nulls().as_ref()));
    all.filter(|valid| valid.null_count() > 0)
}

pub(super) fn has_nulls(keys: &[ArrayRef]) -> bool {
    keys.iter().any(|key| key.logical_null_count() > 0)
}

impl Packing {
    /// Also gives how many numbers there are. `None` unless all keys are integers, and their numbers fit.
    fn of(keys: &[ArrayRef]) -> Option<(Self, u64)> {
        fn bounds<T: Copy + Into<i64>>(values: &[T], valid: Option<&NullBuffer>) -> (i64, i64) {
            let widened = |(least, most): (i64, i64), value: T| (least.min(value.into()), most.max(value.into()));
            match valid {
                Some(valid) => valid.valid_indices().map(|row| values[row]).fold((i64::MAX, i64::MIN), widened),
                None => values.iter().copied().fold((i64::MAX, i64::MIN), widened),
            }
        }
        let (mut columns, mut count) = (Vec::new(), 1_u64);
        for key in keys {
            let (least, most) = match integers(key)? {
                Integers::Narrow(values) => bounds(&values, key.nulls()),
                Integers::Wide(values) => bounds(&values, key.nulls()),
            };
            let span = if most < least { 0 } else { most.abs_diff(least).checked_add(1)? };
            count = count.checked_mul(span).filter(|count| *count < NO_NUMBER)?;
            columns.push((least, span));
        }
        Some((Self(columns), count))
    }

    fn numbers(&self, keys: &[ArrayRef]) -> Vec<u64> {
        fn add<T: Copy + Into<i64>>(numbers: &mut Vec<u64>, values: &[T], (least, span): (i64, u64), is_first: bool) {
            let offsets = values.iter().map(|value| (*value).into().wrapping_sub(least).cast_unsigned());
            if is_first {
                return numbers.extend(offsets.map(|offset| if offset < span { offset } else { NO_NUMBER }));
            }
            for (number, offset) in numbers.iter_mut().zip(offsets) {
                let fits = *number != NO_NUMBER && offset < span;
                *number = if fits { number.wrapping_mul(span).wrapping_add(offset) } else { NO_NUMBER };
            }
        }
        let mut numbers = Vec::new();
        for (index, (key, bounds)) in keys.iter().zip(&self.0).enumerate() {
            match integers(key) {
                Some(Integers::Narrow(values)) => add(&mut numbers, &values, *bounds, index == 0),
                Some(Integers::Wide(values)) => add(&mut numbers, &values, *bounds, index == 0),
                None => return vec![NO_NUMBER; key.len()],
            }
        }
        if let Some(valid) = valid_rows(keys) {
            (!valid.inner()).set_indices().for_each(|row| numbers[row] = NO_NUMBER);
        }
        numbers
    }
}

const TABLE_SEED: u64 = 0x6a09_e667;

/// Whether a row of `left` has the same keys as a row of `right`.
fn equality(left: &[ArrayRef], right: &[ArrayRef]) -> Result<impl Fn(usize, usize) -> bool + use<>> {
    let test = |(left, right): (&ArrayRef, &ArrayRef)| -> Result<Box<dyn Fn(usize, usize) -> bool>> {
        if let Some((left, right)) = left.as_string_view_opt().cloned().zip(right.as_string_view_opt().cloned()) {
            return Ok(Box::new(move |a, b| match (left.is_valid(a), right.is_valid(b)) {
                (true, true) => left.value(a) == right.value(b),
                (a, b) => a == b,
            }));
        }
        let compare = make_comparator(left, right, SortOptions::default())?;
        Ok(Box::new(move |a, b| compare(a, b).is_eq()))
    };
    let tests = left.iter().zip(right).map(test).collect::<Result<Vec<_>>>()?;
    Ok(move |a, b| tests.iter().all(|test| test(a, b)))
}

fn has_bit(words: &[u64], number: u64) -> bool {
    words[((number / 64) as usize).min(words.len() - 1)] >> (number % 64) & 1 == 1
}

/// How many set bits come before this one.
fn rank(words: &[u64], bits_before: &[u32], number: u64) -> usize {
    let word = (number / 64) as usize;
    (bits_before[word] + (words[word] & ((1 << (number % 64)) - 1)).count_ones()) as usize
}

impl KeyIndex {
    /// Also gives, for each row, the first row that has its key.
    pub fn new(keys: Vec<ArrayRef>, null_equality: NullEquality) -> Result<(Self, Vec<u32>)> {
        let rows = keys.first().map_or(0, |key| key.len());
        let nulls_match = null_equality == NullEquality::NullEqualsNull && has_nulls(&keys);
        let Some((packing, count)) = Packing::of(&keys).filter(|_| !nulls_match) else {
            return Self::hashed(keys, nulls_match);
        };
        let numbers = packing.numbers(&keys);
        let mut firsts = vec![NO_ROW; rows];
        let keyed = || numbers.iter().copied().zip(0_u32..).filter(|(number, _)| *number != NO_NUMBER);
        let mut claim = |first: &mut u32, row: u32| {
            *first = row.min(*first);
            firsts[row as usize] = *first;
        };
        let kind = if count <= (4 * rows as u64).max(1 << 16) {
            let mut by_number = vec![NO_ROW; count as usize + 1];
            keyed().for_each(|(number, row)| claim(&mut by_number[number as usize], row));
            Kind::Direct(packing, by_number)
        } else if count <= (128 * rows as u64).max(1 << 23) {
            // The last word stays empty, for the numbers that are out of bounds.
            let mut words = vec![0_u64; count.div_ceil(64) as usize + 1];
            keyed().for_each(|(number, _)| words[(number / 64) as usize] |= 1 << (number % 64));
            let counted = |total: &mut u32, word: &u64| Some(std::mem::replace(total, *total + word.count_ones()));
            let bits_before: Vec<_> = words.iter().scan(0, counted).collect();
            let mut by_rank = vec![NO_ROW; bits_before.last().map_or(0, |all| *all as usize)];
            keyed().for_each(|(number, row)| claim(&mut by_rank[rank(&words, &bits_before, number)], row));
            Kind::Ranked { packing, words, bits_before, rows: by_rank }
        } else {
            let mut table = HashTable::<(u64, u32)>::with_capacity(rows);
            for (number, row) in keyed() {
                let entry = table.entry(scrambled(number), |own| own.0 == number, |own| scrambled(own.0));
                claim(&mut entry.or_insert((number, row)).into_mut().1, row);
            }
            Kind::Packed(packing, table)
        };
        Ok((Self { kind, nulls_match }, firsts))
    }

    fn hashed(keys: Vec<ArrayRef>, nulls_match: bool) -> Result<(Self, Vec<u32>)> {
        let (hashes, is_same) = (hashes(&keys, TABLE_SEED)?, equality(&keys, &keys)?);
        let valid = valid_rows(&keys).filter(|_| !nulls_match);
        let mut table = HashTable::<(u64, u32)>::with_capacity(hashes.len());
        let first = |(row, hash): (usize, u64)| {
            if valid.as_ref().is_some_and(|valid| valid.is_null(row)) {
                return NO_ROW;
            }
            let entry = table.entry(hash, |own| own.0 == hash && is_same(own.1 as usize, row), |own| own.0);
            entry.or_insert((hash, row as u32)).get().1
        };
        let firsts = hashes.into_iter().enumerate().map(first).collect();
        Ok((Self { kind: Kind::Hashed(keys, table), nulls_match }, firsts))
    }

    /// For each of these keys, the first build row that has it.
    pub fn find(&self, keys: &[ArrayRef]) -> Result<Vec<u32>> {
        Ok(match &self.kind {
            Kind::Direct(packing, rows) => {
                let last = rows.len() as u64 - 1;
                packing.numbers(keys).iter().map(|number| rows[last.min(*number) as usize]).collect()
            }
            Kind::Ranked { packing, words, bits_before, rows } => {
                let row = |number| if has_bit(words, number) { rows[rank(words, bits_before, number)] } else { NO_ROW };
                packing.numbers(keys).iter().copied().map(row).collect()
            }
            Kind::Packed(packing, table) => {
                let row =
                    |number: &u64| table.find(scrambled(*number), |own| own.0 == *number).map_or(NO_ROW, |own| own.1);
                packing.numbers(keys).iter().map(row).collect()
            }
            Kind::Hashed(built, table) => {
                let (is_same, valid) = (equality(built, keys)?, valid_rows(keys).filter(|_| !self.nulls_match));
                let row = |(row, hash): (usize, u64)| match &valid {
                    Some(valid) if valid.is_null(row) => NO_ROW,
                    _ => table
                        .find(hash, |own| own.0 == hash && is_same(own.1 as usize, row))
                        .map_or(NO_ROW, |own| own.1),
                };
                hashes(keys, TABLE_SEED)?.into_iter().enumerate().map(row).collect()
            }
        })
    }

    pub fn contains(&self, keys: &[ArrayRef]) -> Result<BooleanBuffer> {
        if let Kind::Ranked { packing, words, .. } = &self.kind {
            let numbers = packing.numbers(keys);
            return Ok(BooleanBuffer::collect_bool(numbers.len(), |row| has_bit(words, numbers[row])));
        }
        Ok(found(&self.find(keys)?))
    }

    pub fn memory_size(&self) -> usize {
        match &self.kind {
            Kind::Direct(_, rows) => size_of_val(&rows[..]),
            Kind::Ranked { words, rows, .. } => words.len() * size_of::<[u32; 3]>() + size_of_val(&rows[..]),
            Kind::Packed(_, table) | Kind::Hashed(_, table) => table.allocation_size(),
        }
    }
}

/// Which of the results of [`KeyIndex::find`] are rows.
pub(super) fn found(rows: &[u32]) -> BooleanBuffer {
    let word =
        |rows: &[u32]| rows.iter().zip(0..).fold(0_u64, |word, (row, bit)| word | u64::from(*row != NO_ROW) << bit);
    BooleanBuffer::new(rows.chunks(64).map(|rows| word(rows).to_le()).collect::<Vec<_>>().into(), 0, rows.len())
}
