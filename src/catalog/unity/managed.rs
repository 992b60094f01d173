//! Catalog-managed tables, through the server's API for Delta.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use reqwest::Method;
use serde_json::{Value as Json, json};

use super::{UnityCatalog, folder_of, storage_location};
use crate::catalog::rest::{Effect, escaped};
use crate::delta::DeltaTable;
use crate::error::{Error, ErrorKind, Result};
use crate::table::{Ratified, Ratifier, StagedCommit, TableFolder, TableId};

pub(super) const FEATURE: &str = "catalogManaged";
/// A table keeps the values that these had when it was created.
const FIXED: [&str; 6] = [
    "delta.checkpoint.writeStatsAsJson",
    "delta.checkpoint.writeStatsAsStruct",
    "delta.checkpointPolicy",
    "delta.enableDeletionVectors",
    "delta.enableInCommitTimestamps",
    "io.unitycatalog.tableId",
];

#[derive(Debug)]
struct ManagedTable {
    catalog: UnityCatalog,
    path: String,
    uuid: Json,
    required: BTreeMap<String, String>,
}

fn malformed(what: &str) -> Error {
    Error::invalid(format!("the server's reply has no {what}"))
}

fn texts(object: &Json) -> BTreeMap<String, String> {
    let pairs = object.as_object().into_iter().flatten();
    pairs.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))).collect()
}

/// A type or a protocol of the log as the API spells it, which is `element-type` for `elementType`.
fn hyphenated(json: &Json) -> Json {
    let name = |key: &String| -> String {
        key.chars()
            .flat_map(|letter| letter.is_uppercase().then_some('-').into_iter().chain(letter.to_lowercase()))
            .collect()
    };
    match json {
        Json::Array(items) => items.iter().map(hyphenated).collect(),
        Json::Object(pairs) => pairs
            .iter()
            .map(|(key, value)| (name(key), if key == "metadata" { value.clone() } else { hyphenated(value) }))
            .collect(),
        other => other.clone(),
    }
}

fn parsed(text: &Json) -> Result<Json> {
    serde_json::from_str(text.as_str().unwrap_or_default()).map_err(Error::invalid)
}

fn find<'a>(actions: &'a [Json], kind: &str) -> Option<&'a Json> {
    actions.iter().find_map(|action| action.get(kind))
}

fn domains(actions: &[Json]) -> Result<Option<Json>> {
    let clustering =
        actions.iter().map(|action| &action["domainMetadata"]).find(|own| own["domain"] == "delta.clustering");
    let columns = clustering.map(|own| parsed(&own["configuration"])).transpose()?;
    Ok(columns.map(|own| json!({"delta.clustering": {"clusteringColumns": own["clusteringColumns"]}})))
}

impl ManagedTable {
    async fn update(&self, updates: Vec<Json>) -> Result<()> {
        let body = json!({"requirements": [{"type": "assert-table-uuid", "uuid": self.uuid}], "updates": updates});
        self.catalog.send(Method::POST, &self.path, Some(&body), Effect::Changes).await.map(drop)
    }
}

#[async_trait]
impl Ratifier for ManagedTable {
    fn required_properties(&self) -> &BTreeMap<String, String> {
        &self.required
    }

    async fn ratified(&self) -> Result<Ratified> {
        let reply = self.catalog.send(Method::GET, &self.path, None, Effect::Reads).await?;
        if reply["metadata"]["table-uuid"] != self.uuid {
            return Err(Error::not_found("it has been dropped, and another table has its name"));
        }
        let commit = |commit: &Json| {
            Some(StagedCommit {
                version: commit["version"].as_i64()?,
                timestamp_ms: commit["timestamp"].as_i64()?,
                file_name: commit["file-name"].as_str()?.to_owned(),
                size: commit["file-size"].as_u64()?,
            })
        };
        let commits: Option<Vec<_>> = reply["commits"].as_array().into_iter().flatten().map(commit).collect();
        let mut unpublished = commits.ok_or_else(|| malformed("whole description of a commit"))?;
        unpublished.sort_by_key(|commit| commit.version);
        let newest_version = reply["latest-table-version"].as_i64().ok_or_else(|| malformed("latest-table-version"))?;
        Ok(Ratified { newest_version, unpublished })
    }

    async fn ratify(&self, commit: &StagedCommit, actions: &[Json], removed_keys: Vec<&str>) -> Result<()> {
        let commit = json!({
            "version": commit.version,
            "timestamp": commit.timestamp_ms,
            "file-name": commit.file_name,
            "file-size": commit.size,
            "file-modification-timestamp": commit.timestamp_ms,
        });
        let mut updates = vec![json!({"action": "add-commit", "commit": commit})];
        updates.extend(
            find(actions, "protocol").map(|own| json!({"action": "set-protocol", "protocol": hyphenated(own)})),
        );
        updates.extend(domains(actions)?.map(|own| json!({"action": "set-domain-metadata", "updates": own})));
        if let Some(metadata) = find(actions, "metaData") {
            updates.extend([
                json!({"action": "set-columns", "columns": hyphenated(&parsed(&metadata["schemaString"])?)}),
                json!({"action": "set-partition-columns", "partition-columns": metadata["partitionColumns"]}),
                json!({"action": "set-table-comment", "comment": metadata["description"].as_str().unwrap_or_default()}),
                json!({"action": "set-properties", "updates": metadata["configuration"]}),
                json!({"action": "remove-properties", "removals": removed_keys}),
            ]);
        }
        self.update(updates).await
    }

    async fn note_published(&self, version: i64) -> Result<()> {
        self.update(vec![json!({"action": "set-latest-backfilled-version", "latest-published-version": version})]).await
    }
}

impl UnityCatalog {
    fn managed_path(&self, id: &TableId, rest: &str) -> Result<String> {
        Ok(format!(
            "delta/v1/catalogs/{}/schemas/{}/{rest}",
            escaped(&self.catalog),
            escaped(self.schema(&id.namespace)?)
        ))
    }

    fn ratifier(&self, id: &TableId, uuid: &Json, required: BTreeMap<String, String>) -> Result<Arc<dyn Ratifier>> {
        let path = self.managed_path(id, &format!("tables/{}", escaped(&id.name)))?;
        Ok(Arc::new(ManagedTable { catalog: self.clone(), path, uuid: uuid.clone(), required }))
    }

    /// For a `table` as the server's general API describes it. `None` unless it is catalog-managed.
    pub(super) fn ratifier_of(&self, id: &TableId, table: &Json) -> Result<Option<Arc<dyn Ratifier>>> {
        let mut properties = texts(&table["properties"]);
        let is_managed = properties.contains_key(&format!("delta.feature.{FEATURE}"));
        properties.retain(|key, _| FIXED.contains(&key.as_str()));
        is_managed.then(|| self.ratifier(id, &table["table_id"], properties)).transpose()
    }

    /// Has the server choose a folder for a table that it does not list yet.
    pub(super) async fn staging_folder(&self, id: &TableId) -> Result<TableFolder> {
        // A request that is repeated only leaves a folder unused.
        let (path, body) = (self.managed_path(id, "staging-tables")?, json!({"name": id.name}));
        let reply =
            self.send(Method::POST, &path, Some(&body), Effect::Reads).await.map_err(|error| match error.kind() {
                ErrorKind::Io | ErrorKind::PermissionDenied => error,
                _ => error.context("the server made no managed table; give a LOCATION for an external one"),
            })?;
        let root = folder_of(reply["location"].as_str().ok_or_else(|| malformed("location"))?)?;
        let mut required = texts(&reply["required-properties"]);
        let features =
            reply["required-protocol"]["writer-features"].as_array().into_iter().flatten().filter_map(Json::as_str);
        required.extend(features.map(|feature| (format!("delta.feature.{feature}"), "supported".to_owned())));
        let request = json!({"table_id": reply["table-id"], "operation": "READ_WRITE"});
        let storage = self.storage_for(&root, "temporary-table-credentials", request).await?;
        Ok(TableFolder {
            ratifier: Some(self.ratifier(id, &reply["table-id"], required)?),
            ..TableFolder::new(root, &storage)
        })
    }

    /// Lists a table whose first commit is in its staging folder.
    pub(super) async fn create_managed(&self, id: &TableId, table: &DeltaTable) -> Result<()> {
        let actions = table.first_definition().await?;
        let action =
            |kind| find(&actions, kind).ok_or_else(|| Error::internal(format!("a first commit has no {kind}")));
        let metadata = action("metaData")?;
        let body = json!({
            "name": id.name,
            "location": storage_location(table.root()),
            "table-type": "MANAGED",
            "comment": metadata["description"],
            "columns": hyphenated(&parsed(&metadata["schemaString"])?),
            "partition-columns": metadata["partitionColumns"],
            "protocol": hyphenated(action("protocol")?),
            "properties": metadata["configuration"],
            "domain-metadata": domains(&actions)?,
            "last-commit-timestamp-ms": action("commitInfo")?["inCommitTimestamp"],
        });
        self.send(Method::POST, &self.managed_path(id, "tables")?, Some(&body), Effect::Changes).await.map(drop)
    }
}
