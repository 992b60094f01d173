//! Opens a catalog by its type and options.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::hadoop::HadoopCatalog;
use super::rest::RestCatalog;
use super::unity::UnityCatalog;
use super::{Catalog, SqlCatalog, unknown_option};
use crate::error::{Context, Error, Result};
use crate::storage::{Storage, StorageProperties};

/// What [`Session::attach`](crate::Session::attach) needs to reach a catalog: the parts of
/// `ATTACH 'location' AS name (TYPE kind, option 'value', ...)`.
#[derive(Clone)]
#[non_exhaustive]
pub struct CatalogOptions {
    kind: String,
    location: String,
    options: BTreeMap<String, String>,
}

/// A catalog in a session.
#[derive(Debug, Clone)]
pub(crate) struct Attached {
    pub catalog: Arc<dyn Catalog>,
    /// Properties for new tables that don't set them.
    pub table_defaults: BTreeMap<String, String>,
}

impl Attached {
    pub fn in_session(&self, session: &Storage) -> Self {
        Self { catalog: self.catalog.in_session(session), table_defaults: self.table_defaults.clone() }
    }
}

/// Leaves out the location and the values, which may be secret.
impl fmt::Debug for CatalogOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("CatalogOptions");
        shown.field("kind", &self.kind).field("options", &self.options.keys()).finish_non_exhaustive()
    }
}

impl CatalogOptions {
    /// A catalog of the given type at `location`: a warehouse in a folder or a bucket for `hadoop`,
    /// a server's URL for `rest` and `unity`, a database's URL for `sql`.
    pub fn new(kind: impl Into<String>, location: impl Into<String>) -> Self {
        Self { kind: kind.into(), location: location.into(), options: BTreeMap::new() }
    }

    /// Sets an option. `table-default.KEY` gives every new table the property `KEY`.
    #[must_use]
    pub fn with_option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.options.insert(key.into(), value.into());
        self
    }

    /// A SQL catalog's rows carry its name, which an alias must not change.
    pub(super) fn known_as(mut self, name: &str) -> Self {
        if ["sql", "jdbc"].iter().any(|kind| self.kind.eq_ignore_ascii_case(kind)) {
            self.options.entry("catalog-name".to_owned()).or_insert_with(|| name.to_owned());
        }
        self
    }

    /// With no type, its location is the name of one of `configured`, whose options it adds to.
    pub(crate) fn resolved(self, configured: &BTreeMap<String, Result<Self>>) -> Result<Self> {
        if !self.kind.is_empty() {
            return Ok(self);
        }
        let untyped = || {
            Error::invalid(
                "ATTACH needs a type, as in ATTACH 'folder' AS name (TYPE hadoop), or the name of a configured catalog",
            )
        };
        let mut base = configured.get(&self.location).ok_or_else(untyped)?.clone()?;
        base.options.extend(self.options);
        Ok(base)
    }

    /// `storage` is the session's.
    pub(crate) async fn open(mut self, name: &str, storage: &Storage) -> Result<Attached> {
        let storage = &storage.configured(&StorageProperties::take(&mut self.options)?);
        let (mut table_defaults, mut options) = (BTreeMap::new(), BTreeMap::new());
        for (key, value) in self.options {
            match key.strip_prefix("table-default.") {
                Some(property) => table_defaults.insert(property.to_owned(), value),
                None => options.insert(key, value),
            };
        }
        let catalog: Arc<dyn Catalog> = match self.kind.to_ascii_lowercase().as_str() {
            "hadoop" if let Some(key) = options.keys().next() => return Err(unknown_option(key, &[])),
            "hadoop" => Arc::new(HadoopCatalog::open(name, &self.location, storage)?),
            "sql" | "jdbc" => {
                let catalog = SqlCatalog::attach(name, &self.location, options, storage).await;
                Arc::new(catalog.context(|| format!("cannot attach {name}"))?)
            }
            "rest" => {
                let catalog = RestCatalog::open(name, &self.location, options, storage).await?;
                table_defaults = catalog.table_defaults().into_iter().chain(table_defaults).collect();
                Arc::new(catalog)
            }
            "unity" => {
                let catalog = UnityCatalog::open(name, &self.location, options, storage).await;
                Arc::new(catalog.context(|| format!("cannot attach {name}"))?)
            }
            other => {
                let types = "the types are: hadoop, rest, sql, unity";
                return Err(Error::unsupported(format!("catalog type {other} is not supported; {types}")));
            }
        };
        Ok(Attached { catalog, table_defaults })
    }
}
