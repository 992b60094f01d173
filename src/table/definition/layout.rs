//! Changes to the partitioning and the sort order. Files that exist keep theirs.

use super::Definition;
use crate::error::{Error, Result};
use crate::table::{PartitionField, SortField, Transform};

/// A partition field of a [`Definition`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct PartitionTerm {
    pub source_id: i32,
    pub transform: Transform,
    /// `None` leaves the name to the format.
    pub name: Option<String>,
    /// `None` for a field that the statement adds.
    pub field_id: Option<i32>,
}

impl From<&PartitionField> for PartitionTerm {
    fn from(field: &PartitionField) -> Self {
        Self {
            source_id: field.source_id,
            transform: field.transform.clone(),
            name: Some(field.name.clone()),
            field_id: Some(field.field_id),
        }
    }
}

impl Definition {
    /// The dotted name of a column that this transform can be applied to.
    fn source_name(&self, action: &str, source_id: i32, transform: &Transform) -> Result<String> {
        let source = self.schema.full_name(source_id).zip(self.schema.field(source_id));
        let (name, field) = source.ok_or_else(|| {
            Error::invalid(format!(
                "cannot {action} by {}, which is inside a list or a map",
                self.schema.path_name(source_id)
            ))
        })?;
        match field.ty.as_primitive().is_some_and(|ty| transform.accepts(ty)) {
            true => Ok(name),
            false => Err(Error::invalid(format!(
                "cannot {action} by {transform} of {name}, which has the type {}",
                field.ty
            ))),
        }
    }

    /// The index of the partition field that is this transform of this column.
    pub fn find_partition_field(&self, source_id: i32, transform: &Transform) -> Option<usize> {
        self.partitioning.iter().position(|term| term.source_id == source_id && term.transform == *transform)
    }

    pub fn add_partition_field(&mut self, source_id: i32, transform: &Transform, name: Option<String>) -> Result<()> {
        let column = self.source_name("partition", source_id, transform)?;
        if self.find_partition_field(source_id, transform).is_some() {
            return Err(Error::invalid(format!("the partitioning would have {transform} of {column} twice")));
        }
        self.partitioning.push(PartitionTerm { source_id, transform: transform.clone(), name, field_id: None });
        Ok(())
    }

    pub fn set_sort_order(&mut self, fields: Vec<SortField>) -> Result<()> {
        for field in &fields {
            self.source_name("sort", field.source_id, &field.transform)?;
        }
        self.sort_fields = fields;
        self.check_has_one_order()
    }

    pub fn set_clustering(&mut self, ids: Vec<i32>) -> Result<()> {
        for (index, id) in ids.iter().enumerate() {
            let name = self.source_name("cluster", *id, &Transform::Identity)?;
            if ids[..index].contains(id) {
                return Err(Error::invalid(format!("CLUSTER BY names {name} twice")));
            }
        }
        self.clustering = ids;
        self.check_has_one_order()
    }

    fn check_has_one_order(&self) -> Result<()> {
        match self.clustering.is_empty() || self.sort_fields.is_empty() {
            true => Ok(()),
            false => Err(Error::invalid(
                "a table cannot have both CLUSTER BY and a write order; end one with CLUSTER BY NONE or WRITE UNORDERED",
            )),
        }
    }
}

/// The names that Spark gives a partition field: that of CREATE, and that of ALTER, which has the transform's number.
pub(crate) fn default_partition_names(column: &str, transform: &Transform) -> (String, String) {
    let (name, number) = match transform {
        Transform::Identity => (column.to_owned(), None),
        Transform::Bucket(count) => (format!("{column}_bucket"), Some(count)),
        Transform::Truncate(width) => (format!("{column}_trunc"), Some(width)),
        Transform::Void => (format!("{column}_null"), None),
        other => (format!("{column}_{other}"), None),
    };
    (name.clone(), number.map_or(name.clone(), |number| format!("{name}_{number}")))
}
