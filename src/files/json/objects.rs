//! Cuts a file into its objects, and objects into their values. Values stay text, since
//! `serde_json` would round a long number.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::bare_words::{Quoted, WORDS, quote_words};
use crate::error::Result;
use crate::files::text::{Input, Line};
use crate::table::json::invalid;

/// The name for the elements of a file's array that are not objects.
const SOLE_COLUMN: &str = "value";

#[derive(Clone, Copy, PartialEq)]
enum Framing {
    Unknown,
    Lines,
    InArray,
    AfterArray,
}

/// Objects one after another, on a line each or not, or in one array.
pub(super) struct Objects {
    pub input: Input,
    framing: Framing,
}

impl Objects {
    pub fn new(input: Input) -> Self {
        Self { input, framing: Framing::Unknown }
    }

    /// Passes the next object to `take`, which may fail with a cause. Returns false at the end.
    pub fn next(&mut self, take: impl FnOnce(&RawValue, &Line) -> Result<(), String>) -> Result<bool> {
        let input = &mut self.input;
        loop {
            input.advance(input.rest().len() - input.rest().trim_ascii_start().len());
            match (input.rest().as_bytes().first(), self.framing) {
                (None, _) if !input.is_whole() => input.fill()?,
                (None, Framing::InArray) => return Err(input.line().error("the file ends inside its array")),
                (None, _) => return Ok(false),
                (Some(b'['), Framing::Unknown) | (Some(b','), Framing::InArray) => {
                    self.framing = Framing::InArray;
                    input.advance(1);
                }
                (Some(b']'), Framing::InArray) => {
                    self.framing = Framing::AfterArray;
                    input.advance(1);
                }
                (Some(b'{'), Framing::Unknown) => self.framing = Framing::Lines,
                (Some(b'{'), Framing::Lines) | (Some(_), Framing::InArray) => {
                    let Some((value, length)) = first_value(input)? else {
                        input.fill()?;
                        continue;
                    };
                    let row = match value.get().starts_with('{') {
                        true => value,
                        false => parsed(format!("{{\"{SOLE_COLUMN}\":{value}}}"), input)?,
                    };
                    take(&row, input.line()).map_err(|cause| input.line().error(cause))?;
                    input.advance(length);
                    return Ok(true);
                }
                (Some(_), framing) => {
                    let found = crate::error::excerpt(input.rest().split(['\r', '\n']).next().unwrap_or_default());
                    let advice =
                        if framing == Framing::Unknown { "; set skip => N for lines above the data" } else { "" };
                    return Err(input.line().error(format!("expected a JSON object, found '{found}'{advice}")));
                }
            }
        }
    }
}

/// The value at the start of the input, and its length there. `None` if it may go on beyond the window.
fn first_value(input: &Input) -> Result<Option<(Cow<'_, RawValue>, usize)>> {
    let (text, has_more) = (input.rest(), !input.is_whole());
    match <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(text)) {
        Ok(value) if has_more && value.get().len() == text.len() => Ok(None),
        Ok(value) => Ok(Some((Cow::Borrowed(value), value.get().len()))),
        Err(_) if let Some(word) = WORDS.iter().find(|word| text.starts_with(**word)) => {
            Ok(Some((parsed(format!("\"{word}\""), input)?, word.len())))
        }
        Err(error) => match quote_words(text) {
            Quoted::Whole(value, length) if text.starts_with(['{', '[']) => Ok(Some((parsed(value, input)?, length))),
            Quoted::Unfinished if has_more => Ok(None),
            // A number or a word that the window cuts short is invalid, not unfinished.
            _ if has_more && (error.is_eof() || is_on_last_line(&error, text)) => Ok(None),
            _ => Err(input.line().error(invalid(&error))),
        },
    }
}

fn parsed(text: String, input: &Input) -> Result<Cow<'static, RawValue>> {
    RawValue::from_string(text).map(Cow::Owned).map_err(|error| input.line().error(invalid(&error)))
}

fn is_on_last_line(error: &serde_json::Error, text: &str) -> bool {
    let mut lines = text.split('\n').skip(error.line().saturating_sub(1));
    lines.next().is_none_or(|line| error.column() + "-Infinity".len() >= line.len()) && lines.next().is_none()
}
