//! Idempotency keys. A key stands in the summary of the snapshot that its write made, and holds on every branch that
//! descends from that snapshot.
//!
//! When snapshots expire, their keys move to a table property that is named after the snapshot which follows them.
//! So they still hold on the same branches, and still lapse when a branch is rolled back or the table is replaced.

use std::collections::{BTreeMap, HashSet};

use super::IcebergTable;
use super::spec::metadata::Snapshot;
use super::spec::update::Update;
use crate::error::{Error, Result};
use crate::table::{IDEMPOTENCY_KEY, Table};

pub(super) const INHERITED_KEYS: &str = "nunatak.expired-idempotency-keys.";

/// For each key, the id and the time of the snapshot that had it.
type Keys = BTreeMap<String, (i64, i64)>;

impl IcebergTable {
    /// Those of a snapshot, and those that it has inherited.
    fn keys_of(&self, snapshot: &Snapshot) -> Result<Keys> {
        let property = format!("{INHERITED_KEYS}{}", snapshot.snapshot_id);
        let inherited = self.properties().get(&property).map(serde_json::from_str::<Keys>).transpose();
        let mut keys = inherited
            .map_err(|error| Error::invalid(format!("table property {property} is damaged: {error}")))?
            .unwrap_or_default();
        let own = snapshot.summary.get(IDEMPOTENCY_KEY);
        keys.extend(own.map(|key| (key.clone(), (snapshot.snapshot_id, snapshot.timestamp_ms))));
        Ok(keys)
    }

    /// The snapshot of this branch that had the statement's idempotency key, if any did.
    pub(super) fn snapshot_with_key(&self) -> Result<Option<i64>> {
        let Some(key) = self.context.summary.get(IDEMPOTENCY_KEY) else { return Ok(None) };
        // An earlier run may have been staged, and not be published yet.
        let wap_id = self.context.summary.get(crate::table::WAP_ID);
        let staged = self
            .metadata()
            .snapshots
            .iter()
            .filter(|one| wap_id.is_some() && one.summary.get(crate::table::WAP_ID) == wap_id);
        for snapshot in self.metadata().ancestors(self.snapshot_id()).chain(staged) {
            if let Some((id, _)) = self.keys_of(snapshot)?.get(key) {
                return Ok(Some(*id));
            }
        }
        Ok(None)
    }

    /// The changes of properties that keep the keys when the snapshots `expiring` go.
    pub(super) fn hand_down_keys(&self, expiring: &HashSet<i64>) -> Result<Vec<Update>> {
        let metadata = self.metadata();
        let oldest = chrono::Utc::now().timestamp_millis().saturating_sub(self.properties().max_key_age()?);
        let staying = || metadata.snapshots.iter().filter(|snapshot| !expiring.contains(&snapshot.snapshot_id));
        let mut inherited = BTreeMap::new();
        for heir in staying().filter(|heir| heir.parent_snapshot_id.is_some_and(|id| expiring.contains(&id))) {
            // Its older ancestors count even if they stay, because nothing will lead from it to them.
            let mut keys = Keys::new();
            for ancestor in metadata.ancestors(heir.parent_snapshot_id) {
                keys.extend(self.keys_of(ancestor)?);
            }
            keys.retain(|_, (_, time)| *time >= oldest);
            if !keys.is_empty() {
                let json = serde_json::to_string(&keys).map_err(Error::internal)?;
                inherited.insert(format!("{INHERITED_KEYS}{}", heir.snapshot_id), json);
            }
        }
        let heirs: HashSet<_> = staying().map(|snapshot| snapshot.snapshot_id.to_string()).collect();
        let is_stale = |key: &&String| key.strip_prefix(INHERITED_KEYS).is_some_and(|id| !heirs.contains(id));
        let stale: Vec<_> = metadata.properties.keys().filter(is_stale).cloned().collect();
        let updates = [
            (!stale.is_empty()).then_some(Update::RemoveProperties(stale)),
            (!inherited.is_empty()).then_some(Update::SetProperties(inherited)),
        ];
        Ok(updates.into_iter().flatten().collect())
    }
}
