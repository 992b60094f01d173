//! The simplifier strips the cast from `CAST(x AS t) = literal`, even if the cast changes the value. So
//! `CAST(price AS INT) = 1` would not find a price of 1.5.
//!
//! Reported at <https://github.com/apache/datafusion/issues/23095>.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, ExprSchemable};

use crate::table::UTC;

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

pub(super) fn changes_value(expr: &Expr, schema: &DFSchema) -> bool {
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
