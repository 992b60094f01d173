//! Takes out of a Parquet footer the fields that another program added under numbers which Parquet has since given a
//! meaning. Thrift's own readers skip a field of an unexpected type, and the Parquet crate's does not.

const I32: u8 = 5;
const I64: u8 = 6;
const STRUCT: u8 = 12;
/// The numbers of the fields that lead to a column chunk's metadata.
const COLUMN_METADATA: [i64; 3] = [4, 1, 3];
/// Its later fields, with their types.
const LATER_FIELDS: [(i64, u8); 4] = [(14, I64), (15, I32), (16, STRUCT), (17, STRUCT)];
const MAX_DEPTH: usize = 64;

/// Takes and gives Thrift's compact encoding. `None` if it is malformed.
pub(super) fn without_foreign_fields(footer: &[u8]) -> Option<Vec<u8>> {
    let mut copier = Copier { input: footer, output: Vec::new(), path: Vec::new() };
    copier.value(STRUCT, 0).map(|()| copier.output)
}

struct Copier<'a> {
    input: &'a [u8],
    output: Vec<u8>,
    /// The numbers of the fields that are open.
    path: Vec<i64>,
}

impl Copier<'_> {
    fn bytes(&mut self, count: usize) -> Option<&[u8]> {
        let bytes = self.input.split_off(..count)?;
        self.output.extend_from_slice(bytes);
        Some(bytes)
    }

    fn varint(&mut self) -> Option<u64> {
        let length = self.input.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
        Some(self.bytes(length)?.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
    }

    fn value(&mut self, kind: u8, depth: usize) -> Option<()> {
        match kind {
            _ if depth > MAX_DEPTH => None,
            1..=3 => self.bytes(1).map(drop),
            4..=6 => self.varint().map(drop),
            7 => self.bytes(8).map(drop),
            8 => self.varint().and_then(|length| self.bytes(length.try_into().ok()?).map(drop)),
            9 | 10 => {
                let header = self.bytes(1)?[0];
                let count = if header >> 4 == 15 { self.varint()? } else { u64::from(header >> 4) };
                (0..count).try_for_each(|_| self.value(header & 15, depth + 1))
            }
            STRUCT => self.fields(depth),
            _ => None,
        }
    }

    fn fields(&mut self, depth: usize) -> Option<()> {
        let mut number = 0_i64;
        loop {
            let (start, header) = (self.output.len(), self.bytes(1)?[0]);
            let kind = header & 15;
            number = match header >> 4 {
                0 if kind == 0 => return Some(()),
                0 => (self.varint()? >> 1).cast_signed(),
                step => number + i64::from(step),
            };
            // A header can give its number as a step from the field before, which may go. So each is written out.
            let zigzag = u16::try_from(number).ok().filter(|number| *number < 1 << 13)? << 1;
            self.output.truncate(start);
            self.output.extend([kind, zigzag as u8 | 0x80, (zigzag >> 7) as u8]);
            self.path.push(number);
            // A boolean field's value is in its header.
            if kind > 2 {
                self.value(kind, depth + 1)?;
            }
            self.path.pop();
            if self.path == COLUMN_METADATA && LATER_FIELDS.iter().any(|(own, ty)| *own == number && *ty != kind) {
                self.output.truncate(start);
            }
        }
    }
}
