//! `nunatak scheduler` and `nunatak executor`.

use nunatak::cluster::{Executor, Listener, Scheduler};

use crate::arguments::{self, Daemon};
use crate::signals::Signals;
use crate::stop::{Stop, note};

fn listener(daemon: Daemon, port: u16) -> Listener {
    Listener { ip: daemon.bind, port, external_host: daemon.external_host }
}

pub async fn scheduler(arguments: arguments::Scheduler) -> Result<(), Stop> {
    let listener = listener(arguments.daemon, arguments.port);
    let scheduler = Scheduler { listener, executor_timeout_seconds: arguments.executor_timeout };
    let serve = scheduler.run(|address| note(&format!("The scheduler listens at {address}")));
    // A signal is how a daemon is meant to end.
    Ok(Signals::listen()?.unless_signalled(serve).await.unwrap_or(Ok(()))?)
}

pub async fn executor(arguments: arguments::Executor) -> Result<(), Stop> {
    let scheduler = arguments.scheduler.parse()?;
    // Apart from the one that sends heartbeats, which busy tasks would starve.
    let tasks = nunatak::Engine::runtime(arguments.threads)?;
    let executor = Executor {
        scheduler,
        listener: listener(arguments.daemon, arguments.port),
        grpc_port: arguments.grpc_port,
        runtime: tasks.handle().clone(),
        memory_limit: arguments.memory_limit,
        work_dir: arguments.work_dir.unwrap_or_else(std::env::temp_dir),
    };
    let url = executor.scheduler.to_string();
    let mut signals = Signals::listen()?;
    let signalled = signals.unless_signalled(std::future::pending::<()>());
    let served =
        executor.run(signalled, |host, port| note(&format!("The executor at {host}:{port} works for {url}"))).await;
    tasks.shutdown_background();
    Ok(served?)
}
