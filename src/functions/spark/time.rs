//! Dates, timestamps and zones, and how Spark reads them from text.

use std::sync::Arc;

use chrono::{DateTime, Datelike, Duration, FixedOffset, Months, NaiveDate, NaiveDateTime};
use datafusion::arrow::array::timezone::Tz;

use crate::error::{Error, ErrorClass, Result};
use crate::table::zone::{offset_at_clock, offset_at_instant};

pub(super) const SECOND: i64 = 1_000_000;
pub(super) const MINUTE: i64 = 60 * SECOND;
pub(super) const HOUR: i64 = 60 * MINUTE;
pub(super) const DAY: i64 = 24 * HOUR;

/// Java's short names for zones.
const SHORT_NAMES: [(&str, &str); 12] = [
    ("PST", "America/Los_Angeles"),
    ("CST", "America/Chicago"),
    ("AST", "America/Anchorage"),
    ("BET", "America/Sao_Paulo"),
    ("ECT", "Europe/Paris"),
    ("IST", "Asia/Kolkata"),
    ("CTT", "Asia/Shanghai"),
    ("JST", "Asia/Tokyo"),
    ("AET", "Australia/Sydney"),
    ("EST", "-05:00"),
    ("MST", "-07:00"),
    ("HST", "-10:00"),
];

pub(super) fn overflow() -> Error {
    Error::of(ErrorClass::ArithmeticOverflow, "arithmetic overflow: a value is out of its type's range")
}

pub(super) fn fitting<T: TryFrom<S>, S>(value: S) -> Result<T> {
    value.try_into().map_err(|_| overflow())
}

pub(super) fn date(days: i32) -> Result<NaiveDate> {
    NaiveDate::from_epoch_days(days).ok_or_else(overflow)
}

pub(super) fn days(date: NaiveDate) -> i32 {
    date.to_epoch_days()
}

pub(super) fn midnight(date: NaiveDate) -> NaiveDateTime {
    date.and_time(chrono::NaiveTime::MIN)
}

pub(super) fn plus_months(clock: NaiveDateTime, months: i64) -> Result<NaiveDateTime> {
    let count = Months::new(fitting(months.unsigned_abs())?);
    if months < 0 { clock.checked_sub_months(count) } else { clock.checked_add_months(count) }.ok_or_else(overflow)
}

pub(super) fn plus_days(clock: NaiveDateTime, days: i64) -> Result<NaiveDateTime> {
    Duration::try_days(days).and_then(|days| clock.checked_add_signed(days)).ok_or_else(overflow)
}

#[derive(Debug, Clone)]
pub(super) struct Zone {
    pub name: Arc<str>,
    rules: Rules,
}

#[derive(Debug, Clone, Copy)]
enum Rules {
    /// Seconds ahead of UTC.
    Fixed(i32),
    Region(Tz),
}

impl Zone {
    pub fn utc() -> Self {
        Self { name: "UTC".into(), rules: Rules::Fixed(0) }
    }

    pub fn named(name: &str) -> Result<Self> {
        let long = SHORT_NAMES.iter().find(|(short, _)| *short == name).map_or(name, |(_, long)| long);
        let bare = ["UTC", "GMT", "UT", "Z"].iter().find_map(|prefix| long.strip_prefix(prefix)).unwrap_or(long);
        let mut text = Cursor(bare);
        let rules = match text.offset().filter(|_| text.0.is_empty()) {
            _ if bare.is_empty() && !name.is_empty() => Some(Rules::Fixed(0)),
            Some(seconds) => Some(Rules::Fixed(seconds)),
            None => long.parse().ok().map(Rules::Region),
        };
        Ok(Self {
            name: name.into(),
            rules: rules.ok_or_else(|| Error::invalid(format!("there is no time zone '{name}'")))?,
        })
    }

    /// In seconds.
    pub fn offset(&self, instant: &NaiveDateTime) -> i32 {
        match &self.rules {
            Rules::Fixed(seconds) => *seconds,
            Rules::Region(zone) => offset_at_instant(zone, &with_known_rules(instant)),
        }
    }

    /// What the clocks show at an instant.
    pub fn clock(&self, micros: i64) -> Result<NaiveDateTime> {
        let instant = DateTime::from_timestamp_micros(micros).ok_or_else(overflow)?.naive_utc();
        FixedOffset::east_opt(self.offset(&instant))
            .and_then(|offset| instant.checked_add_offset(offset))
            .ok_or_else(overflow)
    }

    /// The instant at which the clocks show what `step` makes of their time at `micros`. If they show that twice, it is the one
    /// with the same offset as before.
    pub fn moved(&self, micros: i64, step: impl FnOnce(NaiveDateTime) -> Result<NaiveDateTime>) -> Result<i64> {
        let before = self.clock(micros)?;
        let after = step(before)?;
        let kept = (after - before).num_microseconds().and_then(|span| micros.checked_add(span));
        Ok(kept
            .filter(|kept| self.clock(*kept).is_ok_and(|clock| clock == after))
            .unwrap_or_else(|| self.instant(after)))
    }

    pub fn instant(&self, clock: NaiveDateTime) -> i64 {
        let offset = match &self.rules {
            Rules::Fixed(seconds) => *seconds,
            Rules::Region(zone) => offset_at_clock(zone, &with_known_rules(&clock)),
        };
        clock.and_utc().timestamp_micros() - i64::from(offset) * SECOND
    }
}

/// The zones' tables end in 2099, while Java's rules go on. A later year has the rules of an earlier one with the same calendar.
fn with_known_rules(time: &NaiveDateTime) -> NaiveDateTime {
    if time.year() < 2100 {
        return *time;
    }
    let is_alike = |other: &NaiveDateTime| {
        other.weekday() == time.weekday() && other.date().leap_year() == time.date().leap_year()
    };
    (2070..2099).filter_map(|year| time.with_year(year)).find(is_alike).unwrap_or(*time)
}

/// What is left of a text that is being read.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a>(pub &'a str);

impl<'a> Cursor<'a> {
    pub fn eat(&mut self, wanted: char) -> bool {
        self.0.strip_prefix(wanted).map(|rest| self.0 = rest).is_some()
    }

    pub fn take_while(&mut self, most: usize, test: impl Fn(u8) -> bool) -> &'a str {
        let (taken, rest) =
            self.0.split_at(self.0.bytes().take(most).take_while(|byte| byte.is_ascii() && test(*byte)).count());
        self.0 = rest;
        taken
    }

    pub fn number(&mut self, fewest: usize, most: usize) -> Option<i64> {
        Some(self.take_while(most, |byte| byte.is_ascii_digit())).filter(|digits| digits.len() >= fewest)?.parse().ok()
    }

    pub fn sign(&mut self) -> Option<i64> {
        if self.eat('-') { Some(-1) } else { self.eat('+').then_some(1) }
    }

    /// The digits after a point, in microseconds.
    pub fn fraction(&mut self, most: usize) -> i64 {
        let digits = self.take_while(most, |byte| byte.is_ascii_digit()).bytes().chain([b'0'; 6]);
        digits.take(6).fold(0, |micros, digit| micros * 10 + i64::from(digit - b'0'))
    }

    /// Such as `+5`, `+0530` or `-05:30:15`, in seconds.
    pub fn offset(&mut self) -> Option<i32> {
        let (sign, mut seconds) = (self.sign()?, self.number(1, 2)? * 3600);
        for unit in [60, 1] {
            let mut ahead = *self;
            let has_colon = ahead.eat(':');
            let Some(count) = ahead.number(if has_colon { 1 } else { 2 }, 2).filter(|count| *count < 60) else { break };
            (*self, seconds) = (ahead, seconds + count * unit);
        }
        (seconds <= 18 * 3600).then_some((sign * seconds) as i32)
    }

    /// A year, perhaps with a month and then a day. The flag says whether it had all three.
    fn date(&mut self) -> Option<(NaiveDate, bool)> {
        let year = self.sign().unwrap_or(1) * self.number(4, 7)?;
        let month = if self.eat('-') { Some(self.number(1, 2)?) } else { None };
        let day = if self.eat('-') { Some(self.number(1, 2)?) } else { None };
        Some((NaiveDate::from_ymd_opt(year as i32, month.unwrap_or(1) as u32, day.unwrap_or(1) as u32)?, day.is_some()))
    }
}

/// Without the spaces and control characters at its ends.
pub(super) fn trimmed(text: &str) -> &str {
    text.trim_matches(|character| character <= ' ' || character == '\u{7f}')
}

pub(super) fn parse_date(text: &str) -> Option<NaiveDate> {
    let mut text = Cursor(trimmed(text));
    let (date, is_whole) = text.date()?;
    (text.0.is_empty() || (is_whole && text.0.starts_with([' ', 'T']))).then_some(date)
}

/// A clock time, and the zone if the text has one.
pub(super) fn parse_timestamp(text: &str) -> Option<(NaiveDateTime, Option<Zone>)> {
    let mut text = Cursor(trimmed(text));
    // A time alone is one of today.
    let is_time = text.eat('T') || text.0.bytes().take(3).any(|own| own == b':');
    let (date, is_whole) = if is_time { (chrono::Utc::now().date_naive(), true) } else { text.date()? };
    if text.0.is_empty() && !is_time {
        return Some((midnight(date), None));
    }
    let hour = (is_time || (is_whole && (text.eat(' ') || text.eat('T')))).then(|| text.number(1, 2))??;
    let minute = if text.eat(':') { text.number(1, 2)? } else { 0 };
    let second = if text.eat(':') { Some(text.number(1, 2)?) } else { None };
    let micros = if second.is_some() && text.eat('.') { text.fraction(usize::MAX) } else { 0 };
    let zone = if text.0.is_empty() { None } else { Some(second.and(Zone::named(text.0.trim()).ok())?) };
    Some((date.and_hms_micro_opt(hour as u32, minute as u32, second.unwrap_or(0) as u32, micros as u32)?, zone))
}

pub(super) fn print_timestamp(clock: NaiveDateTime) -> String {
    let text = clock.format("%Y-%m-%d %H:%M:%S%.6f").to_string();
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}
