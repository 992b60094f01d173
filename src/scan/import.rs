//! Describes a folder's Parquet files, so that a table can take them in where they lie.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::ScalarValue;
use percent_encoding::percent_decode_str;

use super::ForeignFile;
use crate::error::{Context, Error, Result};
use crate::storage::location::{below, split};
use crate::storage::{HIVE_NULL, Links, ODD_KEY, odd_key};
use crate::table::folder::enclosing_table;
use crate::table::{NameMapping, NewFile, Partition, PartitionSpec, Primitive, Table, Transform, UTC, Value};

/// The files below `folder` whose `key=value` folders have all of `wanted`. `mapping` learns their columns' names.
pub(crate) async fn describe_folder(
    table: &dyn Table,
    folder: &str,
    wanted: &BTreeMap<String, String>,
    mapping: &mut NameMapping,
) -> Result<Vec<NewFile>> {
    let (settings, folder) = (table.layout_settings()?, table.storage().absolute(folder)?);
    if let Some(field) =
        settings.spec.fields.iter().find(|field| ![Transform::Identity, Transform::Void].contains(&field.transform))
    {
        return Err(Error::unsupported(format!(
            "folders cannot give the partition field {}; load the files with INSERT",
            field.name
        )));
    }
    let mut found = Vec::new();
    // That table's upkeep would delete the files, and they may hold deleted rows.
    if let Some(other) = enclosing_table(table.storage(), split(&folder).0, Some(&table.details().location)).await {
        return Err(Error::invalid(format!("{folder} is a part of the table at {other}; load it with INSERT")));
    }
    let mut listed = table.storage().io().walk(&folder, Links::Follow).await?;
    listed.sort_by(|a, b| a.location.cmp(&b.location));
    for entry in listed {
        let names: Vec<_> = below(&folder, &entry.location).unwrap_or_default().split('/').collect();
        if names.contains(&"_delta_log") || entry.location.ends_with(".metadata.json") {
            return Err(Error::invalid(format!(
                "{folder} holds a table, whose files may hold deleted rows; see register_table"
            )));
        }
        if names.contains(&"_spark_metadata") {
            return Err(Error::invalid(format!(
                "{folder} is a stream's sink, which may hold files that were never committed"
            )));
        }
        if names.contains(&ODD_KEY) {
            return Err(odd_key(split(&entry.location).0));
        }
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let pairs = names[..names.len() - 1].iter().filter_map(|name| name.split_once('='));
        let values: BTreeMap<_, _> = pairs.map(|(key, value)| (decode(key).to_lowercase(), decode(value))).collect();
        let is_hidden = names.iter().any(|name| name.starts_with(['.', '_']) && !name.contains('='));
        if is_hidden || wanted.iter().any(|(key, value)| values.get(&key.to_lowercase()) != Some(value)) {
            continue;
        }
        let file = ForeignFile::open(table.storage(), &entry.location.as_str().into(), entry.size).await?;
        let about = || format!("cannot add {}", entry.location);
        mapping.learn(&table.schema().fields, file.columns()).context(about)?;
        found.push((folder_partition(table, &settings.spec, values, &file).context(about)?, file));
    }
    if found.is_empty() {
        return Err(Error::not_found(format!("there are no files to add in {folder}")));
    }
    let describe = |(partition, file): &(Partition, ForeignFile)| {
        file.describe(table.schema(), mapping, &settings, Arc::clone(partition))
    };
    found.iter().map(describe).collect()
}

fn folder_partition(
    table: &dyn Table,
    spec: &PartitionSpec,
    mut values: BTreeMap<String, String>,
    file: &ForeignFile,
) -> Result<Partition> {
    let value = |field: &crate::table::PartitionField| {
        let name = table.schema().path_name(field.source_id);
        let text = match values.remove(&name.to_lowercase()) {
            _ if field.transform == Transform::Void => return Ok(None),
            Some(text) if text == HIVE_NULL || (text == "NULL" && file.is_by_duckdb()) => {
                return match table.schema().field(field.source_id).is_some_and(|source| source.required) {
                    true => Err(Error::invalid(format!("column {name} is NOT NULL, and its folder says NULL"))),
                    false => Ok(None),
                };
            }
            Some(text) => text,
            None => {
                return Err(Error::invalid(format!(
                    "the table is partitioned by {name}, and no folder is named {name}=..."
                )));
            }
        };
        if field.source_type == Primitive::Uuid {
            return Ok(Some(Value::bytes(uuid::Uuid::try_parse(&text).map_err(Error::invalid)?)));
        }
        let typed = ScalarValue::Utf8(Some(text))
            .cast_to(&field.source_type.to_arrow(UTC))
            .context(|| format!("its folder for {name}"))?;
        Ok(Value::from_scalar(&typed))
    };
    let partition = spec.fields.iter().map(value).collect::<Result<_>>()?;
    let is_stored = |name: &str| file.columns().iter().any(|column| column.name().to_lowercase() == name);
    match table
        .schema()
        .fields
        .iter()
        .find(|field| values.contains_key(&field.name.to_lowercase()) && !is_stored(&field.name.to_lowercase()))
    {
        Some(lost) => Err(Error::invalid(format!(
            "only its folder has the column {}, so the table must be partitioned by that",
            lost.name
        ))),
        None => Ok(partition),
    }
}
