//! Keeps the tables that one session registers with DataFusion from the other sessions of its engine.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{CatalogProvider, CatalogProviderList, SchemaProvider, TableProvider};
use datafusion::catalog::{MemoryCatalogProvider, MemoryCatalogProviderList, MemorySchemaProvider};
use datafusion::common::Result;
use datafusion::execution::SessionState;

use crate::error::Error;

/// The catalogs of the engine's state, with a layer of the session's own over each schema of the default one.
pub(super) fn own_catalogs(state: &SessionState) -> Result<Arc<dyn CatalogProviderList>> {
    let list = MemoryCatalogProviderList::new();
    for name in state.catalog_list().catalog_names() {
        let Some(mut catalog) = state.catalog_list().catalog(&name) else { continue };
        if name == state.config_options().catalog.default_catalog {
            let own = MemoryCatalogProvider::new();
            for (name, shared) in catalog.schema_names().iter().filter_map(|name| Some((name, catalog.schema(name)?))) {
                own.register_schema(name, Arc::new(LayeredSchema { own: MemorySchemaProvider::new(), shared }))?;
            }
            catalog = Arc::new(own);
        }
        list.register_catalog(name, catalog);
    }
    Ok(Arc::new(list))
}

#[derive(Debug)]
struct LayeredSchema {
    own: MemorySchemaProvider,
    /// The application's, which a session can read but not change.
    shared: Arc<dyn SchemaProvider>,
}

#[async_trait]
impl SchemaProvider for LayeredSchema {
    fn table_names(&self) -> Vec<String> {
        let shared = self.shared.table_names().into_iter().filter(|name| !self.own.table_exist(name));
        shared.chain(self.own.table_names()).collect()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        if self.own.table_exist(name) { self.own.table(name).await } else { self.shared.table(name).await }
    }

    fn table_exist(&self, name: &str) -> bool {
        self.own.table_exist(name) || self.shared.table_exist(name)
    }

    fn register_table(&self, name: String, table: Arc<dyn TableProvider>) -> Result<Option<Arc<dyn TableProvider>>> {
        self.own.register_table(name, table)
    }

    fn deregister_table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        if !self.own.table_exist(name) && self.shared.table_exist(name) {
            return Err(Error::unsupported(format!(
                "table {name} is the application's, and one session cannot remove it"
            ))
            .into());
        }
        self.own.deregister_table(name)
    }
}
