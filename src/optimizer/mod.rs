//! Our additions to DataFusion's optimizer, and our own operators. They work on any table's plans.

mod cardinality;
mod distinct_calls;
mod distinct_views;
mod few_groups;
mod join_order;
mod joins;
mod known_totals;
mod operators;
mod shared;

use std::sync::Arc;

use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::{SessionState, SessionStateBuilder};

pub(crate) use self::shared::Shared;
#[cfg(feature = "distributed")]
pub(crate) use self::{
    few_groups::FewGroupsExec,
    operators::{OwnExec, with_own_operators},
};
use crate::engine::LimitSource;
use crate::upstream::{self, Failures, Stock};

/// Builds on `state` as `then` leaves it.
pub(crate) fn install(
    state: SessionState,
    limit: MemoryLimit,
    source: LimitSource,
    failures: Failures,
    then: impl FnOnce(SessionState) -> SessionStateBuilder,
) -> SessionStateBuilder {
    let memory_limit = match limit {
        MemoryLimit::Finite(bytes) => Some(bytes),
        MemoryLimit::Infinite | MemoryLimit::Unknown => None,
    };
    let mut rules = state.physical_optimizers().to_vec();
    if let Some(selection) = rules.iter().position(|rule| Stock::JoinSelection.is(rule.name())) {
        rules.insert(selection + 1, Arc::new(joins::JoinSides::new(memory_limit, source)));
        rules.insert(selection, Arc::new(join_order::JoinOrder));
    }
    rules.insert(0, Arc::new(known_totals::KnownTotals));
    let mut rules = upstream::physical_rules(rules);
    // Last, because the other rules know only DataFusion's nodes.
    rules.extend([
        Arc::new(few_groups::FewGroups) as _,
        Arc::new(operators::OwnOperators) as _,
        Arc::new(shared::ShowShared) as _,
    ]);
    let planner = Arc::new(shared::SharingPlanner(Arc::clone(state.query_planner())));
    let mut builder = then(state);
    builder.analyzer().get_or_insert_default().rules.push(Arc::new(shared::ShareRepeats));
    let logical = &mut builder.optimizer().get_or_insert_default().rules;
    logical.insert(0, Arc::new(shared::PruneShared));
    let pushdown = logical.iter().position(|rule| Stock::PushDownFilter.is(rule.name()));
    logical.insert(pushdown.map_or(1, |pushdown| pushdown + 1), Arc::new(shared::FilterShared(failures)));
    for rule in
        logical.iter_mut().filter(|rule| Stock::ExtractLeaves.is(rule.name()) || Stock::PushDownLeaves.is(rule.name()))
    {
        *rule = Arc::new(shared::UnlessShared(Arc::clone(rule)));
    }
    if let Some(stock) = logical.iter().position(|rule| Stock::SingleDistinct.is(rule.name())) {
        logical.insert(stock, Arc::new(distinct_calls::DistinctCalls));
    }
    builder.with_physical_optimizer_rules(rules).with_query_planner(planner)
}
