//! Apache Iceberg behind the [`Table`](crate::table::Table) trait.

mod changes;
mod commit;
mod create;
mod delete_index;
mod deletes;
mod draft;
mod erasure;
mod expiry;
mod import;
mod keys;
mod manifests;
pub(crate) mod metadata_files;
mod metadata_tables;
mod mirror;
mod orphans;
mod planning;
mod properties;
mod purge;
mod reach;
mod refs;
mod relocate;
pub(crate) mod spec;
mod statistics;
mod table;
mod version;

use std::fmt::{self, Debug, Display};
use std::sync::Arc;

use async_trait::async_trait;

pub(crate) use commit::{Attempt, CommitContext, Transaction, check_snapshot_property, half_seen_commit};
pub(crate) use create::{NEW_TABLE_PROPERTIES, Site};
#[cfg(feature = "distributed")]
pub(crate) use deletes::load as deleted_positions;
pub(crate) use draft::{Draft, Position};
pub(crate) use expiry::Expiry;
pub(crate) use keys::INHERITED_KEYS;
pub(crate) use metadata_tables::MetadataTable;
pub(crate) use mirror::reflect;
pub(crate) use properties::{DISTRIBUTION_MODE, Properties, STORED_NAMES};
pub(crate) use reach::FileKind;
pub(crate) use refs::{Moved, NewRef};
pub(crate) use table::IcebergTable;
pub(crate) use version::{Point, Version};

use self::spec::metadata::TableMetadata;
use self::spec::update::{Requirement, Update};
use crate::error::Result;
use crate::storage::{Storage, Syncing};

/// A table's name within one catalog.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct TableId {
    pub namespace: Vec<String>,
    pub name: String,
}

impl Display for TableId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.namespace.join("."), self.name)
    }
}

/// A table's current metadata, as a catalog holds it.
#[derive(Debug, Clone)]
pub(crate) struct StoredTable {
    pub metadata: Arc<TableMetadata>,
    /// `None` while the table is only staged.
    pub metadata_location: Option<String>,
    pub storage: Storage,
    /// Why it must not be written, if so.
    pub read_only: Option<String>,
}

#[derive(Debug, Clone)]
pub(crate) struct TableCommit {
    pub id: TableId,
    pub requirements: Vec<Requirement>,
    pub updates: Vec<Update>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub(crate) enum CommitOutcome {
    Committed,
    /// Another commit came first, and nothing was changed.
    LostRace,
}

/// What a table needs of its catalog.
#[async_trait]
pub(crate) trait TableOperations: Debug + Send + Sync {
    /// The catalog's name in the session.
    fn name(&self) -> &str;

    async fn load(&self, id: &TableId) -> Result<Option<StoredTable>>;

    /// Whether a table at this location is where the catalog might have put it.
    fn is_own_location(&self, _location: &str) -> bool {
        true
    }

    fn commits_several_tables(&self) -> bool {
        false
    }

    /// If not, a snapshot or a ref may be added to another branch just before a commit that forbids it.
    fn holds_every_requirement(&self) -> bool {
        true
    }

    /// Applies all of `commits` or none, once `files` are durable. One with no updates only states its
    /// requirements. If it cannot tell which, it fails
    /// with `CommitUnknown`.
    async fn commit(&self, commits: &[TableCommit], files: Syncing) -> Result<CommitOutcome>;
}
