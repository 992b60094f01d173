//! The session: what statements share, and the entry to running them.

mod control;
mod layout;
mod rerun;
mod settings;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use datafusion::catalog::TableProvider;
use datafusion::common::{DFSchema, TableReference};
use datafusion::dataframe::DataFrame;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder};
use datafusion::logical_expr::{DdlStatement, EmptyRelation, LogicalPlan, PlanType, ToStringifiedPlan};
use datafusion::prelude::SessionContext;
use futures::future::BoxFuture;
use parking_lot::Mutex;

pub use self::layout::PartitionLayout;
use self::layout::layout;
use crate::bind::catalogs::Catalogs;
use crate::bind::environment::Environment;
use crate::bind::names::quoted;
use crate::bind::planner::Planner;
use crate::bind::stream::StreamTable;
use crate::catalog::{Attached, Catalog, CatalogOptions, Configuration, SqlCatalog};
use crate::dialect;
use crate::error::{Error, Result};
use crate::optimizer;
use crate::scan::Provider;
use crate::storage::{LocalFileIo, Storage};
use crate::syntax::parser;
use crate::syntax::statement::Statement;
use crate::table::zone::time_zone;
use crate::table::{CommitContext, CommitWatch, Table};

/// Runs SQL against a warehouse and any attached catalogs.
///
/// A session can be shared between tasks. Its methods need a Tokio runtime with time enabled.
pub struct Session {
    context: SessionContext,
    environment: Mutex<Arc<Environment>>,
    watch: Mutex<Arc<CommitWatch>>,
    /// With no catalog's properties.
    pub(crate) storage: Storage,
    configured: OnceLock<BTreeMap<String, Result<CatalogOptions>>>,
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Session")
            .field("namespace", &self.environment().catalogs.current.path())
            .finish_non_exhaustive()
    }
}

impl Session {
    /// A session whose catalog `main` is the folder `warehouse`, which is made at the first write.
    pub fn open(warehouse: impl AsRef<Path>) -> Result<Self> {
        Self::with_state(warehouse, SessionStateBuilder::new().with_default_features().build())
    }

    /// Like [`Session::open`], on an application's own state.
    ///
    /// The state's tables, functions, rules, query planner, memory pool and settings all apply.
    /// The exceptions are what defines Nunatak's SQL: decimal literals are turned on, the time zone
    /// is UTC unless set, and [`Session::sql`] doesn't consult the state's `TypePlanner`. Nunatak
    /// adds analyzer and optimizer rules of its own, to its copy of the state.
    pub fn with_state(warehouse: impl AsRef<Path>, state: SessionState) -> Result<Self> {
        let warehouse = warehouse.as_ref();
        let warehouse = warehouse
            .to_str()
            .ok_or_else(|| Error::invalid(format!("the path {} is not UTF-8", warehouse.display())))?;
        let storage = Storage::new(Arc::new(LocalFileIo), Arc::clone(&state.runtime_env().object_store_registry));
        Ok(Self::on(Arc::new(SqlCatalog::new(warehouse, storage)?), state))
    }

    pub(crate) fn on(catalog: Arc<dyn Catalog>, state: SessionState) -> Self {
        let storage = catalog.storage().clone();
        let runtime =
            RuntimeEnv { object_store_registry: storage.registry(), ..RuntimeEnv::clone(state.runtime_env()) };
        let main = Attached { catalog, table_defaults: Default::default() };
        let environment = Environment::new(Catalogs::new(main));
        Self {
            context: SessionContext::new_with_state(
                optimizer::install(state, dialect::install).with_runtime_env(Arc::new(runtime)).build(),
            ),
            environment: Mutex::new(Arc::new(environment)),
            watch: Mutex::default(),
            storage,
            configured: OnceLock::new(),
        }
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
    fn boxed_sql<'a>(&'a self, sql: &'a str) -> BoxFuture<'a, Result<DataFrame>> {
        Box::pin(async move {
            let planned = self.attaching(|environment| self.plan(sql, environment)).await;
            planned.map_err(|error| error.locate(|name| parser::find_name(sql, name)))
        })
    }

    /// Does `work`, and again after attaching each configured catalog that it names.
    async fn attaching<T, F: Future<Output = Result<T>>>(&self, work: impl Fn(Arc<Environment>) -> F) -> Result<T> {
        let mut shadowed = Vec::new();
        loop {
            let mut environment = self.environment();
            if environment.catalogs.waiting.is_empty() {
                return work(environment).await;
            }
            let catalogs = &mut Arc::make_mut(&mut environment).catalogs;
            catalogs.waiting.retain(|name| !shadowed.contains(name));
            catalogs.wanted = Arc::default();
            let result = work(Arc::clone(&environment)).await;
            let Some(name) = environment.catalogs.wanted.get().filter(|_| result.is_err()) else { return result };
            // A line in a file must not send an existing script's writes elsewhere.
            let namespaces = environment.catalogs.current.catalog().namespaces(&[]).await?;
            if namespaces.iter().any(|namespace| namespace.eq_ignore_ascii_case(name)) {
                shadowed.push(name.clone());
            } else if let Err(error) = self.attach(name, CatalogOptions::new("", name)).await
                && self.environment().catalogs.waiting.contains(name)
            {
                return Err(error);
            }
        }
    }

    async fn plan(&self, sql: &str, environment: Arc<Environment>) -> Result<DataFrame> {
        let (mut state, watch) = (self.context.state(), Arc::<CommitWatch>::default());
        state.config_mut().set_extension(Arc::clone(&watch));
        *self.watch.lock() = watch;
        let mut planner = Planner::new(&environment, &state);
        let statement = parser::parse(sql, &environment.variables, state.config_options())?;
        let is_write = statement
            .is_write(|name| matches!(environment.view(name), Ok(Some(_))), crate::command::procedures::writes);
        if is_write && environment.is_read_only {
            return Err(Error::unsupported("this statement writes, and the session is read-only"));
        }
        if is_write && matches!(statement, Statement::Command(_) | Statement::Call(_)) {
            environment.check_no_transaction()?;
        }
        let plan = match statement {
            Statement::Command(command) => {
                planner.note_writes_of(&command).await?;
                self.run(command, &mut Planner::new(&environment, &state)).await?;
                no_result()
            }
            Statement::Call(call) => {
                planner.describe_call(&call).await?;
                return Ok(self.context.read_batch(Box::pin(Planner::new(&environment, &state).call(call)).await?)?);
            }
            Statement::Show(show) => return Ok(self.context.read_batch(planner.show(show).await?)?),
            Statement::Plan(statement) => {
                match rerun::plan_of(planner.plan_consistently(statement, sql).await?, &mut planner).await? {
                    LogicalPlan::Ddl(DdlStatement::CreateExternalTable(create))
                        if create.file_type.eq_ignore_ascii_case("parquet") =>
                    {
                        self.create_external_table(&create, &state).await?;
                        no_result()
                    }
                    external @ LogicalPlan::Ddl(DdlStatement::CreateExternalTable(_)) => {
                        return Ok(self.context.execute_logical_plan(external).await?);
                    }
                    plan => rerun::arrange(&plan, Some(sql), &environment, planner).map(|()| plan)?,
                }
            }
            Statement::Explain(options, statement) => explain(
                state.statement_to_plan(options).await?,
                rerun::plan_of(planner.plan(statement).await?, &mut planner).await?,
            ),
        };
        Ok(DataFrame::new(state, plan))
    }

    /// A table, by a name as SQL writes it, for use in any DataFusion session.
    ///
    /// The provider reads the table's newest snapshot at each query, and takes INSERT and INSERT
    /// OVERWRITE. It keeps the columns that the table has now. `t.branch_x` follows that branch, and
    /// `t.tag_x` or `t.snapshot_id_7` is pinned. It is no part of this session's transactions.
    pub async fn table(&self, name: &str) -> Result<Arc<dyn TableProvider>> {
        let (table, state) = (self.load(name).await?, self.context.state());
        let after_write = rerun::after_commits(table.clone(), self.environment(), state.clone());
        Ok(Arc::new(Provider::following(table, after_write, time_zone(state.config_options()))))
    }

    async fn load(&self, name: &str) -> Result<Arc<dyn Table>> {
        let state = &self.context.state();
        self.attaching(|environment| async move {
            let mut planner = Planner::new(&environment, state);
            planner.commit = CommitContext::default();
            planner.transaction = None;
            let table = planner.version(&parser::parse_name(name, state.config_options())?).await?.table;
            // A constraint that we cannot check bars only writing.
            Ok(planner.with_checks(Arc::clone(&table)).unwrap_or(table))
        })
        .await
    }

    /// Appends a stream to a table, in one commit. It runs, once, when the `DataFrame` does.
    ///
    /// Columns are matched by name and converted as INSERT converts them. Those that the stream
    /// lacks get their defaults.
    pub async fn append(&self, table: &str, batches: SendableRecordBatchStream) -> Result<DataFrame> {
        let (state, environment) = (self.context.state(), self.environment());
        let name = parser::parse_name(table, state.config_options())?;
        let rows = Arc::new(StreamTable::new("the source", batches));
        let mut planner = Planner::new(&environment, &state);
        let plan =
            rerun::plan_of(planner.plan(crate::syntax::statement::Planned::Append(name, rows)).await?, &mut planner)
                .await?;
        rerun::arrange(&plan, None, &environment, planner)?;
        Ok(DataFrame::new(state, plan))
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

    /// Does what `ATTACH` does.
    pub async fn attach(&self, name: &str, options: CatalogOptions) -> Result<()> {
        let options = options.resolved(self.configured.get().unwrap_or(&BTreeMap::new()))?;
        let attached = Box::pin(options.open(name, &self.storage)).await?;
        self.update(|environment| environment.catalogs.attach(attached))
    }

    fn environment(&self) -> Arc<Environment> {
        Arc::clone(&self.environment.lock())
    }

    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut Environment) -> T) -> T {
        change(Arc::make_mut(&mut self.environment.lock()))
    }
}

/// What the shell needs beyond the API.
#[doc(hidden)]
impl Session {
    /// Makes [`Session::sql`] refuse every statement that writes.
    pub fn set_read_only(&self) {
        self.update(|environment| environment.is_read_only = true);
    }

    /// Takes the catalogs and storage properties of the user's files. Gives the faults that it can go on with.
    pub fn read_configuration(&self) -> Result<Vec<Error>> {
        let Configuration { catalogs, storage, warnings } = Configuration::of_user()?;
        storage.into_iter().try_for_each(|(key, value)| self.storage.set_default(&key, Some(value)))?;
        let names = catalogs.keys().filter(|name| !name.eq_ignore_ascii_case("main")).cloned().collect();
        self.update(|environment| environment.catalogs.waiting = names);
        self.configured.get_or_init(|| catalogs);
        Ok(warnings)
    }

    /// Waits a little for the files of failed writes to leave their buckets.
    pub async fn finish_cleanups(&self) {
        self.storage.finish_cleanups().await;
    }

    /// The current catalog, and the levels of the current namespace.
    pub fn namespace(&self) -> Vec<String> {
        self.environment().catalogs.current.path()
    }

    /// Whether [`Session::sql`] is changing a catalog, and so must not be dropped.
    pub fn is_sending(&self) -> bool {
        self.watch.lock().has_begun_sending()
    }

    pub fn is_in_transaction(&self) -> bool {
        self.environment().transaction.is_some()
    }

    /// The partitions of a table, by a name as SQL writes it.
    pub async fn layout(&self, table: &str) -> Result<Vec<PartitionLayout>> {
        layout(&*self.load(table).await?).await
    }

    /// Binds `$name` in later statements to a string.
    pub fn set_variable(&self, name: &str, value: &str) {
        self.update(|environment| environment.variables.insert(name.to_owned(), value.to_owned()));
    }

    /// Waits for the commit sent since the last call, if any, and gives its snapshot id. A dropped
    /// statement's commit goes on, and the shell must say how it ended.
    pub async fn settle(&self) -> Option<Result<Option<i64>>> {
        let latest = std::mem::take(&mut *self.watch.lock()).latest();
        Some(latest?.await.map(|committed| committed.snapshot_id))
    }
}

fn no_result() -> LogicalPlan {
    LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema: Arc::new(DFSchema::empty()) })
}

/// Puts `plan` in place of the stand-in that an EXPLAIN was planned with.
fn explain(explain: LogicalPlan, plan: LogicalPlan) -> LogicalPlan {
    match explain {
        LogicalPlan::Explain(mut explain) => {
            explain.stringified_plans = vec![plan.to_stringified(PlanType::InitialLogicalPlan)];
            explain.plan = Arc::new(plan);
            LogicalPlan::Explain(explain)
        }
        LogicalPlan::Analyze(mut analyze) => {
            analyze.input = Arc::new(plan);
            LogicalPlan::Analyze(analyze)
        }
        other => other,
    }
}
