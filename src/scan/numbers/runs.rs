//! Parquet's hybrid of run-length encoding and bit-packing, which holds definition levels and dictionary indexes.
//!
//! Every method gives `None` if the data ends too early or is damaged.

use bytes::Bytes;

/// A short run is written out as this many values, so the output needs that much room after its end.
pub(super) const SLACK: usize = 16;

pub(super) struct Runs {
    data: Bytes,
    /// Bits in a value, up to 32.
    width: usize,
    next_header: usize,
    /// Of the current run.
    left: usize,
    run: Run,
}

#[derive(Clone, Copy)]
enum Run {
    Repeated(u32),
    /// With the bit at which its next value begins.
    Packed(usize),
}

/// At least 56 bits from `bit` on. Those after the end are zero.
#[inline(always)]
fn bits_at(data: &[u8], bit: usize) -> u64 {
    let rest = data.get(bit / 8..).unwrap_or_default();
    let word = match rest.first_chunk() {
        Some(bytes) => u64::from_le_bytes(*bytes),
        None => rest.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)),
    };
    word >> (bit % 8)
}

fn lowest(bits: usize) -> u64 {
    (1 << bits) - 1
}

/// Unpacks groups of eight values for as long as a whole word can be read after each. Gives how many values that made.
fn unpack<const WIDTH: usize>(data: &[u8], values: &mut [u32]) -> usize {
    let groups = values.as_chunks_mut::<8>().0.iter_mut().zip(data.windows(WIDTH + 8).step_by(WIDTH));
    let mut done = 0;
    for (group, bytes) in groups {
        *group = std::array::from_fn(|index| (bits_at(bytes, index * WIDTH) & lowest(WIDTH)) as u32);
        done += 8;
    }
    done
}

/// A width that is known while compiling makes the shifts constants. No dictionary of a usual size needs a larger one.
fn unpack_groups(width: usize, data: &[u8], values: &mut [u32]) -> usize {
    macro_rules! by_width {
        ($($known:literal)*) => {
            match width {
                $($known => unpack::<$known>(data, values),)*
                _ => 0,
            }
        };
    }
    by_width!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20)
}

impl Runs {
    pub fn new(data: Bytes, width: u8) -> Option<Self> {
        (width <= 32).then(|| Self { data, width: width.into(), next_header: 0, left: 0, run: Run::Repeated(0) })
    }

    /// Moves on to a run that has values left.
    #[inline(always)]
    fn refill(&mut self) -> Option<()> {
        let data = &self.data[..];
        while self.left == 0 {
            let (mut header, mut shift) = (0_usize, 0);
            loop {
                let byte = *data.get(self.next_header).filter(|_| shift <= 28)?;
                header |= usize::from(byte & 0x7f) << shift;
                self.next_header += 1;
                shift += 7;
                if byte < 0x80 {
                    break;
                }
            }
            let (start, count) = (self.next_header, header >> 1);
            if header & 1 == 0 {
                self.next_header += self.width.div_ceil(8);
                self.run = Run::Repeated((bits_at(data, start * 8) & lowest(self.width.div_ceil(8) * 8)) as u32);
                self.left = Some(count).filter(|_| self.next_header <= data.len())?;
            } else {
                self.next_header += count * self.width;
                self.run = Run::Packed(start * 8);
                // Some writers leave out the padding of the last group.
                self.left =
                    if self.next_header <= data.len() { count * 8 } else { (data.len() - start) * 8 / self.width };
            }
        }
        Some(())
    }

    /// Passes up to `most` values of one run. Gives that run as it was, and how many they were.
    #[inline(always)]
    fn advance(&mut self, most: usize) -> Option<(Run, usize)> {
        self.refill()?;
        let (run, count) = (self.run, most.min(self.left));
        self.left -= count;
        if let Run::Packed(bit) = &mut self.run {
            *bit += count * self.width;
        }
        Some((run, count))
    }

    #[inline(always)]
    pub fn skip(&mut self, mut count: usize) -> Option<()> {
        while count > 0 {
            count -= self.advance(count)?.1;
        }
        Some(())
    }

    #[inline(always)]
    pub fn next(&mut self) -> Option<u32> {
        Some(match self.advance(1)?.0 {
            Run::Repeated(value) => value,
            Run::Packed(bit) => (bits_at(&self.data, bit) & lowest(self.width)) as u32,
        })
    }

    /// Fills all of `values` but the last [`SLACK`], which it may overwrite.
    pub fn read(&mut self, values: &mut [u32]) -> Option<()> {
        let (wanted, width, mut done) = (values.len() - SLACK, self.width, 0);
        while done < wanted {
            match self.advance(wanted - done)? {
                (Run::Repeated(value), count) => {
                    values[done..done + SLACK].fill(value);
                    values[done + SLACK.min(count)..done + count].fill(value);
                    done += count;
                }
                (Run::Packed(first), count) => {
                    let (data, own) = (&self.data[..], &mut values[done..done + count]);
                    let value = |index: usize| (bits_at(data, first + index * width) & lowest(width)) as u32;
                    let mut index = 0;
                    while index < count && !(first + index * width).is_multiple_of(8) {
                        own[index] = value(index);
                        index += 1;
                    }
                    index += unpack_groups(width, data.get((first + index * width) / 8..)?, &mut own[index..]);
                    own.iter_mut().enumerate().skip(index).for_each(|(index, slot)| *slot = value(index));
                    done += count;
                }
            }
        }
        Some(())
    }

    /// For a width of one. Puts `count` values into `words`, lowest bit first, and gives how many are set.
    pub fn read_bits(&mut self, count: usize, words: &mut Vec<u64>) -> Option<usize> {
        words.clear();
        words.resize(count / 64 + 2, 0);
        let mut done = 0;
        while done < count {
            let (bits, length) = match self.advance((count - done).min(56))? {
                (Run::Repeated(0), length) => (0, length),
                (Run::Repeated(1), length) => (u64::MAX, length),
                (Run::Repeated(_), _) => return None,
                (Run::Packed(bit), length) => (bits_at(&self.data, bit), length),
            };
            let bits = bits & lowest(length);
            words[done / 64] |= bits << (done % 64);
            words[done / 64 + 1] |= bits >> 1 >> (63 - done % 64);
            done += length;
        }
        Some(words.iter().map(|word| word.count_ones() as usize).sum())
    }

    /// Passes `count` values if they are all ones of one run.
    pub fn skip_if_ones(&mut self, count: usize) -> Option<bool> {
        self.refill()?;
        let are_ones = matches!(self.run, Run::Repeated(1)) && self.left >= count;
        self.left -= if are_ones { count } else { 0 };
        Some(are_ones)
    }
}
