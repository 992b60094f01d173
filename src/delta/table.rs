//! One version of a Delta table.

use std::sync::Arc;

use async_trait::async_trait;

use super::columns::Mapping;
use super::commit::{CommitContext, Registrar, Staged};
use super::protocol::{APPEND_ONLY, CHANGE_DATA_FEED, DELETION_VECTORS};
use super::snapshot::Snapshot;
use super::{kernel, log, vectors};
use crate::error::{Context, Error, Result};
use crate::storage::location::join;
use crate::storage::{Storage, Turn, Written};
use crate::table::{
    Change, Check, ColumnMatching, Commit, Committed, Constraint, Details, Field, FileChanges, MIRROR_SOURCE,
};
use crate::table::{
    MetricsMode, NewDeletes, PartitionSpec, Positions, Predicate, RowCommand, ScanFile, ScanPlan, Schema,
};
use crate::table::{Table, TableProperties, UTC, WriteMode, WriteSettings};

/// Where a catalog says that a table lies.
#[derive(Debug, Clone)]
pub(crate) struct Site {
    pub root: String,
    pub storage: Storage,
    /// Why it must not be written, if so.
    pub read_only: Option<String>,
}

#[derive(Debug, Clone)]
pub(crate) struct DeltaTable {
    pub(super) name: String,
    pub(super) site: Site,
    pub(super) snapshot: Arc<Snapshot>,
    /// A definition that `snapshot` already shows, and that goes out with the first commit.
    pub(super) staged: Option<Arc<Staged>>,
    /// Whether a statement asked for this version, and not for the newest.
    pub(super) is_pinned: bool,
    pub(super) context: CommitContext,
    pub(super) checks: Vec<Check>,
    /// Its name in a catalog. Dropping that leaves the folder, which would go on taking commits that nobody sees.
    pub(super) entry: Option<Arc<dyn Registrar>>,
    /// The session's.
    pub(super) zone: Arc<str>,
}

impl DeltaTable {
    pub async fn open(name: String, mut site: Site) -> Result<Self> {
        site.storage = site.storage.metered();
        let snapshot = newest(&site).await.context(|| format!("table {name}"))?;
        Ok(Self::new(name, site, snapshot))
    }

    pub(super) fn new(name: String, site: Site, snapshot: Arc<Snapshot>) -> Self {
        Self {
            name,
            site,
            snapshot,
            staged: None,
            is_pinned: false,
            context: CommitContext::default(),
            checks: Vec::new(),
            entry: None,
            zone: UTC.into(),
        }
    }

    pub fn named_by(self, entry: Arc<dyn Registrar>) -> Self {
        Self { entry: Some(entry), ..self }
    }

    /// As a session in this time zone reads it.
    pub fn in_zone(self, zone: &str) -> Result<Self> {
        let zone = zone.into();
        Ok(Self { snapshot: self.snapshot.in_zone(&zone)?, zone, ..self })
    }

    pub(super) fn with_snapshot(&self, snapshot: Arc<Snapshot>) -> Self {
        Self { snapshot, staged: None, ..self.clone() }
    }

    pub fn with_context(self, context: CommitContext) -> Self {
        Self { context, ..self }
    }

    /// Takes [`DeltaTable::constraints`] in the form that writers evaluate.
    pub fn with_checks(self, checks: Vec<Check>) -> Self {
        Self { checks, ..self }
    }

    pub fn constraints(&self) -> &[Constraint] {
        &self.snapshot.columns.constraints
    }

    pub fn schema_json(&self) -> Result<super::Json> {
        serde_json::from_str(&self.snapshot.metadata.schema_string).map_err(Error::invalid)
    }

    pub fn is_pinned(&self) -> bool {
        self.is_pinned
    }

    pub fn root(&self) -> &str {
        &self.site.root
    }

    /// The newest version of this same table.
    pub async fn reload(&self) -> Result<Self> {
        let dropped = || Error::not_found(format!("table {} has been dropped or renamed", self.name));
        if let Some(entry) = &self.entry
            && entry.root().await?.as_deref() != Some(self.root())
        {
            return Err(dropped());
        }
        match newest(&self.site).await.context(|| format!("table {}", self.name))? {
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
                Err(_) if log::read(self.storage(), self.root(), 0).await?.is_none() => {
                    return Err(missing("its log no longer goes back that far".to_owned()));
                }
                loaded => Arc::new(loaded.context(|| format!("table {}", self.name))?).in_zone(&self.zone)?,
            },
        };
        Ok(Self { is_pinned: true, ..self.with_snapshot(snapshot) })
    }

    /// Fails with the reason why nothing can be committed, if there is one.
    pub fn check_writable(&self) -> Result<()> {
        let source = self.properties().get(MIRROR_SOURCE).filter(|_| !self.context.is_mirroring);
        let reasons = [
            self.site.read_only.clone(),
            self.is_pinned.then(|| "an earlier version cannot change".to_owned()),
            source.map(|source| format!("it is a mirror of {source}")),
            self.snapshot.protocol.obstacle(),
        ];
        let refusal = |reason| Err(Error::unsupported(format!("table {} is read-only: {reason}", self.name)));
        kernel::check_built().and(reasons.into_iter().flatten().next().map_or(Ok(()), refusal))
    }

    pub(super) fn check_may_remove_rows(&self) -> Result<()> {
        match self.snapshot.is_on("appendOnly", APPEND_ONLY) {
            true => Err(Error::invalid(format!("table {} is append-only, by {APPEND_ONLY}", self.name))),
            false => Ok(()),
        }
    }

    /// How the table wants its files, whether or not we can write them.
    pub fn layout_settings(&self) -> Result<WriteSettings> {
        let (properties, columns) = (self.properties(), &self.snapshot.columns);
        let usual = properties.write_settings(&columns.schema, columns.spec(), self.root().to_owned())?;
        Ok(WriteSettings {
            target_file_bytes: properties
                .parse("delta.targetFileSize", "a size", parse_size)?
                .unwrap_or(usual.target_file_bytes),
            default_metrics: MetricsMode::Truncate(32),
            stored_names: Arc::clone(&columns.stored),
            refuses_empty_partition_values: true,
            checks: self.checks.clone(),
            ..usual
        })
    }
}

fn parse_size(text: &str) -> Option<usize> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let power = ["", "k", "m", "g"].iter().position(|unit| text[digits.len()..].trim_end_matches('b') == *unit)?;
    digits.trim().parse::<usize>().ok()?.checked_mul(1 << (10 * power)).filter(|size| *size > 0)
}

async fn newest(Site { root, storage, .. }: &Site) -> Result<Arc<Snapshot>> {
    match Snapshot::newest(storage, root).await {
        Err(_) if !log::exists(storage, root).await? => {
            Err(Error::not_found(format!("no Delta table at {root}: expected a folder with {}/ in it", log::FOLDER)))
        }
        other => other,
    }
}

#[async_trait]
impl Table for DeltaTable {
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
        &self.site.storage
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
            format: "delta",
            id: Some(metadata.id.clone()),
            location: self.root().to_owned(),
            comment: metadata.description.clone(),
            created_ms: metadata.created_time,
            versions: [protocol.min_reader_version, protocol.min_writer_version],
            features: protocol.features().into_iter().map(str::to_owned).collect(),
            spec: Arc::clone(self.snapshot.columns.spec()),
            earlier_types: self.snapshot.columns.widenings(),
            has_changed_names: false,
            stored_names: Arc::clone(&self.snapshot.columns.stored),
        }
    }

    async fn history(&self) -> Result<Vec<Commit>> {
        self.commits().await
    }

    async fn take_turn(&self) -> Turn {
        match self.context.turn {
            Some(_) => Turn::default(),
            None => self.storage().io().take_turn(&join(self.root(), log::FOLDER)).await,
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
        if self.snapshot.is_on("changeDataFeed", CHANGE_DATA_FEED) {
            let command = command.keyword();
            return Err(Error::unsupported(format!(
                "{command} is not supported on table {}, which has the change data feed on",
                self.name
            )));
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
        match &self.context.transaction {
            Some(transaction) => transaction.stage(self, change).await,
            None => self.commit_change(change).await,
        }
    }
}
