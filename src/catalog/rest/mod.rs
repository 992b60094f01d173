//! A server that follows Iceberg's REST catalog specification. It writes the metadata files.

mod auth;
mod bodies;
mod client;
mod commit;
mod connection;
mod http;
mod options;
mod sigv4;
mod staging;
mod vending;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

pub(super) use self::client::escaped;
use self::client::{Client, Endpoint, Request};
pub(super) use self::connection::Connection;
pub(super) use self::http::Effect;
use self::http::{Reply, has_status};
use self::vending::{Credentials, Source};
use super::iceberg_objects::{self, IcebergView, ViewOperations};
use super::sql::table_at;
use super::{Catalog, ExistingTable, LOCATION, Named, NewTable, WriteFolders, check_is_not_in_folder, no_such_table};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::iceberg::spec::metadata::TableMetadata;
use crate::iceberg::spec::update::{Requirement, Update};
use crate::iceberg::spec::view::ViewMetadata;
use crate::iceberg::spec::{Extra, Json};
use crate::iceberg::{Draft, StoredTable, TableCommit, TableOperations};
use crate::storage::location::absolute;
use crate::storage::{Storage, Syncing};
use crate::table::{CommitOutcome, TableId};
use crate::table::{GC_ENABLED, StoredView, Table, ViewVersion};

const NAMESPACES: &str = "namespaces";
const NAMESPACE: &str = "namespaces/{namespace}";
const TABLES: &str = "namespaces/{namespace}/tables";
const TABLE: &str = "namespaces/{namespace}/tables/{table}";
const VIEWS: &str = "namespaces/{namespace}/views";
const VIEW: &str = "namespaces/{namespace}/views/{view}";
const TRANSACTION: Endpoint = Endpoint(Method::POST, "transactions/commit");

#[derive(Clone)]
pub(super) struct RestCatalog {
    name: String,
    client: Arc<Client>,
    storage: Storage,
    stages_tables: bool,
    /// Those that the server gave with its tables.
    tokens: Arc<Mutex<HashMap<TableId, String>>>,
}

/// A table or a view as the server sends it.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Loaded<'a> {
    metadata_location: Option<String>,
    #[serde(borrow)]
    metadata: &'a RawValue,
    config: Option<Extra>,
    read_restrictions: Option<Extra>,
    remote_signing_config: Option<Json>,
}

impl fmt::Debug for RestCatalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RestCatalog").field("name", &self.name).finish_non_exhaustive()
    }
}

fn is_kind<T>(result: &Result<T>, kind: ErrorKind) -> bool {
    result.as_ref().is_err_and(|error| error.kind() == kind)
}

fn is_forbidden<T>(result: &Result<T>) -> bool {
    result.as_ref().is_err_and(|error| has_status(error, &[403]))
}

impl RestCatalog {
    pub async fn open(name: &str, uri: &str, options: BTreeMap<String, String>, storage: &Storage) -> Result<Self> {
        let about = || format!("cannot attach {name}");
        let client = Arc::new(Client::connect(uri, options, storage).await.context(about)?);
        let (storage, stages_tables) =
            (client.storage(storage).context(about)?, client.connection.options.flag("stage-create")? != Some(false));
        Ok(Self { name: name.to_owned(), client, storage, stages_tables, tokens: Arc::default() })
    }

    /// A table's storage, with the credentials that came in `reply`. It notes the table's token too.
    fn storage_of(&self, id: &TableId, reply: &Reply, creation: Option<Json>) -> Result<Storage> {
        let credentials: Credentials = reply.json()?;
        let token = credentials.token();
        match &token {
            Some(token) => self.tokens.lock().insert(id.clone(), token.clone()),
            None => self.tokens.lock().remove(id),
        };
        let source = Source { client: Arc::clone(&self.client), id: id.clone(), token, creation };
        Ok(match credentials.grant()? {
            Some(grant) => self.storage.metered().leased(grant, source),
            None => self.storage.metered(),
        })
    }

    fn about(&self) -> String {
        format!("catalog {}", self.name)
    }

    async fn send(&self, request: Request<'_>) -> Result<Reply> {
        self.client.send(&request).await.context(|| self.about())
    }

    /// Returns false if the server reports a conflict.
    async fn try_send(&self, request: Request<'_>) -> Result<bool> {
        let sent = self.send(request).await;
        if is_kind(&sent, ErrorKind::Conflict) { Ok(false) } else { sent.map(|_| true) }
    }

    async fn names(&self, listing: &'static str, namespace: &[String]) -> Result<Vec<String>> {
        if namespace.is_empty() {
            return Ok(Vec::new());
        }
        let found = self.client.list(Endpoint(Method::GET, listing), namespace, "identifiers").await;
        let names = found.context(|| self.about())?.into_iter().filter_map(|id| id["name"].as_str().map(str::to_owned));
        Ok(names.collect::<BTreeSet<_>>().into_iter().collect())
    }

    /// Refuses a table whose files we are not meant to read as they are.
    fn metadata(&self, loaded: &Loaded) -> Result<TableMetadata> {
        let setting = |key: &str, wanted: &str| {
            let own = loaded.config.as_ref().and_then(|config| config.get(key)?.as_str());
            own.or(self.client.setting(key)).is_some_and(|value| value.eq_ignore_ascii_case(wanted))
        };
        let restricts = |rule: &Json| !rule.is_null() && *rule != json!([]);
        let demand = match () {
            () if loaded.read_restrictions.iter().flat_map(Extra::values).any(restricts) => "read restrictions",
            () if setting("scan-planning-mode", "server") => "server-side scan planning",
            // Lakekeeper offers it where it has no credentials to give. Keys of the user's own need no signer.
            () if (setting("s3.remote-signing-enabled", "true") || loaded.remote_signing_config.is_some())
                && !self.storage.properties().has_credentials("s3") =>
            {
                "remote signing"
            }
            () => return TableMetadata::decode(loaded.metadata.get().as_bytes()),
        };
        Err(Error::unsupported(format!("its catalog demands {demand}, which is not supported")))
    }

    /// The properties that the server's configuration gives new tables that don't set them.
    pub fn table_defaults(&self) -> BTreeMap<String, String> {
        self.client.settings_below("table-default.")
    }

    async fn register(&self, id: &TableId, table: &StoredTable) -> Result<()> {
        if let Some(reason) = &table.read_only {
            return Err(Error::unsupported(format!("the server would write to the table's original folder: {reason}")));
        }
        let body = json!({"name": id.name, "metadata-location": table.metadata_location});
        let request = Endpoint(Method::POST, "namespaces/{namespace}/register").within(&id.namespace);
        self.send(request.with(&body)).await?;
        let commit = TableCommit {
            id: id.clone(),
            requirements: vec![Requirement::TableUuid(table.metadata.table_uuid.clone())],
            updates: vec![Update::SetProperties([(GC_ENABLED.to_owned(), "false".to_owned())].into())],
        };
        let about = || {
            format!(
                "table {id} is registered, but its upkeep may delete shared files until {GC_ENABLED} is set to false"
            )
        };
        match self.commit_all(&[commit]).await.context(about)? {
            CommitOutcome::Committed => Ok(()),
            CommitOutcome::LostRace => Err(Error::conflict(about())),
        }
    }

    /// A view's metadata, and the location of its file.
    async fn find_view(&self, id: &TableId) -> Result<Option<(ViewMetadata, String)>> {
        let endpoint = Endpoint(Method::GET, VIEW);
        if !self.client.has(&endpoint) {
            return Ok(None);
        }
        let decode = |reply: Reply| {
            let loaded: Loaded = reply.json()?;
            Ok((ViewMetadata::decode(loaded.metadata.get().as_bytes())?, loaded.metadata_location.unwrap_or_default()))
        };
        let found: Result<_> = self.client.find(&endpoint.of(id)).await.and_then(|reply| reply.map(decode).transpose());
        found.context(|| format!("view {}.{id}", self.name))
    }

    /// `None` if there is no such table.
    async fn find_table(&self, id: &TableId) -> Result<Option<Reply>> {
        let found = self.client.find(&Endpoint(Method::GET, TABLE).of(id)).await;
        // `db.t.files` is first looked for as a table of the namespace `db.t`, which a server may forbid asking about.
        if let Some((name, namespace @ [_, ..])) = id.namespace.split_last().filter(|_| is_forbidden(&found)) {
            let outer = TableId { namespace: namespace.to_vec(), name: name.clone() };
            if let Ok(Some(_)) = self.client.find(&Endpoint(Method::GET, TABLE).of(&outer)).await {
                return Ok(None);
            }
        }
        found
    }
}

#[async_trait]
impl TableOperations for RestCatalog {
    fn name(&self) -> &str {
        &self.name
    }

    fn commits_several_tables(&self) -> bool {
        self.client.has(&TRANSACTION)
    }

    /// Any table may have been registered from another catalog, and the server doesn't say.
    fn is_own_location(&self, _location: &str) -> bool {
        false
    }

    fn holds_every_requirement(&self) -> bool {
        false
    }

    async fn load(&self, id: &TableId) -> Result<Option<StoredTable>> {
        let Some(reply) = self.find_table(id).await? else { return Ok(None) };
        let loaded: Loaded = reply.json()?;
        let metadata = Arc::new(self.metadata(&loaded)?);
        let location = loaded.metadata_location.ok_or_else(|| Error::invalid("the server names no metadata file"))?;
        // The metadata's locations hold wherever its file lies, as they do for the server's other clients.
        let storage = self.storage_of(id, &reply, None)?;
        Ok(Some(StoredTable { metadata, metadata_location: Some(location), storage, read_only: None }))
    }

    async fn commit(&self, commits: &[TableCommit], files: Syncing) -> Result<CommitOutcome> {
        files.wait().await?;
        self.commit_all(commits).await
    }
}

#[async_trait]
impl Catalog for RestCatalog {
    fn name(&self) -> &str {
        &self.name
    }

    fn storage(&self) -> &Storage {
        &self.storage
    }

    fn in_session(&self, session: &Storage) -> Arc<dyn Catalog> {
        Arc::new(Self { storage: self.storage.in_session(session), ..self.clone() })
    }

    async fn namespaces(&self, parent: &[String]) -> Result<Vec<String>> {
        let found = self.client.list(Endpoint(Method::GET, NAMESPACES), parent, "namespaces").await;
        // A server that has no nesting ignores the parent, and lists the top level.
        let child = |levels: Json| {
            serde_json::from_value::<Vec<String>>(levels).ok()?.strip_prefix(parent).and_then(<[_]>::first).cloned()
        };
        Ok(found.context(|| self.about())?.into_iter().filter_map(child).collect::<BTreeSet<_>>().into_iter().collect())
    }

    async fn candidates(&self, kind: Named, namespace: &[String], written: &str) -> Result<Vec<String>> {
        let listed = match kind {
            Named::View if self.client.has(&Endpoint(Method::GET, VIEWS)) => self.names(VIEWS, namespace).await,
            _ => self.list(kind, namespace).await,
        };
        if !is_forbidden(&listed) {
            return listed;
        }
        let id = TableId { namespace: namespace.to_vec(), name: written.to_owned() };
        let levels = [namespace, std::slice::from_ref(&id.name)].concat();
        let request = match kind {
            Named::Namespace => Endpoint(Method::GET, NAMESPACE).within(&levels),
            Named::Table => Endpoint(Method::GET, TABLE).of(&id),
            Named::View => Endpoint(Method::GET, VIEW).of(&id),
        };
        let exists = match self.client.find(&request).await {
            // A user can have rights to what is in a namespace, and none to the namespace.
            found if is_forbidden(&found) => kind == Named::Namespace && namespace.is_empty(),
            found => found.context(|| self.about())?.is_some(),
        };
        Ok(Vec::from_iter(exists.then_some(id.name)))
    }

    async fn create_namespace(&self, namespace: &[String], mut properties: BTreeMap<String, String>) -> Result<bool> {
        if let Some(location) = properties.get_mut(LOCATION) {
            *location = absolute(location)?;
        }
        // This also refuses a name that no later request could spell.
        match self.client.find(&Endpoint(Method::GET, NAMESPACE).within(namespace)).await {
            Ok(Some(_)) => return Ok(false),
            // Glue can answer 500 for one that is missing. The request to create it will tell.
            Err(error) if !has_status(&error, &[403, 500]) => return Err(error),
            _ => {}
        }
        if let [parent @ .., _] = namespace
            && !parent.is_empty()
        {
            self.create_namespace(parent, BTreeMap::new()).await?;
        }
        let body = json!({"namespace": namespace, "properties": properties});
        self.try_send(Endpoint(Method::POST, NAMESPACES).at_root().with(&body)).await
    }

    async fn drop_namespace(&self, namespace: &[String]) -> Result<bool> {
        self.try_send(Endpoint(Method::DELETE, NAMESPACE).within(namespace)).await
    }

    async fn namespace_properties(&self, namespace: &[String]) -> Result<BTreeMap<String, String>> {
        let body: Json = self.send(Endpoint(Method::GET, NAMESPACE).within(namespace)).await?.json()?;
        let properties = body["properties"].as_object().into_iter().flatten();
        Ok(properties.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))).collect())
    }

    async fn set_namespace_property(&self, namespace: &[String], key: &str, value: Option<String>) -> Result<()> {
        let value = value.map(|value| if key == LOCATION { absolute(&value) } else { Ok(value) }).transpose()?;
        let body = value.map_or_else(|| json!({"removals": [key]}), |value| json!({"updates": {key: value}}));
        let request = Endpoint(Method::POST, "namespaces/{namespace}/properties").within(namespace);
        self.send(request.with(&body)).await.map(drop)
    }

    async fn tables(&self, namespace: &[String]) -> Result<Vec<String>> {
        self.names(TABLES, namespace).await
    }

    async fn load_table(self: Arc<Self>, id: &TableId) -> Result<Option<Arc<dyn Table>>> {
        iceberg_objects::load_table(self, id).await
    }

    async fn stage_table(self: Arc<Self>, id: &TableId, new: NewTable) -> Result<Arc<dyn Table>> {
        check_is_not_in_folder(&*self, new.format)?;
        if new.has_rows && !self.stages_tables {
            return Err(self.cannot("create a table and its rows in one commit; CREATE it, and then INSERT"));
        }
        let draft = Draft::fresh(new.definition, None)?;
        let site = self.stage(id, new.location.as_deref(), &draft).await?;
        iceberg_objects::stage_table(self, id, site, draft)
    }

    fn is_own_location(&self, location: &str) -> bool {
        TableOperations::is_own_location(self, location)
    }

    async fn write_folders(&self, id: &TableId) -> Result<Option<WriteFolders>> {
        iceberg_objects::write_folders(self, id).await
    }

    /// Purges by itself, as Spark does. The server would take imported files too.
    async fn drop_table(self: Arc<Self>, id: &TableId, purge: bool) -> Result<()> {
        let mut doomed = None;
        if purge && let Some(table) = Arc::clone(&self).load_table(id).await? {
            doomed = Some((table.owned_files().await?, table));
        }
        // Some servers purge unless they are told not to.
        let mut dropped = self.send(Endpoint(Method::DELETE, TABLE).of(id).asking("purgeRequested=false")).await;
        // S3 Tables calls that a bad request: it drops a table only with its files, and lets no client delete those.
        if purge && dropped.as_ref().is_err_and(|error| has_status(error, &[400])) {
            doomed = None;
            dropped = self.send(Endpoint(Method::DELETE, TABLE).of(id).asking("purgeRequested=true")).await;
        }
        if is_kind(&dropped, ErrorKind::NotFound) {
            return Err(no_such_table(id));
        }
        if let (_, Some((files, table))) = (dropped?, doomed) {
            table.purge(files).await;
        }
        Ok(())
    }

    async fn register_table(self: Arc<Self>, id: &TableId, table: ExistingTable<'_>) -> Result<Arc<dyn Table>> {
        let path = match table {
            ExistingTable::MetadataFile(path) => path,
            ExistingTable::Folder(format, path) => check_is_not_in_folder(&*self, format).map(|()| path)?,
        };
        let table = table_at(&self.storage, path).await?;
        self.register(id, table.stored()).await.map(|()| Arc::new(table) as _)
    }

    async fn rename(&self, from: &TableId, to: &TableId) -> Result<()> {
        let view = self.find_view(from).await;
        let path = if !is_forbidden(&view) && view?.is_some() { "views/rename" } else { "tables/rename" };
        let body = json!({"source": bodies::identifier(from), "destination": bodies::identifier(to)});
        self.send(Endpoint(Method::POST, path).at_root().with(&body)).await.map(drop)
    }

    async fn views(&self, namespace: &[String]) -> Result<Vec<String>> {
        if !self.client.has(&Endpoint(Method::GET, VIEWS)) {
            return Ok(Vec::new());
        }
        // Horizon lists the endpoints of views, and forbids them to everyone.
        let names = self.names(VIEWS, namespace).await;
        if is_forbidden(&names) { Ok(Vec::new()) } else { names }
    }

    async fn load_view(self: Arc<Self>, id: &TableId) -> Result<Option<Box<dyn StoredView>>> {
        let Some((metadata, metadata_location)) = self.find_view(id).await? else { return Ok(None) };
        Ok(Some(Box::new(IcebergView { catalog: self, id: id.clone(), metadata, metadata_location, read_only: None })))
    }

    /// The server chooses its folder.
    async fn create_view(&self, id: &TableId, properties: BTreeMap<String, String>, first: ViewVersion) -> Result<()> {
        self.commit_view(id, None, &iceberg_objects::new_view(String::new(), properties, first)).await
    }

    async fn drop_view(&self, id: &TableId) -> Result<()> {
        self.send(Endpoint(Method::DELETE, VIEW).of(id)).await.map(drop)
    }
}

#[async_trait]
impl ViewOperations for RestCatalog {
    async fn commit_view(&self, id: &TableId, old: Option<&IcebergView>, new: &ViewMetadata) -> Result<()> {
        let request = match old {
            Some(old) => Endpoint(Method::POST, VIEW).of(id).with(&bodies::view_commit(&old.metadata, new)?),
            None => Endpoint(Method::POST, VIEWS).within(&id.namespace).with(&bodies::new_view(&id.name, new)?),
        };
        self.send(request).await.map(drop)
    }
}
