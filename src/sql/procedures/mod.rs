//! CALL, with Spark's procedures, arguments and result columns, and OPTIMIZE and VACUUM.

mod adopt;
mod branches;
mod clean;
mod erase;
mod formats;
mod health;
mod rewrite;
mod statistics;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch};
use datafusion::sql::sqlparser::ast::Ident;

pub(super) use self::health::{follow_commit, follow_with_mirror};
use super::arguments::{Arguments, Parameter};
use super::names::can_mean;
use super::planner::Planner;
use super::statement::{Call, display_name};
use crate::error::{Error, Result};

/// Sorted. The arguments come in Spark's order, and then ours.
pub(super) const PROCEDURES: [(&str, &[Parameter]); 17] = [
    ("add_files", &["table", "source_table", "partition_filter?", "check_duplicate_files?", "parallelism?"]),
    ("ancestors_of", &["table", "snapshot_id?"]),
    ("cherrypick_snapshot", &["table", "snapshot_id"]),
    ("compute_table_stats", &["table", "snapshot_id?", "columns?"]),
    ("erase", &["table", "where", "expire?", "dry_run?"]),
    ("expire_snapshots", clean::EXPIRY_PARAMETERS),
    ("fast_forward", &["table", "branch", "to"]),
    ("mirror", &["table", "format", "location?"]),
    ("register_table", &["table", "metadata_file"]),
    ("relocate", &["table"]),
    ("remove_orphan_files", clean::ORPHAN_PARAMETERS),
    ("rewrite_data_files", &["table", "strategy?", "sort_order?", "options?", "where?", "branch?"]),
    ("rewrite_manifests", &["table", "use_caching?", "spec_id?", "sort_by?"]),
    ("rewrite_position_delete_files", &["table", "options?", "where?"]),
    ("rollback_to_snapshot", &["table", "snapshot_id"]),
    ("rollback_to_timestamp", &["table", "timestamp"]),
    ("set_current_snapshot", &["table", "snapshot_id?", "ref?"]),
];

pub(super) fn writes(name: &[Ident]) -> bool {
    !name.last().is_some_and(|name| can_mean(name, "ancestors_of"))
}

fn longs(values: impl IntoIterator<Item = Option<i64>>) -> ArrayRef {
    Arc::new(Int64Array::from_iter(values))
}

fn long(count: impl TryInto<i64>) -> ArrayRef {
    longs([count.try_into().ok()])
}

fn int(count: impl TryInto<i32>) -> ArrayRef {
    Arc::new(Int32Array::from(vec![count.try_into().ok()]))
}

impl Planner<'_> {
    pub async fn call(&mut self, call: Call) -> Result<RecordBatch> {
        let (name, arguments) = match call {
            Call::Procedure { name, arguments } => (name, arguments),
            Call::Optimize { table, condition, z_order } => {
                return self.optimize(&table, condition.map(|boxed| *boxed), &z_order).await;
            }
            Call::Vacuum { table, retain_ms, is_dry_run } => return self.vacuum(&table, retain_ms, is_dry_run).await,
            Call::Restore { table, clause, point } => return self.restore(&table, clause, &point).await,
        };
        let (catalog, written) = match &name[..] {
            [written] => (None, written),
            [system, written] if can_mean(system, "system") => (None, written),
            [catalog, system, written] if can_mean(system, "system") => (Some(catalog), written),
            _ => {
                return Err(Error::not_found(format!(
                    "procedure {} does not exist; all are in system",
                    display_name(&name)
                )));
            }
        };
        let (procedure, parameters) =
            PROCEDURES.into_iter().find(|(own, _)| can_mean(written, own)).ok_or_else(|| {
                let error = Error::not_found(format!("procedure {written} does not exist")).at(written.span);
                error.suggesting(&written.value, PROCEDURES.map(|(own, _)| own))
            })?;
        let constants = Planner::new(self.environment, self.state);
        let arguments = &Arguments::new(&constants, procedure, parameters, &arguments)?;
        let name = &self.catalogs.within(catalog, arguments.required("table", Arguments::name)?)?;
        if ["expire_snapshots", "remove_orphan_files"].contains(&procedure) {
            self.table(name).await?.table.update_mirror().await?;
        }
        match procedure {
            "mirror" => self.mirror(name, arguments).await,
            "add_files" => self.add_files(name, arguments).await,
            "ancestors_of" => branches::ancestors(
                self.table(name).await?.table.iceberg(procedure)?,
                arguments.integer("snapshot_id")?,
            ),
            "compute_table_stats" => self.compute_table_stats(name, arguments).await,
            "erase" => self.erase(name, arguments).await,
            "expire_snapshots" => {
                clean::expire_snapshots(self.table(name).await?.table.iceberg(procedure)?, arguments).await
            }
            "register_table" => self.register_table(name, arguments).await,
            "relocate" => self.relocate(name).await,
            "remove_orphan_files" => {
                let catalog = self.catalog_of(name)?;
                clean::remove_orphan_files(self.table(name).await?.table.iceberg(procedure)?, catalog, arguments).await
            }
            "rewrite_data_files" => self.rewrite_data_files(name, arguments).await,
            "rewrite_manifests" => {
                rewrite::rewrite_manifests(self.target(name).await?.table.iceberg(procedure)?, arguments).await
            }
            "rewrite_position_delete_files" => self.rewrite_position_delete_files(name, arguments).await,
            _ => {
                let attempt = |head: Arc<_>| async move { branches::move_branch(&head, procedure, arguments).await };
                self.table(name).await?.table.iceberg(procedure)?.commit_with(attempt).await
            }
        }
    }
}
