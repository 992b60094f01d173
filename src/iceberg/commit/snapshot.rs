//! Builds the manifests and the manifest list of a new snapshot.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::TryStreamExt;

use super::removal::Removal;
use super::summary::Summary;
use crate::error::{Error, Result};
use crate::iceberg::IcebergTable;
use crate::iceberg::manifests::Manifest;
use crate::iceberg::planning::FileFilter;
use crate::iceberg::spec::manifest::{self, Content, DataFile, FileFormat, ManifestEntry, Status};
use crate::iceberg::spec::manifest_list::{self, ManifestFile};
use crate::iceberg::spec::metadata::Snapshot;
use crate::storage::location;
use crate::table::{Change, NewDeletes, Predicate, Primitive, Table};

/// Keeps a manifest near the usual target size, so that planning can share the work among cores.
pub(super) const MAX_MANIFEST_ENTRIES: usize = 20_000;

pub(super) struct Producer<'a> {
    head: &'a IcebergTable,
    snapshot_id: i64,
    sequence_number: i64,
    /// Makes this attempt's file names unique.
    attempt: uuid::Uuid,
    folder: String,
    new_manifests: Vec<ManifestFile>,
    unwritten: Vec<(String, Vec<u8>)>,
    summary: Summary,
}

/// A snapshot, and the location and content of each file that it needs.
pub(super) type Built = (Snapshot, Vec<(String, Vec<u8>)>);

/// Takes each added file with its spec id.
pub(super) async fn build(head: &IcebergTable, added: Vec<(i32, DataFile)>, removal: Removal) -> Result<Built> {
    let (mut producer, rewritten_as_of) = (Producer::new(head), removal.rewritten_as_of);
    let id_ends =
        added.iter().filter_map(|(_, file)| Some(file.first_row_id?.saturating_add_unsigned(file.record_count)));
    let id_end = id_ends.max().unwrap_or(0);
    producer.add(added, rewritten_as_of)?;
    let kept = producer.remove(removal).await?;
    let kept = producer.merge(kept).await?;
    let (mut snapshot, files) = producer.finish(kept, rewritten_as_of.is_some())?;
    // The table's next row id must lie above those that files brought along.
    snapshot.added_rows = snapshot.added_rows.zip(snapshot.first_row_id).map(|(rows, first)| rows.max(id_end - first));
    Ok((snapshot, files))
}

/// Gives a range of row ids to each data manifest that has none, and returns how many were taken.
/// Existing files count too: after an upgrade they have no ids yet.
fn assign_row_ids(manifests: &mut [ManifestFile], first: i64) -> i64 {
    let mut next = first;
    for manifest in manifests.iter_mut().filter(|manifest| !manifest.holds_deletes && manifest.first_row_id.is_none()) {
        manifest.first_row_id = Some(next);
        next = next.saturating_add_unsigned(manifest.live_rows().unwrap_or(0));
    }
    next - first
}

impl<'a> Producer<'a> {
    pub fn new(head: &'a IcebergTable) -> Self {
        Self {
            head,
            snapshot_id: head.context.snapshot_id.unwrap_or_else(|| rand::random_range(1..i64::MAX)),
            sequence_number: head.metadata().last_sequence_number.saturating_add(1),
            attempt: uuid::Uuid::new_v4(),
            folder: head.properties().metadata_folder(),
            new_manifests: Vec::new(),
            unwritten: Vec::new(),
            summary: Summary::default(),
        }
    }

    pub fn finish(self, kept: Vec<ManifestFile>, only_moves_rows: bool) -> Result<Built> {
        let Self {
            head,
            snapshot_id,
            sequence_number,
            attempt,
            folder,
            new_manifests: mut manifests,
            mut unwritten,
            summary,
        } = self;
        manifests.extend(kept);
        let (metadata, mut properties) = (head.metadata(), head.context.summary.clone());
        // Only a snapshot that is staged gets it.
        properties.remove(crate::table::WAP_ID);
        properties.extend(summary.finish(head.snapshot().map(Arc::as_ref), &manifests, only_moves_rows));
        let first_row_id = head.has_row_lineage().then(|| metadata.next_row_id.unwrap_or(0));
        let list = location::join(&folder, &format!("snap-{snapshot_id}-{attempt}.avro"));
        let snapshot = Snapshot {
            snapshot_id,
            sequence_number: Some(sequence_number),
            parent_snapshot_id: head.snapshot_id(),
            timestamp_ms: chrono::Utc::now().timestamp_millis().max(metadata.last_updated_ms),
            schema_id: Some(metadata.current_schema_id),
            first_row_id,
            added_rows: first_row_id.map(|first| assign_row_ids(&mut manifests, first)),
            summary: properties,
            manifest_list: Some(list.clone()),
            ..Snapshot::default()
        };
        unwritten.push((list, manifest_list::encode(&manifests, &snapshot, metadata.format_version)?));
        Ok((snapshot, unwritten))
    }

    pub fn write_manifests(&mut self, spec_id: i32, entries: &[ManifestEntry]) -> Result<()> {
        for entries in entries.chunks(MAX_MANIFEST_ENTRIES) {
            let path = location::join(&self.folder, &format!("{}-m{}.avro", self.attempt, self.unwritten.len()));
            let snapshot = (self.snapshot_id, self.sequence_number);
            let (content, manifest) =
                manifest::encode(&path, entries, self.head.spec(spec_id)?, self.head.metadata(), snapshot)?;
            self.unwritten.push((path, content));
            self.new_manifests.push(manifest);
        }
        Ok(())
    }

    fn add(&mut self, added: Vec<(i32, DataFile)>, rewritten_as_of: Option<i64>) -> Result<()> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (spec_id, file) in added {
            self.summary.add(spec_id, &file);
            groups.entry((file.content != Content::Data, spec_id)).or_default().push(ManifestEntry {
                status: Status::Added,
                snapshot_id: Some(self.snapshot_id),
                sequence_number: rewritten_as_of
                    .filter(|_| file.content == Content::Data)
                    .unwrap_or(self.sequence_number),
                file_sequence_number: Some(self.sequence_number),
                file: Arc::new(file),
            });
        }
        for ((_, spec_id), mut entries) in groups {
            entries.sort_by(|a, b| a.file.partition.cmp(&b.file.partition));
            self.write_manifests(spec_id, &entries)?;
        }
        Ok(())
    }

    /// Rewrites the manifests that hold a file to remove, and returns the others.
    pub async fn remove(&mut self, removal: Removal) -> Result<Vec<ManifestFile>> {
        let scope = FileFilter::new(self.head, &removal.scope);
        let manifests = self.head.current_manifests().await?;
        let live = manifests.iter().filter(|manifest| manifest.live_files() != Some(0)).cloned();
        // A list from the days of v1 may lack the counts that later versions require.
        let lacks_counts = |manifest: &ManifestFile| manifest.files.iter().chain(&manifest.rows).any(Option::is_none);
        let (to_open, mut kept): (Vec<_>, Vec<_>) = live.partition(|manifest| {
            lacks_counts(manifest) || (!removal.is_empty() && scope.might_match_manifest(manifest))
        });
        let mut opened = std::pin::pin!(self.head.visit_manifests(
            to_open,
            &Predicate::True,
            |file, spec, manifest| Ok((file, Arc::clone(spec), manifest))
        ));
        let mut removed_data_files = 0;
        while let Some((mut file, spec, manifest)) = opened.try_next().await? {
            if !manifest.live_entries().any(|entry| removal.removes(&spec, &entry.file)) {
                manifest::count_entries(&mut file, &manifest.entries);
                kept.push(file);
                continue;
            }
            let mut entries = existing_entries(&manifest);
            for entry in entries.iter_mut().filter(|entry| removal.removes(&spec, &entry.file)) {
                (entry.status, entry.snapshot_id) = (Status::Deleted, Some(self.snapshot_id));
                removed_data_files += usize::from(entry.file.content == Content::Data);
                self.summary.remove(spec.spec_id, &entry.file);
            }
            self.write_manifests(spec.spec_id, &entries)?;
        }
        if removed_data_files < removal.data_files.len() {
            return Err(Error::conflict(format!(
                "a file that the statement removes is no longer in table {}",
                self.head.name()
            )));
        }
        Ok(kept)
    }

    /// Merges manifests of about the same number of files once there are enough of them. Each file
    /// is thus copied a logarithmic number of times, and the list stays short.
    async fn merge(&mut self, manifests: Vec<ManifestFile>) -> Result<Vec<ManifestFile>> {
        let policy = self.head.properties().merge_policy()?;
        let Some(min_count) = policy.min_count else { return Ok(manifests) };
        let tier = |manifest: &ManifestFile| {
            let files = manifest.live_files().filter(|files| (1..MAX_MANIFEST_ENTRIES as u64 / 2).contains(files))?;
            let is_writable = self
                .head
                .spec(manifest.spec_id)
                .ok()?
                .fields
                .iter()
                .all(|field| field.result_type() != Primitive::Unknown);
            (is_writable && manifest.length < policy.target_bytes / 2)
                .then(|| (manifest.holds_deletes, manifest.spec_id, files.ilog(min_count as u64)))
        };
        let mut tiers = BTreeMap::<_, Vec<_>>::new();
        manifests.iter().for_each(|manifest| tiers.entry(tier(manifest)).or_default().push(manifest.clone()));
        tiers.retain(|tier, members| tier.is_some() && members.len() >= min_count);
        let kept = manifests.into_iter().filter(|manifest| !tiers.contains_key(&tier(manifest))).collect();
        for (tier, members) in tiers {
            let entries: Vec<_> = self
                .head
                .visit_manifests(members, &Predicate::True, |_, _, manifest| Ok(existing_entries(&manifest)))
                .try_concat()
                .await?;
            if let Some((_, spec_id, _)) = tier {
                self.write_manifests(spec_id, &entries)?;
            }
        }
        Ok(kept)
    }
}

/// The live entries, which keep their snapshot id, sequence numbers and first row id.
pub(super) fn existing_entries(manifest: &Manifest) -> Vec<ManifestEntry> {
    manifest.live_entries().map(|entry| ManifestEntry { status: Status::Existing, ..entry.clone() }).collect()
}

pub(super) fn added_by(change: &Change) -> Vec<(i32, DataFile)> {
    let first_row_id = |path| change.first_row_ids.get(path).copied();
    let data = change
        .added_files
        .iter()
        .map(|file| (file.spec_id, DataFile { first_row_id: first_row_id(&file.path), ..DataFile::new(file) }));
    data.chain(change.added_deletes.iter().map(|deletes| (deletes.file.spec_id, delete_file(deletes)))).collect()
}

fn delete_file(NewDeletes { data_file, file, vector }: &NewDeletes) -> DataFile {
    DataFile {
        content: Content::PositionDeletes,
        format: if vector.is_some() { FileFormat::Puffin } else { FileFormat::Parquet },
        referenced_data_file: Some(Arc::clone(data_file)),
        content_offset: vector.as_ref().map(|range| range.start),
        content_size: vector.as_ref().map(|range| range.end - range.start),
        ..DataFile::new(file)
    }
}
