//! A mirror is one format's metadata over the files of a table in another. This is the part that knows neither.

use std::collections::HashMap;
use std::sync::Arc;

use super::schema::{descendants, struct_path};
use super::{Change, Column, ColumnMetrics, DeleteKind, NewFile, Operation, Predicate, RowCommand, ScanFile, Table};
use crate::error::{Error, Result};
use crate::storage::location::{below, canonical, is_same_folder, join};
use crate::storage::{Links, Written};

/// The property of a table that names its mirror's folder.
pub(crate) const MIRROR_LOCATION: &str = "nunatak.mirror.location";
/// The property of a mirror that names its table's folder.
pub(crate) const MIRROR_SOURCE: &str = "nunatak.mirror.source";

pub(crate) fn still_mirrored(table: &str, mirror: &str) -> Error {
    Error::invalid(format!(
        "table {table} has a mirror at {mirror}; UNSET TBLPROPERTIES ('{MIRROR_LOCATION}') and delete that folder first"
    ))
}

/// Fails unless `folder` is free for a mirror of `source`, or `old`, which lies there, is one.
pub(crate) async fn check_is_of(old: Option<&dyn Table>, source: &dyn Table, folder: &str) -> Result<()> {
    let home = source.details().location;
    let (a, b) = (canonical(&home)?, canonical(folder)?);
    let cause = match old.map(|old| old.properties().get(MIRROR_SOURCE)) {
        _ if below(&a, &join(&b, "file")).is_some() || below(&b, &a).is_some() => {
            "must lie apart from the table's own, where a VACUUM would take it for litter"
        }
        Some(Some(own)) if is_same_folder(own, &home) => return Ok(()),
        Some(_) => "holds another table, or another table's mirror",
        // A first try that crashed leaves only vectors and manifests.
        None => match source
            .storage()
            .io()
            .walk(folder, Links::Skip)
            .await?
            .iter()
            .all(|file| [".bin", ".puffin", ".avro", ".tmp"].iter().any(|end| file.location.ends_with(end)))
        {
            true => return super::folder::check_is_in_no_table(source.storage(), folder, None).await,
            false => "is not empty",
        },
    };
    Err(Error::invalid(format!("the folder {folder} {cause}")))
}

fn described(file: &ScanFile, mirror: &dyn Table, columns: &[Column]) -> NewFile {
    let (spec, rows) = (mirror.details().spec, file.record_count);
    let metrics = |column: &Column| {
        let stats = file.column_stats(column);
        let holds_nan = stats.may_hold_nan && column.ty.is_floating();
        let null_count = match (stats.may_hold_null, stats.may_hold_value || holds_nan) {
            (false, _) => Some(0),
            (true, holds_more) => (!holds_more).then_some(rows),
        };
        let (size, nan_count) =
            (file.stats.column_size(column.id).unwrap_or(0), (column.ty.is_floating() && !holds_nan).then_some(0));
        ColumnMetrics {
            column: column.clone(),
            size,
            value_count: Some(rows),
            null_count,
            nan_count,
            lower: stats.lower,
            upper: stats.upper,
        }
    };
    let value = |source_id| file.spec.identity_value(&file.partition, source_id).flatten().cloned();
    NewFile {
        path: file.path.to_string(),
        size: file.size,
        record_count: rows,
        spec_id: spec.spec_id,
        partition: spec.fields.iter().map(|field| value(field.source_id)).collect(),
        columns: columns.iter().map(metrics).collect(),
        split_offsets: Vec::new(),
        sort_order_id: None,
    }
}

/// Whether a mirror's readers find the row ids that the table's files store.
pub(crate) fn shares_row_ids(source: &dyn Table) -> bool {
    source.has_row_lineage() && !source.details().stored_names.without_ids.contains(&super::MetadataColumn::RowId.id())
}

/// Commits to `mirror` whatever makes its rows those of `source`, whose files are `files`. It reads no row.
pub(crate) async fn catch_up(mirror: &dyn Table, source: &dyn Table, files: Vec<Arc<ScanFile>>) -> Result<()> {
    let fields = &source.schema().fields;
    let plain = descendants(fields).filter(|field| struct_path(fields, field.id).is_some());
    let columns: Vec<_> = plain
        .filter_map(|field| {
            Some(Column { id: field.id, ty: field.ty.as_primitive().filter(|ty| ty.is_ordered())?.clone() })
        })
        .collect();
    let shares_ids = shares_row_ids(source);
    let plain_path = |path: &str| {
        path.strip_prefix("file:").map_or_else(|| path.to_owned(), |path| format!("/{}", path.trim_start_matches('/')))
    };
    let mut old: HashMap<_, _> =
        mirror.plan(&Predicate::True).await?.files.into_iter().map(|file| (plain_path(&file.path), file)).collect();
    let (mut change, mut deletes) =
        (Change::new(Operation::Rows(RowCommand::Merge), mirror.snapshot_id(), Predicate::True), Vec::new());
    for file in files {
        if file.deletes.iter().any(|delete| matches!(delete.kind, DeleteKind::Equality(_))) {
            return Err(Error::unsupported(
                "it has equality deletes, which the other format cannot express; OPTIMIZE folds them in",
            ));
        }
        let positions = source.deleted_positions(&file).await?;
        let known = match old.remove(&plain_path(&file.path)) {
            Some(known) if *mirror.deleted_positions(&known).await? == *positions => continue,
            // Only a new entry can have no vector.
            Some(known) if positions.is_empty() => {
                change.removed_files.push(Arc::clone(&known.path));
                None
            }
            other => other,
        };
        let target = known.unwrap_or_else(|| {
            let new = described(&file, mirror, &columns);
            let placed = ScanFile {
                spec: mirror.details().spec,
                partition: Arc::clone(&new.partition),
                ..ScanFile::clone(&file)
            };
            change.first_row_ids.extend(file.first_row_id.filter(|_| shares_ids).map(|id| (new.path.clone(), id)));
            change.added_files.push(new);
            Arc::new(placed)
        });
        deletes.extend((!positions.is_empty()).then(|| (target, (*positions).clone())));
    }
    change.removed_files.extend(old.into_values().map(|file| Arc::clone(&file.path)));
    let written = Written::new(mirror.storage());
    if !deletes.is_empty() {
        change.added_deletes = mirror.write_deletes(deletes, &written).await?;
    }
    let sent = written.hand_over();
    mirror.commit(&change).await.map(drop).inspect_err(|error| sent.settle(error))
}
