//! The Nunatak shell. The Python package compiles this file too, as a module, for the command that it installs.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

pub(crate) mod arguments;
pub(crate) mod commands;
#[cfg(feature = "distributed")]
pub(crate) mod daemon;
pub(crate) mod lexer;
pub(crate) mod output;
pub(crate) mod pictures;
pub(crate) mod progress;
pub(crate) mod prompt;
pub(crate) mod query;
pub(crate) mod screen;
pub(crate) mod script;
#[cfg(feature = "serve")]
pub(crate) mod serve;
pub(crate) mod shell;
pub(crate) mod signals;
pub(crate) mod stop;
pub(crate) mod summarize;
pub(crate) mod test;

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::CommandFactory;
use nunatak::{Engine, Error, Session};
use tokio::runtime::Handle;

use crate::arguments::{Arguments, Script, Subcommand};
use crate::shell::Shell;
use crate::signals::Signals;
use crate::stop::Stop;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const DEFAULT_MAX_ROWS: usize = 40;
const MAX_OPEN_FILES: u64 = 65_536;

/// The library warns of what goes wrong after a commit that stands. A daemon's log has Ballista's lines too.
fn show_warnings(subcommand: Option<&Subcommand>) {
    use tracing_subscriber::filter::Targets;
    use tracing_subscriber::prelude::*;
    let lines = tracing_subscriber::fmt::layer()
        .with_ansi(false)
        .with_target(false)
        .with_writer(|| screen::Defanged { output: io::stderr(), is_terminal: true })
        .log_internal_errors(false);
    let daemon = match subcommand {
        Some(Subcommand::Scheduler(scheduler)) => &scheduler.daemon,
        Some(Subcommand::Executor(executor)) => &executor.daemon,
        #[cfg(feature = "serve")]
        Some(Subcommand::Serve(_)) => {
            let ours = Targets::new().with_target("nunatak", tracing::Level::INFO);
            return tracing_subscriber::registry().with(lines).with(ours).init();
        }
        _ => {
            let ours = Targets::new().with_target("nunatak", tracing::Level::WARN);
            return tracing_subscriber::registry().with(lines.without_time()).with(ours).init();
        }
    };
    let level = if daemon.verbose { tracing::Level::INFO } else { tracing::Level::WARN };
    let targets = Targets::new().with_target("nunatak", level).with_target("ballista", level);
    tracing_subscriber::registry().with(lines).with(targets).init();
}

fn main() -> ExitCode {
    exit_code_of(std::env::args_os()).into()
}

/// Runs a command line, whose first word names the program.
pub(crate) fn exit_code_of(words: impl IntoIterator<Item = OsString>) -> u8 {
    let arguments = Arguments::read(words);
    show_warnings(arguments.subcommand.as_ref());
    // A write to many partitions is faster with more files open. If this fails, it keeps within the limit that there is.
    let _ = rlimit::increase_nofile_limit(MAX_OPEN_FILES);
    match start(arguments) {
        Ok(()) => 0,
        Err(stop) => {
            stop.report();
            stop.exit_code()
        }
    }
}

fn start(arguments: Arguments) -> Result<(), Stop> {
    let runtime = Engine::runtime(match &arguments.subcommand {
        #[cfg(feature = "serve")]
        Some(Subcommand::Serve(serve)) => serve.threads,
        _ => arguments.threads,
    })?;
    let result = runtime.block_on(run(arguments));
    // Lets cancelled tasks remove their spill files, without waiting on a read of standard input.
    runtime.shutdown_timeout(if matches!(result, Err(Stop::Signal(_))) {
        Duration::from_millis(300)
    } else {
        Duration::from_secs(5)
    });
    result
}

async fn run(mut arguments: Arguments) -> Result<(), Stop> {
    match arguments.subcommand.take() {
        Some(Subcommand::Test(test)) => return test::run(test).await,
        #[cfg(feature = "serve")]
        Some(Subcommand::Serve(serve)) => return serve::run(serve).await,
        #[cfg(feature = "distributed")]
        Some(Subcommand::Scheduler(scheduler)) => return daemon::scheduler(scheduler).await,
        #[cfg(feature = "distributed")]
        Some(Subcommand::Executor(executor)) => return daemon::executor(executor).await,
        #[cfg(not(feature = "distributed"))]
        Some(Subcommand::Scheduler(_) | Subcommand::Executor(_)) => {
            Arguments::command().error(clap::error::ErrorKind::InvalidSubcommand, arguments::NOT_DISTRIBUTED).exit()
        }
        Some(Subcommand::Completions { shell }) => {
            // The generator panics if it cannot write.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "nunatak", &mut script);
            return Ok(io::stdout().write_all(&script)?);
        }
        None => {}
    }
    let mut shell = Shell {
        session: Arc::new(open_session(&arguments)?),
        format: arguments.format,
        output: None,
        max_rows: DEFAULT_MAX_ROWS,
        timing: arguments.timing,
        signals: Signals::listen()?,
        depth: 0,
    };
    let result = run_shell(&mut shell, arguments.scripts).await;
    shell.session.engine().finish_cleanups().await;
    result
}

async fn run_shell(shell: &mut Shell, scripts: Vec<Script>) -> Result<(), Stop> {
    let is_prompt = scripts.is_empty() && io::stdin().is_terminal();
    let result = if is_prompt { shell.run_prompt().await } else { run_scripts(shell, scripts).await };
    if shell.session.is_in_transaction() {
        shell.session.sql("ROLLBACK").await?;
        if !is_prompt && matches!(result, Ok(()) | Err(Stop::Quit)) {
            return Err(Stop::because("the script ended without COMMIT, so its transaction was rolled back"));
        }
        stop::note("The open transaction was rolled back.");
    }
    result
}

async fn run_scripts(shell: &mut Shell, scripts: Vec<Script>) -> Result<(), Stop> {
    if scripts.is_empty() {
        return shell.run_pipe().await;
    }
    for script in scripts {
        match script {
            Script::Text(text) => shell.run_text(&text, None).await?,
            Script::File(path) => shell.run_file(&path).await?,
        }
    }
    Ok(())
}

fn open_session(arguments: &Arguments) -> Result<Session, Error> {
    let mut engine = Engine::builder(&arguments.warehouse).with_runtime(Handle::current()).with_user_configuration();
    if let Some(bytes) = arguments.memory_limit {
        engine = engine.with_memory_limit(bytes);
    }
    if let Some(folder) = &arguments.disk_cache {
        engine = engine.with_disk_cache(folder, arguments.disk_cache_size as u64);
    }
    let session = engine.open_session()?;
    #[cfg(feature = "distributed")]
    let session = arguments.cluster.iter().try_fold(session, |session, url| session.with_cluster(url))?;
    session.engine().configuration_warnings().iter().for_each(|fault| stop::note(&format!("Warning: {fault}")));
    arguments.variables.iter().for_each(|(name, value)| session.set_variable(name, value));
    if let Some(dialect) = arguments.dialect {
        session.set_dialect(dialect);
    }
    if arguments.read_only {
        session.set_read_only();
    }
    Ok(session)
}
