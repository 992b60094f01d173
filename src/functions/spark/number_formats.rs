//! The formats of `to_number` and `to_char`, such as `$99,999.00S`.

use datafusion::arrow::array::Decimal128Array;
use datafusion::arrow::datatypes::DataType;

use super::Entry;
use super::call::{Call, Typed};
use super::casts::parse_decimal;
use super::kernel::{Str, rows};
use super::types::{MAX_DIGITS, STRING, decimal, digits};
use crate::error::{Error, Result};

pub(super) const FUNCTIONS: &[Entry] = &[("to_number|try_to_number(expr, fmt)", to_number)];

#[derive(Debug, Clone, PartialEq)]
enum Part {
    /// `0`, `9` and commas.
    Digits(String),
    Point,
    Dollar,
    /// `S`.
    Sign,
    /// `MI`.
    Minus,
    /// The two ends of `PR`, which puts a negative number in angle brackets.
    Open,
    Close,
}

struct NumberFormat {
    parts: Vec<Part>,
    whole: usize,
    places: usize,
}

impl NumberFormat {
    fn parse(text: &str) -> Result<Self> {
        let wrong = || Error::unsupported(format!("'{text}' is not the format of a number"));
        let (upper, mut parts) = (text.to_uppercase().replace('G', ",").replace('D', "."), Vec::new());
        let mut rest = upper.as_str();
        while !rest.is_empty() {
            let run = rest.find(|own| !"09,".contains(own)).unwrap_or(rest.len());
            let known =
                [(".", Part::Point), ("$", Part::Dollar), ("S", Part::Sign), ("MI", Part::Minus), ("PR", Part::Close)];
            let (length, part) = match known.into_iter().find(|(symbol, _)| rest.starts_with(symbol)) {
                Some((symbol, part)) if !parts.contains(&part) => (symbol.len(), part),
                None if run > 0
                    && !rest.starts_with(',')
                    && !rest[..run].ends_with(',')
                    && !rest[..run].contains(",,") =>
                {
                    (run, Part::Digits(rest[..run].to_owned()))
                }
                _ => return Err(wrong()),
            };
            parts.push(part);
            rest = &rest[length..];
        }
        if parts.contains(&Part::Close) {
            parts.insert(0, Part::Open);
        }
        let count = |parts: &[Part]| {
            parts
                .iter()
                .map(|part| if let Part::Digits(own) = part { own.matches(['0', '9']).count() } else { 0 })
                .sum::<usize>()
        };
        let (before, after) = parts.split_at(parts.iter().position(|part| *part == Part::Point).unwrap_or(parts.len()));
        let (whole, places) = (count(before), count(after));
        if (1..=MAX_DIGITS as usize).contains(&(whole + places)) {
            Ok(Self { parts, whole, places })
        } else {
            Err(wrong())
        }
    }

    fn read(&self, text: &str) -> Option<i128> {
        let (mut rest, mut number, mut is_negative, mut is_open, mut is_past_point) =
            (text, String::from("0"), false, false, false);
        for part in &self.parts {
            rest = rest.trim_start();
            let mut eat = |symbol: char| rest.strip_prefix(symbol).map(|after| rest = after).is_some();
            match part {
                Part::Dollar => eat('$').then_some(())?,
                Part::Sign => is_negative ^= !eat('+') && eat('-'),
                Part::Minus => is_negative ^= eat('-'),
                Part::Open => is_open = eat('<'),
                Part::Close => is_negative ^= is_open && eat('>').then_some(true)?,
                Part::Point => {
                    is_past_point = true;
                    number.extend(eat('.').then_some('.'));
                }
                Part::Digits(expected) => {
                    let given;
                    (given, rest) = rest.split_at(
                        rest.find(|own: char| !own.is_ascii_digit() && own != ',' && own != ' ').unwrap_or(rest.len()),
                    );
                    let (given, expected): (Vec<_>, Vec<_>) =
                        (given.rsplit(',').map(|own| own.replace(' ', "")).collect(), expected.rsplit(',').collect());
                    let length = |place: usize| given.get(place).map_or(0, String::len);
                    let fits = |(place, wanted): (usize, &&str)| {
                        let is_exact = (wanted.starts_with('0') && !is_past_point) || place + 1 < given.len();
                        if is_exact { length(place) == wanted.len() } else { length(place) <= wanted.len() }
                    };
                    (given.len() <= expected.len() && expected.iter().enumerate().all(fits)).then_some(())?;
                    number.extend(given.into_iter().rev());
                }
            }
        }
        let value = parse_decimal(&number, self.places as i32)
            .filter(|_| rest.trim().is_empty() && text.contains(|own: char| own.is_ascii_digit()))?;
        Some(if is_negative { -value } else { value })
    }

    /// `number` is a decimal as a cast prints it. One that has too many digits is shown as `#`.
    fn print(&self, number: &str) -> String {
        let (whole, fraction) =
            number.trim_start_matches('-').split_once('.').unwrap_or((number.trim_start_matches('-'), ""));
        let (whole, fraction, is_negative) =
            (whole.trim_start_matches('0'), fraction.trim_end_matches('0'), number.starts_with('-'));
        let all = match whole.len() > self.whole || fraction.len() > self.places {
            true => "#".repeat(self.whole + self.places),
            false => format!("{whole:>0$}{fraction:0<1$}", self.whole, self.places),
        };
        let (mut digits, mut text, mut has_digits) = (all.chars(), String::new(), false);
        // A sign stays next to the digits.
        let after_digits = |text: &mut String, sign: char| text.insert(text.trim_end().len(), sign);
        let space = |text: &mut String| text.insert(text.trim_end_matches(['+', '-', '<']).len(), ' ');
        for part in &self.parts {
            match part {
                Part::Digits(pattern) => {
                    for (place, group) in pattern.split(',').enumerate() {
                        match place > 0 {
                            true if text.ends_with(|last: char| last.is_ascii_digit()) => text.push(','),
                            true => space(&mut text),
                            false => {}
                        }
                        for digit in digits.by_ref().take(group.len()) {
                            match digit {
                                ' ' if group.starts_with('0') => text.push('0'),
                                ' ' => space(&mut text),
                                other => text.push(other),
                            }
                        }
                    }
                    has_digits = true;
                }
                Part::Point => {
                    if has_digits && text.ends_with(' ') {
                        text.pop();
                        text.push('0');
                    }
                    text.push(if self.places == 0 { ' ' } else { '.' });
                }
                Part::Dollar => text.push('$'),
                Part::Sign | Part::Minus if is_negative => after_digits(&mut text, '-'),
                Part::Sign => after_digits(&mut text, '+'),
                Part::Minus => text.push(' '),
                Part::Open => text.extend(is_negative.then_some('<')),
                Part::Close if is_negative => after_digits(&mut text, '>'),
                Part::Close => text += "  ",
            }
        }
        text
    }
}

fn to_number(mut call: Call) -> Result<Typed> {
    if call.constant(1)?.is_null() {
        return call.context.cast(Typed::null(), &decimal(10, 0));
    }
    let written = call.constant_text(1)?;
    let (format, is_lenient) = (NumberFormat::parse(&written)?, call.name.starts_with("try_"));
    let ty = decimal((format.whole + format.places) as i32, format.places as i32);
    Ok(call.kernel(vec![call.to(0, &STRING)?], ty.clone(), move |args| {
        let texts = args.column::<Str>(0)?;
        let read = |text: &str| match format.read(text) {
            None if !is_lenient => Err(Error::invalid(format!(
                "'{text}' does not fit the format '{written}'; try_to_number gives NULL for it"
            ))),
            number => Ok(number),
        };
        let numbers =
            (0..args.rows).map(|row| texts.get(row).map_or(Ok(None), read)).collect::<Result<Decimal128Array>>()?;
        Ok(std::sync::Arc::new(numbers.with_data_type(ty.clone())))
    }))
}

pub(super) fn to_char(call: &Call) -> Result<Typed> {
    let exact = match (digits(call.ty(0)), call.ty(0)) {
        (Some(_), _) => call.arg(0),
        (_, DataType::Float32) => call.to(0, &decimal(14, 7))?,
        (_, ty) => call.to(0, &if ty.is_string() { decimal(38, 18) } else { decimal(30, 15) })?,
    };
    rows!(call.with(vec![exact, call.arg(1)]), cache, |number: Str, format: Str| -> Str {
        cache.get(format, NumberFormat::parse)?.print(number)
    })
}
