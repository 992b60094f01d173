//! One client's session, and what the server keeps for it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use parking_lot::Mutex;
use tonic::Status;

use super::artifacts::Artifact;
use super::errors::{failure, invalid_handle};
use super::operations::Operations;
use super::proto;
use crate::catalog::User;
use crate::error::Result;
use crate::serve::Shared;
use crate::serve::work::Work;
use crate::session::Session;
use crate::syntax::dataset::Rows;
use crate::syntax::dialect::Dialect;
use crate::syntax::statement::{Command, Statement as Tree};

pub(in crate::serve) struct Client {
    pub(super) session: Session,
    pub(super) work: Arc<Work>,
    /// The id that the client has chosen, and ours. The client sends both, so it learns when its session has been lost.
    pub(super) id: String,
    pub(super) server_id: String,
    pub(super) operations: Operations,
    pub(super) kept: Mutex<Kept>,
}

#[derive(Default)]
pub(super) struct Kept {
    /// What `spark.conf.set` was given.
    pub settings: BTreeMap<String, String>,
    /// The pieces of large local DataFrames, by their hashes.
    pub artifacts: HashMap<String, Artifact>,
    pub checkpoints: HashMap<String, Rows>,
    /// By plan id. Only a DataFrame that could differ from one run to the next has its rows kept.
    pub persisted: HashMap<i64, (proto::StorageLevel, Option<Rows>)>,
    /// The full names that `cacheTable` was given.
    pub cached_tables: HashSet<Vec<String>>,
}

#[derive(Clone)]
pub(super) struct Caller {
    pub shared: Arc<Shared>,
    pub user: User,
}

impl Caller {
    /// `seen` is the server's id of the session, if the client has had a reply from it.
    pub fn client(&self, id: &str, seen: &Option<String>) -> Result<Arc<Client>, Status> {
        if uuid::Uuid::try_parse(id).is_err() {
            return Err(invalid_handle("FORMAT", "the id of a session must be a UUID"));
        }
        if let Some(seen) = seen.as_ref().filter(|seen| !seen.is_empty()) {
            let cause =
                "the session has expired or has been closed, or the server has restarted; make a new SparkSession";
            let client = self.shared.connect.find(&self.user, id).filter(|client| client.server_id == *seen);
            return client.ok_or_else(|| invalid_handle("SESSION_CHANGED", cause));
        }
        let open = || {
            let session = self.shared.new_session(&self.user, Some(Dialect::Spark))?;
            session.add_spark_catalog();
            Ok(Client {
                session,
                work: Arc::clone(&self.shared.work),
                id: id.to_owned(),
                server_id: uuid::Uuid::new_v4().to_string(),
                operations: Operations::default(),
                kept: Mutex::default(),
            })
        };
        self.shared.connect.find_or_open(&self.user, id, open).map_err(failure)
    }
}

impl Client {
    pub(super) async fn command(&self, command: Command) -> Result<Vec<RecordBatch>> {
        self.work.collect(self.session.draft().prepare(Tree::Command(command)).await?).await
    }

    /// For the rows that the session keeps.
    pub(super) fn reservation(&self) -> MemoryReservation {
        MemoryConsumer::new("Rows of a DataFrame").register(&self.session.context().runtime_env().memory_pool)
    }
}

pub(super) async fn release(
    caller: Caller,
    request: proto::ReleaseSessionRequest,
) -> Result<proto::ReleaseSessionResponse, Status> {
    let client = caller.shared.connect.close(&caller.user, &request.session_id);
    client.iter().for_each(|client| client.operations.release_all());
    let server_side_session_id = client.map(|client| client.server_id.clone()).unwrap_or_default();
    Ok(proto::ReleaseSessionResponse { session_id: request.session_id, server_side_session_id })
}
