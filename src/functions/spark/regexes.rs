//! The functions that take a regular expression.

use super::Entry;
use super::call::Typed;
use super::java_regex::{Found, Regex, compile};
use super::kernel::{Bool, Int, Str, Strs, rows};
use crate::error::{Error, Result};

pub(super) const FUNCTIONS: &[Entry] = &[
    ("rlike|regexp|regexp_like(str, regexp)", |call| {
        rows!(call, cache, |text: Str, pattern: Str| -> Bool { cache.get(pattern, compile)?.is_match(text)? })
    }),
    ("regexp_count(str, regexp)", |call| {
        rows!(call, cache, |text: Str, pattern: Str| -> Int {
            cache.get(pattern, compile)?.matches(text).try_fold(0, |count, found| found.map(|_| count + 1))?
        })
    }),
    ("regexp_substr(str, regexp)", |call| {
        rows!(call, cache, |text: Str, pattern: Str| -> Str {
            cache
                .get(pattern, compile)?
                .find(text, 0)?
                .map(|found| &text[found.range()])
                .filter(|found| !found.is_empty())
        })
    }),
    ("regexp_instr(str, regexp[, idx])", |call| {
        rows!(call.or(2, Typed::literal(0)), cache, |text: Str, pattern: Str, _group: Int| -> Int {
            cache
                .get(pattern, compile)?
                .find(text, 0)?
                .map_or(0, |found| text[..found.range().start].encode_utf16().count() as i32 + 1)
        })
    }),
    ("regexp_extract(str, regexp[, idx])", |call| {
        rows!(call.or(2, Typed::literal(1)), cache, |text: Str, pattern: Str, number: Int| -> Str {
            cache.get(pattern, compile)?.find(text, 0)?.map_or(Ok(""), |found| group(&found, number))?
        })
    }),
    ("regexp_extract_all(str, regexp[, idx])", |call| {
        rows!(call.or(2, Typed::literal(1)), cache, |text: Str, pattern: Str, number: Int| -> Strs {
            cache
                .get(pattern, compile)?
                .matches(text)
                .map(|found| group(&found?, number))
                .collect::<Result<Vec<_>>>()?
        })
    }),
    ("regexp_replace(str, regexp, rep[, position])", |call| {
        rows!(call.or(3, Typed::literal(1)), cache, |text: Str, pattern: Str, new: Str, start: Int| -> Str {
            replace(cache.get(pattern, compile)?, text, new, start)?
        })
    }),
    ("split(str, regex[, limit])", |call| {
        rows!(call.or(2, Typed::literal(-1)), cache, |text: Str, pattern: Str, limit: Int| -> Strs {
            split(cache.get(pattern, compile)?, text, limit)?
        })
    }),
];

fn group<'t>(found: &Found<'t>, number: i32) -> Result<&'t str> {
    let missing = || Error::invalid(format!("the regular expression has no group {number}"));
    Ok(found.group(usize::try_from(number).ok().filter(|number| *number < found.groups()).ok_or_else(missing)?))
}

fn replace(regex: &Regex, text: &str, template: &str, start: i32) -> Result<String> {
    let skipped = usize::try_from(start - start.signum())
        .ok()
        .filter(|_| start > 0)
        .ok_or_else(|| Error::invalid("the position of regexp_replace starts at 1"))?;
    let Some(first) = text.char_indices().nth(skipped).map(|(byte, _)| byte).or((skipped == 0).then_some(0)) else {
        return Ok(text.to_owned());
    };
    let (mut replaced, rest, mut end) = (text[..first].to_owned(), &text[first..], 0);
    let wrong = || {
        Error::invalid(format!("in the replacement '{template}', a $ needs a group and a backslash needs a character"))
    };
    for found in regex.matches(rest) {
        let found = found?;
        replaced += &rest[end..found.range().start];
        end = found.range().end;
        let mut characters = template.chars().peekable();
        while let Some(own) = characters.next() {
            match own {
                '\\' => replaced.push(characters.next().ok_or_else(wrong)?),
                '$' if characters.next_if_eq(&'{').is_some() => {
                    let name: String = characters.by_ref().take_while(|own| *own != '}').collect();
                    replaced += found.group(regex.group_named(&name).ok_or_else(wrong)?);
                }
                '$' => {
                    // It takes as many digits as still name a group.
                    let mut number = characters.next().and_then(|digit| digit.to_digit(10)).ok_or_else(wrong)?;
                    while let Some(longer) = characters
                        .peek()
                        .and_then(|digit| Some(number * 10 + digit.to_digit(10)?))
                        .filter(|longer| (*longer as usize) < found.groups())
                    {
                        number = longer;
                        characters.next();
                    }
                    replaced += group(&found, number.cast_signed())?;
                }
                other => replaced.push(other),
            }
        }
    }
    Ok(replaced + &rest[end..])
}

/// With a positive `limit`, there are at most that many parts.
pub(super) fn split<'t>(regex: &Regex, text: &'t str, limit: i32) -> Result<Vec<&'t str>> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for found in regex.matches(text) {
        let cut = found?.range();
        if parts.len() + 1 == limit.max(0) as usize {
            break;
        }
        if cut.end > 0 && !(regex.is_empty && cut.start == text.len()) {
            parts.push(&text[start..cut.start]);
            start = cut.end;
        }
    }
    parts.push(&text[start..]);
    Ok(parts)
}
