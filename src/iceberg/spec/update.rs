//! Requirements and updates: how a commit says what it assumes and what it changes.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::metadata::{Snapshot, SnapshotLogEntry, SnapshotRef, TableMetadata};
use super::partition::SpecJson;
use super::{Extra, Json};
use crate::table::MAIN_BRANCH;

#[derive(Debug, Clone)]
pub(crate) enum Requirement {
    Create,
    TableUuid(Option<String>),
    /// `None` requires that the ref does not exist.
    RefSnapshotId(String, Option<i64>),
    CurrentSchemaId(i64),
    LastAssignedFieldId(i32),
    DefaultSpecId(i32),
    LastAssignedPartitionId(i32),
    DefaultSortOrderId(i64),
    /// It has not expired, so its files are there.
    HasSnapshot(i64),
    /// No snapshot has been added, to any branch.
    LastSequenceNumber(i64),
}

#[derive(Debug, Clone)]
pub(crate) enum Update {
    AssignUuid(String),
    UpgradeFormatVersion(u32),
    SetLocation(String),
    AddSchema {
        schema: Json,
        last_column_id: i32,
    },
    SetCurrentSchema(i64),
    AddSpec(SpecJson),
    SetDefaultSpec(i32),
    AddSortOrder(Json),
    SetDefaultSortOrder(i64),
    SetProperties(BTreeMap<String, String>),
    RemoveProperties(Vec<String>),
    AddSnapshot(Arc<Snapshot>),
    SetSnapshotRef(String, SnapshotRef),
    RemoveSnapshotRef(String),
    RemoveSnapshots(HashSet<i64>),
    /// In place of any for the same snapshot.
    SetStatistics(Json),
    SetPartitionStatistics(Json),
    RemovePartitionSpecs(HashSet<i32>),
    RemoveSchemas(HashSet<i64>),
}

/// The lists of statistics files, each of which is for one snapshot.
pub(crate) const STATISTICS_LISTS: [&str; 2] = ["statistics", "partition-statistics"];

impl Requirement {
    pub fn holds(&self, table: Option<&TableMetadata>) -> bool {
        let Some(table) = table else { return matches!(self, Self::Create) };
        match self {
            Self::Create => false,
            Self::TableUuid(uuid) => table.table_uuid == *uuid,
            Self::RefSnapshotId(name, id) => table.refs.get(name).map(|head| head.snapshot_id) == *id,
            Self::CurrentSchemaId(id) => table.current_schema_id == *id,
            Self::LastAssignedFieldId(id) => table.last_column_id == *id,
            Self::DefaultSpecId(id) => table.default_spec_id == *id,
            Self::LastAssignedPartitionId(id) => table.last_partition_id == *id,
            Self::DefaultSortOrderId(id) => table.default_sort_order_id == *id,
            Self::HasSnapshot(id) => table.snapshot(*id).is_some(),
            Self::LastSequenceNumber(number) => table.last_sequence_number == *number,
        }
    }
}

/// The metadata after `updates`, or `None` if they were built on an older version than `base`.
pub(crate) fn apply(base: Option<&TableMetadata>, updates: &[Update], now_ms: i64) -> Option<TableMetadata> {
    let mut table =
        base.cloned().unwrap_or_else(|| TableMetadata { last_partition_id: 999, ..TableMetadata::default() });
    // Java refuses logs whose times go back, as another machine's clock could make them.
    let logged = table.snapshot_log.last().map(|entry| entry.timestamp_ms);
    table.last_updated_ms = now_ms.max(table.last_updated_ms).max(logged.unwrap_or(0));
    let mut has_logged = false;
    for update in updates.iter().cloned() {
        match update {
            Update::AssignUuid(uuid) => table.table_uuid = Some(uuid),
            Update::UpgradeFormatVersion(version) if version < table.format_version => return None,
            Update::UpgradeFormatVersion(version) => {
                if table.format_version == 1 {
                    table.leave_version_1();
                }
                table.format_version = version;
                table.next_row_id = table.next_row_id.or((version >= 3).then_some(0));
            }
            Update::SetLocation(location) => table.location = location,
            Update::AddSchema { schema, last_column_id } => {
                if table.schemas.iter().any(|other| other["schema-id"] == schema["schema-id"]) {
                    return None;
                }
                table.last_column_id = table.last_column_id.max(last_column_id);
                table.schemas.push(Arc::new(schema));
            }
            Update::SetCurrentSchema(id) => table.current_schema_id = id,
            Update::AddSpec(spec) if table.partition_specs.iter().any(|other| other.spec_id == spec.spec_id) => {
                return None;
            }
            Update::AddSpec(spec) => {
                table.last_partition_id =
                    spec.fields.iter().filter_map(|field| field.field_id).fold(table.last_partition_id, i32::max);
                table.partition_specs.push(spec);
            }
            Update::SetDefaultSpec(id) => table.default_spec_id = id,
            Update::AddSortOrder(order) if table.sort_orders.iter().any(|old| old["order-id"] == order["order-id"]) => {
                return None;
            }
            Update::AddSortOrder(order) => table.sort_orders.push(order),
            Update::SetDefaultSortOrder(id) => table.default_sort_order_id = id,
            Update::SetProperties(properties) => table.properties.extend(properties),
            Update::RemoveProperties(keys) => table.properties.retain(|key, _| !keys.contains(key)),
            Update::AddSnapshot(snapshot) => add_snapshot(&mut table, snapshot)?,
            Update::SetSnapshotRef(name, head) => {
                let made_at = table.snapshot(head.snapshot_id)?.timestamp_ms;
                if name == MAIN_BRANCH && table.refs.get(&name).is_none_or(|old| old.snapshot_id != head.snapshot_id) {
                    // A snapshot that was there before becomes current now, not when it was made.
                    let is_new = base.is_none_or(|base| base.snapshot(head.snapshot_id).is_none());
                    let timestamp_ms = if is_new { made_at.max(logged.unwrap_or(0)) } else { table.last_updated_ms };
                    // A snapshot that this same commit replaces was never current.
                    if std::mem::replace(&mut has_logged, true) {
                        table.snapshot_log.pop();
                    }
                    table.snapshot_log.push(SnapshotLogEntry {
                        timestamp_ms,
                        snapshot_id: head.snapshot_id,
                        extra: Extra::new(),
                    });
                }
                table.refs.insert(name, head);
            }
            Update::RemoveSnapshotRef(name) => drop(table.refs.remove(&name)),
            Update::RemoveSnapshots(ids) => remove_snapshots(&mut table, &ids)?,
            Update::SetStatistics(file) => set_statistics(&mut table, STATISTICS_LISTS[0], file)?,
            Update::SetPartitionStatistics(file) => set_statistics(&mut table, STATISTICS_LISTS[1], file)?,
            Update::RemovePartitionSpecs(ids) => table.partition_specs.retain(|spec| !ids.contains(&spec.spec_id)),
            Update::RemoveSchemas(ids) => {
                table.schemas.retain(|schema| !ids.contains(&super::schema::schema_id(schema)))
            }
        }
    }
    table.current_snapshot_id = table.refs.get(MAIN_BRANCH).map(|main| main.snapshot_id);
    Some(table)
}

fn set_statistics(table: &mut TableMetadata, list: &str, file: Json) -> Option<()> {
    table.snapshot(file["snapshot-id"].as_i64()?)?;
    let list = table.extra.entry(list).or_insert(Json::Null);
    let mut files: Vec<_> = list
        .as_array()
        .into_iter()
        .flatten()
        .filter(|old| old["snapshot-id"] != file["snapshot-id"])
        .cloned()
        .collect();
    files.push(file);
    *list = files.into();
    Some(())
}

fn remove_snapshots(table: &mut TableMetadata, ids: &HashSet<i64>) -> Option<()> {
    if table.refs.values().any(|head| ids.contains(&head.snapshot_id)) {
        return None;
    }
    table.snapshots.retain(|snapshot| !ids.contains(&snapshot.snapshot_id));
    // A gap in the log would make a time mean the wrong snapshot.
    let gap = table.snapshot_log.iter().rposition(|entry| ids.contains(&entry.snapshot_id));
    table.snapshot_log.drain(..gap.map_or(0, |gap| gap + 1));
    for key in STATISTICS_LISTS {
        if let Some(Json::Array(files)) = table.extra.get_mut(key) {
            files.retain(|file| file["snapshot-id"].as_i64().is_none_or(|id| !ids.contains(&id)));
        }
    }
    Some(())
}

/// A commit to another branch takes a sequence number and row ids too, and no requirement on the
/// main branch notices it.
fn add_snapshot(table: &mut TableMetadata, snapshot: Arc<Snapshot>) -> Option<()> {
    if snapshot.sequence_number() <= table.last_sequence_number || table.snapshot(snapshot.snapshot_id).is_some() {
        return None;
    }
    // The files of a parent that has expired may be gone.
    if let Some(parent) = snapshot.parent_snapshot_id {
        table.snapshot(parent)?;
    }
    if table.format_version >= 3 {
        let first_row_id = snapshot.first_row_id.filter(|first| Some(*first) >= table.next_row_id)?;
        table.next_row_id = Some(first_row_id.checked_add(snapshot.added_rows?)?);
    }
    table.last_sequence_number = snapshot.sequence_number();
    table.last_updated_ms = table.last_updated_ms.max(snapshot.timestamp_ms);
    table.snapshots.push(snapshot);
    Some(())
}
