//! Accepts connections, and speaks TLS, HTTP/1 and HTTP/2 on them.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::{Extension, Router};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream, lookup_host};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::ServerOptions;
use crate::error::{Context, Error, Result};

/// A connection that has sent no request by then is closed.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// A client whose machine has vanished sends nothing, so only a ping shows that it is gone.
const PING_INTERVAL: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(60);
/// Each request may have 1 MB unread. An upload that waits for its turn must leave room for the connection's other requests.
const CONNECTION_WINDOW_BYTES: u32 = 64 << 20;
/// How long the last replies may take when the server stops.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// Each request has that of its connection among its extensions.
#[derive(Default)]
pub(super) struct Connection {
    /// Random, so that it can name a session.
    pub id: String,
    pub has_had_request: CancellationToken,
    pub closed: CancellationToken,
    /// The ids of the users who have opened a session of Flight SQL on it.
    pub flight_users: Mutex<HashSet<String>>,
}

pub(super) struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
    tls: Option<TlsAcceptor>,
}

#[expect(deprecated, reason = "the other provider needs a C build of its own")]
fn acceptor(certificates: &Path, key: &Path) -> Result<TlsAcceptor> {
    let unreadable =
        |what: &str, path: &Path, error| Error::invalid(format!("{} has no {what}: {error}", path.display()));
    let chain = CertificateDer::pem_file_iter(certificates).and_then(Iterator::collect);
    let chain = chain.map_err(|error| unreadable("certificate", certificates, error))?;
    let key = PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable("private key", key, error))?;
    let mut config = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| Error::invalid(format!("cannot use that certificate and key: {error}")))?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(TlsAcceptor::from(Arc::new(config)))
}

/// Neither a token nor a row may cross a network in the clear.
fn check_is_safe(address: SocketAddr, options: &ServerOptions) -> Result<()> {
    let cause = match address.ip().is_loopback() {
        true if options.no_auth && options.behind_proxy => "--no-auth cannot be used behind a proxy",
        false if options.no_auth => "--no-auth is allowed only on a loopback address, such as 127.0.0.1",
        false if options.tls.is_none() && !options.behind_proxy => {
            "other machines can reach that address, so it needs --tls-cert and --tls-key, or else --behind-proxy"
        }
        _ => return Ok(()),
    };
    Err(Error::invalid(cause))
}

impl Listener {
    pub async fn bind(options: &ServerOptions) -> Result<Self> {
        let about = || format!("cannot listen on {}", options.listen);
        // Clients try IPv4 for `localhost` whatever else they try.
        let address = lookup_host(&options.listen).await.context(about)?.min_by_key(SocketAddr::is_ipv6);
        let address = address.ok_or_else(|| Error::invalid("that host has no address")).context(about)?;
        check_is_safe(address, options).context(about)?;
        let tls = options.tls.as_ref().map(|(certificates, key)| acceptor(certificates, key)).transpose()?;
        let socket = TcpListener::bind(address).await.context(about)?;
        Ok(Self { address: socket.local_addr()?, socket, tls })
    }

    /// Accepts connections until `stopping` is cancelled, and gives those that are still open.
    pub async fn serve(self, routes: Router, stopping: CancellationToken) -> JoinSet<()> {
        let mut connections = JoinSet::new();
        while let Some(accepted) = stopping.run_until_cancelled(self.socket.accept()).await {
            while connections.try_join_next().is_some() {}
            match accepted {
                Ok((socket, _)) => {
                    drop(connections.spawn(converse(socket, self.tls.clone(), routes.clone(), stopping.clone())))
                }
                // The process may have no file left for it, until another connection ends.
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(200)).await;
                }
            }
        }
        connections
    }
}

pub(super) async fn drain(mut connections: JoinSet<()>) {
    let _ = timeout(DRAIN_TIMEOUT, async { while connections.join_next().await.is_some() {} }).await;
}

async fn converse(socket: TcpStream, tls: Option<TlsAcceptor>, routes: Router, stopping: CancellationToken) {
    // Small replies would otherwise wait for an acknowledgement.
    let _ = socket.set_nodelay(true);
    let connection = Arc::new(Connection { id: uuid::Uuid::new_v4().to_string(), ..Connection::default() });
    let _closes = connection.closed.clone().drop_guard();
    let routes = routes.layer(Extension(Arc::clone(&connection)));
    let talk = async {
        match tls {
            Some(tls) => {
                if let Ok(stream) = tls.accept(socket).await {
                    speak_http(stream, routes, stopping).await;
                }
            }
            None => speak_http(socket, routes, stopping).await,
        }
    };
    let stays_silent = async {
        if timeout(FIRST_REQUEST_TIMEOUT, connection.has_had_request.cancelled()).await.is_ok() {
            std::future::pending().await
        }
    };
    tokio::select! {
        () = talk => {}
        () = stays_silent => {}
    }
}

async fn speak_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    routes: Router,
    stopping: CancellationToken,
) {
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new());
    builder.http2().initial_connection_window_size(CONNECTION_WINDOW_BYTES);
    builder.http2().timer(TokioTimer::new()).keep_alive_interval(PING_INTERVAL).keep_alive_timeout(PING_TIMEOUT);
    let mut exchange = pin!(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)));
    if stopping.run_until_cancelled(exchange.as_mut()).await.is_none() {
        exchange.as_mut().graceful_shutdown();
        let _ = exchange.await;
    }
}
