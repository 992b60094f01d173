//! Leaves out of shared rows the columns that no reader needs.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, Result, ScalarValue};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, Projection, lit};
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::{Pruning, Shared, all_shared};

/// Puts NULL in place of the columns that no copy's readers need, so that those are neither computed nor kept.
#[derive(Debug)]
pub(in crate::optimizer) struct PruneShared;

fn with_inputs(
    plan: LogicalPlan,
    pruning: Pruning,
    input: impl Fn(&Shared) -> Result<LogicalPlan>,
) -> Result<Transformed<LogicalPlan>> {
    plan.transform_up_with_subqueries(|node| {
        let Some(old) = Shared::of(&node) else { return Ok(Transformed::no(node)) };
        let node = Arc::new(Shared { input: input(old)?, pruning, ..old.clone() });
        Ok(Transformed::yes(LogicalPlan::Extension(Extension { node })))
    })
}

impl OptimizerRule for PruneShared {
    fn name(&self) -> &str {
        "nunatak_prune_shared"
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let (mut is_pending, mut needed) = (false, HashSet::new());
        all_shared(&plan, |shared| is_pending |= shared.pruning == Pruning::Pending)?;
        if !is_pending {
            return Ok(Transformed::no(plan));
        }
        let trial = with_inputs(plan.clone(), Pruning::Trial, |shared| Ok(shared.input.clone()))?.data;
        all_shared(&OptimizeProjections::new().rewrite(trial, config)?.data, |shared| {
            needed.extend(shared.input.schema().columns().into_iter().map(|column| (shared.id, column)));
        })?;
        with_inputs(plan, Pruning::Done, |Shared { id, input, .. }| {
            let value = |(column, field): (Column, &FieldRef)| match needed.contains(&(*id, column.clone())) {
                true => Ok(Expr::Column(column)),
                false => {
                    Ok(lit(ScalarValue::try_new_null(field.data_type())?).alias_qualified(column.relation, column.name))
                }
            };
            let values =
                input.schema().columns().into_iter().zip(input.schema().fields()).map(value).collect::<Result<_>>()?;
            Ok(LogicalPlan::Projection(Projection::try_new(values, Arc::new(input.clone()))?))
        })
    }
}

/// DataFusion's rule would compute a struct's field below one copy's node, and so give that copy other columns.
#[derive(Debug)]
pub(in crate::optimizer) struct UnlessShared(pub Arc<dyn OptimizerRule + Send + Sync>);

impl OptimizerRule for UnlessShared {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        // The rule rarely changes a node, and searching below each node first would take quadratic time.
        let (rewritten, mut has_shared) = (self.0.rewrite(plan.clone(), config), false);
        if !rewritten.as_ref().is_ok_and(|outcome| !outcome.transformed) {
            all_shared(&plan, |_| has_shared = true)?;
        }
        if has_shared { Ok(Transformed::no(plan)) } else { rewritten }
    }
}
