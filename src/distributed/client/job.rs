//! Submits a job and waits for it.

use std::sync::Arc;
use std::time::Duration;

use ballista_core::serde::protobuf::execute_query_params::Query;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::serde::protobuf::{self, job_status, operator_metric};
use bytes::Bytes;
use datafusion::config::ConfigOptions;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder};
use datafusion_proto::bytes::physical_plan_to_bytes_with_extension_codec;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep, timeout};
use tonic::transport::{Channel, Endpoint};

use super::Plan;
use super::output::Output;
use super::stages::{Cutter, partitions};
use crate::distributed::failure::Failure;
use crate::distributed::token::Token;
use crate::distributed::wire::{COUNTERS, Codec};
use crate::distributed::{Address, MAX_MESSAGE_BYTES};
use crate::error::{Error, ErrorKind, Result};
use crate::storage::Storage;

/// How long a scheduler may be silent, or without an executor.
pub(super) const PATIENCE: Duration = Duration::from_secs(7);
const MAX_ATTEMPTS: usize = 3;

type Grpc = SchedulerGrpcClient<Channel>;

#[derive(Debug)]
pub(in crate::distributed) struct Client {
    pub(super) scheduler: Address,
    /// The session's.
    pub(super) storage: Storage,
    session_id: String,
    token: Token,
    endpoint: Endpoint,
    grpc: OnceCell<Grpc>,
    http: reqwest::Client,
}

/// A job that has ended. Dropping it frees its rows.
pub(super) struct Job {
    id: String,
    grpc: Grpc,
    storage: Storage,
}

pub(super) fn io_error(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Io, message)
}

pub(super) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let last = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    last.downcast_ref::<tonic::Status>().map_or_else(|| last.to_string(), |status| status.message().to_owned())
}

/// Those that tasks heed. An application's own might be secret.
fn settings(options: &ConfigOptions) -> Vec<protobuf::KeyValuePair> {
    let entries = options.entries().into_iter().filter(|entry| entry.key.starts_with("datafusion.execution."));
    entries.map(|entry| protobuf::KeyValuePair { key: entry.key, value: entry.value }).collect()
}

impl Client {
    pub fn new(scheduler: Address, storage: Storage) -> Result<Self> {
        let endpoint = Endpoint::from_shared(scheduler.http()).map_err(|error| Error::invalid(root_cause(&error)))?;
        let token = Token::of_user()?;
        let endpoint = token.sign(endpoint).map_err(Error::invalid)?;
        // The connection is silent while a job runs.
        let endpoint = endpoint.tcp_keepalive(Some(Duration::from_secs(30)));
        let http = reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false).build().map_err(io_error)?;
        let (session_id, grpc) = (uuid::Uuid::new_v4().to_string(), OnceCell::new());
        Ok(Self { scheduler, storage, session_id, token, endpoint, grpc, http })
    }

    /// After an executor's loss the whole job runs again, so that no attempt's rows meet another's.
    pub(super) async fn run(
        self: Arc<Self>,
        plan: Plan,
        context: Arc<TaskContext>,
        metrics: ExecutionPlanMetricsSet,
    ) -> Result<Arc<Output>> {
        let reservation = MemoryConsumer::new("ClusterExec").register(context.memory_pool());
        let cutter = Cutter { access: self.storage.access().await, context: &context, reservation: &reservation };
        let encoded = physical_plan_to_bytes_with_extension_codec(cutter.task(&plan).await?, &Codec::default())?;
        if encoded.len() >= MAX_MESSAGE_BYTES as usize {
            return Err(Error::unsupported(
                "the statement reads too many files for one job, whose plan must be under 1 GB",
            ));
        }
        let mut attempts = 0;
        loop {
            attempts += 1;
            let attempt = self.attempt(&encoded, partitions(&plan), context.session_config().options(), &metrics);
            let outcome = tokio::select! {
                outcome = attempt => outcome,
                error = self.watch() => return Err(error),
            };
            match outcome {
                Ok(output) => return Ok(Arc::new(output)),
                Err(Failure::Error(error)) => return Err(error),
                Err(Failure::Lost(cause)) if attempts == MAX_ATTEMPTS => {
                    return Err(io_error(format!("an executor was lost in each of {attempts} attempts: {cause}")));
                }
                Err(Failure::Lost(_)) => tracing::warn!("an executor was lost, so its job runs again"),
            }
        }
    }

    fn unreachable(&self, cause: &(dyn std::error::Error + 'static)) -> Error {
        io_error(format!("cannot reach the scheduler at {}: {}", self.scheduler, root_cause(cause)))
    }

    /// Returns once the cluster has been unable to work for too long.
    async fn watch(&self) -> Error {
        let (scheduler, pause) = (&self.scheduler, Duration::from_secs(1));
        // Not a deadline, which would also pass while this process is suspended.
        let mut left = PATIENCE;
        loop {
            sleep(pause).await;
            let (asked, ask) = (Instant::now(), self.http.get(scheduler.http() + "/readyz").send());
            let fault = match timeout(PATIENCE, ask).await.map(|answer| answer.map(|answer| answer.status())) {
                Err(_) => io_error(format!("cannot reach the scheduler at {scheduler}: it does not answer")),
                Ok(Err(error)) => self.unreachable(&error),
                Ok(Ok(reqwest::StatusCode::SERVICE_UNAVAILABLE)) => io_error(format!(
                    "the scheduler at {scheduler} has no executor; start one with `nunatak executor --scheduler {scheduler}`"
                )),
                Ok(Ok(status)) if !status.is_success() => io_error(format!("{scheduler} is no scheduler")),
                Ok(Ok(_)) => {
                    left = PATIENCE;
                    continue;
                }
            };
            left = left.saturating_sub(pause + asked.elapsed());
            if left.is_zero() {
                return fault;
            }
        }
    }

    /// Dropping the future stops the job's tasks.
    async fn submit(&self, plan: &Bytes, options: &ConfigOptions) -> Result<(Job, protobuf::SuccessfulJob), Failure> {
        let connect = || async {
            let (grpc, limit) = (Grpc::new(self.endpoint.connect_lazy()), MAX_MESSAGE_BYTES as usize);
            grpc.max_encoding_message_size(limit).max_decoding_message_size(limit)
        };
        let (mut grpc, scheduler) = (self.grpc.get_or_init(connect).await.clone(), &self.scheduler);
        let mut request = tonic::Request::new(protobuf::ExecuteQueryParams {
            query: Some(Query::PhysicalPlan(plan.to_vec())),
            settings: settings(options),
            session_id: self.session_id.clone(),
            operation_id: uuid::Uuid::new_v4().to_string(),
        });
        ballista_core::version::insert_version_header(request.metadata_mut());
        let refused = |refusal: tonic::Status| match refusal.code() {
            tonic::Code::InvalidArgument => Failure::find(refusal.message()).unwrap_or_else(|| {
                let cause = refusal.message();
                Error::unsupported(format!("{scheduler} refused the plan, and may not be Nunatak's: {cause}")).into()
            }),
            tonic::Code::Unauthenticated => Error::invalid(refusal.message()).context(scheduler).into(),
            _ => self.unreachable(&refusal).into(),
        };
        let mut updates = grpc.execute_query_push(request).await.map_err(refused)?.into_inner();
        loop {
            let update = updates.message().await.map_err(|error| self.unreachable(&error))?;
            let Some(protobuf::JobStatus { job_id, status: Some(status), .. }) =
                update.and_then(|update| update.status)
            else {
                return Err(io_error(format!("the scheduler at {scheduler} has lost the job")).into());
            };
            let outcome =
                match status {
                    job_status::Status::Queued(_) | job_status::Status::Running(_) => continue,
                    job_status::Status::Successful(done) => Ok(done),
                    job_status::Status::Failed(protobuf::FailedJob { error, .. }) => Err(Failure::find(&error)
                        .unwrap_or_else(|| io_error(error.trim()).context("the job failed").into())),
                };
            return Ok((Job { id: job_id, grpc, storage: self.storage.clone() }, outcome?));
        }
    }

    async fn attempt(
        &self,
        plan: &Bytes,
        partitions: usize,
        options: &ConfigOptions,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Output, Failure> {
        let (mut job, protobuf::SuccessfulJob { partition_location: mut locations, .. }) =
            self.submit(plan, options).await?;
        let partition =
            |location: &protobuf::PartitionLocation| Some(location.partition_id.as_ref()?.partition_id as usize);
        locations.sort_by_key(partition);
        // Ballista also lists what a lost executor had made.
        if !locations.iter().map(partition).eq((0..partitions).map(Some)) {
            return Err(Failure::Lost("it held part of the result".to_owned()));
        }
        let locations = locations.into_iter().enumerate();
        let locations =
            locations.filter(|(_, location)| location.partition_stats.as_ref().is_none_or(|stats| stats.num_rows != 0));
        let locations = locations.map(|(partition, location)| Ok((partition, location.try_into().map_err(io_error)?)));
        let locations = locations.collect::<Result<_>>()?;
        if let Err(error) = job.count(metrics).await {
            tracing::warn!("the scheduler gave no counts for a job: {}", error.message());
        }
        Ok(Output::new(job, locations, self.token.clone()))
    }
}

impl Job {
    async fn count(&mut self, metrics: &ExecutionPlanMetricsSet) -> Result<(), tonic::Status> {
        let stages = self.grpc.get_job_metrics(protobuf::GetJobMetricsParams { job_id: self.id.clone() }).await?;
        let stages = stages.into_inner().stages;
        MetricBuilder::new(metrics).global_counter("stages").add(stages.len());
        let tasks = stages.iter().flat_map(|stage| &stage.operators).filter(|node| node.operator_type == "TaskExec");
        let counts: Vec<_> = tasks.flat_map(|task| &task.metrics).filter_map(|metric| metric.metric.as_ref()).collect();
        for name in COUNTERS {
            let value = |metric: &&operator_metric::Metric| match metric {
                operator_metric::Metric::Count(count) if count.name == name => count.value as usize,
                _ => 0,
            };
            MetricBuilder::new(metrics).global_counter(name).add(counts.iter().map(value).sum());
        }
        Ok(())
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let (mut grpc, job_id) = (self.grpc.clone(), std::mem::take(&mut self.id));
        self.storage.clean_up(async move {
            let request = grpc.clean_job_data(protobuf::CleanJobDataParams { job_id, ..Default::default() });
            // The scheduler frees the rows in the end anyway.
            drop(timeout(Duration::from_secs(1), request).await);
        });
    }
}
