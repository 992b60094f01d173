//! A file to scan, with the deletes that apply to it.

use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;

use super::partition::{Partition, PartitionSpec, partition_matches};
use super::predicate::{Column, ColumnStats, Predicate};
use super::schema::Field;

/// A file's column statistics, decoded only when asked for.
pub(crate) trait FileStats: Debug + Send + Sync {
    fn column(&self, column: &Column) -> ColumnStats;

    /// Whether the bounds of its whole numbers and dates are values that the file holds.
    fn has_tight_bounds(&self) -> bool {
        false
    }

    /// The bytes that a column takes in the file.
    fn column_size(&self, id: i32) -> Option<u64>;

    fn sort_order_id(&self) -> Option<i32>;

    /// Whether the format records that the file has been clustered.
    fn is_clustered(&self) -> bool {
        false
    }
}

#[derive(Debug, Clone)]
pub(crate) struct ScanFile {
    /// As recorded, which is how delete files name it even if the table has moved.
    pub path: Arc<str>,
    pub size: u64,
    pub record_count: u64,
    pub spec: Arc<PartitionSpec>,
    pub partition: Partition,
    pub data_sequence_number: i64,
    pub first_row_id: Option<i64>,
    pub stats: Arc<dyn FileStats>,
    pub deletes: Vec<Arc<DeleteFile>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) struct DeleteFile {
    pub path: Arc<str>,
    pub size: u64,
    pub record_count: u64,
    pub kind: DeleteKind,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) enum DeleteKind {
    /// A deletion vector at these bytes. One file can hold many.
    Vector(Range<u64>),
    /// A Parquet file of (data file, position) pairs.
    Positions,
    /// A Parquet file of keys. Each key is given as its top-level column, cut down to it alone.
    Equality(Vec<Field>),
}

impl ScanFile {
    pub fn column_stats(&self, column: &Column) -> ColumnStats {
        self.spec.identity_stats(&self.partition, column.id).unwrap_or_else(|| self.stats.column(column))
    }

    pub fn might_match(&self, filter: &Predicate) -> bool {
        partition_matches(&self.spec.project(filter), &self.partition)
            && filter.might_match(|column| self.column_stats(column))
    }

    pub fn must_match(&self, filter: &Predicate) -> bool {
        filter.must_match(|column| self.column_stats(column))
    }

    /// The rows that are not deleted, if metadata alone can tell.
    pub fn live_rows(&self) -> Option<u64> {
        self.deletes.iter().try_fold(self.record_count, |rows, delete| match delete.kind {
            DeleteKind::Vector(_) => rows.checked_sub(delete.record_count),
            _ => None,
        })
    }
}

/// The files that a filter needs, and how much planning skipped.
#[derive(Debug, Default)]
pub(crate) struct ScanPlan {
    pub files: Vec<Arc<ScanFile>>,
    pub total_files: usize,
    pub manifests_read: usize,
    pub total_manifests: usize,
}

/// What a commit did to the data files.
#[derive(Debug)]
pub(crate) struct FileChanges {
    pub snapshot_id: i64,
    pub timestamp_ms: i64,
    /// Each file that came, went or got other deletes, as it was before and as it is after.
    pub files: Vec<[Option<Arc<ScanFile>>; 2]>,
    /// The files in which its writer listed the changed rows, if it did.
    pub change_files: Vec<Arc<ScanFile>>,
}
