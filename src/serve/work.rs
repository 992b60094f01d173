//! The statements of all clients: the queue in which they wait, and the list of those that run.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::{Error, ErrorClass, Result};
use crate::session::{Statement, StatementHandle, StatementKind};

/// How long a write may go on once the server has been told to stop. Kubernetes waits 30 seconds before it kills.
const GRACE: Duration = Duration::from_secs(20);

pub(super) struct Work {
    turns: Arc<Semaphore>,
    queue: Semaphore,
    max_waiting: usize,
    running: Mutex<Running>,
}

#[derive(Default)]
struct Running {
    /// Each with whether it only reads.
    by_number: HashMap<u64, (bool, StatementHandle)>,
    last_number: u64,
    is_stopping: bool,
}

fn stopping() -> Error {
    Error::of(ErrorClass::Cancelled, "the server is stopping, and the statement was not started")
}

impl Work {
    pub fn new(max_running: usize, max_waiting: usize) -> Self {
        let turns = Arc::new(Semaphore::new(max_running.max(1)));
        Self { turns, queue: Semaphore::new(max_waiting), max_waiting, running: Mutex::default() }
    }

    async fn turn(&self) -> Result<OwnedSemaphorePermit> {
        if let Ok(turn) = Arc::clone(&self.turns).try_acquire_owned() {
            return Ok(turn);
        }
        let _place = self.queue.try_acquire().map_err(|_| {
            let cause =
                format!("the server is busy, and {} statements are waiting already; try again later", self.max_waiting);
            Error::of(ErrorClass::ResourceExhausted, cause)
        })?;
        Arc::clone(&self.turns).acquire_owned().await.map_err(|_| stopping())
    }

    /// Like [`Statement::execute`]. A query keeps its turn only until its first rows, after which its reader sets the pace.
    pub async fn execute(self: &Arc<Self>, statement: Statement) -> Result<SendableRecordBatchStream> {
        // A SET or a ROLLBACK must not wait behind queries.
        let (handle, is_queued) = (statement.handle(), statement.kind() != StatementKind::Command);
        let mut turn = tokio::select! {
            turn = async { if is_queued { self.turn().await.map(Some) } else { Ok(None) } } => turn?,
            () = handle.cancelled_before_commit() => return Err(Error::cancelled()),
        };
        self.follow(&statement)?;
        let batches = statement.execute().await?;
        Ok(Box::pin(RecordBatchStreamAdapter::new(batches.schema(), batches.inspect(move |_| drop(turn.take())))))
    }

    pub async fn collect(self: &Arc<Self>, statement: Statement) -> Result<Vec<RecordBatch>> {
        Ok(self.execute(statement).await?.try_collect().await?)
    }

    /// A statement stays in the list until it has ended, even if its client has gone in the middle of a commit.
    fn follow(self: &Arc<Self>, statement: &Statement) -> Result<()> {
        let mut running = self.running.lock();
        if running.is_stopping {
            return Err(stopping());
        }
        running.last_number += 1;
        let (work, number, handle) = (Arc::clone(self), running.last_number, statement.handle());
        // An EXPLAIN ANALYZE is a query, and may write.
        let only_reads = statement.kind() == StatementKind::Query && statement.writes().next().is_none();
        running.by_number.insert(number, (only_reads, handle.clone()));
        tokio::spawn(async move {
            handle.ended().await;
            work.running.lock().by_number.remove(&number);
        });
        Ok(())
    }

    /// Starts no more statements, and waits for those that run. A commit that has been sent always gets its answer.
    pub async fn stop(&self) {
        self.turns.close();
        let all: Vec<_> = {
            let mut running = self.running.lock();
            running.is_stopping = true;
            running.by_number.values().cloned().collect()
        };
        let (queries, others): (Vec<_>, Vec<_>) = all.iter().partition(|(only_reads, _)| *only_reads);
        queries.iter().for_each(|(_, handle)| handle.cancel());
        let ended = || join_all(others.iter().map(|(_, handle)| handle.ended()));
        if tokio::time::timeout(GRACE, ended()).await.is_err() {
            others.iter().for_each(|(_, handle)| handle.cancel());
            ended().await;
        }
    }

    pub fn running(&self) -> usize {
        self.running.lock().by_number.len()
    }

    pub fn waiting(&self) -> usize {
        self.max_waiting - self.queue.available_permits()
    }
}
