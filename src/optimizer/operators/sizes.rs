//! The sizes of batches. A slice or a column of strings can point into buffers that are much larger than its own values.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, OffsetSizeTrait, RecordBatch, RecordBatchOptions, make_array,
};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::Result;
use datafusion::common::scalar::copy_array_data;
use datafusion::physical_expr::PhysicalExpr;

/// About the most that a batch of ours holds, unless it has just one row.
pub(super) const BATCH_BYTES: usize = 4 << 20;

/// Also works where there are no columns.
pub(super) fn batch_of(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?)
}

pub(super) fn evaluate<'a>(
    exprs: impl IntoIterator<Item = &'a Arc<dyn PhysicalExpr>>,
    batch: &RecordBatch,
) -> Result<Vec<ArrayRef>> {
    exprs.into_iter().map(|expr| expr.evaluate(batch)?.into_array(batch.num_rows())).collect()
}

/// What a copy of the values would take.
pub(super) fn value_bytes(array: &ArrayRef) -> usize {
    let views = array.len() * size_of::<u128>();
    match array.data_type() {
        ty if let Some(width) = ty.primitive_width() => array.len() * width,
        DataType::Utf8View => views + array.as_string_view().total_buffer_bytes_used(),
        DataType::BinaryView => views + array.as_binary_view().total_buffer_bytes_used(),
        DataType::Struct(_) => array.as_struct().columns().iter().map(value_bytes).sum(),
        DataType::List(_) => entry_bytes(array.as_list::<i32>().value_offsets(), array.as_list::<i32>().values()),
        DataType::LargeList(_) => entry_bytes(array.as_list::<i64>().value_offsets(), array.as_list::<i64>().values()),
        DataType::Map(..) => entry_bytes(array.as_map().value_offsets(), array.as_map().entries()),
        DataType::Dictionary(..) => {
            let (values, rows) = (array.as_any_dictionary().values(), array.len());
            rows * size_of::<u32>() + value_bytes(values) / values.len().max(1) * rows.min(values.len())
        }
        _ => array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_buffer_memory_size()),
    }
}

fn entry_bytes<T: OffsetSizeTrait>(offsets: &[T], entries: &dyn Array) -> usize {
    let [start, end] = [offsets.first(), offsets.last()].map(|offset| offset.map_or(0, |offset| offset.as_usize()));
    size_of_val(offsets) + value_bytes(&entries.slice(start, end - start))
}

/// How many rows like these fit into `bytes`. It is at least 1.
pub(super) fn rows_within(bytes: usize, batch: &RecordBatch) -> usize {
    let width = batch.columns().iter().map(value_bytes).sum::<usize>().div_ceil(batch.num_rows().max(1));
    (bytes / width.max(1)).max(1)
}

/// Slices of about `bytes` each.
pub(super) fn pieces(batch: RecordBatch, bytes: usize) -> impl Iterator<Item = RecordBatch> {
    let (rows, step) = (batch.num_rows(), rows_within(bytes, &batch));
    (0..rows).step_by(step).map(move |start| batch.slice(start, step.min(rows - start)))
}

/// A copy that points to nothing but its own values.
pub(super) fn compacted(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        DataType::Utf8View if !array.as_string_view().data_buffers().is_empty() => {
            Arc::new(array.as_string_view().gc())
        }
        DataType::BinaryView if !array.as_binary_view().data_buffers().is_empty() => {
            Arc::new(array.as_binary_view().gc())
        }
        ty if ty.is_nested() => {
            let copy = copy_array_data(&array.to_data());
            let children = copy.child_data().iter().map(|child| Ok(compacted(&make_array(child.clone()))?.to_data()));
            let children = children.collect::<Result<_>>()?;
            make_array(copy.into_builder().child_data(children).build()?)
        }
        _ => make_array(copy_array_data(&array.to_data())),
    })
}

/// Copies the columns that hold on to over twice their values, and `spare` bytes more.
fn without_waste(batch: RecordBatch, spare: usize) -> Result<RecordBatch> {
    let is_wasteful = |column: &ArrayRef| {
        let bytes = column.get_buffer_memory_size();
        bytes > spare && bytes - spare > 2 * value_bytes(column)
    };
    let lean = |column| if is_wasteful(column) { compacted(column) } else { Ok(Arc::clone(column)) };
    batch_of(batch.schema_ref(), batch.columns().iter().map(lean).collect::<Result<_>>()?, batch.num_rows())
}

/// A batch that is to be kept for long, and the memory that it takes.
pub(in crate::optimizer) fn held(batch: RecordBatch) -> Result<(RecordBatch, usize)> {
    let batch = without_waste(batch, 1 << 10)?;
    let bytes = batch.get_array_memory_size();
    Ok((batch, bytes))
}

/// A batch for the next operator, which may charge the pool for all that it points to.
pub(super) fn passed_on(batch: RecordBatch) -> Result<RecordBatch> {
    without_waste(batch, 1 << 20)
}
