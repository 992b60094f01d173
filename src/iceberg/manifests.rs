//! Loads manifest lists and manifests, through the session's cache.

use std::collections::HashMap;
use std::sync::Arc;

use futures::FutureExt;
use futures::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;

use super::IcebergTable;
use super::spec::manifest::{self, ManifestEntry};
use super::spec::manifest_list::{self, ManifestFile};
use super::spec::metadata::Snapshot;
use crate::error::{Context, Error, Result, task_failed};
use crate::storage::Storage;
use crate::table::{Column, ColumnStats, FileStats, PartitionSpec, Predicate, Table};
use datafusion::common::runtime::SpawnedTask;

const MAX_CONCURRENT_LOADS: usize = 16;
/// A smaller manifest decodes in less time than another thread takes to wake.
const MIN_BYTES_FOR_A_TASK: u64 = 8 << 10;

#[derive(Debug, Default)]
pub(super) struct Manifest {
    pub entries: Vec<ManifestEntry>,
}

/// Columns' statistics over all the live files of a manifest, worked out as filters ask for them.
/// The manifest list summarises only partition values; this rules a manifest out by any column.
#[derive(Default)]
struct Summaries(Mutex<HashMap<Column, ColumnStats>>);

impl Manifest {
    /// Gives an empty manifest if no file's statistics can match `filter`.
    async fn load(
        storage: &Storage,
        file: &ManifestFile,
        spec: &PartitionSpec,
        filter: &Predicate,
    ) -> Result<Arc<Self>> {
        // Entries inherit from the list, so the same file can decode in two ways.
        let inherited =
            format!("{} {} {:?} {:?}", file.spec_id, file.sequence_number, file.added_snapshot_id, file.first_row_id);
        if *filter == Predicate::True || file.live_files().is_none() {
            return storage.cached(&file.path, inherited, Self::read(storage, file, spec)).await;
        }
        let summaries = storage.cached(&file.path, "", async { Ok((Summaries::default(), 1024)) }).await?;
        if !filter.might_match(|column| summaries.0.lock().get(column).cloned().unwrap_or_default()) {
            return Ok(Arc::default());
        }
        let might_match = |manifest: &Self| {
            filter.might_match(|column| {
                summaries.0.lock().entry(column.clone()).or_insert_with(|| manifest.summary(column)).clone()
            })
        };
        if let Some(manifest) = storage.cache_slot::<Self>(&file.path, &inherited).get() {
            return Ok(if might_match(&manifest) { manifest } else { Arc::default() });
        }
        // Of a manifest that is ruled out only the summary stays, so a point query on a huge table
        // neither fills the cache nor waits for fresh memory.
        match Self::read(storage, file, spec).await? {
            (manifest, bytes) if might_match(&manifest) => {
                storage.cached(&file.path, inherited, async { Ok((manifest, bytes)) }).await
            }
            _ => Ok(Arc::default()),
        }
    }

    async fn read(storage: &Storage, file: &ManifestFile, spec: &PartitionSpec) -> Result<(Self, usize)> {
        let content = storage.read(&file.path).await?;
        let stored_length = content.len() as u64;
        let (entries, bytes) =
            manifest::decode(content, file, spec).context(|| format!("cannot read {}", file.path))?;
        let manifest = Self { entries };
        // A file cut at the end of an Avro block decodes without complaint.
        if stored_length < file.length && file.live_files() != Some(manifest.live_entries().count() as u64) {
            return Err(Error::invalid(format!(
                "{} is truncated: it has {stored_length} of {} bytes",
                file.path, file.length
            )));
        }
        Ok((manifest, bytes))
    }

    pub fn live_entries(&self) -> impl Iterator<Item = &ManifestEntry> {
        self.entries.iter().filter(|entry| entry.is_live())
    }

    fn summary(&self, column: &Column) -> ColumnStats {
        self.live_entries().map(|entry| entry.file.column(column)).reduce(ColumnStats::union).unwrap_or_default()
    }
}

impl IcebergTable {
    pub(super) async fn manifest_list(&self, snapshot: &Snapshot) -> Result<Arc<Vec<ManifestFile>>> {
        let storage = self.storage();
        let Some(location) = &snapshot.manifest_list else {
            let paths = snapshot
                .manifests
                .as_ref()
                .ok_or_else(|| Error::invalid(format!("snapshot {} has no manifest list", snapshot.snapshot_id)))?;
            let mut files = Vec::new();
            for path in paths {
                let content = storage.read(path).await?;
                let length = content.len() as u64;
                let spec_id = manifest::spec_id_in_header(content).context(|| format!("cannot read {path}"))?;
                files.push(ManifestFile {
                    path: path.as_str().into(),
                    length,
                    spec_id,
                    added_snapshot_id: Some(snapshot.snapshot_id),
                    ..ManifestFile::default()
                });
            }
            return Ok(Arc::new(files));
        };
        let load = async {
            let files =
                manifest_list::decode(storage.read(location).await?).context(|| format!("cannot read {location}"))?;
            // Nothing records a list's length, and one that was cut after its header decodes as empty.
            if files.is_empty() && snapshot.summary.iter().any(|(key, count)| key.starts_with("added-") && count != "0")
            {
                return Err(Error::invalid(format!(
                    "{location} is truncated: it lists no manifests, but its snapshot added files"
                )));
            }
            let bytes = files.iter().map(|file| size_of::<ManifestFile>() + 2 * file.path.len()).sum();
            Ok((files, bytes))
        };
        storage.cached(location, "", load).await
    }

    pub(super) async fn current_manifests(&self) -> Result<Arc<Vec<ManifestFile>>> {
        match self.snapshot() {
            Some(snapshot) => self.manifest_list(snapshot).await,
            None => Ok(Arc::default()),
        }
    }

    /// Loads manifests on all cores and applies `visit` to each there. Results come in order. A data
    /// manifest in which no file can match `filter` may be passed as empty.
    pub(super) fn visit_manifests<T, F>(
        &self,
        files: Vec<ManifestFile>,
        filter: &Predicate,
        visit: F,
    ) -> BoxStream<'static, Result<T>>
    where
        T: Send + 'static,
        F: Fn(ManifestFile, &Arc<PartitionSpec>, Arc<Manifest>) -> Result<T> + Send + Sync + 'static,
    {
        let is_remote = files.first().is_some_and(|file| self.storage().is_remote(&file.path));
        let at_once = if is_remote { MAX_CONCURRENT_LOADS * 4 } else { MAX_CONCURRENT_LOADS };
        let shared = Arc::new((self.storage().clone(), filter.clone(), visit));
        let files: Vec<_> = files.into_iter().map(|file| (self.spec(file.spec_id).cloned(), file)).collect();
        let start = move |(spec, file): (Result<Arc<PartitionSpec>>, ManifestFile)| {
            let (shared, is_small) = (Arc::clone(&shared), file.length < MIN_BYTES_FOR_A_TASK);
            let work = async move {
                let ((storage, filter, visit), spec) = (&*shared, spec?);
                let manifest = Manifest::load(storage, &file, &spec, filter).await?;
                visit(file, &spec, manifest)
            }
            .boxed();
            if is_small { work } else { SpawnedTask::spawn(work).map(|joined| joined.map_err(task_failed)?).boxed() }
        };
        stream::iter(files).map(start).buffered(at_once).boxed()
    }
}
