//! Taking values out of JSON in strings, with no schema.

use std::borrow::Cow;

use super::Entry;
use super::json_text::{MAX_DEPTH, Tolerance, plain_text, quoted, restated};
use super::kernel::{Int, Str, Strs, rows};
use crate::table::json::{Cursor, Malformed, elements, members};

pub(super) const FUNCTIONS: &[Entry] = &[
    ("get_json_object(json_txt, path)", |call| {
        rows!(call, cache, |text: Str, path: Str| -> Str {
            let steps = cache.get(path, |path| Ok(parse_path(path)))?;
            steps.as_deref().and_then(|steps| match find(&mut Cursor::new(text), steps, false) {
                Ok(Some(Cow::Borrowed(found))) => plain_text(found),
                Ok(found) => owned_text(&found?),
                Err(Malformed) => owned_text(&find(&mut Cursor::new(&strict(text)), steps, false).ok()??),
            })
        })
    }),
    ("json field(json, name)", |call| {
        rows!(call, |text: Str, name: Str| -> Str {
            tolerantly(text, |text| {
                Some(members(text)?.into_iter().rfind(|(key, _)| key == name).and_then(|(_, value)| owned_text(value)))
            })
        })
    }),
    ("json_array_length(jsonArray)", |call| {
        rows!(call, |text: Str| -> Int { tolerantly(text, |text| Some(elements(text)?.len() as i32)) })
    }),
    ("json_object_keys(json_object)", |call| {
        rows!(call, |text: Str| -> Strs {
            tolerantly(text, |text| {
                Some(members(text)?.into_iter().map(|(key, _)| key.into_owned()).collect::<Vec<_>>())
            })
        })
    }),
];

fn strict(text: &str) -> String {
    restated(text, Tolerance::ControlCharacters)
}

fn tolerantly<T>(text: &str, read: impl Fn(&str) -> Option<T>) -> Option<T> {
    read(text).or_else(|| read(&strict(text)))
}

fn owned_text(value: &str) -> Option<Cow<'static, str>> {
    Some(plain_text(value)?.into_owned().into())
}

enum Step {
    Key(String),
    Index(usize),
    Each,
}

fn parse_path(path: &str) -> Option<Vec<Step>> {
    let (mut steps, mut rest) = (Vec::new(), path.strip_prefix('$')?);
    while !rest.is_empty() {
        let step;
        (step, rest) = match rest.strip_prefix('.') {
            Some(after) => after.split_at(after.find(['.', '[']).unwrap_or(after.len())),
            None if rest.starts_with("['") => rest[2..].split_once("']")?,
            None => {
                let (index, after) = rest.strip_prefix('[')?.split_once(']')?;
                steps.push(if index == "*" { Step::Each } else { Step::Index(index.parse().ok()?) });
                rest = after;
                continue;
            }
        };
        steps.push(Step::Key(Some(step).filter(|key| !key.is_empty())?.to_owned()));
    }
    (steps.len() < MAX_DEPTH).then_some(steps)
}

/// Passes a whole value, because text that is malformed after the wanted part gives NULL too.
fn find<'a>(cursor: &mut Cursor<'a>, steps: &[Step], is_inner: bool) -> Result<Option<Cow<'a, str>>, Malformed> {
    let (key, rest) = match steps {
        [] => return Ok(Some(cursor.value()?.into())),
        [Step::Key(key), rest @ ..] if cursor.peek() == Some(b'{') => (key, rest),
        _ => return Ok(find_in_array(cursor.value()?, steps, is_inner)),
    };
    let mut found = None;
    cursor.members(|name, cursor| match found.is_none() && name == **key && cursor.peek() != Some(b'n') {
        true => find(cursor, rest, is_inner).map(|own| found = own),
        false => cursor.value().map(drop),
    })?;
    Ok(found)
}

/// A `[*]` gives an array of what it finds, unless that is just one value and no other `[*]` is round it.
fn find_in_array<'a>(value: &'a str, steps: &[Step], is_inner: bool) -> Option<Cow<'a, str>> {
    let within = |value, rest, is_inner| find(&mut Cursor::new(value), rest, is_inner).ok()?;
    let each = |rest| Some(elements(value)?.into_iter().filter_map(|own| within(own, rest, true)).collect::<Vec<_>>());
    let array = |texts: Vec<&str>| (!texts.is_empty()).then(|| format!("[{}]", texts.join(",")).into());
    match steps {
        [] | [Step::Key(_), ..] => None,
        [Step::Index(place), rest @ ..] => {
            within(elements(value)?.get(*place)?, rest, is_inner || matches!(rest, [Step::Each, ..]))
        }
        // Two of them flatten what they find.
        [Step::Each, Step::Each, rest @ ..] => {
            let found = each(rest)?;
            let mut flat: Vec<&str> = found.iter().map(|own| &**own).collect();
            for _ in 0..MAX_DEPTH {
                flat = flat.into_iter().flat_map(|own| elements(own).unwrap_or_else(|| vec![own])).collect();
                if !flat.iter().any(|own| own.starts_with('[')) {
                    break;
                }
            }
            array(flat)
        }
        [Step::Each, rest @ ..] => match &each(rest)?[..] {
            // The one value keeps its quotes.
            [only] if !is_inner && only.starts_with('"') => Some(quoted(only).into()),
            [only] if !is_inner => Some(only.clone()),
            found => array(found.iter().map(|own| &**own).collect()),
        },
    }
}
