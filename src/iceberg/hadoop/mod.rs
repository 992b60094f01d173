//! Tables as Spark's Hadoop catalog commits to them: by creating the next `vN.metadata.json`, if that is absent.

mod spark;

use async_trait::async_trait;

use super::metadata_files::{self, NextVersion, VERSION_HINT, version_of};
use super::spec::metadata::TableMetadata;
use super::{StoredTable, TableCommit, TableOperations};
use crate::error::{Error, Result};
use crate::storage::location::{is_same_folder, join, split};
use crate::storage::{Storage, Syncing};
use crate::table::{CommitOutcome, TableId};

/// The tables below one warehouse folder.
#[derive(Debug, Clone)]
pub(crate) struct HadoopTables {
    name: String,
    warehouse: String,
    pub storage: Storage,
    /// Whether a folder that has only another catalog's metadata files counts as having no table.
    pub ignores_other_catalogs: bool,
}

impl HadoopTables {
    pub fn new(name: &str, warehouse: &str, storage: &Storage) -> Self {
        Self {
            name: name.to_owned(),
            warehouse: warehouse.to_owned(),
            storage: storage.clone(),
            ignores_other_catalogs: false,
        }
    }

    /// Names are folder names as they are, since Spark must find them.
    pub fn folder<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Result<String> {
        names.into_iter().try_fold(self.warehouse.clone(), |folder, name| match name.as_str() {
            "" | "." | ".." => Err(Error::invalid(format!("a Hadoop catalog cannot have the name '{name}'"))),
            _ if name.contains(['/', '\\', '\0']) => {
                Err(Error::invalid(format!("a Hadoop catalog cannot have a slash in the name '{name}'")))
            }
            _ => Ok(join(&folder, name)),
        })
    }

    pub fn table_folder(&self, id: &TableId) -> Result<String> {
        self.folder(id.namespace.iter().chain([&id.name]))
    }

    /// The table's `vN` files, oldest first.
    pub async fn versions(&self, folder: &str) -> Result<Vec<String>> {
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
}

#[async_trait]
impl TableOperations for HadoopTables {
    fn name(&self) -> &str {
        &self.name
    }

    async fn load(&self, id: &TableId) -> Result<Option<StoredTable>> {
        if self.ignores_other_catalogs
            && !self.versions(&self.table_folder(id)?).await?.iter().any(|file| split(file).1.starts_with('v'))
        {
            return Ok(None);
        }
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
}
