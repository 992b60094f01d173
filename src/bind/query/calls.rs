//! Calls of scalar functions, aggregates and `unnest`.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::arguments::{ArgumentName, resolve_function_arguments};
use datafusion::logical_expr::expr::{AggregateFunction, ScalarFunction};
use datafusion::logical_expr::planner::RawAggregateExpr;
use datafusion::logical_expr::utils::find_out_reference_exprs;
use datafusion::logical_expr::{AggregateUDF, Expr, Signature, lit};
use datafusion::sql::sqlparser::ast::{
    self, DuplicateTreatment, Function, FunctionArg, FunctionArgExpr, FunctionArguments,
};
use datafusion::sql::sqlparser::ast::{FunctionArgumentClause, NullTreatment, ObjectName, OrderByExpr};

use super::definitions::{Definition, Kind};
use super::scope::{Outputs, Role, Visibility};
use super::select::unbracketed;
use super::{Binder, refuse};
use crate::bind::mentions::column_of_function;
use crate::bind::names::can_mean;
use crate::bind::plans::{columns_read, outer_column, replace, value_of};
use crate::error::{Error, ErrorClass, Result};
use crate::table::Type;

/// A call, with its clauses sorted out.
pub(super) struct Call<'c> {
    pub syntax: &'c Function,
    pub name: String,
    pub arguments: &'c [FunctionArg],
    pub duplicates: Option<DuplicateTreatment>,
    pub order_by: &'c [OrderByExpr],
    pub null_treatment: Option<NullTreatment>,
}

fn invalid(cause: String) -> Error {
    Error::of(ErrorClass::InvalidStatement, cause)
}

/// As functions are registered. `system` stands in any catalog.
pub(super) fn registered_name(name: &ObjectName) -> String {
    match &name.0.iter().filter_map(|part| part.as_ident()).collect::<Vec<_>>()[..] {
        [only] if only.quote_style.is_some() => only.value.clone(),
        [only] => only.value.to_ascii_lowercase(),
        [.., system, last] if can_mean(system, "system") => format!("system.{}", last.value.to_lowercase()),
        _ => name.to_string(),
    }
}

/// `None` if the call has anything but unnamed arguments.
pub(super) fn plain_arguments(call: &Function) -> Option<Vec<&ast::Expr>> {
    let call = Call::new(call).ok().filter(|call| call.check_is_plain().is_ok())?;
    let plain = |argument| {
        if let &FunctionArg::Unnamed(FunctionArgExpr::Expr(ref expr)) = argument { Some(expr) } else { None }
    };
    call.arguments.iter().map(plain).collect()
}

impl<'c> Call<'c> {
    pub fn new(syntax: &'c Function) -> Result<Self> {
        refuse([(syntax.parameters != FunctionArguments::None, "a second list of arguments")])?;
        let (name, null_treatment) = (registered_name(&syntax.name), syntax.null_treatment);
        let mut call = Self { syntax, name, arguments: &[], duplicates: None, order_by: &[], null_treatment };
        let list = match &syntax.args {
            FunctionArguments::None => return Ok(call),
            FunctionArguments::List(list) => list,
            FunctionArguments::Subquery(_) => {
                return Err(Error::unsupported(format!("a subquery in {} needs brackets of its own", syntax.name)));
            }
        };
        call.arguments = &list.args;
        call.duplicates = list.duplicate_treatment;
        for clause in &list.clauses {
            match clause {
                FunctionArgumentClause::OrderBy(keys) if call.order_by.is_empty() => call.order_by = keys,
                FunctionArgumentClause::IgnoreOrRespectNulls(given) if call.null_treatment.is_none() => {
                    call.null_treatment = Some(*given)
                }
                other => {
                    return Err(Error::unsupported(format!("{other} in a call of {} is not supported", syntax.name)));
                }
            }
        }
        Ok(call)
    }

    pub fn is_distinct(&self) -> bool {
        self.duplicates == Some(DuplicateTreatment::Distinct)
    }

    pub fn check_is_plain(&self) -> Result<()> {
        let clauses = [
            (self.syntax.over.is_some(), "OVER"),
            (self.syntax.filter.is_some(), "FILTER"),
            (!self.syntax.within_group.is_empty(), "WITHIN GROUP"),
            (self.null_treatment.is_some(), "IGNORE NULLS or RESPECT NULLS"),
            (self.duplicates.is_some(), "DISTINCT or ALL"),
            (!self.order_by.is_empty(), "a clause after its arguments"),
        ];
        refuse(clauses).map_err(|error| error.context(format!("{} is not an aggregate", self.syntax.name)))
    }
}

impl Binder<'_> {
    /// A call of a scalar function that SQL's syntax stands for.
    pub(super) fn call(&self, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
        let missing = || {
            Error::of(ErrorClass::RoutineNotFound, format!("this needs the function {name}, which the session lacks"))
        };
        let function = self.tables.context.state.scalar_functions().get(name).ok_or_else(missing)?;
        self.settled(Expr::ScalarFunction(ScalarFunction::new_udf(Arc::clone(function), arguments)))
    }

    pub(super) fn call_with<'e>(
        &mut self,
        name: &str,
        arguments: impl IntoIterator<Item = &'e ast::Expr>,
    ) -> Result<Expr> {
        let arguments = self.exprs(arguments)?;
        self.call(name, arguments)
    }

    pub(super) fn function(&mut self, syntax: &Function) -> Result<Expr> {
        let state = self.tables.context.state;
        let syntax = self.with_own_null_treatment(syntax);
        let call = Call::new(&syntax)?;
        let name = call.name.as_str();
        if syntax.over.is_some()
            && (state.aggregate_functions().contains_key(name) || state.window_functions().contains_key(name))
        {
            return self.window_call(&call);
        }
        if let ("map" | "make_map", Some(arguments)) = (name, plain_arguments(&syntax)) {
            return self.map(name, arguments);
        }
        if let Some(function) = state.scalar_functions().get(name) {
            call.check_is_plain()?;
            let arguments = self.arguments(&call, Vec::new(), function.signature())?;
            if let Some(column) = self.file_column(name).filter(|_| arguments.is_empty()) {
                return self.reference(self.frames.len() - 1, &column);
            }
            return self.call(name, arguments);
        }
        if let Some(function) = state.aggregate_functions().get(name) {
            // An aggregate's arguments are the tables' columns, whatever the select list calls its own.
            let rank = self.frame()?.rank;
            self.frame()?.rank = if rank == Outputs::First { Outputs::AfterColumns } else { rank };
            let value = self.aggregate_call(&call, function)?;
            self.frame()?.rank = rank;
            return self.define_calls(&syntax.to_string(), value);
        }
        match (name, plain_arguments(&syntax).as_deref(), &syntax.args) {
            ("unnest" | "unnest_outer", Some([list]), _) => {
                let list = self.expr(list)?;
                let column = self.define_unnest(&syntax.to_string(), list, name == "unnest_outer")?;
                self.reference(self.frames.len() - 1, &column)
            }
            ("unnest" | "unnest_outer", ..) => Err(invalid(format!("{name} takes one list or struct"))),
            _ if state.window_functions().contains_key(name) => {
                Err(invalid(format!("the window function {name} needs OVER")))
            }
            (_, Some(arguments), _) if let Some(function) = state.higher_order_functions().get(name) => {
                self.higher_order_call(function, arguments)
            }
            // The parser takes some words, such as `user`, for calls without brackets.
            (.., FunctionArguments::None) => {
                self.name(&syntax.name.0.iter().filter_map(|part| part.as_ident().cloned()).collect::<Vec<_>>())
            }
            _ if let Some(value) = self.call_of_spark(&call)? => Ok(value.expr),
            _ => {
                let known = state.scalar_functions().keys().chain(state.aggregate_functions().keys());
                let error = Error::of(ErrorClass::RoutineNotFound, format!("function {} does not exist", syntax.name));
                let mut known: BTreeSet<_> = known.chain(state.window_functions().keys()).map(String::as_str).collect();
                known.extend(crate::functions::spark::names().filter(|_| self.is_spark()).map(|name| -> &str { name }));
                Err(error.suggesting(name, known))
            }
        }
    }

    /// The metadata column that a function such as `input_file_name()` stands for, if just one table of the query has it.
    fn file_column(&self, function: &str) -> Option<Column> {
        let wanted = column_of_function(function)?;
        let mut found = self
            .frames
            .last()?
            .columns
            .iter()
            .filter(|one| one.visibility == Visibility::Hidden && one.label == wanted.name());
        found.next().filter(|_| found.next().is_none()).map(|only| only.column.clone())
    }

    /// In `lag(abs(x) IGNORE NULLS)` the parser gives the clause to the inner call.
    fn with_own_null_treatment<'c>(&self, syntax: &'c Function) -> Cow<'c, Function> {
        let is_scalar =
            |call: &Function| self.tables.context.state.scalar_functions().contains_key(&registered_name(&call.name));
        if syntax.null_treatment.is_some() || is_scalar(syntax) {
            return Cow::Borrowed(syntax);
        }
        let mut call = syntax.clone();
        if let FunctionArguments::List(list) = &mut call.args
            && let Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(last))) = list.args.last_mut()
        {
            let mut last = last;
            while let ast::Expr::BinaryOp { right: operand, .. } | ast::Expr::UnaryOp { expr: operand, .. } = last {
                last = operand;
            }
            if let ast::Expr::Function(last) = last
                && is_scalar(last)
            {
                call.null_treatment = last.null_treatment.take();
            }
        }
        Cow::Owned(call)
    }

    /// `map` takes a list of keys and a list of values, or else keys and values by turns, as `make_map` does.
    fn map(&mut self, name: &str, arguments: Vec<&ast::Expr>) -> Result<Expr> {
        let arguments = self.exprs(arguments)?;
        let is_list = |value| {
            matches!(self.type_of(value), Ok(DataType::List(_) | DataType::LargeList(_) | DataType::FixedSizeList(..)))
        };
        match name == "map" && (arguments.is_empty() || (arguments.len() == 2 && arguments.iter().all(is_list))) {
            true => self.call(name, arguments),
            false => self.planned("maps", arguments, |planner, raw| planner.plan_make_map(raw)),
        }
    }

    /// The call's arguments after `first`, with the named ones in their places.
    pub(super) fn arguments(&mut self, call: &Call, first: Vec<Expr>, signature: &Signature) -> Result<Vec<Expr>> {
        if call.name == "count"
            && let [] | [FunctionArg::Unnamed(FunctionArgExpr::Wildcard | FunctionArgExpr::QualifiedWildcard(_))] =
                call.arguments
            && !call.is_distinct()
        {
            return Ok(vec![lit(1_i64)]);
        }
        let (mut names, mut values) = (first.iter().map(|_| None).collect::<Vec<_>>(), first);
        for argument in call.arguments {
            let (name, value) = match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => (None, value),
                named => crate::bind::arguments::split(named)
                    .ok_or_else(|| invalid(format!("{} cannot take the argument {argument}", call.syntax.name)))?,
            };
            names.push(
                name.map(|name| ArgumentName { value: name.value.clone(), is_quoted: name.quote_style.is_some() }),
            );
            values.push(self.expr(value)?);
        }
        match &signature.parameter_names {
            _ if names.iter().all(Option::is_none) => Ok(values),
            Some(parameters) => Ok(resolve_function_arguments(parameters, values, names)?),
            None => Err(invalid(format!("{} takes no named arguments", call.syntax.name))),
        }
    }

    fn aggregate_call(&mut self, call: &Call, function: &Arc<AggregateUDF>) -> Result<Expr> {
        let (name, within_group) = (&call.syntax.name, &call.syntax.within_group[..]);
        if call.null_treatment.is_some() && !function.supports_null_handling_clause() {
            return Err(invalid(format!("{name} takes neither IGNORE NULLS nor RESPECT NULLS")));
        }
        // The value of an ordered-set aggregate, such as `percentile_cont`, is what it is ordered by.
        let is_ordered_set = function.supports_within_group_clause();
        let (keys, arguments) = match (within_group, call.order_by, call.arguments) {
            ([], [_], [_, rest @ ..]) if is_ordered_set && !rest.is_empty() => (call.order_by, rest),
            ([], [] | [_], all) => (call.order_by, all),
            ([], keys, all) if !is_ordered_set => (keys, all),
            ([_], [], all) if is_ordered_set => (within_group, all),
            _ if is_ordered_set => return Err(invalid(format!("{name} is ordered by one expression, in one place"))),
            _ => return Err(invalid(format!("WITHIN GROUP is for ordered-set aggregates, and {name} is not one"))),
        };
        let order_by = self.sort_keys(keys, Self::expr)?;
        let first = order_by.iter().filter(|_| is_ordered_set).map(|key| key.expr.clone()).collect();
        let raw = RawAggregateExpr {
            func: Arc::clone(function),
            args: self.arguments(&Call { arguments, name: call.name.clone(), ..*call }, first, function.signature())?,
            distinct: call.is_distinct(),
            filter: call.syntax.filter.as_ref().map(|filter| self.expr(filter).map(Box::new)).transpose()?,
            order_by,
            null_treatment: call.null_treatment.map(Into::into),
        };
        Ok(self.offer(raw, |planner, raw| planner.plan_aggregate(raw))?.unwrap_or_else(|raw| {
            Expr::AggregateFunction(AggregateFunction::new_udf(
                raw.func,
                raw.args,
                raw.distinct,
                raw.filter,
                raw.order_by,
                raw.null_treatment,
            ))
        }))
    }

    /// Puts a column in place of each aggregate or window call in `value`, which a planner may have made anything of.
    pub(super) fn define_calls(&mut self, text: &str, value: Expr) -> Result<Expr> {
        let defined = value.unalias().transform_up(|part| match part {
            Expr::AggregateFunction(_) => Ok(Transformed::yes(self.define_call(Kind::Aggregate, text, part)?)),
            Expr::WindowFunction(_) => Ok(Transformed::yes(self.define_call(Kind::Window, text, part)?)),
            other => Ok(Transformed::no(other)),
        });
        Ok(defined?.data)
    }

    fn define_call(&mut self, kind: Kind, text: &str, mut call: Expr) -> Result<Expr> {
        let mut depth = self.frames.len() - 1;
        // An aggregate of an outer query's columns alone belongs to that query.
        if kind == Kind::Aggregate && columns_read(&call).is_empty() {
            let outer = find_out_reference_exprs(&call);
            let has = |depth: usize, column: &Column| {
                let frame = &self.frames[depth];
                frame.role == Role::Query && frame.columns.iter().chain(&frame.outputs).any(|own| own.column == *column)
            };
            if let Some(owner) =
                (0..depth).rfind(|depth| outer.iter().filter_map(outer_column).any(|column| has(*depth, column)))
            {
                call = replace(call, |part| outer_column(part).filter(|column| has(owner, column)).map(value_of))?;
                depth = owner;
            }
        }
        let known = self.frames[depth].definitions.equal_to(kind, &call).filter(|_| !call.is_volatile()).cloned();
        let column = match known {
            Some(column) => column,
            None => {
                let column = self.column_for(text, &call)?;
                self.frames[depth].definitions.add(Definition {
                    kind,
                    expr: call,
                    column: column.clone(),
                    text: text.to_owned(),
                });
                column
            }
        };
        self.reference(depth, &column)
    }

    /// The argument of `expr`, if that is a call of `unnest`.
    pub(super) fn unnest_argument<'e>(&self, expr: &'e ast::Expr) -> Option<&'e ast::Expr> {
        let ast::Expr::Function(call) = unbracketed(expr) else { return None };
        let name = registered_name(&call.name);
        let is_unnest = ["unnest", "unnest_outer"].contains(&&*name)
            && !self.tables.context.state.scalar_functions().contains_key(&name);
        if let [only] = plain_arguments(call).filter(|_| is_unnest)?[..] { Some(only) } else { None }
    }

    pub(super) fn define_unnest(&mut self, text: &str, list: Expr, keeps_empty: bool) -> Result<Column> {
        use DataType::*;
        let kind = Kind::Unnest { keeps_empty };
        let element = match self.type_of(&list)? {
            List(element)
            | LargeList(element)
            | FixedSizeList(element, _)
            | ListView(element)
            | LargeListView(element) => element,
            Struct(_) => {
                return Err(invalid("unnest of a struct gives several columns, so it must stand alone".to_owned()));
            }
            other => {
                return Err(invalid(format!(
                    "unnest takes a list or a struct, not a value of type {}",
                    Type::describe(&other)
                )));
            }
        };
        if let Some(known) = self.frame()?.definitions.equal_to(kind, &list) {
            return Ok(known.clone());
        }
        let column = self.new_column(text, element.data_type().clone());
        self.frame()?.definitions.add(Definition { kind, expr: list, column: column.clone(), text: text.to_owned() });
        Ok(column)
    }
}
