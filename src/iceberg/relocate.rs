//! Rewrites the metadata of a table that was copied or moved, so that it names its files where they are.

use std::collections::HashMap;
use std::sync::Arc;

use futures::TryStreamExt;

use super::spec::manifest::{self, Content, DataFile, ManifestEntry};
use super::spec::manifest_list::{self, ManifestFile};
use super::spec::metadata::{Snapshot, TableMetadata};
use super::spec::update::STATISTICS_LISTS;
use super::spec::{Json, puffin};
use super::{IcebergTable, Properties, delete_index, deletes};
use crate::error::{Error, Result};
use crate::storage::Written;
use crate::storage::location::join;
use crate::table::{DeleteKind, PartitionSpec, Predicate, Table, WriteSettings};

/// Gives the new location for an old one.
type Move<'a> = &'a (dyn Fn(&str) -> String + Sync);

struct Relocator<'a> {
    moved: Move<'a>,
    /// Where a file that is written now will lie.
    placed: Move<'a>,
    table: &'a IcebergTable,
    written: &'a Written,
    settings: WriteSettings,
    folder: String,
    /// A manifest inherits row ids from its list, and so may differ from list to list.
    manifests: HashMap<(Arc<str>, Option<i64>), ManifestFile>,
    /// Position deletes name their data files, so they are written anew, once each.
    deletes: HashMap<(Arc<str>, Option<u64>), Arc<DataFile>>,
}

impl IcebergTable {
    /// The new metadata, with every snapshot, whose new files are in `written`. It writes only where the table now lies.
    pub async fn relocated(&self, written: &Written) -> Result<TableMetadata> {
        let moved = |location: &str| self.storage().resolve(location);
        let mut new = self.moved_metadata(&moved);
        let cause = match &self.stored.read_only {
            None => Some("it is where its metadata says"),
            Some(_) if new.location == self.metadata().location.trim_end_matches('/') => {
                Some("its own folder was not copied or moved")
            }
            Some(_) => (new.format_version < 2).then_some("it has format version 1; upgrade the original first"),
        };
        if let Some(cause) = cause {
            return Err(Error::invalid(format!("table {} cannot be relocated: {cause}", self.name())));
        }
        let folders = [Properties::of(&new).data_folder(), Properties::of(&new).metadata_folder()];
        self.rewrite_snapshots(&mut new, (&moved, &str::to_owned), folders, written).await?;
        new.last_updated_ms = new.last_updated_ms.max(chrono::Utc::now().timestamp_millis());
        Ok(new)
    }

    /// All but its snapshots.
    pub(super) fn moved_metadata(&self, moved: Move) -> TableMetadata {
        let mut new = self.metadata().clone();
        new.location = moved(&join(&new.location, "")).trim_end_matches('/').to_owned();
        for key in ["write.data.path", "write.folder-storage.path", "write.metadata.path"] {
            // A folder that did not come along is still the original's.
            let old = new.properties.remove(key).map(|folder| join(&folder, ""));
            new.properties.extend(old.filter(|old| moved(old) != *old).map(|old| (key.to_owned(), moved(&old))));
        }
        new.metadata_log.clear();
        for key in STATISTICS_LISTS {
            for file in new.extra.get_mut(key).and_then(Json::as_array_mut).into_iter().flatten() {
                file["statistics-path"] = file["statistics-path"].as_str().map(moved).into();
            }
        }
        new
    }

    /// Writes new files for the snapshots of `new`, into a folder for data and one for metadata. Gives the counts of
    /// manifests and of delete files.
    pub(super) async fn rewrite_snapshots(
        &self,
        new: &mut TableMetadata,
        (moved, placed): (Move<'_>, Move<'_>),
        [data_folder, folder]: [String; 2],
        written: &Written,
    ) -> Result<[usize; 2]> {
        let settings =
            WriteSettings { data_folder, ..Properties::of(new).write_settings(self.schema(), self.default_spec()?)? };
        let (manifests, deletes) = Default::default();
        let mut relocator = Relocator { moved, placed, table: self, written, settings, folder, manifests, deletes };
        for snapshot in &mut new.snapshots {
            *snapshot = Arc::new(relocator.snapshot(snapshot).await?);
        }
        Ok([relocator.manifests.len(), relocator.deletes.len()])
    }
}

impl Relocator<'_> {
    fn moved(&self, location: &str) -> Arc<str> {
        (self.moved)(location).into()
    }

    async fn snapshot(&mut self, old: &Snapshot) -> Result<Snapshot> {
        let mut manifests = Vec::new();
        for manifest in self.table.manifest_list(old).await?.iter() {
            let key = (Arc::clone(&manifest.path), manifest.first_row_id);
            let new = match self.manifests.get(&key) {
                Some(known) => known.clone(),
                None => self.manifest(manifest, old.snapshot_id).await?,
            };
            manifests.push(self.manifests.entry(key).or_insert(new).clone());
        }
        let list = join(&self.folder, &format!("snap-{}-{}.avro", old.snapshot_id, uuid::Uuid::new_v4()));
        self.written.put(&list, manifest_list::encode(&manifests, old, self.table.metadata().format_version)?).await?;
        Ok(Snapshot { manifest_list: Some((self.placed)(&list)), manifests: None, ..old.clone() })
    }

    async fn manifest(&mut self, old: &ManifestFile, snapshot_id: i64) -> Result<ManifestFile> {
        let entries = self
            .table
            .visit_manifests(vec![old.clone()], &Predicate::True, |_, _, manifest| Ok(manifest.entries.clone()));
        let (mut entries, spec): (Vec<ManifestEntry>, _) = (entries.try_concat().await?, self.table.spec(old.spec_id)?);
        for entry in &mut entries {
            let key = (Arc::clone(&entry.file.path), entry.file.content_offset);
            entry.file = match self.deletes.get(&key) {
                Some(known) => Arc::clone(known),
                None if entry.file.content == Content::PositionDeletes && entry.is_live() => {
                    let new = Arc::new(self.position_deletes(&entry.file, spec).await?);
                    Arc::clone(self.deletes.entry(key).or_insert(new))
                }
                None => Arc::new(self.renamed(&entry.file)),
            };
        }
        let path = join(&self.folder, &format!("{}-m0.avro", uuid::Uuid::new_v4()));
        let snapshot = (old.added_snapshot_id.unwrap_or(snapshot_id), old.sequence_number);
        let (content, new) = manifest::encode(&(self.placed)(&path), &entries, spec, self.table.metadata(), snapshot)?;
        self.written.put(&path, content).await?;
        Ok(ManifestFile { first_row_id: old.first_row_id, ..new })
    }

    fn renamed(&self, old: &DataFile) -> DataFile {
        let referenced_data_file = old.referenced_data_file.as_deref().map(|path| self.moved(path));
        DataFile { path: self.moved(&old.path), referenced_data_file, ..old.clone() }
    }

    async fn position_deletes(&self, old: &DataFile, spec: &Arc<PartitionSpec>) -> Result<DataFile> {
        let (storage, delete, renamed) =
            (self.table.storage(), delete_index::describe(self.table, old)?, self.renamed(old));
        if let (DeleteKind::Vector(range), Some(target)) = (&delete.kind, &renamed.referenced_data_file) {
            let positions = deletes::load_vector(storage, &delete, range).await?;
            let (content, range) = puffin::encode_vector(target, &positions)?;
            let path = join(&self.settings.data_folder, &format!("{}-deletes.puffin", uuid::Uuid::new_v4()));
            let size = content.len() as u64;
            self.written.put(&path, content).await?;
            return Ok(DataFile {
                path: (self.placed)(&path).into(),
                size,
                content_offset: Some(range.start),
                content_size: Some(range.end - range.start),
                ..renamed
            });
        }
        let (by_path, _) = deletes::load_position_file(storage, &delete).await?;
        let moved: Vec<_> = by_path.iter().map(|(path, positions)| (self.moved(path), positions)).collect();
        let mut sorted: Vec<_> = moved.iter().map(|(path, positions)| (&**path, *positions)).collect();
        sorted.sort_by_key(|(path, _)| *path);
        let file = deletes::write_position_file(&sorted, (spec, &old.partition), &self.settings, self.written).await?;
        Ok(DataFile {
            path: (self.placed)(&file.path).into(),
            content: Content::PositionDeletes,
            referenced_data_file: renamed.referenced_data_file,
            ..DataFile::new(&file)
        })
    }
}
