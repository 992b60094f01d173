//! Iceberg's tables and views in a SQL catalog. A row points to each one's current metadata file, and a commit swaps
//! that pointer.

use std::sync::Arc;

use async_trait::async_trait;

use super::rows::{Among, Kind, Rows};
use super::{SqlCatalog, dotted};
use crate::catalog::iceberg_objects::{IcebergView, ViewOperations};
use crate::error::{Context, Error, Result};
use crate::iceberg::metadata_files::{self, NextVersion, version_of};
use crate::iceberg::spec::metadata::TableMetadata;
use crate::iceberg::spec::update::Update;
use crate::iceberg::spec::view::ViewMetadata;
use crate::iceberg::{Properties, StoredTable, TableCommit, TableOperations};
use crate::storage::location::{below, canonical, join, split};
use crate::storage::{Relocation, Storage, Syncing, Written};
use crate::table::{CommitOutcome, GC_ENABLED, TableId};

/// A metadata file, and how to read what it describes from a warehouse that may have moved.
struct Located {
    location: String,
    storage: Storage,
    read_only: Option<String>,
    is_shared: bool,
}

fn next_location(folder: &str, previous: Option<&str>) -> String {
    let version = previous.and_then(version_of).map_or(0, |version| version.saturating_add(1));
    join(folder, &format!("{version:05}-{}.metadata.json", uuid::Uuid::new_v4()))
}

/// Whether an update creates a table, or says anew whether its files are its own.
fn claims_files(update: &Update) -> bool {
    match update {
        Update::SetLocation(_) => true,
        Update::SetProperties(properties) => properties.contains_key(GC_ENABLED),
        Update::RemoveProperties(keys) => keys.iter().any(|key| key == GC_ENABLED),
        _ => false,
    }
}

impl SqlCatalog {
    async fn locate(&self, id: &TableId, kind: Kind) -> Result<Option<Located>> {
        let wanted = id.clone();
        let look_up = move |rows: &Rows| {
            let entry = rows.entry(&wanted)?;
            let is_shared =
                entry.as_ref().map_or(Ok(false), |entry| rows.is_shared(split(&entry.metadata_location).0))?;
            Ok((entry, rows.homes()?, is_shared))
        };
        let (entry, homes, is_shared) = self.database.read(look_up).await?;
        let Some(entry) = entry.filter(|entry| entry.kind == kind && dotted(&id.namespace).is_ok()) else {
            return Ok(None);
        };
        let location = entry.metadata_location;
        // What another engine put outside every known location belongs to the first warehouse.
        let nearest = homes
            .iter()
            .filter(|(folder, _)| below(folder, &location).is_some())
            .max_by_key(|(folder, _)| folder.len());
        let home = match nearest {
            None if below(&self.warehouse, &location).is_some() => None,
            nearest => nearest
                .or(homes.first())
                .map(|(_, warehouse)| warehouse)
                .filter(|warehouse| **warehouse != self.warehouse),
        };
        let storage = match home {
            Some(home) => self.storage.relocated(Relocation { recorded: home.clone(), actual: self.warehouse.clone() }),
            None => self.storage.clone(),
        }
        .metered();
        let read_only = home.map(|home| format!("its warehouse was copied or moved from {home}"));
        Ok(Some(Located { location, storage, read_only, is_shared }))
    }

    pub(super) async fn find_view(self: Arc<Self>, id: &TableId) -> Result<Option<IcebergView>> {
        let Some(Located { location, storage, read_only, .. }) = self.locate(id, Kind::View).await? else {
            return Ok(None);
        };
        let metadata =
            ViewMetadata::decode(&storage.read(&location).await?).context(|| format!("cannot read {location}"))?;
        Ok(Some(IcebergView { catalog: self, id: id.clone(), metadata, metadata_location: location, read_only }))
    }

    /// Makes a name for a metadata file that exists.
    pub(super) async fn register(&self, id: &TableId, table: &StoredTable) -> Result<()> {
        let file = table.metadata_location.clone().unwrap_or_default();
        let (folder, new, warehouse) = (split(&file).0.to_owned(), id.clone(), self.warehouse.clone());
        // The file may be a backup, which lies elsewhere and names the table's files all the same.
        let named = canonical(&table.storage.resolve(&Properties::of(&table.metadata).metadata_folder()))?;
        for other in self.database.read(|rows| rows.entries(Among::All)).await? {
            if let Some(shared) = [&folder, &named].iter().find(|own| below(own, &other.metadata_location).is_some()) {
                return Err(Error::invalid(format!(
                    "{shared} holds the table {}, and two tables must not share a folder",
                    other.name
                )));
            }
        }
        // A copy has files of its own, and is read-only until it has been relocated to them.
        let is_shared = table.read_only.is_none();
        let added = self.write(move |rows| {
            rows.set_shared(&folder, is_shared)?;
            rows.add_home(&folder, &warehouse).and_then(|()| rows.swap(&new, Kind::Table, None, &file))
        });
        if added.await? { Ok(()) } else { Err(Error::conflict(format!("another writer created {id} first"))) }
    }
}

#[async_trait]
impl TableOperations for SqlCatalog {
    fn name(&self) -> &str {
        &self.name
    }

    fn is_own_location(&self, location: &str) -> bool {
        !self.warehouse.is_empty() && below(&self.warehouse, location).is_some()
    }

    fn commits_several_tables(&self) -> bool {
        true
    }

    async fn load(&self, id: &TableId) -> Result<Option<StoredTable>> {
        let Some(Located { location, storage, read_only, is_shared }) = self.locate(id, Kind::Table).await? else {
            return Ok(None);
        };
        if read_only.is_none() {
            // A table that was registered may be a copy of its own.
            let mut table = metadata_files::open(&storage, location).await?;
            if is_shared && table.metadata.properties.get(GC_ENABLED).is_none_or(|value| value != "false") {
                Arc::make_mut(&mut table.metadata).properties.insert(GC_ENABLED.to_owned(), "false".to_owned());
            }
            return Ok(Some(table));
        }
        Ok(Some(StoredTable {
            metadata: metadata_files::read(&storage, &location).await?,
            metadata_location: Some(location),
            storage,
            read_only,
        }))
    }

    async fn commit(&self, commits: &[TableCommit], files: Syncing) -> Result<CommitOutcome> {
        let written = Written::new(&self.storage);
        let (mut swaps, mut versions, mut outside, mut owned) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for commit in commits {
            let base = self.load(&commit.id).await?;
            if commit.updates.is_empty() {
                if !commit
                    .requirements
                    .iter()
                    .all(|requirement| requirement.holds(base.as_ref().map(|base| &*base.metadata)))
                {
                    return Ok(CommitOutcome::LostRace);
                }
                swaps.push((commit.id.clone(), base.and_then(|base| base.metadata_location), None));
                continue;
            }
            let Some(next) = NextVersion::prepare(base.as_ref(), commit, 0)? else {
                return Ok(CommitOutcome::LostRace);
            };
            let location = join(&next.folder, &format!("{:05}-{}{}", next.version, uuid::Uuid::new_v4(), next.suffix));
            written.put(&location, next.content.clone()).await?;
            if commit.updates.iter().any(|update| matches!(update, Update::SetLocation(_)))
                && below(&self.warehouse, &location).is_none()
            {
                outside.push(next.folder.clone());
            }
            if commit.updates.iter().any(claims_files) {
                owned.push(next.folder.clone());
            }
            swaps.push((commit.id.clone(), base.and_then(|base| base.metadata_location), Some(location.clone())));
            versions.push((next, location));
        }
        files.wait().await?;
        let (sent, warehouse) = (written.hand_over(), self.warehouse.clone());
        // In one order, so that two transactions cannot wait for each other's rows.
        swaps.sort_by_key(|(id, ..)| id.to_string());
        let swapped = self.write(move |rows| {
            outside.iter().try_for_each(|folder| rows.add_home(folder, &warehouse))?;
            owned.iter().try_for_each(|folder| rows.set_shared(folder, false))?;
            swaps.iter().try_fold(true, |all, (id, previous, location)| match location {
                Some(location) => Ok(all && rows.swap(id, Kind::Table, previous.as_deref(), location)?),
                None => Ok(all && rows.hold(id, previous.as_deref())?),
            })
        });
        if !swapped.await.inspect_err(|error| sent.settle(error))? {
            sent.discard();
            return Ok(CommitOutcome::LostRace);
        }
        for (next, location) in versions {
            next.committed(&self.storage, &location).await;
        }
        Ok(CommitOutcome::Committed)
    }

    async fn relocate(&self, id: &TableId, old: &StoredTable, new: &TableMetadata) -> Result<CommitOutcome> {
        let (previous, folder) = (old.metadata_location.clone(), Properties::of(new).metadata_folder());
        let (location, written) = (next_location(&folder, previous.as_deref()), Written::new(&self.storage));
        written.put(&location, new.encode(false)?).await?;
        let (sent, id, warehouse) = (written.hand_over(), id.clone(), self.warehouse.clone());
        let swapped = self.write(move |rows| {
            rows.add_home(&folder, &warehouse)
                .and_then(|()| rows.swap(&id, Kind::Table, previous.as_deref(), &location))
        });
        if swapped.await.inspect_err(|error| sent.settle(error))? {
            return Ok(CommitOutcome::Committed);
        }
        sent.discard();
        Ok(CommitOutcome::LostRace)
    }
}

#[async_trait]
impl ViewOperations for SqlCatalog {
    async fn commit_view(&self, id: &TableId, old: Option<&IcebergView>, new: &ViewMetadata) -> Result<()> {
        if let Some(reason) = old.and_then(|old| old.read_only.as_ref()) {
            return Err(Error::unsupported(format!("view {id} is read-only: {reason}")));
        }
        let previous = old.map(|old| old.metadata_location.clone());
        let location = next_location(&join(&new.location, "metadata"), previous.as_deref());
        let written = Written::new(&self.storage);
        written.put(&location, new.encode()?).await?;
        let (sent, view) = (written.hand_over(), id.clone());
        let swapped = self.write(move |rows| rows.swap(&view, Kind::View, previous.as_deref(), &location)).await;
        if swapped.inspect_err(|error| sent.settle(error))? {
            return Ok(());
        }
        sent.discard();
        Err(Error::conflict(format!("another writer created or changed {id} first; nothing was committed")))
    }
}
