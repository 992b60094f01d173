//! Turns a syntax tree into a logical plan: finds what each name means, and loads the tables.
//!
//! Binding changes nothing. A [`Planner`](planner::Planner) lives for one statement, and notes the objects that it
//! reads and writes.

pub(crate) mod arguments;
pub(crate) mod catalogs;
pub(crate) mod columns;
mod constant;
mod constraints;
mod context;
pub(crate) mod copy;
mod data_sources;
pub(crate) mod datasets;
pub(crate) mod decorrelate;
pub(crate) mod environment;
mod health;
mod identity;
mod information_schema;
pub(crate) mod lookup;
pub(crate) mod mentions;
pub(crate) mod names;
pub(crate) mod objects;
pub(crate) mod planner;
mod plans;
pub(crate) mod query;
mod read_files;
pub(crate) mod stream;
pub(crate) mod table_functions;
pub(crate) mod views;
pub(crate) mod write;
