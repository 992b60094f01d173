//! The files of `_delta_log`.

use futures::{StreamExt, TryStreamExt, stream};

use super::actions::{self, Action};
use crate::error::{Context, Error, Result, unless_missing};
use crate::storage::location::{below, join};
use crate::storage::{FileEntry, Links, MAX_CONCURRENT_REQUESTS, Storage};

pub(super) const FOLDER: &str = "_delta_log";

pub(super) struct LogFile {
    pub version: i64,
    /// What follows the version in its name.
    pub ending: String,
    pub entry: FileEntry,
}

impl LogFile {
    pub fn is_commit(&self) -> bool {
        self.ending == ".json"
    }
}

pub(super) fn commit_location(root: &str, version: i64) -> String {
    join(root, &format!("{FOLDER}/{version:020}.json"))
}

pub(super) fn checksum_location(root: &str, version: i64) -> String {
    join(root, &format!("{FOLDER}/{version:020}.crc"))
}

/// Whether a folder holds a Delta table.
pub(crate) async fn exists(storage: &Storage, root: &str) -> Result<bool> {
    let entries = storage.io().list(&join(root, FOLDER)).await?;
    Ok(entries.iter().any(|entry| entry.name.starts_with(|first: char| first.is_ascii_digit())))
}

/// Sorted here, since not every store lists in order.
pub(super) async fn list(storage: &Storage, root: &str) -> Result<Vec<LogFile>> {
    let folder = join(root, FOLDER);
    let file = |entry: FileEntry| {
        let (version, ending) = below(&folder, &entry.location)?.split_at_checked(20)?;
        Some(LogFile { version: version.parse().ok()?, ending: ending.to_owned(), entry })
    };
    let mut files: Vec<_> = storage.io().walk(&folder, Links::Follow).await?.into_iter().filter_map(file).collect();
    files.sort_by(|a, b| (a.version, &a.ending).cmp(&(b.version, &b.ending)));
    Ok(files)
}

/// `None` if there is no such commit.
pub(super) async fn read(storage: &Storage, root: &str, version: i64) -> Result<Option<Vec<Action>>> {
    let location = commit_location(root, version);
    let content = unless_missing(storage.read(&location).await)?;
    let decode = |content: bytes::Bytes| {
        check_is_whole(&location, &content)?;
        actions::decode(&content).context(|| format!("cannot read {location}"))
    };
    content.map(decode).transpose()
}

/// No writer commits nothing, so an empty commit file is one whose content was lost.
pub(super) fn check_is_whole(location: &str, commit: &[u8]) -> Result<()> {
    match commit.trim_ascii().is_empty() {
        true => Err(Error::invalid(format!("the log is damaged: its commit {location} is empty"))),
        false => Ok(()),
    }
}

pub(super) async fn read_each(storage: &Storage, root: &str, versions: Vec<i64>) -> Result<Vec<Option<Vec<Action>>>> {
    stream::iter(versions)
        .map(|version| read(storage, root, version))
        .buffered(MAX_CONCURRENT_REQUESTS)
        .try_collect()
        .await
}
