//! Reads any table's files: by field id, without deleted rows, with metadata columns.
//!
//! [`Provider`] plans a `DataSourceExec` whose file source opens one split at a time. A split is
//! pruned by file, row group and page statistics with one evaluator, then read in stages, so that
//! columns which no filter needs are decoded only for the rows that pass.

mod bloom;
mod calendar;
mod condition;
mod conversion;
mod decoded;
mod decoding;
mod dynamic_filter;
mod equality;
mod estimate;
mod extremes;
mod fetched;
mod file_columns;
mod filter;
mod footer;
mod foreign;
mod import;
mod key_set;
mod morsel;
mod numbers;
mod origin;
mod parquet;
mod plain;
mod plan;
mod provider;
mod prune;
mod read_ahead;
mod selection;
mod source;
mod split;
mod thrift;
mod twelve_bytes;
#[cfg(feature = "distributed")]
pub(crate) mod wire;

pub(crate) use extremes::WholeFiles;
pub(crate) use file_columns::stored_id;
pub(crate) use filter::{AS_WRITTEN, INTERSECTS, POSITIVE_ZERO, TRANSFORM_PREFIX};
pub(crate) use foreign::{ForeignFile, stored_field_ids};
pub(crate) use import::describe_folder;
pub(crate) use key_set::KeySet;
pub(crate) use origin::Origin;
pub(crate) use parquet::{read_columns, row_count};
pub(crate) use plan::Scan;
pub(crate) use provider::Provider;
pub(crate) use split::Split;
