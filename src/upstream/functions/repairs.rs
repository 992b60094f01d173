//! Calls one of DataFusion's functions with other arguments, or corrects its result, for values that it gets wrong.
//!
//! Reported in part at <https://github.com/apache/datafusion/issues/24981>.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array, ListArray};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{filter, is_not_null};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, TimeUnit};
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF};

use crate::table::arrays::checked_cast;
use crate::table::casts::exact_cast;

/// No list or text is longer, so an index beyond it means what this one does.
const MAX_LENGTH: i64 = i32::MAX as i64 - 1;

pub(super) type Repair = fn(&ScalarUDF, ScalarFunctionArgs) -> Result<ColumnarValue>;

pub(super) fn repair(function: &str) -> Option<Repair> {
    Some(match function {
        "acosh" | "asinh" => of_huge_floats,
        "array_element" | "array_slice" => |stock, arguments| with_near_indexes(stock, arguments, 1),
        "array_position" => |stock, arguments| with_near_indexes(stock, arguments, 2),
        "array_has_all" | "array_has_any" => with_null_lists,
        "array_resize" => resize,
        "lpad" | "rpad" => pad,
        "map" => map,
        "map_extract" => map_extract,
        "round" | "trunc" => round,
        "to_char" => to_char,
        "to_date" => with_formats_for_text_only,
        "to_unixtime" => to_unixtime,
        _ => return None,
    })
}

/// The shortcuts that some functions take for a constant give other answers than a column gets.
pub(super) fn as_columns(
    stock: &ScalarUDF,
    mut arguments: ScalarFunctionArgs,
    places: &[usize],
) -> Result<ColumnarValue> {
    let is_constant = arguments.args.iter().all(|value| matches!(value, ColumnarValue::Scalar(_)));
    if is_constant {
        arguments.number_rows = 1;
    }
    for (_, value) in arguments.args.iter_mut().enumerate().filter(|(place, _)| places.contains(place)) {
        *value = value.to_array(arguments.number_rows)?.into();
    }
    match stock.invoke_with_args(arguments)? {
        ColumnarValue::Array(one) if is_constant => Ok(ScalarValue::try_from_array(&one, 0)?.into()),
        other => Ok(other),
    }
}

/// Changes a value, which stays a constant if it is one.
pub(super) fn changed(
    value: &ColumnarValue,
    change: impl FnOnce(&ArrayRef) -> Result<ArrayRef>,
) -> Result<ColumnarValue> {
    Ok(match value {
        ColumnarValue::Array(array) => change(array)?.into(),
        ColumnarValue::Scalar(scalar) => ScalarValue::try_from_array(&change(&scalar.to_array()?)?, 0)?.into(),
    })
}

fn integers(value: &ColumnarValue, rows: usize) -> Result<Int64Array> {
    Ok(checked_cast(&value.to_array(rows)?, &DataType::Int64)?.as_primitive().clone())
}

fn clamp(value: &mut ColumnarValue, least: i64) -> Result<()> {
    if value.data_type() == DataType::Int64 {
        let clamped =
            |all: &ArrayRef| all.as_primitive::<Int64Type>().unary::<_, Int64Type>(|one| one.clamp(least, MAX_LENGTH));
        *value = changed(value, |all| Ok(Arc::new(clamped(all))))?;
    }
    Ok(())
}

/// An index near the end of its type overflows.
fn with_near_indexes(stock: &ScalarUDF, mut arguments: ScalarFunctionArgs, first: usize) -> Result<ColumnarValue> {
    arguments.args.iter_mut().skip(first).try_for_each(|index| clamp(index, -MAX_LENGTH))?;
    stock.invoke_with_args(arguments)
}

/// A constant list that is NULL would be taken for an empty one.
fn with_null_lists(stock: &ScalarUDF, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
    match arguments.args.iter().any(|list| matches!(list, ColumnarValue::Scalar(list) if list.is_null())) {
        true => Ok(ScalarValue::Boolean(None).into()),
        false => stock.invoke_with_args(arguments),
    }
}

/// Fails on a length in the second argument that is out of `range`.
fn check_length(stock: &ScalarUDF, arguments: &ScalarFunctionArgs, least: i64) -> Result<()> {
    let lengths = arguments.args.get(1).map(|lengths| integers(lengths, 1)).transpose()?;
    match lengths.iter().flatten().flatten().find(|length| !(least..=MAX_LENGTH).contains(length)) {
        Some(length) => exec_err!("{}: the length {length} is out of range", stock.name()),
        None => Ok(()),
    }
}

fn resize(stock: &ScalarUDF, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
    check_length(stock, &arguments, 0)?;
    stock.invoke_with_args(arguments)
}

/// A negative or huge length would panic.
fn pad(stock: &ScalarUDF, mut arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
    check_length(stock, &arguments, i64::MIN)?;
    arguments.args.get_mut(1).map_or(Ok(()), |length| clamp(length, 0))?;
    stock.invoke_with_args(arguments)
}

/// Only the total numbers of keys and values are compared, so one row could get another's values.
fn map(stock: &ScalarUDF, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let lengths = |lists: &ColumnarValue| -> Result<Vec<_>> {
        let lists = lists.to_array(arguments.number_rows)?;
        let lists = match lists.data_type() {
            DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
                checked_cast(&lists, &DataType::List(Arc::clone(item)))?
            }
            _ => lists,
        };
        let Some(lists) = lists.as_list_opt::<i32>() else { return Ok(Vec::new()) };
        Ok(lists.offsets().lengths().enumerate().map(|(row, length)| lists.is_valid(row).then_some(length)).collect())
    };
    let [keys, values] = &arguments.args[..] else { return stock.invoke_with_args(arguments) };
    let (keys, values) = (lengths(keys)?, lengths(values)?);
    if keys.iter().zip(&values).any(|(keys, values)| keys.is_some() && keys != values) {
        return exec_err!("map needs as many values as keys in each row");
    }
    match keys.contains(&None) {
        true => as_columns(stock, arguments, &[0, 1]),
        false => stock.invoke_with_args(arguments),
    }
}

/// A key that is missing gives a list of one NULL, as a key whose value is NULL does. It should give an empty list.
fn map_extract(stock: &ScalarUDF, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let rows = arguments.number_rows;
    let Some(maps) = arguments.args.first().map(|maps| maps.to_array(rows)).transpose()? else {
        return stock.invoke_with_args(arguments);
    };
    let found = stock.invoke_with_args(arguments.clone())?.into_array(rows)?;
    let (Some(maps), Some(found)) = (maps.as_map_opt(), found.as_list_opt::<i32>()) else { return Ok(found.into()) };
    // Keys are never NULL, so a map from each key to itself tells which are there.
    let DataType::Map(entries, is_sorted) = maps.data_type() else { return stock.invoke_with_args(arguments) };
    let key = Arc::clone(&maps.entries().fields()[0]);
    let pairs = vec![Arc::clone(&key), Arc::new(key.as_ref().clone().with_name("value").with_nullable(true))];
    let pairs = datafusion::arrow::array::StructArray::try_new(pairs.into(), vec![Arc::clone(maps.keys()); 2], None)?;
    let entries = Arc::new(entries.as_ref().clone().with_data_type(pairs.data_type().clone()));
    let keys = datafusion::arrow::array::MapArray::try_new(
        entries,
        maps.offsets().clone(),
        pairs,
        maps.nulls().cloned(),
        *is_sorted,
    )?;
    let args =
        [ColumnarValue::Array(Arc::new(keys))].into_iter().chain(arguments.args.iter().skip(1).cloned()).collect();
    let keys = stock.inner().invoke_with_args(ScalarFunctionArgs { args, ..arguments })?.into_array(rows)?;
    let (is_there, (item, _, values, _)) = (is_not_null(keys.as_list::<i32>().values())?, found.clone().into_parts());
    let lengths = OffsetBuffer::from_lengths(is_there.values().iter().map(usize::from));
    Ok(ColumnarValue::Array(Arc::new(ListArray::try_new(
        item,
        lengths,
        filter(&values, &is_there)?,
        maps.nulls().cloned(),
    )?)))
}

/// With a constant time, every row would get the first row's format.
fn to_char(stock: &ScalarUDF, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
    match arguments.args.get(1) {
        Some(ColumnarValue::Array(_)) => as_columns(stock, arguments, &[0]),
        _ => stock.invoke_with_args(arguments),
    }
}

/// A format would be ignored for a number or a time.
fn with_formats_for_text_only(stock: &ScalarUDF, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
    match &arguments.args[..] {
        [value, _, ..] if !value.data_type().is_string() && !value.data_type().is_null() => {
            exec_err!("{} takes a format only for text; cast the value to STRING", stock.name())
        }
        _ => stock.invoke_with_args(arguments),
    }
}

/// A time before 1970 would be rounded up.
fn to_unixtime(stock: &ScalarUDF, mut arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
    if let Some(times) = arguments.args.first_mut()
        && let DataType::Timestamp(_, zone) = times.data_type()
    {
        *times = changed(times, |times| Ok(exact_cast(times, &DataType::Timestamp(TimeUnit::Second, zone), false)?))?;
    }
    with_formats_for_text_only(stock, arguments)
}

/// Gives `right(row, x)` where the function made of a float `x` something that is not finite.
fn finite(
    stock: &ScalarUDF,
    arguments: ScalarFunctionArgs,
    right: impl Fn(usize, f64) -> f64,
) -> Result<ColumnarValue> {
    let input = arguments.args.first().cloned();
    changed(&stock.invoke_with_args(arguments)?, |results| {
        let doubles = |floats: &ArrayRef| {
            checked_cast(floats, &DataType::Float64).map(|all| all.as_primitive::<Float64Type>().clone())
        };
        let (all, Some(input)) = (doubles(results)?, input) else { return Ok(Arc::clone(results)) };
        if all.values().iter().all(|result| result.is_finite()) {
            return Ok(Arc::clone(results));
        }
        let input = doubles(&input.into_array(all.len())?)?;
        let one = |(row, result): (usize, Option<f64>)| {
            result.map(|result| if result.is_finite() { result } else { right(row, input.value(row)) })
        };
        Ok(checked_cast(&all.iter().enumerate().map(one).collect::<Float64Array>(), results.data_type())?)
    })
}

/// The square of a huge argument overflows.
fn of_huge_floats(stock: &ScalarUDF, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let is_odd = stock.name() == "asinh";
    finite(stock, arguments, |_, x| {
        if is_odd || x > 1.0 { (x.abs().ln() + std::f64::consts::LN_2).copysign(x) } else { f64::NAN }
    })
}

/// A float times ten to the digits can overflow, and a decimal can be rounded up to one digit too many.
fn round(stock: &ScalarUDF, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
    match (arguments.return_type(), arguments.args.get(1)) {
        (ty, Some(digits)) if ty.is_floating() => {
            let digits = integers(digits, 1)?;
            let is_negative =
                |row: usize| digits.values().get(row).or(digits.values().first()).is_some_and(|digits| *digits < -37);
            finite(stock, arguments, |row, x| if x.is_finite() && is_negative(row) { 0.0 } else { x })
        }
        (DataType::Decimal128(38, _), _) => changed(&stock.invoke_with_args(arguments)?, |results| {
            results.as_primitive_opt::<Decimal128Type>().map_or(Ok(()), |all| all.validate_decimal_precision(38))?;
            Ok(Arc::clone(results))
        }),
        _ => stock.invoke_with_args(arguments),
    }
}
