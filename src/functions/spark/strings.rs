//! Functions of strings. Positions count characters from 1.

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::Expr;

use super::Entry;
use super::arrays::concat_arrays;
use super::call::{Call, Typed};
use super::kernel::{Bin, Bool, Column, Int, Long, Str, each_row, rows};
use super::lists::{Lists, check_count};
use super::time::fitting;
use super::types::{STRING, element_of, list_of};
use crate::error::{Error, ErrorClass, Result};

pub(super) const FUNCTIONS: &[Entry] = &[
    ("length|len|char_length|character_length(expr)", |call| match call.ty(0).is_binary() {
        true => call.apply("octet_length", [call.arg(0)]),
        false => rows!(call, |text: Str| -> Int { text.chars().count() as i32 }),
    }),
    ("octet_length(expr)", |call| rows!(as_bytes(&call)?, |bytes: Bin| -> Int { bytes.len() as i32 })),
    ("bit_length(expr)", |call| rows!(as_bytes(&call)?, |bytes: Bin| -> Int { fitting::<i32, _>(bytes.len() * 8)? })),
    ("lower|lcase(str)", |call| rows!(call, |text: Str| -> Str { text.to_lowercase() })),
    ("upper|ucase(str)", |call| rows!(call, |text: Str| -> Str { text.to_uppercase() })),
    ("initcap(str)", |call| {
        rows!(call, |text: Str| -> Str {
            text.to_lowercase().split(' ').map(capitalized).collect::<Vec<_>>().join(" ")
        })
    }),
    ("ascii(str)", |call| rows!(call, |text: Str| -> Int { text.chars().next().map_or(0, |first| first as i32) })),
    ("chr|char(expr)", |call| {
        rows!(call, |code: Long| -> Str { if code < 0 { String::new() } else { char::from(code as u8).to_string() } })
    }),
    ("concat([expr, ...])", concat),
    ("concat_ws(sep[, ...])", concat_ws),
    ("substr|substring(str, pos[, len])", |call| {
        match (call.ty(0).is_binary(), call.or(2, Typed::literal(i32::MAX))) {
            (true, call) => rows!(call, |bytes: Bin, start: Int, length: Int| -> Bin {
                &bytes[stretch(bytes.len(), start, length)]
            }),
            (false, call) => {
                rows!(call, |text: Str, start: Int, length: Int| -> Str { substring(text, start, length) })
            }
        }
    }),
    ("left(str, len)", |call| call.apply("substr", [call.arg(0), Typed::literal(1), call.arg(1)])),
    ("right(str, len)", |call| {
        rows!(call, |text: Str, length: Int| -> Str {
            if length > 0 { substring(text, -length, i32::MAX) } else { "" }
        })
    }),
    ("substring_index(str, delim, count)", |call| {
        rows!(call, |text: Str, delimiter: Str, count: Int| -> Str { substring_index(text, delimiter, count) })
    }),
    ("overlay(input, replace, pos[, len])", |call| match (call.ty(0).is_binary(), call.or(3, Typed::literal(-1))) {
        (true, call) => rows!(call, |old: Bin, new: Bin, start: Int, length: Int| -> Bin {
            let rest = start.saturating_add(if length < 0 { new.len() as i32 } else { length });
            [&old[stretch(old.len(), 1, start.saturating_sub(1))], new, &old[stretch(old.len(), rest, i32::MAX)]]
                .concat()
        }),
        (false, call) => rows!(call, |old: Str, new: Str, start: Int, length: Int| -> Str {
            let rest = start.saturating_add(if length < 0 { new.chars().count() as i32 } else { length });
            [substring(old, 1, start.saturating_sub(1)), new, substring(old, rest, i32::MAX)].concat()
        }),
    }),
    ("trim(trim_str[, str])", |call| trim(call, true, true)),
    ("ltrim(trim_str[, str])", |call| trim(call, true, false)),
    ("rtrim(trim_str[, str])", |call| trim(call, false, true)),
    ("btrim(str[, trim_str])", |call| trim(call.with(call.args.iter().rev().cloned().collect()), true, true)),
    ("lpad(str, len[, pad])", |call| pad(call, true)),
    ("rpad(str, len[, pad])", |call| pad(call, false)),
    ("repeat(str, n)", |call| rows!(call, |text: Str, count: Int| -> Str { repeated(text, count)? })),
    ("space(n)", |call| rows!(call, |count: Int| -> Str { repeated(" ", count)? })),
    ("replace(str, search[, replace])", |call| {
        rows!(call.or(2, Typed::text("")), |text: Str, old: Str, new: Str| -> Str {
            if old.is_empty() { text.to_owned() } else { text.replace(old, new) }
        })
    }),
    ("translate(input, from, to)", |call| {
        rows!(call, |text: Str, from: Str, to: Str| -> Str {
            let translated =
                |own: char| from.chars().position(|old| old == own).map_or(Some(own), |place| to.chars().nth(place));
            text.chars().filter_map(translated).collect::<String>()
        })
    }),
    ("instr(str, substr)", |call| rows!(call, |text: Str, part: Str| -> Int { locate(text, part, 1) })),
    ("locate|position(substr, str[, pos])", |call| {
        let mut call = call.or(2, Typed::literal(1));
        call.args[2] = call.apply("coalesce", [call.to(2, &DataType::Int32)?, Typed::literal(0)])?;
        rows!(call, |part: Str, text: Str, start: Int| -> Int { locate(text, part, start) })
    }),
    ("contains(left, right)", |call| {
        rows!(as_bytes(&call)?, |all: Bin, part: Bin| -> Bool {
            part.is_empty() || all.windows(part.len()).any(|own| own == part)
        })
    }),
    ("startswith(left, right)", |call| {
        // A scan can skip files by DataFusion's.
        if call.args.iter().all(|own| own.ty.is_string()) {
            return call.context.stock("starts_with", call.args.clone(), DataType::Boolean);
        }
        rows!(as_bytes(&call)?, |all: Bin, part: Bin| -> Bool { all.starts_with(part) })
    }),
    ("endswith(left, right)", |call| rows!(as_bytes(&call)?, |all: Bin, part: Bin| -> Bool { all.ends_with(part) })),
    ("split_part(str, delimiter, part_num)", |call| {
        rows!(call, |text: Str, delimiter: Str, number: Int| -> Str {
            let parts: Vec<_> = if delimiter.is_empty() { vec![text] } else { text.split(delimiter).collect() };
            super::arrays::place_of(number, parts.len())?.map_or("", |place| parts[place])
        })
    }),
    ("find_in_set(str, str_array)", |call| {
        rows!(call, |wanted: Str, set: Str| -> Int {
            set.split(',').position(|own| own == wanted).map_or(0, |place| place as i32 + 1)
        })
    }),
    ("elt(n, input[, ...])", |call| {
        let ty = if call.args[1..].iter().all(|one| one.ty.is_binary()) { DataType::Binary } else { STRING };
        let choices = call.context.apply("array", call.with(call.args[1..].to_vec()).all_to(&ty)?)?;
        call.apply("value at", [choices, call.apply("-", [call.to(0, &DataType::Int32)?, Typed::literal(1)])?])
    }),
    ("reverse(expr)", |call| match element_of(call.ty(0)) {
        Some(_) => super::arrays::reverse(&call),
        None => rows!(call, |text: Str| -> Str { text.chars().rev().collect::<String>() }),
    }),
    ("levenshtein(str1, str2[, threshold])", |call| {
        rows!(call.or(2, Typed::literal(i32::MAX)), |left: Str, right: Str, most: Int| -> Int {
            Some(strsim::levenshtein(left, right) as i32).filter(|distance| *distance <= most).unwrap_or(-1)
        })
    }),
    ("soundex(str)", |call| rows!(call, |text: Str| -> Str { soundex(text) })),
    ("quote(str)", |call| rows!(call, |text: Str| -> Str { format!("'{}'", text.replace('\'', "\\'")) })),
    ("luhn_check(str)", |call| rows!(call, |text: Str| -> Bool { has_luhn_digit(text) })),
    ("mask(str[, upperChar, lowerChar, digitChar, otherChar])", mask),
    ("sentences(str[, lang, country])", |call| {
        Ok(call.kernel(vec![call.to(0, &STRING)?], list_of(list_of(STRING)), |args| {
            use datafusion::arrow::array::{ListBuilder, StringViewBuilder};
            use unicode_segmentation::UnicodeSegmentation;
            let (texts, mut lists) =
                (args.column::<Str>(0)?, ListBuilder::new(ListBuilder::new(StringViewBuilder::new())));
            for row in 0..args.rows {
                lists.append_option(
                    texts.get(row).map(|text| text.unicode_sentences().map(|own| Some(own.unicode_words().map(Some)))),
                );
            }
            Ok(std::sync::Arc::new(lists.finish()))
        }))
    }),
    ("like(str, pattern[, escape])", |call| like(call, false)),
    ("ilike(str, pattern[, escape])", |call| like(call, true)),
];

/// Each argument that is no binary as the bytes of its text.
pub(super) fn as_bytes<'a>(call: &Call<'a>) -> Result<Call<'a>> {
    let bytes = |place| call.to(place, if call.ty(place).is_binary() { &DataType::Binary } else { &STRING });
    Ok(call.with((0..call.args.len()).map(bytes).collect::<Result<_>>()?))
}

fn capitalized(word: &str) -> String {
    word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)).collect()
}

fn repeated(text: &str, count: i32) -> Result<String> {
    let count = count.max(0) as usize;
    check_count(count * text.len()).map(|_| text.repeat(count))
}

/// The places that `substr` takes of `count` characters. A negative start counts from the end, and 0 is 1.
fn stretch(count: usize, start: i32, length: i32) -> std::ops::Range<usize> {
    let first = i64::from(start) + if start < 0 { count as i64 } else { -i64::from(start > 0) };
    let [first, end] = [first, first + i64::from(length)].map(|place| place.clamp(0, count as i64) as usize);
    first..end.max(first)
}

fn substring(text: &str, start: i32, length: i32) -> &str {
    if text.is_ascii() {
        return &text[stretch(text.len(), start, length)];
    }
    let places = stretch(text.chars().count(), start, length);
    let byte = |place| text.char_indices().nth(place).map_or(text.len(), |(byte, _)| byte);
    &text[byte(places.start)..byte(places.end)]
}

/// Two delimiters may overlap.
fn substring_index<'t>(text: &'t str, delimiter: &str, count: i32) -> &'t str {
    let mut starts = text.char_indices().map(|(byte, _)| byte).filter(|byte| text[*byte..].starts_with(delimiter));
    match (count.unsigned_abs() as usize).checked_sub(1).filter(|_| !delimiter.is_empty()) {
        None => "",
        Some(skipped) if count > 0 => starts.nth(skipped).map_or(text, |end| &text[..end]),
        Some(skipped) => starts.nth_back(skipped).map_or(text, |start| &text[start + delimiter.len()..]),
    }
}

fn locate(text: &str, part: &str, start: i32) -> i32 {
    match start {
        ..1 => 0,
        _ if part.is_empty() => 1,
        _ => {
            let rest = substring(text, start, i32::MAX);
            rest.find(part).map_or(0, |byte| start + rest[..byte].chars().count() as i32)
        }
    }
}

fn trim(mut call: Call, at_start: bool, at_end: bool) -> Result<Typed> {
    if call.args.len() == 1 {
        call.args.insert(0, Typed::text(" "));
    }
    call.args = as_bytes(&call)?.args.into_iter().map(|one| call.context.cast(one, &STRING)).collect::<Result<_>>()?;
    rows!(call, |trimmed: Str, text: Str| -> Str {
        let text = if at_start { text.trim_start_matches(|own| trimmed.contains(own)) } else { text };
        if at_end { text.trim_end_matches(|own| trimmed.contains(own)) } else { text }
    })
}

fn padded<T: Clone>(own: &[T], length: i32, pad: &[T], at_start: bool) -> Result<Vec<T>> {
    let length = check_count(length.max(0) as usize)?;
    let (own, filling) = (&own[..length.min(own.len())], pad.iter().cycle().take(length.saturating_sub(own.len())));
    Ok(if at_start { filling.chain(own).cloned().collect() } else { own.iter().chain(filling).cloned().collect() })
}

fn pad(mut call: Call, at_start: bool) -> Result<Typed> {
    if call.ty(0).is_binary() && (call.args.len() == 2 || call.ty(2).is_binary()) {
        let call = call.or(2, Typed::literal(vec![0_u8]));
        return rows!(call, |bytes: Bin, length: Int, pad: Bin| -> Bin { padded(bytes, length, pad, at_start)? });
    }
    call = call.or(2, Typed::text(" "));
    rows!(call, |text: Str, length: Int, pad: Str| -> Str {
        let [text, pad] = [text, pad].map(|own| own.chars().collect::<Vec<_>>());
        padded(&text, length, &pad, at_start)?.into_iter().collect::<String>()
    })
}

fn concat(call: Call) -> Result<Typed> {
    if element_of(call.ty(0)).is_some() {
        return concat_arrays(&call);
    }
    let is_binary = !call.args.is_empty() && call.args.iter().all(|one| one.ty.is_binary());
    let ty = if is_binary { DataType::Binary } else { STRING };
    Ok(call.kernel(call.all_to(&ty)?, ty.clone(), move |args| {
        if is_binary {
            let parts = args.columns::<Bin>(0)?;
            return each_row::<Bin, _>(args.rows, &ty, |row| {
                Ok(parts.iter().map(|part| part.get(row)).collect::<Option<Vec<_>>>().map(|all| all.concat()))
            });
        }
        let parts = args.columns::<Str>(0)?;
        each_row::<Str, _>(args.rows, &ty, |row| Ok(parts.iter().map(|part| part.get(row)).collect::<Option<String>>()))
    }))
}

fn concat_ws(call: Call) -> Result<Typed> {
    let as_list = |place| match element_of(call.ty(place)) {
        Some(_) => call.context.cast(call.arg(place), &list_of(STRING)),
        None => call.apply("array", [call.to(place, &STRING)?]),
    };
    let args = [call.to(0, &STRING)].into_iter().chain((1..call.args.len()).map(as_list)).collect::<Result<_>>()?;
    Ok(call.kernel(args, STRING, |args| {
        let (separators, lists) =
            (args.column::<Str>(0)?, args.arrays()?[1..].iter().map(Lists::of).collect::<Result<Vec<_>>>()?);
        let texts = lists.iter().map(|list| Column::<Str>::of(list.values())).collect::<Result<Vec<_>>>()?;
        each_row::<Str, _>(args.rows, &STRING, |row| {
            let parts = lists
                .iter()
                .zip(&texts)
                .flat_map(|(list, texts)| list.places(row).filter_map(|place| texts.get(place)));
            Ok(separators.get(row).map(|separator| parts.collect::<Vec<_>>().join(separator)))
        })
    }))
}

fn soundex(text: &str) -> String {
    /// For each letter. A vowel has 0, and H and W have 7.
    const CODES: &[u8; 26] = b"01230127022455012623017202";
    let code = |byte: u8| byte.is_ascii_alphabetic().then(|| CODES[usize::from(byte.to_ascii_uppercase() - b'A')]);
    let Some((first, mut last)) = text.bytes().next().and_then(|first| Some((first, code(first)?))) else {
        return text.to_owned();
    };
    let mut sounds = vec![first.to_ascii_uppercase()];
    for next in text.bytes().skip(1).map(|byte| code(byte).unwrap_or(b'0')).filter(|next| *next != b'7') {
        sounds.extend((next != b'0' && next != last).then_some(next));
        last = next;
    }
    sounds.into_iter().chain([b'0'; 3]).take(4).map(char::from).collect()
}

fn has_luhn_digit(text: &str) -> bool {
    let weight = |(place, digit): (usize, char)| {
        digit.to_digit(10).map(|digit| digit << (place % 2)).map(|both| u64::from(both / 10 + both % 10))
    };
    !text.is_empty() && text.chars().rev().enumerate().map(weight).sum::<Option<u64>>().is_some_and(|sum| sum % 10 == 0)
}

fn mask(mut call: Call) -> Result<Typed> {
    let mut masks = [Some('X'), Some('x'), Some('n'), None];
    for place in 1..call.args.len() {
        let given = call.constant(place)?;
        masks[place - 1] = match given.try_as_str().flatten().map(|text| text.chars().collect::<Vec<_>>()).as_deref() {
            _ if given.is_null() => None,
            Some([only]) => Some(*only),
            _ => return Err(Error::of(ErrorClass::TypeMismatch, "each of the masks of mask is one character")),
        };
    }
    if !call.ty(0).is_string() && !call.ty(0).is_null() {
        return Err(call.mismatch());
    }
    rows!(call, |text: Str| -> Str {
        let kind = |own: char| {
            [own.is_uppercase(), own.is_lowercase(), own.is_numeric()].iter().position(|is| *is).unwrap_or(3)
        };
        text.chars().map(|own| masks[kind(own)].unwrap_or(own)).collect::<String>()
    })
}

fn like(call: Call, ignores_case: bool) -> Result<Typed> {
    let call = call.or(2, Typed::text("\\"));
    let pattern = rows!(call.with(call.args[1..].to_vec()), |pattern: Str, escape: Str| -> Str {
        with_backslashes(pattern, escape)?
    })?;
    let (text, pattern) = (Box::new(call.to(0, &STRING)?.expr), Box::new(pattern.expr));
    Ok(Typed::condition(Expr::Like(datafusion::logical_expr::Like::new(false, text, pattern, None, ignores_case))))
}

/// A pattern of LIKE with Arrow's escape character in place of its own.
fn with_backslashes(pattern: &str, escape: &str) -> Result<String> {
    let [escape] = escape.chars().collect::<Vec<_>>()[..] else {
        return Err(Error::invalid("ESCAPE takes one character"));
    };
    let (mut characters, mut restated) = (pattern.chars(), String::new());
    while let Some(mut own) = characters.next() {
        let is_escaped = own == escape;
        if is_escaped {
            let stray =
                || Error::invalid(format!("in the pattern '{pattern}', {escape} must come before _, % or itself"));
            own = characters.next().filter(|next| ['_', '%', escape].contains(next)).ok_or_else(stray)?;
        }
        restated.extend((own == '\\' || (is_escaped && ['_', '%'].contains(&own))).then_some('\\'));
        restated.push(own);
    }
    Ok(restated)
}
