//! Deletes the files of a table that is being dropped.

use std::collections::{BTreeSet, HashMap};

use futures::{StreamExt, TryStreamExt};

use super::{IcebergTable, metadata_files};
use crate::error::{Result, unless_missing};
use crate::table::{MIRROR_LOCATION, Predicate, Table, still_mirrored};

impl IcebergTable {
    /// What the table's snapshots and logs reach, inside its own folders. Files elsewhere were
    /// imported in place and are the user's originals, so they are not listed.
    pub(super) async fn find_owned_files(&self) -> Result<BTreeSet<String>> {
        if let Some(reason) = &self.stored.read_only {
            return Err(crate::error::Error::unsupported(format!(
                "the files of table {} cannot be deleted: {reason}",
                self.name()
            )));
        }
        let (metadata, properties) = (self.metadata(), self.properties());
        if let Some(mirror) = properties.get(MIRROR_LOCATION) {
            return Err(still_mirrored(self.name(), mirror));
        }
        properties.check_owns_files(self.name())?;
        let mut files: BTreeSet<String> = self.stored.metadata_location.iter().cloned().collect();
        let mut manifests = HashMap::new();
        for snapshot in &metadata.snapshots {
            files.extend(snapshot.manifest_list.clone());
            let list = unless_missing(self.manifest_list(snapshot).await)?.unwrap_or_default();
            manifests.extend(list.iter().map(|manifest| (manifest.path.to_string(), manifest.clone())));
        }
        files.extend(manifests.keys().cloned());
        let paths = self.visit_manifests(manifests.into_values().collect(), &Predicate::True, |_, _, manifest| {
            Ok(manifest.live_entries().map(|entry| entry.file.path.to_string()).collect::<Vec<_>>())
        });
        let paths: Vec<_> = paths.map(unless_missing).try_collect().await?;
        files.extend(paths.into_iter().flatten().flatten());
        files.extend(metadata.statistics_files().map(|(_, path)| path.to_owned()));
        files.extend(self.metadata_history().await);
        let owns = self.owns();
        files.retain(|file| owns(file));
        // All this takes long enough for another table to take the name that is about to be dropped.
        self.reload().await?;
        Ok(files)
    }

    /// The metadata files that this one descends from, as far back as they can be traced.
    pub(super) async fn metadata_history(&self) -> BTreeSet<String> {
        // Each log holds only the latest versions; the oldest of them holds those before.
        let (mut files, mut log) = (BTreeSet::new(), self.metadata().metadata_log.clone());
        while let Some(oldest) =
            log.first().map(|entry| entry.metadata_file.clone()).filter(|oldest| !files.contains(oldest))
        {
            files.extend(log.into_iter().map(|entry| entry.metadata_file));
            let older = metadata_files::read(self.storage(), &oldest).await;
            log = older.map(|older| older.metadata_log.clone()).unwrap_or_default();
        }
        files
    }

    /// Deletes files that no catalog refers to any more. Failures only warn: the table is gone.
    pub(super) async fn delete_dropped(&self, files: Vec<String>) {
        let io = self.storage().io();
        for error in self.storage().delete_each(&files).collect::<Vec<_>>().await.into_iter().filter_map(Result::err) {
            tracing::warn!("table {} was dropped, but a file stays: {error}", self.name());
        }
        if let Err(error) = io.remove_empty_folder(&self.metadata().location).await {
            tracing::warn!("table {} was dropped, but its folder stays: {error}", self.name());
        }
    }
}
