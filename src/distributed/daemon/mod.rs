//! Starts Ballista's daemons with our codec.

mod executor;
mod guard;
mod scheduler;
mod subscribers;
mod vcores;

use std::net::{IpAddr, SocketAddr};

use ballista_core::config::BallistaConfig;
use datafusion::prelude::SessionConfig;
use tokio::net::{TcpListener, TcpSocket};

pub use self::executor::Executor;
pub use self::scheduler::Scheduler;
use super::{Address, MAX_MESSAGE_BYTES};
use crate::error::{Context, Error, Result};

/// Where a daemon listens.
#[derive(Debug)]
pub struct Listener {
    /// The address to bind.
    pub ip: IpAddr,
    /// With 0, a free one is taken.
    pub port: u16,
    /// The name by which other machines reach it, if that is not `ip`.
    pub external_host: Option<String>,
}

impl Listener {
    /// As a URL has it.
    fn host(&self) -> Result<String> {
        match (&self.external_host, self.ip) {
            (Some(host), _) => match format!("df://{host}:1").parse::<Address>() {
                Ok(address) => Ok(address.host),
                Err(_) => Err(Error::invalid(format!("'{host}' is not the name of a host"))),
            },
            (None, ip) if ip.is_unspecified() => {
                Err(Error::invalid(format!("others cannot connect to {ip}; name this machine with --external-host")))
            }
            (None, ip) => Ok(bracketed(ip)),
        }
    }

    fn bind(&self, port: u16) -> Result<TcpListener> {
        let address = SocketAddr::new(self.ip, port);
        let listen = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(cfg!(unix))?;
            // Connections inherit it. Without it, each short answer waits some 40 ms.
            socket.set_nodelay(true)?;
            socket.bind(address)?;
            socket.listen(1024)
        };
        listen().context(|| format!("cannot listen on {address}"))
    }
}

fn bracketed(ip: IpAddr) -> String {
    if ip.is_ipv4() { ip.to_string() } else { format!("[{ip}]") }
}

/// What a job's own settings go on top of. A plan comes finished, so the scheduler must add no partitions.
fn session_config() -> SessionConfig {
    SessionConfig::new()
        .with_option_extension(BallistaConfig::default())
        .with_round_robin_repartition(false)
        .with_repartition_file_scans(false)
        .set_u64("ballista.client.grpc_max_message_size", MAX_MESSAGE_BYTES.into())
        .set_u64("ballista.client.io_retry_wait_time_ms", 200)
}
