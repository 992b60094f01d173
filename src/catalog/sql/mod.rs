//! Iceberg's JDBC catalog, in SQLite or PostgreSQL. The embedded catalog `main` is one, with its file in the warehouse folder.

mod by_path;
mod database;
mod delta;
mod libpq;
mod open;
mod postgres;
mod rows;
mod shared;
mod sqlite;
mod tls;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;

pub(crate) use self::by_path::table_at;
use self::database::Database;
use self::rows::{Kind, Rows};
use super::{Catalog, DEFAULT_NAMESPACE, LOCATION, Provenance, StoredView, no_such_table};
use crate::delta::{DeltaTable, Site};
use crate::error::{Context, Error, Result};
use crate::iceberg::metadata_files::{self, NextVersion, VERSION_HINT, version_of};
use crate::iceberg::spec::metadata::TableMetadata;
use crate::iceberg::spec::update::Update;
use crate::iceberg::spec::view::ViewMetadata;
use crate::iceberg::{
    self, CommitOutcome, Draft, IcebergTable, Properties, StoredTable, TableCommit, TableId, TableOperations,
};
use crate::storage::location::{below, canonical, escape_name, join, split};
use crate::storage::{Relocation, Storage, Syncing, Written};
use crate::table::GC_ENABLED;
use crate::table::folder::{any_file, check_is_free, check_is_in_no_table};

#[derive(Debug)]
pub(crate) struct SqlCatalog {
    name: String,
    /// Empty if it was attached without one.
    warehouse: String,
    is_embedded: bool,
    database: Arc<Database>,
    storage: Storage,
}

/// A metadata file, and how to read what it describes from a warehouse that may have moved.
struct Located {
    location: String,
    storage: Storage,
    read_only: Option<String>,
    is_shared: bool,
}

impl SqlCatalog {
    async fn write(&self, change: impl FnOnce(&Rows) -> Result<bool> + Send + 'static) -> Result<bool> {
        if self.is_embedded {
            self.storage.io().create_folder(&self.warehouse).await?;
        }
        self.database.write(change).await
    }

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

    async fn names(&self, namespace: &[String], kind: Kind) -> Result<Vec<String>> {
        let name = dotted(namespace)?;
        let entries = self.database.read(move |rows| rows.entries(Some(&name))).await?;
        Ok(entries.into_iter().filter(|entry| entry.kind == kind).map(|entry| entry.name).collect())
    }

    /// The folder of a namespace's new tables: below the nearest location that is set, or else the warehouse.
    async fn namespace_folder(&self, namespace: &[String]) -> Result<String> {
        let mut base = (self.warehouse.clone(), namespace);
        for (outer, inner) in (1..=namespace.len()).rev().map(|depth| namespace.split_at(depth)) {
            if let Some(location) = self.namespace_properties(outer).await?.remove(LOCATION) {
                base = (self.in_this_copy(self.storage.absolute(&location)?).await?, inner);
                break;
            }
        }
        if base.0.is_empty() {
            let cause = "was attached without the option warehouse, so the namespace or the table needs a LOCATION";
            return Err(Error::invalid(format!("catalog {} {cause}", self.name)));
        }
        Ok(if base.1.is_empty() { base.0 } else { join(&base.0, &escape_name(&dotted(base.1)?)) })
    }

    /// A copied warehouse must not put new tables into the original.
    async fn in_this_copy(&self, folder: String) -> Result<String> {
        if !self.is_embedded {
            return Ok(folder);
        }
        let (homes, inside) = (self.database.read(|rows| rows.homes()).await?, join(&folder, ""));
        let warehouses = homes.iter().map(|(_, warehouse)| warehouse).chain([&self.warehouse]);
        let nearest = warehouses.filter_map(|warehouse| below(warehouse, &inside)).min_by_key(|rest| rest.len());
        Ok(nearest.map_or(folder, |rest| join(&self.warehouse, rest)))
    }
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

/// The database joins levels with dots, so a level must not have one.
fn dotted(namespace: &[String]) -> Result<String> {
    match namespace.iter().find(|level| level.contains('.') || level.is_empty()) {
        Some(level) => Err(Error::invalid(format!("a namespace cannot be empty or have a dot in its name: '{level}'"))),
        None => Ok(namespace.join(".")),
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
}

#[async_trait]
impl Catalog for SqlCatalog {
    fn storage(&self) -> &Storage {
        &self.storage
    }

    async fn namespaces(&self, parent: &[String]) -> Result<Vec<String>> {
        let mut all = self.database.read(|rows| rows.namespaces()).await?;
        all.extend(self.is_embedded.then(|| DEFAULT_NAMESPACE.to_owned()));
        let child = |name: &String| {
            let mut levels = name.split('.');
            parent.iter().all(|level| levels.next() == Some(level)).then(|| levels.next().map(str::to_owned))?
        };
        Ok(all.iter().filter_map(child).collect::<BTreeSet<_>>().into_iter().collect())
    }

    async fn create_namespace(&self, namespace: &[String], mut properties: BTreeMap<String, String>) -> Result<bool> {
        let name = dotted(namespace)?;
        if let Some(location) = properties.get_mut(LOCATION) {
            *location = self.storage.absolute(location)?;
        }
        self.write(move |rows| rows.add_namespace(&name, &properties)).await
    }

    async fn drop_namespace(&self, namespace: &[String]) -> Result<bool> {
        let name = dotted(namespace)?;
        if name == DEFAULT_NAMESPACE {
            return Err(Error::invalid("the namespace default cannot be dropped"));
        }
        self.write(move |rows| {
            let prefix = format!("{name}.");
            let is_empty = rows.entries(Some(&name))?.is_empty()
                && rows.delta_tables(Some(&name))?.is_empty()
                && !rows.namespaces()?.iter().any(|other| other.starts_with(&prefix));
            rows.remove_namespace(&name).map(|()| is_empty)
        })
        .await
    }

    async fn tables(&self, namespace: &[String]) -> Result<Vec<String>> {
        let (mut names, name) = (self.names(namespace, Kind::Table).await?, dotted(namespace)?);
        names.extend(
            self.database.read(move |rows| rows.delta_tables(Some(&name))).await?.into_iter().map(|[_, name, _]| name),
        );
        names.sort();
        Ok(names)
    }

    async fn find_delta(&self, id: &TableId) -> Result<Option<Site>> {
        self.delta_site(id).await
    }

    async fn stage_table(&self, id: &TableId, asked: Option<&str>, _draft: &Draft) -> Result<iceberg::Site> {
        let location = self.new_table_location(id, asked).await?;
        if asked.is_some() {
            check_is_free(&self.storage, &location).await?;
        }
        Ok(iceberg::Site::at(location, &self.storage))
    }

    async fn stage_delta(&self, id: &TableId, asked: Option<&str>) -> Result<Site> {
        let root = self.new_table_location(id, asked).await?;
        Ok(Site { root: root.trim_end_matches('/').to_owned(), storage: self.storage.clone(), read_only: None })
    }

    async fn register_delta(&self, id: &TableId, table: &DeltaTable, provenance: Provenance) -> Result<()> {
        self.add_delta(id, table, provenance).await
    }

    async fn is_shared_folder(&self, root: &str) -> Result<bool> {
        let root = root.to_owned();
        self.database.read(move |rows| rows.is_shared(&root)).await
    }

    async fn claim_folder(&self, root: &str) -> Result<()> {
        let root = root.to_owned();
        self.write(move |rows| rows.set_shared(&root, false).map(|()| true)).await.map(drop)
    }

    async fn register(&self, id: &TableId, table: &StoredTable) -> Result<()> {
        let file = table.metadata_location.clone().unwrap_or_default();
        let (folder, new, warehouse) = (split(&file).0.to_owned(), id.clone(), self.warehouse.clone());
        // The file may be a backup, which lies elsewhere and names the table's files all the same.
        let named = canonical(&table.storage.resolve(&Properties::of(&table.metadata).metadata_folder()))?;
        for other in self.database.read(|rows| rows.entries(None)).await? {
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

    async fn rename(&self, from: &TableId, to: &TableId) -> Result<()> {
        let (old, new) = dotted(&to.namespace).map(|_| (from.clone(), to.clone()))?;
        match self.write(move |rows| rows.rename(&old, &new)).await? {
            true => Ok(()),
            false => Err(Error::conflict(format!("another writer dropped {from} or created {to} first"))),
        }
    }

    async fn namespace_properties(&self, namespace: &[String]) -> Result<BTreeMap<String, String>> {
        let name = dotted(namespace)?;
        self.database.read(move |rows| rows.namespace_properties(&name)).await
    }

    async fn set_namespace_property(&self, namespace: &[String], key: &str, value: Option<String>) -> Result<()> {
        let value =
            value.map(|value| if key == LOCATION { self.storage.absolute(&value) } else { Ok(value) }).transpose()?;
        let (name, key) = (dotted(namespace)?, key.to_owned());
        self.write(move |rows| rows.set_namespace_property(&name, &key, value.as_deref()).map(|()| true))
            .await
            .map(drop)
    }

    async fn views(&self, namespace: &[String]) -> Result<Vec<String>> {
        self.names(namespace, Kind::View).await
    }

    async fn load_view(&self, id: &TableId) -> Result<Option<StoredView>> {
        let Some(Located { location, storage, read_only, .. }) = self.locate(id, Kind::View).await? else {
            return Ok(None);
        };
        let metadata =
            ViewMetadata::decode(&storage.read(&location).await?).context(|| format!("cannot read {location}"))?;
        Ok(Some(StoredView { metadata, metadata_location: location, read_only }))
    }

    async fn commit_view(&self, id: &TableId, old: Option<&StoredView>, new: &ViewMetadata) -> Result<()> {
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

    async fn drop_view(&self, id: &TableId) -> Result<()> {
        let dropped = id.clone();
        let was_there = self.write(move |rows| rows.remove(&dropped, Kind::View)).await?;
        if was_there { Ok(()) } else { Err(Error::not_found(format!("view {id} does not exist"))) }
    }

    async fn new_table_location(&self, id: &TableId, asked: Option<&str>) -> Result<String> {
        let Some(asked) = asked else {
            let parent = self.namespace_folder(&id.namespace).await?;
            check_is_in_no_table(&self.storage, &parent, None).await?;
            let folder = join(&parent, &escape_name(&id.name));
            self.database.check_is_apart_from(&folder)?;
            return Ok(if any_file(&self.storage, &folder, |_| true).await?.is_some() {
                format!("{folder}-{}", uuid::Uuid::new_v4().simple())
            } else {
                folder
            });
        };
        let folder = self.storage.absolute(asked)?;
        self.database.check_is_apart_from(&folder)?;
        let metadata = join(&folder, "metadata");
        let entries = self.database.read(|rows| rows.entries(None)).await?;
        let is_taken = entries.iter().any(|entry| below(&metadata, &entry.metadata_location).is_some());
        if is_taken || self.storage.io().version(&join(&metadata, VERSION_HINT)).await?.is_some() {
            return Err(Error::invalid(format!(
                "{folder} holds another table, and two tables must not share a folder"
            )));
        }
        self.check_no_delta_table_at(&folder).await.map(|()| folder)
    }

    async fn drop_table(self: Arc<Self>, id: &TableId, purge: bool) -> Result<()> {
        if let Some(site) = self.delta_site(id).await? {
            return self.drop_delta(id, site, purge).await;
        }
        let mut doomed = None;
        if purge {
            let table = IcebergTable::load(&(Arc::clone(&self) as _), id).await?.ok_or_else(|| no_such_table(id))?;
            doomed = Some((table.owned_files().await?, table));
        }
        let dropped = id.clone();
        if !self.write(move |rows| rows.remove(&dropped, Kind::Table)).await? {
            return Err(no_such_table(id));
        }
        if let Some((files, table)) = doomed {
            table.purge(files).await;
        }
        Ok(())
    }
}
