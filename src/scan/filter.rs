//! Turns a DataFusion filter into a [`Predicate`] that statistics can judge.

use std::sync::Arc;

use chrono::{NaiveDate, NaiveTime, TimeZone};
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    self as physical, BinaryExpr, CaseExpr, CastExpr, DynamicFilterPhysicalExpr,
};
use datafusion::physical_expr::expressions::{InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, Literal, NotExpr};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};

use crate::table::geo::{self, Bounds, GeoType};
use crate::table::{Column, Field, MetadataColumn, Predicate, Primitive, Test, Transform, Type, UTC, Value};

type Expr = Arc<dyn PhysicalExpr>;

/// The name of a function that returns its argument, and that pruning sees through.
pub(crate) const AS_WRITTEN: &str = "as_written";
/// A function whose result equals its argument in every comparison.
pub(crate) const POSITIVE_ZERO: &str = "positive_zero";

/// What the name of each transform's function begins with.
pub(crate) const TRANSFORM_PREFIX: &str = "system.";
pub(crate) const INTERSECTS: &str = "st_intersects";

const MICROS_PER_DAY: i128 = 86_400_000_000;

/// The rows where `filter` is TRUE. Its columns are `fields`, by name, with instants in `zone`.
pub(crate) fn to_predicate(filter: &Expr, fields: &[Field], zone: &str) -> Predicate {
    Converter { fields, zone }.convert(filter, true)
}

struct Converter<'a> {
    fields: &'a [Field],
    zone: &'a str,
}

/// A column under a transform, or a cast that keeps its order.
struct Term {
    column: Column,
    cast: Cast,
}

enum Cast {
    None,
    /// The cast multiplies the stored number by this.
    Scale(i128),
    /// A timestamp, with this many units in a microsecond, cut to its date in this zone.
    ToDate(i128, Tz),
    Transform(Transform),
}

impl Converter<'_> {
    /// The rows where `expr` is `wanted`, never NULL. Passing `wanted` down is what removes NOT.
    fn convert(&self, expr: &Expr, wanted: bool) -> Predicate {
        self.try_convert(expr, wanted).unwrap_or(Predicate::Opaque)
    }

    fn try_convert(&self, expr: &Expr, wanted: bool) -> Option<Predicate> {
        let expr = unwrapped(expr);
        let leaf = |expr: &Expr, test: Test| self.term(expr)?.test(if wanted { test } else { test.negated() });
        if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
            let sides = [binary.left(), binary.right()].into_iter().map(|side| self.convert(side, wanted));
            return match (binary.op(), wanted) {
                (Operator::And, true) | (Operator::Or, false) => Some(Predicate::all(sides)),
                (Operator::Or, true) | (Operator::And, false) => Some(Predicate::any(sides)),
                _ if literal(binary.left()).is_some() => {
                    self.compare(binary.right(), binary.op().swap()?, binary.left(), wanted)
                }
                _ => self.compare(binary.left(), *binary.op(), binary.right(), wanted),
            };
        }
        if let Some(not) = expr.downcast_ref::<NotExpr>() {
            return self.try_convert(not.arg(), !wanted);
        }
        if let Some(is_null) = expr.downcast_ref::<IsNullExpr>() {
            return leaf(is_null.arg(), Test::IsNull);
        }
        if let Some(is_not_null) = expr.downcast_ref::<IsNotNullExpr>() {
            return leaf(is_not_null.arg(), Test::NotNull);
        }
        if let Some(list) = expr.downcast_ref::<InListExpr>() {
            return self.in_list(list, wanted != list.negated());
        }
        if let Some(like) = expr.downcast_ref::<LikeExpr>().filter(|like| !like.case_insensitive()) {
            return self.like(like.expr(), literal(like.pattern())?.try_as_str()??, wanted != like.negated());
        }
        if let Some(dynamic) = expr.downcast_ref::<DynamicFilterPhysicalExpr>() {
            return self.try_convert(&dynamic.current().ok()?, wanted);
        }
        if let Some(case) = expr.downcast_ref::<CaseExpr>() {
            // A partitioned join sends its keys as one branch for each partition.
            let branches = case.when_then_expr().iter().map(|(_, then)| then).chain(case.else_expr());
            return Some(Predicate::all([
                Predicate::Opaque,
                Predicate::any(branches.map(|branch| self.convert(branch, wanted))),
            ]));
        }
        if let Some(value) = literal(expr) {
            return Some(if *value == ScalarValue::Boolean(Some(wanted)) { Predicate::True } else { Predicate::False });
        }
        match expr.downcast_ref::<ScalarFunctionExpr>().map(|function| (function.name(), function.args())) {
            Some(("isnan", [argument])) if self.term(argument)?.column.ty.is_floating() => {
                leaf(argument, Test::equal_to(Value::Float(f64::NAN)))
            }
            Some((INTERSECTS, [a, b])) if wanted => self.intersects(a, b).or_else(|| self.intersects(b, a)),
            _ => self
                .term(expr)
                .filter(|term| term.column.ty == Primitive::Boolean)?
                .test(Test::equal_to(Value::Int(wanted.into()))),
        }
    }

    fn compare(&self, left: &Expr, op: Operator, right: &Expr, wanted: bool) -> Option<Predicate> {
        let (term, constant) = (self.term(left)?, literal(right)?);
        if let Operator::IsDistinctFrom | Operator::IsNotDistinctFrom = op {
            let wants_same = wanted == (op == Operator::IsNotDistinctFrom);
            return match (constant.is_null(), wants_same) {
                (true, _) => term.test(if wants_same { Test::IsNull } else { Test::NotNull }),
                (false, true) => term.test(Test::equal_to(term.value(constant)?)),
                (false, false) => Some(Predicate::any([
                    term.test(Test::IsNull)?,
                    term.test(Test::NotIn(vec![term.value(constant)?]))?,
                ])),
            };
        }
        let value = term.value(constant)?;
        let test = match op {
            Operator::Eq => Test::equal_to(value),
            Operator::NotEq => Test::NotIn(vec![value]),
            Operator::Lt => Test::Lt(value),
            Operator::LtEq => Test::LtEq(value),
            Operator::Gt => Test::Gt(value),
            Operator::GtEq => Test::GtEq(value),
            _ => return None,
        };
        term.test(if wanted { test } else { test.negated() })
    }

    fn in_list(&self, list: &InListExpr, wants_member: bool) -> Option<Predicate> {
        let constants: Vec<_> = list.list().iter().map(literal).collect::<Option<_>>()?;
        if !wants_member && constants.iter().any(|constant| constant.is_null()) {
            return Some(Predicate::False);
        }
        let term = self.term(list.expr())?;
        let values: Vec<_> = constants
            .iter()
            .filter(|constant| !constant.is_null())
            .map(|constant| term.value(constant))
            .collect::<Option<_>>()?;
        // A list tells -0 from 0 by its bits, where a comparison doesn't.
        if values.iter().any(|value| value.sql_cmp(&Value::Float(0.0)).is_eq()) {
            return None;
        }
        let test = Test::one_of(values);
        term.test(if wants_member { test } else { test.negated() })
    }

    fn like(&self, text: &Expr, pattern: &str, wants_match: bool) -> Option<Predicate> {
        let term = self.term(text).filter(|term| term.column.ty == Primitive::String)?;
        let (prefix, rest) = pattern.split_at(pattern.find(['%', '_', '\\']).unwrap_or(pattern.len()));
        let starts_with = Test::StartsWith(prefix.into());
        match (rest, wants_match) {
            ("%", true) => term.test(starts_with),
            ("%", false) => term.test(starts_with.negated()),
            (_, true) => Some(Predicate::all([term.test(starts_with)?, Predicate::Opaque])),
            (_, false) => None,
        }
    }

    /// The boxes round two geometries overlap if they do.
    fn intersects(&self, column: &Expr, constant: &Expr) -> Option<Predicate> {
        let is_planar =
            |field: &&Field| matches!(&field.ty, Type::Primitive(Primitive::Geo(ty)) if ty.algorithm.is_none());
        let (id, mut bounds) = (self.field(column).filter(is_planar)?.id, Bounds::default());
        bounds.add(&geo::unwrap(&GeoType::default().convert(&literal(constant)?.to_array().ok()?).ok()?).ok()?).ok()?;
        let [least, greatest] = bounds.corners()?;
        let overlap = |axis: usize| {
            let tests = [Test::GtEq(Value::Float(least[axis])), Test::LtEq(Value::Float(greatest[axis]))];
            tests.map(|test| Predicate::Leaf(Column { id, ty: Primitive::Coordinate(axis) }, test))
        };
        Some(Predicate::all([0, 1].into_iter().flat_map(overlap).chain([Predicate::Opaque])))
    }

    fn transformed(&self, expr: &Expr) -> Option<Term> {
        let is_widening = |cast: &&CastExpr| *cast.cast_type() == DataType::Int64;
        let cast = expr.downcast_ref::<CastExpr>().filter(is_widening);
        let function = cast.map_or(expr, CastExpr::expr).downcast_ref::<ScalarFunctionExpr>();
        let function = function.filter(|function| cast.is_none() || *function.return_type() == DataType::Int32)?;
        let (source, number) = match function.args() {
            [source] => (source, None),
            [number, source] => (source, Some(literal(number)?.cast_to(&DataType::Int64).ok()?.try_into().ok()?)),
            _ => return None,
        };
        let transform = Transform::named(function.name().strip_prefix(TRANSFORM_PREFIX)?, number).ok()?;
        let field = self.field(source)?;
        // The function sees a UUID's text, and the partitioning its bytes.
        let ty = field.ty.as_primitive().filter(|ty| **ty != Primitive::Uuid)?.clone();
        Some(Term { column: Column { id: field.id, ty }, cast: Cast::Transform(transform) })
    }

    fn term(&self, expr: &Expr) -> Option<Term> {
        let expr = unwrapped(expr);
        if let Some([inner]) = expr
            .downcast_ref::<ScalarFunctionExpr>()
            .filter(|call| call.name() == POSITIVE_ZERO)
            .map(ScalarFunctionExpr::args)
        {
            return self.term(inner);
        }
        if let Some(term) = self.transformed(expr) {
            return Some(term);
        }
        let cast = expr.downcast_ref::<CastExpr>();
        let field = self.field(cast.map_or(expr, CastExpr::expr))?;
        let column = Column { id: field.id, ty: field.ty.as_primitive()?.clone() };
        let cast = match cast {
            Some(cast) => self.order_keeping_cast(&column.ty, cast.cast_type())?,
            None => Cast::None,
        };
        Some(Term { column, cast })
    }

    fn field(&self, expr: &Expr) -> Option<&Field> {
        if let Some(column) = expr.downcast_ref::<physical::Column>() {
            // No statistics describe a metadata column. A file stores NULL for the lineage that a row inherits.
            let is_stored = |field: &&Field| MetadataColumn::from_id(field.id).is_none();
            return self.fields.iter().find(|field| field.name == column.name()).filter(is_stored);
        }
        let function = expr.downcast_ref::<ScalarFunctionExpr>().filter(|function| function.name() == "get_field")?;
        let (parent, names) = function.args().split_first()?;
        names.iter().try_fold(self.field(parent)?, |parent, name| {
            let (Type::Struct(fields), name) = (&parent.ty, literal(name)?.try_as_str()??) else { return None };
            fields.iter().find(|field| field.name == name)
        })
    }

    fn order_keeping_cast(&self, from: &Primitive, to: &DataType) -> Option<Cast> {
        let units_per_micro = |nanos: bool| if nanos { 1000 } else { 1 };
        Some(match (from, to) {
            (Primitive::Int, DataType::Int64) | (Primitive::Float, DataType::Float64) => Cast::None,
            (Primitive::String, DataType::Utf8 | DataType::LargeUtf8) => Cast::None,
            (Primitive::Int | Primitive::Long, DataType::Decimal128(_, to)) => {
                Cast::Scale(10_i128.checked_pow((*to).try_into().ok()?)?)
            }
            (Primitive::Decimal { scale, .. }, DataType::Decimal128(_, to)) => {
                Cast::Scale(10_i128.checked_pow(u32::try_from(*to).ok()?.checked_sub((*scale).into())?)?)
            }
            (Primitive::Date, DataType::Timestamp(unit @ (TimeUnit::Microsecond | TimeUnit::Nanosecond), zone))
                if zone.as_deref().is_none_or(|zone| zone == UTC) =>
            {
                Cast::Scale(MICROS_PER_DAY * units_per_micro(*unit == TimeUnit::Nanosecond))
            }
            (
                Primitive::Timestamp { nanos: false, zoned },
                DataType::Timestamp(unit @ (TimeUnit::Microsecond | TimeUnit::Nanosecond), zone),
            ) if *zoned || zone.as_deref().is_none_or(|zone| zone == UTC) => {
                Cast::Scale(units_per_micro(*unit == TimeUnit::Nanosecond))
            }
            (Primitive::Timestamp { nanos, zoned }, DataType::Date32) => {
                Cast::ToDate(units_per_micro(*nanos), if *zoned { self.zone } else { UTC }.parse().ok()?)
            }
            _ => return None,
        })
    }
}

pub(super) fn unwrapped(mut expr: &Expr) -> &Expr {
    while let Some([inner]) =
        expr.downcast_ref::<ScalarFunctionExpr>().filter(|call| call.name() == AS_WRITTEN).map(ScalarFunctionExpr::args)
    {
        expr = inner;
    }
    expr
}

fn literal(expr: &Expr) -> Option<&ScalarValue> {
    expr.downcast_ref::<Literal>().map(Literal::value)
}

impl Term {
    fn value(&self, constant: &ScalarValue) -> Option<Value> {
        match Value::from_scalar(constant)? {
            // Queries compare a UUID's text, which sorts like its bytes only in canonical form.
            Value::Bytes(text) if self.column.ty == Primitive::Uuid => uuid::Uuid::try_parse_ascii(&text)
                .ok()
                .filter(|uuid| uuid.to_string().as_bytes() == &*text)
                .map(Value::bytes),
            // Arrow sorts a NaN with the sign bit below every number.
            Value::Float(value) if value.is_nan() && value.is_sign_negative() => None,
            value => Some(value),
        }
    }

    /// Restates a test of the cast value as one of the column.
    fn test(&self, test: Test) -> Option<Predicate> {
        let leaf = |test: Test| Some(Predicate::Leaf(self.column.clone(), test));
        let from = |value: &Value, offset: i128| match value {
            Value::Int(value) => self.first_at_least(value.checked_add(offset)?).map(Value::Int),
            _ => None,
        };
        match &test {
            _ if matches!(self.cast, Cast::None | Cast::Scale(1)) => leaf(test),
            Test::IsNull | Test::NotNull => leaf(test),
            _ if let Cast::Transform(transform @ (Transform::Bucket(_) | Transform::Truncate(_))) = &self.cast => {
                leaf(Test::Transformed(transform.clone(), Box::new(test)))
            }
            Test::Lt(value) => leaf(Test::Lt(from(value, 0)?)),
            Test::LtEq(value) => leaf(Test::Lt(from(value, 1)?)),
            Test::Gt(value) => leaf(Test::GtEq(from(value, 1)?)),
            Test::GtEq(value) => leaf(Test::GtEq(from(value, 0)?)),
            Test::In(values) => {
                let within = |value| {
                    Some(Predicate::all([leaf(Test::GtEq(from(value, 0)?))?, leaf(Test::Lt(from(value, 1)?))?]))
                };
                Some(Predicate::any(values.iter().map(within).collect::<Option<Vec<_>>>()?))
            }
            Test::NotIn(values) => {
                let outside = |value| {
                    Some(Predicate::any([leaf(Test::Lt(from(value, 0)?))?, leaf(Test::GtEq(from(value, 1)?))?]))
                };
                Some(Predicate::all(values.iter().map(outside).collect::<Option<Vec<_>>>()?))
            }
            Test::StartsWith(_) | Test::NotStartsWith(_) | Test::Transformed(..) => None,
        }
    }

    /// The least column value whose cast is at least `value`.
    fn first_at_least(&self, value: i128) -> Option<i128> {
        match &self.cast {
            Cast::None => Some(value),
            Cast::Transform(transform) => transform.start_of(value, &self.column.ty),
            Cast::Scale(factor) => Some(value.checked_add(factor - 1)?.div_euclid(*factor)),
            Cast::ToDate(units_per_micro, zone) => {
                let midnight = NaiveDate::from_epoch_days(value.try_into().ok()?)?.and_time(NaiveTime::MIN);
                // Where clocks change around midnight, a date is not one range of instants.
                let start = zone.from_local_datetime(&midnight).single()?;
                Some(i128::from(start.timestamp_micros()) * units_per_micro)
            }
        }
    }
}
