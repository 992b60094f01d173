//! Computes only those shared rows that some reader wants. It runs when the filters have come down to the [`Shared`] nodes.
//!
//! If one reader wants `year = 2001` and the other `year = 2002`, the rows are filtered by the OR of the two. If the readers
//! filter by different columns, no such condition would reach the scans, and each reader gets a plan of its own again.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::utils::{conjunction, disjunction, merge_schema, split_conjunction};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, Operator};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use super::{Purpose, Shared};
use crate::upstream::Failures;

#[derive(Debug)]
pub(in crate::optimizer) struct FilterShared(pub Failures);

/// Whether it only compares columns and constants, and so cannot fail on another reader's rows.
fn is_plain(expr: &Expr) -> bool {
    use Operator::*;
    match expr {
        Expr::Column(_) | Expr::Literal(..) => true,
        Expr::BinaryExpr(test) => {
            matches!(test.op, And | Or | Eq | NotEq | Lt | LtEq | Gt | GtEq)
                && is_plain(&test.left)
                && is_plain(&test.right)
        }
        Expr::InList(list) => is_plain(&list.expr) && list.list.iter().all(is_plain),
        Expr::IsNull(value) | Expr::IsNotNull(value) => is_plain(value),
        _ => false,
    }
}

/// For each column that every reader tests plainly, what any of them lets pass.
fn common_conditions(readers: &[Vec<Expr>]) -> BTreeMap<&Column, Expr> {
    let only_of = |column: &Column, conditions: &[Expr]| {
        let is_about = |condition: &&Expr| is_plain(condition) && condition.column_refs().into_iter().eq([column]);
        conjunction(conditions.iter().filter(is_about).cloned())
    };
    let common = |column| {
        let mut each = Vec::new();
        for conditions in readers {
            let own = only_of(column, conditions)?;
            if !each.contains(&own) {
                each.push(own);
            }
        }
        Some((column, disjunction(each)?))
    };
    readers.first().into_iter().flatten().flat_map(Expr::column_refs).filter_map(common).collect()
}

enum Choice {
    Apart,
    Together(Option<Expr>),
}

/// Whether the plan computes something that a reader's filter may be there to keep some rows from, such as a division.
fn needs_guards(plan: &LogicalPlan, failures: Failures) -> bool {
    let needs_guard = |node: &LogicalPlan| match node {
        LogicalPlan::Aggregate(_) | LogicalPlan::Projection(_) | LogicalPlan::Window(_) => {
            let schema = merge_schema(&node.inputs());
            Ok(node.expressions().iter().any(|expr| (failures.needs_guard)(expr, &schema)))
        }
        _ => Ok(false),
    };
    plan.exists(needs_guard).unwrap_or(true)
}

fn choose(keys: &[Column], needs_guards: bool, readers: &[Vec<Expr>]) -> Choice {
    let reaches_scans = |condition: &Expr| {
        condition.any_column_refs() && condition.column_refs().into_iter().all(|column| keys.contains(column))
    };
    let common = common_conditions(readers);
    let are_all_selective = readers.iter().all(|conditions| conditions.iter().any(reaches_scans));
    let loses_guard = needs_guards && readers.iter().flatten().any(reaches_scans);
    match readers.len() < 2 || loses_guard || (are_all_selective && !common.keys().any(|column| keys.contains(column)))
    {
        true => Choice::Apart,
        false => Choice::Together(conjunction(common.into_values())),
    }
}

impl OptimizerRule for FilterShared {
    fn name(&self) -> &str {
        "nunatak_filter_shared"
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let (mut readers, mut above) = (HashMap::<u64, (Vec<Column>, bool, Vec<Vec<Expr>>)>::new(), Vec::new());
        plan.apply_with_subqueries(|node| {
            match node {
                LogicalPlan::Filter(filter) if Shared::of(&filter.input).is_some() => {
                    above.push((
                        Arc::as_ptr(&filter.input),
                        split_conjunction(&filter.predicate).into_iter().cloned().collect(),
                    ));
                }
                _ if let Some(shared) = Shared::of(node) => {
                    let conditions = above.pop_if(|(input, _)| std::ptr::eq(*input, node)).map(|(_, own)| own);
                    if let Purpose::Undecided(keys) = &shared.purpose {
                        let (.., all) = readers
                            .entry(shared.id)
                            .or_insert_with(|| (keys.clone(), needs_guards(&shared.input, self.0), Vec::new()));
                        all.push(conditions.unwrap_or_default());
                    }
                }
                _ => {}
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        if readers.is_empty() {
            return Ok(Transformed::no(plan));
        }
        let choices: HashMap<_, _> =
            readers.iter().map(|(id, (keys, needs_guards, all))| (*id, choose(keys, *needs_guards, all))).collect();
        plan.transform_up_with_subqueries(|node| {
            let Some((shared, choice)) = Shared::of(&node).and_then(|shared| Some((shared, choices.get(&shared.id)?)))
            else {
                return Ok(Transformed::no(node));
            };
            let input = match choice {
                Choice::Apart => return Ok(Transformed::yes(shared.input.clone())),
                Choice::Together(None) => shared.input.clone(),
                Choice::Together(Some(wanted)) => {
                    LogicalPlan::Filter(Filter::try_new(wanted.clone(), Arc::new(shared.input.clone()))?)
                }
            };
            Ok(Transformed::yes(Shared { input, purpose: Purpose::LessWork, ..shared.clone() }.into_plan()))
        })
    }
}
