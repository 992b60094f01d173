//! Dates and times as people write them, and the type that holds a column of them.

use chrono::format::{Fixed, Item, Numeric, StrftimeItems};
use chrono::{DateTime, Datelike, FixedOffset, Month, NaiveDate, NaiveDateTime, NaiveTime, Timelike};
use datafusion::arrow::datatypes::DataType;

use crate::table::Primitive;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::files) enum Order {
    DayFirst,
    MonthFirst,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::files) struct Moment {
    pub local: NaiveDateTime,
    pub offset: Option<FixedOffset>,
    pub has_time: bool,
    /// Two digits, which leave the century open.
    pub has_short_year: bool,
}

/// Takes the longest start of `rest` that is made of such bytes.
fn take<'a>(rest: &mut &'a str, wanted: impl Fn(&u8) -> bool) -> &'a str {
    let taken;
    (taken, *rest) = rest.split_at(rest.bytes().take_while(wanted).count());
    taken
}

fn take_prefix(rest: &mut &str, prefix: &str) -> bool {
    let found = rest.split_at_checked(prefix.len()).filter(|(start, _)| start.eq_ignore_ascii_case(prefix));
    found.map(|(_, after)| *rest = after).is_some()
}

fn take_two_digits(rest: &mut &str) -> Option<u32> {
    let digits;
    (digits, *rest) =
        rest.split_at_checked(2).filter(|(digits, _)| digits.bytes().all(|byte| byte.is_ascii_digit()))?;
    digits.parse().ok()
}

impl Moment {
    /// `order` matters only for a date such as 03/04/2026. With points, the day is first everywhere.
    pub fn parse(text: &str, order: Order) -> Option<Self> {
        // A shortcut for what most programs write.
        if let [y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2, ref after @ ..] = *text.as_bytes()
            && [y1, y2, y3, y4, m1, m2, d1, d2].iter().all(u8::is_ascii_digit)
            && !after.first().is_some_and(u8::is_ascii_digit)
        {
            let pair = |tens: u8, ones: u8| u32::from(tens - b'0') * 10 + u32::from(ones - b'0');
            let year = (pair(y1, y2) * 100 + pair(y3, y4)).cast_signed();
            return Self::on(NaiveDate::from_ymd_opt(year, pair(m1, m2), pair(d1, d2))?, &text[10..]);
        }
        let mut rest = text;
        let is_gap = |byte: &u8| b"-/., ".contains(byte);
        let first = take(&mut rest, u8::is_ascii_alphanumeric);
        let gap = take(&mut rest, is_gap);
        let second = take(&mut rest, u8::is_ascii_alphanumeric);
        let is_even = take(&mut rest, is_gap) == gap && ["-", "/", "."].contains(&gap);
        let third = take(&mut rest, u8::is_ascii_digit);
        let is_name = |part: &str| part.starts_with(|first: char| first.is_ascii_alphabetic());
        let (year, month, day) = match (first.len(), second.len(), third.len()) {
            (_, 1..=2, 4) if is_name(first) => (third, first, second),
            (1..=2, _, 2 | 4) if is_name(second) => (third, second, first),
            _ if !is_even => return None,
            // With fewer digits, these would be version numbers.
            (4, 2, 2) => (first, second, third),
            (2, 2, 2) | (1..=2, 1..=2, 4) if gap == "." => (third, second, first),
            _ if gap == "." => return None,
            (4, 1..=3, 1..=2) => (first, second, third),
            (1..=2, 1..=2, 2 | 4) if order == Order::DayFirst => (third, second, first),
            (1..=2, 1..=2, 2 | 4) => (third, first, second),
            _ => return None,
        };
        let month = month.parse().ok().or_else(|| Some(month.parse::<Month>().ok()?.number_from_month()))?;
        let date = NaiveDate::from_ymd_opt(year.parse().ok()?, month, day.parse().ok()?)?;
        Some(Self { has_short_year: year.len() == 2, ..Self::on(date, rest)? })
    }

    /// `rest` is what follows the date.
    fn on(date: NaiveDate, rest: &str) -> Option<Self> {
        let has_time = !rest.is_empty();
        let (time, offset) = if has_time { time_of_day(rest)? } else { (NaiveTime::MIN, None) };
        Some(Self { local: date.and_time(time), offset, has_time, has_short_year: false })
    }

    /// Whether a strftime format keeps all that it reads. chrono drops a zone's name and half a time.
    pub fn is_whole_format(format: &str) -> bool {
        let Ok(items) = StrftimeItems::new(format).parse() else { return false };
        let has = |wanted: Numeric| items.iter().any(|item| matches!(item, Item::Numeric(part, _) if *part == wanted));
        let has_any =
            |wanted: &[Fixed]| items.iter().any(|item| matches!(item, Item::Fixed(part) if wanted.contains(part)));
        let has_hour = has(Numeric::Hour) || (has(Numeric::Hour12) && has_any(&[Fixed::LowerAmPm, Fixed::UpperAmPm]));
        let has_time = [Numeric::Hour, Numeric::Hour12, Numeric::Minute, Numeric::Second].into_iter().any(has);
        !has_any(&[Fixed::TimezoneName]) && (!has_time || (has_hour && has(Numeric::Minute)))
    }

    /// By a strftime format, which may have a time and an offset.
    pub fn parse_as(text: &str, format: &str) -> Option<Self> {
        // `%Y` takes 26 for the year 26.
        let moment = |local: NaiveDateTime, offset, has_time| {
            let has_short_year = (0..100).contains(&local.year()) && !text.contains(&format!("{:04}", local.year()));
            Self { local, offset, has_time, has_short_year }
        };
        if let Ok(instant) = DateTime::parse_from_str(text, format) {
            return Some(moment(instant.naive_local(), Some(*instant.offset()), true));
        }
        if let Ok(local) = NaiveDateTime::parse_from_str(text, format) {
            return Some(moment(local, None, true));
        }
        let (date, rest) = NaiveDate::parse_and_remainder(text, format).ok()?;
        let (time, offset) = if rest.is_empty() { (NaiveTime::MIN, None) } else { time_of_day(rest)? };
        Some(moment(date.and_time(time), offset, !rest.is_empty()))
    }

    /// ISO 8601, with a `T` or a space.
    pub fn parse_iso(text: &str) -> Option<Self> {
        let is_iso = matches!(text.as_bytes(), [_, _, _, _, b'-', _, _, b'-', _, _, ..]);
        is_iso.then(|| Self::parse(text, Order::DayFirst))?
    }
}

/// What follows a date, such as `T08:30:00.5Z` or `, 8:30 PM`.
fn time_of_day(mut rest: &str) -> Option<(NaiveTime, Option<FixedOffset>)> {
    let rest = &mut rest;
    if take(rest, |byte| b"Tt, ".contains(byte)).is_empty() {
        return None;
    }
    let mut hour: u32 = take(rest, u8::is_ascii_digit).parse().ok()?;
    let minute = take_prefix(rest, ":").then(|| take_two_digits(rest))??;
    let second = if take_prefix(rest, ":") { take_two_digits(rest)? } else { 0 };
    let mut nanos = 0;
    if take_prefix(rest, ".") || take_prefix(rest, ",") {
        let digits = take(rest, u8::is_ascii_digit);
        nanos = digits.parse::<u32>().ok()? * 10_u32.pow(9_usize.checked_sub(digits.len())? as u32);
    }
    *rest = rest.trim_start();
    if let Some(half) = ["am", "pm"].iter().position(|half| take_prefix(rest, half)) {
        hour = (1..=12).contains(&hour).then(|| hour % 12 + 12 * half as u32)?;
        *rest = rest.trim_start();
    }
    let mut offset = ["z", "utc", "gmt"].iter().any(|name| take_prefix(rest, name)).then_some(0);
    if let Some((_, sign)) = [("+", 1), ("-", -1)].iter().find(|(sign, _)| take_prefix(rest, sign)) {
        let hours = take_two_digits(rest)?;
        let minutes = if take_prefix(rest, ":") || !rest.is_empty() { take_two_digits(rest)? } else { 0 };
        offset = Some(sign * (hours * 3600 + minutes * 60).cast_signed());
    }
    let offset = match offset {
        Some(seconds) => Some(FixedOffset::east_opt(seconds)?),
        None => None,
    };
    rest.is_empty().then_some((NaiveTime::from_hms_nano_opt(hour, minute, second, nanos)?, offset))
}

/// What a column's moments need.
#[derive(Debug, Default)]
pub(in crate::files) struct Moments {
    has_time: bool,
    has_nanos: bool,
    /// Whether one lies outside the years that nanoseconds reach.
    has_far: bool,
    has_zoned: bool,
    has_local: bool,
    pub has_short_year: bool,
}

impl Moments {
    pub fn add(&mut self, moment: &Moment) {
        self.has_time |= moment.has_time;
        self.has_nanos |= !moment.local.nanosecond().is_multiple_of(1000);
        self.has_far |= !(1678..2262).contains(&moment.local.year());
        self.has_zoned |= moment.offset.is_some();
        self.has_local |= moment.offset.is_none();
        self.has_short_year |= moment.has_short_year;
    }

    /// Why no one type holds them all, as the rest of a sentence about the value that was added last.
    pub fn conflict(&self) -> Option<&'static str> {
        if self.has_zoned && self.has_local {
            Some("differs from the values above it in having a time zone or none")
        } else {
            (self.has_nanos && self.has_far)
                .then_some("shares it with times in nanoseconds, which reach only from 1678 to 2261")
        }
    }

    pub fn data_type(&self, zone: &str) -> DataType {
        match self.has_time {
            true => Primitive::Timestamp { nanos: self.has_nanos, zoned: self.has_zoned }.to_arrow(zone),
            false => DataType::Date32,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_spellings_give_one_moment() {
        let read = |text| {
            let moment = Moment::parse(text, Order::MonthFirst)?;
            Some((moment.local - moment.offset.unwrap_or(FixedOffset::east_opt(0)?)).to_string())
        };
        for text in ["2026-03-04", "2026/3/4", "4.3.2026", "3/4/2026", "4 Mar 2026", "04-MAR-2026", "March 4, 2026"] {
            assert_eq!(read(text).as_deref(), Some("2026-03-04 00:00:00"), "{text}");
        }
        for text in ["2026-03-04T00:30Z", "3/4/2026 12:30:00 AM", "2026-03-04 06:00:00+0530", "2026-03-03 19:30 -05"] {
            assert_eq!(read(text).as_deref(), Some("2026-03-04 00:30:00"), "{text}");
        }
        for text in
            ["2026-02-30", "1.2.10", "2026-03-04 25:00", "2026-03-04 8:30 CET", "2026-03-04x", "é-é-é", "2026-03"]
        {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
