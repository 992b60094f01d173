//! Functions of numbers.

use std::f64::consts::LN_2;

use super::call::{Call, Typed};
use super::kernel::{Double, Int, Long, Str, rows};
use super::time::overflow;
use super::types::is_interval;
use super::{Entry, intervals};
use crate::error::Result;

pub(super) const FUNCTIONS: &[Entry] = &[
    ("e()", |_| Ok(Typed::literal(std::f64::consts::E))),
    ("pi()", |_| Ok(Typed::literal(std::f64::consts::PI))),
    ("sqrt(expr)", |call| real(&call, f64::sqrt)),
    ("cbrt(expr)", |call| real(&call, f64::cbrt)),
    ("exp(expr)", |call| real(&call, f64::exp)),
    ("expm1(expr)", |call| real(&call, f64::exp_m1)),
    ("sin(expr)", |call| real(&call, f64::sin)),
    ("cos(expr)", |call| real(&call, f64::cos)),
    ("tan(expr)", |call| real(&call, f64::tan)),
    ("cot(expr)", |call| real(&call, |angle| 1.0 / angle.tan())),
    ("sec(expr)", |call| real(&call, |angle| 1.0 / angle.cos())),
    ("csc(expr)", |call| real(&call, |angle| 1.0 / angle.sin())),
    ("asin(expr)", |call| real(&call, f64::asin)),
    ("acos(expr)", |call| real(&call, f64::acos)),
    ("atan(expr)", |call| real(&call, f64::atan)),
    ("sinh(expr)", |call| real(&call, f64::sinh)),
    ("cosh(expr)", |call| real(&call, f64::cosh)),
    ("tanh(expr)", |call| real(&call, f64::tanh)),
    ("asinh(expr)", |call| {
        real(&call, |own| {
            if (own * own).is_infinite() {
                own.signum() * (own.abs().ln() + LN_2)
            } else {
                (own + (own * own + 1.0).sqrt()).ln()
            }
        })
    }),
    ("acosh(expr)", |call| {
        real(
            &call,
            |own| if (own * own).is_infinite() { own.ln() + LN_2 } else { (own + (own * own - 1.0).sqrt()).ln() },
        )
    }),
    ("atanh(expr)", |call| real(&call, f64::atanh)),
    ("degrees(expr)", |call| real(&call, f64::to_degrees)),
    ("radians(expr)", |call| real(&call, f64::to_radians)),
    ("rint(expr)", |call| real(&call, f64::round_ties_even)),
    ("sign|signum(expr)", |call| {
        real(&as_numbers(&call)?, |number| if number == 0.0 { number } else { number.signum() })
    }),
    ("ln(expr)", |call| logarithm(&call, 0.0, f64::ln)),
    ("log2(expr)", |call| logarithm(&call, 0.0, |number| number.ln() / std::f64::consts::LN_2)),
    ("log10(expr)", |call| logarithm(&call, 0.0, f64::log10)),
    ("log1p(expr)", |call| logarithm(&call, -1.0, f64::ln_1p)),
    ("log(base[, expr])", |call| match call.args.len() {
        1 => logarithm(&call, 0.0, f64::ln),
        _ => rows!(call, |base: Double, number: Double| -> Double {
            if base <= 0.0 || number <= 0.0 { None } else { Some(number.ln() / base.ln()) }
        }),
    }),
    // Java differs from C for a base of 1.
    ("pow|power(base, exponent)", |call| {
        rows!(call, |base: Double, exponent: Double| -> Double {
            if base.abs() == 1.0 && !exponent.is_finite() { f64::NAN } else { base.powf(exponent) }
        })
    }),
    ("atan2(y, x)", |call| rows!(call, |y: Double, x: Double| -> Double { (y + 0.0).atan2(x + 0.0) })),
    ("hypot(x, y)", |call| rows!(call, |x: Double, y: Double| -> Double { x.hypot(y) })),
    ("factorial(expr)", |call| {
        rows!(call, |number: Int| -> Long {
            (0..=20).contains(&number).then(|| (1..=i64::from(number)).product::<i64>())
        })
    }),
    ("bin(expr)", |call| rows!(call, |number: Long| -> Str { format!("{number:b}") })),
    ("conv(num, from_base, to_base)", |call| {
        rows!(call, |digits: Str, from: Int, to: Int| -> Str { convert_base(digits, from, to)? })
    }),
    ("width_bucket(value, min_value, max_value, num_bucket)", |call| {
        rows!(as_numbers(&call)?, |value: Double, low: Double, high: Double, count: Long| -> Long {
            bucket(value, low, high, count)
        })
    }),
    ("bitmap_bit_position(expr)", |call| {
        rows!(call, |number: Long| -> Long {
            if number > 0 { (number - 1) % 32768 } else { number.wrapping_neg() % 32768 }
        })
    }),
    ("bitmap_bucket_number(expr)", |call| {
        rows!(call, |number: Long| -> Long { if number > 0 { 1 + (number - 1) / 32768 } else { number / 32768 } })
    }),
];

fn real(call: &Call, function: fn(f64) -> f64) -> Result<Typed> {
    rows!(call, |number: Double| -> Double { function(number) })
}

/// It is NULL up to `limit`.
fn logarithm(call: &Call, limit: f64, function: fn(f64) -> f64) -> Result<Typed> {
    rows!(call, |number: Double| -> Double { (number > limit || number.is_nan()).then(|| function(number)) })
}

/// With the count of each interval in its place.
fn as_numbers<'a>(call: &Call<'a>) -> Result<Call<'a>> {
    let number = |place| if is_interval(call.ty(place)) { intervals::count(call, place) } else { Ok(call.arg(place)) };
    Ok(call.with((0..call.args.len()).map(number).collect::<Result<_>>()?))
}

fn bucket(value: f64, low: f64, high: f64, count: i64) -> Option<i64> {
    if count <= 0 || count == i64::MAX || value.is_nan() || low == high || !low.is_finite() || !high.is_finite() {
        return None;
    }
    let (value, low, high) = if low < high { (value, low, high) } else { (-value, -low, -high) };
    Some(match () {
        () if value < low => 0,
        () if value >= high => count + 1,
        () => ((count as f64 * (value - low) / (high - low)) as i64).saturating_add(1),
    })
}

/// The number has 64 bits and no sign, unless `to` is negative. It ends at the first character that is no digit.
fn convert_base(text: &str, from: i32, to: i32) -> Result<Option<String>> {
    let text = text.trim_matches(' ');
    if !(2..=36).contains(&from) || !(2..=36).contains(&to.unsigned_abs()) || text.is_empty() {
        return Ok(None);
    }
    let (from, base, is_negative) = (from.unsigned_abs(), to.unsigned_abs(), text.starts_with('-'));
    let mut digits = text.chars().skip(is_negative.into()).map_while(|digit| digit.to_digit(from));
    let value = digits
        .try_fold(0_u64, |value, digit| value.checked_mul(from.into())?.checked_add(digit.into()))
        .ok_or_else(overflow)?;
    let (mut rest, sign) = match value.cast_signed() {
        ..0 if to < 0 => (value.wrapping_neg(), "-"),
        _ if to < 0 => (value, if is_negative { "-" } else { "" }),
        ..0 if is_negative => (u64::MAX, ""),
        _ => (if is_negative { value.wrapping_neg() } else { value }, ""),
    };
    let mut digits = Vec::new();
    while rest > 0 || digits.is_empty() {
        digits.extend(char::from_digit((rest % u64::from(base)) as u32, base));
        rest /= u64::from(base);
    }
    Ok(Some(sign.chars().chain(digits.into_iter().rev()).collect::<String>().to_uppercase()))
}
