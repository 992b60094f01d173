//! The view metadata file.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::metadata::inflated;
use super::{Extra, Json, schema};
use crate::error::{Error, Result};
use crate::table::{self, Schema};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct ViewMetadata {
    pub view_uuid: String,
    format_version: u32,
    pub location: String,
    #[serde(default)]
    pub properties: BTreeMap<String, String>,
    pub schemas: Vec<Json>,
    pub current_version_id: i64,
    versions: Vec<ViewVersion>,
    version_log: Vec<Json>,
    #[serde(flatten)]
    extra: Extra,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct ViewVersion {
    version_id: i64,
    pub schema_id: i64,
    representations: Vec<Json>,
    /// `None` is the catalog that holds the view.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_catalog: Option<String>,
    pub default_namespace: Vec<String>,
    #[serde(flatten)]
    extra: Extra,
}

impl ViewVersion {
    /// Each dialect with its SQL.
    pub fn queries(&self) -> impl Iterator<Item = (&str, &str)> {
        let queries = self.representations.iter().filter(|representation| representation["type"] == "sql");
        queries.filter_map(|query| query["dialect"].as_str().zip(query["sql"].as_str()))
    }
}

impl ViewMetadata {
    /// A view that needs its first version.
    pub fn new(location: String) -> Self {
        Self { view_uuid: uuid::Uuid::new_v4().to_string(), format_version: 1, location, ..Self::default() }
    }

    pub fn decode(content: &[u8]) -> Result<Self> {
        let view: Self = serde_json::from_slice(&inflated(content)?)
            .map_err(|error| Error::invalid(format!("it is not valid view metadata: {error}")))?;
        match view.format_version {
            1 => Ok(view),
            other => Err(Error::unsupported(format!("view format version {other} is not supported"))),
        }
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        serde_json::to_vec(self).map_err(Error::internal)
    }

    pub fn current(&self) -> Result<table::ViewVersion> {
        let (version, json) = self.current_as_stored()?;
        Ok(table::ViewVersion {
            columns: schema::from_json(json)?,
            queries: version.queries().map(|(dialect, sql)| (dialect.to_owned(), sql.to_owned())).collect(),
            default_catalog: version.default_catalog.clone(),
            default_namespace: version.default_namespace.clone(),
        })
    }

    pub fn current_as_stored(&self) -> Result<(&ViewVersion, &Json)> {
        let version = self.versions.iter().find(|version| version.version_id == self.current_version_id);
        let found = version.and_then(|version| {
            Some((version, self.schemas.iter().find(|json| schema::schema_id(json) == version.schema_id)?))
        });
        found.ok_or_else(|| Error::invalid("its metadata lacks its current version or schema"))
    }

    /// Makes a new version current.
    pub fn define(&mut self, new: table::ViewVersion) {
        let representation = |(dialect, sql)| json!({"type": "sql", "sql": sql, "dialect": dialect});
        let mut version = ViewVersion {
            version_id: 0,
            schema_id: 0,
            representations: new.queries.into_iter().map(representation).collect(),
            default_catalog: new.default_catalog,
            default_namespace: new.default_namespace,
            extra: Extra::new(),
        };
        // If only the columns change, what we don't understand of the current version stays too.
        if let Ok((current, _)) = self.current_as_stored()
            && current.queries().eq(version.queries())
        {
            version.representations.clone_from(&current.representations);
            version.extra.clone_from(&current.extra);
        }
        self.add_version(version, &new.columns);
    }

    fn add_version(&mut self, mut version: ViewVersion, columns: &Schema) {
        let now = chrono::Utc::now().timestamp_millis();
        let version_id = self.versions.iter().map(|version| version.version_id + 1).max().unwrap_or(1);
        let summary = json!({"engine-name": "nunatak", "engine-version": env!("CARGO_PKG_VERSION")});
        version.extra.extend([("timestamp-ms".to_owned(), now.into()), ("summary".to_owned(), summary)]);
        let schema_id = self.add_schema(columns);
        self.versions.push(ViewVersion { version_id, schema_id, ..version });
        self.version_log.push(json!({"timestamp-ms": now, "version-id": version_id}));
        self.current_version_id = version_id;

        let kept = self.properties.get("version.history.num-entries").and_then(|count| count.parse().ok());
        self.versions.sort_by_key(|version| version.version_id);
        self.versions.drain(..self.versions.len().saturating_sub(kept.unwrap_or(10).max(1)));
        let is_expired = |entry: &Json| !self.versions.iter().any(|version| entry["version-id"] == version.version_id);
        let gap = self.version_log.iter().rposition(is_expired);
        self.version_log.drain(..gap.map_or(0, |gap| gap + 1));
    }

    fn add_schema(&mut self, columns: &Schema) -> i64 {
        let json = |id| schema::to_json(columns, &[], id, None);
        if let Some(same) = self.schemas.iter().find(|old| **old == json(schema::schema_id(old))) {
            return schema::schema_id(same);
        }
        let id = self.schemas.iter().map(|old| schema::schema_id(old) + 1).max().unwrap_or(0);
        self.schemas.push(json(id));
        id
    }
}
