//! Keeps a commit of Spark's from replacing ours.
//!
//! Spark writes its new metadata as `<uuid>.metadata.json`, checks that `vN.metadata.json` is absent, and renames the
//! first to the second. On a local disk and in a bucket that rename replaces a file which came after the check. But
//! its source exists all the while. So once we have created `vN`, we take away every such source that does not build
//! on it, which makes Spark's rename fail and Spark try again. If `vN` is still ours after that, it stays ours.

use std::time::Duration;

use crate::error::{Error, ErrorKind, Result, unless_missing};
use crate::iceberg::metadata_files::version_of;
use crate::iceberg::spec::metadata::TableMetadata;
use crate::storage::Storage;
use crate::storage::location::{is_remote, join, split};
use crate::table::CommitOutcome;
use crate::table::folder::is_metadata_file;

/// In a bucket a rename is a copy, which may be under way when its source goes.
const COPY_TIME: Duration = Duration::from_secs(3);

/// Whether the file at `location`, which we have just created with `content`, is the table's `version`.
pub(super) async fn secure(storage: &Storage, location: &str, content: &[u8], version: u64) -> Result<CommitOutcome> {
    let outcome = async {
        let (io, folder) = (storage.io(), split(location).0);
        let is_draft =
            |name: &str| is_metadata_file(name) && name.get(..36).is_some_and(|id| id.parse::<uuid::Uuid>().is_ok());
        for entry in io.list(folder).await?.into_iter().filter(|entry| is_draft(&entry.name)) {
            let draft = join(folder, &entry.name);
            // One that is not whole yet has its check before it.
            let Some(Ok(metadata)) = unless_missing(io.read(&draft).await)?.map(|json| TableMetadata::decode(&json))
            else {
                continue;
            };
            let base = metadata.metadata_log.last().and_then(|entry| version_of(&entry.metadata_file));
            if base.unwrap_or(0) + 1 == version {
                io.delete(&draft).await?;
                if is_remote(folder) {
                    tokio::time::sleep(COPY_TIME).await;
                }
            }
        }
        if io.read(location).await? == content {
            return Ok(CommitOutcome::Committed);
        }
        match io
            .list(folder)
            .await?
            .iter()
            .any(|entry| entry.name.starts_with('v') && version_of(&entry.name) > Some(version))
        {
            true => Err(Error::invalid("it was replaced, and a later version may have been built on either")),
            false => Ok(CommitOutcome::LostRace),
        }
    };
    let in_doubt = |error: Error| error.context(format!("version {version}")).with_kind(ErrorKind::CommitUnknown);
    outcome.await.map_err(in_doubt)
}
