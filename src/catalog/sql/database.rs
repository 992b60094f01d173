//! Transactions on the database of a SQL catalog, whichever it is.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::rows::Rows;
use crate::error::{Error, ErrorKind, Result, task_failed};
use crate::storage::location::{below, canonical, join};

/// A row's texts by the names of their columns. A NULL is left out.
pub(super) type Row = std::collections::HashMap<String, String>;

/// Statements have parameters `$1`, `$2` and so on. Its calls block.
pub(super) trait Connection: Send {
    /// Connects if need be. False if there is nothing to read, and reading must not create it.
    fn begin(&mut self, writes: bool) -> Result<bool>;

    /// Fails with `CommitUnknown` if it may have succeeded.
    fn commit(&mut self) -> Result<()>;

    fn roll_back(&mut self);

    /// Gives the count of changed rows.
    fn execute(&self, statement: &str, values: &[Option<&str>]) -> Result<u64>;

    fn query(&self, query: &str, values: &[Option<&str>]) -> Result<Vec<Row>>;

    /// The database's file, if it is one on this machine.
    fn file(&self) -> Option<&Path> {
        None
    }

    /// None if there is no such table.
    fn columns(&self, table: &str) -> Result<Vec<String>>;
}

/// Which of the tables and columns exist. A catalog only ever gains them.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Layout {
    pub has_tables: bool,
    pub has_properties: bool,
    /// Schema V0 has no column for an entry's type.
    pub has_types: bool,
    pub has_homes: bool,
}

pub(super) struct Database {
    /// What `catalog_name` holds in this catalog's rows.
    catalog_name: String,
    /// The warehouse folder of the embedded catalog.
    home: Option<String>,
    file: Option<String>,
    /// With the layout, once a write has completed it.
    connection: Mutex<(Box<dyn Connection>, Option<Layout>)>,
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Database").field("catalog_name", &self.catalog_name).finish_non_exhaustive()
    }
}

impl Database {
    pub fn new(connection: Box<dyn Connection>, catalog_name: &str, home: Option<String>) -> Arc<Self> {
        let file = connection.file().and_then(|path| canonical(path.to_str()?).ok());
        Arc::new(Self { catalog_name: catalog_name.to_owned(), home, file, connection: Mutex::new((connection, None)) })
    }

    /// Fails if making `folder` would take a name that SQLite needs, such as `catalog.db-wal`.
    pub fn check_is_apart_from(&self, folder: &str) -> Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        // Some file systems ignore the case.
        let (inside, file) = (join(folder, "").to_lowercase(), file.to_lowercase());
        match ["", "-journal", "-shm", "-wal"].iter().any(|ending| below(&format!("{file}{ending}"), &inside).is_some())
        {
            true => Err(Error::invalid(format!(
                "the folder {folder} would take the name of one of the catalog's own files"
            ))),
            false => Ok(()),
        }
    }

    fn rows<'a>(&'a self, connection: &'a dyn Connection, known: Option<Layout>) -> Result<Rows<'a>> {
        let layout = known.map_or_else(|| Layout::of(connection, self.home.is_some()), Ok)?;
        Ok(Rows { connection, catalog: Some(&self.catalog_name), layout })
    }

    /// Gives the default value, and creates nothing, if there is no catalog yet.
    pub async fn read<T: Default + Send + 'static>(
        self: &Arc<Self>,
        query: impl FnOnce(&Rows) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let this = Arc::clone(self);
        let read = move || {
            let (connection, known) = &mut *this.connection.lock();
            if !connection.begin(false)? {
                return Ok(T::default());
            }
            let result = this.rows(&**connection, *known).and_then(|rows| {
                *known = known.or(Some(rows.layout).filter(|layout| this.home.is_none() && layout.is_complete()));
                if rows.layout.has_tables { query(&rows) } else { Ok(T::default()) }
            });
            connection.roll_back();
            result
        };
        tokio::task::spawn_blocking(read).await.map_err(task_failed)?
    }

    /// One transaction, committed if `change` returns true.
    pub async fn write(self: &Arc<Self>, change: impl FnOnce(&Rows) -> Result<bool> + Send + 'static) -> Result<bool> {
        let this = Arc::clone(self);
        let write = move || {
            let (connection, known) = &mut *this.connection.lock();
            connection.begin(true)?;
            let changed = this.rows(&**connection, *known).and_then(|mut rows| {
                if known.is_none() {
                    rows.prepare(this.home.as_deref())?;
                }
                Ok(change(&rows)?.then_some(rows.layout))
            });
            let Ok(Some(layout)) = changed else {
                connection.roll_back();
                return changed.map(|_| false);
            };
            connection.commit().inspect_err(|_| connection.roll_back())?;
            *known = Some(layout).filter(Layout::is_complete);
            Ok::<_, Error>(true)
        };
        let written = tokio::task::spawn_blocking(write).await;
        written.map_err(|error| task_failed(error).with_kind(ErrorKind::CommitUnknown))?
    }
}

impl Layout {
    fn of(connection: &dyn Connection, is_embedded: bool) -> Result<Self> {
        let entries = connection.columns("iceberg_tables")?;
        Ok(Self {
            has_tables: !entries.is_empty(),
            has_properties: !connection.columns("iceberg_namespace_properties")?.is_empty(),
            has_types: entries.iter().any(|column| column == "iceberg_type"),
            has_homes: is_embedded && !connection.columns("nunatak_homes")?.is_empty(),
        })
    }

    fn is_complete(&self) -> bool {
        self.has_types && self.has_properties
    }
}
