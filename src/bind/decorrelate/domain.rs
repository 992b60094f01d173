//! The domain of a subquery: the values that its outer columns take.
//!
//! The outer query is computed a second time to find them. More values than the real ones only cost time, but a missing
//! one would lose rows. So whatever could come out differently the second time, such as a LIMIT, is left out.

use datafusion::common::Column;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan};

use super::{any_expression, below};
use crate::bind::plans::{self, named, value_of, values_of};
use crate::error::{Error, Result};

/// The distinct values of `columns` in `outer`, as the columns `keys`.
pub(super) fn domain(outer: &LogicalPlan, columns: &[Column], keys: &[Column]) -> Result<LogicalPlan> {
    let (rows, values) = repeatable(outer, columns.iter().map(value_of).collect())?;
    let rows =
        plans::project(rows.clone(), values.into_iter().zip(keys).map(|(value, key)| named(value, key)).collect())?;
    plans::aggregate(rows, values_of(keys), Vec::new())
}

fn may_differ(plan: &LogicalPlan) -> bool {
    let picks_rows = |node: &LogicalPlan| matches!(node, LogicalPlan::Limit(_) | LogicalPlan::Window(_));
    plan.exists(|node| Ok(picks_rows(node) || any_expression(node, Expr::is_volatile_node))).unwrap_or(true)
}

/// A part of `plan` that gives the same rows each time and has all its `values`, and those values on its columns.
fn repeatable(plan: &LogicalPlan, values: Vec<Expr>) -> Result<(&LogicalPlan, Vec<Expr>)> {
    if values.iter().any(Expr::is_volatile) {
        return Err(Error::unsupported("this subquery cannot refer to a random value of the outer row"));
    }
    if !may_differ(plan) {
        return Ok((plan, values));
    }
    let has_all =
        |input: &LogicalPlan| values.iter().flat_map(Expr::column_refs).all(|column| input.schema().has_column(column));
    match plan {
        LogicalPlan::Projection(projection) => repeatable(
            &projection.input,
            values.into_iter().map(|value| below(value, projection)).collect::<Result<_>>()?,
        ),
        LogicalPlan::Limit(_) | LogicalPlan::Sort(_) | LogicalPlan::Filter(_) | LogicalPlan::Window(_)
            if let [input] = plan.inputs()[..]
                && has_all(input) =>
        {
            repeatable(input, values)
        }
        LogicalPlan::Aggregate(groups)
            if groups.group_expr.iter().all(|key| key.try_as_col().is_some()) && has_all(&groups.input) =>
        {
            repeatable(&groups.input, values)
        }
        // A side that the join pads with NULLs has more values afterwards.
        LogicalPlan::Join(join)
            if has_all(&join.left) && !matches!(join.join_type, JoinType::Right | JoinType::Full) =>
        {
            repeatable(&join.left, values)
        }
        LogicalPlan::Join(join)
            if has_all(&join.right) && !matches!(join.join_type, JoinType::Left | JoinType::Full) =>
        {
            repeatable(&join.right, values)
        }
        _ if plan.exists(|node| Ok(any_expression(node, Expr::is_volatile_node)))? => {
            Err(Error::unsupported("this subquery cannot refer to outer rows that are chosen at random"))
        }
        // A LIMIT or a window that breaks ties differently is not noticed here.
        _ => Ok((plan, values)),
    }
}
