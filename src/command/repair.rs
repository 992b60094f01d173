//! FSCK REPAIR TABLE, which takes the data files that are missing out of a table.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray};
use datafusion::sql::sqlparser::ast::Ident;
use futures::{StreamExt, TryStreamExt, stream};

use super::procedures::rewrite::giving_way;
use crate::bind::planner::Planner;
use crate::error::{Error, Result};
use crate::storage::{MAX_CONCURRENT_REQUESTS, Written};
use crate::table::report::texts;
use crate::table::{Change, DeleteKind, Operation, Predicate, RowCommand, ScanFile, Table};
use crate::write;

/// The files that hold a data file's deletes. A vector that takes no bytes of a file lies in the metadata.
fn delete_files(file: &ScanFile) -> impl Iterator<Item = &Arc<str>> {
    let stored =
        file.deletes.iter().filter(|delete| !matches!(&delete.kind, DeleteKind::Vector(bytes) if bytes.is_empty()));
    stored.map(|delete| &delete.path)
}

async fn missing(table: &dyn Table, files: &[Arc<ScanFile>]) -> Result<HashSet<Arc<str>>> {
    let paths: HashSet<_> = files.iter().flat_map(|file| delete_files(file).chain([&file.path])).cloned().collect();
    let look = |path: Arc<str>| async move {
        Ok::<_, Error>(table.storage().io().version(&path).await?.is_none().then_some(path))
    };
    let looks: Vec<_> = paths.into_iter().map(look).collect();
    let found: Vec<_> = stream::iter(looks).buffer_unordered(MAX_CONCURRENT_REQUESTS).try_collect().await?;
    Ok(found.into_iter().flatten().collect())
}

async fn repair(table: Arc<dyn Table>, is_dry_run: bool) -> Result<Vec<ArrayRef>> {
    let files = table.plan(&Predicate::True).await?.files;
    let missing = missing(&*table, &files).await?;
    // Each damaged file, whether it is missing itself, and a missing file of its deletes.
    let mut damaged: Vec<_> = files
        .iter()
        .map(|file| (&file.path, missing.contains(&file.path), delete_files(file).find(|path| missing.contains(*path))))
        .filter(|(_, is_missing, deletes)| *is_missing || deletes.is_some())
        .collect();
    damaged.sort();
    if !is_dry_run && !damaged.is_empty() {
        if let Some((file, _, Some(deletes))) = damaged.iter().find(|(_, is_missing, _)| !is_missing) {
            return Err(Error::not_found(format!(
                "{deletes} is missing, and without it nobody can tell which rows of {file} are deleted; nothing was changed"
            )));
        }
        let removed_files = damaged.iter().map(|(file, ..)| Arc::clone(file)).collect();
        let change = Change::new(Operation::Rows(RowCommand::Delete), table.snapshot_id(), Predicate::True);
        write::commit(&table, Change { removed_files, ..change }, Arc::new(Written::new(table.storage()))).await?;
    }
    Ok(vec![
        texts(damaged.iter().map(|(file, ..)| Some(file))),
        Arc::new(damaged.iter().map(|(_, is_missing, _)| Some(*is_missing)).collect::<BooleanArray>()),
        texts(damaged.iter().map(|(.., deletes)| *deletes)),
        Arc::new(damaged.iter().map(|(.., deletes)| Some(deletes.is_some())).collect::<BooleanArray>()),
    ])
}

impl Planner<'_> {
    pub(super) async fn repair(&mut self, name: &[Ident], is_dry_run: bool) -> Result<Vec<ArrayRef>> {
        let table = if is_dry_run { self.version(name).await? } else { self.target(name).await? }.table;
        giving_way(&table, |table| repair(table, is_dry_run)).await
    }
}
