//! Opens an Iceberg table by its path. A folder alone doesn't say which of its metadata files is current, unless it
//! is a Hadoop catalog's, so a table in a warehouse of ours is looked up in that warehouse's catalog.

use std::path::Path;

use super::SqlCatalog;
use super::rows::{Among, Kind};
use crate::error::Result;
use crate::iceberg::{IcebergTable, StoredTable, TableOperations};
use crate::storage::Storage;
use crate::storage::location::{below, is_remote, join};
use crate::table::TableId;

/// The table at a folder or a metadata file, read-only.
pub(crate) async fn table_at(storage: &Storage, path: &str) -> Result<IcebergTable> {
    let path = storage.absolute(path)?;
    match in_warehouse(storage, &path).await? {
        Some(stored) => IcebergTable::unattached(path, stored),
        None => IcebergTable::at_path(storage, &path).await,
    }
}

async fn in_warehouse(storage: &Storage, folder: &str) -> Result<Option<StoredTable>> {
    if is_remote(folder) || !Path::new(folder).is_dir() {
        return Ok(None);
    }
    let warehouse = Path::new(folder).ancestors().find(|above| above.join("catalog.db").is_file());
    let Some(warehouse) = warehouse.and_then(Path::to_str) else { return Ok(None) };
    let (catalog, metadata) = (SqlCatalog::new(warehouse, storage.clone())?, join(folder, "metadata"));
    let (entries, homes) = catalog.database.read(|rows| Ok((rows.entries(Among::All)?, rows.homes()?))).await?;
    // In a warehouse that was copied, the catalog names the original's files.
    let lies_here = |location: &str| {
        let moved = homes.iter().filter_map(|(_, home)| Some(join(warehouse, below(home, location)?)));
        moved.chain([location.to_owned()]).any(|file| below(&metadata, &file).is_some())
    };
    match entries.into_iter().find(|entry| entry.kind == Kind::Table && lies_here(&entry.metadata_location)) {
        Some(entry) => {
            let namespace = entry.namespace.split('.').map(str::to_owned).collect();
            catalog.load(&TableId { namespace, name: entry.name }).await
        }
        None => Ok(None),
    }
}
