//! The state of a table at one version, and how it moves on.

use std::collections::HashSet;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::actions::{Action, FileAction, Metadata, location_of};
use super::columns::Columns;
use super::protocol::{Protocol, ROW_TRACKING};
use super::stats::{self, Stats};
use super::{Json, kernel, log, partition};
use crate::error::{Context, Error, Result};
use crate::scan::row_count;
use crate::storage::{MAX_CONCURRENT_REQUESTS, Storage};
use crate::table::{PartitionField, Primitive, ScanFile, TableProperties, UTC};

pub(super) const ROW_TRACKING_DOMAIN: &str = "delta.rowTracking";
pub(super) const CLUSTERING_DOMAIN: &str = "delta.clustering";
/// What that domain holds after `CLUSTER BY NONE`.
pub(super) const NOT_CLUSTERED: &str = r#"{"clusteringColumns":[],"domainName":"delta.clustering"}"#;
/// Further behind, a checkpoint is the shorter way.
const MAX_COMMITS_TO_CATCH_UP: usize = 20;

#[derive(Debug, Clone)]
pub(super) struct LiveFile {
    pub add: Arc<FileAction>,
    pub scan: Arc<ScanFile>,
}

#[derive(Debug, Clone)]
pub(super) struct Snapshot {
    /// -1 before the first commit.
    pub version: i64,
    pub protocol: Arc<Protocol>,
    pub metadata: Arc<Metadata>,
    pub columns: Arc<Columns>,
    pub files: Vec<LiveFile>,
    /// The highest row id that has been given.
    pub high_water_mark: i64,
    /// The configuration of the clustering domain, which names columns.
    pub clustering: Option<String>,
    /// The zone of partition values that are timestamps without an offset.
    pub zone: Arc<str>,
}

/// What replaying the log gives.
#[derive(Default)]
pub(super) struct State {
    pub version: i64,
    /// The protocol and the metadata in one action, and then the domains.
    pub definition: Vec<Action>,
    pub files: Vec<Arc<FileAction>>,
}

/// The newest snapshot that the engine has seen, and the mark of its commit file, which changes if
/// the table is made anew.
struct Newest {
    snapshot: Arc<Snapshot>,
    mark: String,
}

impl Snapshot {
    pub fn empty(protocol: Protocol, metadata: Metadata) -> Result<Self> {
        let columns = Arc::new(Columns::of(&metadata, &protocol)?);
        Ok(Self {
            version: -1,
            protocol: protocol.into(),
            metadata: metadata.into(),
            columns,
            files: Vec::new(),
            high_water_mark: -1,
            clustering: None,
            zone: UTC.into(),
        })
    }

    /// This version under another definition, with no files.
    pub fn redefined(&self, protocol: Protocol, metadata: Metadata) -> Result<Self> {
        Ok(Self {
            version: self.version,
            high_water_mark: self.high_water_mark,
            clustering: self.clustering.clone(),
            zone: Arc::clone(&self.zone),
            ..Self::empty(protocol, metadata)?
        })
    }

    /// As a session in `zone` reads it. Spark writes a timestamp partition as a clock time, and reads it in the
    /// session's zone.
    pub fn in_zone(self: Arc<Self>, zone: &Arc<str>) -> Result<Arc<Self>> {
        let is_instant = |field: &PartitionField| matches!(field.source_type, Primitive::Timestamp { zoned: true, .. });
        if self.zone == *zone || !self.columns.spec().fields.iter().any(is_instant) {
            return Ok(self);
        }
        let mut snapshot = Self { zone: Arc::clone(zone), ..Arc::unwrap_or_clone(self) };
        for file in &mut snapshot.files {
            let partition = partition::decode(file.add.partition_values.as_ref(), &snapshot.columns, zone)?;
            Arc::make_mut(&mut file.scan).partition = partition;
        }
        Ok(Arc::new(snapshot))
    }

    pub fn properties(&self) -> TableProperties<'_> {
        TableProperties(&self.metadata.configuration)
    }

    pub fn is_on(&self, feature: &str, property: &str) -> bool {
        self.properties().flag(property, false).unwrap_or(false) && self.protocol.has(feature)
    }

    /// An estimate. Paths and statistics are held both as the log has them and decoded.
    fn memory_size(&self) -> usize {
        let size = |file: &LiveFile| 512 + 2 * (file.add.path.len() + file.add.stats.as_ref().map_or(0, String::len));
        self.files.iter().map(size).sum::<usize>() + 4 * self.metadata.schema_string.len()
    }

    pub fn tracks_rows(&self) -> bool {
        self.is_on("rowTracking", ROW_TRACKING)
    }

    pub async fn load(storage: &Storage, root: &str, version: Option<i64>) -> Result<Self> {
        let State { version, definition: actions, files } = kernel::state(storage, root, version).await?;
        let definition = actions.first().and_then(|first| first.protocol.clone().zip(first.meta_data.clone()));
        let (protocol, metadata) = definition.ok_or_else(|| Error::invalid("its log has no metadata"))?;
        if metadata.format["provider"] != "parquet" {
            return Err(Error::unsupported(format!(
                "its files are {}, and only Parquet is supported",
                metadata.format["provider"]
            )));
        }
        let mut snapshot =
            Self { version, ..Self::empty(protocol, metadata)?.with_files(&actions, storage, root).await? };
        snapshot.files = snapshot.bind_all(files, storage, root).await?;
        Ok(snapshot)
    }

    /// Reads only the commits since the engine last looked, if it can. `ratified` is the newest version by the word of
    /// the table's catalog, if that has a say.
    pub async fn newest(storage: &Storage, root: &str, ratified: Option<i64>) -> Result<Arc<Self>> {
        let slot = storage.cache_slot::<Newest>(root, "");
        let mark = async |version| storage.io().version(&log::commit_location(root, version)).await;
        let mut caught_up = None;
        let read = async |version: i64| match ratified {
            Some(last) if version > last => Ok(None),
            _ => log::read(storage, root, version).await,
        };
        let is_right = |snapshot: &Arc<Self>| ratified.is_none_or(|last| last == snapshot.version);
        if let Some(newest) = slot.get() {
            let known = Arc::clone(&newest.snapshot);
            let (now, mut next) = futures::try_join!(mark(known.version), read(known.version + 1))?;
            let mut snapshot = Some(Arc::clone(&known)).filter(|_| now.as_ref() == Some(&newest.mark));
            if next.is_none() && snapshot.as_ref().is_some_and(is_right) {
                return Ok(known);
            }
            for _ in 0..MAX_COMMITS_TO_CATCH_UP {
                // The kernel checks a new definition.
                let Some(actions) = next.take().filter(|actions| !redefines(actions)) else { break };
                let Some(last) = snapshot.take() else { break };
                snapshot = Some(Arc::new(last.after(&actions, storage, root).await?));
                next = read(last.version + 2).await?;
                if next.is_none() {
                    caught_up = snapshot.take();
                }
            }
        }
        let snapshot = match caught_up.filter(is_right) {
            Some(snapshot) => snapshot,
            None => Arc::new(Self::load(storage, root, ratified).await?),
        };
        if let Some(mark) = mark(snapshot.version).await? {
            slot.put(Newest { snapshot: Arc::clone(&snapshot), mark }, snapshot.memory_size());
        }
        Ok(snapshot)
    }

    /// The next version, under this one's definition.
    pub async fn after(&self, actions: &[Action], storage: &Storage, root: &str) -> Result<Self> {
        Ok(Self { version: self.version + 1, ..self.clone().with_files(actions, storage, root).await? })
    }

    pub async fn with_files(mut self, actions: &[Action], storage: &Storage, root: &str) -> Result<Self> {
        let adds = || actions.iter().filter_map(|action| action.add.as_ref());
        let place = |file: &FileAction| location_of(&file.path, root);
        if !self.files.is_empty() {
            let removes = actions.iter().filter_map(|action| action.remove.as_ref());
            let removed: Vec<_> =
                removes.map(|file| Ok((place(file)?, &file.deletion_vector))).collect::<Result<_>>()?;
            let removed: std::collections::HashMap<_, _> =
                removed.iter().map(|(path, vector)| (path.as_str(), *vector)).collect();
            let again: HashSet<_> = adds().map(place).collect::<Result<_>>()?;
            let id = |file: &Option<super::actions::Vector>| {
                file.as_ref().map(|one| (one.path_or_inline_dv.clone(), one.offset))
            };
            self.files.retain(|file| {
                !again.contains(&*file.scan.path)
                    && removed.get(&*file.scan.path).is_none_or(|vector| id(vector) != id(&file.add.deletion_vector))
            });
        }
        let added = self.bind_all(adds().cloned().map(Arc::new).collect(), storage, root).await?;
        self.files.extend(added);
        for domain in actions.iter().filter_map(|action| action.domain_metadata.as_ref()) {
            if domain.domain == ROW_TRACKING_DOMAIN {
                let configuration = serde_json::from_str::<Json>(&domain.configuration).unwrap_or_default();
                self.high_water_mark = configuration["rowIdHighWaterMark"].as_i64().unwrap_or(self.high_water_mark);
            } else if domain.domain == CLUSTERING_DOMAIN {
                self.clustering = (!domain.removed).then(|| domain.configuration.clone());
            }
        }
        Ok(self)
    }

    /// Only a file whose statistics lack its row count is opened.
    async fn bind_all(&self, adds: Vec<Arc<FileAction>>, storage: &Storage, root: &str) -> Result<Vec<LiveFile>> {
        let counts: Vec<_> = adds.iter().map(|add| stats::record_count(add)).collect();
        let uncounted = adds.iter().zip(&counts).filter(|(_, count)| count.is_none());
        let reads: Vec<_> = uncounted.map(|(add, _)| count_rows(add, storage, root)).collect();
        let read: Vec<_> = stream::iter(reads).buffered(MAX_CONCURRENT_REQUESTS).try_collect().await?;
        let mut read = read.into_iter();
        let bind =
            |(add, count): (_, Option<u64>)| self.bind_counted(add, count.or_else(|| read.next()).unwrap_or(0), root);
        adds.into_iter().zip(counts).map(bind).collect()
    }

    pub async fn bind(&self, add: &FileAction, storage: &Storage, root: &str) -> Result<LiveFile> {
        let record_count = match stats::record_count(add) {
            Some(count) => count,
            None => count_rows(add, storage, root).await?,
        };
        self.bind_counted(Arc::new(add.clone()), record_count, root)
    }

    fn bind_counted(&self, add: Arc<FileAction>, record_count: u64, root: &str) -> Result<LiveFile> {
        let (path, size): (Arc<str>, _) = (location_of(&add.path, root)?.into(), add.size.unwrap_or(0));
        let (columns, about) = (Arc::clone(&self.columns), || format!("file {path}"));
        let scan = ScanFile {
            size,
            record_count,
            spec: Arc::clone(columns.spec()),
            partition: partition::decode(add.partition_values.as_ref(), &columns, &self.zone).context(about)?,
            data_sequence_number: add.default_row_commit_version.unwrap_or(0),
            first_row_id: add.base_row_id.filter(|_| self.tracks_rows()),
            deletes: add
                .deletion_vector
                .iter()
                .map(|vector| vector.delete_file(root).map(Arc::new))
                .collect::<Result<_>>()
                .context(about)?,
            stats: Arc::new(Stats { add: Arc::clone(&add), columns, record_count, known: Mutex::default() }),
            path,
        };
        Ok(LiveFile { add, scan: Arc::new(scan) })
    }
}

async fn count_rows(add: &FileAction, storage: &Storage, root: &str) -> Result<u64> {
    Box::pin(row_count(storage, &location_of(&add.path, root)?.into(), add.size.unwrap_or(0))).await
}

pub(super) fn redefines(actions: &[Action]) -> bool {
    let clusters = |action: &Action| action.domain_metadata.as_ref().is_some_and(|one| one.domain == CLUSTERING_DOMAIN);
    actions.iter().any(|action| action.protocol.is_some() || action.meta_data.is_some() || clusters(action))
}

/// The files of `snapshot` that `other` does not have with the same vector.
pub(super) fn only_in<'a>(snapshot: &'a Snapshot, other: &Snapshot) -> Vec<&'a LiveFile> {
    let shared: HashSet<_> = other.files.iter().map(|file| (&file.scan.path, &file.scan.deletes)).collect();
    snapshot.files.iter().filter(|file| !shared.contains(&(&file.scan.path, &file.scan.deletes))).collect()
}
