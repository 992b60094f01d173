//! One version of a Delta table.

use std::sync::Arc;

use async_trait::async_trait;

use super::columns::Mapping;
use super::commit::Staged;
use super::protocol::{APPEND_ONLY, DELETION_VECTORS};
use super::snapshot::Snapshot;
use super::{clustering, erasure, kernel, log, managed, vectors};
use crate::error::{Context, Error, Result};
use crate::storage::{Storage, Written};
use crate::table::{
    Change, Check, ColumnMatching, CommitContext, Committed, Definitions, Details, Field, FileChanges, Format,
    MIRROR_SOURCE,
};
use crate::table::{NewDeletes, PartitionSpec, Positions, Predicate, RowCommand, ScanFile, ScanPlan, Schema};
use crate::table::{Table, TableFolder, TableProperties, UTC, Upkeep, WriteMode, WriteSettings};

#[derive(Debug, Clone)]
pub(crate) struct DeltaTable {
    pub(super) name: String,
    pub(super) folder: TableFolder,
    pub(super) snapshot: Arc<Snapshot>,
    /// A definition that `snapshot` already shows, and that goes out with the first commit.
    pub(super) staged: Option<Arc<Staged>>,
    /// Whether a statement asked for this version, and not for the newest.
    pub(super) is_pinned: bool,
    pub(super) context: CommitContext,
    pub(super) checks: Vec<Check>,
    /// Whether what is staged says, through the table's catalog, whether its files are its own.
    pub(super) claims_files: bool,
    /// The session's.
    pub(super) zone: Arc<str>,
}

impl DeltaTable {
    pub async fn open(name: String, mut folder: TableFolder) -> Result<Self> {
        folder.storage = folder.storage.metered();
        if folder.ratifier.is_some() {
            folder.storage = folder.storage.with_stand_ins();
        }
        let snapshot = newest(&folder).await.context(|| format!("table {name}"))?;
        Ok(Self::new(name, folder, snapshot))
    }

    pub(super) fn new(name: String, folder: TableFolder, snapshot: Arc<Snapshot>) -> Self {
        Self {
            name,
            folder,
            snapshot,
            staged: None,
            is_pinned: false,
            context: CommitContext::default(),
            checks: Vec::new(),
            claims_files: false,
            zone: UTC.into(),
        }
    }

    pub(super) fn with_snapshot(&self, snapshot: Arc<Snapshot>) -> Self {
        Self { snapshot, staged: None, ..self.clone() }
    }

    pub(super) fn in_context(self, context: CommitContext) -> Self {
        Self { context, ..self }
    }

    pub fn schema_json(&self) -> Result<super::Json> {
        serde_json::from_str(&self.snapshot.metadata.schema_string).map_err(Error::invalid)
    }

    pub fn root(&self) -> &str {
        &self.folder.root
    }

    /// The newest version of this same table.
    pub async fn reload(&self) -> Result<Self> {
        let dropped = || Error::not_found(format!("table {} has been dropped or renamed", self.name));
        if let Some(entry) = &self.folder.entry
            && entry.root().await?.as_deref() != Some(self.root())
        {
            return Err(dropped());
        }
        match newest(&self.folder).await.context(|| format!("table {}", self.name))? {
            now if now.metadata.id == self.snapshot.metadata.id => Ok(self.with_snapshot(now.in_zone(&self.zone)?)),
            _ => Err(dropped()),
        }
    }

    pub async fn at_version(&self, version: i64) -> Result<Self> {
        let missing =
            |cause: String| Error::not_found(format!("table {} has no version {version}: {cause}", self.name));
        let snapshot = match self.snapshot.version {
            newest if !(0..=newest).contains(&version) => return Err(missing(format!("its newest is {newest}"))),
            newest if version == newest && self.context.transaction.is_none() => Arc::clone(&self.snapshot),
            _ => match Snapshot::load(self.storage(), self.root(), Some(version)).await {
                Err(_)
                    if log::read(self.storage(), self.root(), 0)
                        .await?
                        .is_none_or(|first| erasure::is_erased(&first)) =>
                {
                    return Err(missing("its log no longer goes back that far".to_owned()));
                }
                loaded => Arc::new(loaded.context(|| format!("table {}", self.name))?).in_zone(&self.zone)?,
            },
        };
        Ok(Self { is_pinned: true, ..self.with_snapshot(snapshot) })
    }

    pub(super) fn check_may_remove_rows(&self) -> Result<()> {
        match self.snapshot.is_on("appendOnly", APPEND_ONLY) {
            true => Err(Error::invalid(format!("table {} is append-only, by {APPEND_ONLY}", self.name))),
            false => Ok(()),
        }
    }
}

async fn newest(folder: &TableFolder) -> Result<Arc<Snapshot>> {
    let TableFolder { root, storage, ratifier, .. } = folder;
    if let Some(ratifier) = ratifier {
        return managed::newest(folder, &**ratifier).await;
    }
    match Snapshot::newest(storage, root, None).await {
        Ok(snapshot) if snapshot.protocol.has(managed::FEATURE) => Err(super::protocol::needs_its_catalog()),
        Err(_) if !log::exists(storage, root).await? => {
            Err(Error::not_found(format!("no Delta table at {root}: expected a folder with {}/ in it", log::FOLDER)))
        }
        other => other,
    }
}

#[async_trait]
impl Table for DeltaTable {
    fn format(&self) -> &'static dyn Format {
        &super::Delta
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn schema(&self) -> &Schema {
        &self.snapshot.columns.schema
    }

    fn specs(&self) -> &[Arc<PartitionSpec>] {
        &self.snapshot.columns.specs
    }

    fn column_matching(&self) -> ColumnMatching<'_> {
        match self.snapshot.columns.mapping {
            Mapping::Id => ColumnMatching::IdOrName(&self.snapshot.columns.names),
            Mapping::None | Mapping::Name => ColumnMatching::Name(&self.snapshot.columns.names),
        }
    }

    fn storage(&self) -> &Storage {
        &self.folder.storage
    }

    fn properties(&self) -> TableProperties<'_> {
        self.snapshot.properties()
    }

    fn snapshot_id(&self) -> Option<i64> {
        Some(self.snapshot.version).filter(|version| *version >= 0)
    }

    fn has_row_lineage(&self) -> bool {
        self.snapshot.tracks_rows()
    }

    fn details(&self) -> Details {
        let Snapshot { metadata, protocol, .. } = &*self.snapshot;
        Details {
            id: Some(metadata.id.clone()),
            location: self.root().to_owned(),
            comment: metadata.description.clone(),
            created_ms: metadata.created_time,
            versions: [protocol.min_reader_version, protocol.min_writer_version],
            features: protocol.features().into_iter().map(str::to_owned).collect(),
            spec: Arc::clone(self.snapshot.columns.spec()),
            clustering: clustering::field_ids(&self.snapshot),
            earlier_types: self.snapshot.columns.widenings(),
            has_changed_names: false,
            stored_names: Arc::clone(&self.snapshot.columns.stored),
        }
    }

    async fn refresh(&self) -> Result<Arc<dyn Table>> {
        Ok(Arc::new(if self.is_pinned { self.clone() } else { self.reload().await? }))
    }

    async fn plan(&self, filter: &Predicate) -> Result<ScanPlan> {
        let (all, partitions) = (&self.snapshot.files, self.snapshot.columns.spec().project(filter));
        let matches = |file: &&Arc<ScanFile>| {
            crate::table::partition_matches(&partitions, &file.partition)
                && filter.might_match(|column| file.column_stats(column))
        };
        let files = all.iter().map(|file| &file.scan).filter(matches).cloned().collect();
        Ok(ScanPlan { files, total_files: all.len(), ..ScanPlan::default() })
    }

    async fn changes(&self, from: Option<i64>, to: Option<i64>, net: bool) -> Result<Vec<FileChanges>> {
        self.file_changes(from, to, net).await
    }

    async fn deleted_positions(&self, file: &ScanFile) -> Result<Arc<Positions>> {
        vectors::load(self.storage(), file).await
    }

    fn check_writable(&self) -> Result<()> {
        let source = self.properties().get(MIRROR_SOURCE).filter(|_| !self.context.is_mirroring);
        let reasons = [
            self.folder.read_only.clone(),
            self.is_pinned.then(|| "an earlier version cannot change".to_owned()),
            source.map(|source| format!("it is a mirror of {source}")),
            self.snapshot.protocol.obstacle(),
            self.catalog_obstacle(),
        ];
        let refusal = |reason| Err(Error::unsupported(format!("table {} is read-only: {reason}", self.name)));
        kernel::check_built().and(reasons.into_iter().flatten().next().map_or(Ok(()), refusal))
    }

    fn write_settings(&self) -> Result<WriteSettings> {
        self.check_writable()?;
        let refuse = || format!("cannot write to table {}", self.name);
        self.schema().fields.iter().try_for_each(Field::check_supported).context(refuse)?;
        self.snapshot
            .columns
            .obstacle
            .as_ref()
            .map_or(Ok(()), |obstacle| Err(Error::unsupported(obstacle)))
            .context(refuse)?;
        if !self.checks.iter().map(|check| &check.constraint).eq(self.constraints()) {
            return Err(Error::conflict(format!("{}: its constraints have changed since it was opened", refuse())));
        }
        self.layout_settings().context(refuse)
    }

    fn write_mode(&self, command: RowCommand) -> Result<WriteMode> {
        // A MERGE may only insert, and is judged at its commit.
        if command != RowCommand::Merge {
            self.check_may_remove_rows()?;
        }
        let has_vectors = self.snapshot.is_on("deletionVectors", DELETION_VECTORS);
        Ok(if has_vectors { WriteMode::MergeOnRead } else { WriteMode::CopyOnWrite })
    }

    async fn write_deletes(
        &self,
        deletes: Vec<(Arc<ScanFile>, Positions)>,
        written: &Written,
    ) -> Result<Vec<NewDeletes>> {
        match self.snapshot.is_on("deletionVectors", DELETION_VECTORS) {
            true => vectors::write(&deletes, self.root(), written).await,
            false => Err(Error::unsupported(format!("table {} does not have {DELETION_VECTORS} on", self.name))),
        }
    }

    async fn commit(&self, change: &Change) -> Result<Committed> {
        self.commit_edit(|head| self.edit_for(head, change)).await
    }
}
