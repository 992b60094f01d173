//! Fills in generated columns. Until then a NULL stands for each value that the statement has left to the table.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{Array, Int64Array};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result as DataFusionResult;
use datafusion::common::cast::as_int64_array;
use datafusion::common::utils::take_function_args;
use datafusion::logical_expr::{ColumnarValue, Expr, LogicalPlan, Projection, ScalarFunctionArgs, ScalarUDF};
use datafusion::logical_expr::{ScalarUDFImpl, Signature, Volatility, lit, when};

use super::sink;
use crate::error::Result;
use crate::table::IdentityCounter;
use crate::write::{Action, Layout};

/// `expressions` has, by its index, each column that is computed from a row's other columns.
pub(crate) fn generating(plan: LogicalPlan, expressions: Vec<(usize, Expr)>) -> Result<LogicalPlan> {
    let Some(write) = sink::write_of(&plan).filter(|write| write.layout != Layout::Deletes) else { return Ok(plan) };
    let fields = &write.table.schema().fields;
    let action = |rows: &LogicalPlan| match write.layout {
        Layout::Changes => rows.schema().columns().pop().map(Expr::Column),
        _ => None,
    };
    sink::with_input(plan, |mut rows| {
        for counter in &write.identities {
            let Some(index) = fields.iter().position(|field| field.id == counter.field_id) else { continue };
            let signature = Signature::exact(vec![DataType::Int64], Volatility::Volatile);
            let next = ScalarUDF::new_from_impl(NextIdentity { counter: Arc::clone(counter), signature });
            let is_new = action(&rows).map_or(lit(true), |action| action.eq(lit(Action::Insert as i8)));
            rows = with_replaced(rows, index, |own| Ok(when(is_new, next.call(vec![own.clone()])).otherwise(own)?))?;
        }
        for (index, value) in expressions {
            let has_values = action(&rows).map_or(lit(true), |action| action.not_eq(lit(Action::Delete as i8)));
            rows = with_replaced(rows, index, |own| {
                Ok(when(has_values.and(own.clone().is_null()), value).otherwise(own)?)
            })?;
        }
        Ok(rows)
    })
}

fn with_replaced(rows: LogicalPlan, index: usize, value: impl FnOnce(Expr) -> Result<Expr>) -> Result<LogicalPlan> {
    let mut columns: Vec<_> = rows.schema().columns().into_iter().map(Expr::Column).collect();
    columns[index] = value(columns[index].clone())?.alias(rows.schema().field(index).name());
    Ok(LogicalPlan::Projection(Projection::try_new(columns, Arc::new(rows))?))
}

/// Puts a new value in the place of each NULL. It cannot travel, so on a cluster all values still come from one counter.
#[derive(Debug)]
struct NextIdentity {
    counter: Arc<IdentityCounter>,
    signature: Signature,
}

impl PartialEq for NextIdentity {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.counter, &other.counter)
    }
}

impl Eq for NextIdentity {}

impl Hash for NextIdentity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.counter.field_id.hash(state);
    }
}

impl ScalarUDFImpl for NextIdentity {
    fn name(&self) -> &str {
        "next_identity"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DataFusionResult<DataType> {
        Ok(DataType::Int64)
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        let [given] = take_function_args(self.name(), arguments.args)?;
        let given = given.into_array(arguments.number_rows)?;
        let mut new = self.counter.take(given.null_count())?;
        let values: Int64Array = as_int64_array(&given)?.iter().map(|own| own.or_else(|| new.next())).collect();
        Ok(ColumnarValue::Array(Arc::new(values)))
    }
}
