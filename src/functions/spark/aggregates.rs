//! Aggregates and window functions, made of DataFusion's.

use datafusion::arrow::datatypes::DataType::{self, Boolean, Float64, Int32, Int64};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction};
use datafusion::logical_expr::{Expr, ExprFunctionExt, lit};

use super::call::{Call, Typed};
use super::conditions::{comparable, with_units_of};
use super::kernel::{Bin, each_row};
use super::lists::{Keys, Lists};
use super::types::{STRING, decimal, digits, is_interval, list_of};
use super::{Entry, intervals};
use crate::error::{Error, ErrorClass, Result};
use crate::table::casts::exact_cast;

pub(super) const AGGREGATES: &[Entry] = &[
    ("count(expr[, ...])", |call| match &call.args[..] {
        [_] => stock(&call, "count", call.args.clone(), Int64),
        // The rows in which none is NULL, as one value so that DISTINCT works.
        all => {
            let fields = all.iter().enumerate().flat_map(|(place, one)| [Typed::text(&place.to_string()), one.clone()]);
            let has_all =
                Typed::condition(all.iter().map(|one| one.expr.clone().is_not_null()).fold(lit(true), Expr::and));
            stock(
                &call,
                "count",
                vec![call.apply("case when", [has_all, call.context.apply("named_struct", fields.collect())?])?],
                Int64,
            )
        }
    }),
    ("count_if(expr)", |call| {
        stock(&call, "count", vec![call.apply("nullif", [call.to(0, &Boolean)?, Typed::literal(false)])?], Int64)
    }),
    ("sum|try_sum(expr)", sum),
    ("avg|mean|try_avg(expr)", |call| match digits(call.ty(0)) {
        Some((precision, scale)) if call.ty(0).is_decimal() => {
            stock(&call, "avg", call.args.clone(), decimal(precision + 4, scale + 4))
        }
        _ if is_interval(call.ty(0)) => {
            call.apply("try_divide", [sum(call.clone())?, call.apply("count", [call.arg(0)])?])
        }
        _ if matches!(call.ty(0), DataType::Timestamp(_, Some(_))) => {
            stock(&call, "avg", vec![call.context.cast(call.arg(0), &Float64)?], Float64)
        }
        _ => stock(&call, "avg", call.all_to(&Float64)?, Float64),
    }),
    ("min|max(expr)", |call| {
        let value = comparable(&call)?.remove(0);
        if value.ty.is_nested() {
            let ty = call.context.canonical(&value.ty);
            let best = stock(&call, call.name, vec![sort_key(&call, value)?], DataType::Binary)?;
            return Ok(call.kernel(vec![best], ty.clone(), move |args| Keys::values_of(&args.array(0)?, &ty)));
        }
        with_units_of(&call, stock(&call, call.name, vec![value.clone()], value.ty.clone())?, &value)
    }),
    ("min_by|max_by(x, y)", |call| {
        let first = stock(&call, "first_value", vec![call.arg(0)], call.ty(0).clone())?;
        let key = if call.ty(1).is_nested() { sort_key(&call, call.arg(1))? } else { call.arg(1) }.expr;
        Ok(Typed::new(
            first
                .expr
                .order_by(vec![key.clone().sort(call.name == "min_by", false)])
                .filter(key.is_not_null())
                .build()?,
            first.ty,
        ))
    }),
    ("first|first_value|any_value(expr[, isIgnoreNull])", |call| first_or_last(call, "first_value")),
    ("last|last_value(expr[, isIgnoreNull])", |call| first_or_last(call, "last_value")),
    ("bool_and|every(expr)", |call| stock(&call, "bool_and", call.all_to(&Boolean)?, Boolean)),
    ("bool_or|any|some(expr)", |call| stock(&call, "bool_or", call.all_to(&Boolean)?, Boolean)),
    ("bit_and|bit_or|bit_xor(expr)", |call| {
        if call.ty(0).is_integer() {
            stock(&call, call.name, call.args.clone(), call.ty(0).clone())
        } else {
            Err(call.mismatch())
        }
    }),
    ("stddev|std|stddev_samp(expr)", |call| statistic(&call, "stddev_samp")),
    ("variance|var_samp(expr)", |call| statistic(&call, "var_samp")),
    ("stddev_pop|var_pop(expr)", |call| statistic(&call, call.name)),
    ("covar_pop|covar_samp|regr_avgx|regr_avgy|regr_intercept|regr_slope|regr_sxx|regr_sxy|regr_syy(y, x)", |call| {
        statistic(&call, call.name)
    }),
    // DataFusion's gives NULL for NaN.
    ("corr(y, x)", |call| {
        let spreads = call.apply("*", [statistic(&call, "regr_sxx")?, statistic(&call, "regr_syy")?])?;
        call.apply("try_divide", [statistic(&call, "regr_sxy")?, call.apply("sqrt", [spreads])?])
    }),
    ("regr_r2(y, x)", |call| {
        let is_flat = |name| call.apply("=", [statistic(&call, name)?, Typed::literal(0.0)]);
        let square = call.apply("pow", [call.context.apply("corr", call.args.clone())?, Typed::literal(2.0)])?;
        call.apply(
            "case when",
            [is_flat("regr_sxx")?, Typed::null(), is_flat("regr_syy")?, Typed::literal(1.0), square],
        )
    }),
    ("regr_count(y, x)", |call| call.context.apply("count", call.all_to(&Float64)?)),
    ("collect_list|array_agg(expr)", |call| collect(&call)),
    ("collect_set(expr)", |call| call.apply("array_distinct", [collect(&call)?])),
    ("listagg|string_agg(expr[, delimiter])", |call| {
        if call.ty(0).is_binary() {
            return Err(Error::unsupported(format!("{} of binaries is not supported", call.name)));
        }
        let texts = stock(&call, "array_agg", vec![call.to(0, &STRING)?], list_of(STRING))?;
        let delimiter = call.apply("coalesce", [call.to(1, &STRING)?, Typed::text("")])?;
        call.apply("array_join", [not_empty(&call, call.apply("array_compact", [texts])?)?, delimiter])
    }),
    ("approx_count_distinct(expr[, relativeSD])", |call| {
        let count = stock(&call, "count", vec![call.arg(0)], Int64)?;
        Ok(Typed::new(count.expr.distinct().build()?, Int64))
    }),
    ("grouping(col)", |call| call.context.cast(stock(&call, "grouping", call.args.clone(), Int32)?, &DataType::Int8)),
    ("grouping_id(col[, ...])", |call| call.context.cast(stock(&call, "grouping", call.args.clone(), Int32)?, &Int64)),
];

pub(super) const WINDOW_FUNCTIONS: &[Entry] = &[
    ("row_number()", |call| call.context.cast(window(&call, Vec::new(), DataType::UInt64)?, &Int32)),
    ("rank|dense_rank([expr, ...])", |call| call.context.cast(window(&call, Vec::new(), DataType::UInt64)?, &Int32)),
    ("percent_rank|cume_dist([expr, ...])", |call| window(&call, Vec::new(), Float64)),
    ("ntile(n)", |mut call| {
        let count = Typed::scalar(call.constant(0)?.cast_to(&Int64)?);
        call.context.cast(window(&call, vec![count], DataType::UInt64)?, &Int32)
    }),
    ("lag|lead(input[, offset, default])", |call| {
        let mut call = call.or(1, Typed::literal(1));
        let mut args = vec![call.arg(0), Typed::scalar(call.constant(1)?.cast_to(&Int64)?)];
        if call.args.len() > 2 {
            let Ok(default) = call.with(vec![call.to(2, call.ty(0))?]).constant(0) else {
                // DataFusion takes only a constant. A second call tells whether there is such a row.
                let is_there = window(&call, vec![Typed::literal(true), args[1].clone()], Boolean)?;
                return call.apply(
                    "if",
                    [
                        call.apply("isnull", [is_there])?,
                        call.to(2, call.ty(0))?,
                        window(&call, args, call.ty(0).clone())?,
                    ],
                );
            };
            args.push(Typed::scalar(default));
        }
        with_units_of(&call, window(&call, args, call.ty(0).clone())?, &call.arg(0))
    }),
    ("nth_value(input, offset)", |mut call| match call.constant(1)?.cast_to(&Int64)? {
        place @ ScalarValue::Int64(Some(1..)) => {
            window(&call, vec![call.arg(0), Typed::scalar(place)], call.ty(0).clone())
        }
        _ => Err(Error::invalid("the offset of nth_value starts at 1")),
    }),
];

fn missing(name: &str) -> Error {
    Error::of(ErrorClass::RoutineNotFound, format!("this needs the function {name}, which the session lacks"))
}

pub(super) fn stock(call: &Call, name: &str, args: Vec<Typed>, ty: DataType) -> Result<Typed> {
    let function = call.context.state.aggregate_functions().get(name).ok_or_else(|| missing(name))?;
    Ok(Typed::new(function.call(args.into_iter().map(|one| one.expr).collect()), ty))
}

fn window(call: &Call, args: Vec<Typed>, ty: DataType) -> Result<Typed> {
    let function = call.context.state.window_functions().get(call.name).ok_or_else(|| missing(call.name))?;
    Ok(Typed::new(
        WindowFunction::new(std::sync::Arc::clone(function), args.into_iter().map(|one| one.expr).collect()).into(),
        ty,
    ))
}

/// Bytes that sort as the value does. DataFusion's aggregates pass over a NULL inside a struct or an array.
fn sort_key(call: &Call, value: Typed) -> Result<Typed> {
    let value = call.context.cast(value.clone(), &call.context.canonical(&value.ty))?;
    Ok(call.kernel(vec![value], DataType::Binary, |args| {
        let keys = Keys::of(&args.array(0)?)?;
        each_row::<Bin, _>(args.rows, &DataType::Binary, |row| Ok(keys.get(row)))
    }))
}

fn statistic(call: &Call, name: &str) -> Result<Typed> {
    stock(call, name, call.all_to(&Float64)?, Float64)
}

fn sum(call: Call) -> Result<Typed> {
    let value = call.arg(0);
    match digits(&value.ty) {
        // The sum has room for any total, and then may not fit its type.
        Some((precision, scale)) if call.name.starts_with("try_") => {
            let wide = DataType::Decimal256(76, scale as i8);
            let total = stock(
                &call,
                "sum",
                vec![Typed::new(datafusion::logical_expr::cast(value.expr, wide.clone()), wide.clone())],
                wide,
            )?;
            let ty = if value.ty.is_decimal() { decimal(precision + 10, scale) } else { Int64 };
            Ok(call.kernel(vec![total], ty.clone(), move |args| {
                // Arrow's cast from 256 bits straight to an integer can wrap round.
                exact_cast(&exact_cast(&args.array(0)?, &decimal(38, scale), true)?, &ty, true)
            }))
        }
        Some((precision, scale)) if value.ty.is_decimal() => {
            stock(&call, "sum", vec![value], decimal(precision + 10, scale))
        }
        Some(_) => stock(&call, "sum", call.all_to(&Int64)?, Int64),
        None if is_interval(&value.ty) => {
            let total = intervals::of_count(&call, sum(call.with(vec![intervals::count(&call, 0)?]))?, &value.ty)?;
            Ok(if call.name.starts_with("try_") { total.leniently() } else { total }.in_units(value.units()))
        }
        None => statistic(&call, "sum"),
    }
}

fn first_or_last(call: Call, name: &str) -> Result<Typed> {
    let mut call = call.or(1, Typed::literal(false));
    let ScalarValue::Boolean(Some(ignores_nulls)) = call.constant(1)? else { return Err(call.mismatch()) };
    let mut value = stock(&call, name, vec![call.arg(0)], call.ty(0).clone())?;
    if ignores_nulls {
        value.expr = value.expr.null_treatment(NullTreatment::IgnoreNulls).build()?;
    }
    with_units_of(&call, value, &call.arg(0))
}

/// The values that are not NULL. With none, it is an empty array.
pub(super) fn collect(call: &Call) -> Result<Typed> {
    let ty = call.context.canonical(call.ty(0));
    let all = stock(call, "array_agg", vec![call.context.cast(call.arg(0), &ty)?], list_of(ty.clone()))?;
    Ok(call.kernel(vec![all], list_of(ty), |args| {
        let lists = Lists::of(&args.array(0)?)?;
        let nulls = lists.values().logical_nulls();
        let is_valid = |place: &usize| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*place));
        super::lists::build(&[lists.values()], args.rows, |row| {
            Ok(Some(lists.places(row).filter(is_valid).map(|place| Some((0, place))).collect()))
        })
    }))
}

fn not_empty(call: &Call, lists: Typed) -> Result<Typed> {
    let ty = lists.ty.clone();
    Ok(call.kernel(vec![lists], ty, |args| {
        Lists::of(&args.array(0)?)?.select(|_, places| Ok((!places.is_empty()).then(|| places.collect())))
    }))
}
