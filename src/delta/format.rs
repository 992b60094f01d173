//! Delta Lake as a [`Format`].

use std::sync::Arc;

use async_trait::async_trait;

use super::protocol::CONSTRAINT_PREFIX;
use super::{DeltaTable, log};
use crate::error::{Error, Result};
use crate::storage::Storage;
use crate::table::{Definition, Feature, FolderFormat, Format, Table, TableFolder};
#[cfg(feature = "distributed")]
use crate::table::{Positions, ScanFile};

#[derive(Debug)]
pub(crate) struct Delta;

#[async_trait]
impl Format for Delta {
    fn name(&self) -> &'static str {
        "delta"
    }

    fn title(&self) -> &'static str {
        "Delta"
    }

    fn has(&self, feature: Feature) -> bool {
        use Feature::*;
        matches!(feature, Constraints | DefaultExpressions | GeneratedColumns | Padding | VersionNumbers)
    }

    fn check_property(&self, key: &str) -> Result<()> {
        let is_mode = key.starts_with("write.") && (key.ends_with(".mode") || key.ends_with(".isolation-level"));
        let hint = match key {
            _ if key.to_lowercase().starts_with(CONSTRAINT_PREFIX) => "is set by ALTER TABLE ... ADD CONSTRAINT",
            _ if is_mode => "is Iceberg's; Delta has delta.enableDeletionVectors and delta.isolationLevel",
            "format-version" | "write.data.path" | "write.wap.enabled" | "sort-order" | "identifier-fields" => {
                "is Iceberg's, and means nothing to a Delta table"
            }
            "location" => "cannot be set",
            _ => return Ok(()),
        };
        Err(Error::unsupported(format!("table property {key} {hint}")).about(key))
    }

    fn metadata_folder(&self) -> &'static str {
        log::FOLDER
    }

    fn is_metadata(&self, folder: &str, _file: &str) -> bool {
        folder == log::FOLDER
    }

    fn in_folder(&self) -> Option<&dyn FolderFormat> {
        Some(self)
    }

    async fn open_read_only(&self, storage: &Storage, path: &str) -> Result<Arc<dyn Table>> {
        let root = storage.absolute(path)?;
        let read_only = Some("delta_scan only reads".to_owned());
        self.open(root.clone(), TableFolder { read_only, ..TableFolder::new(root, storage) }).await
    }

    #[cfg(feature = "distributed")]
    async fn deleted_positions(&self, storage: &Storage, file: &ScanFile) -> Result<Arc<Positions>> {
        super::vectors::load(storage, file).await
    }

    async fn update_mirror(&self, source: &dyn Table, folder: &str) -> Result<Arc<dyn Table>> {
        super::mirror::update(source, TableFolder::new(folder.to_owned(), source.storage())).await
    }
}

#[async_trait]
impl FolderFormat for Delta {
    async fn exists(&self, folder: &TableFolder) -> Result<bool> {
        log::exists(&folder.storage, &folder.root).await
    }

    async fn open(&self, name: String, folder: TableFolder) -> Result<Arc<dyn Table>> {
        Ok(Arc::new(DeltaTable::open(name, folder).await?))
    }

    fn stage_create(&self, name: String, folder: TableFolder, definition: Definition) -> Result<Arc<dyn Table>> {
        Ok(Arc::new(DeltaTable::stage_create(name, folder, definition)?))
    }
}
