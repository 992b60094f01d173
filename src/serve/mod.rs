//! The server: one listener, with a folder for each protocol.
//!
//! A request passes `listener.rs`, which speaks TLS and HTTP, and `gate.rs`, which finds its user. Its protocol then looks
//! up the client's [`Session`], prepares a statement there, and runs it through `work.rs`, which queues the statements of all
//! clients and waits for their commits when the server stops.

mod arrays;
mod connect;
mod flight;
mod gate;
mod listener;
mod metrics;
mod sessions;
mod work;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use self::listener::Listener;
use self::metrics::Metrics;
use self::sessions::Sessions;
use self::work::Work;
use crate::catalog::User;
use crate::engine::Engine;
use crate::error::{Error, Result, task_failed};
use crate::session::Session;
use crate::syntax::dialect::Dialect;

/// The most that one message of a request may have. It is also Spark's limit.
const MAX_MESSAGE_BYTES: usize = 128 << 20;

/// How a [`Server`] listens, and what it allows.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ServerOptions {
    /// A host and a port. Port 0 takes a free one.
    pub listen: String,
    /// The PEM files of the certificates and of the private key.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// Whether everyone is the administrator. Only a loopback address allows it.
    pub no_auth: bool,
    /// Whether a proxy provides TLS, which any address but loopback needs.
    pub behind_proxy: bool,
    /// That of Flight SQL's sessions. Spark Connect always has Spark's.
    pub dialect: Option<Dialect>,
    /// The scheduler that gets the sessions' work. It needs the feature `distributed`.
    pub cluster: Option<String>,
    /// How long a session may go unused before it is closed.
    pub idle_timeout: Duration,
    /// How many statements may run at once.
    pub max_running: u16,
    /// How many more may wait. Further ones are refused.
    pub max_waiting: u16,
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self {
            listen: "127.0.0.1:15002".to_owned(),
            tls: None,
            no_auth: false,
            behind_proxy: false,
            dialect: None,
            cluster: None,
            idle_timeout: Duration::from_secs(3600),
            max_running: 32,
            max_waiting: 256,
        }
    }
}

/// What all requests share.
struct Shared {
    engine: Engine,
    options: ServerOptions,
    work: Arc<Work>,
    metrics: Metrics,
    /// The digest of the token that [`Server::own_token`] gave last.
    own_token: Mutex<Option<Vec<u8>>>,
    connect: Sessions<connect::Client>,
    flight: Sessions<flight::Client>,
}

impl Shared {
    fn new_session(&self, user: &User, dialect: Option<Dialect>) -> Result<Session> {
        let session = self.engine.session()?;
        #[cfg(feature = "distributed")]
        let session = self.options.cluster.iter().try_fold(session, |session, url| session.with_cluster(url))?;
        session.set_user_name(&user.name);
        dialect.into_iter().for_each(|dialect| session.set_dialect(dialect));
        Ok(session)
    }

    async fn close_idle_sessions(&self) {
        let idle = self.options.idle_timeout;
        loop {
            tokio::time::sleep((idle / 4).clamp(Duration::from_millis(100), Duration::from_secs(30))).await;
            self.connect.close_idle(idle);
            self.flight.close_idle(idle);
        }
    }
}

/// Serves an engine's catalogs to clients of Spark Connect and Flight SQL, on one port.
///
/// ```
/// use nunatak::Engine;
/// use nunatak::server::{Server, ServerOptions};
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let warehouse = tempfile::tempdir()?;
/// let mut options = ServerOptions::default();
/// options.listen = "127.0.0.1:0".to_owned();
/// let server = Server::bind(Engine::open(&warehouse)?, options).await?;
/// assert_ne!(server.address().port(), 0);
///
/// // It runs until this future ends.
/// server.run(async {}).await?;
/// # Ok(())
/// # }
/// ```
pub struct Server {
    shared: Arc<Shared>,
    listener: Listener,
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Server").field("address", &self.address()).finish_non_exhaustive()
    }
}

impl Server {
    /// Checks the options and takes the port. Clients that connect from now on wait for [`Server::run`].
    pub async fn bind(engine: Engine, options: ServerOptions) -> Result<Self> {
        if options.cluster.is_some() && cfg!(not(feature = "distributed")) {
            return Err(Error::unsupported("this build cannot use a cluster"));
        }
        let own = options.clone();
        let listener = engine.spawn(async move { Listener::bind(&own).await }).await.map_err(task_failed)??;
        let work = Arc::new(Work::new(options.max_running.into(), options.max_waiting.into()));
        let (connect, flight) = (Sessions::default(), Sessions::default());
        let shared =
            Shared { engine, options, work, metrics: Metrics::default(), own_token: Mutex::default(), connect, flight };
        Ok(Self { shared: Arc::new(shared), listener })
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.listener.address
    }

    /// Makes an administrator's token that only this server takes, and that is stored nowhere. It replaces an earlier one.
    pub fn own_token(&self) -> String {
        let token: String = rand::random::<[u8; 32]>().iter().map(|byte| format!("{byte:02x}")).collect();
        *self.shared.own_token.lock() = Some(gate::digest(&token));
        token
    }

    /// Serves on the engine's threads until `stop` ends. It then takes no more work, cancels the queries, and waits for
    /// the writes.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<()> {
        let (Self { shared, listener }, stopping) = (self, CancellationToken::new());
        let routes = Router::new()
            .route(gate::HEALTH, get(async || "ok\n"))
            .route("/metrics", get(metrics::report))
            .merge(connect::routes())
            .merge(flight::routes(&shared))
            .layer(axum::middleware::from_fn_with_state(Arc::clone(&shared), gate::admit))
            .with_state(Arc::clone(&shared));
        let (engine, _stop_if_dropped) = (shared.engine.clone(), stopping.clone().drop_guard());
        let told = stopping.clone();
        let serving = engine.spawn(async move {
            let connections = tokio::select! {
                connections = listener.serve(routes, told) => Some(connections),
                () = shared.close_idle_sessions() => None,
            };
            shared.work.stop().await;
            listener::drain(connections.unwrap_or_default()).await;
            shared.connect.close_all();
            shared.flight.close_all();
            shared.engine.finish_cleanups().await;
        });
        stop.await;
        stopping.cancel();
        serving.await.map_err(task_failed)
    }
}
