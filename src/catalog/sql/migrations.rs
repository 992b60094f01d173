//! The tables that Nunatak keeps beside Iceberg's, and the steps that bring them up to date.
//!
//! `nunatak_migrations` has a row for each step that has been applied. Steps are only ever added to the end of the list,
//! and they run in the transaction of a write, so a database that is only read stays as it is.

use super::connection::{Connection, Dialect, FOLDED_NAME};
use crate::error::{Error, Result};

const MIGRATIONS: [fn(Dialect) -> Vec<String>; 3] = [own_tables, name_indexes, accounts];

/// From this version on, all the tables of [`own_tables`] exist.
pub(super) const HAS_OWN_TABLES: usize = 1;
pub(super) const HAS_ACCOUNTS: usize = 3;

/// Before migrations were recorded, each of these was made when it was first needed, so any may exist already.
fn own_tables(dialect: Dialect) -> Vec<String> {
    // A location inside the embedded catalog's folder is relative to it, so a copy has tables of its own.
    let folder_tables = "CREATE TABLE IF NOT EXISTS nunatak_delta_tables (
        catalog_name VARCHAR(255) NOT NULL, table_namespace VARCHAR(255) NOT NULL, table_name VARCHAR(255) NOT NULL,
        location VARCHAR(1000) NOT NULL, PRIMARY KEY (catalog_name, table_namespace, table_name))";
    // `folder` is an Iceberg table's metadata folder, or a Delta table's own.
    let shared_folders = "CREATE TABLE IF NOT EXISTS nunatak_shared_folders (
        catalog_name VARCHAR(255) NOT NULL, folder VARCHAR(1000) NOT NULL, PRIMARY KEY (catalog_name, folder))";
    // It says which warehouse folder a location was written from, which is how a copy of the warehouse knows to leave
    // the original's files alone.
    let homes = "CREATE TABLE IF NOT EXISTS nunatak_homes (location TEXT NOT NULL UNIQUE, warehouse TEXT NOT NULL)";
    [folder_tables, shared_folders]
        .into_iter()
        .chain((dialect == Dialect::Sqlite).then_some(homes))
        .map(str::to_owned)
        .collect()
}

/// They find a name that is written in another letter case, or show that there is none, without reading the namespace.
fn name_indexes(dialect: Dialect) -> Vec<String> {
    let index = |name, table| {
        format!("CREATE INDEX IF NOT EXISTS {name} ON {table} (catalog_name, table_namespace, {FOLDED_NAME})")
    };
    // In PostgreSQL only a table's owner may index it, and Iceberg's table may be another user's.
    let of_iceberg = (dialect == Dialect::Sqlite).then(|| index("nunatak_iceberg_names", "iceberg_tables"));
    [index("nunatak_delta_names", "nunatak_delta_tables")].into_iter().chain(of_iceberg).collect()
}

/// A server's users and tokens. Times are in milliseconds since 1970.
fn accounts(_: Dialect) -> Vec<String> {
    let users = "CREATE TABLE IF NOT EXISTS nunatak_users (user_name VARCHAR(255) NOT NULL PRIMARY KEY,
        user_id VARCHAR(36) NOT NULL UNIQUE, is_admin BIGINT NOT NULL, created_at BIGINT NOT NULL)";
    let tokens = "CREATE TABLE IF NOT EXISTS nunatak_tokens (token_id VARCHAR(36) NOT NULL PRIMARY KEY,
        user_id VARCHAR(36) NOT NULL, token_hash VARCHAR(64) NOT NULL UNIQUE, created_at BIGINT NOT NULL,
        expires_at BIGINT)";
    vec![users.to_owned(), tokens.to_owned()]
}

/// How many steps have been applied. It fails for a database that a later release has migrated.
pub(super) fn version(connection: &dyn Connection) -> Result<usize> {
    if connection.columns("nunatak_migrations")?.is_empty() {
        return Ok(0);
    }
    let newest = connection.rows::<Option<i64>>("SELECT max(version) FROM nunatak_migrations", &[])?;
    match newest.into_iter().flatten().next().unwrap_or(0) {
        version
            if let Ok(known) = usize::try_from(version)
                && known <= MIGRATIONS.len() =>
        {
            Ok(known)
        }
        version => Err(Error::unsupported(format!(
            "the catalog's database has version {version}, and this release of Nunatak knows only versions up to {}; upgrade it",
            MIGRATIONS.len()
        ))),
    }
}

/// Applies the missing steps in the open transaction, and gives the new version. Iceberg's tables must exist.
pub(super) fn migrate(connection: &dyn Connection) -> Result<usize> {
    if connection.dialect() == Dialect::Postgres {
        // Two sessions that create one table at once would fail. SQLite has only one writer anyway.
        connection.execute("SELECT pg_advisory_xact_lock(hashtext('nunatak_migrations'))", &[])?;
    }
    for (applied, step) in MIGRATIONS.iter().enumerate().skip(version(connection)?) {
        connection
            .execute("CREATE TABLE IF NOT EXISTS nunatak_migrations (version BIGINT NOT NULL PRIMARY KEY)", &[])?;
        for statement in step(connection.dialect()) {
            connection.execute(&statement, &[])?;
        }
        connection.execute(&format!("INSERT INTO nunatak_migrations VALUES ({})", applied + 1), &[])?;
    }
    Ok(MIGRATIONS.len())
}
