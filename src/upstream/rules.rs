//! What the workarounds share: DataFusion's rules by name, and ways to walk a plan.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::OptimizerRule;

pub(super) type Rule = Arc<dyn OptimizerRule + Send + Sync>;

macro_rules! stock_rules {
    ($($rule:ident = $name:literal,)*) => {
        /// The rules of DataFusion's that we find by name. An application's state may lack one, so that is no error. A test
        /// fails if a new version of DataFusion lacks one.
        #[derive(Debug, Clone, Copy)]
        pub(crate) enum Stock { $($rule,)* }

        const NAMES: &[&str] = &[$($name,)*];
    };
}

stock_rules! {
    TypeCoercion = "type_coercion",
    EliminateDuplicatedExpr = "eliminate_duplicated_expr",
    EliminateJoin = "eliminate_join",
    ExtractEquijoinPredicate = "extract_equijoin_predicate",
    ExtractLeaves = "extract_leaf_expressions",
    PushDownLeaves = "push_down_leaf_projections",
    OptimizeProjections = "optimize_projections",
    PushDownFilter = "push_down_filter",
    ReplaceDistinct = "replace_distinct_aggregate",
    SingleDistinct = "single_distinct_aggregation_to_group_by",
    AggregateStatistics = "aggregate_statistics",
    EnsureRequirements = "EnsureRequirements",
    FilterPushdown = "FilterPushdown",
    LastFilterPushdown = "FilterPushdown(Post)",
    JoinSelection = "join_selection",
    LimitPushPastWindows = "LimitPushPastWindows",
    SanityCheckPlan = "SanityCheckPlan",
    TopGroups = "LimitAggregation",
}

impl Stock {
    pub fn is(self, name: &str) -> bool {
        NAMES[self as usize] == name
    }

    /// Puts `ours` just before each run of this rule.
    pub(super) fn preceded(self, rules: Vec<Rule>, ours: Rule) -> Vec<Rule> {
        rules
            .into_iter()
            .flat_map(|rule| self.is(rule.name()).then(|| Arc::clone(&ours)).into_iter().chain([rule]))
            .collect()
    }
}

/// What the dialect knows about the expressions that can fail on a row.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Failures {
    pub can_fail: fn(&Expr, &DFSchema) -> bool,
    /// Whether it fails on ordinary values, such as a zero, and not only on the largest.
    pub needs_guard: fn(&Expr, &DFSchema) -> bool,
    /// Restates a condition for rows that may not have passed some earlier conditions.
    pub guarded_by: fn(Expr, &[&Expr], &DFSchema) -> Result<Expr>,
}

/// Counts the parts of `expr` that pass a test, and stops at `limit`.
pub(crate) fn count_parts(expr: &Expr, limit: usize, counts: impl Fn(&Expr) -> bool) -> usize {
    let mut found = 0;
    // The visitor never fails.
    let _ = expr.apply(|expr| {
        found += usize::from(counts(expr));
        Ok(if found < limit { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
    });
    found
}

/// Folds an expression from its leaves up.
pub(super) fn fold<T>(expr: &Expr, step: &impl Fn(&Expr, Vec<T>) -> T) -> T {
    let mut children = Vec::new();
    // The visitor never fails.
    let _ = expr.apply_children(|child| {
        children.push(fold(child, step));
        Ok(TreeNodeRecursion::Continue)
    });
    step(expr, children)
}

/// Rewrites one node's expressions from the leaves up, keeping the names of its columns.
pub(crate) fn rewrite_expressions(
    plan: LogicalPlan,
    rewrite: impl Fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let mut schema = merge_schema(&plan.inputs());
    if let LogicalPlan::TableScan(scan) = &plan {
        schema.merge(&DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())?);
    }
    let names = NamePreserver::new(&plan);
    let column = |expr: Expr| {
        let name = names.save(&expr);
        Ok(expr.transform_up(|expr| rewrite(expr, &schema))?.update_data(|expr| name.restore(expr)))
    };
    plan.map_expressions(
        |expr| if matches!(expr, Expr::GroupingSet(_)) { expr.map_children(column) } else { column(expr) },
    )
}

#[cfg(test)]
mod tests {
    use datafusion::prelude::SessionContext;

    use super::NAMES;

    #[test]
    fn each_rule_that_we_look_for_is_there() {
        let state = SessionContext::new().state();
        let analyzers = state.analyzer().rules.iter().map(|rule| rule.name());
        let logical = state.optimizers().iter().map(|rule| rule.name());
        let known: Vec<_> =
            analyzers.chain(logical).chain(state.physical_optimizers().iter().map(|rule| rule.name())).collect();
        assert_eq!(NAMES.iter().filter(|name| !known.contains(name)).collect::<Vec<_>>(), [&""; 0]);
    }
}
