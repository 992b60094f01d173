//! A prepared statement, and its run on the engine's threads.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::ParamValues;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, collect, execute_stream};
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use super::execute::{Remainder, followed_by};
use super::handle::StatementHandle;
use super::parameters::Parameter;
use super::prepare::{Prepared, StatementKind, Work};
use super::{located, on_engine};
use crate::bind::objects::Object;
use crate::engine::Engine;
use crate::error::{Error, Result, task_failed};

/// The batches that a query may compute ahead of its reader.
const BATCHES_AHEAD: usize = 2;
/// DataFusion's operators reserve a whole batch for every column, however few rows come. A wide plan gets shorter batches.
const MAX_BATCH_VALUES: usize = 2 << 20;
/// How long a cancelled statement is given to remove its files. One that is deep in planning cannot stop at once.
const WAIT_FOR_STOP: Duration = Duration::from_millis(300);

/// A statement that is ready for one run. Preparing it has changed nothing, and neither does dropping it.
///
/// It runs with the settings, the current namespace and the transaction that its session had when it was prepared. A
/// query or a write reads each table as it was then.
///
/// ```
/// use nunatak::datafusion::common::ScalarValue;
/// use nunatak::{CommitStatus, Session};
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let warehouse = tempfile::tempdir()?;
/// let session = Session::open(&warehouse)?;
/// session.prepare("CREATE TABLE t AS SELECT value AS id FROM range(10)").await?.collect().await?;
///
/// let delete = session.prepare("DELETE FROM t WHERE id < $1").await?;
/// assert_eq!(delete.writes().map(ToString::to_string).collect::<Vec<_>>(), ["main.default.t"]);
/// assert_eq!(delete.parameters()[0].name(), "1");
///
/// let handle = delete.handle();
/// delete.with_parameters(vec![ScalarValue::from(3_i64)]).await?.collect().await?;
/// assert!(matches!(handle.commit_status().await, CommitStatus::Committed { snapshot_id: Some(_) }));
/// # Ok(())
/// # }
/// ```
pub struct Statement {
    prepared: Box<Prepared>,
    /// Whether its plan has been through the analyzer.
    is_analyzed: bool,
    unstarted: Unstarted,
}

impl fmt::Debug for Statement {
    /// Leaves out the text, which may hold a secret.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Statement").field("kind", &self.kind()).finish_non_exhaustive()
    }
}

/// Ends the wait of a statement's handles if it is dropped without being run.
struct Unstarted {
    handle: StatementHandle,
    has_started: bool,
}

impl Drop for Unstarted {
    fn drop(&mut self) {
        if !self.has_started {
            self.handle.end(Err(Error::cancelled()));
        }
    }
}

impl Statement {
    /// It must be called on the engine's threads.
    pub(super) fn new(prepared: Prepared) -> Result<Self> {
        let handle = StatementHandle::new(Arc::clone(&prepared.watch), prepared.environment.transaction.is_some());
        Self { prepared: Box::new(prepared), is_analyzed: false, unstarted: Unstarted { handle, has_started: false } }
            .analyzed()
    }

    /// Settles the types of a query's columns.
    fn analyzed(mut self) -> Result<Self> {
        let has_values = self.prepared.unbound_parameter().is_none();
        let Prepared { work: Work::Plan(plan), explain: None, state, schema, .. } = &mut *self.prepared else {
            return Ok(self);
        };
        let analyze = |plan| state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {});
        if has_values && !self.is_analyzed {
            *plan = analyze(std::mem::take(plan))?;
            *schema = Arc::clone(plan.schema().inner());
            self.is_analyzed = true;
        } else if !has_values && let Ok(trial) = analyze(plan.clone()) {
            // The analysis may need the values, so it is done again with them.
            *schema = Arc::clone(trial.schema().inner());
        }
        Ok(self)
    }

    /// What sort of work it does.
    pub fn kind(&self) -> StatementKind {
        self.prepared.kind
    }

    /// The names and the types of its result's columns. A type that depends on a parameter is settled by its value.
    pub fn schema(&self) -> &SchemaRef {
        &self.prepared.schema
    }

    /// The numbered ones in order, and then the named ones by name.
    pub fn parameters(&self) -> &[Parameter] {
        &self.prepared.parameters
    }

    /// The objects whose rows or definitions it reads, views and the tables behind them included.
    pub fn reads(&self) -> impl Iterator<Item = &Object> {
        self.prepared.accesses.reads.iter()
    }

    /// The objects that it creates, changes or drops. An EXPLAIN has those of the statement that it explains.
    pub fn writes(&self) -> impl Iterator<Item = &Object> {
        self.prepared.accesses.writes.iter()
    }

    /// Whether a second run on the same tables could give other rows, as with `rand`.
    #[cfg(feature = "serve")]
    pub(crate) fn is_volatile(&self) -> bool {
        let Work::Plan(plan) = &self.prepared.work else { return true };
        let mut is_volatile = false;
        let walk = plan.apply_with_subqueries(|node| {
            is_volatile |=
                matches!(node, LogicalPlan::Limit(_)) || node.expressions().iter().any(|expr| expr.is_volatile());
            Ok(TreeNodeRecursion::Continue)
        });
        is_volatile || walk.is_err()
    }

    #[cfg(feature = "serve")]
    pub(crate) fn command(&self) -> Option<&crate::syntax::statement::Command> {
        if let Work::Command(command) = &self.prepared.work { Some(command) } else { None }
    }

    /// Whether it makes a new table, view or namespace, and changes none that exists.
    #[cfg(feature = "serve")]
    pub(crate) fn only_creates(&self) -> bool {
        use crate::syntax::statement::Command;
        match (&self.prepared.work, self.command()) {
            (Work::Nothing, _) | (_, Some(Command::CreateNamespace { .. })) => true,
            (Work::CreateTableAs(table), _) => !table.create.or_replace,
            (_, Some(Command::CreateTable(table))) => !table.or_replace,
            (_, Some(Command::CreateView(view))) => !view.or_replace,
            _ => false,
        }
    }

    /// For its progress, its cancellation and the outcome of its commit.
    pub fn handle(&self) -> StatementHandle {
        self.unstarted.handle.clone()
    }

    /// Gives all its parameters their values: by position from a `Vec<ScalarValue>`, or by name from pairs.
    pub async fn with_parameters(self, values: impl Into<ParamValues>) -> Result<Self> {
        self.boxed_with_parameters(values.into()).await
    }

    #[inline(never)]
    fn boxed_with_parameters(mut self, values: ParamValues) -> BoxFuture<'static, Result<Self>> {
        let engine = self.prepared.session.engine.clone();
        on_engine(&engine, async move {
            self.prepared.bind_parameters(values)?;
            self.analyzed()
        })
    }

    /// Runs it on the engine's threads.
    ///
    /// A query's rows are computed as the stream is read, and dropping the stream cancels it. Any other statement has
    /// done all its work by the time that this returns, and dropping the future before then cancels it.
    pub async fn execute(self) -> Result<SendableRecordBatchStream> {
        self.boxed_execute().await
    }

    /// Runs it, and gathers its whole result.
    pub async fn collect(self) -> Result<Vec<RecordBatch>> {
        Ok(self.execute().await?.try_collect().await?)
    }

    /// An unboxed future would be compiled anew, with all that it calls, in every crate that awaits it.
    #[inline(never)]
    fn boxed_execute(self) -> BoxFuture<'static, Result<SendableRecordBatchStream>> {
        Box::pin(async move {
            let Self { prepared, is_analyzed, mut unstarted } = self;
            // Only running it needs the values, and a plain EXPLAIN does not run it.
            let runs = !matches!(prepared.explain, Some(LogicalPlan::Explain(_)));
            if let Some(parameter) = prepared.unbound_parameter().filter(|_| runs) {
                return Err(parameter.unbound());
            }
            unstarted.has_started = true;
            let (engine, kind, handle) = (prepared.session.engine.clone(), prepared.kind, unstarted.handle.clone());
            let start = Box::pin(physical_plan(*prepared, is_analyzed));
            if kind == StatementKind::Query {
                return stream_on_engine(engine, handle, start).await;
            }
            let (watcher, host) = (handle.clone(), engine.clone());
            let run = async move {
                let _slot = if kind == StatementKind::Command { None } else { host.admit().await };
                let (plan, context) = start.await?;
                watcher.follow(&plan);
                Ok((plan.schema(), collect(plan, context).await?))
            };
            let (schema, batches) = Running::new(&engine, handle, kind == StatementKind::Write, run).end().await?;
            Ok(Box::pin(RecordBatchStreamAdapter::new(schema, stream::iter(batches).map(Ok))) as _)
        })
    }
}

type Executable = (Arc<dyn ExecutionPlan>, Arc<TaskContext>);

async fn physical_plan(prepared: Prepared, is_analyzed: bool) -> Result<Executable> {
    let original = prepared.original.clone();
    let Remainder { plan, mut state, rerun, .. } =
        prepared.start().await.map_err(|error| located(error, original.text()))?;
    let plan = followed_by(plan, rerun);
    let optimized = match plan {
        // What is left of a command is an empty plan.
        _ if plan.schema().fields().is_empty() && plan.inputs().is_empty() => plan,
        _ if is_analyzed => state.optimizer().optimize(plan, &state, |_, _| {})?,
        _ => state.optimize(&plan)?,
    };
    let mut width = 1;
    optimized.apply_with_subqueries(|node| {
        width = width.max(node.schema().fields().len());
        Ok(TreeNodeRecursion::Continue)
    })?;
    let rows = (MAX_BATCH_VALUES / width).max(1);
    if rows < state.config().batch_size() {
        *state.config_mut() = state.config().clone().with_batch_size(rows);
    }
    Ok((state.query_planner().create_physical_plan(&optimized, &state).await?, state.task_ctx()))
}

/// A statement's task. Dropping this cancels the statement.
pub(super) struct Running<T> {
    task: JoinHandle<Result<T>>,
    handle: StatementHandle,
}

impl<T: Send + 'static> Running<T> {
    pub fn new(
        engine: &Engine,
        handle: StatementHandle,
        commits_once: bool,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Self {
        Self { task: engine.spawn(handle.clone().supervise(commits_once, work)), handle }
    }

    pub async fn end(mut self) -> Result<T> {
        let joined = tokio::select! {
            biased;
            joined = &mut self.task => joined,
            () = self.handle.cancelled_before_commit() => {
                tokio::time::timeout(WAIT_FOR_STOP, &mut self.task).await.map_err(|_| Error::cancelled())?
            }
        };
        joined.map_err(task_failed)?
    }
}

impl<T> Drop for Running<T> {
    fn drop(&mut self) {
        self.handle.cancel();
    }
}

/// Runs the plan that `start` makes on the engine's threads, and gives its batches as they come.
pub(super) async fn stream_on_engine(
    engine: Engine,
    handle: StatementHandle,
    start: impl Future<Output = Result<Executable>> + Send + 'static,
) -> Result<SendableRecordBatchStream> {
    let (announce, started) = oneshot::channel();
    let (sender, receiver) = mpsc::channel(BATCHES_AHEAD);
    let (watcher, host) = (handle.clone(), engine.clone());
    let run = async move {
        let mut slot = host.admit().await;
        let (plan, context) = start.await?;
        watcher.follow(&plan);
        let mut batches = execute_stream(plan, context)?;
        announce.send(batches.schema()).map_err(|_| Error::cancelled())?;
        while let Some(batch) = batches.try_next().await? {
            // By its first rows, a query has sorted and built what it must. From here on its reader sets the pace.
            drop(slot.take());
            sender.send(batch).await.map_err(|_| Error::cancelled())?;
        }
        Ok(())
    };
    let running = Running::new(&engine, handle.clone(), true, run);
    let schema = tokio::select! {
        schema = started => schema.ok(),
        () = handle.cancelled_before_commit() => None,
    };
    let Some(schema) = schema else { return Err(running.end().await.err().unwrap_or_else(Error::cancelled)) };
    // The channel also closes if the task fails, so only the task can say that the rows are complete.
    let next = |(mut receiver, running): (mpsc::Receiver<_>, Running<()>)| async move {
        let batch = tokio::select! {
            biased;
            batch = receiver.recv() => batch,
            () = running.handle.cancelled_before_commit() => None,
        };
        match batch {
            Some(batch) => Ok(Some((batch, (receiver, running)))),
            // A task that ended well just as it was cancelled may have left batches behind.
            None => match running.end().await {
                Ok(()) if receiver.is_empty() => Ok(None),
                ending => Err(ending.err().unwrap_or_else(Error::cancelled).into()),
            },
        }
    };
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, stream::try_unfold((receiver, running), next))))
}
