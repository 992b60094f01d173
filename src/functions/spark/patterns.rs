//! Java's patterns for dates and times, such as `yyyy-MM-dd HH:mm`.

use chrono::{Datelike, NaiveDate, NaiveDateTime, Timelike};

use super::time::{Cursor, Zone};
use crate::error::{Error, ErrorClass, Result};

pub(super) const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub(super) const WEEKDAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
const QUARTERS: [&str; 4] = ["1st", "2nd", "3rd", "4th"];
/// Each letter, and how often it may come in a row.
const LETTERS: [(&str, usize); 5] = [("aF", 1), ("dHhKkmsV", 2), ("D", 3), ("GMLEQqOz", 4), ("XxZ", 5)];
const MAX_SECTIONS: usize = 16;

#[derive(Debug)]
enum Part {
    Text(String),
    Letter(char, usize),
    /// `[...]`.
    Optional(Vec<Part>),
}

#[derive(Debug)]
pub(super) struct Pattern {
    text: String,
    parts: Vec<Part>,
}

/// What a text has said, by the letter that stands for it.
#[derive(Debug, Clone, Default)]
struct Parsed {
    numbers: Vec<(char, i64)>,
    zone: Option<Zone>,
}

impl Pattern {
    pub fn compile(text: &str) -> Result<Self> {
        // It is not the fault of a value, so the `try_` functions fail on it too.
        let wrong =
            |what: String| Error::unsupported(format!("the pattern '{text}' has {what}, which Spark does not take"));
        let (mut open, mut parts, mut characters) = (Vec::new(), Vec::new(), text.chars().peekable());
        while let Some(own) = characters.next() {
            match own {
                '\'' if characters.next_if_eq(&'\'').is_some() => parts.push(Part::Text("'".to_owned())),
                '\'' => loop {
                    match characters.next().ok_or_else(|| wrong("an open quote".to_owned()))? {
                        '\'' if characters.next_if_eq(&'\'').is_none() => break,
                        other => parts.push(Part::Text(other.into())),
                    }
                },
                '[' if open.len() < MAX_SECTIONS => open.push(std::mem::take(&mut parts)),
                ']' if let Some(outer) = open.pop() => {
                    let section = std::mem::replace(&mut parts, outer);
                    parts.push(Part::Optional(section));
                }
                '[' | ']' | '{' | '}' | '#' => return Err(wrong(format!("a stray {own}"))),
                _ if own.is_ascii_alphabetic() => {
                    let count = 1 + std::iter::from_fn(|| characters.next_if_eq(&own)).count();
                    let most = LETTERS
                        .iter()
                        .chain(&[("y", 6), ("S", 9)])
                        .find(|(letters, _)| letters.contains(own))
                        .map_or(0, |(_, most)| *most);
                    if count > most {
                        return Err(wrong(own.to_string().repeat(count)));
                    }
                    parts.push(Part::Letter(own, count));
                }
                other => parts.push(Part::Text(other.into())),
            }
        }
        let parts = open
            .into_iter()
            .rev()
            .fold(parts, |section, outer| outer.into_iter().chain([Part::Optional(section)]).collect());
        Ok(Self { text: text.to_owned(), parts })
    }

    pub fn format(&self, instant: i64, zone: &Zone) -> Result<String> {
        let (clock, mut text) = (zone.clock(instant)?, String::with_capacity(self.text.len() + 8));
        let offset = (clock.and_utc().timestamp_micros() - instant) / 1_000_000;
        format_parts(&self.parts, &(clock, offset, zone), &mut text)?;
        Ok(text)
    }

    /// A clock time, and the zone if the text has one.
    pub fn parse(&self, text: &str) -> Result<(NaiveDateTime, Option<Zone>)> {
        if self.parts.iter().any(|part| matches!(part, Part::Letter('E' | 'F' | 'q' | 'Q' | 'O', _))) {
            return Err(Error::unsupported(format!(
                "the pattern '{}' has E, F, O or Q, which cannot be parsed",
                self.text
            )));
        }
        let (mut rest, mut parsed) = (Cursor(text), Parsed::default());
        let has_era = self.parts.iter().any(|part| matches!(part, Part::Letter('G', _)));
        let clock = parse_parts(&self.parts, &mut rest, &mut parsed)
            .filter(|()| rest.0.is_empty())
            .and_then(|()| parsed.clock(has_era));
        let wrong = || {
            Error::of(ErrorClass::CannotParseTimestamp, format!("'{text}' does not fit the pattern '{}'", self.text))
        };
        Ok((clock.ok_or_else(wrong)?, parsed.zone))
    }
}

fn format_parts(parts: &[Part], time: &(NaiveDateTime, i64, &Zone), out: &mut String) -> Result<()> {
    let &(clock, offset, zone) = time;
    let name = |name: &'static str, count| if count < 4 { &name[..3] } else { name };
    for part in parts {
        let (letter, count) = match part {
            Part::Letter(letter, count) => (*letter, *count),
            Part::Text(text) => {
                *out += text;
                continue;
            }
            Part::Optional(section) => {
                format_parts(section, time, out)?;
                continue;
            }
        };
        let has_era = || parts.iter().any(|part| matches!(part, Part::Letter('G', _)));
        let year = if letter == 'y' && clock.year() < 1 && has_era() { 1 - clock.year() } else { clock.year() };
        let number = match (letter, count) {
            ('y', 2) => year.unsigned_abs() % 100,
            ('y', _) => {
                out.extend(if year < 0 {
                    Some('-')
                } else {
                    (count > 3 && year >= 10_i32.pow(count as u32)).then_some('+')
                });
                year.unsigned_abs()
            }
            ('M' | 'L', 1 | 2) => clock.month(),
            ('Q' | 'q', 1 | 2) => clock.quarter(),
            ('d', _) => clock.day(),
            ('D', _) => clock.ordinal(),
            ('F', _) => clock.day0() % 7 + 1,
            ('H', _) => clock.hour(),
            ('h', _) => clock.hour12().1,
            ('K', _) => clock.hour() % 12,
            ('k', _) => (clock.hour() + 23) % 24 + 1,
            ('m', _) => clock.minute(),
            ('s', _) => clock.second(),
            ('S', _) => clock.nanosecond() / 10_u32.pow(9 - count as u32),
            _ => {
                *out += &match (letter, count) {
                    ('M' | 'L', _) => name(MONTHS[clock.month0() as usize], count).to_owned(),
                    ('E', _) => name(WEEKDAYS[clock.weekday() as usize], count).to_owned(),
                    ('Q' | 'q', 3) => format!("Q{}", clock.quarter()),
                    ('Q' | 'q', _) => format!("{} quarter", QUARTERS[clock.month0() as usize / 3]),
                    ('a', _) => if clock.hour() < 12 { "AM" } else { "PM" }.to_owned(),
                    ('G', 4) => if clock.year() > 0 { "Anno Domini" } else { "Before Christ" }.to_owned(),
                    ('G', _) => if clock.year() > 0 { "AD" } else { "BC" }.to_owned(),
                    ('V', 2) => zone.name.replace("+00:00", "UTC"),
                    ('X' | 'x' | 'Z' | 'O', _) => format_offset(offset, letter, count),
                    _ => {
                        return Err(Error::unsupported(format!(
                            "{letter} in a pattern is not supported for formatting"
                        )));
                    }
                };
                continue;
            }
        };
        push_digits(number, count, out);
    }
    Ok(())
}

/// With zeros in front, up to `width`. It is several times as fast as `write!`.
fn push_digits(number: u32, width: usize, out: &mut String) {
    if number > 9 || width > 1 {
        push_digits(number / 10, width.saturating_sub(1), out);
    }
    out.push(char::from(b'0' + (number % 10) as u8));
}

fn format_offset(offset: i64, letter: char, count: usize) -> String {
    let (sign, [hours, minutes, seconds]) =
        (if offset < 0 { '-' } else { '+' }, [offset / 3600, offset / 60 % 60, offset % 60].map(i64::abs));
    let rest = |separator: &str, count| if count > 0 { format!("{separator}{count:02}") } else { String::new() };
    match (letter, count) {
        ('X', _) | ('Z', 5) if offset == 0 => "Z".to_owned(),
        ('O', _) | ('Z', 4) if offset == 0 => "GMT".to_owned(),
        ('O' | 'Z', 4) => format!("GMT{sign}{hours:02}:{minutes:02}{}", rest(":", seconds)),
        ('O', _) => format!("GMT{sign}{hours}{}{}", rest(":", minutes), rest(":", seconds)),
        ('Z', 1..=3) | (_, 2) => format!("{sign}{hours:02}{minutes:02}"),
        (_, 1) => format!("{sign}{hours:02}{}", rest("", minutes)),
        (_, 3) => format!("{sign}{hours:02}:{minutes:02}"),
        (_, 4) => format!("{sign}{hours:02}{minutes:02}{}", rest("", seconds)),
        _ => format!("{sign}{hours:02}:{minutes:02}{}", rest(":", seconds)),
    }
}

fn eat_text(text: &mut Cursor, wanted: &str) -> bool {
    let (start, rest) = text.0.split_at_checked(wanted.len()).unwrap_or_default();
    let is_next = start.eq_ignore_ascii_case(wanted);
    text.0 = if is_next { rest } else { text.0 };
    is_next
}

/// The digits of a part that always has the same number of them.
fn fixed_width(part: &Part) -> Option<usize> {
    match part {
        Part::Letter('M' | 'L' | 'd' | 'H' | 'h' | 'K' | 'k' | 'm' | 's' | 'y', 2) => Some(2),
        Part::Letter('D', 3) => Some(3),
        Part::Letter('y', count @ 4..) => Some(*count),
        _ => None,
    }
}

fn parse_parts(parts: &[Part], text: &mut Cursor, parsed: &mut Parsed) -> Option<()> {
    for (place, part) in parts.iter().enumerate() {
        let (letter, count) = match part {
            Part::Letter(letter, count) => (*letter, *count),
            Part::Text(wanted) => {
                eat_text(text, wanted).then_some(())?;
                continue;
            }
            Part::Optional(section) => {
                let (mut ahead, mut more) = (*text, parsed.clone());
                if parse_parts(section, &mut ahead, &mut more).is_some() {
                    (*text, *parsed) = (ahead, more);
                }
                continue;
            }
        };
        let mut one_of = |names: &mut dyn Iterator<Item = &str>| {
            (0..).zip(names).find(|(_, name)| eat_text(text, name)).map(|(number, _)| number)
        };
        let number = match (letter, count) {
            ('M' | 'L', 3..) => 1 + one_of(&mut MONTHS.iter().map(|name| if count == 3 { &name[..3] } else { name }))?,
            ('a', _) => one_of(&mut ["AM", "PM"].into_iter())?,
            ('G', _) => {
                one_of(&mut if count == 4 { ["Before Christ", "Anno Domini"] } else { ["BC", "AD"] }.into_iter())?
            }
            ('S', _) => text.0.starts_with(|next: char| next.is_ascii_digit()).then(|| text.fraction(count))?,
            ('y', 2) => 2000 + text.number(2, 2)?,
            ('X' | 'x' | 'Z' | 'z' | 'V', _) => {
                let is_offset = !"zV".contains(letter);
                let name = text.take_while(usize::MAX, |byte| {
                    byte.is_ascii_digit()
                        || b"+-:Z".contains(&byte)
                        || (!is_offset && (byte.is_ascii_alphabetic() || b"/_".contains(&byte)))
                });
                let has_colon = (letter != 'Z' && count == 3) || count == 5;
                parsed.zone = Some(
                    Zone::named(name).ok().filter(|_| !is_offset || name == "Z" || name.contains(':') == has_colon)?,
                );
                continue;
            }
            _ => {
                let sign = if letter == 'y' { text.sign() } else { None };
                // A number of any length leaves its last digits to the fixed ones that follow it.
                let following: usize = parts[place + 1..].iter().map_while(fixed_width).sum();
                let available =
                    Cursor(text.0).take_while(usize::MAX, |byte| byte.is_ascii_digit()).len().saturating_sub(following);
                sign.unwrap_or(1)
                    * text.number(
                        count,
                        fixed_width(part).filter(|_| sign.is_none()).unwrap_or(available.clamp(count, 18)),
                    )?
            }
        };
        parsed.numbers.push((if letter == 'L' { 'M' } else { letter }, number));
    }
    Some(())
}

impl Parsed {
    fn get(&self, letter: char) -> Option<i64> {
        self.numbers.iter().find(|(own, _)| *own == letter).map(|(_, number)| *number)
    }

    /// `None` if a field is out of its range, or two of them disagree.
    fn clock(&self, has_era: bool) -> Option<NaiveDateTime> {
        let ranges = [
            ('M', 1, 12),
            ('d', 1, 31),
            ('D', 1, 366),
            ('H', 0, 23),
            ('h', 1, 12),
            ('K', 0, 11),
            ('k', 1, 24),
            ('m', 0, 59),
            ('s', 0, 59),
        ];
        let is_within = ranges
            .iter()
            .all(|(letter, low, high)| self.get(*letter).is_none_or(|number| (*low..=*high).contains(&number)));
        if !is_within || self.numbers.iter().any(|(letter, number)| self.get(*letter) != Some(*number)) {
            return None;
        }
        let field = |letter, default| self.get(letter).unwrap_or(default) as u32;
        let year = i32::try_from(self.get('y').unwrap_or(1970)).ok()?;
        let year = if has_era && self.get('G') == Some(0) { 1 - year } else { year };
        let agrees = |date: &NaiveDate| {
            field('M', date.month().into()) == date.month() && field('d', date.day().into()) == date.day()
        };
        let date = match self.get('D') {
            Some(day) => NaiveDate::from_yo_opt(year, day as u32).filter(agrees)?,
            None => NaiveDate::from_ymd_opt(year, field('M', 1), field('d', 1))?,
        };
        let of_half_day = self.get('h').or(self.get('K')).unwrap_or(0) % 12 + self.get('a').unwrap_or(0) * 12;
        let hour = self.get('H').or(self.get('k')).unwrap_or(of_half_day) % 24;
        let date = self.get('a').is_none_or(|half| hour / 12 == half).then_some(date)?;
        date.and_hms_micro_opt(hour as u32, field('m', 0), field('s', 0), field('S', 0))
    }
}
