//! Runs scripts and their statements.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use nunatak::{CommitStatus, Session, Statement, StatementHandle, StatementKind};

use crate::output::{Format, Printer};
use crate::progress::Progress;
use crate::screen::Screen;
use crate::script::Script;
use crate::signals::Signals;
use crate::stop::{Stop, note};
use crate::{lexer, summarize};

const MAX_READ_DEPTH: usize = 16;
/// A statement that is deep in planning cannot stop at once.
const WAIT_FOR_STOP: Duration = Duration::from_millis(300);
/// One that has begun to run may have files to remove, and a busy machine can be slow to get to that.
const WAIT_FOR_CLEANUP: Duration = Duration::from_secs(5);

pub struct Shell {
    pub session: Arc<Session>,
    pub format: Format,
    /// Where results go, if not to standard output.
    pub output: Option<File>,
    pub max_rows: usize,
    pub timing: bool,
    pub signals: Signals,
    /// How many files are being read, one from inside another.
    pub depth: usize,
}

impl Shell {
    pub async fn run_text(&mut self, text: &str, file: Option<&str>) -> Result<(), Stop> {
        let mut script = Script::new(file, self.session.dialect());
        script.push(text);
        script.finish();
        self.run_steps(&mut script).await
    }

    pub async fn run_file(&mut self, path: &Path) -> Result<(), Stop> {
        let name = path.to_string_lossy();
        if self.depth >= MAX_READ_DEPTH {
            return Err(Stop::because(format!("{name} is read {MAX_READ_DEPTH} deep; does it read itself?")));
        }
        let text =
            std::fs::read_to_string(path).map_err(|error| Stop::because(format!("cannot read {name}: {error}")))?;
        self.depth += 1;
        let result = Box::pin(self.run_text(&text, Some(&name))).await;
        self.depth -= 1;
        result
    }

    /// Runs each statement as soon as its semicolon has come.
    pub async fn run_pipe(&mut self) -> Result<(), Stop> {
        let (sender, mut lines) = tokio::sync::mpsc::channel(1024);
        std::thread::spawn(move || {
            let mut line = String::new();
            while let Some(read) =
                io::stdin().read_line(&mut line).map(|bytes| (bytes > 0).then(|| std::mem::take(&mut line))).transpose()
                && sender.blocking_send(read).is_ok()
            {}
        });
        let mut script = Script::new(Some("<stdin>"), self.session.dialect());
        while let Some(line) = self.signals.unless_signalled(lines.recv()).await? {
            let line = line.map_err(|error| Stop::because(format!("cannot read standard input: {error}")))?;
            script.push(&line);
            if line.contains(';') {
                script.take_ended();
            }
            self.run_steps(&mut script).await?;
        }
        script.finish();
        self.run_steps(&mut script).await
    }

    async fn run_steps(&mut self, script: &mut Script) -> Result<(), Stop> {
        while let Some(step) = script.steps.pop_front() {
            let result = match step.is_command {
                true => self.run_command(&step.text).await,
                false => self.run_statement(&step.text).await,
            };
            result.map_err(|stop| stop.in_step(step))?;
        }
        Ok(())
    }

    pub async fn run_statement(&mut self, statement: &str) -> Result<(), Stop> {
        let (started, progress) = (Instant::now(), Progress::start());
        // A list of names is no use with its middle cut out.
        let first = lexer::first_token(statement).map_or("", |bytes| &statement[bytes]);
        let is_listing = ["show", "describe", "desc"].iter().any(|word| first.eq_ignore_ascii_case(word));
        let summarized = summarize::source(statement);
        let max_rows =
            if is_listing || summarized.is_some() || self.output.is_some() { usize::MAX } else { self.max_rows };

        let session = &self.session;
        let preparing = async {
            match summarized {
                Some(source) => session.prepare(&summarize::query(session, &source).await?).await,
                None => session.prepare(statement).await,
            }
        };
        let prepared = self.signals.unless_signalled(preparing).await;
        let prepared = prepared.inspect_err(|_| {
            progress.end();
            note("Cancelled.");
        })??;
        let (handle, kind) = (prepared.handle(), prepared.kind());
        progress.watch(prepared.handle());

        let mut printing = Box::pin(print(prepared, self.output.as_ref(), self.format, max_rows, &progress));
        let result = match self.signals.unless_signalled(&mut printing).await {
            Ok(result) => result,
            Err(signal) => return Err(interrupt(&handle, printing, &progress).await.err().unwrap_or(signal)),
        };
        progress.end();
        match result {
            // Exit code 1 promises that nothing was committed.
            Err(Stop::Failed(error, _)) if kind == StatementKind::Write && has_committed(&handle).await => {
                note(&format!("Warning: the statement committed, but: {}", crate::screen::escaped(error.message())));
            }
            result => result?,
        }
        if self.timing {
            note(&format!("Elapsed {:.6} s", started.elapsed().as_secs_f64()));
        }
        Ok(())
    }
}

async fn has_committed(handle: &StatementHandle) -> bool {
    matches!(handle.commit_status().await, CommitStatus::Committed { .. } | CommitStatus::Staged)
}

/// Cancels a statement, and says what became of its commit. It fails if nobody knows.
async fn interrupt(handle: &StatementHandle, running: impl Future, progress: &Progress) -> Result<(), Stop> {
    handle.cancel();
    drop(running);
    progress.end();
    let mut waiting = Box::pin(handle.commit_status());
    let status = match futures::poll!(&mut waiting) {
        Poll::Ready(status) => status,
        Poll::Pending => {
            if Screen::stderr().is_terminal {
                note("Waiting for the commit, which was already sent.");
            }
            waiting.await
        }
    };
    match status {
        CommitStatus::Committed { snapshot_id: Some(id) } => {
            note(&format!("Interrupted, but the statement had already committed snapshot {id}."));
        }
        CommitStatus::Committed { snapshot_id: None } | CommitStatus::Staged => {
            note("Interrupted, but the statement had already finished.")
        }
        CommitStatus::Unknown(error) => return Err(error.into()),
        _ => {
            // Its files are gone, or on their way out of their bucket, once it has stopped.
            let patience = if handle.progress().has_started { WAIT_FOR_CLEANUP } else { WAIT_FOR_STOP };
            let _ = tokio::time::timeout(patience, handle.ended()).await;
            note("Cancelled.");
        }
    }
    Ok(())
}

async fn print(
    statement: Statement,
    file: Option<&File>,
    format: Format,
    max_rows: usize,
    progress: &Progress,
) -> Result<(), Stop> {
    let mut batches = statement.execute().await?;
    if batches.schema().fields().is_empty() {
        return Ok(());
    }
    let (output, screen): (Box<dyn Write>, _) = match file {
        Some(file) => (Box::new(file), Screen::FILE),
        None => (Box::new(io::stdout()), Screen::stdout()),
    };
    let mut printer = Printer::new(BufWriter::new(output), format, batches.schema(), screen, max_rows);
    while let Some(batch) = batches.try_next().await? {
        if screen.is_terminal && format != Format::Table && batch.num_rows() > 0 {
            progress.end();
        }
        printer.print(&batch)?;
    }
    progress.end();
    Ok(printer.finish()?)
}
