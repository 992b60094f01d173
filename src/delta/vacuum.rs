//! Deletes the files that no recent version needs, and the log before a checkpoint. On any doubt it fails.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use serde_json::json;

use super::actions::{Action, FileAction};
use super::commit::{Edit, Purpose};
use super::protocol::{CHANGE_DATA_FEED, PROTECTED_BEFORE, duration};
use super::{DeltaTable, clustering, kernel, log, now_ms, uniform};
use crate::error::{Error, Result};
use crate::storage::location::{Spelling, below, canonical, join, split};
use crate::storage::{FileEntry, Links};
use crate::table::folder::{is_hidden, is_metadata_file};
use crate::table::{
    Features, History, MIN_ORPHAN_AGE_MS, MIRROR_LOCATION, MetadataHealth, MetricsMode, Predicate, Table, Upkeep,
    Vacuum, WriteSettings,
};

pub(super) const FILE_RETENTION: &str = "delta.deletedFileRetentionDuration";
pub(super) const LOG_RETENTION: &str = "delta.logRetentionDuration";
pub(super) const LOG_CLEANUP: &str = "delta.enableExpiredLogCleanup";

const CHANGE_FOLDER: &str = "_change_data";
const OPERATION: &str = "VACUUM START";
const CUTOFF: &str = "removedUntil";

/// If a commit announces a VACUUM, the time up to which the files that were removed from the table are deleted.
pub(super) fn announced_cutoff(actions: &[Action]) -> Option<i64> {
    let info = actions.iter().flat_map(|action| &action.commit_info).find(|info| info["operation"] == OPERATION)?;
    info["operationParameters"][CUTOFF].as_str()?.parse().ok()
}

/// Once this is in the log, no RESTORE takes these files.
pub(super) fn announcement(files: &[String], cutoff: i64) -> Edit {
    Edit {
        parameters: json!({CUTOFF: cutoff.to_string()}),
        changes_data: false,
        is_wanted_empty: true,
        purpose: Purpose::Vacuum(Arc::new(files.iter().cloned().collect())),
        ..Edit::new(OPERATION, Predicate::False)
    }
}

/// What a VACUUM would delete.
pub(super) struct PlannedVacuum {
    /// The version that the files were held against.
    pub table: DeltaTable,
    cutoff: i64,
    /// Those that the log names, and no version since the cutoff needs.
    pub removed: Vec<String>,
    pub orphans: Vec<FileEntry>,
    /// These stay, since a writer may be about to commit them.
    pub young_orphans: Vec<FileEntry>,
    logs: Vec<String>,
}

impl PlannedVacuum {
    /// The kind and the location of each file.
    fn listing(&self) -> Vec<(&'static str, String)> {
        let kind = |file: &str| match file.split('/').any(|name| name == CHANGE_FOLDER) {
            true => "change file",
            false if file.ends_with(".bin") => "deletion vector",
            false => "data file",
        };
        let removed = self.removed.iter().map(|file| (kind(file), file.clone()));
        let mut files: Vec<_> =
            removed.chain(self.orphans.iter().map(|file| ("orphan", file.location.clone()))).collect();
        files.sort();
        files.extend(self.logs.iter().map(|file| ("log file", file.clone())));
        files
    }

    /// Fails with a conflict, before it deletes anything, if a RESTORE has brought one of the files back.
    async fn delete(&self) -> Result<()> {
        let storage = self.table.storage();
        if !self.removed.is_empty() {
            let announcement = announcement(&self.removed, self.cutoff);
            self.table.commit_edit(|_| Ok(announcement.clone())).await?;
        }
        let files = self.removed.iter().chain(self.orphans.iter().map(|file| &file.location));
        storage.delete_each(files.collect::<Vec<_>>()).try_collect::<()>().await?;
        // One by one and oldest first, so that what is left has no gap.
        for file in &self.logs {
            storage.io().delete(file).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Vacuum for PlannedVacuum {
    fn orphans(&mut self) -> &mut Vec<FileEntry> {
        &mut self.orphans
    }

    async fn run(self: Box<Self>, is_dry_run: bool) -> Result<Vec<(&'static str, String)>> {
        if !is_dry_run {
            self.delete().await?;
        }
        Ok(self.listing())
    }
}

/// For each file that the log names, the time until which a version needed it.
#[derive(Default)]
struct Needs {
    until: HashMap<String, i64>,
    spelling: Spelling,
}

impl Needs {
    fn note(&mut self, file: &FileAction, root: &str, time: i64) -> Result<()> {
        for location in file.locations(root)? {
            let until = self.until.entry(self.spelling.of(&location)?).or_insert(time);
            *until = time.max(*until);
        }
        Ok(())
    }
}

impl DeltaTable {
    /// The files in the table's folder, and then what the log needs, so that whatever was committed meanwhile is known.
    async fn survey(&self) -> Result<(Vec<FileEntry>, Needs, Self)> {
        self.check_writable().and(self.check_may_maintain())?;
        self.properties().check_owns_files(&self.name)?;
        if let Some(entry) = &self.folder.entry
            && entry.is_shared(self.root()).await?
        {
            return Err(crate::table::files_are_shared(&self.name, "it was registered where it lay"));
        }
        let (storage, root) = (self.storage(), self.root());
        let listed = storage.io().walk(&canonical(root)?, Links::Skip).await?;
        let (table, mut needs) = (self.reload().await?, Needs::default());
        table.snapshot.files.iter().try_for_each(|file| needs.note(&file.add, root, i64::MAX))?;
        let mut note = |actions: &[Action], time: i64| {
            let mut files = actions.iter().flat_map(|action| action.remove.iter().chain(&action.cdc));
            files.try_for_each(|file| needs.note(file, root, file.deletion_timestamp.unwrap_or(time)))
        };
        let times = table.times().await?;
        let commits = log::read_each(storage, root, times.iter().map(|(version, _)| *version).collect()).await?;
        times.iter().zip(commits).try_for_each(|((_, time), actions)| note(&actions.unwrap_or_default(), *time))?;
        note(
            &kernel::unreconciled(storage, root, table.snapshot.version, "remove").await?,
            times.first().map_or(0, |(_, time)| *time),
        )?;
        Ok((listed, needs, table))
    }

    /// `retain_ms` does not shorten the wait for a file that the log doesn't name, which may be a running writer's.
    pub(super) async fn find_unneeded(&self, retain_ms: Option<i64>) -> Result<PlannedVacuum> {
        let (listed, needs, table) = self.survey().await?;
        let retain_ms = retain_ms.map_or_else(|| duration(table.properties(), FILE_RETENTION, 7), Ok)?;
        let (now, folder, columns) = (now_ms(), canonical(self.root())?, &table.snapshot.columns);
        let cutoff = now.saturating_sub(retain_ms);
        let partitions = columns.spec().fields.iter();
        let partitions: Vec<_> = partitions
            .flat_map(|field| [field.name.clone(), columns.physical_name(field.source_id).to_owned()])
            .collect();
        // UniForm keeps Iceberg's metadata of this same table in `metadata`.
        let has_uniform = uniform::has_feature(&table.snapshot.protocol);
        let (mut removed, mut orphans, mut young_orphans) = (Vec::new(), Vec::new(), Vec::new());
        for file in listed {
            let names: Vec<_> = below(&folder, &file.location).unwrap_or_default().split('/').collect();
            let name = names.last().copied().unwrap_or_default();
            let is_uniform = has_uniform && names[0] == "metadata";
            if names[1..].contains(&log::FOLDER) || (is_metadata_file(name) && !is_uniform) || name == "catalog.db" {
                let (table, file) = (&self.name, &file.location);
                return Err(Error::invalid(format!(
                    "the folder of table {table} holds another table's or catalog's metadata, {file}; nothing was deleted"
                )));
            }
            match needs.until.get(&file.location) {
                Some(until) if *until > cutoff => {}
                Some(_) => removed.push(file.location),
                None if is_uniform
                    || names.iter().any(|name| is_hidden(name, &partitions) && *name != CHANGE_FOLDER) => {}
                None if file.modified_ms >= now.saturating_sub(retain_ms.max(MIN_ORPHAN_AGE_MS)) => {
                    young_orphans.push(file)
                }
                None => orphans.push(file),
            }
        }
        Ok(PlannedVacuum { logs: table.expired_log().await?, table, cutoff, removed, orphans, young_orphans })
    }

    /// How many versions the log has, and how many of those VACUUM would take out of it.
    async fn version_counts(&self) -> Result<(usize, usize)> {
        let expired = self.expired_log().await?;
        Ok((
            self.times().await?.len(),
            expired.iter().filter(|file| split(file).1.len() == "00000000000000000000.json".len()).count(),
        ))
    }

    /// What lies before the last whole checkpoint that is itself past the retention. Its commit and its sidecars stay.
    async fn expired_log(&self) -> Result<Vec<String>> {
        let cutoff = now_ms().saturating_sub(duration(self.properties(), LOG_RETENTION, 30)?);
        let old: HashSet<_> =
            self.times().await?.into_iter().filter(|(_, time)| *time <= cutoff).map(|(version, _)| version).collect();
        let files = log::list(self.storage(), self.root()).await?;
        let checkpoints = files.iter().filter(|file| file.ending.starts_with(".checkpoint."));
        let newest = checkpoints.map(|file| file.version).rfind(|version| old.contains(version));
        let kept = match newest.filter(|_| self.properties().flag(LOG_CLEANUP, true).unwrap_or(false)) {
            // It may lack a part, or be what a killed writer left.
            Some(newest) => kernel::whole_checkpoint(self.storage(), self.root(), newest).await?,
            None => None,
        };
        // The checkpoints that hide a dropped feature can go only with all the commits behind them, and after those.
        let protected = self.properties().number::<i64>(PROTECTED_BEFORE)?;
        let Some(kept) = kept.filter(|kept| protected.is_none_or(|end| *kept >= end)) else { return Ok(Vec::new()) };
        let mut doomed: Vec<_> = files.into_iter().filter(|file| file.version < kept).collect();
        doomed.sort_by_key(|file| protected.is_some() && file.ending.starts_with(".checkpoint."));
        let doomed: Vec<_> = doomed.into_iter().map(|file| file.entry.location).collect();
        if !doomed.is_empty() {
            // The checkpoint will be all there is, so it must be readable.
            kernel::state(self.storage(), self.root(), Some(kept)).await?;
        }
        Ok(doomed)
    }
}

fn parse_size(text: &str) -> Option<usize> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let power = ["", "k", "m", "g"].iter().position(|unit| text[digits.len()..].trim_end_matches('b') == *unit)?;
    digits.trim().parse::<usize>().ok()?.checked_mul(1 << (10 * power)).filter(|size| *size > 0)
}

#[async_trait]
impl Upkeep for DeltaTable {
    fn layout_settings(&self) -> Result<WriteSettings> {
        let (properties, columns) = (self.properties(), &self.snapshot.columns);
        let usual = properties.write_settings(&columns.schema, columns.spec(), self.root().to_owned())?;
        Ok(WriteSettings {
            target_file_bytes: properties
                .parse("delta.targetFileSize", "a size", parse_size)?
                .unwrap_or(usual.target_file_bytes),
            change_folder: self
                .snapshot
                .is_on("changeDataFeed", CHANGE_DATA_FEED)
                .then(|| join(self.root(), CHANGE_FOLDER)),
            clustering: clustering::field_ids(&self.snapshot),
            default_metrics: MetricsMode::Truncate(32),
            stored_names: Arc::clone(&columns.stored),
            refuses_empty_partition_values: true,
            checks: self.checks.clone(),
            ..usual
        })
    }

    /// It has no manifests, and its old versions are in no reader's way.
    async fn metadata_health(&self) -> Result<MetadataHealth> {
        let (snapshots, expirable_snapshots) = self.version_counts().await?;
        let may_vacuum = self.check_writable().and(self.check_may_maintain()).is_ok();
        Ok(MetadataHealth { snapshots, expirable_snapshots, may_vacuum, ..MetadataHealth::default() })
    }

    async fn plan_vacuum(&self, retain_ms: Option<i64>) -> Result<Box<dyn Vacuum>> {
        Ok(Box::new(self.find_unneeded(retain_ms).await?))
    }

    async fn files_with_dropped_columns(&self) -> Result<Vec<Arc<str>>> {
        self.find_files_with_dropped_columns().await
    }

    fn check_may_compact(&self) -> Result<()> {
        self.check_may_maintain()
    }

    fn mirror_folders(&self) -> Vec<String> {
        let own = uniform::is_on(&self.snapshot).then(|| self.root());
        self.properties().get(MIRROR_LOCATION).into_iter().chain(own).map(str::to_owned).collect()
    }

    fn as_features(&self) -> Option<&dyn Features> {
        Some(self)
    }

    fn as_history(&self) -> Option<&dyn History> {
        Some(self)
    }

    /// The files in its folder that the log names, and then the log.
    async fn owned_files(&self) -> Result<Vec<String>> {
        if let Some(mirror) = self.properties().get(MIRROR_LOCATION) {
            return Err(crate::table::still_mirrored(&self.name, mirror));
        }
        let (listed, needs, _) = self.survey().await?;
        // That takes long enough for another table to take the name that is about to be dropped.
        self.reload().await?;
        let log = canonical(&join(self.root(), log::FOLDER))?;
        let (mut logs, files): (Vec<_>, Vec<_>) =
            listed.into_iter().map(|file| file.location).partition(|file| below(&log, file).is_some());
        logs.sort();
        let iceberg = canonical(&join(self.root(), "metadata"))?;
        let is_uniform = |file: &str| uniform::has_feature(&self.snapshot.protocol) && below(&iceberg, file).is_some();
        Ok(files.into_iter().filter(|file| needs.until.contains_key(file) || is_uniform(file)).chain(logs).collect())
    }

    async fn purge(&self, files: Vec<String>) {
        let outcomes: Vec<_> = self.storage().delete_each(&files).collect().await;
        let folder = self.storage().io().remove_empty_folder(self.root()).await.map(drop);
        for error in outcomes.into_iter().chain([folder]).filter_map(Result::err) {
            tracing::warn!("table {} was dropped, but a file stays: {error}", self.name);
        }
    }
}
