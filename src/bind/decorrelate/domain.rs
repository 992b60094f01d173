//! The domain of a subquery: the values that its outer columns take.
//!
//! The outer query is read a second time to find them, and a value that was missing then would lose rows. So whatever could
//! come out differently the second time is computed only once, and shared.

use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;

use super::any_expression;
use crate::bind::plans::{self, named, round_of, subquery_of, value_of, values_of};
use crate::error::{Error, Result};
use crate::optimizer::Shared;

/// The distinct values of `columns` in `outer`, as the columns `keys`.
pub(super) fn domain(outer: &LogicalPlan, columns: &[Column], keys: &[Column]) -> Result<LogicalPlan> {
    let values = columns.iter().zip(keys).map(|(column, key)| named(value_of(column), key));
    plans::aggregate(plans::project(outer.clone(), values.collect())?, values_of(keys), Vec::new())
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

pub(super) fn is_repeatable(plan: &LogicalPlan) -> bool {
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
