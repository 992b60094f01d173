//! Expires snapshots, and then deletes the files that only they reached.

use std::collections::{HashMap, HashSet};

use super::reach::Reach;
use super::spec::Json;
use super::spec::metadata::{Snapshot, SnapshotRef, TableMetadata};
use super::spec::schema::{from_json, schema_id};
use super::spec::update::{Requirement, Update};
use super::version::find_snapshot;
use super::{Attempt, IcebergTable};
use crate::error::{Context, Error, Result};
use crate::table::MAIN_BRANCH;
use crate::table::schema::descendants;
use crate::table::{Expired, Expiry, Field, Table};

/// When each snapshot last stopped being the head of a branch, as far as the metadata shows.
fn replacement_times(metadata: &TableMetadata) -> HashMap<i64, i64> {
    let log = &metadata.snapshot_log;
    let by_child = metadata.snapshots.iter().filter_map(|child| Some((child.parent_snapshot_id?, child.timestamp_ms)));
    let by_log = log.windows(2).map(|pair| (pair[0].snapshot_id, pair[1].timestamp_ms));
    // CREATE OR REPLACE with no rows leaves the main branch with no snapshot, and the log with no entry for that.
    let emptied = log.last().filter(|_| metadata.current_snapshot_id.is_none());
    let emptied = emptied.map(|entry| (entry.snapshot_id, metadata.last_updated_ms));
    let mut times = HashMap::new();
    for (id, time) in by_child.chain(by_log).chain(emptied) {
        times.entry(id).and_modify(|latest| *latest = time.max(*latest)).or_insert(time);
    }
    times
}

impl IcebergTable {
    /// What would go, but for the files.
    pub fn expirable(&self, expiry: &Expiry) -> Result<Expired> {
        let (metadata, now) = (self.metadata(), chrono::Utc::now().timestamp_millis());
        if let Some(ids) = &expiry.snapshot_ids {
            ids.iter().try_for_each(|id| find_snapshot(metadata, *id).map(drop))?;
            return match metadata.refs.iter().find(|(_, head)| ids.contains(&head.snapshot_id)) {
                Some((name, head)) => Err(Error::invalid(format!(
                    "snapshot {} cannot expire: the {} {name} points to it",
                    head.snapshot_id, head.kind
                ))),
                None => Ok(Expired { snapshot_ids: ids.clone(), ..Expired::default() }),
            };
        }
        let [max_snapshot_age, min_snapshots, max_ref_age] = self.properties().retention()?;
        let older_than = expiry.older_than.unwrap_or(now.saturating_sub(expiry.max_age_ms.unwrap_or(max_snapshot_age)));
        let replaced = replacement_times(metadata);
        let is_young = |snapshot: &Snapshot, since: i64| match replaced.get(&snapshot.snapshot_id) {
            Some(time) if expiry.older_than.is_none() => *time > since,
            _ => snapshot.timestamp_ms >= since,
        };
        let own = |head: &SnapshotRef, key: &str| head.extra.get(key).and_then(|value| value.as_i64());
        let (mut refs, mut kept, mut on_a_branch) = (Vec::new(), HashSet::new(), HashSet::new());
        for (name, head) in &metadata.refs {
            let age = now.saturating_sub(find_snapshot(metadata, head.snapshot_id)?.timestamp_ms);
            if name != MAIN_BRANCH && age > own(head, "max-ref-age-ms").unwrap_or(max_ref_age) {
                refs.push(name.clone());
                continue;
            }
            kept.insert(head.snapshot_id);
            let since = own(head, "max-snapshot-age-ms").map_or(older_than, |age| now.saturating_sub(age));
            let least = own(head, "min-snapshots-to-keep").or(expiry.retain_last).unwrap_or(min_snapshots);
            let history: Vec<_> = metadata.ancestors(Some(head.snapshot_id).filter(|_| head.is_branch())).collect();
            let wanted =
                history.iter().zip(0..).filter(|(snapshot, index)| *index < least || is_young(snapshot, since));
            kept.extend(wanted.map(|(snapshot, _)| snapshot.snapshot_id));
            on_a_branch.extend(history.iter().map(|snapshot| snapshot.snapshot_id));
        }
        // A young snapshot on no branch may be staged, or wanted back after a rollback.
        let gone = metadata.snapshots.iter().filter(|snapshot| {
            !kept.contains(&snapshot.snapshot_id)
                && (on_a_branch.contains(&snapshot.snapshot_id) || !is_young(snapshot, older_than))
        });
        Ok(Expired { refs, snapshot_ids: gone.map(|snapshot| snapshot.snapshot_id).collect(), files: Vec::new() })
    }

    pub(super) async fn expire_snapshots(&self, expiry: &Expiry) -> Result<Expired> {
        // The first pass does the reading, before the turn is taken. A later one adds only new snapshots.
        let reaches = &tokio::sync::Mutex::new(<[Reach; 2]>::default());
        let (_, mut expired) = self.expiry_attempt(expiry, &mut *reaches.lock().await).await?;
        if !expiry.is_dry_run {
            expired = self
                .commit_with(|head| async move { head.expiry_attempt(expiry, &mut *reaches.lock().await).await })
                .await?;
        }
        let ([mut kept, gone], owns) = (std::mem::take(&mut *reaches.lock().await), self.owns());
        if !expiry.is_dry_run && !gone.files.is_empty() && !self.home()?.0.holds_every_requirement() {
            let look_again = async {
                let now = self.reload().await?;
                kept.add(&now, now.metadata().snapshots.clone(), false).await
            };
            look_again.await.context(|| "the snapshots have expired, but their files stay")?;
        }
        let doomed = gone.files.into_iter().filter(|(file, _)| !kept.files.contains_key(file) && owns(file));
        let mut doomed: Vec<_> = doomed.map(|(file, kind)| (kind, file)).collect();
        doomed.sort();
        let deletes = self.storage().delete_each(doomed.iter().map(|(_, file)| file).filter(|_| !expiry.is_dry_run));
        let mut outcomes = futures::StreamExt::collect::<Vec<_>>(deletes).await.into_iter();
        for (kind, file) in doomed {
            match outcomes.next().unwrap_or(Ok(())) {
                Ok(()) => expired.files.push((kind, file)),
                Err(error) => tracing::warn!("the snapshots have expired, but a file stays: {error}"),
            }
        }
        Ok(expired)
    }

    pub(super) async fn unused_definitions(&self) -> Result<Attempt> {
        let (metadata, mut attempt) = (self.metadata(), Attempt::default());
        let mut specs: HashSet<_> = metadata.partition_specs.iter().map(|spec| spec.spec_id).collect();
        // Files outlast the snapshots that wrote them, and only an old schema tells what a dropped, renamed or widened
        // column was.
        let is_unchanged = |old: &Field| {
            self.schema()
                .field(old.id)
                .is_some_and(|now| (&now.name, now.ty.as_primitive()) == (&old.name, old.ty.as_primitive()))
        };
        let is_covered = |json: &Json| from_json(json).is_ok_and(|old| descendants(&old.fields).all(is_unchanged));
        let mut schemas: HashSet<_> =
            metadata.schemas.iter().filter(|json| is_covered(json)).map(|json| schema_id(json)).collect();
        specs.remove(&metadata.default_spec_id);
        schemas.remove(&metadata.current_schema_id);
        for snapshot in &metadata.snapshots {
            schemas.retain(|id| Some(*id) != snapshot.schema_id);
            for manifest in self.manifest_list(snapshot).await?.iter() {
                specs.remove(&manifest.spec_id);
            }
        }
        attempt.requirements = vec![
            Requirement::LastSequenceNumber(metadata.last_sequence_number),
            Requirement::CurrentSchemaId(metadata.current_schema_id),
            Requirement::DefaultSpecId(metadata.default_spec_id),
        ];
        metadata.refs.keys().for_each(|name| attempt.require_ref(self, name));
        attempt.updates.extend((!specs.is_empty()).then_some(Update::RemovePartitionSpecs(specs)));
        attempt.updates.extend((!schemas.is_empty()).then_some(Update::RemoveSchemas(schemas)));
        Ok(attempt)
    }

    async fn expiry_attempt(&self, expiry: &Expiry, [kept, gone]: &mut [Reach; 2]) -> Result<(Attempt, Expired)> {
        self.check_owns_files()?;
        let (metadata, expired, mut attempt) = (self.metadata(), self.expirable(expiry)?, Attempt::default());
        let ids: HashSet<_> = expired.snapshot_ids.iter().copied().collect();
        if !ids.is_empty() || !gone.files.is_empty() {
            let (going, staying) =
                metadata.snapshots.iter().cloned().partition(|snapshot| ids.contains(&snapshot.snapshot_id));
            kept.add(self, staying, false).await?;
            gone.add(self, going, true).await?;
        }
        attempt.requirements.push(Requirement::LastSequenceNumber(metadata.last_sequence_number));
        metadata.refs.keys().for_each(|name| attempt.require_ref(self, name));
        attempt.updates.extend(expired.refs.iter().cloned().map(Update::RemoveSnapshotRef));
        if !ids.is_empty() {
            attempt.updates.extend(self.hand_down_keys(&ids)?);
            attempt.updates.push(Update::RemoveSnapshots(ids));
        }
        Ok((attempt, expired))
    }
}
