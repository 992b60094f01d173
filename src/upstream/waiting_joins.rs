//! A query that never ends. A join that sends a filter to its probe side waits until all its partitions have been polled.
//! But a partitioned join above it does not poll a partition for which it has no build rows. Such a join sends no filter.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::repartition::RepartitionExec;

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub(super) struct NoWaiting;

impl PhysicalOptimizerRule for NoWaiting {
    fn name(&self) -> &str {
        "nunatak_no_waiting"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let visit = |node: Plan| match node.downcast_ref::<HashJoinExec>() {
            Some(join) if *join.partition_mode() == PartitionMode::Partitioned => {
                without_filters(Arc::clone(join.right()))?.map_data(|probe| match Arc::ptr_eq(&probe, join.right()) {
                    true => Ok(Arc::clone(&node)),
                    false => join.builder().with_new_children(vec![Arc::clone(join.left()), probe])?.build_exec(),
                })
            }
            _ => Ok(Transformed::no(node)),
        };
        Ok(plan.transform_up(visit)?.data)
    }
}

/// A partitioned join notices that a partition was dropped, so only the other kind is changed.
fn without_filters(plan: Plan) -> Result<Transformed<Plan>> {
    use datafusion::common::tree_node::TreeNodeRecursion::Jump;
    plan.transform_down(|node| match node.downcast_ref::<HashJoinExec>() {
        // These poll all the partitions of their input.
        _ if node.is::<RepartitionExec>() || node.is::<CoalescePartitionsExec>() => {
            Ok(Transformed::new(node, false, Jump))
        }
        Some(join)
            if *join.partition_mode() == PartitionMode::CollectLeft
                && !join.dynamic_expressions_produced().is_empty() =>
        {
            join.builder().reset_state().build_exec().map(Transformed::yes)
        }
        _ => Ok(Transformed::no(node)),
    })
}
