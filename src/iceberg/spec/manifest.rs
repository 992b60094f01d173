//! Manifests: data files or delete files of one partition spec.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::json;

use super::avro::{
    Container, Decoder, Encoder, Record, optional_field, record_schema, required_field, write_container,
};
use super::manifest_list::{FieldSummary, ManifestFile};
use super::metadata::TableMetadata;
use super::metrics::{Metric, Metrics};
use super::{Json, partition};
use crate::error::{Error, Result};
use crate::table::{Column, ColumnStats, FileStats, NewFile, Partition, PartitionSpec, Value};

/// The field ids of a position delete file's columns.
pub(crate) const DELETE_FILE_PATH_ID: i32 = 2147483546;
pub(crate) const DELETE_POS_ID: i32 = 2147483545;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Existing = 0,
    Added = 1,
    Deleted = 2,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) enum Content {
    #[default]
    Data = 0,
    PositionDeletes = 1,
    EqualityDeletes = 2,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) enum FileFormat {
    #[default]
    Parquet,
    Puffin,
    Avro,
    Orc,
}

impl FileFormat {
    pub fn name(self) -> &'static str {
        match self {
            Self::Parquet => "PARQUET",
            Self::Puffin => "PUFFIN",
            Self::Avro => "AVRO",
            Self::Orc => "ORC",
        }
    }

    fn parse(name: &str) -> Result<Self> {
        let format = [Self::Parquet, Self::Puffin, Self::Avro, Self::Orc]
            .into_iter()
            .find(|format| format.name().eq_ignore_ascii_case(name));
        format.ok_or_else(|| Error::unsupported(format!("the file format {name} is not supported")))
    }
}

/// An entry with everything that it inherits filled in.
#[derive(Debug, Clone)]
pub(crate) struct ManifestEntry {
    pub status: Status,
    pub snapshot_id: Option<i64>,
    pub sequence_number: i64,
    pub file_sequence_number: Option<i64>,
    pub file: Arc<DataFile>,
}

/// A data file or a delete file.
#[derive(Debug, Clone, Default)]
pub(crate) struct DataFile {
    pub content: Content,
    pub path: Arc<str>,
    pub format: FileFormat,
    pub partition: Partition,
    pub record_count: u64,
    pub size: u64,
    pub metrics: Metrics,
    pub split_offsets: Option<Vec<i64>>,
    pub equality_ids: Option<Vec<i32>>,
    pub sort_order_id: Option<i32>,
    pub first_row_id: Option<i64>,
    pub referenced_data_file: Option<Arc<str>>,
    pub content_offset: Option<u64>,
    pub content_size: Option<u64>,
}

impl ManifestEntry {
    pub fn is_live(&self) -> bool {
        self.status != Status::Deleted
    }
}

impl DataFile {
    pub fn new(file: &NewFile) -> Self {
        Self {
            path: file.path.as_str().into(),
            partition: Arc::clone(&file.partition),
            record_count: file.record_count,
            size: file.size,
            metrics: Metrics::new(&file.columns),
            split_offsets: Some(file.split_offsets.clone()).filter(|offsets| !offsets.is_empty()),
            sort_order_id: file.sort_order_id,
            ..Self::default()
        }
    }

    pub fn is_vector(&self) -> bool {
        self.content == Content::PositionDeletes && self.format == FileFormat::Puffin
    }

    /// The one data file that these position deletes are for, if there is just one.
    pub fn sole_target(&self) -> Option<&str> {
        if self.content != Content::PositionDeletes {
            return None;
        }
        self.referenced_data_file.as_deref().or_else(|| {
            let [lower, upper] =
                [Metric::LowerBounds, Metric::UpperBounds].map(|bound| self.metrics.bound(bound, DELETE_FILE_PATH_ID));
            str::from_utf8(lower.filter(|_| lower == upper)?).ok()
        })
    }
}

impl FileStats for DataFile {
    /// The specification allows wider ones, but Iceberg's own library answers `min` and `max` from them too.
    fn has_tight_bounds(&self) -> bool {
        true
    }

    fn column(&self, column: &Column) -> ColumnStats {
        let mut stats = self.metrics.column(column);
        // Some writers count no value at all, not even a null, for a row whose struct is null.
        stats.may_hold_null |=
            self.metrics.count(Metric::ValueCounts, column.id).is_some_and(|values| values < self.record_count);
        stats
    }

    fn column_size(&self, id: i32) -> Option<u64> {
        self.metrics.column_size(id)
    }

    fn sort_order_id(&self) -> Option<i32> {
        self.sort_order_id
    }
}

/// The spec id in a manifest's header, for v1 snapshots that have no manifest list to say it.
pub(crate) fn spec_id_in_header(content: Bytes) -> Result<i32> {
    Ok(Container::open(content)?.property("partition-spec-id").and_then(|id| id.parse().ok()).unwrap_or(0))
}

/// The entries, and the bytes of memory that they hold.
pub(crate) fn decode(
    content: Bytes,
    manifest: &ManifestFile,
    spec: &PartitionSpec,
) -> Result<(Vec<ManifestEntry>, usize)> {
    let container = Container::open(content)?;
    let mut entries = Vec::new();
    let mut bytes = 0;
    let mut partitions = (Vec::new(), Partition::default());
    let mut next_row_id = manifest.first_row_id.filter(|_| !manifest.holds_deletes);
    container.for_each(|input, block| {
        let start = input.position();
        let (mut status, mut snapshot_id, mut sequence_number, mut file_sequence_number, mut file) =
            (None, None, None, None, None);
        input.fields(&container.schema, |input, id, ty| {
            match id {
                0 => {
                    status = [Status::Existing, Status::Added, Status::Deleted].get(input.number::<usize>(ty)?).copied()
                }
                1 => snapshot_id = Some(input.number(ty)?),
                3 => sequence_number = Some(input.number(ty)?),
                4 => file_sequence_number = Some(input.number(ty)?),
                2 => file = Some(decode_file(input, ty.record()?, block, spec, &mut partitions)?),
                _ => input.skip(ty)?,
            }
            Ok(())
        })?;
        let (status, mut file) =
            status.zip(file).ok_or_else(|| Error::invalid("an entry has no valid status or data_file"))?;
        if manifest.holds_deletes == (file.content == Content::Data) {
            return Err(Error::invalid("it mixes data files and delete files"));
        }
        if let Some(next) = next_row_id.as_mut().filter(|_| file.first_row_id.is_none() && status != Status::Deleted) {
            file.first_row_id = Some(*next);
            *next = next.saturating_add_unsigned(file.record_count);
        }
        // A manifest from the days of v1 has sequence number 0, and so has everything in it.
        let inherited = (status == Status::Added || manifest.sequence_number == 0).then_some(manifest.sequence_number);
        let sequence_number =
            sequence_number.or(inherited).or((status == Status::Deleted).then_some(manifest.sequence_number));
        bytes += input.position() - start + file.path.len() + size_of::<(ManifestEntry, DataFile)>();
        entries.push(ManifestEntry {
            status,
            snapshot_id: snapshot_id.or(manifest.added_snapshot_id),
            sequence_number: sequence_number
                .ok_or_else(|| Error::invalid(format!("the existing file {} has no sequence number", file.path)))?,
            file_sequence_number: file_sequence_number.or(inherited),
            file: Arc::new(file),
        });
        Ok(())
    })?;
    Ok((entries, bytes))
}

fn decode_file(
    input: &mut Decoder,
    record: &Record,
    block: &Bytes,
    spec: &PartitionSpec,
    (values, previous): &mut (Vec<Option<Value>>, Partition),
) -> Result<DataFile> {
    let mut file = DataFile { metrics: Metrics::within(block), ..DataFile::default() };
    let mut required_fields = 0;
    input.fields(record, |input, id, ty| {
        required_fields += usize::from(matches!(id, 100 | 101 | 103 | 104));
        match id {
            134 => {
                let content = [Content::Data, Content::PositionDeletes, Content::EqualityDeletes]
                    .get(input.number::<usize>(ty)?)
                    .copied();
                file.content = content
                    .ok_or_else(|| Error::unsupported("an entry has a kind of content that is not supported"))?;
            }
            100 => file.path = input.text(ty)?.into(),
            101 => file.format = FileFormat::parse(input.text(ty)?)?,
            102 => {
                partition::decode(input, ty.record()?, spec, values)?;
                file.partition = partition::intern(values, previous);
            }
            103 => file.record_count = input.number(ty)?,
            104 => file.size = input.number(ty)?,
            131 => check_no_key(input.binary(ty)?, "files")?,
            132 => file.split_offsets = Some(input.list(ty, Decoder::number)?),
            135 => file.equality_ids = Some(input.list(ty, Decoder::number)?),
            140 => file.sort_order_id = Some(input.number(ty)?),
            142 => file.first_row_id = Some(input.number(ty)?),
            143 => file.referenced_data_file = Some(input.text(ty)?.into()),
            144 => file.content_offset = Some(input.number(ty)?),
            145 => file.content_size = Some(input.number(ty)?),
            _ => match Metric::with_id(id) {
                Some(metric) => file.metrics.decode(metric, input, ty)?,
                None => input.skip(ty)?,
            },
        }
        Ok(())
    })?;
    if required_fields != 4 || file.partition.len() != spec.fields.len() {
        return Err(Error::invalid("an entry lacks its path, format, partition, record count or size"));
    }
    Ok(file)
}

/// A manifest of the snapshot being made, and its entry for the manifest list. Added entries
/// leave their sequence numbers to be inherited.
pub(crate) fn encode(
    path: &str,
    entries: &[ManifestEntry],
    spec: &PartitionSpec,
    table: &TableMetadata,
    (snapshot_id, sequence_number): (i64, i64),
) -> Result<(Vec<u8>, ManifestFile)> {
    let spec = &partition::typed_by_values(spec, entries.iter().map(|entry| &entry.file.partition));
    let holds_deletes = entries.iter().any(|entry| entry.file.content != Content::Data);
    let spec_fields = table.partition_specs.iter().find(|json| json.spec_id == spec.spec_id).map(|json| &json.fields);
    let properties = [
        ("schema", table.current_schema()?.to_string()),
        ("schema-id", table.current_schema_id.to_string()),
        ("partition-spec", json!(spec_fields).to_string()),
        ("partition-spec-id", spec.spec_id.to_string()),
        ("format-version", table.format_version.to_string()),
        ("content", if holds_deletes { "deletes" } else { "data" }.to_owned()),
    ];
    let content = write_container(&avro_schema(spec, table.format_version)?, &properties, entries, |output, entry| {
        let is_written_out = entry.status != Status::Added;
        output.long(entry.status as i32);
        output.optional(entry.snapshot_id, Encoder::long);
        // A compaction's files are as old as the snapshot that it read.
        let is_inherited = !is_written_out && entry.sequence_number == sequence_number;
        output.optional((!is_inherited).then_some(entry.sequence_number), Encoder::long);
        output.optional(entry.file_sequence_number.filter(|_| is_written_out), Encoder::long);
        encode_file(output, &entry.file, spec, table.format_version);
        Ok(())
    })?;
    let summary = |(index, field): (usize, &crate::table::PartitionField)| {
        FieldSummary::of(
            entries.iter().map(move |entry| entry.file.partition.get(index)?.as_ref()),
            &field.result_type(),
        )
    };
    let mut manifest = ManifestFile {
        path: path.into(),
        length: content.len() as u64,
        spec_id: spec.spec_id,
        holds_deletes,
        sequence_number,
        min_sequence_number: entries
            .iter()
            .filter(|entry| entry.is_live())
            .map(|entry| entry.sequence_number)
            .min()
            .unwrap_or(sequence_number),
        added_snapshot_id: Some(snapshot_id),
        partitions: spec.fields.iter().enumerate().map(summary).collect(),
        ..ManifestFile::default()
    };
    count_entries(&mut manifest, entries);
    Ok((content, manifest))
}

/// Some writers put an empty key where there is none.
pub(super) fn check_no_key(key_metadata: &[u8], what: &str) -> Result<()> {
    if key_metadata.is_empty() {
        Ok(())
    } else {
        Err(Error::unsupported(format!("encrypted {what} are not supported")))
    }
}

pub(crate) fn count_entries(manifest: &mut ManifestFile, entries: &[ManifestEntry]) {
    for status in [Status::Existing, Status::Added, Status::Deleted] {
        let files = entries.iter().filter(|entry| entry.status == status);
        manifest.files[status as usize] = Some(files.clone().count() as u64);
        manifest.rows[status as usize] = Some(files.map(|entry| entry.file.record_count).fold(0, u64::saturating_add));
    }
}

fn encode_file(output: &mut Encoder, file: &DataFile, spec: &PartitionSpec, format_version: u32) {
    output.long(file.content as i32);
    output.bytes(file.path.as_bytes());
    output.bytes(file.format.name().as_bytes());
    partition::encode(output, spec, &file.partition);
    output.count(file.record_count);
    output.count(file.size);
    file.metrics.encode(output);
    output.optional(None, Encoder::bytes);
    output.optional(file.split_offsets.as_deref(), |output, offsets| {
        output.items(offsets, |output, offset| output.long(*offset))
    });
    output.optional(file.equality_ids.as_deref(), |output, ids| output.items(ids, |output, id| output.long(*id)));
    output.optional(file.sort_order_id, Encoder::long);
    output.optional(file.referenced_data_file.as_deref().map(str::as_bytes), Encoder::bytes);
    if format_version >= 3 {
        output.optional(file.first_row_id, Encoder::long);
        output.optional(file.content_offset, Encoder::count);
        output.optional(file.content_size, Encoder::count);
    }
}

fn avro_schema(spec: &PartitionSpec, format_version: u32) -> Result<Json> {
    let mut file = vec![
        required_field(134, "content", "int"),
        required_field(100, "file_path", "string"),
        required_field(101, "file_format", "string"),
        required_field(102, "partition", partition::avro_schema(spec)?),
        required_field(103, "record_count", "long"),
        required_field(104, "file_size_in_bytes", "long"),
    ];
    file.extend(Metric::ALL.map(Metric::avro_field));
    file.extend([
        optional_field(131, "key_metadata", "bytes"),
        optional_field(132, "split_offsets", json!({"type": "array", "items": "long", "element-id": 133})),
        optional_field(135, "equality_ids", json!({"type": "array", "items": "int", "element-id": 136})),
        optional_field(140, "sort_order_id", "int"),
        optional_field(143, "referenced_data_file", "string"),
    ]);
    if format_version >= 3 {
        let v3 = [(142, "first_row_id"), (144, "content_offset"), (145, "content_size_in_bytes")];
        file.extend(v3.map(|(id, name)| optional_field(id, name, "long")));
    }
    let entry = vec![
        required_field(0, "status", "int"),
        optional_field(1, "snapshot_id", "long"),
        optional_field(3, "sequence_number", "long"),
        optional_field(4, "file_sequence_number", "long"),
        required_field(2, "data_file", record_schema("r2", file)),
    ];
    Ok(record_schema("manifest_entry", entry))
}
