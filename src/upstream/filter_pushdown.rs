//! DataFusion's filter pushdown can change a result.
//!
//! - It moves a filter below an aggregate that has a row even for no input, and `random()` below whatever merges or repeats
//!   rows.
//! - It moves a condition that has no column below a node of ours that lets no filter pass.
//! - It merges two filters, so that the upper one runs on the rows that the lower one was to keep from it.
//! - It takes `x = 1` and `1 = x` to contradict each other.
//! - Below each projection it puts a column's whole expression in place of the column, so a condition can double at each step.
//!
//! Reported in part at <https://github.com/apache/datafusion/pull/24763>.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, Result};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, Projection, binary_expr};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::rules::{Failures, Rule, Stock, fold};

/// A condition stays above a projection that would make it deeper than this, or give it more operators.
const MAX_DEPTH: usize = 12;
const MAX_OPERATORS: usize = 128;

pub(super) fn install(rules: Vec<Rule>, failures: Failures) -> Vec<Rule> {
    let guarded =
        |rule: Rule| if Stock::PushDownFilter.is(rule.name()) { Arc::new(SoundPushdown(rule, failures)) } else { rule };
    rules.into_iter().map(guarded).collect()
}

#[derive(Debug)]
struct SoundPushdown(Rule, Failures);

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
            if std::ptr::eq(input, &top.input) && (self.1.can_fail)(&top.predicate, input.schema()) {
                let guarded = (self.1.guarded_by)(top.predicate.clone(), &guards, input.schema())?;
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
        LogicalPlan::Extension(_) => !condition.any_column_refs(),
        LogicalPlan::Projection(projection) => grows_too_much(condition, projection),
        _ => false,
    }
}

/// The depth of an expression and the number of its operators, with those that `of_column` gives for each column.
fn size(expr: &Expr, of_column: &impl Fn(&Column) -> (usize, usize)) -> (usize, usize) {
    fold(expr, &|part, operands: Vec<(usize, usize)>| {
        let own = usize::from(!operands.is_empty() && !matches!(part, Expr::Alias(_)));
        let below = operands.into_iter().fold((0, 0), |all, one| (all.0.max(one.0), all.1 + one.1));
        part.try_as_col().map_or((below.0 + own, below.1 + own), of_column)
    })
}

fn grows_too_much(condition: &Expr, projection: &Projection) -> bool {
    let plain = |expr: &Expr| size(expr, &|_| (0, 0));
    let computed = |column: &Column| {
        projection.schema.maybe_index_of_column(column).map_or((0, 0), |index| plain(&projection.expr[index]))
    };
    let (depth, operators) = size(condition, &computed);
    (depth > MAX_DEPTH || operators > MAX_OPERATORS) && operators > plain(condition).1
}

/// `1 < x` as `x > 1`.
fn turned(condition: &Expr) -> Option<Expr> {
    let Expr::BinaryExpr(test) = condition else { return None };
    let op = test.op.swap().filter(|_| test.left.as_literal().is_some() && test.right.try_as_col().is_some())?;
    Some(binary_expr((*test.right).clone(), op, (*test.left).clone()))
}
