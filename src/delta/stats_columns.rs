//! `delta.dataSkippingStatsColumns`, which lists columns by name. Spark can't write a table whose list has a name that
//! is no column, so the list must follow every change of the schema.

use crate::error::{Error, Result};
use crate::table::schema::{descendants, path_to, struct_path};
use crate::table::{Field, Schema, TableProperties, Type};

pub(super) const INDEXED_COLUMNS: &str = "delta.dataSkippingNumIndexedCols";

pub(super) const STATS_COLUMNS: &str = "delta.dataSkippingStatsColumns";

/// The names in a list such as ``a, b.`c,d` ``, each as its parts.
fn parse(list: &str) -> Vec<Vec<String>> {
    let (mut names, mut parts, mut part) = (Vec::new(), Vec::new(), String::new());
    let (mut is_quoted, mut characters) = (false, list.chars().chain([',']).peekable());
    while let Some(character) = characters.next() {
        match character {
            '`' if is_quoted && characters.next_if_eq(&'`').is_some() => part.push('`'),
            '`' => is_quoted = !is_quoted,
            '.' if !is_quoted => parts.push(std::mem::take(&mut part)),
            ',' if !is_quoted => {
                parts.push(std::mem::take(&mut part));
                names.push(std::mem::take(&mut parts));
            }
            _ if is_quoted || !character.is_whitespace() => part.push(character),
            _ => {}
        }
    }
    names.retain(|parts| parts != &[""]);
    names
}

fn find(schema: &Schema, parts: &[String]) -> Option<i32> {
    let (mut fields, mut id) = (&schema.fields[..], None);
    for part in parts {
        let field = fields.iter().find(|field| field.name.to_lowercase() == part.to_lowercase())?;
        (fields, id) = (field.ty.children(), Some(field.id));
    }
    id
}

/// Fails if the list has a name that is no column.
pub(super) fn check(list: &str, schema: &Schema) -> Result<()> {
    match parse(list).into_iter().find(|parts| find(schema, parts).is_none()) {
        Some(parts) => Err(Error::not_found(format!(
            "table property {STATS_COLUMNS} names {}, which is not a column",
            parts.join(".")
        ))),
        None => Ok(()),
    }
}

/// Fails unless Spark writes statistics for a column that the table is to be clustered by.
pub(super) fn check_covers(id: i32, schema: &Schema, properties: TableProperties) -> Result<()> {
    let is_covered = match properties.get(STATS_COLUMNS) {
        Some(list) => {
            let path = path_to(&schema.fields, id).unwrap_or_default();
            parse(list).iter().filter_map(|parts| find(schema, parts)).any(|own| path.iter().any(|step| step.id == own))
        }
        None => {
            let is_leaf = |field: &&Field| {
                !matches!(field.ty, Type::Struct(_)) && struct_path(&schema.fields, field.id).is_some()
            };
            let count = usize::try_from(properties.number::<i64>(INDEXED_COLUMNS)?.unwrap_or(32)).unwrap_or(usize::MAX);
            descendants(&schema.fields).filter(is_leaf).take(count).any(|field| field.id == id)
        }
    };
    is_covered.then_some(()).ok_or_else(|| {
        let name = schema.path_name(id);
        Error::invalid(format!(
            "a clustering column needs statistics, so the property {STATS_COLUMNS} must list {name}"
        ))
    })
}

/// The list with the names that its columns have in `new`, and without those that were dropped.
pub(super) fn follow(list: &str, old: &Schema, new: &Schema) -> String {
    let ids: Vec<_> = parse(list).iter().filter_map(|parts| find(old, parts)).collect();
    let name_in = |schema: &Schema, id: i32| {
        let parts =
            path_to(&schema.fields, id)?.into_iter().map(|field| format!("`{}`", field.name.replace('`', "``")));
        Some(parts.collect::<Vec<_>>().join("."))
    };
    if ids.iter().all(|id| name_in(old, *id) == name_in(new, *id)) {
        return list.to_owned();
    }
    ids.into_iter().filter_map(|id| name_in(new, id)).collect::<Vec<_>>().join(",")
}
