//! Builds the small results of SHOW, DESCRIBE, procedures and metadata tables.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, MapBuilder, RecordBatch};
use datafusion::arrow::array::{StringArray, StringBuilder, TimestampMicrosecondArray};
use datafusion::catalog::{MemTable, TableProvider};

use crate::error::Result;

pub(crate) fn rows(columns: Vec<(&str, ArrayRef)>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, column)| (name, column, true)))?)
}

pub(crate) fn provider(rows: RecordBatch) -> Result<Arc<dyn TableProvider>> {
    Ok(Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?))
}

pub(crate) fn texts<T: AsRef<str>>(values: impl IntoIterator<Item = Option<T>>) -> ArrayRef {
    Arc::new(values.into_iter().collect::<StringArray>())
}

pub(crate) fn longs(values: impl IntoIterator<Item = Option<i64>>) -> ArrayRef {
    Arc::new(Int64Array::from_iter(values))
}

pub(crate) fn counts(values: impl IntoIterator<Item = u64>) -> ArrayRef {
    longs(values.into_iter().map(|count| Some(count.cast_signed())))
}

pub(crate) fn times(milliseconds: impl IntoIterator<Item = Option<i64>>, zone: &str) -> ArrayRef {
    let microseconds = milliseconds.into_iter().map(|time| time?.checked_mul(1000));
    Arc::new(TimestampMicrosecondArray::from_iter(microseconds).with_timezone(zone))
}

pub(crate) fn maps<'a>(each: impl IntoIterator<Item = &'a BTreeMap<String, String>>) -> Result<ArrayRef> {
    let mut builder = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
    for map in each {
        builder.keys().extend(map.keys().map(Some));
        builder.values().extend(map.values().map(Some));
        builder.append(true)?;
    }
    Ok(Arc::new(builder.finish()))
}
