//! JSON as text, so that numbers keep their digits and repeated keys show.

mod cursor;

use std::borrow::Cow;

pub(crate) use self::cursor::{Cursor, Malformed};

/// One level of a value. Its parts stay text.
pub(crate) enum Json<'a> {
    Null,
    Boolean,
    Number,
    Text(Cow<'a, str>),
    Array(Vec<&'a str>),
    Object(Vec<(Cow<'a, str>, &'a str)>),
}

impl<'a> Json<'a> {
    /// Of what [`Cursor::value`] gave.
    pub fn of(value: &'a str) -> Result<Self, String> {
        let level = match value.as_bytes().first() {
            Some(b'n') => Some(Self::Null),
            Some(b't' | b'f') => Some(Self::Boolean),
            Some(b'"') => string(value).map(Self::Text),
            Some(b'[') => elements(value).map(Self::Array),
            Some(b'{') => members(value).map(Self::Object),
            _ => Some(Self::Number),
        };
        level.ok_or_else(|| why_malformed(value))
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean => "true or false",
            Self::Number => "a number",
            Self::Text(_) => "text",
            Self::Array(_) => "an array",
            Self::Object(_) => "an object",
        }
    }
}

/// `None` if the text does not begin with an object.
pub(crate) fn members(text: &str) -> Option<Vec<(Cow<'_, str>, &str)>> {
    let mut all = Vec::new();
    Cursor::new(text).members(|key, cursor| cursor.value().map(|value| all.push((key, value)))).ok()?;
    Some(all)
}

pub(crate) fn elements(text: &str) -> Option<Vec<&str>> {
    let mut all = Vec::new();
    Cursor::new(text).elements(|cursor| cursor.value().map(|value| all.push(value))).ok()?;
    Some(all)
}

pub(crate) fn string(text: &str) -> Option<Cow<'_, str>> {
    Cursor::new(text).string().ok()
}

/// The one value that a text holds, without the spaces round it.
pub(crate) fn only_value(text: &str) -> Result<&str, String> {
    let mut cursor = Cursor::new(text);
    cursor.value().ok().filter(|_| cursor.peek().is_none()).ok_or_else(|| why_malformed(text))
}

/// What `serde_json` finds wrong with a text. Its place is left out, since it is within one value and would mislead.
pub(crate) fn why_malformed(text: &str) -> String {
    let message =
        serde_json::from_str::<serde_json::Value>(text).err().map(|error| error.to_string()).unwrap_or_default();
    format!("this is not valid JSON: {}", message.split(" at line ").next().unwrap_or_default())
}
