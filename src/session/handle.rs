//! Watches and stops a statement from outside.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use futures::future::FutureExt;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::error::{Error, ErrorKind, Result};
use crate::table::CommitWatch;

/// Follows one [`Statement`](crate::Statement) from any task or thread. A clone follows the same one.
#[derive(Debug, Clone)]
pub struct StatementHandle(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    commits: Arc<CommitWatch>,
    /// Whether its writes are only staged.
    is_in_transaction: bool,
    is_cancelled: watch::Sender<bool>,
    ending: watch::Sender<Option<Result<()>>>,
    work: Mutex<Work>,
}

#[derive(Debug)]
enum Work {
    Running(Arc<dyn ExecutionPlan>),
    /// Before and after the run. A plan that has run may still hold memory, so it is not kept.
    Counted(Progress),
}

/// What a statement has read and written so far.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// False while it is being planned, and for a command or a procedure, whose work is not counted.
    pub has_started: bool,
    /// Those that filters then left out are included.
    pub rows_read: u64,
    /// As they are stored.
    pub bytes_read: u64,
    /// Data files.
    pub files_read: u64,
    /// To data files.
    pub rows_written: u64,
    /// As they are stored.
    pub bytes_written: u64,
    /// Data files.
    pub files_written: u64,
}

/// What became of a statement's commit.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum CommitStatus {
    /// It changed no table and no catalog. It may have only read, or have failed or been cancelled.
    NotCommitted,
    /// Its change is part of the session's transaction.
    Staged,
    /// Its change is stored. A procedure or a command with several steps reports the last that it committed, even if a
    /// later step failed.
    Committed {
        /// `None` unless it wrote rows, and so made a snapshot.
        snapshot_id: Option<i64>,
    },
    /// The commit was sent, and may have succeeded.
    Unknown(Error),
}

impl StatementHandle {
    pub(super) fn new(commits: Arc<CommitWatch>, is_in_transaction: bool) -> Self {
        Self(Arc::new(Shared {
            commits,
            is_in_transaction,
            is_cancelled: watch::Sender::new(false),
            ending: watch::Sender::new(None),
            work: Mutex::new(Work::Counted(Progress::default())),
        }))
    }

    /// Stops the statement, which then fails with [`ErrorKind::Cancelled`] and removes the files that it wrote.
    ///
    /// A commit that has been sent goes on to its end, and if it succeeds so does a write. A procedure keeps the steps
    /// that it has committed.
    pub fn cancel(&self) {
        if self.0.commits.cancel() {
            self.0.is_cancelled.send_replace(true);
        }
    }

    /// What it has read and written so far.
    pub fn progress(&self) -> Progress {
        match &*self.0.work.lock() {
            Work::Running(plan) => count(&**plan),
            Work::Counted(progress) => *progress,
        }
    }

    /// Waits until the statement has ended or can no longer commit, and says what became of its commit.
    pub async fn commit_status(&self) -> CommitStatus {
        tokio::select! {
            biased;
            () = self.cancelled_before_commit() => return CommitStatus::NotCommitted,
            () = self.ended() => {}
        }
        let (commits, ending) = (&self.0.commits, self.0.ending.borrow().clone());
        let has_own_commit = commits.has_begun_sending();
        match (commits.last_committed().await, ending) {
            (Err(error), _) => CommitStatus::Unknown(error),
            (_, Some(Err(error))) if error.kind() == ErrorKind::CommitUnknown => CommitStatus::Unknown(error),
            (Ok(Some(_)), _) if self.0.is_in_transaction && !has_own_commit => CommitStatus::Staged,
            (Ok(Some(committed)), _) => CommitStatus::Committed { snapshot_id: committed.snapshot_id },
            (_, Some(Ok(()))) if has_own_commit => CommitStatus::Committed { snapshot_id: None },
            _ if commits.has_stored_a_part() => CommitStatus::Committed { snapshot_id: None },
            _ => CommitStatus::NotCommitted,
        }
    }

    /// Waits until the statement has stopped working, however it ends.
    pub async fn ended(&self) {
        // It fails only without a sender, and we hold that.
        let _ = self.0.ending.subscribe().wait_for(Option::is_some).await;
    }

    async fn cancelled(&self) {
        let _ = self.0.is_cancelled.subscribe().wait_for(|is_cancelled| *is_cancelled).await;
    }

    /// Ends once the statement has been cancelled with no commit sent. After that it can send none.
    pub(crate) async fn cancelled_before_commit(&self) {
        self.cancelled().await;
        if self.0.commits.has_spawned() {
            std::future::pending().await
        }
    }

    /// Does the statement's work until that ends or may be stopped, and records how it ended.
    ///
    /// With `commits_once`, a commit that succeeded is the statement's success, so the work is then left to finish.
    pub(super) async fn supervise<T>(self, commits_once: bool, work: impl Future<Output = Result<T>>) -> Result<T> {
        let may_stop = async {
            self.cancelled().await;
            match self.0.commits.last_committed().await {
                Ok(None) => Error::cancelled(),
                Ok(Some(_)) if commits_once => std::future::pending().await,
                Ok(Some(_)) => Error::cancelled().context("a part of the work is committed"),
                Err(unknown) => unknown,
            }
        };
        let outcome = tokio::select! {
            biased;
            error = may_stop => Err(error),
            outcome = AssertUnwindSafe(work).catch_unwind() => outcome.unwrap_or_else(|panic| Err(self.panicked(&*panic))),
        };
        self.end(outcome.as_ref().map(drop).map_err(Error::clone));
        outcome
    }

    fn panicked(&self, panic: &(dyn Any + Send)) -> Error {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        let error = Error::internal(text.unwrap_or("the statement panicked"));
        if self.0.commits.has_begun_sending() { error.with_kind(ErrorKind::CommitUnknown) } else { error }
    }

    pub(super) fn follow(&self, plan: &Arc<dyn ExecutionPlan>) {
        *self.0.work.lock() = Work::Running(Arc::clone(plan));
    }

    pub(super) fn end(&self, ending: Result<()>) {
        let progress = self.progress();
        *self.0.work.lock() = Work::Counted(progress);
        self.0.ending.send_replace(Some(ending));
    }
}

fn count(plan: &dyn ExecutionPlan) -> Progress {
    let mut progress = Progress { has_started: true, ..Progress::default() };
    let mut pending = vec![plan];
    while let Some(plan) = pending.pop() {
        let metrics = plan.metrics().unwrap_or_default();
        let sum = |name: &str| metrics.sum(|metric| metric.value().name() == name).map(|sum| sum.as_usize() as u64);
        let children = plan.children();
        if children.is_empty() {
            // A table's scan filters its rows, and opens a large file once for each split.
            progress.rows_read += ["output_rows", "rows_removed_by_filters"].into_iter().filter_map(sum).sum::<u64>();
            progress.bytes_read += sum("bytes_scanned").unwrap_or(0);
            progress.files_read += sum("files_read").or_else(|| sum("files_opened")).unwrap_or(0);
        }
        progress.rows_written += sum("rows_written").unwrap_or(0);
        progress.bytes_written += sum("bytes_written").unwrap_or(0);
        progress.files_written += sum("files_written").unwrap_or(0);
        pending.extend(children.into_iter().map(|child| &**child));
    }
    progress
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_statement_that_is_cancelled_with_its_commit_in_doubt_says_so() {
        let commits = Arc::<CommitWatch>::default();
        let handle = StatementHandle::new(Arc::clone(&commits), false);
        let _sent = commits.spawn(|| async { Err(Error::new(ErrorKind::CommitUnknown, "no reply")) }).unwrap();
        handle.cancel();
        let ending = handle.clone().supervise(true, std::future::pending::<Result<()>>()).await;
        assert_eq!(ending.unwrap_err().kind(), ErrorKind::CommitUnknown);
        assert!(matches!(handle.commit_status().await, CommitStatus::Unknown(_)));
    }
}
