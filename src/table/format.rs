//! A table format, apart from any one table. `catalog/formats.rs` lists the formats.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;

use super::{Definition, Table};
#[cfg(feature = "distributed")]
use super::{Positions, ScanFile};
use crate::error::{Error, Result};
use crate::storage::Storage;

/// Something that not every format has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Feature {
    Constraints,
    /// It keeps a column's default as SQL, which each writer evaluates anew.
    DefaultExpressions,
    GeneratedColumns,
    IdentifierFields,
    /// It records that a column is a CHAR.
    Padding,
    PartitionEvolution,
    SortOrder,
    /// Its commits are counted from 0, and Spark has a `table_changes` for it.
    VersionNumbers,
}

#[async_trait]
pub(crate) trait Format: Debug + Send + Sync {
    /// As `USING` names it.
    fn name(&self) -> &'static str;

    /// As a sentence names it.
    fn title(&self) -> &'static str;

    fn has(&self, feature: Feature) -> bool;

    /// Fails for a property that would mean nothing to its tables, though the user would expect it to.
    fn check_property(&self, _key: &str) -> Result<()> {
        Ok(())
    }

    /// The folder, within a table's own, that holds its metadata.
    fn metadata_folder(&self) -> &'static str;

    /// Whether a file of this name, in a folder of this name, shows that a table of this format lies there.
    fn is_metadata(&self, folder: &str, file: &str) -> bool;

    /// `None` if its tables need a catalog to say which version is current.
    fn in_folder(&self) -> Option<&dyn FolderFormat> {
        None
    }

    /// The table at a path, for its scan function.
    async fn open_read_only(&self, storage: &Storage, path: &str) -> Result<Arc<dyn Table>>;

    /// What [`Table::deleted_positions`] gives, for an executor, which has a table's files but not the table.
    #[cfg(feature = "distributed")]
    async fn deleted_positions(&self, storage: &Storage, file: &ScanFile) -> Result<Arc<Positions>>;

    /// Brings the mirror in `folder`, which has this format, up to the newest version of `source`, and gives that version.
    async fn update_mirror(&self, source: &dyn Table, folder: &str) -> Result<Arc<dyn Table>>;
}

impl dyn Format {
    /// The table function that reads a table of this format by its path.
    pub fn scan_function(&self) -> String {
        format!("{}_scan", self.name())
    }

    /// The one refusal of whatever a format cannot do.
    pub fn lacks(&self, what: &str) -> Error {
        Error::unsupported(format!("{} tables do not support {what}", self.title()))
    }

    pub fn require(&self, feature: Feature) -> Result<()> {
        let what = match feature {
            Feature::Constraints => "CHECK constraints",
            Feature::DefaultExpressions => "defaults that are kept as SQL",
            Feature::GeneratedColumns => "generated columns and identity columns",
            Feature::IdentifierFields => "identifier fields",
            Feature::PartitionEvolution => "changing the partitioning",
            Feature::Padding => "CHAR",
            Feature::SortOrder => "a write order",
            Feature::VersionNumbers => "version numbers",
        };
        if self.has(feature) { Ok(()) } else { Err(self.lacks(what)) }
    }
}

/// A format whose tables have their whole state in their folders. A catalog only gives such a folder a name.
#[async_trait]
pub(crate) trait FolderFormat: Send + Sync {
    async fn exists(&self, folder: &TableFolder) -> Result<bool>;

    async fn open(&self, name: String, folder: TableFolder) -> Result<Arc<dyn Table>>;

    /// A table that exists once its first change is committed.
    fn stage_create(&self, name: String, folder: TableFolder, definition: Definition) -> Result<Arc<dyn Table>>;
}

/// Where a table of a [`FolderFormat`] lies.
#[derive(Debug, Clone)]
pub(crate) struct TableFolder {
    pub root: String,
    pub storage: Storage,
    /// Why it must not be written, if so.
    pub read_only: Option<String>,
    /// Its name in a catalog. Dropping that leaves the folder, which would go on taking commits that nobody sees.
    pub entry: Option<Arc<dyn CatalogEntry>>,
    /// Set if its commits go through its catalog.
    pub ratifier: Option<Arc<dyn super::Ratifier>>,
}

impl TableFolder {
    /// One that may be written, and that no catalog names.
    pub fn new(root: String, storage: &Storage) -> Self {
        Self { root, storage: storage.clone(), read_only: None, entry: None, ratifier: None }
    }
}

/// The name that a catalog gives a [`TableFolder`].
#[async_trait]
pub(crate) trait CatalogEntry: Debug + Send + Sync {
    /// Gives a new table the name, once its first commit is made.
    async fn register(&self, table: &dyn Table) -> Result<()>;

    /// The folder that the name stands for now.
    async fn root(&self) -> Result<Option<String>>;

    /// Whether the name was given to a table that already lay at `root`, and whose files may be another catalog's too.
    async fn is_shared(&self, root: &str) -> Result<bool>;

    /// Leaves it to the table's own `gc.enabled` from now on.
    async fn claim(&self, root: &str) -> Result<()>;
}
