//! Joins that yield build rows by whether any probe row matched them. Tasks that each have the
//! whole build side and part of the probe side cannot tell.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, Result};
use datafusion::config::ConfigOptions;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{StatisticsArgs, StatisticsContext};

use super::Plan;
use crate::distributed::wire;

/// A probe side with this many times the build side's rows is worth filtering before its shuffle.
const MIN_SIZE_RATIO: usize = 4;

/// Whether one task must read the node's whole probe side.
pub(super) fn needs_all_probe_rows(plan: &Plan) -> bool {
    use JoinType::{Inner, Right, RightAnti, RightMark, RightSemi};
    let marks_build_rows = |kind: &JoinType| !matches!(kind, Inner | Right | RightAnti | RightMark | RightSemi);
    let is_shared = |join: &HashJoinExec| *join.partition_mode() != PartitionMode::Partitioned;
    plan.downcast_ref::<NestedLoopJoinExec>().is_some_and(|join| marks_build_rows(join.join_type()))
        || plan
            .downcast_ref::<HashJoinExec>()
            .is_some_and(|join| join.null_aware || (is_shared(join) && marks_build_rows(join.join_type())))
}

/// Shuffles both sides of such a join, where that can be done.
#[derive(Debug)]
pub(in crate::distributed) struct PartitionedJoins;

impl PhysicalOptimizerRule for PartitionedJoins {
    fn name(&self) -> &str {
        "nunatak_partitioned_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let partition = |plan: Plan| match plan.downcast_ref::<HashJoinExec>() {
            Some(join) if !join.null_aware && needs_all_probe_rows(&plan) => {
                let probe = matching_probe_rows(join)?.unwrap_or_else(|| Arc::clone(join.right()));
                let join = join.builder().with_new_children(vec![Arc::clone(join.left()), probe])?;
                join.with_partition_mode(PartitionMode::Partitioned)
                    .recompute_properties()
                    .build_exec()
                    .map(Transformed::yes)
            }
            _ => Ok(Transformed::no(Arc::clone(&plan))),
        };
        Ok(plan.transform_up(partition)?.data)
    }
}

/// The probe side without the rows that have no partner, which the join would drop after their shuffle. So a MERGE of a few
/// rows into a large table sends its keys to every task, and does not shuffle the table.
fn matching_probe_rows(join: &HashJoinExec) -> Result<Option<Plan>> {
    let rows = |plan: &Plan| {
        StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new()).ok()?.num_rows.get_value().copied()
    };
    let is_worth_it = *join.join_type() != JoinType::Full
        && is_repeatable(join.left())
        && !join.on().iter().any(|(build, probe)| is_volatile(build) || is_volatile(probe))
        && rows(join.left()).zip(rows(join.right())).is_some_and(|(build, probe)| probe / MIN_SIZE_RATIO > build);
    if !is_worth_it {
        return Ok(None);
    }
    let named = || join.on().iter().enumerate().map(|(place, keys)| (place, format!("key{place}"), keys));
    let keys = named().map(|(_, name, (build, _))| (Arc::clone(build), name));
    let keys = Arc::new(ProjectionExec::try_new(keys, reset_plan_states(Arc::clone(join.left()))?)?);
    let on = named()
        .map(|(place, name, (_, probe))| (Arc::new(Column::new(&name, place)) as _, Arc::clone(probe)))
        .collect();
    let (probe, mode, nulls) = (Arc::clone(join.right()), PartitionMode::CollectLeft, join.null_equality());
    Ok(Some(Arc::new(HashJoinExec::try_new(keys, probe, on, None, &JoinType::RightSemi, None, mode, nulls, false)?)))
}

/// Whether running it twice gives the same rows, and costs little more than a scan.
fn is_repeatable(plan: &Plan) -> bool {
    let is_steady = match (plan.downcast_ref::<ProjectionExec>(), plan.downcast_ref::<FilterExec>()) {
        (Some(projection), _) => !projection.expr().iter().any(|output| is_volatile(&output.expr)),
        (_, Some(filter)) => !is_volatile(filter.predicate()),
        _ => plan.is::<DataSourceExec>() && wire::file_scan(plan.as_ref()).is_some(),
    };
    is_steady && plan.fetch().is_none() && plan.children().into_iter().all(is_repeatable)
}
