//! The Delta tables of a SQL catalog. They have a table of their own, which Spark and PyIceberg never look at.

use std::sync::Arc;

use async_trait::async_trait;

use super::SqlCatalog;
use super::rows::{Among, IS_ENTRY, Rows};
use crate::catalog::folders::{self, FolderCatalog, Provenance};
use crate::catalog::no_such_table;
use crate::error::{Error, Result};
use crate::storage::location::{below, is_remote, is_same_folder, join};
use crate::table::TableId;
use crate::table::{Table, TableFolder};

const TABLE: &str = "nunatak_delta_tables";

impl Rows<'_> {
    /// The name and the location of each.
    pub fn delta_tables(&self, among: Among) -> Result<Vec<(String, String)>> {
        if self.has_own(TABLE)? { self.select("table_name, location", TABLE, among) } else { Ok(Vec::new()) }
    }

    pub fn delta_location(&self, id: &TableId) -> Result<Option<String>> {
        if !self.has_own(TABLE)? {
            return Ok(None);
        }
        let query = format!("SELECT location FROM {TABLE} WHERE {IS_ENTRY}");
        Ok(self.connection.rows(&query, &[self.catalog, Some(&id.namespace.join(".")), Some(&id.name)])?.pop())
    }

    pub fn remove_delta(&self, id: &TableId) -> Result<bool> {
        Ok(self.has_own(TABLE)? && self.change_entry(&format!("DELETE FROM {TABLE} WHERE {IS_ENTRY}"), id, &[])?)
    }

    /// Returns false if the name is taken.
    pub fn add_delta(&self, id: &TableId, location: &str) -> Result<bool> {
        self.require_own(TABLE)?;
        let insert = "INSERT INTO nunatak_delta_tables VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
        self.add_namespace(&id.namespace.join("."), &Default::default())?;
        Ok(self.entry(id)?.is_none() && self.change_entry(insert, id, &[Some(location)])?)
    }
}

impl SqlCatalog {
    fn delta_root(&self, stored: &str) -> String {
        if is_remote(stored) || std::path::Path::new(stored).is_absolute() {
            stored.to_owned()
        } else {
            join(&self.warehouse, stored)
        }
    }

    pub(super) async fn check_no_folder_table_at(&self, folder: &str) -> Result<()> {
        let tables = self.database.read(|rows| rows.delta_tables(Among::All)).await?;
        match tables.iter().find(|(_, location)| is_same_folder(&self.delta_root(location), folder)) {
            Some((name, _)) => {
                Err(Error::invalid(format!("{folder} holds the table {name}, and two tables must not share a folder")))
            }
            None => Ok(()),
        }
    }

    pub(super) async fn drop_folder_table(self: Arc<Self>, id: &TableId, purge: bool) -> Result<()> {
        let mut doomed = None;
        if purge {
            let table = folders::load(Arc::clone(&self) as _, id).await?.ok_or_else(|| no_such_table(id))?;
            // This fails if another table has taken the name by the time that the files are listed.
            doomed = Some((table.owned_files().await?, table));
        }
        let dropped = id.clone();
        if !self.write(move |rows| rows.remove_delta(&dropped)).await? {
            return Err(no_such_table(id));
        }
        if let Some((files, table)) = doomed {
            table.purge(files).await;
        }
        Ok(())
    }
}

#[async_trait]
impl FolderCatalog for SqlCatalog {
    async fn find_folder(&self, id: &TableId) -> Result<Option<TableFolder>> {
        let wanted = id.clone();
        let (stored, homes) =
            self.database.read(move |rows| Ok((rows.delta_location(&wanted)?, rows.homes()?))).await?;
        Ok(stored.filter(|_| super::dotted(&id.namespace).is_ok()).map(|stored| {
            let home = homes.into_iter().find(|(folder, warehouse)| *folder == stored && *warehouse != self.warehouse);
            let read_only = home.map(|(_, home)| format!("its warehouse was copied or moved from {home}"));
            TableFolder { read_only, ..TableFolder::new(self.delta_root(&stored), &self.storage) }
        }))
    }

    async fn new_folder(&self, id: &TableId, asked: Option<&str>) -> Result<TableFolder> {
        let root = self.new_table_location(id, asked).await?;
        Ok(TableFolder::new(root.trim_end_matches('/').to_owned(), &self.storage))
    }

    async fn register_folder(&self, id: &TableId, table: &dyn Table, provenance: Provenance) -> Result<()> {
        let root = table.details().location;
        let inside = below(&self.warehouse, &root).filter(|_| self.is_embedded).map(str::to_owned);
        let new = id.clone();
        let warehouse = self.warehouse.clone();
        let added = self.write(move |rows| {
            rows.set_shared(&root, provenance == Provenance::Registered)?;
            match inside {
                Some(relative) => rows.add_delta(&new, &relative),
                None => rows.add_home(&root, &warehouse).and_then(|()| rows.add_delta(&new, &root)),
            }
        });
        if added.await? { Ok(()) } else { Err(Error::conflict(format!("another writer created {id} first"))) }
    }

    async fn is_shared_folder(&self, root: &str) -> Result<bool> {
        let root = root.to_owned();
        self.database.read(move |rows| rows.is_shared(&root)).await
    }

    async fn claim_folder(&self, root: &str) -> Result<()> {
        let root = root.to_owned();
        self.write(move |rows| rows.set_shared(&root, false).map(|()| true)).await.map(drop)
    }
}
