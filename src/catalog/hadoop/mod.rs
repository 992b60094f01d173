//! A warehouse folder as Spark's Hadoop catalog lays it out. Folders are namespaces and tables, and
//! a commit is the creation of the next `vN.metadata.json`.

mod spark;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Catalog, no_such_table};
use crate::error::{Error, Result};
use crate::iceberg::metadata_files::{self, NextVersion, VERSION_HINT, version_of};
use crate::iceberg::spec::metadata::TableMetadata;
use crate::iceberg::{CommitOutcome, IcebergTable, StoredTable, TableCommit, TableId, TableOperations};
use crate::storage::location::{below, is_same_folder, join, local_path, split};
use crate::storage::{FolderEntry, MAX_CONCURRENT_REQUESTS, Storage, Syncing};
use crate::table::folder::check_has_only;

#[derive(Debug)]
pub(super) struct HadoopCatalog {
    name: String,
    warehouse: String,
    storage: Storage,
}

impl HadoopCatalog {
    pub fn open(name: &str, warehouse: &str, storage: &Storage) -> Result<Self> {
        let warehouse = storage.absolute(warehouse)?;
        if local_path(&warehouse).is_ok_and(|path| !path.is_dir()) {
            return Err(Error::not_found(format!("the warehouse folder {warehouse} does not exist")));
        }
        Ok(Self::new(name, &warehouse, storage))
    }

    pub fn new(name: &str, warehouse: &str, storage: &Storage) -> Self {
        Self { name: name.to_owned(), warehouse: warehouse.to_owned(), storage: storage.clone() }
    }

    /// Names are folder names as they are, since Spark must find them.
    fn folder<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Result<String> {
        names.into_iter().try_fold(self.warehouse.clone(), |folder, name| match name.as_str() {
            "" | "." | ".." => Err(Error::invalid(format!("a Hadoop catalog cannot have the name '{name}'"))),
            _ if name.contains(['/', '\\', '\0']) => {
                Err(Error::invalid(format!("a Hadoop catalog cannot have a slash in the name '{name}'")))
            }
            _ => Ok(join(&folder, name)),
        })
    }

    fn table_folder(&self, id: &TableId) -> Result<String> {
        self.folder(id.namespace.iter().chain([&id.name]))
    }

    /// The table's `vN` files, oldest first.
    async fn versions(&self, folder: &str) -> Result<Vec<String>> {
        let folder = join(folder, "metadata");
        let files = self.storage.io().list(&folder).await?.into_iter().filter(|file| version_of(&file.name).is_some());
        let mut files: Vec<_> = files.map(|file| join(&folder, &file.name)).collect();
        files.sort_by_key(|file| version_of(file));
        Ok(files)
    }

    async fn hint(&self, folder: &str, version: u64) {
        if let Err(error) =
            self.storage.io().publish(&join(folder, VERSION_HINT), version.to_string().into(), true).await
        {
            tracing::warn!("the commit succeeded, but the version hint is stale: {error}");
        }
    }

    async fn children(&self, namespace: &[String], are_tables: bool) -> Result<Vec<String>> {
        let folder = self.folder(namespace)?;
        let entries = self.storage.io().list(&folder).await?.into_iter().filter(|entry| entry.is_folder);
        let look = |entry: FolderEntry| {
            let child = join(&folder, &entry.name);
            async move { Ok::<_, Error>((self.versions(&child).await?.is_empty() != are_tables).then_some(entry.name)) }
        };
        let found = stream::iter(entries.map(look).collect::<Vec<_>>()).buffered(MAX_CONCURRENT_REQUESTS);
        let mut names: Vec<_> = found.try_collect::<Vec<_>>().await?.into_iter().flatten().collect();
        names.sort();
        Ok(names)
    }
}

/// Whether a file in a table's folder is named as Iceberg's writers name theirs, by a UUID after at most some numbers.
fn is_left_by_a_writer(folder: &str, file: &str) -> bool {
    let name = split(file).1.trim_start_matches('.').trim_start_matches("snap-");
    let starts = std::iter::successors(Some(name), |rest| {
        rest.split_once('-')
            .filter(|(number, _)| number.bytes().all(|byte| byte.is_ascii_digit()))
            .map(|(_, rest)| rest)
    });
    below(folder, file).is_some_and(|path| path.starts_with("data/") || path.starts_with("metadata/"))
        && starts.filter_map(|rest| rest.get(..36)).any(|id| id.parse::<uuid::Uuid>().is_ok())
}

#[async_trait]
impl TableOperations for HadoopCatalog {
    fn name(&self) -> &str {
        &self.name
    }

    async fn load(&self, id: &TableId) -> Result<Option<StoredTable>> {
        let storage = self.storage.metered();
        let Some(location) = metadata_files::newest(&storage, &self.table_folder(id)?).await? else {
            return Ok(None);
        };
        // A version hint can name a file of another catalog's.
        let is_ours = split(&location).1.starts_with('v');
        let mut table = metadata_files::open(&storage, location).await?;
        if !is_ours {
            table.read_only.get_or_insert_with(|| {
                "its metadata files are another catalog's, which would not see our commits".to_owned()
            });
        }
        Ok(Some(table))
    }

    async fn commit(&self, commits: &[TableCommit], files: Syncing) -> Result<CommitOutcome> {
        let [commit] = commits else { return Err(Error::unsupported("a Hadoop catalog commits one table at a time")) };
        let Some(next) = NextVersion::prepare(self.load(&commit.id).await?.as_ref(), commit, 1)? else {
            return Ok(CommitOutcome::LostRace);
        };
        let folder = join(&self.table_folder(&commit.id)?, "metadata");
        if !is_same_folder(&folder, &next.folder) {
            return Err(Error::invalid("a table in a Hadoop catalog cannot set write.metadata.path"));
        }
        let (io, location) = (self.storage.io(), join(&folder, &format!("v{}{}", next.version, next.suffix)));
        files.wait().await?;
        if !io.publish(&location, next.content.clone(), false).await?
            || spark::secure(&self.storage, &location, &next.content, next.version).await? == CommitOutcome::LostRace
        {
            return Ok(CommitOutcome::LostRace);
        }
        next.check_is_first(&self.storage).await?;
        self.hint(&folder, next.version).await;
        next.committed(&self.storage, &location).await;
        Ok(CommitOutcome::Committed)
    }
}

#[async_trait]
impl Catalog for HadoopCatalog {
    fn storage(&self) -> &Storage {
        &self.storage
    }

    async fn relocate(&self, id: &TableId, old: &StoredTable, new: &TableMetadata) -> Result<CommitOutcome> {
        let (io, folder) = (self.storage.io(), join(&self.table_folder(id)?, "metadata"));
        let version =
            old.metadata_location.as_deref().and_then(version_of).map_or(1, |version| version.saturating_add(1));
        let (suffix, content) = metadata_files::encode(Some(&old.metadata), new)?;
        if !io.publish(&join(&folder, &format!("v{version}{suffix}")), content, false).await? {
            return Ok(CommitOutcome::LostRace);
        }
        self.hint(&folder, version).await;
        Ok(CommitOutcome::Committed)
    }

    async fn namespaces(&self, parent: &[String]) -> Result<Vec<String>> {
        self.children(parent, false).await
    }

    async fn create_namespace(&self, namespace: &[String], properties: BTreeMap<String, String>) -> Result<bool> {
        if !properties.is_empty() {
            return Err(Error::unsupported(
                "a Hadoop catalog cannot store a namespace's comment, location or properties",
            ));
        }
        let folder = self.folder(namespace)?;
        let (parent, name) = split(&folder);
        let is_new = !self.storage.io().list(parent).await?.iter().any(|entry| entry.name == name);
        self.storage.io().create_folder(&folder).await.map(|()| is_new)
    }

    async fn drop_namespace(&self, namespace: &[String]) -> Result<bool> {
        self.storage.io().remove_empty_folder(&self.folder(namespace)?).await
    }

    async fn tables(&self, namespace: &[String]) -> Result<Vec<String>> {
        self.children(namespace, true).await
    }

    async fn new_table_location(&self, id: &TableId, asked: Option<&str>) -> Result<String> {
        let folder = self.table_folder(id)?;
        match asked {
            Some(asked) if !is_same_folder(asked, &folder) => {
                Err(Error::invalid(format!("a Hadoop catalog keeps table {id} at {folder}, not at {asked}")))
            }
            // The name leaves no other folder to choose, so what a killed writer left must not bar it.
            _ => {
                check_has_only(&self.storage, &folder, |file| is_left_by_a_writer(&folder, file)).await.map(|()| folder)
            }
        }
    }

    /// The folder is the table, so its files go with or without `purge`, as in Spark.
    async fn drop_table(self: Arc<Self>, id: &TableId, _purge: bool) -> Result<()> {
        let table = IcebergTable::load(&(Arc::clone(&self) as _), id).await?.ok_or_else(|| no_such_table(id))?;
        let (files, folder) = (table.owned_files().await?, self.table_folder(id)?);
        // Oldest first, so that a drop that stops half-way leaves the current version.
        for file in std::iter::once(join(&join(&folder, "metadata"), VERSION_HINT)).chain(self.versions(&folder).await?)
        {
            self.storage.io().delete(&file).await?;
        }
        table.purge(files).await;
        Ok(())
    }
}
