//! Finds the parts of a plan that come more than once, as those of a WITH query or a view do that is used twice.
//!
//! Only aggregates, windows and their kin are shared. Their rows are few or costly. A plain scan or join is cheaper to run
//! again, with each reader's own filters and join keys, than to keep.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{Column, JoinType, Result};
use datafusion::config::ConfigOptions;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;

use super::{Pruning, Purpose, Shared, new_id};

#[derive(Debug)]
pub(in crate::optimizer) struct ShareRepeats;

fn is_worth_sharing(plan: &LogicalPlan) -> bool {
    fn below(plan: &LogicalPlan) -> &LogicalPlan {
        match plan {
            LogicalPlan::Projection(node) => below(&node.input),
            LogicalPlan::SubqueryAlias(node) => below(&node.input),
            other => other,
        }
    }
    match plan {
        LogicalPlan::Aggregate(_) | LogicalPlan::Window(_) | LogicalPlan::Distinct(_) => true,
        // INTERSECT and EXCEPT are such joins.
        LogicalPlan::Join(join) if matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti) => {
            is_worth_sharing(below(&join.left))
        }
        _ => false,
    }
}

/// The columns by which a filter above the node would be moved below it.
fn keys(plan: &LogicalPlan) -> Vec<Column> {
    let columns = plan.schema().columns();
    match plan {
        LogicalPlan::Aggregate(node) => columns[..columns.len() - node.aggr_expr.len()].to_vec(),
        LogicalPlan::Window(node) => node.input.schema().columns(),
        LogicalPlan::Distinct(Distinct::On(_)) => Vec::new(),
        _ => columns,
    }
}

/// Which tables a plan reads, since equal plans can read two versions of a table. `None` if it reads none, or if two runs
/// could give other rows.
fn tables(plan: &LogicalPlan) -> Option<Vec<usize>> {
    let mut tables = Vec::new();
    let walk = plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            tables.push(Arc::as_ptr(&source_as_provider(&scan.source)?).addr());
        }
        let is_own = node.contains_outer_reference() || node.expressions().iter().any(Expr::is_volatile);
        Ok(if is_own { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    (walk.ok()? == TreeNodeRecursion::Continue && !tables.is_empty()).then_some(tables)
}

/// Each part that has been seen, and its id if it has come again.
#[derive(Default)]
struct Parts(HashMap<u64, Vec<(LogicalPlan, Option<u64>)>>);

impl Parts {
    fn like(&mut self, plan: &LogicalPlan) -> &mut Vec<(LogicalPlan, Option<u64>)> {
        let mut hasher = DefaultHasher::new();
        plan.schema().fields().iter().for_each(|field| field.name().hash(&mut hasher));
        self.0.entry(hasher.finish()).or_default()
    }

    fn id_of(&mut self, plan: &LogicalPlan) -> Option<&mut Option<u64>> {
        let is_same = |other: &LogicalPlan| other == plan && tables(plan).is_some_and(|own| Some(own) == tables(other));
        self.like(plan).iter_mut().find(|(other, _)| is_same(other)).map(|(_, id)| id)
    }
}

/// A recursive query's rows differ from round to round, and shared rows are run only once anyway.
fn is_closed(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::RecursiveQuery(_)) || Shared::of(plan).is_some()
}

impl AnalyzerRule for ShareRepeats {
    fn name(&self) -> &str {
        "nunatak_share_repeats"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let (mut parts, mut has_repeats) = (Parts::default(), false);
        plan.apply_with_subqueries(|node| {
            if is_closed(node) {
                return Ok(TreeNodeRecursion::Jump);
            }
            if is_worth_sharing(node) {
                if let Some(id) = parts.id_of(node) {
                    id.get_or_insert_with(new_id);
                    has_repeats = true;
                    return Ok(TreeNodeRecursion::Jump);
                }
                parts.like(node).push((node.clone(), None));
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        if has_repeats { Ok(with_shared(plan, &mut parts)?.data) } else { Ok(plan) }
    }
}

fn with_shared(plan: LogicalPlan, parts: &mut Parts) -> Result<Transformed<LogicalPlan>> {
    use datafusion::common::tree_node::TreeNode;
    if is_closed(&plan) {
        return Ok(Transformed::no(plan));
    }
    let id = is_worth_sharing(&plan).then(|| *parts.id_of(&plan)?).flatten();
    let plan = plan.map_subqueries(|query| with_shared(query, parts))?;
    let plan = plan.transform_data(|plan| plan.map_children(|input| with_shared(input, parts)))?;
    let Some(id) = id else { return Ok(plan) };
    let purpose = Purpose::Undecided(keys(&plan.data));
    Ok(Transformed::yes(Shared { id, input: plan.data, pruning: Pruning::Pending, purpose }.into_plan()))
}
