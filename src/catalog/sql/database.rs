//! Transactions on the database of a SQL catalog, through a pool of connections.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::connection::{Connection, Connector};
use super::rows::{Layout, Rows};
use crate::error::{Error, ErrorKind, Result};
use crate::storage::location::{below, canonical, join};
use crate::threads::BlockingPool;

const MAX_CONNECTIONS: u32 = 8;

pub(super) struct Database {
    /// What `catalog_name` holds in this catalog's rows.
    catalog_name: String,
    /// The warehouse folder of the embedded catalog.
    home: Option<String>,
    file: Option<String>,
    connector: Box<dyn Connector>,
    idle: Mutex<Vec<Box<dyn Connection>>>,
    permits: Arc<Semaphore>,
    /// Set once there is nothing more to create. A catalog only ever gains tables and columns.
    layout: Mutex<Option<Layout>>,
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Database").field("catalog_name", &self.catalog_name).finish_non_exhaustive()
    }
}

impl Database {
    pub fn new(connector: Box<dyn Connector>, catalog_name: &str, home: Option<String>) -> Arc<Self> {
        Arc::new(Self {
            catalog_name: catalog_name.to_owned(),
            home,
            file: connector.file().and_then(|path| canonical(path.to_str()?).ok()),
            connector,
            idle: Mutex::default(),
            permits: Arc::new(Semaphore::new(MAX_CONNECTIONS as usize)),
            layout: Mutex::default(),
        })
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

    /// Waits for a connection, and does the work with it on a thread that may block. It fails if that thread does.
    async fn with_connection<T: Send + 'static>(
        self: &Arc<Self>,
        writes: bool,
        work: impl FnOnce(&Self, &mut dyn Connection) -> T + Send + 'static,
    ) -> Result<T> {
        // SQLite's readers and its one writer lock each other out, and then poll. Waiting here is faster, and fair.
        let count = if writes && self.file.is_some() { MAX_CONNECTIONS } else { 1 };
        let permits = Arc::clone(&self.permits).acquire_many_owned(count).await.map_err(Error::internal)?;
        let this = Arc::clone(self);
        let borrow = move || {
            let idle = this.idle.lock().pop();
            let mut connection = idle.unwrap_or_else(|| this.connector.connection());
            let result = work(&this, &mut *connection);
            this.idle.lock().push(connection);
            drop(permits);
            result
        };
        BlockingPool::Catalog.run(borrow).await
    }

    fn rows<'a>(&'a self, connection: &'a dyn Connection, known: Option<Layout>) -> Result<Rows<'a>> {
        let layout = known.map_or_else(|| Layout::of(connection), Ok)?;
        Ok(Rows { connection, catalog: Some(&self.catalog_name), layout, is_embedded: self.home.is_some() })
    }

    /// Gives the default value, and creates nothing, if there is no catalog yet.
    pub async fn read<T: Default + Send + 'static>(
        self: &Arc<Self>,
        query: impl FnOnce(&Rows) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let read = |this: &Self, connection: &mut dyn Connection| {
            if !connection.begin(false)? {
                return Ok(T::default());
            }
            let known = *this.layout.lock();
            let result = this.rows(connection, known).and_then(|rows| {
                // The embedded catalog's first write has more to do.
                if this.home.is_none() && rows.layout.is_complete() {
                    this.layout.lock().get_or_insert(rows.layout);
                }
                if rows.layout.has_tables { query(&rows) } else { Ok(T::default()) }
            });
            connection.roll_back();
            result
        };
        self.with_connection(false, read).await?
    }

    /// One transaction, committed if `change` returns true.
    pub async fn write(self: &Arc<Self>, change: impl FnOnce(&Rows) -> Result<bool> + Send + 'static) -> Result<bool> {
        let write = |this: &Self, connection: &mut dyn Connection| {
            connection.begin(true)?;
            let known = *this.layout.lock();
            let changed = this.rows(connection, known).and_then(|mut rows| {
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
            *this.layout.lock() = Some(layout).filter(Layout::is_complete);
            Ok(true)
        };
        let written = self.with_connection(true, write).await;
        written.map_err(|error| error.with_kind(ErrorKind::CommitUnknown))?
    }
}
