//! Chooses which side of a hash join builds the table, and whether cores share it.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};

use super::cardinality::Estimate;
use crate::engine::LimitSource;

/// What the hash table itself takes for each row.
const ENTRY_BYTES: f64 = 32.0;
/// One core builds a shared table. Up to here that costs less than partitioning both sides.
const MAX_SHARED_ROWS: f64 = 2e6;

#[derive(Debug)]
pub(super) struct JoinSides {
    /// A larger table may spill, and each core would then have to read all of a shared one.
    max_table_bytes: Option<usize>,
    /// Whether a side of unknown size counts as too large.
    expects_the_worst: bool,
}

impl PhysicalOptimizerRule for JoinSides {
    fn name(&self) -> &str {
        "nunatak_join_sides"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, config: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let rewritten = plan.transform_up(|plan| {
            let chosen =
                plan.downcast_ref::<HashJoinExec>().map(|join| self.choose(join, config)).transpose()?.flatten();
            Ok(chosen.map_or(Transformed::no(plan), Transformed::yes))
        });
        Ok(rewritten?.data)
    }
}

impl JoinSides {
    pub fn new(memory_limit: Option<usize>, source: LimitSource) -> Self {
        let expects_the_worst = source == LimitSource::User && memory_limit.is_some();
        Self { max_table_bytes: memory_limit.map(|bytes| bytes / 8), expects_the_worst }
    }

    fn choose(&self, join: &HashJoinExec, config: &ConfigOptions) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        if join.null_aware || !join.dynamic_expressions_produced().is_empty() {
            return Ok(None);
        }
        let (left, right) = match (Estimate::of(join.left().as_ref()), Estimate::of(join.right().as_ref())) {
            (Some(left), Some(right)) => (left, right),
            // A side of unknown size, such as a stream, may be too large for the limit.
            (left, right) if self.expects_the_worst => {
                (left.unwrap_or_else(Estimate::unbounded), right.unwrap_or_else(Estimate::unbounded))
            }
            _ => return Ok(None),
        };
        let table_bytes = |side: &Estimate| side.bytes() + side.rows * ENTRY_BYTES;
        // Rows count for more than their bytes: the side with fewer also filters the other's scan.
        let cost = |side: &Estimate| table_bytes(side) + side.rows * 4.0 * ENTRY_BYTES;
        let swaps = config.optimizer.join_reordering && join.join_type().supports_swap() && cost(&right) < cost(&left);
        let build = if swaps { right } else { left };

        let may_spill = self.max_table_bytes.is_some_and(|most| table_bytes(&build) > most as f64);
        let can_partition = config.optimizer.repartition_joins && config.execution.target_partitions > 1;
        let mode = if (may_spill || build.rows > MAX_SHARED_ROWS) && can_partition {
            PartitionMode::Partitioned
        } else {
            PartitionMode::CollectLeft
        };
        if swaps {
            join.swap_inputs(mode)
        } else {
            join.builder().with_partition_mode(mode).recompute_properties().build_exec()
        }
        .map(Some)
    }
}
