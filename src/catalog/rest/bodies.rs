//! The JSON that commits travel in.

use serde_json::json;

use crate::error::{Error, Result};
use crate::iceberg::TableCommit;
use crate::iceberg::spec::metadata::TableMetadata;
use crate::iceberg::spec::update::{self, Requirement, Update};
use crate::iceberg::spec::view::ViewMetadata;
use crate::iceberg::spec::{Json, schema};
use crate::table::TableId;

/// The server numbers what is added, and takes this for the number that it gave last.
const LAST_ADDED: i64 = -1;

/// Stands for the folder that the server will choose.
pub(super) const ANY_LOCATION: &str = "unchosen://table";

pub(super) fn identifier(id: &TableId) -> Json {
    json!({"namespace": id.namespace, "name": id.name})
}

/// `None` for one that the protocol has no words for.
pub(super) fn requirement(requirement: &Requirement) -> Option<Json> {
    let equals = |field: &str, value: Json| json!({"type": format!("assert-{field}"), field: value});
    Some(match requirement {
        Requirement::Create => json!({"type": "assert-create"}),
        Requirement::TableUuid(uuid) => json!({"type": "assert-table-uuid", "uuid": uuid.as_ref()?}),
        Requirement::RefSnapshotId(name, id) => {
            json!({"type": "assert-ref-snapshot-id", "ref": name, "snapshot-id": id})
        }
        Requirement::CurrentSchemaId(id) => equals("current-schema-id", json!(id)),
        Requirement::LastAssignedFieldId(id) => equals("last-assigned-field-id", json!(id)),
        Requirement::DefaultSpecId(id) => equals("default-spec-id", json!(id)),
        Requirement::LastAssignedPartitionId(id) => equals("last-assigned-partition-id", json!(id)),
        Requirement::DefaultSortOrderId(id) => equals("default-sort-order-id", json!(id)),
        Requirement::HasSnapshot(_) | Requirement::LastSequenceNumber(_) => return None,
    })
}

fn actions(update: &Update, previous: Option<&Update>) -> Vec<Json> {
    let added = match (previous, update) {
        (Some(Update::AddSchema { schema, .. }), Update::SetCurrentSchema(_)) => Some(schema::schema_id(schema)),
        (Some(Update::AddSpec(spec)), Update::SetDefaultSpec(_)) => Some(spec.spec_id.into()),
        (Some(Update::AddSortOrder(order)), Update::SetDefaultSortOrder(_)) => order["order-id"].as_i64(),
        _ => None,
    };
    let chosen = |id: i64| if added == Some(id) { LAST_ADDED } else { id };
    let action = match update {
        Update::AssignUuid(uuid) => json!({"action": "assign-uuid", "uuid": uuid}),
        Update::UpgradeFormatVersion(version) => json!({"action": "upgrade-format-version", "format-version": version}),
        Update::SetLocation(location) => json!({"action": "set-location", "location": location}),
        Update::AddSchema { schema, last_column_id } => {
            json!({"action": "add-schema", "schema": schema, "last-column-id": last_column_id})
        }
        Update::SetCurrentSchema(id) => json!({"action": "set-current-schema", "schema-id": chosen(*id)}),
        Update::AddSpec(spec) => json!({"action": "add-spec", "spec": spec}),
        Update::SetDefaultSpec(id) => json!({"action": "set-default-spec", "spec-id": chosen((*id).into())}),
        Update::AddSortOrder(order) => json!({"action": "add-sort-order", "sort-order": order}),
        Update::SetDefaultSortOrder(id) => json!({"action": "set-default-sort-order", "sort-order-id": chosen(*id)}),
        Update::SetProperties(properties) => json!({"action": "set-properties", "updates": properties}),
        Update::RemoveProperties(keys) => json!({"action": "remove-properties", "removals": keys}),
        Update::AddSnapshot(snapshot) => json!({"action": "add-snapshot", "snapshot": snapshot}),
        Update::SetSnapshotRef(name, head) => {
            let own = [("action", json!("set-snapshot-ref")), ("ref-name", json!(name))];
            let target = [("snapshot-id", json!(head.snapshot_id)), ("type", json!(head.kind))];
            let retention = head.extra.iter().map(|(key, value)| (key.as_str(), value.clone()));
            retention.chain(own).chain(target).collect()
        }
        Update::RemoveSnapshotRef(name) => json!({"action": "remove-snapshot-ref", "ref-name": name}),
        // Servers on an older Iceberg Java take one id at a time.
        Update::RemoveSnapshots(ids) => {
            return ids.iter().map(|id| json!({"action": "remove-snapshots", "snapshot-ids": [id]})).collect();
        }
        Update::SetPartitionStatistics(file) => {
            json!({"action": "set-partition-statistics", "partition-statistics": file})
        }
        Update::RemovePartitionSpecs(ids) => json!({"action": "remove-partition-specs", "spec-ids": ids}),
        Update::RemoveSchemas(ids) => json!({"action": "remove-schemas", "schema-ids": ids}),
        Update::SetStatistics(file) => {
            json!({"action": "set-statistics", "snapshot-id": file["snapshot-id"], "statistics": file})
        }
    };
    vec![action]
}

pub(super) fn table_commit(commit: &TableCommit) -> Json {
    let previous = std::iter::once(None).chain(commit.updates.iter().map(Some));
    json!({
        "identifier": identifier(&commit.id),
        "requirements": commit.requirements.iter().filter_map(requirement).collect::<Json>(),
        "updates": commit.updates.iter().zip(previous).flat_map(|(this, previous)| actions(this, previous)).collect::<Json>(),
    })
}

/// For a server that cannot stage a table, and creates it at once.
pub(super) fn new_table(commit: &TableCommit) -> Result<Json> {
    let table = update::apply(None, &commit.updates, 0)
        .ok_or_else(|| Error::internal("the table's definition reuses an id"))?;
    creation(&commit.id.name, &table, false)
}

/// S3 Tables demands `stage-create`, and Lakekeeper keeps the partition spec that a table was staged with.
pub(super) fn creation(name: &str, table: &TableMetadata, is_staged: bool) -> Result<Json> {
    let mut properties = table.properties.clone();
    properties.insert("format-version".to_owned(), table.format_version.to_string());
    let mut body = json!({
        "name": name,
        "stage-create": is_staged,
        "schema": table.current_schema()?,
        "partition-spec": table.partition_specs.last(),
        "write-order": table.sort_orders.last(),
        "properties": properties,
    });
    if table.location != ANY_LOCATION {
        body["location"] = table.location.as_str().into();
    }
    Ok(body)
}

pub(super) fn new_view(name: &str, view: &ViewMetadata) -> Result<Json> {
    let (version, schema) = view.current_as_stored()?;
    Ok(json!({"name": name, "schema": schema, "view-version": version, "properties": view.properties}))
}

pub(super) fn view_commit(old: &ViewMetadata, new: &ViewMetadata) -> Result<Json> {
    let removed: Vec<_> = old.properties.keys().filter(|key| !new.properties.contains_key(*key)).collect();
    let mut changed = new.properties.clone();
    changed.retain(|key, value| old.properties.get(key) != Some(value));
    let mut updates = vec![
        json!({"action": "remove-properties", "removals": removed}),
        json!({"action": "set-properties", "updates": changed}),
    ];
    if new.current_version_id != old.current_version_id {
        let (version, schema) = new.current_as_stored()?;
        let mut version = version.clone();
        if !old.schemas.contains(schema) {
            updates.push(json!({"action": "add-schema", "schema": schema}));
            version.schema_id = LAST_ADDED;
        }
        updates.push(json!({"action": "add-view-version", "view-version": version}));
        updates.push(json!({"action": "set-current-view-version", "view-version-id": LAST_ADDED}));
    }
    Ok(json!({"requirements": [{"type": "assert-view-uuid", "uuid": old.view_uuid}], "updates": updates}))
}
