//! Finds the tables and metadata columns that a statement names, so that they can be loaded first.

use datafusion::sql::sqlparser::ast::{Expr, Ident, ObjectName, Query, TableFactor, TableFunctionArgs, VisitMut, With};

use super::names::can_mean;
use crate::error::Result;
use crate::syntax::visit::{Visitor, visit};
use crate::table::MetadataColumn;

#[derive(Debug, Clone, Default)]
pub(crate) struct Mentions {
    pub tables: Vec<(ObjectName, Option<TableFunctionArgs>)>,
    pub metadata_columns: Vec<MetadataColumn>,
    /// The names of the calls, in lower case, since a function of the session's can name more tables.
    pub functions: Vec<String>,
    /// One for each query that the walk is in.
    scopes: Vec<WithScope>,
}

#[derive(Debug, Clone)]
struct WithScope {
    names: Vec<Ident>,
    /// How many of the names can be used here. The walk meets the WITH queries first, and in order.
    visible: usize,
}

/// Equal for two table factors that are written alike.
pub(crate) fn factor_key(name: &ObjectName, arguments: Option<&TableFunctionArgs>) -> String {
    let parts: Vec<_> =
        name.0.iter().map(|part| part.as_ident().map(|ident| (&ident.value, ident.quote_style))).collect();
    format!(
        "{parts:?} {:?}",
        arguments.map(|arguments| arguments.args.iter().map(ToString::to_string).collect::<Vec<_>>())
    )
}

/// The metadata column that has what a function of DataFusion's tells about a row's file.
pub(crate) fn column_of_function(function: &str) -> Option<MetadataColumn> {
    let known = [("input_file_name", MetadataColumn::File), ("file_row_index", MetadataColumn::Pos)];
    known.into_iter().find_map(|(name, column)| name.eq_ignore_ascii_case(function).then_some(column))
}

impl Mentions {
    pub fn add(&mut self, node: &mut impl VisitMut) {
        // None of the hooks below fails.
        let _ = visit(node, self);
    }

    pub fn extend(&mut self, other: &Self) {
        self.tables.extend_from_slice(&other.tables);
        other.metadata_columns.iter().for_each(|column| self.add_column(&Ident::new(column.name())));
        other.functions.iter().for_each(|name| self.add_function(&Ident::new(name).into()));
    }

    /// The WITH before a write. Its queries hide the tables that the write names.
    pub fn add_with(&mut self, with: &mut With) {
        let is_own = |name: &ObjectName| {
            with.cte_tables.iter().any(|own| matches!(&name.0[..], [only] if only.as_ident() == Some(&own.alias.name)))
        };
        self.tables.retain(|(name, arguments)| arguments.is_some() || !is_own(name));
        self.add(with);
    }

    fn add_function(&mut self, name: &ObjectName) {
        let name = name.0.last().and_then(|last| last.as_ident()).map(|last| last.value.to_lowercase());
        self.functions.extend(name.filter(|name| !self.functions.contains(name)));
    }

    fn add_column(&mut self, written: &Ident) {
        let column = MetadataColumn::ALL.into_iter().find(|column| can_mean(written, column.name()));
        self.metadata_columns.extend(column.filter(|column| !self.metadata_columns.contains(column)));
    }
}

impl Visitor for Mentions {
    fn enter_query(&mut self, query: &mut Query) -> Result<()> {
        let names = query.with.iter().flat_map(|with| &with.cte_tables).map(|one| one.alias.name.clone()).collect();
        self.scopes.push(WithScope { names, visible: 0 });
        Ok(())
    }

    fn leave_query(&mut self) {
        self.scopes.pop();
        if let Some(outer) = self.scopes.last_mut() {
            outer.visible += 1;
        }
    }

    fn leave_table(&mut self, factor: &mut TableFactor) {
        let TableFactor::Table { name, args, .. } = factor else { return };
        if args.is_some() {
            self.add_function(name);
        }
        let mut with_queries = self.scopes.iter().flat_map(|scope| scope.names.iter().take(scope.visible));
        let is_with_query =
            matches!(&name.0[..], [only] if args.is_none() && with_queries.any(|own| only.as_ident() == Some(own)));
        if !is_with_query {
            self.tables.push((name.clone(), args.clone()));
        }
    }

    fn enter_expr(&mut self, expr: &mut Expr) -> Result<()> {
        match expr {
            Expr::Identifier(name) => self.add_column(name),
            Expr::CompoundIdentifier(names) => names.iter().for_each(|name| self.add_column(name)),
            Expr::Function(call) if let Some(column) = column_of_function(&call.name.to_string()) => {
                self.add_column(&Ident::new(column.name()))
            }
            Expr::Function(call) => self.add_function(&call.name),
            _ => {}
        }
        Ok(())
    }
}
