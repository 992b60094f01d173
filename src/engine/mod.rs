//! What sessions share: catalogs and their connections, the memory pool, the cache and the threads.

mod admission;
mod builder;
mod limits;
mod pool;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::MemoryLimit;
use parking_lot::Mutex;
use tokio::runtime::{Handle, Runtime};
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::JoinHandle;
use tracing::instrument::WithSubscriber;

use self::admission::Admission;
pub use self::builder::EngineBuilder;
pub(crate) use self::builder::LimitSource;
pub(crate) use self::limits::STACK_BYTES;
use crate::catalog::{Attached, CatalogOptions};
use crate::error::{Error, Result};
use crate::storage::Storage;
use crate::threads::no_thread;

/// A warehouse with its catalogs, memory pool, cache and threads, on which any number of sessions can work at once.
///
/// A clone is another handle to the same engine.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let warehouse = tempfile::tempdir()?;
/// let engine = nunatak::Engine::builder(&warehouse).with_memory_limit(1 << 30).open()?;
/// let (writer, reader) = (engine.session()?, engine.session()?);
/// reader.set_read_only();
///
/// writer.prepare("CREATE TABLE t AS SELECT 1 AS id").await?.collect().await?;
/// assert_eq!(reader.sql("SELECT * FROM t").await?.count().await?, 1);
/// assert!(reader.prepare("DROP TABLE t").await.is_err());
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Engine(Arc<Shared>);

struct Shared {
    /// What each session's state starts from.
    state: SessionState,
    /// With the storage properties of the configuration files, and no session's.
    storage: Storage,
    main: Attached,
    attached: Mutex<Vec<Attached>>,
    configured: BTreeMap<String, Result<CatalogOptions>>,
    /// Those of the configured catalogs that a session has needed.
    connected: Mutex<HashMap<String, Attached>>,
    /// The name of the dialect that the user's configuration gives each new session.
    dialect: Option<String>,
    warnings: Vec<Error>,
    admission: Admission,
    runtime: Handle,
    /// Such a session keeps its credentials and its tables in the engine itself.
    has_one_session: bool,
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("memory_limit", &self.memory_limit()).finish_non_exhaustive()
    }
}

impl Engine {
    /// The settings of an engine whose catalog `main` is the folder `warehouse`, which is made at the first write.
    pub fn builder(warehouse: impl AsRef<Path>) -> EngineBuilder {
        EngineBuilder::new(warehouse.as_ref())
    }

    /// A runtime for [`EngineBuilder::with_runtime`], whose stacks are large enough for any statement.
    ///
    /// It has `threads` threads, or else one for each core, but no more than fit the process's limits.
    pub fn runtime(threads: Option<NonZeroUsize>) -> Result<Runtime> {
        limits::build_runtime(threads).map_err(no_thread)
    }

    /// Attaches a catalog for every session that is made from now on. They share its connections and its credentials.
    pub async fn attach(&self, name: &str, options: CatalogOptions) -> Result<()> {
        let new = self.connect(name, options, &self.0.storage).await?;
        let mut attached = self.0.attached.lock();
        if attached.iter().chain([&self.0.main]).any(|other| other.catalog.name().eq_ignore_ascii_case(name)) {
            return Err(Error::invalid(format!("a catalog named {name} is already attached")));
        }
        attached.push(new);
        Ok(())
    }

    /// The bytes that all statements and the cache may hold together. `None` if an application's pool has no limit.
    pub fn memory_limit(&self) -> Option<usize> {
        match self.0.state.runtime_env().memory_pool.memory_limit() {
            MemoryLimit::Finite(bytes) => Some(bytes),
            MemoryLimit::Infinite | MemoryLimit::Unknown => None,
        }
    }

    /// The bytes that its memory pool has given out now.
    pub fn memory_used(&self) -> usize {
        self.0.state.runtime_env().memory_pool.reserved()
    }

    /// The faults in the user's configuration files that the engine could open in spite of.
    pub fn configuration_warnings(&self) -> &[Error] {
        &self.0.warnings
    }

    pub(crate) fn configured_dialect(&self) -> Option<&str> {
        self.0.dialect.as_deref()
    }

    /// Waits up to five seconds for the files of failed writes to leave their buckets. Call it before the process exits.
    pub async fn finish_cleanups(&self) {
        self.0.storage.finish_cleanups().await;
    }

    #[cfg(feature = "serve")]
    pub(crate) fn main(&self) -> &dyn crate::catalog::Catalog {
        &*self.0.main.catalog
    }

    pub(crate) fn has_one_session(&self) -> bool {
        self.0.has_one_session
    }

    pub(crate) fn state(&self) -> &SessionState {
        &self.0.state
    }

    pub(crate) fn storage(&self) -> &Storage {
        &self.0.storage
    }

    /// `main` and the other shared catalogs, which reach files with the credentials of a session's `storage`.
    pub(crate) fn catalogs(&self, storage: &Storage) -> (Attached, Vec<Attached>) {
        let others = self.0.attached.lock().iter().map(|attached| attached.in_session(storage)).collect();
        (self.0.main.in_session(storage), others)
    }

    pub(crate) fn configured_names(&self) -> impl Iterator<Item = &String> {
        self.0.configured.keys().filter(|name| !name.eq_ignore_ascii_case(self.0.main.catalog.name()))
    }

    /// Opens a catalog that only the owner of `storage` will use.
    pub(crate) async fn connect(&self, name: &str, options: CatalogOptions, storage: &Storage) -> Result<Attached> {
        Box::pin(options.resolved(&self.0.configured)?.open(name, storage)).await
    }

    /// A catalog of the configuration files, for a session.
    pub(crate) async fn configured(&self, name: &str, storage: &Storage) -> Result<Attached> {
        let options = CatalogOptions::new("", name);
        // A catalog's requests may be signed with storage credentials, so a session with its own shares no connection.
        if storage.properties() != self.0.storage.properties() {
            return self.connect(name, options, storage).await;
        }
        if let Some(known) = self.0.connected.lock().get(name) {
            return Ok(known.in_session(storage));
        }
        let new = self.connect(name, options, &self.0.storage).await?;
        Ok(self.0.connected.lock().entry(name.to_owned()).or_insert(new).in_session(storage))
    }

    /// Waits until a statement may start. It keeps the result for as long as its memory grows.
    pub(crate) async fn admit(&self) -> Option<OwnedSemaphorePermit> {
        self.0.admission.admit().await
    }

    /// Runs work on the engine's threads. Its warnings go to the caller's subscriber.
    pub(crate) fn spawn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.0.runtime.spawn(work.with_current_subscriber())
    }
}
