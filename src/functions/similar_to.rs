//! The patterns of SIMILAR TO.

use std::sync::Arc;

use datafusion::arrow::array::StringArray;

use super::{Function, texts};
use crate::error::{Error, Result};

/// Takes a pattern and its escape character.
pub(crate) const SIMILAR_TO_REGEX: &str = "similar_to_escape";

pub(super) fn functions() -> Vec<Function> {
    vec![Function::new(SIMILAR_TO_REGEX, &[2], |arguments| {
        let (patterns, escapes) = (texts(&arguments[0])?, texts(&arguments[1])?);
        let translate = |(pattern, escape): (Option<&str>, Option<&str>)| {
            pattern.zip(escape).map(|(pattern, escape)| regex(pattern, escape.chars().next())).transpose()
        };
        Ok(Arc::new(patterns.iter().zip(&escapes).map(translate).collect::<Result<StringArray>>()?))
    })]
}

/// A pattern of SIMILAR TO is a regular expression for the whole text, with LIKE's `%` and `_` and a plain dot.
fn regex(pattern: &str, escape: Option<char>) -> Result<String> {
    let (mut regex, mut characters, mut open_classes) = ("(?s)^(?:".to_owned(), pattern.chars(), 0_usize);
    let mut open_groups = 0_usize;
    let as_text = |character: char| format!("\\x{{{:x}}}", u32::from(character));
    while let Some(character) = characters.next() {
        match character {
            _ if Some(character) == escape => {
                let dangling = || Error::invalid(format!("the pattern '{pattern}' ends with its escape character"));
                regex += &as_text(characters.next().ok_or_else(dangling)?);
            }
            '[' if open_classes > 0 && !characters.as_str().starts_with(':') => regex += &as_text(character),
            '(' | ')' if open_classes == 0 => {
                let unopened =
                    || Error::invalid(format!("the pattern '{pattern}' closes a bracket that it has not opened"));
                open_groups =
                    if character == '(' { open_groups + 1 } else { open_groups.checked_sub(1).ok_or_else(unopened)? };
                regex.push(character);
            }
            '[' | ']' => {
                open_classes = if character == '[' { open_classes + 1 } else { open_classes.saturating_sub(1) };
                regex.push(character);
            }
            '^' if open_classes > 0 => regex.push(character),
            '%' if open_classes == 0 => regex += ".*",
            '_' if open_classes == 0 => regex.push('.'),
            '.' | '^' | '$' | '\\' | '&' | '~' => regex += &as_text(character),
            other => regex.push(other),
        }
    }
    if open_groups + open_classes > 0 {
        return Err(Error::invalid(format!("the pattern '{pattern}' leaves a bracket open")));
    }
    Ok(regex + ")$")
}
