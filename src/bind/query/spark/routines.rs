//! The session's SQL functions. A call is replaced by the function's body, with the arguments in it.

use std::sync::Arc;

use datafusion::common::ExprSchema;
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast::{FunctionArg, Ident, ObjectName};

use super::calls::{in_order, invalid};
use crate::bind::names::can_mean;
use crate::bind::plans::{replace, value_of};
use crate::bind::query::{Binder, Order, Relation};
use crate::error::{Context, Error, ErrorClass, Result};
use crate::functions::spark::Typed;
use crate::syntax::statement::{RoutineBody, SqlFunction};
use crate::syntax::trees::in_session;
use crate::upstream::count_parts;

/// A body can use an argument twice, or call another function twice, and then it doubles at each level.
const MAX_EXPANSIONS: usize = 10_000;
const MAX_ARGUMENT_PARTS: usize = 10_000;

pub(super) struct Activation {
    function: Arc<SqlFunction>,
    arguments: Vec<Typed>,
    /// How many frames there were at the call.
    pub frames: usize,
}

impl Binder<'_> {
    pub(in crate::bind::query) fn session_function(&self, name: &ObjectName) -> Option<Arc<SqlFunction>> {
        let parts: Vec<_> = name.0.iter().filter_map(|part| part.as_ident().cloned()).collect();
        let (own, []) = in_session(&parts).filter(|_| self.is_spark())? else { return None };
        self.tables.objects.function(&own.value).cloned()
    }

    /// `name` or `function.name`, and the parts after it.
    pub(super) fn routine_argument<'p>(&self, parts: &'p [Ident]) -> Result<Option<(Typed, &'p [Ident])>> {
        let Some(Activation { function, arguments, frames }) = self.spark_scope.routines.last() else {
            return Ok(None);
        };
        let named = |parts: &'p [Ident]| {
            let (name, rest) = parts.split_first()?;
            Some((function.parameters.iter().position(|own| can_mean(name, &own.name.value))?, rest))
        };
        let qualified = parts.split_first().filter(|(first, _)| can_mean(first, &function.name.value));
        let Some((place, rest)) = qualified.and_then(|(_, rest)| named(rest)).or_else(|| named(parts)) else {
            return Ok(None);
        };
        let mut value = arguments[place].clone();
        if self.frames.len() > *frames {
            let outer = |part: &Expr| {
                let column = part.try_as_col()?;
                Some(Expr::OuterReferenceColumn(
                    Arc::clone(self.fields.field_from_column(column).ok()?),
                    column.clone(),
                ))
            };
            value.expr = replace(value.expr, outer)?;
        }
        Ok(Some((value, rest)))
    }

    fn routine_arguments(&mut self, function: &SqlFunction, arguments: &[FunctionArg]) -> Result<Vec<Typed>> {
        let names = function.parameters.iter().map(|own| own.name.value.as_str());
        let mut placed = in_order(&function.name.value, names, self.named_arguments(arguments)?)?;
        let misuse = || {
            Error::of(
                ErrorClass::WrongNumberOfArguments,
                format!("{} has {} parameters", function.name, function.parameters.len()),
            )
        };
        if placed.len() > function.parameters.len() {
            return Err(misuse());
        }
        placed.resize(function.parameters.len(), None);
        let mut values = Vec::new();
        for (parameter, given) in function.parameters.iter().zip(placed) {
            let value = given.map_or_else(|| self.spark_expr(parameter.default.as_ref().ok_or_else(misuse)?), Ok)?;
            if value.expr.is_volatile() {
                return Err(Error::unsupported(format!(
                    "a random value cannot be an argument of {}; select it in a subquery first",
                    function.name
                )));
            }
            values.push(self.spark()?.cast_as(value, &parameter.ty, false)?);
        }
        Ok(values)
    }

    fn in_body<T>(
        &mut self,
        function: &Arc<SqlFunction>,
        arguments: Vec<Typed>,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let scope = &mut self.spark_scope;
        scope.expansions += 1;
        if scope.routines.iter().any(|outer| Arc::ptr_eq(&outer.function, function)) {
            return Err(invalid(format!("function {} calls itself", function.name)));
        }
        if scope.expansions > MAX_EXPANSIONS
            || arguments.iter().any(|own| count_parts(&own.expr, MAX_ARGUMENT_PARTS, |_| true) == MAX_ARGUMENT_PARTS)
        {
            return Err(Error::of(
                ErrorClass::LimitExceeded,
                "the statement's SQL functions call each other too often",
            ));
        }
        scope.routines.push(Activation { function: Arc::clone(function), arguments, frames: self.frames.len() });
        let hidden = (std::mem::take(&mut scope.lambda_parameters), std::mem::take(&mut self.with_queries));
        let bound = bind(self);
        (self.spark_scope.lambda_parameters, self.with_queries) = hidden;
        self.spark_scope.routines.pop();
        bound.context(|| format!("function {}", function.name)).map_err(|error| error.about(&function.name.value))
    }

    pub(super) fn scalar_routine(&mut self, function: &Arc<SqlFunction>, arguments: &[FunctionArg]) -> Result<Typed> {
        let RoutineBody::Scalar(body) = &function.body else {
            return Err(invalid(format!("{} gives a table, so it stands in FROM", function.name)));
        };
        let (arguments, defined) = (self.routine_arguments(function, arguments)?, self.frame()?.definitions.all.len());
        let value = self.in_body(function, arguments, |binder| binder.spark_expr(body))?;
        self.frame()?
            .definitions
            .all
            .get(defined)
            .map_or(Ok(value), |call| Err(call.misplaced("the body of a function")))
    }

    pub(in crate::bind::query) fn table_routine(
        &mut self,
        function: &Arc<SqlFunction>,
        arguments: &[FunctionArg],
    ) -> Result<Relation> {
        let RoutineBody::Table { columns, query } = &function.body else {
            return Err(invalid(format!("{} gives a value, and no table", function.name)));
        };
        let arguments = self.lateral(|binder| {
            binder.over(&mut Vec::new(), "FROM", |binder| binder.routine_arguments(function, arguments))
        })?;
        let mut rows = self.in_body(function, arguments, |binder| binder.query(query, Order::Unseen))?;
        if columns.is_empty() {
            return Ok(rows);
        }
        if columns.len() != rows.columns.len() {
            return Err(invalid(format!(
                "function {} names {} columns, but its query has {}",
                function.name,
                columns.len(),
                rows.columns.len()
            )));
        }
        let mut values = Vec::new();
        for (own, declared) in rows.columns.iter_mut().zip(columns) {
            own.label.clone_from(&declared.name.value);
            values.push(self.spark()?.cast_as(self.with_type(value_of(&own.column))?, &declared.ty, false)?.expr);
        }
        self.with_values(rows, values)
    }
}
