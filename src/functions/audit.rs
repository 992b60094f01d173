//! Functions that fail the statement.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::Volatility;

use super::{Function, texts};
use crate::error::{Error, Result};
use crate::table::arrays::{checked_cast, wrong_shape};

pub(super) fn functions() -> Vec<Function> {
    let mut functions = vec![
        Function::new("assert_true", &[1, 2], |arguments| {
            if !matches!(arguments[0].data_type(), DataType::Boolean | DataType::Null) {
                return Err(wrong_shape(&arguments[0], "condition"));
            }
            let conditions = checked_cast(&arguments[0], &DataType::Boolean)?;
            let failed = conditions.as_boolean().iter().position(|holds| holds != Some(true));
            fail(failed, arguments.get(1), conditions.len())
        }),
        Function::new("raise_error", &[1], |arguments| {
            fail((!arguments[0].is_empty()).then_some(0), arguments.first(), 0)
        }),
    ];
    // Or else a constant call would be run while planning, even in a branch that no row takes.
    functions.iter_mut().for_each(|function| function.signature.volatility = Volatility::Volatile);
    functions
}

fn fail(row: Option<usize>, messages: Option<&ArrayRef>, rows: usize) -> Result<ArrayRef> {
    let (messages, Some(row)) = (messages.map(texts).transpose()?, row) else {
        return Ok(new_null_array(&DataType::Null, rows));
    };
    let message = messages.as_ref().filter(|messages| messages.is_valid(row)).map(|messages| messages.value(row));
    Err(Error::invalid(message.unwrap_or("the condition is not true")))
}
