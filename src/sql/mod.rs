//! SQL: parsing, resolving names, and running statements.

mod alter;
mod arguments;
mod bind;
mod catalogs;
mod commands;
mod constant;
mod context;
mod copy;
mod ddl;
mod definition;
mod delta;
mod dialect;
mod functions;
mod information_schema;
mod layout;
mod lookup;
mod names;
mod optimizer;
mod parser;
mod planner;
mod procedures;
mod read_files;
mod rerun;
mod session;
mod settings;
mod show;
mod statement;
mod stream;
mod subquery;
mod table_functions;
mod transaction;
mod views;
mod visit;

pub use layout::PartitionLayout;
pub use parser::{Splitter, split_statements};
pub use session::Session;

/// What a plan can hold of this layer's making.
#[cfg(feature = "distributed")]
pub(crate) mod parts {
    pub(crate) use super::dialect::{Chain, Product, StepFunction, decimal_sum, install as with_dialect, sliding};
    pub(crate) use super::functions::Conversion;
    pub(crate) use super::optimizer::{FewGroupsExec, ForgetExec, Kept};
    pub(crate) use super::subquery::at_most_one;
}

#[cfg(test)]
pub(crate) fn check_syntax(sql: &str, options: &datafusion::config::ConfigOptions) -> crate::Result<()> {
    parser::parse(sql, &[("name".to_owned(), "db.t".to_owned())].into(), options).map(drop)
}
