//! Iceberg's JDBC catalog, in SQLite or PostgreSQL. The embedded catalog `main` is one, with its file in the warehouse folder.

pub(super) mod accounts;
mod by_path;
pub(crate) mod connection;
mod database;
mod folders;
mod libpq;
mod locations;
mod metadata;
mod migrations;
mod open;
mod postgres;
mod rows;
mod shared;
pub(crate) mod sqlite;
mod tls;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;

pub(crate) use self::accounts::Accounts;
pub(crate) use self::by_path::table_at;
use self::database::Database;
use self::rows::{Among, Kind, Rows};
use super::iceberg_objects::{self, ViewOperations};
use super::{Catalog, DEFAULT_NAMESPACE, ExistingTable, LOCATION, Named, NewTable, WriteFolders, no_such_table};
use crate::catalog::folders::FolderCatalog;
use crate::error::{Error, ErrorClass, Result};
use crate::iceberg::{Draft, Site, TableOperations};
use crate::storage::Storage;
use crate::table::folder::check_is_free;
use crate::table::{StoredView, Table, TableId, ViewVersion};

#[derive(Debug, Clone)]
pub(crate) struct SqlCatalog {
    name: String,
    /// Empty if it was attached without one.
    warehouse: String,
    is_embedded: bool,
    database: Arc<Database>,
    storage: Storage,
}

impl SqlCatalog {
    async fn write(&self, change: impl FnOnce(&Rows) -> Result<bool> + Send + 'static) -> Result<bool> {
        if self.is_embedded {
            self.storage.io().create_folder(&self.warehouse).await?;
        }
        self.database.write(change).await
    }

    /// The sorted names of the tables or the views in a namespace: all, or those that `written` could mean.
    async fn names(&self, kind: Kind, namespace: &[String], written: Option<&str>) -> Result<Vec<String>> {
        let namespace = dotted(namespace)?;
        // The database knows the cases of ASCII letters alone.
        let written = written.filter(|name| name.is_ascii()).map(str::to_owned);
        let find = move |rows: &Rows| {
            let among = written.as_ref().map_or(Among::Namespace(&namespace), |name| Among::Named(&namespace, name));
            let entries = rows.entries(among)?.into_iter().filter(|entry| entry.kind == kind);
            let mut names: Vec<_> = entries.map(|entry| entry.name).collect();
            if kind == Kind::Table {
                names.extend(rows.delta_tables(among)?.into_iter().map(|(name, _)| name));
                names.sort();
            }
            Ok(names)
        };
        self.database.read(find).await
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
impl Catalog for SqlCatalog {
    fn name(&self) -> &str {
        &self.name
    }

    fn accounts(&self) -> Result<Accounts<'_>> {
        Ok(Accounts(self))
    }

    fn storage(&self) -> &Storage {
        &self.storage
    }

    fn in_session(&self, session: &Storage) -> Arc<dyn Catalog> {
        Arc::new(Self { storage: self.storage.in_session(session), ..self.clone() })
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
            let is_empty = rows.entries(Among::Namespace(&name))?.is_empty()
                && rows.delta_tables(Among::Namespace(&name))?.is_empty()
                && !rows.namespaces()?.iter().any(|other| other.starts_with(&prefix));
            rows.remove_namespace(&name).map(|()| is_empty)
        })
        .await
    }

    async fn tables(&self, namespace: &[String]) -> Result<Vec<String>> {
        self.names(Kind::Table, namespace, None).await
    }

    async fn candidates(&self, kind: Named, namespace: &[String], written: &str) -> Result<Vec<String>> {
        match kind {
            Named::Table => self.names(Kind::Table, namespace, Some(written)).await,
            Named::View => self.names(Kind::View, namespace, Some(written)).await,
            Named::Namespace => {
                // The exact spelling goes before any other, and finding it takes no listing.
                let is_exact = match dotted(&[namespace, &[written.to_owned()]].concat()) {
                    Ok(name) if self.is_embedded && name == DEFAULT_NAMESPACE => true,
                    Ok(name) => self.database.read(move |rows| rows.has_namespace(&name)).await?,
                    Err(_) => false,
                };
                if is_exact { Ok(vec![written.to_owned()]) } else { self.namespaces(namespace).await }
            }
        }
    }

    async fn load_table(self: Arc<Self>, id: &TableId) -> Result<Option<Arc<dyn Table>>> {
        match iceberg_objects::load_table(Arc::clone(&self) as _, id).await? {
            None => super::folders::load(self, id).await,
            found => Ok(found),
        }
    }

    async fn stage_table(self: Arc<Self>, id: &TableId, new: NewTable) -> Result<Arc<dyn Table>> {
        if new.format.in_folder().is_some() {
            return super::folders::stage(self, id, new).await;
        }
        let draft = Draft::fresh(new.definition, None)?;
        let location = self.new_table_location(id, new.location.as_deref()).await?;
        if new.location.is_some() {
            check_is_free(&self.storage, &location, new.adopts_files).await?;
        }
        let site = Site::at(location, &self.storage);
        iceberg_objects::stage_table(self, id, site, draft)
    }

    async fn register_table(self: Arc<Self>, id: &TableId, table: ExistingTable<'_>) -> Result<Arc<dyn Table>> {
        match table {
            ExistingTable::Folder(format, location) => super::folders::register(self, id, format, location).await,
            ExistingTable::MetadataFile(path) => {
                let table = table_at(&self.storage, path).await?;
                self.register(id, table.stored()).await.map(|()| Arc::new(table) as _)
            }
        }
    }

    fn is_own_location(&self, location: &str) -> bool {
        TableOperations::is_own_location(self, location)
    }

    async fn write_folders(&self, id: &TableId) -> Result<Option<WriteFolders>> {
        iceberg_objects::write_folders(self, id).await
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
        self.names(Kind::View, namespace, None).await
    }

    async fn load_view(self: Arc<Self>, id: &TableId) -> Result<Option<Box<dyn StoredView>>> {
        Ok(self.find_view(id).await?.map(|view| Box::new(view) as _))
    }

    async fn create_view(&self, id: &TableId, properties: BTreeMap<String, String>, first: ViewVersion) -> Result<()> {
        let location = self.new_table_location(id, None).await?;
        self.commit_view(id, None, &iceberg_objects::new_view(location, properties, first)).await
    }

    async fn drop_view(&self, id: &TableId) -> Result<()> {
        let dropped = id.clone();
        let was_there = self.write(move |rows| rows.remove(&dropped, Kind::View)).await?;
        if was_there { Ok(()) } else { Err(Error::of(ErrorClass::TableNotFound, format!("view {id} does not exist"))) }
    }

    async fn drop_table(self: Arc<Self>, id: &TableId, purge: bool) -> Result<()> {
        if self.find_folder(id).await?.is_some() {
            return self.drop_folder_table(id, purge).await;
        }
        let mut doomed = None;
        if purge {
            let table =
                iceberg_objects::load_table(Arc::clone(&self) as _, id).await?.ok_or_else(|| no_such_table(id))?;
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
