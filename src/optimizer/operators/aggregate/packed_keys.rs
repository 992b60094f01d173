//! Numbers the groups of a key with several columns.
//!
//! DataFusion keeps each column apart, so finding a row's group reads memory once for each column. Here a row's values are
//! packed into a few words that lie together. A string stands there as its number among the strings of its column.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayData, ArrayRef, AsArray, UInt32Array, make_array};
use datafusion::arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use datafusion::arrow::compute::{take, take_arrays};
use datafusion::arrow::datatypes::{ArrowNativeType, DataType, Schema, SchemaRef};
use datafusion::common::{Result, internal_err, resources_err};
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;

use crate::optimizer::operators::hashing::scrambled;

/// Slots are looked up for this many rows before any is used, so that the processor fetches them all at once.
const LOOKAHEAD: usize = 128;
const RECENT_VIEWS: usize = 2048;
/// So many rows at the start of a batch tell whether its keys come in runs.
const RUN_SAMPLE: usize = 128;

pub(super) struct PackedKeys {
    columns: Vec<KeyColumn>,
    /// For each row or group.
    words: usize,
    groups: Vec<u64>,
    /// The high half of a group's hash and its number plus one, or 0. A group is in the first free slot from its hash on.
    slots: Vec<u64>,
    batch: Vec<u64>,
}

struct KeyColumn {
    ty: DataType,
    /// The first bit of its value, and the bit that is set for NULL.
    value_bit: usize,
    null_bit: usize,
    bytes: usize,
    strings: Option<Box<dyn GroupValues>>,
}

/// Ours where it suits the keys and there are at least `min_columns`, and otherwise DataFusion's. For one column, ours is
/// faster only if there are many groups.
pub(in crate::optimizer::operators) fn group_values(
    keys: &SchemaRef,
    min_columns: usize,
) -> Result<Box<dyn GroupValues>> {
    // Floats have two zeros, which are one key.
    let width = |ty: &DataType| match ty {
        DataType::Utf8View => Some(size_of::<u32>()),
        _ => ty
            .primitive_width()
            .filter(|bytes| *bytes <= 16 && !ty.is_floating() && !matches!(ty, DataType::Interval(_))),
    };
    let widths: Option<Vec<_>> = keys.fields().iter().map(|key| width(key.data_type())).collect();
    let Some(widths) = widths.filter(|widths| widths.len() >= min_columns) else {
        return new_group_values(Arc::clone(keys), &GroupOrdering::None);
    };
    let value_bits = 8 * widths.iter().sum::<usize>();
    let column = |(index, (key, bytes)): (usize, (&Arc<_>, &usize))| {
        let key: &datafusion::arrow::datatypes::Field = key;
        // Wider values come first, so that none lies across the edge of a word.
        let earlier = widths.iter().zip(0..).filter(|(other, at)| *other > bytes || (*other == bytes && *at < index));
        let own = || new_group_values(Arc::new(Schema::new(vec![key.clone()])), &GroupOrdering::None);
        Ok(KeyColumn {
            ty: key.data_type().clone(),
            value_bit: earlier.map(|(bytes, _)| 8 * bytes).sum(),
            null_bit: value_bits + index,
            bytes: *bytes,
            strings: (*key.data_type() == DataType::Utf8View).then(own).transpose()?,
        })
    };
    let columns = keys.fields().iter().zip(&widths).enumerate().map(column).collect::<Result<_>>()?;
    let words = (value_bits + widths.len()).div_ceil(64);
    Ok(Box::new(PackedKeys { columns, words, groups: Vec::new(), slots: Vec::new(), batch: Vec::new() }))
}

/// Rows that came from one dictionary entry or one row of a join have equal views, and only one of them is looked up.
fn string_numbers(strings: &mut dyn GroupValues, column: &ArrayRef) -> Result<Vec<u32>> {
    let Some(views) = column.as_string_view_opt() else { return internal_err!("a key is not of its type") };
    // A NULL has any view. No string is as long as this one says.
    let view_of = |row: usize| if views.is_valid(row) { views.views()[row] } else { u128::MAX };
    let (mut recent, mut distinct, mut rows) = (vec![u32::MAX; RECENT_VIEWS], Vec::new(), Vec::new());
    let mut places: Vec<u32> = (0..views.len())
        .map(|row| {
            let view = view_of(row);
            let place = &mut recent[scrambled(view as u64 ^ scrambled((view >> 64) as u64)) as usize % RECENT_VIEWS];
            if distinct.get(*place as usize) != Some(&view) {
                *place = distinct.len() as u32;
                distinct.push(view);
                rows.push(row as u32);
            }
            *place
        })
        .collect();
    let mut numbers = Vec::new();
    strings.intern(&[take(column, &UInt32Array::from(rows), None)?], &mut numbers)?;
    places.iter_mut().for_each(|place| *place = numbers[*place as usize] as u32);
    Ok(places)
}

impl KeyColumn {
    fn pack(&mut self, column: &ArrayRef, rows: &mut [u64], words: usize) -> Result<()> {
        fn values<T: ArrowNativeType>(data: &ArrayData) -> ScalarBuffer<T> {
            ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
        }
        fn put(rows: &mut [u64], words: usize, bit: usize, values: impl Iterator<Item = u64>) {
            rows.chunks_exact_mut(words).zip(values).for_each(|(row, value)| row[bit / 64] |= value << (bit % 64));
        }
        if *column.data_type() != self.ty {
            return internal_err!("a key is not of its type");
        }
        let (data, bit) = (column.to_data(), self.value_bit);
        match (&mut self.strings, self.bytes) {
            (Some(strings), _) => {
                // NULL has a number too.
                put(rows, words, bit, string_numbers(strings.as_mut(), column)?.into_iter().map(u64::from));
                return Ok(());
            }
            (None, 1) => put(rows, words, bit, values::<u8>(&data).iter().map(|value| u64::from(*value))),
            (None, 2) => put(rows, words, bit, values::<u16>(&data).iter().map(|value| u64::from(*value))),
            (None, 4) => put(rows, words, bit, values::<u32>(&data).iter().map(|value| u64::from(*value))),
            (None, 8) => put(rows, words, bit, values::<u64>(&data).iter().copied()),
            (None, _) => {
                put(rows, words, bit, values::<i128>(&data).iter().map(|value| *value as u64));
                put(rows, words, bit + 64, values::<i128>(&data).iter().map(|value| (*value >> 64) as u64));
            }
        }
        let Some(valid) = column.nulls().filter(|valid| valid.null_count() > 0) else { return Ok(()) };
        let mask = (u64::MAX >> (64 - 8 * self.bytes.min(8))) << (bit % 64);
        for row in (!valid.inner()).set_indices() {
            let row = &mut rows[row * words..][..words];
            // A NULL has any value.
            row[bit / 64..][..self.bytes.div_ceil(8)].iter_mut().for_each(|word| *word &= !mask);
            row[self.null_bit / 64] |= 1 << (self.null_bit % 64);
        }
        Ok(())
    }

    fn unpack(&mut self, groups: &[u64], words: usize) -> Result<ArrayRef> {
        let from = |bit: usize| groups.chunks_exact(words).map(move |group| group[bit / 64] >> (bit % 64));
        let (values, count) = (from(self.value_bit), groups.len() / words);
        let values = match (&mut self.strings, self.bytes) {
            (Some(strings), _) => {
                let Some(strings) = strings.emit(EmitTo::All)?.pop() else {
                    return internal_err!("a key has no strings");
                };
                return Ok(take(&strings, &UInt32Array::from_iter_values(values.map(|value| value as u32)), None)?);
            }
            (None, 1) => Buffer::from_vec(values.map(|value| value as u8).collect()),
            (None, 2) => Buffer::from_vec(values.map(|value| value as u16).collect()),
            (None, 4) => Buffer::from_vec(values.map(|value| value as u32).collect()),
            (None, 8) => Buffer::from_vec(values.collect()),
            (None, _) => {
                let whole = |(low, high): (u64, u64)| (u128::from(high) << 64 | u128::from(low)).cast_signed();
                Buffer::from_vec(values.zip(from(self.value_bit + 64)).map(whole).collect())
            }
        };
        let bit = self.null_bit;
        let valid = BooleanBuffer::collect_bool(count, |group| groups[group * words + bit / 64] >> (bit % 64) & 1 == 0);
        let data =
            ArrayData::builder(self.ty.clone()).len(count).add_buffer(values).nulls(Some(NullBuffer::new(valid)));
        Ok(make_array(data.build()?))
    }
}

/// A bit for each row but the first, which is set unless the row surely has the value of the row before it.
fn changes(column: &ArrayRef) -> BooleanBuffer {
    fn of<T: ArrowNativeType>(data: &ArrayData) -> BooleanBuffer {
        let values = &data.buffer::<T>(0)[..data.len()];
        let (earlier, later) = (&values[..values.len() - 1], &values[1..]);
        BooleanBuffer::collect_bool(later.len(), |row| earlier[row] != later[row])
    }
    let (data, pairs) = (column.to_data(), column.len() - 1);
    let differs = match column.data_type().primitive_width() {
        Some(1) => of::<u8>(&data),
        Some(2) => of::<u16>(&data),
        Some(4) => of::<u32>(&data),
        Some(8) => of::<u64>(&data),
        // Equal views mean equal strings.
        _ => of::<u128>(&data),
    };
    match column.nulls().map(NullBuffer::inner) {
        Some(valid) => &differs | &(&valid.slice(0, pairs) ^ &valid.slice(1, pairs)),
        None => differs,
    }
}

/// Where the search for a hash begins. `slots` is a power of two.
fn home(hash: u64, slots: usize) -> usize {
    (hash >> 32) as usize & (slots - 1)
}

impl PackedKeys {
    /// Keeps at least half of the slots free.
    fn make_room(&mut self, groups: usize) -> Result<()> {
        if groups >= 1 << 31 {
            return resources_err!("one thread cannot hold over two billion groups");
        }
        if 2 * groups > self.slots.len() {
            let size = (2 * groups).next_power_of_two();
            for slot in std::mem::replace(&mut self.slots, vec![0; size]).into_iter().filter(|slot| *slot != 0) {
                let mut at = home(slot, size);
                while self.slots[at] != 0 {
                    at = (at + 1) & (size - 1);
                }
                self.slots[at] = slot;
            }
        }
        Ok(())
    }

    fn number_of(&mut self, key: &[u64], hash: u64) -> usize {
        let mut at = home(hash, self.slots.len());
        loop {
            let slot = self.slots[at];
            if slot == 0 {
                self.groups.extend_from_slice(key);
                let count = self.groups.len() / self.words;
                self.slots[at] = hash >> 32 << 32 | count as u64;
                return count - 1;
            }
            let number = slot as u32 as usize - 1;
            if slot >> 32 == hash >> 32 && self.groups[number * self.words..].iter().zip(key).all(|(a, b)| a == b) {
                return number;
            }
            at = (at + 1) & (self.slots.len() - 1);
        }
    }
}

impl PackedKeys {
    /// The rows that begin a run of equal keys, if the runs are long enough to be worth finding. The lines of one order,
    /// for example, lie together and share their customer's columns.
    fn run_starts(&self, columns: &[ArrayRef]) -> Option<Vec<u32>> {
        let rows = columns.first()?.len();
        let are_typed = self.columns.iter().zip(columns).all(|(own, column)| *column.data_type() == own.ty);
        let in_first =
            |rows: usize| columns.iter().map(|column| changes(&column.slice(0, rows))).reduce(|all, own| &all | &own);
        if rows < RUN_SAMPLE || !are_typed || in_first(RUN_SAMPLE)?.count_set_bits() * 3 > RUN_SAMPLE {
            return None;
        }
        Some([0].into_iter().chain(in_first(rows)?.set_indices_u32().map(|before| before + 1)).collect())
    }

    fn intern_each(&mut self, columns: &[ArrayRef], numbers: &mut Vec<usize>) -> Result<()> {
        let (mut batch, words) = (std::mem::take(&mut self.batch), self.words);
        batch.clear();
        batch.resize(columns.first().map_or(0, |column| column.len()) * words, 0);
        self.columns.iter_mut().zip(columns).try_for_each(|(own, column)| own.pack(column, &mut batch, words))?;
        numbers.clear();
        let mut hashes = [0; LOOKAHEAD];
        for rows in batch.chunks(LOOKAHEAD * words) {
            self.make_room(self.len() + LOOKAHEAD)?;
            for (hash, key) in hashes.iter_mut().zip(rows.chunks_exact(words)) {
                *hash = scrambled(key.iter().fold(0, |hash, word| scrambled(hash ^ word)));
            }
            std::hint::black_box(hashes.iter().fold(0, |seen, hash| seen ^ self.slots[home(*hash, self.slots.len())]));
            numbers.extend(rows.chunks_exact(words).zip(hashes).map(|(key, hash)| self.number_of(key, hash)));
        }
        self.batch = batch;
        Ok(())
    }
}

impl GroupValues for PackedKeys {
    fn intern(&mut self, columns: &[ArrayRef], numbers: &mut Vec<usize>) -> Result<()> {
        let Some(starts) = self.run_starts(columns).map(UInt32Array::from) else {
            return self.intern_each(columns, numbers);
        };
        let mut of_runs = Vec::new();
        self.intern_each(&take_arrays(columns, &starts, None)?, &mut of_runs)?;
        let ends = starts.values()[1..].iter().map(|start| *start as usize).chain([columns[0].len()]);
        numbers.clear();
        ends.zip(of_runs).for_each(|(end, number)| numbers.resize(end, number));
        Ok(())
    }

    fn size(&self) -> usize {
        let strings = self.columns.iter().filter_map(|column| Some(column.strings.as_ref()?.size()));
        size_of::<u64>() * (self.groups.capacity() + self.slots.len() + self.batch.capacity()) + strings.sum::<usize>()
    }

    fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    fn len(&self) -> usize {
        self.groups.len() / self.words
    }

    fn emit(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        if emit_to != EmitTo::All {
            return internal_err!("packed keys are emitted all at once");
        }
        self.slots = Vec::new();
        let groups = std::mem::take(&mut self.groups);
        self.columns.iter_mut().map(|column| column.unpack(&groups, self.words)).collect()
    }

    fn clear_shrink(&mut self, rows: usize) {
        (self.slots, self.groups) = (Vec::new(), Vec::new());
        self.columns
            .iter_mut()
            .filter_map(|column| column.strings.as_mut())
            .for_each(|strings| strings.clear_shrink(rows));
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{Int64Array, RecordBatch};
    use datafusion::arrow::compute::{cast, nullif};
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn the_groups_are_those_of_the_rows() {
        // Each row comes so many times in a row.
        [1, 7].into_iter().for_each(check_groups);
    }

    fn check_groups(repeats: u32) {
        use DataType::*;
        let mut random = StdRng::seed_from_u64(0);
        let types = [Int8, Utf8View, Decimal128(30, 2), Int16, Int64, Int32];
        let mut column = |ty: &DataType| {
            let values = Int64Array::from_iter_values((0..3000).map(|_| random.random_range(-1..1)));
            // The values stay below the NULLs.
            let is_null = (0..3000).map(|_| Some(random.random_bool(0.3))).collect();
            (ty.to_string(), nullif(&cast(&values, ty).unwrap(), &is_null).unwrap())
        };
        let rows = RecordBatch::try_from_iter(types.iter().map(&mut column)).unwrap();
        let repeated = UInt32Array::from_iter_values((0..3000).map(|row| row / repeats));
        let rows = datafusion::arrow::compute::take_record_batch(&rows, &repeated).unwrap();
        let (mut groups, mut numbers, mut all) = (group_values(rows.schema_ref(), 2).unwrap(), Vec::new(), Vec::new());
        for (start, length) in [(0, 7), (7, 0), (7, 2993)] {
            groups.intern(rows.slice(start, length).columns(), &mut numbers).unwrap();
            all.extend(numbers.iter().map(|number| *number as u32));
        }
        let mut stock = new_group_values(rows.schema(), &GroupOrdering::None).unwrap();
        stock.intern(rows.columns(), &mut numbers).unwrap();
        assert_eq!(groups.len(), stock.len());
        for (keys, column) in groups.emit(EmitTo::All).unwrap().iter().zip(rows.columns()) {
            assert_eq!(&take(keys, &UInt32Array::from(all.clone()), None).unwrap(), column);
        }
    }
}
