//! Skips row groups by their bloom filters.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::parquet::basic::Type as Physical;
use datafusion::parquet::bloom_filter::Sbbf;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;

use super::prune::Pruner;
use crate::table::{Column, Predicate, Primitive, Test, UTC, Value};

impl Pruner<'_> {
    /// False only if the row group has none of the values that the filter asks for.
    pub async fn blooms_might_match(&self, filter: &Predicate) -> bool {
        let chunks = self.reader.metadata().row_group(self.row_group).columns();
        if chunks.iter().all(|chunk| chunk.bloom_filter_offset().is_none()) {
            return true;
        }
        let wanted = RefCell::new(HashMap::new());
        filter.map_leaves(&|column, test| {
            let chunk = self.chunk_of(column).filter(|_| matches!(test, Test::In(_)));
            wanted.borrow_mut().extend(chunk.map(|chunk| (column.id, chunk)));
            Predicate::Opaque
        });
        let (wanted, mut blooms) = (wanted.into_inner(), HashMap::new());
        for (id, chunk) in wanted {
            blooms.extend(self.bloom_of(chunk).await.map(|bloom| (id, (bloom, chunk))));
        }
        filter.evaluate(true, &|column, test| match (blooms.get(&column.id), test) {
            (Some((bloom, chunk)), Test::In(values)) => {
                values.iter().any(|value| plain(value, chunk).is_none_or(|bytes| bloom.check(&bytes[..])))
            }
            _ => true,
        })
    }

    /// A column whose stored values mean what the table's do.
    fn chunk_of(&self, column: &Column) -> Option<&ColumnChunkMetaData> {
        let stored = self.columns.leaf(column.id).filter(|stored| !self.columns.is_rebased(stored))?;
        let is_alike = match (&column.ty, stored.field.data_type(), column.ty.to_arrow(UTC)) {
            (Primitive::Long, DataType::Int32, _) | (Primitive::Uuid, DataType::FixedSizeBinary(16), _) => true,
            (_, DataType::Timestamp(unit, _), DataType::Timestamp(same, _)) => *unit == same,
            (_, DataType::Decimal128(_, scale), DataType::Decimal128(_, same)) => *scale == same,
            (_, stored, own) => *stored == own,
        };
        self.reader.metadata().row_group(self.row_group).columns().get(stored.leaf).filter(|_| is_alike)
    }

    /// A filter that can't be read rules nothing out.
    async fn bloom_of(&self, chunk: &ColumnChunkMetaData) -> Option<Arc<Sbbf>> {
        let start = u64::try_from(chunk.bloom_filter_offset()?).ok()?;
        let end =
            start.checked_add(chunk.bloom_filter_length()?.try_into().ok()?).filter(|end| *end <= self.file.size)?;
        let (storage, path) = (&self.reader.storage, &self.reader.path);
        let load = async {
            let bytes = self.reader.read(std::slice::from_ref(&(start..end))).await?.pop().unwrap_or_default();
            Ok((Sbbf::from_bytes(&bytes)?, bytes.len()))
        };
        storage.cached(path, format!("bloom {start}"), load).await.ok().filter(|bloom| bloom.num_blocks() > 0)
    }
}

/// The bytes that a filter hashes for this value, if there is just one way to store it.
fn plain(value: &Value, chunk: &ColumnChunkMetaData) -> Option<Vec<u8>> {
    Some(match (value, chunk.column_type()) {
        (Value::Int(value), Physical::INT32) => (*value as i32).to_le_bytes().into(),
        (Value::Int(value), Physical::INT64) => (*value as i64).to_le_bytes().into(),
        (Value::Int(value), Physical::FIXED_LEN_BYTE_ARRAY) => {
            value.to_be_bytes()[16_usize.checked_sub(chunk.column_descr().type_length().try_into().ok()?)?..].into()
        }
        (Value::Float(value), _) if *value == 0.0 || value.is_nan() => return None,
        (Value::Float(value), Physical::FLOAT) => (*value as f32).to_le_bytes().into(),
        (Value::Float(value), Physical::DOUBLE) => value.to_le_bytes().into(),
        (Value::Bytes(bytes), Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY) => bytes.to_vec(),
        _ => return None,
    })
}
