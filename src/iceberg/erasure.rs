//! Finds where a table's history holds some rows, for a request to erase them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use super::IcebergTable;
use super::planning::{FileFilter, scan_file};
use super::spec::manifest::Content;
use super::spec::manifest_list::ManifestFile;
use crate::error::{Error, Result};
use crate::scan::stored_field_ids;
use crate::storage::MAX_CONCURRENT_REQUESTS;
use crate::table::schema::descendants;
use crate::table::{Predicate, ScanFile, Table};

impl IcebergTable {
    async fn all_manifests(&self) -> Result<Vec<ManifestFile>> {
        let mut manifests = HashMap::new();
        for snapshot in &self.metadata().snapshots {
            manifests
                .extend(self.manifest_list(snapshot).await?.iter().map(|one| (Arc::clone(&one.path), one.clone())));
        }
        Ok(manifests.into_values().collect())
    }

    /// The data files of every snapshot that might match, with no deletes.
    pub(super) async fn find_files_ever(&self, rows: &Predicate) -> Result<Vec<Arc<ScanFile>>> {
        let filter = FileFilter::new(self, rows);
        let files = self.visit_manifests(self.all_manifests().await?, &Predicate::True, move |_, spec, manifest| {
            let entries = manifest
                .live_entries()
                .filter(|entry| entry.file.content == Content::Data && filter.might_match_data(spec, &entry.file));
            entries
                .map(|entry| scan_file(entry, spec).map(|file| (Arc::clone(&file.path), Arc::new(file))))
                .collect::<Result<Vec<_>>>()
        });
        Ok(files.try_concat().await?.into_iter().collect::<HashMap<_, _>>().into_values().collect())
    }

    /// The data files of every snapshot that store a column which the table no longer has.
    pub(super) async fn find_files_with_dropped_columns(&self) -> Result<Vec<Arc<str>>> {
        let (schema, last_id) = (self.schema(), self.metadata().last_column_id);
        let current: HashSet<_> = descendants(&schema.fields).map(|field| field.id).collect();
        if (1..=last_id).all(|id| current.contains(&id)) {
            return Ok(Vec::new());
        }
        let look = |file: Arc<ScanFile>| {
            let current = &current;
            async move {
                let ids = stored_field_ids(self.storage(), &file, self.column_matching()).await?;
                let is_dropped = |id: &i32| *id <= last_id && !current.contains(id);
                Ok::<_, Error>(ids.iter().any(is_dropped).then(|| Arc::clone(&file.path)))
            }
        };
        let looks: Vec<_> = self.find_files_ever(&Predicate::True).await?.into_iter().map(look).collect();
        let found: Vec<_> = stream::iter(looks).buffer_unordered(MAX_CONCURRENT_REQUESTS).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    /// The snapshots that have a data file whose verdict is true, or what may show the rows' values
    /// though it cannot be scanned for them: an equality delete, or the bounds of a file that was removed.
    pub(super) async fn find_snapshots_holding(
        &self,
        rows: &Predicate,
        verdicts: HashMap<Arc<str>, bool>,
    ) -> Result<Vec<i64>> {
        let filter = FileFilter::new(self, rows);
        let tainted =
            self.visit_manifests(self.all_manifests().await?, &Predicate::True, move |file, spec, manifest| {
                let holds = manifest.entries.iter().any(|entry| match entry.file.content {
                    Content::Data if let Some(holds) = verdicts.get(&entry.file.path) => *holds,
                    Content::PositionDeletes if entry.is_live() => false,
                    Content::PositionDeletes => {
                        !spec.is_unpartitioned() && filter.might_match_partition(spec.spec_id, &entry.file)
                    }
                    Content::Data | Content::EqualityDeletes => filter.might_match_data(spec, &entry.file),
                });
                Ok(Vec::from_iter(holds.then_some(file.path)))
            });
        let (tainted, mut ids) = (tainted.try_concat().await?.into_iter().collect::<HashSet<_>>(), Vec::new());
        for snapshot in &self.metadata().snapshots {
            if self.manifest_list(snapshot).await?.iter().any(|manifest| tainted.contains(&manifest.path)) {
                ids.push(snapshot.snapshot_id);
            }
        }
        Ok(ids)
    }
}
