//! Opens the embedded catalog, or one that is attached by its database's URL.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use percent_encoding::percent_decode_str;

use super::SqlCatalog;
use super::connection::Connector;
use super::database::Database;
use super::postgres::PostgresServer;
use super::sqlite::SqliteFile;
use crate::catalog::unknown_option;
use crate::error::{Error, Result};
use crate::storage::Storage;
use crate::storage::location::{canonical, local_path};

const EMBEDDED_NAME: &str = "main";
const OPTIONS: [&str; 5] = ["warehouse", "catalog-name", "user", "password", "timeout"];

fn sqlite(path: &str) -> Result<Box<dyn Connector>> {
    let path = std::path::absolute(path)?;
    match path.parent().is_some_and(Path::is_dir) {
        true => Ok(Box::new(SqliteFile(path))),
        false => Err(Error::not_found("the folder of its SQLite file does not exist")),
    }
}

/// The file in what follows the scheme of a URL. After a `?` come options for another program's driver.
fn sqlite_at_url(rest: &str) -> Result<Box<dyn Connector>> {
    let (path, options) = rest.split_once('?').unwrap_or((rest, ""));
    for (key, value) in url::form_urlencoded::parse(options.as_bytes()) {
        if (key == "mode" && !["rw", "rwc"].contains(&&*value)) || ["immutable", "open_mode", "vfs"].contains(&&*key) {
            return Err(Error::unsupported(format!("the option {key} in a SQLite URL is not supported")));
        }
    }
    match path.strip_prefix("file:") {
        _ if path.is_empty() || path.ends_with(":memory:") => {
            Err(Error::unsupported("a catalog in memory is not supported"))
        }
        Some(_) => sqlite(&local_path(&percent_decode_str(path).decode_utf8_lossy())?.to_string_lossy()),
        None => sqlite(path),
    }
}

impl SqlCatalog {
    /// Touches nothing: the folder and the file are made at the first write.
    pub fn new(warehouse: &str, storage: Storage) -> Result<Self> {
        let warehouse = local_path(warehouse).and_then(|_| canonical(warehouse))?;
        let file = SqliteFile(Path::new(&warehouse).join("catalog.db"));
        Ok(Self::embedded(warehouse, Box::new(file), storage))
    }

    pub fn embedded(warehouse: String, connector: Box<dyn Connector>, storage: Storage) -> Self {
        let database = Database::new(connector, EMBEDDED_NAME, Some(warehouse.clone()));
        Self { name: EMBEDDED_NAME.to_owned(), warehouse, is_embedded: true, database, storage }
    }

    /// Takes the URLs of libpq, JDBC and SQLAlchemy, and the path of a SQLite file.
    pub async fn attach(name: &str, url: &str, given: BTreeMap<String, String>, storage: &Storage) -> Result<Self> {
        let mut options = BTreeMap::new();
        for (key, value) in &given {
            let key = key.to_ascii_lowercase();
            let known = OPTIONS.into_iter().find(|known| *known == key.trim_start_matches("jdbc."));
            options.insert(known.ok_or_else(|| unknown_option(&key, &OPTIONS))?, value.as_str());
        }
        let get = |key| options.get(key).copied();
        let timeout = get("timeout").map_or(Ok(30), str::parse::<u32>);
        let timeout =
            Duration::from_secs(timeout.map_err(|_| Error::invalid("timeout must be a count of seconds"))?.into());
        let connector = match url.split_once("://").map(|(scheme, rest)| (scheme.split('+').next(), rest)) {
            _ if let Some(path) = url.strip_prefix("jdbc:sqlite:") => sqlite_at_url(path)?,
            Some((Some("postgresql" | "postgres" | "jdbc:postgresql"), rest)) => {
                Box::new(PostgresServer::new(rest, get("user"), get("password"), timeout)?)
            }
            Some((Some("sqlite"), rest)) => sqlite_at_url(rest.strip_prefix('/').unwrap_or(rest))?,
            None if !url.contains('=') => sqlite(url)?,
            _ => return Err(Error::unsupported("its URL must begin with postgresql:// or sqlite://")),
        };
        let database = Database::new(connector, get("catalog-name").unwrap_or(name), None);
        let warehouse = get("warehouse").map(|folder| storage.absolute(folder)).transpose()?.unwrap_or_default();
        // A wrong address or password should fail here, and not at the first query.
        database.read(|_| Ok(())).await?;
        Ok(Self { name: name.to_owned(), warehouse, is_embedded: false, database, storage: storage.clone() })
    }
}
