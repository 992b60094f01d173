//! Commits that add files which exist already: RESTORE, and the ids that row tracking needs.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::json;

use super::actions::FileAction;
use super::commit::{Edit, Purpose, Staged, TIMESTAMPS_SINCE};
use super::protocol::{IN_COMMIT_TIMESTAMPS, LINEAGE_COLUMNS, MAX_COLUMN_ID, ROW_TRACKING};
use super::snapshot::only_in;
use super::snapshot::{NOT_CLUSTERED, Snapshot};
use super::vacuum::announced_cutoff;
use super::{DeltaTable, generated, log, stats};
use crate::error::{Error, Result};
use crate::storage::location::below;
use crate::table::{Change, GC_ENABLED, MIRROR_LOCATION, Operation, Predicate, Table};

impl DeltaTable {
    /// Commits what is staged, with no rows. Turning row tracking on gives every file its ids.
    pub(super) async fn commit_definition(&self, staged: &Staged) -> Result<()> {
        let begins_tracking = !staged.replaces
            && self.snapshot.tracks_rows()
            && staged.base.as_ref().is_some_and(|base| !base.tracks_rows());
        if !begins_tracking {
            let filter = if staged.depends_on_rows { Predicate::True } else { Predicate::False };
            return self.commit(&Change::new(Operation::Append, self.snapshot_id(), filter)).await.map(drop);
        }
        let backfill = |head: &Snapshot| {
            let lacking = head.files.iter().filter(|file| file.add.base_row_id.is_none());
            let adds = lacking.map(|file| {
                Ok(FileAction {
                    stats: Some(stats::loosened(&file.add, file.scan.record_count)?),
                    ..FileAction::clone(&file.add)
                })
            });
            Ok(Edit { adds: adds.collect::<Result<_>>()?, changes_data: false, ..Edit::new("", Predicate::False) })
        };
        self.commit_edit(backfill).await.map(drop)
    }

    /// Makes the files and the definition those of `then`, and gives the new version. The protocol never goes back.
    pub(super) async fn restore_to(&self, then: &Self) -> Result<Option<i64>> {
        self.check_writable()?;
        let (now, old) = (&self.snapshot, &then.snapshot);
        let mut edit = Edit::new("RESTORE", Predicate::True);
        edit.parameters = json!({"version": old.version.to_string()});
        edit.purpose = Purpose::Restore(old.version);
        edit.removes = only_in(now, old).into_iter().cloned().collect();
        let adds = only_in(old, now).into_iter().map(|file| stats::counted(&file.add, file.scan.record_count));
        edit.adds = adds.collect::<Result<_>>()?;
        self.check_not_vacuumed(&edit.adds, old.version).await?;
        let mut metadata = (*old.metadata).clone();
        metadata.schema_string = generated::with_marks_of(&metadata.schema_string, &now.metadata.schema_string)?;
        let lasting =
            [MAX_COLUMN_ID, super::protocol::PROTECTED_BEFORE, IN_COMMIT_TIMESTAMPS, MIRROR_LOCATION, GC_ENABLED]
                .into_iter()
                .chain(TIMESTAMPS_SINCE)
                .chain(LINEAGE_COLUMNS);
        for key in lasting {
            metadata.configuration.remove(key);
            metadata.configuration.extend(now.properties().get(key).map(|value| (key.to_owned(), value.to_owned())));
        }
        if old.columns.mapping != now.columns.mapping || old.tracks_rows() != now.tracks_rows() {
            let name = &self.name;
            return Err(Error::unsupported(format!(
                "table {name} cannot go back across a change of its column mapping or of {ROW_TRACKING}"
            )));
        }
        // The old definition may use a feature that has been dropped since.
        let mut protocol = (*now.protocol).clone();
        for feature in old.protocol.features().into_iter().filter(|feature| !now.protocol.has(feature)) {
            protocol.require(feature);
        }
        if protocol.has("clustering") && !metadata.partition_columns.is_empty() {
            let name = &self.name;
            return Err(Error::unsupported(format!("table {name} has liquid clustering, and was partitioned then")));
        }
        let clustering = old.clustering.clone().or(now.clustering.as_ref().map(|_| NOT_CLUSTERED.to_owned()));
        let mut table = self.clone();
        if (&metadata, &protocol, &clustering) != (&*now.metadata, &*now.protocol, &now.clustering) {
            let snapshot = Snapshot { clustering, ..now.redefined(protocol, metadata)? };
            let staged = Staged::new(Some(now), "");
            if !edit.removes.is_empty() {
                self.check_may_remove_rows()?;
            }
            table = self.with_snapshot(Arc::new(snapshot)).staging(staged)?;
        }
        Ok(table.commit_edit(|_| Ok(edit.clone())).await?.snapshot_id)
    }

    /// Fails if a file that `version` had is gone, or if a VACUUM that may still be running has said that it will go.
    async fn check_not_vacuumed(&self, files: &[FileAction], version: i64) -> Result<()> {
        let (storage, root) = (self.storage(), self.root());
        let vacuumed = |path: &str| {
            Error::not_found(format!("version {version} of table {} needs {path}, which has been vacuumed", self.name))
        };
        let mut needed = HashSet::new();
        for file in files {
            needed.extend(file.locations(root)?);
        }
        // When each of those stopped being used.
        let mut unused_since = HashMap::new();
        let later = log::read_each(storage, root, (version + 1..=self.snapshot.version).collect()).await?;
        for actions in later.into_iter().flatten() {
            for remove in actions.iter().flat_map(|action| &action.remove) {
                let paths = remove.locations(root)?.into_iter();
                let paths = paths.filter(|path| needed.contains(path) && below(root, path).is_some());
                unused_since.extend(paths.map(|path| (path, remove.deletion_timestamp.unwrap_or(0))));
            }
            for add in actions.iter().flat_map(|action| &action.add) {
                for path in add.locations(root)? {
                    unused_since.remove(&path);
                }
            }
            if let Some(cutoff) = announced_cutoff(&actions)
                && let Some((path, _)) = unused_since.iter().find(|(_, time)| **time <= cutoff)
            {
                return Err(vacuumed(path));
            }
        }
        for path in &needed {
            storage.io().version(path).await?.ok_or_else(|| vacuumed(path))?;
        }
        Ok(())
    }
}
