//! The procedures that delete files, and VACUUM.

use datafusion::arrow::array::RecordBatch;
use datafusion::sql::sqlparser::ast::Ident;

use super::long;
use crate::catalog::AnyTable;
use crate::delta::{DeltaTable, Vacuum};
use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::{Expiry, FileKind, IcebergTable, Properties};
use crate::sql::arguments::{Arguments, Parameter};
use crate::sql::catalogs::Place;
use crate::sql::planner::Planner;
use crate::sql::show::{rows, texts};
use crate::storage::FileEntry;
use crate::storage::location::{below, canonical, join};
use crate::table::{MIN_ORPHAN_AGE_MS, Retries, Table};

pub(super) const EXPIRY_PARAMETERS: &[Parameter] = &[
    "table",
    "older_than?",
    "retain_last?",
    "max_concurrent_deletes?",
    "stream_results?",
    "snapshot_ids?",
    "clean_expired_metadata?",
    "dry_run?",
];

pub(super) const ORPHAN_PARAMETERS: &[Parameter] = &[
    "table",
    "older_than?",
    "location?",
    "dry_run?",
    "max_concurrent_deletes?",
    "file_list_view?",
    "equal_schemes?",
    "equal_authorities?",
    "prefix_mismatch_mode?",
    "prefix_listing?",
    "stream_results?",
];

/// Each with its name in a listing and in Spark's result.
const KINDS: [(FileKind, &str, &str); 6] = [
    (FileKind::Data, "data file", "deleted_data_files_count"),
    (FileKind::PositionDeletes, "position delete file", "deleted_position_delete_files_count"),
    (FileKind::EqualityDeletes, "equality delete file", "deleted_equality_delete_files_count"),
    (FileKind::Manifest, "manifest", "deleted_manifest_files_count"),
    (FileKind::ManifestList, "manifest list", "deleted_manifest_lists_count"),
    (FileKind::Statistics, "statistics file", "deleted_statistics_files_count"),
];

fn ago(milliseconds: i64) -> i64 {
    chrono::Utc::now().timestamp_millis().saturating_sub(milliseconds)
}

/// Whether no running writer can own it.
pub(super) fn is_abandoned(orphan: &FileEntry) -> bool {
    orphan.modified_ms < ago(MIN_ORPHAN_AGE_MS)
}

pub(super) async fn expire_snapshots(table: &IcebergTable, arguments: &Arguments<'_, '_>) -> Result<RecordBatch> {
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
    if arguments.flag("clean_expired_metadata")? == Some(true) {
        return Err(Error::unsupported("clean_expired_metadata is not supported").about("clean_expired_metadata"));
    }
    let files = table.expire(&expiry).await?.files;
    rows(KINDS.map(|(kind, _, column)| (column, long(files.iter().filter(|(own, _)| *own == kind).count()))).into())
}

/// `catalog` is the root of the table's.
pub(super) async fn remove_orphan_files(
    table: &IcebergTable,
    catalog: Place,
    arguments: &Arguments<'_, '_>,
) -> Result<RecordBatch> {
    let is_dry_run = arguments.flag("dry_run")?.unwrap_or(false);
    let older_than = arguments.time("older_than")?.unwrap_or(ago(3 * MIN_ORPHAN_AGE_MS));
    if older_than > ago(MIN_ORPHAN_AGE_MS) && !is_dry_run {
        let error =
            Error::invalid("older_than must be at least 24 hours ago: a younger file may be a running writer's");
        return Err(error.about("older_than"));
    }
    for name in ["file_list_view", "equal_schemes", "equal_authorities"] {
        if arguments.value(name, None)?.is_some() {
            return Err(Error::unsupported(format!("the argument {name} is not supported")).about(name));
        }
    }
    if let Some(mode) = arguments.text("prefix_mismatch_mode")?.filter(|mode| !mode.eq_ignore_ascii_case("error")) {
        return Err(Error::unsupported(format!("prefix_mismatch_mode can only be ERROR, not {mode}")).about(&mode));
    }
    let mut orphans = table.orphans(arguments.text("location")?.as_deref()).await?;
    orphans.retain(|orphan| orphan.modified_ms < older_than);
    spare_other_tables(&mut orphans, table, catalog).await?;
    delete(table, &orphans, is_dry_run).await?;
    rows(vec![("orphan_file_location", texts(orphans.iter().map(|orphan| Some(&orphan.location))))])
}

pub(super) async fn delete(table: &IcebergTable, orphans: &[FileEntry], is_dry_run: bool) -> Result<()> {
    let doomed = orphans.iter().map(|orphan| &orphan.location).filter(|_| !is_dry_run);
    futures::TryStreamExt::try_collect(table.storage().delete_each(doomed)).await
}

/// Leaves out the files in folders that another table of the catalog writes to, by `write.data.path` say. Nothing in
/// such a folder shows whose it is, so this loads every table, but only if there are orphans.
pub(super) async fn spare_other_tables(orphans: &mut Vec<FileEntry>, table: &dyn Table, catalog: Place) -> Result<()> {
    /// A user may keep one table without the right to see the others.
    fn unless_hidden<T: Default>(result: Result<T>) -> Result<T> {
        result.or_else(|error| if error.kind() == ErrorKind::Io { Err(error) } else { Ok(T::default()) })
    }
    if orphans.is_empty() {
        return Ok(());
    }
    let own = table.details();
    let own_folder = join(&canonical(&own.location)?, "");
    for place in unless_hidden(catalog.with_descendants().await)? {
        for name in unless_hidden(place.catalog().tables(&place.namespace).await)? {
            let other = unless_hidden(place.catalog().load(&place.id(&name)).await)?;
            let Some(other) = other.filter(|other| other.metadata.table_uuid != own.id) else { continue };
            let properties = Properties::of(&other.metadata);
            for folder in [properties.data_folder(), properties.metadata_folder()] {
                // A folder above the whole table, such as a bucket that tables share, says nothing of these files.
                let folder = canonical(&folder)?;
                if below(&folder, &own_folder).is_none_or(str::is_empty) {
                    orphans.retain(|file| below(&folder, &file.location).is_none());
                }
            }
        }
    }
    Ok(())
}

async fn vacuum_delta(table: &DeltaTable, catalog: Place, retain_ms: Option<i64>, is_dry_run: bool) -> Result<Vacuum> {
    let mut retries = Retries::new();
    loop {
        let mut vacuum = table.plan_vacuum(retain_ms).await?;
        spare_other_tables(&mut vacuum.orphans, table, catalog.clone()).await?;
        match if is_dry_run { Ok(()) } else { vacuum.run().await } {
            Err(error) if error.kind() == ErrorKind::Conflict && retries.may_run_again(table).await? => {}
            outcome => return outcome.map(|()| vacuum),
        }
    }
}

impl Planner<'_> {
    /// The root of the catalog that a table's name leads into.
    pub(super) fn catalog_of(&self, name: &[Ident]) -> Result<Place> {
        Ok(self.catalogs.split(&name[..name.len().saturating_sub(1)])?.0)
    }

    pub(super) async fn vacuum(
        &mut self,
        name: &[Ident],
        retain_ms: Option<i64>,
        is_dry_run: bool,
    ) -> Result<RecordBatch> {
        let table = self.table(name).await?.table;
        // One that is behind may need files that the table no longer does.
        table.update_mirror().await?;
        let table = match table {
            AnyTable::Iceberg(table) => table,
            AnyTable::Delta(table) => {
                let gone = vacuum_delta(&table, self.catalog_of(name)?, retain_ms, is_dry_run).await?.listing();
                return rows(vec![
                    ("kind", texts(gone.iter().map(|(kind, _)| Some(kind)))),
                    ("name", texts(gone.iter().map(|(_, name)| Some(name)))),
                ]);
            }
        };
        // First, because it may refuse the folder.
        let mut orphans = table.orphans(None).await?;
        orphans.retain(is_abandoned);
        spare_other_tables(&mut orphans, &*table, self.catalog_of(name)?).await?;
        let expired = table.expire(&Expiry { max_age_ms: retain_ms, is_dry_run, ..Expiry::default() }).await?;
        delete(&table, &orphans, is_dry_run).await?;
        let kind = |kind| KINDS.iter().find(|(own, ..)| *own == kind).map_or("file", |(_, name, _)| name);
        let refs = expired.refs.into_iter().map(|name| {
            (if table.metadata().refs.get(&name).is_some_and(|head| head.is_branch()) { "branch" } else { "tag" }, name)
        });
        let (kinds, names): (Vec<_>, Vec<_>) = refs
            .chain(expired.snapshot_ids.iter().map(|id| ("snapshot", id.to_string())))
            .chain(expired.files.into_iter().map(|(own, file)| (kind(own), file)))
            .chain(orphans.into_iter().map(|orphan| ("orphan", orphan.location)))
            .map(|(kind, name)| (Some(kind), Some(name)))
            .unzip();
        rows(vec![("kind", texts(kinds)), ("name", texts(names))])
    }
}
