//! Walks JSON text once, checks it, and copies nothing.
//!
//! `serde_json` gives a value either as its text or in its parts, and a reader must choose before it sees which kind of value
//! comes. A reader that needs both would pass over the text again at each level of nesting.

use std::borrow::Cow;

/// As in Spark's parser. Text that is nested deeper counts as malformed.
const MAX_DEPTH: usize = 1000;

/// The text is not JSON, or it ends too early.
#[derive(Debug)]
pub(crate) struct Malformed;

pub(crate) struct Cursor<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0 }
    }

    /// How many bytes lie behind it.
    pub fn position(&self) -> usize {
        self.at
    }

    /// The next byte that is no space. It tells the kind of the next value.
    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        self.at = past_spaces(self.text.as_bytes(), self.at);
        self.text.as_bytes().get(self.at).copied()
    }

    /// Passes `byte` if it is next.
    #[inline]
    pub fn eat(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    #[inline]
    fn expect(&mut self, byte: u8) -> Result<(), Malformed> {
        if self.eat(byte) { Ok(()) } else { Err(Malformed) }
    }

    /// The next value as it is written.
    #[inline(always)]
    pub fn value(&mut self) -> Result<&'a str, Malformed> {
        let start = past_spaces(self.text.as_bytes(), self.at);
        self.at = past_value(self.text.as_bytes(), start, 0).ok_or(Malformed)?;
        Ok(&self.text[start..self.at])
    }

    /// The next value, which must be a string, without its quotes and escapes.
    #[inline(always)]
    pub fn string(&mut self) -> Result<Cow<'a, str>, Malformed> {
        self.expect(b'"')?;
        let (bytes, start) = (self.text.as_bytes(), self.at);
        let stop = next_special(bytes, start);
        if bytes.get(stop) == Some(&b'"') {
            self.at = stop + 1;
            return Ok(self.text[start..stop].into());
        }
        self.unescaped(start, stop).map(Cow::Owned).ok_or(Malformed)
    }

    /// Of a string whose text begins at `start`, and has its first special byte at `stop`.
    #[inline(never)]
    fn unescaped(&mut self, start: usize, stop: usize) -> Option<String> {
        self.at = past_escapes(self.text.as_bytes(), stop)?;
        serde_json::from_str(&self.text[start - 1..self.at]).ok()
    }

    /// Passes an object. `member` gets each key, and must pass its value.
    #[inline]
    pub fn members<E: From<Malformed>>(
        &mut self,
        mut member: impl FnMut(Cow<'a, str>, &mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        self.separated([b'{', b'}'], |cursor| {
            let key = cursor.string()?;
            cursor.expect(b':')?;
            member(key, cursor)
        })
    }

    /// Passes an array. `element` must pass one value.
    #[inline]
    pub fn elements<E: From<Malformed>>(&mut self, element: impl FnMut(&mut Self) -> Result<(), E>) -> Result<(), E> {
        self.separated([b'[', b']'], element)
    }

    #[inline]
    fn separated<E: From<Malformed>>(
        &mut self,
        [open, close]: [u8; 2],
        mut part: impl FnMut(&mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        self.expect(open)?;
        if self.eat(close) {
            return Ok(());
        }
        loop {
            part(self)?;
            if !self.eat(b',') {
                return Ok(self.expect(close)?);
            }
        }
    }
}

#[inline(always)]
fn past_spaces(bytes: &[u8], mut at: usize) -> usize {
    while let Some(byte) = bytes.get(at)
        && *byte <= b' '
        && matches!(byte, b' ' | b'\n' | b'\r' | b'\t')
    {
        at += 1;
    }
    at
}

#[inline(always)]
fn past_value(bytes: &[u8], at: usize, depth: usize) -> Option<usize> {
    let word = |word: &[u8]| bytes[at..].starts_with(word).then_some(at + word.len());
    match bytes.get(at)? {
        b'"' => past_string(bytes, at + 1),
        b'{' => past_parts(bytes, at + 1, b'}', depth),
        b'[' => past_parts(bytes, at + 1, b']', depth),
        b't' => word(b"true"),
        b'f' => word(b"false"),
        b'n' => word(b"null"),
        _ => past_number(bytes, at),
    }
}

/// From just inside an object or an array.
fn past_parts(bytes: &[u8], at: usize, close: u8, depth: usize) -> Option<usize> {
    let past = |at: usize, byte: u8| (bytes.get(at) == Some(&byte)).then_some(at + 1);
    let (mut at, depth) = (past_spaces(bytes, at), (depth < MAX_DEPTH).then_some(depth + 1)?);
    if let Some(end) = past(at, close) {
        return Some(end);
    }
    loop {
        if close == b'}' {
            at = past_spaces(bytes, past_string(bytes, past(at, b'"')?)?);
            at = past_spaces(bytes, past(at, b':')?);
        }
        at = past_spaces(bytes, past_value(bytes, at, depth)?);
        let Some(next) = past(at, b',') else { return past(at, close) };
        at = past_spaces(bytes, next);
    }
}

#[inline(always)]
fn past_number(bytes: &[u8], mut at: usize) -> Option<usize> {
    let past_digits = |start: usize| {
        let mut end = start;
        while bytes.get(end).is_some_and(u8::is_ascii_digit) {
            end += 1;
        }
        (end > start).then_some(end)
    };
    at += usize::from(bytes.get(at) == Some(&b'-'));
    at = past_digits(at).filter(|end| *end == at + 1 || bytes[at] != b'0')?;
    if bytes.get(at) == Some(&b'.') {
        at = past_digits(at + 1)?;
    }
    if let Some(b'e' | b'E') = bytes.get(at) {
        at = past_digits(at + 1 + usize::from(matches!(bytes.get(at + 1), Some(b'+' | b'-'))))?;
    }
    Some(at)
}

/// From just inside a string.
#[inline(always)]
fn past_string(bytes: &[u8], at: usize) -> Option<usize> {
    let stop = next_special(bytes, at);
    if bytes.get(stop) == Some(&b'"') { Some(stop + 1) } else { past_escapes(bytes, stop) }
}

/// From a special byte in a string to the end of that string.
fn past_escapes(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += match bytes.get(at..)? {
            [b'"', ..] => return Some(at + 1),
            [b'\\', b'u', rest @ ..] if rest.get(..4)?.iter().all(u8::is_ascii_hexdigit) => 6,
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
            _ => return None,
        };
        at = next_special(bytes, at);
    }
}

/// The place of the next quote, backslash or control character, or else the end. Most strings are too short for `memchr`.
#[inline(always)]
fn next_special(bytes: &[u8], mut at: usize) -> usize {
    let each = |byte: u8| u64::from_le_bytes([byte; 8]);
    while let Some(eight) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
        let eight = u64::from_le_bytes(*eight);
        // A subtraction sets the high bit of the first byte that is too small for it. XOR turns a wanted byte into zero.
        let is = |byte| (eight ^ each(byte)).wrapping_sub(each(1));
        let found = (eight.wrapping_sub(each(b' ')) | is(b'"') | is(b'\\')) & !eight & each(0x80);
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    while bytes.get(at).is_some_and(|byte| !matches!(byte, b'"' | b'\\' | ..b' ')) {
        at += 1;
    }
    at
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;
    use serde_json::Value;

    use super::*;

    fn built(cursor: &mut Cursor) -> Result<Value, Malformed> {
        let (mut object, mut array) = (serde_json::Map::new(), Vec::new());
        Ok(match cursor.peek() {
            Some(b'{') => {
                cursor.members(|key, cursor| built(cursor).map(|value| drop(object.insert(key.into(), value))))?;
                object.into()
            }
            Some(b'[') => {
                cursor.elements(|cursor| built(cursor).map(|value| array.push(value))).map(|()| array)?.into()
            }
            Some(b'"') => cursor.string()?.into(),
            _ => serde_json::from_str(cursor.value()?).map_err(|_| Malformed)?,
        })
    }

    #[test]
    fn it_agrees_with_serde_on_damaged_documents() {
        let whole =
            r#" {"a": [1, -0.5e+3, 0, true, false, null, {}, []], "long k\u00e9y\n": {"é": "12345678\"9 and so on"}}"#;
        let (alphabet, mut random, mut valid) = ("{}[]\",:\\u0189eE+-.tn é\t\n\x0c\0", StdRng::seed_from_u64(1), 0);
        for _ in 0..50_000 {
            let mut characters: Vec<_> = whole.chars().collect();
            for _ in 0..random.random_range(0..3) {
                let (place, gone) = (random.random_range(0..characters.len()), random.random_range(0..2));
                characters
                    .splice(place..place + gone, alphabet.chars().choose(&mut random).filter(|_| random.random()));
            }
            characters.truncate(random.random_range(0..1000));
            let text = String::from_iter(characters);
            let (mut passing, mut building) = (Cursor::new(&text), Cursor::new(&text));
            let passed = passing.value().ok().filter(|_| passing.peek().is_none());
            let expected = serde_json::from_str::<&serde_json::value::RawValue>(&text).ok();
            assert_eq!(passed, expected.map(|value| value.get()), "{text}");
            let value = built(&mut building).ok().filter(|_| building.peek().is_none());
            assert_eq!(value, serde_json::from_str(&text).ok(), "{text}");
            valid += usize::from(value.is_some());
        }
        assert!((10_000..40_000).contains(&valid));
    }

    #[test]
    fn depth_has_a_limit() {
        let nested = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);
        assert!(Cursor::new(&nested(MAX_DEPTH)).value().is_ok());
        assert!(Cursor::new(&nested(1_000_000)).value().is_err());
    }
}
