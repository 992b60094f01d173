//! Says why a statement cannot run when DataFusion has left one of its subqueries in the optimized plan.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::DataFusionError;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::ExecutionPlan;

use crate::error::Error;

/// Wraps the session's planner, which may be an application's and know how to run such a subquery.
#[derive(Debug)]
pub(super) struct ExplainsSubqueries(pub Arc<dyn QueryPlanner + Send + Sync>);

#[async_trait]
impl QueryPlanner for ExplainsSubqueries {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        match self.0.create_physical_plan(plan, session).await {
            Err(error) if matches!(error.find_root(), DataFusionError::NotImplemented(_)) && has_subquery(plan)? => {
                Err(Error::unsupported(
                    "this subquery is not supported: one that is used as a value can refer to the outer row only in \
                     conditions of the form inner_column = outer_value, and can have no LIMIT but 1",
                )
                .into())
            }
            planned => planned,
        }
    }
}

/// DataFusion runs only a scalar subquery that does not refer to the outer row. It must make joins of the others.
fn has_subquery(plan: &LogicalPlan) -> Result<bool> {
    let needs_join = |expr: &Expr| {
        Ok(match expr {
            Expr::ScalarSubquery(subquery) => !subquery.outer_ref_columns.is_empty(),
            other => matches!(other, Expr::Exists(_) | Expr::InSubquery(_) | Expr::SetComparison(_)),
        })
    };
    let stop_if = |is_found| if is_found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue };
    let end = plan.apply_with_subqueries(|node| node.apply_expressions(|expr| expr.exists(needs_join).map(stop_if)))?;
    Ok(end == TreeNodeRecursion::Stop)
}
