//! What the statements and procedures that maintain a table ask of its format.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::execution::SendableRecordBatchStream;

use super::{Column, Predicate, ScanFile, WriteSettings};
use crate::error::Result;
use crate::storage::FileEntry;

/// A younger file may be that of a writer that is still running.
pub(crate) const MIN_ORPHAN_AGE_MS: i64 = 24 * 3_600_000;

/// Whether an orphan is so old that no running writer can own it.
pub(crate) fn is_abandoned(orphan: &FileEntry) -> bool {
    orphan.modified_ms < chrono::Utc::now().timestamp_millis().saturating_sub(MIN_ORPHAN_AGE_MS)
}

#[async_trait]
pub(crate) trait Upkeep {
    /// How the table wants its files, whether or not we can write them.
    fn layout_settings(&self) -> Result<WriteSettings>;

    async fn metadata_health(&self) -> Result<MetadataHealth>;

    /// Finds what VACUUM would delete. `retain_ms` goes before the table's own retention.
    async fn plan_vacuum(&self, retain_ms: Option<i64>) -> Result<Box<dyn Vacuum>>;

    /// The files that DROP TABLE ... PURGE may delete. It fails if they may be another table's too.
    async fn owned_files(&self) -> Result<Vec<String>>;

    /// Deletes the files of a table that has been dropped. Failures only warn, because the table is gone.
    async fn purge(&self, files: Vec<String>);

    /// The data files that may hold values of a column that has been dropped. They may be those of any version.
    async fn files_with_dropped_columns(&self) -> Result<Vec<Arc<str>>>;

    /// Fails if something else has the sole right to compact the table.
    fn check_may_compact(&self) -> Result<()> {
        Ok(())
    }

    /// The folders in which another format's metadata must follow the table's commits.
    fn mirror_folders(&self) -> Vec<String>;

    /// `None` if the format has no features that can be dropped.
    fn as_features(&self) -> Option<&dyn Features> {
        None
    }

    /// For a format that cannot remove single snapshots.
    fn as_history(&self) -> Option<&dyn History> {
        None
    }

    /// `None` if the format cannot remove single snapshots.
    fn as_expiration(&self) -> Option<&dyn Expiration> {
        None
    }

    /// `None` if the format has no manifests.
    fn as_manifests(&self) -> Option<&dyn Manifests> {
        None
    }
}

#[derive(Debug, Default)]
pub(crate) struct MetadataHealth {
    pub manifests: ManifestCounts,
    pub snapshots: usize,
    /// Those that are past the table's retention.
    pub expirable_snapshots: usize,
    pub may_vacuum: bool,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ManifestCounts {
    pub present: usize,
    /// How many would hold all the files.
    pub needed: usize,
}

impl ManifestCounts {
    /// Commits merge manifests themselves before there are this many to spare.
    const MAX_SPARE: usize = 32;

    pub fn are_too_many(self) -> bool {
        self.present > self.needed.saturating_mul(2).max(self.needed + Self::MAX_SPARE)
    }
}

/// A VACUUM that has been planned, and has deleted nothing yet.
#[async_trait]
pub(crate) trait Vacuum: Send {
    /// The files that no version names. The caller may take out those that it knows to be another table's.
    fn orphans(&mut self) -> &mut Vec<FileEntry>;

    /// Gives the kind and the name of each thing that went. After a conflict nothing has, and it can be planned again.
    async fn run(self: Box<Self>, is_dry_run: bool) -> Result<Vec<(&'static str, String)>>;
}

/// Which snapshots expire. A branch's own retention goes before these, and they before the table's.
#[derive(Debug, Clone, Default)]
pub(crate) struct Expiry {
    /// As in Spark, snapshots that were made before this time go. Without it, a snapshot's age counts from when it was
    /// replaced, because until then a query may have begun to read it.
    pub older_than: Option<i64>,
    pub max_age_ms: Option<i64>,
    pub retain_last: Option<i64>,
    /// If given, exactly these go.
    pub snapshot_ids: Option<Vec<i64>>,
    pub is_dry_run: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Expired {
    pub refs: Vec<String>,
    pub snapshot_ids: Vec<i64>,
    pub files: Vec<(FileKind, String)>,
}

/// In an order that is safe to delete in: a file goes before what lists it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FileKind {
    Data,
    PositionDeletes,
    EqualityDeletes,
    Manifest,
    ManifestList,
    Statistics,
}

/// Removing chosen snapshots, and finding out which files only they hold.
#[async_trait]
pub(crate) trait Expiration: Send + Sync {
    /// Fails if the table's files may be another table's too.
    fn check_may_delete(&self) -> Result<()>;

    /// Expires snapshots, and then deletes the files that only they reached.
    async fn expire(&self, expiry: &Expiry) -> Result<Expired>;

    /// Takes out of the metadata the schemas and the partition specs that no snapshot uses.
    async fn remove_unused_definitions(&self) -> Result<()>;

    /// The files of any age, in the table's folders or in `folder`, that no snapshot reaches. A file that the table
    /// names under another bucket is an error, unless it `spares_aliases`.
    async fn orphans(&self, folder: Option<&str>, spares_aliases: bool) -> Result<Vec<FileEntry>>;

    /// Files that no snapshot reaches, in folders where they cannot be told from other tables' files.
    async fn strays(&self) -> Result<Vec<FileEntry>>;

    /// The data files of every snapshot that might match, with no deletes.
    async fn files_ever(&self, rows: &Predicate) -> Result<Vec<Arc<ScanFile>>>;

    /// The snapshots that may hold such a row. `verdicts` tells, of each file that was scanned, whether it holds one.
    async fn snapshots_holding(&self, rows: &Predicate, verdicts: HashMap<Arc<str>, bool>) -> Result<Vec<i64>>;

    /// Whether a file is the user's original, which upkeep never deletes.
    fn is_imported(&self, file: &str) -> bool;
}

/// What a table's folder holds beside the files of its newest version.
#[derive(Debug)]
pub(crate) struct Past {
    /// Those whose commits can still be read. The newest one tells what it removed, and so is among them.
    pub versions: Vec<i64>,
    /// The files that only earlier versions need.
    pub files: Vec<String>,
    /// Of any age.
    pub orphans: Vec<FileEntry>,
}

/// Giving up all earlier versions at once.
#[async_trait]
pub(crate) trait History: Send + Sync {
    /// Fails if the table's files may be another table's too.
    async fn past(&self) -> Result<Past>;

    /// Commits a version that stands alone. It then deletes `files`, and all that the metadata says of earlier versions.
    async fn forget(&self, files: Vec<String>) -> Result<()>;
}

/// Which data files must be rewritten before a feature can be dropped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Traces {
    None,
    InFilesWithDeletes,
    InAnyFile,
}

/// The two steps of dropping a feature, so that clients which lack it can use the table.
#[async_trait]
pub(crate) trait Features: Send + Sync {
    /// From then on no writer uses it.
    async fn turn_off(&self, name: &str) -> Result<Traces>;

    async fn drop_feature(&self, name: &str) -> Result<()>;
}

/// The arguments of `rewrite_table_path`.
#[derive(Debug)]
pub(crate) struct PathRewrite {
    pub source_prefix: String,
    pub target_prefix: String,
    pub start_version: Option<String>,
    pub end_version: Option<String>,
    pub staging_location: Option<String>,
    pub creates_file_list: bool,
}

#[derive(Debug)]
pub(crate) struct RewrittenPaths {
    pub latest_version: String,
    pub file_list: Option<String>,
    pub manifests: usize,
    pub delete_files: usize,
}

/// What a format can do whose manifests list files by their full locations.
#[async_trait]
pub(crate) trait Manifests: Send + Sync {
    async fn manifest_counts(&self) -> Result<ManifestCounts>;

    /// Sorts entries by these partition fields and then the others. Unless `is_forced`, a lone manifest stays.
    /// Gives the counts of manifests that went and that came.
    async fn rewrite_manifests(&self, spec_id: Option<i32>, sort_by: &[usize], is_forced: bool) -> Result<[usize; 2]>;

    /// Adds the files below `folder` whose `key=value` folders have all of `wanted`. Gives their count and their partitions'.
    async fn add_files(
        &self,
        folder: &str,
        wanted: &BTreeMap<String, String>,
        refuses_duplicates: bool,
    ) -> Result<[usize; 2]>;

    /// Stores the counts of distinct values in a snapshot's `rows`, which have just these columns. Gives the file's location.
    async fn write_statistics(
        &self,
        snapshot_id: i64,
        columns: &[Column],
        rows: SendableRecordBatchStream,
    ) -> Result<String>;

    /// The newest counts that any engine has stored, by field id.
    fn distinct_counts(&self) -> HashMap<i32, DistinctCount>;

    /// Stores each partition's totals at a snapshot. Gives the file's location.
    async fn write_partition_statistics(&self, snapshot_id: i64) -> Result<String>;

    /// Writes the metadata that a copy of the table will need, and changes nothing of the table.
    async fn rewrite_table_path(&self, rewrite: &PathRewrite) -> Result<RewrittenPaths>;

    /// Makes a table that was copied or moved name its own files. Gives its new location.
    async fn relocate(&self) -> Result<String>;
}

/// How many different values a column had when they were counted.
#[derive(Debug, Clone, Copy)]
pub(crate) struct DistinctCount {
    pub values: u64,
    /// How many rows the table had then, if that is known.
    pub rows: Option<u64>,
}
