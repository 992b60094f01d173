//! A table's past, and its branches and tags.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::TableProvider;

use super::{Commit, Table};
use crate::error::Result;

pub(crate) const MAIN_BRANCH: &str = "main";

/// What can follow a table's name and a dot, as in `SELECT * FROM t.snapshots`. A format may lack some.
pub const METADATA_TABLES: &[&str] = &[
    "all_data_files",
    "all_delete_files",
    "all_entries",
    "all_files",
    "all_manifests",
    "data_files",
    "delete_files",
    "entries",
    "files",
    "history",
    "manifests",
    "metadata_log_entries",
    "partitions",
    "position_deletes",
    "refs",
    "snapshots",
];

/// Which state of a table is read or written. A format without branches has only the main one.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Version {
    /// One that `may_be_new` reads as the main branch until the first write makes it.
    Branch {
        name: String,
        may_be_new: bool,
    },
    Snapshot(i64),
}

impl Version {
    pub fn main() -> Self {
        Self::Branch { name: MAIN_BRANCH.to_owned(), may_be_new: true }
    }

    pub fn is_branch(&self) -> bool {
        matches!(self, Self::Branch { .. })
    }
}

/// How a statement names a version.
#[derive(Debug, Clone)]
pub(crate) enum Point {
    SnapshotId(i64),
    /// A branch or a tag.
    Ref(String),
    /// Milliseconds since 1970.
    Time(i64),
}

#[async_trait]
pub(crate) trait Versions {
    fn version(&self) -> Version;

    /// The commits that led to this version and are still known, oldest first.
    async fn history(&self) -> Result<Vec<Commit>>;

    /// The same table at another version.
    async fn travel(&self, point: &Point) -> Result<Arc<dyn Table>>;

    /// The id by which [`Table::changes`] knows a point. `None` is before the table's first snapshot.
    async fn range_end(&self, point: &Point) -> Result<Option<i64>>;

    /// Makes the main branch what `then`, an earlier version of this table, is. Gives the id that is then current.
    async fn restore(&self, then: &dyn Table) -> Result<Option<i64>>;

    /// `name` is one of [`METADATA_TABLES`].
    async fn metadata_table(self: Arc<Self>, name: &'static str, zone: &str) -> Result<Arc<dyn TableProvider>>;

    /// `None` if the format has no branches and tags.
    fn as_branching(&self) -> Option<&dyn Branching> {
        None
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Ref {
    /// `branch` or `tag`.
    pub kind: &'static str,
    pub name: String,
    pub snapshot_id: i64,
}

/// CREATE, REPLACE or CREATE OR REPLACE of a branch or a tag.
#[derive(Debug, Clone)]
pub(crate) struct NewRef {
    /// `branch` or `tag`.
    pub kind: &'static str,
    pub name: String,
    pub may_create: bool,
    pub may_replace: bool,
    pub if_not_exists: bool,
    /// The current one if `None`.
    pub snapshot_id: Option<i64>,
    /// By the names in Iceberg's specification. A ref that is replaced keeps the others.
    pub retention: Vec<(&'static str, i64)>,
}

/// Each is named after the procedure that asks for it.
#[derive(Debug, Clone)]
pub(crate) enum BranchMove {
    CherrypickSnapshot(i64),
    FastForward { branch: String, to: String },
    PublishChanges(String),
    RollbackToSnapshot(i64),
    RollbackToTimestamp(i64),
    SetCurrentSnapshot(Point),
}

/// Where a branch was and is.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Moved {
    pub previous: Option<i64>,
    pub current: i64,
    /// The snapshot whose change it took, if any.
    pub source: Option<i64>,
}

/// Branches and tags. After a lost race, each change is made again to the table as it then is.
#[async_trait]
pub(crate) trait Branching: Send + Sync {
    fn refs(&self) -> Vec<Ref>;

    fn find_version(&self, point: &Point) -> Result<Version>;

    /// The same state of the table, read and written at another branch or snapshot.
    fn at_version(&self, version: Version) -> Result<Arc<dyn Table>>;

    /// Whether it heeds `spark.wap.branch` and `spark.wap.id`.
    fn is_wap_enabled(&self) -> Result<bool>;

    async fn create_ref(&self, new: &NewRef) -> Result<()>;

    async fn drop_ref(&self, kind: &str, name: &str, if_exists: bool) -> Result<()>;

    async fn move_branch(&self, how: &BranchMove) -> Result<Moved>;
}
