//! DataFusion's conventions for printing and comparing results.

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::config;
use sqllogictest::{ColumnType, Normalizer};

use crate::error::Result;
use crate::table::arrays::{checked_cast, printable};

const FLOAT_PLACES: usize = 12;
const IGNORED: &str = "<slt:ignore>";

/// A column's type, as a `query` line has it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Letter(char);

impl ColumnType for Letter {
    fn from_char(letter: char) -> Option<Self> {
        "BDIPRT?".contains(letter).then_some(Self(letter))
    }

    fn to_char(&self) -> char {
        self.0
    }
}

impl Letter {
    pub fn of(data_type: &DataType) -> Self {
        Self(match data_type {
            DataType::Boolean => 'B',
            DataType::Date32 | DataType::Date64 | DataType::Time32(_) | DataType::Time64(_) => 'D',
            DataType::Timestamp(..) => 'P',
            DataType::Dictionary(_, values) if values.is_string() => 'T',
            _ if data_type.is_integer() => 'I',
            _ if data_type.is_numeric() => 'R',
            _ if data_type.is_string() => 'T',
            _ => '?',
        })
    }
}

/// A `query` line with no letters checks no types, and `?` stands for any.
#[expect(clippy::ptr_arg, reason = "the runner's signature")]
pub(super) fn types_match(actual: &Vec<Letter>, expected: &Vec<Letter>) -> bool {
    let matches = |(actual, expected): (&Letter, &Letter)| actual == expected || expected.0 == '?';
    expected.is_empty() || (actual.len() == expected.len() && actual.iter().zip(expected).all(matches))
}

#[expect(clippy::ptr_arg, reason = "the runner's signature")]
pub(super) fn normalize(line: &String) -> String {
    line.trim_end().to_owned()
}

/// Spaces count, but for those that end a line.
pub(super) fn rows_match(normalize: Normalizer, actual: &[Vec<String>], expected: &[String]) -> bool {
    let actual = actual.iter().map(|row| normalize(&row.join(" "))).collect::<Vec<_>>();
    let expected = expected.iter().map(normalize).collect::<Vec<_>>();
    let (text, pattern) = (actual.join("\n"), expected.join("\n"));
    match pattern.split(IGNORED).collect::<Vec<_>>()[..] {
        [first, ref parts @ .., last] => {
            let between = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
            between
                .and_then(|between| parts.iter().try_fold(between, |rest, part| Some(rest.split_once(part)?.1)))
                .is_some()
        }
        _ => text == pattern && actual.is_empty() == expected.is_empty(),
    }
}

pub(crate) fn rows(batch: &RecordBatch) -> Result<Vec<Vec<String>>> {
    let columns: Vec<_> = batch.columns().iter().map(|column| cells(&printable(column)?)).collect::<Result<_>>()?;
    let mut rows = Vec::new();
    for index in 0..batch.num_rows() {
        let mut row: Vec<_> = columns.iter().map(|cells| cells[index].clone()).collect();
        // A last value of several lines, such as a plan, gets a numbered row for each.
        let lines = row.pop_if(|last| last.contains('\n')).unwrap_or_default();
        // An empty line would end the record, and all spaces compare alike.
        row.iter_mut().for_each(|cell| *cell = cell.replace('\n', " "));
        rows.extend((!row.is_empty()).then_some(row));
        rows.extend(lines.split_terminator('\n').zip(1..).map(|(line, number): (_, usize)| {
            let text = line.trim_start();
            vec![format!("{number:02}){}{text}", "-".repeat(line.len() - text.len()))]
        }));
    }
    Ok(rows)
}

fn cells(array: &ArrayRef) -> Result<Vec<String>> {
    if let DataType::Dictionary(_, values) = array.data_type() {
        return cells(&checked_cast(array, values)?);
    }
    let settings = config::FormatOptions { null: "NULL".to_owned(), ..Default::default() };
    let options = FormatOptions::try_from(&settings)?;
    let (formatter, nulls) = (ArrayFormatter::try_new(array, &options)?, array.logical_nulls());
    let cell = |row| {
        let text = formatter.value(row).try_to_string()?;
        Ok(match array.data_type() {
            _ if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) => "NULL".to_owned(),
            ty if ty.is_floating() => text.parse().map_or(text, float),
            ty if ty.is_decimal() => without_trailing_zeros(&text).to_owned(),
            ty if ty.is_string() && text.is_empty() => "(empty)".to_owned(),
            ty if ty.is_string() => text.trim_end_matches('\n').replace('\0', "\\0"),
            _ => text,
        })
    };
    (0..array.len()).map(cell).collect()
}

fn without_trailing_zeros(number: &str) -> &str {
    if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { number }
}

/// The shortest digits that mean this value, rounded half to even, with no exponent.
fn float(value: f64) -> String {
    if !value.is_finite() {
        return value.to_string().replace("inf", "Infinity");
    }
    let shortest = value.abs().to_string();
    let (whole, fraction) = shortest.split_once('.').unwrap_or((&shortest, ""));
    let rounded = fraction.split_at_checked(FLOAT_PLACES).and_then(|(kept, dropped)| {
        let mut units: u128 = format!("{whole}{kept}").parse().ok()?;
        units += u128::from(dropped > "5" || (dropped == "5" && units % 2 == 1));
        let one = 10_u128.pow(FLOAT_PLACES as u32);
        Some(format!("{}.{:0FLOAT_PLACES$}", units / one, units % one))
    });
    let digits = without_trailing_zeros(rounded.as_ref().unwrap_or(&shortest));
    format!("{}{digits}", if value < 0.0 && digits != "0" { "-" } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_have_twelve_places_at_most() {
        for (value, text) in [
            (0.1 + 0.2, "0.3"),
            (2.0 / 3.0, "0.666666666667"),
            (-1e-13, "0"),
            (25e-13, "0.000000000002"),
            (35e-13, "0.000000000004"),
            (123456.1, "123456.1"),
            (-0.9999999999999, "-1"),
            (1e21, "1000000000000000000000"),
            (f64::NEG_INFINITY, "-Infinity"),
            (-f64::NAN, "NaN"),
        ] {
            assert_eq!(float(value), text);
        }
    }

    #[test]
    fn only_the_marked_parts_of_a_result_are_ignored() {
        let matches =
            |expected: &str| rows_match(normalize, &[vec!["a".to_owned(), "b  c".to_owned()]], &[expected.to_owned()]);
        assert!(["a b  c ", "a <slt:ignore>", "<slt:ignore>b<slt:ignore>c"].into_iter().all(matches));
        assert!(!["a b c", "b<slt:ignore>", "<slt:ignore>b", "a<slt:ignore>x<slt:ignore>"].into_iter().any(matches));
    }
}
