//! Finds a file's delimiter and header from its first lines.

use std::collections::BTreeMap;

use super::record::{Dialect, Record};
use crate::error::Result;
use crate::files::Options;
use crate::files::text::{Input, Mark, Moment, Number, Order, is_missing};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
const HEAD_RECORDS: usize = 200;

/// The first records that are not blank, up to any fault.
fn head(input: &Input, dialect: Dialect) -> Vec<Record> {
    let (mut rest, mut records, mut record) = (input.rest(), Vec::new(), Record::default());
    while records.len() < HEAD_RECORDS
        && let Ok(Some(length @ 1..)) = dialect.split(rest, input.is_whole(), &mut record)
    {
        rest = &rest[length..];
        records.extend((!record.is_blank()).then(|| std::mem::take(&mut record)));
    }
    records
}

/// Also passes Excel's `sep=;` line.
pub(super) fn dialect(input: &mut Input, options: &Options) -> Result<Dialect> {
    // Rows may be so long that the window holds too few to judge by.
    while !input.is_whole() && input.rest().split(['\r', '\n']).nth(16).is_none() {
        input.fill()?;
    }
    let mut delimiter = options.delimiter;
    if let [b's', b'e', b'p', b'=', stated, b'\r' | b'\n', ..] = *input.rest().as_bytes() {
        delimiter.get_or_insert(stated);
        input.skip_line()?;
    }
    if let Some(delimiter) = delimiter {
        return Ok(Dialect::new(delimiter, options));
    }
    let mut fits: Vec<_> = DELIMITERS
        .into_iter()
        .filter_map(|delimiter| Some((fit(&head(input, Dialect::new(delimiter, options)))?, delimiter)))
        .collect();
    fits.sort_unstable();
    let is_tabbed = ["tsv", "tab"].contains(&input.extension.as_str());
    let delimiter = match fits[..] {
        _ if is_tabbed && (fits.is_empty() || fits.iter().any(|(_, delimiter)| *delimiter == b'\t')) => b'\t',
        [.., (a, first), (b, second)] if a == b => {
            let (first, second) = (char::from(first), char::from(second));
            return Err(input.line().error(format!(
                "both {first:?} and {second:?} part every row alike; choose one, as in delimiter => {second:?}"
            )));
        }
        [.., (_, best)] => best,
        [] => b',',
    };
    Ok(Dialect::new(delimiter, options))
}

/// How well a delimiter parts the rows: how many it parts, less those after the first that it
/// doesn't, and then how many it parts alike. `None` if it makes no table of them.
fn fit(records: &[Record]) -> Option<(usize, usize)> {
    let first = records.iter().position(|record| record.len() > 1)?;
    let mut widths = BTreeMap::<usize, usize>::new();
    records[first..].iter().for_each(|record| *widths.entry(record.len()).or_default() += 1);
    let unparted = widths.remove(&1).unwrap_or(0);
    let parted: usize = widths.values().sum();
    let is_table = first == 0 || (parted > 1 && parted > unparted);
    is_table.then_some((parted.saturating_sub(unparted), widths.into_values().max()?))
}

pub(super) fn has_one_column(input: &Input, dialect: Dialect) -> bool {
    head(input, dialect).iter().all(|record| record.len() == 1)
}

/// How many records lie above the header: those that fill at most half the cells of a usual row.
pub(super) fn title_records(input: &Input, dialect: Dialect) -> usize {
    let records = head(input, dialect);
    let mut filled: Vec<_> = records.iter().map(Record::filled).filter(|filled| *filled > 1).collect();
    filled.sort_unstable();
    let usual = filled.get(filled.len() / 2).copied().unwrap_or(1);
    // A data frame's index has a column and no name.
    let lacks_only_first = |record: &Record| {
        record.len() >= usual && record.filled() + 1 == record.len() && record.cells().next() == Some("")
    };
    records.iter().position(|record| record.filled() * 2 > usual || lacks_only_first(record)).unwrap_or(0)
}

/// Whether `title` may as well be the header, and `header` a row: no empty line parts them, and no
/// column has numbers or dates below a name. A survey's export has its questions in one row and their options in the
/// next, with gaps in both.
pub(super) fn may_be_header(input: &Input, dialect: Dialect, title: &Record, header: &Record) -> bool {
    let has_digit = |cell: &str| cell.starts_with(|first: char| first.is_ascii_digit() || first == '-');
    let is_value =
        |cell: &str| has_digit(cell) && !cell.contains(|letter: char| letter.is_alphabetic() && !"TZ".contains(letter));
    let is_typed =
        |record: &Record| record.cells().zip(header.cells()).any(|(cell, name)| is_value(cell) && !is_value(name));
    let is_survey = title.filled() > 2 && title.len() == header.len() && header.filled() < header.len();
    title.line + 1 == header.line && (is_survey || !head(input, dialect).iter().any(is_typed))
}

/// What the first row is. One that may hold values comes with such a cell.
pub(super) enum FirstRow<'a> {
    Names,
    /// It has a name above a value too.
    NumberedNames(&'a str),
    Values(&'a str),
    /// Its values are years, dates or a run of numbers, which often name columns.
    Either(&'a str),
}

pub(super) fn first_row<'a>(header: &'a Record, below: Option<&Record>) -> FirstRow<'a> {
    #[derive(PartialEq, Clone, Copy)]
    enum Kind {
        Year,
        Number,
        Date,
    }
    let kind = |cell: &str| match cell.parse::<u16>() {
        Ok(1800..=2199) => Some(Kind::Year),
        _ if !cell.contains(|character: char| character.is_ascii_digit()) => None,
        _ if [Mark::Point, Mark::Comma].iter().any(|mark| Number::parse(cell, *mark).is_some()) => Some(Kind::Number),
        _ => [Order::DayFirst, Order::MonthFirst]
            .iter()
            .find_map(|order| Moment::parse(cell, *order))
            .map(|_| Kind::Date),
    };
    // Years and dates are common names for columns of numbers.
    let is_value = |(index, cell): &(usize, &str)| match (kind(cell), below.and_then(|below| kind(below.get(*index)?)))
    {
        (Some(Kind::Number), _) => true,
        (Some(above), Some(below)) => above == below,
        _ => false,
    };
    let values: Vec<_> = header.cells().enumerate().filter(is_value).map(|(_, cell)| cell).collect();
    let Some(first) = values.first() else { return FirstRow::Names };
    let is_name = |(above, below): (&str, &str)| kind(above).is_none() && !is_missing(above) && kind(below).is_some();
    let has_name = below.is_some_and(|below| header.cells().zip(below.cells()).any(is_name));
    let counts = |pair: &[&str]| matches!([pair[0].parse::<i64>(), pair[1].parse()], [Ok(a), Ok(b)] if a.checked_add(1) == Some(b));
    let is_run = values.len() > 1 && values.windows(2).all(counts);
    match has_name {
        true if values.len() == header.filled() - 1 && !is_run => FirstRow::Either(first),
        true => FirstRow::NumberedNames(first),
        false if is_run || values.iter().all(|cell| kind(cell) != Some(Kind::Number)) => FirstRow::Either(first),
        false => FirstRow::Values(first),
    }
}
