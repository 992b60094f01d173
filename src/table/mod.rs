//! The vocabulary that scans, writers and DML share with every table format, and the trait by
//! which a format answers their questions.

pub(crate) mod arrays;
pub(crate) mod casts;
mod change;
mod description;
mod file;
pub(crate) mod folder;
pub(crate) mod geo;
pub(crate) mod json;
mod metadata_column;
pub(crate) mod mirror;
mod name_mapping;
mod partition;
mod predicate;
mod properties;
mod retries;
pub(crate) mod schema;
mod settings;
pub(crate) mod transform;
pub(crate) mod value;
pub(crate) mod variant;
pub(crate) mod vector;
pub(crate) mod wire;
pub(crate) mod zone;

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;

pub(crate) use change::{Change, ColumnMetrics, Committed, NewDeletes, NewFile, Operation, RowCommand};
pub(crate) use description::{Commit, Details};
pub(crate) use file::{DeleteFile, DeleteKind, FileChanges, FileStats, ScanFile, ScanPlan};
pub(crate) use metadata_column::MetadataColumn;
pub(crate) use mirror::{MIRROR_LOCATION, MIRROR_SOURCE, still_mirrored};
pub(crate) use name_mapping::{ColumnMatching, NameMapping};
pub(crate) use partition::{Partition, PartitionField, PartitionSpec, partition_matches};
pub(crate) use predicate::{Column, ColumnStats, Predicate, Test};
pub(crate) use properties::{GC_ENABLED, TableProperties, column_of, files_are_shared};
pub(crate) use retries::Retries;
pub(crate) use schema::{Field, Primitive, Schema, Type, UTC};
pub(crate) use settings::{
    BloomFilter, Check, Constraint, MetricsMode, SortField, SortOrder, StoredNames, WriteMode, WriteSettings,
};
pub(crate) use transform::Transform;
pub(crate) use value::Value;
pub(crate) use vector::Positions;

use crate::error::Result;
use crate::storage::{Storage, Turn, Written};

/// The snapshot property by which a job that runs again finds its earlier commit.
pub(crate) const IDEMPOTENCY_KEY: &str = "nunatak.idempotency-key";
/// A younger file may be that of a writer that is still running.
pub(crate) const MIN_ORPHAN_AGE_MS: i64 = 24 * 3_600_000;

/// One version of a table. It never changes; [`Table::refresh`] gives the newest.
#[async_trait]
pub(crate) trait Table: Debug + Send + Sync {
    /// The name to show in plans and errors.
    fn name(&self) -> &str;

    fn schema(&self) -> &Schema;

    /// Every partition spec that the table has had, oldest first.
    fn specs(&self) -> &[Arc<PartitionSpec>];

    fn column_matching(&self) -> ColumnMatching<'_>;

    fn storage(&self) -> &Storage;

    fn properties(&self) -> TableProperties<'_>;

    fn details(&self) -> Details;

    /// The commits that led to this version and are still known, oldest first.
    async fn history(&self) -> Result<Vec<Commit>>;

    /// Queues behind this machine's other writers of the table, unless the statement already has.
    async fn take_turn(&self) -> Turn;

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
