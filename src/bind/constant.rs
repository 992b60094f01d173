//! Evaluates the expressions that a statement gives as settings, not as rows.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, Volatility};
use datafusion::sql::sqlparser::ast;

use crate::bind::context::Context;
use crate::bind::mentions::Mentions;
use crate::bind::planner::Planner;
use crate::dml::assign;
use crate::error::{Context as _, Error, Result};
use crate::functions::spark::{self, Typed};
use crate::syntax::dialect::Language;
use crate::syntax::parser::Reader;
use crate::syntax::statement::{Original, Planned, Statement};
use crate::table::arrays::holds;
use crate::table::{Field, Primitive, Type};

impl Planner<'_> {
    fn without_columns(&self, mut expr: ast::Expr) -> Result<Expr> {
        let mut mentions = Mentions::default();
        mentions.add(&mut expr);
        if !mentions.tables.is_empty() {
            return Err(Error::unsupported(
                "a subquery cannot stand where a constant is needed; run it first, and give its value",
            ));
        }
        self.no_tables().row_expression(&[], &DFSchema::empty(), &expr)
    }

    /// Reads a text with the session's dialect and its variables.
    pub fn read<T>(&self, read: impl FnOnce(Reader) -> Result<T>) -> Result<T> {
        let text_of = |expr| {
            let value = self.evaluate(expr, None)?;
            value.try_as_str().flatten().map(str::to_owned).ok_or_else(|| Error::invalid("IDENTIFIER takes a string"))
        };
        let variables = Some(&self.environment.variables);
        read(Reader { variables, text_of: Some(&text_of), ..Reader::new(self.state.config_options()) })
    }

    pub fn tree_of(&self, original: &Original) -> Result<Statement> {
        match original {
            Original::Text(sql) => self.read(|reader| reader.statement(sql)),
            Original::Tree(tree) => Ok(Statement::clone(tree)),
        }
    }

    /// A query or a write that is to be planned once more.
    pub fn parse_again(&self, original: &Original) -> Result<Planned> {
        match self.tree_of(original)? {
            Statement::Plan(statement) => Ok(statement),
            _ => Err(Error::invalid("only a query or a write can be run again")),
        }
    }

    /// An expression without columns, as the literal that Spark's dialect would give it.
    pub fn spark_constant(&self, expr: ast::Expr) -> Result<Typed> {
        let value = Typed::of(self.without_columns(expr)?, &DFSchema::empty())?;
        spark::Context::new(self.state)?.folded(value)
    }

    /// In Spark's dialect, a value that goes into a column takes Spark's cast where that differs from ours. With
    /// `by_position`, so do the fields of a struct, whatever their names.
    pub fn for_column(&self, value: Expr, columns: &DFSchema, field: &Field, by_position: bool) -> Result<Expr> {
        use Primitive::*;
        let Some(Ok(own)) = self.language().is_spark().then(|| Typed::of(value.clone(), columns)) else {
            return Ok(value);
        };
        let takes_cast = match field.ty.as_primitive() {
            Some(String) => own.ty.is_floating() || own.ty.is_temporal(),
            Some(Decimal { .. }) => own.ty.is_floating() || own.ty.is_string(),
            Some(Boolean | Int | Long | Float | Double | Date | Timestamp { nanos: false, .. }) => own.ty.is_string(),
            Some(_) => false,
            None => by_position && holds(&own.ty, &spark::has_fields),
        };
        if !takes_cast {
            return Ok(value);
        }
        // Even with ANSI mode off, a value that does not fit its column is an error.
        let context = spark::Context::new(self.state)?.in_language(Language { is_legacy: false, ..self.language() });
        let like = Typed::new(Expr::default(), field.ty.to_arrow(self.zone()));
        Ok(context.cast_like(own, &like).context(|| format!("column {}", field.name))?.expr)
    }

    /// An expression without columns, folded to a literal if it can be.
    pub fn constant(&self, expr: ast::Expr) -> Result<Expr> {
        let folded = Context::new(self.state).fold(self.without_columns(expr)?)?;
        // A count or a version is a BIGINT in either dialect.
        Ok(match folded.as_literal() {
            Some(ScalarValue::Int32(Some(number))) if self.language().is_spark() => {
                datafusion::logical_expr::lit(i64::from(*number))
            }
            _ => folded,
        })
    }

    /// Its value, as `field` would store it if given.
    pub fn evaluate(&self, expr: ast::Expr, field: Option<&Field>) -> Result<ScalarValue> {
        let expr = self.constant(expr)?;
        self.value_of(match field {
            Some(field) => assign(expr, field, self.zone()),
            None => expr,
        })
    }

    pub(super) fn value_of(&self, expr: Expr) -> Result<ScalarValue> {
        let (no_columns, one_row) = (DFSchema::empty(), RecordBatchOptions::new().with_row_count(Some(1)));
        let row = RecordBatch::try_new_with_options(Arc::clone(no_columns.inner()), Vec::new(), &one_row)?;
        let value = self.state.create_physical_expr(expr, &no_columns)?.evaluate(&row)?;
        Ok(ScalarValue::try_from_array(&value.into_array(1)?, 0)?)
    }

    /// A default is stored as one value. `None` for NULL.
    pub fn default_for(&self, field: &Field, expr: ast::Expr) -> Result<Option<ScalarValue>> {
        let varies = |inner: &Expr| {
            Ok(matches!(inner, Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable))
        };
        if self.without_columns(expr.clone())?.exists(varies)? {
            let error = Error::unsupported(format!(
                "the default of column {} must be a constant, and {expr} varies",
                field.name
            ));
            return Err(error.about("DEFAULT"));
        }
        Ok(Some(self.evaluate(expr, Some(field))?).filter(|value| !value.is_null()))
    }

    /// Since 1970, of a time that is in the session's zone unless it has its own. A number is in
    /// seconds, as in Spark.
    pub fn milliseconds(&self, time: ScalarValue) -> Result<i64> {
        let field = Field::optional(0, "time", Primitive::Timestamp { nanos: false, zoned: true });
        let found = match time {
            ScalarValue::Int64(seconds) => seconds.and_then(|seconds| seconds.checked_mul(1000)),
            ref other => match self.value_of(assign(Expr::Literal(other.clone(), None), &field, self.zone())) {
                Ok(ScalarValue::TimestampMicrosecond(micros, _)) => micros.map(|micros| micros.div_euclid(1000)),
                _ => None,
            },
        };
        let kind = Type::describe(&time.data_type());
        found.ok_or_else(|| Error::invalid(format!("the {kind} {time} is not a time such as '2026-01-31 12:00:00'")))
    }
}
