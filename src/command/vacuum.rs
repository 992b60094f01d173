//! VACUUM, and the care that it shares with the procedures that delete orphans.

use datafusion::arrow::array::ArrayRef;
use datafusion::sql::sqlparser::ast::Ident;

use crate::bind::catalogs::Place;
use crate::bind::planner::Planner;
use crate::catalog::update_mirror;
use crate::error::{ErrorClass, ErrorKind, Result};
use crate::storage::FileEntry;
use crate::storage::location::{below, canonical, join};
use crate::table::report::texts;
use crate::table::{Retries, Table};

/// A user may keep one table without the right to see the others, and another table may be damaged.
fn unless_hidden<T: Default>(result: Result<T>) -> Result<T> {
    use ErrorKind::{InvalidInput, NotFound, Unsupported};
    match result {
        Err(error) if error.class() == ErrorClass::PermissionDenied => Ok(T::default()),
        Err(error) if matches!(error.kind(), InvalidInput | NotFound | Unsupported) => Ok(T::default()),
        other => other,
    }
}

/// Leaves out the files in folders that another table of the catalog writes to, by `write.data.path` say. Nothing in
/// such a folder shows whose it is, so this loads every table, but only if there are orphans.
pub(super) async fn spare_other_tables(orphans: &mut Vec<FileEntry>, table: &dyn Table, catalog: Place) -> Result<()> {
    if orphans.is_empty() {
        return Ok(());
    }
    let own = table.details();
    let own_folder = join(&canonical(&own.location)?, "");
    for place in unless_hidden(catalog.with_descendants().await)? {
        for name in unless_hidden(place.catalog().tables(&place.namespace).await)? {
            let other = unless_hidden(place.catalog().write_folders(&place.id(&name)).await)?;
            for folder in other.into_iter().filter(|other| other.table_id != own.id).flat_map(|other| other.folders) {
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
    ) -> Result<Vec<ArrayRef>> {
        let table = self.table(name).await?.table;
        // One that is behind may need files that the table no longer does.
        update_mirror(&*table).await?;
        let mut retries = Retries::new();
        let gone = loop {
            let mut vacuum = table.plan_vacuum(retain_ms).await?;
            spare_other_tables(vacuum.orphans(), &*table, self.catalog_of(name)?).await?;
            if !is_dry_run {
                self.commit.watch.begin_sending()?;
            }
            match vacuum.run(is_dry_run).await {
                Err(error) if error.kind() == ErrorKind::Conflict && retries.may_run_again(&*table).await? => {}
                outcome => break outcome?,
            }
        };
        Ok(vec![texts(gone.iter().map(|(kind, _)| Some(kind))), texts(gone.iter().map(|(_, name)| Some(name)))])
    }
}
