//! Hides from DataFusion's simplifier the expressions that it rewrites into something else.
//!
//! It strips a cast from `CAST(x AS t) = literal` even if the cast changes the value, and it
//! combines two IN lists on one operand as if there were no NULL. An IN list also tells -0 from 0.

use std::collections::HashMap;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator, binary_expr, lit, when};
use datafusion::optimizer::AnalyzerRule;

use super::guards::can_fail;
use super::rewrite_expressions;
use super::steps::Step;
use crate::table::UTC;

#[derive(Debug)]
pub(super) struct Barriers;

impl AnalyzerRule for Barriers {
    fn name(&self) -> &str {
        "nunatak_barriers"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewritten = plan.transform_up_with_subqueries(|plan| {
            let mut lists = HashMap::<Expr, usize>::new();
            plan.apply_expressions(|root| {
                root.apply(|expr| {
                    list_operand(expr).into_iter().for_each(|operand| *lists.entry(operand.clone()).or_default() += 1);
                    Ok(TreeNodeRecursion::Continue)
                })
            })?;
            rewrite_expressions(plan, |expr, schema| {
                let is_shared = list_operand(&expr).is_some_and(|operand| lists.get(operand) != Some(&1));
                let is_hidden = is_shared || has_null_item(&expr) || changes_value(&expr, schema);
                let expr =
                    with_both_zeros(expr, schema)?.transform_data(|expr| with_shielded_operands(expr, schema))?;
                if is_hidden { Ok(Transformed::yes(Step::AsWritten.call(vec![expr.data]))) } else { Ok(expr) }
            })
        });
        Ok(rewritten?.data)
    }
}

/// A subquery that finds no row is NULL, even if its column never is. Runs before type coercion, which renews the
/// schemas above.
#[derive(Debug)]
pub(super) struct EmptySubqueries;

impl AnalyzerRule for EmptySubqueries {
    fn name(&self) -> &str {
        "nunatak_empty_subqueries"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewrite = |expr: Expr, schema: &DFSchema| match &expr {
            Expr::ScalarSubquery(query) if !expr.nullable(schema)? && !has_one_row(&query.subquery) => {
                Ok(Transformed::yes(Step::MaybeNull.call(vec![expr])))
            }
            _ => Ok(Transformed::no(expr)),
        };
        Ok(plan.transform_up_with_subqueries(|plan| rewrite_expressions(plan, rewrite))?.data)
    }
}

fn has_one_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(projection) => has_one_row(&projection.input),
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        _ => false,
    }
}

/// What an IN list tests, or a pair of comparisons that the simplifier would make one of.
fn list_operand(expr: &Expr) -> Option<&Expr> {
    fn compared(expr: &Expr, op: Operator) -> Option<&Expr> {
        let Expr::BinaryExpr(test) = expr else { return None };
        [&*test.left, &*test.right].into_iter().find(|side| test.op == op && side.any_column_refs())
    }
    match expr {
        Expr::InList(list) => Some(&list.expr),
        Expr::BinaryExpr(both) if matches!(both.op, Operator::Or | Operator::And) => {
            let op = if both.op == Operator::Or { Operator::Eq } else { Operator::NotEq };
            compared(&both.left, op).filter(|operand| compared(&both.right, op) == Some(operand))
        }
        _ => None,
    }
}

fn has_null_item(expr: &Expr) -> bool {
    let is_null =
        |item: &Expr| item.exists(|expr| Ok(expr.as_literal().is_some_and(|value| value.is_null()))).unwrap_or(true);
    matches!(expr, Expr::InList(list) if list.list.iter().any(is_null))
}

/// What is cast, also by a function that the simplifier makes a cast of.
fn cast_operand(expr: &Expr) -> Option<&Expr> {
    match expr {
        Expr::Cast(cast) => Some(&cast.expr),
        Expr::ScalarFunction(call) if matches!(call.name(), "arrow_cast" | "cast_to_type") => call.args.first(),
        _ => None,
    }
}

fn is_try_cast(expr: &Expr) -> bool {
    match expr {
        Expr::ScalarFunction(call) => matches!(call.name(), "arrow_try_cast" | "try_cast_to_type"),
        other => matches!(other, Expr::TryCast(_)),
    }
}

fn changes_value(expr: &Expr, schema: &DFSchema) -> bool {
    use DataType::*;
    let Some(input) = cast_operand(expr) else { return is_try_cast(expr) && expr.any_column_refs() };
    let is_utc = |zone: &Option<_>| Option::as_deref(zone).is_none_or(|zone: &str| zone == UTC);
    input.any_column_refs()
        && match (input.get_type(schema), expr.get_type(schema)) {
            (Ok(Decimal128(_, from)), Ok(Decimal128(_, to))) => to < from,
            (Ok(Decimal128(_, scale)), Ok(to)) => scale > 0 && to.is_integer(),
            (Ok(Timestamp(from, from_zone)), Ok(Timestamp(to, to_zone))) => {
                from != to || (from_zone.is_none() && !is_utc(&to_zone))
            }
            (Ok(from), Ok(to)) => from.is_temporal() && from != to && !matches!(to, Utf8 | LargeUtf8 | Utf8View),
            _ => false,
        }
}

fn with_both_zeros(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    match expr {
        Expr::InList(mut list) if list.expr.get_type(schema)?.is_floating() => {
            let zero = lit(0).cast_to(&list.expr.get_type(schema)?, schema)?;
            let mirrored = |item: &Expr| when(item.clone().eq(zero.clone()), -item.clone()).otherwise(item.clone());
            let more: Vec<_> =
                list.list.iter().filter(|item| !item.is_volatile()).map(mirrored).collect::<Result<_>>()?;
            list.list.extend(more);
            Ok(Transformed::yes(Expr::InList(list)))
        }
        other => Ok(Transformed::no(other)),
    }
}

fn with_shielded_operands(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    use Operator::*;
    let wrap = |operand: &mut Expr, step: Step| *operand = step.call(vec![std::mem::take(operand)]);
    let is_changed = match &mut expr {
        // `x ^ x` would become 0 for a NULL too.
        Expr::BinaryExpr(test) if test.op == BitwiseXor => {
            wrap(&mut test.right, Step::AsWritten);
            wrap(&mut expr, Step::AsWritten);
            true
        }
        Expr::BinaryExpr(test) if matches!(test.op, RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch) => {
            keep_as_regex(&mut test.right, schema)?
        }
        Expr::ScalarFunction(call) if call.name() == "regexp_like" && call.args.len() > 1 => {
            keep_as_regex(&mut call.args[1], schema)?
        }
        // As AND and OR, which a CASE of booleans would become, a branch also runs on rows that its WHEN rules out.
        Expr::Case(case) if case.expr.is_none() => {
            let results = case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr);
            let later_tests = case.when_then_expr.iter().skip(1).map(|(when, _)| when);
            let is_boolean =
                results.clone().any(|result| result.get_type(schema).is_ok_and(|ty| ty == DataType::Boolean));
            // It would also get a copy of each WHEN, and `random()` must be drawn once.
            let is_guard = (is_boolean && results.chain(later_tests).any(|branch| can_fail(branch, schema)))
                || case.when_then_expr.iter().any(|(when, _)| when.is_volatile());
            case.expr = is_guard.then(|| Box::new(lit(true)));
            is_guard
        }
        _ => false,
    };
    Ok(Transformed::new_transformed(expr, is_changed))
}

/// A constant pattern would become a LIKE with nothing escaped, and `.*` a test that is never NULL.
fn keep_as_regex(pattern: &mut Expr, schema: &DFSchema) -> Result<bool> {
    /// An alternative that matches nothing, and that LIKE cannot express.
    const NOTHING_OR: &str = "[a&&b]|";
    let written = if let Expr::Cast(cast) = &*pattern { &*cast.expr } else { &*pattern };
    let text = written.as_literal().and_then(|value| value.try_as_str().flatten());
    let ty = pattern.get_type(schema)?;
    if text.is_some_and(|text| text != ".*" && !text.contains(['\\', '_', '%']))
        || pattern.any_column_refs()
        || !ty.is_string()
    {
        return Ok(false);
    }
    *pattern = binary_expr(lit(NOTHING_OR).cast_to(&ty, schema)?, Operator::StringConcat, std::mem::take(pattern));
    Ok(true)
}
