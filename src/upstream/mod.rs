//! The faults of DataFusion that we work round, with a file for each.
//!
//! Each file begins by saying what goes wrong. Beside it is a `.slt` file of the same name, whose queries DataFusion alone
//! gets wrong and Nunatak gets right. The faults that SQL cannot show are in `tests.rs`. After an upgrade of DataFusion, a
//! failure in `cargo test --lib upstream` names the workaround to delete.
//!
//! `rules.rs`, `shield.rs`, `fence.rs`, `filter_fence.rs` and `forget.rs` are the tools that the others share.

mod aggregate_statistics;
mod copied_operands;
mod copied_structs;
mod deep_joins;
mod deep_projections;
mod derived_keys;
mod distinct_rounds;
mod duplicate_names;
mod empty_subqueries;
mod extreme_filters;
mod fence;
mod filter_fence;
mod filter_pushdown;
mod forget;
pub(crate) mod functions;
mod null_safe_keys;
mod null_structs;
mod partition_keys;
pub(crate) mod range_frames;
pub(crate) mod recursion;
mod repeated_projections;
mod repeated_sort_keys;
mod resort;
mod rules;
mod shield;
mod simplifier;
pub(crate) mod sliding_frames;
mod stacked_windows;
#[cfg(all(test, feature = "slt"))]
mod tests;
mod top_groups;
mod unproved_orders;
mod waiting_joins;

use std::sync::Arc;

use datafusion::physical_optimizer::PhysicalOptimizerRule;

pub(crate) use self::copied_operands::CopiedOperands;
pub(crate) use self::deep_projections::DeepProjections;
pub(crate) use self::derived_keys::without_derived_keys;
pub(crate) use self::empty_subqueries::EmptySubqueries;
use self::fence::{Fenced, Unless};
pub(crate) use self::forget::ForgetExec;
use self::rules::Rule;
pub(crate) use self::rules::{Failures, Stock, count_parts, rewrite_expressions};
pub(crate) use self::shield::Shield;
pub(crate) use self::simplifier::Shields;
#[cfg(feature = "distributed")]
pub(crate) use self::{forget::Kept, shield::ShieldFunction};

type PhysicalRule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

pub(crate) fn logical_rules(rules: Vec<Rule>, failures: Failures) -> Vec<Rule> {
    let rules = copied_structs::install(derived_keys::install(null_safe_keys::install(rules)));
    let mut rules = repeated_projections::install(filter_pushdown::install(rules, failures));
    rules.push(Arc::new(partition_keys::SortKeys));
    rules
}

pub(crate) fn physical_rules(rules: Vec<PhysicalRule>) -> Vec<PhysicalRule> {
    let guarded = |rule: PhysicalRule| -> Vec<PhysicalRule> {
        match rule.name() {
            name if Stock::EnsureRequirements.is(name) => vec![Arc::new(Fenced(rule, unproved_orders::FENCE))],
            name if Stock::FilterPushdown.is(name) || Stock::LastFilterPushdown.is(name) => {
                vec![Arc::new(Fenced(Arc::new(Fenced(rule, extreme_filters::FENCE)), filter_fence::FENCE))]
            }
            name if Stock::AggregateStatistics.is(name) => {
                vec![Arc::new(Unless(rule, aggregate_statistics::has_other_totals_than_counts))]
            }
            name if Stock::LimitPushPastWindows.is(name) => {
                vec![Arc::new(Unless(rule, stacked_windows::has_stacked_windows))]
            }
            name if Stock::SanityCheckPlan.is(name) => {
                vec![Arc::new(resort::Resort), Arc::new(Unless(rule, resort::has_unproved_order))]
            }
            _ => vec![rule],
        }
    };
    let mut all: Vec<PhysicalRule> = vec![Arc::new(deep_joins::CutJoins)];
    all.extend(rules.into_iter().filter(|rule| top_groups::is_kept(rule.name())).flat_map(guarded));
    all.extend([
        Arc::new(deep_joins::RemoveCuts) as _,
        Arc::new(waiting_joins::NoWaiting) as _,
        Arc::new(recursion::RunRounds) as _,
        Arc::new(distinct_rounds::DistinctRounds) as _,
    ]);
    all
}
