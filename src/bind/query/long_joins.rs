//! Keeps a long chain of joins narrow. With all its tables' columns at each join, DataFusion would plan it in cubic time.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::common::Column;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, Join, JoinType, LogicalPlan};

use crate::bind::plans::{self, columns_read, is_self_contained, values_of};
use crate::error::Result;

/// A shorter chain stays whole, so that DataFusion can reorder it.
const MANY_JOINS: usize = 32;

/// The first table of a chain, and its joins in order.
fn chain(mut plan: &LogicalPlan) -> (&LogicalPlan, Vec<&Join>) {
    let mut joins = Vec::new();
    while let LogicalPlan::Join(join) = plan
        && matches!(join.join_type, JoinType::Inner | JoinType::Left)
        && join.on.is_empty()
    {
        joins.push(join);
        plan = &join.left;
    }
    joins.reverse();
    (plan, joins)
}

/// The tables of FROM with only the columns that are still `needed` after each join, and what is left of the WHERE.
pub(super) fn narrowed(
    from: LogicalPlan,
    selection: Option<Expr>,
    needed: &HashSet<Column>,
) -> Result<(LogicalPlan, Vec<Expr>)> {
    let (first, joins) = chain(&from);
    if joins.len() < MANY_JOINS {
        return Ok((from, selection.into_iter().collect()));
    }
    let tables = (0..)
        .zip(&joins)
        .flat_map(|(step, join)| join.right.schema().columns().into_iter().map(move |one| (one, step)));
    let arrival: HashMap<Column, usize> = tables.collect();
    // A condition of WHERE goes to the first join that has all its columns.
    let (mut placed, mut rest) = (vec![Vec::new(); joins.len()], Vec::new());
    for condition in selection.clone().into_iter().flat_map(split_conjunction_owned) {
        match is_self_contained(&condition) && !condition.is_volatile() {
            true => placed
                [columns_read(&condition).into_iter().filter_map(|one| arrival.get(one)).max().copied().unwrap_or(0)]
            .push(condition),
            false => rest.push(condition),
        }
    }
    let reads_earlier =
        |step: usize| placed[step].iter().flat_map(columns_read).any(|one| arrival.get(one) != Some(&step));
    if (0..joins.len()).any(|step| joins[step].filter.is_none() && !reads_earlier(step)) {
        // In this order there would be a cross product.
        return Ok((from, selection.into_iter().collect()));
    }
    let mut last_use = HashMap::<&Column, usize>::new();
    for (step, join) in joins.iter().enumerate() {
        last_use.extend(join.filter.iter().chain(&placed[step]).flat_map(columns_read).map(|one| (one, step)));
    }
    last_use.extend(rest.iter().flat_map(columns_read).chain(needed).map(|one| (one, usize::MAX)));

    let mut plan = first.clone();
    for (step, join) in joins.iter().enumerate() {
        let joined =
            plans::join(plan, Arc::unwrap_or_clone(Arc::clone(&join.right)), join.join_type, join.filter.clone())?;
        let mut kept = joined.schema().columns();
        kept.retain(|column| last_use.get(column).is_some_and(|last| *last > step));
        plan = plans::project(plans::filter(joined, placed[step].clone())?, values_of(&kept))?;
    }
    Ok((plan, rest))
}
