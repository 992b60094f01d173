//! AND and OR guard what follows them: in `n <> 0 AND 10 / n > 3`, no row divides by zero.
//!
//! DataFusion computes both sides for a whole batch, and moves the parts of a condition apart. So each call that can
//! fail is put into a CASE of its own, with the conditions that came before it.

use std::collections::HashSet;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{merge_schema, split_binary};
use datafusion::logical_expr::{Case, Expr, ExprSchemable, LogicalPlan, Operator, lit};
use datafusion::optimizer::AnalyzerRule;

use super::checked::is_division;
use super::steps::Step;
use crate::scan::{INTERSECTS, TRANSFORM_PREFIX};

/// A call is guarded by this many of the nearest conditions, so that a plan grows no faster than its text.
const MAX_GUARDS: usize = 32;

/// Functions that fail on no value. Any other may.
const TOTAL_FUNCTIONS: [&str; 32] = [
    "array_element",
    "array_has",
    "array_length",
    "btrim",
    "cardinality",
    "ceil",
    "character_length",
    "coalesce",
    "concat",
    "contains",
    "date_part",
    "date_trunc",
    "ends_with",
    "floor",
    "get_field",
    "greatest",
    "isnan",
    "least",
    "left",
    "lower",
    "ltrim",
    "make_array",
    "nullif",
    "nvl",
    "replace",
    "right",
    "rtrim",
    "starts_with",
    "strpos",
    "substr",
    "upper",
    INTERSECTS,
];

#[derive(Debug)]
pub(super) struct Guards;

impl AnalyzerRule for Guards {
    fn name(&self) -> &str {
        "nunatak_guards"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewritten = plan.transform_up_with_subqueries(|plan| {
            let (schema, names) = (merge_schema(&plan.inputs()), NamePreserver::new(&plan));
            // Of a filter's condition it matters only whether it is true.
            let is_filter = matches!(plan, LogicalPlan::Filter(_) | LogicalPlan::Join(_));
            plan.map_expressions(|expr| {
                let is_chain = |expr: &Expr| Ok(logical_operator(expr).is_some());
                if matches!(expr, Expr::GroupingSet(_)) || !expr.exists(is_chain)? || !can_fail(&expr, &schema) {
                    return Ok(Transformed::no(expr));
                }
                let name = names.save(&expr);
                Ok(Transformed::yes(name.restore(guard(expr, &mut Vec::new(), is_filter, &schema)?)))
            })
        });
        Ok(rewritten?.data)
    }
}

fn logical_operator(expr: &Expr) -> Option<Operator> {
    let Expr::BinaryExpr(binary) = expr else { return None };
    Some(binary.op).filter(|op| matches!(op, Operator::And | Operator::Or))
}

/// `condition`, for rows that may not have passed the filters `before`.
pub(super) fn guarded_by(condition: Expr, before: &[&Expr], schema: &DFSchema) -> Result<Expr> {
    let mut skips = before.iter().map(|test| (*test).clone().is_not_true()).collect();
    guard(condition, &mut skips, true, schema)
}

/// `skips` are true for the rows where the value of `expr` doesn't matter.
fn guard(expr: Expr, skips: &mut Vec<Expr>, is_filter: bool, schema: &DFSchema) -> Result<Expr> {
    if let Some(op) = logical_operator(&expr) {
        let (outer, mut chain) = (skips.len(), None);
        for part in split_binary(&expr, op) {
            let guarded = guard(part.clone(), skips, is_filter, schema)?;
            chain = Some(match chain {
                Some(chain) => datafusion::logical_expr::binary_expr(chain, op, guarded),
                None => guarded,
            });
            // The conditions before it will come before it in any CASE, but a chain inside it needs its own.
            let part = guard(part.clone(), &mut Vec::new(), is_filter, schema)?;
            skips.push(match op {
                Operator::Or => part.is_true(),
                _ if is_filter => part.is_not_true(),
                _ => part.is_false(),
            });
        }
        skips.truncate(outer);
        return Ok(chain.unwrap_or(expr));
    }
    let failure = failure(&expr, schema);
    let applies = if failure == Failure::None { Vec::new() } else { applicable(skips, &expr, failure)? };
    if applies.is_empty() {
        // An aggregate's argument and a lambda's body are computed for other rows than the result.
        let is_apart = matches!(expr, Expr::AggregateFunction(_) | Expr::WindowFunction(_) | Expr::Lambda(_));
        let skips = if is_apart { &mut Vec::new() } else { skips };
        return Ok(expr.map_children(|child| guard(child, skips, false, schema).map(Transformed::yes))?.data);
    }
    let null = lit(ScalarValue::try_new_null(&expr.get_type(schema)?)?);
    let branches = applies.into_iter().map(|skip| (Box::new(skip), Box::new(null.clone()))).collect();
    let value = guard(expr, &mut Vec::new(), false, schema)?;
    // With an operand, the simplifier leaves a CASE as it is.
    Ok(Expr::Case(Case::new(Some(Box::new(lit(true))), branches, Some(Box::new(value)))))
}

/// The skips that can stand beside `call`. One that reads another table would keep a join from using the call as its key.
fn applicable(skips: &[Expr], call: &Expr, failure: Failure) -> Result<Vec<Expr>> {
    let columns = call.column_refs();
    let tables: HashSet<_> = columns.iter().map(|column| &column.relation).collect();
    let is_related = |own: &HashSet<&Column>| match failure {
        Failure::Overflow => !own.is_disjoint(&columns),
        _ => true,
    };
    let has_subquery = |expr: &Expr| {
        Ok(matches!(
            expr,
            Expr::ScalarSubquery(_)
                | Expr::InSubquery(_)
                | Expr::Exists(_)
                | Expr::SetComparison(_)
                | Expr::OuterReferenceColumn(..)
        ))
    };
    let mut found = Vec::new();
    for skip in skips.iter().rev().take(MAX_GUARDS).rev() {
        let own = skip.column_refs();
        let is_local = own.iter().all(|column| tables.contains(&column.relation));
        if is_local && is_related(&own) && !skip.is_volatile() && !skip.exists(has_subquery)? {
            found.push(skip.clone());
        }
    }
    Ok(found)
}

#[derive(Clone, Copy, PartialEq)]
enum Failure {
    None,
    /// Only a value near the end of its type fails, so only a test of that value is taken for a guard.
    Overflow,
    Any,
}

/// How the outermost step of `expr` can fail on a row.
fn failure(expr: &Expr, schema: &DFSchema) -> Failure {
    let type_of = |expr: &Expr| expr.get_type(schema).unwrap_or(DataType::Null);
    let failure = match expr {
        Expr::BinaryExpr(binary) => match binary.op {
            Operator::Divide | Operator::Modulo
                if binary.right.any_column_refs() && !type_of(&binary.right).is_floating() =>
            {
                Failure::Any
            }
            Operator::Multiply if !type_of(&binary.right).is_floating() => Failure::Overflow,
            Operator::Plus | Operator::Minus if type_of(&binary.right).is_integer() => Failure::Overflow,
            Operator::RegexMatch | Operator::RegexIMatch | Operator::RegexNotMatch | Operator::RegexNotIMatch
                if binary.right.any_column_refs() =>
            {
                Failure::Any
            }
            _ => Failure::None,
        },
        Expr::Negative(operand) if type_of(operand).is_integer() => Failure::Overflow,
        Expr::Cast(cast) if can_fail_to_cast(&type_of(&cast.expr), cast.field.data_type()) => Failure::Any,
        Expr::ScalarFunction(call) => match (is_division(&call.func), Step::of(&call.func)) {
            (Some(false), _) | (_, Some(Step::Negate)) => Failure::Overflow,
            (_, Some(_)) => Failure::None,
            _ if TOTAL_FUNCTIONS.contains(&call.name()) || call.name().starts_with(TRANSFORM_PREFIX) => Failure::None,
            _ => Failure::Any,
        },
        _ => Failure::None,
    };
    if failure != Failure::None && expr.any_column_refs() { failure } else { Failure::None }
}

fn can_fail_to_cast(from: &DataType, to: &DataType) -> bool {
    let whole_digits = |ty: &DataType| match *ty {
        DataType::Decimal128(precision, scale) => Some(i16::from(precision) - i16::from(scale)),
        _ if ty.is_integer() => Some(ty.primitive_width()? as i16 * 12 / 5),
        _ => None,
    };
    match (whole_digits(from), whole_digits(to)) {
        _ if from == to || to.is_string() => from.is_binary(),
        (Some(from_digits), Some(to_digits)) => {
            to_digits < from_digits || (to.is_integer() && to_digits == from_digits)
        }
        _ => from.is_string() || from.is_nested() || (from.is_floating() && !to.is_floating()),
    }
}

/// Whether any step of `expr` can fail on a row.
pub(super) fn can_fail(expr: &Expr, schema: &DFSchema) -> bool {
    let mut is_found = false;
    let search = expr.apply(|expr| {
        is_found = failure(expr, schema) != Failure::None;
        Ok(if is_found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    is_found || search.is_err()
}
