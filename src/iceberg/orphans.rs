//! Finds the files in a table's folder that nothing refers to. On any doubt it fails.

use std::collections::HashSet;

use super::IcebergTable;
use super::metadata_files::VERSION_HINT;
use super::reach::Reach;
use super::spec::Json;
use super::spec::metadata::inflated;
use crate::error::{Error, Result, unless_missing};
use crate::storage::location::{below, bucket_and_key, canonical, is_same_folder, join, split};
use crate::storage::{FileEntry, Links};
use crate::table::FileKind;
use crate::table::folder::is_hidden;
use crate::table::{GC_ENABLED, Table};

impl IcebergTable {
    /// Of any age, in `folder` or else the table's.
    pub(super) async fn find_orphans(&self, folder: Option<&str>, spares_aliases: bool) -> Result<Vec<FileEntry>> {
        self.check_owns_files()?;
        let home = canonical(&self.metadata().location)?;
        let folder = folder.map_or(Ok(home.clone()), canonical)?;
        if !self.owns()(&join(&folder, "file")) {
            return Err(Error::invalid(format!("{folder} is not among the folders of table {}", self.name())));
        }
        // What shows that a part of the folder is another table's may lie above that part.
        let (table, mut reach, unnamed) =
            self.unnamed_files(if below(&home, &folder).is_some() { &home } else { &folder }, spares_aliases).await?;
        let earlier = table.metadata_history().await;
        let earlier: HashSet<_> = earlier.iter().filter_map(|file| reach.spelling.of(file).ok()).collect();
        let partitions: Vec<_> =
            table.specs().iter().flat_map(|spec| &spec.fields).map(|field| field.name.clone()).collect();
        let mut orphans = Vec::new();
        for file in unnamed {
            if !earlier.contains(&file.location) {
                table.check_is_own(&file.location).await?;
            }
            let is_hidden = |name: &str| name == VERSION_HINT || is_hidden(name, &partitions);
            if below(&folder, &file.location).is_some_and(|names| !names.split('/').any(is_hidden)) {
                orphans.push(file);
            }
        }
        Ok(orphans)
    }

    /// What the table doesn't name in a data folder outside its own, which other tables may share.
    pub(super) async fn find_strays(&self) -> Result<Vec<FileEntry>> {
        let folder = canonical(&self.properties().data_folder())?;
        match below(&canonical(&self.metadata().location)?, &join(&folder, "file")) {
            Some(_) => Ok(Vec::new()),
            None => Ok(self.unnamed_files(&folder, false).await?.2),
        }
    }

    /// Sorted, with the version of the table that they were held against.
    async fn unnamed_files(&self, folder: &str, spares_aliases: bool) -> Result<(Self, Reach, Vec<FileEntry>)> {
        // Listed first, so that whatever was committed meanwhile is known.
        let mut listed = self.storage().io().walk(folder, Links::Skip).await?;
        let (table, mut reach) = (self.reload().await?, Reach::default());
        reach.add(&table, table.metadata().snapshots.clone(), false).await?;
        let logged = table.metadata().metadata_log.iter().map(|entry| &entry.metadata_file);
        for file in logged.chain(&table.stored.metadata_location) {
            reach.files.insert(reach.spelling.of(file)?, FileKind::Statistics);
        }
        listed.retain(|file| !reach.files.contains_key(&file.location));
        // An access point or another alias may stand for the bucket.
        let keys: HashSet<_> = reach.files.keys().filter_map(|file| Some(bucket_and_key(file)?.1)).collect();
        let has_alias = |file: &FileEntry| bucket_and_key(&file.location).is_some_and(|(_, key)| keys.contains(key));
        listed.retain(|file| !spares_aliases || !has_alias(file));
        if let Some(file) = listed.iter().find(|file| has_alias(file)) {
            let (name, file) = (self.name(), &file.location);
            return Err(Error::invalid(format!("table {name} names {file} under another bucket; nothing was deleted")));
        }
        listed.sort_by(|a, b| a.location.cmp(&b.location));
        Ok((table, reach, listed))
    }

    /// Fails if a file that is no earlier version of the table shows that something else lives in the folder.
    async fn check_is_own(&self, location: &str) -> Result<()> {
        let refusal = |cause: &str| {
            Err(Error::invalid(format!("the folder of table {} holds {cause}; nothing was deleted", self.name())))
        };
        let (parent, name) = split(location);
        let foreign = format!("another table's or catalog's metadata, {location}");
        if name == "catalog.db" || split(parent).1 == "_delta_log" {
            return refusal(&foreign);
        }
        if !name.contains(".metadata.json")
            || name.ends_with(".crc")
            || split(parent).1.starts_with(super::table_path::STAGING)
        {
            return Ok(());
        }
        let content = unless_missing(self.storage().read(location).await)?.unwrap_or_default();
        // One that a killed writer left half-written belongs to no table.
        let Some(json) = inflated(&content).ok().and_then(|json| serde_json::from_slice::<Json>(&json).ok()) else {
            return Ok(());
        };
        let (own, folder) = (self.metadata(), self.properties().metadata_folder());
        if json["table-uuid"].as_str() != own.table_uuid.as_deref() || !is_same_folder(parent, &folder) {
            return refusal(&foreign);
        }
        // A table that was relocated keeps the original's versions, which name the original's folder.
        let is_of_here = json["location"].as_str().is_some_and(|recorded| is_same_folder(recorded, &own.location));
        // Only a Hadoop catalog numbers its files so, and it leaves none that it did not commit.
        let is_hadoop = |file: &str| split(file).1.starts_with('v');
        // A catalog that has registered the table writes its versions with `gc.enabled` false.
        let may_be_shared = json["properties"][GC_ENABLED] == "false"
            || is_hadoop(location)
            || self.stored.metadata_location.as_deref().is_some_and(is_hadoop)
            || !self.home()?.0.is_own_location(&own.location);
        match is_of_here && may_be_shared {
            true => refusal(&format!(
                "a version that another catalog may have committed, {location}; delete that file if none has the table"
            )),
            false => Ok(()),
        }
    }
}
