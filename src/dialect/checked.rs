//! Arithmetic on numbers, as a function that fails on overflow and rounds a decimal's last digit.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Datum};
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::type_coercion::binary::BinaryTypeCoercer;
use datafusion::logical_expr::{ColumnarValue, Expr, Operator, ReturnFieldArgs};
use datafusion::logical_expr::{ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature};
use datafusion::physical_expr_common::datum::apply;

use super::operators::reduced_scale;
use crate::functions::decimal::decimal_arithmetic;
use crate::table::casts::exact_cast;
use crate::table::wire::any_arguments;

/// DataFusion plans nested functions in cubic time, so a chain's later links join one call. Its
/// first ones stay nested, where other expressions can share them.
const MAX_NESTING: usize = 8;

pub(super) fn checked(left: Expr, op: Operator, right: Expr) -> Expr {
    let is_deep = std::iter::successors(Some(&left), |expr| parts(expr)?.1.first()).nth(MAX_NESTING).is_some();
    let mut ops = parts(&left).filter(|_| is_deep).map_or_else(Vec::new, |(chain, _)| chain.ops.clone());
    let mut operands = match left {
        Expr::ScalarFunction(call) if is_deep => call.args,
        other => vec![other],
    };
    ops.push(op);
    operands.push(right);
    chain(ops, operands, false)
}

/// Applies `ops` to the numbers from left to right. Each step has the types that its operator would have.
pub(crate) fn long_chain(ops: Vec<Operator>, operands: Vec<Expr>) -> Expr {
    chain(ops, operands, true)
}

fn chain(ops: Vec<Operator>, operands: Vec<Expr>, reduces_scale: bool) -> Expr {
    let name = ops.iter().fold("checked".to_owned(), |name, op| match op {
        Operator::Plus => name + "_add",
        Operator::Minus => name + "_subtract",
        Operator::Divide => name + "_divide",
        Operator::Modulo => name + "_remainder",
        _ => name + "_multiply",
    });
    ScalarUDF::new_from_impl(Chain { ops, reduces_scale, name, signature: any_arguments() }).call(operands)
}

pub(super) fn is_division(function: &ScalarUDF) -> Option<bool> {
    let chain: &Chain = function.inner().downcast_ref()?;
    Some(chain.ops.iter().any(|op| matches!(op, Operator::Divide | Operator::Modulo)))
}

/// Whether it is arithmetic whose divisors, if it has any, are all constants.
pub(super) fn divides_by_constants(expr: &Expr) -> bool {
    let is_constant = |(op, operand): (&Operator, &Expr)| {
        !matches!(op, Operator::Divide | Operator::Modulo) || !operand.any_column_refs()
    };
    parts(expr).is_some_and(|(chain, operands)| chain.ops.iter().zip(operands.iter().skip(1)).all(is_constant))
}

fn parts(expr: &Expr) -> Option<(&Chain, &[Expr])> {
    let Expr::ScalarFunction(call) = expr else { return None };
    Some((call.func.inner().downcast_ref::<Chain>().filter(|chain| !chain.reduces_scale)?, &call.args))
}

/// Applies its operators from left to right.
#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) struct Chain {
    #[serde(with = "operators")]
    ops: Vec<Operator>,
    /// Whether a product that needs over 38 digits loses places. Else its type was settled before it became a call.
    reduces_scale: bool,
    name: String,
    #[serde(skip, default = "any_arguments")]
    signature: Signature,
}

mod operators {
    use datafusion::logical_expr::Operator::{self, Divide, Minus, Modulo, Multiply, Plus};
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(ops: &[Operator], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(ops.iter().map(ToString::to_string))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Operator>, D::Error> {
        let parse =
            |sign: String| [Plus, Minus, Multiply, Divide, Modulo].into_iter().find(|op| op.to_string() == sign);
        let ops: Option<_> = Vec::deserialize(deserializer)?.into_iter().map(parse).collect();
        ops.ok_or_else(|| serde::de::Error::custom("expected an arithmetic operator"))
    }
}

impl Chain {
    fn fold<T: Clone>(&self, operands: &[T], step: impl Fn(T, Operator, &T) -> Result<T>) -> Result<T> {
        match operands {
            [first, rest @ ..] if rest.len() == self.ops.len() => {
                self.ops.iter().zip(rest).try_fold(first.clone(), |left, (op, right)| step(left, *op, right))
            }
            _ => internal_err!("{} has the wrong number of arguments", self.name),
        }
    }
}

impl ScalarUDFImpl for Chain {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.fold(arguments, |left, op, right| Ok(Types::of(&left, op, right, self.reduces_scale)?.result))
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        let types: Vec<_> = arguments.arg_fields.iter().map(|field| field.data_type().clone()).collect();
        let is_nullable = arguments.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(Field::new(self.name(), self.return_type(&types)?, is_nullable)))
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.fold(&arguments.args, |left, op, right| {
            let types = Types::of(&left.data_type(), op, &right.data_type(), self.reduces_scale)?;
            apply(&converted(left, &types.left)?, &converted(right.clone(), &types.right)?, |left, right| {
                match types.result.is_decimal() {
                    true => decimal_arithmetic(op, left, right, &types.result),
                    false => kernel(op)(left, right),
                }
            })
        })
    }
}

/// Of one step.
struct Types {
    left: DataType,
    right: DataType,
    result: DataType,
}

impl Types {
    fn of(left: &DataType, op: Operator, right: &DataType, reduces_scale: bool) -> Result<Self> {
        let all = |ty: &DataType| Self { left: ty.clone(), right: ty.clone(), result: ty.clone() };
        if left == right && !left.is_decimal() {
            return Ok(all(left));
        }
        if (left.is_decimal() && right.is_floating()) || (left.is_floating() && right.is_decimal()) {
            return Ok(all(&DataType::Float64));
        }
        let coercer = BinaryTypeCoercer::new(left, &op, right);
        let (left, right) = coercer.get_input_types()?;
        let result = match reduced_scale(&left, &right).filter(|_| reduces_scale && op == Operator::Multiply) {
            Some(scale) => DataType::Decimal128(38, scale),
            None => coercer.get_result_type()?,
        };
        Ok(Self { left, right, result })
    }
}

fn converted(value: ColumnarValue, to: &DataType) -> Result<ColumnarValue> {
    Ok(match value {
        _ if value.data_type() == *to => value,
        ColumnarValue::Array(array) => exact_cast(&array, to, false)?.into(),
        ColumnarValue::Scalar(one) => ScalarValue::try_from_array(&exact_cast(&one.to_array()?, to, false)?, 0)?.into(),
    })
}

fn kernel(op: Operator) -> fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError> {
    match op {
        Operator::Plus => numeric::add,
        Operator::Minus => numeric::sub,
        Operator::Divide => numeric::div,
        Operator::Modulo => numeric::rem,
        _ => numeric::mul,
    }
}
