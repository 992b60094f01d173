//! The small functions that the dialect's rules put into a plan.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, make_array};
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Field, FieldRef, Float64Type, Int64Type};
use datafusion::common::utils::normalize_float_zero;
use datafusion::common::{Result, ScalarValue, internal_datafusion_err, internal_err};
use datafusion::logical_expr::{ColumnarValue, Expr, ReturnFieldArgs};
use datafusion::logical_expr::{ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature};

use super::intervals;
use crate::error::{Error, ErrorClass};
use crate::table::arrays::{canonical_nans, holds};
use crate::table::wire::any_arguments;

/// It takes ten billion of the largest decimals with this many digits to outgrow the 38 of their sum.
pub(super) const NARROW_DIGITS: u8 = 28;
const WIDE_INTEGER: DataType = DataType::Decimal128(NARROW_DIGITS, 0);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(super) enum Step {
    Negate,
    CanonicalNan,
    /// Between a float and the integer of its width that sorts as it does, either way.
    FlipOrderedBits,
    /// Fails on a decimal with more digits than its type has.
    CheckDigits,
    /// A bigint as a decimal that has room for a sum. Arrow's cast checks each value, which takes longer than the sum.
    Widen,
    /// Its argument with 0.0 for each -0.0, at any depth.
    PositiveZero,
    /// Of an interval.
    Length,
    /// An interval as a pair that sorts by its length.
    AfterLength,
    /// The interval of such a pair.
    WithoutLength,
}

impl Step {
    pub fn call(self, arguments: Vec<Expr>) -> Expr {
        ScalarUDF::new_from_impl(self.function()).call(arguments)
    }

    pub fn is_called_by(self, expr: &Expr) -> bool {
        matches!(expr, Expr::ScalarFunction(call) if Self::of(&call.func) == Some(self))
    }

    pub fn of(function: &ScalarUDF) -> Option<Self> {
        function.inner().downcast_ref().map(|function: &StepFunction| function.step)
    }

    fn function(self) -> StepFunction {
        StepFunction { step: self, signature: any_arguments() }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) struct StepFunction {
    step: Step,
    #[serde(skip, default = "any_arguments")]
    signature: Signature,
}

impl ScalarUDFImpl for StepFunction {
    fn name(&self) -> &str {
        match self.step {
            Step::Negate => "checked_negate",
            Step::CanonicalNan => "canonical_nan",
            Step::FlipOrderedBits => "ordered_bits",
            Step::CheckDigits => "checked_digits",
            Step::Widen => "widened",
            Step::PositiveZero => crate::scan::POSITIVE_ZERO,
            Step::Length => "interval_length",
            Step::AfterLength => "after_length",
            Step::WithoutLength => "without_length",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(
            match (
                self.step,
                arguments.first().ok_or_else(|| internal_datafusion_err!("{} needs an argument", self.name()))?,
            ) {
                (Step::FlipOrderedBits, DataType::Float64) => DataType::Int64,
                (Step::FlipOrderedBits, _) => DataType::Float64,
                (Step::Widen, _) => WIDE_INTEGER,
                (Step::Length, _) => intervals::LENGTH,
                (Step::AfterLength, _) => DataType::Struct(intervals::pair()),
                (Step::WithoutLength, _) => intervals::INTERVAL,
                (_, same) => same.clone(),
            },
        )
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        let types: Vec<_> = arguments.arg_fields.iter().map(|field| field.data_type().clone()).collect();
        let is_nullable = arguments.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(Field::new(self.name(), self.return_type(&types)?, is_nullable)))
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let unary = |value: &ColumnarValue, step: fn(ArrayRef) -> Result<ArrayRef>| match value {
            ColumnarValue::Array(array) => step(Arc::clone(array)).map(ColumnarValue::Array),
            ColumnarValue::Scalar(scalar) => {
                ScalarValue::try_from_array(&step(scalar.to_array()?)?, 0).map(ColumnarValue::Scalar)
            }
        };
        match (self.step, &arguments.args[..]) {
            (Step::Negate, [value]) => unary(value, |array| Ok(numeric::neg(&array)?)),
            (Step::CanonicalNan, [value]) => unary(value, |array| Ok(canonical_nans(array))),
            (Step::FlipOrderedBits, [value]) => unary(value, flip_ordered_bits),
            (Step::Length, [value]) => unary(value, intervals::lengths),
            (Step::AfterLength, [value]) => unary(value, intervals::after_lengths),
            (Step::WithoutLength, [value]) => unary(value, intervals::without_lengths),
            (Step::CheckDigits, [value]) => unary(value, check_digits),
            (Step::Widen, [value]) => unary(value, widen),
            (Step::PositiveZero, [value]) => unary(value, positive_zeros),
            _ => internal_err!("{} has the wrong number of arguments", self.name()),
        }
    }
}

fn widen(array: ArrayRef) -> Result<ArrayRef> {
    let Some(integers) = array.as_primitive_opt::<Int64Type>() else { return internal_err!("widened takes a bigint") };
    Ok(Arc::new(integers.unary::<_, Decimal128Type>(i128::from).with_data_type(WIDE_INTEGER)))
}

fn check_digits(array: ArrayRef) -> Result<ArrayRef> {
    match array.as_primitive_opt::<Decimal128Type>() {
        Some(sums) if sums.validate_decimal_precision(sums.precision()).is_err() => {
            let (precision, scale) = (sums.precision(), sums.scale());
            Err(Error::of(
                ErrorClass::ArithmeticOverflow,
                format!("arithmetic overflow: a sum does not fit decimal({precision}, {scale})"),
            )
            .into())
        }
        _ => Ok(array),
    }
}

fn positive_zeros(array: ArrayRef) -> Result<ArrayRef> {
    if array.data_type().is_floating() || !holds(array.data_type(), &DataType::is_floating) {
        return Ok(canonical_nans(normalize_float_zero(&array)));
    }
    let data = array.to_data();
    let children = data.child_data().iter().map(|child| Ok(positive_zeros(make_array(child.clone()))?.into_data()));
    let children = children.collect::<Result<_>>()?;
    Ok(make_array(data.into_builder().child_data(children).build()?))
}

fn flip_ordered_bits(array: ArrayRef) -> Result<ArrayRef> {
    let flip = |bits: i64| bits ^ ((bits >> 63) & i64::MAX);
    match (canonical_nans(Arc::clone(&array)).as_primitive_opt::<Float64Type>(), array.as_primitive_opt::<Int64Type>())
    {
        (Some(floats), _) => Ok(Arc::new(floats.unary::<_, Int64Type>(|value| flip(value.to_bits().cast_signed())))),
        (_, Some(bits)) => {
            Ok(Arc::new(bits.unary::<_, Float64Type>(|bits| f64::from_bits(flip(bits).cast_unsigned()))))
        }
        _ => internal_err!("ordered_bits takes a double or a bigint"),
    }
}
