//! Idempotency keys, which the log holds as transaction identifiers.

use std::collections::BTreeMap;

use super::actions::Txn;
use super::{DeltaTable, kernel, now_ms};
use crate::error::Result;
use crate::table::{IDEMPOTENCY_KEY, Table};

const PREFIX: &str = "nunatak:";
/// The protocol has no way to remove an identifier, so a key that no longer holds gets this version.
const LAPSED: i64 = -1;

pub(super) fn application_id(key: &str) -> String {
    format!("{PREFIX}{key}")
}

impl DeltaTable {
    /// The version that stored each key which holds, by the key's application id.
    async fn keys_at(&self, version: Option<i64>) -> Result<BTreeMap<String, i64>> {
        let Some(version) = version else { return Ok(BTreeMap::new()) };
        let actions = kernel::unreconciled(self.storage(), self.root(), version, "txn").await?;
        let oldest_first = actions.into_iter().rev().filter_map(|action| action.txn);
        let mut keys: BTreeMap<_, _> = oldest_first.map(|txn| (txn.app_id, txn.version)).collect();
        keys.retain(|id, version| id.starts_with(PREFIX) && *version != LAPSED);
        Ok(keys)
    }

    /// The version that has the statement's idempotency key, if any does.
    pub(super) async fn version_with_key(&self) -> Result<Option<i64>> {
        let Some(key) = self.context.summary.get(IDEMPOTENCY_KEY) else { return Ok(None) };
        Ok(self.keys_at(self.snapshot_id()).await?.get(&application_id(key)).copied())
    }

    /// The actions that make the keys of version `now` those of version `then`, where `None` is the empty table.
    pub(super) async fn rewound_keys(&self, now: i64, then: Option<i64>) -> Result<Vec<Txn>> {
        let (now, then) = futures::try_join!(self.keys_at(Some(now)), self.keys_at(then))?;
        let lapsed = now.keys().filter(|id| !then.contains_key(*id)).map(|id| (id, LAPSED));
        let revived = then.iter().filter(|(id, version)| now.get(*id) != Some(version));
        let changes = lapsed.chain(revived.map(|(id, version)| (id, *version)));
        Ok(changes.map(|(id, version)| Txn { app_id: id.clone(), version, last_updated: Some(now_ms()) }).collect())
    }
}
