//! Turns statements that write rows into the plans of `dml`.

mod change;
mod evolve;
mod insert;

use datafusion::sql::sqlparser::ast::{Expr, Ident};

use crate::bind::names::{can_mean, pick};
use crate::error::{Error, ErrorClass, Result};
use crate::table::Table;

/// The index of each named column. Fails on one that the table lacks or that is named twice.
fn column_indexes<'a>(table: &dyn Table, names: impl IntoIterator<Item = &'a Ident>) -> Result<Vec<usize>> {
    let mut indexes = Vec::new();
    for name in names {
        let found = pick(name, table.schema().fields.iter().enumerate(), |(_, field)| &field.name)?;
        let (index, field) = found.ok_or_else(|| {
            let error = Error::of(ErrorClass::ColumnNotFound, format!("table {} has no column {name}", table.name()))
                .at(name.span);
            error.suggesting(&name.value, table.schema().fields.iter().map(|field| &field.name))
        })?;
        if indexes.contains(&index) {
            return Err(Error::invalid(format!("column {} is given a value twice", field.name)));
        }
        indexes.push(index);
    }
    Ok(indexes)
}

fn is_default(value: &Expr) -> bool {
    matches!(value, Expr::Identifier(word) if word.quote_style.is_none() && can_mean(word, "default"))
}

pub(crate) fn check_width(table: &dyn Table, columns: usize, values: usize) -> Result<()> {
    match columns == values {
        true => Ok(()),
        false => {
            Err(Error::invalid(format!("the insert into {} has {values} values for {columns} columns", table.name())))
        }
    }
}
