//! Calls of Spark's functions.

use datafusion::sql::sqlparser::ast::{self, Function, FunctionArg, FunctionArgExpr, Ident};

use super::names::Members;
use crate::bind::names::can_mean;
use crate::bind::query::Binder;
use crate::bind::query::calls::Call;
use crate::bind::query::scope::Visibility;
use crate::error::{Error, ErrorClass, Result};
use crate::functions::spark::{self, Role, Typed};
use crate::syntax::dataset::{DROP_FIELD, WITH_FIELD};
use crate::syntax::trees::COLUMN_AT;

pub(super) fn invalid(cause: String) -> Error {
    Error::of(ErrorClass::InvalidStatement, cause)
}

/// Each named argument in the place of its parameter, with `None` for those that were left out before it.
pub(super) fn in_order<'n>(
    function: &str,
    parameters: impl Iterator<Item = &'n str>,
    given: Vec<(Option<Ident>, Typed)>,
) -> Result<Vec<Option<Typed>>> {
    let (parameters, mut placed): (Vec<_>, Vec<Option<Typed>>) = (parameters.collect(), Vec::new());
    let mut has_named = false;
    for (name, value) in given {
        has_named |= name.is_some();
        let place = match name {
            None if has_named => {
                return Err(invalid(format!("in a call of {function}, the named arguments come last")));
            }
            None => placed.len(),
            Some(name) => parameters.iter().position(|own| can_mean(&name, own)).ok_or_else(|| {
                invalid(format!("{function} has no parameter {name}"))
                    .at(name.span)
                    .suggesting(&name.value, &parameters)
            })?,
        };
        placed.resize(placed.len().max(place + 1), None);
        if placed[place].replace(value).is_some() {
            return Err(invalid(format!("in a call of {function}, an argument is given twice")));
        }
    }
    Ok(placed)
}

impl Binder<'_> {
    pub(super) fn spark_function(&mut self, syntax: &Function) -> Result<Typed> {
        let call = Call::new(syntax)?;
        if let Some(value) = self.call_of_spark(&call)? {
            return Ok(value);
        }
        if let Some(function) = self.session_function(&syntax.name) {
            return call.check_is_plain().and_then(|()| self.scalar_routine(&function, call.arguments));
        }
        if let Some(cause) = spark::refusal(&call.name) {
            return Err(
                Error::unsupported(format!("the function {} is not supported, {cause}", call.name)).about(&call.name)
            );
        }
        let value = self.function(syntax)?;
        self.with_type(value)
    }

    /// `None` if Spark has no function of that name.
    pub(in crate::bind::query) fn call_of_spark(&mut self, call: &Call) -> Result<Option<Typed>> {
        let name = call.name.as_str();
        if spark::takes_lambda(name) && self.is_spark() {
            return call.check_is_plain().and_then(|()| self.call_with_lambdas(call)).map(Some);
        }
        if spark::is_generator(name) {
            return Err(invalid(format!(
                "{name} gives rows, so it must be a whole item of a select list, or stand in FROM"
            )));
        }
        let value = match (name, spark::find(name)) {
            (COLUMN_AT, _) => self.column_at(call),
            (WITH_FIELD | DROP_FIELD, _) => self.updated_struct(call),
            ("monotonically_increasing_id", _) if self.has_sorted_input() => self.place_in_order(),
            ("window", _) => self.time_window(call).and_then(|window| self.with_type(window.column.into())),
            ("current_catalog", _) => Ok(Typed::text(self.tables.namespace.first().map_or("", String::as_str))),
            ("current_database" | "current_schema", _) => {
                Ok(Typed::text(&self.tables.namespace.get(1..).unwrap_or_default().join(".")))
            }
            ("struct", _) => {
                self.spark_arguments(call.arguments).and_then(|(_, members)| self.struct_of(members, "named_struct"))
            }
            ("arrays_zip", _) => {
                self.spark_arguments(call.arguments).and_then(|(_, members)| self.struct_of(members, "zip named"))
            }
            (_, Some(function)) if function.role == Role::Scalar => {
                call.check_is_plain()?;
                let arguments = self.arguments_for(function, call.arguments)?;
                function.apply(&self.spark()?, arguments)
            }
            (_, Some(function)) => self.spark_aggregate(call, function),
            (_, None) => return Ok(None),
        };
        // An error with no place of its own is placed at the call.
        let place = call.syntax.name.0.last().and_then(|last| last.as_ident()).map(|last| last.span);
        value.map(Some).map_err(|error| place.filter(|_| error.span().is_none()).into_iter().fold(error, Error::at))
    }

    /// The names that the arguments are given by, and the arguments, with each star expanded.
    pub(super) fn spark_arguments(&mut self, arguments: &[FunctionArg]) -> Result<(Vec<Option<Ident>>, Members)> {
        let (mut names, mut members) = (Vec::new(), Vec::new());
        for argument in arguments {
            let (FunctionArg::Unnamed(value)
            | FunctionArg::Named { arg: value, .. }
            | FunctionArg::ExprNamed { arg: value, .. }) = argument;
            members.extend(match value {
                FunctionArgExpr::Expr(value) => self.members([value])?,
                FunctionArgExpr::Wildcard => self.star_members(None, &Default::default())?,
                FunctionArgExpr::WildcardWithOptions(options) => self.star_members(None, options)?,
                FunctionArgExpr::QualifiedWildcard(table) => self.star_members(Some(table), &Default::default())?,
            });
            let name = match argument {
                FunctionArg::Named { name, .. } | FunctionArg::ExprNamed { name: ast::Expr::Identifier(name), .. } => {
                    Some(name.clone())
                }
                _ => None,
            };
            names.resize(members.len(), name);
        }
        Ok((names, members))
    }

    pub(super) fn named_arguments(&mut self, arguments: &[FunctionArg]) -> Result<Vec<(Option<Ident>, Typed)>> {
        let (names, members) = self.spark_arguments(arguments)?;
        Ok(names.into_iter().zip(members).map(|(name, (_, value))| (name, value)).collect())
    }

    pub(super) fn arguments_for(
        &mut self,
        function: &spark::Function,
        arguments: &[FunctionArg],
    ) -> Result<Vec<Typed>> {
        let placed = in_order(function.name, function.parameter_names(), self.named_arguments(arguments)?)?;
        let filled = |(place, value): (usize, Option<Typed>)| value.map_or_else(|| function.default_at(place), Ok);
        placed.into_iter().enumerate().map(filled).collect()
    }

    fn column_at(&mut self, call: &Call) -> Result<Typed> {
        let position = call.arguments.first().and_then(|only| only.to_string().parse::<usize>().ok()?.checked_sub(1));
        let mut visible = self.frame()?.columns.iter().filter(|one| one.visibility == Visibility::Visible);
        let found = position.and_then(|place| visible.nth(place)).map(|own| own.column.clone());
        let column = found.ok_or_else(|| invalid("a number after GROUP BY is no position of a column".to_owned()))?;
        let value = self.reference(self.frames.len() - 1, &column)?;
        self.with_type(value)
    }
}
