//! OPTIMIZE, which follows the advice of `table_health`, and REORG TABLE.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::sql::sqlparser::ast::{Expr, Ident};

use super::procedures::int;
use super::procedures::rewrite::{giving_way, rewritten_columns, z_order};
use crate::bind::planner::Planner;
use crate::error::{Error, Result};
use crate::syntax::statement::Name;
use crate::table::{Predicate, ScanFile, Table};
use crate::upkeep::{Compaction, Health, Order, Policy, Rewritten, partitions};

impl Planner<'_> {
    pub(super) async fn optimize(
        &mut self,
        name: &[Ident],
        condition: Option<Expr>,
        z_columns: &[Name],
        is_full: bool,
    ) -> Result<Vec<ArrayRef>> {
        let (table, is_whole, state) = (self.target(name).await?.table, condition.is_none(), self.state);
        if is_full && table.details().clustering.is_empty() {
            return Err(Error::invalid(format!(
                "OPTIMIZE FULL takes a table with CLUSTER BY, and {} has none",
                table.name()
            )));
        }
        let order = &if z_columns.is_empty() { Order::Table } else { z_order(table.schema(), z_columns)? };
        let filter = &self.file_filter(name, condition).await?;
        let compact = |table: Arc<dyn Table>| async move {
            let compaction = Compaction::new(Arc::clone(&table), filter.clone(), order.clone(), state)?;
            let files = compaction.files().await?;
            let mut groups = Health::of(&*table, &files, &compaction.settings).groups;
            if matches!(order, Order::Z(_)) {
                groups = compaction.not_in_z_order(&files, &groups);
            }
            if is_full {
                let all = Policy { rewrites_all: true, ..Policy::new(compaction.settings.target_file_bytes as u64) };
                groups = all.groups(&files, &compaction.settings);
            }
            match groups.is_empty() {
                true => Ok(Rewritten::default()),
                false => compaction.run(&groups, &Policy::new(compaction.settings.target_file_bytes as u64)).await,
            }
        };
        let mut columns = rewritten_columns(giving_way(&table, compact).await?);
        columns.push(int(if is_whole { tidy_manifests(&*table).await? } else { 0 }));
        Ok(columns)
    }

    /// Rewrites the files that still store deleted rows or dropped columns.
    pub(super) async fn purge(&mut self, name: &[Ident], condition: Option<Expr>) -> Result<Vec<ArrayRef>> {
        let table = self.target(name).await?.table;
        let dropped: HashSet<_> = table.files_with_dropped_columns().await?.into_iter().collect();
        let filter = self.file_filter(name, condition).await?;
        let is_due = |file: &ScanFile| !file.deletes.is_empty() || dropped.contains(&file.path);
        self.rewrite_chosen(&table, &filter, is_due).await.map(rewritten_columns)
    }

    /// Rewrites the files that `filter` leaves and that are due, whatever their sizes.
    pub(super) async fn rewrite_chosen(
        &self,
        table: &Arc<dyn Table>,
        filter: &Predicate,
        is_due: impl Fn(&ScanFile) -> bool + Sync,
    ) -> Result<Rewritten> {
        let (state, is_due) = (self.state, &is_due);
        let compact = |table: Arc<dyn Table>| async move {
            let compaction = Compaction::new(table, filter.clone(), Order::Table, state)?;
            let mut files = compaction.files().await?;
            files.retain(|file| is_due(file));
            let policy = Policy::new(compaction.settings.target_file_bytes as u64);
            compaction.run(&partitions(&files, &compaction.settings), &policy).await
        };
        giving_way(table, compact).await
    }
}

/// Rewrites the manifests if there are too many, and gives the count of those that went.
async fn tidy_manifests(table: &dyn Table) -> Result<usize> {
    if table.as_manifests().is_none() {
        return Ok(0);
    }
    let table = table.refresh().await.map_err(Error::into_lost_race)?;
    let manifests = table.manifests("rewriting manifests")?;
    if !manifests.manifest_counts().await?.are_too_many() {
        return Ok(0);
    }
    let [rewritten, _] = manifests.rewrite_manifests(None, &[], false).await?;
    Ok(rewritten)
}
