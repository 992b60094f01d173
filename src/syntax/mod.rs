//! SQL as text and as a tree. Nothing here looks up a name.

pub(crate) mod dataset;
pub(crate) mod dialect;
pub(crate) mod parser;
pub(crate) mod statement;
pub(crate) mod trees;
pub(crate) mod type_names;
pub(crate) mod visit;
