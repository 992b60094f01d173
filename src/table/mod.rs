//! The vocabulary that all table formats share, and the traits through which everything else reaches them.
//!
//! A [`Table`] is one version of a table in any format. It answers the questions of scans and writers itself, and
//! those of the other statements through the traits that it extends: [`Definitions`], [`Versions`], [`Transactional`]
//! and [`Upkeep`]. What only some formats have, such as [`Branching`], is a capability that a table may lack. A
//! [`Format`] is what needs no table.

pub(crate) mod arrays;
pub(crate) mod casts;
mod change;
mod commit;
mod definition;
mod description;
pub(crate) mod display;
mod file;
pub(crate) mod folder;
mod format;
mod generated;
pub(crate) mod geo;
pub(crate) mod json;
mod metadata_column;
pub(crate) mod mirror;
mod name_mapping;
mod partition;
mod predicate;
mod properties;
mod ratifier;
mod read_log;
pub(crate) mod report;
mod retries;
pub(crate) mod schema;
mod settings;
mod transaction;
pub(crate) mod transform;
mod upkeep;
pub(crate) mod value;
pub(crate) mod variant;
pub(crate) mod vector;
mod versions;
mod view;
pub(crate) mod wire;
pub(crate) mod zone;

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;

pub(crate) use change::{
    CHANGE_TYPE, Change, ChangeType, ColumnMetrics, Committed, NewDeletes, NewFile, Operation, RowCommand,
};
pub(crate) use commit::{
    COMMITTED_WITH, CommitContext, CommitOutcome, CommitWatch, IDEMPOTENCY_KEY, SNAPSHOT_PROPERTY_SETTING, WAP_ID,
    check_snapshot_property,
};
pub(crate) use definition::{
    AlterPurpose, Definition, Definitions, FOLDER_PROPERTIES, PartitionTerm, Position, default_partition_names,
};
pub(crate) use description::{Commit, Details};
pub(crate) use file::{DeleteFile, DeleteKind, FileChanges, FileStats, ScanFile, ScanPlan};
pub(crate) use format::{CatalogEntry, Feature, FolderFormat, Format, TableFolder};
pub(crate) use generated::{Generated, Identity, IdentityCounter};
pub(crate) use metadata_column::MetadataColumn;
pub(crate) use mirror::{MIRROR_LOCATION, MIRROR_SOURCE, still_mirrored};
pub(crate) use name_mapping::{ColumnMatching, NameMapping};
pub(crate) use partition::{Partition, PartitionField, PartitionSpec, partition_matches};
pub(crate) use predicate::{Column, ColumnStats, Predicate, Test};
pub(crate) use properties::{DISTRIBUTION_MODE, GC_ENABLED, TableProperties, column_of, files_are_shared};
pub(crate) use ratifier::{Ratified, Ratifier, StagedCommit};
pub(crate) use read_log::ReadLog;
pub(crate) use retries::Retries;
pub(crate) use schema::{Field, Primitive, Schema, Type, UTC};
pub(crate) use settings::{
    BloomFilter, CLUSTERED_ENDING, Check, Constraint, MetricsMode, SortField, SortOrder, StoredNames, WriteMode,
    WriteSettings,
};
pub(crate) use transaction::{
    CommitMark, CommitScope, Membership, Participant, Preview, Step, Transaction, Transactional, half_seen_commit,
};
pub(crate) use transform::Transform;
pub(crate) use upkeep::{
    DistinctCount, Expiration, Expired, Expiry, FileKind, History, MIN_ORPHAN_AGE_MS, ManifestCounts, Manifests,
    MetadataHealth, Past, Upkeep, Vacuum, is_abandoned,
};
pub(crate) use upkeep::{Features, PathRewrite, RewrittenPaths, Traces};
pub(crate) use value::Value;
pub(crate) use vector::Positions;
pub use versions::METADATA_TABLES;
pub(crate) use versions::{BranchMove, Branching, MAIN_BRANCH, Moved, NewRef, Point, Ref, Version, Versions};
pub(crate) use view::{OWN_DIALECT, StoredView, ViewVersion};

use crate::error::{Error, Result};
use crate::storage::{Storage, Written};

/// A table's or a view's name within one catalog.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct TableId {
    pub namespace: Vec<String>,
    pub name: String,
}

impl std::fmt::Display for TableId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.namespace.join("."), self.name)
    }
}

/// One version of a table. It never changes; [`Table::refresh`] gives the newest.
#[async_trait]
pub(crate) trait Table: Definitions + Versions + Transactional + Upkeep + Any + Debug + Send + Sync {
    fn format(&self) -> &'static dyn Format;

    /// The name to show in plans and errors.
    fn name(&self) -> &str;

    fn schema(&self) -> &Schema;

    /// Every partition spec that the table has had, oldest first.
    fn specs(&self) -> &[Arc<PartitionSpec>];

    fn column_matching(&self) -> ColumnMatching<'_>;

    fn storage(&self) -> &Storage;

    fn properties(&self) -> TableProperties<'_>;

    fn details(&self) -> Details;

    fn snapshot_id(&self) -> Option<i64>;

    /// Whether rows have ids, which rewrites must carry along.
    fn has_row_lineage(&self) -> bool;

    async fn refresh(&self) -> Result<Arc<dyn Table>>;

    /// The data files that might hold a row that matches, each with all its deletes.
    async fn plan(&self, filter: &Predicate) -> Result<ScanPlan>;

    /// How each commit after the version `from`, up to `to`, changed the files; or with `net`, how
    /// they all did together. Commits that only moved rows are left out. `None` is the empty table.
    async fn changes(&self, from: Option<i64>, to: Option<i64>, net: bool) -> Result<Vec<FileChanges>>;

    /// The positions that vectors and position delete files take out of a data file.
    async fn deleted_positions(&self, file: &ScanFile) -> Result<Arc<Positions>>;

    /// Fails with the reason why nothing can be committed, if there is one.
    fn check_writable(&self) -> Result<()>;

    /// How to write data files. Fails, with the reason, if the table cannot be written.
    fn write_settings(&self) -> Result<WriteSettings>;

    fn write_mode(&self, command: RowCommand) -> Result<WriteMode>;

    /// Stores, for each data file, all of its deleted positions, old and new.
    async fn write_deletes(
        &self,
        deletes: Vec<(Arc<ScanFile>, Positions)>,
        written: &Written,
    ) -> Result<Vec<NewDeletes>>;

    /// Commits a change made from this version, on top of any later commits that it does not
    /// conflict with. Any error but `CommitUnknown` means that nothing was committed.
    async fn commit(&self, change: &Change) -> Result<Committed>;
}

impl dyn Table {
    /// Commits a change or, in a transaction, stages it.
    pub async fn commit_or_stage(&self, change: &Change) -> Result<Committed> {
        match &self.context().transaction {
            Some(membership) => membership.stage(self, change).await,
            None => self.commit(change).await,
        }
    }

    /// For a format that is handed back one of its own tables.
    pub fn downcast<T: Table>(&self) -> Result<&T> {
        let mismatch = || Error::internal(format!("table {} is not in the format that was expected", self.name()));
        (self as &dyn Any).downcast_ref().ok_or_else(mismatch)
    }

    /// The refusal of `what`, which the table's format cannot do.
    pub fn lacks(&self, what: &str) -> Error {
        self.format().lacks(what).context(format!("table {}", self.name()))
    }

    /// `what` names the thing that needs this capability, as it does below.
    pub fn branching(&self, what: &str) -> Result<&dyn Branching> {
        self.as_branching().ok_or_else(|| self.lacks(what))
    }

    pub fn expiration(&self, what: &str) -> Result<&dyn Expiration> {
        self.as_expiration().ok_or_else(|| self.lacks(what))
    }

    pub fn manifests(&self, what: &str) -> Result<&dyn Manifests> {
        self.as_manifests().ok_or_else(|| self.lacks(what))
    }
}

/// The property of a partitioned table that was made with Spark's `USING parquet` or its like.
pub(crate) const OF_FILES: &str = "nunatak.spark-file-table";
