//! DataFusion drops a projection whose expressions equal those of the projection below it, as if doing the same twice
//! changed nothing. But a `DataFrame` that twice replaces its column `n` by `n + 1` must add two.
//!
//! So a projection that gives a new value the name of one of its inputs gets a spare column, which makes it differ from
//! any projection above. The rule that merges projections then removes that column, since nothing reads it.
//!
//! Reported at <https://github.com/apache/datafusion/pull/24686>.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, lit};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::rules::{Rule, Stock};

pub(super) fn install(rules: Vec<Rule>) -> Vec<Rule> {
    Stock::OptimizeProjections.preceded(rules, Arc::new(KeepRepeatedProjections))
}

#[derive(Debug)]
struct KeepRepeatedProjections;

fn reuses_a_name(projection: &Projection) -> bool {
    projection.expr.iter().any(|expr| {
        let Expr::Alias(alias) = expr else { return false };
        projection.input.schema().has_column(&Column::new(alias.relation.clone(), &alias.name))
    })
}

impl OptimizerRule for KeepRepeatedProjections {
    fn name(&self) -> &str {
        "nunatak_repeated_projections"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Projection(mut outer) = plan else { return Ok(Transformed::no(plan)) };
        let inner = match &*outer.input {
            LogicalPlan::Projection(inner) if reuses_a_name(inner) => inner,
            _ => return Ok(Transformed::no(LogicalPlan::Projection(outer))),
        };
        let spare = lit(true).alias(config.alias_generator().next("__spare"));
        let columns = inner.expr.iter().cloned().chain([spare]).collect();
        outer.input = Arc::new(LogicalPlan::Projection(Projection::try_new(columns, Arc::clone(&inner.input))?));
        Ok(Transformed::yes(LogicalPlan::Projection(outer)))
    }
}
