//! A join matches NULL with NULL in all of its keys or in none, and DataFusion moves keys between
//! joins without regard to that. So `IS NOT DISTINCT FROM` becomes a key only when nothing more moves.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{NullEquality, Result};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{JoinType, LogicalPlan, Operator, binary_expr};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::rules::{Rule, Stock};

pub(super) fn install(mut rules: Vec<Rule>) -> Vec<Rule> {
    if let Some(at) = rules.iter().position(|rule| Stock::ExtractEquijoinPredicate.is(rule.name())) {
        let extract = Arc::clone(&rules[at]);
        rules.insert(at + 1, Arc::new(KeysAsFilter));
        // For the keys that the pass before left.
        rules.insert(at, Arc::new(KeysAsFilter));
        rules.push(extract);
    }
    rules
}

#[derive(Debug)]
struct KeysAsFilter;

impl OptimizerRule for KeysAsFilter {
    fn name(&self) -> &str {
        "nunatak_null_safe_keys"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        use JoinType::*;
        match plan {
            // The others, as of INTERSECT and EXCEPT, gain no keys.
            LogicalPlan::Join(mut join)
                if join.null_equality == NullEquality::NullEqualsNull
                    && (join.filter.is_some() || matches!(join.join_type, Inner | Left | Right | Full)) =>
            {
                let keys = join.on.drain(..).map(|(left, right)| binary_expr(left, Operator::IsNotDistinctFrom, right));
                join.filter = conjunction(keys.chain(join.filter.take()));
                join.null_equality = NullEquality::NullEqualsNothing;
                Ok(Transformed::yes(LogicalPlan::Join(join)))
            }
            other => Ok(Transformed::no(other)),
        }
    }
}
