//! DataFusion's sort-merge join gives wrong rows if its filter's columns are not where it expects them.
//!
//! Reported at <https://github.com/apache/datafusion/pull/25489>.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinSide, Result};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{HashJoinExec, SortMergeJoinExec};

use super::fence::Plan;

/// The same join, by sorting.
pub(crate) fn instead_of(join: &HashJoinExec) -> Result<Plan> {
    let (left, right, on) = (Arc::clone(join.left()), Arc::clone(join.right()), join.on().to_vec());
    let (order, filter) = (vec![SortOptions::default(); on.len()], join.filter().map(left_side_first).transpose()?);
    Ok(Arc::new(SortMergeJoinExec::try_new(left, right, on, filter, *join.join_type(), order, join.null_equality())?))
}

/// A hash join whose sides were swapped has the right side's columns first.
fn left_side_first(filter: &JoinFilter) -> Result<JoinFilter> {
    let columns = filter.column_indices();
    let mut order: Vec<_> = (0..columns.len()).collect();
    order.sort_by_key(|old| columns[*old].side != JoinSide::Left);
    let moved = Arc::clone(filter.expression()).transform_up(|expr| {
        let moved = expr
            .downcast_ref::<Column>()
            .and_then(|column| Some(Column::new(column.name(), order.iter().position(|old| *old == column.index())?)));
        Ok(moved.map_or(Transformed::no(expr), |column| Transformed::yes(Arc::new(column) as _)))
    })?;
    let schema = Arc::new(filter.schema().project(&order)?);
    Ok(JoinFilter::new(moved.data, order.iter().map(|old| columns[*old].clone()).collect(), schema))
}
