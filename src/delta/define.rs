//! Turns a table's definition into metadata, and the protocol that this needs.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde_json::json;

use super::actions::Metadata;
use super::columns::{CURRENT_DEFAULT, Columns, FIRST_OWN_ID, ID, Mapping, PHYSICAL_NAME, TYPE_CHANGES, mapping_of};
use super::commit::{CHECKPOINT_INTERVAL, TIMESTAMPS_SINCE};
use super::conflicts::{ISOLATION_LEVEL, LEVELS};
use super::declared::DECLARED_TYPE;
use super::protocol::{
    self, CONSTRAINT_PREFIX, DELETION_VECTORS, LINEAGE_COLUMNS, MAPPING_MODE, MAX_COLUMN_ID, Protocol,
};
use super::protocol::{CHANGE_DATA_FEED, ROW_TRACKING, SWITCHES, TYPE_WIDENING};
use super::snapshot::Snapshot;
use super::stats_columns::{self, STATS_COLUMNS};
use super::vacuum::{FILE_RETENTION, LOG_CLEANUP, LOG_RETENTION};
use super::{Json, clustering, generated, now_ms, uniform};
use crate::error::{Context, Error, Result};
use crate::table::schema::descendants;
use crate::table::{Field, Primitive, Schema, StoredNames, TableProperties, Type};

pub(super) const COMMENT: &str = "comment";
pub(super) const CHECKPOINT_POLICY: &str = "delta.checkpointPolicy";
/// They tune other engines, or the kernel's checkpoints.
const TUNING: [&str; 11] = [
    "delta.autoOptimize.autoCompact",
    "delta.autoOptimize.optimizeWrite",
    "delta.checkpoint.writeStatsAsJson",
    "delta.checkpoint.writeStatsAsStruct",
    stats_columns::INDEXED_COLUMNS,
    STATS_COLUMNS,
    "delta.randomizeFilePrefixes",
    "delta.randomPrefixLength",
    "delta.setTransactionRetentionDuration",
    "delta.targetFileSize",
    "delta.tuneFileSizesForRewrites",
];

/// What CREATE and ALTER make of a table. A field whose id the table lacks is new.
#[derive(Debug, Clone)]
pub(super) struct Draft {
    pub schema: Schema,
    pub partition_ids: Vec<i32>,
    pub clustering_ids: Vec<i32>,
    /// With the table's comment.
    pub properties: BTreeMap<String, String>,
    /// Of columns that were widened before the table had them.
    pub earlier_types: BTreeMap<i32, Vec<Primitive>>,
    /// For a mirror, how the files that exist name its fields.
    pub stored_names: Arc<StoredNames>,
}

fn type_name(ty: &Primitive) -> Result<String> {
    Ok(match ty {
        Primitive::Int => "integer".to_owned(),
        Primitive::Long => "long".to_owned(),
        Primitive::Timestamp { nanos: false, zoned } => if *zoned { "timestamp" } else { "timestamp_ntz" }.to_owned(),
        Primitive::Boolean | Primitive::Float | Primitive::Double | Primitive::Decimal { .. } | Primitive::Date => {
            ty.to_string()
        }
        Primitive::String | Primitive::Binary | Primitive::Variant => ty.to_string(),
        other => return Err(Error::unsupported(format!("a Delta table cannot hold the type {other}"))),
    })
}

/// Whether two types differ only in comments and NOT NULL.
fn has_same_shape(a: &Type, b: &Type) -> bool {
    a.to_arrow(crate::table::UTC) == b.to_arrow(crate::table::UTC)
}

struct Writer<'a> {
    definition: &'a Draft,
    old: Option<&'a Columns>,
    mapping: Mapping,
    /// Whether the ids of new fields are those of the files, as in a mirror.
    keeps_ids: bool,
    /// Whether the parts of lists and maps get ids too.
    numbers_parts: bool,
    last_id: i32,
    features: HashSet<&'static str>,
}

impl Writer<'_> {
    fn fields(&mut self, fields: &[Field]) -> Result<Json> {
        let fields: Json = fields
            .iter()
            .map(|field| self.field(field).context(|| format!("column {}", field.name)))
            .collect::<Result<_>>()?;
        Ok(json!({"type": "struct", "fields": fields}))
    }

    fn field(&mut self, field: &Field) -> Result<Json> {
        let before = self.old.and_then(|old| Some((old, old.schema.field(field.id)?)));
        let mut notes =
            before.and_then(|(old, _)| old.annotations.get(&field.id)?.as_object().cloned()).unwrap_or_default();
        self.note_rules(field, before.map(|(_, was)| was), &mut notes)?;
        match &field.doc {
            Some(doc) => notes.insert(COMMENT.to_owned(), doc.as_str().into()),
            None => notes.remove(COMMENT),
        };
        if self.mapping != Mapping::None && before.is_none_or(|(old, _)| old.mapping == Mapping::None) {
            let id = if self.keeps_ids { field.id } else { self.last_id + 1 };
            self.last_id = self.last_id.max(id);
            // The files that exist know a column by the name that it has now.
            let physical = match before {
                Some((_, was)) => was.name.clone(),
                // Even where the mode is `id`, DuckDB reads by this name and Spark prunes row groups by it.
                None if self.keeps_ids => self.definition.stored_names.of(field).to_owned(),
                None => format!("col-{}", uuid::Uuid::new_v4()),
            };
            notes.extend([(ID.to_owned(), id.into()), (PHYSICAL_NAME.to_owned(), physical.into())]);
        }
        if let Some(physical) =
            notes.get(PHYSICAL_NAME).and_then(Json::as_str).filter(|_| self.numbers_parts).map(str::to_owned)
        {
            uniform::number_parts(field, &physical, &mut notes, &mut self.last_id);
        }
        notes.extend(field.padding.map(|length| (DECLARED_TYPE.to_owned(), format!("char({length})").into())));
        if field.required {
            self.features.insert("invariants");
        }
        // Spark goes by that text, and would not see the change.
        if notes.contains_key(DECLARED_TYPE) && before.is_some_and(|(_, was)| !has_same_shape(&was.ty, &field.ty)) {
            return Err(Error::unsupported("changing a type that has CHAR or VARCHAR inside it is not supported"));
        }
        let mut changes = Vec::new();
        let ty = self.ty(field, "", &mut changes)?;
        if !changes.is_empty() {
            self.features.insert("typeWidening");
            let earlier = notes.remove(TYPE_CHANGES).and_then(|earlier| earlier.as_array().cloned());
            notes.insert(TYPE_CHANGES.to_owned(), [earlier.unwrap_or_default(), changes].concat().into());
        }
        Ok(json!({"name": field.name, "type": ty, "nullable": !field.required, "metadata": notes}))
    }

    /// Records a column's default, or how it is generated.
    fn note_rules(
        &mut self,
        field: &Field,
        was: Option<&Field>,
        notes: &mut serde_json::Map<String, Json>,
    ) -> Result<()> {
        let has_rule = field.default_sql.is_some() || field.generated.is_some();
        let refusal = match field.identity() {
            _ if field.initial_default.is_some() || field.write_default.is_some() => {
                "a Delta table keeps a default only as SQL"
            }
            _ if self.old.is_some() && was.is_none() && field.generated.is_some() => {
                "a generated column cannot be added to a Delta table that exists"
            }
            _ if self.old.is_some() && was.is_none() && has_rule => {
                "a Delta column cannot be added with a default, which the rows that exist would lack; add it, and then SET DEFAULT"
            }
            _ if field.default_sql.is_some() && field.generated.is_some() => "a generated column cannot have a default",
            _ if field.default_sql.is_some() && field.ty == Primitive::Variant.into() => {
                "a variant's default must be NULL"
            }
            _ if field.generated.is_some() && field.ty == Primitive::Variant.into() => "a variant cannot be generated",
            Some(_) if field.ty != Primitive::Long.into() => "an identity column must be a BIGINT",
            Some(_) if self.definition.partition_ids.contains(&field.id) => {
                "a table cannot be partitioned by an identity column"
            }
            _ => "",
        };
        if !refusal.is_empty() && was != Some(field) {
            return Err(Error::unsupported(refusal));
        }
        match &field.default_sql {
            same if same.as_ref() == was.and_then(|was| was.default_sql.as_ref()) => {}
            Some(sql) => {
                self.features.insert("allowColumnDefaults");
                notes.insert(CURRENT_DEFAULT.to_owned(), sql.as_str().into());
            }
            None => drop(notes.remove(CURRENT_DEFAULT)),
        }
        if let Some((own, feature)) = field.generated.as_ref().filter(|_| was.is_none()).map(generated::annotations) {
            field.generation_expression().map_or(Ok(()), generated::check_functions)?;
            self.features.insert(feature);
            notes.extend(own.into_iter().map(|(key, value)| (key.to_owned(), value)));
        }
        Ok(())
    }

    /// `path` leads from the nearest field of a struct, which records the `changes` of type.
    fn ty(&mut self, field: &Field, path: &str, changes: &mut Vec<Json>) -> Result<Json> {
        let mut part = |part: &Field| self.ty(part, format!("{path}.{}", part.name).trim_start_matches('.'), changes);
        let ty = match &field.ty {
            Type::List(element) => {
                return Ok(json!({"type": "array", "elementType": part(element)?, "containsNull": !element.required}));
            }
            Type::Map(entry) => {
                return Ok(
                    json!({"type": "map", "keyType": part(&entry[0])?, "valueType": part(&entry[1])?, "valueContainsNull": !entry[1].required}),
                );
            }
            Type::Struct(fields) => return self.fields(fields),
            Type::Primitive(ty) => ty,
        };
        let was = self.old.and_then(|old| {
            Some((old.schema.field(field.id)?.ty.as_primitive()?, old.stored.narrow_ints.get(&field.id)))
        });
        let old_name = |(ty, bits): (&Primitive, Option<&u8>)| match (ty, bits) {
            (Primitive::Unknown, _) => Ok("void".to_owned()),
            (_, Some(8)) => Ok("byte".to_owned()),
            (_, Some(_)) => Ok("short".to_owned()),
            _ => type_name(ty),
        };
        if let Some(same) = was.filter(|(was, _)| *was == ty) {
            return old_name(same).map(Json::from);
        }
        let name = type_name(ty)?;
        let earlier = self.definition.earlier_types.get(&field.id).into_iter().flatten().map(|ty| (ty, None));
        for from in earlier.chain(was).filter(|(from, _)| **from != Primitive::Unknown) {
            let mut change = json!({"fromType": old_name(from)?, "toType": name});
            if !path.is_empty() {
                change["fieldPath"] = path.into();
            }
            changes.push(change);
        }
        self.features.extend(
            [("timestamp_ntz", "timestampNtz"), ("variant", "variantType")]
                .iter()
                .filter(|(own, _)| *own == name)
                .map(|(_, feature)| feature),
        );
        Ok(name.into())
    }
}

/// Checks the `delta.` properties that differ from `old`, and takes out those that only ask for a protocol.
fn settle_properties(
    properties: &mut BTreeMap<String, String>,
    old: &BTreeMap<String, String>,
    protocol: &mut Protocol,
) -> Result<()> {
    let own = [
        CHECKPOINT_INTERVAL,
        CHECKPOINT_POLICY,
        FILE_RETENTION,
        ISOLATION_LEVEL,
        LOG_CLEANUP,
        LOG_RETENTION,
        MAPPING_MODE,
        uniform::COMPAT_V2,
        uniform::COMPAT_V3,
        uniform::FORMATS,
    ];
    let known = || SWITCHES.iter().map(|(_, key)| *key).chain(own).chain(TUNING);
    let changed: Vec<_> = properties
        .extract_if(.., |key, value| key.to_lowercase().starts_with("delta.") && old.get(key) != Some(value))
        .collect();
    for (key, value) in changed {
        match (known().find(|known| known.eq_ignore_ascii_case(&key)), key.strip_prefix("delta.feature.")) {
            (Some(known), _) if known == MAPPING_MODE || SWITCHES.iter().any(|(_, key)| *key == known) => {
                drop(properties.insert(known.to_owned(), value.trim().to_lowercase()))
            }
            (Some(known), _) => drop(properties.insert(known.to_owned(), value)),
            (_, Some(feature))
                if protocol::is_known(feature)
                    && !feature.starts_with("iceberg")
                    && !["checkpointProtection", "clustering"].contains(&feature) =>
            {
                protocol.require(feature)
            }
            // Each feature raises them as far as it needs.
            _ if ["delta.minReaderVersion", "delta.minWriterVersion"].contains(&key.as_str()) => {}
            _ if key.starts_with(CONSTRAINT_PREFIX) => drop(properties.insert(key.to_lowercase(), value)),
            _ => {
                return Err(Error::unsupported(format!("table property {key} cannot be set")).suggesting(&key, known()));
            }
        }
    }
    // These are the table's own records.
    let records =
        LINEAGE_COLUMNS.into_iter().chain(TIMESTAMPS_SINCE).chain([MAX_COLUMN_ID, protocol::PROTECTED_BEFORE]);
    properties.extend(records.filter_map(|key| Some((key.to_owned(), old.get(key)?.clone()))));
    let values = TableProperties(properties);
    for (feature, key) in SWITCHES {
        if values.flag(key, false)? {
            protocol.require(feature);
        }
    }
    if values.choice(CHECKPOINT_POLICY, &[("classic", false), ("v2", true)])? == Some(true) {
        protocol.require("v2Checkpoint");
    }
    if properties.keys().any(|key| key.starts_with(CONSTRAINT_PREFIX)) {
        protocol.require("checkConstraints");
    }
    values
        .size(CHECKPOINT_INTERVAL, 1)
        .and(values.choice(ISOLATION_LEVEL, &LEVELS))
        .and(values.flag(LOG_CLEANUP, true))?;
    values.retry_policy().and(values.optimizes_itself()).and(values.gc_enabled())?;
    [FILE_RETENTION, LOG_RETENTION].into_iter().try_for_each(|key| protocol::duration(values, key, 0).map(drop))
}

/// Fails on a change that the files which exist would not bear.
fn check_change(old: &Snapshot, new: &Draft, mapping: Mapping) -> Result<()> {
    let (columns, refuse) = (&old.columns, |cause: String| Err(Error::invalid(cause)));
    if mapping != columns.mapping && (columns.mapping, mapping) != (Mapping::None, Mapping::Name) {
        return refuse(format!("{MAPPING_MODE} can change only from none to name"));
    }
    if !new.partition_ids.iter().eq(columns.spec().fields.iter().map(|field| &field.source_id)) {
        return refuse("a Delta table's partitioning cannot change".to_owned());
    }
    let is_changed = new.schema != columns.schema
        || TableProperties(&new.properties).get(DELETION_VECTORS) != old.properties().get(DELETION_VECTORS);
    if is_changed && old.protocol.has("icebergCompatV1") {
        return Err(Error::unsupported("this change is not supported on a table with the feature icebergCompatV1"));
    }
    for was in descendants(&columns.schema.fields) {
        let (name, now) = (columns.schema.path_name(was.id), new.schema.field(was.id));
        if now.is_none_or(|now| now.name != was.name) {
            if mapping == Mapping::None {
                return refuse(format!(
                    "renaming or dropping column {name} needs SET TBLPROPERTIES ('{MAPPING_MODE}' = 'name') first"
                ));
            }
            if columns.obstacle.is_some() {
                return refuse(format!("column {name} cannot be renamed or dropped, as a generated column may use it"));
            }
        }
        let is_widened = now
            .is_some_and(|now| now.ty.as_primitive() != was.ty.as_primitive() && was.ty != Primitive::Unknown.into());
        let is_source = |sql: &str| generated::mentions(sql, &was.name);
        let mut expressions = columns.schema.fields.iter().filter_map(Field::generation_expression);
        if is_widened && (was.generated.is_some() || expressions.any(is_source)) {
            return refuse(format!(
                "column {name} cannot change its type, as it is generated or a generated column may use it"
            ));
        }
        if is_widened && !TableProperties(&new.properties).flag(TYPE_WIDENING, false)? {
            return refuse(format!(
                "widening column {name} needs SET TBLPROPERTIES ('{TYPE_WIDENING}' = 'true') first"
            ));
        }
    }
    Ok(())
}

/// Readers of the change data feed add columns of these names.
fn check_feed_names(definition: &Draft) -> Result<()> {
    let is_taken = |name: &&str| definition.schema.fields.iter().any(|field| field.name.eq_ignore_ascii_case(name));
    match ["_change_type", "_commit_version", "_commit_timestamp"].into_iter().find(is_taken) {
        Some(name) => Err(Error::invalid(format!("a table with {CHANGE_DATA_FEED} cannot have a column {name}"))),
        None => Ok(()),
    }
}

/// With `is_fresh`, none of `base`'s files stay.
pub(super) fn define(
    mut definition: Draft,
    base: Option<&Snapshot>,
    is_fresh: bool,
    keeps_ids: bool,
) -> Result<Snapshot> {
    let (mut protocol, mut metadata) =
        base.map(|base| ((*base.protocol).clone(), (*base.metadata).clone())).unwrap_or_else(|| {
            let (id, format) = (uuid::Uuid::new_v4().to_string(), json!({"provider": "parquet", "options": {}}));
            (Protocol::default(), Metadata { id, format, created_time: Some(now_ms()), ..Metadata::default() })
        });
    definition.schema.check_names()?;
    metadata.description = definition.properties.remove(COMMENT);
    settle_properties(&mut definition.properties, &metadata.configuration, &mut protocol)?;
    uniform::settle(&mut definition, &mut protocol, base, is_fresh)?;
    if TableProperties(&definition.properties).flag(CHANGE_DATA_FEED, false)? {
        check_feed_names(&definition)?;
    }
    let odd_name = descendants(&definition.schema.fields)
        .find(|field| field.name.contains([' ', ',', ';', '{', '}', '(', ')', '\n', '\t', '=']));
    if is_fresh && !definition.properties.contains_key(DELETION_VECTORS) {
        definition.properties.insert(DELETION_VECTORS.to_owned(), "true".to_owned());
        protocol.require("deletionVectors");
    }
    if is_fresh && odd_name.is_some() {
        definition.properties.entry(MAPPING_MODE.to_owned()).or_insert_with(|| "name".to_owned());
    }
    let (mapping, old) = (mapping_of(TableProperties(&definition.properties))?, base.filter(|_| !is_fresh));
    old.map_or(Ok(()), |old| check_change(old, &definition, mapping))?;
    if let Some(list) = definition.properties.get_mut(STATS_COLUMNS) {
        match old.filter(|old| old.properties().get(STATS_COLUMNS) == Some(list)) {
            Some(old) => *list = stats_columns::follow(list, &old.columns.schema, &definition.schema),
            None => stats_columns::check(list, &definition.schema)?,
        }
    }
    if !definition.clustering_ids.is_empty() {
        protocol.require("clustering");
    }
    if protocol.has("clustering") && !definition.partition_ids.is_empty() {
        return Err(Error::unsupported("a Delta table that has or had liquid clustering cannot be partitioned"));
    }
    if let Some(field) = odd_name
        .filter(|field| mapping == Mapping::None && old.is_none_or(|old| old.columns.schema.field(field.id).is_none()))
    {
        return Err(Error::invalid(format!("the name of column '{}' needs '{MAPPING_MODE}' = 'name'", field.name)));
    }

    let last_id = TableProperties(&metadata.configuration).number(MAX_COLUMN_ID)?.unwrap_or(0);
    let ids = old.iter().flat_map(|old| descendants(&old.columns.schema.fields)).map(|field| field.id);
    let last_id = ids.filter(|id| *id < FIRST_OWN_ID).fold(last_id, i32::max);
    let mut writer = Writer {
        definition: &definition,
        old: old.map(|old| &*old.columns),
        mapping,
        keeps_ids,
        numbers_parts: uniform::version(&protocol, TableProperties(&definition.properties)) > Some(1),
        last_id,
        features: HashSet::new(),
    };
    metadata.schema_string = writer.fields(&definition.schema.fields)?.to_string();
    let (last_id, features) = (writer.last_id, writer.features);
    features.into_iter().for_each(|feature| protocol.require(feature));

    let partition_name = |id: &i32| match definition.schema.fields.iter().find(|field| field.id == *id) {
        Some(field) if field.ty.as_primitive().is_some_and(Primitive::is_ordered) => Ok(field.name.clone()),
        _ => Err(Error::unsupported("a Delta table can be partitioned only by plain top-level columns")),
    };
    metadata.partition_columns = definition.partition_ids.iter().map(partition_name).collect::<Result<_>>()?;
    if metadata.partition_columns.len() == definition.schema.fields.len() {
        return Err(Error::invalid("a Delta table needs a column that it is not partitioned by"));
    }
    metadata.configuration = definition.properties;
    if mapping != Mapping::None {
        protocol.require("columnMapping");
        metadata.configuration.insert(MAX_COLUMN_ID.to_owned(), last_id.to_string());
    }
    if TableProperties(&metadata.configuration).flag(ROW_TRACKING, false)? {
        for (key, start) in LINEAGE_COLUMNS.into_iter().zip(["_row-id-col", "_row-commit-version-col"]) {
            metadata.configuration.entry(key.to_owned()).or_insert_with(|| format!("{start}-{}", uuid::Uuid::new_v4()));
        }
    }
    let mut snapshot = match base {
        Some(base) => base.redefined(protocol, metadata),
        None => Snapshot::empty(protocol, metadata),
    }?;
    let is_kept = old.is_some_and(|old| clustering::field_ids(old) == definition.clustering_ids);
    if snapshot.protocol.has("clustering") && !is_kept {
        let ids = clustering::checked(&definition.clustering_ids, &definition.schema, &snapshot.columns)?;
        snapshot.clustering = Some(clustering::configuration(&ids, &snapshot.columns));
    }
    let keys = [STATS_COLUMNS, stats_columns::INDEXED_COLUMNS];
    if !is_kept
        || keys.iter().any(|key| old.and_then(|old| old.properties().get(key)) != snapshot.properties().get(key))
    {
        let (schema, properties) = (&snapshot.columns.schema, snapshot.properties());
        clustering::field_ids(&snapshot)
            .into_iter()
            .try_for_each(|id| stats_columns::check_covers(id, schema, properties))?;
    }
    Ok(snapshot)
}
