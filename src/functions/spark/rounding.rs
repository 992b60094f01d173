//! `round`, `bround`, `ceil` and `floor`.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, Decimal128Array, Float32Array};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float32Type};
use datafusion::common::ScalarValue;

use super::Entry;
use super::call::{Call, Typed};
use super::kernel::{Double, Long, rows};
use super::time::overflow;
use super::types::{MAX_DIGITS, decimal, digits};
use crate::error::Result;
use crate::table::arrays::checked_cast;

pub(super) const FUNCTIONS: &[Entry] = &[
    ("round(expr[, scale])", |call| round(call, Mode::HalfUp)),
    ("bround(expr[, scale])", |call| round(call, Mode::HalfEven)),
    ("ceil|ceiling(expr[, scale])", |call| round(call, Mode::Ceiling)),
    ("floor(expr[, scale])", |call| round(call, Mode::Floor)),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    HalfUp,
    HalfEven,
    Ceiling,
    Floor,
}

/// `value` without its last `dropped` digits.
fn shortened(value: i128, dropped: u32, mode: Mode) -> i128 {
    let unit = 10_i128.checked_pow(dropped);
    let (kept, rest) = unit.map_or((0, value), |unit| (value / unit, value % unit));
    let half = unit.map_or(std::cmp::Ordering::Less, |unit| (rest.unsigned_abs() * 2).cmp(&unit.unsigned_abs()));
    let is_away = match mode {
        Mode::HalfUp => half.is_ge(),
        Mode::HalfEven => half.is_gt() || (half.is_eq() && kept % 2 != 0),
        Mode::Ceiling => rest > 0,
        Mode::Floor => rest < 0,
    };
    kept + i128::from(is_away) * rest.signum()
}

/// Spark rounds the digits that a float prints.
pub(super) fn round_float(number: f64, scale: i32, mode: Mode) -> f64 {
    let rounded = || {
        let text = format!("{number:e}");
        let (mantissa, exponent) = text.split_once('e')?;
        let places =
            mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i64) - exponent.parse::<i64>().ok()?;
        let kept =
            shortened(mantissa.replace('.', "").parse().ok()?, (places - i64::from(scale)).try_into().ok()?, mode);
        format!("{kept}e{}", -i64::from(scale)).parse().ok()
    };
    // The digits of a zero have no sign.
    rounded().unwrap_or(number) + 0.0
}

fn round(mut call: Call, mode: Mode) -> Result<Typed> {
    let is_half = matches!(mode, Mode::HalfUp | Mode::HalfEven);
    if !is_half && call.args.len() == 1 && !call.ty(0).is_decimal() {
        return match call.ty(0).is_integer() {
            true => call.to(0, &DataType::Int64),
            false => rows!(call, |number: Double| -> Long {
                if mode == Mode::Floor { number.floor() as i64 } else { number.ceil() as i64 }
            }),
        };
    }
    if !is_half && call.args.len() == 1 && matches!(digits(call.ty(0)), Some((_, 0))) {
        return Ok(call.arg(0));
    }
    call = call.or(1, Typed::literal(0));
    call.args[1] = call.to(1, &DataType::Int32)?;
    let scale = if let ScalarValue::Int32(scale) = call.constant(1)? { scale } else { None };
    let ty = match (call.ty(0), digits(call.ty(0))) {
        (ty, _) if is_half => Some(ty.clone()).filter(DataType::is_numeric).unwrap_or(DataType::Float64),
        (_, Some((precision, scale))) => decimal(precision, scale),
        (DataType::Float32, _) => decimal(14, 7),
        _ => decimal(30, 15),
    };
    let Some(scale) = scale else { return call.context.cast(Typed::null(), &ty) };
    let call = call.with(vec![call.to(0, &ty)?]);
    let Some((precision, own_scale)) = digits(&ty) else {
        if ty == DataType::Float64 {
            return rows!(call, |number: Double| -> Double { round_float(number, scale, mode) });
        }
        return Ok(call.kernel(call.args.clone(), ty, move |args| {
            let rounded: Float32Array = args
                .array(0)?
                .as_primitive::<Float32Type>()
                .unary(|number| round_float(number.into(), scale, mode) as f32);
            Ok(Arc::new(rounded))
        }));
    };
    let scale = scale.clamp(-2 * MAX_DIGITS, own_scale);
    let whole = precision - own_scale + 1;
    let result = if scale < 0 { decimal(whole.max(1 - scale), 0) } else { decimal(whole + scale, scale) };
    Ok(call.kernel(call.args.clone(), if ty.is_integer() { ty } else { result.clone() }, move |args| {
        let values = checked_cast(&args.array(0)?, &decimal(MAX_DIGITS, own_scale))?;
        let rounded: Decimal128Array = values.as_primitive::<Decimal128Type>().try_unary(|value| {
            let kept = shortened(value, (own_scale - scale).unsigned_abs(), mode);
            let scaled = if kept == 0 {
                Some(0)
            } else {
                10_i128.checked_pow(scale.min(0).unsigned_abs()).and_then(|zeros| kept.checked_mul(zeros))
            };
            scaled.filter(|value| value.unsigned_abs() < 10_u128.pow(38)).ok_or_else(overflow)
        })?;
        Ok(Arc::new(rounded.with_data_type(result.clone())))
    }))
}
