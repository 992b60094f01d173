//! Decimal arithmetic whose result is right, and rounded at its last digit, or else an error.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Datum, Decimal128Array, Decimal256Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::{cast_with_options, try_binary};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, DecimalType, i256};
use datafusion::arrow::error::ArrowError;
use datafusion::logical_expr::Operator;

use crate::table::arrays::STRICT;

/// The precision and scale of a decimal type.
pub(crate) fn digits_of(ty: &DataType) -> Option<(u8, i8)> {
    match *ty {
        DataType::Decimal32(precision, scale)
        | DataType::Decimal64(precision, scale)
        | DataType::Decimal128(precision, scale)
        | DataType::Decimal256(precision, scale) => Some((precision, scale)),
        _ => None,
    }
}

pub(crate) fn decimal_arithmetic(
    op: Operator,
    left: &dyn Datum,
    right: &dyn Datum,
    result: &DataType,
) -> Result<ArrayRef, ArrowError> {
    narrow_arithmetic(op, left, right, result).map_or_else(|| wide_arithmetic(op, left, right, result), Ok)
}

/// Works in 256 bits, which hold the exact product of any two decimals that a table can store.
fn wide_arithmetic(
    op: Operator,
    left: &dyn Datum,
    right: &dyn Datum,
    result: &DataType,
) -> Result<ArrayRef, ArrowError> {
    let digits = |ty| digits_of(ty).ok_or_else(|| ArrowError::InvalidArgumentError(format!("{ty} is no decimal")));
    let rows = [left.get(), right.get()].into_iter().find(|(_, is_scalar)| !is_scalar).map_or(1, |(all, _)| all.len());
    let widen = |(array, is_scalar): (&dyn Array, bool)| {
        let ty = DataType::Decimal256(
            Decimal256Type::MAX_PRECISION,
            digits_of(array.data_type()).map_or(0, |(_, scale)| scale),
        );
        let array = cast_with_options(array, &ty, &STRICT)?.as_primitive::<Decimal256Type>().clone();
        Ok::<_, ArrowError>(match is_scalar {
            true => array
                .iter()
                .flat_map(|one| std::iter::repeat_n(one, rows))
                .collect::<Decimal256Array>()
                .with_data_type(ty),
            false => array,
        })
    };
    let (left, right, (precision, scale)) = (widen(left.get())?, widen(right.get())?, digits(result)?);
    let (left_scale, right_scale, places) = (i32::from(left.scale()), i32::from(right.scale()), i32::from(scale));
    let power = |exponent: i32| i256::from(10).checked_pow(exponent.max(0).unsigned_abs());
    // Each operand is multiplied by a power of ten, and the outcome divided by one.
    let (for_left, for_right, for_outcome) = match op {
        Operator::Multiply => (places - left_scale - right_scale, 0, left_scale + right_scale - places),
        Operator::Divide => (places - left_scale + right_scale, left_scale - right_scale - places, 0),
        _ => {
            let common = places.max(left_scale).max(right_scale);
            (common - left_scale, common - right_scale, common - places)
        }
    };
    let powers = power(for_left).zip(power(for_right)).zip(power(for_outcome));
    let exact = |a: i256, b: i256| {
        let ((for_left, for_right), for_outcome) = powers?;
        let (a, b) = (a.checked_mul(for_left)?, b.checked_mul(for_right)?);
        match op {
            Operator::Plus => rounded_quotient(a.checked_add(b)?, for_outcome),
            Operator::Minus => rounded_quotient(a.checked_sub(b)?, for_outcome),
            Operator::Multiply => rounded_quotient(a.checked_mul(b)?, for_outcome),
            Operator::Divide => rounded_quotient(a, b),
            _ => a.checked_rem(b),
        }
    };
    let one = |a: i256, b: i256| match exact(a, b) {
        Some(value) if Decimal256Type::is_valid_decimal_precision(value, precision) => Ok(value),
        None if b == i256::ZERO => Err(ArrowError::DivideByZero),
        _ => {
            let text = |value, scale| Decimal256Type::format_decimal(value, Decimal256Type::MAX_PRECISION, scale);
            let (a, b) = (text(a, left.scale()), text(b, right.scale()));
            Err(ArrowError::ArithmeticOverflow(format!("{a} {op} {b} does not fit decimal({precision}, {scale})")))
        }
    };
    let values: Decimal256Array = try_binary(&left, &right, one)?;
    cast_with_options(&values.with_data_type(DataType::Decimal256(precision, scale)), result, &STRICT)
}

/// A half goes away from zero.
fn rounded_quotient(dividend: i256, divisor: i256) -> Option<i256> {
    if divisor == i256::ONE {
        return Some(dividend);
    }
    let (size, by) = (dividend.checked_abs()?, divisor.checked_abs()?);
    let rounded = size.checked_add(by >> 1_u8)?.checked_div(by)?;
    Some(if dividend.is_negative() == divisor.is_negative() { rounded } else { rounded.wrapping_neg() })
}

/// `+`, `-` or an exact `*` of values that fit 64 bits, which nearly all do. Two such values cannot outgrow 38 digits,
/// so the loop needs no check and runs several times faster. `None` where it can't be used.
fn narrow_arithmetic(op: Operator, left: &dyn Datum, right: &dyn Datum, result: &DataType) -> Option<ArrayRef> {
    let DataType::Decimal128(_, scale) = result else { return None };
    let (left, right) = (Operand::new(left)?, Operand::new(right)?);
    let factor = |operand: &Operand| {
        10_i64.checked_pow(scale.checked_sub(operand.array.scale())?.try_into().ok()?).map(i128::from)
    };
    let values = match op {
        Operator::Multiply if left.array.scale().checked_add(right.array.scale()) == Some(*scale) => {
            combine(&left, &right, |a, b| a * b)
        }
        Operator::Multiply | Operator::Divide | Operator::Modulo => None,
        _ => match (factor(&left)?, if op == Operator::Minus { -factor(&right)? } else { factor(&right)? }) {
            (1, 1) => combine(&left, &right, |a, b| a + b),
            (1, -1) => combine(&left, &right, |a, b| a - b),
            (for_a, for_b) => combine(&left, &right, |a, b| a * for_a + b * for_b),
        },
    }?;
    let nulls = NullBuffer::union(
        left.array.nulls().filter(|_| !left.is_scalar),
        right.array.nulls().filter(|_| !right.is_scalar),
    );
    Some(Arc::new(Decimal128Array::try_new(values.into(), nulls).ok()?.with_data_type(result.clone())))
}

struct Operand<'a> {
    array: &'a Decimal128Array,
    is_scalar: bool,
}

impl<'a> Operand<'a> {
    fn new(datum: &'a dyn Datum) -> Option<Self> {
        let (array, is_scalar) = datum.get();
        Some(Self { array: array.as_primitive_opt::<Decimal128Type>()?, is_scalar })
            .filter(|_| !is_scalar || array.is_valid(0))
    }
}

fn combine(left: &Operand, right: &Operand, op: impl Fn(i128, i128) -> i128) -> Option<Vec<i128>> {
    let mut lost_bits = 0;
    let mut apply = |a: i128, b: i128| {
        let (narrow_a, narrow_b) = (i128::from(a as i64), i128::from(b as i64));
        lost_bits |= (((a ^ narrow_a) | (b ^ narrow_b)) >> 64) as i64;
        op(narrow_a, narrow_b)
    };
    let values = match (&left.array.values()[..], &right.array.values()[..]) {
        ([a], all) if left.is_scalar => all.iter().map(|b| apply(*a, *b)).collect(),
        (all, [b]) if right.is_scalar => all.iter().map(|a| apply(*a, *b)).collect(),
        (a, b) if a.len() == b.len() => a.iter().zip(b).map(|(a, b)| apply(*a, *b)).collect(),
        _ => return None,
    };
    (lost_bits == 0).then_some(values)
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::Scalar;
    use datafusion::arrow::compute::kernels::numeric;

    use super::*;

    #[test]
    fn it_agrees_with_arrow_or_declines() {
        let decimals = |values: Vec<Option<i128>>, scale| {
            Decimal128Array::from(values).with_precision_and_scale(38, scale).unwrap()
        };
        let edges = vec![Some(0), None, Some(-7), Some(i64::MAX.into()), Some(i64::MIN.into())];
        for (op, arrow) in [
            (Operator::Plus, numeric::add as fn(&dyn Datum, &dyn Datum) -> _),
            (Operator::Minus, numeric::sub),
            (Operator::Multiply, numeric::mul),
        ] {
            for (left_scale, right_scale) in [(2, 2), (0, 18), (5, 1)] {
                let (left, right) =
                    (decimals(edges.clone(), left_scale), decimals(edges.iter().rev().copied().collect(), right_scale));
                let one = Scalar::new(decimals(vec![Some(i64::MIN.into())], right_scale));
                for (left, right) in [(&left as &dyn Datum, &right as &dyn Datum), (&left, &one), (&one, &left)] {
                    let expected: ArrayRef = arrow(left, right).unwrap();
                    assert_eq!(narrow_arithmetic(op, left, right, expected.data_type()), Some(expected));
                }
                let wide = Scalar::new(decimals(vec![Some(1 << 63)], right_scale));
                assert_eq!(
                    narrow_arithmetic(op, &left, &wide, &DataType::Decimal128(38, left_scale.max(right_scale))),
                    None
                );
            }
        }
    }
}
