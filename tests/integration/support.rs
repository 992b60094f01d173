//! A warehouse in a temporary folder, and ways to look into it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use nunatak::datafusion::arrow::array::{Array, RecordBatch};
use nunatak::datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use nunatak::datafusion::common::resources_err;
use nunatak::datafusion::dataframe::DataFrame;
use nunatak::datafusion::execution::SessionStateBuilder;
use nunatak::datafusion::execution::memory_pool::{MemoryPool, MemoryReservation};
use nunatak::datafusion::execution::runtime_env::RuntimeEnvBuilder;
use nunatak::datafusion::physical_plan::metrics::MetricValue;
use nunatak::datafusion::physical_plan::{ExecutionPlan, collect, displayable};
use nunatak::datafusion::prelude::SessionConfig;
use nunatak::{Error, Result, Session};

pub const MODES: [(u8, &str); 4] =
    [(2, "copy-on-write"), (2, "merge-on-read"), (3, "copy-on-write"), (3, "merge-on-read")];

pub fn mode_properties(version: u8, mode: &str) -> String {
    format!(
        "'format-version' = '{version}', 'write.delete.mode' = '{mode}', 'write.update.mode' = '{mode}', 'write.merge.mode' = '{mode}'"
    )
}

pub fn cells(batches: &[RecordBatch]) -> Vec<Vec<String>> {
    let options = FormatOptions::new().with_null("NULL");
    let cell = |array: &dyn Array, row| ArrayFormatter::try_new(array, &options).unwrap().value(row).to_string();
    let rows = |batch: &RecordBatch| {
        (0..batch.num_rows())
            .map(|row| batch.columns().iter().map(|array| cell(array, row)).collect())
            .collect::<Vec<_>>()
    };
    batches.iter().flat_map(rows).collect()
}

/// Each row as its values with spaces between.
pub async fn lines(frame: DataFrame) -> Result<Vec<String>> {
    Ok(cells(&frame.collect().await?).iter().map(|row| row.join(" ")).collect())
}

/// Four partitions whatever the machine, so that tests see parallel plans.
pub fn state() -> SessionStateBuilder {
    SessionStateBuilder::new().with_default_features().with_config(SessionConfig::new().with_target_partitions(4))
}

pub fn files_below(folder: &Path) -> BTreeSet<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_below(&path) } else { BTreeSet::from([path]) }).collect()
}

pub fn copy_folder(from: &Path, to: &Path) {
    for file in files_below(from) {
        let target = to.join(file.strip_prefix(from).unwrap());
        std::fs::create_dir_all(target.parent().unwrap()).unwrap();
        std::fs::copy(file, target).unwrap();
    }
}

/// Refuses the consumer of this name everything, and the others nothing.
#[derive(Debug)]
struct Refusing(&'static str);

impl std::fmt::Display for Refusing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

impl MemoryPool for Refusing {
    fn name(&self) -> &str {
        "refusing"
    }

    fn grow(&self, _: &MemoryReservation, _: usize) {}

    fn shrink(&self, _: &MemoryReservation, _: usize) {}

    fn try_grow(&self, reservation: &MemoryReservation, _: usize) -> nunatak::datafusion::error::Result<()> {
        if reservation.consumer().name() == self.0 { resources_err!("no memory for {}", self.0) } else { Ok(()) }
    }

    fn reserved(&self) -> usize {
        0
    }
}

pub struct Lake {
    pub session: Session,
    pub folder: PathBuf,
    _owner: Option<tempfile::TempDir>,
}

impl Lake {
    pub fn new() -> Self {
        Self::with_state(state())
    }

    pub fn with_state(state: SessionStateBuilder) -> Self {
        let owner = tempfile::tempdir().unwrap();
        let folder = owner.path().canonicalize().unwrap();
        Self { session: Session::with_state(&folder, state.build()).unwrap(), folder, _owner: Some(owner) }
    }

    pub fn without_memory_for(state: SessionStateBuilder, consumer: &'static str) -> Self {
        let runtime = RuntimeEnvBuilder::new().with_memory_pool(std::sync::Arc::new(Refusing(consumer)));
        Self::with_state(state.with_runtime_env(runtime.build_arc().unwrap()))
    }

    pub fn at(folder: &Path) -> Self {
        Self { session: Session::with_state(folder, state().build()).unwrap(), folder: folder.to_owned(), _owner: None }
    }

    #[cfg(all(feature = "distributed", feature = "delta", unix))]
    pub fn on_cluster(self, url: &str) -> Self {
        Self { session: self.session.with_cluster(url).unwrap(), ..self }
    }

    /// Another session on the same warehouse, with nothing cached.
    pub fn reopen(&self) -> Self {
        Self::at(&self.folder)
    }

    /// Runs a script and gives the rows of its last statement.
    pub async fn try_run(&self, script: &str) -> Result<Vec<String>> {
        let (statements, last) = nunatak::script::split_statements(script);
        let mut rows = Vec::new();
        for statement in statements.into_iter().chain(last) {
            rows = lines(self.session.sql(statement).await?).await?;
        }
        Ok(rows)
    }

    pub async fn run(&self, script: &str) -> Vec<String> {
        self.try_run(script).await.unwrap_or_else(|error| panic!("{script}: {error}"))
    }

    pub async fn one(&self, script: &str) -> String {
        let [row] = self.run(script).await.try_into().unwrap_or_else(|rows| panic!("{script} gave {rows:?}"));
        row
    }

    pub async fn error(&self, script: &str) -> Error {
        self.try_run(script).await.expect_err(script)
    }

    /// Plans a statement against the table as it is now, to be run later.
    pub async fn prepare(&self, statement: &str) -> DataFrame {
        self.session.sql(statement).await.unwrap()
    }

    pub async fn physical_plan(&self, query: &str) -> String {
        let plan = self.prepare(query).await.create_physical_plan().await.unwrap();
        displayable(plan.as_ref()).indent(false).to_string()
    }

    /// A scan metric of a query: how many were kept and of how many, or a count twice.
    pub async fn metric(&self, query: &str, name: &str) -> (usize, usize) {
        fn sum(plan: &dyn ExecutionPlan, name: &str) -> (usize, usize) {
            let metrics = plan.metrics().unwrap_or_default();
            let own =
                metrics.iter().filter(|metric| metric.value().name() == name).map(|metric| match metric.value() {
                    MetricValue::PruningMetrics { pruning_metrics: rows, .. } => {
                        (rows.matched(), rows.matched() + rows.pruned())
                    }
                    other => (other.as_usize(), other.as_usize()),
                });
            own.chain(plan.children().iter().map(|child| sum(child.as_ref(), name)))
                .fold((0, 0), |a, b| (a.0 + b.0, a.1 + b.1))
        }
        let frame = self.prepare(query).await;
        let (context, plan) = (frame.task_ctx().into(), frame.create_physical_plan().await.unwrap());
        collect(plan.clone(), context).await.unwrap();
        sum(plan.as_ref(), name)
    }

    /// The files of a table in the namespace `default` whose names end so.
    pub fn files(&self, table: &str, ending: &str) -> Vec<PathBuf> {
        files_below(&self.folder.join("default").join(table))
            .into_iter()
            .filter(|path| path.to_str().unwrap().ends_with(ending))
            .collect()
    }

    pub fn metadata(&self, table: &str) -> serde_json::Value {
        serde_json::from_slice(&std::fs::read(self.files(table, ".metadata.json").last().unwrap()).unwrap()).unwrap()
    }

    /// Changes a table's current metadata in place, as another engine might have written it.
    pub fn edit_metadata(&self, table: &str, edit: impl FnOnce(&mut serde_json::Value)) -> Self {
        let mut metadata = self.metadata(table);
        edit(&mut metadata);
        std::fs::write(self.files(table, ".metadata.json").last().unwrap(), metadata.to_string()).unwrap();
        self.reopen()
    }
}

#[track_caller]
pub fn assert_error(error: &Error, kind: nunatak::ErrorKind, text: &str) {
    assert!(
        error.kind() == kind && error.to_string().contains(text),
        "expected {kind:?} with '{text}', got {:?}: {error}",
        error.kind()
    );
}
