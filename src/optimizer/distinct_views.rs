//! Numbers the distinct rows of a batch of string columns by their views alone.

use datafusion::arrow::array::{Array, StringViewArray};

/// More distinct rows than this would collide in the table.
const MAX_DISTINCT: usize = 128;
const SLOT_BITS: u32 = 12;
/// No string has this view, which would be 4 GB long and lie 4 GB into its buffer.
const NULL_VIEW: u128 = u128::MAX;

/// Gives each row a number in `numbers`, and returns the first row of each number, or `None` if
/// there are too many. Rows with one number are equal. Equal rows may have several, unless their
/// strings are short or come from one dictionary page.
pub(super) fn number_rows(columns: &[&StringViewArray], numbers: &mut Vec<usize>) -> Option<Vec<u32>> {
    numbers.clear();
    numbers.resize(columns.first()?.len(), 0);
    let mut first_rows = None;
    for column in columns {
        let views = column.views().iter().copied();
        first_rows = Some(match column.nulls().filter(|nulls| nulls.null_count() > 0) {
            Some(valid) => refine(views.zip(valid).map(|(view, valid)| if valid { view } else { NULL_VIEW }), numbers),
            None => refine(views, numbers),
        }?);
    }
    first_rows
}

/// Splits the rows that share a number by one more column.
fn refine(views: impl Iterator<Item = u128>, numbers: &mut [usize]) -> Option<Vec<u32>> {
    let mut slots = [u8::MAX; 1 << SLOT_BITS];
    let (mut keys, mut first_rows) = (Vec::with_capacity(MAX_DISTINCT), Vec::new());
    for (row, (view, number)) in views.zip(numbers).enumerate() {
        let mixed = (view as u64 ^ ((view >> 64) as u64).rotate_left(7)).wrapping_add((*number as u64) << 24);
        let mut slot = (mixed.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - SLOT_BITS)) as usize;
        *number = loop {
            let found = usize::from(slots[slot]);
            match keys.get(found) {
                Some(key) if *key == (view, *number) => break found,
                Some(_) => slot = (slot + 1) % slots.len(),
                None if keys.len() == MAX_DISTINCT => return None,
                None => {
                    slots[slot] = keys.len() as u8;
                    keys.push((view, *number));
                    first_rows.push(row.try_into().ok()?);
                    break keys.len() - 1;
                }
            }
        };
    }
    Some(first_rows)
}
