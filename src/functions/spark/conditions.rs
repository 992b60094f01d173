//! Comparisons, logic, and the functions that choose among values.

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::expr::Case;
use datafusion::logical_expr::{Expr, Operator, binary_expr};

use super::Entry;
use super::call::{Call, Typed};
use super::kernel::{Bool, Double, rows};
use super::lists::Keys;
use super::types::{self, CALENDAR, fields_of, name_of};
use crate::error::Result;
use crate::table::arrays::{holds, is_variant_or_geo};

/// A value is compared with a parameter in whatever type DataFusion finds once that has its value.
pub(super) const TAKE_PARAMETERS: [&str; 11] =
    ["=", "<>", "<", "<=", ">", ">=", "<=>", "in", "between", "isnull", "isnotnull"];

pub(super) const FUNCTIONS: &[Entry] = &[
    ("=(left, right)", |call| compare(&call, Operator::Eq)),
    ("<>(left, right)", |call| compare(&call, Operator::NotEq)),
    ("<(left, right)", |call| compare(&call, Operator::Lt)),
    ("<=(left, right)", |call| compare(&call, Operator::LtEq)),
    (">(left, right)", |call| compare(&call, Operator::Gt)),
    (">=(left, right)", |call| compare(&call, Operator::GtEq)),
    ("equal_null|<=>(left, right)", |call| compare(&call, Operator::IsNotDistinctFrom)),
    ("and(left, right)", |call| logic(&call, Operator::And)),
    ("or(left, right)", |call| logic(&call, Operator::Or)),
    ("not(expr)", |call| Ok(Typed::condition(Expr::Not(Box::new(call.to(0, &DataType::Boolean)?.expr))))),
    ("as condition(expr)", |call| call.to(0, &DataType::Boolean)),
    (
        "like any|like all|not like any|not like all|ilike any|ilike all|not ilike any|not ilike all(str, pattern[, ...])",
        |call| {
            let test = |place| {
                Ok(call
                    .apply(if call.name.contains("ilike") { "ilike" } else { "like" }, [call.arg(0), call.arg(place)])?
                    .expr)
            };
            let tests = (1..call.args.len())
                .map(test)
                .collect::<Result<Vec<_>>>()?
                .into_iter()
                .map(|own| if call.name.starts_with("not") { !own } else { own });
            Ok(Typed::condition(
                tests.reduce(if call.name.ends_with("any") { Expr::or } else { Expr::and }).unwrap_or_default(),
            ))
        },
    ),
    ("case of(expr, value, then[, ...])", |call| {
        let is_value = |place: usize| place % 2 == 1 && place + 1 < call.args.len();
        let places: Vec<_> = (0..call.args.len()).filter(|place| *place == 0 || is_value(*place)).collect();
        let part =
            |place| if is_value(place) { call.apply("=", [call.arg(0), call.arg(place)]) } else { Ok(call.arg(place)) };
        // The operand is written once where it can be, so that a CASE of a CASE does not double.
        if call.ty(0).is_nested()
            || call.ty(0).is_null()
            || call.arg(0).padding.is_some()
            || places.iter().any(|place| call.ty(*place) != call.ty(0))
        {
            return call.context.apply("case when", (1..call.args.len()).map(part).collect::<Result<_>>()?);
        }
        case_of(&call.with(call.args[1..].to_vec()), Some(call.arg(0)))
    }),
    (
        "value after(value, earlier)",
        |call| Ok(call.kernel(call.args.clone(), call.ty(0).clone(), |args| args.array(0))),
    ),
    ("between(input, lower, upper)", |call| match &comparable(&call).as_deref() {
        // Each bound is compared in a type of its own, which is the same where no text is among numbers.
        Ok([value, low, high])
            if !value.ty.is_nested()
                && !call.context.is_legacy
                && call.args.iter().all(|one| !one.ty.is_string() || !value.ty.is_numeric()) =>
        {
            Ok(Typed::condition(value.expr.clone().between(low.expr.clone(), high.expr.clone())))
        }
        _ => call.apply(
            "and",
            [call.apply(">=", [call.arg(0), call.arg(1)])?, call.apply("<=", [call.arg(0), call.arg(2)])?],
        ),
    }),
    ("in(expr, value[, ...])", |call| {
        let mut all = comparable(&call)?;
        let value = all.remove(0);
        if !value.ty.is_nested() {
            return Ok(Typed::condition(value.expr.in_list(all.into_iter().map(|one| one.expr).collect(), false)));
        }
        let tests = all
            .into_iter()
            .map(|other| Ok(call.apply("=", [value.clone(), other])?.expr))
            .collect::<Result<Vec<_>>>()?;
        Ok(Typed::condition(tests.into_iter().reduce(Expr::or).unwrap_or_default()))
    }),
    ("isnull(expr)", |call| Ok(Typed::condition(call.arg(0).expr.is_null()))),
    ("isnotnull(expr)", |call| Ok(Typed::condition(call.arg(0).expr.is_not_null()))),
    ("isnan(expr)", |call| {
        Ok(Typed::condition(rows!(call, |number: Double| -> Bool { number.is_nan() })?.expr.is_true()))
    }),
    ("if(condition, then, otherwise)", |call| case_of(&call, None)),
    ("case when(condition, then[, ...])", |call| case_of(&call, None)),
    ("coalesce(expr[, ...])", |call| of_common_type(&call, "coalesce")),
    ("nvl|ifnull(expr, otherwise)", |call| of_common_type(&call, "coalesce")),
    ("greatest(first, second[, ...])", |call| of_common_type(&call, "greatest")),
    ("least(first, second[, ...])", |call| of_common_type(&call, "least")),
    ("nvl2(expr, if_not_null, if_null)", |call| {
        call.apply("if", [call.apply("isnotnull", [call.arg(0)])?, call.arg(1), call.arg(2)])
    }),
    ("nullif(expr, other)", |call| match &call.args[..] {
        [left, right] if left.ty == right.ty && !left.ty.is_nested() && !left.ty.is_null() => {
            of_common_type(&call, "nullif")
        }
        _ => call.apply("if", [call.apply("=", [call.arg(0), call.arg(1)])?, Typed::null(), call.arg(0)]),
    }),
    ("nullifzero(expr)", |call| call.apply("nullif", [call.arg(0), Typed::literal(0)])),
    ("zeroifnull(expr)", |call| call.apply("coalesce", [call.arg(0), Typed::literal(0)])),
    ("nanvl(expr, otherwise)", |call| {
        let ty =
            if call.args.iter().all(|one| one.ty == DataType::Float32) { DataType::Float32 } else { DataType::Float64 };
        call.apply("if", [call.apply("isnan", [call.arg(0)])?, call.to(1, &ty)?, call.to(0, &ty)?])
    }),
    ("typeof(expr)", |call| Ok(Typed::text(&name_of(call.ty(0), call.arg(0).units)))),
    ("boolean|tinyint|smallint|int|bigint|float|double|decimal|string|binary|date|timestamp(expr)", |call| {
        call.context.cast_as(call.arg(0), call.name, false)
    }),
];

fn logic(call: &Call, op: Operator) -> Result<Typed> {
    Ok(Typed::condition(binary_expr(call.to(0, &DataType::Boolean)?.expr, op, call.to(1, &DataType::Boolean)?.expr)))
}

/// A CHAR is compared with constants and other CHARs at the length of the longest. `None` for other arguments.
fn padded(call: &Call) -> Result<Option<Vec<Typed>>> {
    let length = |own: &Typed| {
        own.padding.or_else(|| Some(own.expr.as_literal()?.try_as_str()?.unwrap_or_default().chars().count() as i32))
    };
    let has_char = call.args.iter().any(|own| own.padding.is_some());
    let Some(longest) = call.args.iter().try_fold(0, |most, own| Some(most.max(length(own)?))).filter(|_| has_char)
    else {
        return Ok(None);
    };
    let pad = |own: &Typed| match own.padding == Some(longest) {
        true => Ok(own.clone()),
        false => call.apply("rpad", [own.clone(), Typed::literal(longest)]),
    };
    call.args.iter().map(pad).collect::<Result<_>>().map(Some)
}

/// The arguments in the type in which they are compared. Structs are compared by position, whatever their fields' names.
pub(super) fn comparable(call: &Call) -> Result<Vec<Typed>> {
    let mut args = call.args.clone();
    if call.has_parameter() {
        return Ok(args);
    }
    if let Some(padded) = padded(call)? {
        return Ok(padded);
    }
    if let (true, [left, right]) = (call.context.is_legacy && call.name != "in", &args[..])
        && let Some(ty) = super::legacy::compared(&call.context.canonical(&left.ty), &call.context.canonical(&right.ty))
    {
        return args.into_iter().map(|own| call.context.cast(own, &ty)).collect();
    }
    if let Some(first) = fields_of(call.ty(0)) {
        for other in &mut args[1..] {
            if let Some(own) = fields_of(&other.ty).filter(|own| own.len() == first.len()) {
                let renamed = types::struct_of(
                    first.iter().zip(own).map(|(name, own)| (name.name(), call.context.canonical(own.data_type()))),
                );
                *other = call.context.cast(other.clone(), &renamed)?;
            }
        }
    }
    let args = call.with(args).unified(0..call.args.len())?;
    let only_equates = ["=", "<>", "<=>", "in"].contains(&call.name);
    let has_no_order =
        |ty: &DataType| matches!(ty, DataType::Map(..)) || (*ty == CALENDAR && !only_equates) || is_variant_or_geo(ty);
    if holds(&args[0].ty, &has_no_order) { Err(call.mismatch()) } else { Ok(args) }
}

impl super::Context<'_> {
    /// Two values in the type in which they are compared.
    pub fn comparable(&self, both: [Typed; 2]) -> Result<[Typed; 2]> {
        let call = Call::new("in", both.into(), self);
        comparable(&call)?.try_into().map_err(|_| call.mismatch())
    }
}

fn compare(call: &Call, op: Operator) -> Result<Typed> {
    let both = comparable(call)?;
    if !both[0].ty.is_nested() {
        return Ok(Typed::condition(binary_expr(both[0].expr.clone(), op, both[1].expr.clone())));
    }
    // Inside an array or a struct, NULL equals NULL and comes first.
    Ok(call.kernel(both, DataType::Boolean, move |args| {
        let (left, right) = (Keys::of(&args.array(0)?)?, Keys::of(&args.array(1)?)?);
        super::kernel::each_row::<Bool, _>(args.rows, &DataType::Boolean, |row| {
            let (left, right) = (left.get(row), right.get(row));
            let order = left.cmp(&right);
            let holds = match op {
                Operator::NotEq => order.is_ne(),
                Operator::Lt => order.is_lt(),
                Operator::LtEq => order.is_le(),
                Operator::Gt => order.is_gt(),
                Operator::GtEq => order.is_ge(),
                _ => order.is_eq(),
            };
            Ok((op == Operator::IsNotDistinctFrom || left.and(right).is_some()).then_some(holds))
        })
    }))
}

/// DataFusion's functions and CASE drop an interval's units, so those are put back.
pub(super) fn with_units_of(call: &Call, result: Typed, like: &Typed) -> Result<Typed> {
    if like.units.is_some() { call.context.cast_like(result, like) } else { Ok(result) }
}

fn of_common_type(call: &Call, function: &str) -> Result<Typed> {
    let all = call.unified(0..call.args.len())?;
    let first = all[0].clone();
    if first.ty.is_null() {
        return Ok(first);
    }
    with_units_of(call, call.context.stock(function, all, first.ty.clone())?, &first)
}

/// Conditions and results by turns, and perhaps a last result. With an `operand`, values stand for the conditions.
fn case_of(call: &Call, operand: Option<Typed>) -> Result<Typed> {
    let count = call.args.len();
    let results = call.unified((0..count).filter(|place| place % 2 == 1 || place + 1 == count))?;
    let mut branches = Vec::new();
    for (branch, result) in results.iter().enumerate().take(count / 2) {
        let test = if operand.is_some() { call.arg(2 * branch) } else { call.to(2 * branch, &DataType::Boolean)? };
        branches.push((Box::new(test.expr), Box::new(result.expr.clone())));
    }
    let otherwise = results.get(count / 2).map(|last| Box::new(last.expr.clone()));
    with_units_of(
        call,
        Typed::new(
            Expr::Case(Case::new(operand.map(|own| Box::new(own.expr)), branches, otherwise)),
            results[0].ty.clone(),
        ),
        &results[0],
    )
}
