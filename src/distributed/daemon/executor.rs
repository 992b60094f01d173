//! `nunatak executor`.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ballista_core::error::BallistaError;
use ballista_core::extension::{EndpointOverrideFn, SessionConfigExt};
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_executor::executor_server::TERMINATING;
use ballista_executor::metrics::ExecutorMetricCollectionPolicy;
use futures::FutureExt;
use tokio::net::TcpStream;
use tokio::runtime::Handle;

use super::guard::{Pass, flight_server, task_runtimes};
use super::{Listener, bracketed, session_config};
use crate::catalog::Configuration;
use crate::distributed::token::Token;
use crate::distributed::wire::{Codec, Worker};
use crate::distributed::{Address, MAX_MESSAGE_BYTES};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::storage::{LocalFileIo, Storage};

/// The two are often started together.
const WAIT_FOR_SCHEDULER: Duration = Duration::from_secs(7);
/// For a scheduler that was there and has gone, as it does to restart.
const WAIT_FOR_RESTART: Duration = Duration::from_secs(300);

/// An executor's settings.
#[derive(Debug)]
pub struct Executor {
    /// The one to work for.
    pub scheduler: Address,
    /// For shuffles and results.
    pub listener: Listener,
    /// For the scheduler's orders. With 0, a free one is taken.
    pub grpc_port: u16,
    /// Runs the tasks, one for each of its threads.
    pub runtime: Handle,
    /// For all tasks together.
    pub memory_limit: Option<usize>,
    /// Where it makes a folder for shuffles and spills.
    pub work_dir: PathBuf,
}

impl Executor {
    /// Serves until SIGINT or SIGTERM, which `signalled` must wait for too. `ready` gets its host and port, whenever a
    /// scheduler has taken it on.
    pub async fn run(self, signalled: impl Future, ready: impl Fn(&str, u16)) -> Result<()> {
        let storage = Storage::on(LocalFileIo);
        let Configuration { storage: properties, warnings, .. } = Configuration::of_user()?;
        warnings.iter().for_each(|fault| tracing::warn!("{fault}"));
        properties.into_iter().try_for_each(|(key, value)| storage.set_default(&key, Some(value)))?;
        let (host, token) = (self.listener.host()?, Token::of_user()?);
        let (mut signalled, mut patience) = (pin!(signalled), WAIT_FOR_SCHEDULER);
        // Ballista ends an executor after five heartbeats that fail, which is too soon for a scheduler to restart.
        loop {
            let folder = self.private_folder()?;
            tokio::select! {
                _ = &mut signalled => return Ok(()),
                reached = self.await_scheduler(patience) => reached?,
            }
            TERMINATING.store(false, Ordering::Release);
            self.serve(&host, &token, folder.path(), &storage, &ready).await?;
            if signalled.as_mut().now_or_never().is_some() {
                return Ok(());
            }
            tracing::warn!("the scheduler at {} is gone, or has let this executor go; trying again", self.scheduler);
            patience = WAIT_FOR_RESTART;
        }
    }

    /// It holds every job's rows, and may lie in a folder that all users share.
    fn private_folder(&self) -> Result<tempfile::TempDir> {
        let mut folder = tempfile::Builder::new();
        #[cfg(unix)]
        folder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder = folder.prefix("nunatak-executor-").tempdir_in(&self.work_dir);
        folder.context(|| format!("cannot work in {}", self.work_dir.display()))
    }

    async fn serve(
        &self,
        host: &str,
        token: &Token,
        folder: &Path,
        storage: &Storage,
        ready: impl Fn(&str, u16),
    ) -> Result<()> {
        let signer = token.clone();
        let sign: EndpointOverrideFn = Arc::new(move |endpoint| signer.sign(endpoint));
        let for_shuffles = Arc::clone(&sign);
        let task_config = move || {
            let config = session_config().with_option_extension(Pass::default());
            config.with_ballista_override_create_grpc_client_endpoint(Arc::clone(&for_shuffles))
        };
        // Ballista binds them itself, and cannot tell which it got for 0.
        let (port, grpc_port) = {
            let (flight, grpc) = (self.listener.bind(self.listener.port)?, self.listener.bind(self.grpc_port)?);
            (flight.local_addr()?.port(), grpc.local_addr()?.port())
        };
        let config = Arc::new(ExecutorProcessConfig {
            bind_host: bracketed(self.listener.ip),
            external_host: Some(host.to_owned()),
            port,
            grpc_port,
            scheduler_host: self.scheduler.host.clone(),
            scheduler_port: self.scheduler.port,
            vcores: self.runtime.metrics().num_workers(),
            memory_pool_size: self.memory_limit.map(|bytes| bytes as u64),
            work_dir: Some(folder.to_string_lossy().into_owned()),
            executor_heartbeat_interval_seconds: 1,
            metric_collection_policy: ExecutorMetricCollectionPolicy::Off,
            grpc_max_decoding_message_size: MAX_MESSAGE_BYTES,
            grpc_max_encoding_message_size: MAX_MESSAGE_BYTES,
            override_config_producer: Some(Arc::new(task_config)),
            override_runtime_producer: Some(task_runtimes(token.clone(), folder.to_owned())),
            override_arrow_flight_service: Some(flight_server(token.clone())),
            override_create_grpc_client_endpoint: Some(sign),
            override_physical_codec: Some(Arc::new(Codec {
                worker: Some(Arc::new(Worker { storage: storage.clone(), runtime: self.runtime.clone() })),
                ..Codec::default()
            })),
            ..ExecutorProcessConfig::default()
        });
        let announce = async {
            while !config.health.is_ready() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            ready(host, port);
            std::future::pending().await
        };
        let served = tokio::select! {
            served = Box::pin(start_executor_process(Arc::clone(&config))) => served,
            never = announce => never,
        };
        storage.finish_cleanups().await;
        let cause = |error| match error {
            BallistaError::GrpcError(status) => Error::new(ErrorKind::Io, status.message()),
            other => Error::new(ErrorKind::Io, other),
        };
        served.map_err(cause).context(|| format!("cannot work for {}", self.scheduler))
    }

    async fn await_scheduler(&self, patience: Duration) -> Result<()> {
        let (Address { host, port }, mut fault) = (&self.scheduler, "it does not answer".to_owned());
        let connect = async {
            while let Err(error) = TcpStream::connect(format!("{host}:{port}")).await {
                fault = error.to_string();
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        let connected = tokio::time::timeout(patience, connect).await;
        connected.map_err(|_| {
            Error::new(ErrorKind::Io, format!("cannot reach the scheduler at {}: {fault}", self.scheduler))
        })
    }
}
