//! Changes to columns. None needs a file to be rewritten.

use datafusion::common::ScalarValue;

use super::Definition;
use crate::error::{Error, ErrorClass, Result};
use crate::table::schema::{descendants, path_to};
use crate::table::{Field, Type, UTC};

#[derive(Debug, Clone, Copy)]
pub(crate) enum Position {
    First,
    After(i32),
    Last,
}

impl Definition {
    fn refusal(&self, action: &str, id: i32, cause: impl std::fmt::Display) -> Error {
        Error::invalid(format!("cannot {action} column {}: {cause}", self.schema.path_name(id)))
    }

    fn field_mut(&mut self, id: i32) -> Result<&mut Field> {
        fn find(fields: &mut [Field], id: i32) -> Option<&mut Field> {
            fields
                .iter_mut()
                .find_map(|field| if field.id == id { Some(field) } else { find(field.ty.children_mut(), id) })
        }
        find(&mut self.schema.fields, id).ok_or_else(|| Error::internal(format!("there is no column with the id {id}")))
    }

    /// The fields that lead to this one, which ends them. Fails at a map's key, whose values must stay distinct.
    fn changeable(&self, action: &str, id: i32) -> Result<Vec<&Field>> {
        let path = path_to(&self.schema.fields, id).unwrap_or_default();
        match path.windows(2).any(|pair| matches!(&pair[0].ty, Type::Map(entry) if entry[0].id == pair[1].id)) {
            true => Err(self.refusal(action, id, "the keys of a map cannot change")),
            false => Ok(path),
        }
    }

    /// The struct or the table that holds a field, and its index there.
    fn siblings(&mut self, action: &str, id: i32) -> Result<(&mut Vec<Field>, usize)> {
        let parent = self.changeable(action, id)?.iter().rev().nth(1).map(|parent| parent.id);
        let error = self.refusal(action, id, "it is part of a list or a map");
        let fields = self.fields_of(parent)?.ok_or(error)?;
        let index = fields.iter().position(|field| field.id == id).unwrap_or_default();
        Ok((fields, index))
    }

    fn fields_of(&mut self, parent: Option<i32>) -> Result<Option<&mut Vec<Field>>> {
        let Some(parent) = parent else { return Ok(Some(&mut self.schema.fields)) };
        Ok(if let Type::Struct(fields) = &mut self.field_mut(parent)?.ty { Some(fields) } else { None })
    }

    /// `parent` is a struct, or `None` for the table.
    pub fn add_column(&mut self, parent: Option<i32>, mut field: Field, position: Position) -> Result<()> {
        let name = field.name.clone();
        if field.required && field.initial_default.is_none() {
            return Err(Error::invalid(format!(
                "cannot add column {name} as NOT NULL without a DEFAULT: the rows that exist would have no value"
            )));
        }
        parent.map(|parent| self.changeable("add to", parent)).transpose()?;
        assign_ids(std::slice::from_mut(&mut field), &[], &mut self.last_column_id);
        let error = self.refusal("add to", parent.unwrap_or_default(), "it is not a struct");
        let fields = self.fields_of(parent)?.ok_or(error)?;
        check_free(fields, &name, field.id)?;
        place(fields, field, position)
    }

    pub fn drop_column(&mut self, id: i32) -> Result<()> {
        let inside: Vec<_> = descendants(std::slice::from_ref(self.field_mut(id)?)).map(|field| field.id).collect();
        let is_inside = |id: i32| inside.contains(&id);
        if let Some(field) = self.partitioning.iter().find(|field| is_inside(field.source_id)) {
            let name =
                field.name.clone().unwrap_or_else(|| field.transform.of(&self.schema.path_name(field.source_id)));
            let cause = format!("partition field {name} uses it; DROP PARTITION FIELD first");
            return Err(self.refusal("drop", id, cause));
        }
        if self.sort_fields.iter().any(|field| is_inside(field.source_id)) {
            return Err(self.refusal(
                "drop",
                id,
                "the sort order uses it; change that with WRITE ORDERED BY or WRITE UNORDERED",
            ));
        }
        if self.clustering.iter().copied().any(is_inside) {
            return Err(self.refusal("drop", id, "the table is clustered by it; change that with CLUSTER BY"));
        }
        if self.identifier_ids.iter().copied().any(is_inside) {
            return Err(self.refusal("drop", id, "it identifies rows; DROP IDENTIFIER FIELDS first"));
        }
        let (fields, index) = self.siblings("drop", id)?;
        fields.remove(index);
        Ok(())
    }

    pub fn rename_column(&mut self, id: i32, name: &str) -> Result<()> {
        let (fields, index) = self.siblings("rename", id)?;
        check_free(fields, name, id).map(|()| name.clone_into(&mut fields[index].name))
    }

    pub fn move_column(&mut self, id: i32, position: Position) -> Result<()> {
        let (fields, index) = self.siblings("move", id)?;
        let field = fields.remove(index);
        place(fields, field, position)
    }

    pub fn set_type(&mut self, id: i32, ty: &Type) -> Result<()> {
        self.changeable("change", id)?;
        let old = self.field_mut(id)?.ty.clone();
        let cause = match (old.as_primitive(), ty.as_primitive()) {
            (Some(old), Some(new)) if old.widens_to(new) => {
                let field = self.field_mut(id)?;
                for default in [&mut field.initial_default, &mut field.write_default].into_iter().flatten() {
                    *default = default.cast_to(&new.to_arrow(UTC))?;
                }
                field.ty = ty.clone();
                return Ok(());
            }
            (None, None) => "change the fields inside it one by one".to_owned(),
            _ => format!(
                "{old} does not widen to {ty}; int widens to bigint, float to double, and a decimal to more digits at the same scale"
            ),
        };
        Err(self.refusal("change the type of", id, cause))
    }

    /// Before a column becomes required, the caller must see that no row has a null there.
    pub fn set_required(&mut self, id: i32, is_required: bool) -> Result<()> {
        self.changeable("change", id)?;
        self.field_mut(id).map(|field| field.required = is_required)
    }

    pub fn set_doc(&mut self, id: i32, doc: Option<String>) -> Result<()> {
        self.field_mut(id).map(|field| field.doc = doc)
    }

    /// Rows that exist keep the default that the column was added with.
    pub fn set_default(&mut self, id: i32, value: Option<ScalarValue>, sql: Option<String>) -> Result<()> {
        let (fields, index) = self.siblings("give a default to", id)?;
        (fields[index].write_default, fields[index].default_sql) = (value, sql);
        Ok(())
    }

    pub fn set_identifier_ids(&mut self, mut ids: Vec<i32>) {
        ids.sort_unstable();
        ids.dedup();
        self.identifier_ids = ids;
    }

    /// Adds what `given` has and the column lacks, at any depth. With `widens` it widens types too.
    pub fn absorb(&mut self, id: i32, given: &Type, widens: bool) -> Result<()> {
        match (self.field_mut(id)?.ty.clone(), given) {
            (Type::Primitive(own), Type::Primitive(new)) if widens && own.widens_to(new) => self.set_type(id, given),
            (Type::List(own), Type::List(element)) => self.absorb(own.id, &element.ty, widens),
            (Type::Map(own), Type::Map(entry)) => self.absorb(own[1].id, &entry[1].ty, widens),
            (Type::Struct(own), Type::Struct(fields)) => {
                let counterpart =
                    |field: &Field| own.iter().find(|own| own.name.to_lowercase() == field.name.to_lowercase());
                // A struct that shares no name is assigned by position.
                let is_by_name = fields.iter().any(|field| counterpart(field).is_some());
                fields.iter().filter(|_| is_by_name).try_for_each(|field| match counterpart(field) {
                    Some(own) => self.absorb(own.id, &field.ty, widens),
                    None => self.add_column(Some(id), field.clone(), Position::Last),
                })
            }
            _ => Ok(()),
        }
    }
}

fn check_free(siblings: &[Field], name: &str, id: i32) -> Result<()> {
    match siblings.iter().find(|other| other.id != id && other.name.to_lowercase() == name.to_lowercase()) {
        Some(other) => {
            Err(Error::of(ErrorClass::ColumnAlreadyExists, format!("column {} already exists", other.name)).about(name))
        }
        None => Ok(()),
    }
}

fn place(siblings: &mut Vec<Field>, field: Field, position: Position) -> Result<()> {
    let index = match position {
        Position::First => Some(0),
        Position::After(id) => siblings.iter().position(|other| other.id == id).map(|index| index + 1),
        Position::Last => Some(siblings.len()),
    };
    let misplaced =
        || Error::invalid(format!("column {} can only come after another column of its struct", field.name));
    index.ok_or_else(misplaced).map(|index| siblings.insert(index, field))
}

/// Siblings first and then their children, as Java numbers them. A field keeps the id of the one of its name in
/// `old` if it can read that one's values, which other branches and a rollback still need.
pub(super) fn assign_ids(fields: &mut [Field], old: &[Field], last_id: &mut i32) {
    let counterpart = |field: &Field| old.iter().find(|old| old.name == field.name && old.ty.widens_to(&field.ty));
    for field in fields.iter_mut() {
        field.id = counterpart(field).map_or_else(
            || {
                *last_id += 1;
                *last_id
            },
            |old| old.id,
        );
    }
    for field in fields {
        let old = counterpart(field).map_or(&[][..], |old| old.ty.children());
        assign_ids(field.ty.children_mut(), old, last_id);
    }
}
