//! Variants and geometries are structs to DataFusion, which would cast and compare their bytes.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{Distinct, Expr, ExprSchemable, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;

use crate::error::Error;
use crate::functions::convert;
use crate::table::arrays::{holds, is_variant_or_geo};
use crate::table::variant::is_variant;
use crate::upstream::rewrite_expressions;

/// How the names of the functions that compare their arguments begin.
const COMPARING: [&str; 14] = [
    "array_distinct",
    "array_except",
    "array_has",
    "array_intersect",
    "array_max",
    "array_min",
    "array_position",
    "array_remove",
    "array_replace",
    "array_sort",
    "array_union",
    "greatest",
    "least",
    "nullif",
];

pub(super) fn compares_arguments(function: &str) -> bool {
    COMPARING.iter().any(|start| function.starts_with(start))
}

#[derive(Debug)]
pub(super) struct OpaqueValues;

impl AnalyzerRule for OpaqueValues {
    fn name(&self) -> &str {
        "nunatak_opaque_values"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewritten = plan.transform_up_with_subqueries(|plan| {
            match &plan {
                LogicalPlan::Sort(sort) => compared(sort.expr.iter().map(|key| &key.expr), sort.input.schema())?,
                LogicalPlan::Aggregate(groups) => compared(&groups.group_expr, groups.input.schema())?,
                LogicalPlan::Distinct(Distinct::On(distinct)) => compared(&distinct.on_expr, distinct.input.schema())?,
                LogicalPlan::Distinct(Distinct::All(input)) => {
                    input.schema().fields().iter().try_for_each(|field| refuse_variant(field.data_type()))?;
                }
                LogicalPlan::Join(join) => compared(join.on.iter().map(|(left, _)| left), join.left.schema())?,
                _ => {}
            }
            rewrite_expressions(plan, rewrite)
        });
        Ok(rewritten?.data)
    }
}

fn rewrite(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let (operand, to) = match &expr {
        Expr::Cast(cast) => (&cast.expr, cast.field.data_type()),
        Expr::TryCast(cast) => (&cast.expr, cast.field.data_type()),
        other => {
            match other {
                Expr::BinaryExpr(binary) => compared([&*binary.left, &*binary.right], schema)?,
                Expr::InList(list) => compared([&*list.expr], schema)?,
                Expr::InSubquery(test) => compared([&*test.expr], schema)?,
                Expr::Between(between) => compared([&*between.expr], schema)?,
                Expr::ScalarFunction(call) if compares_arguments(call.name()) => compared(&call.args, schema)?,
                Expr::WindowFunction(window) => {
                    let keys = window.params.order_by.iter().map(|key| &key.expr);
                    compared(keys.chain(&window.params.partition_by), schema)?;
                    if ["min", "max"].contains(&window.fun.name()) {
                        compared(&window.params.args, schema)?;
                        refuse_map(&window.params.args, schema)?;
                    }
                }
                Expr::AggregateFunction(call) if call.params.distinct || ["min", "max"].contains(&call.func.name()) => {
                    compared(&call.params.args, schema)?;
                    if !call.params.distinct {
                        refuse_map(&call.params.args, schema)?;
                    }
                }
                _ => {}
            }
            return Ok(Transformed::no(expr));
        }
    };
    Ok(match operand.get_type(schema) {
        Ok(from) if from != *to && (is_variant_or_geo(&from) || is_variant_or_geo(to)) => {
            Transformed::yes(convert((**operand).clone(), to.clone(), matches!(expr, Expr::TryCast(_))))
        }
        _ => Transformed::no(expr),
    })
}

/// An operand that has no type yet is left for DataFusion to report.
fn compared<'a>(operands: impl IntoIterator<Item = &'a Expr>, schema: &DFSchema) -> Result<()> {
    // A chain of operators is visited at each link, so asking for its type would take quadratic time.
    let operands = operands.into_iter().filter(|operand| !matches!(operand, Expr::BinaryExpr(_)));
    operands.filter_map(|operand| operand.get_type(schema).ok()).try_for_each(|ty| refuse_variant(&ty))
}

fn refuse_map(operands: &[Expr], schema: &DFSchema) -> Result<()> {
    match operands.iter().any(|operand| matches!(operand.get_type(schema), Ok(DataType::Map(..)))) {
        true => Err(Error::invalid("maps have no order, so there is no least or greatest one").into()),
        false => Ok(()),
    }
}

/// One value has many encodings.
fn refuse_variant(ty: &DataType) -> Result<()> {
    match holds(ty, &is_variant) {
        true => Err(Error::invalid(
            "a variant cannot be compared, sorted, grouped or computed with; cast it first, as in v:a::int",
        )
        .into()),
        false => Ok(()),
    }
}
