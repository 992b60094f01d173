//! Computes `count(DISTINCT x)` and its kin by grouping twice: first by the keys and `x`, and then by the keys.
//!
//! A set of values for each group can neither spill nor be shared among threads, and groups can do both. DataFusion has
//! such a rule too, but it passes over calls with an alias, and each call of ours has its identity as one.
//!
//! Where the calls have several DISTINCT arguments, the first step has a grouping set for each, and each call of the second
//! step reads only the rows of its own set.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::min_max::max_udaf;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::expr::{AggregateFunction, AggregateFunctionParams, Alias};
use datafusion::logical_expr::{Aggregate, AggregateUDF, Expr, ExprSchemable, GroupingSet, LogicalPlan, Projection};
use datafusion::logical_expr::{ident, lit, when};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

/// The id of a grouping set has a bit for each column.
const MAX_COLUMNS: usize = 32;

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
        let calls = node.aggr_expr.iter().map(simple_call).collect::<Option<Vec<_>>>().unwrap_or_default();
        let mut values = Vec::new();
        for call in calls.iter().filter(|call| call.is_distinct()) {
            values.extend((!values.contains(&call.argument)).then_some(call.argument));
        }
        if values.is_empty() || matches!(node.group_expr.first(), Some(Expr::GroupingSet(_))) {
            return Ok(Transformed::no(plan));
        }
        let rewritten = match values[..] {
            [value] if let Some(plan) = grouped_twice(node, &calls, value)? => Some(plan),
            _ => by_sets(node, &calls, &values)?,
        };
        Ok(rewritten.map_or(Transformed::no(plan), Transformed::yes))
    }
}

struct Call<'a> {
    alias: &'a Alias,
    function: &'a AggregateFunction,
    argument: &'a Expr,
}

/// A call of one argument, if it is DISTINCT or has a small state.
fn simple_call(expr: &Expr) -> Option<Call<'_>> {
    let Expr::Alias(alias) = expr else { return None };
    let Expr::AggregateFunction(function) = &*alias.expr else { return None };
    let AggregateFunctionParams { args, distinct, filter, order_by, .. } = &function.params;
    let [argument] = &args[..] else { return None };
    let fits = if *distinct {
        filter.is_none()
    } else {
        ["sum", "min", "max", "count", "avg"].contains(&function.func.name())
    };
    (fits && order_by.is_empty() && !expr.is_volatile()).then_some(Call { alias, function, argument })
}

impl Call<'_> {
    fn is_distinct(&self) -> bool {
        self.function.params.distinct
    }

    fn part_name(&self) -> String {
        format!("part of {}", self.alias.name)
    }

    /// What the first step computes for a call that is not DISTINCT.
    fn part(&self) -> Option<Expr> {
        (!self.is_distinct()).then(|| Expr::clone(&self.alias.expr).alias(self.part_name()))
    }

    /// The call of the second step.
    fn total(&self, func: Arc<AggregateUDF>, input: String, filter: Option<Expr>) -> Expr {
        let params = AggregateFunctionParams {
            args: vec![ident(input)],
            distinct: false,
            filter: filter.map(Box::new),
            ..self.function.params.clone()
        };
        Expr::AggregateFunction(AggregateFunction { func, params }).alias(format!("total of {}", self.alias.name))
    }
}

fn grouped_twice(node: &Aggregate, calls: &[Call], value: &Expr) -> Result<Option<LogicalPlan>> {
    let values = format!("values of {}", calls[0].alias.name);
    let total = |call: &Call| match call.function.func.name() {
        _ if call.is_distinct() => Some(call.total(Arc::clone(&call.function.func), values.clone(), None)),
        "count" => Some(call.total(sum_udaf(), call.part_name(), None)),
        "avg" => None,
        _ => Some(call.total(Arc::clone(&call.function.func), call.part_name(), None)),
    };
    let Some(totals) = calls.iter().map(total).collect() else { return Ok(None) };
    let keys = node.group_expr.iter().cloned().chain([value.clone().alias(&values)]).collect();
    let inner = Aggregate::try_new(Arc::clone(&node.input), keys, calls.iter().filter_map(Call::part).collect())?;
    second_step(node, inner, totals)
}

fn by_sets(node: &Aggregate, calls: &[Call], values: &[&Expr]) -> Result<Option<LogicalPlan>> {
    let (key_count, input) = (node.group_expr.len(), &node.input);
    if key_count + values.len() > MAX_COLUMNS || node.group_expr.iter().any(Expr::is_volatile) {
        return Ok(None);
    }
    // Each key and value gets a column of its own, even where two are the same.
    let name = |index: usize| format!("value {index} of {}", calls[0].alias.name);
    let grouped = node
        .group_expr
        .iter()
        .chain(values.iter().copied())
        .zip(0..)
        .map(|(expr, index)| expr.clone().unalias().alias(name(index)));
    let columns = input.schema().columns().into_iter().map(Expr::Column).chain(grouped).collect();
    let input = Arc::new(LogicalPlan::Projection(Projection::try_new(columns, Arc::clone(input))?));
    let parts: Vec<_> = calls.iter().filter_map(Call::part).collect();
    let set = |value: Option<usize>| {
        (0..key_count).chain(value.map(|value| key_count + value)).map(|index| ident(name(index))).collect()
    };
    let sets = (0..values.len()).map(Some).chain((!parts.is_empty()).then_some(None)).map(set).collect();
    let inner = Aggregate::try_new(input, vec![Expr::GroupingSet(GroupingSet::GroupingSets(sets))], parts)?;
    let id = ident(Aggregate::INTERNAL_GROUPING_ID);
    let mut totals = Vec::new();
    for call in calls {
        let value = values.iter().position(|value| call.is_distinct() && *value == call.argument);
        // A set's id has a 1 for each column that the set lacks, with the last column in the lowest bit.
        let bits = (1_u64 << values.len()) - 1 - value.map_or(0, |value| 1 << (values.len() - 1 - value));
        let is_own = id.clone().eq(lit(ScalarValue::from(bits).cast_to(&id.get_type(&inner.schema)?)?));
        // The set without values has one row for each group, which any function of one value would pick.
        let (function, input) = match (value, call.alias.expr.get_type(node.input.schema())?) {
            (Some(value), _) => (Arc::clone(&call.function.func), name(key_count + value)),
            (None, DataType::Float64) => (sum_udaf(), call.part_name()),
            (None, ty) if ty.is_floating() || ty.is_nested() => return Ok(None),
            (None, _) => (max_udaf(), call.part_name()),
        };
        totals.push(call.total(function, input, Some(is_own)));
    }
    second_step(node, inner, totals)
}

/// Groups `inner` by its first columns, and gives the result the columns of `node`.
fn second_step(node: &Aggregate, inner: Aggregate, totals: Vec<Expr>) -> Result<Option<LogicalPlan>> {
    let key_count = node.group_expr.len();
    let keys = inner.schema.columns().into_iter().take(key_count).map(Expr::Column).collect();
    let outer = Aggregate::try_new(Arc::new(LogicalPlan::Aggregate(inner)), keys, totals)?;
    // A sum of sums of decimals has more digits.
    if !outer.schema.fields().iter().map(|field| field.data_type()).eq(node
        .schema
        .fields()
        .iter()
        .map(|field| field.data_type()))
    {
        return Ok(None);
    }
    let mut columns = Vec::new();
    for (index, (own, (qualifier, field))) in outer.schema.columns().into_iter().zip(node.schema.iter()).enumerate() {
        let mut value = Expr::Column(own);
        // A count of no rows is 0, where the sum of no counts is NULL.
        if index >= key_count && !field.is_nullable() && outer.schema.field(index).is_nullable() {
            value =
                when(value.clone().is_not_null(), value).otherwise(lit(ScalarValue::new_zero(field.data_type())?))?;
        }
        columns.push(value.alias_qualified(qualifier.cloned(), field.name()));
    }
    Ok(Some(LogicalPlan::Projection(Projection::try_new(columns, Arc::new(LogicalPlan::Aggregate(outer)))?)))
}
