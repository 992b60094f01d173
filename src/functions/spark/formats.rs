//! Java's `String.format` and `DecimalFormat`, for `format_string` and `format_number`.

use datafusion::arrow::datatypes::DataType;

use super::Entry;
use super::call::{Call, Typed};
use super::kernel::{Int, Str, each_row, rows};
use super::types::STRING;
use crate::error::{Error, Result};

/// Of a width or a precision.
const MAX_SIZE: usize = 10_000;

pub(super) const FUNCTIONS: &[Entry] = &[
    ("format_string|printf(strfmt[, ...])", format_string),
    ("format_number(expr, format)", |call| {
        let number = if call.ty(0).is_numeric() && !call.ty(0).is_floating() {
            call.arg(0)
        } else {
            call.to(0, &DataType::Float64)?
        };
        let (is_float, both) =
            (number.ty.is_floating(), call.with(vec![call.context.cast(number, &STRING)?, call.arg(1)]));
        match call.ty(1).is_string() {
            true => rows!(both, cache, |number: Str, pattern: Str| -> Str {
                cache.get(pattern, DecimalFormat::parse)?.format(number, is_float)
            }),
            false => rows!(both, |number: Str, places: Int| -> Str {
                usize::try_from(places)
                    .ok()
                    .map(|places| DecimalFormat::with_places(places.min(340)).format(number, is_float))
            }),
        }
    }),
];

/// A number's digits, before the point and after it.
#[derive(Clone)]
struct Digits {
    is_negative: bool,
    whole: String,
    fraction: String,
}

impl Digits {
    /// `text` is a number as a cast prints it. `None` for NaN and the infinities.
    fn of(text: &str) -> Option<Self> {
        let plain = if text.contains('E') { text.parse::<f64>().ok()?.to_string() } else { text.to_owned() };
        let (whole, fraction) =
            plain.trim_start_matches('-').split_once('.').unwrap_or((plain.trim_start_matches('-'), ""));
        let digits =
            Self { is_negative: text.starts_with('-'), whole: whole.to_owned(), fraction: fraction.to_owned() };
        whole.bytes().all(|digit| digit.is_ascii_digit()).then_some(digits)
    }

    /// With exactly so many places.
    fn rounded(self, places: usize, ties_to_even: bool) -> Self {
        let mut kept: Vec<_> =
            self.whole.bytes().chain(self.fraction.bytes().chain(std::iter::repeat(b'0')).take(places)).collect();
        let dropped = self.fraction.get(places..).unwrap_or_default().trim_end_matches('0');
        let is_tie = dropped == "5" && ties_to_even;
        if if is_tie { kept.last().is_some_and(|last| last % 2 == 1) } else { dropped >= "5" } {
            let nines = kept.iter().rev().take_while(|digit| **digit == b'9').count();
            kept.truncate(kept.len() - nines);
            match kept.last_mut() {
                Some(last) => *last += 1,
                None => kept.push(b'1'),
            }
            kept.extend(std::iter::repeat_n(b'0', nines));
        }
        let mut whole: String = kept.into_iter().map(char::from).collect();
        Self { fraction: whole.split_off(whole.len() - places), whole, ..self }
    }

    fn unsigned(&self, group: Option<usize>) -> String {
        let groups: Vec<_> = self
            .whole
            .as_bytes()
            .rchunks(group.unwrap_or(usize::MAX).max(1))
            .rev()
            .map(String::from_utf8_lossy)
            .collect();
        format!("{}{}{}", groups.join(","), if self.fraction.is_empty() { "" } else { "." }, self.fraction)
    }
}

struct DecimalFormat {
    prefix: String,
    suffix: String,
    group: Option<usize>,
    fewest_whole: usize,
    places: std::ops::RangeInclusive<usize>,
}

impl DecimalFormat {
    fn with_places(places: usize) -> Self {
        Self { prefix: String::new(), suffix: String::new(), group: Some(3), fewest_whole: 1, places: places..=places }
    }

    fn parse(pattern: &str) -> Result<Self> {
        let is_of_number = |own: char| "#0,.".contains(own);
        if pattern.is_empty() {
            return Ok(Self::with_places(0));
        }
        let (prefix, rest) = pattern.split_at(pattern.find(is_of_number).unwrap_or(pattern.len()));
        let (number, suffix) = rest.split_at(rest.find(|own| !is_of_number(own)).unwrap_or(rest.len()));
        if number.is_empty() || suffix.contains(is_of_number) || pattern.contains(['%', '‰', '¤', ';', '\'', 'E']) {
            return Err(Error::unsupported(format!(
                "the pattern '{pattern}' is not supported; it can have #, 0, commas, a point, and text round them"
            )));
        }
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let (group, places) =
            (whole.rsplit_once(',').map(|(_, last)| last.len()), fraction.matches('0').count()..=fraction.len());
        // Java reads `#.##` as if it were `0.##`.
        let fewest_whole = if number.contains('0') {
            whole.matches('0').count()
        } else {
            usize::from(!whole.is_empty() && number.contains('.'))
        };
        Ok(Self { prefix: prefix.to_owned(), suffix: suffix.to_owned(), group, fewest_whole, places })
    }

    fn format(&self, number: &str, is_float: bool) -> String {
        let Some(mut digits) = Digits::of(number) else { return number.replace("Infinity", "∞") };
        // A float's exact value decides which way it is rounded.
        if is_float && digits.fraction.len() > *self.places.end() {
            digits = number
                .parse::<f64>()
                .ok()
                .and_then(|exact| Digits::of(&format!("{exact:.*}", *self.places.end())))
                .unwrap_or(digits);
        }
        digits = digits.rounded(*self.places.end(), true);
        digits.fraction.truncate(digits.fraction.trim_end_matches('0').len().max(*self.places.start()));
        let fewest = self.fewest_whole.max(usize::from(digits.fraction.is_empty()));
        digits.whole = format!("{:0>fewest$}", digits.whole.trim_start_matches('0'));
        format!(
            "{}{}{}{}",
            if digits.is_negative { "-" } else { "" },
            self.prefix,
            digits.unsigned(self.group),
            self.suffix
        )
    }
}

fn format_string(call: Call) -> Result<Typed> {
    // Spark formats a date or a timestamp as the count that it keeps.
    if call.args.iter().any(|one| one.ty.is_temporal() || one.ty.is_nested() || one.ty.is_binary()) {
        return Err(Error::unsupported(format!(
            "{} takes strings, numbers and booleans; cast the other values",
            call.name
        )));
    }
    let types: Vec<_> = call.args.iter().map(|one| one.ty.clone()).collect();
    Ok(call.kernel(call.all_to(&STRING)?, STRING, move |args| {
        let columns = args.columns::<Str>(0)?;
        each_row::<Str, _>(args.rows, &STRING, |row| {
            let values: Vec<_> = columns.iter().zip(&types).skip(1).map(|(column, ty)| (column.get(row), ty)).collect();
            columns[0].get(row).map(|template| filled(template, &values)).transpose()
        })
    }))
}

fn filled(template: &str, values: &[(Option<&str>, &DataType)]) -> Result<String> {
    let wrong = || Error::invalid(format!("the format '{template}' does not fit its arguments"));
    let (mut text, mut rest, mut next, mut last) = (String::new(), template, 0, 0);
    while let Some((before, after)) = rest.split_once('%') {
        let (mut options, after) =
            after.split_at(after.find(|own: char| own.is_ascii_alphabetic() || own == '%').ok_or_else(wrong)?);
        let conversion = after.as_bytes()[0];
        (text, rest) = (text + before, &after[1..]);
        if let b'%' | b'n' = conversion {
            text.push(if conversion == b'%' { '%' } else { '\n' });
            continue;
        }
        if let Some((position, others)) = options.split_once('$') {
            (last, options) =
                (position.parse::<usize>().ok().and_then(|own| own.checked_sub(1)).ok_or_else(wrong)?, others);
        } else if !options.contains('<') {
            (last, next) = (next, next + 1);
        }
        let (flags, sizes) = options.split_at(options.find(|own| !"-+ 0,(<".contains(own)).unwrap_or(options.len()));
        let size = |digits: &str| digits.parse::<usize>().ok().filter(|size| *size <= MAX_SIZE).ok_or_else(wrong);
        let (width, precision) =
            sizes.split_once('.').map_or((sizes, None), |(width, precision)| (width, Some(precision)));
        let (width, precision) = (if width.is_empty() { 0 } else { size(width)? }, precision.map(size).transpose()?);
        let shown =
            converted(*values.get(last).ok_or_else(wrong)?, conversion.to_ascii_lowercase(), flags, width, precision)?
                .ok_or_else(wrong)?;
        let shown = if conversion.is_ascii_uppercase() { shown.to_uppercase() } else { shown };
        text += &if flags.contains('-') { format!("{shown:<width$}") } else { format!("{shown:>width$}") };
    }
    Ok(text + rest)
}

/// `None` if the conversion does not take a value of that type.
fn converted(
    (value, ty): (Option<&str>, &DataType),
    conversion: u8,
    flags: &str,
    width: usize,
    precision: Option<usize>,
) -> Result<Option<String>> {
    let cut = |text: &str| text.chars().take(precision.unwrap_or(usize::MAX)).collect();
    let Some(value) = value else { return Ok(Some(cut(if conversion == b'b' { "false" } else { "null" }))) };
    let bits = || {
        value
            .parse::<i64>()
            .ok()
            .map(|number| number.cast_unsigned() & (u64::MAX >> (64 - 8 * ty.primitive_width().unwrap_or(8))))
    };
    let group = flags.contains(',').then_some(3);
    let (unsigned, is_negative) = match (conversion, Digits::of(value)) {
        (b's', _) => return Ok(Some(cut(value))),
        (b'b', _) => return Ok(Some(cut(if *ty == DataType::Boolean { value } else { "true" }))),
        (b'c', _) if ty.is_integer() => return Ok(value.parse().ok().and_then(char::from_u32).map(String::from)),
        (b'x', _) if ty.is_integer() => (format!("{:x}", bits().unwrap_or_default()), false),
        (b'o', _) if ty.is_integer() => (format!("{:o}", bits().unwrap_or_default()), false),
        (b'd', Some(digits)) if ty.is_integer() => (digits.unsigned(group), digits.is_negative),
        (b'f' | b'e', None) if ty.is_floating() => return Ok(Some(value.to_owned())),
        (b'f', Some(digits)) if ty.is_floating() => {
            (digits.clone().rounded(precision.unwrap_or(6), false).unsigned(group), digits.is_negative)
        }
        (b'e', Some(digits)) if ty.is_floating() => {
            (scientific(value, precision.unwrap_or(6)).unwrap_or_default(), digits.is_negative)
        }
        (b'c' | b'x' | b'o' | b'd' | b'f' | b'e', _) => return Ok(None),
        (other, _) => return Err(Error::unsupported(format!("%{} in a format is not supported", char::from(other)))),
    };
    let (before, after) = match is_negative {
        true if flags.contains('(') => ("(", ")"),
        true => ("-", ""),
        false => (["+", " "].into_iter().find(|sign| flags.contains(sign)).unwrap_or_default(), ""),
    };
    let room = if flags.contains('0') { width.saturating_sub(before.len() + after.len()) } else { 0 };
    Ok(Some(format!("{before}{unsigned:0>room$}{after}")))
}

fn scientific(value: &str, places: usize) -> Option<String> {
    let shortest = format!("{:e}", value.parse::<f64>().ok()?.abs());
    let (mantissa, exponent) = shortest.split_once('e')?;
    let (mut digits, mut exponent) = (Digits::of(mantissa)?.rounded(places, false), exponent.parse::<i32>().ok()?);
    if digits.whole.len() > 1 {
        digits.whole.pop();
        exponent += 1;
    }
    Some(format!("{}e{exponent:+03}", digits.unsigned(None)))
}
