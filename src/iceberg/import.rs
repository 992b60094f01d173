//! Adds Parquet files to a table where they lie.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use datafusion::common::ScalarValue;
use percent_encoding::percent_decode_str;

use super::IcebergTable;
use super::properties::NAME_MAPPING;
use crate::error::{Context, Error, Result};
use crate::scan::ForeignFile;
use crate::storage::location::{Spelling, below, split};
use crate::storage::{HIVE_NULL, Links, ODD_KEY, odd_key};
use crate::table::folder::enclosing_table;
use crate::table::{
    AlterPurpose, Change, Definitions, Operation, Partition, PartitionSpec, Predicate, Primitive, RowCommand, Table,
    Transform, UTC, Value,
};

impl IcebergTable {
    /// The files below `folder` whose `key=value` folders have all of `wanted`. Gives their count and their partitions'.
    pub(super) async fn import(
        &self,
        folder: &str,
        wanted: &BTreeMap<String, String>,
        refuses_duplicates: bool,
    ) -> Result<[usize; 2]> {
        let (settings, folder) = (self.write_settings()?, self.storage().absolute(folder)?);
        if let Some(field) =
            settings.spec.fields.iter().find(|field| ![Transform::Identity, Transform::Void].contains(&field.transform))
        {
            return Err(Error::unsupported(format!(
                "folders cannot give the partition field {}; load the files with INSERT",
                field.name
            )));
        }
        let (mut mapping, mut found) = (self.name_mapping().cloned().unwrap_or_default(), Vec::new());
        // That table's upkeep would delete the files, and they may hold deleted rows.
        if let Some(other) = enclosing_table(self.storage(), split(&folder).0, Some(&self.metadata().location)).await {
            return Err(Error::invalid(format!("{folder} is a part of the table at {other}; load it with INSERT")));
        }
        let mut listed = self.storage().io().walk(&folder, Links::Follow).await?;
        listed.sort_by(|a, b| a.location.cmp(&b.location));
        for entry in listed {
            let names: Vec<_> = below(&folder, &entry.location).unwrap_or_default().split('/').collect();
            if names.contains(&"_delta_log") || entry.location.ends_with(".metadata.json") {
                return Err(Error::invalid(format!(
                    "{folder} holds a table, whose files may hold deleted rows; see register_table"
                )));
            }
            if names.contains(&ODD_KEY) {
                return Err(odd_key(split(&entry.location).0));
            }
            let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
            let pairs = names[..names.len() - 1].iter().filter_map(|name| name.split_once('='));
            let values: BTreeMap<_, _> =
                pairs.map(|(key, value)| (decode(key).to_lowercase(), decode(value))).collect();
            let is_hidden = names.iter().any(|name| name.starts_with(['.', '_']) && !name.contains('='));
            if is_hidden || wanted.iter().any(|(key, value)| values.get(&key.to_lowercase()) != Some(value)) {
                continue;
            }
            let file = ForeignFile::open(self.storage(), &entry.location.as_str().into(), entry.size).await?;
            let about = || format!("cannot add {}", entry.location);
            mapping.learn(&self.schema().fields, file.columns()).context(about)?;
            found.push((self.folder_partition(&settings.spec, values, &file).context(about)?, file));
        }
        if found.is_empty() {
            return Err(Error::not_found(format!("there are no files to add in {folder}")));
        }
        let describe = |(partition, file): &(Partition, ForeignFile)| {
            file.describe(self.schema(), &mapping, &settings, Arc::clone(partition))
        };
        let added_files: Vec<_> = found.iter().map(describe).collect::<Result<_>>()?;
        if refuses_duplicates {
            let (mut spelling, files) = (Spelling::default(), self.plan(&Predicate::True).await?.files);
            let known: HashSet<_> = files.iter().filter_map(|file| spelling.of(&file.path).ok()).collect();
            if let Some(twice) =
                added_files.iter().find(|file| spelling.of(&file.path).is_ok_and(|path| known.contains(&path)))
            {
                return Err(Error::invalid(format!("table {} already has {}", self.name(), twice.path)));
            }
        }
        let counts = [added_files.len(), added_files.iter().map(|file| &file.partition).collect::<HashSet<_>>().len()];
        let mut definition = self.definition()?;
        if Some(&mapping) != self.name_mapping() {
            definition.set_property(NAME_MAPPING, Some(serde_json::to_string(&mapping).map_err(Error::internal)?))?;
        }
        // Looking for duplicates has read the whole table, as a MERGE would.
        let (operation, read_filter) = if refuses_duplicates {
            (Operation::Rows(RowCommand::Merge), Predicate::True)
        } else {
            (Operation::Append, Predicate::False)
        };
        let change = Change { added_files, ..Change::new(operation, self.snapshot_id(), read_filter) };
        self.context.watch.begin_sending()?;
        self.stage_alter(definition, AlterPurpose::Write).await?.commit(&change).await.map(|_| counts)
    }

    fn folder_partition(
        &self,
        spec: &PartitionSpec,
        mut values: BTreeMap<String, String>,
        file: &ForeignFile,
    ) -> Result<Partition> {
        let value = |field: &crate::table::PartitionField| {
            let name = self.schema().path_name(field.source_id);
            let text = match values.remove(&name.to_lowercase()) {
                _ if field.transform == Transform::Void => return Ok(None),
                Some(text) if text == HIVE_NULL => {
                    return match self.schema().field(field.source_id).is_some_and(|source| source.required) {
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
        match self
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
}
