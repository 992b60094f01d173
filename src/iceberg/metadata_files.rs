//! Metadata JSON files: finding, reading and preparing them, for catalogs that keep them themselves.

use std::sync::Arc;

use super::spec::Extra;
use super::spec::metadata::{MetadataLogEntry, TableMetadata};
use super::spec::update;
use super::{Properties, StoredTable, TableCommit};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::storage::location::{is_same_folder, join, split};
use crate::storage::{Relocation, Storage};

pub(crate) const VERSION_HINT: &str = "version-hint.text";

/// A Hadoop table that is dropped and made again reuses its file names. Other names are unique,
/// which saves a bucket the request.
async fn file_version(storage: &Storage, location: &str) -> Result<String> {
    if storage.is_remote(location) && split(location).1.len() > uuid::fmt::Hyphenated::LENGTH {
        return Ok(String::new());
    }
    Ok(storage.io().version(&storage.resolve(location)).await?.unwrap_or_default())
}

pub(crate) async fn read(storage: &Storage, location: &str) -> Result<Arc<TableMetadata>> {
    let version = file_version(storage, location).await?;
    let load = async {
        let content = storage.read(location).await?;
        Ok((TableMetadata::decode(&content).context(|| format!("cannot read {location}"))?, content.len() * 4))
    };
    storage.cached(location, version, load).await
}

/// The version in a name such as `v3.metadata.json` or `00003-<uuid>.gz.metadata.json`.
pub(crate) fn version_of(location: &str) -> Option<u64> {
    let name = split(location).1;
    let stem = name.strip_suffix(".metadata.json.gz").or_else(|| name.strip_suffix(".metadata.json"))?;
    stem.strip_prefix('v').unwrap_or(stem).split(['-', '.']).next()?.parse().ok()
}

/// The current metadata file of the table in `folder`, if it holds one. Fails if only a catalog can tell which that is.
pub(crate) async fn newest(storage: &Storage, folder: &str) -> Result<Option<String>> {
    let (io, folder) = (storage.io(), &join(folder, "metadata"));
    let numbered = async |version: u64| {
        let names = ["metadata.json", "gz.metadata.json", "metadata.json.gz"];
        let names = names.map(|suffix| join(folder, &format!("v{version}.{suffix}")));
        let found = futures::future::try_join_all(names.each_ref().map(|name| io.version(name))).await?;
        Ok::<_, Error>(names.into_iter().zip(found).find_map(|(name, found)| found.map(|_| (version, name))))
    };
    let hint = io.read(&join(folder, VERSION_HINT)).await.unwrap_or_default();
    let hint = str::from_utf8(&hint).unwrap_or_default().trim();
    let mut found = match hint.parse() {
        Ok(version) => numbered(version).await?,
        Err(_) => None,
    };
    if found.is_none() {
        let names = io.list(folder).await?.into_iter().map(|entry| entry.name);
        let mut listed: Vec<_> = names.filter_map(|name| Some((version_of(&name)?, join(folder, &name)))).collect();
        let is_hadoop = |file: &str| split(file).1.starts_with('v');
        // Some tools write a hint for another catalog's table, with its version or the start of its file's name.
        let is_hinted = |(version, file): &(u64, String)| {
            hint.parse() == Ok(*version) || [hint, &format!("{hint}.metadata.json")].contains(&split(file).1)
        };
        listed.sort();
        if listed.iter().any(|(_, file)| is_hadoop(file)) {
            listed.retain(|(_, file)| is_hadoop(file));
        } else if listed.iter().any(is_hinted) {
            listed.retain(is_hinted);
        } else if let [_, .., (_, highest)] = &listed[..] {
            // It may be what a failed commit left, or be of a table that was dropped and made anew in this folder.
            return Err(Error::invalid(format!(
                "only the table's catalog knows which file in {folder} is current. ATTACH that catalog, or name the \
                 file; the one with the highest number is {highest}"
            )));
        }
        found = listed.pop();
        if let Some(((_, a), (_, b))) = found.as_ref().zip(listed.last()).filter(|(a, b)| a.0 == b.0) {
            return Err(Error::invalid(format!(
                "both {a} and {b} could be the table's current metadata; name the file"
            )));
        }
    }
    // The hint is written after the commit, so it can be behind.
    while let Some((version, _)) = &found
        && let Some(next) = numbered(version.saturating_add(1)).await?.filter(|next| next.0 > *version)
    {
        found = Some(next);
    }
    Ok(found.map(|(_, location)| location))
}

/// The table that a metadata file describes.
pub(crate) async fn open(storage: &Storage, location: String) -> Result<StoredTable> {
    Ok(found_at(storage, read(storage, &location).await?, location))
}

/// If its metadata file is not where a table says it lies, the table was copied or moved: it is
/// read from here, and is read-only.
pub(crate) fn found_at(storage: &Storage, metadata: Arc<TableMetadata>, location: String) -> StoredTable {
    let folder = split(&location).0;
    let mut table = StoredTable { metadata, metadata_location: None, storage: storage.clone(), read_only: None };
    if let (actual, "metadata") = split(folder)
        && !is_same_folder(folder, &Properties::of(&table.metadata).metadata_folder())
    {
        let recorded = table.metadata.location.clone();
        table.read_only = Some(format!("it was copied or moved from {recorded}"));
        table.storage = storage.relocated(Relocation { recorded, actual: actual.to_owned() });
    }
    table.metadata_location = Some(location);
    table
}

/// The next metadata file of a table.
pub(crate) struct NextVersion {
    pub version: u64,
    pub folder: String,
    /// What follows the version in the file's name.
    pub suffix: &'static str,
    pub content: bytes::Bytes,
    metadata: TableMetadata,
    /// Files that have left the log and that the table wants deleted.
    expired: Vec<String>,
    perishable_base: Option<String>,
}

/// A metadata file's suffix and content. The base's codec counts, so that writers who race for a version race for one name.
pub(crate) fn encode(base: Option<&TableMetadata>, new: &TableMetadata) -> Result<(&'static str, bytes::Bytes)> {
    let asked = Properties::of(new).gzips_metadata()?;
    let gzip = base.and_then(|base| Properties::of(base).gzips_metadata().ok()).unwrap_or(asked);
    Ok((if gzip { ".gz.metadata.json" } else { ".metadata.json" }, new.encode(gzip)?.into()))
}

impl NextVersion {
    /// `None` if the commit's requirements do not hold for `base`. A new table gets `first_version`.
    pub fn prepare(base: Option<&StoredTable>, commit: &TableCommit, first_version: u64) -> Result<Option<Self>> {
        if let Some(reason) = base.and_then(|base| base.read_only.as_ref()) {
            return Err(Error::unsupported(format!("table {} is read-only: {reason}", commit.id)));
        }
        let old = base.map(|base| base.metadata.as_ref());
        let applied = update::apply(old, &commit.updates, chrono::Utc::now().timestamp_millis());
        let Some(mut metadata) =
            applied.filter(|_| commit.requirements.iter().all(|requirement| requirement.holds(old)))
        else {
            return Ok(None);
        };
        let previous = base.and_then(|base| base.metadata_location.clone()).zip(old);
        let version = previous
            .as_ref()
            .map_or(first_version, |(location, _)| version_of(location).map_or(0, |version| version.saturating_add(1)));
        if let Some((metadata_file, old)) = previous {
            metadata.metadata_log.push(MetadataLogEntry {
                timestamp_ms: old.last_updated_ms,
                metadata_file,
                extra: Extra::new(),
            });
        }
        let properties = Properties::of(&metadata);
        let (folder, deletes_old) = (properties.metadata_folder(), properties.deletes_old_metadata()?);
        let excess = metadata.metadata_log.len().saturating_sub(properties.previous_versions_max()?);
        let expired =
            metadata.metadata_log.drain(..excess).map(|entry| entry.metadata_file).filter(|_| deletes_old).collect();
        let (suffix, content) = encode(old, &metadata)?;
        let perishable_base = base.and_then(|base| base.metadata_location.clone()).filter(|_| deletes_old);
        Ok(Some(Self { version, folder, suffix, content, metadata, expired, perishable_base }))
    }

    /// Where old versions are deleted, a slow writer can create one that others have made and deleted since.
    /// The one before it is then gone too.
    pub async fn check_is_first(&self, storage: &Storage) -> Result<()> {
        let Some(base) = &self.perishable_base else { return Ok(()) };
        match storage.io().version(&storage.resolve(base)).await {
            Ok(Some(_)) => Ok(()),
            _ => Err(Error::new(
                ErrorKind::CommitUnknown,
                format!("version {} may have come too late to count, as the one before it is gone", self.version),
            )),
        }
    }

    /// Call once the file at `location` is the table's current one. Failures here only warn.
    pub async fn committed(self, storage: &Storage, location: &str) {
        if let Ok(version) = file_version(storage, location).await {
            // Saves the next statement from parsing what we have just written.
            let _ = storage.cached(location, version, async { Ok((self.metadata, self.content.len() * 4)) }).await;
        }
        for file in &self.expired {
            if let Err(error) = storage.io().delete(file).await {
                tracing::warn!("the commit succeeded, but an old metadata file stays: {error}");
            }
        }
    }
}
