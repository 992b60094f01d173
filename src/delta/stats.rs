//! A file's statistics, which the log holds as JSON text.

use std::collections::HashMap;
use std::sync::Arc;

use chrono::{DateTime, Datelike};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};

use super::actions::FileAction;
use super::columns::Columns;
use super::generated;
use super::partition::{format_value, parse_value};
use crate::error::{Error, Result};
use crate::table::schema::struct_path;
use crate::table::{Column, ColumnMetrics, ColumnStats, Field, FileStats, NewFile, Primitive, Type, Value};

/// Its values stay text, since a decimal would not survive as a double.
type Object<'a> = std::collections::BTreeMap<String, &'a RawValue>;

#[derive(Debug)]
pub(super) struct Stats {
    pub add: Arc<FileAction>,
    pub columns: Arc<Columns>,
    pub record_count: u64,
    pub known: Mutex<Known>,
}

#[derive(Debug, Default)]
pub(super) struct Known {
    columns: HashMap<i32, ColumnStats>,
    /// Kept only once many columns have been asked for, since a filter on a few is run over many files.
    parsed: Option<Box<Parsed>>,
}

const MAX_PARSES: usize = 4;

/// By the physical name of a top-level column.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Parsed {
    null_count: Option<HashMap<String, Box<RawValue>>>,
    min_values: Option<HashMap<String, Box<RawValue>>>,
    max_values: Option<HashMap<String, Box<RawValue>>>,
}

pub(super) fn record_count(file: &FileAction) -> Option<u64> {
    #[derive(Deserialize)]
    struct Count {
        #[serde(rename = "numRecords")]
        rows: u64,
    }
    serde_json::from_str::<Count>(file.stats.as_ref()?).ok().map(|count| count.rows)
}

/// A bound that surely holds, given how writers cut and round them. `outward` is -1 or 1.
fn bound(raw: &RawValue, ty: &Primitive, outward: i128) -> Option<Value> {
    let text = serde_json::from_str::<String>(raw.get()).unwrap_or_else(|_| raw.get().to_owned());
    let is_meaningless = raw.get() == "null" || *ty == Primitive::Binary || !ty.is_ordered();
    Some(match (parse_value(&text, ty).filter(|_| !is_meaningless)?, ty) {
        (Value::Bytes(_), _) if outward > 0 => Value::bytes(text + "\u{10FFFF}"),
        (Value::Int(micros), Primitive::Timestamp { .. }) => Value::Int(micros + outward * 999),
        // Some writers pass decimals through doubles.
        (Value::Int(unscaled), Primitive::Decimal { .. }) => {
            Value::Int(unscaled + outward * (1 + unscaled.abs() / 10_i128.pow(14)))
        }
        (exact, _) => exact,
    })
}

impl Stats {
    fn read(&self, column: &Column, all: &Parsed) -> Option<ColumnStats> {
        let path = struct_path(&self.columns.schema.fields, column.id)?;
        let ((_, top), inner) = path.split_first()?;
        let find = |kind: &'_ Option<HashMap<String, Box<RawValue>>>| -> Option<Box<RawValue>> {
            let outer = &**kind.as_ref()?.get(self.columns.physical_name(top.id))?;
            let found = inner.iter().try_fold(outer, |raw, (_, field)| {
                serde_json::from_str::<Object>(raw.get()).ok()?.get(self.columns.physical_name(field.id)).copied()
            });
            found.map(ToOwned::to_owned)
        };
        let nulls = find(&all.null_count).and_then(|raw| raw.get().parse().ok());
        // A float's shortest digits are another number as a double.
        let was_float = self.columns.was_float(column.id);
        let edge = |kind, outward| bound(&find(kind).filter(|_| !was_float)?, &column.ty, outward);
        Some(
            ColumnStats::from_counts(Some(self.record_count), nulls, None)
                .with_bounds(edge(&all.min_values, -1), edge(&all.max_values, 1)),
        )
    }
}

impl FileStats for Stats {
    fn column(&self, column: &Column) -> ColumnStats {
        // A provider that follows the table may ask in a type that the column no longer has.
        if self.columns.schema.field(column.id).and_then(|field| field.ty.as_primitive()) != Some(&column.ty) {
            return ColumnStats::default();
        }
        let Known { columns, parsed } = &mut *self.known.lock();
        if let Some(known) = columns.get(&column.id) {
            return known.clone();
        }
        let all = parsed.take().or_else(|| serde_json::from_str(self.add.stats.as_ref()?).ok());
        let mut stats = all.as_ref().and_then(|all| self.read(column, all)).unwrap_or_default();
        if stats.lower.is_none()
            && stats.upper.is_none()
            && let Some(field) = self.columns.schema.field(column.id)
            && let Some((lower, upper)) = generated::bounds_from_partition(field, &self.add, &self.columns)
        {
            stats = stats.with_bounds(Some(lower), Some(upper));
        }
        columns.insert(column.id, stats.clone());
        *parsed = all.filter(|_| columns.len() >= MAX_PARSES);
        stats
    }

    fn has_tight_bounds(&self) -> bool {
        #[derive(Deserialize)]
        struct Bounds {
            #[serde(rename = "tightBounds")]
            are_tight: Option<bool>,
        }
        let bounds = self.add.stats.as_ref().and_then(|stats| serde_json::from_str::<Bounds>(stats).ok());
        bounds.is_some_and(|bounds| bounds.are_tight.unwrap_or(true))
    }

    fn is_clustered(&self) -> bool {
        self.add.clustering_provider.is_some()
    }

    fn column_size(&self, _id: i32) -> Option<u64> {
        None
    }

    fn sort_order_id(&self) -> Option<i32> {
        None
    }
}

fn bound_json(metrics: &ColumnMetrics, is_upper: bool) -> Option<Box<RawValue>> {
    let (value, ty) = (if is_upper { &metrics.upper } else { &metrics.lower }.as_ref()?, &metrics.column.ty);
    let quoted = |text: String| to_raw_value(&text).ok();
    match (value, ty) {
        // To Spark NaN is the largest value, so bounds that leave it out would be false.
        (Value::Float(value), _) if !value.is_finite() || metrics.nan_count != Some(0) => None,
        (Value::Float(value), _) => to_raw_value(value).ok(),
        (Value::Int(micros), Primitive::Timestamp { zoned, .. }) => {
            let millis = (micros + if is_upper { 999 } else { 0 }).div_euclid(1000);
            let time = DateTime::from_timestamp_millis(millis.try_into().ok()?)
                .filter(|time| (1..=9999).contains(&time.year()))?;
            quoted(format!("{}{}", time.format("%Y-%m-%dT%H:%M:%S%.3f"), if *zoned { "Z" } else { "" }))
        }
        (_, Primitive::Date) => quoted(format_value(value, ty).filter(|text| text.len() == "2000-01-01".len())?),
        (_, Primitive::String) => quoted(format_value(value, ty)?),
        (_, Primitive::Int | Primitive::Long | Primitive::Decimal { .. }) => {
            RawValue::from_string(format_value(value, ty)?).ok()
        }
        _ => None,
    }
}

fn nested(fields: &[Field], columns: &Columns, leaf: &dyn Fn(i32) -> Option<Box<RawValue>>) -> Option<Box<RawValue>> {
    let entry = |field: &Field| {
        let value =
            if let Type::Struct(children) = &field.ty { nested(children, columns, leaf) } else { leaf(field.id) };
        Some((columns.physical_name(field.id), value?))
    };
    let entries: std::collections::BTreeMap<_, _> = fields.iter().filter_map(entry).collect();
    to_raw_value(&entries).ok().filter(|_| !entries.is_empty())
}

pub(super) fn encode(file: &NewFile, columns: &Columns) -> Result<String> {
    let is_partition = |id| columns.spec().fields.iter().any(|field| field.source_id == id);
    let metrics: HashMap<_, _> =
        file.columns.iter().map(|one| (one.column.id, one)).filter(|(id, _)| !is_partition(*id)).collect();
    let kind = |leaf: &dyn Fn(&ColumnMetrics) -> Option<Box<RawValue>>| {
        nested(&columns.schema.fields, columns, &|id| leaf(metrics.get(&id)?))
    };
    // Some readers take one bound without the other badly.
    let edge =
        |metrics: &ColumnMetrics, is_upper: bool| bound_json(metrics, !is_upper).and(bound_json(metrics, is_upper));
    let parts = [
        ("numRecords", to_raw_value(&file.record_count).ok()),
        ("minValues", kind(&|metrics| edge(metrics, false))),
        ("maxValues", kind(&|metrics| edge(metrics, true))),
        ("nullCount", kind(&|metrics| to_raw_value(&metrics.null_count?).ok())),
    ];
    let parts: std::collections::BTreeMap<_, _> =
        parts.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
    serde_json::to_string(&parts).map_err(Error::internal)
}

/// For a file that is added again. One with a vector or with row ids must state its row count.
pub(super) fn counted(file: &FileAction, rows: u64) -> Result<FileAction> {
    let stats = if record_count(file).is_some() { file.stats.clone() } else { Some(loosened(file, rows)?) };
    Ok(FileAction { stats, ..file.clone() })
}

/// For a file that gets a vector: its count stays that of all its rows, and its bounds may no longer be reached.
pub(super) fn loosened(file: &FileAction, record_count: u64) -> Result<String> {
    let mut all: Object = file.stats.as_ref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let count = to_raw_value(&record_count).map_err(Error::invalid)?;
    all.extend([("numRecords".to_owned(), &*count), ("tightBounds".to_owned(), RawValue::FALSE)]);
    serde_json::to_string(&all).map_err(Error::internal)
}
