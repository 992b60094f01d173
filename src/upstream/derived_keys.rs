//! DataFusion takes the keys of a GROUP BY to be unique also above an `unnest`, and above a join and a second GROUP BY.
//! It then drops a DISTINCT, a join, or a key of a sort or grouping. So it is left only the keys that tables declare.
//!
//! Reported in part at <https://github.com/apache/datafusion/pull/24787>.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchemaRef, FunctionalDependencies, Result};
use datafusion::logical_expr::{Distinct, LogicalPlan};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::rules::{Rule, Stock};

/// The rules that rely on functional dependencies. Any rule may work them out anew, so they go just before each.
const RELYING: [Stock; 4] =
    [Stock::EliminateDuplicatedExpr, Stock::EliminateJoin, Stock::OptimizeProjections, Stock::ReplaceDistinct];

pub(super) fn install(rules: Vec<Rule>) -> Vec<Rule> {
    RELYING.into_iter().fold(rules, |rules, stock| stock.preceded(rules, Arc::new(DeclaredKeys)))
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

/// Of one node, whose inputs have none left.
pub(crate) fn without_derived_keys(mut plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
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
