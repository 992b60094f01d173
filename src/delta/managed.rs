//! Catalog-managed tables. A commit is staged in a file of its own, counts once the catalog has ratified it, and is then
//! published, which is to say copied into the log.

use std::sync::Arc;

use bytes::Bytes;

use super::actions::Action;
use super::snapshot::Snapshot;
use super::{DeltaTable, Json, log};
use crate::error::{Error, ErrorKind, Result, unless_missing};
use crate::storage::FileEntry;
use crate::storage::location::join;
use crate::table::{Ratified, Ratifier, StagedCommit, Table, TableFolder};

pub(super) const FEATURE: &str = "catalogManaged";

fn staged_location(root: &str, commit: &StagedCommit) -> Result<String> {
    match commit.file_name.contains(['/', '\\']) {
        true => Err(Error::invalid(format!("the catalog names a commit outside the log, {}", commit.file_name))),
        false => Ok(join(root, &format!("{}/_staged_commits/{}", log::FOLDER, commit.file_name))),
    }
}

/// Asks the catalog for its commits, and makes the table's storage show them as if they had been published.
async fn ask(TableFolder { root, storage, .. }: &TableFolder, ratifier: &dyn Ratifier) -> Result<Ratified> {
    let ratified = ratifier.ratified().await?;
    for commit in &ratified.unpublished {
        let file =
            FileEntry { location: staged_location(root, commit)?, size: commit.size, modified_ms: commit.timestamp_ms };
        storage.stand_in(log::commit_location(root, commit.version), file);
    }
    Ok(ratified)
}

pub(super) async fn newest(folder: &TableFolder, ratifier: &dyn Ratifier) -> Result<Arc<Snapshot>> {
    let version = ask(folder, ratifier).await?.newest_version;
    Snapshot::newest(&folder.storage, &folder.root, Some(version)).await
}

/// What a catalog needs to know of a commit.
fn definition_actions(actions: &[Action]) -> Result<Vec<Json>> {
    let defines = |action: &&Action| action.add.is_none() && action.remove.is_none() && action.cdc.is_none();
    actions.iter().filter(defines).map(|action| serde_json::to_value(action).map_err(Error::internal)).collect()
}

impl DeltaTable {
    /// The actions of the first commit, but for those of files.
    pub async fn first_definition(&self) -> Result<Vec<Json>> {
        definition_actions(&log::read(self.storage(), self.root(), 0).await?.unwrap_or_default())
    }

    /// Why a write would go round the table's catalog or break its rules, if so.
    pub(super) fn catalog_obstacle(&self) -> Option<String> {
        let Some(ratifier) = &self.folder.ratifier else {
            return self
                .snapshot
                .protocol
                .has(FEATURE)
                .then(|| format!("only a catalog can give it the feature {FEATURE}"));
        };
        let is_broken = |(key, value): &(&String, &String)| match key.strip_prefix("delta.feature.") {
            Some(feature) => !self.snapshot.protocol.has(feature),
            None => self.properties().get(key) != Some(value.as_str()),
        };
        let broken = ratifier.required_properties().iter().find(is_broken);
        broken.map(|(key, value)| format!("its catalog demands that {key} be {value}"))
    }

    /// The protocol leaves upkeep to the catalog.
    pub(super) fn check_may_maintain(&self) -> Result<()> {
        match self.folder.ratifier {
            Some(_) => Err(Error::unsupported(format!(
                "table {} is catalog-managed, so only its catalog may rewrite or delete its files",
                self.name
            ))),
            None => Ok(()),
        }
    }

    /// Copies into the log whatever the catalog has ratified, whoever wrote it.
    pub(super) async fn publish_ratified(&self, ratifier: &dyn Ratifier) -> Result<()> {
        let Ratified { unpublished, .. } = ask(&self.folder, ratifier).await?;
        for commit in &unpublished {
            let content = self.storage().read(&staged_location(self.root(), commit)?).await?;
            self.storage().io().publish(&log::commit_location(self.root(), commit.version), content, false).await?;
        }
        if let Some(last) = unpublished.last() {
            // It races with other writers' requests. If it fails, the next writer only copies these commits again.
            let _ = ratifier.note_published(last.version).await;
        }
        Ok(())
    }

    /// Whether the catalog took `actions`, which `content` encodes, for the version after `head`.
    pub(super) async fn propose(
        &self,
        ratifier: &dyn Ratifier,
        head: &Snapshot,
        actions: &[Action],
        content: Bytes,
    ) -> Result<bool> {
        // A catalog takes no more commits when too many are waiting. Nothing of this one has been sent yet.
        let not_sent = |error: Error| {
            if error.kind() == ErrorKind::CommitUnknown { error.with_kind(ErrorKind::Io) } else { error }
        };
        self.publish_ratified(ratifier).await.map_err(not_sent)?;
        let (version, info) = (head.version + 1, actions.iter().find_map(|action| action.commit_info.as_ref()));
        let time = info.and_then(|info| info["inCommitTimestamp"].as_i64());
        let commit = StagedCommit {
            version,
            timestamp_ms: time.ok_or_else(|| Error::invalid("a catalog-managed table needs in-commit timestamps"))?,
            file_name: format!("{version:020}.{}.json", uuid::Uuid::new_v4()),
            size: content.len() as u64,
        };
        let (io, location) = (self.storage().io(), staged_location(self.root(), &commit)?);
        io.publish(&location, content.clone(), false).await.map_err(not_sent)?;
        let keys = head.metadata.configuration.keys().map(String::as_str);
        let removed = keys.filter(|key| self.properties().get(key).is_none()).collect();
        let is_ours = match ratifier.ratify(&commit, &definition_actions(actions)?, removed).await {
            Ok(()) => true,
            Err(error) if error.kind() == ErrorKind::Conflict => false,
            Err(error) if error.kind() == ErrorKind::CommitUnknown => {
                let winner = async {
                    ask(&self.folder, ratifier).await?;
                    unless_missing(self.storage().read(&log::commit_location(self.root(), version)).await)
                };
                winner.await.ok().flatten().ok_or(error)? == content
            }
            Err(error) => return Err(error),
        };
        if !is_ours {
            io.discard(&[location]);
        }
        Ok(is_ours)
    }
}
