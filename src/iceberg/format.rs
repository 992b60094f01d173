//! Iceberg as a [`Format`].

use std::sync::Arc;

use async_trait::async_trait;

use super::IcebergTable;
use crate::error::Result;
use crate::storage::Storage;
use crate::table::{Feature, Format, Table};
#[cfg(feature = "distributed")]
use crate::table::{Positions, ScanFile};

#[derive(Debug)]
pub(crate) struct Iceberg;

#[async_trait]
impl Format for Iceberg {
    fn name(&self) -> &'static str {
        "iceberg"
    }

    fn title(&self) -> &'static str {
        "Iceberg"
    }

    fn has(&self, feature: Feature) -> bool {
        matches!(feature, Feature::IdentifierFields | Feature::PartitionEvolution | Feature::SortOrder)
    }

    fn metadata_folder(&self) -> &'static str {
        "metadata"
    }

    fn is_metadata(&self, folder: &str, file: &str) -> bool {
        folder == self.metadata_folder() && file.contains(".metadata.json")
    }

    async fn open_read_only(&self, storage: &Storage, path: &str) -> Result<Arc<dyn Table>> {
        Ok(Arc::new(IcebergTable::at_path(storage, path).await?))
    }

    #[cfg(feature = "distributed")]
    async fn deleted_positions(&self, storage: &Storage, file: &ScanFile) -> Result<Arc<Positions>> {
        super::deletes::load(storage, file).await
    }

    async fn update_mirror(&self, source: &dyn Table, folder: &str) -> Result<Arc<dyn Table>> {
        super::mirror::update(source, folder).await
    }
}
