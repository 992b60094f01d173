//! The simplifier turns a CASE of booleans into AND and OR. A branch then also runs on the rows that its WHEN rules out,
//! and may fail on them. Each WHEN is also copied, so `random()` is drawn twice, and nested CASEs double at each level.
//!
//! Reported at <https://github.com/apache/datafusion/pull/25143>.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, ExprSchemable, lit};

use crate::upstream::copied_operands::can_copy;
use crate::upstream::rules::Failures;

/// With an operand, the simplifier leaves a CASE as it is. Returns whether `expr` got one.
pub(super) fn shield(expr: &mut Expr, schema: &DFSchema, failures: Failures) -> bool {
    let Expr::Case(case) = expr else { return false };
    if case.expr.is_some() {
        return false;
    }
    let results = case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr);
    let tests = case.when_then_expr.iter().map(|(when, _)| when);
    let is_boolean = results.clone().any(|result| result.get_type(schema).is_ok_and(|ty| ty == DataType::Boolean));
    let can_fail = || results.chain(tests.clone().skip(1)).any(|branch| (failures.can_fail)(branch, schema));
    let is_needed = tests.clone().any(|when| when.is_volatile())
        || (is_boolean && (can_fail() || !tests.clone().all(|when| can_copy(when))));
    case.expr = is_needed.then(|| Box::new(lit(true)));
    is_needed
}
