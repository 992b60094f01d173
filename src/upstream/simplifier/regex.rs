//! The simplifier turns a constant regular expression into a LIKE with nothing escaped, and `.*` into a test that is
//! never NULL.
//!
//! Reported at <https://github.com/apache/datafusion/issues/24379>.

use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, binary_expr, lit};

/// Returns whether it changed `expr`.
pub(super) fn shield(expr: &mut Expr, schema: &DFSchema) -> Result<bool> {
    use Operator::*;
    match expr {
        Expr::BinaryExpr(test) if matches!(test.op, RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch) => {
            keep_as_regex(&mut test.right, schema)
        }
        Expr::ScalarFunction(call) if call.name() == "regexp_like" && call.args.len() > 1 => {
            keep_as_regex(&mut call.args[1], schema)
        }
        _ => Ok(false),
    }
}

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
