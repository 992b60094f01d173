//! What the optimizer is told of a scan's output.
//!
//! Only a row count is ever exact. Bounds may be shortened, leave NaN out or belong to deleted
//! rows, and DataFusion would answer MIN and MAX from exact ones.

use std::sync::Arc;

use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, Statistics};

use super::plan::Scan;
use crate::table::{Column, ColumnStats, Field, Predicate, ScanFile, Test, Value};

/// Estimates from this many files, evenly spread, are as good and cost a bounded time.
const MAX_SAMPLED_FILES: usize = 256;
const OPAQUE_SELECTIVITY: f64 = 0.25;
const EQUALITY_SELECTIVITY: f64 = 0.1;

pub(super) fn statistics(scan: &Scan, files: &[Arc<ScanFile>], columns: &[usize], filter: &Predicate) -> Statistics {
    let sample: Vec<&ScanFile> =
        files.iter().step_by(files.len().div_ceil(MAX_SAMPLED_FILES).max(1)).map(Arc::as_ref).collect();
    let live_rows = files.iter().try_fold(0_u64, |rows, file| rows.checked_add(file.live_rows()?));
    let stored_rows =
        live_rows.map_or_else(|| files.iter().map(|file| file.record_count as f64).sum(), |rows| rows as f64);
    let sampled_rows = sample.iter().map(|file| file.record_count as f64).sum::<f64>().max(1.0);
    let share = sample.iter().map(|file| file.record_count as f64 * selectivity(filter, file, scan)).sum::<f64>()
        / sampled_rows;
    let rows = (stored_rows * share).ceil();
    let mut statistics = Statistics::new_unknown(&scan.schema);
    statistics.num_rows = match live_rows {
        Some(rows) if *filter == Predicate::True || files.is_empty() => Precision::Exact(rows as usize),
        _ => Precision::Inexact(rows as usize),
    };
    let mut bytes = 0.0;
    for index in columns {
        let field = &scan.fields[*index];
        let width = scan.schema.field(*index).data_type().primitive_width().map_or_else(
            // Text takes a view, and about three times its compressed size.
            || {
                16.0 + 3.0
                    * sample
                        .iter()
                        .filter_map(|file| file.stats.column_size(field.id))
                        .map(|size| size as f64)
                        .sum::<f64>()
                    / sampled_rows
            },
            |width| width as f64,
        );
        bytes += width * rows;
        let byte_size = Precision::Inexact((width * rows) as usize);
        let counted = counted(scan, field.id, stored_rows).map(|count| count as usize);
        let distinct_count = domain(field, &sample, stored_rows).into_iter().chain(counted).min();
        let distinct_count = distinct_count.map_or(Precision::Absent, Precision::Inexact);
        // No bounds: DataFusion takes even inexact ones as proof, and through any cast, that a filter leaves one value.
        statistics.column_statistics[*index] = ColumnStatistics { byte_size, distinct_count, ..Default::default() };
    }
    statistics.total_byte_size = Precision::Inexact(bytes as usize);
    statistics
}

/// How many values `rows` rows have, by what ANALYZE TABLE stored. A column that was about unique is taken to have stayed so.
fn counted(scan: &Scan, id: i32, rows: f64) -> Option<f64> {
    let count = scan.distinct_counts.get(&id)?;
    let share = count.rows.map_or(0.0, |then| count.values as f64 / then.max(1) as f64);
    Some(if share > 0.9 { share * rows } else { count.values as f64 }.min(rows).max(1.0))
}

/// The distinct count of all `rows`, before the filter: joins need the size of the key's domain.
fn domain(field: &Field, files: &[&ScanFile], rows: f64) -> Option<usize> {
    let column = Column { id: field.id, ty: field.ty.as_primitive()?.clone() };
    let each = files.iter().map(|file| file.column_stats(&column)).filter(|stats| stats.may_hold_value);
    let bounds: Vec<_> = each.map(|stats| stats.lower.zip(stats.upper)).collect::<Option<_>>()?;
    match bounds.into_iter().reduce(|(lower, upper), (min, max)| (lower.min(min), upper.max(max)))? {
        (Value::Int(lower), Value::Int(upper)) => Some((upper as f64 - lower as f64 + 1.0).min(rows).max(1.0) as usize),
        _ => None,
    }
}

/// The share of a file's rows that match, taking values as evenly spread and columns as independent.
fn selectivity(filter: &Predicate, file: &ScanFile, scan: &Scan) -> f64 {
    match filter {
        Predicate::True => 1.0,
        Predicate::False => 0.0,
        Predicate::Opaque => OPAQUE_SELECTIVITY,
        Predicate::Or(parts) => 1.0 - parts.iter().map(|part| 1.0 - selectivity(part, file, scan)).product::<f64>(),
        Predicate::And(parts) => {
            // Two ends of a range on one column are not independent: what each cuts off adds up.
            let mut ranges = std::collections::BTreeMap::new();
            let mut others = 1.0;
            for part in parts {
                match part {
                    Predicate::Leaf(column, Test::Lt(_) | Test::LtEq(_) | Test::Gt(_) | Test::GtEq(_)) => {
                        *ranges.entry(column.id).or_insert(1.0) -= 1.0 - selectivity(part, file, scan);
                    }
                    _ => others *= selectivity(part, file, scan),
                }
            }
            ranges.values().map(|share: &f64| share.max(0.001)).product::<f64>() * others
        }
        Predicate::Leaf(column, test) => {
            let rows = file.record_count as f64;
            leaf_selectivity(column, test, &file.column_stats(column), rows, counted(scan, column.id, rows))
        }
    }
}

fn leaf_selectivity(column: &Column, test: &Test, stats: &ColumnStats, rows: f64, counted: Option<f64>) -> f64 {
    let number = |value: &Value| match value {
        Value::Int(value) => Some(*value as f64),
        Value::Float(value) => Some(*value).filter(|value| value.is_finite()),
        Value::Bytes(_) => None,
    };
    let range = stats.lower.as_ref().and_then(number).zip(stats.upper.as_ref().and_then(number));
    let below = |value: &Value| {
        range
            .zip(number(value))
            .map_or(0.6, |((lower, upper), value)| ((value - lower) / (upper - lower + 1e-9)).clamp(0.0, 1.0))
    };
    let possible =
        range.filter(|_| !column.ty.is_floating()).map(|(lower, upper)| (upper - lower + 1.0).min(rows).max(1.0));
    let one_value = possible.into_iter().chain(counted).reduce(f64::min).map_or(EQUALITY_SELECTIVITY, f64::recip);
    match test {
        _ if !test.might_match(&column.ty, stats) => 0.0,
        _ if test.must_match(&column.ty, stats) => 1.0,
        Test::Lt(value) | Test::LtEq(value) => below(value),
        Test::Gt(value) | Test::GtEq(value) if range.is_some() => 1.0 - below(value),
        Test::Gt(_) | Test::GtEq(_) => 0.6,
        Test::In(values) => (one_value * values.len() as f64).min(1.0),
        Test::NotIn(values) => (1.0 - one_value * values.len() as f64).max(0.1),
        Test::IsNull | Test::StartsWith(_) => EQUALITY_SELECTIVITY,
        Test::Transformed(..) => OPAQUE_SELECTIVITY,
        Test::NotNull | Test::NotStartsWith(_) => 1.0 - EQUALITY_SELECTIVITY,
    }
}
