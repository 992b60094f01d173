//! The tables of Iceberg's JDBC catalog, in SQL that both SQLite and PostgreSQL take.

use std::collections::{BTreeMap, BTreeSet};

use super::connection::{Cell, Connection, FOLDED_NAME, FromCells};
use super::migrations;
use crate::catalog::DEFAULT_NAMESPACE;
use crate::error::Result;
use crate::table::TableId;

const TABLES: &str = "CREATE TABLE IF NOT EXISTS iceberg_tables (
    catalog_name VARCHAR(255) NOT NULL, table_namespace VARCHAR(255) NOT NULL, table_name VARCHAR(255) NOT NULL,
    metadata_location VARCHAR(1000), previous_metadata_location VARCHAR(1000), iceberg_type VARCHAR(5),
    PRIMARY KEY (catalog_name, table_namespace, table_name))";
const PROPERTIES: &str = "CREATE TABLE IF NOT EXISTS iceberg_namespace_properties (
    catalog_name VARCHAR(255) NOT NULL, namespace VARCHAR(255) NOT NULL, property_key VARCHAR(255), property_value VARCHAR(1000),
    PRIMARY KEY (catalog_name, namespace, property_key))";
const ADD_TYPES: &str = "ALTER TABLE iceberg_tables ADD COLUMN iceberg_type VARCHAR(5)";
pub(super) const IS_ENTRY: &str = "catalog_name = $1 AND table_namespace = $2 AND table_name = $3";

/// Statements within one transaction.
pub(super) struct Rows<'a> {
    pub connection: &'a dyn Connection,
    pub catalog: Option<&'a str>,
    pub layout: Layout,
    pub is_embedded: bool,
}

/// Which of the tables and columns exist.
#[derive(Debug, Clone, Copy)]
pub(super) struct Layout {
    pub has_tables: bool,
    has_properties: bool,
    /// Schema V0 has no column for an entry's type.
    has_types: bool,
    /// Of our own tables.
    pub version: usize,
}

impl Layout {
    pub fn of(connection: &dyn Connection) -> Result<Self> {
        let entries = connection.columns("iceberg_tables")?;
        Ok(Self {
            has_tables: !entries.is_empty(),
            has_properties: !connection.columns("iceberg_namespace_properties")?.is_empty(),
            has_types: entries.iter().any(|column| column == "iceberg_type"),
            version: migrations::version(connection)?,
        })
    }

    pub fn is_complete(&self) -> bool {
        self.has_types && self.has_properties
    }
}

/// Which tables or views a query is for. Each choice leads the key of an index.
#[derive(Clone, Copy)]
pub(super) enum Among<'a> {
    All,
    Namespace(&'a str),
    /// Those of a namespace whose names are this one, in any case of its ASCII letters.
    Named(&'a str, &'a str),
}

impl Rows<'_> {
    /// Before a write. `home` is the embedded catalog's folder.
    ///
    /// A shared catalog is changed as little as possible, since other engines use it and we may lack the right. It stays
    /// in schema V0 until it gets a view, and gets our own tables only when it needs one.
    pub fn prepare(&mut self, home: Option<&str>) -> Result<()> {
        let Layout { has_tables, has_properties, has_types, version } = self.layout;
        let steps = [
            (TABLES, !has_tables),
            (PROPERTIES, !has_properties),
            (ADD_TYPES, has_tables && !has_types && home.is_some()),
        ];
        for (statement, _) in steps.into_iter().filter(|(_, is_needed)| *is_needed) {
            self.connection.execute(statement, &[])?;
        }
        let has_types = has_types || !has_tables || home.is_some();
        self.layout = Layout { has_tables: true, has_properties: true, has_types, version };
        let Some(home) = home else { return Ok(()) };
        self.layout.version = migrations::migrate(self.connection)?;
        self.add_home(home, home)?;
        self.add_namespace(DEFAULT_NAMESPACE, &BTreeMap::new()).map(drop)
    }

    /// Whether one of our own tables exists.
    pub fn has_own(&self, table: &str) -> Result<bool> {
        Ok(self.layout.version >= migrations::HAS_OWN_TABLES || !self.connection.columns(table)?.is_empty())
    }

    pub fn require_own(&self, table: &str) -> Result<()> {
        if self.has_own(table)? { Ok(()) } else { migrations::migrate(self.connection).map(drop) }
    }

    /// Rows of Iceberg's table of entries, or of ours that has the same key.
    pub fn select<T: FromCells>(&self, columns: &str, table: &str, among: Among) -> Result<Vec<T>> {
        let query = format!("SELECT {columns} FROM {table} WHERE catalog_name = $1");
        match among {
            Among::All => self.connection.rows(&query, &[self.catalog]),
            Among::Namespace(namespace) => {
                self.connection.rows(&format!("{query} AND table_namespace = $2"), &[self.catalog, Some(namespace)])
            }
            Among::Named(namespace, name) => {
                let query = format!("{query} AND table_namespace = $2 AND {FOLDED_NAME} = $3");
                self.connection.rows(&query, &[self.catalog, Some(namespace), Some(&name.to_ascii_lowercase())])
            }
        }
    }

    /// Whether it changed a row. The parameters are the entry's key, and then `more`.
    pub fn change_entry(&self, statement: &str, id: &TableId, more: &[Option<&str>]) -> Result<bool> {
        let key = [self.catalog, Some(&id.namespace.join(".")), Some(&id.name)];
        Ok(self.connection.execute(statement, &[&key, more].concat())? == 1)
    }

    /// Each location with the warehouse that it was written from, oldest first.
    pub fn homes(&self) -> Result<Vec<(String, String)>> {
        if !self.is_embedded || !self.has_own("nunatak_homes")? {
            return Ok(Vec::new());
        }
        self.connection.rows("SELECT location, warehouse FROM nunatak_homes ORDER BY rowid", &[])
    }

    pub fn add_home(&self, location: &str, warehouse: &str) -> Result<()> {
        let upsert = "INSERT INTO nunatak_homes VALUES ($1, $2) ON CONFLICT (location) DO UPDATE SET warehouse = $2 WHERE warehouse <> $2";
        if self.is_embedded {
            self.connection.execute(upsert, &[Some(location), Some(warehouse)]).map(drop)
        } else {
            Ok(())
        }
    }

    /// Every namespace that has a property or a table, as its dotted name.
    pub fn namespaces(&self) -> Result<BTreeSet<String>> {
        let mut query = "SELECT DISTINCT table_namespace FROM iceberg_tables WHERE catalog_name = $1".to_owned();
        if self.layout.has_properties {
            query += " UNION SELECT namespace FROM iceberg_namespace_properties WHERE catalog_name = $1";
        }
        Ok(self.connection.rows(&query, &[self.catalog])?.into_iter().collect())
    }

    /// Returns false if it has its `exists` row, without which PyIceberg doesn't see it.
    pub fn add_namespace(&self, namespace: &str, properties: &BTreeMap<String, String>) -> Result<bool> {
        let statement =
            "INSERT INTO iceberg_namespace_properties (catalog_name, namespace, property_key, property_value)
                         VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
        let insert =
            |key, value| self.connection.execute(statement, &[self.catalog, Some(namespace), Some(key), Some(value)]);
        let is_new = insert("exists", "true")? == 1;
        properties.iter().try_for_each(|(key, value)| insert(key, value).map(drop))?;
        Ok(is_new)
    }

    pub fn remove_namespace(&self, namespace: &str) -> Result<()> {
        let delete = "DELETE FROM iceberg_namespace_properties WHERE catalog_name = $1 AND namespace = $2";
        self.connection.execute(delete, &[self.catalog, Some(namespace)]).map(drop)
    }

    /// Whether it has a property or a table itself.
    pub fn has_namespace(&self, namespace: &str) -> Result<bool> {
        let has_row = |table: &str, column: &str| {
            let query = format!("SELECT {column} FROM {table} WHERE catalog_name = $1 AND {column} = $2 LIMIT 1");
            self.connection.rows::<String>(&query, &[self.catalog, Some(namespace)]).map(|found| !found.is_empty())
        };
        Ok(has_row("iceberg_tables", "table_namespace")?
            || (self.layout.has_properties && has_row("iceberg_namespace_properties", "namespace")?))
    }

    /// The columns of an [`Entry`].
    fn entry_columns(&self) -> String {
        let kind = if self.layout.has_types { "iceberg_type" } else { "CAST(NULL AS VARCHAR)" };
        format!("table_namespace, table_name, metadata_location, {kind}")
    }

    /// Iceberg's tables and views, sorted by name.
    pub fn entries(&self, among: Among) -> Result<Vec<Entry>> {
        let mut entries = self.select::<Entry>(&self.entry_columns(), "iceberg_tables", among)?;
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    pub fn entry(&self, id: &TableId) -> Result<Option<Entry>> {
        let query = format!("SELECT {} FROM iceberg_tables WHERE {IS_ENTRY}", self.entry_columns());
        Ok(self.connection.rows(&query, &[self.catalog, Some(&id.namespace.join(".")), Some(&id.name)])?.pop())
    }

    /// Keeps a table at `location` until the transaction ends. Returns false if it has moved on.
    pub fn hold(&self, id: &TableId, location: Option<&str>) -> Result<bool> {
        let update =
            format!("UPDATE iceberg_tables SET metadata_location = $4 WHERE {IS_ENTRY} AND metadata_location = $4");
        if location.is_some() { self.change_entry(&update, id, &[location]) } else { Ok(self.entry(id)?.is_none()) }
    }

    /// Points a table at new metadata. Returns false unless it is still at `previous`, or absent
    /// if that is `None`.
    pub fn swap(&self, id: &TableId, kind: Kind, previous: Option<&str>, location: &str) -> Result<bool> {
        let statement = match previous {
            Some(_) => &format!(
                "UPDATE iceberg_tables SET metadata_location = $4, previous_metadata_location = $5
                 WHERE {IS_ENTRY} AND metadata_location = $5"
            ),
            None => {
                "INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location,
                 previous_metadata_location) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING"
            }
        };
        if (previous.is_none() && self.delta_location(id)?.is_some())
            || !self.change_entry(statement, id, &[Some(location), previous])?
        {
            return Ok(false);
        }
        match (self.layout.has_types, kind) {
            _ if previous.is_some() => return Ok(true),
            (false, Kind::Table) => return Ok(true),
            (false, _) => drop(self.connection.execute(ADD_TYPES, &[])?),
            (true, _) => {}
        }
        self.change_entry(
            &format!("UPDATE iceberg_tables SET iceberg_type = $4 WHERE {IS_ENTRY}"),
            id,
            &[Some(kind.name())],
        )
    }

    pub fn remove(&self, id: &TableId, kind: Kind) -> Result<bool> {
        let own = if self.layout.has_types { "coalesce(iceberg_type, 'TABLE')" } else { "'TABLE'" };
        self.change_entry(
            &format!("DELETE FROM iceberg_tables WHERE {IS_ENTRY} AND {own} = $4"),
            id,
            &[Some(kind.name())],
        )
    }

    /// Returns false if `from` is gone or `to` is taken.
    pub fn rename(&self, from: &TableId, to: &TableId) -> Result<bool> {
        let update = format!("UPDATE iceberg_tables SET table_namespace = $4, table_name = $5 WHERE {IS_ENTRY}");
        if self.delta_location(to)?.is_some() {
            return Ok(false);
        }
        if let Some(location) = self.delta_location(from)? {
            return Ok(self.remove_delta(from)? && self.add_delta(to, &location)?);
        }
        Ok(self.entry(to)?.is_none()
            && self.change_entry(&update, from, &[Some(&to.namespace.join(".")), Some(&to.name)])?)
    }

    pub fn namespace_properties(&self, namespace: &str) -> Result<BTreeMap<String, String>> {
        if !self.layout.has_properties {
            return Ok(BTreeMap::new());
        }
        let query = "SELECT property_key, property_value FROM iceberg_namespace_properties WHERE catalog_name = $1 AND namespace = $2";
        let pairs =
            self.connection.rows::<(Option<String>, Option<String>)>(query, &[self.catalog, Some(namespace)])?;
        Ok(pairs.into_iter().filter_map(|(key, value)| key.zip(value)).collect())
    }

    pub fn set_namespace_property(&self, namespace: &str, key: &str, value: Option<&str>) -> Result<()> {
        let delete =
            "DELETE FROM iceberg_namespace_properties WHERE catalog_name = $1 AND namespace = $2 AND property_key = $3";
        self.connection.execute(delete, &[self.catalog, Some(namespace), Some(key)])?;
        self.add_namespace(namespace, &value.map(|value| (key.to_owned(), value.to_owned())).into_iter().collect())
            .map(drop)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Table,
    View,
}

impl Kind {
    fn name(self) -> &'static str {
        if self == Self::Table { "TABLE" } else { "VIEW" }
    }
}

pub(super) struct Entry {
    pub namespace: String,
    pub name: String,
    pub metadata_location: String,
    pub kind: Kind,
}

impl FromCells for Entry {
    fn take(cells: &mut impl Iterator<Item = Cell>) -> Option<Self> {
        Some(Self {
            namespace: String::take(cells)?,
            name: String::take(cells)?,
            metadata_location: <Option<String> as FromCells>::take(cells)?.unwrap_or_default(),
            // Schema V0 has no type column, and a row from its days has a null there.
            kind: match <Option<String> as FromCells>::take(cells)? {
                Some(kind) if kind != Kind::Table.name() => Kind::View,
                _ => Kind::Table,
            },
        })
    }
}
