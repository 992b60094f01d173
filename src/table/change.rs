//! A change to a table, as plain data that can travel between processes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::partition::Partition;
use super::predicate::Predicate;
use super::value::Value;
use super::{Field, Positions, Primitive, ScanFile};

/// The id that Iceberg's specification reserves for `_change_type`.
pub(crate) const CHANGE_TYPE: i32 = 2147483543;

/// What a row of a change feed stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ChangeType {
    Insert,
    Delete,
    UpdatePreimage,
    UpdatePostimage,
}

impl ChangeType {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Insert => "insert",
            Self::Delete => "delete",
            Self::UpdatePreimage => "update_preimage",
            Self::UpdatePostimage => "update_postimage",
        }
    }

    /// The column that holds it.
    pub fn field() -> Field {
        Field::required(CHANGE_TYPE, "_change_type", Primitive::String)
    }
}

/// A statement that changes rows in place.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum RowCommand {
    Delete,
    Update,
    Merge,
}

impl RowCommand {
    pub fn keyword(self) -> &'static str {
        match self {
            Self::Delete => "DELETE",
            Self::Update => "UPDATE",
            Self::Merge => "MERGE",
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Delete => "delete",
            Self::Update => "update",
            Self::Merge => "merge",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Operation {
    Append,
    /// Replaces the files that match, as they are at the commit. None may match in part.
    Overwrite(Predicate),
    /// Replaces the partitions that get new files.
    ReplacePartitions,
    Rows(RowCommand),
    /// Moves rows or deletes to other files, and changes none. Delete files that no longer apply go too.
    Rewrite,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Change {
    pub operation: Operation,
    /// The snapshot that the statement read.
    pub base_snapshot_id: Option<i64>,
    /// Covers every row of this table that the statement read.
    pub read_filter: Predicate,
    /// Whether it scanned the table more than once, so that a row's fate may hang on other rows.
    pub has_read_twice: bool,
    pub added_files: Vec<NewFile>,
    pub added_deletes: Vec<NewDeletes>,
    /// Paths of data files that go, with their deletes.
    pub removed_files: Vec<Arc<str>>,
    /// Each changed row with its [`ChangeType`]. With none, the files that come and go tell the same.
    pub change_files: Vec<NewFile>,
    /// By field id, the last value that the statement generated for an identity column.
    pub identity_marks: Vec<(i32, i64)>,
    /// By path, for a mirror's added files whose rows have their ids already.
    pub first_row_ids: std::collections::HashMap<String, i64>,
}

impl Change {
    /// One with no files yet.
    pub fn new(operation: Operation, base_snapshot_id: Option<i64>, read_filter: Predicate) -> Self {
        Self {
            operation,
            base_snapshot_id,
            read_filter,
            has_read_twice: false,
            added_files: Vec::new(),
            added_deletes: Vec::new(),
            removed_files: Vec::new(),
            change_files: Vec::new(),
            identity_marks: Vec::new(),
            first_row_ids: Default::default(),
        }
    }

    /// The data files, the delete files and the change files that it adds.
    pub fn new_files(&self) -> impl Iterator<Item = &NewFile> {
        self.added_files.iter().chain(self.added_deletes.iter().map(|deletes| &deletes.file)).chain(&self.change_files)
    }

    /// The data files that it removes or deletes rows of.
    pub fn touched_files(&self) -> impl Iterator<Item = &Arc<str>> {
        self.removed_files.iter().chain(self.added_deletes.iter().map(|deletes| &deletes.data_file))
    }
}

/// A file that a writer finished.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct NewFile {
    pub path: String,
    pub size: u64,
    pub record_count: u64,
    pub spec_id: i32,
    pub partition: Partition,
    pub columns: Vec<ColumnMetrics>,
    pub split_offsets: Vec<i64>,
    pub sort_order_id: Option<i32>,
}

/// All the deleted positions of one data file. They replace the deletes that named only that file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct NewDeletes {
    pub data_file: Arc<str>,
    pub file: NewFile,
    /// Where the vector lies in `file`; `None` for a position delete file.
    pub vector: Option<std::ops::Range<u64>>,
}

impl NewDeletes {
    /// A vector at `range` of a file, which is given by its path and size. It takes its data file's spec and partition.
    pub fn vector(
        data: &ScanFile,
        positions: &Positions,
        (path, size): (&str, u64),
        range: std::ops::Range<u64>,
    ) -> Self {
        let file = NewFile {
            path: path.to_owned(),
            size,
            record_count: positions.len(),
            spec_id: data.spec.spec_id,
            partition: Arc::clone(&data.partition),
            columns: Vec::new(),
            split_offsets: Vec::new(),
            sort_order_id: None,
        };
        Self { data_file: Arc::clone(&data.path), file, vector: Some(range) }
    }
}

/// What a writer measured of one primitive field.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ColumnMetrics {
    pub column: super::Column,
    pub size: u64,
    pub value_count: Option<u64>,
    pub null_count: Option<u64>,
    pub nan_count: Option<u64>,
    pub lower: Option<Value>,
    pub upper: Option<Value>,
}

/// What a commit did.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Committed {
    /// `None` if there was nothing to commit.
    pub snapshot_id: Option<i64>,
    /// The live rows that an overwrite replaced; `None` if only a scan could count them.
    pub replaced_rows: Option<u64>,
    /// Of a rewrite: the count and the bytes of the delete files and vectors that went.
    pub removed_deletes: (u64, u64),
}
