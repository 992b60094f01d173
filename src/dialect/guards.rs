//! AND and OR guard what follows them: in `n <> 0 AND 10 / n > 3`, no row divides by zero.
//!
//! DataFusion computes both sides for a whole batch, and moves the parts of a condition apart. So each call that can
//! fail is put into a CASE of its own, with the conditions that came before it.

use std::collections::HashSet;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{merge_schema, split_binary};
use datafusion::logical_expr::{Case, Expr, ExprSchemable, LogicalPlan, Operator, binary_expr, lit};
use datafusion::optimizer::AnalyzerRule;

use super::checked::{divides_by_constants, is_division};
use super::steps::Step;
use crate::scan::{INTERSECTS, TRANSFORM_PREFIX};
use crate::upstream::{Shield, count_parts};

/// The guards are copies, so their size is limited, and a plan grows no faster than its text. The calls of one
/// expression share this many nodes, though each gets a few.
const TOTAL_NODES: usize = 1024;
const MIN_NODES_PER_CALL: usize = 8;
const MAX_NODES_PER_GUARD: usize = 64;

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
                Ok(Transformed::yes(name.restore(Guarding::of(&expr, &schema).guard(
                    expr,
                    &mut Vec::new(),
                    is_filter,
                )?)))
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
    let guarding = Guarding::of(&condition, schema);
    let skips = before.iter().map(|test| guarding.skip(test, |test| Ok(test.is_not_true())));
    guarding.guard(condition, &mut skips.collect::<Result<_>>()?, true)
}

/// A condition that came before a call.
struct Skip {
    /// True for the rows where the call's value doesn't matter. `None` if it is too large to copy.
    test: Option<Expr>,
    nodes: usize,
    can_fail: bool,
}

struct Guarding<'a> {
    schema: &'a DFSchema,
    /// The nodes that the guards of one call may have.
    budget: usize,
}

impl<'a> Guarding<'a> {
    fn of(expr: &Expr, schema: &'a DFSchema) -> Self {
        let calls = count_parts(expr, TOTAL_NODES, |expr| failure(expr, schema) != Failure::None);
        Self { schema, budget: (TOTAL_NODES / calls.max(1)).max(MIN_NODES_PER_CALL) }
    }

    fn skip(&self, condition: &Expr, test: impl FnOnce(Expr) -> Result<Expr>) -> Result<Skip> {
        let nodes = count_parts(condition, MAX_NODES_PER_GUARD, |_| true);
        let test = (nodes < MAX_NODES_PER_GUARD).then(|| test(condition.clone())).transpose()?;
        Ok(Skip { can_fail: test.as_ref().is_some_and(|test| can_fail(test, self.schema)), test, nodes })
    }

    fn guard(&self, expr: Expr, skips: &mut Vec<Skip>, is_filter: bool) -> Result<Expr> {
        if let Some(op) = logical_operator(&expr) {
            let (outer, mut parts) = (skips.len(), Vec::new());
            for part in split_binary(&expr, op) {
                parts.push(self.guard(part.clone(), skips, is_filter)?);
                skips.push(self.skip(part, |part| {
                    // The conditions before it will come before it in any CASE, but a chain inside it needs its own.
                    let part = self.guard(part, &mut Vec::new(), is_filter)?;
                    Ok(match op {
                        Operator::Or => part.is_true(),
                        _ if is_filter => part.is_not_true(),
                        _ => part.is_false(),
                    })
                })?);
            }
            skips.truncate(outer);
            return Ok(parts.into_iter().reduce(|chain, part| binary_expr(chain, op, part)).unwrap_or(expr));
        }
        let tests = match failure(&expr, self.schema) {
            Failure::None => Vec::new(),
            failure => self.choose(skips, &expr, failure),
        };
        if tests.is_empty() {
            // An aggregate's argument and a lambda's body are computed for other rows than the result.
            let is_apart = matches!(expr, Expr::AggregateFunction(_) | Expr::WindowFunction(_) | Expr::Lambda(_));
            let skips = if is_apart { &mut Vec::new() } else { skips };
            return Ok(expr.map_children(|child| self.guard(child, skips, false).map(Transformed::yes))?.data);
        }
        let null = lit(ScalarValue::try_new_null(&expr.get_type(self.schema)?)?);
        let branches = tests.into_iter().map(|test| (Box::new(test), Box::new(null.clone()))).collect();
        // A call that only overflows has fewer guards than one inside it may need.
        let inner = if failure(&expr, self.schema) == Failure::Overflow { skips } else { &mut Vec::new() };
        let value = expr.map_children(|child| self.guard(child, inner, false).map(Transformed::yes))?.data;
        // With an operand, the simplifier leaves a CASE as it is.
        Ok(Expr::Case(Case::new(Some(Box::new(lit(true))), branches, Some(Box::new(value)))))
    }

    /// The tests to put before `call`, in their order. Those that read its own columns come first into the budget.
    fn choose(&self, skips: &[Skip], call: &Expr, failure: Failure) -> Vec<Expr> {
        let columns = call.column_refs();
        let tables: HashSet<_> = columns.iter().map(|column| &column.relation).collect();
        // One that reads another table would keep a join from using the call as its key.
        let is_local = |test: &Expr| test.column_refs().iter().all(|column| tables.contains(&column.relation));
        let can_copy = |test: &Expr| is_local(test) && !test.is_volatile() && count_parts(test, 1, is_subquery) == 0;
        let first = skips.len().saturating_sub(TOTAL_NODES / 4);
        let skips: Vec<_> = skips[first..].iter().filter(|skip| skip.test.as_ref().is_none_or(can_copy)).collect();
        let (mut is_chosen, mut left) = (vec![false; skips.len()], self.budget);
        for wants_related in [true, false].into_iter().take(if failure == Failure::Any { 2 } else { 1 }) {
            for (skip, is_chosen) in skips.iter().zip(&mut is_chosen).rev() {
                let is_wanted = |test: &Expr| test.column_refs().is_disjoint(&columns) != wants_related;
                if skip.nodes <= left && skip.test.as_ref().is_some_and(is_wanted) {
                    (*is_chosen, left) = (true, left - skip.nodes);
                }
            }
        }
        // A test that can fail itself is safe only after all those that came before it.
        let (mut tests, mut has_gap) = (Vec::new(), first > 0);
        for (skip, is_chosen) in skips.into_iter().zip(is_chosen) {
            match &skip.test {
                Some(test) if is_chosen && !(has_gap && skip.can_fail) => tests.push(test.clone()),
                _ => has_gap = true,
            }
        }
        tests
    }
}

fn is_subquery(expr: &Expr) -> bool {
    use Expr::{Exists, InSubquery, OuterReferenceColumn, ScalarSubquery, SetComparison};
    matches!(expr, ScalarSubquery(_) | InSubquery(_) | Exists(_) | SetComparison(_) | OuterReferenceColumn(..))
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
            _ if Shield::of(&call.func).is_some() => Failure::None,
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

/// Whether any step of `expr` can fail on a value that is not near the end of its type.
pub(super) fn needs_guard(expr: &Expr, schema: &DFSchema) -> bool {
    let is_harmless = |expr: &Expr| match expr {
        Expr::Cast(cast) => {
            cast.field.data_type().is_decimal() && cast.expr.get_type(schema).is_ok_and(|ty| ty.is_decimal())
        }
        _ => divides_by_constants(expr),
    };
    count_parts(expr, 1, |expr| failure(expr, schema) == Failure::Any && !is_harmless(expr)) > 0
}

/// Whether any step of `expr` can fail on a row.
pub(super) fn can_fail(expr: &Expr, schema: &DFSchema) -> bool {
    count_parts(expr, 1, |expr| failure(expr, schema) != Failure::None) > 0
}
