//! Field ids for files that were written without them.

use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};
use serde::{Deserialize, Serialize};

use super::{Field, StoredNames};
use crate::error::{Error, Result};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct NameMapping(Vec<MappedField>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct MappedField {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field_id: Option<i32>,
    names: Vec<String>,
    #[serde(default, skip_serializing_if = "NameMapping::is_empty")]
    pub fields: NameMapping,
}

/// How a file's columns are matched to a table's fields.
#[derive(Debug, Clone, Copy)]
pub(crate) enum ColumnMatching<'a> {
    /// The mapping is for files that have no ids at all.
    Id(Option<&'a NameMapping>),
    /// The mapping is for columns that have none.
    IdOrName(&'a NameMapping),
    /// In any letter case, whatever ids the file has.
    Name(&'a NameMapping),
}

impl NameMapping {
    pub fn of<'a>(fields: impl IntoIterator<Item = &'a Field>, stored: &StoredNames) -> Self {
        let mapped = |field: &Field| MappedField {
            field_id: Some(field.id),
            names: vec![stored.of(field).to_owned()],
            fields: Self::of(field.ty.children(), stored),
        };
        Self(fields.into_iter().map(mapped).collect())
    }

    pub fn find_in_any_case(&self, name: &str) -> Option<&MappedField> {
        let is_alike =
            |field: &&MappedField| field.names.iter().any(|known| known.to_lowercase() == name.to_lowercase());
        self.find(name).or_else(|| self.0.iter().find(is_alike))
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Learns the names that a file gives these fields, which may differ from theirs in case.
    pub fn learn(&mut self, fields: &[Field], stored: &Fields) -> Result<()> {
        for field in fields {
            let column = stored.iter().find(|column| column.name().to_lowercase() == field.name.to_lowercase());
            let name = column.map_or(&field.name, |column| column.name());
            if column.is_some() && self.find(name).is_some_and(|other| other.field_id != Some(field.id)) {
                return Err(Error::invalid(format!(
                    "in the files that were added before, {name} means another column"
                )));
            }
            let new_name = self.find(name).is_none().then(|| name.clone());
            let known = self.entry(field.id);
            known.names.extend(new_name);
            // Whatever a file calls a list's element or a map's key and value, these are their names here.
            let renamed = |parts: &[_]| {
                parts
                    .iter()
                    .zip(field.ty.children())
                    .map(|(part, own): (&FieldRef, _)| part.as_ref().clone().with_name(&own.name))
                    .collect()
            };
            let inside = match column.map(|column| column.data_type()) {
                Some(DataType::Struct(children)) => children.clone(),
                Some(DataType::List(element)) => renamed(std::slice::from_ref(element)),
                Some(DataType::Map(entries, _)) if let DataType::Struct(pair) = entries.data_type() => renamed(pair),
                _ => Fields::empty(),
            };
            known.fields.learn(field.ty.children(), &inside)?;
        }
        Ok(())
    }

    /// Adds the names that these fields have now. A name that means another field keeps that meaning, because the
    /// files which were added under it are still read through this mapping.
    pub fn add_names(&mut self, fields: &[Field]) {
        for field in fields {
            let new_name = self.find(&field.name).is_none().then(|| field.name.clone());
            let known = self.entry(field.id);
            known.names.extend(new_name);
            known.fields.add_names(field.ty.children());
        }
    }

    fn entry(&mut self, id: i32) -> &mut MappedField {
        let index = self.0.iter().position(|known| known.field_id == Some(id)).unwrap_or(self.0.len());
        if index == self.0.len() {
            self.0.push(MappedField { field_id: Some(id), names: Vec::new(), fields: Self::default() });
        }
        &mut self.0[index]
    }

    pub fn find(&self, name: &str) -> Option<&MappedField> {
        self.0.iter().find(|field| field.names.iter().any(|known| known == name))
    }
}
