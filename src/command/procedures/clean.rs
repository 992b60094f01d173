//! `expire_snapshots` and `remove_orphan_files`.

use std::collections::HashSet;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::dataframe::DataFrame;
use datafusion::sql::sqlparser::ast::Ident;
use futures::TryStreamExt;

use super::long;
use crate::bind::arguments::Arguments;
use crate::bind::planner::Planner;
use crate::command::vacuum::spare_other_tables;
use crate::error::{Error, Result};
use crate::storage::FileEntry;
use crate::storage::location::Spelling;
use crate::table::report::texts;
use crate::table::{Expiry, FileKind, MIN_ORPHAN_AGE_MS, Table};

fn ago(milliseconds: i64) -> i64 {
    chrono::Utc::now().timestamp_millis().saturating_sub(milliseconds)
}

pub(super) async fn expire_snapshots(table: &dyn Table, arguments: &Arguments<'_, '_>) -> Result<Vec<ArrayRef>> {
    let expiration = table.expiration("expire_snapshots")?;
    let id = |text: &String| text.parse().map_err(|_| Error::invalid(format!("{text} is not a snapshot id")));
    let ids: Vec<_> = arguments.list("snapshot_ids")?.iter().map(id).collect::<Result<_>>()?;
    let expiry = Expiry {
        older_than: arguments.time("older_than")?,
        max_age_ms: None,
        retain_last: arguments.integer("retain_last")?,
        snapshot_ids: arguments.value("snapshot_ids", None)?.map(|_| ids),
        is_dry_run: arguments.flag("dry_run")?.unwrap_or(false),
    };
    if expiry.retain_last.is_some_and(|count| count < 1) {
        return Err(Error::invalid("retain_last must be at least 1").about("retain_last"));
    }
    if expiry.snapshot_ids.is_some() && expiry.older_than.or(expiry.retain_last).is_some() {
        return Err(Error::invalid("expire_snapshots takes either snapshot_ids, or older_than and retain_last"));
    }
    let cleans_metadata = arguments.flag("clean_expired_metadata")? == Some(true) && !expiry.is_dry_run;
    let files = expiration.expire(&expiry).await?.files;
    if cleans_metadata {
        expiration.remove_unused_definitions().await?;
    }
    use FileKind::{Data, EqualityDeletes, Manifest, ManifestList, PositionDeletes, Statistics};
    let count = |kind| long(files.iter().filter(|(own, _)| *own == kind).count());
    Ok([Data, PositionDeletes, EqualityDeletes, Manifest, ManifestList, Statistics].map(count).into())
}

/// The query for the argument `file_list_view`, if that is given.
pub(super) fn file_list_query(arguments: &Arguments<'_, '_>) -> Result<Option<String>> {
    let query = |name: Vec<Ident>| {
        let view = super::changelog::dotted(&name);
        format!("SELECT CAST(file_path AS STRING), CAST(last_modified AS TIMESTAMP_LTZ) FROM {view}")
    };
    Ok(arguments.name("file_list_view")?.map(query))
}

impl Planner<'_> {
    /// The files that a query lists with a time before `older_than`.
    async fn listed_files(&mut self, query: &str, older_than: i64) -> Result<HashSet<String>> {
        let plan = self.query(self.read(|reader| reader.query(query))?).await?;
        let mut batches = DataFrame::new(self.state.clone(), plan).execute_stream().await?;
        let (mut files, mut spelling) = (HashSet::new(), Spelling::default());
        while let Some(batch) = batches.try_next().await? {
            let (paths, micros) = (cast(batch.column(0), &DataType::Utf8)?, cast(batch.column(1), &DataType::Int64)?);
            for (path, micros) in paths.as_string::<i32>().iter().zip(micros.as_primitive::<Int64Type>()) {
                if let Some(path) = path.filter(|_| micros.is_some_and(|micros| micros / 1000 < older_than)) {
                    files.insert(spelling.of(path)?);
                }
            }
        }
        Ok(files)
    }

    pub(super) async fn remove_orphan_files(
        &mut self,
        name: &[Ident],
        arguments: &Arguments<'_, '_>,
    ) -> Result<Vec<ArrayRef>> {
        let table = self.table(name).await?.table;
        let expiration = table.expiration("remove_orphan_files")?;
        let is_dry_run = arguments.flag("dry_run")?.unwrap_or(false);
        let older_than = arguments.time("older_than")?.unwrap_or(ago(3 * MIN_ORPHAN_AGE_MS));
        if older_than > ago(MIN_ORPHAN_AGE_MS) && !is_dry_run {
            let error =
                Error::invalid("older_than must be at least 24 hours ago: a younger file may be a running writer's");
            return Err(error.about("older_than"));
        }
        // Whichever prefixes are said to be equal, a file that the table names under any other is kept.
        let mut spares_aliases =
            !arguments.map("equal_schemes")?.is_empty() || !arguments.map("equal_authorities")?.is_empty();
        match arguments.text("prefix_mismatch_mode")? {
            Some(mode) if mode.eq_ignore_ascii_case("ignore") => spares_aliases = true,
            Some(mode) if !mode.eq_ignore_ascii_case("error") => {
                return Err(
                    Error::unsupported(format!("prefix_mismatch_mode can be ERROR or IGNORE, not {mode}")).about(&mode)
                );
            }
            _ => {}
        }
        let mut orphans = expiration.orphans(arguments.text("location")?.as_deref(), spares_aliases).await?;
        orphans.retain(|orphan| orphan.modified_ms < older_than);
        if let Some(query) = file_list_query(arguments)? {
            let listed = self.listed_files(&query, older_than).await?;
            orphans.retain(|orphan| listed.contains(&orphan.location));
        }
        spare_other_tables(&mut orphans, &*table, self.catalog_of(name)?).await?;
        delete(&*table, &orphans, is_dry_run).await?;
        Ok(vec![texts(orphans.iter().map(|orphan| Some(&orphan.location)))])
    }
}

pub(super) async fn delete(table: &dyn Table, orphans: &[FileEntry], is_dry_run: bool) -> Result<()> {
    let doomed = orphans.iter().map(|orphan| &orphan.location).filter(|_| !is_dry_run);
    table.storage().delete_each(doomed).try_collect().await
}
