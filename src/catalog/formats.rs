//! The table formats. A new one is added to [`FORMATS`], and nothing above this module then needs to change.

use std::sync::Arc;

use crate::delta::Delta;
use crate::error::{Context, Error, ErrorKind, Result};
use crate::iceberg::Iceberg;
use crate::storage::Storage;
use crate::table::{CommitContext, Format, Table, Version};

pub(crate) static FORMATS: [&dyn Format; 2] = [&Iceberg, &Delta];

/// A mirror that keeps losing to other writers is being kept current by them.
const MAX_MIRROR_ROUNDS: usize = 20;

/// By its name in any letter case.
pub(crate) fn format_named(name: &str) -> Option<&'static dyn Format> {
    FORMATS.into_iter().find(|format| format.name().eq_ignore_ascii_case(name))
}

/// Such as `Iceberg or Delta`.
pub(crate) fn any_format() -> String {
    FORMATS.map(Format::title).join(" or ")
}

/// The table at a path, read-only.
pub(crate) async fn open_read_only(format: &dyn Format, storage: &Storage, path: &str) -> Result<Arc<dyn Table>> {
    match format.name() == Iceberg.name() {
        // Its folder alone may not say which version is current.
        true => Ok(Arc::new(super::sql::table_at(storage, path).await?)),
        false => format.open_read_only(storage, path).await,
    }
}

/// The format in which a table is mirrored: the first that is not its own.
pub(crate) fn mirror_format(table: &dyn Table) -> Result<&'static dyn Format> {
    let other = FORMATS.into_iter().find(|format| format.name() != table.format().name());
    other.ok_or_else(|| Error::internal("there is only one format"))
}

/// Brings a table's mirror, if it has one, up to the newest version of its main branch.
pub(crate) async fn update_mirror(table: &dyn Table) -> Result<()> {
    if table.mirror_folders().is_empty() {
        return Ok(());
    }
    let mut source = table.with_context(CommitContext::default());
    if let Some(branching) = source.as_branching() {
        source = branching.at_version(Version::main())?;
    }
    // The statement may have taken the property away.
    let source = source.refresh().await?;
    for folder in source.mirror_folders() {
        mirror_into(&*source, &folder).await?;
    }
    Ok(())
}

/// Makes the mirror in `folder`, or brings it up to date.
pub(crate) async fn mirror_into(source: &dyn Table, folder: &str) -> Result<()> {
    let format = mirror_format(source)?;
    let about = || format!("cannot mirror table {}", source.name());
    for _ in 1..MAX_MIRROR_ROUNDS {
        match format.update_mirror(source, folder).await {
            // Another writer may have found nothing to do, just before we wrote an older state.
            Ok(shown) if shown.snapshot_id() != source.refresh().await?.snapshot_id() => {}
            Err(error) if error.kind() == ErrorKind::Conflict => {}
            outcome => return outcome.map(drop).context(about),
        }
    }
    format.update_mirror(source, folder).await.map(drop).context(about)
}
