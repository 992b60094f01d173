//! DataFusion drops a projection whose expressions equal those of the projection below it, as if doing the same twice
//! changed nothing. But `SELECT n + 1 AS n FROM (SELECT n + 1 AS n FROM ...)` must add two.
//!
//! So a projection that gives a new value the name of one of its inputs gets a spare column, which makes it differ from
//! any projection above. The rule that merges projections then removes that column, since nothing reads it.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, lit};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::Rule;

pub(super) fn install(rules: Vec<Rule>) -> Vec<Rule> {
    let preceded = |rule: Rule| {
        let merges_projections = rule.name() == "optimize_projections";
        merges_projections.then(|| Arc::new(KeepRepeatedProjections) as Rule).into_iter().chain([rule])
    };
    rules.into_iter().flat_map(preceded).collect()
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
