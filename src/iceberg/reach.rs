//! The files that snapshots reach, known by one spelling of their locations.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};

use super::IcebergTable;
use super::spec::manifest::Content;
use super::spec::metadata::Snapshot;
use crate::error::{Result, unless_missing};
use crate::storage::location::{Spelling, below, canonical};
use crate::table::{FileKind, Predicate, Table};

#[derive(Default)]
pub(super) struct Reach {
    pub files: BTreeMap<String, FileKind>,
    pub spelling: Spelling,
    snapshots: HashSet<i64>,
}

impl Reach {
    fn insert(&mut self, location: &str, kind: FileKind) -> Result<bool> {
        Ok(self.files.insert(self.spelling.of(location)?, kind).is_none())
    }

    /// Adds what it has not seen yet. Only files that are to go `may_be_missing`: without a kept
    /// manifest, live files would look unused.
    pub async fn add(
        &mut self,
        table: &IcebergTable,
        snapshots: Vec<Arc<Snapshot>>,
        may_be_missing: bool,
    ) -> Result<()> {
        fn tolerate<T: Default>(result: Result<T>, may_be_missing: bool) -> Result<T> {
            if may_be_missing { unless_missing(result).map(Option::unwrap_or_default) } else { result }
        }
        let mut manifests = Vec::new();
        for snapshot in snapshots {
            if !self.snapshots.insert(snapshot.snapshot_id) {
                continue;
            }
            snapshot.manifest_list.iter().try_for_each(|list| self.insert(list, FileKind::ManifestList).map(drop))?;
            for manifest in tolerate(table.manifest_list(&snapshot).await, may_be_missing)?.iter() {
                if self.insert(&manifest.path, FileKind::Manifest)? {
                    manifests.push(manifest.clone());
                }
            }
        }
        for (id, path) in table.metadata().statistics_files() {
            if id.map_or(!may_be_missing, |id| self.snapshots.contains(&id)) {
                self.insert(path, FileKind::Statistics)?;
            }
        }
        let files = table.visit_manifests(manifests, &Predicate::True, |_, _, manifest| {
            Ok(manifest
                .live_entries()
                .map(|entry| (Arc::clone(&entry.file.path), entry.file.content))
                .collect::<Vec<_>>())
        });
        let mut files = files.map(|found| tolerate(found, may_be_missing));
        while let Some(found) = files.try_next().await? {
            for (path, content) in found {
                let kind = match content {
                    Content::Data => FileKind::Data,
                    Content::PositionDeletes => FileKind::PositionDeletes,
                    Content::EqualityDeletes => FileKind::EqualityDeletes,
                };
                self.insert(&path, kind)?;
            }
        }
        Ok(())
    }
}

impl IcebergTable {
    /// Tells whether a file lies in the table's own folders. One elsewhere was imported in place,
    /// and is its user's original.
    pub(super) fn owns(&self) -> impl Fn(&str) -> bool + use<> {
        let written =
            [self.metadata().location.clone(), self.properties().data_folder(), self.properties().metadata_folder()];
        let folders: Vec<_> =
            written.iter().filter_map(|folder| canonical(folder).ok()).chain(written.clone()).collect();
        move |file| {
            folders
                .iter()
                .filter_map(|folder| below(folder, file))
                .any(|rest| !rest.split('/').any(|name| name == ".."))
        }
    }

    pub fn check_owns_files(&self) -> Result<()> {
        self.writable()?;
        self.properties().check_owns_files(self.name())
    }
}
