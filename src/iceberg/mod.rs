//! Apache Iceberg behind the [`Table`](crate::table::Table) trait.

mod changes;
mod commit;
mod create;
mod definitions;
mod delete_index;
mod deletes;
mod draft;
mod erasure;
mod expiry;
mod format;
mod hadoop;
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
mod table_path;
mod upkeep;
mod version;

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;

use self::commit::Attempt;
pub(crate) use self::create::{NEW_TABLE_PROPERTIES, Site};
pub(crate) use self::draft::Draft;
pub(crate) use self::format::Iceberg;
pub(crate) use self::hadoop::HadoopTables;
pub(crate) use self::properties::Properties;
use self::spec::metadata::TableMetadata;
use self::spec::update::{Requirement, Update};
pub(crate) use self::table::IcebergTable;
use crate::error::{Error, Result};
use crate::storage::{Storage, Syncing};
use crate::table::{CommitOutcome, TableId};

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

    /// Makes `new` the metadata of a table that was copied or moved, if it is still `old`.
    async fn relocate(&self, _id: &TableId, _old: &StoredTable, _new: &TableMetadata) -> Result<CommitOutcome> {
        Err(Error::unsupported(format!("a catalog of the type of {} cannot relocate a table", self.name())))
    }
}
