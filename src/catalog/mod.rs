//! Catalogs: one trait, and a module for each kind. `attach.rs` lists the kinds, and `formats.rs` the table formats.
//!
//! A catalog holds a table in one of two ways. It can own the pointer to an Iceberg table's current metadata, and then
//! takes part in every commit (`iceberg_objects.rs`). Or it can just name the folder of a table that commits by itself
//! (`folders.rs`). Either way it hands out a [`Table`], and no module above this one asks for the format.

mod attach;
mod configuration;
mod folders;
mod formats;
mod hadoop;
mod iceberg_objects;
mod rest;
pub(crate) mod sql;
mod unity;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;

pub(crate) use attach::Attached;
pub use attach::CatalogOptions;
pub(crate) use configuration::Configuration;
pub(crate) use folders::stage_by_path;
pub(crate) use formats::{
    FORMATS, any_format, format_named, mirror_format, mirror_into, open_read_only, update_mirror,
};
pub(crate) use sql::SqlCatalog;
#[cfg(feature = "serve")]
pub(crate) use sql::accounts::User;

use crate::error::{Error, ErrorClass, Result};
use crate::storage::Storage;
use crate::table::{Definition, Format, StoredView, Table, TableId, ViewVersion};

/// The namespace that a session starts in.
pub(crate) const DEFAULT_NAMESPACE: &str = "default";

/// The namespace property that names the folder of its new tables.
pub(crate) const LOCATION: &str = "location";

/// Names here are exact. Matching them in any letter case is the job of `bind`.
#[async_trait]
pub(crate) trait Catalog: Debug + Send + Sync {
    /// Its name in the session.
    fn name(&self) -> &str;

    fn storage(&self) -> &Storage;

    /// The same catalog, on the same connections, but reaching files with the storage properties of another session.
    fn in_session(&self, session: &Storage) -> Arc<dyn Catalog>;

    /// The names of the namespaces directly inside `parent`, sorted. An empty `parent` is the root.
    async fn namespaces(&self, parent: &[String]) -> Result<Vec<String>>;

    /// The names of one kind in a namespace that `written` could mean, and perhaps others. A catalog that will not list
    /// them for this user gives the name itself, if it exists as it is written.
    async fn candidates(&self, kind: Named, namespace: &[String], _written: &str) -> Result<Vec<String>> {
        self.list(kind, namespace).await
    }

    async fn list(&self, kind: Named, namespace: &[String]) -> Result<Vec<String>> {
        match kind {
            Named::Namespace => self.namespaces(namespace).await,
            Named::Table => self.tables(namespace).await,
            Named::View => self.views(namespace).await,
        }
    }

    /// Returns false if it exists.
    async fn create_namespace(&self, namespace: &[String], properties: BTreeMap<String, String>) -> Result<bool>;

    /// Returns false if it is not empty.
    async fn drop_namespace(&self, namespace: &[String]) -> Result<bool>;

    /// Sorted.
    async fn tables(&self, namespace: &[String]) -> Result<Vec<String>>;

    async fn load_table(self: Arc<Self>, id: &TableId) -> Result<Option<Arc<dyn Table>>>;

    /// That of a new table whose statement names none.
    fn default_format(&self) -> &'static dyn Format {
        FORMATS[0]
    }

    /// A table that exists once its first change is committed.
    async fn stage_table(self: Arc<Self>, id: &TableId, new: NewTable) -> Result<Arc<dyn Table>>;

    /// Gives a name to a table that exists. Its files may be another catalog's too, so upkeep leaves them alone.
    async fn register_table(self: Arc<Self>, _id: &TableId, _table: ExistingTable<'_>) -> Result<Arc<dyn Table>> {
        Err(self.cannot("register a table"))
    }

    /// Removes a table and, with `purge`, its files.
    async fn drop_table(self: Arc<Self>, id: &TableId, purge: bool) -> Result<()>;

    /// Whether a table at this location is where the catalog might have put it.
    fn is_own_location(&self, location: &str) -> bool;

    /// `None` if the table writes only in its own folder, or does not exist.
    async fn write_folders(&self, _id: &TableId) -> Result<Option<WriteFolders>> {
        Ok(None)
    }

    /// Renames a table or a view. Its files stay where they are.
    async fn rename(&self, _from: &TableId, _to: &TableId) -> Result<()> {
        Err(self.cannot("rename a table"))
    }

    async fn namespace_properties(&self, _namespace: &[String]) -> Result<BTreeMap<String, String>> {
        Ok(BTreeMap::new())
    }

    /// A value of `None` removes it.
    async fn set_namespace_property(&self, _namespace: &[String], _key: &str, _value: Option<String>) -> Result<()> {
        Err(self.cannot("store a namespace's comment, location or properties"))
    }

    /// Sorted.
    async fn views(&self, _namespace: &[String]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn load_view(self: Arc<Self>, _id: &TableId) -> Result<Option<Box<dyn StoredView>>> {
        Ok(None)
    }

    /// Fails with a conflict if the name is taken.
    async fn create_view(
        &self,
        _id: &TableId,
        _properties: BTreeMap<String, String>,
        _first: ViewVersion,
    ) -> Result<()> {
        Err(self.cannot("store a view"))
    }

    async fn drop_view(&self, _id: &TableId) -> Result<()> {
        Err(self.cannot("store a view"))
    }

    /// The users and the tokens that it keeps for a server.
    fn accounts(&self) -> Result<sql::Accounts<'_>> {
        Err(self.cannot("keep users"))
    }

    fn cannot(&self, action: &str) -> Error {
        Error::unsupported(format!("a catalog of the type of {} cannot {action}", self.name()))
    }
}

/// What a name in a namespace can stand for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Named {
    Namespace,
    Table,
    View,
}

/// What CREATE TABLE asks for.
pub(crate) struct NewTable {
    pub format: &'static dyn Format,
    /// `None` leaves the folder to the catalog.
    pub location: Option<String>,
    pub definition: Definition,
    /// Whether its first commit will have rows.
    pub has_rows: bool,
    /// Whether the files that its folder holds are to be its own.
    pub adopts_files: bool,
}

/// Where a table lies that is to be registered.
#[derive(Clone, Copy)]
pub(crate) enum ExistingTable<'a> {
    MetadataFile(&'a str),
    Folder(&'static dyn Format, &'a str),
}

/// The folders that a table writes to, which its properties can put anywhere.
pub(crate) struct WriteFolders {
    pub table_id: Option<String>,
    pub folders: Vec<String>,
}

/// Without a value, perhaps a secret, that was typed into the key.
fn option_name(key: &str) -> &str {
    key.split([':', '=', ' ']).next().unwrap_or_default()
}

fn unknown_option(key: &str, own: &[&str]) -> Error {
    let key = option_name(key);
    let known = [&["TYPE"], own, &["table-default.<property>", "and those of storage"]].concat().join(", ");
    Error::invalid(format!("unknown catalog option '{key}'; the options are {known}"))
}

fn no_such_table(id: &TableId) -> Error {
    Error::of(ErrorClass::TableNotFound, format!("table {id} does not exist"))
}

/// Fails for a table that keeps its state in its folder, in a catalog that cannot name folders.
fn check_is_not_in_folder(catalog: &dyn Catalog, format: &dyn Format) -> Result<()> {
    match format.in_folder() {
        Some(_) => Err(catalog.cannot(&format!("hold a {} table", format.title()))),
        None => Ok(()),
    }
}
