//! The tables that were registered from elsewhere, and whose files may therefore be another catalog's too.
//!
//! Such an Iceberg table is loaded with `gc.enabled` set to false, which its next commit then stores. Writing that at
//! registration would put a file into the other catalog's folder, where its upkeep would take it for an orphan.

use super::rows::Rows;
use crate::error::Result;

/// `folder` is an Iceberg table's metadata folder, or a Delta table's own.
const SCHEMA: &str = "CREATE TABLE IF NOT EXISTS nunatak_shared_folders (
    catalog_name VARCHAR(255) NOT NULL, folder VARCHAR(1000) NOT NULL, PRIMARY KEY (catalog_name, folder))";
const IS_FOLDER: &str = "catalog_name = $1 AND folder = $2";

impl Rows<'_> {
    fn has_shared_folders(&self) -> Result<bool> {
        Ok(!self.connection.columns("nunatak_shared_folders")?.is_empty())
    }

    pub fn is_shared(&self, folder: &str) -> Result<bool> {
        let query = format!("SELECT folder FROM nunatak_shared_folders WHERE {IS_FOLDER}");
        Ok(self.has_shared_folders()? && !self.connection.query(&query, &[self.catalog, Some(folder)])?.is_empty())
    }

    pub fn set_shared(&self, folder: &str, is_shared: bool) -> Result<()> {
        let statement = match (is_shared, self.has_shared_folders()?) {
            (false, false) => return Ok(()),
            (false, true) => &format!("DELETE FROM nunatak_shared_folders WHERE {IS_FOLDER}"),
            (true, exists) => {
                if !exists {
                    self.connection.execute(SCHEMA, &[])?;
                }
                "INSERT INTO nunatak_shared_folders VALUES ($1, $2) ON CONFLICT DO NOTHING"
            }
        };
        self.connection.execute(statement, &[self.catalog, Some(folder)]).map(drop)
    }
}
