//! What Iceberg asks of a schema.

use super::Draft;
use crate::error::{Error, Result};
use crate::iceberg::spec::single_value;
use crate::table::Primitive;
use crate::table::schema::{descendants, struct_path};

impl Draft {
    /// Fails on a schema that other engines could not load.
    pub(super) fn check_columns(&self) -> Result<()> {
        if self.schema != self.old_schema {
            self.schema.check_names()?;
        }
        if self.schema.fields.iter().all(|field| field.ty == Primitive::Unknown.into()) {
            return Err(Error::unsupported("a table needs a column whose type is not UNKNOWN"));
        }
        let changed = descendants(&self.schema.fields)
            .filter(|field| self.is_fresh || self.old_schema.field(field.id) != Some(field));
        for field in changed {
            let (name, ty) = (self.schema.path_name(field.id), field.ty.as_primitive());
            let needs_v3 =
                |what: &str| Error::unsupported(format!("column {name} has {what}, which needs format version 3"));
            let old = self.old_schema.field(field.id).filter(|_| !self.is_fresh);
            let defaults = [
                (&field.initial_default, old.map(|old| &old.initial_default)),
                (&field.write_default, old.map(|old| &old.write_default)),
            ];
            for default in
                defaults.into_iter().filter(|(new, old)| Some(*new) != *old).filter_map(|(new, _)| new.as_ref())
            {
                if self.format_version < 3 {
                    return Err(needs_v3("a default"));
                }
                if ty.filter(|ty| ty.is_ordered()).and_then(|ty| single_value::to_json(default, ty)).is_none() {
                    return Err(Error::unsupported(format!(
                        "column {name} of type {} cannot have that default",
                        field.ty
                    )));
                }
            }
            let is_v3 = matches!(
                ty,
                Some(
                    Primitive::Timestamp { nanos: true, .. }
                        | Primitive::Unknown
                        | Primitive::Variant
                        | Primitive::Geo(_)
                )
            );
            if is_v3 && self.format_version < 3 {
                return Err(needs_v3(&format!("the type {}", field.ty)));
            }
            if field.required && ty == Some(&Primitive::Unknown) {
                return Err(Error::invalid(format!("column {name} is always NULL, so it cannot be NOT NULL")));
            }
        }
        for id in &self.identifier_ids {
            let path = struct_path(&self.schema.fields, *id).unwrap_or_default();
            let cause = match path.last().and_then(|(_, field)| field.ty.as_primitive()) {
                Some(ty) if ty.is_floating() || !ty.is_ordered() => format!("cannot be of type {ty}"),
                Some(_) if path.iter().all(|(_, field)| field.required) => continue,
                Some(_) => "must be NOT NULL, as must each struct that holds it".to_owned(),
                None => "must be a primitive outside lists and maps".to_owned(),
            };
            return Err(Error::invalid(format!("identifier field {} {cause}", self.schema.path_name(*id))));
        }
        Ok(())
    }
}
