//! Several values of any types as one binary, which is equal only where they all are.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BinaryViewArray};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};

use crate::table::arrays::descend;
use crate::table::wire::any_arguments;

const NAME: &str = "row_key";

/// Takes columns, each with the indexes of the struct fields that lead to the value.
pub(super) fn encoded(values: impl Iterator<Item = (Arc<dyn PhysicalExpr>, Vec<usize>)>) -> Arc<dyn PhysicalExpr> {
    let (columns, paths) = values.unzip();
    let function = ScalarUDF::new_from_impl(Encode { paths, signature: any_arguments() });
    let field = Field::new(NAME, DataType::BinaryView, false);
    Arc::new(ScalarFunctionExpr::new(NAME, function.into(), columns, field.into(), Arc::default()))
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) struct Encode {
    paths: Vec<Vec<usize>>,
    #[serde(skip, default = "any_arguments")]
    signature: Signature,
}

impl ScalarUDFImpl for Encode {
    fn name(&self) -> &str {
        NAME
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::BinaryView)
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let value =
            |(column, path): (&ColumnarValue, &Vec<usize>)| descend(&column.to_array(arguments.number_rows)?, path);
        let values: Vec<ArrayRef> =
            arguments.args.iter().zip(&self.paths).map(value).collect::<crate::error::Result<_>>()?;
        let converter =
            RowConverter::new(values.iter().map(|array| SortField::new(array.data_type().clone())).collect())?;
        let rows = converter.convert_columns(&values)?;
        Ok(ColumnarValue::Array(Arc::new(BinaryViewArray::from_iter_values(rows.iter().map(|row| row.data())))))
    }
}
