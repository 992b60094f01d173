//! What a table's properties ask for after a commit. That commit stands whatever happens here.

use datafusion::execution::SessionState;

use crate::catalog::update_mirror;
use crate::error::Result;
use crate::table::{CommitContext, Predicate, Table};
use crate::upkeep::{Compaction, Health, Order, Policy};

pub(crate) async fn follow_commit(table: &dyn Table, state: &SessionState) {
    if let Err(error) = optimize_a_little(table, state).await {
        tracing::warn!("the commit succeeded, but table {} was not optimized: {error}", table.name());
    }
    follow_with_mirror(table).await;
}

pub(super) async fn follow_with_mirror(table: &dyn Table) {
    if let Err(error) = update_mirror(table).await {
        tracing::warn!("the commit succeeded, but its mirror is behind: {error}");
    }
}

async fn optimize_a_little(table: &dyn Table, state: &SessionState) -> Result<()> {
    if !table.properties().optimizes_itself()? {
        return Ok(());
    }
    // The statement goes on reporting its own commit, and only that has its properties.
    let table = table.with_context(CommitContext::default()).refresh().await?;
    let compaction = Compaction::new(table, Predicate::True, Order::Table, state)?;
    let Some(group) = Health::automatic(&compaction.files().await?, &compaction.settings) else { return Ok(()) };
    compaction.run(&[group], &Policy::new(compaction.settings.target_file_bytes as u64)).await.map(drop)
}
