//! The commit loop: build on the newest version, and create the next commit file only if it is absent.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::json;

use super::actions::{self, Action, Domain, FileAction, Metadata, Txn, Vector, uri_of};
use super::keys::application_id;
use super::protocol::IN_COMMIT_TIMESTAMPS;
use super::snapshot::{CLUSTERING_DOMAIN, LiveFile, ROW_TRACKING_DOMAIN, Snapshot};
use super::{DeltaTable, Json, checksum, clustering, conflicts, generated, kernel, log, now_ms, partition, stats};
use crate::error::{Error, ErrorKind, Result};
use crate::table::{
    CLUSTERED_ENDING, Change, Committed, IDEMPOTENCY_KEY, NewFile, Operation, Predicate, Retries, Table, Transactional,
};

pub(super) const CHECKPOINT_INTERVAL: &str = "delta.checkpointInterval";
pub(super) const TIMESTAMPS_SINCE: [&str; 2] =
    ["delta.inCommitTimestampEnablementVersion", "delta.inCommitTimestampEnablementTimestamp"];

#[derive(Debug)]
pub(super) struct Staged {
    /// What the definition was made from. `None` for a new table.
    pub base: Option<Arc<Snapshot>>,
    pub operation: &'static str,
    /// Whether the base's files all go.
    pub replaces: bool,
    /// Whether the definition was checked against the rows, and so holds only while they stay as they are.
    pub depends_on_rows: bool,
}

impl Staged {
    pub fn new(base: Option<&Arc<Snapshot>>, operation: &'static str) -> Self {
        Self { base: base.cloned(), operation, replaces: false, depends_on_rows: false }
    }
}

/// The files of one commit, and what the statement read to choose them.
#[derive(Debug, Clone)]
pub(super) struct Edit {
    pub operation: &'static str,
    pub parameters: Json,
    pub adds: Vec<FileAction>,
    pub removes: Vec<LiveFile>,
    pub change_files: Vec<FileAction>,
    pub identity_marks: Vec<(i32, i64)>,
    pub changes_data: bool,
    /// Whether its version gets a checkpoint that tells nothing of the files that were removed.
    pub forgets_removes: bool,
    /// Whether it is committed even if it has no files.
    pub is_wanted_empty: bool,
    pub read_filter: Predicate,
    pub purpose: Purpose,
}

/// RESTORE adds files that VACUUM may be about to delete, so each must see the other's commit.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Purpose {
    Write,
    /// With the version that it goes back to.
    Restore(i64),
    /// Announces that these files are about to be deleted.
    Vacuum(Arc<HashSet<String>>),
}

impl Edit {
    pub fn new(operation: &'static str, read_filter: Predicate) -> Self {
        Self {
            operation,
            parameters: json!({}),
            adds: Vec::new(),
            removes: Vec::new(),
            change_files: Vec::new(),
            identity_marks: Vec::new(),
            changes_data: true,
            forgets_removes: false,
            is_wanted_empty: false,
            read_filter,
            purpose: Purpose::Write,
        }
    }

    /// The live rows of the files that it removes, if metadata alone can tell.
    pub fn replaced_rows(&self) -> Option<u64> {
        self.removes.iter().map(|file| file.scan.live_rows()).sum()
    }

    fn is_empty(&self) -> bool {
        self.adds.is_empty() && self.removes.is_empty() && !self.is_wanted_empty
    }
}

impl DeltaTable {
    /// An overwrite takes the files that `head` has. Any other change takes those that this version has.
    pub(super) fn edit_for(&self, head: &Snapshot, change: &Change) -> Result<Edit> {
        let (columns, root) = (&self.snapshot.columns, self.root());
        let (operation, mode) = match &change.operation {
            Operation::Append => ("WRITE", Some("Append")),
            Operation::Overwrite(_) | Operation::ReplacePartitions => ("WRITE", Some("Overwrite")),
            Operation::Rows(command) => (command.keyword(), None),
            Operation::Rewrite => ("OPTIMIZE", None),
        };
        let mut edit = Edit::new(operation, change.read_filter.clone());
        edit.parameters = mode.map_or(json!({}), |mode| json!({"mode": mode}));
        edit.changes_data = change.operation != Operation::Rewrite;
        let action = |file: &NewFile| {
            let (path, values) = (uri_of(&file.path, root), partition::encode(&file.partition, columns)?);
            Ok(FileAction { path, partition_values: Some(values), size: Some(file.size), ..FileAction::default() })
        };
        edit.change_files = change.change_files.iter().map(action).collect::<Result<_>>()?;
        edit.identity_marks.clone_from(&change.identity_marks);
        for file in &change.added_files {
            let stats = Some(stats::encode(file, columns)?);
            edit.adds.push(FileAction { modification_time: Some(now_ms()), stats, ..action(file)? });
        }
        clustering::mark(edit.adds.iter_mut().filter(|add| add.path.ends_with(CLUSTERED_ENDING)), &self.snapshot);
        let touched: HashSet<_> =
            change.removed_files.iter().chain(change.added_deletes.iter().map(|one| &one.data_file)).collect();
        let partitions: HashSet<_> = change.added_files.iter().map(|file| &file.partition).collect();
        edit.removes = match &change.operation {
            _ if self.staged.as_ref().is_some_and(|staged| staged.replaces) => head.files.clone(),
            Operation::Overwrite(filter) => {
                head.files.iter().filter(|file| file.scan.might_match(filter)).cloned().collect()
            }
            Operation::ReplacePartitions => {
                head.files.iter().filter(|file| partitions.contains(&file.scan.partition)).cloned().collect()
            }
            _ if touched.is_empty() => Vec::new(),
            _ => self.snapshot.files.iter().filter(|file| touched.contains(&file.scan.path)).cloned().collect(),
        };
        let old: HashMap<_, _> = edit.removes.iter().map(|file| (&*file.scan.path, file)).collect();
        let new: HashMap<_, _> =
            change.added_files.iter().enumerate().map(|(index, file)| (file.path.as_str(), (index, file))).collect();
        for deletes in &change.added_deletes {
            let (index, record_count) = match (new.get(&*deletes.data_file), old.get(&*deletes.data_file)) {
                (Some((index, file)), _) => (*index, file.record_count),
                (None, Some(file)) => {
                    edit.adds.push(FileAction::clone(&file.add));
                    (edit.adds.len() - 1, file.scan.record_count)
                }
                (None, None) => {
                    return Err(Error::invalid(format!("table {} has no file {}", self.name, deletes.data_file)));
                }
            };
            let add = &mut edit.adds[index];
            (add.stats, add.deletion_vector) = (Some(stats::loosened(add, record_count)?), Some(Vector::of(deletes)?));
        }
        Ok(edit)
    }

    /// The actions that put `edit` on top of `head`, all but the commit's own description.
    pub(super) fn file_actions(&self, head: &Snapshot, edit: &Edit) -> Result<Vec<Action>> {
        let is_replaced = self.staged.as_ref().is_some_and(|staged| staged.replaces);
        if edit.changes_data && !edit.removes.is_empty() {
            if is_replaced {
                self.with_snapshot(Arc::new(head.clone())).check_may_remove_rows()
            } else {
                self.check_may_remove_rows()
            }?;
        }
        let now = now_ms();
        // One commit cannot both add and remove a file with the same vector, and the add alone replaces it.
        let again: HashSet<_> = edit.adds.iter().map(|add| (&add.path, &add.deletion_vector)).collect();
        let removes = edit.removes.iter().filter(|file| !again.contains(&(&file.add.path, &file.add.deletion_vector)));
        let mut actions: Vec<_> = removes.map(|file| Action::removing(&file.add, edit.changes_data, now)).collect();
        for remove in actions.iter_mut().flat_map(|action| &mut action.remove) {
            partition::complete(remove, &head.columns);
        }
        let gives_ids = self.snapshot.protocol.has("rowTracking")
            && !self.properties().flag("delta.rowTrackingSuspended", false)?;
        let mut mark = head.high_water_mark;
        for add in &edit.adds {
            let mut add = FileAction { data_change: edit.changes_data, ..add.clone() };
            partition::complete(&mut add, &self.snapshot.columns);
            if gives_ids && add.base_row_id.is_none() {
                let rows = stats::record_count(&add)
                    .ok_or_else(|| Error::unsupported(format!("{} has no row count to give ids by", add.path)))?;
                (add.base_row_id, add.default_row_commit_version) = (Some(mark + 1), Some(head.version + 1));
                mark = mark.saturating_add_unsigned(rows);
            } else if let Some((first, rows)) = add.base_row_id.zip(stats::record_count(&add)) {
                mark = mark.max(first.saturating_add_unsigned(rows) - 1);
            }
            actions.push(Action::adding(add));
        }
        actions.extend(edit.change_files.iter().map(|file| Action { cdc: Some(file.clone()), ..Action::default() }));
        if gives_ids && mark > head.high_water_mark {
            let configuration = json!({"rowIdHighWaterMark": mark}).to_string();
            let domain = Domain { domain: ROW_TRACKING_DOMAIN.to_owned(), configuration, removed: false };
            actions.push(Action { domain_metadata: Some(domain), ..Action::default() });
        }
        Ok(actions)
    }

    /// Any change of the metadata conflicts with all other writers, so no two of them go on from the same mark.
    pub(super) fn metadata_with_marks(&self, edit: &Edit) -> Result<Metadata> {
        let old = &self.snapshot.metadata;
        let schema_string = generated::with_marks(&old.schema_string, self.schema(), &edit.identity_marks)?;
        Ok(Metadata { schema_string, ..Metadata::clone(old) })
    }

    /// The actions that come before the files.
    async fn preamble(&self, head: &Snapshot, edit: &Edit) -> Result<Vec<Action>> {
        let (now, version, summary) = (now_ms(), head.version + 1, &self.context.summary);
        let counts = [("numFiles", edit.adds.len()), ("numRemovedFiles", edit.removes.len())];
        let mut info = json!({
            "timestamp": now,
            "operation": self.staged.as_ref().map(|staged| staged.operation).filter(|name| !name.is_empty()).unwrap_or(edit.operation),
            "operationParameters": edit.parameters,
            "operationMetrics": counts.into_iter().map(|(name, count)| (name, count.to_string())).collect::<Json>(),
            "isBlindAppend": edit.removes.is_empty() && edit.read_filter == Predicate::False && edit.changes_data,
            "engineInfo": concat!("Nunatak/", env!("CARGO_PKG_VERSION")),
            // It tells this commit from any other, after a lost reply.
            "txnId": uuid::Uuid::new_v4(),
        });
        if let Some(read) = self.snapshot_id() {
            info["readVersion"] = read.into();
        }
        if !summary.is_empty() {
            info["userMetadata"] = json!(summary).to_string().into();
        }
        if self.snapshot.tracks_rows() {
            info["tags"] = json!({"delta.rowTracking.preserved": "true"});
        }
        let mut metadata = self.staged.as_ref().map(|_| (*self.snapshot.metadata).clone());
        if !edit.identity_marks.is_empty() {
            metadata = Some(self.metadata_with_marks(edit)?);
        }
        if self.snapshot.is_on("inCommitTimestamp", IN_COMMIT_TIMESTAMPS) {
            let time = if version == 0 { now } else { now.max(self.time_of(head.version).await? + 1) };
            info["inCommitTimestamp"] = time.into();
            if let Some(metadata) =
                metadata.as_mut().filter(|_| version > 0 && !head.is_on("inCommitTimestamp", IN_COMMIT_TIMESTAMPS))
            {
                metadata.configuration.extend(
                    TIMESTAMPS_SINCE
                        .map(str::to_owned)
                        .into_iter()
                        .zip([version, time].map(|number| number.to_string())),
                );
            }
        }
        let protocol =
            (version == 0 || self.snapshot.protocol != head.protocol).then(|| (*self.snapshot.protocol).clone());
        // A key goes with the rows that its write stored.
        let mut keys = match edit.purpose {
            Purpose::Restore(then) => self.rewound_keys(head.version, Some(then)).await?,
            _ if version > 0 && self.staged.as_ref().is_some_and(|staged| staged.replaces) => {
                self.rewound_keys(head.version, None).await?
            }
            _ => Vec::new(),
        };
        if let Some(app_id) = summary.get(IDEMPOTENCY_KEY).map(|key| application_id(key)) {
            keys.retain(|other| other.app_id != app_id);
            keys.push(Txn { app_id, version, last_updated: Some(now) });
        }
        let clustering =
            self.snapshot.clustering.clone().filter(|own| version == 0 || Some(own) != head.clustering.as_ref());
        let clustering = clustering.map(|configuration| Domain {
            domain: CLUSTERING_DOMAIN.to_owned(),
            configuration,
            removed: false,
        });
        let none = Action::default;
        let definition = [
            Some(Action { commit_info: Some(info), ..none() }),
            protocol.map(|protocol| Action { protocol: Some(protocol), ..none() }),
            metadata.map(|metadata| Action { meta_data: Some(metadata), ..none() }),
            clustering.map(|domain| Action { domain_metadata: Some(domain), ..none() }),
        ];
        let keys = keys.into_iter().map(|txn| Action { txn: Some(txn), ..none() });
        Ok(definition.into_iter().flatten().chain(keys).collect())
    }

    /// Commits what `build` makes of the newest version, unless a commit since this one conflicts with it.
    pub(super) async fn commit_edit(&self, build: impl Fn(&Snapshot) -> Result<Edit> + Sync) -> Result<Committed> {
        self.check_writable()?;
        let base = self.staged.as_ref().map_or(Some(&self.snapshot), |staged| staged.base.as_ref());
        let (mut retries, mut turn) = (Retries::new(), self.take_turn().await);
        let (version, edit, checksum) = loop {
            // Always a fresh look: the next version's name is free too if the log has been cleaned or the table dropped.
            let head = match base {
                Some(_) => self.reload().await.map_err(Error::into_lost_race)?.snapshot,
                None => Arc::clone(&self.snapshot),
            };
            let edit = build(&head)?;
            if let Some(base) = base.filter(|base| base.version != head.version) {
                conflicts::check(self, base, &head, &edit).await?;
            }
            if self.is_needless(&head, &edit).await? {
                return Ok(Committed { replaced_rows: Some(0), ..Committed::default() });
            }
            match self.publish(&head, &edit).await? {
                Some(checksum) => break (head.version + 1, edit, checksum),
                None if base.is_none() => {
                    return Err(Error::conflict(format!(
                        "another writer created table {} first; nothing was committed",
                        self.name
                    )));
                }
                None if retries.has_lost() => {
                    drop(turn);
                    retries.pause(self).await?;
                    turn = self.take_turn().await;
                }
                None => {}
            }
        };
        drop(turn);
        self.finish(version, &edit, &checksum).await?;
        let vectors = || edit.removes.iter().flat_map(|file| &file.add.deletion_vector);
        Ok(Committed {
            snapshot_id: Some(version),
            replaced_rows: edit.replaced_rows(),
            removed_deletes: (vectors().count() as u64, vectors().map(|vector| u64::from(vector.size_in_bytes)).sum()),
        })
    }

    /// Whether a commit of `edit` would change nothing at all.
    pub(super) async fn is_needless(&self, head: &Snapshot, edit: &Edit) -> Result<bool> {
        if !edit.is_empty() || self.staged.is_some() || self.context.summary.contains_key(IDEMPOTENCY_KEY) {
            return Ok(false);
        }
        match edit.purpose {
            Purpose::Restore(version) => Ok(self.rewound_keys(head.version, Some(version)).await?.is_empty()),
            _ => Ok(true),
        }
    }

    /// Creates the commit file that follows `head`, and gives the new version's checksum. `None` if another writer was first.
    pub(super) async fn publish(&self, head: &Snapshot, edit: &Edit) -> Result<Option<Json>> {
        let actions = [self.preamble(head, edit).await?, self.file_actions(head, edit)?].concat();
        let version = head.version + 1;
        let content = actions::encode(&actions)?.into();
        // The catalog hears of a table only after its first commit.
        let is_ours = match self.folder.ratifier.as_ref().filter(|_| version > 0) {
            Some(ratifier) => self.propose(&**ratifier, head, &actions, content).await,
            None => self.storage().io().publish(&log::commit_location(self.root(), version), content, false).await,
        };
        match is_ours {
            Ok(is_ours) => Ok(is_ours.then(|| checksum::after(head, &actions))),
            Err(error) => Err(self.in_doubt(error, version)),
        }
    }

    fn in_doubt(&self, error: Error, version: i64) -> Error {
        match error.kind() {
            ErrorKind::CommitUnknown => error.context(format!(
                "the commit to table {} may or may not have succeeded; look at version {version}",
                self.name
            )),
            _ => error,
        }
    }

    /// A new table that cannot get its name is taken back. Any other failure here only warns.
    pub(super) async fn finish(&self, version: i64, edit: &Edit, checksum: &Json) -> Result<()> {
        let is_new = self.staged.as_ref().is_some_and(|staged| staged.base.is_none());
        if let Some(entry) = self.folder.entry.as_ref().filter(|_| is_new)
            && let Err(error) = entry.register(self).await
        {
            let is_gone = error.kind() != ErrorKind::CommitUnknown
                && self.storage().io().delete(&log::commit_location(self.root(), version)).await.is_ok();
            return Err(if is_gone { error } else { error.with_kind(ErrorKind::CommitUnknown) });
        }
        if let Some(ratifier) = self.folder.ratifier.as_ref().filter(|_| !is_new)
            && let Err(error) = self.publish_ratified(&**ratifier).await
        {
            // Only a version that is published may have a checkpoint.
            tracing::warn!(
                "the commit succeeded, but it is left to the next writer of table {} to publish: {error}",
                self.name
            );
            return Ok(());
        }
        let location = log::checksum_location(self.root(), version);
        if let Err(error) = self.storage().io().publish(&location, checksum.to_string().into(), false).await {
            tracing::warn!("the commit succeeded, but table {} has no checksum for it: {error}", self.name);
        }
        let interval = self.properties().size(CHECKPOINT_INTERVAL, 10).unwrap_or(10) as i64;
        if (edit.forgets_removes || (version > 0 && version % interval.max(1) == 0))
            && let Err(error) = kernel::checkpoint(self.storage(), self.root(), version, edit.forgets_removes).await
        {
            tracing::warn!("the commit succeeded, but table {} has no checkpoint for it: {error}", self.name);
        }
        Ok(())
    }
}
