//! Finds the states of a table that statements name.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::TableProvider;

use super::IcebergTable;
use super::spec::metadata::{Snapshot, TableMetadata};
use crate::error::{Context, Error, Result};
use crate::table::MAIN_BRANCH;
use crate::table::{BranchMove, Branching, Commit, Point, Table, Version, Versions};

/// `None` for a branch with no snapshot yet.
pub(super) fn snapshot_of<'a>(table: &'a TableMetadata, version: &Version) -> Result<Option<&'a Arc<Snapshot>>> {
    let id = match version {
        Version::Snapshot(id) => Some(*id),
        Version::Branch { name, may_be_new } => match table.refs.get(name) {
            Some(head) if head.is_branch() => Some(head.snapshot_id),
            Some(_) => return Err(Error::invalid(format!("{name} is a tag, not a branch"))),
            None if *may_be_new => table.current_snapshot_id,
            None => return Err(no_such_ref(table, "branch", name)),
        },
    };
    id.map(|id| find_snapshot(table, id)).transpose()
}

pub(super) fn find_snapshot(table: &TableMetadata, id: i64) -> Result<&Arc<Snapshot>> {
    table.snapshot(id).ok_or_else(|| Error::not_found(format!("there is no snapshot {id}; it may have expired")))
}

pub(super) fn no_such_ref(table: &TableMetadata, kind: &str, name: &str) -> Error {
    Error::not_found(format!("there is no {kind} {name}")).suggesting(name, table.refs.keys())
}

pub(super) fn show_time(timestamp_ms: i64) -> String {
    chrono::DateTime::from_timestamp_millis(timestamp_ms)
        .map_or_else(|| timestamp_ms.to_string(), |time| time.to_string())
}

impl IcebergTable {
    pub(super) fn version_at(&self, point: &Point) -> Result<Version> {
        let table = self.metadata();
        let version = match point {
            Point::SnapshotId(id) => Ok(Version::Snapshot(*id)),
            Point::Ref(name) if name == MAIN_BRANCH => Ok(Version::main()),
            Point::Ref(name) => match table.refs.get(name) {
                Some(head) if head.is_branch() => Ok(Version::Branch { name: name.clone(), may_be_new: false }),
                Some(tag) => Ok(Version::Snapshot(tag.snapshot_id)),
                None => Err(no_such_ref(table, "branch or tag", name)),
            },
            Point::Time(time) => table.snapshot_id_at(*time).map(Version::Snapshot).ok_or_else(|| {
                let oldest = table.snapshot_log.first().map(|entry| show_time(entry.timestamp_ms));
                let hint = oldest.map(|oldest| format!("; the oldest is from {oldest}")).unwrap_or_default();
                Error::not_found(format!("there is no snapshot as old as {}{hint}", show_time(*time)))
            }),
        };
        version
            .and_then(|version| snapshot_of(table, &version).map(|_| version))
            .context(|| format!("table {}", self.name()))
    }

    /// `None` for the main branch of an empty table.
    pub fn find_snapshot_id(&self, point: &Point) -> Result<Option<i64>> {
        Ok(snapshot_of(self.metadata(), &self.version_at(point)?)?.map(|snapshot| snapshot.snapshot_id))
    }
}

#[async_trait]
impl Versions for IcebergTable {
    fn version(&self) -> Version {
        self.version.clone()
    }

    async fn history(&self) -> Result<Vec<Commit>> {
        let describe = |snapshot: &Arc<Snapshot>| Commit {
            id: snapshot.snapshot_id,
            parent_id: snapshot.parent_snapshot_id,
            timestamp_ms: snapshot.timestamp_ms,
            operation: snapshot.operation().map(str::to_owned),
            metrics: snapshot
                .summary
                .iter()
                .filter(|(key, _)| *key != "operation")
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
            engine: snapshot.summary.get("engine-name").cloned(),
            ..Commit::default()
        };
        let mut commits: Vec<_> = self.metadata().ancestors(self.snapshot_id()).map(describe).collect();
        commits.reverse();
        Ok(commits)
    }

    async fn travel(&self, point: &Point) -> Result<Arc<dyn Table>> {
        self.at_version(self.version_at(point)?)
    }

    async fn range_end(&self, point: &Point) -> Result<Option<i64>> {
        let metadata = self.metadata();
        let first = metadata.snapshot_log.first().and_then(|entry| metadata.snapshot(entry.snapshot_id));
        let has_whole_history = first.is_none_or(|first| first.parent_snapshot_id.is_none());
        match point {
            // With no history expired, an earlier time is the empty table.
            Point::Time(time) if has_whole_history && metadata.snapshot_id_at(*time).is_none() => Ok(None),
            point => self.find_snapshot_id(point),
        }
    }

    async fn restore(&self, then: &dyn Table) -> Result<Option<i64>> {
        let id = then.snapshot_id().ok_or_else(|| Error::not_found("the table has no snapshot yet"))?;
        Ok(Some(self.move_branch(&BranchMove::SetCurrentSnapshot(Point::SnapshotId(id))).await?.current))
    }

    async fn metadata_table(self: Arc<Self>, name: &'static str, zone: &str) -> Result<Arc<dyn TableProvider>> {
        super::metadata_tables::MetadataTable(name).provider(&self, zone)
    }

    fn as_branching(&self) -> Option<&dyn Branching> {
        Some(self)
    }
}
