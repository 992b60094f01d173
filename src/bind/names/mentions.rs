//! Finds the tables and metadata columns that a statement names, so that they can be loaded first.

use datafusion::sql::sqlparser::ast::{Expr, Ident, ObjectName, TableFactor, TableFunctionArgs, VisitMut};

use super::can_mean;
use crate::error::Result;
use crate::syntax::visit::{Visitor, visit};
use crate::table::MetadataColumn;

#[derive(Debug, Default)]
pub(crate) struct Mentions {
    pub tables: Vec<(ObjectName, Option<TableFunctionArgs>)>,
    pub metadata_columns: Vec<MetadataColumn>,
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

impl Mentions {
    pub fn add(&mut self, node: &mut impl VisitMut) {
        // None of the hooks below fails.
        let _ = visit(node, self);
    }

    fn add_column(&mut self, written: &Ident) {
        let column = MetadataColumn::ALL.into_iter().find(|column| can_mean(written, column.name()));
        self.metadata_columns.extend(column.filter(|column| !self.metadata_columns.contains(column)));
    }
}

impl Visitor for Mentions {
    fn leave_table(&mut self, factor: &mut TableFactor) {
        if let TableFactor::Table { name, args, .. } = factor {
            self.tables.push((name.clone(), args.clone()));
        }
    }

    fn enter_expr(&mut self, expr: &mut Expr) -> Result<()> {
        match expr {
            Expr::Identifier(name) => self.add_column(name),
            Expr::CompoundIdentifier(names) => names.iter().for_each(|name| self.add_column(name)),
            _ => {}
        }
        Ok(())
    }
}
