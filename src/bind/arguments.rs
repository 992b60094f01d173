//! The arguments of a procedure or a table function, given by position or by name.

use std::collections::BTreeMap;

use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, FunctionArg, FunctionArgExpr, Ident};

use crate::bind::names::can_mean;
use crate::bind::planner::Planner;
use crate::error::{Context, Error, Result};
use crate::syntax::parser;
use crate::syntax::statement::Name;
use crate::table::{Field, Primitive, Type};

/// With a `?` after it if it is optional.
pub(crate) type Parameter = &'static str;

pub(crate) struct Arguments<'p, 'a> {
    planner: &'p Planner<'a>,
    function: &'p str,
    given: Vec<(&'static str, Expr)>,
}

/// An argument's name, if it has one, and its value.
pub(crate) fn split(argument: &FunctionArg) -> Option<(Option<&Ident>, &Expr)> {
    match argument {
        FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. }
        | FunctionArg::ExprNamed { name: Expr::Identifier(name), arg: FunctionArgExpr::Expr(value), .. } => {
            Some((Some(name), value))
        }
        // DuckDB's spelling.
        FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::BinaryOp { left, op: BinaryOperator::Eq, right }))
            if let Expr::Identifier(name) = &**left =>
        {
            Some((Some(name), right))
        }
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some((None, value)),
        _ => None,
    }
}

/// Such as `f(table, [to])`.
pub(crate) fn usage(function: &str, parameters: &[Parameter]) -> String {
    let show = |name: &Parameter| name.strip_suffix('?').map_or_else(|| (*name).to_owned(), |name| format!("[{name}]"));
    format!("{function}({})", parameters.iter().map(show).collect::<Vec<_>>().join(", "))
}

impl<'p, 'a> Arguments<'p, 'a> {
    pub fn new(
        planner: &'p Planner<'a>,
        function: &'p str,
        parameters: &[Parameter],
        arguments: &[FunctionArg],
    ) -> Result<Self> {
        let misuse =
            |cause: String| Error::invalid(format!("{cause}; write {}", usage(function, parameters))).about(function);
        let names = || parameters.iter().map(|name| name.trim_end_matches('?'));
        let (mut given, mut has_named) = (Vec::new(), false);
        for (position, argument) in arguments.iter().enumerate() {
            let (written, value) = split(argument).ok_or_else(|| misuse(format!("{argument} is not a value")))?;
            has_named |= written.is_some();
            let name = match written {
                Some(written) => names().find(|name| can_mean(written, name)).ok_or_else(|| {
                    misuse(format!("there is no argument {written}"))
                        .at(written.span)
                        .suggesting(&written.value, names())
                })?,
                None if has_named => {
                    return Err(misuse(format!("{value} follows a named argument, so it needs a name")));
                }
                None => names().nth(position).ok_or_else(|| misuse("there are too many arguments".to_owned()))?,
            };
            if given.iter().any(|(earlier, _)| *earlier == name) {
                return Err(misuse(format!("the argument {name} is given twice")));
            }
            given.push((name, value.clone()));
        }
        match parameters.iter().find(|name| !name.ends_with('?') && given.iter().all(|(given, _)| given != *name)) {
            Some(missing) => Err(misuse(format!("the argument {missing} is missing"))),
            None => Ok(Self { planner, function, given }),
        }
    }

    fn about(&self, name: &str) -> String {
        format!("argument {name} of {}", self.function)
    }

    /// `None` if it is absent or NULL.
    pub fn value(&self, name: &str, ty: Option<Type>) -> Result<Option<ScalarValue>> {
        let Some((_, expr)) = self.given.iter().find(|(given, _)| *given == name) else { return Ok(None) };
        let field = ty.map(|ty| Field::optional(0, name, ty));
        let value = self.planner.evaluate(expr.clone(), field.as_ref()).context(|| self.about(name))?;
        Ok(Some(value).filter(|value| !value.is_null()))
    }

    /// For a parameter that is not optional.
    pub fn required<T>(&self, name: &str, get: impl Fn(&Self, &str) -> Result<Option<T>>) -> Result<T> {
        get(self, name)?.ok_or_else(|| Error::invalid(format!("{} cannot be NULL", self.about(name))))
    }

    pub fn text(&self, name: &str) -> Result<Option<String>> {
        Ok(self.value(name, Some(Primitive::String.into()))?.map(|text| text.to_string()))
    }

    pub fn integer(&self, name: &str) -> Result<Option<i64>> {
        Ok(self.value(name, Some(Primitive::Long.into()))?.map(i64::try_from).transpose()?)
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>> {
        Ok(self.value(name, Some(Primitive::Boolean.into()))?.map(bool::try_from).transpose()?)
    }

    /// In milliseconds since 1970.
    pub fn time(&self, name: &str) -> Result<Option<i64>> {
        self.value(name, None)?.map(|time| self.planner.milliseconds(time)).transpose().context(|| self.about(name))
    }

    pub fn name(&self, name: &str) -> Result<Option<Name>> {
        let parse = |text: String| {
            let parsed = parser::parse_name(&text, self.planner.state.config_options());
            // The places in it are not the statement's.
            let unplaced = |part: Ident| Ident { span: Ident::new("").span, ..part };
            parsed.map(|name| name.into_iter().map(unplaced).collect()).map_err(|error| error.about(&text))
        };
        self.text(name)?.map(parse).transpose().context(|| self.about(name))
    }

    /// Text that holds an expression. It can use the session's variables.
    pub fn condition(&self, name: &str) -> Result<Option<Expr>> {
        let parse =
            |text: String| self.planner.read(|reader| reader.expression(&text)).map_err(|error| error.about(&text));
        self.text(name)?.map(parse).transpose().context(|| self.about(name))
    }

    fn texts(&self, name: &str, values: &dyn Array) -> Result<Vec<String>> {
        let texts = cast(values, &DataType::Utf8).context(|| self.about(name))?;
        let texts: Option<_> = texts.as_string::<i32>().iter().map(|text| text.map(str::to_owned)).collect();
        texts.ok_or_else(|| Error::invalid(format!("{} cannot hold NULL", self.about(name))))
    }

    /// The items of a list, or one value, as text.
    pub fn list(&self, name: &str) -> Result<Vec<String>> {
        match self.value(name, None)? {
            Some(ScalarValue::List(list)) => self.texts(name, &list.value(0)),
            _ => Ok(Vec::from_iter(self.text(name)?)),
        }
    }

    pub fn map(&self, name: &str) -> Result<BTreeMap<String, String>> {
        match self.value(name, None)? {
            Some(ScalarValue::Map(map)) => {
                let entries = map.value(0);
                Ok(self.texts(name, entries.column(0))?.into_iter().zip(self.texts(name, entries.column(1))?).collect())
            }
            Some(_) => Err(Error::invalid(format!("{} must be a map, such as map('key', 'value')", self.about(name)))),
            None => Ok(BTreeMap::new()),
        }
    }

    /// From a list of names, or one text with commas.
    pub fn names(&self, name: &str) -> Result<Vec<Name>> {
        let texts = self.list(name)?;
        let parse = |text: &String| {
            parser::parse_names(text, self.planner.state.config_options()).map_err(|error| error.about(text))
        };
        Ok(texts.iter().map(parse).collect::<Result<Vec<_>>>().context(|| self.about(name))?.concat())
    }
}
