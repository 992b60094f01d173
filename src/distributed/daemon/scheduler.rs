//! `nunatak scheduler`.

use std::sync::Arc;

use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::{SchedulerConfig, TaskDistributionPolicy};
use ballista_scheduler::scheduler_process::create_scheduler;
use datafusion::execution::SessionStateBuilder;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};

use super::guard::{Pass, serve_scheduler};
use super::subscribers::Subscribers;
use super::vcores::Recount;
use super::{Listener, session_config};
use crate::distributed::token::Token;
use crate::distributed::wire::Codec;
use crate::distributed::{Address, MAX_MESSAGE_BYTES};
use crate::error::{Error, ErrorKind, Result};

/// A scheduler's settings.
#[derive(Debug)]
pub struct Scheduler {
    /// For clients and executors alike.
    pub listener: Listener,
    /// How long an executor may be silent before it counts as lost.
    pub executor_timeout_seconds: u64,
}

impl Scheduler {
    /// Serves until it is dropped. `ready` gets its address, once it listens.
    pub async fn run(self, ready: impl FnOnce(&Address)) -> Result<()> {
        let (host, listener) = (self.listener.host()?, self.listener.bind(self.listener.port)?);
        let address = Address { host, port: listener.local_addr()?.port() };
        let token = Token::of_user()?;
        let pass = Pass { token: token.secret().to_owned() };
        let config = SchedulerConfig {
            external_host: address.host.clone(),
            bind_host: self.listener.ip.to_string(),
            bind_port: address.port,
            executor_timeout_seconds: self.executor_timeout_seconds,
            expire_dead_executor_interval_seconds: 1,
            // A client frees its rows as soon as it has read them; this is for one that died.
            finished_job_data_clean_up_interval_seconds: 6 * 3600,
            finished_job_state_clean_up_interval_seconds: 60,
            grpc_server_max_decoding_message_size: MAX_MESSAGE_BYTES,
            grpc_server_max_encoding_message_size: MAX_MESSAGE_BYTES,
            grpc_client_max_message_size: MAX_MESSAGE_BYTES,
            override_physical_codec: Some(Arc::new(Codec::default())),
            override_config_producer: Some(Arc::new(move || session_config().with_option_extension(pass.clone()))),
            // It plans no SQL, and so needs no functions.
            override_session_builder: Some(Arc::new(|config| {
                Ok(SessionStateBuilder::new().with_config(config).build())
            })),
            ..SchedulerConfig::default()
        };
        let serve = async {
            let cluster = BallistaCluster::new_from_config(&config).await?;
            let policy = TaskDistributionPolicy::Custom(Arc::new(Recount(cluster.cluster_state())));
            let config = Arc::new(config.with_task_distribution(policy));
            let (subscribers, jobs) = Subscribers::of(cluster.job_state());
            let cluster = BallistaCluster::new(cluster.cluster_state(), jobs);
            let scheduler = create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(cluster, config).await?;
            ready(&address);
            tokio::select! {
                served = serve_scheduler(listener, scheduler.clone(), token) => served,
                () = subscribers.watch(&scheduler) => Ok(()),
            }
        };
        Box::pin(serve).await.map_err(|error| Error::new(ErrorKind::Io, error))
    }
}
