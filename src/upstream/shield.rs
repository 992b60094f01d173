//! Small functions that hide something from DataFusion's optimizer, or stand in for a form that it would get wrong.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StructArray, new_null_array};
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{and_kleene, is_not_null};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::{Result, internal_datafusion_err, internal_err};
use datafusion::logical_expr::{ColumnarValue, Expr, Operator, ReturnFieldArgs};
use datafusion::logical_expr::{ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature};
use datafusion::physical_expr_common::datum::apply_cmp;

use crate::table::arrays::{checked_cast, masked_by};
use crate::table::wire::any_arguments;
use crate::write::only_child;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) enum Shield {
    /// Its first argument, which the simplifier cannot combine with what is around it.
    AsWritten,
    /// Its argument, which the simplifier cannot take to be never NULL.
    MaybeNull,
    /// Its argument as an array, even where that comes out as one value for all rows.
    EachRow,
    /// A struct whose fields are NULL wherever it is.
    NullFields,
    /// BETWEEN, which computes its operand once.
    Between,
    /// `coalesce`, which computes each argument once, for all rows.
    FirstValue,
    /// Bytes that are equal only for the very same value. The second argument is a NULL of the value's type.
    Packed,
    /// The value of such bytes, which follow a NULL of its type.
    Unpacked,
}

impl Shield {
    pub fn call(self, arguments: Vec<Expr>) -> Expr {
        ScalarUDF::new_from_impl(ShieldFunction { shield: self, signature: any_arguments() }).call(arguments)
    }

    pub fn of(function: &ScalarUDF) -> Option<Self> {
        function.inner().downcast_ref().map(|function: &ShieldFunction| function.shield)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) struct ShieldFunction {
    shield: Shield,
    #[serde(skip, default = "any_arguments")]
    signature: Signature,
}

impl ScalarUDFImpl for ShieldFunction {
    fn name(&self) -> &str {
        match self.shield {
            Shield::AsWritten => crate::scan::AS_WRITTEN,
            Shield::MaybeNull => "maybe_null",
            Shield::EachRow => "each_row",
            Shield::NullFields => "null_fields",
            Shield::Between => "between",
            Shield::Packed => "packed",
            Shield::Unpacked => "unpacked",
            Shield::FirstValue => "first_not_null",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        let first = arguments.first().ok_or_else(|| internal_datafusion_err!("{} needs an argument", self.name()))?;
        Ok(match self.shield {
            Shield::Between => DataType::Boolean,
            Shield::Packed => DataType::Binary,
            _ => first.clone(),
        })
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        let types: Vec<_> = arguments.arg_fields.iter().map(|field| field.data_type().clone()).collect();
        let mut nullable = arguments.arg_fields.iter().map(|field| field.is_nullable());
        let is_nullable = match self.shield {
            Shield::MaybeNull => true,
            Shield::FirstValue => nullable.all(|is_nullable| is_nullable),
            _ => nullable.any(|is_nullable| is_nullable),
        };
        Ok(Arc::new(Field::new(self.name(), self.return_type(&types)?, is_nullable)))
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let rows = arguments.number_rows;
        match (self.shield, &arguments.args[..]) {
            (Shield::AsWritten | Shield::MaybeNull, [value, ..]) => Ok(value.clone()),
            (Shield::EachRow, [value]) => Ok(value.to_array(rows)?.into()),
            (Shield::Packed, [value, like]) => {
                let converter = RowConverter::new(vec![SortField::new(like.data_type())])?;
                Ok(ColumnarValue::Array(Arc::new(
                    converter.convert_columns(&[value.to_array(rows)?])?.try_into_binary()?,
                )))
            }
            (Shield::Unpacked, [like, bytes]) => Ok(unpacked(&bytes.to_array(rows)?, &like.data_type())?.into()),
            (Shield::NullFields, [value]) => Ok(null_fields(value.to_array(rows)?)?.into()),
            (Shield::Between, [value, low, high]) => {
                let test = |op, bound| -> Result<BooleanArray> {
                    Ok(apply_cmp(op, value, bound)?.into_array(rows)?.as_boolean().clone())
                };
                Ok(ColumnarValue::Array(Arc::new(and_kleene(
                    &test(Operator::GtEq, low)?,
                    &test(Operator::LtEq, high)?,
                )?)))
            }
            (Shield::FirstValue, [first, rest @ ..]) => {
                let fill = |so_far: ArrayRef, next: &ColumnarValue| -> Result<ArrayRef> {
                    Ok(zip(&is_not_null(&so_far)?, &so_far, &next.to_array(rows)?)?)
                };
                Ok(rest.iter().try_fold(first.to_array(rows)?, fill)?.into())
            }
            _ => internal_err!("{} has the wrong number of arguments", self.name()),
        }
    }
}

fn unpacked(bytes: &ArrayRef, ty: &DataType) -> Result<ArrayRef> {
    let converter = RowConverter::new(vec![SortField::new(ty.clone())])?;
    let (null, parser) = (converter.convert_columns(&[new_null_array(ty, 1)])?, converter.parser());
    let bytes = bytes.as_binary_opt::<i32>().ok_or_else(|| internal_datafusion_err!("a packed value is no binary"))?;
    let values = converter.convert_rows(bytes.iter().map(|one| one.map_or(null.row(0), |one| parser.parse(one))))?;
    Ok(checked_cast(&only_child(values)?, ty)?)
}

fn null_fields(array: ArrayRef) -> Result<ArrayRef> {
    let Some(parent) = array.as_struct_opt().filter(|parent| parent.null_count() > 0) else { return Ok(array) };
    let fields = parent.columns().iter().map(|field| masked_by(parent, field)).collect::<crate::error::Result<_>>()?;
    Ok(Arc::new(StructArray::try_new_with_length(
        parent.fields().clone(),
        fields,
        parent.nulls().cloned(),
        parent.len(),
    )?))
}
