//! A Delta schema as fields with ids, and how they are named in files, partitions and statistics.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::Json;
use super::actions::Metadata;
use super::declared::{DECLARED_TYPE, collect_lengths};
use super::generated;
use super::protocol::{LINEAGE_COLUMNS, MAPPING_MODE, Protocol};
use crate::error::{Error, Result};
use crate::table::schema::{MAX_DEPTH, descendants};
use crate::table::{
    ChangeType, Constraint, Field, MetadataColumn, NameMapping, PartitionField, PartitionSpec, Primitive,
};
use crate::table::{Schema, StoredNames, TableProperties, Transform, Type};

pub(super) const CURRENT_DEFAULT: &str = "CURRENT_DEFAULT";

pub(super) const ID: &str = "delta.columnMapping.id";
pub(super) const PHYSICAL_NAME: &str = "delta.columnMapping.physicalName";
pub(super) const TYPE_CHANGES: &str = "delta.typeChanges";
pub(super) const NESTED_IDS: &str = "delta.columnMapping.nested.ids";
/// Ids from here on are ours, for fields that have none.
pub(super) const FIRST_OWN_ID: i32 = 1 << 30;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mapping {
    None,
    Name,
    Id,
}

#[derive(Debug)]
pub(super) struct Columns {
    pub schema: Schema,
    pub mapping: Mapping,
    pub specs: [Arc<PartitionSpec>; 1],
    pub stored: Arc<StoredNames>,
    pub names: NameMapping,
    /// The `metadata` of each field of a struct.
    pub annotations: HashMap<i32, Json>,
    pub constraints: Vec<Constraint>,
    /// Why we cannot add rows, if so.
    pub obstacle: Option<String>,
}

pub(super) fn mapping_of(properties: TableProperties) -> Result<Mapping> {
    let modes = [("none", Mapping::None), ("name", Mapping::Name), ("id", Mapping::Id)];
    Ok(properties.choice(MAPPING_MODE, &modes)?.unwrap_or(Mapping::None))
}

fn malformed(what: &str) -> Error {
    Error::invalid(format!("its schema has {what}"))
}

pub(super) fn primitive(name: &str) -> Primitive {
    let decimal = || {
        let (precision, scale) = name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
        let (precision, scale) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
        ((1..=38).contains(&precision) && scale <= precision).then_some(Primitive::Decimal { precision, scale })
    };
    match name {
        "boolean" => Primitive::Boolean,
        "byte" | "short" | "integer" => Primitive::Int,
        "long" => Primitive::Long,
        "float" => Primitive::Float,
        "double" => Primitive::Double,
        "date" => Primitive::Date,
        "timestamp" => Primitive::Timestamp { nanos: false, zoned: true },
        "timestamp_ntz" => Primitive::Timestamp { nanos: false, zoned: false },
        "string" => Primitive::String,
        "binary" => Primitive::Binary,
        "variant" => Primitive::Variant,
        "void" => Primitive::Unknown,
        _ => decimal().unwrap_or_else(|| Primitive::Unsupported(name.to_owned())),
    }
}

struct Reader<'a> {
    protocol: &'a Protocol,
    mapping: Mapping,
    stored: StoredNames,
    annotations: HashMap<i32, Json>,
    taken: HashSet<i32>,
}

impl Reader<'_> {
    /// A field without an id gets one from its path, so that it keeps it as other fields come.
    fn id(&mut self, given: &Json, path: &str) -> Result<i32> {
        if let Some(id) = given.as_i64().filter(|_| self.mapping != Mapping::None) {
            let id = i32::try_from(id).ok().filter(|id| *id < FIRST_OWN_ID && self.taken.insert(*id));
            return id.ok_or_else(|| malformed("a column id that is too large or is used twice"));
        }
        let mut id = FIRST_OWN_ID + (crc32fast::hash(path.as_bytes()) >> 3).cast_signed();
        while !self.taken.insert(id) {
            id += 1;
        }
        self.stored.without_ids.insert(id);
        Ok(id)
    }

    fn fields(&mut self, json: &Json, parent: &str, depth: usize) -> Result<Vec<Field>> {
        let field = |json: &Json| {
            let (name, notes) =
                (json["name"].as_str().ok_or_else(|| malformed("a field with no name"))?, &json["metadata"]);
            // With mapping off, annotations that are left over mean nothing.
            let physical = notes[PHYSICAL_NAME].as_str().filter(|_| self.mapping != Mapping::None).unwrap_or(name);
            let path = format!("{parent}\0{physical}");
            let id = self.id(&notes[ID], &path)?;
            self.stored.names.insert(id, physical.to_owned());
            let mut kept = notes.clone();
            kept.as_object_mut()
                .filter(|_| generated::is_stray(notes, self.protocol))
                .into_iter()
                .for_each(generated::forget_stray);
            self.annotations.insert(id, kept);
            let ty = self.ty(&json["type"], id, (&path, physical, &notes[NESTED_IDS]), depth)?;
            let default = notes[CURRENT_DEFAULT].as_str().filter(|sql| !sql.trim().eq_ignore_ascii_case("null"));
            let (default_sql, generated) =
                (default.map(str::to_owned), generated::read(notes, self.protocol).filter(|_| depth == 0));
            let (required, doc) = (json["nullable"] == false, notes["comment"].as_str().map(str::to_owned));
            let length = notes[DECLARED_TYPE].as_str().and_then(|own| own.strip_prefix("char(")?.strip_suffix(')'));
            let padding = length.and_then(|length| length.parse().ok());
            Ok(Field { required, doc, default_sql, generated, padding, ..Field::optional(id, name, ty) })
        };
        json["fields"].as_array().ok_or_else(|| malformed("a struct with no fields"))?.iter().map(field).collect()
    }

    /// `place` is the path, the key among the nested ids, and those ids.
    fn ty(&mut self, json: &Json, id: i32, (path, key, ids): (&str, &str, &Json), depth: usize) -> Result<Type> {
        if depth > MAX_DEPTH {
            return Err(malformed(&format!("types nested more than {MAX_DEPTH} deep")));
        }
        if let Some(name) = json.as_str() {
            let bits = [("byte", 8), ("short", 16)].into_iter().find(|(narrow, _)| *narrow == name);
            self.stored.narrow_ints.extend(bits.map(|(_, bits)| (id, bits)));
            return Ok(primitive(name).into());
        }
        let mut part = |name: &str, ty: &str, required: bool| {
            let (path, key) = (format!("{path}\0{name}"), format!("{key}.{name}"));
            let id = self.id(&ids[&key], &path)?;
            Ok::<_, Error>(Field {
                required,
                ..Field::optional(id, name, self.ty(&json[ty], id, (&path, &key, ids), depth + 1)?)
            })
        };
        Ok(match json["type"].as_str().unwrap_or_default() {
            "array" => Type::List(Box::new(part("element", "elementType", json["containsNull"] == false)?)),
            "map" => Type::Map(Box::new([
                part("key", "keyType", true)?,
                part("value", "valueType", json["valueContainsNull"] == false)?,
            ])),
            "struct" => Type::Struct(self.fields(json, path, depth + 1)?),
            other => Primitive::Unsupported(other.to_owned()).into(),
        })
    }
}

impl Columns {
    pub fn of(metadata: &Metadata, protocol: &Protocol) -> Result<Self> {
        let properties = TableProperties(&metadata.configuration);
        let is_mapped = protocol.has("columnMapping") || protocol.min_reader_version == 2;
        let mapping = if is_mapped { mapping_of(properties)? } else { Mapping::None };
        let json =
            serde_json::from_str(&metadata.schema_string).map_err(|error| malformed(&format!("a fault: {error}")))?;
        let (stored, annotations, taken) = Default::default();
        let mut reader = Reader { protocol, mapping, stored, annotations, taken };
        let schema = Schema { fields: reader.fields(&json, "", 0)? };
        let Reader { mut stored, annotations, .. } = reader;

        let term = |(name, field_id): (&String, i32)| {
            let source = schema.fields.iter().find(|field| field.name.to_lowercase() == name.to_lowercase());
            let source = source.and_then(|field| Some((field, field.ty.as_primitive()?.clone())));
            let (source, source_type) =
                source.ok_or_else(|| malformed(&format!("no plain column {name} to be partitioned by")))?;
            Ok(PartitionField {
                source_id: source.id,
                field_id,
                name: source.name.clone(),
                transform: Transform::Identity,
                source_type,
            })
        };
        let spec = PartitionSpec {
            spec_id: 0,
            fields: metadata.partition_columns.iter().zip(1000..).map(term).collect::<Result<_>>()?,
        };

        let mut hidden = Vec::new();
        for (column, name) in MetadataColumn::LINEAGE
            .into_iter()
            .zip(LINEAGE_COLUMNS)
            .filter_map(|(column, key)| Some((column, properties.get(key)?)))
        {
            stored.names.insert(column.id(), name.to_owned());
            // Under icebergCompatV3 they have the ids that Iceberg reserves for them, which are also ours.
            if super::uniform::version(protocol, properties) != Some(3) {
                stored.without_ids.insert(column.id());
            }
            hidden.push(column.field([]));
        }
        let change_type = ChangeType::field();
        let is_free = schema.fields.iter().all(|field| !stored.of(field).eq_ignore_ascii_case(&change_type.name));
        hidden.extend(is_free.then_some(change_type));
        // A partition's value is the log's, whatever the file holds.
        let is_read =
            |field: &&Field| mapping != Mapping::Id && spec.fields.iter().all(|term| term.source_id != field.id);
        let mut obstacle = None;
        for field in descendants(&schema.fields) {
            let declared = annotations.get(&field.id).and_then(|notes| notes[DECLARED_TYPE].as_str());
            if declared.is_some_and(|ty| collect_lengths(field, ty, &mut stored.max_lengths).is_none()) {
                obstacle = Some(format!("{} has a declared type that does not fit it", field.name));
            }
        }
        let names = NameMapping::of(schema.fields.iter().filter(is_read).chain(&hidden), &stored);
        let mut columns = Self {
            schema,
            mapping,
            specs: [Arc::new(spec)],
            stored: Arc::new(stored),
            names,
            annotations,
            constraints: Vec::new(),
            obstacle,
        };
        columns.read_rules(properties);
        Ok(columns)
    }

    fn read_rules(&mut self, properties: TableProperties) {
        let named = properties
            .0
            .iter()
            .filter_map(|(key, sql)| Some((key.strip_prefix(super::protocol::CONSTRAINT_PREFIX)?, sql)));
        self.constraints = named.map(|(name, sql)| Constraint { name: name.to_owned(), sql: sql.clone() }).collect();
        for field in descendants(&self.schema.fields) {
            let Some(notes) =
                self.annotations.get(&field.id).and_then(Json::as_object).filter(|notes| !notes.is_empty())
            else {
                continue;
            };
            let (name, text) = (self.schema.path_name(field.id), |key: &str| notes.get(key)?.as_str());
            if let Some(json) = text("delta.invariants") {
                let sql = serde_json::from_str::<Json>(json).unwrap_or_default()["expression"]["expression"]
                    .as_str()
                    .map(str::to_owned);
                self.constraints.push(Constraint { name: format!("of column {name}"), sql: sql.unwrap_or_default() });
            }
            if let Some(sql) = field.generation_expression() {
                // The expression may end in a comment.
                let end = if sql.contains("--") { "\n" } else { "" };
                let sql = format!("`{}` <=> ({sql}{end})", field.name.replace('`', "``"));
                self.constraints.push(Constraint { name: format!("of the generated column {name}"), sql });
            }
            let is_sound =
                field.generated.is_some() && (field.identity().is_none() || field.ty == Primitive::Long.into());
            if generated::is_mentioned(notes) && !is_sound {
                self.obstacle = Some(format!("{name} is generated in a way that is not supported"));
            }
        }
    }

    pub fn spec(&self) -> &Arc<PartitionSpec> {
        &self.specs[0]
    }

    pub fn physical_name(&self, id: i32) -> &str {
        self.stored.names.get(&id).map_or("", String::as_str)
    }

    /// By field id, the types that files from before a widening hold.
    pub fn widenings(&self) -> BTreeMap<i32, Vec<Primitive>> {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for field in descendants(&self.schema.fields) {
            for change in
                self.annotations.get(&field.id).and_then(|notes| notes[TYPE_CHANGES].as_array()).into_iter().flatten()
            {
                let mut path = change["fieldPath"].as_str().into_iter().flat_map(|path| path.split('.'));
                let part =
                    path.try_fold(field, |parent, name| parent.ty.children().iter().find(|part| part.name == name));
                all.entry(part.unwrap_or(field).id).or_default().extend(change["fromType"].as_str().map(primitive));
            }
        }
        all
    }

    pub fn was_float(&self, id: i32) -> bool {
        let changes = self.annotations.get(&id).and_then(|notes| notes[TYPE_CHANGES].as_array());
        changes.into_iter().flatten().any(|change| change["fromType"] == "float")
    }
}
