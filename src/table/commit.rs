//! What a statement adds to its commits, and how it learns what became of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::{BoxFuture, FutureExt, Shared};
use parking_lot::Mutex;

use super::{Committed, Membership};
use crate::error::{Error, ErrorKind, Result, task_failed};
use crate::storage::Turn;

/// The snapshot property by which a job that runs again finds its earlier commit.
pub(crate) const IDEMPOTENCY_KEY: &str = "nunatak.idempotency-key";

/// The snapshot property by which the snapshots of one transaction name each other's tables.
pub(crate) const COMMITTED_WITH: &str = "nunatak.committed-with";

/// How Spark's settings for snapshot properties begin. Here they hold for every format.
pub(crate) const SNAPSHOT_PROPERTY_SETTING: &str = "spark.sql.iceberg.snapshot-property.";

#[derive(Debug, Clone, Default)]
pub(crate) struct CommitContext {
    /// Snapshot properties.
    pub summary: BTreeMap<String, String>,
    /// Set if changes are staged in a transaction, and not committed.
    pub transaction: Option<Membership>,
    /// Set if the statement already holds the table's turn.
    pub turn: Option<Arc<Turn>>,
    /// A transaction keeps the id that it reported, however often it builds the snapshot.
    pub snapshot_id: Option<i64>,
    pub watch: Arc<CommitWatch>,
    /// Only the update of a mirror may write to it.
    pub is_mirroring: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub(crate) enum CommitOutcome {
    Committed,
    /// Another commit came first, and nothing was changed.
    LostRace,
}

/// A commit that runs on a task of its own, and that any number of callers can wait for.
pub(crate) type SentCommit = Shared<BoxFuture<'static, Result<Committed>>>;

/// Keeps a statement's cancellation and its commits apart. Either the cancellation comes first and nothing is sent,
/// or the commit does and goes on to its end, so that its outcome is known.
#[derive(Debug, Default)]
pub(crate) struct CommitWatch(Mutex<WatchState>);

#[derive(Debug, Default)]
struct WatchState {
    is_cancelled: bool,
    is_sending: bool,
    /// Whether a statement of several steps has stored one on its own task.
    has_stored_a_part: bool,
    sent: Vec<SentCommit>,
}

impl CommitWatch {
    /// Comes before a commit on the statement's own task, which from now on is left to finish.
    pub fn begin_sending(&self) -> Result<()> {
        let mut state = self.0.lock();
        if state.is_cancelled && !state.is_sending {
            return Err(Error::cancelled());
        }
        state.is_sending = true;
        Ok(())
    }

    /// Starts the commit that `start` makes, on a task that stopping the statement does not stop.
    pub fn spawn<F>(&self, start: impl FnOnce() -> F) -> Result<SentCommit>
    where
        F: Future<Output = Result<Committed>> + Send + 'static,
    {
        let mut state = self.0.lock();
        if state.is_cancelled && !state.is_sending {
            return Err(Error::cancelled());
        }
        let in_doubt = |error| task_failed(error).with_kind(ErrorKind::CommitUnknown);
        let sent = tokio::spawn(start()).map(move |joined| joined.map_err(in_doubt)?).boxed().shared();
        state.sent.push(sent.clone());
        Ok(sent)
    }

    /// Forbids further commits. Returns false if the statement's task has begun one, and must be left to finish.
    pub fn cancel(&self) -> bool {
        let mut state = self.0.lock();
        state.is_cancelled = true;
        !state.is_sending
    }

    /// Whether [`CommitWatch::begin_sending`] has succeeded.
    pub fn has_begun_sending(&self) -> bool {
        self.0.lock().is_sending
    }

    /// For a statement that may still fail after this step.
    pub fn note_stored_part(&self) {
        self.0.lock().has_stored_a_part = true;
    }

    pub fn has_stored_a_part(&self) -> bool {
        self.0.lock().has_stored_a_part
    }

    /// Whether [`CommitWatch::spawn`] has started a commit.
    pub fn has_spawned(&self) -> bool {
        !self.0.lock().sent.is_empty()
    }

    /// Waits for those commits, and gives the last that succeeded. It fails only if the outcome of one is unknown.
    pub async fn last_committed(&self) -> Result<Option<Committed>> {
        let all = self.0.lock().sent.clone();
        let mut last = None;
        for outcome in futures::future::join_all(all).await {
            match outcome {
                Ok(committed) => last = Some(committed),
                Err(error) if error.kind() == ErrorKind::CommitUnknown => return Err(error),
                Err(_) => {}
            }
        }
        Ok(last)
    }
}

/// The snapshot property of a write that is staged, and that no branch has until it is published.
pub(crate) const WAP_ID: &str = "wap.id";

/// Fails for a key that readers and other writers take their own meaning from.
pub(crate) fn check_snapshot_property(key: &str) -> Result<()> {
    let is_count = ["added-", "deleted-", "removed-", "total-"].iter().any(|verb| key.starts_with(verb))
        && ["-files", "-records", "-deletes", "-files-size", "-dvs"].iter().any(|what| key.ends_with(what));
    let names = [
        "",
        "operation",
        "changed-partition-count",
        "replace-partitions",
        "source-snapshot-id",
        "published-wap-id",
        WAP_ID,
        "engine-name",
        "engine-version",
    ];
    match is_count || names.contains(&key) || key.starts_with("partitions.") || key.starts_with("nunatak.") {
        true => Err(Error::invalid(format!("the snapshot property '{key}' is reserved"))),
        false => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_later_failure_hides_no_commit_and_an_unknown_outcome_hides_all() {
        let watch = CommitWatch::default();
        let send = |outcome: Result<Committed>| drop(watch.spawn(|| async move { outcome }).unwrap());
        send(Ok(Committed { snapshot_id: Some(7), ..Committed::default() }));
        send(Err(Error::conflict("lost")));
        assert_eq!(watch.last_committed().await.unwrap().unwrap().snapshot_id, Some(7));
        send(Err(Error::new(ErrorKind::CommitUnknown, "no reply")));
        assert_eq!(watch.last_committed().await.unwrap_err().kind(), ErrorKind::CommitUnknown);
    }
}
