//! DataFusion's scalar functions with one thing changed, where theirs gives a wrong answer or type.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StructArray};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Int64Type, TimeUnit};
use datafusion::common::{Result, ScalarValue, internal_err, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::functions::core::{coalesce, getfield::GetFieldFunc, nvl::NVLFunc, nvl2::NVL2Func};
use datafusion::functions::datetime::to_timestamp as stock;
use datafusion::functions::datetime::{current_time::CurrentTimeFunc, date_bin::DateBinFunc, date_part::DatePartFunc};
use datafusion::functions::datetime::{
    date_trunc::DateTruncFunc, from_unixtime::FromUnixtimeFunc, to_time::ToTimeFunc,
};
use datafusion::functions_nested::{array_has::ArrayHas, range::Range};
use datafusion::logical_expr::preimage::PreimageResult;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::sort_properties::{ExprProperties, SortProperties};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{ColumnarValue, Documentation, Expr, ExpressionPlacement, ReturnFieldArgs, cast};
use datafusion::logical_expr::{ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature};

use super::timestamps::Maker;
use crate::table::arrays::{checked_cast, holds, masked_by};
use crate::table::casts::{exact_cast, per_second};

/// Our version of one of DataFusion's functions, if we have one.
pub(in crate::sql) fn mended(function: &Arc<ScalarUDF>, options: &ConfigOptions) -> Option<Arc<ScalarUDF>> {
    let inner = function.inner();
    let makers = [
        (inner.is::<stock::ToTimestampFunc>(), Maker::Any),
        (inner.is::<stock::ToTimestampSecondsFunc>(), Maker::In(TimeUnit::Second)),
        (inner.is::<stock::ToTimestampMillisFunc>(), Maker::In(TimeUnit::Millisecond)),
        (inner.is::<stock::ToTimestampMicrosFunc>(), Maker::In(TimeUnit::Microsecond)),
        (inner.is::<stock::ToTimestampNanosFunc>(), Maker::In(TimeUnit::Nanosecond)),
        (inner.is::<FromUnixtimeFunc>(), Maker::FromUnixTime),
    ];
    if let Some((_, maker)) = makers.into_iter().find(|(is_it, _)| *is_it) {
        return Some(Arc::new(maker.function(options)));
    }
    let mends = [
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

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Mend {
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
            Mend::NullElements | Mend::YearBounds | Mend::NullStructs => stock.signature().clone(),
            _ if stock.inner().is::<CurrentTimeFunc>() => stock.signature().clone(),
            _ => Signature::user_defined(stock.signature().volatility),
        };
        Self { stock, mend, signature }
    }

    fn converts_times(&self) -> bool {
        matches!(self.mend, Mend::Microseconds | Mend::AnyCentury)
    }

    /// The arguments as DataFusion's function takes them.
    fn stock_fields(&self, fields: &[FieldRef]) -> Result<Vec<FieldRef>> {
        let mut coerced = fields_with_udf(fields, self.stock.as_ref())?;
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
        let result = match self.stock.invoke_with_args(arguments.clone()) {
            Err(error) if self.stock.inner().is::<DateTruncFunc>() => self.truncate_far(arguments).map_err(|_| error),
            other => other,
        };
        converted(&result?, &ty)
    }

    /// The calendar repeats every 400 years, weekdays and all, so a far time is truncated as its twin after 1800.
    fn truncate_far(&self, mut arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        const SECONDS_FROM_1800: i64 = 5_364_662_400;
        const SECONDS_OF_CYCLE: i64 = 146_097 * 86_400;
        let ty = arguments.return_type().clone();
        let (DataType::Timestamp(unit @ TimeUnit::Microsecond, _), [_, times]) = (&ty, &mut arguments.args[..]) else {
            return internal_err!("only microseconds reach that far");
        };
        let (clock, rate) = (DataType::Timestamp(*unit, None), per_second(*unit));
        let clocks =
            checked_cast(&exact_cast(&times.to_array(arguments.number_rows)?, &clock, false)?, &DataType::Int64)?;
        let twin = |count: i64| {
            count.saturating_add(SECONDS_FROM_1800 * rate).rem_euclid(SECONDS_OF_CYCLE * rate)
                - SECONDS_FROM_1800 * rate
        };
        let twins = clocks.as_primitive::<Int64Type>().unary::<_, Int64Type>(twin);
        *times = checked_cast(&twins, &clock)?.into();
        let truncated =
            checked_cast(&self.stock.invoke_with_args(arguments)?.into_array(twins.len())?, &DataType::Int64)?;
        let cut = datafusion::arrow::compute::kernels::numeric::sub(&twins, &truncated)?;
        let clocks = datafusion::arrow::compute::kernels::numeric::sub(&clocks, &cut)?;
        Ok(exact_cast(&checked_cast(&clocks, &clock)?, &ty, false)?.into())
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
            let child = self.stock.invoke_with_args(ScalarFunctionArgs { args, ..arguments.clone() })?;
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
    let convert = |array: &ArrayRef| exact_cast(array, to, false);
    Ok(match value {
        _ if value.data_type() == *to => value.clone(),
        ColumnarValue::Array(array) => convert(array)?.into(),
        ColumnarValue::Scalar(scalar) => ScalarValue::try_from_array(&convert(&scalar.to_array()?)?, 0)?.into(),
    })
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
            _ if self.converts_times() => self.invoke_on_times(arguments),
            _ => self.stock.invoke_with_args(arguments),
        }
    }

    fn simplify(&self, arguments: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        if self.mend == Mend::NullElements && !arguments.first().is_some_and(is_plain_list) {
            return Ok(ExprSimplifyResult::Original(arguments));
        }
        Ok(match self.stock.simplify(arguments, context)? {
            ExprSimplifyResult::Simplified(time) if self.converts_times() => {
                let ty = in_microseconds(&context.get_data_type(&time)?);
                ExprSimplifyResult::Simplified(cast(time, ty))
            }
            ExprSimplifyResult::Simplified(Expr::ScalarFunction(mut call)) => {
                call.func = mended(&call.func, context.config_options()).unwrap_or(call.func);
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
