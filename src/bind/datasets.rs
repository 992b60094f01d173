//! The datasets that a statement can name as if they were tables.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{ObjectName, ObjectNamePart};

use super::mentions::Mentions;
use super::views::View;
use crate::syntax::dataset::Dataset;

#[derive(Debug, Clone, Default)]
pub(crate) struct Datasets {
    pub by_name: HashMap<String, Dataset>,
    /// The tables and the functions that any of them names.
    pub mentions: Mentions,
    /// The plan ids by which their expressions qualify columns.
    pub used_plan_ids: HashSet<i64>,
    /// For a view of a dataset, the temporary views that it reads, as they were at its creation. A job may therefore
    /// read a view, change the rows, and register them under the same name.
    pub views: Vec<Arc<View>>,
}

impl Datasets {
    /// Gives the query that reads it.
    #[cfg(feature = "serve")]
    pub fn add(&mut self, dataset: Dataset) -> Box<datafusion::sql::sqlparser::ast::Query> {
        crate::syntax::trees::select_all(self.name(dataset))
    }

    #[cfg(feature = "serve")]
    pub fn name(&mut self, dataset: Dataset) -> ObjectName {
        let name = format!("dataset {}", self.by_name.len());
        self.by_name.insert(name.clone(), dataset);
        super::names::quoted(&name).into()
    }

    pub fn find(&self, name: &ObjectName) -> Option<&Dataset> {
        if let [ObjectNamePart::Identifier(only)] = &name.0[..] { self.by_name.get(&only.value) } else { None }
    }
}
