//! Operators, predicates, literals and casts.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::{InSubquery, Placeholder};
use datafusion::logical_expr::{Expr, not};
use datafusion::sql::sqlparser::ast::{self, AccessExpr, BinaryOperator, CastKind, Ident, Query, UnaryOperator, Value};

use crate::bind::plans;
use crate::bind::query::select::unbracketed;
use crate::bind::query::{Binder, Order};
use crate::error::{Error, ErrorClass, Result, excerpt};
use crate::functions::spark::{self, Typed};

impl Binder<'_> {
    pub(in crate::bind::query) fn spark_expr(&mut self, expr: &ast::Expr) -> Result<Typed> {
        use ast::Expr as Sql;
        match expr {
            Sql::BinaryOp { .. } => self.spark_chain(expr),
            Sql::Nested(inner) => self.spark_expr(inner),
            Sql::Identifier(name) => self.spark_name(std::slice::from_ref(name)),
            Sql::CompoundIdentifier(parts) => self.spark_name(parts),
            Sql::Value(value) => self.spark_literal(&value.value).map_err(|error| error.at(value.span)),
            Sql::Function(call) => self.spark_function(call),
            Sql::Cast { kind, expr, data_type, .. } => {
                let value = self.spark_expr(expr)?;
                let mut value = self.spark()?.cast_as(value, &data_type.to_string(), *kind == CastKind::TryCast)?;
                // Beside a decimal, a literal has only its own digits, and a cast has all those of its type.
                if value.ty.is_integer() && value.expr.as_literal().is_some() {
                    value.expr = datafusion::logical_expr::cast(value.expr, value.ty.clone());
                }
                Ok(value)
            }
            other => self.spark_predicate(other),
        }
    }

    fn of_operands<'e>(&mut self, name: &str, operands: impl IntoIterator<Item = &'e ast::Expr>) -> Result<Typed> {
        let operands = operands.into_iter().map(|operand| self.spark_expr(operand)).collect::<Result<Vec<_>>>()?;
        self.apply(name, operands)
    }

    fn truth_test(&mut self, operand: &ast::Expr, test: fn(Expr) -> Expr) -> Result<Typed> {
        Ok(Typed::condition(test(self.of_operands("as condition", [operand])?.expr)))
    }

    fn spark_predicate(&mut self, expr: &ast::Expr) -> Result<Typed> {
        use ast::Expr as Sql;
        match expr {
            Sql::IsNull(value) => self.of_operands("isnull", [&**value]),
            Sql::IsNotNull(value) => self.of_operands("isnotnull", [&**value]),
            Sql::IsTrue(value) => self.truth_test(value, Expr::is_true),
            Sql::IsNotTrue(value) => self.truth_test(value, Expr::is_not_true),
            Sql::IsFalse(value) => self.truth_test(value, Expr::is_false),
            Sql::IsNotFalse(value) => self.truth_test(value, Expr::is_not_false),
            Sql::IsUnknown(value) => self.truth_test(value, Expr::is_null),
            Sql::IsNotUnknown(value) => self.truth_test(value, Expr::is_not_null),
            Sql::IsNotDistinctFrom(left, right) => self.of_operands("<=>", [&**left, right]),
            Sql::IsDistinctFrom(left, right) => {
                Ok(Typed::condition(not(self.of_operands("<=>", [&**left, right])?.expr)))
            }
            Sql::Between { expr, negated: false, low, high } => self.of_operands("between", [&**expr, low, high]),
            Sql::InList { expr, list, negated: false } => {
                let all = self.members([&**expr].into_iter().chain(list))?;
                self.apply("in", all.into_iter().map(|(_, value)| value).collect::<Vec<_>>())
            }
            Sql::InSubquery { expr, subquery, negated } => self.spark_in_subquery(expr, subquery, *negated),
            Sql::Exists { subquery, negated } => self.exists(subquery, *negated).map(Typed::condition),
            Sql::Subquery(query) => self.scalar_subquery(query).and_then(|value| self.with_type(value)),
            Sql::UnaryOp { op: UnaryOperator::Not, expr: inner }
                if let Sql::InSubquery { expr, subquery, negated } = unbracketed(inner) =>
            {
                self.spark_in_subquery(expr, subquery, !negated)
            }
            Sql::UnaryOp { op, expr: operand } => {
                let name = match op {
                    UnaryOperator::Not => "not",
                    UnaryOperator::Minus => "negative",
                    UnaryOperator::Plus => "positive",
                    _ => "~",
                };
                self.of_operands(name, [&**operand])
            }
            Sql::Case { operand, conditions, else_result, .. } => {
                let operand = operand.as_ref().map(|operand| self.spark_expr(operand)).transpose()?;
                let mut parts = Vec::new();
                for branch in conditions {
                    parts.extend([self.spark_expr(&branch.condition)?, self.spark_expr(&branch.result)?]);
                }
                parts.extend(else_result.as_ref().map(|other| self.spark_expr(other)).transpose()?);
                match operand {
                    Some(operand) => self.apply("case of", [vec![operand], parts].concat()),
                    None => self.apply("case when", parts),
                }
            }
            other => self.spark_constructor(other),
        }
    }

    fn spark_constructor(&mut self, expr: &ast::Expr) -> Result<Typed> {
        match expr {
            ast::Expr::TypedString(literal) => {
                let text = literal.value.value.clone().into_string().unwrap_or_default();
                spark::typed_literal(&self.spark()?, &literal.data_type.to_string(), &text)
            }
            ast::Expr::Interval(ast::Interval { value, leading_field, .. })
                if let ast::Expr::Value(text) = &**value =>
            {
                let units = leading_field.as_ref().map(ToString::to_string).unwrap_or_default();
                spark::interval(&self.spark()?, &text.value.clone().into_string().unwrap_or_default(), &units)
            }
            ast::Expr::Tuple(members) => {
                self.members(members).and_then(|members| self.struct_of(members, "named_struct"))
            }
            // A member of a row of VALUES.
            ast::Expr::Named { expr, .. } => self.spark_expr(expr),
            ast::Expr::CompoundFieldAccess { root, access_chain } => {
                let root = self.spark_expr(root)?;
                access_chain.iter().try_fold(root, |value, access| match access {
                    AccessExpr::Dot(ast::Expr::Identifier(name)) => self.spark_member(value, name),
                    AccessExpr::Subscript(ast::Subscript::Index { index }) => match self.spark_expr(index)? {
                        ref key
                            if let Some(name) = key.expr.as_literal().and_then(|key| key.try_as_str()?)
                                && spark::has_fields(&value.ty) =>
                        {
                            self.spark_member(value, &Ident::new(name))
                        }
                        key => self.apply("value at", [value, key]),
                    },
                    other => Err(Error::unsupported(format!("{other} is not supported"))),
                })
            }
            ast::Expr::Lambda(_) => Err(Error::of(ErrorClass::InvalidStatement, "this function takes no lambda")),
            other => Err(Error::of(
                ErrorClass::InvalidStatement,
                format!("{} cannot stand here", excerpt(&other.to_string())),
            )),
        }
    }

    fn spark_literal(&mut self, value: &Value) -> Result<Typed> {
        match value {
            Value::Number(digits, _) => spark::number(digits),
            Value::SingleQuotedString(text) => Ok(Typed::text(text)),
            Value::Boolean(truth) => Ok(Typed::literal(*truth)),
            Value::Null => Ok(Typed::scalar(ScalarValue::Null)),
            Value::HexStringLiteral(digits) => spark::typed_literal(&self.spark()?, "X", digits),
            Value::Placeholder(name) if let Some(given) = self.tables.objects.variable(&Ident::new(name)) => {
                Ok(given.value.clone())
            }
            Value::Placeholder(name) => {
                self.tables.identities.note_parameter();
                Ok(Typed::new(Expr::Placeholder(Placeholder::new_with_field(name.clone(), None)), DataType::Null))
            }
            other => Err(Error::unsupported(format!("the literal {other} is not supported"))),
        }
    }

    /// A run of AND, OR or `||` stays shallow, however long it is.
    fn spark_chain(&mut self, mut first: &ast::Expr) -> Result<Typed> {
        let mut links = Vec::new();
        while let ast::Expr::BinaryOp { left, op, right } = first {
            links.push((op, &**right));
            first = left;
        }
        links.reverse();
        let mut value = self.spark_expr(first)?;
        for run in links.chunk_by(|(one, _), (next, _)| one == next) {
            let (op, mut operands) = (run[0].0, vec![value]);
            for (_, right) in run {
                operands.push(self.spark_expr(right)?);
            }
            let name = op.to_string().to_lowercase().replace("||", "concat").replace('|', "bitwise or");
            value = match op {
                _ if name == "concat" => self.apply(&name, operands)?,
                BinaryOperator::And | BinaryOperator::Or => self.balanced(&name, operands)?,
                _ => {
                    let left = operands.remove(0);
                    operands.into_iter().try_fold(left, |left, right| self.apply(&name, [left, right]))?
                }
            };
        }
        Ok(value)
    }

    pub(super) fn balanced(&self, name: &str, mut operands: Vec<Typed>) -> Result<Typed> {
        if operands.len() < 2 {
            return operands.pop().ok_or_else(|| Error::internal("an operator has no operand"));
        }
        let right = operands.split_off(operands.len().div_ceil(2));
        self.apply(name, [self.balanced(name, operands)?, self.balanced(name, right)?])
    }

    /// Each operand and its column of the subquery are cast to their common type.
    fn spark_in_subquery(&mut self, operand: &ast::Expr, query: &Query, negated: bool) -> Result<Typed> {
        let rows = self.query(query, Order::Unseen)?;
        self.check_is_not_recursive(&rows.plan, "in a subquery outside FROM")?;
        let operands = match unbracketed(operand) {
            ast::Expr::Tuple(members) => self.members(members)?.into_iter().map(|(_, value)| value).collect(),
            single => vec![self.spark_expr(single)?],
        };
        if operands.len() != rows.columns.len() {
            let cause = format!("a subquery has {} columns where {} are needed", rows.columns.len(), operands.len());
            return Err(Error::of(ErrorClass::InvalidStatement, cause));
        }
        let (mut left, mut right) = (Vec::new(), Vec::new());
        for (operand, own) in operands.into_iter().zip(&rows.columns) {
            let [operand, column] =
                self.spark()?.comparable([operand, self.with_type(plans::value_of(&own.column))?])?;
            left.push(operand.expr);
            right.push(column.expr);
        }
        let rows = self.with_values(rows, right)?;
        let operand = if left.len() == 1 { left.remove(0) } else { datafusion::functions::core::r#struct().call(left) };
        let test = Expr::InSubquery(InSubquery::new(Box::new(operand), plans::subquery(rows.plan), negated));
        // Spark gives false where the standard gives NULL, which shows once the test is a value.
        Ok(Typed::condition(if self.frame()?.is_past_where { test.is_true() } else { test }))
    }
}
