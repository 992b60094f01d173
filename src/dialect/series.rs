//! The table functions `generate_series` and `range` of timestamps, which DataFusion has only in nanoseconds.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, ScalarValue};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, cast, ident, lit};

type Table = Arc<dyn TableProvider>;

/// The series that `call` gives, in nanoseconds only if an argument is.
pub(crate) fn series(mut arguments: Vec<Expr>, call: impl FnOnce(&[Expr]) -> Result<Table>) -> Result<Table> {
    let is_in_nanos = |argument: &Expr| matches!(argument.as_literal(), Some(ScalarValue::TimestampNanosecond(..)));
    let is_asked_for = arguments.iter().any(is_in_nanos);
    for argument in &mut arguments {
        if let Some(value) = argument.as_literal()
            && let DataType::Timestamp(_, zone) = value.data_type()
        {
            *argument = lit(value.cast_to(&DataType::Timestamp(TimeUnit::Nanosecond, zone))?);
        }
    }
    let table = call(&arguments)?;
    match &table.schema().fields()[..] {
        [field] if let (DataType::Timestamp(_, zone), false) = (field.data_type(), is_asked_for) => {
            let value = cast(ident(field.name()), DataType::Timestamp(TimeUnit::Microsecond, zone.clone()));
            let rows = LogicalPlanBuilder::scan("series", provider_as_source(Arc::clone(&table)), None)?;
            Ok(Arc::new(ViewTable::new(rows.project([value.alias(field.name())])?.build()?, None)))
        }
        _ => Ok(table),
    }
}
