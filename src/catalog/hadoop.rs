//! A warehouse folder as Spark's Hadoop catalog lays it out. Folders are namespaces and tables, and
//! a commit is the creation of the next `vN.metadata.json`.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Catalog, ExistingTable, NewTable, WriteFolders, check_is_not_in_folder, iceberg_objects, no_such_table};
use crate::error::{Error, Result};
use crate::iceberg::metadata_files::VERSION_HINT;
use crate::iceberg::{Draft, HadoopTables, Site, TableOperations};
use crate::storage::location::{below, is_same_folder, join, local_path, split};
use crate::storage::{FolderEntry, MAX_CONCURRENT_REQUESTS, Storage};
use crate::table::folder::check_has_only;
use crate::table::{Table, TableId};

#[derive(Debug)]
pub(super) struct HadoopCatalog(Arc<HadoopTables>);

impl HadoopCatalog {
    pub fn open(name: &str, warehouse: &str, storage: &Storage) -> Result<Self> {
        let warehouse = storage.absolute(warehouse)?;
        if local_path(&warehouse).is_ok_and(|path| !path.is_dir()) {
            return Err(Error::not_found(format!("the warehouse folder {warehouse} does not exist")));
        }
        Ok(Self(Arc::new(HadoopTables::new(name, &warehouse, storage))))
    }

    async fn new_table_location(&self, id: &TableId, asked: Option<&str>, adopts_files: bool) -> Result<String> {
        let folder = self.0.table_folder(id)?;
        match asked {
            Some(asked) if !is_same_folder(asked, &folder) => {
                Err(Error::invalid(format!("a Hadoop catalog keeps table {id} at {folder}, not at {asked}")))
            }
            // The name leaves no other folder to choose, so what a killed writer left must not bar it.
            _ => check_has_only(&self.0.storage, &folder, |file| adopts_files || is_left_by_a_writer(&folder, file))
                .await
                .map(|()| folder),
        }
    }

    async fn children(&self, namespace: &[String], are_tables: bool) -> Result<Vec<String>> {
        let folder = self.0.folder(namespace)?;
        let entries = self.0.storage.io().list(&folder).await?.into_iter().filter(|entry| entry.is_folder);
        let look = |entry: FolderEntry| {
            let child = join(&folder, &entry.name);
            async move { Ok::<_, Error>((self.0.versions(&child).await?.is_empty() != are_tables).then_some(entry.name)) }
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
impl Catalog for HadoopCatalog {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn storage(&self) -> &Storage {
        &self.0.storage
    }

    fn in_session(&self, session: &Storage) -> Arc<dyn Catalog> {
        let mut tables = HadoopTables::clone(&self.0);
        tables.storage = tables.storage.in_session(session);
        Arc::new(Self(Arc::new(tables)))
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
        let folder = self.0.folder(namespace)?;
        let (parent, name) = split(&folder);
        let is_new = !self.0.storage.io().list(parent).await?.iter().any(|entry| entry.name == name);
        self.0.storage.io().create_folder(&folder).await.map(|()| is_new)
    }

    async fn drop_namespace(&self, namespace: &[String]) -> Result<bool> {
        self.0.storage.io().remove_empty_folder(&self.0.folder(namespace)?).await
    }

    async fn tables(&self, namespace: &[String]) -> Result<Vec<String>> {
        self.children(namespace, true).await
    }

    async fn load_table(self: Arc<Self>, id: &TableId) -> Result<Option<Arc<dyn Table>>> {
        iceberg_objects::load_table(Arc::clone(&self.0) as _, id).await
    }

    async fn stage_table(self: Arc<Self>, id: &TableId, new: NewTable) -> Result<Arc<dyn Table>> {
        check_is_not_in_folder(&*self, new.format)?;
        let draft = Draft::fresh(new.definition, None)?;
        let site =
            Site::at(self.new_table_location(id, new.location.as_deref(), new.adopts_files).await?, self.storage());
        iceberg_objects::stage_table(Arc::clone(&self.0) as _, id, site, draft)
    }

    async fn register_table(self: Arc<Self>, _id: &TableId, table: ExistingTable<'_>) -> Result<Arc<dyn Table>> {
        if let ExistingTable::Folder(format, _) = table {
            check_is_not_in_folder(&*self, format)?;
        }
        Err(self.cannot("register a table"))
    }

    fn is_own_location(&self, _location: &str) -> bool {
        true
    }

    async fn write_folders(&self, id: &TableId) -> Result<Option<WriteFolders>> {
        iceberg_objects::write_folders(&*self.0, id).await
    }

    /// The folder is the table, so its files go with or without `purge`, as in Spark.
    async fn drop_table(self: Arc<Self>, id: &TableId, _purge: bool) -> Result<()> {
        let table = Arc::clone(&self).load_table(id).await?.ok_or_else(|| no_such_table(id))?;
        let (files, folder) = (table.owned_files().await?, self.0.table_folder(id)?);
        // Oldest first, so that a drop that stops half-way leaves the current version.
        for file in
            std::iter::once(join(&join(&folder, "metadata"), VERSION_HINT)).chain(self.0.versions(&folder).await?)
        {
            self.0.storage.io().delete(&file).await?;
        }
        table.purge(files).await;
        Ok(())
    }
}
