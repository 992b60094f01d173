//! The tables that were registered from elsewhere, and whose files may therefore be another catalog's too.
//!
//! Such an Iceberg table is loaded with `gc.enabled` set to false, which its next commit then stores. Writing that at
//! registration would put a file into the other catalog's folder, where its upkeep would take it for an orphan.

use super::rows::Rows;
use crate::error::Result;

const TABLE: &str = "nunatak_shared_folders";
const IS_FOLDER: &str = "catalog_name = $1 AND folder = $2";

impl Rows<'_> {
    pub fn is_shared(&self, folder: &str) -> Result<bool> {
        let query = format!("SELECT folder FROM {TABLE} WHERE {IS_FOLDER}");
        Ok(self.has_own(TABLE)? && !self.connection.rows::<String>(&query, &[self.catalog, Some(folder)])?.is_empty())
    }

    pub fn set_shared(&self, folder: &str, is_shared: bool) -> Result<()> {
        let statement = if is_shared {
            self.require_own(TABLE)?;
            format!("INSERT INTO {TABLE} VALUES ($1, $2) ON CONFLICT DO NOTHING")
        } else if self.has_own(TABLE)? {
            format!("DELETE FROM {TABLE} WHERE {IS_FOLDER}")
        } else {
            return Ok(());
        };
        self.connection.execute(&statement, &[self.catalog, Some(folder)]).map(drop)
    }
}
