//! The table metadata file.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::io::{Read, Write};
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize};

use super::partition::{FIRST_PARTITION_FIELD_ID, SpecJson};
use super::schema::schema_id;
use super::{Extra, Json};
use crate::error::{Error, Result};
use crate::table::MAIN_BRANCH;

pub(crate) const NEWEST_FORMAT_VERSION: u32 = 3;

/// Absent fields are left out when written, because Java rejects a null in most of them.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct TableMetadata {
    pub format_version: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table_uuid: Option<String>,
    pub location: String,
    #[serde(default)]
    pub last_sequence_number: i64,
    pub last_updated_ms: i64,
    pub last_column_id: i32,
    #[serde(default)]
    pub current_schema_id: i64,
    /// As JSON, so that nothing in them is lost.
    #[serde(default, deserialize_with = "null_as_default")]
    pub schemas: Vec<Arc<Json>>,
    #[serde(default)]
    pub default_spec_id: i32,
    #[serde(default, deserialize_with = "null_as_default")]
    pub partition_specs: Vec<SpecJson>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub last_partition_id: i32,
    #[serde(default)]
    pub default_sort_order_id: i64,
    #[serde(default, deserialize_with = "null_as_default")]
    pub sort_orders: Vec<Json>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub properties: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_snapshot_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_row_id: Option<i64>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub refs: BTreeMap<String, SnapshotRef>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub snapshots: Vec<Arc<Snapshot>>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub snapshot_log: Vec<SnapshotLogEntry>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub metadata_log: Vec<MetadataLogEntry>,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Snapshot {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sequence_number: Option<i64>,
    pub snapshot_id: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_snapshot_id: Option<i64>,
    pub timestamp_ms: i64,
    #[serde(default, deserialize_with = "null_as_default", skip_serializing_if = "BTreeMap::is_empty")]
    pub summary: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifest_list: Option<String>,
    /// What early v1 snapshots have in place of a manifest list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifests: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_row_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub added_rows: Option<i64>,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct SnapshotRef {
    pub snapshot_id: i64,
    #[serde(rename = "type")]
    pub kind: String,
    /// The retention policy is among these.
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct SnapshotLogEntry {
    pub timestamp_ms: i64,
    pub snapshot_id: i64,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct MetadataLogEntry {
    pub timestamp_ms: i64,
    pub metadata_file: String,
    #[serde(flatten)]
    pub extra: Extra,
}

fn null_as_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(deserializer: D) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

const MAX_INFLATED_BYTES: usize = 256 << 20;
/// A parsed value takes some hundred bytes. Real metadata spends over this many on each in the file too.
const MIN_BYTES_PER_VALUE: usize = 8;
const FEW_VALUES: usize = 1_000_000;

/// Metadata files may be gzipped.
pub(crate) fn inflated(content: &[u8]) -> Result<Cow<'_, [u8]>> {
    let [0x1F, 0x8B, ..] = content else { return Ok(content.into()) };
    let mut json = Vec::new();
    flate2::bufread::MultiGzDecoder::new(content)
        .take(MAX_INFLATED_BYTES as u64)
        .read_to_end(&mut json)
        .map_err(Error::invalid)?;
    match json.len() < MAX_INFLATED_BYTES {
        true => Ok(json.into()),
        false => Err(Error::unsupported("it inflates to more than the limit of 256 MB")),
    }
}

impl Snapshot {
    pub fn sequence_number(&self) -> i64 {
        self.sequence_number.unwrap_or(0)
    }

    pub fn operation(&self) -> Option<&str> {
        self.summary.get("operation").map(String::as_str)
    }
}

impl SnapshotRef {
    pub fn branch(snapshot_id: i64) -> Self {
        Self { snapshot_id, kind: "branch".to_owned(), extra: Extra::new() }
    }

    pub fn is_branch(&self) -> bool {
        self.kind.eq_ignore_ascii_case("branch")
    }
}

impl TableMetadata {
    /// Takes JSON, plain or gzipped, of any format version that we read.
    pub fn decode(content: &[u8]) -> Result<Self> {
        let json = &*inflated(content)?;
        let has_too_many = |most: usize| json.iter().filter(|byte| matches!(**byte, b',' | b'[' | b'{')).count() > most;
        if json.len() > FEW_VALUES && has_too_many(FEW_VALUES.max(json.len() / MIN_BYTES_PER_VALUE)) {
            return Err(Error::unsupported("it has more values than the limit of a million, or one for each 8 bytes"));
        }
        let parsed = serde_json::from_slice::<Self>(json);
        let version = match &parsed {
            Ok(metadata) => Some(metadata.format_version.into()),
            Err(_) => serde_json::from_slice::<Json>(json).ok().and_then(|json| json["format-version"].as_u64()),
        };
        if let Some(version) = version.filter(|version| !(1..=NEWEST_FORMAT_VERSION.into()).contains(version)) {
            return Err(Error::unsupported(format!("Iceberg format version {version} is not supported")));
        }
        parsed.map_err(|error| Error::invalid(format!("it is not valid table metadata: {error}")))?.normalized()
    }

    pub fn encode(&self, gzip: bool) -> Result<Vec<u8>> {
        let json = serde_json::to_vec(self).map_err(Error::internal)?;
        if !gzip {
            return Ok(json);
        }
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&json)?;
        Ok(encoder.finish()?)
    }

    /// Fills in what older writers spell in other ways.
    fn normalized(mut self) -> Result<Self> {
        if let Some(schema) = self.extra.get("schema").filter(|_| self.schemas.is_empty()) {
            self.current_schema_id = schema_id(schema);
            self.schemas.push(Arc::new(schema.clone()));
        }
        if let Some(fields) = self.extra.get("partition-spec").filter(|_| self.partition_specs.is_empty()) {
            let spec = serde_json::json!({"spec-id": self.default_spec_id, "fields": fields});
            self.partition_specs.push(
                serde_json::from_value(spec)
                    .map_err(|error| Error::invalid(format!("its partition-spec is not valid: {error}")))?,
            );
        }
        let current = self.current_snapshot_id.filter(|id| *id != -1);
        match (current, self.refs.get(MAIN_BRANCH).map(|main| main.snapshot_id)) {
            (Some(current), Some(main)) if current != main => {
                return Err(Error::invalid("its current snapshot is not the head of its main branch"));
            }
            (Some(current), None) => drop(self.refs.insert(MAIN_BRANCH.to_owned(), SnapshotRef::branch(current))),
            _ => {}
        }
        self.current_snapshot_id = self.refs.get(MAIN_BRANCH).map(|main| main.snapshot_id);
        match self.current_snapshot_id {
            Some(id) if self.snapshot(id).is_none() => {
                Err(Error::invalid(format!("its current snapshot {id} is not among its snapshots")))
            }
            _ => Ok(self),
        }
    }

    /// Spells out what version 1 may leave implied, and drops what only it has.
    pub(super) fn leave_version_1(&mut self) {
        self.extra.retain(|key, _| key != "schema" && key != "partition-spec");
        for spec in &mut self.partition_specs {
            for (field, implied) in spec.fields.iter_mut().zip(FIRST_PARTITION_FIELD_ID..) {
                self.last_partition_id = self.last_partition_id.max(*field.field_id.get_or_insert(implied));
            }
        }
        self.last_partition_id = self.last_partition_id.max(FIRST_PARTITION_FIELD_ID - 1);
        for schema in &mut self.schemas {
            let id = schema_id(schema);
            Arc::make_mut(schema).as_object_mut().map(|members| members.insert("schema-id".to_owned(), id.into()));
        }
        if self.sort_orders.is_empty() {
            self.sort_orders.push(super::sort_order::to_json(0, &[]));
        }
    }

    /// A snapshot and then its parents, as far as they have not expired.
    pub fn ancestors(&self, id: Option<i64>) -> impl Iterator<Item = &Arc<Snapshot>> {
        // Taking each out of the map ends a walk that a damaged file would make endless.
        let mut by_id: HashMap<_, _> = self.snapshots.iter().map(|snapshot| (snapshot.snapshot_id, snapshot)).collect();
        std::iter::successors(id.and_then(|id| by_id.remove(&id)), move |child| {
            by_id.remove(&child.parent_snapshot_id?)
        })
    }

    /// The snapshots after `base` up to `head`, newest first; `None` if `base` is not its ancestor.
    pub fn snapshots_between(&self, base: Option<i64>, head: Option<i64>) -> Option<Vec<&Arc<Snapshot>>> {
        let since: Vec<_> = self.ancestors(head).take_while(|snapshot| Some(snapshot.snapshot_id) != base).collect();
        (since.last().map_or(head, |oldest| oldest.parent_snapshot_id) == base).then_some(since)
    }

    /// The snapshot that was current on the main branch then, which a rollback makes an older one.
    pub fn snapshot_id_at(&self, timestamp_ms: i64) -> Option<i64> {
        self.snapshot_log.iter().rfind(|entry| entry.timestamp_ms <= timestamp_ms).map(|entry| entry.snapshot_id)
    }

    /// Each statistics file, with its snapshot's id.
    pub fn statistics_files(&self) -> impl Iterator<Item = (Option<i64>, &str)> {
        let files =
            super::update::STATISTICS_LISTS.into_iter().filter_map(|key| self.extra.get(key)?.as_array()).flatten();
        files.filter_map(|file| Some((file["snapshot-id"].as_i64(), file["statistics-path"].as_str()?)))
    }

    pub fn current_schema(&self) -> Result<&Json> {
        self.schema(self.current_schema_id)
    }

    pub fn schema(&self, id: i64) -> Result<&Json> {
        let schema = self.schemas.iter().find(|schema| schema_id(schema) == id);
        schema.map(Arc::as_ref).ok_or_else(|| Error::invalid(format!("the table's metadata lacks schema {id}")))
    }

    pub fn snapshot(&self, id: i64) -> Option<&Arc<Snapshot>> {
        self.snapshots.iter().rfind(|snapshot| snapshot.snapshot_id == id)
    }
}
