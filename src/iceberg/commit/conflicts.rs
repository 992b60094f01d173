//! Whether a change still holds after the commits that came since its statement began.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::TryStreamExt;

use crate::error::{Error, Result};
use crate::iceberg::IcebergTable;
use crate::iceberg::planning::FileFilter;
use crate::iceberg::spec::manifest::{Content, Status};
use crate::iceberg::spec::metadata::Snapshot;
use crate::table::Version;
use crate::table::schema::descendants;
use crate::table::{Change, DeleteFile, DeleteKind, Operation, Predicate, RowCommand, ScanFile, Table};

pub(super) async fn check(base: &IcebergTable, head: &IcebergTable, change: &Change) -> Result<()> {
    let conflict = |cause: String| {
        Error::conflict(format!(
            "table {} changed while the statement ran: {cause}; nothing was committed",
            base.name()
        ))
    };
    if let Some(cause) = definition_conflict(base, head, change) {
        return Err(conflict(cause));
    }
    if let Some(id) = head.snapshot_with_key()? {
        return Err(conflict(format!("snapshot {id} has its idempotency key")));
    }
    // What read nothing of the table can as well have run after the other commits.
    if change.read_filter == Predicate::False || head.snapshot_id() == change.base_snapshot_id {
        return Ok(());
    }
    let since = head
        .metadata()
        .snapshots_between(change.base_snapshot_id, head.snapshot_id())
        .ok_or_else(|| conflict("it was rolled back or replaced".to_owned()))?;
    let filter = FileFilter::new(head, &change.read_filter);
    let (minds_new_rows, minds_deletes) = match change.operation {
        // Deleting a row that another writer has deleted too changes nothing, unless a subquery saw it.
        Operation::Rows(command) => {
            let is_serializable = head.properties().is_serializable(command)?;
            (is_serializable, command != RowCommand::Delete || (is_serializable && change.has_read_twice))
        }
        // An INSERT that reads its table is a MERGE in all but name.
        Operation::Append => (head.properties().is_serializable(RowCommand::Merge)?, true),
        Operation::Rewrite => (false, false),
        _ => (true, true),
    };
    // A compaction moves rows without changing any, which matters only to the files that we touch.
    for snapshot in
        since.iter().filter(|snapshot| snapshot.operation() != Some("replace") && (minds_new_rows || minds_deletes))
    {
        if let Some(cause) = overlap(head, snapshot, &filter, minds_new_rows, minds_deletes).await? {
            return Err(conflict(format!("snapshot {} {cause}", snapshot.snapshot_id)));
        }
    }
    let Some((path, cause)) = touched_file_conflict(base, head, change).await? else { return Ok(()) };
    let mut culprit = head.snapshot_id();
    for snapshot in since.iter().rev() {
        if touched_file_conflict(base, &head.at(Version::Snapshot(snapshot.snapshot_id))?, change).await?.is_some() {
            culprit = Some(snapshot.snapshot_id);
            break;
        }
    }
    Err(conflict(format!("snapshot {} {cause} {path}", culprit.unwrap_or_default())))
}

/// Whether the files that we wrote no longer suit the table's schema or format version.
fn definition_conflict(base: &IcebergTable, head: &IcebergTable, change: &Change) -> Option<String> {
    let (was, is) = (base.metadata(), head.metadata());
    if was.format_version != is.format_version && change.operation != Operation::Append {
        return Some(format!("it was upgraded to format version {}", is.format_version));
    }
    if was.default_spec_id != is.default_spec_id && change.operation == Operation::ReplacePartitions {
        return Some("its partitioning changed".to_owned());
    }
    if was.current_schema_id == is.current_schema_id {
        return None;
    }
    let was_lost = descendants(&base.schema().fields).find(|old| {
        head.schema().field(old.id).is_none_or(|new| (new.required && !old.required) || !old.ty.widens_to(&new.ty))
    });
    let is_demanded = || {
        descendants(&head.schema().fields)
            .find(|new| new.required && new.initial_default.is_none() && base.schema().field(new.id).is_none())
    };
    was_lost.or_else(is_demanded).map(|field| format!("column {} changed", field.name))
}

/// How a snapshot changed rows that the statement may have read, if it did.
async fn overlap(
    head: &IcebergTable,
    snapshot: &Snapshot,
    filter: &Arc<FileFilter>,
    minds_new_rows: bool,
    minds_deletes: bool,
) -> Result<Option<String>> {
    let (id, filter) = (Some(snapshot.snapshot_id), Arc::clone(filter));
    let manifests = head.manifest_list(snapshot).await?;
    let own = manifests
        .iter()
        .filter(|manifest| manifest.added_snapshot_id == id && filter.might_match_manifest(manifest))
        .cloned()
        .collect();
    let causes = head.visit_manifests(own, &Predicate::True, move |_, spec, manifest| {
        Ok(manifest.entries.iter().filter(|entry| entry.snapshot_id == id).find_map(|entry| {
            let file = &entry.file;
            let cause = match (entry.status, file.content) {
                (Status::Added, Content::Data) if minds_new_rows && filter.might_match_data(spec, file) => "added",
                (Status::Deleted, Content::Data) if minds_deletes && filter.might_match_data(spec, file) => "removed",
                (Status::Added, Content::PositionDeletes | Content::EqualityDeletes)
                    if minds_deletes && filter.might_match_partition(spec.spec_id, file) =>
                {
                    "deleted"
                }
                _ => return None,
            };
            Some(format!("{cause} rows that may match, in {}", file.path))
        }))
    });
    Ok(causes.try_collect::<Vec<_>>().await?.into_iter().flatten().next())
}

/// A file that we remove or delete from must still be there, with the deletes that we saw. Else
/// our vector or copy would bring back rows that the other writer deleted.
async fn touched_file_conflict(
    base: &IcebergTable,
    head: &IcebergTable,
    change: &Change,
) -> Result<Option<(Arc<str>, &'static str)>> {
    let touched: HashSet<_> =
        change.removed_files.iter().chain(change.added_deletes.iter().map(|deletes| &deletes.data_file)).collect();
    if touched.is_empty() {
        return Ok(None);
    }
    // A later equality delete hits a compaction's files too, if they stay in their partition.
    let matters = |file: &ScanFile, delete: &DeleteFile| {
        let stays = change.added_files.iter().all(|new| new.spec_id == file.spec.spec_id);
        !(change.operation == Operation::Rewrite && stays && matches!(delete.kind, DeleteKind::Equality(_)))
    };
    let deletes_in = async |table: &IcebergTable| {
        let files =
            table.plan(&change.read_filter).await?.files.into_iter().filter(|file| touched.contains(&file.path));
        Ok::<HashMap<_, HashSet<_>>, Error>(
            files
                .map(|file| {
                    (
                        Arc::clone(&file.path),
                        file.deletes.iter().filter(|delete| matters(&file, delete)).cloned().collect(),
                    )
                })
                .collect(),
        )
    };
    let (before, now) = (deletes_in(base).await?, deletes_in(head).await?);
    Ok(touched.iter().find_map(|path| match now.get(*path) {
        None => Some((Arc::clone(path), "removed")),
        Some(deletes) if Some(deletes) != before.get(*path) => Some((Arc::clone(path), "deleted rows of")),
        Some(_) => None,
    }))
}
