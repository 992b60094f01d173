//! The namespaces and the tables that a session can see, for the catalog calls of a server's clients.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::sql::sqlparser::ast::Ident;

use super::built::Draft;
use crate::bind::catalogs::Place;
use crate::bind::environment::Environment;
use crate::bind::planner::Planner;
use crate::error::{Result, unless_missing};
use crate::storage::Storage;
use crate::table::{Format, Table};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Table,
    View,
    Temporary,
}

#[derive(Debug, Clone)]
pub(crate) struct Entry {
    /// The catalog, and the levels of the namespace. Empty for a temporary view.
    pub home: Vec<String>,
    pub name: String,
    pub kind: Kind,
}

/// What loading a table or a view tells.
#[derive(Default)]
pub(crate) struct Description {
    pub comment: Option<String>,
    /// This and the rest are known only of a table.
    pub format: Option<&'static dyn Format>,
    pub location: String,
    /// Those that CREATE TABLE needs to make a table like it.
    pub properties: BTreeMap<String, String>,
    pub columns: Vec<ColumnDetails>,
}

pub(crate) struct ColumnDetails {
    pub name: String,
    pub comment: Option<String>,
    pub is_partition: bool,
    pub is_clustering: bool,
}

fn described(table: &dyn Table) -> Description {
    let details = table.details();
    let column = |field: &crate::table::Field| ColumnDetails {
        name: field.name.clone(),
        comment: field.doc.clone(),
        is_partition: details.spec.fields.iter().any(|own| own.source_id == field.id),
        is_clustering: details.clustering.contains(&field.id),
    };
    let columns = table.schema().fields.iter().map(column).collect();
    let (comment, location, properties) =
        (details.comment.clone(), details.location.clone(), table.stated_properties());
    Description { columns, comment, location, properties, format: Some(table.format()) }
}

impl Draft {
    /// The attached ones, and those of the configuration files.
    pub fn catalog_names(&self) -> Vec<String> {
        let catalogs = &self.environment.catalogs;
        let mut names: Vec<_> = catalogs.roots().map(|root| root.catalog().name().to_owned()).collect();
        names.extend_from_slice(&catalogs.waiting);
        names.sort();
        names
    }

    pub fn storage(&self) -> &Storage {
        self.environment.catalogs.main_storage()
    }

    async fn place(&self, name: &[Ident]) -> Result<Place> {
        let find = |environment: Arc<Environment>| async move { environment.catalogs.namespace(name).await };
        self.session.attaching(Arc::clone(&self.environment), find).await
    }

    /// The full name of a namespace, and its properties.
    pub async fn namespace(&self, name: &[Ident]) -> Result<(Vec<String>, BTreeMap<String, String>)> {
        let place = self.place(name).await?;
        Ok((place.path(), place.catalog().namespace_properties(&place.namespace).await?))
    }

    /// The full names of all namespaces below a catalog or a namespace.
    pub async fn namespaces(&self, within: &[Ident]) -> Result<Vec<Vec<String>>> {
        Ok(self.place(within).await?.with_descendants().await?.iter().skip(1).map(Place::path).collect())
    }

    /// The tables and the stored views of one namespace.
    pub async fn entries(&self, namespace: &[Ident]) -> Result<Vec<Entry>> {
        let place = self.place(namespace).await?;
        let (catalog, levels) = (place.catalog(), &place.namespace);
        let tables = catalog.tables(levels).await?.into_iter().map(|name| (name, Kind::Table));
        let views = catalog.views(levels).await?.into_iter().map(|name| (name, Kind::View));
        Ok(tables.chain(views).map(|(name, kind)| Entry { home: place.path(), name, kind }).collect())
    }

    pub fn temporary_entries(&self) -> Vec<Entry> {
        let names = Planner::new(&self.environment, &self.state).temporary_names();
        names.into_iter().map(|name| Entry { home: Vec::new(), name, kind: Kind::Temporary }).collect()
    }

    /// What a query would read under this name. `None` if there is nothing.
    pub async fn entry(&self, name: &[Ident]) -> Result<Option<(Entry, Description)>> {
        let find = |environment: Arc<Environment>| async move {
            let mut planner = Planner::new(&environment, &self.state);
            let entry = |mut home: Vec<String>, kind| Entry { name: home.pop().unwrap_or_default(), home, kind };
            if planner.is_session_name(name).await? {
                let path = name.last().map(|last| last.value.clone()).into_iter().collect();
                return Ok(Some((entry(path, Kind::Temporary), Description::default())));
            }
            if let Some((loaded, _)) = planner.find_version(name).await? {
                return Ok(Some((entry(loaded.path, Kind::Table), described(&*loaded.table))));
            }
            let Some(view) = planner.catalogs.find_view(name).await? else { return Ok(None) };
            let comment = view.stored.properties().get("comment").cloned();
            Ok(Some((entry(view.path(), Kind::View), Description { comment, ..Description::default() })))
        };
        Ok(unless_missing(self.session.attaching(Arc::clone(&self.environment), find).await)?.flatten())
    }
}
