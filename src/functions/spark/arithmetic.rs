//! The operators of arithmetic and of bits.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array};
use datafusion::arrow::compute::kernels::{cmp, numeric, zip::zip};
use datafusion::arrow::datatypes::{DataType, Decimal256Type, i256};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Operator, binary_expr};
use datafusion::physical_expr_common::datum::apply;

use super::call::{Call, Typed};
use super::kernel::{Double, Int, Long, rows};
use super::time::{fitting, overflow};
use super::types::{MAX_DIGITS, STRING, decimal, digits, is_interval};
use super::{Entry, intervals};
use crate::error::{Error, ErrorClass, Result};
use crate::functions::decimal::decimal_arithmetic;
use crate::table::arrays::checked_cast;

/// A result's scale is reduced no further than this.
const MIN_REDUCED_SCALE: i32 = 6;

pub(super) const FUNCTIONS: &[Entry] = &[
    ("+(left, right)", |call| operation(&call, Operator::Plus)),
    ("-(left, right)", |call| operation(&call, Operator::Minus)),
    ("*(left, right)", |call| operation(&call, Operator::Multiply)),
    ("/(left, right)", |call| operation(&call, Operator::Divide)),
    ("%|mod(dividend, divisor)", |call| operation(&call, Operator::Modulo)),
    ("try_add(left, right)", |call| operation(&call, Operator::Plus).map(Typed::leniently)),
    ("try_subtract(left, right)", |call| operation(&call, Operator::Minus).map(Typed::leniently)),
    ("try_multiply(left, right)", |call| operation(&call, Operator::Multiply).map(Typed::leniently)),
    ("try_divide(left, right)", |call| operation(&call, Operator::Divide).map(Typed::leniently)),
    ("try_mod(dividend, divisor)", |call| operation(&call, Operator::Modulo).map(Typed::leniently)),
    ("pmod(dividend, divisor)", pmod),
    ("div(dividend, divisor)", |call| Ok(call.leniently_if_asked(whole_quotient(&call)?))),
    ("positive(expr)", |call| signed(&call)),
    ("negative(expr)", |call| {
        let (value, units) = (signed(&call)?, call.arg(0).units());
        let (ty, negate) = (value.ty.clone(), negation(&call));
        Ok(call.kernel(vec![value], ty, move |args| Ok(negate(&args.array(0)?)?)).in_units(units))
    }),
    ("abs(expr)", |call| {
        let (value, units) = (signed(&call)?, call.arg(0).units());
        let (ty, negate) = (value.ty.clone(), negation(&call));
        let absolute = call.kernel(vec![value], ty, move |args| {
            let values = args.array(0)?;
            Ok(zip(&is_negative(&values)?, &negate(&values)?, &values)?)
        });
        Ok(absolute.in_units(units))
    }),
    ("&(left, right)", |call| bitwise(&call, Operator::BitwiseAnd)),
    ("bitwise or(left, right)", |call| bitwise(&call, Operator::BitwiseOr)),
    ("^(left, right)", |call| bitwise(&call, Operator::BitwiseXor)),
    ("~(expr)", |call| call.apply("^", [call.arg(0), Typed::literal(-1_i8)])),
    ("shiftleft|<<(base, bits)", |call| match call.ty(0) {
        DataType::Int64 => rows!(call, |base: Long, bits: Int| -> Long { base.wrapping_shl(bits.cast_unsigned()) }),
        _ => rows!(call, |base: Int, bits: Int| -> Int { base.wrapping_shl(bits.cast_unsigned()) }),
    }),
    ("shiftright|>>(base, bits)", |call| match call.ty(0) {
        DataType::Int64 => rows!(call, |base: Long, bits: Int| -> Long { base.wrapping_shr(bits.cast_unsigned()) }),
        _ => rows!(call, |base: Int, bits: Int| -> Int { base.wrapping_shr(bits.cast_unsigned()) }),
    }),
    ("shiftrightunsigned|>>>(base, bits)", |call| match call.ty(0) {
        DataType::Int64 => rows!(call, |base: Long, bits: Int| -> Long {
            base.cast_unsigned().wrapping_shr(bits.cast_unsigned()).cast_signed()
        }),
        _ => rows!(call, |base: Int, bits: Int| -> Int {
            base.cast_unsigned().wrapping_shr(bits.cast_unsigned()).cast_signed()
        }),
    }),
    ("bit_count(expr)", |call| match call.ty(0) {
        DataType::Boolean => call.context.cast(call.arg(0), &DataType::Int32),
        ty if ty.is_integer() || ty.is_null() => rows!(call, |bits: Long| -> Int { bits.count_ones().cast_signed() }),
        _ => Err(call.mismatch()),
    }),
    ("bit_get|getbit(expr, pos)", |call| {
        let width = call.ty(0).primitive_width().unwrap_or(4) as i32 * 8;
        let bit = rows!(call, |bits: Long, place: Int| -> Long {
            let outside = || Error::invalid(format!("there is no bit {place} in a number of {width} bits"));
            (0..width).contains(&place).then(|| (bits >> place) & 1).ok_or_else(outside)?
        })?;
        call.context.cast(bit, &DataType::Int8)
    }),
];

pub(super) fn division_by_zero() -> Error {
    Error::of(ErrorClass::DivideByZero, "division by zero; try_divide gives NULL for it")
}

/// -0.0 counts too.
fn is_negative(values: &ArrayRef) -> Result<BooleanArray> {
    Ok(cmp::lt(values, &ScalarValue::new_zero(values.data_type())?.to_scalar()?)?)
}

fn negation(
    call: &Call,
) -> fn(&dyn datafusion::arrow::array::Array) -> Result<ArrayRef, datafusion::arrow::error::ArrowError> {
    if call.context.is_legacy { numeric::neg_wrapping } else { numeric::neg }
}

fn signed(call: &Call) -> Result<Typed> {
    match call.ty(0) {
        ty if ty.is_numeric() || is_interval(ty) || matches!(ty, DataType::Interval(_)) => Ok(call.arg(0)),
        _ => call.to(0, &DataType::Float64),
    }
}

fn bitwise(call: &Call, op: Operator) -> Result<Typed> {
    let [left, right] = numbers(call)?;
    if left.ty.is_integer() {
        Ok(Typed::new(binary_expr(left.expr, op, right.expr), left.ty))
    } else {
        Err(call.mismatch())
    }
}

/// Both in one type, or else both as decimals that keep their own digits.
fn numbers(call: &Call) -> Result<[Typed; 2]> {
    let (left, right) = (call.context.canonical(call.ty(0)), call.context.canonical(call.ty(1)));
    let as_decimal = |place: usize, ty: &DataType| {
        // The 1 of `1 - discount` has one digit and not an int's ten.
        let literal = call.args[place]
            .expr
            .as_literal()
            .filter(|_| matches!(ty, DataType::Int16 | DataType::Int32 | DataType::Int64));
        let number = literal.and_then(|value| i64::try_from(value.cast_to(&DataType::Int64).ok()?).ok());
        let (precision, scale) = number
            .map(|number| (number.unsigned_abs().checked_ilog10().unwrap_or(0) as i32 + 1, 0))
            .or(digits(ty))
            .unwrap_or_default();
        call.context.cast(call.arg(place), &decimal(precision, scale))
    };
    if (left.is_decimal() || right.is_decimal()) && digits(&left).and(digits(&right)).is_some() {
        return Ok([as_decimal(0, &left)?, as_decimal(1, &right)?]);
    }
    let ty = match call.context.wider(&left, &right) {
        Some(DataType::Null) => DataType::Float64,
        Some(STRING) if call.context.is_legacy => DataType::Float64,
        Some(STRING) if left != right => DataType::Float64,
        other => other.filter(DataType::is_numeric).ok_or_else(|| call.mismatch())?,
    };
    Ok([call.to(0, &ty)?, call.to(1, &ty)?])
}

fn decimal_type(op: Operator, (p1, s1): (i32, i32), (p2, s2): (i32, i32)) -> DataType {
    let (whole, scale) = match op {
        Operator::Multiply => (p1 - s1 + p2 - s2 + 1, s1 + s2),
        Operator::Divide => (p1 - s1 + s2, MIN_REDUCED_SCALE.max(s1 + p2 + 1)),
        Operator::Modulo => ((p1 - s1).min(p2 - s2), s1.max(s2)),
        _ => ((p1 - s1).max(p2 - s2) + 1, s1.max(s2)),
    };
    let scale = scale.min((MAX_DIGITS - whole).max(MIN_REDUCED_SCALE));
    decimal(whole + scale, scale)
}

fn operation(call: &Call, op: Operator) -> Result<Typed> {
    if call.args.iter().any(|one| one.ty.is_temporal()) {
        return intervals::operation(call, op);
    }
    let [mut left, mut right] = numbers(call)?;
    // As a key of GROUP BY, `b + a` is `a + b`.
    if matches!(op, Operator::Plus | Operator::Multiply)
        && left.expr.try_as_col().zip(right.expr.try_as_col()).is_some_and(|(left, right)| left > right)
    {
        std::mem::swap(&mut left, &mut right);
    }
    if let Some((own, other)) = digits(&left.ty).zip(digits(&right.ty)).filter(|_| left.ty.is_decimal()) {
        let ty = decimal_type(op, own, other);
        // An exact result that cannot overflow is DataFusion's too, and its operator is one that a cluster can run.
        if matches!(op, Operator::Plus | Operator::Minus | Operator::Multiply)
            && digits(&ty).is_some_and(|(precision, _)| precision < MAX_DIGITS)
        {
            return Ok(Typed::new(binary_expr(left.expr, op, right.expr), ty));
        }
        return Ok(call.leniently_if_asked(call.kernel(vec![left, right], ty.clone(), move |args| {
            let result = apply(args.value(0)?, args.value(1)?, |left, right| decimal_arithmetic(op, left, right, &ty));
            Ok(result?.into_array(args.rows)?)
        })));
    }
    let ty = left.ty.clone();
    match op {
        Operator::Divide => {
            let quotient = rows!(call.with(vec![left, right]), |dividend: Double, divisor: Double| -> Double {
                dividend / not_zero(divisor)?
            })?;
            Ok(call.leniently_if_asked(quotient))
        }
        Operator::Modulo if ty.is_floating() => {
            let remainder = rows!(call.with(vec![left, right]), |dividend: Double, divisor: Double| -> Double {
                dividend % not_zero(divisor)?
            })?;
            call.context.cast(call.leniently_if_asked(remainder), &ty)
        }
        // The analyzer makes these fail on an overflow.
        _ if !call.is_lenient() || ty.is_floating() => Ok(Typed::new(binary_expr(left.expr, op, right.expr), ty)),
        _ => Ok(checked(call, op, left, right).leniently()),
    }
}

/// Of two values of one type.
pub(super) fn checked(call: &Call, op: Operator, left: Typed, right: Typed) -> Typed {
    let wraps = call.context.is_legacy && left.ty.is_integer() && !call.name.starts_with("try_");
    let kernel = match op {
        Operator::Plus if wraps => numeric::add_wrapping,
        Operator::Minus if wraps => numeric::sub_wrapping,
        Operator::Multiply if wraps => numeric::mul_wrapping,
        Operator::Plus => numeric::add,
        Operator::Minus => numeric::sub,
        Operator::Multiply => numeric::mul,
        _ => numeric::rem,
    };
    let ty = left.ty.clone();
    call.kernel(vec![left, right], ty, move |args| {
        Ok(apply(args.value(0)?, args.value(1)?, kernel)?.into_array(args.rows)?)
    })
}

fn not_zero(divisor: f64) -> Result<f64> {
    if divisor == 0.0 { Err(division_by_zero()) } else { Ok(divisor) }
}

fn pmod(call: Call) -> Result<Typed> {
    let (remainder, [_, divisor]) = (operation(&call, Operator::Modulo)?, numbers(&call)?);
    let ty = remainder.ty.clone();
    // The sum of two decimals or small integers may need more room than either.
    let wide = digits(&ty).map_or(ty.clone(), |(_, scale)| DataType::Decimal256(76, scale as i8));
    Ok(call.kernel(vec![remainder, divisor], ty, move |args| {
        let (remainders, divisors) = (checked_cast(&args.array(0)?, &wide)?, checked_cast(&args.array(1)?, &wide)?);
        let turned = checked_cast(&numeric::rem(&numeric::add(&remainders, &divisors)?, &divisors)?, &wide)?;
        Ok(zip(&is_negative(&remainders)?, &turned, &remainders)?)
    }))
}

fn whole_quotient(call: &Call) -> Result<Typed> {
    let operands = match is_interval(call.ty(0)) && call.ty(0) == call.ty(1) {
        true => [intervals::count(call, 0)?, intervals::count(call, 1)?],
        false => numbers(call)?,
    };
    let scale = operands
        .iter()
        .map(|one| digits(&one.ty).map(|(_, scale)| scale))
        .try_fold(0, |most, scale| Some(most.max(scale?)));
    let wide = DataType::Decimal256(76, scale.ok_or_else(|| call.mismatch())? as i8);
    if operands[0].ty.is_integer() {
        return rows!(call.with(operands.into()), |dividend: Long, divisor: Long| -> Long {
            dividend.checked_div(divisor).ok_or_else(if divisor == 0 { division_by_zero } else { overflow })?
        });
    }
    Ok(call.kernel(operands.into(), DataType::Int64, move |args| {
        let [dividends, divisors] = [0, 1].map(|place| checked_cast(&args.array(place)?, &wide));
        let (dividends, divisors) = (dividends?, divisors?);
        let pairs = dividends.as_primitive::<Decimal256Type>().iter().zip(divisors.as_primitive::<Decimal256Type>());
        let quotient = |(a, b): (i256, _)| {
            fitting::<i64, _>(a.checked_div(b).ok_or_else(division_by_zero)?.to_i128().ok_or_else(overflow)?)
        };
        Ok(Arc::new(pairs.map(|(a, b)| a.zip(b).map(quotient).transpose()).collect::<Result<Int64Array>>()?))
    }))
}
