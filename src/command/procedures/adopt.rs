//! The procedures that take in files and tables where they lie.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::sql::sqlparser::ast::Ident;

use super::{int, long};
use crate::bind::arguments::Arguments;
use crate::bind::planner::Planner;
use crate::catalog::ExistingTable;
use crate::error::{Error, Result};
use crate::syntax::statement::CreateTable;
use crate::table::report::{longs, texts};
use crate::table::{GC_ENABLED, PathRewrite};

/// The folder that the argument `source_table` names.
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

    /// A new table in a folder of its own, which begins with another folder's files and never deletes those.
    pub(super) async fn snapshot(&mut self, name: &[Ident], arguments: &Arguments<'_, '_>) -> Result<Vec<ArrayRef>> {
        let mut properties = arguments.map("properties")?;
        properties.extend(
            [(GC_ENABLED, "false"), ("snapshot", "true")].map(|(key, value)| (key.to_owned(), value.to_owned())),
        );
        let create =
            CreateTable { location: arguments.text("location")?, properties, ..CreateTable::named(name.to_vec()) };
        self.commit.watch.begin_sending()?;
        Ok(vec![long(self.create_from_files(create, &source_folder(arguments)?).await?)])
    }

    /// A new table that takes over a folder and its files.
    pub(super) async fn migrate(&mut self, name: &[Ident], arguments: &Arguments<'_, '_>) -> Result<Vec<ArrayRef>> {
        if arguments.text("backup_table_name")?.is_some() {
            return Err(Error::unsupported("migrate starts from a folder, so there is no table to back up")
                .about("backup_table_name"));
        }
        let folder = arguments.text("location")?;
        let folder = folder
            .ok_or_else(|| Error::invalid("migrate needs the folder of the Parquet files, as location => '...'"))?;
        let (location, properties) = (Some(folder.clone()), arguments.map("properties")?);
        let create = CreateTable { location, properties, adopts_files: true, ..CreateTable::named(name.to_vec()) };
        self.commit.watch.begin_sending()?;
        Ok(vec![long(self.create_from_files(create, &folder).await?)])
    }

    pub(super) async fn rewrite_table_path(
        &mut self,
        name: &[Ident],
        arguments: &Arguments<'_, '_>,
    ) -> Result<Vec<ArrayRef>> {
        let rewrite = PathRewrite {
            source_prefix: arguments.required("source_prefix", Arguments::text)?,
            target_prefix: arguments.required("target_prefix", Arguments::text)?,
            start_version: arguments.text("start_version")?,
            end_version: arguments.text("end_version")?,
            staging_location: arguments.text("staging_location")?,
            creates_file_list: arguments.flag("create_file_list")?.unwrap_or(true),
        };
        let done = self.table(name).await?.table.manifests("rewrite_table_path")?.rewrite_table_path(&rewrite).await?;
        let list = done.file_list.as_deref().unwrap_or("N/A");
        Ok(vec![texts([Some(&done.latest_version)]), texts([Some(list)]), int(done.manifests), int(done.delete_files)])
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
