//! Chooses the folders of new tables and views.

use super::rows::Among;
use super::{SqlCatalog, dotted};
use crate::catalog::{Catalog, LOCATION};
use crate::error::{Error, Result};
use crate::iceberg::metadata_files::VERSION_HINT;
use crate::storage::location::{below, escape_name, join};
use crate::table::TableId;
use crate::table::folder::{any_file, check_is_in_no_table};

impl SqlCatalog {
    /// The folder that was asked for if it may be used, and otherwise the catalog's choice.
    pub(super) async fn new_table_location(&self, id: &TableId, asked: Option<&str>) -> Result<String> {
        let Some(asked) = asked else {
            let parent = self.namespace_folder(&id.namespace).await?;
            check_is_in_no_table(&self.storage, &parent, None).await?;
            let folder = join(&parent, &escape_name(&id.name));
            self.database.check_is_apart_from(&folder)?;
            return Ok(if any_file(&self.storage, &folder, |_| true).await?.is_some() {
                format!("{folder}-{}", uuid::Uuid::new_v4().simple())
            } else {
                folder
            });
        };
        let folder = self.storage.absolute(asked)?;
        self.database.check_is_apart_from(&folder)?;
        let metadata = join(&folder, "metadata");
        let entries = self.database.read(|rows| rows.entries(Among::All)).await?;
        let is_taken = entries.iter().any(|entry| below(&metadata, &entry.metadata_location).is_some());
        if is_taken || self.storage.io().version(&join(&metadata, VERSION_HINT)).await?.is_some() {
            return Err(Error::invalid(format!(
                "{folder} holds another table, and two tables must not share a folder"
            )));
        }
        self.check_no_folder_table_at(&folder).await.map(|()| folder)
    }

    /// The folder of a namespace's new tables: below the nearest location that is set, or else the warehouse.
    async fn namespace_folder(&self, namespace: &[String]) -> Result<String> {
        let mut base = (self.warehouse.clone(), namespace);
        for (outer, inner) in (1..=namespace.len()).rev().map(|depth| namespace.split_at(depth)) {
            if let Some(location) = self.namespace_properties(outer).await?.remove(LOCATION) {
                base = (self.in_this_copy(self.storage.absolute(&location)?).await?, inner);
                break;
            }
        }
        if base.0.is_empty() {
            let cause = "was attached without the option warehouse, so the namespace or the table needs a LOCATION";
            return Err(Error::invalid(format!("catalog {} {cause}", self.name)));
        }
        Ok(if base.1.is_empty() { base.0 } else { join(&base.0, &escape_name(&dotted(base.1)?)) })
    }

    /// A copied warehouse must not put new tables into the original.
    async fn in_this_copy(&self, folder: String) -> Result<String> {
        if !self.is_embedded {
            return Ok(folder);
        }
        let (homes, inside) = (self.database.read(|rows| rows.homes()).await?, join(&folder, ""));
        let warehouses = homes.iter().map(|(_, warehouse)| warehouse).chain([&self.warehouse]);
        let nearest = warehouses.filter_map(|warehouse| below(warehouse, &inside)).min_by_key(|rest| rest.len());
        Ok(nearest.map_or(folder, |rest| join(&self.warehouse, rest)))
    }
}
