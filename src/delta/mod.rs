//! Delta Lake behind the [`Table`](crate::table::Table) trait. `delta_kernel` reads the log and
//! writes checkpoints; the commits are our own.

mod actions;
mod checksum;
mod clustering;
mod columns;
mod commit;
mod conflicts;
mod declared;
mod define;
mod definitions;
mod erasure;
mod features;
mod format;
mod generated;
mod history;
#[cfg(feature = "delta")]
mod kernel;
#[cfg(not(feature = "delta"))]
#[path = "no_kernel.rs"]
mod kernel;
mod keys;
mod log;
mod managed;
mod metadata_tables;
mod mirror;
mod partition;
mod protocol;
mod restore;
mod snapshot;
mod stats;
mod stats_columns;
mod table;
mod transaction;
mod uniform;
mod vacuum;
mod vectors;

pub(crate) use self::format::Delta;
pub(crate) use self::table::DeltaTable;

type Json = serde_json::Value;

fn now_ms() -> i64 {
    chrono::Utc::now().timestamp_millis()
}
