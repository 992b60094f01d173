//! Chooses the common type of some operands before DataFusion can, because its choice loses values.
//! It would compare a float with a decimal as decimals, which fails on NaN and rounds at 15 places,
//! and a timestamp with a date or a string as nanoseconds, which overflow past 2262. It would also take a number
//! beside a date for a count of days.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::common::tree_node::TreeNodeRewriter;
use datafusion::common::utils::{base_type, coerced_type_with_base_type_only};
use datafusion::common::{DFSchema, ExprSchema, Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, Union, cast, lit};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;

use crate::error::Error;
use crate::upstream::rewrite_expressions;

#[derive(Debug)]
pub(super) struct PreferredTypes;

impl AnalyzerRule for PreferredTypes {
    fn name(&self) -> &str {
        "nunatak_preferred_types"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let mut is_changed = false;
        let rewritten = plan.transform_up_with_subqueries(|plan| {
            if let LogicalPlan::Join(join) = &plan {
                for (left, right) in &join.on {
                    let types = [left.get_type(join.left.schema()), right.get_type(join.right.schema())];
                    refuse_date_beside_number(&types.into_iter().flatten().collect::<Vec<_>>())?;
                }
            }
            let plan = match plan {
                LogicalPlan::Union(union) => unify_union(union)?,
                other => rewrite_expressions(other, unify_operands)?,
            };
            is_changed |= plan.transformed;
            if is_changed { plan.map_data(LogicalPlan::recompute_schema) } else { Ok(plan) }
        });
        Ok(rewritten?.data)
    }
}

/// The type that a value of type `own` should take among `others`, if DataFusion's would be wrong.
fn preferred(own: &DataType, others: &[DataType]) -> Option<DataType> {
    match own {
        _ if own.is_decimal() => others.iter().any(DataType::is_floating).then_some(DataType::Float64),
        DataType::Date32 | DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => {
            let stamps = others.iter().filter_map(|other| match other {
                DataType::Timestamp(unit, zone) => Some((zone.clone(), TimeUnit::Microsecond.max(*unit))),
                _ => None,
            });
            stamps
                .max_by_key(|(zone, unit)| (zone.is_some(), *unit))
                .map(|(zone, unit)| DataType::Timestamp(unit, zone))
        }
        // Arrow would subtract the two as if the clock time were in UTC.
        DataType::Timestamp(unit, None) => others.iter().find_map(|other| match other {
            DataType::Timestamp(_, zone @ Some(_)) => Some(DataType::Timestamp(*unit, zone.clone())),
            _ => None,
        }),
        _ => None,
    }
}

fn refuse_date_beside_number(types: &[DataType]) -> Result<()> {
    match types.iter().any(|ty| matches!(ty, DataType::Date32 | DataType::Date64))
        && types.iter().any(DataType::is_numeric)
    {
        true => Err(Error::invalid(
            "a date cannot be compared or combined with a number; write a date as DATE '2026-03-01'",
        )
        .into()),
        false => Ok(()),
    }
}

/// Casts the operands whose type should give way to another's, or to `more`. Returns whether there was one.
pub(crate) fn unify<'a>(
    operands: impl IntoIterator<Item = &'a mut Expr>,
    more: Option<DataType>,
    schema: &dyn ExprSchema,
) -> Result<bool> {
    let operands: Vec<_> = operands.into_iter().collect();
    // An operand that has no type yet is left for DataFusion to report.
    let types: Vec<_> =
        operands.iter().map(|operand| operand.get_type(schema).unwrap_or(DataType::Null)).chain(more).collect();
    refuse_date_beside_number(&types)?;
    if !types.iter().any(|ty| ty.is_floating() || matches!(ty, DataType::Timestamp(..))) {
        return Ok(false);
    }
    let mut is_changed = false;
    for (operand, own) in operands.into_iter().zip(&types) {
        if let Some(ty) = preferred(own, &types) {
            *operand = cast(std::mem::take(operand), ty);
            is_changed = true;
        }
    }
    Ok(is_changed)
}

/// In a function of lists, decimals give way to floats too, as in `array_has(prices, 1.5)`. DataFusion finds no type for them.
pub(crate) fn unify_elements(mut expr: Expr, schema: &dyn ExprSchema) -> crate::error::Result<Expr> {
    if let Expr::ScalarFunction(call) = &mut expr
        && call.name().starts_with("array_")
    {
        let types = call.args.iter().map(|argument| argument.get_type(schema)).collect::<Result<Vec<_>>>()?;
        let has_float = types.iter().any(|ty| base_type(ty).is_floating());
        for (argument, ty) in call.args.iter_mut().zip(&types).filter(|(_, ty)| has_float && base_type(ty).is_decimal())
        {
            *argument = cast(std::mem::take(argument), coerced_type_with_base_type_only(ty, &DataType::Float64, None));
        }
    }
    Ok(expr)
}

/// Does now what the analyzer would do to the outermost part of `expr`, if that can change its type.
pub(crate) fn settled(expr: Expr, schema: &DFSchema) -> crate::error::Result<Expr> {
    Ok(match unify_operands(expr, schema)?.data {
        case @ Expr::Case(_) => TypeCoercionRewriter::new(schema).f_up(case)?.data,
        other => other,
    })
}

/// Gives each column of a union the type that the analyzer would.
pub(crate) fn settled_union(mut plan: LogicalPlan) -> crate::error::Result<LogicalPlan> {
    if let LogicalPlan::Union(union) = plan {
        plan = unify_union(union)?.data;
    }
    Ok(if let LogicalPlan::Union(union) = plan { TypeCoercionRewriter::coerce_union(union)? } else { plan })
}

fn unify_operands(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    use Operator::*;
    let is_changed = match &mut expr {
        // A date less a number is an earlier date.
        Expr::BinaryExpr(binary)
            if binary.op == Minus && binary.right.get_type(schema).is_ok_and(|ty| ty.is_integer()) =>
        {
            false
        }
        Expr::BinaryExpr(binary)
            if matches!(binary.op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom | Minus) =>
        {
            unify([&mut *binary.left, &mut *binary.right], None, schema)?
        }
        Expr::Between(between) => unify([&mut *between.expr, &mut *between.low, &mut *between.high], None, schema)?,
        Expr::InList(list) => unify(list.list.iter_mut().chain([&mut *list.expr]), None, schema)?,
        Expr::InSubquery(test) => {
            let inner = Arc::clone(&test.subquery.subquery);
            let (outer_type, inner_type) = (
                test.expr.get_type(schema).unwrap_or(DataType::Null),
                inner.schema().fields().first().map(|field| field.data_type().clone()),
            );
            let converted = convert_columns(&inner, |_| std::slice::from_ref(&outer_type))?;
            let is_changed = unify([&mut *test.expr], inner_type, schema)? || converted.is_some();
            test.subquery.subquery = converted.unwrap_or(inner);
            is_changed
        }
        Expr::Case(case) => {
            let (whens, thens): (Vec<_>, Vec<_>) =
                case.when_then_expr.iter_mut().map(|(when, then)| (&mut **when, &mut **then)).unzip();
            unify(whens.into_iter().chain(case.expr.as_deref_mut()), None, schema)?
                | unify(thens.into_iter().chain(case.else_expr.as_deref_mut()), None, schema)?
        }
        Expr::ScalarFunction(call)
            if ["coalesce", "nvl", "nullif", "greatest", "least", "make_array"].contains(&call.name()) =>
        {
            unify(&mut call.args, None, schema)?
        }
        // The scale of a rounded decimal follows the digits only if they are a constant of the function's own type.
        Expr::ScalarFunction(call) if call.name() == "round" => match &mut call.args[..] {
            [_, digits] if let Some(constant) = constant_int(digits) => {
                std::mem::replace(digits, lit(constant)) != *digits
            }
            _ => false,
        },
        Expr::ScalarFunction(call) if call.name() == "nvl2" => unify(call.args.iter_mut().skip(1), None, schema)?,
        // DataFusion looks a map's key up as it is typed.
        Expr::ScalarFunction(call) if call.name() == "get_field" => match &mut call.args[..] {
            [map, Expr::Literal(key, _)] => {
                let converted = key_type(map, schema).map(|ty| key.cast_to(&ty)).transpose()?;
                converted.map(|converted| *key = converted).is_some()
            }
            _ => false,
        },
        _ => false,
    };
    Ok(Transformed::new_transformed(expr, is_changed))
}

fn constant_int(expr: &Expr) -> Option<ScalarValue> {
    match expr {
        Expr::Literal(value, _) if !value.data_type().is_floating() && !value.data_type().is_decimal() => {
            value.cast_to(&DataType::Int32).ok()
        }
        Expr::Cast(cast) if cast.field.data_type().is_integer() => constant_int(&cast.expr),
        Expr::Negative(number) => constant_int(number)?.arithmetic_negate().ok(),
        _ => None,
    }
}

/// `plan` with each column in its preferred type among `others(index)`; `None` if all are.
fn convert_columns<'a>(
    plan: &Arc<LogicalPlan>,
    others: impl Fn(usize) -> &'a [DataType],
) -> Result<Option<Arc<LogicalPlan>>> {
    let schema = plan.schema();
    let types: Vec<_> =
        schema.fields().iter().enumerate().map(|(index, field)| preferred(field.data_type(), others(index))).collect();
    if types.iter().all(Option::is_none) {
        return Ok(None);
    }
    let columns = schema.columns().into_iter().zip(types).map(|(column, ty)| match ty {
        Some(ty) => cast(Expr::Column(column.clone()), ty).alias_qualified(column.relation, column.name),
        None => Expr::Column(column),
    });
    Ok(Some(Arc::new(LogicalPlanBuilder::from(Arc::clone(plan)).project(columns)?.build()?)))
}

fn unify_union(mut union: Union) -> Result<Transformed<LogicalPlan>> {
    let types_at = |index: usize| {
        union.inputs.iter().filter_map(|input| Some(input.schema().fields().get(index)?.data_type().clone())).collect()
    };
    let types: Vec<Vec<DataType>> = (0..union.schema.fields().len()).map(types_at).collect();
    types.iter().try_for_each(|types| refuse_date_beside_number(types))?;
    let mut is_changed = false;
    for input in &mut union.inputs {
        if let Some(converted) = convert_columns(input, |index| types.get(index).map_or(&[], Vec::as_slice))? {
            (*input, is_changed) = (converted, true);
        }
    }
    match is_changed {
        true => Ok(Transformed::yes(LogicalPlan::Union(Union::try_new_with_loose_types(union.inputs)?))),
        false => Ok(Transformed::no(LogicalPlan::Union(union))),
    }
}

fn key_type(map: &Expr, schema: &DFSchema) -> Option<DataType> {
    let DataType::Map(entries, _) = map.get_type(schema).ok()? else { return None };
    let DataType::Struct(fields) = entries.data_type() else { return None };
    Some(fields.first()?.data_type().clone())
}
