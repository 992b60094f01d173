//! Liquid clustering: the domain that names its columns, and the marks on a file that is clustered.

use serde_json::json;

use super::Json;
use super::actions::FileAction;
use super::columns::Columns;
use super::snapshot::{CLUSTERING_DOMAIN, Snapshot};
use crate::error::{Error, Result};
use crate::table::schema::struct_path;
use crate::table::{Field, Primitive, Schema};

const MAX_COLUMNS: usize = 4;

/// The field that these steps lead to, where `name_of` tells how a step names a field.
fn follow<'a>(schema: &'a Schema, steps: &[&str], name_of: impl Fn(&'a Field) -> &'a str) -> Option<&'a Field> {
    steps.iter().try_fold(None, |parent: Option<&'a Field>, step| {
        let fields = parent.map_or(&schema.fields[..], |parent| parent.ty.children());
        fields.iter().find(|field| name_of(field) == *step).map(Some)
    })?
}

/// The ids of the columns that a table is clustered by.
pub(super) fn field_ids(Snapshot { clustering, columns, .. }: &Snapshot) -> Vec<i32> {
    let configuration: Json = clustering.as_ref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let id = |column: &Json| {
        // The protocol's example has a name where Spark writes a list of them.
        let steps = column.as_array().map_or(std::slice::from_ref(column), Vec::as_slice);
        let steps: Vec<_> = steps.iter().filter_map(Json::as_str).collect();
        follow(&columns.schema, &steps, |field| columns.physical_name(field.id)).map(|field| field.id)
    };
    configuration["clusteringColumns"].as_array().into_iter().flatten().filter_map(id).collect()
}

/// The ids in `columns` of the fields that have these ids in `drafted`, where new fields are numbered in another way.
pub(super) fn checked(ids: &[i32], drafted: &Schema, columns: &Columns) -> Result<Vec<i32>> {
    if ids.len() > MAX_COLUMNS {
        return Err(Error::unsupported(format!("a Delta table can be clustered by at most {MAX_COLUMNS} columns")));
    }
    let id = |id: &i32| {
        let steps: Vec<_> =
            struct_path(&drafted.fields, *id).into_iter().flatten().map(|(_, step)| &*step.name).collect();
        let has_bounds =
            |field: &&Field| !matches!(field.ty.as_primitive(), Some(Primitive::Boolean | Primitive::Binary));
        follow(&columns.schema, &steps, |field| &field.name).filter(has_bounds).map(|field| field.id).ok_or_else(|| {
            let name = drafted.path_name(*id);
            Error::unsupported(format!(
                "a Delta table cannot be clustered by {name}, since its log has no bounds for that type"
            ))
        })
    };
    ids.iter().map(id).collect()
}

pub(super) fn configuration(ids: &[i32], columns: &Columns) -> String {
    let steps = |id: &i32| -> Json {
        struct_path(&columns.schema.fields, *id)
            .into_iter()
            .flatten()
            .map(|(_, step)| columns.physical_name(step.id))
            .collect()
    };
    json!({"clusteringColumns": ids.iter().map(steps).collect::<Json>(), "domainName": CLUSTERING_DOMAIN}).to_string()
}

/// Tells Spark's OPTIMIZE that these files were clustered together, so that it need not do so again.
pub(super) fn mark<'a>(files: impl Iterator<Item = &'a mut FileAction>, snapshot: &Snapshot) {
    let names: Json = field_ids(snapshot).into_iter().map(|id| snapshot.columns.schema.path_name(id)).collect();
    // A mirror's files may have been clustered in their own table.
    let files = files.filter(|_| names[0].is_string());
    let tags = [
        ("ZCUBE_ID", uuid::Uuid::new_v4().to_string()),
        ("ZCUBE_ZORDER_BY", names.to_string()),
        ("ZCUBE_ZORDER_CURVE", "hilbert".to_owned()),
    ];
    for file in files {
        file.clustering_provider = Some("liquid".to_owned());
        file.tags = Some(tags.iter().map(|(key, value)| ((*key).to_owned(), value.as_str().into())).collect());
    }
}
