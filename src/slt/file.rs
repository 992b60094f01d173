//! Runs one file, with those that it includes.

use std::fmt::Display;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use sqllogictest::{
    Control, MakeConnection, QueryExpect, Record, RecordOutput, ResultMode, Runner, update_record_with_output,
};

use super::connection::{Connection, Expects};
use super::values::{Letter, normalize, rows_match, types_match};
use super::{FileReport, Suite};
use crate::error::{Context, Error, Result};
use crate::session::Session;

/// Later failures mostly follow from the first.
const MAX_FAILURES: usize = 10;
const MAX_INCLUDE_DEPTH: usize = 16;

struct Run<M: MakeConnection<Conn = Connection>> {
    runner: Runner<Connection, M>,
    expects: Arc<Mutex<Expects>>,
    outcome: Arc<Mutex<String>>,
    completes: bool,
    has_halted: bool,
    is_valuewise: bool,
    report: FileReport,
}

pub(super) async fn run(suite: Arc<Suite>, path: PathBuf) -> FileReport {
    let started = Instant::now();
    let report = run_in_new_warehouse(suite, &path).await;
    FileReport { elapsed: started.elapsed(), ..report.unwrap_or_else(|error| FileReport::failed(path, error)) }
}

async fn run_in_new_warehouse(suite: Arc<Suite>, path: &Path) -> Result<FileReport> {
    let scratch = tempfile::tempdir()?;
    let warehouse = scratch.path().canonicalize()?;
    let folder = std::path::absolute(path)?.parent().map(Path::to_owned).unwrap_or_default();
    let places = [("__WAREHOUSE__", &warehouse), ("__FOLDER__", &folder)];
    let places = places.map(|(name, path)| (name.to_owned(), path.to_string_lossy().into_owned()));
    let (variables, expects) = ([&places[..], &suite.variables].concat(), Arc::<Mutex<Expects>>::default());
    let outcome = Arc::<Mutex<String>>::default();
    let connect = || {
        let session = Session::with_state(&warehouse, (suite.state)());
        #[cfg(feature = "distributed")]
        let session = suite.cluster.iter().fold(session, |session, url| session?.with_cluster(url));
        let session =
            session.inspect(|session| variables.iter().for_each(|(name, value)| session.set_variable(name, value)));
        std::future::ready(session.map(|session| Connection {
            session,
            expects: Arc::clone(&expects),
            outcome: Arc::clone(&outcome),
        }))
    };
    let mut runner = Runner::new(connect);
    runner.with_normalizer(normalize);
    runner.with_validator(rows_match);
    runner.with_column_validator(types_match);
    variables.iter().for_each(|(name, value)| runner.set_var(name.clone(), value.clone()));
    let (expects, report) = (Arc::clone(&expects), FileReport::new(path.to_owned()));
    let outcome = Arc::clone(&outcome);
    let mut run =
        Run { runner, expects, outcome, completes: suite.completes, has_halted: false, is_valuewise: false, report };
    if let Err(error) = run.file(path.to_owned(), 0).await {
        run.fail(error);
    }
    Ok(run.report)
}

impl<M: MakeConnection<Conn = Connection, MakeFuture: Send> + Send + Sync> Run<M> {
    fn fail(&mut self, failure: impl Display) {
        self.report.failures.push(failure.to_string().trim_end().to_owned());
        self.has_halted |= self.report.failures.len() >= MAX_FAILURES;
    }

    /// The crate's own reader and writer of files panic on some that are short or not UTF-8.
    fn file(&mut self, path: PathBuf, depth: usize) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let text = std::fs::read_to_string(&path).context(|| format!("cannot read {}", path.display()))?;
            let records = sqllogictest::parse_with_name(text.trim_start_matches('\u{FEFF}'), path.to_string_lossy());
            let (mut records, mut is_changed) = (records.map_err(Error::invalid)?, false);
            for record in &mut records {
                match record {
                    _ if self.has_halted => break,
                    Record::Halt { .. } => self.has_halted = true,
                    Record::Include { loc, filename } => {
                        let files = included(&path, filename, depth).context(|| loc.to_string())?;
                        for file in files {
                            self.file(file, depth + 1).await?;
                        }
                    }
                    _ => {
                        is_changed |= self.record(record).await;
                        if let Record::Statement { sql, .. } | Record::Query { sql, .. } = record {
                            self.report.outcomes.push((sql.clone(), std::mem::take(&mut self.outcome.lock())));
                        }
                    }
                }
            }
            if is_changed {
                let line_end = if text.contains("\r\n") { "\r\n" } else { "\n" };
                rewrite(&path, &records, line_end).context(|| format!("cannot write {}", path.display()))?;
                self.report.is_rewritten = true;
            }
            Ok(())
        })
    }

    /// Returns whether it changed the record.
    async fn record(&mut self, record: &mut Record<Letter>) -> bool {
        *self.expects.lock() = match record {
            Record::Statement { .. } => Expects::Count,
            Record::Query { expected: QueryExpect::Results { types, .. }, .. } if types.len() == 1 => {
                Expects::CountColumn
            }
            _ => Expects::Row,
        };
        if let Record::Control(Control::ResultMode(mode)) = record {
            self.is_valuewise = *mode == ResultMode::ValueWise;
        }
        let is_sql = matches!(record, Record::Statement { .. } | Record::Query { .. });
        self.report.records += usize::from(is_sql);
        if !(self.completes && is_sql) {
            if let Err(failure) = self.runner.run_async(record.clone()).await {
                self.fail(failure.display(false));
            }
            return false;
        }
        let mut output = self.runner.apply_record(record.clone()).await;
        if self.is_valuewise
            && let RecordOutput::Query { rows, .. } = &mut output
        {
            *rows = rows.concat().into_iter().map(|value| vec![value]).collect();
        }
        let has_types = |actual: &_, expected: &Vec<_>| !expected.is_empty() && types_match(actual, expected);
        let completed = update_record_with_output(record, &output, " ", rows_match, normalize, has_types);
        completed.filter(|completed| completed != record).map(|completed| *record = completed).is_some()
    }
}

/// The files that `pattern` names, from the folder of the file that includes them.
fn included(includer: &Path, pattern: &str, depth: usize) -> Result<Vec<PathBuf>> {
    if depth >= MAX_INCLUDE_DEPTH {
        return Err(Error::invalid(format!("{pattern} is included {MAX_INCLUDE_DEPTH} deep; does it include itself?")));
    }
    let folder = PathBuf::from(glob::Pattern::escape(&includer.parent().unwrap_or(includer).to_string_lossy()));
    let found = glob::glob(&folder.join(pattern).to_string_lossy()).map_err(Error::invalid)?;
    let files: Vec<_> = found.collect::<Result<_, _>>().map_err(std::io::Error::from)?;
    if files.is_empty() { Err(Error::not_found(format!("there is no file {pattern} to include"))) } else { Ok(files) }
}

/// Replaces the file in one step, since another may be including it.
fn rewrite(path: &Path, records: &[Record<Letter>], line_end: &str) -> std::io::Result<()> {
    let path = path.canonicalize()?;
    let text: String = records.iter().map(|record| format!("{record}\n")).collect();
    let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    new.write_all(format!("{}\n", text.trim_end_matches('\n')).replace('\n', line_end).as_bytes())?;
    new.as_file().set_permissions(path.metadata()?.permissions())?;
    Ok(new.persist(&path).map(drop)?)
}
