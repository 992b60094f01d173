//! `expire_snapshots` and `remove_orphan_files`.

use datafusion::arrow::array::ArrayRef;

use super::long;
use crate::bind::arguments::Arguments;
use crate::bind::catalogs::Place;
use crate::command::vacuum::spare_other_tables;
use crate::error::{Error, Result};
use crate::storage::FileEntry;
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
    if arguments.flag("clean_expired_metadata")? == Some(true) {
        return Err(Error::unsupported("clean_expired_metadata is not supported").about("clean_expired_metadata"));
    }
    let files = expiration.expire(&expiry).await?.files;
    use FileKind::{Data, EqualityDeletes, Manifest, ManifestList, PositionDeletes, Statistics};
    let count = |kind| long(files.iter().filter(|(own, _)| *own == kind).count());
    Ok([Data, PositionDeletes, EqualityDeletes, Manifest, ManifestList, Statistics].map(count).into())
}

/// `catalog` is the root of the table's.
pub(super) async fn remove_orphan_files(
    table: &dyn Table,
    catalog: Place,
    arguments: &Arguments<'_, '_>,
) -> Result<Vec<ArrayRef>> {
    let expiration = table.expiration("remove_orphan_files")?;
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
    let mut orphans = expiration.orphans(arguments.text("location")?.as_deref()).await?;
    orphans.retain(|orphan| orphan.modified_ms < older_than);
    spare_other_tables(&mut orphans, table, catalog).await?;
    delete(table, &orphans, is_dry_run).await?;
    Ok(vec![texts(orphans.iter().map(|orphan| Some(&orphan.location)))])
}

pub(super) async fn delete(table: &dyn Table, orphans: &[FileEntry], is_dry_run: bool) -> Result<()> {
    let doomed = orphans.iter().map(|orphan| &orphan.location).filter(|_| !is_dry_run);
    futures::TryStreamExt::try_collect(table.storage().delete_each(doomed)).await
}
