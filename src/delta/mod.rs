//! Delta Lake behind the [`Table`](crate::table::Table) trait. `delta_kernel` reads the log and
//! writes checkpoints; the commits are our own.

mod actions;
mod columns;
mod commit;
mod conflicts;
mod declared;
mod define;
mod history;
#[cfg(feature = "delta")]
mod kernel;
#[cfg(not(feature = "delta"))]
#[path = "no_kernel.rs"]
mod kernel;
mod keys;
mod log;
mod mirror;
mod partition;
mod protocol;
mod restore;
mod snapshot;
mod stats;
mod stats_columns;
mod table;
mod transaction;
mod vacuum;
mod vectors;

pub(crate) use self::commit::{CommitContext, Registrar};
pub(crate) use self::define::Definition;
pub(crate) use self::log::exists;
pub(crate) use self::mirror::reflect;
pub(crate) use self::protocol::CONSTRAINT_PREFIX;
pub(crate) use self::table::{DeltaTable, Site};
pub(crate) use self::transaction::Transaction;
pub(crate) use self::vacuum::Vacuum;
#[cfg(feature = "distributed")]
pub(crate) use self::vectors::load as deleted_positions;

type Json = serde_json::Value;

fn now_ms() -> i64 {
    chrono::Utc::now().timestamp_millis()
}
