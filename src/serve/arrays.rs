//! Results in the Arrow types that every client knows, and in messages of a bounded size.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};

use crate::error::Result;
use crate::table::UTC;
use crate::table::casts::exact_cast;

/// Most clients refuse a message of more than 4 MB.
const MAX_BATCH_BYTES: usize = 2 << 20;

/// With no views and no dictionaries, and with UTC under its name.
pub(super) fn plain_type(ty: &DataType) -> DataType {
    let inner = |field: &FieldRef| Arc::new(Field::clone(field).with_data_type(plain_type(field.data_type())));
    match ty {
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        DataType::Dictionary(_, values) => plain_type(values),
        DataType::Timestamp(unit, Some(zone)) if **zone == *UTC => DataType::Timestamp(*unit, Some("UTC".into())),
        DataType::List(element) | DataType::ListView(element) => DataType::List(inner(element)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(inner).collect()),
        DataType::Map(entries, is_sorted) => DataType::Map(inner(entries), *is_sorted),
        other => other.clone(),
    }
}

/// Each column may be NULL, since a client that is told otherwise may not check.
pub(super) fn plain_schema(schema: &Schema) -> SchemaRef {
    let plain = |field: &FieldRef| Field::new(field.name(), plain_type(field.data_type()), true);
    Arc::new(Schema::new(schema.fields().iter().map(plain).collect::<Vec<_>>()))
}

/// The same values in the types of `schema`.
pub(super) fn converted(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns =
        batch.columns().iter().zip(schema.fields()).map(|(own, to)| match own.data_type() == to.data_type() {
            true => Ok(Arc::clone(own)),
            false => exact_cast(own, to.data_type(), false),
        });
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns.collect::<Result<_>>()?, &options)?)
}

pub(super) fn in_messages(batch: RecordBatch) -> impl Iterator<Item = RecordBatch> {
    let bytes: usize = batch.columns().iter().filter_map(|own| own.to_data().get_slice_memory_size().ok()).sum();
    let (rows, count) = (batch.num_rows(), bytes.div_ceil(MAX_BATCH_BYTES).max(1));
    let step = rows.div_ceil(count).max(1);
    (0..rows).step_by(step).map(move |start| batch.slice(start, step.min(rows - start)))
}
