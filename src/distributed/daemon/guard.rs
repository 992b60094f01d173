//! Ballista's services, for those alone who have the cluster's token.

use std::any::Any;
use std::net::SocketAddr;
use std::sync::Arc;

use arrow_flight::flight_service_server::FlightServiceServer;
use axum::http::StatusCode;
use ballista_core::RuntimeProducer;
use ballista_core::error::Result;
use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpcServer;
use ballista_core::utils::create_grpc_server;
use ballista_executor::ArrowFlightServerProvider;
use ballista_executor::flight_service::BallistaFlightService;
use ballista_scheduler::scheduler_server::SchedulerServer;
use datafusion::config::{ConfigEntry, ConfigExtension, ExtensionOptions};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use tokio::net::TcpListener;
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;

use crate::distributed::MAX_MESSAGE_BYTES;
use crate::distributed::token::Token;
use crate::error::Error;

const LIMIT: usize = MAX_MESSAGE_BYTES as usize;

/// Anyone may ask whether it is alive and has an executor, as an orchestrator's probes do.
pub(super) async fn serve_scheduler(
    listener: TcpListener,
    scheduler: SchedulerServer<LogicalPlanNode, PhysicalPlanNode>,
    token: Token,
) -> Result<()> {
    let calls =
        SchedulerGrpcServer::new(scheduler.clone()).max_encoding_message_size(LIMIT).max_decoding_message_size(LIMIT);
    let readiness = async move || if scheduler.is_ready() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let routes = Routes::new(InterceptedService::new(calls, token))
        .into_axum_router()
        .route("/healthz", axum::routing::get(StatusCode::OK))
        .route("/readyz", axum::routing::get(readiness));
    Ok(axum::serve(listener, routes.into_make_service_with_connect_info::<SocketAddr>()).await?)
}

/// An executor's service for shuffles and results.
pub(super) fn flight_server(token: Token) -> Arc<ArrowFlightServerProvider> {
    Arc::new(move |work_dir, address, mut shutdown, config| {
        let rows = FlightServiceServer::new(BallistaFlightService::new(work_dir));
        let rows = rows.max_encoding_message_size(LIMIT).max_decoding_message_size(LIMIT);
        let server = create_grpc_server(&config).add_service(InterceptedService::new(rows, token.clone()));
        tokio::spawn(async move { Ok(server.serve_with_shutdown(address, shutdown.recv()).await?) })
    })
}

/// The cluster's token, as a setting that a scheduler sends with each task.
#[derive(Clone, Default)]
pub(super) struct Pass {
    pub token: String,
}

impl std::fmt::Debug for Pass {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Pass")
    }
}

impl ExtensionOptions for Pass {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, _: &str, value: &str) -> datafusion::common::Result<()> {
        value.clone_into(&mut self.token);
        Ok(())
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        vec![ConfigEntry { key: format!("{}.token", Self::PREFIX), value: Some(self.token.clone()), description: "" }]
    }
}

impl ConfigExtension for Pass {
    const PREFIX: &'static str = "cluster";
}

/// Ballista has no hook into an executor's service for orders. But it asks this for a runtime before it reads a task's
/// plan, so a task without the token goes no further. Its other orders need a random id that only the scheduler knows.
pub(super) fn task_runtimes(token: Token, work_dir: std::path::PathBuf) -> RuntimeProducer {
    Arc::new(move |config| match config.options().extensions.get::<Pass>().is_some_and(|pass| token.is(&pass.token)) {
        true => RuntimeEnvBuilder::new().with_temp_file_path(&work_dir).build_arc(),
        false => Err(Error::invalid(Token::refusal()).into()),
    })
}
