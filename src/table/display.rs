//! Values and types as people see them.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::DataType;

use super::{Type, arrays};
use crate::error::Result;

/// The rows with variants as JSON and geometries as WKT, so that Arrow's formatters and writers can show them.
pub fn printable(rows: &RecordBatch) -> Result<RecordBatch> {
    let names = rows.schema_ref().fields().iter().map(|field| field.name());
    let columns = names.zip(rows.columns()).map(|(name, column)| Ok((name, arrays::printable(column)?, true)));
    match columns.collect::<Result<Vec<_>>>()? {
        none if none.is_empty() => Ok(rows.clone()),
        columns => Ok(RecordBatch::try_from_iter_with_nullable(columns)?),
    }
}

/// A type as DESCRIBE shows it, such as `array<bigint>`.
pub fn type_name(data_type: &DataType) -> String {
    Type::describe(data_type)
}
