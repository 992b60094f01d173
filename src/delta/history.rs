//! The commits that the log still has: their times, and what they did to the files.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::TableProvider;
use futures::{StreamExt, TryStreamExt, stream};

use super::actions::{Action, FileAction};
use super::protocol::IN_COMMIT_TIMESTAMPS;
use super::snapshot::Snapshot;
use super::snapshot::only_in;
use super::{DeltaTable, Json, erasure, log, stats};
use crate::error::unless_missing;
use crate::error::{Error, Result};
use crate::storage::MAX_CONCURRENT_REQUESTS;
use crate::table::{Commit, FileChanges, Point, Table, Version, Versions, report};

fn info(actions: &[Action]) -> &Json {
    actions.iter().find_map(|action| action.commit_info.as_ref()).unwrap_or(&Json::Null)
}

fn texts(object: &Json) -> BTreeMap<String, String> {
    let text = |value: &Json| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    object.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), text(value))).collect()
}

fn describe(version: i64, timestamp_ms: i64, actions: &[Action]) -> Commit {
    let changed = |file: &&FileAction| file.data_change;
    let adds: BTreeMap<_, _> =
        actions.iter().flat_map(|action| &action.add).filter(changed).map(|file| (&file.path, file)).collect();
    let removes: BTreeMap<_, _> =
        actions.iter().flat_map(|action| &action.remove).filter(changed).map(|file| (&file.path, file)).collect();
    let deleted = |file: &FileAction| file.deletion_vector.as_ref().map_or(0, |vector| vector.cardinality);
    // A file that is on both sides only got another vector.
    let rows = |side: &BTreeMap<_, &FileAction>, other: &BTreeMap<_, &FileAction>| {
        let own = |(path, file): (_, &&FileAction)| match other.get(path) {
            Some(other) => deleted(other).saturating_sub(deleted(file)),
            None => stats::record_count(file).unwrap_or(0).saturating_sub(deleted(file)),
        };
        side.iter().map(own).fold(0, u64::saturating_add)
    };
    let (info, mut metrics) = (info(actions), texts(&info(actions)["operationMetrics"]));
    metrics.extend(
        [("added-records", rows(&adds, &removes)), ("deleted-records", rows(&removes, &adds))]
            .map(|(key, rows)| (key.to_owned(), rows.to_string())),
    );
    Commit {
        id: version,
        parent_id: (version > 0).then_some(version - 1),
        timestamp_ms,
        operation: info["operation"].as_str().map(str::to_owned),
        parameters: texts(&info["operationParameters"]),
        metrics,
        user_metadata: info["userMetadata"].as_str().map(str::to_owned),
        engine: info["engineInfo"].as_str().map(str::to_owned),
    }
}

impl DeltaTable {
    /// Each version up to this one with its time, which is its own or else its file's. Times only go forward.
    pub(super) async fn times(&self) -> Result<Vec<(i64, i64)>> {
        let files = log::list(self.storage(), self.root()).await?;
        let commits = files.iter().filter(|file| file.is_commit() && file.version <= self.snapshot.version);
        let mut times: Vec<_> = commits.map(|file| (file.version, file.entry.modified_ms)).collect();
        let mut last = i64::MIN;
        for (_, time) in &mut times {
            last = last.saturating_add(1).max(*time);
            *time = last;
        }
        if self.snapshot.is_on("inCommitTimestamp", IN_COMMIT_TIMESTAMPS) {
            let commits =
                log::read_each(self.storage(), self.root(), times.iter().map(|(version, _)| *version).collect())
                    .await?;
            for ((_, time), actions) in times.iter_mut().zip(commits) {
                *time = info(&actions.unwrap_or_default())["inCommitTimestamp"].as_i64().unwrap_or(*time);
            }
        }
        Ok(times)
    }

    pub(super) async fn time_of(&self, version: i64) -> Result<i64> {
        let actions = log::read(self.storage(), self.root(), version).await?.unwrap_or_default();
        match info(&actions)["inCommitTimestamp"].as_i64() {
            Some(time) => Ok(time),
            None => Ok(log::list(self.storage(), self.root())
                .await?
                .iter()
                .map(|file| file.entry.modified_ms)
                .max()
                .unwrap_or(0)),
        }
    }

    /// The version that was the newest then. `None` if the table was made later.
    async fn version_at(&self, time_ms: i64) -> Result<Option<i64>> {
        let times = self.times().await?;
        match times.iter().rfind(|(_, time)| *time <= time_ms) {
            None if times.first().is_none_or(|(version, _)| *version > 0) => {
                Err(Error::not_found(format!("the log of table {} no longer goes back to that time", self.name)))
            }
            found => Ok(found.map(|(version, _)| *version)),
        }
    }

    async fn commits(&self) -> Result<Vec<Commit>> {
        let times = self.times().await?;
        let commits =
            log::read_each(self.storage(), self.root(), times.iter().map(|(version, _)| *version).collect()).await?;
        Ok(times
            .into_iter()
            .zip(commits)
            .filter_map(|((version, time), actions)| Some(describe(version, time, &actions?)))
            .collect())
    }

    pub(super) async fn file_changes(&self, from: Option<i64>, to: Option<i64>, net: bool) -> Result<Vec<FileChanges>> {
        let (from, to, storage, root) = (from.unwrap_or(-1), to.unwrap_or(-1), self.storage(), self.root());
        if !(-1..=to).contains(&from) || to > self.snapshot.version {
            let newest = self.snapshot.version;
            return Err(Error::invalid(format!(
                "table {} has no range from version {from} to {to}; its newest is {newest}",
                self.name
            )));
        }
        // Every file is read under the definition that the table has now.
        let partition_names = |snapshot: &Snapshot| -> Vec<String> {
            snapshot
                .columns
                .spec()
                .fields
                .iter()
                .map(|field| snapshot.columns.physical_name(field.source_id).to_owned())
                .collect()
        };
        let check = |then: &Snapshot| {
            let is_kept = |field: &crate::table::Field| {
                self.snapshot.columns.stored.names.values().any(|name| name == then.columns.physical_name(field.id))
            };
            match partition_names(then) == partition_names(&self.snapshot)
                && then.columns.schema.fields.iter().any(is_kept)
            {
                true => Ok(()),
                false => Err(Error::unsupported(format!(
                    "table {} has been replaced since the start of the range",
                    self.name
                ))),
            }
        };
        let mut state = Snapshot { files: Vec::new(), ..Snapshot::clone(&self.snapshot) };
        if from >= 0 {
            let start = self.at_version(from).await?.snapshot;
            check(&start)?;
            let adds: Vec<_> = start.files.iter().map(|file| Action::adding((*file.add).clone())).collect();
            state = state.with_files(&adds, storage, root).await?;
        }
        let times: BTreeMap<_, _> = self.times().await?.into_iter().collect();
        let (mut before, mut changes) = (state.clone(), Vec::new());
        for (version, actions) in (from + 1..=to).zip(log::read_each(storage, root, (from + 1..=to).collect()).await?) {
            let actions = actions.filter(|actions| !erasure::is_erased(actions)).ok_or_else(|| {
                Error::not_found(format!(
                    "the range needs version {version}, which has left the log of table {}",
                    self.name
                ))
            })?;
            for metadata in actions.iter().filter_map(|action| action.meta_data.clone()) {
                check(&Snapshot::empty((*self.snapshot.protocol).clone(), metadata)?)?;
            }
            state = state.with_files(&actions, storage, root).await?;
            let changes_data =
                actions.iter().flat_map(|action| action.add.iter().chain(&action.remove)).any(|file| file.data_change);
            if if net { version == to } else { changes_data } {
                let mut files = BTreeMap::<_, [_; 2]>::new();
                for (side, differing) in [only_in(&before, &state), only_in(&state, &before)].into_iter().enumerate() {
                    differing.into_iter().for_each(|file| {
                        files.entry(&file.scan.path).or_default()[side] = Some(Arc::clone(&file.scan))
                    });
                }
                let timestamp_ms = times.get(&version).copied().unwrap_or_default();
                let stored = actions.iter().flat_map(|action| &action.cdc).filter(|_| !net);
                let stored: Vec<_> = stored.map(|file| state.bind(file, storage, root)).collect();
                let stored = stream::iter(stored).buffered(MAX_CONCURRENT_REQUESTS).map_ok(|file| file.scan);
                // VACUUM may have taken them, and left the data files.
                let change_files = unless_missing(stored.try_collect().await)?.unwrap_or_default();
                let files = files.into_values().collect();
                changes.push(FileChanges { snapshot_id: version, timestamp_ms, files, change_files });
            }
            if !net {
                before = state.clone();
            }
        }
        Ok(changes)
    }
}

#[async_trait]
impl Versions for DeltaTable {
    fn version(&self) -> Version {
        self.snapshot_id().filter(|_| self.is_pinned).map_or_else(Version::main, Version::Snapshot)
    }

    async fn history(&self) -> Result<Vec<Commit>> {
        self.commits().await
    }

    async fn travel(&self, point: &Point) -> Result<Arc<dyn Table>> {
        let too_early = || Error::not_found(format!("table {} was made after that time", self.name));
        Ok(Arc::new(self.at_version(self.range_end(point).await?.ok_or_else(too_early)?).await?))
    }

    async fn range_end(&self, point: &Point) -> Result<Option<i64>> {
        match point {
            Point::SnapshotId(version) => Ok(Some(*version)),
            Point::Time(time) => self.version_at(*time).await,
            Point::Ref(_) => Err((self as &dyn Table).lacks("branches and tags; a version is a number")),
        }
    }

    async fn restore(&self, then: &dyn Table) -> Result<Option<i64>> {
        Ok(self.restore_to(then.downcast()?).await?.or(self.snapshot_id()))
    }

    async fn metadata_table(self: Arc<Self>, name: &'static str, zone: &str) -> Result<Arc<dyn TableProvider>> {
        report::provider(super::metadata_tables::read(&*self, name, zone).await?)
    }
}
