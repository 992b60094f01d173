//! OPTIMIZE, which follows the advice of `table_health`.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::sql::sqlparser::ast::{Expr, Ident};

use super::procedures::int;
use super::procedures::rewrite::{giving_way, rewritten_columns, z_order};
use crate::bind::planner::Planner;
use crate::error::{Error, Result};
use crate::syntax::statement::Name;
use crate::table::Table;
use crate::upkeep::{Compaction, Health, Order, Policy, Rewritten};

impl Planner<'_> {
    pub(super) async fn optimize(
        &mut self,
        name: &[Ident],
        condition: Option<Expr>,
        z_columns: &[Name],
    ) -> Result<Vec<ArrayRef>> {
        let (table, is_whole, state) = (self.target(name).await?.table, condition.is_none(), self.state);
        let order = &if z_columns.is_empty() { Order::Table } else { z_order(table.schema(), z_columns)? };
        let filter = &self.file_filter(name, condition).await?;
        let compact = |table: Arc<dyn Table>| async move {
            let compaction = Compaction::new(Arc::clone(&table), filter.clone(), order.clone(), state)?;
            let files = compaction.files().await?;
            let mut groups = Health::of(&*table, &files, &compaction.settings).groups;
            if matches!(order, Order::Z(_)) {
                groups = compaction.not_in_z_order(&files, &groups);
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
