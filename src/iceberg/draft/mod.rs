//! Turns a [`Definition`] into the updates of Iceberg's metadata.

mod columns;
mod layout;
mod stored_names;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::IcebergTable;
use super::properties::CLUSTERING;
use super::spec::metadata::{NEWEST_FORMAT_VERSION, TableMetadata};
use super::spec::partition::{FIRST_PARTITION_FIELD_ID, FieldJson, SpecJson};
use super::spec::update::{Update, apply};
use super::spec::{Extra, Json, schema, sort_order};
use crate::error::{Error, Result};
use crate::table::schema::descendants;
use crate::table::{Definition, Schema, SortField, Table, column_of};

#[derive(Debug, Clone, Default)]
pub(crate) struct Draft {
    /// Empty for a new table.
    old: Arc<TableMetadata>,
    old_schema: Schema,
    /// Whether the schema owes nothing to the old one but ids.
    is_fresh: bool,
    pub(super) format_version: u32,
    states_format_version: bool,
    schema: Schema,
    last_column_id: i32,
    identifier_ids: Vec<i32>,
    partitioning: Vec<FieldJson>,
    last_partition_id: i32,
    sort_fields: Vec<SortField>,
    pub properties: BTreeMap<String, String>,
}

impl Draft {
    fn of(table: &IcebergTable) -> Result<Self> {
        let old = Arc::clone(&table.stored.metadata);
        let mut partitioning = old
            .partition_specs
            .iter()
            .find(|spec| spec.spec_id == old.default_spec_id)
            .map_or(Vec::new(), |spec| spec.fields.clone());
        for (field, bound) in partitioning.iter_mut().zip(&table.default_spec()?.fields) {
            field.field_id = Some(bound.field_id);
        }
        let partition_ids = table.specs().iter().flat_map(|spec| &spec.fields).map(|field| field.field_id);
        Ok(Self {
            old_schema: table.schema().clone(),
            is_fresh: false,
            format_version: old.format_version,
            states_format_version: false,
            schema: table.schema().clone(),
            last_column_id: old.last_column_id,
            identifier_ids: table.identifier_ids(),
            partitioning,
            last_partition_id: partition_ids.fold(old.last_partition_id, i32::max),
            sort_fields: table.sort_fields(),
            properties: old.properties.clone(),
            old,
        })
    }

    /// The table as `definition` changes it.
    pub fn changing(table: &IcebergTable, definition: Definition) -> Result<Self> {
        Self::of(table)?.taking(definition)
    }

    /// A new table, or the replacement of one.
    pub fn fresh(mut definition: Definition, replaced: Option<&IcebergTable>) -> Result<Self> {
        // Spark's SHOW CREATE TABLE has these, which say nothing of a new table.
        let is_usual_format = definition.properties.get("format").is_some_and(|format| format == "iceberg/parquet");
        for key in ["current-snapshot-id"].into_iter().chain(is_usual_format.then_some("format")) {
            definition.stated_keys.remove(key);
            definition.properties.remove(key);
        }
        let draft = match replaced {
            Some(table) => Self::of(table)?,
            None => Self { format_version: NEWEST_FORMAT_VERSION, ..Self::default() },
        };
        Self { is_fresh: true, ..draft }.taking(definition)
    }

    fn taking(mut self, definition: Definition) -> Result<Self> {
        let Definition { schema, last_column_id, identifier_ids, partitioning, sort_fields, properties, .. } =
            definition;
        let last_column_id = last_column_id.max(self.last_column_id);
        self = Self { schema, last_column_id, identifier_ids, sort_fields, properties, ..self };
        for key in &definition.stated_keys {
            self.take_property(key)?;
        }
        let clustering = definition.clustering.iter().map(i32::to_string).reduce(|all, id| format!("{all},{id}"));
        self.properties.remove(CLUSTERING);
        self.properties.extend(clustering.map(|ids| (CLUSTERING.to_owned(), ids)));
        self.partitioning.retain(|field| partitioning.iter().any(|term| term.field_id == field.field_id));
        for term in partitioning.iter().filter(|term| term.field_id.is_none()) {
            self.add_partition_field(term)?;
        }
        Ok(self)
    }

    /// Whether the format version was asked for, and is not just the default.
    pub fn states_format_version(&self) -> bool {
        self.states_format_version
    }

    /// The table as a catalog wants to see it before it is made.
    pub fn outline(&self) -> Result<TableMetadata> {
        apply(None, &self.clone().updates()?, 0).ok_or_else(|| Error::internal("the table's definition reuses an id"))
    }

    /// Acts on a stated property that stands for a field of the metadata.
    fn take_property(&mut self, key: &str) -> Result<()> {
        match key {
            "format-version" => {
                let asked =
                    self.properties.remove(key).ok_or_else(|| Error::invalid("format-version cannot be unset"))?;
                self.format_version = self.upgraded(&asked)?;
                self.states_format_version = true;
                Ok(())
            }
            CLUSTERING => Err(Error::unsupported(format!("table property {key} is set by CLUSTER BY"))),
            "uuid" | "location" | "current-snapshot-id" | "encryption.key-id" if self.properties.contains_key(key) => {
                Err(Error::unsupported(format!("table property {key} cannot be set")))
            }
            _ => Ok(()),
        }
    }

    fn upgraded(&self, asked: &str) -> Result<u32> {
        match asked.trim().parse() {
            Ok(version @ 1..) if version < self.old.format_version => Err(Error::invalid(format!(
                "a table cannot go back from format version {} to {version}",
                self.old.format_version
            ))),
            Ok(version @ 2..=NEWEST_FORMAT_VERSION) => Ok(version),
            _ => Err(Error::unsupported(format!("format-version '{asked}' cannot be written; use 2 or 3"))),
        }
    }

    /// What differs from the old definition. An earlier schema, spec or order that fits is used again.
    pub(super) fn updates(mut self) -> Result<Vec<Update>> {
        self.check_columns()?;
        self.follow_columns_in_properties();
        self.follow_columns_in_name_mapping()?;
        self.keep_stored_names()?;
        let (old, mut updates) = (&self.old, Vec::new());
        let is_new = old.schemas.is_empty();
        updates.extend(
            (self.format_version != old.format_version).then_some(Update::UpgradeFormatVersion(self.format_version)),
        );

        let earlier = old.current_schema().ok().filter(|_| !self.is_fresh);
        let json = |id| schema::to_json(&self.schema, &self.identifier_ids, id, earlier);
        let has_same_ids = earlier.is_some_and(|json| schema::identifier_ids(json) == self.identifier_ids);
        if self.schema != self.old_schema || !has_same_ids {
            let known =
                old.schemas.iter().map(|other| (schema::schema_id(other), **other == json(schema::schema_id(other))));
            let id = reuse(known, 0, |id| {
                updates.push(Update::AddSchema { schema: json(id), last_column_id: self.last_column_id })
            });
            updates.extend((is_new || id != old.current_schema_id).then_some(Update::SetCurrentSchema(id)));
        }

        let is_same = |spec: &SpecJson| {
            let with_id = |(field, implied): (&FieldJson, i32)| FieldJson {
                field_id: field.field_id.or(Some(implied)),
                ..field.clone()
            };
            spec.fields.iter().zip(FIRST_PARTITION_FIELD_ID..).map(with_id).eq(self.partitioning.iter().cloned())
        };
        if !old.partition_specs.iter().any(|spec| spec.spec_id == old.default_spec_id && is_same(spec)) {
            let spec =
                |id: i64| SpecJson { spec_id: id as i32, fields: self.partitioning.clone(), extra: Extra::new() };
            let known = old.partition_specs.iter().map(|spec| (spec.spec_id.into(), is_same(spec)));
            let id = reuse(known, 0, |id| updates.push(Update::AddSpec(spec(id))));
            updates.push(Update::SetDefaultSpec(id as i32));
        }

        let order =
            |json: &Json| (json["order-id"].as_i64().unwrap_or(0), sort_order::from_json(json) == self.sort_fields);
        let was_unsorted = !is_new && old.sort_orders.is_empty() && self.sort_fields.is_empty();
        if !was_unsorted && !old.sort_orders.iter().any(|json| order(json) == (old.default_sort_order_id, true)) {
            // The id 0 is kept for no order.
            let is_sorted = !self.sort_fields.is_empty();
            let known = old.sort_orders.iter().map(order).filter(|(id, _)| (*id > 0) == is_sorted);
            let id = reuse(known, is_sorted.into(), |id| {
                updates.push(Update::AddSortOrder(sort_order::to_json(id, &self.sort_fields)))
            });
            updates.push(Update::SetDefaultSortOrder(id));
        }

        let removed: Vec<_> =
            old.properties.keys().filter(|key| !self.properties.contains_key(*key)).cloned().collect();
        updates.extend((!removed.is_empty()).then_some(Update::RemoveProperties(removed)));
        self.properties.retain(|key, value| old.properties.get(key) != Some(value));
        updates.extend((!self.properties.is_empty()).then_some(Update::SetProperties(self.properties)));
        Ok(updates)
    }

    /// A column's properties take its new name, or go with it.
    fn follow_columns_in_properties(&mut self) {
        let follow = |(key, value): (String, String)| {
            let was = column_of(&key).filter(|_| self.old.properties.contains_key(&key)).and_then(|(prefix, name)| {
                let mut old = descendants(&self.old_schema.fields);
                Some((prefix, old.find(|field| self.old_schema.path_name(field.id) == name)?.id))
            });
            match was {
                Some((prefix, id)) => {
                    self.schema.field(id).map(|_| (format!("{prefix}{}", self.schema.path_name(id)), value))
                }
                None => Some((key, value)),
            }
        };
        self.properties = self.properties.clone().into_iter().filter_map(follow).collect();
    }
}

/// The first of the `known` ids that fits, or else a new one, which is passed to `add`.
fn reuse(known: impl Iterator<Item = (i64, bool)> + Clone, first: i64, add: impl FnOnce(i64)) -> i64 {
    known.clone().find_map(|(id, fits)| fits.then_some(id)).unwrap_or_else(|| {
        let id = known.map(|(id, _)| id + 1).fold(first, i64::max);
        add(id);
        id
    })
}
