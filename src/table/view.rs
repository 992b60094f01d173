//! A view that a catalog stores.

use std::collections::BTreeMap;

use async_trait::async_trait;

use super::Schema;
use crate::error::Result;

/// The dialect under which the views that we store have their SQL.
pub(crate) const OWN_DIALECT: &str = "nunatak";

/// One definition of a view.
#[derive(Debug, Clone)]
pub(crate) struct ViewVersion {
    pub columns: Schema,
    /// The same query in one or more dialects: each dialect's name, and the SQL.
    pub queries: Vec<(String, String)>,
    /// Where the names in the query start from. `None` is the catalog that holds the view.
    pub default_catalog: Option<String>,
    pub default_namespace: Vec<String>,
}

#[async_trait]
pub(crate) trait StoredView: Send + Sync {
    fn location(&self) -> &str;

    fn properties(&self) -> &BTreeMap<String, String>;

    fn current(&self) -> Result<ViewVersion>;

    /// Stores these properties and, if given, a new version. It fails with a conflict if the view has changed.
    async fn commit(&self, properties: BTreeMap<String, String>, version: Option<ViewVersion>) -> Result<()>;
}
