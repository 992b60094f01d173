//! Writes a table's or a view's definition as SQL.

use std::collections::BTreeMap;

use crate::bind::catalogs::Place;
use crate::bind::columns::{dotted, identifier, literal, string};
use crate::bind::views::FoundView;
use crate::command::definition::{IDENTIFIER_FIELDS, SORT_ORDER};
use crate::error::{Context, Error, Result};
use crate::syntax::parser::check_is_one_expression;
use crate::table::schema::path_to;
use crate::table::{Field, Primitive, SortField, Table, Transform, Type, default_partition_names};

fn type_sql(ty: &Type) -> String {
    let inner = |field: &Field| format!("{}{}", type_sql(&field.ty), if field.required { " NOT NULL" } else { "" });
    match ty {
        Type::Struct(fields) => {
            let fields = fields
                .iter()
                .map(|field| format!("{}: {}{}", identifier(&field.name), inner(field), comment(&field.doc)));
            format!("STRUCT<{}>", fields.collect::<Vec<_>>().join(", "))
        }
        Type::List(element) => format!("ARRAY<{}>", inner(element)),
        Type::Map(entry) => format!("MAP<{}, {}>", type_sql(&entry[0].ty), inner(&entry[1])),
        // `TIMESTAMP` alone means another type in Spark.
        Type::Primitive(Primitive::Timestamp { nanos, zoned }) => {
            format!("TIMESTAMP_{}{}", if *zoned { "LTZ" } else { "NTZ" }, if *nanos { "(9)" } else { "" })
        }
        Type::Primitive(Primitive::Geo(geo)) => match geo.to_string().trim_end_matches(')').split_once('(') {
            Some((kind, arguments)) => {
                format!("{}({})", kind.to_uppercase(), arguments.split(", ").map(string).collect::<Vec<_>>().join(", "))
            }
            None => geo.to_string().to_uppercase(),
        },
        Type::Primitive(other) => other.to_string().to_uppercase(),
    }
}

fn comment(text: &Option<String>) -> String {
    text.as_ref().map(|text| format!(" COMMENT {}", string(text))).unwrap_or_default()
}

fn column_name(table: &dyn Table, id: i32) -> Option<String> {
    Some(dotted(path_to(&table.schema().fields, id)?.iter().map(|field| &field.name)))
}

/// Adds the parts of a table's definition that CREATE takes as properties.
fn with_layout(mut properties: BTreeMap<String, String>, table: &dyn Table) -> Result<BTreeMap<String, String>> {
    let definition = table.definition()?;
    let term = |field: &SortField| {
        let (direction, nulls) =
            (if field.descending { "DESC" } else { "ASC" }, if field.nulls_first { "FIRST" } else { "LAST" });
        Some(format!("{} {direction} NULLS {nulls}", field.transform.of(&column_name(table, field.source_id)?)))
    };
    let order: Vec<_> = definition.sort_fields.iter().filter_map(term).collect();
    properties.extend((!order.is_empty()).then(|| (SORT_ORDER.to_owned(), order.join(", "))));
    let keys: Vec<_> = definition.identifier_ids.into_iter().filter_map(|id| column_name(table, id)).collect();
    properties.extend((!keys.is_empty()).then(|| (IDENTIFIER_FIELDS.to_owned(), format!("[{}]", keys.join(",")))));
    Ok(properties)
}

/// As Spark shows them.
pub(super) fn shown_properties(table: &dyn Table) -> Result<BTreeMap<String, String>> {
    with_layout(table.shown_properties(), table)
}

fn last_clauses(mut properties: BTreeMap<String, String>) -> Vec<String> {
    let mut clauses = Vec::from_iter(properties.remove("comment").map(|text| format!("COMMENT {}", string(&text))));
    let pairs: Vec<_> =
        properties.iter().map(|(key, value)| format!("  {} = {}", string(key), string(value))).collect();
    clauses.extend((!pairs.is_empty()).then(|| format!("TBLPROPERTIES (\n{})", pairs.join(",\n"))));
    clauses
}

pub(super) fn create_table(place: &Place, name: &String, table: &dyn Table) -> Result<String> {
    let column = |field: &Field| {
        let default =
            field.write_default.as_ref().and_then(literal).map(|value| format!(" DEFAULT {value}")).unwrap_or_default();
        let required = if field.required { " NOT NULL" } else { "" };
        format!("  {} {}{required}{default}{}", identifier(&field.name), type_sql(&field.ty), comment(&field.doc))
    };
    // The names of types and transforms that we don't know are text that any writer of the table can set.
    table.schema().fields.iter().try_for_each(Field::check_supported)?;
    if let Some(field) =
        table.details().spec.fields.iter().find(|field| matches!(field.transform, Transform::Unknown(_)))
    {
        return Err(Error::unsupported(format!("the transform of partition field {} is not supported", field.name)));
    }
    let columns: Vec<_> = table.schema().fields.iter().map(column).collect();
    let (name, details) = (dotted(place.path().iter().chain([name])), table.details());
    let mut clauses =
        vec![format!("CREATE TABLE {name} (\n{})", columns.join(",\n")), format!("USING {}", table.format().name())];
    let terms = details.spec.fields.iter().filter_map(|field| {
        let term = field.transform.of(&column_name(table, field.source_id)?);
        let is_usual =
            field.name == default_partition_names(&table.schema().path_name(field.source_id), &field.transform).0;
        Some(if is_usual { term } else { format!("{term} AS {}", identifier(&field.name)) })
    });
    clauses.extend(terms.reduce(|all, term| format!("{all}, {term}")).map(|terms| format!("PARTITIONED BY ({terms})")));
    let location = &details.location;
    clauses.extend((!place.catalog().is_own_location(location)).then(|| format!("LOCATION {}", string(location))));
    clauses.extend(last_clauses(with_layout(table.stated_properties(), table)?));
    let mut statements = vec![clauses.join("\n")];
    for constraint in table.definition()?.constraints {
        check_is_one_expression(&constraint.sql).context(|| format!("the constraint {}", constraint.name))?;
        statements.push(format!(
            "ALTER TABLE {name} ADD CONSTRAINT {} CHECK ({})",
            identifier(&constraint.name),
            constraint.sql
        ));
    }
    Ok(statements.join(";\n"))
}

pub(super) fn create_view(view: &FoundView) -> Result<String> {
    let columns: Vec<_> = view
        .columns()?
        .fields
        .iter()
        .map(|field| format!("  {}{}", identifier(&field.name), comment(&field.doc)))
        .collect();
    let head = format!("CREATE VIEW {} (\n{})", dotted(&view.path()), columns.join(",\n"));
    let properties = view.properties().map(|(key, value)| (key.clone(), value.clone())).collect();
    Ok([vec![head], last_clauses(properties), vec![format!("AS {}", view.query()?.1)]].concat().join("\n"))
}
