//! The table properties that are Iceberg's alone, with its defaults.

use std::ops::Deref;
use std::sync::Arc;

use super::spec::metadata::TableMetadata;
use crate::error::{Error, Result};
use crate::storage::location::{join, local_path};
use crate::table::{
    DISTRIBUTION_MODE, NameMapping, PartitionSpec, RowCommand, Schema, TableProperties, WriteMode, WriteSettings,
};
use crate::table::{MIRROR_LOCATION, MIRROR_SOURCE, StoredNames};

/// The field ids of the columns of `CLUSTER BY`, with commas between them.
pub(super) const CLUSTERING: &str = "nunatak.clustering-field-ids";
pub(super) const NAME_MAPPING: &str = "schema.name-mapping.default";
/// In a table with a Delta mirror, the names that some fields keep in its files, as a JSON object by field id.
pub(super) const STORED_NAMES: &str = "nunatak.mirror.stored-names";

#[derive(Clone, Copy)]
pub(crate) struct Properties<'a> {
    values: TableProperties<'a>,
    location: &'a str,
}

pub(super) struct MergePolicy {
    /// `None` if merging is off.
    pub min_count: Option<usize>,
    pub target_bytes: u64,
}

impl<'a> Deref for Properties<'a> {
    type Target = TableProperties<'a>;

    fn deref(&self) -> &Self::Target {
        &self.values
    }
}

impl<'a> Properties<'a> {
    pub fn of(table: &'a TableMetadata) -> Self {
        Self { values: TableProperties(&table.properties), location: &table.location }
    }

    pub fn is_encrypted(&self) -> bool {
        self.get("encryption.key-id").is_some()
    }

    pub fn wap_enabled(&self) -> Result<bool> {
        self.flag("write.wap.enabled", false)
    }

    fn age(&self, key: &str, default: i64) -> Result<i64> {
        let age = self.parse(key, "a count of milliseconds", |value| value.parse().ok().filter(|age| *age >= 0))?;
        Ok(age.unwrap_or(default))
    }

    /// The table's `max-snapshot-age-ms`, `min-snapshots-to-keep` and `max-ref-age-ms`.
    pub(super) fn retention(&self) -> Result<[i64; 3]> {
        Ok([
            self.age("history.expire.max-snapshot-age-ms", 5 * 86_400_000)?,
            self.size("history.expire.min-snapshots-to-keep", 1)?.try_into().unwrap_or(i64::MAX),
            self.age("history.expire.max-ref-age-ms", i64::MAX)?,
        ])
    }

    /// How long an idempotency key outlives the expiry of its snapshot, counted from its commit.
    pub(super) fn max_key_age(&self) -> Result<i64> {
        self.age("nunatak.idempotency-key.max-age-ms", i64::MAX)
    }

    pub(super) fn stored_names(&self) -> Result<StoredNames> {
        let names = self.get(STORED_NAMES).filter(|_| self.get(MIRROR_LOCATION).is_some()).map(serde_json::from_str);
        let names = names
            .transpose()
            .map_err(|error| Error::invalid(format!("table property {STORED_NAMES} is damaged: {error}")))?;
        Ok(StoredNames { names: names.unwrap_or_default(), ..StoredNames::default() })
    }

    pub fn data_folder(&self) -> String {
        self.get("write.data.path")
            .or_else(|| self.get("write.folder-storage.path"))
            .map_or_else(|| join(self.location, "data"), str::to_owned)
    }

    pub fn metadata_folder(&self) -> String {
        self.get("write.metadata.path").map_or_else(|| join(self.location, "metadata"), str::to_owned)
    }

    pub fn gzips_metadata(&self) -> Result<bool> {
        Ok(self.choice("write.metadata.compression-codec", &[("none", false), ("gzip", true)])?.unwrap_or(false))
    }

    pub fn previous_versions_max(&self) -> Result<usize> {
        Ok(self.number("write.metadata.previous-versions-max")?.unwrap_or(100).max(1))
    }

    pub fn deletes_old_metadata(&self) -> Result<bool> {
        // Another catalog that shares the files may still point at an old version. Nothing points at a mirror's.
        let is_own = self.gc_enabled()? || self.get(MIRROR_SOURCE).is_some();
        Ok(self.flag("write.metadata.delete-after-commit.enabled", false)? && is_own)
    }

    pub(super) fn name_mapping(&self) -> Result<Option<NameMapping>> {
        let mapping = self.get(NAME_MAPPING).map(serde_json::from_str).transpose();
        mapping.map_err(|error| {
            Error::invalid(format!("table property schema.name-mapping.default is not a name mapping: {error}"))
        })
    }

    pub(super) fn write_mode(&self, command: RowCommand) -> Result<WriteMode> {
        let modes = [("copy-on-write", WriteMode::CopyOnWrite), ("merge-on-read", WriteMode::MergeOnRead)];
        Ok(self.choice(&format!("write.{}.mode", command.name()), &modes)?.unwrap_or(WriteMode::CopyOnWrite))
    }

    pub(super) fn is_serializable(&self, command: RowCommand) -> Result<bool> {
        let levels = [("serializable", true), ("snapshot", false)];
        Ok(self.choice(&format!("write.{}.isolation-level", command.name()), &levels)?.unwrap_or(true))
    }

    pub(super) fn merge_policy(&self) -> Result<MergePolicy> {
        let min_count = self.number("commit.manifest.min-count-to-merge")?.unwrap_or(16).max(2);
        Ok(MergePolicy {
            min_count: self.flag("commit.manifest-merge.enabled", true)?.then_some(min_count),
            target_bytes: self.size("commit.manifest.target-size-bytes", 8 << 20)? as u64,
        })
    }

    /// Asked of sorted tables, for which it is Spark's default.
    pub(super) fn distributes_by_range(&self) -> Result<bool> {
        Ok(self.choice(DISTRIBUTION_MODE, &[("none", false), ("hash", false), ("range", true)])?.unwrap_or(true))
    }

    pub(super) fn write_settings(&self, schema: &Schema, spec: &Arc<PartitionSpec>) -> Result<WriteSettings> {
        let stored_names = Arc::new(self.stored_names()?);
        Ok(WriteSettings { stored_names, ..self.values.write_settings(schema, spec, self.data_folder())? })
    }

    /// Fails on any value that a later statement would trip over.
    pub(super) fn check(&self, schema: &Schema) -> Result<()> {
        for command in [RowCommand::Delete, RowCommand::Update, RowCommand::Merge] {
            self.write_mode(command)?;
            self.is_serializable(command)?;
        }
        for key in ["write.data.path", "write.metadata.path"] {
            if let Some(folder) = self.get(key).filter(|folder| local_path(folder).is_ok_and(|path| path.is_relative()))
            {
                return Err(Error::invalid(format!("table property {key} is '{folder}'; expected an absolute path")));
            }
        }
        self.write_settings(schema, &Arc::default())?;
        self.wap_enabled()?;
        self.gc_enabled()
            .and(self.distributes_by_range())
            .and(self.gzips_metadata())
            .and(self.deletes_old_metadata())
            .and(self.previous_versions_max())?;
        self.optimizes_itself().and(self.retention()).and(self.max_key_age())?;
        self.retry_policy().and(self.merge_policy()).map(drop)
    }
}
