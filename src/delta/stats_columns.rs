//! `delta.dataSkippingStatsColumns`, which lists columns by name. Spark can't write a table whose list has a name that
//! is no column, so the list must follow every change of the schema.

use crate::error::{Error, Result};
use crate::table::Schema;
use crate::table::schema::path_to;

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
