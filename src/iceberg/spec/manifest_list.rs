//! Manifest lists: a snapshot's manifests, with a summary of each.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::json;

use super::avro::{
    AvroType, Container, Decoder, Encoder, optional_field, record_schema, required_field, write_container,
};
use super::metadata::Snapshot;
use super::{Json, single_value};
use crate::error::{Error, Result};
use crate::table::{ColumnStats, Predicate, Primitive, Value};

#[derive(Debug, Clone, Default)]
pub(crate) struct ManifestFile {
    pub path: Arc<str>,
    pub length: u64,
    pub spec_id: i32,
    pub holds_deletes: bool,
    pub sequence_number: i64,
    pub min_sequence_number: i64,
    pub added_snapshot_id: Option<i64>,
    /// Indexed by entry status. A v1 list may lack them.
    pub files: [Option<u64>; 3],
    pub rows: [Option<u64>; 3],
    pub partitions: Option<Arc<[FieldSummary]>>,
    pub first_row_id: Option<i64>,
}

/// One partition field over all the files of a manifest.
#[derive(Debug, Clone, Default)]
pub(crate) struct FieldSummary {
    pub contains_null: bool,
    pub contains_nan: Option<bool>,
    pub lower_bound: Option<Vec<u8>>,
    pub upper_bound: Option<Vec<u8>>,
}

impl FieldSummary {
    /// `None` if no bounds would hold for every reader. The manifest must then have no summaries at all.
    pub fn of<'a>(values: impl Iterator<Item = Option<&'a Value>> + Clone, ty: &Primitive) -> Option<Self> {
        let plain = values.clone().flatten().filter(|value| !value.is_nan());
        let (lower, upper) = (plain.clone().min(), plain.clone().max());
        // Java compares UUIDs as pairs of signed numbers, and the specification as bytes.
        let signed = |value: &&Value| {
            let uuid = uuid::Uuid::from_slice(&single_value::to_bytes(value, ty)).unwrap_or_default();
            <[u64; 2]>::from(uuid.as_u64_pair()).map(u64::cast_signed)
        };
        if *ty == Primitive::Uuid && (lower, upper) != (plain.clone().min_by_key(signed), plain.max_by_key(signed)) {
            return None;
        }
        Some(Self {
            contains_null: values.clone().any(|value| value.is_none()),
            contains_nan: Some(values.flatten().any(Value::is_nan)),
            lower_bound: lower.map(|value| single_value::to_bytes(value, ty)),
            upper_bound: upper.map(|value| single_value::to_bytes(value, ty)),
        })
    }

    fn stats(&self, ty: &Primitive) -> ColumnStats {
        let bound = |bytes: &Option<Vec<u8>>| single_value::trusted_bound(bytes.as_ref()?, ty);
        // Unlike in a file's statistics, no bounds here means no values. A summary that then
        // claims no null and no NaN either can only come from a writer that left bounds out.
        let is_bounded = self.lower_bound.is_some() || self.upper_bound.is_some();
        let may_hold_value = is_bounded || !(self.contains_null || self.contains_nan == Some(true));
        ColumnStats {
            may_hold_null: self.contains_null,
            may_hold_nan: self.contains_nan != Some(false),
            may_hold_value,
            lower: None,
            upper: None,
        }
        .with_bounds(bound(&self.lower_bound), bound(&self.upper_bound))
    }
}

impl ManifestFile {
    /// `None` if the list doesn't say.
    pub fn live_files(&self) -> Option<u64> {
        self.files[0]?.checked_add(self.files[1]?)
    }

    pub fn live_rows(&self) -> Option<u64> {
        self.rows[0]?.checked_add(self.rows[1]?)
    }

    /// Takes a filter that was projected onto this manifest's spec.
    pub fn might_match(&self, projected: &Predicate) -> bool {
        projected.might_match(|column| {
            let summary = self.partitions.as_ref().and_then(|summaries| summaries.get(column.id as usize));
            summary.map_or_else(ColumnStats::default, |summary| summary.stats(&column.ty))
        })
    }
}

pub(crate) fn decode(content: Bytes) -> Result<Vec<ManifestFile>> {
    let container = Container::open(content)?;
    let mut manifests = Vec::new();
    container.for_each(|input, _| {
        let mut manifest = ManifestFile::default();
        input.fields(&container.schema, |input, id, ty| {
            match id {
                500 => manifest.path = input.text(ty)?.into(),
                501 => manifest.length = input.number(ty)?,
                502 => manifest.spec_id = input.number(ty)?,
                517 => manifest.holds_deletes = input.number::<i32>(ty)? != 0,
                515 => manifest.sequence_number = input.number(ty)?,
                516 => manifest.min_sequence_number = input.number(ty)?,
                503 => manifest.added_snapshot_id = Some(input.number(ty)?),
                504 => manifest.files[1] = Some(input.number(ty)?),
                505 => manifest.files[0] = Some(input.number(ty)?),
                506 => manifest.files[2] = Some(input.number(ty)?),
                512 => manifest.rows[1] = Some(input.number(ty)?),
                513 => manifest.rows[0] = Some(input.number(ty)?),
                514 => manifest.rows[2] = Some(input.number(ty)?),
                507 => manifest.partitions = Some(input.list(ty, decode_summary)?.into()),
                519 => super::manifest::check_no_key(input.binary(ty)?, "manifests")?,
                520 => manifest.first_row_id = Some(input.number(ty)?),
                _ => input.skip(ty)?,
            }
            Ok(())
        })?;
        if manifest.path.is_empty() {
            return Err(Error::invalid("an entry has no manifest_path (field id 500)"));
        }
        manifests.push(manifest);
        Ok(())
    })?;
    Ok(manifests)
}

fn decode_summary(input: &mut Decoder, ty: &AvroType) -> Result<FieldSummary> {
    let mut summary = FieldSummary { contains_null: true, ..FieldSummary::default() };
    input.fields(ty.record()?, |input, id, ty| {
        match id {
            509 => summary.contains_null = input.boolean(ty)?,
            518 => summary.contains_nan = Some(input.boolean(ty)?),
            510 => summary.lower_bound = Some(input.binary(ty)?.into()),
            511 => summary.upper_bound = Some(input.binary(ty)?.into()),
            _ => input.skip(ty)?,
        }
        Ok(())
    })?;
    Ok(summary)
}

/// Every manifest must have its counts and `added_snapshot_id`.
pub(crate) fn encode(manifests: &[ManifestFile], snapshot: &Snapshot, format_version: u32) -> Result<Vec<u8>> {
    let mut properties = vec![
        ("snapshot-id", snapshot.snapshot_id.to_string()),
        ("parent-snapshot-id", snapshot.parent_snapshot_id.map_or("null".to_owned(), |id| id.to_string())),
        ("sequence-number", snapshot.sequence_number().to_string()),
        ("format-version", format_version.to_string()),
    ];
    properties.extend(snapshot.first_row_id.map(|id| ("first-row-id", id.to_string())));
    write_container(&avro_schema(format_version), &properties, manifests, |output, manifest| {
        let incomplete = || Error::invalid(format!("manifest {} has no counts or snapshot id", manifest.path));
        output.bytes(manifest.path.as_bytes());
        output.count(manifest.length);
        output.long(manifest.spec_id);
        output.long(manifest.holds_deletes);
        output.long(manifest.sequence_number);
        output.long(manifest.min_sequence_number);
        output.long(manifest.added_snapshot_id.ok_or_else(incomplete)?);
        for [existing, added, deleted] in [manifest.files, manifest.rows] {
            [added, existing, deleted]
                .into_iter()
                .try_for_each(|count| count.map(|count| output.count(count)))
                .ok_or_else(incomplete)?;
        }
        output.optional(manifest.partitions.as_deref(), |output, summaries| {
            output.items(summaries, |output, summary| {
                output.boolean(summary.contains_null);
                output.optional(summary.contains_nan, Encoder::boolean);
                output.optional(summary.lower_bound.as_deref(), Encoder::bytes);
                output.optional(summary.upper_bound.as_deref(), Encoder::bytes);
            });
        });
        output.optional(None, Encoder::bytes);
        if format_version >= 3 {
            output.optional(manifest.first_row_id, Encoder::long);
        }
        Ok(())
    })
}

fn avro_schema(format_version: u32) -> Json {
    let summary = vec![
        required_field(509, "contains_null", "boolean"),
        optional_field(518, "contains_nan", "boolean"),
        optional_field(510, "lower_bound", "bytes"),
        optional_field(511, "upper_bound", "bytes"),
    ];
    let mut fields = vec![
        required_field(500, "manifest_path", "string"),
        required_field(501, "manifest_length", "long"),
        required_field(502, "partition_spec_id", "int"),
        required_field(517, "content", "int"),
        required_field(515, "sequence_number", "long"),
        required_field(516, "min_sequence_number", "long"),
        required_field(503, "added_snapshot_id", "long"),
        required_field(504, "added_files_count", "int"),
        required_field(505, "existing_files_count", "int"),
        required_field(506, "deleted_files_count", "int"),
        required_field(512, "added_rows_count", "long"),
        required_field(513, "existing_rows_count", "long"),
        required_field(514, "deleted_rows_count", "long"),
        optional_field(
            507,
            "partitions",
            json!({"type": "array", "items": record_schema("r508", summary), "element-id": 508}),
        ),
        optional_field(519, "key_metadata", "bytes"),
    ];
    fields.extend((format_version >= 3).then(|| optional_field(520, "first_row_id", "long")));
    record_schema("manifest_file", fields)
}
