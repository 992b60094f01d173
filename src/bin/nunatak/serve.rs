//! `nunatak serve`.

use std::io::{self, Write};
use std::time::Duration;

use nunatak::Engine;
use nunatak::server::{Server, ServerOptions};
use tokio::runtime::Handle;

use crate::arguments::Serve;
use crate::signals::Signals;
use crate::stop::{Stop, note};

pub async fn run(arguments: Serve) -> Result<(), Stop> {
    let mut engine = Engine::builder(&arguments.warehouse).with_runtime(Handle::current()).with_user_configuration();
    if let Some(bytes) = arguments.memory_limit {
        engine = engine.with_memory_limit(bytes);
    }
    let engine = engine.open()?;
    engine.configuration_warnings().iter().for_each(|fault| note(&format!("Warning: {fault}")));

    let mut options = ServerOptions::default();
    options.listen = arguments.listen;
    options.tls = arguments.tls_cert.zip(arguments.tls_key);
    options.no_auth = arguments.no_auth;
    options.behind_proxy = arguments.behind_proxy;
    options.dialect = arguments.dialect;
    options.cluster = arguments.cluster;
    options.idle_timeout = arguments.idle_timeout.map_or(options.idle_timeout, Duration::from_secs);
    options.max_running = arguments.max_running.unwrap_or(options.max_running);
    options.max_waiting = arguments.max_waiting.unwrap_or(options.max_waiting);

    let mut signals = Signals::listen()?;
    let server = Server::bind(engine, options).await?;
    writeln!(io::stdout(), "Listening on {}", server.address())?;
    // A signal is how a server is meant to end.
    let signalled = async { drop(signals.unless_signalled(std::future::pending::<()>()).await) };
    Ok(server.run(signalled).await?)
}
