//! The upkeep of an Iceberg table, through the traits that statements use. The work is in the modules beside this one.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;

use super::IcebergTable;
use crate::error::{Error, Result};
use crate::storage::{FileEntry, Written};
use crate::table::schema::struct_path;
use crate::table::{Column, CommitOutcome, Expiration, Expired, Expiry, FileKind, ManifestCounts, Manifests};
use crate::table::{MetadataHealth, Predicate, ScanFile, SortField, SortOrder, Table, Upkeep, Vacuum};
use crate::table::{WriteSettings, is_abandoned};

#[async_trait]
impl Upkeep for IcebergTable {
    fn layout_settings(&self) -> Result<WriteSettings> {
        let settings = self.properties().write_settings(self.schema(), self.default_spec()?)?;
        let is_known = |field: &SortField| {
            let source = struct_path(&self.schema().fields, field.source_id).and_then(|mut path| path.pop());
            source.and_then(|(_, source)| source.ty.as_primitive()).is_some_and(|ty| field.transform.accepts(ty))
        };
        // An order is only advice, so one that we can't follow leaves the files unsorted.
        let fields = Some(self.sort_fields()).filter(|fields| !fields.is_empty() && fields.iter().all(is_known));
        let order_id = self.metadata().default_sort_order_id as i32;
        let is_global = self.properties().distributes_by_range()?;
        let sort_order = fields.map(|fields| SortOrder { order_id, fields, is_global });
        Ok(WriteSettings { sort_order, clustering: self.clustering(), ..settings })
    }

    async fn metadata_health(&self) -> Result<MetadataHealth> {
        Ok(MetadataHealth {
            manifests: self.count_manifests().await?,
            snapshots: self.metadata().snapshots.len(),
            expirable_snapshots: self.expirable(&Expiry::default())?.snapshot_ids.len(),
            may_vacuum: self.check_owns_files().is_ok(),
        })
    }

    async fn plan_vacuum(&self, retain_ms: Option<i64>) -> Result<Box<dyn Vacuum>> {
        let mut orphans = self.find_orphans(None, false).await?;
        orphans.retain(is_abandoned);
        Ok(Box::new(PlannedVacuum { table: self.clone(), retain_ms, orphans }))
    }

    async fn owned_files(&self) -> Result<Vec<String>> {
        Ok(self.find_owned_files().await?.into_iter().collect())
    }

    async fn purge(&self, files: Vec<String>) {
        self.delete_dropped(files).await;
    }

    async fn files_with_dropped_columns(&self) -> Result<Vec<Arc<str>>> {
        self.find_files_with_dropped_columns().await
    }

    fn mirror_folders(&self) -> Vec<String> {
        Vec::from_iter(Table::properties(self).get(crate::table::MIRROR_LOCATION).map(str::to_owned))
    }

    fn as_expiration(&self) -> Option<&dyn Expiration> {
        Some(self)
    }

    fn as_manifests(&self) -> Option<&dyn Manifests> {
        Some(self)
    }
}

struct PlannedVacuum {
    table: IcebergTable,
    retain_ms: Option<i64>,
    orphans: Vec<FileEntry>,
}

#[async_trait]
impl Vacuum for PlannedVacuum {
    fn orphans(&mut self) -> &mut Vec<FileEntry> {
        &mut self.orphans
    }

    async fn run(self: Box<Self>, is_dry_run: bool) -> Result<Vec<(&'static str, String)>> {
        let Self { table, retain_ms, orphans } = *self;
        let expired = table.expire(&Expiry { max_age_ms: retain_ms, is_dry_run, ..Expiry::default() }).await?;
        if !is_dry_run {
            table.storage().delete_each(orphans.iter().map(|orphan| &orphan.location)).try_collect::<()>().await?;
        }
        let is_branch = |name: &str| table.metadata().refs.get(name).is_some_and(|head| head.is_branch());
        let refs = expired.refs.into_iter().map(|name| (if is_branch(&name) { "branch" } else { "tag" }, name));
        let snapshots = expired.snapshot_ids.iter().map(|id| ("snapshot", id.to_string()));
        let files = expired.files.into_iter().map(|(kind, file)| (kind_name(kind), file));
        let orphans = orphans.into_iter().map(|orphan| ("orphan", orphan.location));
        Ok(refs.chain(snapshots).chain(files).chain(orphans).collect())
    }
}

fn kind_name(kind: FileKind) -> &'static str {
    match kind {
        FileKind::Data => "data file",
        FileKind::PositionDeletes => "position delete file",
        FileKind::EqualityDeletes => "equality delete file",
        FileKind::Manifest => "manifest",
        FileKind::ManifestList => "manifest list",
        FileKind::Statistics => "statistics file",
    }
}

#[async_trait]
impl Expiration for IcebergTable {
    fn check_may_delete(&self) -> Result<()> {
        self.check_owns_files()
    }

    async fn expire(&self, expiry: &Expiry) -> Result<Expired> {
        self.expire_snapshots(expiry).await
    }

    async fn remove_unused_definitions(&self) -> Result<()> {
        self.reload().await?.commit_with(|head| async move { Ok((head.unused_definitions().await?, ())) }).await
    }

    async fn orphans(&self, folder: Option<&str>, spares_aliases: bool) -> Result<Vec<FileEntry>> {
        self.find_orphans(folder, spares_aliases).await
    }

    async fn strays(&self) -> Result<Vec<FileEntry>> {
        self.find_strays().await
    }

    async fn files_ever(&self, rows: &Predicate) -> Result<Vec<Arc<ScanFile>>> {
        self.find_files_ever(rows).await
    }

    async fn snapshots_holding(&self, rows: &Predicate, verdicts: HashMap<Arc<str>, bool>) -> Result<Vec<i64>> {
        self.find_snapshots_holding(rows, verdicts).await
    }

    fn is_imported(&self, file: &str) -> bool {
        !self.owns()(file)
    }
}

#[async_trait]
impl Manifests for IcebergTable {
    async fn manifest_counts(&self) -> Result<ManifestCounts> {
        self.count_manifests().await
    }

    async fn rewrite_manifests(&self, spec_id: Option<i32>, sort_by: &[usize], is_forced: bool) -> Result<[usize; 2]> {
        self.commit_with(|head| async move { head.regroup_manifests(spec_id, sort_by, is_forced).await }).await
    }

    async fn add_files(
        &self,
        folder: &str,
        wanted: &BTreeMap<String, String>,
        refuses_duplicates: bool,
    ) -> Result<[usize; 2]> {
        self.import(folder, wanted, refuses_duplicates).await
    }

    fn distinct_counts(&self) -> std::collections::HashMap<i32, crate::table::DistinctCount> {
        self.stored_counts()
    }

    async fn write_statistics(
        &self,
        snapshot_id: i64,
        columns: &[Column],
        rows: SendableRecordBatchStream,
    ) -> Result<String> {
        self.store_statistics(snapshot_id, columns, rows).await
    }

    async fn write_partition_statistics(&self, snapshot_id: i64) -> Result<String> {
        self.store_partition_statistics(snapshot_id).await
    }

    async fn rewrite_table_path(&self, rewrite: &crate::table::PathRewrite) -> Result<crate::table::RewrittenPaths> {
        self.stage_copy(rewrite).await
    }

    async fn relocate(&self) -> Result<String> {
        let (catalog, id) = self.catalog.as_ref().ok_or_else(|| Error::unsupported("it has no catalog"))?;
        let written = Written::new(self.storage());
        let new = self.relocated(&written).await?;
        self.context.watch.begin_sending()?;
        let sent = written.hand_over();
        let outcome = catalog.relocate(id, &self.stored, &new).await.inspect_err(|error| sent.settle(error))?;
        if outcome == CommitOutcome::LostRace {
            sent.discard();
            let name = self.name();
            return Err(Error::conflict(format!("another writer changed table {name} first; nothing was committed")));
        }
        Ok(new.location)
    }
}
