//! `date_trunc` and `date_bin` of times outside the years that nanoseconds reach, in which DataFusion works.
//!
//! Reported at:
//!
//! - <https://github.com/apache/datafusion/issues/25432>
//! - <https://github.com/apache/datafusion/pull/25430>

use chrono::{DateTime, Datelike, Months};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use datafusion::arrow::compute::kernels::numeric::sub;
use datafusion::arrow::datatypes::{DataType, Int64Type, IntervalMonthDayNano, IntervalUnit, TimeUnit};
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF};

use super::repairs::as_columns;
use crate::table::arrays::checked_cast;
use crate::table::casts::exact_cast;

const MICROS_PER_DAY: i64 = 86_400_000_000;

fn counts(times: &ArrayRef) -> Result<Int64Array> {
    Ok(checked_cast(times, &DataType::Int64)?.as_primitive().clone())
}

pub(super) fn date_trunc(stock: &ScalarUDF, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
    // A constant before 1970 would be rounded up.
    as_columns(stock, arguments.clone(), &[1]).or_else(|error| truncate_twins(stock, arguments).map_err(|_| error))
}

/// The calendar repeats every 400 years, weekdays and all, so a far time is truncated as its twin after 1800.
fn truncate_twins(stock: &ScalarUDF, mut arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
    const FROM_1800: i64 = 62_091 * MICROS_PER_DAY;
    const CYCLE: i64 = 146_097 * MICROS_PER_DAY;
    let (ty, clock) = (arguments.return_type().clone(), DataType::Timestamp(TimeUnit::Microsecond, None));
    let [_, times] = &mut arguments.args[..] else { return exec_err!("date_trunc takes two arguments") };
    let clocks = counts(&exact_cast(&times.to_array(arguments.number_rows)?, &clock, false)?)?;
    let twins = clocks.unary::<_, Int64Type>(|count| count.saturating_add(FROM_1800).rem_euclid(CYCLE) - FROM_1800);
    *times = checked_cast(&twins, &clock)?.into();
    let truncated = counts(&stock.inner().invoke_with_args(arguments)?.into_array(twins.len())?)?;
    Ok(exact_cast(&checked_cast(&sub(&clocks, &sub(&twins, &truncated)?)?, &clock)?, &ty, false)?.into())
}

/// DataFusion's gives NULL for a far time.
pub(super) fn date_bin(stock: &ScalarUDF, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let (rows, ty) = (arguments.number_rows, arguments.return_type().clone());
    let near = as_columns(stock, arguments.clone(), &[1])?.into_array(rows)?;
    let [ColumnarValue::Scalar(stride), times, origin @ ..] = &arguments.args[..] else { return Ok(near.into()) };
    let (times, stride) = (times.to_array(rows)?, stride.cast_to(&DataType::Interval(IntervalUnit::MonthDayNano))?);
    let origin = match origin {
        [] => Some(0),
        [ColumnarValue::Scalar(ScalarValue::TimestampNanosecond(origin, _))] => *origin,
        _ => None,
    };
    let (ScalarValue::IntervalMonthDayNano(Some(stride)), Some(origin)) = (stride, origin) else {
        return Ok(near.into());
    };
    if near.null_count() == times.null_count() {
        return Ok(near.into());
    }
    // Nanoseconds reach no further than DataFusion's function does.
    if matches!(ty, DataType::Timestamp(TimeUnit::Nanosecond, _)) {
        return exec_err!("date_bin: the start of a bin is out of range for a timestamp in nanoseconds");
    }
    let in_micros = counts(&exact_cast(&times, &with_micros(&ty), false)?)?;
    let bins = in_micros.try_unary::<_, Int64Type, _>(|time| bin(time, stride, origin).ok_or(()));
    match bins {
        Ok(bins) => Ok(exact_cast(&checked_cast(&bins, &with_micros(&ty))?, &ty, false)?.into()),
        Err(()) => exec_err!("date_bin: a time is out of range"),
    }
}

fn with_micros(ty: &DataType) -> DataType {
    if let DataType::Timestamp(_, zone) = ty {
        DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
    } else {
        ty.clone()
    }
}

/// The start of the bin of a time in microseconds. `origin` is in nanoseconds.
fn bin(time: i64, stride: IntervalMonthDayNano, origin: i64) -> Option<i64> {
    if stride.months == 0 {
        let width = i128::from(stride.days) * i128::from(MICROS_PER_DAY) * 1000 + i128::from(stride.nanoseconds);
        let time = i128::from(time) * 1000;
        return (time - (time - i128::from(origin)).checked_rem_euclid(width)?).div_euclid(1000).try_into().ok();
    }
    let (time, origin) = (DateTime::from_timestamp_micros(time)?, DateTime::from_timestamp_nanos(origin));
    let months = (time.year() - origin.year()) * 12 + time.month().cast_signed() - origin.month().cast_signed();
    let start = |months: i32| match months < 0 {
        true => origin.checked_sub_months(Months::new(months.unsigned_abs())),
        false => origin.checked_add_months(Months::new(months.unsigned_abs())),
    };
    let months = months - months.checked_rem_euclid(stride.months)?;
    let start = start(months)
        .filter(|start| *start <= time)
        .or_else(|| start(months.checked_sub(stride.months.checked_abs()?)?))?;
    Some(start.timestamp_micros())
}
