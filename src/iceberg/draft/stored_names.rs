//! Keeps the properties that say how data files name the columns true, when the columns change.

use std::collections::{BTreeMap, HashSet};

use super::Draft;
use crate::error::{Error, Result};
use crate::iceberg::properties::{NAME_MAPPING, STORED_NAMES};
use crate::iceberg::spec::schema;
use crate::iceberg::table::places;
use crate::table::schema::descendants;
use crate::table::{MIRROR_LOCATION, MIRROR_SOURCE, NameMapping};

impl Draft {
    /// Spark's `add_files` makes a mapping only if there is none, so it would read NULL in a column that this lacks.
    pub(super) fn follow_columns_in_name_mapping(&mut self) -> Result<()> {
        // A mirror's has the names of its source's files, and no others.
        let is_mirror = self.properties.contains_key(MIRROR_SOURCE);
        let is_untouched = |text: &&mut String| !is_mirror && self.old.properties.get(NAME_MAPPING) == Some(*text);
        let Some(text) = self.properties.get_mut(NAME_MAPPING).filter(is_untouched) else { return Ok(()) };
        if self.schema != self.old_schema {
            let mut mapping: NameMapping = serde_json::from_str(text).map_err(Error::invalid)?;
            mapping.add_names(&self.schema.fields);
            *text = serde_json::to_string(&mapping).map_err(Error::internal)?;
        }
        Ok(())
    }

    /// A Delta mirror needs each column under one name in all files, and no other column under that name. So while
    /// there is a mirror, a renamed column keeps its old name in new files, and one whose name was used gets another.
    pub(super) fn keep_stored_names(&mut self) -> Result<()> {
        // A table that is replaced keeps none of its files.
        if !self.properties.contains_key(MIRROR_LOCATION) || self.is_fresh {
            self.properties.remove(STORED_NAMES);
            return Ok(());
        }
        let stored = self.properties.get(STORED_NAMES).map(|text| serde_json::from_str(text));
        let mut stored: BTreeMap<i32, String> = stored.transpose().map_err(Error::invalid)?.unwrap_or_default();
        let earlier: Vec<_> = self.old.schemas.iter().filter_map(|json| schema::from_json(json).ok()).collect();
        let used: HashSet<_> = earlier.iter().flat_map(places).map(|(place, _)| place).collect();
        for (place, id) in places(&self.schema) {
            if self.old_schema.field(id).is_none() && used.contains(&place) {
                stored.insert(id, format!("col_{}", uuid::Uuid::new_v4().simple()));
            }
        }
        for was in descendants(&self.old_schema.fields) {
            if self.schema.field(was.id).is_some_and(|now| now.name != was.name) {
                stored.entry(was.id).or_insert_with(|| was.name.clone());
            }
        }
        if !stored.is_empty() {
            self.properties.insert(STORED_NAMES.to_owned(), serde_json::to_string(&stored).map_err(Error::internal)?);
        }
        Ok(())
    }
}
