//! The one integration-test binary: linking DataFusion once is enough.

#[cfg(feature = "delta")]
mod buckets;
#[cfg(all(feature = "distributed", feature = "delta", unix))]
mod cluster;
mod commits;
mod damaged_files;
#[cfg(feature = "delta")]
mod delta;
mod dialects;
mod dml_model;
mod embedding;
mod erasure;
mod errors;
mod files;
mod foreign_metadata;
mod guarded_bucket;
mod history;
mod joins;
mod layers;
mod limits;
#[cfg(unix)]
mod long_statements;
mod processes;
mod pruning;
mod random;
mod saved_work;
mod sessions;
mod shell;
mod slt;
mod statements;
mod stored;
mod support;
#[cfg(unix)]
mod terminal;
mod upkeep;
mod writers;
