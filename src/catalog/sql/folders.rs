//! The Delta tables of a SQL catalog. They have a table of their own, which Spark and PyIceberg never look at.

use std::sync::Arc;

use async_trait::async_trait;

use super::SqlCatalog;
use super::rows::{IS_ENTRY, Rows, take};
use crate::catalog::folders::{self, FolderCatalog, Provenance};
use crate::catalog::no_such_table;
use crate::error::{Error, Result};
use crate::storage::location::{below, is_remote, is_same_folder, join};
use crate::table::TableId;
use crate::table::{Table, TableFolder};

/// A location inside the embedded catalog's folder is relative to it, so a copy has tables of its own.
const SCHEMA: &str = "CREATE TABLE IF NOT EXISTS nunatak_delta_tables (
    catalog_name VARCHAR(255) NOT NULL, table_namespace VARCHAR(255) NOT NULL, table_name VARCHAR(255) NOT NULL,
    location VARCHAR(1000) NOT NULL, PRIMARY KEY (catalog_name, table_namespace, table_name))";

impl Rows<'_> {
    pub fn has_delta_tables(&self) -> Result<bool> {
        Ok(!self.connection.columns("nunatak_delta_tables")?.is_empty())
    }

    /// The namespace, the name and the location of each, or of those in one namespace.
    pub fn delta_tables(&self, namespace: Option<&str>) -> Result<Vec<[String; 3]>> {
        let query =
            "SELECT * FROM nunatak_delta_tables WHERE catalog_name = $1 AND ($2 IS NULL OR table_namespace = $2)";
        let rows = if self.has_delta_tables()? {
            self.connection.query(query, &[self.catalog, namespace])?
        } else {
            Vec::new()
        };
        Ok(rows
            .into_iter()
            .map(|mut row| ["table_namespace", "table_name", "location"].map(|column| take(&mut row, column)))
            .collect())
    }

    pub fn delta_location(&self, id: &TableId) -> Result<Option<String>> {
        let (query, key) = (
            format!("SELECT location FROM nunatak_delta_tables WHERE {IS_ENTRY}"),
            [self.catalog, Some(&id.namespace.join(".")), Some(&id.name)],
        );
        let mut rows = if self.has_delta_tables()? { self.connection.query(&query, &key)? } else { Vec::new() };
        Ok(rows.pop().map(|mut row| take(&mut row, "location")))
    }

    pub fn remove_delta(&self, id: &TableId) -> Result<bool> {
        Ok(self.has_delta_tables()?
            && self.change_entry(&format!("DELETE FROM nunatak_delta_tables WHERE {IS_ENTRY}"), id, &[])?)
    }

    /// Returns false if the name is taken.
    pub fn add_delta(&self, id: &TableId, location: &str) -> Result<bool> {
        if !self.has_delta_tables()? {
            self.connection.execute(SCHEMA, &[])?;
        }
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
        let tables = self.database.read(|rows| rows.delta_tables(None)).await?;
        match tables.iter().find(|[.., location]| is_same_folder(&self.delta_root(location), folder)) {
            Some([_, name, _]) => {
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
