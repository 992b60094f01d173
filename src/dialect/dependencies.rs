//! DataFusion takes the keys of a GROUP BY to be unique also above an `unnest`, and above a join and a second GROUP BY.
//! It then drops a DISTINCT, a join, or a key of a sort or grouping. So it is left only the keys that tables declare.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchemaRef, FunctionalDependencies, Result};
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{Distinct, LogicalPlan};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::sql::sqlparser::ast::TableFactor;

use super::Rule;

/// The rules that rely on functional dependencies. Any rule may work them out anew, so they go just before each.
const RELYING: [&str; 4] =
    ["eliminate_duplicated_expr", "eliminate_join", "optimize_projections", "replace_distinct_aggregate"];

pub(super) fn install(rules: Vec<Rule>) -> Vec<Rule> {
    let guarded =
        |rule: Rule| RELYING.contains(&rule.name()).then(|| Arc::new(DeclaredKeys) as Rule).into_iter().chain([rule]);
    rules.into_iter().flat_map(guarded).collect()
}

#[derive(Debug)]
struct DeclaredKeys;

impl OptimizerRule for DeclaredKeys {
    fn name(&self) -> &str {
        "nunatak_declared_keys"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        without_derived_keys(plan)
    }
}

/// The SQL planner relies on them too, to add keys to a GROUP BY and to choose a window's frame.
#[derive(Debug, Default)]
pub(crate) struct DeclaredKeysPlanner {
    /// The planner asks again about the relation that we hand back to it.
    is_handed_back: AtomicBool,
}

impl RelationPlanner for DeclaredKeysPlanner {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if self.is_handed_back.fetch_not(Ordering::Relaxed) {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        }
        let mut plan = context.plan(relation)?;
        if !plan.schema().functional_dependencies().is_empty() {
            plan = plan.transform_up(without_derived_keys)?.data;
        }
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
    }
}

/// Of one node, whose inputs have none left.
fn without_derived_keys(mut plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    use LogicalPlan::{Aggregate, Join, Projection, SubqueryAlias, Unnest, Window};
    let has_keys = |plan: &LogicalPlan| !plan.schema().functional_dependencies().is_empty();
    let passes_declared_keys = plan.inputs().into_iter().all(has_keys);
    let schema: &mut DFSchemaRef = match &mut plan {
        Aggregate(node) => &mut node.schema,
        Unnest(node) => &mut node.schema,
        Window(node) => &mut node.schema,
        LogicalPlan::Distinct(Distinct::On(node)) => &mut node.schema,
        Join(node) if !passes_declared_keys => &mut node.schema,
        Projection(node) if !passes_declared_keys => &mut node.schema,
        SubqueryAlias(node) if !passes_declared_keys => &mut node.schema,
        _ => return Ok(Transformed::no(plan)),
    };
    if schema.functional_dependencies().is_empty() {
        return Ok(Transformed::no(plan));
    }
    *schema = Arc::new(schema.as_ref().clone().with_functional_dependencies(FunctionalDependencies::empty())?);
    Ok(Transformed::yes(plan))
}
