//! A catalog in a SQLite file.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::types::ValueRef;
use rusqlite::{ErrorCode, OpenFlags, params_from_iter};

use super::connection::{Cell, Connection, Connector, Dialect};
use crate::error::{Error, ErrorKind, Result};

const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

/// Its folder must exist by the first write.
pub(crate) struct SqliteFile(pub PathBuf);

impl Connector for SqliteFile {
    fn connection(&self) -> Box<dyn Connection> {
        Box::new(Sqlite { path: self.0.clone(), connection: None, has_journal: false })
    }

    fn file(&self) -> Option<&Path> {
        Some(&self.0)
    }
}

struct Sqlite {
    path: PathBuf,
    connection: Option<rusqlite::Connection>,
    has_journal: bool,
}

impl Sqlite {
    fn failed(&self, error: &rusqlite::Error) -> Error {
        let is_full = error.sqlite_error_code() == Some(ErrorCode::DiskFull);
        let kind = if is_full { ErrorKind::ResourceExhausted } else { ErrorKind::Io };
        Error::new(kind, format!("catalog file {}: {error}", self.path.display()))
    }

    fn with<T>(&self, work: impl FnOnce(&rusqlite::Connection) -> rusqlite::Result<T>) -> Result<T> {
        let connection = self.connection.as_ref().ok_or(rusqlite::Error::InvalidQuery);
        connection.and_then(work).map_err(|error| self.failed(&error))
    }
}

/// A journal that stays in place needs no folder sync to make a commit durable. Unlike a
/// write-ahead log it leaves the file whole by itself, and readable from a read-only folder.
fn prepare_journal(connection: &rusqlite::Connection) -> rusqlite::Result<()> {
    if connection.pragma_query_value(None, "journal_mode", |row| row.get::<_, String>(0))? != "wal" {
        connection.pragma_update(None, "journal_mode", "PERSIST")?;
    }
    connection.pragma_update(None, "synchronous", "FULL")
}

impl Connection for Sqlite {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn begin(&mut self, writes: bool) -> Result<bool> {
        if self.connection.is_none() {
            if !writes && !self.path.exists() {
                return Ok(false);
            }
            let mut flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
            flags.set(OpenFlags::SQLITE_OPEN_CREATE, writes);
            let connection = rusqlite::Connection::open_with_flags(&self.path, flags);
            let connection =
                connection.and_then(|connection| connection.busy_timeout(BUSY_TIMEOUT).map(|()| connection));
            let connection = connection.map_err(|error| self.failed(&error))?;
            connection.set_prepared_statement_cache_capacity(64);
            self.connection = Some(connection);
        }
        if writes && !self.has_journal {
            self.with(prepare_journal)?;
            self.has_journal = true;
        }
        self.execute(if writes { "BEGIN IMMEDIATE" } else { "BEGIN" }, &[]).map(|_| true)
    }

    fn commit(&mut self) -> Result<()> {
        self.with(|connection| Ok(connection.execute_batch("COMMIT")))?.map_err(|error| {
            match error.sqlite_error_code() {
                // SQLite has then rolled back, or has not begun to write.
                Some(ErrorCode::DatabaseBusy | ErrorCode::DiskFull) => self.failed(&error),
                _ => self.failed(&error).with_kind(ErrorKind::CommitUnknown),
            }
        })
    }

    fn roll_back(&mut self) {
        // After some errors SQLite has done it already.
        let _ = self.execute("ROLLBACK", &[]);
    }

    fn execute(&self, statement: &str, values: &[Option<&str>]) -> Result<u64> {
        self.with(|connection| {
            connection.prepare_cached(&statement.replace('$', "?"))?.execute(params_from_iter(values))
        })
        .map(|count| count as u64)
    }

    fn query(&self, query: &str, values: &[Option<&str>]) -> Result<Vec<Vec<Cell>>> {
        let cells = |row: &rusqlite::Row| {
            let cell = |index| match row.get_ref(index)? {
                ValueRef::Null => Ok(Cell::Null),
                ValueRef::Integer(number) => Ok(Cell::Integer(number)),
                ValueRef::Text(_) => row.get(index).map(Cell::Text),
                ValueRef::Real(_) | ValueRef::Blob(_) => Ok(Cell::Other),
            };
            (0..row.as_ref().column_count()).map(cell).collect()
        };
        self.with(|connection| {
            connection.prepare_cached(&query.replace('$', "?"))?.query_map(params_from_iter(values), cells)?.collect()
        })
    }
}
