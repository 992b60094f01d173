//! Java's regular expressions, as far as the `regex` crate can give the same matches. The rest is refused.

use regex::{Captures, Regex};

use super::Entry;
use super::call::Typed;
use super::kernel::{Bool, Int, Str, Strs, rows};
use crate::error::{Error, Result};

pub(super) const FUNCTIONS: &[Entry] = &[
    ("rlike|regexp|regexp_like(str, regexp)", |call| {
        rows!(call, cache, |text: Str, pattern: Str| -> Bool { cache.get(pattern, compile)?.is_match(text) })
    }),
    ("regexp_count(str, regexp)", |call| {
        rows!(call, cache, |text: Str, pattern: Str| -> Int {
            matches(cache.get(pattern, compile)?, text).count() as i32
        })
    }),
    ("regexp_substr(str, regexp)", |call| {
        rows!(call, cache, |text: Str, pattern: Str| -> Str {
            cache.get(pattern, compile)?.find(text).map(|found| found.as_str()).filter(|found| !found.is_empty())
        })
    }),
    ("regexp_instr(str, regexp[, idx])", |call| {
        rows!(call.or(2, Typed::literal(0)), cache, |text: Str, pattern: Str, _group: Int| -> Int {
            cache
                .get(pattern, compile)?
                .find(text)
                .map_or(0, |found| text[..found.start()].encode_utf16().count() as i32 + 1)
        })
    }),
    ("regexp_extract(str, regexp[, idx])", |call| {
        rows!(call.or(2, Typed::literal(1)), cache, |text: Str, pattern: Str, number: Int| -> Str {
            cache.get(pattern, compile)?.captures(text).map_or(Ok(""), |found| group(&found, number))?
        })
    }),
    ("regexp_extract_all(str, regexp[, idx])", |call| {
        rows!(call.or(2, Typed::literal(1)), cache, |text: Str, pattern: Str, number: Int| -> Strs {
            matches(cache.get(pattern, compile)?, text)
                .map(|found| group(&found, number))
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
            split(cache.get(pattern, compile)?, text, limit)
        })
    }),
];

/// In Java these classes have only ASCII.
const CLASSES: [(char, &str); 4] = [('d', "0-9"), ('w', "0-9A-Za-z_"), ('s', r"\x20\t\n\x0B\f\r"), ('h', r"\t\p{Zs}")];
const POSIX_CLASSES: [&str; 12] =
    ["Alpha", "Alnum", "ASCII", "Blank", "Cntrl", "Digit", "Graph", "Lower", "Print", "Punct", "Space", "Upper"];

pub(super) fn compile(pattern: &str) -> Result<Regex> {
    let refused = |what: &str| {
        Error::unsupported(format!("the regular expression '{pattern}' has {what}, which is not supported"))
    };
    let (mut restated, mut rest, mut open_classes) = (String::new(), pattern, 0_usize);
    let flags = pattern.split("(?").skip(1).flat_map(|group| group.chars().take_while(char::is_ascii_alphabetic));
    let dot_takes_all = flags.clone().any(|flag| flag == 's');
    if flags.clone().any(|flag| ['U', 'd'].contains(&flag)) {
        return Err(refused("the flag U or d"));
    }
    while let Some(own) = rest.chars().next() {
        rest = &rest[own.len_utf8()..];
        match own {
            '\\' => {
                let next = rest
                    .chars()
                    .next()
                    .ok_or_else(|| Error::invalid(format!("the regular expression '{pattern}' ends in a backslash")))?;
                rest = &rest[next.len_utf8()..];
                let negation = if next.is_ascii_uppercase() { "^" } else { "" };
                let posix =
                    POSIX_CLASSES.iter().find_map(|name| Some((name, rest.strip_prefix(&format!("{{{name}}}"))?)));
                restated += &match (next, posix) {
                    _ if let Some((_, members)) =
                        CLASSES.iter().find(|(letter, _)| *letter == next.to_ascii_lowercase()) =>
                    {
                        format!("[{negation}{members}]")
                    }
                    ('p' | 'P', Some((name, after))) => {
                        rest = after;
                        format!("[[:{negation}{}:]]", name.to_lowercase())
                    }
                    ('Q', _) => {
                        let quoted;
                        (quoted, rest) = rest.split_once("\\E").unwrap_or((rest, ""));
                        regex::escape(quoted)
                    }
                    ('b' | 'B', _) => format!(r"(?-u:\{next})"),
                    ('0'..='9' | 'k', _) => return Err(refused("a back reference or an octal escape")),
                    ('v' | 'V' | 'R' | 'X' | 'G' | 'Z' | 'c' | 'e', _) => return Err(refused(&format!("\\{next}"))),
                    _ if next.is_ascii_alphabetic() => format!("\\{next}"),
                    _ => format!("\\x{{{:x}}}", u32::from(next)),
                };
                continue;
            }
            '[' if open_classes > 0 && rest.starts_with(':') => {
                restated += r"[\";
                open_classes += 1;
                continue;
            }
            '[' => open_classes += 1,
            ']' => open_classes = open_classes.saturating_sub(1),
            '~' | '-' if open_classes > 0 && rest.starts_with(own) => restated.push('\\'),
            _ if open_classes > 0 => {}
            '(' if ["?=", "?!", "?<=", "?<!", "?>"].iter().any(|start| rest.starts_with(start)) => {
                return Err(refused("a look-around or an atomic group"));
            }
            '*' | '+' | '?' | '}'
                if rest.starts_with('+')
                    && !(own == '}' && !restated.ends_with(|last: char| last.is_ascii_digit() || last == ',')) =>
            {
                return Err(refused("a possessive quantifier"));
            }
            '.' if !dot_takes_all => {
                restated += r"[^\n\r\x{85}\x{2028}\x{2029}]";
                continue;
            }
            _ => {}
        }
        restated.push(own);
    }
    Regex::new(&restated).map_err(|_| Error::invalid(format!("'{pattern}' is not a regular expression")))
}

/// Unlike the crate, Java also finds an empty match straight after another match.
fn matches<'t>(regex: &Regex, text: &'t str) -> impl Iterator<Item = Captures<'t>> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let found = (start <= text.len()).then(|| regex.captures_at(text, start))??;
        let whole = found.get_match();
        start = whole.end()
            + if whole.is_empty() { text[whole.end()..].chars().next().map_or(1, char::len_utf8) } else { 0 };
        Some(found)
    })
}

fn group<'t>(found: &Captures<'t>, number: i32) -> Result<&'t str> {
    let missing = || Error::invalid(format!("the regular expression has no group {number}"));
    let number = usize::try_from(number).ok().filter(|number| *number < found.len()).ok_or_else(missing)?;
    Ok(found.get(number).map_or("", |part| part.as_str()))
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
    for found in matches(regex, rest) {
        replaced += &rest[end..found.get_match().start()];
        end = found.get_match().end();
        let mut characters = template.chars().peekable();
        while let Some(own) = characters.next() {
            match own {
                '\\' => replaced.push(characters.next().ok_or_else(wrong)?),
                '$' if characters.next_if_eq(&'{').is_some() => {
                    let name: String = characters.by_ref().take_while(|own| *own != '}').collect();
                    regex.capture_names().flatten().find(|known| *known == name).ok_or_else(wrong)?;
                    replaced += found.name(&name).map_or("", |part| part.as_str());
                }
                '$' => {
                    // It takes as many digits as still name a group.
                    let mut number = characters.next().and_then(|digit| digit.to_digit(10)).ok_or_else(wrong)?;
                    while let Some(longer) = characters
                        .peek()
                        .and_then(|digit| Some(number * 10 + digit.to_digit(10)?))
                        .filter(|longer| (*longer as usize) < found.len())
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
pub(super) fn split<'t>(regex: &Regex, text: &'t str, limit: i32) -> Vec<&'t str> {
    let is_between_characters = regex.as_str().is_empty();
    let cuts = matches(regex, text)
        .map(|found| found.get_match().range())
        .filter(|cut| cut.end > 0 && !(is_between_characters && cut.start == text.len()));
    let (mut parts, mut start) = (Vec::new(), 0);
    for cut in cuts.take(if limit > 0 { limit as usize - 1 } else { usize::MAX }) {
        parts.push(&text[start..cut.start]);
        start = cut.end;
    }
    parts.push(&text[start..]);
    parts
}
