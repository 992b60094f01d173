//! Cuts text into records of fields. The `csv` crate can't tell `""` from an empty field, and reads
//! a quote that is never closed as one long value.

use crate::files::Options;
use crate::files::text::trimmed;

#[derive(Debug, Clone, Copy)]
pub(super) struct Dialect {
    pub delimiter: u8,
    quote: Option<u8>,
    escape: Option<u8>,
    trims: bool,
    /// Most writers of TSV quote nothing, so a field there that only begins with a quote is taken as it stands.
    has_loose_quotes: bool,
}

#[derive(Debug, Default)]
pub(super) struct Record {
    pub line: u64,
    text: String,
    /// Where each field ends in `text`, and whether it had quotes.
    fields: Vec<(usize, bool)>,
}

/// What is wrong, at a byte of the text.
pub(super) struct Fault(pub usize, pub &'static str);

impl Record {
    pub fn len(&self) -> usize {
        self.fields.len()
    }

    /// `None` if the field is absent, or empty without quotes.
    pub fn get(&self, index: usize) -> Option<&str> {
        let (end, is_quoted) = *self.fields.get(index)?;
        let start = index.checked_sub(1).map_or(0, |before| self.fields[before].0);
        (is_quoted || end > start).then(|| &self.text[start..end])
    }

    /// Every field without the spaces round it.
    pub fn cells(&self) -> impl Iterator<Item = &str> + Clone {
        (0..self.len()).map(|index| self.get(index).unwrap_or_default().trim())
    }

    pub fn filled(&self) -> usize {
        self.cells().filter(|cell| !cell.is_empty()).count()
    }

    /// A lone `""` is a row with an empty string.
    pub fn is_blank(&self) -> bool {
        trimmed(&self.text).is_empty() && !matches!(self.fields[..], [(_, true)])
    }
}

impl Dialect {
    pub fn new(delimiter: u8, options: &Options) -> Self {
        let quote = options.quote.unwrap_or(Some(b'"'));
        Self {
            delimiter,
            quote,
            escape: options.escape.filter(|escape| Some(*escape) != quote),
            trims: !options.keeps_spaces,
            has_loose_quotes: delimiter == b'\t' && options.quote.is_none() && options.escape.is_none(),
        }
    }

    /// Reads the record at the start of `text`, and gives its length with the line break. `None` if
    /// it may go on beyond `text`, which it can't if that `is_whole`.
    pub fn split(&self, text: &str, is_whole: bool, record: &mut Record) -> Result<Option<usize>, Fault> {
        record.text.clear();
        record.fields.clear();
        let bytes = text.as_bytes();
        let past_spaces =
            |at: usize| at + bytes[at..].iter().take_while(|byte| **byte == b' ' && self.delimiter != b' ').count();
        let ends_field = |byte: &u8| *byte == self.delimiter || *byte == b'\n' || *byte == b'\r';
        let mut at = 0;
        loop {
            let opening = past_spaces(at);
            let mut is_quoted = self.quote.is_some() && bytes.get(opening) == self.quote.as_ref();
            if is_quoted {
                let start = record.text.len();
                match self.unquote(text, opening + 1, &mut record.text) {
                    end if self.has_loose_quotes
                        && end.map_or(is_whole, |end| !bytes.get(past_spaces(end)).is_none_or(ends_field)) =>
                    {
                        record.text.truncate(start);
                        is_quoted = false;
                    }
                    Some(end) => at = past_spaces(end),
                    None if is_whole => {
                        return Err(Fault(
                            opening,
                            "a quote is never closed; if quotes are just text, set quote => ''",
                        ));
                    }
                    None => return Ok(None),
                }
            }
            if !is_quoted {
                let end = self.field_end(bytes, at);
                record.text.push_str(if self.trims { trimmed(&text[at..end]) } else { &text[at..end] });
                at = end;
            }
            record.fields.push((record.text.len(), is_quoted));
            match &bytes[at..] {
                [] => return Ok(is_whole.then_some(at)),
                [b'\r', b'\n', ..] => return Ok(Some(at + 2)),
                [b'\r' | b'\n', ..] => return Ok(Some(at + 1)),
                [byte, ..] if *byte == self.delimiter => at += 1,
                _ => {
                    return Err(Fault(
                        opening,
                        "a quoted value goes on after its closing quote; double the quotes inside it, or set \
                         escape => '\\' or quote => ''",
                    ));
                }
            }
        }
    }

    /// The place of the next delimiter or line break, or else the end. Most fields are too short for `memchr`.
    #[inline(always)]
    fn field_end(&self, bytes: &[u8], mut at: usize) -> usize {
        let each = |byte: u8| u64::from_le_bytes([byte; 8]);
        while let Some(eight) = bytes[at..].first_chunk().copied().map(u64::from_le_bytes) {
            // XOR turns a wanted byte into zero, and the subtraction sets the high bit of the first zero.
            let is = |byte| (eight ^ each(byte)).wrapping_sub(each(1)) & !(eight ^ each(byte));
            let found = (is(self.delimiter) | is(b'\n') | is(b'\r')) & each(0x80);
            if found != 0 {
                return at + found.trailing_zeros() as usize / 8;
            }
            at += 8;
        }
        at + bytes[at..].iter().take_while(|byte| ![self.delimiter, b'\n', b'\r'].contains(byte)).count()
    }

    /// The length of the records at the start of `text` that end in it, up to `most` of them and up to any fault.
    pub fn whole_records(&self, text: &str, most: usize) -> usize {
        let (mut end, mut record) = (0, Record::default());
        for _ in 0..most {
            let rest = &text[end..];
            let Some(at) = memchr::memchr3(b'\n', b'\r', self.quote.unwrap_or(b'\n'), rest.as_bytes()) else { break };
            end += match rest.as_bytes()[at..] {
                [b'\r', b'\n', ..] => at + 2,
                [b'\r' | b'\n', ..] => at + 1,
                _ if let Ok(Some(length)) = self.split(rest, false, &mut record) => length,
                _ => break,
            };
        }
        end
    }

    /// Copies the value that begins at `at`, and gives the place after its closing quote.
    fn unquote(&self, text: &str, mut at: usize, value: &mut String) -> Option<usize> {
        let bytes = text.as_bytes();
        let is_special = |byte: &u8| Some(*byte) == self.quote || Some(*byte) == self.escape;
        loop {
            let special = at + bytes[at..].iter().position(is_special)?;
            value.push_str(&text[at..special]);
            let is_quote = Some(bytes[special]) == self.quote;
            let escaped = bytes
                .get(special + 1)
                .filter(|next| if is_quote { **next == bytes[special] } else { is_special(next) });
            if is_quote && escaped.is_none() {
                return Some(special + 1);
            }
            value.push(char::from(*escaped.unwrap_or(&bytes[special])));
            at = special + 1 + usize::from(escaped.is_some());
        }
    }
}
