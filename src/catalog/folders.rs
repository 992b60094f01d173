//! Tables that keep their whole state in their folders, so that a catalog only gives the folder a name.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Catalog, FORMATS, NewTable};
use crate::error::{Context, Error, ErrorClass, Result};
use crate::table::folder::check_is_free;
use crate::table::{CatalogEntry, FolderFormat, Format, Table, TableFolder, TableId};

/// How a table came into a catalog.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Provenance {
    Created,
    /// It existed, so others may know it too.
    Registered,
}

/// A catalog that names folders. The functions below give it the rest of what such tables need.
#[async_trait]
pub(super) trait FolderCatalog: Catalog {
    async fn find_folder(&self, id: &TableId) -> Result<Option<TableFolder>>;

    /// The place for a new table, or of one that is to be registered.
    async fn new_folder(&self, id: &TableId, asked: Option<&str>) -> Result<TableFolder>;

    async fn register_folder(&self, id: &TableId, table: &dyn Table, provenance: Provenance) -> Result<()>;

    /// Whether the table at `root` was registered where it lay, and nobody has claimed its files since.
    async fn is_shared_folder(&self, _root: &str) -> Result<bool> {
        Ok(false)
    }

    async fn claim_folder(&self, _root: &str) -> Result<()> {
        Ok(())
    }
}

#[derive(Debug)]
struct Entry {
    catalog: Arc<dyn FolderCatalog>,
    id: TableId,
}

#[async_trait]
impl CatalogEntry for Entry {
    async fn register(&self, table: &dyn Table) -> Result<()> {
        self.catalog.register_folder(&self.id, table, Provenance::Created).await
    }

    async fn root(&self) -> Result<Option<String>> {
        Ok(self.catalog.find_folder(&self.id).await?.map(|folder| folder.root))
    }

    async fn is_shared(&self, root: &str) -> Result<bool> {
        self.catalog.is_shared_folder(root).await
    }

    async fn claim(&self, root: &str) -> Result<()> {
        self.catalog.claim_folder(root).await
    }
}

fn named(folder: TableFolder, catalog: Arc<dyn FolderCatalog>, id: &TableId) -> TableFolder {
    TableFolder { entry: Some(Arc::new(Entry { catalog, id: id.clone() })), ..folder }
}

fn in_folder(format: &'static dyn Format) -> Result<&'static dyn FolderFormat> {
    format.in_folder().ok_or_else(|| format.lacks("being named by a folder"))
}

pub(super) async fn load(catalog: Arc<dyn FolderCatalog>, id: &TableId) -> Result<Option<Arc<dyn Table>>> {
    let name = format!("{}.{id}", catalog.name());
    let Some(folder) = catalog.find_folder(id).await.context(|| format!("table {name}"))? else { return Ok(None) };
    let folder = named(folder, catalog, id);
    // The catalog does not record the format. The last one need not be asked, as opening the table will tell.
    let formats: Vec<_> = FORMATS.into_iter().filter_map(Format::in_folder).collect();
    for (index, format) in formats.iter().enumerate() {
        if index + 1 == formats.len() || format.exists(&folder).await? {
            return format.open(name, folder).await.map(Some);
        }
    }
    Ok(None)
}

pub(super) async fn stage(catalog: Arc<dyn FolderCatalog>, id: &TableId, new: NewTable) -> Result<Arc<dyn Table>> {
    let name = format!("{}.{id}", catalog.name());
    let folder = named(catalog.new_folder(id, new.location.as_deref()).await?, catalog, id);
    // A folder that the catalog chose is free.
    let must_check = new.location.is_some();
    stage_in(name, folder, new, must_check).await
}

/// A new table that has only its path for a name.
pub(crate) async fn stage_by_path(folder: TableFolder, new: NewTable) -> Result<Arc<dyn Table>> {
    stage_in(folder.root.clone(), folder, new, true).await
}

async fn stage_in(name: String, folder: TableFolder, new: NewTable, must_check: bool) -> Result<Arc<dyn Table>> {
    let (title, keyword) = (new.format.title(), new.format.name());
    if in_folder(new.format)?.exists(&folder).await? {
        let advice = format!("to give it a name, write CREATE TABLE name USING {keyword} LOCATION '...' and no more");
        let cause = format!("{} holds a {title} table already; {advice}", folder.root);
        return Err(Error::of(ErrorClass::TableAlreadyExists, cause));
    }
    if new.definition.schema.fields.is_empty() {
        return Err(no_table_in(&folder, new.format));
    }
    if must_check {
        check_is_free(&folder.storage, &folder.root, new.adopts_files).await?;
    }
    in_folder(new.format)?.stage_create(name, folder, new.definition)
}

pub(super) async fn register(
    catalog: Arc<dyn FolderCatalog>,
    id: &TableId,
    format: &'static dyn Format,
    location: &str,
) -> Result<Arc<dyn Table>> {
    let folder = catalog.new_folder(id, Some(location)).await?;
    if !in_folder(format)?.exists(&folder).await? {
        return Err(no_table_in(&folder, format));
    }
    let table = in_folder(format)?.open(format!("{}.{id}", catalog.name()), folder).await?;
    catalog.register_folder(id, &*table, Provenance::Registered).await.map(|()| table)
}

fn no_table_in(folder: &TableFolder, format: &dyn Format) -> Error {
    let cause = format!("no {} table at {}, and the statement has no columns", format.title(), folder.root);
    Error::of(ErrorClass::TableNotFound, cause)
}
