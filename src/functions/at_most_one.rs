//! The value of a correlated subquery, which may have one row at most.

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result as DataFusionResult, internal_datafusion_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};

use crate::error::Error;

const AT_MOST_ONE: &str = "scalar_subquery_value";

pub(crate) fn at_most_one() -> Arc<ScalarUDF> {
    Arc::new(ScalarUDF::new_from_impl(AtMostOne(Signature::any(2, Volatility::Immutable))))
}

/// Takes a subquery's row count and its first value.
#[derive(Debug, PartialEq, Eq, Hash)]
struct AtMostOne(Signature);

impl ScalarUDFImpl for AtMostOne {
    fn name(&self) -> &str {
        AT_MOST_ONE
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> DataFusionResult<DataType> {
        arguments.last().cloned().ok_or_else(|| internal_datafusion_err!("{AT_MOST_ONE} needs arguments"))
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        let [counts, value] = datafusion::common::utils::take_function_args(AT_MOST_ONE, arguments.args)?;
        match counts.into_array(1)?.as_primitive_opt::<Int64Type>().and_then(datafusion::arrow::compute::max) {
            Some(count @ 2..) => {
                Err(Error::invalid(format!("a subquery that is used as a value returned {count} rows")).into())
            }
            _ => Ok(value),
        }
    }
}
