//! Arithmetic on integers or decimals, as a function that fails on overflow and rounds a decimal's last digit.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Datum, new_empty_array};
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::{ColumnarValue, Expr, Operator, ReturnFieldArgs};
use datafusion::logical_expr::{ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature};
use datafusion::physical_expr_common::datum::apply;

use super::decimal::decimal_arithmetic;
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
    let name = ops.iter().fold("checked".to_owned(), |name, op| match op {
        Operator::Plus => name + "_add",
        Operator::Minus => name + "_subtract",
        Operator::Divide => name + "_divide",
        Operator::Modulo => name + "_remainder",
        _ => name + "_multiply",
    });
    ScalarUDF::new_from_impl(Chain { ops, name, signature: any_arguments() }).call(operands)
}

pub(super) fn is_division(function: &ScalarUDF) -> Option<bool> {
    let chain: &Chain = function.inner().downcast_ref()?;
    Some(chain.ops.iter().any(|op| matches!(op, Operator::Divide | Operator::Modulo)))
}

fn parts(expr: &Expr) -> Option<(&Chain, &[Expr])> {
    let Expr::ScalarFunction(call) = expr else { return None };
    Some((call.func.inner().downcast_ref()?, &call.args))
}

/// Applies its operators from left to right.
#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) struct Chain {
    #[serde(with = "operators")]
    ops: Vec<Operator>,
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
        self.fold(arguments, result_type)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        let types: Vec<_> = arguments.arg_fields.iter().map(|field| field.data_type().clone()).collect();
        let is_nullable = arguments.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(Field::new(self.name(), self.return_type(&types)?, is_nullable)))
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.fold(&arguments.args, |left, op, right| {
            let ty = match self.ops.len() {
                1 => arguments.return_field.data_type().clone(),
                _ => result_type(left.data_type(), op, &right.data_type())?,
            };
            apply(&left, right, |left, right| match ty.is_decimal() {
                true => decimal_arithmetic(op, left, right, &ty),
                false => kernel(op)(left, right),
            })
        })
    }
}

fn result_type(left: DataType, op: Operator, right: &DataType) -> Result<DataType> {
    match left.is_integer() {
        true => Ok(left),
        false => Ok(kernel(op)(&new_empty_array(&left), &new_empty_array(right))?.data_type().clone()),
    }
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
