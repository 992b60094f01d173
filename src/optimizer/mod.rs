//! Our additions to DataFusion's physical optimizer. They work on any table's plans.

mod cardinality;
mod distinct_calls;
mod distinct_views;
mod few_groups;
mod joins;
mod shared;

use std::sync::Arc;

use datafusion::config::ExecutionOptions;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::{SessionState, SessionStateBuilder};

#[cfg(feature = "distributed")]
pub(crate) use self::few_groups::FewGroupsExec;
pub(crate) use self::shared::Shared;
use crate::engine::LimitSource;
use crate::upstream::{self, Stock};

/// A join on integers that span at most this many values indexes an array in place of hashing.
/// At four bytes each, that is about what a processor's last cache holds.
const MAX_DIRECT_JOIN_RANGE: usize = 1 << 23;

/// Builds on `state` as `then` leaves it. Settings that the application changed stay as they are.
pub(crate) fn install(
    mut state: SessionState,
    limit: MemoryLimit,
    source: LimitSource,
    then: impl FnOnce(SessionState) -> SessionStateBuilder,
) -> SessionStateBuilder {
    let memory_limit = match limit {
        MemoryLimit::Finite(bytes) => Some(bytes),
        MemoryLimit::Infinite | MemoryLimit::Unknown => None,
    };
    let execution = &mut state.config_mut().options_mut().execution;
    let stock = ExecutionOptions::default().perfect_hash_join_small_build_threshold;
    if execution.perfect_hash_join_small_build_threshold == stock {
        let affordable = memory_limit.map_or(usize::MAX, |bytes| bytes / (128 * execution.target_partitions.max(1)));
        execution.perfect_hash_join_small_build_threshold = MAX_DIRECT_JOIN_RANGE.min(affordable).max(stock);
    }
    let mut rules = state.physical_optimizers().to_vec();
    if let Some(selection) = rules.iter().position(|rule| Stock::JoinSelection.is(rule.name())) {
        rules.insert(selection + 1, Arc::new(joins::JoinSides::new(memory_limit, source)));
    }
    let mut rules = upstream::physical_rules(rules);
    // Last, because the other rules know only DataFusion's aggregate.
    rules.push(Arc::new(few_groups::FewGroups));
    let planner = Arc::new(shared::SharingPlanner(Arc::clone(state.query_planner())));
    let mut builder = then(state);
    let logical = &mut builder.optimizer().get_or_insert_default().rules;
    logical.insert(0, Arc::new(shared::PruneShared));
    if let Some(stock) = logical.iter().position(|rule| Stock::SingleDistinct.is(rule.name())) {
        logical.insert(stock, Arc::new(distinct_calls::DistinctCalls));
    }
    builder.with_physical_optimizer_rules(rules).with_query_planner(planner)
}
