//! JSON text as Spark's parser takes it and as Spark prints it.

use std::borrow::Cow;

use super::printing::print_float;
use crate::table::json::{elements, members, string};

/// JSON that is nested deeper counts as malformed.
pub(super) const MAX_DEPTH: usize = 128;
/// What a float may be besides a number.
pub(super) const FLOAT_WORDS: [&str; 6] = ["NaN", "Infinity", "-Infinity", "+Infinity", "+INF", "-INF"];

/// What a function takes besides JSON. All of them take strings in single quotes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tolerance {
    Nothing,
    /// Line breaks and tabs inside a string.
    ControlCharacters,
    /// `NaN` and its kin without quotes.
    FloatWords,
}

/// The text as strict JSON.
pub(super) fn restated(text: &str, tolerance: Tolerance) -> String {
    let (mut restated, mut quote, mut characters) = (String::new(), None, text.chars());
    loop {
        let rest = characters.as_str();
        if quote.is_none()
            && tolerance == Tolerance::FloatWords
            && let Some((word, after)) = FLOAT_WORDS.iter().find_map(|word| Some((word, rest.strip_prefix(word)?)))
        {
            restated += &quoted(word);
            characters = after.chars();
        }
        let Some(own) = characters.next() else { return restated };
        match own {
            '\\' => match characters.next() {
                Some('\'') => restated.push('\''),
                next => restated.extend(['\\'].into_iter().chain(next)),
            },
            '"' | '\'' if quote.is_none_or(|open| open == own) => {
                quote = quote.xor(Some(own));
                restated.push('"');
            }
            '"' => restated += "\\\"",
            ..' ' if quote.is_some() && tolerance == Tolerance::ControlCharacters => {
                restated += &format!("\\u{:04x}", u32::from(own));
            }
            other => restated.push(other),
        }
    }
}

pub(super) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Without spaces, and with each fraction as Java prints a double.
pub(super) fn compact(value: &str, depth: usize) -> Option<String> {
    let depth = Some(depth + 1).filter(|depth| *depth < MAX_DEPTH)?;
    Some(match value.as_bytes().first()? {
        b'{' => {
            let all = members(value)?
                .into_iter()
                .map(|(key, value)| Some(format!("{}:{}", quoted(&key), compact(value, depth)?)));
            format!("{{{}}}", all.collect::<Option<Vec<_>>>()?.join(","))
        }
        b'[' => format!(
            "[{}]",
            elements(value)?.into_iter().map(|own| compact(own, depth)).collect::<Option<Vec<_>>>()?.join(",")
        ),
        b'"' => quoted(&string(value)?),
        b'-' | b'0'..=b'9' if value.contains(['.', 'e', 'E']) => print_float(value.parse::<f64>().ok()?),
        _ => value.to_owned(),
    })
}

/// A string without its quotes, and any other value but null as JSON.
pub(super) fn plain_text(value: &str) -> Option<Cow<'_, str>> {
    string(value).or_else(|| compact(value, 0).filter(|text| text != "null").map(Cow::Owned))
}
