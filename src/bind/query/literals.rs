//! Literals, types and casts. DataFusion reads those that have no name in them, with the dialect's types.

use datafusion::arrow::datatypes::{DataType, FieldRef, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Cast, Expr, TryCast, cast, lit};
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use datafusion::sql::sqlparser::ast::{self, CastKind, TypedString, Value};

use super::{Binder, refuse};
use crate::error::{Error, Result};
use crate::functions::scaled_interval;
use crate::syntax::parser::VARIANT_PATH;

pub(super) fn is_literal(interval: &ast::Interval) -> bool {
    match &*interval.value {
        _ if interval.leading_field.is_none() => true,
        // MySQL's `INTERVAL '1' + '2' MONTH`.
        ast::Expr::BinaryOp { right, .. } => {
            matches!(&**right, ast::Expr::Value(last) if matches!(last.value, Value::SingleQuotedString(_)))
        }
        ast::Expr::UnaryOp { expr, .. } => matches!(**expr, ast::Expr::Value(_)),
        ast::Expr::Value(value) => !matches!(value.value, Value::Placeholder(_) | Value::Null),
        _ => false,
    }
}

impl Binder<'_> {
    pub(super) fn closed(&self, expr: ast::Expr) -> Result<Expr> {
        Ok(SqlToRel::new(&self.tables.context).sql_to_expr(expr, &DFSchema::empty(), &mut PlannerContext::new())?)
    }

    pub(super) fn literal(&mut self, value: &Value) -> Result<Expr> {
        if matches!(value, Value::Placeholder(_)) {
            self.tables.identities.note_parameter();
        }
        match value {
            // Only a number without an exponent is an exact decimal.
            Value::Number(digits, _) if digits.contains(['e', 'E']) => {
                digits.parse::<f64>().map(lit).map_err(|_| Error::syntax(format!("{digits} is not a number")))
            }
            Value::Number(digits, _) if let Ok(number) = digits.parse::<i64>() => Ok(lit(number)),
            Value::SingleQuotedString(text) => Ok(lit(text)),
            other => self.closed(ast::Expr::value(other.clone())),
        }
    }

    pub(super) fn typed_string(&self, literal: &TypedString) -> Result<Expr> {
        let mut literal = literal.clone();
        // A literal keeps its nanoseconds, or it would equal another time.
        if let ast::DataType::Timestamp(digits @ None, _) | ast::DataType::TimestampNtz(digits @ None) =
            &mut literal.data_type
        {
            let text = literal.value.to_string();
            let fraction =
                text.split_once('.').into_iter().flat_map(|(_, rest)| rest.bytes().take_while(u8::is_ascii_digit));
            *digits = fraction.skip(6).any(|digit| digit != b'0').then_some(9);
        }
        self.closed(ast::Expr::TypedString(literal))
    }

    /// In `INTERVAL n DAY`, the count can be any expression.
    pub(super) fn interval(&mut self, interval: &ast::Interval) -> Result<Expr> {
        if is_literal(interval) {
            return self.closed(ast::Expr::Interval(interval.clone()));
        }
        let one = Box::new(ast::Expr::value(Value::SingleQuotedString("1".to_owned())));
        let unit = self.closed(ast::Expr::Interval(ast::Interval { value: one, ..interval.clone() }))?;
        Ok(scaled_interval(unit, self.expr(&interval.value)?, false))
    }

    fn field_of_type(&self, data_type: &ast::DataType) -> Result<FieldRef> {
        let (kind, expr) = (CastKind::TryCast, Box::new(ast::Expr::value(Value::Null)));
        match self.closed(ast::Expr::Cast { kind, expr, data_type: data_type.clone(), array: false, format: None })? {
            Expr::TryCast(cast) => Ok(cast.field),
            _ => Err(Error::internal(format!("the type {data_type} gave no cast"))),
        }
    }

    pub(super) fn cast(&mut self, whole: &ast::Expr) -> Result<Expr> {
        let ast::Expr::Cast { kind, expr, data_type, array, format } = whole else {
            return Err(Error::internal("this is no cast"));
        };
        refuse([(*array, "CAST to a type with ARRAY after it"), (format.is_some(), "CAST with FORMAT")])?;
        let mut value = self.expr(expr)?;
        // The parser has made a cast of `v:a.b`.
        if let ast::DataType::Custom(name, path) = data_type
            && name.0.first().and_then(|part| part.as_ident()).is_some_and(|name| name.value == VARIANT_PATH)
        {
            return self.call("variant_get", vec![value, lit(path.concat())]);
        }
        let field = self.field_of_type(data_type)?;
        if matches!(kind, CastKind::TryCast | CastKind::SafeCast) {
            return Ok(Expr::TryCast(TryCast::new_from_field(Box::new(value), field)));
        }
        // DataFusion counts such a number in seconds.
        if let DataType::Timestamp(TimeUnit::Nanosecond, zone) = field.data_type()
            && self.type_of(&value)? == DataType::Int64
        {
            value = cast(value, DataType::Timestamp(TimeUnit::Second, zone.clone()));
        }
        Ok(Expr::Cast(Cast::new_from_field(Box::new(value), field)))
    }
}
