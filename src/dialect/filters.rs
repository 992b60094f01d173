//! Keeps DataFusion's filter pushdown from changing a result.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, binary_expr};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::Rule;
use super::guards::{can_fail, guarded_by};

pub(super) fn install(rules: Vec<Rule>) -> Vec<Rule> {
    let guarded = |rule: Rule| if rule.name() == "push_down_filter" { Arc::new(SoundPushdown(rule)) } else { rule };
    rules.into_iter().map(guarded).collect()
}

#[derive(Debug)]
struct SoundPushdown(Rule);

impl OptimizerRule for SoundPushdown {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Filter(top) = &plan else { return self.0.rewrite(plan, config) };
        // The rule merges a run of filters, and goes on without asking us again.
        let (mut conditions, mut input) = (split_conjunction(&top.predicate), &top.input);
        while let LogicalPlan::Filter(lower) = input.as_ref() {
            // A lower filter has kept rows from an upper one, and must go on doing so once they are one.
            let guards = split_conjunction(&lower.predicate);
            if std::ptr::eq(input, &top.input) && can_fail(&top.predicate, input.schema()) {
                let guarded = guarded_by(top.predicate.clone(), &guards, input.schema())?;
                let merged = Filter::try_new(lower.predicate.clone().and(guarded), Arc::clone(&lower.input))?;
                if !lower.predicate.is_volatile() {
                    return Ok(Transformed::yes(self.rewrite(LogicalPlan::Filter(merged), config)?.data));
                }
            }
            conditions.splice(..0, guards);
            input = &lower.input;
        }
        if !conditions.iter().any(|condition| must_stay(condition, input) || turned(condition).is_some()) {
            return self.0.rewrite(plan, config);
        }
        let conditions = conditions.into_iter().map(|condition| turned(condition).unwrap_or_else(|| condition.clone()));
        let (staying, moving): (Vec<_>, Vec<_>) = conditions.partition(|condition| must_stay(condition, input));
        let mut plan = input.as_ref().clone();
        if let Some(moving) = conjunction(moving) {
            plan = self.0.rewrite(LogicalPlan::Filter(Filter::try_new(moving, Arc::new(plan))?), config)?.data;
        }
        if let Some(staying) = conjunction(staying) {
            plan = LogicalPlan::Filter(Filter::try_new(staying, Arc::new(plan))?);
        }
        Ok(Transformed::yes(plan))
    }
}

fn must_stay(condition: &Expr, input: &LogicalPlan) -> bool {
    use LogicalPlan::{Aggregate, Distinct, Join, Unnest, Window};
    // Such an aggregate makes a row out of none.
    let is_total = |keys: &[Expr]| keys.iter().all(|key| matches!(key, Expr::GroupingSet(_)));
    match input {
        Aggregate(aggregate) if is_total(&aggregate.group_expr) => true,
        // `random()` must be drawn once for each row that comes out.
        Aggregate(_) | Distinct(_) | Join(_) | Unnest(_) | Window(_) => condition.is_volatile(),
        _ => false,
    }
}

/// `1 < x` as `x > 1`. The rule takes `x = 1` and `1 = x` to contradict each other.
fn turned(condition: &Expr) -> Option<Expr> {
    let Expr::BinaryExpr(test) = condition else { return None };
    let op = test.op.swap().filter(|_| test.left.as_literal().is_some() && test.right.try_as_col().is_some())?;
    Some(binary_expr((*test.right).clone(), op, (*test.left).clone()))
}
