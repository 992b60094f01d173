//! The units of intervals, and intervals as text.

use std::fmt;

use datafusion::arrow::datatypes::{DataType, Field, IntervalMonthDayNano};

use super::time::{Cursor, DAY, HOUR, MINUTE, SECOND, trimmed};
use super::types::{DAY_TIME, YEAR_MONTH};

const METADATA_KEY: &str = "spark.interval";
const NAMES: [&str; 6] = ["YEAR", "MONTH", "DAY", "HOUR", "MINUTE", "SECOND"];
/// In months, or in microseconds.
const SIZES: [i64; 6] = [12, 1, DAY, HOUR, MINUTE, SECOND];
/// What comes before each unit in `1-2` or `3 04:05:06`.
const SEPARATORS: [char; 6] = [' ', '-', ' ', ' ', ':', ':'];

/// Such as `DAY TO MINUTE`. Arrow's types have no place for them, so they travel in a field's metadata.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Units {
    pub(super) first: usize,
    pub(super) last: usize,
}

impl fmt::Display for Units {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAMES[self.first])?;
        if self.first == self.last { Ok(()) } else { write!(f, " TO {}", NAMES[self.last]) }
    }
}

impl Units {
    pub(super) const DAY: Self = Self { first: 2, last: 2 };

    pub(super) fn all_of(ty: &DataType) -> Self {
        if *ty == YEAR_MONTH { Self { first: 0, last: 1 } } else { Self { first: 2, last: 5 } }
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let one = |name: &str| {
            NAMES.iter().position(|own| own.eq_ignore_ascii_case(name)).map(|first| Self { first, last: first })
        };
        match text.split_whitespace().collect::<Vec<_>>()[..] {
            [only] => one(only),
            [first, to, last] if to.eq_ignore_ascii_case("to") => {
                one(first).zip(one(last)).filter(|(a, b)| a.precedes(*b)).map(|(a, b)| a.with(b))
            }
            _ => None,
        }
    }

    pub(super) fn of_field(field: &Field) -> Option<Self> {
        Self::parse(field.metadata().get(METADATA_KEY)?)
    }

    pub(super) fn metadata(&self) -> (String, String) {
        (METADATA_KEY.to_owned(), self.to_string())
    }

    pub(super) fn precedes(self, other: Self) -> bool {
        self.last < other.first && self.ty() == other.ty()
    }

    pub(super) fn with(self, other: Self) -> Self {
        Self { first: self.first.min(other.first), last: self.last.max(other.last) }
    }

    pub(super) fn ty(self) -> DataType {
        if self.first < 2 { YEAR_MONTH } else { DAY_TIME }
    }

    /// The size of the last unit.
    pub(super) fn step(self) -> i64 {
        SIZES[self.last]
    }

    /// Without what is smaller than the last unit, unless that is a second.
    pub(super) fn truncate(self, count: i64) -> i64 {
        if self.step() == SECOND { count } else { count - count % self.step() }
    }

    /// Reads `-1 02:03` as DAY TO MINUTE, in months or microseconds.
    pub(super) fn read(self, text: &str) -> Option<i64> {
        let (mut text, mut total) = (Cursor(trimmed(text)), 0_i128);
        let sign = text.sign().unwrap_or(1);
        for unit in self.first..=self.last {
            let count = match unit == self.first {
                true => text.number(1, 18)?,
                false => text
                    .eat(SEPARATORS[unit])
                    .then(|| text.number(1, 2))?
                    .filter(|count| count * SIZES[unit] < SIZES[unit - 1])?,
            };
            total += i128::from(count) * i128::from(SIZES[unit]);
        }
        if self.step() == SECOND && text.eat('.') {
            total += i128::from(text.fraction(9));
        }
        (total * i128::from(sign)).try_into().ok().filter(|_| text.0.is_empty())
    }

    /// Reads the value alone, or a whole literal such as `INTERVAL -'1 02' DAY TO HOUR`.
    pub(super) fn read_cast(self, text: &str) -> Option<i64> {
        let text = trimmed(text);
        let Some((_, rest)) = text.split_at_checked(8).filter(|(word, _)| word.eq_ignore_ascii_case("interval")) else {
            return self.read(text);
        };
        let [sign, value, units] = rest.split('\'').collect::<Vec<_>>()[..] else { return None };
        let count = (Self::parse(units)? == self).then(|| self.read(value))??;
        match sign.trim() {
            "-" => count.checked_neg(),
            other => ["", "+"].contains(&other).then_some(count),
        }
    }

    pub(super) fn print(self, count: i64) -> String {
        let (mut text, mut rest) = (if count < 0 { "-" } else { "" }.to_owned(), count.unsigned_abs());
        for unit in self.first..=self.last {
            text.extend((unit != self.first).then_some(SEPARATORS[unit]));
            text += &format!("{:01$}", rest / SIZES[unit] as u64, if unit > 2 { 2 } else { 1 });
            rest %= SIZES[unit] as u64;
        }
        if self.step() == SECOND && rest > 0 {
            text += format!(".{rest:06}").trim_end_matches('0');
        }
        format!("INTERVAL '{text}' {self}")
    }
}

/// Such as `1 year -2.5 seconds`.
#[derive(Debug, Default)]
pub(super) struct Parts {
    pub months: i128,
    pub days: i128,
    pub micros: i128,
    pub units: Vec<Units>,
}

impl Parts {
    pub fn read(text: &str) -> Option<Self> {
        let text = trimmed(text).to_ascii_lowercase();
        let (mut text, mut parts) = (Cursor(text.strip_prefix("interval").unwrap_or(&text)), Self::default());
        let skip_space = |text: &mut Cursor| !text.take_while(usize::MAX, |byte| byte <= b' ').is_empty();
        while !text.0.is_empty() {
            skip_space(&mut text);
            let sign = i128::from(text.sign().unwrap_or(1));
            skip_space(&mut text);
            let whole = i128::from(if text.0.starts_with('.') { 0 } else { text.number(1, 19)? });
            let fraction = text.eat('.').then(|| text.fraction(9));
            let name = skip_space(&mut text).then(|| text.take_while(usize::MAX, |byte| byte.is_ascii_alphabetic()))?;
            let (total, size, unit) = match name.strip_suffix('s').unwrap_or(name) {
                name if fraction.is_some() && name != "second" => return None,
                "week" => (&mut parts.days, 7, Units::DAY),
                "day" => (&mut parts.days, 1, Units::DAY),
                "millisecond" => (&mut parts.micros, 1000, Units::parse("second")?),
                "microsecond" => (&mut parts.micros, 1, Units::parse("second")?),
                name => Units::parse(name).map(|unit| {
                    (if unit.first < 2 { &mut parts.months } else { &mut parts.micros }, unit.step(), unit)
                })?,
            };
            *total += sign * (whole * i128::from(size) + i128::from(fraction.unwrap_or(0)));
            parts.units.push(unit);
        }
        (!parts.units.is_empty()).then_some(parts)
    }

    pub fn calendar(&self) -> Option<IntervalMonthDayNano> {
        Some(IntervalMonthDayNano::new(
            self.months.try_into().ok()?,
            self.days.try_into().ok()?,
            self.micros.checked_mul(1000)?.try_into().ok()?,
        ))
    }
}

pub(super) fn print_calendar(span: IntervalMonthDayNano) -> String {
    let (months, micros) = (i64::from(span.months), span.nanoseconds / 1000);
    let counts = [months / 12, months % 12, span.days.into(), micros / HOUR, micros % HOUR / MINUTE];
    let named =
        counts.into_iter().zip(["years", "months", "days", "hours", "minutes"]).filter(|(count, _)| *count != 0);
    let mut parts: Vec<_> = named.map(|(count, name)| format!("{count} {name}")).collect();
    if micros % MINUTE != 0 || parts.is_empty() {
        parts.push(format!("{} seconds", (micros % MINUTE) as f64 / 1e6));
    }
    parts.join(" ")
}
