//! -0.0 equals 0.0. DataFusion knows that in comparisons, joins and groups of plain floats, and this does the rest.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, SortExpr,
};
use datafusion::optimizer::AnalyzerRule;

use super::opaque::compares_arguments;
use super::steps::Step;
use crate::table::arrays::holds;
use crate::upstream::rewrite_expressions;

#[derive(Debug)]
pub(super) struct OneZero;

impl AnalyzerRule for OneZero {
    fn name(&self) -> &str {
        "nunatak_one_zero"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewritten = plan.transform_up_with_subqueries(|plan| {
            rewrite_keys(plan)?.transform_data(|plan| rewrite_expressions(plan, rewrite))
        });
        Ok(rewritten?.data)
    }
}

fn has_float(ty: &DataType) -> bool {
    holds(ty, &DataType::is_floating)
}

fn has_nested_float(ty: &DataType) -> bool {
    ty.is_nested() && has_float(ty)
}

/// Gives a positive zero to each operand whose type passes `test`, and says whether there was one.
fn mend<'a>(operands: impl IntoIterator<Item = &'a mut Expr>, test: fn(&DataType) -> bool, schema: &DFSchema) -> bool {
    let mut is_changed = false;
    for operand in operands {
        if !Step::PositiveZero.is_called_by(operand) && operand.get_type(schema).is_ok_and(|ty| test(&ty)) {
            *operand = Step::PositiveZero.call(vec![std::mem::take(operand)]);
            is_changed = true;
        }
    }
    is_changed
}

fn keys(order: &mut [SortExpr]) -> impl DoubleEndedIterator<Item = &mut Expr> {
    order.iter_mut().map(|key| &mut key.expr)
}

/// The order between two zeros matters only where another key should decide it.
fn leading_keys(order: &mut [SortExpr]) -> impl Iterator<Item = &mut Expr> {
    keys(order).rev().skip(1)
}

fn rewrite_keys(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match plan {
        LogicalPlan::Sort(mut sort) => {
            let is_changed = mend(leading_keys(&mut sort.expr), has_float, sort.input.schema());
            Ok(Transformed::new_transformed(LogicalPlan::Sort(sort), is_changed))
        }
        LogicalPlan::Aggregate(mut aggregate)
            if aggregate.schema.fields().iter().any(|field| has_nested_float(field.data_type())) =>
        {
            for (key, (table, field)) in aggregate.group_expr.iter_mut().zip(aggregate.schema.iter()) {
                if !matches!(key, Expr::GroupingSet(_) | Expr::Alias(_))
                    && mend([&mut *key], has_nested_float, aggregate.input.schema())
                {
                    *key = std::mem::take(key).alias_qualified(table.cloned(), field.name());
                }
            }
            let Aggregate { input, group_expr, aggr_expr, .. } = aggregate;
            Ok(Transformed::yes(LogicalPlan::Aggregate(Aggregate::try_new(input, group_expr, aggr_expr)?)))
        }
        LogicalPlan::Distinct(Distinct::All(input))
            if input.schema().fields().iter().any(|field| has_nested_float(field.data_type())) =>
        {
            let columns = input.schema().columns().into_iter().map(|column| {
                let mut value = Expr::Column(column.clone());
                match mend([&mut value], has_nested_float, input.schema()) {
                    true => value.alias_qualified(column.relation, column.name),
                    false => value,
                }
            });
            let columns: Vec<_> = columns.collect();
            Ok(Transformed::yes(LogicalPlanBuilder::from(input).project(columns)?.distinct()?.build()?))
        }
        LogicalPlan::Distinct(Distinct::On(mut distinct)) => {
            let order = distinct.sort_expr.iter_mut().flat_map(|order| keys(order));
            let is_changed = mend(distinct.on_expr.iter_mut().chain(order), has_float, distinct.input.schema());
            Ok(Transformed::new_transformed(LogicalPlan::Distinct(Distinct::On(distinct)), is_changed))
        }
        other => Ok(Transformed::no(other)),
    }
}

fn rewrite(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    use Operator::*;
    let is_changed = match &mut expr {
        Expr::BinaryExpr(test)
            if matches!(test.op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom) =>
        {
            // A chain of operators leans left, so its right side is the quicker one to ask for a type.
            test.right.get_type(schema).is_ok_and(|ty| has_nested_float(&ty))
                && mend([&mut *test.left, &mut *test.right], has_float, schema)
        }
        Expr::InList(test) if test.expr.get_type(schema).is_ok_and(|ty| has_nested_float(&ty)) => {
            mend(test.list.iter_mut().chain([&mut *test.expr]), has_float, schema)
        }
        Expr::Case(case) if case.expr.is_some() => {
            let whens = case.when_then_expr.iter_mut().map(|(when, _)| &mut **when);
            mend(whens.chain(case.expr.as_deref_mut()), has_float, schema)
        }
        Expr::ScalarFunction(call) if compares_arguments(call.name()) => mend(&mut call.args, has_float, schema),
        Expr::AggregateFunction(call) if call.params.distinct || call.func.name() == "approx_distinct" => {
            let params = &mut call.params;
            mend(params.args.iter_mut().take(1).chain(keys(&mut params.order_by)), has_float, schema)
        }
        Expr::AggregateFunction(call) => mend(leading_keys(&mut call.params.order_by), has_float, schema),
        Expr::WindowFunction(call) => {
            let params = &mut call.params;
            let values = params.args.iter_mut().take(usize::from(params.distinct));
            mend(values.chain(&mut params.partition_by).chain(keys(&mut params.order_by)), has_float, schema)
        }
        _ => false,
    };
    Ok(Transformed::new_transformed(expr, is_changed))
}
