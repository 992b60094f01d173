//! DataFusion's scalar functions with one thing changed, where theirs gives a wrong answer or type.
//!
//! Reported in part at:
//!
//! - <https://github.com/apache/datafusion/issues/25209>
//! - <https://github.com/apache/datafusion/issues/24246>
//! - <https://github.com/apache/datafusion/issues/25135>
//! - <https://github.com/apache/datafusion/issues/25120>

mod distinct_xor;
mod far_times;
mod percentile;
mod repairs;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StructArray};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::{Result, ScalarValue, internal_err, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateDefaults;
use datafusion::functions::core::{coalesce, getfield::GetFieldFunc, nvl::NVLFunc, nvl2::NVL2Func};
use datafusion::functions::datetime::{current_time::CurrentTimeFunc, date_bin::DateBinFunc, date_part::DatePartFunc};
use datafusion::functions::datetime::{date_trunc::DateTruncFunc, to_time::ToTimeFunc};
use datafusion::functions_aggregate::{bit_and_or_xor::bit_xor_udaf, median::Median, percentile_cont::PercentileCont};
use datafusion::functions_nested::{array_has::ArrayHas, range::Range};
use datafusion::logical_expr::preimage::PreimageResult;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::sort_properties::{ExprProperties, SortProperties};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{AggregateUDF, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature};
use datafusion::logical_expr::{ColumnarValue, Documentation, Expr, ExpressionPlacement, ReturnFieldArgs, cast};

use self::repairs::{changed, repair};
use crate::error::{Error, ErrorClass};
use crate::table::Type;
use crate::table::arrays::{holds, masked_by};
use crate::table::casts::exact_cast;

static STOCK: LazyLock<HashMap<String, Arc<ScalarUDF>>> = LazyLock::new(|| {
    SessionStateDefaults::default_scalar_functions().into_iter().map(|stock| (stock.name().to_owned(), stock)).collect()
});

/// Our version of one of DataFusion's functions, if we have one.
pub(crate) fn mended(function: &Arc<ScalarUDF>) -> Option<Arc<ScalarUDF>> {
    let inner = function.inner();
    // An application may have its own function of that name.
    let is_stock = || STOCK.get(function.name()) == Some(function);
    let mends = [
        (repair(function.name()).is_some() && is_stock(), Mend::Repair),
        (matches!(function.name(), "log" | "power") && is_stock(), Mend::AsWritten),
        (inner.is::<ArrayHas>(), Mend::NullElements),
        (inner.is::<DatePartFunc>(), Mend::YearBounds),
        (inner.is::<GetFieldFunc>(), Mend::NullStructs),
        (inner.is::<NVLFunc>(), Mend::AsCoalesce),
        (inner.is::<NVL2Func>(), Mend::TestApart),
        (inner.is::<DateTruncFunc>() || inner.is::<DateBinFunc>(), Mend::AnyCentury),
        (inner.is::<CurrentTimeFunc>() || inner.is::<ToTimeFunc>() || inner.is::<Range>(), Mend::Microseconds),
    ];
    let (_, mend) = mends.into_iter().find(|(is_it, _)| *is_it)?;
    Some(Arc::new(Mended::new(Arc::clone(function), mend).into()))
}

/// Our version of one of DataFusion's aggregates, if we have one.
pub(crate) fn mended_aggregate(stock: &Arc<AggregateUDF>) -> Option<Arc<AggregateUDF>> {
    if stock.inner().is::<Median>() || stock.inner().is::<PercentileCont>() {
        return Some(Arc::new(percentile::Percentile(Arc::clone(stock)).into()));
    }
    (*stock == bit_xor_udaf()).then(|| Arc::new(distinct_xor::BitXor(Arc::clone(stock)).into()))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Mend {
    /// One of [`repairs`].
    Repair,
    /// `log(x, x)` would become 1, and `power(x, log(x, y))` would become `y`, even where the logarithm is not defined.
    AsWritten,
    /// `array_has` would become an IN list, which is NULL where the list has a NULL and no match.
    NullElements,
    /// A test of the year would become one against a timestamp that the type cannot hold, and so against NULL.
    YearBounds,
    /// `get_field` gives whatever lies under a struct that is NULL.
    NullStructs,
    /// `nvl` would make floats of decimals and strings of dates.
    AsCoalesce,
    /// `nvl2` would give its results the type of the value that it tests.
    TestApart,
    /// The result is in nanoseconds only if an argument is.
    Microseconds,
    /// As [`Self::Microseconds`], for `date_trunc` and `date_bin`, which fail outside the years of nanoseconds.
    AnyCentury,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Mended {
    stock: Arc<ScalarUDF>,
    mend: Mend,
    signature: Signature,
}

impl Mended {
    fn new(stock: Arc<ScalarUDF>, mend: Mend) -> Self {
        let signature = match mend {
            _ if stock.inner().is::<CurrentTimeFunc>() => stock.signature().clone(),
            Mend::AsCoalesce | Mend::TestApart | Mend::Microseconds | Mend::AnyCentury => {
                Signature::user_defined(stock.signature().volatility)
            }
            _ => stock.signature().clone(),
        };
        Self { stock, mend, signature }
    }

    fn converts_times(&self) -> bool {
        matches!(self.mend, Mend::Microseconds | Mend::AnyCentury)
    }

    /// The arguments as DataFusion's function takes them.
    fn stock_fields(&self, fields: &[FieldRef]) -> Result<Vec<FieldRef>> {
        // DataFusion calls it a fault of its own when the arguments fit none of a function's signatures.
        let mut coerced = fields_with_udf(fields, self.stock.as_ref()).map_err(|_| {
            let types: Vec<_> = fields.iter().map(|field| Type::describe(field.data_type())).collect();
            let cause = format!("{} cannot take arguments of the types ({})", self.stock.name(), types.join(", "));
            Error::of(ErrorClass::InvalidStatement, cause).about(self.stock.name())
        })?;
        if let (Mend::AnyCentury, Some(own), Some(coerced)) = (self.mend, fields.get(1), coerced.get_mut(1))
            && let DataType::Timestamp(_, zone) = coerced.data_type()
        {
            let ty = match own.data_type() {
                DataType::Timestamp(..) => own.data_type().clone(),
                _ => DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
            };
            *coerced = Arc::new(Field::clone(own).with_data_type(ty));
        }
        Ok(coerced)
    }

    fn stock_field(&self, fields: &[FieldRef]) -> Result<FieldRef> {
        let scalar_arguments = &vec![None; fields.len()];
        self.stock.return_field_from_args(ReturnFieldArgs { arg_fields: fields, scalar_arguments })
    }

    fn invoke_on_times(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (arg_fields, ty) = (self.stock_fields(&arguments.arg_fields)?, arguments.return_type().clone());
        let args = arguments.args.iter().zip(&arg_fields).map(|(value, field)| converted(value, field.data_type()));
        let (args, return_field) = (args.collect::<Result<_>>()?, self.stock_field(&arg_fields)?);
        let arguments = ScalarFunctionArgs { args, arg_fields, return_field, ..arguments };
        let result = match self.mend {
            Mend::AnyCentury if self.stock.inner().is::<DateTruncFunc>() => {
                far_times::date_trunc(&self.stock, arguments)
            }
            Mend::AnyCentury => far_times::date_bin(&self.stock, arguments),
            _ => self.stock.invoke_with_args(arguments),
        };
        converted(&result?, &ty)
    }

    /// Takes one field at a time, so that each struct on the way can hide what lies under it.
    fn invoke_on_structs(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let Some((root, names)) = arguments.args.split_first() else { return self.stock.invoke_with_args(arguments) };
        names.iter().try_fold(root.clone(), |parent, name| {
            let parent = match parent.data_type() {
                DataType::Struct(_) => parent.into_array(arguments.number_rows)?.into(),
                _ => parent,
            };
            let args = vec![parent.clone(), name.clone()];
            let child = self.stock.inner().invoke_with_args(ScalarFunctionArgs { args, ..arguments.clone() })?;
            let parent: Option<&StructArray> = match &parent {
                ColumnarValue::Array(parent) => parent.as_struct_opt(),
                ColumnarValue::Scalar(_) => None,
            };
            match (parent, child) {
                (Some(parent), ColumnarValue::Array(child)) => Ok(masked_by(parent, &child)?.into()),
                (_, child) => Ok(child),
            }
        })
    }
}

fn converted(value: &ColumnarValue, to: &DataType) -> Result<ColumnarValue> {
    if value.data_type() == *to { Ok(value.clone()) } else { changed(value, |array| Ok(exact_cast(array, to, false)?)) }
}

fn in_microseconds(ty: &DataType) -> DataType {
    match ty {
        DataType::Timestamp(TimeUnit::Nanosecond, zone) => DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
        DataType::Time64(_) => DataType::Time64(TimeUnit::Microsecond),
        DataType::List(item) => {
            DataType::List(Arc::new(Field::clone(item).with_data_type(in_microseconds(item.data_type()))))
        }
        other => other.clone(),
    }
}

fn is_in_nanoseconds(ty: &DataType) -> bool {
    matches!(ty, DataType::Timestamp(TimeUnit::Nanosecond, _) | DataType::Time64(TimeUnit::Nanosecond))
}

/// Whether it is a constant list that an IN list can stand for.
fn is_plain_list(expr: &Expr) -> bool {
    let Some(ScalarValue::List(list)) = expr.as_literal() else { return false };
    let is_plain = |items: ArrayRef| {
        !items.is_empty() && items.logical_null_count() == 0 && !holds(items.data_type(), &DataType::is_floating)
    };
    list.iter().all(|items| items.is_some_and(is_plain))
}

impl ScalarUDFImpl for Mended {
    fn name(&self) -> &str {
        self.stock.name()
    }

    fn aliases(&self) -> &[String] {
        self.stock.aliases()
    }

    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        self.stock.schema_name(arguments)
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.stock.documentation()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        match (self.mend, types) {
            (Mend::AsCoalesce, [_, _]) => coalesce().coerce_types(types),
            (Mend::AsCoalesce, _) => plan_err!("{} takes two arguments", self.name()),
            (Mend::TestApart, [test, results @ ..]) if results.len() == 2 => {
                Ok([vec![test.clone()], coalesce().coerce_types(results)?].concat())
            }
            _ if self.converts_times() => Ok(types.to_vec()),
            _ => self.stock.coerce_types(types),
        }
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("the type of {} comes with its field", self.name())
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        if !self.converts_times() {
            return self.stock.return_field_from_args(arguments);
        }
        let field = self.stock_field(&self.stock_fields(arguments.arg_fields)?)?;
        let is_asked_for = arguments.arg_fields.iter().any(|field| is_in_nanoseconds(field.data_type()));
        let ty = if is_asked_for { field.data_type().clone() } else { in_microseconds(field.data_type()) };
        Ok(Arc::new(Field::clone(&field).with_data_type(ty)))
    }

    fn with_updated_config(&self, options: &ConfigOptions) -> Option<ScalarUDF> {
        Some(Self::new(Arc::new(self.stock.inner().with_updated_config(options)?), self.mend).into())
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        match self.mend {
            Mend::NullStructs => self.invoke_on_structs(arguments),
            Mend::Repair if let Some(repair) = repair(self.name()) => repair(&self.stock, arguments),
            _ if self.converts_times() => self.invoke_on_times(arguments),
            _ => self.stock.invoke_with_args(arguments),
        }
    }

    fn simplify(&self, arguments: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        if self.mend == Mend::AsWritten
            || (self.mend == Mend::NullElements && !arguments.first().is_some_and(is_plain_list))
        {
            return Ok(ExprSimplifyResult::Original(arguments));
        }
        Ok(match self.stock.simplify(arguments, context)? {
            ExprSimplifyResult::Simplified(time) if self.converts_times() => {
                let ty = in_microseconds(&context.get_data_type(&time)?);
                ExprSimplifyResult::Simplified(cast(time, ty))
            }
            ExprSimplifyResult::Simplified(Expr::ScalarFunction(mut call)) => {
                call.func = mended(&call.func).unwrap_or(call.func);
                ExprSimplifyResult::Simplified(Expr::ScalarFunction(call))
            }
            other => other,
        })
    }

    fn preimage(&self, arguments: &[Expr], value: &Expr, context: &SimplifyContext) -> Result<PreimageResult> {
        Ok(match self.stock.preimage(arguments, value, context)? {
            PreimageResult::Range { interval, .. } if interval.is_unbounded() => PreimageResult::None,
            other => other,
        })
    }

    fn short_circuits(&self) -> bool {
        self.stock.short_circuits()
    }

    fn conditional_arguments<'a>(&self, arguments: &'a [Expr]) -> Option<(Vec<&'a Expr>, Vec<&'a Expr>)> {
        self.stock.conditional_arguments(arguments)
    }

    fn output_ordering(&self, inputs: &[ExprProperties]) -> Result<SortProperties> {
        self.stock.output_ordering(inputs)
    }

    fn placement(&self, arguments: &[ExpressionPlacement]) -> ExpressionPlacement {
        self.stock.placement(arguments)
    }
}
