//! What a table asks of its writers.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::parquet::basic::Compression;
use datafusion::physical_expr::PhysicalExpr;
use serde::{Deserialize, Serialize};

use super::partition::PartitionSpec;
use super::transform::Transform;

/// How the name of a file ends whose rows were put in order by the table's clustering columns.
pub(crate) const CLUSTERED_ENDING: &str = "-clustered.parquet";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum WriteMode {
    CopyOnWrite,
    MergeOnRead,
}

/// How much of a column's values its file statistics may show.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum MetricsMode {
    None,
    Counts,
    /// Bounds of strings and binaries are cut to this length.
    Truncate(usize),
    Full,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SortField {
    pub source_id: i32,
    pub transform: Transform,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct SortOrder {
    pub order_id: i32,
    pub fields: Vec<SortField>,
    /// Whether the files of one write must cover separate ranges, and not just each be sorted.
    pub is_global: bool,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct BloomFilter {
    pub false_positive_rate: f64,
    pub max_distinct_values: u64,
}

/// How files name and hold fields, where that is not by their own names, ids and types.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct StoredNames {
    pub names: HashMap<i32, String>,
    pub without_ids: HashSet<i32>,
    /// The bits of integers that have fewer than 32.
    pub narrow_ints: HashMap<i32, u8>,
    /// The most characters that strings with a declared length may have.
    pub max_lengths: HashMap<i32, u32>,
}

/// A condition that must be TRUE for every row, as the table records it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Constraint {
    pub name: String,
    pub sql: String,
}

/// A constraint, as an expression on the table's columns.
#[derive(Debug, Clone)]
pub(crate) struct Check {
    pub constraint: Constraint,
    pub condition: Arc<dyn PhysicalExpr>,
}

impl StoredNames {
    pub fn of<'a>(&'a self, field: &'a super::Field) -> &'a str {
        self.names.get(&field.id).unwrap_or(&field.name)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct WriteSettings {
    pub data_folder: String,
    /// Where change files go, if a statement that changes rows in place must write them.
    pub change_folder: Option<String>,
    /// The ids of the columns that OPTIMIZE clusters by.
    pub clustering: Vec<i32>,
    /// How the name of a new data file ends.
    pub file_ending: String,
    pub spec: Arc<PartitionSpec>,
    pub sort_order: Option<SortOrder>,
    /// By field id.
    pub bloom_filters: HashMap<i32, BloomFilter>,
    pub target_file_bytes: usize,
    pub row_group_bytes: usize,
    pub page_bytes: usize,
    pub page_rows: usize,
    pub dictionary_bytes: usize,
    #[serde(with = "super::wire::compression")]
    pub compression: Compression,
    /// Whether integers may be stored in Parquet's delta encoding, which not every reader knows.
    pub allows_delta_encoding: bool,
    pub default_metrics: MetricsMode,
    /// By field id.
    pub column_metrics: HashMap<i32, MetricsMode>,
    pub stored_names: Arc<StoredNames>,
    /// Whether the format has no way to tell an empty partition value from null.
    pub refuses_empty_partition_values: bool,
    #[serde(skip)]
    pub checks: Vec<Check>,
}

impl WriteSettings {
    pub fn metrics_mode(&self, field_id: i32) -> MetricsMode {
        self.column_metrics.get(&field_id).copied().unwrap_or(self.default_metrics)
    }
}
