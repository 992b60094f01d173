//! The domain of a subquery: the values that its outer columns take.
//!
//! The outer query is read a second time to find them, and a value that was missing then would lose rows. So whatever could
//! come out differently the second time is computed only once, and shared.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, ScalarValue};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, lit};

use super::any_expression;
use crate::bind::plans::{self, is_self_contained, round_of, subquery_of, value_of};
use crate::error::{Error, Result};
use crate::optimizer::Shared;
use crate::table::arrays::holds;
use crate::upstream::Shield;

/// Whether two values of this type that are equal are also the same. -0.0 equals 0.0, a month equals 30 days, and variants
/// cannot be compared at all.
pub(super) fn is_plain(ty: &DataType) -> bool {
    !holds(ty, &|part| part.is_floating() || part.is_nested() || matches!(part, DataType::Interval(_) | DataType::Null))
}

/// What stands for an outer value as a key: the value itself if it is plain, and else its bytes.
pub(super) fn as_key(column: &Column, ty: &DataType) -> Result<Expr> {
    Ok(if is_plain(ty) {
        value_of(column)
    } else {
        Shield::Packed.call(vec![value_of(column), lit(ScalarValue::try_new_null(ty)?)])
    })
}

pub(super) fn from_key(key: &Column, ty: &DataType) -> Result<Expr> {
    Ok(if is_plain(ty) {
        value_of(key)
    } else {
        Shield::Unpacked.call(vec![lit(ScalarValue::try_new_null(ty)?), value_of(key)])
    })
}

/// Rows that have all the values of `columns` in `outer`, which becomes repeatable where they come from.
///
/// It passes over the joins that add no value, such as those of earlier subqueries. With them, the plan would double for each.
pub(super) fn source(outer: &mut LogicalPlan, columns: &[Column]) -> Result<LogicalPlan> {
    if !has_needless_join(outer, columns) {
        *outer = repeatable(std::mem::take(outer))?;
        return Ok(outer.clone());
    }
    match outer {
        LogicalPlan::Join(join) => source(Arc::make_mut(&mut join.left), columns),
        LogicalPlan::Projection(projection) => source(Arc::make_mut(&mut projection.input), columns),
        LogicalPlan::Filter(filter) => {
            let rows = source(Arc::make_mut(&mut filter.input), columns)?;
            narrowed(rows, split_conjunction(&filter.predicate))
        }
        _ => Err(Error::internal("a subquery's outer rows have no source")),
    }
}

/// Applies those of the conditions that can be tested again on these rows.
pub(super) fn narrowed<'e>(rows: LogicalPlan, conditions: impl IntoIterator<Item = &'e Expr>) -> Result<LogicalPlan> {
    let has_columns = |one: &Expr| one.column_refs().into_iter().all(|column| rows.schema().has_column(column));
    let usable = conditions.into_iter().filter(|one| is_self_contained(one) && !one.is_volatile() && has_columns(one));
    let usable: Vec<_> = usable.cloned().collect();
    plans::filter(rows, usable)
}

fn has_needless_join(plan: &LogicalPlan, columns: &[Column]) -> bool {
    use JoinType::{Left, LeftAnti, LeftMark, LeftSemi};
    let has_all = |input: &LogicalPlan| columns.iter().all(|column| input.schema().has_column(column));
    match plan {
        LogicalPlan::Join(join) => {
            matches!(join.join_type, Left | LeftSemi | LeftAnti | LeftMark) && has_all(&join.left)
        }
        LogicalPlan::Projection(projection) => {
            columns.iter().all(|column| projection.expr.contains(&value_of(column)))
                && has_needless_join(&projection.input, columns)
        }
        LogicalPlan::Filter(filter) => has_needless_join(&filter.input, columns),
        _ => false,
    }
}

/// A LIMIT or a window may break ties another way. Even a sum of floats depends on the order of its rows.
fn may_differ(node: &LogicalPlan) -> bool {
    match node {
        LogicalPlan::Limit(_) | LogicalPlan::Window(_) => true,
        LogicalPlan::Aggregate(aggregate) if !aggregate.aggr_expr.is_empty() => true,
        LogicalPlan::TableScan(scan) => {
            round_of(node).is_none() && source_as_provider(&scan.source).is_ok_and(|table| table.is::<StreamingTable>())
        }
        _ => any_expression(node, |part| {
            part.is_volatile_node() || subquery_of(part).is_some_and(|query| !is_repeatable(&query.subquery))
        }),
    }
}

fn is_repeatable(plan: &LogicalPlan) -> bool {
    Shared::of(plan).is_some() || (!may_differ(plan) && plan.inputs().into_iter().all(is_repeatable))
}

/// Whether it reads the rounds of a recursive query that is round it.
fn changes_each_round(plan: &LogicalPlan, inside: &[&str]) -> bool {
    let own = if let LogicalPlan::RecursiveQuery(query) = plan { Some(query.name.as_str()) } else { None };
    let inside: Vec<_> = inside.iter().copied().chain(own).collect();
    round_of(plan).is_some_and(|name| !inside.contains(&name))
        || plan.inputs().into_iter().any(|input| changes_each_round(input, &inside))
}

/// A plan whose copies all give the same rows.
pub(super) fn repeatable(plan: LogicalPlan) -> Result<LogicalPlan> {
    let shared = plan.transform_down(|node| {
        Ok(match () {
            () if Shared::of(&node).is_some() => Transformed::new(node, false, TreeNodeRecursion::Jump),
            () if !may_differ(&node) => Transformed::no(node),
            () if !changes_each_round(&node, &[]) => {
                Transformed::new(Shared::over(node), true, TreeNodeRecursion::Jump)
            }
            // An earlier subquery made this node. The binder refuses any other aggregate or window on a round's rows.
            () if matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Window(_)) => Transformed::no(node),
            () => {
                let cause =
                    "in a recursive query, this subquery cannot refer to rows that a LIMIT or a random value chose";
                return Err(Error::unsupported(cause).into());
            }
        })
    });
    Ok(shared?.data)
}
