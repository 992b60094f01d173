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
use crate::bind::names::{Binding, factor_key};
use crate::bind::planner::table_reference;
use crate::bind::plans::{self, named, one_row};
use crate::dialect::mark_explicit_cast;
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
        let (relation, alias) = match factor {
            TableFactor::Table { sample: Some(_), .. } | TableFactor::Derived { sample: Some(_), .. } => {
                return Err(Error::unsupported("TABLESAMPLE is not supported"));
            }
            TableFactor::Table { version, partitions, name, .. } if version.is_some() || !partitions.is_empty() => {
                return Err(Error::unsupported(format!("a version or PARTITION clause on {name} is not supported")));
            }
            TableFactor::Table { name, args, alias, with_hints, with_ordinality, json_path, index_hints, .. } => {
                refuse([
                    (!with_hints.is_empty(), "WITH (...) after a table"),
                    (json_path.is_some() || !index_hints.is_empty(), "a path or an index after a table"),
                    (args.as_ref().is_some_and(|args| args.settings.is_some()), "SETTINGS in a table function"),
                    (*with_ordinality, "except after unnest, WITH ORDINALITY"),
                ])?;
                let loaded = self.tables.known.tables.get(&factor_key(name, args.as_ref()));
                let with_query = if args.is_none() { self.with_query(name)? } else { None };
                let relation = match (with_query, loaded, args) {
                    (Some(relation), ..) => relation,
                    (None, Some(table), _) => self.scan(table.as_ref().map_err(Error::clone)?, args.is_some())?,
                    (None, None, Some(arguments)) => self.table_function(name, &arguments.args)?,
                    (None, None, None) => return Err(Error::internal(format!("table {name} was not loaded"))),
                };
                (relation, alias)
            }
            TableFactor::Function { name, args, alias, with_ordinality, .. } => {
                refuse([(*with_ordinality, "except after unnest, WITH ORDINALITY")])?;
                (self.table_function(name, args)?, alias)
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
        Ok(Relation { columns: aliased(relation.columns, alias.as_ref())?, ..relation })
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
        let mut relation = self.adopt(LogicalPlanBuilder::scan(table_reference(written), source, None)?.build()?)?;

        for column in relation.columns.iter_mut().skip(table.columns.len()) {
            column.visibility = Visibility::Hidden;
        }
        Ok(Relation { columns: of_table(relation.columns, &TableName::new(&table.path, written)), ..relation })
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
            return Err(Error::unsupported(format!(
                "the table function {name} takes only constants; use unnest({name}(...))"
            )));
        }
        let source = self.tables.context.get_table_function_source(&name, arguments)?;
        let relation = self.adopt(LogicalPlanBuilder::scan(TableReference::bare(&*name), source, None)?.build()?)?;
        Ok(Relation { columns: of_table(relation.columns, &TableName::alias(&name)), ..relation })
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
            let (mut columns, mut lengths) = (Vec::new(), Vec::new());
            for list in array_exprs {
                let value = binder.value(list)?;
                if matches!(binder.type_of(&value)?, DataType::Struct(_)) {
                    columns.extend(binder.fields_of(value)?);
                    continue;
                }
                // The list is a column of its own, so that its length is that of the same list even if it is random.
                let value = if *with_ordinality { Expr::Column(binder.key_column("list", value)?) } else { value };
                lengths.push(value.clone());
                let label = format!("unnest({list})");
                columns.push(Labelled::new(&label, binder.define_unnest(&label, value, keeps_empty)?));
            }
            if *with_ordinality {
                let length = |list| binder.call("array_length", vec![list]).map(|length| cast(length, DataType::Int64));
                let lengths = lengths.into_iter().map(length).collect::<Result<_>>()?;
                let numbers = binder.call("generate_series", vec![lit(1_i64), binder.call("greatest", lengths)?])?;
                columns.push(Labelled::new("ordinality", binder.define_unnest("ordinality", numbers, keeps_empty)?));
            }
            let wanted = distinct(columns.iter().map(|one| &one.column));
            if let Some(call) = binder.frame()?.definitions.call_behind(&wanted) {
                return Err(call.misplaced("FROM"));
            }
            Ok((binder.provide(left.plan, wanted, UNGROUPED)?, columns))
        };
        let frame = Frame { columns: left.columns, ..Frame::default() };
        let ((plan, own), frame) = self.lateral(|binder| binder.within(frame, bind))?;
        Ok(Relation { plan, columns: [frame.columns, aliased(own, alias.as_ref())?].concat() })
    }

    pub(super) fn values(&mut self, values: &ast::Values) -> Result<Relation> {
        let cell = |binder: &mut Self, cell: &ast::Expr| match super::select::unbracketed(cell) {
            ast::Expr::Cast { .. } => {
                let mut cell = cell.clone();
                mark_explicit_cast(&mut cell);
                binder.value(&cell)
            }
            _ => binder.value(cell),
        };
        let rows: Vec<Vec<Expr>> = self.over(&mut Vec::new(), "VALUES", |binder| {
            values.rows.iter().map(|row| row.content.iter().map(|value| cell(binder, value)).collect()).collect()
        })?;
        let width = rows.first().map_or(0, Vec::len);
        if let Some(other) = rows.iter().find(|row| row.len() != width) {
            let cause =
                format!("the rows of VALUES differ in length: one has {width} values, and another {}", other.len());
            return Err(Error::of(ErrorClass::InvalidStatement, cause));
        }
        // DataFusion evaluates VALUES while it plans, when there is no outer row and no subquery can run.
        if rows.iter().flatten().all(plans::is_self_contained) {
            return self.adopt(LogicalPlanBuilder::values(rows)?.build()?);
        }
        let labels = (1..=width).map(|position| format!("column{position}"));
        let label = |(label, value): (String, &Expr)| Ok(Labelled::new(&label, self.column_for(&label, value)?));
        let columns = labels.zip(rows.first().into_iter().flatten()).map(label).collect::<Result<Vec<_>>>()?;
        let select = |row: Vec<Expr>| -> Result<LogicalPlan> {
            let exprs = row.into_iter().zip(&columns).map(|(value, own)| named(value, &own.column)).collect();
            self.decorrelator().node(plans::project(one_row(), exprs)?)
        };
        Ok(Relation { plan: plans::union(rows.into_iter().map(select).collect::<Result<_>>()?)?, columns })
    }
}
