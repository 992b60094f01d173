//! What the catalogs that hold Iceberg's tables and views share.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;

use super::WriteFolders;
use crate::error::Result;
use crate::iceberg::spec::view::ViewMetadata;
use crate::iceberg::{Draft, IcebergTable, Properties, Site, TableOperations};
use crate::table::{StoredView, Table, TableId, ViewVersion};

pub(super) async fn load_table(catalog: Arc<dyn TableOperations>, id: &TableId) -> Result<Option<Arc<dyn Table>>> {
    Ok(IcebergTable::load(&catalog, id).await?.map(|table| Arc::new(table) as _))
}

pub(super) fn stage_table(
    catalog: Arc<dyn TableOperations>,
    id: &TableId,
    site: Site,
    draft: Draft,
) -> Result<Arc<dyn Table>> {
    Ok(Arc::new(IcebergTable::stage_create(&catalog, id, site, draft)?))
}

pub(super) async fn write_folders(catalog: &dyn TableOperations, id: &TableId) -> Result<Option<WriteFolders>> {
    Ok(catalog.load(id).await?.map(|table| {
        let properties = Properties::of(&table.metadata);
        let folders = vec![properties.data_folder(), properties.metadata_folder()];
        WriteFolders { table_id: table.metadata.table_uuid.clone(), folders }
    }))
}

/// A catalog that stores views in Iceberg's view format.
#[async_trait]
pub(super) trait ViewOperations: Send + Sync {
    /// Fails with a conflict unless the view is still `old`, or absent if that is `None`.
    async fn commit_view(&self, id: &TableId, old: Option<&IcebergView>, new: &ViewMetadata) -> Result<()>;
}

pub(super) struct IcebergView {
    pub catalog: Arc<dyn ViewOperations>,
    pub id: TableId,
    pub metadata: ViewMetadata,
    pub metadata_location: String,
    /// Why it must not be changed, if so.
    pub read_only: Option<String>,
}

/// The metadata of a view that is to be created in `location`.
pub(super) fn new_view(location: String, properties: BTreeMap<String, String>, version: ViewVersion) -> ViewMetadata {
    changed(ViewMetadata::new(location), properties, Some(version))
}

fn changed(mut view: ViewMetadata, properties: BTreeMap<String, String>, version: Option<ViewVersion>) -> ViewMetadata {
    // First, because a property says how many versions to keep.
    view.properties = properties;
    if let Some(version) = version {
        view.define(version);
    }
    view
}

#[async_trait]
impl StoredView for IcebergView {
    fn location(&self) -> &str {
        &self.metadata.location
    }

    fn properties(&self) -> &BTreeMap<String, String> {
        &self.metadata.properties
    }

    fn current(&self) -> Result<ViewVersion> {
        self.metadata.current()
    }

    async fn commit(&self, properties: BTreeMap<String, String>, version: Option<ViewVersion>) -> Result<()> {
        self.catalog.commit_view(&self.id, Some(self), &changed(self.metadata.clone(), properties, version)).await
    }
}
