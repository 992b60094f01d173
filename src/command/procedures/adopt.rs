//! The procedures that take in files and tables where they lie.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::sql::sqlparser::ast::Ident;

use super::long;
use crate::bind::arguments::Arguments;
use crate::bind::planner::Planner;
use crate::catalog::ExistingTable;
use crate::error::{Error, Result};
use crate::table::report::{longs, texts};

/// The folder that the argument `source_table` of `add_files` names.
pub(super) fn source_folder(arguments: &Arguments<'_, '_>) -> Result<String> {
    match arguments.name("source_table").ok().flatten().as_deref() {
        Some([format, folder]) if format.value.eq_ignore_ascii_case("parquet") => Ok(folder.value.clone()),
        _ => {
            let error =
                Error::unsupported("source_table must be a folder of Parquet files, written '`parquet`.`path`'");
            Err(error.about("source_table"))
        }
    }
}

impl Planner<'_> {
    pub(super) async fn add_files(&mut self, name: &[Ident], arguments: &Arguments<'_, '_>) -> Result<Vec<ArrayRef>> {
        let folder = source_folder(arguments)?;
        let (wanted, refuses_duplicates) =
            (arguments.map("partition_filter")?, arguments.flag("check_duplicate_files")?.unwrap_or(true));
        let table = self.target(name).await?.table;
        let [files, partitions] = table.manifests("add_files")?.add_files(&folder, &wanted, refuses_duplicates).await?;
        Ok(vec![long(files), long(partitions)])
    }

    pub(super) async fn register_table(&self, name: &[Ident], arguments: &Arguments<'_, '_>) -> Result<Vec<ArrayRef>> {
        let (home, new) = self.catalogs.new_home(name).await?;
        if let Some((kind, taken)) = home.occupant(new).await? {
            return Err(home.already_has(kind, &taken));
        }
        let file = arguments.required("metadata_file", Arguments::text)?;
        self.commit.watch.begin_sending()?;
        let table =
            Arc::clone(home.catalog()).register_table(&home.id(&new.value), ExistingTable::MetadataFile(&file)).await?;
        let current = table.history().await?.pop();
        let total = |key: &str| longs([current.as_ref().and_then(|commit| commit.metrics.get(key)?.parse().ok())]);
        Ok(vec![longs([table.snapshot_id()]), total("total-records"), total("total-data-files")])
    }

    pub(super) async fn relocate(&mut self, name: &[Ident]) -> Result<Vec<ArrayRef>> {
        let table = self.table(name).await?.table;
        let new = table.manifests("relocate")?.relocate().await?;
        Ok(vec![texts([Some(table.details().location)]), texts([Some(new)])])
    }
}
