//! Makes, moves and drops branches and tags. Each change is first an attempt for the commit loop.

use std::sync::Arc;

use async_trait::async_trait;

use super::IcebergTable;
use super::commit::Attempt;
use super::spec::metadata::SnapshotRef;
use super::spec::update::Update;
use super::version::{find_snapshot, no_such_ref, show_time};
use crate::error::{Error, Result};
use crate::table::schema::{descendants, path_to};
use crate::table::{BranchMove, Branching, Field, Moved, NewRef, Point, Ref, Table};
use crate::table::{MAIN_BRANCH, Version};

impl IcebergTable {
    fn find_ref(&self, kind: &str, name: &str) -> Result<Option<&SnapshotRef>> {
        self.writable()?;
        match self.metadata().refs.get(name) {
            Some(other) if !other.kind.eq_ignore_ascii_case(kind) => {
                Err(Error::invalid(format!("{name} is a {}, not a {kind}", other.kind)))
            }
            None if name == MAIN_BRANCH && kind != "branch" => Err(Error::invalid("main is a branch, not a tag")),
            found => Ok(found),
        }
    }

    /// A branch is read with today's columns, so a snapshot's rows must suit them.
    pub(super) fn check_fits_branch(&self, id: i64) -> Result<()> {
        let metadata = self.metadata();
        if metadata.refs.values().any(|head| head.is_branch() && head.snapshot_id == id) {
            return Ok(());
        }
        let then = self.at(Version::Snapshot(id))?;
        let is_unfit = |field: &&Field| match then.schema().field(field.id) {
            Some(old) => (field.required && !old.required) || !old.ty.widens_to(&field.ty),
            None => {
                let parents = path_to(&self.schema().fields, field.id).unwrap_or_default();
                let has_parent =
                    parents.iter().rev().nth(1).is_none_or(|parent| then.schema().field(parent.id).is_some());
                field.required && field.initial_default.is_none() && has_parent
            }
        };
        match descendants(&self.schema().fields).find(is_unfit) {
            Some(field) => Err(Error::invalid(format!(
                "column {} has become NOT NULL or changed its type since snapshot {id}, whose rows may not suit it",
                self.schema().path_name(field.id)
            ))),
            None => Ok(()),
        }
    }

    async fn ref_creation(&self, new: &NewRef) -> Result<Attempt> {
        let (NewRef { kind, name, .. }, metadata, mut attempt) = (new, self.metadata(), Attempt::default());
        let old = self.find_ref(kind, name)?;
        match old {
            Some(_) if new.if_not_exists => return Ok(attempt),
            Some(_) if !new.may_replace => return Err(Error::invalid(format!("{kind} {name} already exists"))),
            None if !new.may_create => return Err(no_such_ref(metadata, kind, name)),
            _ => {}
        }
        let snapshot_id = match new.snapshot_id.or(metadata.current_snapshot_id) {
            Some(id) if *kind == "branch" => self.check_fits_branch(id).map(|()| id)?,
            Some(id) => find_snapshot(metadata, id)?.snapshot_id,
            None if *kind == "branch" && old.is_none() => attempt.add_empty_snapshot(self).await?,
            None => return Err(Error::invalid(format!("there is no snapshot yet for {kind} {name} to point to"))),
        };
        let mut extra = old.map(|old| old.extra.clone()).unwrap_or_default();
        extra.extend(new.retention.iter().map(|(key, value)| ((*key).to_owned(), (*value).into())));
        attempt.set_ref(self, name, SnapshotRef { snapshot_id, kind: (*kind).to_owned(), extra });
        Ok(attempt)
    }

    fn ref_removal(&self, kind: &str, name: &str, if_exists: bool) -> Result<Attempt> {
        let mut attempt = Attempt::default();
        match self.find_ref(kind, name)? {
            _ if name == MAIN_BRANCH => return Err(Error::invalid("the branch main cannot be dropped")),
            None if if_exists => {}
            None => return Err(no_such_ref(self.metadata(), kind, name)),
            Some(_) => {
                attempt.require_ref(self, name);
                attempt.updates.push(Update::RemoveSnapshotRef(name.to_owned()));
            }
        }
        Ok(attempt)
    }

    fn moved(&self, branch: &str, current: i64) -> Result<(Attempt, Moved)> {
        let (previous, mut attempt) =
            (self.find_ref("branch", branch)?.map(|head| head.snapshot_id), Attempt::default());
        if previous != Some(find_snapshot(self.metadata(), current)?.snapshot_id) {
            self.check_fits_branch(current)?;
            attempt.move_branch(self, branch, current);
        }
        Ok((attempt, Moved { previous, current, source: None }))
    }

    fn set_current_snapshot(&self, point: &Point) -> Result<(Attempt, Moved)> {
        let id = match point {
            Point::SnapshotId(id) => Some(*id),
            other => self.find_snapshot_id(other)?,
        };
        self.moved(MAIN_BRANCH, id.ok_or_else(|| Error::not_found("the table has no snapshot yet"))?)
    }

    fn rollback_to_snapshot(&self, id: i64) -> Result<(Attempt, Moved)> {
        let (metadata, moved) = (self.metadata(), self.moved(MAIN_BRANCH, id)?);
        match metadata.snapshots_between(Some(id), metadata.current_snapshot_id) {
            Some(_) => Ok(moved),
            None => Err(Error::invalid(format!(
                "snapshot {id} is not an ancestor of the current one; set_current_snapshot can go there"
            ))),
        }
    }

    /// To the newest ancestor that was made before that time.
    fn rollback_to_time(&self, timestamp_ms: i64) -> Result<(Attempt, Moved)> {
        let metadata = self.metadata();
        match metadata.ancestors(metadata.current_snapshot_id).find(|snapshot| snapshot.timestamp_ms < timestamp_ms) {
            Some(snapshot) => self.moved(MAIN_BRANCH, snapshot.snapshot_id),
            None => Err(Error::not_found(format!("there is no snapshot older than {}", show_time(timestamp_ms)))),
        }
    }

    fn fast_forward(&self, branch: &str, to: &str) -> Result<(Attempt, Moved)> {
        let metadata = self.metadata();
        let target = metadata.refs.get(to).ok_or_else(|| no_such_ref(metadata, "branch or tag", to))?.snapshot_id;
        let (attempt, moved) = self.moved(branch, target)?;
        match moved.previous.is_none() || metadata.snapshots_between(moved.previous, Some(target)).is_some() {
            true => Ok((attempt, moved)),
            false => Err(Error::invalid(format!("cannot fast-forward: {branch} is not an ancestor of {to}"))),
        }
    }
}

#[async_trait]
impl Branching for IcebergTable {
    fn refs(&self) -> Vec<Ref> {
        let describe = |(name, head): (&String, &SnapshotRef)| Ref {
            kind: if head.is_branch() { "branch" } else { "tag" },
            name: name.clone(),
            snapshot_id: head.snapshot_id,
        };
        self.metadata().refs.iter().map(describe).collect()
    }

    fn find_version(&self, point: &Point) -> Result<Version> {
        self.version_at(point)
    }

    fn at_version(&self, version: Version) -> Result<Arc<dyn Table>> {
        Ok(Arc::new(self.at(version)?))
    }

    fn is_wap_enabled(&self) -> Result<bool> {
        self.properties().wap_enabled()
    }

    async fn create_ref(&self, new: &NewRef) -> Result<()> {
        self.commit_with(|head| async move { Ok((head.ref_creation(new).await?, ())) }).await
    }

    async fn drop_ref(&self, kind: &str, name: &str, if_exists: bool) -> Result<()> {
        self.commit_with(|head| async move { Ok((head.ref_removal(kind, name, if_exists)?, ())) }).await
    }

    async fn move_branch(&self, how: &BranchMove) -> Result<Moved> {
        let attempt = |head: Arc<Self>| async move {
            match how {
                BranchMove::CherrypickSnapshot(id) => head.cherry_pick(*id).await,
                BranchMove::FastForward { branch, to } => head.fast_forward(branch, to),
                BranchMove::PublishChanges(wap_id) => head.cherry_pick(head.staged_snapshot(wap_id)?).await,
                BranchMove::RollbackToSnapshot(id) => head.rollback_to_snapshot(*id),
                BranchMove::RollbackToTimestamp(time) => head.rollback_to_time(*time),
                BranchMove::SetCurrentSnapshot(point) => head.set_current_snapshot(point),
            }
        };
        self.commit_with(attempt).await
    }
}
