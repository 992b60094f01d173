//! Whose a folder is. Upkeep deletes the files in a table's folder that the table doesn't name, so a table must
//! have its folder to itself.

use futures::future::join_all;

use crate::error::{Error, Result};
use crate::storage::location::{is_same_folder, join, split};
use crate::storage::{ODD_KEY, Storage};

/// Whether a file's name is that of a version of an Iceberg table or view.
pub(crate) fn is_metadata_file(name: &str) -> bool {
    name.ends_with(".metadata.json") || name.ends_with(".metadata.json.gz")
}

/// Whether a name below a table's folder belongs to another program, such as `_SUCCESS` or `.crc` files. The folder
/// of a partition column whose own name begins so, such as `_day=1`, does not.
pub(crate) fn is_hidden(name: &str, partition_names: &[String]) -> bool {
    let is_partition = |(key, _): (&str, &str)| {
        let key = percent_encoding::percent_decode_str(key).decode_utf8_lossy();
        partition_names.iter().any(|name| *name == key)
    };
    name.starts_with(['.', '_']) && !name.split_once('=').is_some_and(is_partition)
}

async fn holds_table(storage: &Storage, folder: &str) -> bool {
    // We can't harm a table in a folder that we may not list.
    let list = async |name| storage.io().list(&join(folder, name)).await.unwrap_or_default();
    let (metadata, log) = futures::join!(list("metadata"), list("_delta_log"));
    metadata.iter().any(|entry| is_metadata_file(&entry.name))
        || log.iter().any(|entry| entry.name.starts_with(|first: char| first.is_ascii_digit()))
}

/// The nearest of `folder` and the folders above it that is a table's. The search ends at `own`, the folder of the
/// table that asks.
pub(crate) async fn enclosing_table(storage: &Storage, folder: &str, own: Option<&str>) -> Option<String> {
    let upward = std::iter::successors(Some(folder.trim_end_matches('/')), |folder| Some(split(folder).0));
    let is_other = |folder: &&str| !folder.is_empty() && !folder.ends_with([':', '/']);
    let folders: Vec<_> =
        upward.take_while(is_other).take_while(|folder| own.is_none_or(|own| !is_same_folder(folder, own))).collect();
    let verdicts = join_all(folders.iter().map(|folder| holds_table(storage, folder))).await;
    folders.into_iter().zip(verdicts).find(|(_, holds)| *holds).map(|(folder, _)| folder.to_owned())
}

/// Some file at any depth below `folder` that `counts`, if there is one. It stops at the first, however many there are.
pub(crate) async fn any_file(storage: &Storage, folder: &str, counts: impl Fn(&str) -> bool) -> Result<Option<String>> {
    let mut pending = vec![folder.to_owned()];
    while let Some(folder) = pending.pop() {
        for entry in storage.io().list(&folder).await? {
            let location = join(&folder, &entry.name);
            if entry.is_folder && entry.name != ODD_KEY {
                pending.push(location);
            } else if !crate::storage::is_folder_marker(&entry.name) && counts(&location) {
                return Ok(Some(location));
            }
        }
    }
    Ok(None)
}

pub(crate) async fn check_is_in_no_table(storage: &Storage, folder: &str, own: Option<&str>) -> Result<()> {
    match enclosing_table(storage, folder, own).await {
        Some(table) if is_same_folder(&table, folder) => {
            Err(Error::invalid(format!("{folder} holds another table, and two tables must not share a folder")))
        }
        Some(table) => Err(Error::invalid(format!(
            "{folder} lies inside the table at {table}, and two tables must not share a folder"
        ))),
        None => Ok(()),
    }
}

pub(crate) fn holds_files(folder: &str, example: &str) -> Error {
    Error::invalid(format!(
        "{folder} holds files, such as {example}, and a new table needs an empty folder, since its VACUUM would delete them"
    ))
}

/// Fails unless a new table can have `folder` to itself. With `adopts_files`, it is to have the folder's files too.
pub(crate) async fn check_is_free(storage: &Storage, folder: &str, adopts_files: bool) -> Result<()> {
    check_has_only(storage, folder, |_| adopts_files).await
}

/// Like [`check_is_free`], but it allows the files that `is_litter` knows.
pub(crate) async fn check_has_only(storage: &Storage, folder: &str, is_litter: impl Fn(&str) -> bool) -> Result<()> {
    check_is_in_no_table(storage, folder, None).await?;
    match any_file(storage, folder, |file| !is_litter(file)).await? {
        Some(file) => Err(holds_files(folder, &file)),
        None => Ok(()),
    }
}
