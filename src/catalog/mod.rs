//! Catalogs: one trait, and a module for each kind.

mod attach;
mod configuration;
mod hadoop;
mod rest;
mod sql;
mod table;
mod unity;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;

pub(crate) use attach::Attached;
pub use attach::CatalogOptions;
pub(crate) use configuration::Configuration;
pub(crate) use sql::{SqlCatalog, table_at};
pub(crate) use table::{AnyTable, Entry};

use crate::delta::{self, DeltaTable};
use crate::error::{Error, Result};
use crate::iceberg::spec::metadata::TableMetadata;
use crate::iceberg::spec::view::ViewMetadata;
use crate::iceberg::{CommitOutcome, Draft, Site, StoredTable, TableId, TableOperations};
use crate::storage::Storage;

/// The namespace that a session starts in.
pub(crate) const DEFAULT_NAMESPACE: &str = "default";

/// The namespace property that names the folder of its new tables.
pub(crate) const LOCATION: &str = "location";

/// Names here are exact. Matching them in any case is the job of `sql`.
#[async_trait]
pub(crate) trait Catalog: TableOperations {
    fn storage(&self) -> &Storage;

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

    /// The folder for a new table: the one asked for if it may be used, else the catalog's choice.
    async fn new_table_location(&self, id: &TableId, asked: Option<&str>) -> Result<String>;

    /// Prepares for a table that its first commit will create.
    async fn stage_table(&self, id: &TableId, asked: Option<&str>, _draft: &Draft) -> Result<Site> {
        let location = self.new_table_location(id, asked).await?;
        Ok(Site::at(location, self.storage()))
    }

    /// Whether a table can appear together with its first rows.
    fn stages_tables(&self) -> bool {
        true
    }

    /// Removes a table and, with `purge`, its files.
    async fn drop_table(self: Arc<Self>, id: &TableId, purge: bool) -> Result<()>;

    /// Whether a new table is a Delta table unless its statement says otherwise.
    fn prefers_delta(&self) -> bool {
        false
    }

    async fn find_delta(&self, _id: &TableId) -> Result<Option<delta::Site>> {
        Ok(None)
    }

    /// The place for a new Delta table, or of one that is to be registered.
    async fn stage_delta(&self, _id: &TableId, _asked: Option<&str>) -> Result<delta::Site> {
        Err(self.cannot("hold a Delta table"))
    }

    async fn register_delta(&self, _id: &TableId, _table: &DeltaTable, _provenance: Provenance) -> Result<()> {
        Err(self.cannot("hold a Delta table"))
    }

    /// Whether the Delta table at `root` was registered where it lay, and nobody has claimed its files since.
    async fn is_shared_folder(&self, _root: &str) -> Result<bool> {
        Ok(false)
    }

    async fn claim_folder(&self, _root: &str) -> Result<()> {
        Ok(())
    }

    /// Makes a name for a metadata file that exists. Its files stay another catalog's, so the table gets
    /// `gc.enabled = false`.
    async fn register(&self, _id: &TableId, _table: &StoredTable) -> Result<()> {
        Err(self.cannot("register a table"))
    }

    /// Makes `new` the metadata of a table that was copied or moved, if it is still `old`.
    async fn relocate(&self, id: &TableId, old: &StoredTable, new: &TableMetadata) -> Result<CommitOutcome>;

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

    async fn load_view(&self, _id: &TableId) -> Result<Option<StoredView>> {
        Ok(None)
    }

    /// Fails with a conflict unless the view is still `old`, or absent if that is `None`.
    async fn commit_view(&self, _id: &TableId, _old: Option<&StoredView>, _new: &ViewMetadata) -> Result<()> {
        Err(self.cannot("store a view"))
    }

    async fn drop_view(&self, _id: &TableId) -> Result<()> {
        Err(self.cannot("store a view"))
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

/// How a table came into a catalog.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Provenance {
    Created,
    /// It existed, so others may know it too.
    Registered,
}

#[derive(Debug, Clone)]
pub(crate) struct StoredView {
    pub metadata: ViewMetadata,
    pub metadata_location: String,
    /// Why it must not be changed, if so.
    pub read_only: Option<String>,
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
    Error::not_found(format!("table {id} does not exist"))
}
