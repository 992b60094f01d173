//! A `DataFrame`'s `unnest_columns` of a NULL struct gives whatever values lie under it, where its fields should be NULL.
//!
//! Reported at <https://github.com/apache/datafusion/issues/25293>.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, Unnest};

use super::shield::Shield;

pub(super) fn with_null_fields(unnest: Unnest) -> Result<Transformed<LogicalPlan>> {
    let columns = unnest.input.schema().columns().into_iter().enumerate().map(|(index, column)| {
        let value = Expr::Column(column.clone());
        match unnest.struct_type_columns.contains(&index) {
            true => Shield::NullFields.call(vec![value]).alias_qualified(column.relation, column.name),
            false => value,
        }
    });
    let input = LogicalPlan::Projection(Projection::try_new(columns.collect(), Arc::clone(&unnest.input))?);
    Ok(Transformed::yes(LogicalPlan::Unnest(Unnest { input: Arc::new(input), ..unnest })))
}
