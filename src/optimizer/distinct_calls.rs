//! Computes `count(DISTINCT x)` and its kin by grouping twice: first by the keys and `x`, and then by the keys.
//!
//! A set of values for each group can neither spill nor be shared among threads, and groups can do both. DataFusion has
//! such a rule too, but it passes over calls with an alias, and each call of ours has its identity as one.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::expr::{AggregateFunction, AggregateFunctionParams, Alias};
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, ident};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

#[derive(Debug)]
pub(super) struct DistinctCalls;

impl OptimizerRule for DistinctCalls {
    fn name(&self) -> &str {
        "nunatak_distinct_calls"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Aggregate(node) = &plan else { return Ok(Transformed::no(plan)) };
        Ok(grouped_twice(node)?.map_or(Transformed::no(plan), |twice| Transformed::yes(LogicalPlan::Aggregate(twice))))
    }
}

/// A call of one argument, if it is DISTINCT or can be applied to its own results.
fn simple_call(expr: &Expr) -> Option<(&Alias, &AggregateFunction, &Expr)> {
    let Expr::Alias(alias) = expr else { return None };
    let Expr::AggregateFunction(call) = &*alias.expr else { return None };
    let AggregateFunctionParams { args, distinct, filter: None, order_by, .. } = &call.params else { return None };
    let [argument] = &args[..] else { return None };
    let fits = order_by.is_empty() && (*distinct || ["sum", "min", "max"].contains(&call.func.name()));
    (fits && !argument.is_volatile()).then_some((alias, call, argument))
}

fn grouped_twice(node: &Aggregate) -> Result<Option<Aggregate>> {
    let Some(calls) = node.aggr_expr.iter().map(simple_call).collect::<Option<Vec<_>>>() else { return Ok(None) };
    let mut distinct = calls.iter().filter(|(_, call, _)| call.params.distinct);
    let Some((first, _, value)) = distinct.next() else { return Ok(None) };
    if distinct.any(|(.., other)| other != value) || matches!(node.group_expr.first(), Some(Expr::GroupingSet(_))) {
        return Ok(None);
    }
    let values = format!("values of {}", first.name);
    let (mut parts, mut totals) = (Vec::new(), Vec::new());
    for (alias, call, _) in &calls {
        let input = if call.params.distinct { values.clone() } else { format!("part of {}", alias.name) };
        parts.extend((!call.params.distinct).then(|| Expr::clone(&alias.expr).alias(&input)));
        let params = AggregateFunctionParams { args: vec![ident(input)], distinct: false, ..call.params.clone() };
        let total = Expr::AggregateFunction(AggregateFunction { func: Arc::clone(&call.func), params });
        totals.push(total.alias_qualified(alias.relation.clone(), &alias.name));
    }
    let keys = node.group_expr.iter().cloned().chain([Expr::clone(value).alias(values)]).collect();
    let inner = Aggregate::try_new(Arc::clone(&node.input), keys, parts)?;
    let keys = inner.schema.columns().into_iter().take(node.group_expr.len()).map(Expr::Column).collect();
    let outer = Aggregate::try_new(Arc::new(LogicalPlan::Aggregate(inner)), keys, totals)?;
    // A sum of sums of decimals has more digits.
    Ok(outer.schema.has_equivalent_names_and_types(&node.schema).is_ok().then_some(outer))
}
