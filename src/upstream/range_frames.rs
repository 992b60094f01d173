//! DataFusion fails on a RANGE frame over a type that it can't add to, even if the frame has no offset, as the default
//! frame has none. Such a frame is the same in GROUPS, which works.
//!
//! Reported at:
//!
//! - <https://github.com/apache/datafusion/issues/24327>
//! - <https://github.com/apache/datafusion/issues/24514>
//! - <https://github.com/apache/datafusion/issues/24915>

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, WindowFrameBound, WindowFrameUnits};

use crate::error::Error;

pub(crate) fn by_peers(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let Expr::WindowFunction(call) = &mut expr else { return Ok(Transformed::no(expr)) };
    let can_add = |ty: DataType| {
        ty.is_numeric()
            || ty.is_string()
            || matches!(ty, DataType::Null | DataType::Boolean | DataType::Date32 | DataType::Timestamp(..))
    };
    let has_odd_key = call.params.order_by.first().is_some_and(|key| !key.expr.get_type(schema).is_ok_and(can_add));
    let frame = &mut call.params.window_frame;
    if frame.units != WindowFrameUnits::Range || !has_odd_key {
        return Ok(Transformed::no(expr));
    }
    if [&frame.start_bound, &frame.end_bound]
        .iter()
        .any(|bound| !bound.is_unbounded() && **bound != WindowFrameBound::CurrentRow)
    {
        return Err(Error::unsupported(
            "a RANGE frame with an offset needs a number, a date or a timestamp in its ORDER BY",
        )
        .into());
    }
    frame.units = WindowFrameUnits::Groups;
    Ok(Transformed::yes(expr))
}
