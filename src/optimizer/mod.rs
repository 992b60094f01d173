//! Our additions to DataFusion's physical optimizer. They work on any table's plans.

mod cardinality;
mod distinct_views;
mod duplicate_names;
mod fence;
mod few_groups;
mod forget;
mod joins;
mod resort;
mod sort_merge;
mod subqueries;
mod unproved;

use std::sync::Arc;

use datafusion::config::ExecutionOptions;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::{SessionState, SessionStateBuilder};

#[cfg(feature = "distributed")]
pub(crate) use self::{
    few_groups::FewGroupsExec,
    forget::{ForgetExec, Kept},
};
use crate::engine::LimitSource;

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
    if let Some(selection) = rules.iter().position(|rule| rule.name() == "join_selection") {
        rules.insert(selection + 1, Arc::new(joins::JoinSides::new(memory_limit, source)));
    }
    // It keeps the top groups by any column of the sort key's name, and does so below a window too.
    rules.retain(|rule| rule.name() != "LimitAggregation");
    for rule in &mut rules {
        let stock = Arc::clone(rule);
        *rule = match stock.name() {
            "EnsureRequirements" => Arc::new(fence::Fenced(stock, unproved::FENCE)),
            "FilterPushdown" | "FilterPushdown(Post)" => Arc::new(fence::Fenced(stock, duplicate_names::FENCE)),
            "aggregate_statistics" => Arc::new(fence::Unless(stock, unproved::has_other_totals_than_counts)),
            "LimitPushPastWindows" => Arc::new(fence::Unless(stock, unproved::has_stacked_windows)),
            "SanityCheckPlan" => Arc::new(fence::Unless(stock, resort::has_unproved_order)),
            _ => stock,
        };
    }
    if let Some(check) = rules.iter().position(|rule| rule.name() == "SanityCheckPlan") {
        rules.insert(check, Arc::new(resort::Resort));
    }
    // Last, because the other rules know only DataFusion's aggregate.
    rules.push(Arc::new(few_groups::FewGroups));
    let planner = Arc::new(subqueries::ExplainsSubqueries(Arc::clone(state.query_planner())));
    then(state).with_physical_optimizer_rules(rules).with_query_planner(planner)
}
