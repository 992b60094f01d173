//! Opens engines, and makes their sessions.

use std::path::Path;
use std::sync::Arc;

use datafusion::execution::cache::cache_manager::{CacheManager, CacheManagerConfig};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionContext;
use parking_lot::Mutex;

use super::parameters::TakeParameters;
use super::{Session, temporary};
use crate::bind::catalogs::Catalogs;
use crate::bind::decorrelate::Decorrelate;
use crate::bind::environment::Environment;
use crate::engine::{Engine, EngineBuilder, LimitSource};
use crate::error::{Context, Error, Result};
use crate::storage::Storage;
use crate::{dialect, optimizer};

fn install(state: SessionState, runtime: RuntimeEnv, source: LimitSource) -> SessionState {
    let limit = runtime.memory_pool.memory_limit();
    let mut builder = optimizer::install(state, limit, source, dialect::FAILURES, dialect::install)
        .with_physical_optimizer_rule(Arc::new(dialect::UnionOrder))
        .with_runtime_env(Arc::new(runtime));
    let rules = &mut builder.analyzer().get_or_insert_default().rules;
    rules.splice(..0, [Arc::new(TakeParameters) as _, Arc::new(Decorrelate) as _]);
    builder.build()
}

impl EngineBuilder {
    /// Opens the engine. It touches no file of the warehouse.
    pub fn open(self) -> Result<Engine> {
        self.build(false, install)
    }

    /// Opens an engine that has just one session, and gives that session.
    ///
    /// As it shares with no other, the session may change `datafusion.runtime.*`, and what it registers goes into the
    /// catalogs of the application's state.
    pub fn open_session(self) -> Result<Session> {
        let engine = self.build(true, install)?;
        let (state, storage) = (engine.state().clone(), engine.storage().clone());
        Session::new(engine, state, storage)
    }
}

impl Engine {
    /// An engine with the default settings, whose catalog `main` is the folder `warehouse`.
    pub fn open(warehouse: impl AsRef<Path>) -> Result<Self> {
        Self::builder(warehouse).open()
    }

    /// A new session, with settings, storage credentials, temporary objects and a transaction of its own.
    ///
    /// It fails for the engine of [`Session::open`], which has just that session.
    pub fn session(&self) -> Result<Session> {
        if self.has_one_session() {
            return Err(Error::unsupported("this engine was opened for one session; use Engine::open for several"));
        }
        let storage = self.storage().for_new_session();
        let runtime = RuntimeEnv {
            object_store_registry: storage.registry(),
            // DataFusion's own caches know nothing of credentials.
            cache_manager: CacheManager::try_new(&CacheManagerConfig::default())?,
            ..RuntimeEnv::clone(self.state().runtime_env())
        };
        let state = SessionStateBuilder::new_from_existing(self.state().clone())
            .with_runtime_env(Arc::new(runtime))
            .with_catalog_list(temporary::own_catalogs(self.state())?)
            .build();
        Session::new(self.clone(), state, storage)
    }
}

impl Session {
    /// An engine with one session, whose catalog `main` is the folder `warehouse`, which is made at the first write.
    pub fn open(warehouse: impl AsRef<Path>) -> Result<Self> {
        Engine::builder(warehouse).open_session()
    }

    /// Like [`Session::open`], on an application's own state.
    ///
    /// The state's tables, functions, rules, query planner, memory pool and settings all apply.
    /// The exceptions are what defines Nunatak's SQL: decimal literals are turned on, the time zone
    /// is UTC unless set, and [`Session::sql`] doesn't consult the state's `TypePlanner`. Nunatak
    /// adds analyzer and optimizer rules of its own, to its copy of the state.
    pub fn with_state(warehouse: impl AsRef<Path>, state: SessionState) -> Result<Self> {
        Engine::builder(warehouse).with_state(state).open_session()
    }

    fn new(engine: Engine, state: SessionState, storage: Storage) -> Result<Self> {
        let (main, others) = engine.catalogs(&storage);
        let mut catalogs = Catalogs::new(main);
        catalogs.waiting = engine.configured_names().cloned().collect();
        for attached in others {
            catalogs.attach(attached)?;
        }
        let environment = Arc::new(Mutex::new(Arc::new(Environment::new(catalogs))));
        let session = Self { engine, context: SessionContext::new_with_state(state), environment, storage };
        if let Some(name) = session.engine.configured_dialect() {
            session.set_dialect(name.parse().context(|| "the configuration file")?);
        }
        Ok(session)
    }
}
