//! Repeats another snapshot's change on the main branch.

use std::collections::HashSet;
use std::sync::Arc;

use futures::TryStreamExt;

use super::removal::Removal;
use super::{Attempt, REPLACE_PARTITIONS, snapshot};
use crate::error::{Error, Result};
use crate::iceberg::IcebergTable;
use crate::iceberg::spec::manifest::{DataFile, Status};
use crate::iceberg::spec::metadata::Snapshot;
use crate::iceberg::spec::update::Requirement;
use crate::iceberg::version::find_snapshot;
use crate::table::Predicate;
use crate::table::{MAIN_BRANCH, Moved, WAP_ID};

const SOURCE: &str = "source-snapshot-id";
const PUBLISHED: &str = "published-wap-id";

impl IcebergTable {
    pub fn staged_snapshot(&self, wap_id: &str) -> Result<i64> {
        let mut staged =
            self.metadata().snapshots.iter().filter(|one| one.summary.get(WAP_ID).is_some_and(|own| own == wap_id));
        match (staged.next(), staged.next()) {
            (Some(only), None) => Ok(only.snapshot_id),
            (None, _) => Err(Error::not_found(format!("no snapshot has the wap.id {wap_id}"))),
            _ => Err(Error::invalid(format!(
                "several snapshots have the wap.id {wap_id}; use cherrypick_snapshot to choose one"
            ))),
        }
    }

    pub async fn cherry_pick(&self, id: i64) -> Result<(Attempt, Moved)> {
        self.writable()?;
        let (metadata, mut attempt) = (self.metadata(), Attempt::default());
        let (picked, previous) = (find_snapshot(metadata, id)?, metadata.current_snapshot_id);
        let refuse = |cause: &str| Error::invalid(format!("cannot cherry-pick snapshot {id}: {cause}"));
        let (source, wap_id) = (id.to_string(), picked.summary.get(WAP_ID));
        let repeats = |other: &&Arc<Snapshot>| {
            other.snapshot_id == id
                || other.summary.get(SOURCE) == Some(&source)
                || (wap_id.is_some() && [WAP_ID, PUBLISHED].iter().any(|key| other.summary.get(*key) == wap_id))
        };
        if let Some(earlier) = metadata.ancestors(previous).find(repeats) {
            return Err(refuse(&format!("the table already has its change, in snapshot {}", earlier.snapshot_id)));
        }
        self.check_fits_branch(id)?;
        attempt.requirements.push(Requirement::HasSnapshot(id));
        if picked.parent_snapshot_id == previous {
            attempt.move_branch(self, MAIN_BRANCH, id);
            return Ok((attempt, Moved { previous, current: id, source: Some(id) }));
        }
        let added = self.files_changed_by(picked, Status::Added).await?;
        let mut removed = Vec::new();
        if picked.summary.get(REPLACE_PARTITIONS).is_some_and(|flag| flag == "true") {
            let since = metadata.snapshots_between(picked.parent_snapshot_id, previous);
            let partitions: HashSet<_> = added.iter().map(|(spec_id, file)| (*spec_id, &file.partition)).collect();
            for later in since.ok_or_else(|| refuse("it overwrote a state that is not in the table's past"))? {
                let files = self.files_changed_by(later, Status::Added).await?;
                if files.iter().any(|(spec_id, file)| partitions.contains(&(*spec_id, &file.partition))) {
                    return Err(refuse(&format!(
                        "snapshot {} has since changed one of its partitions",
                        later.snapshot_id
                    )));
                }
            }
            removed = self.files_changed_by(picked, Status::Deleted).await?;
        } else if picked.operation() != Some("append") {
            return Err(refuse("it is not an append, a dynamic overwrite or a child of the current snapshot"));
        }
        let data_files = removed.into_iter().filter(|(_, file)| file.content == Default::default());
        let mut built =
            snapshot::build(self, added, Removal::of(data_files.map(|(_, file)| file.path).collect())).await?;
        built.0.summary.insert(SOURCE.to_owned(), source);
        let key = picked.summary.get_key_value(crate::table::IDEMPOTENCY_KEY);
        built.0.summary.extend(key.map(|(name, key)| (name.clone(), key.clone())));
        built.0.summary.extend(wap_id.map(|wap_id| (PUBLISHED.to_owned(), wap_id.clone())));
        let current = attempt.add_snapshot(self, built);
        attempt.move_branch(self, MAIN_BRANCH, current);
        Ok((attempt, Moved { previous, current, source: Some(id) }))
    }

    /// With their spec ids, and without their row ids, which the next snapshot gives anew.
    async fn files_changed_by(&self, snapshot: &Snapshot, status: Status) -> Result<Vec<(i32, DataFile)>> {
        let id = Some(snapshot.snapshot_id);
        let own =
            self.manifest_list(snapshot).await?.iter().filter(|one| one.added_snapshot_id == id).cloned().collect();
        let files = self.visit_manifests(own, &Predicate::True, move |_, spec, manifest| {
            let entries = manifest.entries.iter().filter(|entry| entry.status == status && entry.snapshot_id == id);
            Ok(entries.map(|entry| (spec.spec_id, DataFile { first_row_id: None, ..(*entry.file).clone() })).collect())
        });
        files.try_concat().await
    }
}
