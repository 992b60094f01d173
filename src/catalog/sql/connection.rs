//! What a SQL catalog needs of its database's driver, and the types in which rows come back.

use std::path::Path;

use crate::error::{Error, Result};

/// Makes the connections of a pool.
pub(crate) trait Connector: Send + Sync {
    /// Touches nothing: it connects at its first transaction.
    fn connection(&self) -> Box<dyn Connection>;

    /// The database's file, if it is one on this machine.
    fn file(&self) -> Option<&Path> {
        None
    }
}

/// Statements have parameters `$1`, `$2` and so on. Its calls block.
pub(crate) trait Connection: Send {
    fn dialect(&self) -> Dialect;

    /// Connects if need be. False if there is nothing to read, and reading must not create it.
    fn begin(&mut self, writes: bool) -> Result<bool>;

    /// Fails with `CommitUnknown` if it may have succeeded.
    fn commit(&mut self) -> Result<()>;

    fn roll_back(&mut self);

    /// Gives the count of changed rows.
    fn execute(&self, statement: &str, values: &[Option<&str>]) -> Result<u64>;

    fn query(&self, query: &str, values: &[Option<&str>]) -> Result<Vec<Vec<Cell>>>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    Sqlite,
    Postgres,
}

/// A table's name with its ASCII letters in lower case. In a Turkish locale, `lower` alone would not make an `i` of an `I`.
pub(super) const FOLDED_NAME: &str = "lower(replace(table_name, 'I', 'i'))";

#[derive(Debug)]
pub(crate) enum Cell {
    Null,
    Text(String),
    Integer(i64),
    Other,
}

impl dyn Connection + '_ {
    /// Fails if a row is not of the type `T`.
    pub(super) fn rows<T: FromCells>(&self, query: &str, values: &[Option<&str>]) -> Result<Vec<T>> {
        let mismatch = || Error::invalid("a table of the catalog's database has a column of an unexpected type");
        self.query(query, values)?.into_iter().map(|row| T::take(&mut row.into_iter()).ok_or_else(mismatch)).collect()
    }

    /// The names of a table's columns. None if there is no such table.
    pub(super) fn columns(&self, table: &str) -> Result<Vec<String>> {
        let query = match self.dialect() {
            Dialect::Sqlite => "SELECT name FROM pragma_table_info($1)",
            Dialect::Postgres => {
                "SELECT attname::text FROM pg_attribute WHERE attrelid = to_regclass($1) AND NOT attisdropped"
            }
        };
        self.rows(query, &[Some(table)])
    }
}

/// A value that is read from the next cells of a row.
pub(super) trait FromCells: Sized {
    fn take(cells: &mut impl Iterator<Item = Cell>) -> Option<Self>;
}

impl FromCells for String {
    fn take(cells: &mut impl Iterator<Item = Cell>) -> Option<Self> {
        if let Cell::Text(text) = cells.next()? { Some(text) } else { None }
    }
}

impl FromCells for i64 {
    fn take(cells: &mut impl Iterator<Item = Cell>) -> Option<Self> {
        if let Cell::Integer(number) = cells.next()? { Some(number) } else { None }
    }
}

/// `T` must take one cell.
impl<T: FromCells> FromCells for Option<T> {
    fn take(cells: &mut impl Iterator<Item = Cell>) -> Option<Self> {
        match cells.next()? {
            Cell::Null => Some(None),
            cell => T::take(&mut std::iter::once(cell)).map(Some),
        }
    }
}

impl<A: FromCells, B: FromCells> FromCells for (A, B) {
    fn take(cells: &mut impl Iterator<Item = Cell>) -> Option<Self> {
        Some((A::take(cells)?, B::take(cells)?))
    }
}
