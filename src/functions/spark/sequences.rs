//! `sequence`, and the windows of time that a timestamp falls in.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array};
use datafusion::arrow::datatypes::DataType;
use datafusion::functions::core::expr_ext::FieldAccessor;

use super::call::{Call, Typed};
use super::interval_text::Parts;
use super::kernel::{Calendar, Kind, Long, Time, rows};
use super::lists::{build, check_count, struct_from};
use super::time::{DAY, Zone, fitting, overflow};
use super::types::{CALENDAR, CLOCK, YEAR_MONTH, fields_of, is_datetime, is_interval, list_of, struct_of};
use super::{Entry, intervals};
use crate::error::{Error, Result};
use crate::table::arrays::checked_cast;

pub(super) const FUNCTIONS: &[Entry] = &[
    ("sequence(start, stop[, step])", |call| {
        if call.args.iter().any(|one| one.ty.is_temporal()) { of_times(&call) } else { of_integers(&call) }
    }),
    ("windows of(time, duration[, slide, start])", windows),
    ("window_time(window)", |call| {
        let end = fields_of(call.ty(0)).and_then(|fields| fields.find("end")).ok_or_else(|| call.mismatch())?.1;
        rows!(
            call.with(vec![Typed::new(call.arg(0).expr.field("end"), end.data_type().clone())]),
            |end: Time| -> Time { end.saturating_sub(1) }
        )
    }),
];

/// A list for each row, of the numbers that `fill` adds. It gives false for NULL.
fn lists(
    rows: usize,
    mut fill: impl FnMut(usize, &mut Vec<i64>) -> Result<bool>,
    values: impl FnOnce(Int64Array) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    let (mut all, mut stretches) = (Vec::new(), Vec::new());
    for row in 0..rows {
        let first = all.len();
        stretches.push(fill(row, &mut all)?.then_some(first..all.len()));
    }
    build(&[&values(all.into())?], rows, |row| {
        Ok(stretches[row].clone().map(|places| places.map(|place| Some((0, place))).collect()))
    })
}

fn astray() -> Error {
    Error::invalid("the step of a sequence must lead from its start to its end")
}

fn of_integers(call: &Call) -> Result<Typed> {
    let numbers = call.unified(0..call.args.len())?;
    let ty = Some(numbers[0].ty.clone()).filter(DataType::is_integer).ok_or_else(|| call.mismatch())?;
    Ok(call.kernel(call.with(numbers).all_to(&DataType::Int64)?, list_of(ty), |args| {
        let numbers = args.columns::<Long>(0)?;
        let fill = |row, all: &mut Vec<i64>| {
            let given: Option<Vec<_>> = numbers.iter().map(|own| own.get(row).map(i128::from)).collect();
            let Some([start, stop, step @ ..]) = given.as_deref() else { return Ok(false) };
            let step = step.first().copied().unwrap_or(if start <= stop { 1 } else { -1 });
            if start != stop && step.signum() != (stop - start).signum() {
                return Err(astray());
            }
            let count = (stop - start).checked_div(step).unwrap_or(0) + 1;
            check_count(all.len().saturating_add(usize::try_from(count).unwrap_or(usize::MAX)))?;
            all.extend((0..count).map(|place| (start + place * step) as i64));
            Ok(true)
        };
        lists(args.rows, fill, |all| Ok(Arc::new(all)))
    }))
}

/// Each element is the start plus a multiple of the step, so that the 31st stays the 31st after a shorter month.
fn of_times(call: &Call) -> Result<Typed> {
    let ends = call.with(call.unified([0, 1])?);
    let ty = Some(call.context.canonical(ends.ty(0))).filter(is_datetime).ok_or_else(|| call.mismatch())?;
    let (times, zone) = if ty == DataType::Date32 { (CLOCK, Zone::utc()) } else { (ty.clone(), ends.zone()) };
    let mut args = ends.all_to(&times)?;
    match call.args.get(2).map(|step| &step.ty) {
        Some(&CALENDAR) => args.push(call.arg(2)),
        Some(own) if is_interval(own) => {
            let (count, is_months) = (call.with(vec![intervals::count(call, 2)?]), *own == YEAR_MONTH);
            args.push(rows!(count, |count: Long| -> Calendar {
                let (months, days, micros) = if is_months { (count, 0, 0) } else { (0, count / DAY, count % DAY) };
                datafusion::arrow::datatypes::IntervalMonthDayNano::new(fitting(months)?, fitting(days)?, micros * 1000)
            })?);
        }
        Some(_) => return Err(call.mismatch()),
        None => {}
    }
    Ok(call.kernel(args, list_of(ty.clone()), move |args| {
        let (starts, stops, steps) = (args.column::<Time>(0)?, args.column::<Time>(1)?, args.columns::<Calendar>(2)?);
        let fill = |row, all: &mut Vec<i64>| {
            let Some((start, stop)) = starts.get(row).zip(stops.get(row)) else { return Ok(false) };
            let step = steps.first().map(|own| {
                own.get(row).map(|step| (i64::from(step.months), i64::from(step.days), step.nanoseconds / 1000))
            });
            let Some((months, days, micros)) = step.unwrap_or(Some((0, if start <= stop { 1 } else { -1 }, 0))) else {
                return Ok(false);
            };
            let direction =
                ((i128::from(months) * 28 + i128::from(days)) * i128::from(DAY) + i128::from(micros)).cmp(&0);
            if start != stop && direction != stop.cmp(&start) {
                return Err(astray());
            }
            for count in 0..if start == stop { 1 } else { i64::MAX } {
                let next = intervals::later(
                    &zone,
                    start,
                    months * count,
                    days * count,
                    micros.checked_mul(count).ok_or_else(overflow)?,
                )?;
                if count > 0 && next.cmp(&stop) == direction {
                    break;
                }
                all.push(next);
                check_count(all.len())?;
            }
            Ok(true)
        };
        lists(args.rows, fill, |all| checked_cast(&checked_cast(&all, &times)?, &ty))
    }))
}

/// The structs `(start, end)` of all the windows that have the time in them.
fn windows(mut call: Call) -> Result<Typed> {
    let mut length = |place: usize| -> Result<Option<i64>> {
        if place >= call.args.len() {
            return Ok(None);
        }
        let text = call.constant_text(place)?;
        let parts = Parts::read(&text)
            .filter(|own| own.months == 0)
            .ok_or_else(|| Error::invalid(format!("'{text}' is no length of a window, which has no months")))?;
        fitting(parts.days * i128::from(DAY) + parts.micros).map(Some)
    };
    let (duration, slide, offset) = (length(1)?.unwrap_or(0), length(2)?, length(3)?.unwrap_or(0));
    let slide = slide.unwrap_or(duration);
    if !(1..=duration).contains(&slide) || offset.unsigned_abs() >= slide.unsigned_abs() {
        return Err(Error::invalid(
            "a window slides by more than nothing and at most its length, and starts within one slide",
        ));
    }
    let (time, names) = (Time::ty(&call), ["start", "end"].map(str::to_owned));
    let ty = list_of(struct_of(names.iter().zip([time.clone(), time.clone()])));
    Ok(call.kernel(vec![call.to(0, &time)?], ty, move |args| {
        let times = args.column::<Time>(0)?;
        let fill = |row, all: &mut Vec<i64>| {
            let Some(own) = times.get(row) else { return Ok(false) };
            let into = own.saturating_sub(offset).rem_euclid(slide);
            check_count(all.len().saturating_add((duration / slide) as usize))?;
            all.extend((into..duration).step_by(slide as usize).map(|back| own.saturating_sub(back)));
            Ok(true)
        };
        lists(args.rows, fill, |starts| {
            let ends: Int64Array = starts.unary(|start| start.saturating_add(duration));
            struct_from(&names, vec![checked_cast(&starts, &time)?, checked_cast(&ends, &time)?], None, starts.len())
        })
    }))
}
