//! One catalog of a Unity Catalog server, by its own API. Its tables are Delta tables.

mod managed;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use percent_encoding::percent_decode_str;
use reqwest::Method;
use serde_json::{Value as Json, json};

use super::folders::{self, FolderCatalog, Provenance};
use super::rest::{Connection, Effect, escaped};
use super::{Catalog, ExistingTable, NewTable, no_such_table};
use crate::delta::{Delta, DeltaTable};
use crate::error::{Context, Error, ErrorKind, Result, unless_missing};
use crate::storage::location::{absolute, is_remote};
use crate::storage::{Grant, Storage, StorageProperties, Vendor};
use crate::table::{Format, Table, TableFolder, TableId};

const API: &str = "/api/2.1/unity-catalog";

#[derive(Clone)]
pub(super) struct UnityCatalog {
    name: String,
    /// Its name on the server.
    catalog: String,
    connection: Arc<Connection>,
    root: String,
    storage: Storage,
}

impl fmt::Debug for UnityCatalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UnityCatalog").field("name", &self.name).finish_non_exhaustive()
    }
}

/// A request for temporary credentials.
struct Source {
    catalog: UnityCatalog,
    path: &'static str,
    body: Json,
}

#[async_trait]
impl Vendor for Source {
    fn issuer(&self) -> Option<uuid::Uuid> {
        Some(self.catalog.connection.id)
    }

    async fn renew(&self, _: &Grant) -> Result<Grant> {
        let reply = self.catalog.send(Method::POST, self.path, Some(&self.body), Effect::Reads).await?;
        let (aws, expiry) = (&reply["aws_temp_credentials"], reply["expiration_time"].to_string());
        let values = [
            ("s3.access-key-id", &aws["access_key_id"]),
            ("s3.secret-access-key", &aws["secret_access_key"]),
            ("s3.session-token", &aws["session_token"]),
            ("adls.sas-token", &reply["azure_user_delegation_sas"]["sas_token"]),
            ("gcs.oauth2.token", &reply["gcp_oauth_token"]["oauth_token"]),
        ];
        let given: Vec<_> = values.into_iter().filter_map(|(key, value)| Some((key, value.as_str()?))).collect();
        let expiry_key = given.first().map(|(key, _)| match key.split('.').next() {
            Some("s3") => "s3.session-token-expires-at-ms",
            Some("adls") => "adls.sas-token-expires-at-ms",
            _ => "gcs.oauth2.token-expires-at",
        });
        let properties =
            StorageProperties::from_server(given.into_iter().chain(expiry_key.map(|key| (key, expiry.as_str()))))?;
        Ok(Grant(vec![(String::new(), properties)]))
    }
}

impl UnityCatalog {
    pub async fn open(name: &str, url: &str, mut options: BTreeMap<String, String>, storage: &Storage) -> Result<Self> {
        let catalog = options
            .extract_if(.., |key, _| key.eq_ignore_ascii_case("catalog"))
            .last()
            .map_or_else(|| name.to_owned(), |(_, own)| own);
        let connection = Arc::new(Connection::open(url, options, "/oidc/v1/token", storage).await?);
        let root = format!("{}{API}", connection.uri.trim_end_matches(API));
        let this = Self { name: name.to_owned(), catalog, connection, root, storage: storage.clone() };
        this.send(Method::GET, &format!("catalogs/{}", this.full_name(&[])?), None, Effect::Reads).await?;
        Ok(this)
    }

    async fn send(&self, method: Method, path: &str, body: Option<&Json>, effect: Effect) -> Result<Json> {
        let reply = self
            .connection
            .send(method, &format!("{}/{path}", self.root), body.map(Json::to_string), effect, None)
            .await;
        reply
            .and_then(|reply| if effect == Effect::Reads { reply.json() } else { Ok(Json::Null) })
            .context(|| format!("catalog {}", self.name))
    }

    /// As a URL has it. The server joins names with dots, so none may have one.
    fn full_name(&self, names: &[&String]) -> Result<String> {
        let part = |name: &String| match name.is_empty() || name.contains('.') {
            true => Err(Error::invalid(format!("a Unity Catalog cannot have the name '{name}'"))),
            false => Ok(escaped(name)),
        };
        Ok([&self.catalog].into_iter().chain(names.iter().copied()).map(part).collect::<Result<Vec<_>>>()?.join("."))
    }

    fn schema<'a>(&self, namespace: &'a [String]) -> Result<&'a String> {
        if let [schema] = namespace { Ok(schema) } else { Err(self.cannot("have a namespace inside another")) }
    }

    fn table_path(&self, id: &TableId) -> Result<String> {
        Ok(format!("tables/{}", self.full_name(&[self.schema(&id.namespace)?, &id.name])?))
    }

    /// The names on every page of a listing.
    async fn list(&self, what: &str, filter: &str) -> Result<Vec<String>> {
        let (mut names, mut page, mut pages) = (BTreeSet::new(), String::new(), HashSet::new());
        loop {
            let path = format!("{what}?catalog_name={}{filter}{page}", escaped(&self.catalog));
            let reply = self.send(Method::GET, &path, None, Effect::Reads).await?;
            names.extend(
                reply[what]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(|item| item["name"].as_str().map(str::to_owned)),
            );
            match reply["next_page_token"].as_str().filter(|token| !token.is_empty()) {
                None => return Ok(names.into_iter().collect()),
                Some(token) if pages.insert(token.to_owned()) => page = format!("&page_token={}", escaped(token)),
                Some(_) => return Err(Error::invalid("the server's listing repeats a page, and would never end")),
            }
        }
    }

    /// A table on the local disk needs no credentials.
    async fn storage_for(&self, root: &str, path: &'static str, body: Json) -> Result<Storage> {
        if !is_remote(root) {
            return Ok(self.storage.clone());
        }
        let source = Source { catalog: self.clone(), path, body };
        Ok(self.storage.leased(source.renew(&Grant::default()).await?, source))
    }
}

/// A type of a Delta schema in Spark's SQL, which Spark's connector parses.
fn type_text(ty: &Json) -> String {
    let field = |field: &Json| {
        let name = field["name"].as_str().unwrap_or_default();
        let is_plain = name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
            && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
        let name = if is_plain { name.to_owned() } else { format!("`{}`", name.replace('`', "``")) };
        format!("{name}:{}", type_text(&field["type"]))
    };
    match ty.as_str().or(ty["type"].as_str()).unwrap_or_default() {
        "array" => format!("array<{}>", type_text(&ty["elementType"])),
        "map" => format!("map<{},{}>", type_text(&ty["keyType"]), type_text(&ty["valueType"])),
        "struct" => format!(
            "struct<{}>",
            ty["fields"].as_array().into_iter().flatten().map(field).collect::<Vec<_>>().join(",")
        ),
        "byte" => "tinyint".to_owned(),
        "short" => "smallint".to_owned(),
        "integer" => "int".to_owned(),
        "long" => "bigint".to_owned(),
        other => other.to_owned(),
    }
}

/// The server keeps a local folder as a URI.
fn folder_of(storage_location: &str) -> Result<String> {
    match storage_location.starts_with("file:") {
        true => absolute(&percent_decode_str(storage_location).decode_utf8().map_err(Error::invalid)?),
        false => absolute(storage_location),
    }
}

fn storage_location(folder: &str) -> String {
    // It knows neither of Hadoop's names for S3.
    let in_bucket =
        ["s3a://", "s3n://"].iter().find_map(|scheme| Some(format!("s3://{}", folder.strip_prefix(scheme)?)));
    url::Url::from_file_path(folder).map(String::from).ok().or(in_bucket).unwrap_or_else(|| folder.to_owned())
}

/// A column as the server wants it, from a field of a Delta schema.
fn column(position: usize, field: &Json, partitions: &[&str]) -> Json {
    let kind = field["type"].as_str().or(field["type"]["type"].as_str()).unwrap_or_default();
    json!({
        "name": field["name"],
        "type_text": type_text(&field["type"]),
        "type_json": field.to_string(),
        "type_name": kind.split('(').next().unwrap_or_default().replace("integer", "int").to_uppercase(),
        "position": position,
        "nullable": field["nullable"],
        "comment": field["metadata"]["comment"],
        "partition_index": partitions.iter().position(|name| field["name"] == *name),
    })
}

#[async_trait]
impl Catalog for UnityCatalog {
    fn name(&self) -> &str {
        &self.name
    }

    fn storage(&self) -> &Storage {
        &self.storage
    }

    fn in_session(&self, session: &Storage) -> Arc<dyn Catalog> {
        Arc::new(Self { storage: self.storage.in_session(session), ..self.clone() })
    }

    fn default_format(&self) -> &'static dyn Format {
        &Delta
    }

    async fn namespaces(&self, parent: &[String]) -> Result<Vec<String>> {
        if parent.is_empty() { self.list("schemas", "").await } else { Ok(Vec::new()) }
    }

    async fn create_namespace(&self, namespace: &[String], mut properties: BTreeMap<String, String>) -> Result<bool> {
        let root = properties.remove(super::LOCATION).map(|root| absolute(&root)).transpose()?;
        let (comment, root) = (properties.remove("comment"), root.as_deref().map(storage_location));
        let body = json!({"name": self.schema(namespace)?, "catalog_name": self.catalog, "comment": comment, "storage_root": root, "properties": properties});
        match self.send(Method::POST, "schemas", Some(&body), Effect::Changes).await {
            Err(error) if error.kind() == ErrorKind::Conflict => Ok(false),
            // The open-source server answers 400 for a name that is taken.
            Err(error)
                if error.kind() == ErrorKind::InvalidInput && self.namespace_properties(namespace).await.is_ok() =>
            {
                Ok(false)
            }
            other => other.map(|_| true),
        }
    }

    async fn namespace_properties(&self, namespace: &[String]) -> Result<BTreeMap<String, String>> {
        let path = format!("schemas/{}", self.full_name(&[self.schema(namespace)?])?);
        let schema = self.send(Method::GET, &path, None, Effect::Reads).await?;
        let own = schema["properties"].as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value));
        let all = own.chain([("comment", &schema["comment"])]);
        let mut found: BTreeMap<_, _> =
            all.filter_map(|(key, value)| Some((key.to_owned(), value.as_str()?.to_owned()))).collect();
        if let Some(root) = schema["storage_root"].as_str() {
            found.insert(super::LOCATION.to_owned(), folder_of(root)?);
        }
        Ok(found)
    }

    async fn drop_namespace(&self, namespace: &[String]) -> Result<bool> {
        if !self.tables(namespace).await?.is_empty() {
            return Ok(false);
        }
        let path = format!("schemas/{}", self.full_name(&[self.schema(namespace)?])?);
        self.send(Method::DELETE, &path, None, Effect::Changes).await.map(|_| true)
    }

    async fn tables(&self, namespace: &[String]) -> Result<Vec<String>> {
        let [schema] = namespace else { return Ok(Vec::new()) };
        unless_missing(self.list("tables", &format!("&schema_name={}", escaped(schema))).await)
            .map(Option::unwrap_or_default)
    }

    async fn load_table(self: Arc<Self>, id: &TableId) -> Result<Option<Arc<dyn Table>>> {
        folders::load(self, id).await
    }

    async fn stage_table(self: Arc<Self>, id: &TableId, new: NewTable) -> Result<Arc<dyn Table>> {
        if new.format.in_folder().is_none() {
            return Err(self.cannot("hold an Iceberg table; attach its Iceberg REST endpoint for that"));
        }
        folders::stage(self, id, new).await
    }

    async fn register_table(self: Arc<Self>, id: &TableId, table: ExistingTable<'_>) -> Result<Arc<dyn Table>> {
        match table {
            ExistingTable::Folder(format, location) => folders::register(self, id, format, location).await,
            ExistingTable::MetadataFile(_) => Err(self.cannot("register a table")),
        }
    }

    fn is_own_location(&self, _location: &str) -> bool {
        false
    }

    async fn drop_table(self: Arc<Self>, id: &TableId, purge: bool) -> Result<()> {
        if purge {
            return Err(self.cannot("purge a table"));
        }
        unless_missing(self.send(Method::DELETE, &self.table_path(id)?, None, Effect::Changes).await)?
            .map(drop)
            .ok_or_else(|| no_such_table(id))
    }
}

#[async_trait]
impl FolderCatalog for UnityCatalog {
    async fn find_folder(&self, id: &TableId) -> Result<Option<TableFolder>> {
        let Ok(path) = self.table_path(id) else { return Ok(None) };
        let Some(table) = unless_missing(self.send(Method::GET, &path, None, Effect::Reads).await)? else {
            return Ok(None);
        };
        let text = |key: &str| table[key].as_str().unwrap_or_default();
        let is_masked = table["columns"].as_array().into_iter().flatten().any(|column| !column["mask"].is_null());
        let properties = table["properties"].as_object().into_iter().flatten();
        let refusal = match (text("table_type"), text("data_source_format")) {
            _ if is_masked || !table["row_filter"].is_null() => "has a row filter or a column mask".to_owned(),
            _ if properties.into_iter().any(|(key, _)| key.starts_with("delta.feature.catalogOwned")) => {
                "has the preview of catalog-managed commits".to_owned()
            }
            ("MANAGED" | "EXTERNAL", "DELTA") => String::new(),
            ("MANAGED" | "EXTERNAL", format) => format!("is in the format {format}"),
            (kind, _) => format!("is of the type {kind}"),
        };
        if !refusal.is_empty() {
            return Err(Error::unsupported(format!("it {refusal}, which is not supported")));
        }
        let root = folder_of(text("storage_location"))?;
        let vend = |operation: &str| {
            self.storage_for(
                &root,
                "temporary-table-credentials",
                json!({"table_id": table["table_id"], "operation": operation}),
            )
        };
        let ratifier = self.ratifier_of(id, &table)?;
        let read_only = match text("table_type") == "EXTERNAL" || ratifier.is_some() {
            true => match vend("READ_WRITE").await {
                Ok(storage) => return Ok(Some(TableFolder { ratifier, ..TableFolder::new(root, &storage) })),
                Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::InvalidInput) => {
                    error.to_string()
                }
                Err(error) => return Err(error),
            },
            false => format!(
                "it is a managed table without the feature {}, which only its catalog's own engine may write",
                managed::FEATURE
            ),
        };
        let storage = vend("READ").await?;
        Ok(Some(TableFolder { read_only: Some(read_only), ratifier, ..TableFolder::new(root, &storage) }))
    }

    async fn new_folder(&self, id: &TableId, asked: Option<&str>) -> Result<TableFolder> {
        self.table_path(id)?;
        let Some(root) = asked.map(absolute).transpose()? else { return self.staging_folder(id).await };
        let storage = self
            .storage_for(&root, "temporary-path-credentials", json!({"url": root, "operation": "PATH_CREATE_TABLE"}))
            .await?;
        Ok(TableFolder::new(root, &storage))
    }

    async fn register_folder(&self, id: &TableId, table: &dyn Table, _: Provenance) -> Result<()> {
        let (details, schema) = (table.details(), table.downcast::<DeltaTable>()?.schema_json()?);
        if details.features.iter().any(|feature| feature == managed::FEATURE) {
            return self.create_managed(id, table.downcast()?).await;
        }
        let partitions: Vec<_> = details.spec.fields.iter().map(|field| field.name.as_str()).collect();
        let fields = schema["fields"].as_array().into_iter().flatten().enumerate();
        let body = json!({
            "name": id.name,
            "catalog_name": self.catalog,
            "schema_name": self.schema(&id.namespace)?,
            "table_type": "EXTERNAL",
            "data_source_format": "DELTA",
            "storage_location": storage_location(&details.location),
            "comment": details.comment,
            "columns": fields.map(|(position, field)| column(position, field, &partitions)).collect::<Json>(),
        });
        self.send(Method::POST, "tables", Some(&body), Effect::Changes).await.map(drop)
    }
}
