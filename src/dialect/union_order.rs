//! In Spark's dialect, a result that is a UNION ALL has its parts in order. Reports rely on that for their last line.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlan, replace_children_if_necessary};

use crate::syntax::dialect::Language;

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub(crate) struct UnionOrder;

impl PhysicalOptimizerRule for UnionOrder {
    fn name(&self) -> &str {
        "nunatak_union_order"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        Ok(if Language::of(options).is_spark() { in_order(&plan)?.unwrap_or(plan) } else { plan })
    }
}

/// `None` if the rows do not come straight from a union.
fn in_order(plan: &Plan) -> Result<Option<Plan>> {
    let passes_rows_on =
        plan.is::<ProjectionExec>() || plan.is::<GlobalLimitExec>() || plan.is::<CoalescePartitionsExec>();
    match &plan.children()[..] {
        [only] if passes_rows_on => {
            in_order(only)?.map(|own| replace_children_if_necessary(Arc::clone(plan), vec![own])).transpose()
        }
        parts if plan.is::<UnionExec>() => {
            let whole = |part: &&Plan| {
                Ok(in_order(part)?.unwrap_or_else(|| Arc::new(CoalescePartitionsExec::new(Arc::clone(part)))))
            };
            let parts = UnionExec::try_new(parts.iter().map(whole).collect::<Result<_>>()?)?;
            // Where all keys tie, a merge takes its inputs one after another.
            let merge = SortPreservingMergeExec::new([PhysicalSortExpr::new_default(lit(0))].into(), parts);
            Ok(Some(Arc::new(merge.with_round_robin_repartition(false))))
        }
        _ => Ok(None),
    }
}
