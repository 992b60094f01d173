//! A catalog that decides which commit wins each version of a table in a folder.

use std::collections::BTreeMap;
use std::fmt::Debug;

use async_trait::async_trait;
use serde_json::Value as Json;

use crate::error::Result;

/// A commit in a file with a name of its own.
#[derive(Debug, Clone)]
pub(crate) struct StagedCommit {
    pub version: i64,
    pub timestamp_ms: i64,
    pub file_name: String,
    pub size: u64,
}

#[derive(Debug)]
pub(crate) struct Ratified {
    pub newest_version: i64,
    /// Those that may not have been copied into the log yet, the oldest first.
    pub unpublished: Vec<StagedCommit>,
}

#[async_trait]
pub(crate) trait Ratifier: Debug + Send + Sync {
    /// What the table must be created with, and must keep.
    fn required_properties(&self) -> &BTreeMap<String, String>;

    async fn ratified(&self) -> Result<Ratified>;

    /// Fails with a conflict if the version is taken. The catalog keeps a copy of the table's definition, so it gets
    /// the commit's `actions` that change that, and the keys of the properties that the commit removes.
    async fn ratify(&self, commit: &StagedCommit, actions: &[Json], removed_keys: Vec<&str>) -> Result<()>;

    /// Says that every commit up to this one is in the log.
    async fn note_published(&self, version: i64) -> Result<()>;
}
