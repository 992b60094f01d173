//! A session: one user's settings, credentials, temporary objects and transaction, on an engine that others may share.
//!
//! Every statement takes the same path. `prepare.rs` checks and binds it without changing anything, and `execute.rs`
//! does its immediate work and leaves a plan. That plan is then run as a [`Statement`] on the engine's threads, or
//! handed to the application as a `DataFrame` by `frame.rs`.

#[cfg(feature = "serve")]
pub(crate) mod built;
mod control;
mod execute;
mod frame;
mod handle;
mod layout;
#[cfg(feature = "serve")]
pub(crate) mod listing;
mod objects;
mod open;
mod parameters;
mod prepare;
mod rerun;
mod settings;
mod spark_settings;
mod statement;
mod temporary;

use std::fmt;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::dataframe::DataFrame;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::prelude::SessionContext;
use futures::future::BoxFuture;
use parking_lot::Mutex;

pub use self::handle::{CommitStatus, Progress, StatementHandle};
pub use self::layout::PartitionLayout;
pub use self::parameters::Parameter;
use self::prepare::Prepared;
pub use self::prepare::StatementKind;
use self::rerun::Rerun;
use self::statement::Running;
pub use self::statement::Statement;
use crate::bind::environment::Environment;
use crate::bind::names::quoted;
use crate::bind::planner::Planner;
use crate::bind::stream::StreamTable;
use crate::catalog::CatalogOptions;
use crate::engine::Engine;
use crate::error::{Error, Result, task_failed};
use crate::scan::Provider;
use crate::storage::Storage;
use crate::syntax::dialect::{Dialect, Language};
use crate::syntax::parser;
use crate::syntax::statement::{Original, Planned, Statement as Tree};
use crate::table::zone::time_zone;
use crate::table::{CommitContext, Table};

/// Runs SQL against a warehouse and any attached catalogs.
///
/// A session can be shared between tasks. Its methods need a Tokio runtime with time enabled.
pub struct Session {
    engine: Engine,
    context: SessionContext,
    environment: Arc<Mutex<Arc<Environment>>>,
    /// With the session's own storage properties, and no catalog's.
    pub(crate) storage: Storage,
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("namespace", &self.namespace()).finish_non_exhaustive()
    }
}

/// Does work that changes nothing on the engine's threads, whose stacks are large enough. Dropping the future stops it.
fn on_engine<T: Send + 'static>(
    engine: &Engine,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> BoxFuture<'static, Result<T>> {
    let (mut sender, receiver) = tokio::sync::oneshot::channel();
    let task = engine.spawn(async move {
        tokio::select! {
            result = work => drop(sender.send(result)),
            () = sender.closed() => {}
        }
    });
    Box::pin(async move {
        match receiver.await {
            Ok(result) => result,
            Err(_) => Err(task.await.err().map_or_else(Error::cancelled, task_failed)),
        }
    })
}

/// Finds the place in the statement of an error that only knows a name.
fn located(error: Error, sql: &str) -> Error {
    error.locate(|name| parser::find_name(sql, name))
}

impl Session {
    /// The engine that it works on.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// The DataFusion context underneath, for registering tables and functions. Its own `sql`
    /// knows neither Nunatak's statements nor its catalogs.
    pub fn context(&self) -> &SessionContext {
        &self.context
    }

    /// Takes one statement. DDL runs here, and gives a `DataFrame` with no columns. So do CALL, upkeep
    /// and COMMIT, which give their results. A query or a write, CREATE TABLE AS included, runs when its
    /// `DataFrame` is executed; a write does so once.
    pub async fn sql(&self, sql: &str) -> Result<DataFrame> {
        self.boxed_sql(sql).await
    }

    /// An unboxed future would be compiled anew, with all that it calls, in every crate that awaits it.
    #[inline(never)]
    fn boxed_sql(&self, sql: &str) -> BoxFuture<'static, Result<DataFrame>> {
        self.frame_of(self.prepared(sql), sql.into())
    }

    /// Checks and binds one statement, without running it or changing anything.
    pub async fn prepare(&self, sql: &str) -> Result<Statement> {
        self.boxed_prepare(sql).await
    }

    #[inline(never)]
    fn boxed_prepare(&self, sql: &str) -> BoxFuture<'static, Result<Statement>> {
        let prepared = self.prepared(sql);
        on_engine(&self.engine, async move { Statement::new(prepared.await?) })
    }

    fn prepared(&self, sql: &str) -> BoxFuture<'static, Result<Prepared>> {
        let (session, sql) = (self.share(), Arc::<str>::from(sql));
        Box::pin(async move {
            let environment = session.environment();
            Prepared::of_sql(session, environment, Arc::clone(&sql)).await.map_err(|error| located(error, &sql))
        })
    }

    /// Does a statement's immediate work, and gives the rest as a `DataFrame`.
    fn frame_of(
        &self,
        prepared: BoxFuture<'static, Result<Prepared>>,
        sql: Arc<str>,
    ) -> BoxFuture<'static, Result<DataFrame>> {
        let engine = self.engine.clone();
        on_engine(&self.engine, async move {
            let prepared = prepared.await?;
            let handle = StatementHandle::new(Arc::clone(&prepared.watch), false);
            let has_effects = prepared.kind != StatementKind::Query && prepared.kind != StatementKind::Write;
            let start = Box::pin(prepared.start());
            // A commit that has been sent must go on if the caller drops this future.
            let remainder =
                if has_effects { Running::new(&engine, handle, false, start).end().await } else { start.await };
            frame::data_frame(&engine, remainder.map_err(|error| located(error, &sql))?)
        })
    }

    /// A table, by a name as SQL writes it, for use in any DataFusion session.
    ///
    /// The provider reads the table's newest snapshot at each query, and takes INSERT and INSERT
    /// OVERWRITE. It keeps the columns that the table has now. `t.branch_x` follows that branch, and
    /// `t.tag_x` or `t.snapshot_id_7` is pinned. It is no part of this session's transactions.
    pub async fn table(&self, name: &str) -> Result<Arc<dyn TableProvider>> {
        let table = self.load(name).await?;
        let (environment, state) = (self.environment(), self.context.state());
        let zone = time_zone(state.config_options()).to_owned();
        let may_write = environment.check_may_write();
        let defaults = Planner::new(&environment, &state).declared_defaults(&*table);
        // A default that we cannot compute bars only writing.
        let (defaults, may_write) = match defaults {
            Ok(defaults) => (defaults, may_write),
            Err(error) => (Default::default(), Err(error)),
        };
        let after_write = Rerun { original: None, values: None, environment, state, table: Arc::clone(&table) };
        let provider = Provider::following(table, may_write.map(|()| Arc::new(after_write) as _), &zone);
        Ok(Arc::new(provider.with_defaults(defaults)))
    }

    /// The partitions of a table, by a name as SQL writes it.
    pub async fn layout(&self, table: &str) -> Result<Vec<PartitionLayout>> {
        layout::layout(&*self.load(table).await?).await
    }

    /// A table outside any statement and any transaction.
    #[inline(never)]
    fn load(&self, name: &str) -> BoxFuture<'static, Result<Arc<dyn Table>>> {
        let (session, name) = (self.share(), name.to_owned());
        on_engine(&self.engine, async move {
            let state = &session.context.state();
            let name = &parser::parse_name(&name, state.config_options())?;
            let load = |environment: Arc<Environment>| async move {
                let mut planner = Planner {
                    commit: CommitContext::default(),
                    transaction: None,
                    ..Planner::new(&environment, state)
                };
                let table = planner.version(name).await?.table;
                // A constraint that we cannot check bars only writing.
                Ok(planner.with_checks(Arc::clone(&table)).unwrap_or(table))
            };
            session.attaching(session.environment(), load).await
        })
    }

    /// Appends a stream to a table, in one commit. It runs, once, when the `DataFrame` does.
    ///
    /// Columns are matched by name and converted as INSERT converts them. Those that the stream
    /// lacks get their defaults.
    pub async fn append(&self, table: &str, batches: SendableRecordBatchStream) -> Result<DataFrame> {
        self.boxed_append(table.to_owned(), batches).await
    }

    #[inline(never)]
    fn boxed_append(&self, table: String, batches: SendableRecordBatchStream) -> BoxFuture<'static, Result<DataFrame>> {
        let rows = Arc::new(StreamTable::new("the source", batches));
        let parse = move |planner: &Planner| {
            Ok(Tree::Plan(Planned::Append(
                parser::parse_name(&table, planner.state.config_options())?,
                Arc::clone(&rows) as _,
            )))
        };
        let now = (self.environment(), self.context.state());
        self.frame_of(Box::pin(Prepared::new(self.share(), now, Original::Text("".into()), parse)), "".into())
    }

    /// Makes a stream the table `name`, which one statement can read, such as a MERGE as its source.
    ///
    /// It replaces an earlier stream of that name. A second reading is an error.
    pub fn register_stream(&self, name: &str, batches: SendableRecordBatchStream) -> Result<()> {
        let reference = TableReference::bare(name);
        let earlier = self.context.deregister_table(reference.clone())?;
        if let Some(table) = earlier.filter(|table| !table.is::<StreamTable>()) {
            self.context.register_table(reference, table)?;
            return Err(Error::invalid(format!("a table named {} is already registered", quoted(name))));
        }
        self.context.register_table(reference, Arc::new(StreamTable::new(name, batches)))?;
        Ok(())
    }

    /// Does what `ATTACH` does: attaches a catalog for this session alone.
    pub async fn attach(&self, name: &str, options: CatalogOptions) -> Result<()> {
        let attached = self.engine.connect(name, options, &self.storage).await?;
        self.update(|environment| environment.catalogs.attach(attached))
    }

    /// From now on it refuses to prepare any statement that writes, and the providers that it makes take no rows.
    /// Statements and providers from before, and the changes of an open transaction, are not affected.
    pub fn set_read_only(&self) {
        self.update(|environment| environment.is_read_only = true);
    }

    /// Does what `SET nunatak.dialect` does: chooses the SQL of later statements.
    pub fn set_dialect(&self, dialect: Dialect) {
        settings::change_language(&self.context, |language| language.dialect = dialect);
    }

    /// The SQL that it speaks now.
    pub fn dialect(&self) -> Dialect {
        Language::of(self.context.state_ref().read().config_options()).dialect
    }

    /// Binds `$name` in later statements to a string.
    pub fn set_variable(&self, name: &str, value: &str) {
        self.update(|environment| environment.variables.insert(name.to_owned(), value.to_owned()));
    }

    /// The current catalog, and the levels of the current namespace.
    pub fn namespace(&self) -> Vec<String> {
        self.environment().catalogs.current.path()
    }

    /// Whether a transaction is open.
    pub fn is_in_transaction(&self) -> bool {
        self.environment().transaction.is_some()
    }

    /// Does `work`, and again after attaching each configured catalog that it names.
    async fn attaching<T, F>(
        &self,
        mut environment: Arc<Environment>,
        work: impl Fn(Arc<Environment>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        while !environment.catalogs.waiting.is_empty() {
            Arc::make_mut(&mut environment).catalogs.wanted = Arc::default();
            let result = work(Arc::clone(&environment)).await;
            let Some(name) = environment.catalogs.wanted.get().filter(|_| result.is_err()).cloned() else {
                return result;
            };
            let catalogs = &mut Arc::make_mut(&mut environment).catalogs;
            catalogs.waiting.retain(|waiting| *waiting != name);
            // A line in a file must not send an existing script's writes elsewhere.
            let namespaces = catalogs.current.catalog().namespaces(&[]).await?;
            if !namespaces.iter().any(|namespace| namespace.eq_ignore_ascii_case(&name)) {
                let attached = self.engine.configured(&name, &self.storage).await?;
                catalogs.attach(attached.clone())?;
                // This fails only if another statement of the session has attached it meanwhile.
                let _ = self.update(|environment| environment.catalogs.attach(attached));
            }
        }
        work(environment).await
    }

    /// Another handle to this same session, for a task.
    fn share(&self) -> Self {
        Self {
            engine: self.engine.clone(),
            context: self.context.clone(),
            environment: Arc::clone(&self.environment),
            storage: self.storage.clone(),
        }
    }

    fn environment(&self) -> Arc<Environment> {
        Arc::clone(&self.environment.lock())
    }

    fn update<T>(&self, change: impl FnOnce(&mut Environment) -> T) -> T {
        change(Arc::make_mut(&mut self.environment.lock()))
    }
}
