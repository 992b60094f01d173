//! Gives new partition fields their ids and names.

use super::Draft;
use crate::error::{Error, Result};
use crate::iceberg::spec::Extra;
use crate::iceberg::spec::partition::{FIRST_PARTITION_FIELD_ID, FieldJson};
use crate::table::{PartitionTerm, Transform, default_partition_names};

impl Draft {
    /// One that the table had before gets its id back, so that its old files count as the same partitions.
    pub(super) fn add_partition_field(&mut self, term: &PartitionTerm) -> Result<()> {
        let PartitionTerm { source_id, ref transform, .. } = *term;
        let name = term.name.as_deref();
        let old = || self.old.partition_specs.iter().flat_map(|spec| &spec.fields);
        let earlier = old().find(|old| is_term(old, source_id, transform) && name.is_none_or(|name| name == old.name));
        let field_id = earlier
            .and_then(|old| old.field_id)
            .unwrap_or(self.last_partition_id.max(FIRST_PARTITION_FIELD_ID - 1) + 1);
        // Metadata tables show the fields of all specs in one struct.
        let is_free = |name: &String| {
            !old().chain(&self.partitioning).any(|other| other.name == *name && other.field_id != Some(field_id))
        };
        let (short, long) = default_partition_names(&self.schema.full_name(source_id).unwrap_or_default(), transform);
        let choices = match name.or(earlier.map(|old| old.name.as_str())) {
            Some(name) => vec![name.to_owned()],
            // Spark's CREATE gives the short name, and its ALTER the long one.
            None => {
                self.is_fresh.then_some(short).into_iter().chain([long.clone(), format!("{long}_{field_id}")]).collect()
            }
        };
        let name = choices.iter().find(|name| is_free(name)).cloned();
        let name =
            name.ok_or_else(|| Error::invalid(format!("another partition field is or was named {}", choices[0])))?;
        // Format version 1 dropped a field by making it void.
        self.partitioning.retain(|void| void.field_id != Some(field_id));
        self.last_partition_id = self.last_partition_id.max(field_id);
        let (source_id, field_id) = (Some(source_id), Some(field_id));
        self.partitioning.push(FieldJson {
            name,
            transform: transform.to_string(),
            source_id,
            field_id,
            extra: Extra::new(),
        });
        Ok(())
    }
}

fn is_term(field: &FieldJson, source_id: i32, transform: &Transform) -> bool {
    field.source_id == Some(source_id) && Transform::from(field.transform.as_str()) == *transform
}
