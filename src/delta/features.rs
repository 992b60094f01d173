//! ALTER TABLE ... DROP FEATURE.

use std::collections::BTreeSet;

use async_trait::async_trait;

use super::actions::Metadata;
use super::columns::TYPE_CHANGES;
use super::commit::{Edit, Staged, TIMESTAMPS_SINCE};
use super::define::CHECKPOINT_POLICY;
use super::protocol::{
    CONSTRAINT_PREFIX, DELETION_VECTORS, IN_COMMIT_TIMESTAMPS, PROTECTED_BEFORE, Protocol, TYPE_WIDENING,
};
use super::{DeltaTable, Json, kernel};
use crate::error::{Error, Result};
use crate::table::{Definitions, Features, Predicate, Table, Traces};

/// Each feature that can be dropped, with the property that turns it on, and whether readers need to know it.
const REMOVABLE: [(&str, Option<&str>, bool); 7] = [
    ("checkConstraints", None, false),
    ("deletionVectors", Some(DELETION_VECTORS), true),
    ("inCommitTimestamp", Some(IN_COMMIT_TIMESTAMPS), false),
    ("materializePartitionColumns", Some("delta.enableMaterializePartitionColumnsFeature"), false),
    ("typeWidening", Some(TYPE_WIDENING), true),
    ("v2Checkpoint", Some(CHECKPOINT_POLICY), true),
    ("vacuumProtocolCheck", None, true),
];
const DROP_FEATURE: &str = "DROP FEATURE";
/// Spark tries this many checkpoints before it gives up, so no reader gets to the commits before them.
const BARRIERS: usize = 3;

fn forget_type_changes(json: &mut Json) {
    match json {
        Json::Array(items) => items.iter_mut().for_each(forget_type_changes),
        Json::Object(pairs) => {
            pairs.remove(TYPE_CHANGES);
            pairs.values_mut().for_each(forget_type_changes);
        }
        _ => {}
    }
}

impl DeltaTable {
    fn removable(&self, name: &str) -> Result<(&'static str, Option<&'static str>, bool)> {
        self.check_writable().and(self.check_may_maintain())?;
        if !self
            .snapshot
            .protocol
            .features()
            .iter()
            .any(|own| own.trim_end_matches("-preview").eq_ignore_ascii_case(name))
        {
            return Err(Error::not_found(format!("table {} does not have the feature {name}", self.name)));
        }
        let found = REMOVABLE.into_iter().find(|(own, ..)| own.eq_ignore_ascii_case(name));
        let found = found.ok_or_else(|| Error::unsupported(format!("dropping the feature {name} is not supported")))?;
        match self.properties().0.keys().find_map(|key| key.strip_prefix(CONSTRAINT_PREFIX)) {
            Some(constraint) if found.0 == "checkConstraints" => {
                Err(Error::invalid(format!("table {} has the constraint {constraint}; drop that first", self.name)))
            }
            _ => Ok(found),
        }
    }

    async fn redefine(&self, protocol: Protocol, metadata: Metadata, operation: &'static str) -> Result<()> {
        let new = self.snapshot.redefined(protocol, metadata)?;
        // A RESTORE could bring back files that use the feature.
        let staged =
            Staged { depends_on_rows: operation == DROP_FEATURE, ..Staged::new(Some(&self.snapshot), operation) };
        self.restaged(new, staged).await?.commit_staged().await
    }

    /// Makes sure that a checkpoint holds `version`, and so hides all before it.
    async fn hide_before(&self, version: i64) -> Result<()> {
        let has_one = async || {
            Ok::<_, Error>(kernel::whole_checkpoint(self.storage(), self.root(), version).await? == Some(version))
        };
        if !has_one().await? {
            kernel::checkpoint(self.storage(), self.root(), version, false).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Features for DeltaTable {
    async fn turn_off(&self, name: &str) -> Result<Traces> {
        let (feature, key, _) = self.removable(name)?;
        let mut metadata = Metadata::clone(&self.snapshot.metadata);
        let is_record = |own: &str| feature == "inCommitTimestamp" && TIMESTAMPS_SINCE.contains(&own);
        metadata.configuration.retain(|own, _| Some(own.as_str()) != key && !is_record(own));
        if metadata != *self.snapshot.metadata {
            self.redefine(Protocol::clone(&self.snapshot.protocol), metadata, "UNSET TBLPROPERTIES").await?;
        }
        Ok(match feature {
            "deletionVectors" => Traces::InFilesWithDeletes,
            "typeWidening" if !self.snapshot.columns.widenings().is_empty() => Traces::InAnyFile,
            _ => Traces::None,
        })
    }

    async fn drop_feature(&self, name: &str) -> Result<()> {
        let (feature, key, is_for_readers) = self.removable(name)?;
        let has_vectors =
            feature == "deletionVectors" && self.snapshot.files.iter().any(|file| file.add.deletion_vector.is_some());
        if has_vectors || key.is_some_and(|key| self.properties().get(key).is_some()) {
            return Err(Error::conflict(format!(
                "another writer has used the feature {feature} of table {} again",
                self.name
            )));
        }
        let mut metadata = Metadata::clone(&self.snapshot.metadata);
        if feature == "typeWidening" {
            let mut schema = self.schema_json()?;
            forget_type_changes(&mut schema);
            metadata.schema_string = schema.to_string();
        }
        let others =
            self.snapshot.protocol.features().into_iter().filter(|own| own.trim_end_matches("-preview") != feature);
        let mut features: BTreeSet<_> = others.collect();
        if is_for_readers {
            let barrier =
                Edit { changes_data: false, is_wanted_empty: true, ..Edit::new("Empty Commit", Predicate::False) };
            let mut version = self.snapshot.version;
            for _ in 0..BARRIERS {
                version = self.commit_edit(|_| Ok(barrier.clone())).await?.snapshot_id.unwrap_or(version);
                self.hide_before(version).await?;
            }
            features.insert("checkpointProtection");
            metadata.configuration.insert(PROTECTED_BEFORE.to_owned(), (version + 1).to_string());
        }
        self.redefine(Protocol::with_only(features), metadata, DROP_FEATURE).await?;
        let last = async { self.hide_before(self.reload().await?.snapshot.version).await };
        if is_for_readers && let Err(error) = last.await {
            tracing::warn!("the feature is dropped, but table {} has no checkpoint for that: {error}", self.name);
        }
        Ok(())
    }
}
