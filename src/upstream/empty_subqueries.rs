//! A subquery that finds no row is NULL. But if its column is never NULL, DataFusion takes it that the subquery is not
//! either, and folds `(SELECT ...) IS NULL` to false. It may find that out about the column only while it optimizes.
//!
//! Reported at <https://github.com/apache/datafusion/issues/24513>.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;

use super::rules::rewrite_expressions;
use super::shield::Shield;

/// Runs before type coercion, which renews the schemas above.
#[derive(Debug)]
pub(crate) struct EmptySubqueries;

impl AnalyzerRule for EmptySubqueries {
    fn name(&self) -> &str {
        "nunatak_empty_subqueries"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewrite = |expr: Expr, _: &DFSchema| match &expr {
            Expr::ScalarSubquery(query) if !has_one_row(&query.subquery) => {
                Ok(Transformed::yes(Shield::MaybeNull.call(vec![expr])))
            }
            _ => Ok(Transformed::no(expr)),
        };
        Ok(plan.transform_up_with_subqueries(|plan| rewrite_expressions(plan, rewrite))?.data)
    }
}

fn has_one_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(projection) => has_one_row(&projection.input),
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        _ => false,
    }
}
