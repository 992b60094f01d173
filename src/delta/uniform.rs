//! UniForm: the rules under which a Delta table's files can also be an Iceberg table's.

use serde_json::json;

use super::columns::NESTED_IDS;
use super::define::Draft;
use super::protocol::{DELETION_VECTORS, MAPPING_MODE, Protocol, ROW_TRACKING};
use super::snapshot::Snapshot;
use super::{Json, generated};
use crate::error::{Error, Result};
use crate::table::schema::descendants;
use crate::table::{Field, Primitive, TableProperties, Type};

pub(super) const FORMATS: &str = "delta.universalFormat.enabledFormats";
pub(super) const COMPAT_V2: &str = "delta.enableIcebergCompatV2";
pub(super) const COMPAT_V3: &str = "delta.enableIcebergCompatV3";
/// Each feature with the property that turns it on.
const VERSIONS: [(&str, &str); 3] = [
    ("icebergCompatV1", "delta.enableIcebergCompatV1"),
    ("icebergCompatV2", COMPAT_V2),
    ("icebergCompatV3", COMPAT_V3),
];

/// The version of the rules that a table is under, from 1 to 3.
pub(super) fn version(protocol: &Protocol, properties: TableProperties) -> Option<usize> {
    let is_on = |(feature, key): &(&str, &str)| protocol.has(feature) && properties.flag(key, false).unwrap_or(false);
    VERSIONS.iter().rposition(is_on).map(|index| index + 1)
}

fn version_of(snapshot: &Snapshot) -> Option<usize> {
    version(&snapshot.protocol, snapshot.properties())
}

/// Such a table may have Iceberg's metadata in its folder `metadata`.
pub(super) fn has_feature(protocol: &Protocol) -> bool {
    protocol.features().iter().any(|feature| feature.starts_with("icebergCompat"))
}

fn wants_iceberg(properties: TableProperties) -> bool {
    properties
        .get(FORMATS)
        .is_some_and(|formats| formats.split(',').any(|format| format.trim().eq_ignore_ascii_case("iceberg")))
}

/// Whether each commit must also go to Iceberg's metadata.
pub(super) fn is_on(snapshot: &Snapshot) -> bool {
    version_of(snapshot) > Some(1) && wants_iceberg(snapshot.properties())
}

/// Fills in what UniForm implies, and fails for a definition that breaks its rules. `base` is the table as it is, and
/// with `is_fresh` none of its files stay.
pub(super) fn settle(
    definition: &mut Draft,
    protocol: &mut Protocol,
    base: Option<&Snapshot>,
    is_fresh: bool,
) -> Result<()> {
    let refuse = |cause: String| Err(Error::unsupported(format!("a table with UniForm {cause}")));
    let (properties, old) = (&mut definition.properties, base.filter(|_| !is_fresh));
    let asked =
        VERSIONS.iter().map(|(_, key)| TableProperties(properties).flag(key, false)).collect::<Result<Vec<_>>>()?;
    let mut asked = (1..).zip(asked).filter_map(|(version, is_on)| is_on.then_some(version));
    let mut version = asked.next();
    if asked.next().is_some() {
        return refuse("can have only one version of icebergCompat".to_owned());
    }
    if properties.get(FORMATS).map(String::as_str) != old.and_then(|old| old.properties().get(FORMATS)) {
        let mut formats = properties.get(FORMATS).into_iter().flat_map(|formats| formats.split(',')).map(str::trim);
        if let Some(other) = formats.find(|format| !format.is_empty() && !format.eq_ignore_ascii_case("iceberg")) {
            return refuse(format!("can only have the format iceberg, and not {other}"));
        }
        if wants_iceberg(TableProperties(properties)) && version.is_none() {
            version = Some(2);
            properties.insert(COMPAT_V2.to_owned(), "true".to_owned());
        }
    }
    let version: usize = match version {
        None if wants_iceberg(TableProperties(properties)) => {
            return refuse(format!("needs {COMPAT_V2} or {COMPAT_V3}; unset {FORMATS} with it"));
        }
        None | Some(1) => return Ok(()),
        Some(version) => version,
    };
    if protocol.has(super::managed::FEATURE) && wants_iceberg(TableProperties(properties)) {
        return refuse("cannot be catalog-managed".to_owned());
    }
    protocol.require(VERSIONS[version - 1].0);
    if properties.get(MAPPING_MODE).is_none_or(|mode| mode == "none") {
        properties.insert(MAPPING_MODE.to_owned(), "name".to_owned());
    }
    let files = old.map_or(&[][..], |old| &old.files);
    if version == 3 {
        if !files.is_empty() && old.and_then(version_of) != Some(3) {
            return refuse("can get icebergCompatV3 only while it has no files".to_owned());
        }
        if properties.entry(ROW_TRACKING.to_owned()).or_insert_with(|| "true".to_owned()) != "true" {
            return refuse(format!("needs {ROW_TRACKING} for icebergCompatV3"));
        }
        protocol.require("rowTracking");
    } else {
        if is_fresh {
            properties.entry(DELETION_VECTORS.to_owned()).or_insert_with(|| "false".to_owned());
        }
        if TableProperties(properties).flag(DELETION_VECTORS, false)?
            || files.iter().any(|file| file.add.deletion_vector.is_some())
        {
            return refuse(
                "can have no deletion vectors under icebergCompatV2; DROP FEATURE deletionVectors first".to_owned(),
            );
        }
    }
    if let Some(base) =
        base.filter(|base| is_fresh && version_of(base).is_some() && !base.metadata.partition_columns.is_empty())
    {
        let names = definition.partition_ids.iter().map(|id| definition.schema.path_name(*id));
        if !definition.partition_ids.is_empty() && !names.eq(base.metadata.partition_columns.iter().cloned()) {
            return refuse("cannot be replaced by one with other partition columns".to_owned());
        }
    }
    let widenings = old.map(|old| old.columns.widenings()).unwrap_or_default();
    for field in descendants(&definition.schema.fields) {
        let (name, was) =
            (definition.schema.path_name(field.id), old.and_then(|old| old.columns.schema.field(field.id)));
        let is_new_default = |sql: &&String| was.and_then(|was| was.default_sql.as_ref()) != Some(sql);
        if version == 3
            && field.default_sql.as_ref().filter(is_new_default).is_some_and(|sql| !generated::is_literal(sql))
        {
            return refuse(format!("can have only a literal as the default of column {name}"));
        }
        if (version < 3 && field.ty == Primitive::Variant.into()) || field.ty == Primitive::Unknown.into() {
            return refuse(format!("cannot have the type of column {name}, {}", field.ty));
        }
        let mut earlier = widenings.get(&field.id).into_iter().flatten();
        if let Some(earlier) =
            earlier.find(|earlier| field.ty.as_primitive().is_some_and(|now| !earlier.widens_to(now)))
        {
            return refuse(format!("cannot have column {name}, which was widened from {earlier} to {}", field.ty));
        }
        // Iceberg's readers go by names only in a file that has no ids at all.
        let lacks_id = |old: &Snapshot| {
            old.columns.stored.without_ids.contains(&field.id)
                && old.properties().get(MAPPING_MODE).is_some_and(|mode| mode != "none")
        };
        if !files.is_empty() && was.is_some() && old.is_some_and(lacks_id) {
            return refuse(format!("needs a field id for {name}, which its files lack; copy its rows to a new table"));
        }
    }
    Ok(())
}

/// Gives an id to each element, key and value in a struct's field that has none yet.
pub(super) fn number_parts(
    field: &Field,
    physical_name: &str,
    notes: &mut serde_json::Map<String, Json>,
    last_id: &mut i32,
) {
    let parts = if matches!(field.ty, Type::Struct(_)) { &[][..] } else { field.ty.children() };
    for part in parts {
        let key = format!("{physical_name}.{}", part.name);
        if let Some(ids) =
            notes.entry(NESTED_IDS).or_insert(json!({})).as_object_mut().filter(|ids| !ids.contains_key(&key))
        {
            *last_id += 1;
            ids.insert(key.clone(), (*last_id).into());
        }
        number_parts(part, &key, notes, last_id);
    }
}
