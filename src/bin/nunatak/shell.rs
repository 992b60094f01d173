//! Runs scripts and their statements.

use std::io::{self, BufWriter};
use std::path::Path;
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use futures::TryStreamExt;
use nunatak::datafusion::dataframe::DataFrame;
use nunatak::datafusion::physical_plan::{ExecutionPlan, execute_stream};
use nunatak::{ErrorKind, Session};

use crate::lexer;
use crate::output::{Format, Printer};
use crate::progress::Progress;
use crate::screen::Screen;
use crate::script::Script;
use crate::signals::Signals;
use crate::stop::{Stop, note};

const MAX_READ_DEPTH: usize = 16;

pub struct Shell {
    pub session: Arc<Session>,
    pub format: Format,
    pub max_rows: usize,
    pub timing: bool,
    pub signals: Signals,
    /// How many files are being read, one from inside another.
    pub depth: usize,
}

impl Shell {
    pub async fn run_text(&mut self, text: &str, file: Option<&str>) -> Result<(), Stop> {
        let mut script = Script::new(file);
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
        let mut script = Script::new(Some("<stdin>"));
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
        let max_rows = if is_listing { usize::MAX } else { self.max_rows };

        let mut planning = Box::pin(self.session.sql(statement));
        let result = match self.signals.unless_signalled(&mut planning).await {
            // DDL, COMMIT and some procedures have their commit inside, so they are left to finish.
            Err(stop) if self.session.is_sending() => {
                let outcome = planning.await;
                self.session.settle().await;
                outcome?;
                progress.end();
                note("Interrupted, but the statement had already finished.");
                return Err(stop);
            }
            Ok(Err(error)) => {
                // A procedure may have committed a part, which is not the next statement's to report.
                self.session.settle().await;
                return Err(error.into());
            }
            Err(stop) => {
                drop(planning);
                Err(stop)
            }
            Ok(Ok(frame)) => match frame {
                frame if frame.schema().fields().is_empty() => Ok(()),
                frame => self.signals.unless_signalled(print(frame, self.format, max_rows, &progress)).await.flatten(),
            },
        };
        let mut settling = Box::pin(self.session.settle());
        let commit = match futures::poll!(&mut settling) {
            Poll::Ready(commit) => commit,
            Poll::Pending => {
                progress.end();
                if Screen::stderr().is_terminal && matches!(result, Err(Stop::Signal(_))) {
                    note("Waiting for the commit, which was already sent.");
                }
                settling.await
            }
        };
        progress.end();
        match (result, commit) {
            (Err(stop @ Stop::Signal(_)), commit) => {
                match commit {
                    Some(Ok(Some(id))) if !self.session.is_in_transaction() => {
                        note(&format!("Interrupted, but the statement had already committed snapshot {id}."))
                    }
                    Some(Ok(_)) => note("Interrupted, but the statement had already finished."),
                    Some(Err(error)) if error.kind() == ErrorKind::CommitUnknown => return Err(error.into()),
                    Some(Err(_)) | None => note("Cancelled."),
                }
                return Err(stop);
            }
            // Exit code 1 promises that nothing was committed.
            (Err(Stop::Failed(error, _)), Some(Ok(_))) => {
                note(&format!("Warning: the statement committed, but: {}", crate::screen::escaped(error.message())))
            }
            (result, _) => result?,
        }
        if self.timing {
            note(&format!("Elapsed {:.6} s", started.elapsed().as_secs_f64()));
        }
        Ok(())
    }
}

/// On a thread of its own, because the optimizer never yields, and a signal must still be heard.
async fn optimize(frame: DataFrame) -> Result<Arc<dyn ExecutionPlan>, Stop> {
    let (runtime, (mut sender, receiver)) = (tokio::runtime::Handle::current(), tokio::sync::oneshot::channel());
    tokio::task::spawn_blocking(move || {
        runtime.block_on(async {
            tokio::select! {
                plan = frame.create_physical_plan() => drop(sender.send(plan)),
                () = sender.closed() => {}
            }
        })
    });
    Ok(receiver.await.map_err(|_| Stop::because("the statement could not be planned"))??)
}

async fn print(frame: DataFrame, format: Format, max_rows: usize, progress: &Progress) -> Result<(), Stop> {
    let (context, plan) = (Arc::new(frame.task_ctx()), optimize(frame).await?);
    progress.watch(&plan);
    let screen = Screen::stdout();
    let mut batches = execute_stream(plan, context)?;
    let mut printer = Printer::new(BufWriter::new(io::stdout()), format, batches.schema(), screen, max_rows);
    while let Some(batch) = batches.try_next().await? {
        if screen.is_terminal && format != Format::Table && batch.num_rows() > 0 {
            progress.end();
        }
        printer.print(&batch)?;
    }
    progress.end();
    Ok(printer.finish()?)
}
