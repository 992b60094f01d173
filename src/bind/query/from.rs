//! The tables of FROM, each by itself.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::TableReference;
use datafusion::logical_expr::planner::ContextProvider;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast, lit};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, ObjectName, TableAlias, TableFactor};

use super::scope::{Frame, Labelled, Role, TableName, Visibility};
use super::select::UNGROUPED;
use super::{Binder, Order, Relation, distinct, refuse};
use crate::bind::mentions::factor_key;
use crate::bind::names::{Binding, can_mean};
use crate::bind::planner::table_reference;
use crate::bind::plans::{self, one_row};
use crate::error::{Error, ErrorClass, Result};

/// Gives the columns their table's new name, and the first of them their own.
pub(super) fn aliased(mut columns: Vec<Labelled>, alias: Option<&TableAlias>) -> Result<Vec<Labelled>> {
    let Some(alias) = alias else { return Ok(columns) };
    refuse([
        (alias.at.is_some(), "AT after an alias"),
        (alias.columns.iter().any(|column| column.data_type.is_some()), "a type in a table's alias"),
    ])?;
    columns.retain(|column| column.visibility != Visibility::Qualified);
    let mut visible: Vec<_> = columns.iter_mut().filter(|column| column.visibility == Visibility::Visible).collect();
    if alias.columns.len() > visible.len() {
        let cause =
            format!("{} has {} columns, but its alias names {}", alias.name, visible.len(), alias.columns.len());
        return Err(Error::of(ErrorClass::InvalidStatement, cause).at(alias.name.span));
    }
    for (column, name) in visible.iter_mut().zip(&alias.columns) {
        column.label.clone_from(&name.name.value);
    }
    Ok(of_table(columns, &TableName::alias(&alias.name.value)))
}

fn of_table(columns: Vec<Labelled>, table: &Arc<TableName>) -> Vec<Labelled> {
    columns.into_iter().map(|column| Labelled { table: Some(Arc::clone(table)), ..column }).collect()
}

impl Binder<'_> {
    pub(super) fn table(&mut self, factor: &TableFactor) -> Result<Relation> {
        match self.planned_by_application(factor)? {
            Ok(relation) => Ok(relation),
            Err(factor) => self.own_table(&factor),
        }
    }

    fn own_table(&mut self, factor: &TableFactor) -> Result<Relation> {
        if let Some(generator) = self.as_generator(factor) {
            return self.generate_beside(Relation { plan: one_row(), columns: Vec::new() }, generator, false);
        }
        let rows = self.unsampled_table(factor)?;
        match factor {
            TableFactor::Table { sample: Some(sample), .. } | TableFactor::Derived { sample: Some(sample), .. } => {
                self.sampled(rows, sample)
            }
            _ => Ok(rows),
        }
    }

    fn unsampled_table(&mut self, factor: &TableFactor) -> Result<Relation> {
        let (relation, alias) = match factor {
            TableFactor::Table { sample: Some(_), .. } | TableFactor::Derived { sample: Some(_), .. }
                if !self.is_spark() =>
            {
                return Err(Error::unsupported("TABLESAMPLE is not supported"));
            }
            TableFactor::Table { name, args: None, alias, .. }
                if let Some(dataset) = self.tables.datasets.as_ref().and_then(|all| all.find(name)) =>
            {
                (self.dataset(dataset)?, alias)
            }
            TableFactor::Table { name, args: Some(arguments), alias, .. }
                if let Some(function) = self.session_function(name) =>
            {
                let Relation { plan, columns } = self.table_routine(&function, &arguments.args)?;
                (Relation { plan, columns: of_table(columns, &TableName::alias(&function.name.value)) }, alias)
            }
            TableFactor::Table { name, args: Some(arguments), alias, .. }
                if self.is_spark() && name.to_string().eq_ignore_ascii_case("range") =>
            {
                (self.spark_range(&arguments.args)?, alias)
            }
            TableFactor::Table { version, partitions, name, .. } if version.is_some() || !partitions.is_empty() => {
                return Err(Error::unsupported(format!("a version or PARTITION clause on {name} is not supported")));
            }
            TableFactor::Table { name, args, alias, with_hints, with_ordinality, json_path, index_hints, .. } => {
                refuse([
                    (!with_hints.is_empty(), "WITH (...) after a table"),
                    (json_path.is_some() || !index_hints.is_empty(), "a path or an index after a table"),
                    (args.as_ref().is_some_and(|args| args.settings.is_some()), "SETTINGS in a table function"),
                ])?;
                if let Some(series) = self.series(name, args.as_ref().map(|args| &args.args[..]), *with_ordinality)? {
                    return self.aliased(series, alias.as_ref());
                }
                let loaded = self.tables.known.get(&factor_key(name, args.as_ref()));
                let with_query = if args.is_none() { self.with_query(name)? } else { None };
                let relation = match (with_query, loaded, args) {
                    (Some(relation), ..) => relation,
                    (None, Some(Err(_)) | None, None) if let Some(own) = self.unstarted.iter().find(|own| matches!(&name.0[..], [only] if only.as_ident().is_some_and(|only| can_mean(only, &own.value)))) => {
                        let cause = format!("the recursive query {own} must be a UNION, of which only the last part names {own}");
                        return Err(Error::of(ErrorClass::InvalidStatement, cause).at(own.span));
                    }
                    (None, Some(table), _) => self.scan(table.as_ref().map_err(Error::clone)?, args.is_some())?,
                    (None, None, Some(arguments)) => self.table_function(name, &arguments.args)?,
                    (None, None, None) => return Err(Error::internal(format!("table {name} was not loaded"))),
                };
                (relation, alias)
            }
            TableFactor::Function { name, args, alias, with_ordinality, .. } => {
                let series = self.series(name, Some(args), *with_ordinality)?;
                (series.map_or_else(|| self.table_function(name, args), Ok)?, alias)
            }
            TableFactor::Derived { lateral: true, subquery, alias, .. } => {
                (self.lateral(|binder| binder.query(subquery, Order::Unseen))?, alias)
            }
            TableFactor::Derived { subquery, alias, .. } => (self.query(subquery, Order::Unseen)?, alias),
            TableFactor::NestedJoin { table_with_joins, alias } => (self.joined(table_with_joins)?, alias),
            TableFactor::UNNEST { .. } => {
                return self.unnest_beside(Relation { plan: one_row(), columns: Vec::new() }, factor, false);
            }
            TableFactor::Pivot { table, aggregate_functions, value_column, value_source, default_on_null, alias } => {
                refuse([(default_on_null.is_some(), "DEFAULT ON NULL")])?;
                let rows = self.table(table)?;
                (self.pivot(rows, aggregate_functions, value_column, value_source)?, alias)
            }
            TableFactor::Unpivot { table, value, name, columns, null_inclusion, alias } => {
                let (rows, keeps_nulls) =
                    (self.table(table)?, *null_inclusion == Some(ast::NullInclusion::IncludeNulls));
                (self.unpivot(rows, value, name, columns, keeps_nulls)?, alias)
            }
            other => return Err(Error::unsupported(format!("this is not supported in FROM: {other}"))),
        };
        self.aliased(relation, alias.as_ref())
    }

    /// Binds something that can read the tables to its left.
    pub(super) fn lateral<T>(&mut self, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let first = self.frames.iter().rposition(|frame| frame.role == Role::Query).map_or(0, |last| last + 1);
        let show = |frames: &mut [Frame], is_visible| {
            frames.iter_mut().for_each(|frame| frame.role = Role::Siblings { is_visible })
        };
        show(&mut self.frames[first..], true);
        let bound = bind(self);
        show(&mut self.frames[first..], false);
        bound
    }

    fn scan(&mut self, table: &Binding, is_function: bool) -> Result<Relation> {
        let source = self.tables.context.get_table_source(table_reference(&table.reference))?;
        // A function's reference holds its arguments.
        let written = if is_function { &table.path[table.path.len().saturating_sub(1)..] } else { &table.reference };
        let mut relation = match source.get_logical_plan() {
            Some(view) => self.adopt_view(&view)?,
            None => {
                self.adopt(LogicalPlanBuilder::scan(table_reference(written), Arc::clone(&source), None)?.build()?)?
            }
        };
        for column in relation.columns.iter_mut().skip(table.columns.len()) {
            column.visibility = Visibility::Hidden;
        }
        Ok(Relation { columns: of_table(relation.columns, &TableName::new(&table.path, written)), ..relation })
    }

    /// `range` or `generate_series`, if it is numbered or reads the tables to its left. It is then the `unnest` of a list.
    fn series(
        &mut self,
        name: &ObjectName,
        arguments: Option<&[FunctionArg]>,
        is_numbered: bool,
    ) -> Result<Option<Relation>> {
        let function = name.to_string().to_lowercase();
        let plain = |argument: &FunctionArg| {
            if let FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) = argument { Some(expr.clone()) } else { None }
        };
        let arguments = arguments.filter(|_| ["range", "generate_series"].contains(&&*function));
        let Some(arguments) = arguments.and_then(|all| all.iter().map(plain).collect::<Option<Vec<_>>>()) else {
            return refuse([(is_numbered, "except after unnest, range and generate_series, WITH ORDINALITY")])
                .map(|()| None);
        };
        let list = self
            .lateral(|binder| binder.over(&mut Vec::new(), "FROM", |binder| binder.call_with(&function, &arguments)))?;
        if !is_numbered && plans::is_self_contained(&list) {
            return Ok(None);
        }
        let elements =
            |binder: &mut Self| binder.elements(one_row(), vec![("value".to_owned(), list)], is_numbered, false);
        let ((plan, columns), _) = self.within(Frame::default(), elements)?;
        Ok(Some(Relation { plan, columns: of_table(columns, &TableName::alias(&function)) }))
    }

    /// One that is registered with DataFusion, such as `range`.
    fn table_function(&mut self, name: &ObjectName, arguments: &[FunctionArg]) -> Result<Relation> {
        let name = name.0.iter().filter_map(|part| Some(part.as_ident()?.value.as_str())).collect::<Vec<_>>().join(".");
        let bind = |binder: &mut Self, argument: &FunctionArg| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => binder.value(expr),
            other => Err(Error::unsupported(format!("{name} cannot take the argument {other}"))),
        };
        let arguments: Vec<_> = self.lateral(|binder| {
            binder.over(&mut Vec::new(), "FROM", |binder| {
                arguments.iter().map(|argument| bind(binder, argument)).collect()
            })
        })?;
        if arguments.iter().any(Expr::contains_outer) {
            return Err(Error::unsupported(format!("the table function {name} takes only constants")));
        }
        self.table_function_of(&name, arguments)
    }

    pub(super) fn table_function_of(&mut self, name: &str, arguments: Vec<Expr>) -> Result<Relation> {
        let source = self.tables.context.get_table_function_source(name, arguments)?;
        let relation = self.adopt(LogicalPlanBuilder::scan(TableReference::bare(name), source, None)?.build()?)?;
        Ok(Relation { columns: of_table(relation.columns, &TableName::alias(name)), ..relation })
    }

    /// Adds to `rows` a labelled column for the elements of each list, and one for each field of a struct.
    fn elements(
        &mut self,
        rows: LogicalPlan,
        lists: Vec<(String, Expr)>,
        is_numbered: bool,
        keeps_empty: bool,
    ) -> Result<(LogicalPlan, Vec<Labelled>)> {
        let (mut columns, mut lengths) = (Vec::new(), Vec::new());
        for (label, value) in lists {
            if matches!(self.type_of(&value)?, DataType::Struct(_)) {
                columns.extend(self.fields_of(value)?);
                continue;
            }
            // The list is a column of its own, so that its length is that of the same list even if it is random.
            let value = if is_numbered { Expr::Column(self.key_column("list", value)?) } else { value };
            lengths.push(cast(self.call("array_length", vec![value.clone()])?, DataType::Int64));
            columns.push(Labelled::new(&label, self.define_unnest(&label, value, keeps_empty)?));
        }
        if is_numbered {
            let numbers = self.call("generate_series", vec![lit(1_i64), self.call("greatest", lengths)?])?;
            columns.push(Labelled::new("ordinality", self.define_unnest("ordinality", numbers, keeps_empty)?));
        }
        let wanted = distinct(columns.iter().map(|one| &one.column));
        if let Some(call) = self.frame()?.definitions.call_behind(&wanted) {
            return Err(call.misplaced("FROM"));
        }
        Ok((self.provide(rows, wanted, UNGROUPED)?, columns))
    }

    /// Repeats each row of `left` for the elements of its lists, side by side.
    pub(super) fn unnest_beside(
        &mut self,
        left: Relation,
        factor: &TableFactor,
        keeps_empty: bool,
    ) -> Result<Relation> {
        let TableFactor::UNNEST { alias, array_exprs, with_offset, with_ordinality, .. } = factor else {
            return Err(Error::internal("this table is no unnest"));
        };
        refuse([(*with_offset, "WITH OFFSET")])?;
        let bind = |binder: &mut Self| {
            let lists = array_exprs.iter().map(|list| Ok((format!("unnest({list})"), binder.value(list)?)));
            let lists = lists.collect::<Result<_>>()?;
            binder.elements(left.plan, lists, *with_ordinality, keeps_empty)
        };
        let frame = Frame { columns: left.columns, ..Frame::default() };
        let ((plan, own), frame) = self.lateral(|binder| binder.within(frame, bind))?;
        Ok(Relation { plan, columns: [frame.columns, aliased(own, alias.as_ref())?].concat() })
    }
}
