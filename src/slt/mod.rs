//! Runs [sqllogictest](https://github.com/risinglightdb/sqllogictest-rs) files, as `nunatak test` does.
//!
//! Each file gets a new warehouse in a temporary folder, and each of its named connections a session
//! on that. Values are printed as in DataFusion's own suite.
//!
//! ```
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let file = "statement count 2\nCREATE TABLE t AS VALUES (1.50), (2.25)\n\nquery R\nFROM t SELECT sum(column1)\n----\n3.75\n";
//! std::fs::write(folder.path().join("sum.slt"), file)?;
//!
//! let report = nunatak::slt::Suite::new([&folder]).run().await?;
//! assert!(report.is_success(), "{report}");
//! # Ok(())
//! # }
//! ```

mod connection;
mod file;
mod report;
mod values;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;
use futures::{StreamExt, stream};

pub use self::report::{FileReport, Report};
#[cfg(test)]
pub(crate) use self::values::rows as printed_rows;
use crate::error::{Context, Error, Result};

/// Some `.slt` files, and how to run them.
#[derive(Clone)]
pub struct Suite {
    paths: Vec<PathBuf>,
    completes: bool,
    jobs: usize,
    variables: Vec<(String, String)>,
    state: Arc<dyn Fn() -> SessionState + Send + Sync>,
    #[cfg(feature = "distributed")]
    cluster: Option<String>,
}

impl fmt::Debug for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Suite").field("paths", &self.paths).finish_non_exhaustive()
    }
}

impl Suite {
    /// A folder stands for all the `.slt` files below it.
    pub fn new(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        // As in DataFusion's suite, so that plans are the same on every machine.
        let config = SessionConfig::new().with_target_partitions(4);
        Self {
            paths: paths.into_iter().map(|path| path.as_ref().to_owned()).collect(),
            completes: false,
            jobs: std::thread::available_parallelism().map_or(1, Into::into),
            variables: Vec::new(),
            state: Arc::new(move || {
                SessionStateBuilder::new().with_default_features().with_config(config.clone()).build()
            }),
            #[cfg(feature = "distributed")]
            cluster: None,
        }
    }

    /// Whether to write the actual results into the files, in place of failing where they differ.
    #[must_use]
    pub fn with_complete(self, completes: bool) -> Self {
        Self { completes, ..self }
    }

    /// How many files run at once. The default is one for each core.
    #[must_use]
    pub fn with_jobs(self, jobs: usize) -> Self {
        Self { jobs: jobs.max(1), ..self }
    }

    /// Binds the parameter `$name` to a string, in every connection.
    #[must_use]
    pub fn with_variable(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// Makes each connection's state, such as one with an application's functions.
    #[must_use]
    pub fn with_state(self, state: impl Fn() -> SessionState + Send + Sync + 'static) -> Self {
        Self { state: Arc::new(state), ..self }
    }

    /// Puts each connection on a cluster, as [`Session::with_cluster`](crate::Session::with_cluster) does.
    /// Its executors must see this machine's temporary folder.
    #[cfg(feature = "distributed")]
    #[must_use]
    pub fn with_cluster(self, url: impl Into<String>) -> Self {
        Self { cluster: Some(url.into()), ..self }
    }

    /// Fails only if a path has no files to run. What is wrong in the files is in the report.
    pub async fn run(&self) -> Result<Report> {
        self.run_reporting(|_| {}).await
    }

    /// Like [`Suite::run`], and calls `each` as each file ends.
    pub async fn run_reporting(&self, mut each: impl FnMut(&FileReport)) -> Result<Report> {
        let suite = Arc::new(self.clone());
        let run = |path: PathBuf| {
            let task = SpawnedTask::spawn(file::run(Arc::clone(&suite), path.clone()));
            async move { task.await.unwrap_or_else(|error| FileReport::failed(path, error)) }
        };
        let reports = stream::iter(self.files()?).map(run).buffer_unordered(self.jobs);
        Ok(Report::new(reports.inspect(|report| each(report)).collect().await))
    }

    fn files(&self) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for path in &self.paths {
            if !path.metadata().context(|| path.display())?.is_dir() {
                files.push(path.clone());
                continue;
            }
            let (before, folder) = (files.len(), glob::Pattern::escape(&path.to_string_lossy()));
            let in_any_case = glob::MatchOptions { case_sensitive: false, ..Default::default() };
            for found in glob::glob_with(&format!("{folder}/**/*.slt"), in_any_case).map_err(Error::invalid)? {
                files.push(found.map_err(std::io::Error::from).context(|| path.display())?);
            }
            if files.len() == before {
                return Err(Error::not_found(format!("{} has no .slt files", path.display())));
            }
        }
        if files.is_empty() {
            return Err(Error::invalid("a suite needs a file or a folder"));
        }
        files.sort();
        files.dedup();
        Ok(files)
    }
}
