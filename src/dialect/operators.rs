//! Operators whose result has another type than DataFusion gives it. They are planned here, while the SQL is read,
//! because all that is planned later builds on the type.

use std::sync::Arc;

use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, IntervalUnit, TimeUnit};
use datafusion::common::utils::take_function_args;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{ColumnarValue, Expr, ExprSchemable, Operator, ReturnFieldArgs, cast};
use datafusion::logical_expr::{ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use datafusion::physical_expr_common::datum::apply;
use datafusion::sql::sqlparser::ast::BinaryOperator;

use crate::functions::decimal::decimal_arithmetic;
use crate::functions::scaled_interval;

const MAX_PRECISION: i16 = 38;
/// Spark reduces a product's scale no further than this.
const MIN_REDUCED_SCALE: i16 = 6;

#[derive(Debug)]
pub(super) struct Operators;

impl ExprPlanner for Operators {
    fn plan_binary_op(&self, mut raw: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::{Divide, Minus, Multiply, Plus};
        if !matches!(raw.op, Plus | Minus | Multiply | Divide) {
            return Ok(PlannerResult::Original(raw));
        }
        // An operand that has no type yet is left for DataFusion to report.
        let type_of = |operand: &Expr| operand.get_type(schema).unwrap_or(DataType::Null);
        let (left, right) = (type_of(&raw.left), type_of(&raw.right));
        let is_span = |ty: &DataType| matches!(ty, DataType::Interval(_) | DataType::Duration(_));
        match raw.op {
            Multiply | Divide if is_span(&left) => {
                return Ok(PlannerResult::Planned(scaled_interval(raw.left, raw.right, raw.op == Divide)));
            }
            Multiply if is_span(&right) => {
                return Ok(PlannerResult::Planned(scaled_interval(raw.right, raw.left, false)));
            }
            Divide => return Ok(PlannerResult::Original(raw)),
            _ => {}
        }
        for (operand, other) in [(&mut raw.left, &right), (&mut raw.right, &left)] {
            if let (Some(digits), DataType::Decimal128(..)) = (literal_digits(operand), other) {
                *operand = cast(std::mem::take(operand), DataType::Decimal128(digits, 0));
            }
        }
        if raw.op != BinaryOperator::Multiply {
            keep_time_of_day(&mut raw.left, &left, &mut raw.right, &right);
            if raw.op == BinaryOperator::Plus {
                keep_time_of_day(&mut raw.right, &right, &mut raw.left, &left);
            }
        } else if (left.is_decimal() || right.is_decimal())
            && let Some(scale) = reduced_scale(&type_of(&raw.left), &type_of(&raw.right))
        {
            let product = ScalarUDF::from(Product { scale, signature: user_defined() });
            return Ok(PlannerResult::Planned(product.call(vec![raw.left, raw.right])));
        }
        Ok(PlannerResult::Original(raw))
    }
}

/// As in Spark, the 1 of `1 - discount` has one digit and not a bigint's twenty, which would cost a product its scale.
fn literal_digits(operand: &Expr) -> Option<u8> {
    let Some(ScalarValue::Int64(Some(number))) = operand.as_literal() else { return None };
    Some(number.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1)
}

/// Makes a timestamp of a date to which hours may be added. DataFusion would drop them, or count in nanoseconds.
fn keep_time_of_day(date: &mut Expr, date_type: &DataType, span: &mut Expr, span_type: &DataType) {
    let micros = TimeUnit::Microsecond;
    match (date_type, span_type) {
        (DataType::Date32, DataType::Interval(IntervalUnit::YearMonth)) => return,
        (DataType::Date32, DataType::Interval(_) | DataType::Duration(_)) if !is_whole_days(span) => {}
        (DataType::Date32, DataType::Time32(_) | DataType::Time64(TimeUnit::Microsecond)) => {
            let count = cast(cast(std::mem::take(span), DataType::Time64(micros)), DataType::Int64);
            *span = cast(count, DataType::Duration(micros));
        }
        _ => return,
    }
    *date = cast(std::mem::take(date), DataType::Timestamp(micros, None));
}

fn is_whole_days(span: &Expr) -> bool {
    match span {
        Expr::Literal(value, _) => matches!(
            value.cast_to(&DataType::Interval(IntervalUnit::MonthDayNano)),
            Ok(ScalarValue::IntervalMonthDayNano(span)) if span.is_none_or(|span| span.nanoseconds == 0)
        ),
        Expr::Cast(cast) => is_whole_days(&cast.expr),
        Expr::Negative(span) => is_whole_days(span),
        Expr::BinaryExpr(both) if matches!(both.op, Operator::Plus | Operator::Minus) => {
            is_whole_days(&both.left) && is_whole_days(&both.right)
        }
        Expr::Case(case) => {
            case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr).all(|span| is_whole_days(span))
        }
        _ => false,
    }
}

/// The decimal type as which an operand is multiplied.
fn as_decimal(ty: &DataType) -> Option<(u8, i8)> {
    match ty {
        DataType::Decimal128(precision, scale) => Some((*precision, *scale)),
        DataType::Int8 | DataType::UInt8 => Some((3, 0)),
        DataType::Int16 | DataType::UInt16 => Some((5, 0)),
        DataType::Int32 | DataType::UInt32 => Some((10, 0)),
        DataType::Int64 | DataType::UInt64 => Some((20, 0)),
        _ => None,
    }
}

/// Whether `expr` is what [`Operators`] makes of a product whose scale it reduces.
pub(crate) fn is_own_product(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.func.inner().is::<Product>())
}

/// The scale that Spark gives a product, if it is less than that of the exact one.
pub(super) fn reduced_scale(left: &DataType, right: &DataType) -> Option<i8> {
    let ((left_precision, left_scale), (right_precision, right_scale)) = (as_decimal(left)?, as_decimal(right)?);
    let scale = i16::from(left_scale) + i16::from(right_scale);
    let whole_digits = i16::from(left_precision) + i16::from(right_precision) + 1 - scale;
    let reduced = (MAX_PRECISION - whole_digits).max(MIN_REDUCED_SCALE);
    (reduced < scale).then_some(reduced as i8)
}

fn user_defined() -> Signature {
    Signature::user_defined(Volatility::Immutable)
}

/// A product of decimals that is rounded to `scale`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) struct Product {
    scale: i8,
    #[serde(skip, default = "user_defined")]
    signature: Signature,
}

impl ScalarUDFImpl for Product {
    fn name(&self) -> &str {
        "rounded_product"
    }

    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        let [left, right] = take_function_args(self.name(), arguments)?;
        Ok(format!("{} * {}", left.schema_name(), right.schema_name()))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    /// An operand such as a CASE may turn out to be a float once its own types are settled.
    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let decimals =
            types.iter().map(|ty| as_decimal(ty).map(|(precision, scale)| DataType::Decimal128(precision, scale)));
        Ok(decimals.collect::<Option<_>>().unwrap_or_else(|| vec![DataType::Float64; types.len()]))
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let is_float = types.iter().any(DataType::is_floating);
        Ok(if is_float { DataType::Float64 } else { DataType::Decimal128(MAX_PRECISION as u8, self.scale) })
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        let types: Vec<_> = arguments.arg_fields.iter().map(|field| field.data_type().clone()).collect();
        let is_nullable = arguments.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(Field::new(self.name(), self.return_type(&types)?, is_nullable)))
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [left, right] = take_function_args(self.name(), &arguments.args)?;
        apply(left, right, |left, right| match arguments.return_type() {
            DataType::Float64 => numeric::mul(left, right),
            ty => decimal_arithmetic(Operator::Multiply, left, right, ty),
        })
    }
}
