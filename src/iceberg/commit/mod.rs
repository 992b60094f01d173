//! The one commit loop: build on the newest version, and try again only after a race that was
//! certainly lost.

mod cherry_pick;
mod conflicts;
mod regroup;
mod removal;
mod snapshot;
mod summary;
#[cfg(test)]
mod tests;
mod transaction;

use std::sync::Arc;

use self::removal::Removal;
use super::spec::metadata::SnapshotRef;
use super::spec::update::{Requirement, Update};
use super::{IcebergTable, TableCommit};
use crate::error::{Error, ErrorKind, Result};
use crate::storage::{Syncing, Written};
use crate::table::{Change, Committed, IDEMPOTENCY_KEY, Operation, Retries, Table, Transactional};
use crate::table::{CommitOutcome, Version, WAP_ID};

const REPLACE_PARTITIONS: &str = "replace-partitions";

/// One try at a commit.
#[derive(Default)]
pub(crate) struct Attempt {
    pub(super) requirements: Vec<Requirement>,
    pub(super) updates: Vec<Update>,
    /// The location and content of each manifest and manifest list that it needs.
    files: Vec<(String, Vec<u8>)>,
}

impl Attempt {
    /// Points a ref at a snapshot, if it is still where `table` has it.
    pub(super) fn set_ref(&mut self, table: &IcebergTable, name: &str, head: SnapshotRef) {
        self.require_ref(table, name);
        self.updates.push(Update::SetSnapshotRef(name.to_owned(), head));
    }

    pub(super) fn require_ref(&mut self, table: &IcebergTable, name: &str) {
        let head = table.metadata().refs.get(name).map(|head| head.snapshot_id);
        self.requirements.push(Requirement::RefSnapshotId(name.to_owned(), head));
    }

    /// The branch keeps its retention policy.
    pub(super) fn move_branch(&mut self, table: &IcebergTable, name: &str, snapshot_id: i64) {
        let old = table.metadata().refs.get(name).cloned().unwrap_or_else(|| SnapshotRef::branch(snapshot_id));
        self.set_ref(table, name, SnapshotRef { snapshot_id, ..old });
    }

    /// Returns its id.
    fn add_snapshot(&mut self, table: &IcebergTable, (snapshot, files): snapshot::Built) -> i64 {
        let snapshot_id = snapshot.snapshot_id;
        self.requirements.push(Requirement::CurrentSchemaId(table.metadata().current_schema_id));
        self.updates.push(Update::AddSnapshot(snapshot.into()));
        self.files.extend(files);
        snapshot_id
    }

    /// A branch of an empty table needs a snapshot to point to.
    pub(super) async fn add_empty_snapshot(&mut self, table: &IcebergTable) -> Result<i64> {
        Ok(self.add_snapshot(table, snapshot::build(table, Vec::new(), Removal::of(Default::default())).await?))
    }
}

pub(super) async fn commit(base: &IcebergTable, change: &Change) -> Result<Committed> {
    base.commit_in_turn(|head| async move {
        if !Arc::ptr_eq(&head.stored.metadata, &base.stored.metadata) {
            conflicts::check(base, &head, change).await?;
        }
        build(base, &head, change).await
    })
    .await
}

/// Builds everything anew on `head`, manifest list included.
async fn build(base: &IcebergTable, head: &IcebergTable, change: &Change) -> Result<(Attempt, Committed)> {
    head.writable()?;
    let removal = Removal::plan(base, head, change).await?;
    let mut committed =
        Committed { snapshot_id: None, replaced_rows: removal.replaced_rows, removed_deletes: removal.removed_deletes };
    // Even a run that changes nothing must leave its key.
    let has_key = head.context.summary.contains_key(IDEMPOTENCY_KEY);
    let mut attempt = Attempt::default();
    if let Version::Branch { name, .. } = &head.version
        && (!change.added_files.is_empty() || !removal.is_empty() || has_key)
    {
        let mut built = snapshot::build(head, snapshot::added_by(change), removal).await?;
        if change.operation == Operation::ReplacePartitions {
            built.0.summary.insert(REPLACE_PARTITIONS.to_owned(), "true".to_owned());
        }
        // A compaction changes no row, so there is nothing in it to audit.
        let is_audited = change.operation != Operation::Rewrite && head.properties().wap_enabled()?;
        let wap_id = head.context.summary.get(WAP_ID).filter(|_| is_audited);
        built.0.summary.extend(wap_id.map(|id| (WAP_ID.to_owned(), id.clone())));
        let snapshot_id = attempt.add_snapshot(head, built);
        match wap_id {
            Some(_) => attempt.require_ref(head, name),
            None => attempt.move_branch(head, name, snapshot_id),
        }
        committed.snapshot_id = Some(snapshot_id);
    }
    Ok((attempt, committed))
}

impl IcebergTable {
    /// Commits what `build` makes of this version or, after a lost race, of a newer one.
    pub(super) async fn commit_with<T, F>(&self, build: impl Fn(Arc<Self>) -> F) -> Result<T>
    where
        F: Future<Output = Result<(Attempt, T)>>,
    {
        self.context.watch.begin_sending()?;
        self.commit_in_turn(build).await
    }

    async fn commit_in_turn<T, F>(&self, build: impl Fn(Arc<Self>) -> F) -> Result<T>
    where
        F: Future<Output = Result<(Attempt, T)>>,
    {
        let (mut retries, mut turn) = (Retries::new(), self.take_turn().await);
        // Most commits race with no other, and the catalog checks that anyway.
        let mut head =
            if turn.has_waited && self.staged.is_none() { self.reload_for_commit().await? } else { self.clone() };
        loop {
            let built_on = Arc::new(head);
            let (attempt, result) = build(Arc::clone(&built_on)).await?;
            if send(vec![(&built_on, attempt)]).await? == CommitOutcome::Committed {
                return Ok(result);
            }
            if self.staged.is_some() {
                let name = self.name();
                return Err(Error::conflict(format!(
                    "another writer created or changed table {name} first; nothing was committed"
                )));
            }
            if retries.has_lost() {
                drop(turn);
                retries.pause(&*built_on).await?;
                turn = self.take_turn().await;
            }
            head = self.reload_for_commit().await?;
        }
    }

    /// The newest version, for a commit that must go on top of it.
    pub(super) async fn reload_for_commit(&self) -> Result<Self> {
        self.reload().await.map_err(Error::into_lost_race)
    }
}

/// Sends, to one catalog, each attempt with what is staged on the version that it was built on.
async fn send(attempts: Vec<(&IcebergTable, Attempt)>) -> Result<CommitOutcome> {
    let (mut commits, mut files, mut changed) = (Vec::new(), Vec::new(), Vec::new());
    for (table, Attempt { mut requirements, mut updates, files: own }) in attempts {
        requirements.push(Requirement::TableUuid(table.metadata().table_uuid.clone()));
        // What is staged was made for the catalog's table, and the attempt for the staged one.
        if let Some(staged) = &table.staged {
            (requirements, updates) = (staged.requirements.clone(), [staged.updates.clone(), updates].concat());
        }
        let snapshot_id = updates.iter().find_map(|update| match update {
            Update::AddSnapshot(snapshot) => Some(snapshot.snapshot_id),
            _ => None,
        });
        changed.extend((!updates.is_empty()).then_some((table, snapshot_id)));
        commits.extend(table.catalog.as_ref().map(|(_, id)| TableCommit { id: id.clone(), requirements, updates }));
        files.push((Written::new(table.storage()), own));
    }
    let Some((table, _)) = changed.first() else { return Ok(CommitOutcome::Committed) };
    let ((catalog, _), mut syncing) = (table.home()?, Syncing::default());
    // Each table's files go through its own storage, which may have credentials for that table alone.
    for (written, own) in &mut files {
        syncing = written.put_all(std::mem::take(own), syncing).await?;
    }
    let sent: Vec<_> = files.iter().map(|(written, _)| written.hand_over()).collect();
    let outcome = match catalog.commit(&commits, syncing).await {
        Err(error) if error.kind() == ErrorKind::CommitUnknown => look_for_snapshots(&changed, error).await,
        known => known,
    };
    match &outcome {
        Ok(CommitOutcome::Committed) => {}
        Ok(CommitOutcome::LostRace) => sent.iter().for_each(|sent| sent.discard()),
        Err(error) => sent.iter().for_each(|sent| sent.settle(error)),
    }
    outcome
}

/// A commit whose reply was lost has succeeded if each table has its snapshot. If one hasn't, the
/// request may still be on its way, so it is neither sent again nor cleaned up.
async fn look_for_snapshots(changed: &[(&IcebergTable, Option<i64>)], error: Error) -> Result<CommitOutcome> {
    for (table, snapshot_id) in changed {
        let in_doubt = format!("the commit to table {} may or may not have succeeded", table.name());
        let Some(id) = snapshot_id else { return Err(error.context(in_doubt)) };
        if !table.reload().await.is_ok_and(|now| now.metadata().snapshot(*id).is_some()) {
            return Err(error.context(format!("{in_doubt}; look for snapshot {id}")));
        }
    }
    tracing::warn!("the commit succeeded, though it reported an error: {error}");
    Ok(CommitOutcome::Committed)
}
