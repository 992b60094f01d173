//! An engine's settings.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::execution::memory_pool::MemoryPool;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::admission::Admission;
use super::pool::SharedPool;
use super::{Engine, Shared, limits};
use crate::catalog::{Attached, Catalog, Configuration, SqlCatalog};
use crate::error::{Error, Result};
use crate::storage::{DiskCache, LendingPool, LocalFileIo, Storage};

/// The settings of an [`Engine`] that is yet to be opened. [`Engine::builder`] makes one.
#[must_use]
pub struct EngineBuilder {
    warehouse: PathBuf,
    state: Option<SessionState>,
    memory_limit: Option<usize>,
    disk_cache: Option<(PathBuf, u64)>,
    runtime: Option<Handle>,
    reads_configuration: bool,
    /// In place of the warehouse's own.
    main: Option<Arc<dyn Catalog>>,
}

/// Who chose the memory limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LimitSource {
    /// It is most of what the process may use, so it is rarely near.
    Default,
    User,
}

impl fmt::Debug for EngineBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EngineBuilder").field("warehouse", &self.warehouse).finish_non_exhaustive()
    }
}

impl EngineBuilder {
    pub(super) fn new(warehouse: &Path) -> Self {
        Self {
            warehouse: warehouse.to_owned(),
            state: None,
            memory_limit: None,
            disk_cache: None,
            runtime: None,
            reads_configuration: false,
            main: None,
        }
    }

    /// Builds on an application's own state, as [`Session::with_state`](crate::Session::with_state) does. Every session
    /// gets its tables, functions, rules, settings, memory pool and object stores.
    pub fn with_state(self, state: SessionState) -> Self {
        Self { state: Some(state), ..self }
    }

    /// Bounds the memory of all statements and the cache together. Operators that can spill get equal shares of it.
    ///
    /// The default is the pool of [`EngineBuilder::with_state`], or else 70% of the memory that the process may use.
    pub fn with_memory_limit(self, bytes: usize) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    /// Keeps up to `bytes` of the data files that are read from buckets in a local folder, for later statements and processes.
    pub fn with_disk_cache(self, folder: impl AsRef<Path>, bytes: u64) -> Self {
        Self { disk_cache: Some((folder.as_ref().to_owned(), bytes)), ..self }
    }

    /// Runs statements on this runtime, which should come from [`Engine::runtime`].
    ///
    /// By default, all the engines of a process share one runtime with a thread for each core.
    pub fn with_runtime(self, runtime: Handle) -> Self {
        Self { runtime: Some(runtime), ..self }
    }

    /// Takes catalogs and storage properties from the user's configuration files, as the shell does.
    pub fn with_user_configuration(self) -> Self {
        Self { reads_configuration: true, ..self }
    }

    #[cfg(test)]
    pub(crate) fn with_main(self, catalog: Arc<dyn Catalog>) -> Self {
        Self { main: Some(catalog), ..self }
    }

    /// `install` adds Nunatak's SQL to a state, and gives it the engine's pool and stores.
    pub(crate) fn build(
        self,
        has_one_session: bool,
        install: impl FnOnce(SessionState, RuntimeEnv, LimitSource) -> SessionState,
    ) -> Result<Engine> {
        let runtime = self.runtime.map_or_else(limits::default_runtime, Ok)?;
        let (pool, source): (Arc<dyn MemoryPool>, _) = match (self.memory_limit, &self.state) {
            (Some(bytes), _) => (LendingPool::over(Arc::new(SharedPool::new(bytes))), LimitSource::User),
            (None, Some(state)) => (LendingPool::over(Arc::clone(&state.runtime_env().memory_pool)), LimitSource::User),
            (None, None) => (limits::default_pool(), LimitSource::Default),
        };
        let state = self.state.unwrap_or_else(|| {
            let config = SessionConfig::new().with_target_partitions(runtime.metrics().num_workers());
            SessionStateBuilder::new().with_config(config).with_default_features().build()
        });

        let catalog = match self.main {
            Some(catalog) => catalog,
            None => {
                let not_text = || Error::invalid(format!("the path {} is not UTF-8", self.warehouse.display()));
                let registry = Arc::clone(&state.runtime_env().object_store_registry);
                let disk_cache = self.disk_cache.map(|(folder, bytes)| DiskCache::open(&folder, bytes)).transpose()?;
                let storage = Storage::new(Arc::new(LocalFileIo), registry, &pool).with_disk_cache(disk_cache);
                Arc::new(SqlCatalog::new(self.warehouse.to_str().ok_or_else(not_text)?, storage)?)
            }
        };
        let storage = catalog.storage().clone();
        let configuration = if self.reads_configuration { Configuration::of_user()? } else { Configuration::default() };
        for (key, value) in configuration.storage {
            storage.set_default(&key, Some(value))?;
        }

        let admission = Admission::new(&pool);
        let environment = RuntimeEnv {
            memory_pool: pool,
            object_store_registry: storage.registry(),
            ..RuntimeEnv::clone(state.runtime_env())
        };
        Ok(Engine(Arc::new(Shared {
            state: install(state, environment, source),
            storage,
            main: Attached { catalog, table_defaults: Default::default() },
            attached: Mutex::default(),
            configured: configuration.catalogs,
            connected: Mutex::default(),
            dialect: configuration.dialect,
            warnings: configuration.warnings,
            admission,
            runtime,
            has_one_session,
        })))
    }
}
