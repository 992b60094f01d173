//! What a table says of itself and of its past, in words that fit any format.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{PartitionSpec, Primitive, StoredNames};

#[derive(Debug, Clone)]
pub(crate) struct Details {
    pub id: Option<String>,
    pub location: String,
    pub comment: Option<String>,
    pub created_ms: Option<i64>,
    /// The lowest version of the format that a reader must know, and that a writer must.
    pub versions: [i32; 2],
    pub features: Vec<String>,
    /// That of new files.
    pub spec: Arc<PartitionSpec>,
    /// The ids of the columns of `CLUSTER BY`.
    pub clustering: Vec<i32>,
    /// By field id, the types that files from before a widening hold.
    pub earlier_types: BTreeMap<i32, Vec<Primitive>>,
    /// Whether a field has had two names, or a name two fields, so that files may differ in what they call it.
    pub has_changed_names: bool,
    pub stored_names: Arc<StoredNames>,
}

/// A snapshot of an Iceberg table, or a version of a Delta one.
#[derive(Debug, Clone, Default)]
pub(crate) struct Commit {
    pub id: i64,
    pub parent_id: Option<i64>,
    pub timestamp_ms: i64,
    pub operation: Option<String>,
    pub parameters: BTreeMap<String, String>,
    pub metrics: BTreeMap<String, String>,
    pub user_metadata: Option<String>,
    pub engine: Option<String>,
}
