//! Ends a transaction, which may have read tables of both formats.

use std::collections::BTreeMap;

use crate::catalog::AnyTable;
use crate::error::Result;
use crate::{delta, iceberg};

/// Gives the tables that it changed. It fails if another commit has changed rows that it read, in any table.
pub(super) async fn commit(iceberg: &iceberg::Transaction, delta: &delta::Transaction) -> Result<Vec<AnyTable>> {
    match (iceberg.changed(), delta.changed()) {
        (None, None) => return Ok(Vec::new()),
        // Two writes that were planned before either ran have passed every earlier check.
        (Some(name), _) => delta.check_is_alone(&name, None)?,
        (None, Some(_)) => {}
    }
    // Holding the turn of a table that was only read keeps this machine's writers from changing it between the check
    // and the commit. Turns are taken in one order, so that two transactions cannot wait for each other.
    let tables = iceberg.tables().into_iter().map(AnyTable::from).chain(delta.tables().into_iter().map(AnyTable::from));
    let tables: BTreeMap<_, _> = tables.map(|table| (table.details().location, table.unattached())).collect();
    let mut turns = Vec::new();
    for table in tables.values() {
        turns.push(table.take_turn().await);
    }
    delta.check_reads().await?;
    if delta.changed().is_some() {
        iceberg.check_reads().await?;
        return Ok(delta.commit().await?.map(AnyTable::from).into_iter().collect());
    }
    Ok(iceberg.commit().await?.into_iter().map(AnyTable::from).collect())
}
