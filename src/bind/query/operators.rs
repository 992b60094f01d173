//! Operators, LIKE, and comparisons with the elements of a list.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::planner::RawBinaryExpr;
use datafusion::logical_expr::type_coercion::{is_interval, is_signed_numeric, is_timestamp};
use datafusion::logical_expr::{Expr, Like, Operator, binary_expr, lit, not, when};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, UnaryOperator, Value};

use super::{Binder, distinct};
use crate::bind::plans::columns_read;
use crate::error::{Error, ErrorClass, Result};
use crate::functions::SIMILAR_TO_REGEX;
use crate::table::Type;
use crate::upstream::count_parts;

const MAX_PARTS: usize = 256;

pub(super) fn operator(op: &BinaryOperator) -> Result<Operator> {
    use BinaryOperator as Sql;
    Ok(match op {
        Sql::Eq => Operator::Eq,
        Sql::NotEq => Operator::NotEq,
        Sql::Lt => Operator::Lt,
        Sql::LtEq => Operator::LtEq,
        Sql::Gt => Operator::Gt,
        Sql::GtEq => Operator::GtEq,
        Sql::Spaceship => Operator::IsNotDistinctFrom,
        Sql::And => Operator::And,
        Sql::Or => Operator::Or,
        Sql::Plus => Operator::Plus,
        Sql::Minus => Operator::Minus,
        Sql::Multiply => Operator::Multiply,
        Sql::Divide => Operator::Divide,
        Sql::Modulo => Operator::Modulo,
        Sql::DuckIntegerDivide | Sql::MyIntegerDivide => Operator::IntegerDivide,
        Sql::StringConcat => Operator::StringConcat,
        Sql::BitwiseAnd => Operator::BitwiseAnd,
        Sql::BitwiseOr => Operator::BitwiseOr,
        Sql::Xor | Sql::BitwiseXor | Sql::PGBitwiseXor => Operator::BitwiseXor,
        Sql::PGBitwiseShiftLeft => Operator::BitwiseShiftLeft,
        Sql::PGBitwiseShiftRight => Operator::BitwiseShiftRight,
        Sql::PGRegexMatch => Operator::RegexMatch,
        Sql::PGRegexIMatch => Operator::RegexIMatch,
        Sql::PGRegexNotMatch => Operator::RegexNotMatch,
        Sql::PGRegexNotIMatch => Operator::RegexNotIMatch,
        Sql::PGLikeMatch => Operator::LikeMatch,
        Sql::PGILikeMatch => Operator::ILikeMatch,
        Sql::PGNotLikeMatch => Operator::NotLikeMatch,
        Sql::PGNotILikeMatch => Operator::NotILikeMatch,
        Sql::AtArrow => Operator::AtArrow,
        Sql::ArrowAt => Operator::ArrowAt,
        other => return Err(Error::unsupported(format!("the operator {other} is not supported"))),
    })
}

impl Binder<'_> {
    pub(super) fn operation(&self, left: Expr, op: &BinaryOperator, right: Expr) -> Result<Expr> {
        let schema = self.schema_of(&distinct([&left, &right].into_iter().flat_map(columns_read)))?;
        let raw = RawBinaryExpr { op: op.clone(), left, right };
        match self.offer(raw, |planner, raw| planner.plan_binary_op(raw, &schema))? {
            Ok(planned) => self.settled(planned),
            Err(RawBinaryExpr { op: BinaryOperator::PGExp, left, right }) => self.call("power", vec![left, right]),
            Err(RawBinaryExpr { op, left, right }) => match binary_expr(left, operator(&op)?, right) {
                // Of the operators, only this one's type depends on which operand gives way.
                difference if op == BinaryOperator::Minus => self.settled(difference),
                other => Ok(other),
            },
        }
    }

    pub(super) fn unary(&mut self, op: UnaryOperator, operand: &ast::Expr, whole: &ast::Expr) -> Result<Expr> {
        // The lowest BIGINT has no positive counterpart, so the sign is a part of the literal.
        let is_exact = |value: &Value| matches!(value, Value::Number(digits, _) if !digits.contains(['e', 'E']));
        match (op, operand) {
            (UnaryOperator::Minus, ast::Expr::Value(number)) if is_exact(&number.value) => {
                return self.closed(whole.clone());
            }
            (UnaryOperator::Minus, ast::Expr::Interval(span)) if super::literals::is_literal(span) => {
                return self.closed(whole.clone());
            }
            _ => {}
        }
        let value = self.expr(operand)?;
        let ty = self.type_of(&value)?;
        let is_quantity = is_interval(&ty) || is_timestamp(&ty) || matches!(ty, DataType::Duration(_) | DataType::Null);
        match op {
            UnaryOperator::Not if matches!(ty, DataType::Boolean | DataType::Null | DataType::Dictionary(..)) => {
                Ok(Expr::Not(Box::new(value)))
            }
            UnaryOperator::Plus if ty.is_numeric() || is_quantity => Ok(value),
            UnaryOperator::Minus if is_signed_numeric(&ty) || is_quantity => Ok(Expr::Negative(Box::new(value))),
            UnaryOperator::Not | UnaryOperator::Plus | UnaryOperator::Minus => Err(Error::of(
                ErrorClass::InvalidStatement,
                format!("{op} cannot take a value of type {}", Type::describe(&ty)),
            )),
            other => Err(Error::unsupported(format!("the operator {other} is not supported"))),
        }
    }

    pub(super) fn like(&mut self, whole: &ast::Expr) -> Result<Expr> {
        let (negated, expr, pattern, escape_char) = match whole {
            ast::Expr::Like { any: true, .. } | ast::Expr::ILike { any: true, .. } => {
                return Err(Error::unsupported("LIKE ANY is not supported"));
            }
            ast::Expr::Like { negated, expr, pattern, escape_char, .. }
            | ast::Expr::ILike { negated, expr, pattern, escape_char, .. }
            | ast::Expr::SimilarTo { negated, expr, pattern, escape_char } => (negated, expr, pattern, escape_char),
            _ => return Err(Error::internal("this is no test of a pattern")),
        };
        let escape = match escape_char.as_ref().map(|escape| &escape.value) {
            None => None,
            Some(Value::SingleQuotedString(text)) if text.len() == 1 => text.chars().next(),
            Some(other) => {
                return Err(Error::of(
                    ErrorClass::InvalidStatement,
                    format!("ESCAPE takes one character, not {other}"),
                ));
            }
        };
        let (text, pattern) = (Box::new(self.expr(expr)?), Box::new(self.expr(pattern)?));
        if matches!(whole, ast::Expr::SimilarTo { .. }) {
            let pattern = self.call(SIMILAR_TO_REGEX, vec![*pattern, lit(escape.unwrap_or('\\').to_string())])?;
            return Ok(binary_expr(
                *text,
                if *negated { Operator::RegexNotMatch } else { Operator::RegexMatch },
                pattern,
            ));
        }
        Ok(Expr::Like(Like::new(*negated, text, pattern, escape, matches!(whole, ast::Expr::ILike { .. }))))
    }

    /// `value op ANY (list)`. It is NULL if no element fits and a comparison with one of them is NULL.
    pub(super) fn any_element(&self, value: Expr, op: Operator, list: Expr) -> Result<Expr> {
        // Each is copied several times, so comparisons within comparisons multiply.
        if [&value, &list]
            .into_iter()
            .any(|operand| count_parts(operand, MAX_PARTS, |part| matches!(part, Expr::Case(_))) == MAX_PARTS)
        {
            return Err(Error::of(
                ErrorClass::LimitExceeded,
                "comparisons with ANY or ALL of a list are nested too deeply",
            ));
        }
        let of_list = |name| self.call(name, vec![list.clone()]);
        let fits = match op {
            Operator::Eq => self.call("array_has", vec![list.clone(), value.clone()])?,
            Operator::NotEq => {
                value.clone().not_eq(of_list("array_min")?).or(value.clone().not_eq(of_list("array_max")?))
            }
            Operator::Gt | Operator::GtEq => binary_expr(value.clone(), op, of_list("array_min")?),
            _ => binary_expr(value.clone(), op, of_list("array_max")?),
        };
        let has_null =
            self.call("array_position", vec![list.clone(), lit(ScalarValue::Null), lit(1_i64)])?.is_not_null();
        let is_empty = of_list("cardinality")?.eq(lit(0_u64));
        let unknown = || lit(ScalarValue::Boolean(None));
        Ok(when(list.clone().is_null(), unknown())
            .when(is_empty, lit(false))
            .when(fits, lit(true))
            .when(not(value.is_null().or(has_null)), lit(false))
            .otherwise(unknown())?)
    }
}
