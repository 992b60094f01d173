//! Refuses correlated subqueries that DataFusion would turn into a join with other rows.
//!
//! It lifts the correlated condition to the top of the subquery, past operators that the condition
//! must come before.

use std::collections::HashSet;

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::utils::{find_out_reference_exprs, split_conjunction};
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;

use crate::error::Error;

#[derive(Debug)]
pub(super) struct SoundCorrelation;

impl AnalyzerRule for SoundCorrelation {
    fn name(&self) -> &str {
        "nunatak_sound_correlation"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.apply_with_subqueries(|node| {
            node.apply_expressions(|root| {
                root.apply(|expr| {
                    let (query, may_aggregate) = match expr {
                        Expr::ScalarSubquery(scalar) => (&scalar.subquery, true),
                        Expr::Exists(test) => (&test.subquery.subquery, false),
                        Expr::InSubquery(test) => (&test.subquery.subquery, false),
                        Expr::SetComparison(test) => (&test.subquery.subquery, false),
                        _ => return Ok(TreeNodeRecursion::Continue),
                    };
                    if is_correlated(query, may_aggregate)? {
                        refuse_duplicate_names(query)?;
                    }
                    Ok(TreeNodeRecursion::Continue)
                })
            })
        })?;
        Ok(plan)
    }
}

/// Once the conditions are lifted, an inner column and an outer one of the same full name are one.
fn refuse_duplicate_names(query: &LogicalPlan) -> Result<()> {
    let (mut inner, mut outer) = (HashSet::new(), Vec::new());
    query.apply(|node| {
        node.apply_expressions(|root| {
            for condition in split_conjunction(root).into_iter().filter(|condition| condition.contains_outer()) {
                inner.extend(condition.column_refs().into_iter().cloned());
                outer.extend(find_out_reference_exprs(condition));
            }
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    match outer
        .iter()
        .find_map(|expr| if let Expr::OuterReferenceColumn(_, column) = expr { inner.get(column) } else { None })
    {
        Some(column) => Err(Error::unsupported(format!(
            "{column} is used both inside and outside a subquery; give one table an alias"
        ))
        .into()),
        None => Ok(()),
    }
}

/// `may_aggregate` holds where DataFusion supplies the row of an aggregate over no rows.
fn is_correlated(plan: &LogicalPlan, may_aggregate: bool) -> Result<bool> {
    let may_aggregate_below = may_aggregate && !matches!(plan, LogicalPlan::Aggregate(_) | LogicalPlan::Join(_));
    let inputs: Vec<_> =
        plan.inputs().into_iter().map(|input| is_correlated(input, may_aggregate_below)).collect::<Result<_>>()?;
    let own = plan.contains_outer_reference();
    let obstacle = match (plan, &inputs[..]) {
        (LogicalPlan::Window(_), [true]) => "a window function",
        (LogicalPlan::Limit(limit), [true]) if limit.skip.is_some() => "OFFSET",
        (LogicalPlan::Aggregate(aggregate), [true]) if aggregate.group_expr.is_empty() && !may_aggregate => {
            "an aggregate without GROUP BY under EXISTS or IN; compare with the subquery's value instead"
        }
        (LogicalPlan::Join(join), [left, right]) => match join.join_type {
            JoinType::Inner => "",
            JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti if !right && !own => "",
            JoinType::Right | JoinType::RightSemi | JoinType::RightAnti if !left && !own => "",
            _ if *left || *right || own => "an outer join",
            _ => "",
        },
        _ => "",
    };
    match obstacle {
        "" => Ok(own || inputs.contains(&true)),
        _ => Err(Error::unsupported(format!("a subquery cannot refer to the outer row from below {obstacle}")).into()),
    }
}
