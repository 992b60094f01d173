//! Cuts a file into its objects, which stay text.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::bare_words::{Quoted, WORDS, quote_words};
use crate::error::Result;
use crate::files::text::{Input, Line};
use crate::table::json::{Cursor, only_value, why_malformed};

/// The name for the elements of a file's array that are not objects.
const SOLE_COLUMN: &str = "value";

#[derive(Clone, Copy, PartialEq)]
enum Framing {
    Lines,
    InArray,
    /// Some elements that were cut from an array.
    Elements,
    AfterArray,
}

/// Objects one after another, on a line each or not, or in one array.
pub(super) struct Objects {
    pub input: Input,
    framing: Framing,
}

impl Objects {
    pub fn new(mut input: Input) -> Result<Self> {
        let framing = match next_byte(&mut input)? {
            None | Some(b'{') => Framing::Lines,
            Some(b'[') => Framing::InArray,
            Some(_) => return Err(no_object(&input, "; set skip => N for lines above the data")),
        };
        input.advance(usize::from(framing == Framing::InArray));
        Ok(Self { input, framing })
    }

    /// Cuts off up to `most` of the next objects, for another thread to read. `None` if the next one must be read here.
    pub fn cut(&mut self, most: usize) -> Result<Option<Self>> {
        let framing = if self.framing == Framing::InArray { Framing::Elements } else { self.framing };
        let whole = |text: &str| match framing {
            Framing::Lines if let Some(length) = whole_lines(text, most) => length,
            _ => taken(text, framing, most, |cursor| cursor.value().is_ok()),
        };
        Ok(self.input.cut(whole)?.map(|input| Self { input, framing }))
    }

    /// Whether a piece has no more than `most` objects and nothing else, and `take` passes each of them.
    pub fn are_all_taken(&self, most: usize, take: impl FnMut(&mut Cursor) -> bool) -> bool {
        let text = self.input.rest();
        text[taken(text, self.framing, most, take)..].bytes().all(|byte| byte.is_ascii_whitespace())
    }

    /// Passes the next object to `take`, which may fail with a cause. Returns false at the end.
    pub fn next(&mut self, take: impl FnOnce(&str, &Line) -> Result<(), String>) -> Result<bool> {
        let input = &mut self.input;
        loop {
            match (next_byte(input)?, self.framing) {
                (None, Framing::InArray) => return Err(input.line().error("the file ends inside its array")),
                (None, _) => return Ok(false),
                (Some(b','), Framing::InArray | Framing::Elements) => input.advance(1),
                (Some(b']'), Framing::InArray) => {
                    self.framing = Framing::AfterArray;
                    input.advance(1);
                }
                (Some(b'{'), Framing::Lines) | (Some(_), Framing::InArray | Framing::Elements) => {
                    let Some((value, length)) = first_value(input)? else {
                        input.fill()?;
                        continue;
                    };
                    let row =
                        if value.starts_with('{') { value } else { format!("{{\"{SOLE_COLUMN}\":{value}}}").into() };
                    take(&row, input.line()).map_err(|cause| input.line().error(cause))?;
                    input.advance(length);
                    return Ok(true);
                }
                (Some(_), _) => return Err(no_object(input, "")),
            }
        }
    }
}

/// Passes spaces. `None` at the end of the file.
fn next_byte(input: &mut Input) -> Result<Option<u8>> {
    loop {
        input.advance(input.rest().len() - input.rest().trim_ascii_start().len());
        match input.rest().bytes().next() {
            None if !input.is_whole() => input.fill()?,
            next => return Ok(next),
        }
    }
}

fn no_object(input: &Input, advice: &str) -> crate::error::Error {
    let found = crate::error::excerpt(input.rest().split(['\r', '\n']).next().unwrap_or_default());
    input.line().error(format!("expected a JSON object, found '{found}'{advice}"))
}

/// The length of up to `most` objects on lines of their own, found without reading them. Inside a value, a comma would have
/// to stand between `}` and `{`.
fn whole_lines(text: &str, most: usize) -> Option<usize> {
    let bytes = text.as_bytes();
    let is_between =
        |at: &usize| bytes.get(at + 1) == Some(&b'{') && matches!(bytes[..*at], [.., b'}'] | [.., b'}', b'\r']);
    memchr::memchr_iter(b'\n', bytes).filter(is_between).take(most).last().map(|at| at + 1)
}

/// The length of up to `most` objects at the start of `text`, as far as `take` passes them.
fn taken(text: &str, framing: Framing, most: usize, mut take: impl FnMut(&mut Cursor) -> bool) -> usize {
    let (mut cursor, mut length) = (Cursor::new(text), 0);
    for _ in 0..most {
        if framing == Framing::Elements {
            cursor.eat(b',');
        }
        if framing == Framing::AfterArray || cursor.peek() != Some(b'{') || !take(&mut cursor) {
            break;
        }
        length = cursor.position();
    }
    length
}

/// The value at the start of the input, and its length there. `None` if it may go on beyond the window.
fn first_value(input: &Input) -> Result<Option<(Cow<'_, str>, usize)>> {
    let (text, has_more) = (input.rest(), !input.is_whole());
    if let Ok(value) = Cursor::new(text).value() {
        return Ok((!has_more || value.len() < text.len()).then(|| (value.into(), value.len())));
    }
    if let Some(word) = WORDS.iter().find(|word| text.starts_with(**word)) {
        return Ok(Some((format!("\"{word}\"").into(), word.len())));
    }
    let error = IgnoredAny::deserialize(&mut serde_json::Deserializer::from_str(text)).err();
    match quote_words(text) {
        Quoted::Whole(value, length) if text.starts_with(['{', '[']) => {
            only_value(&value).map_err(|cause| input.line().error(cause))?;
            Ok(Some((value.into(), length)))
        }
        Quoted::Unfinished if has_more => Ok(None),
        // A number or a word that the window cuts short is invalid, not unfinished.
        _ if has_more && error.is_some_and(|error| error.is_eof() || is_on_last_line(&error, text)) => Ok(None),
        _ => Err(input.line().error(why_malformed(text))),
    }
}

fn is_on_last_line(error: &serde_json::Error, text: &str) -> bool {
    let mut lines = text.split('\n').skip(error.line().saturating_sub(1));
    lines.next().is_none_or(|line| error.column() + "-Infinity".len() >= line.len()) && lines.next().is_none()
}
