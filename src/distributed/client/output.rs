//! Fetches a finished job's rows from its executors.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ballista_core::client::BallistaClient;
use ballista_core::extension::BallistaConfigGrpcEndpoint;
use ballista_core::serde::scheduler::{ExecutorMetadata, PartitionLocation};
use datafusion::arrow::array::RecordBatch;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use tokio::sync::Mutex;

use super::job::{Job, PATIENCE, io_error, root_cause};
use crate::distributed::MAX_MESSAGE_BYTES;
use crate::distributed::token::Token;
use crate::error::Result;

pub(super) struct Output {
    _job: Job,
    token: Token,
    /// By partition, of those that have rows.
    locations: HashMap<usize, PartitionLocation>,
    /// By the executor's id.
    connections: Mutex<HashMap<String, BallistaClient>>,
}

impl Output {
    pub fn new(job: Job, locations: HashMap<usize, PartitionLocation>, token: Token) -> Self {
        Self { _job: job, token, locations, connections: Mutex::default() }
    }

    async fn connection(&self, executor: &ExecutorMetadata) -> ballista_core::error::Result<BallistaClient> {
        let mut connections = self.connections.lock().await;
        if let Some(known) = connections.get(&executor.id) {
            return Ok(known.clone());
        }
        // Without pings, an executor that falls silent is waited for for ever.
        let token = self.token.clone();
        let pings = BallistaConfigGrpcEndpoint::new(Arc::new(move |endpoint| {
            let endpoint = endpoint.http2_keep_alive_interval(Duration::from_secs(2));
            token.sign(endpoint.keep_alive_timeout(PATIENCE).connect_timeout(PATIENCE))
        }));
        let (limit, pings) = (MAX_MESSAGE_BYTES as usize, Some(Arc::new(pings)));
        let connection =
            BallistaClient::try_new(&executor.host, executor.port, limit, false, pings, 2, 200, 0, 0).await?;
        Ok(connections.entry(executor.id.clone()).or_insert(connection).clone())
    }

    pub async fn fetch(self: Arc<Self>, partition: usize) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let Some(location @ PartitionLocation { executor_meta: executor, .. }) = self.locations.get(&partition) else {
            return Ok(stream::empty().boxed());
        };
        let context = format!("cannot fetch the result from the executor at {}:{}", executor.host, executor.port);
        let failed = move |error: &(dyn std::error::Error + 'static)| io_error(root_cause(error)).context(&context);
        let mut connection = self.connection(executor).await.map_err(|error| failed(&error))?;
        let (id, layout) = (&location.partition_id, location.layout());
        let batches = connection.fetch_partition(&executor.id, id, location.file_id, layout, false).await;
        let batches = batches.map_err(|error| failed(&error))?;
        let hold = move |batch: datafusion::error::Result<_>| {
            // The rows stay on the executor while this is held.
            let _output = &self;
            batch.map_err(|error| failed(&error))
        };
        Ok(batches.map(hold).boxed())
    }
}
