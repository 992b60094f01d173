//! Writes a table's or a view's definition as SQL.

use std::collections::BTreeMap;

use datafusion::common::ScalarValue;

use crate::bind::catalogs::Place;
use crate::bind::columns::{dotted, identifier, literal};
use crate::bind::views::FoundView;
use crate::command::definition::{IDENTIFIER_FIELDS, SORT_ORDER};
use crate::error::{Context, Error, Result};
use crate::syntax::dialect::Dialect;
use crate::syntax::parser::{check_is_one_expression, tokens};
use crate::table::schema::path_to;
use crate::table::{
    Field, Generated, Identity, Primitive, SortField, StoredNames, Table, Transform, Type, default_partition_names,
};

fn type_sql(field: &Field, stored: &StoredNames, dialect: Dialect) -> String {
    let inner = |field: &Field| {
        format!("{}{}", type_sql(field, stored, dialect), if field.required { " NOT NULL" } else { "" })
    };
    match &field.ty {
        _ if let Some(length) = field.padding => format!("CHAR({length})"),
        _ if let Some(length) = stored.max_lengths.get(&field.id) => format!("VARCHAR({length})"),
        _ if let Some(bits) = stored.narrow_ints.get(&field.id) => {
            if *bits == 8 { "TINYINT" } else { "SMALLINT" }.to_owned()
        }
        Type::Struct(fields) => {
            let fields = fields
                .iter()
                .map(|field| format!("{}: {}{}", identifier(&field.name), inner(field), comment(&field.doc, dialect)));
            format!("STRUCT<{}>", fields.collect::<Vec<_>>().join(", "))
        }
        Type::List(element) => format!("ARRAY<{}>", inner(element)),
        Type::Map(entry) => format!("MAP<{}, {}>", type_sql(&entry[0], stored, dialect), inner(&entry[1])),
        // `TIMESTAMP` alone means another type in Spark.
        Type::Primitive(Primitive::Timestamp { nanos, zoned }) => {
            format!("TIMESTAMP_{}{}", if *zoned { "LTZ" } else { "NTZ" }, if *nanos { "(9)" } else { "" })
        }
        Type::Primitive(Primitive::Geo(geo)) => match geo.to_string().trim_end_matches(')').split_once('(') {
            Some((kind, arguments)) => {
                format!(
                    "{}({})",
                    kind.to_uppercase(),
                    arguments.split(", ").map(|text| dialect.string(text)).collect::<Vec<_>>().join(", ")
                )
            }
            None => geo.to_string().to_uppercase(),
        },
        Type::Primitive(other) => other.to_string().to_uppercase(),
    }
}

fn comment(text: &Option<String>, dialect: Dialect) -> String {
    text.as_ref().map(|text| format!(" COMMENT {}", dialect.string(text))).unwrap_or_default()
}

fn column_name(table: &dyn Table, id: i32) -> Option<String> {
    Some(dotted(path_to(&table.schema().fields, id)?.iter().map(|field| &field.name)))
}

/// Adds the parts of a table's definition that CREATE takes as properties.
pub(in crate::command) fn with_layout(
    mut properties: BTreeMap<String, String>,
    table: &dyn Table,
) -> Result<BTreeMap<String, String>> {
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

fn last_clauses(mut properties: BTreeMap<String, String>, dialect: Dialect) -> Vec<String> {
    let mut clauses =
        Vec::from_iter(properties.remove("comment").map(|text| format!("COMMENT {}", dialect.string(&text))));
    let pairs: Vec<_> = properties
        .iter()
        .map(|(key, value)| format!("  {} = {}", dialect.string(key), dialect.string(value)))
        .collect();
    clauses.extend((!pairs.is_empty()).then(|| format!("TBLPROPERTIES (\n{})", pairs.join(",\n"))));
    clauses
}

/// The clause that says where a column's value comes from if a row gives none, with a space before it.
fn source_of_value(field: &Field, dialect: Dialect) -> Result<String> {
    // Any writer of the table can set this text.
    let checked = |sql| check_is_one_expression(sql).context(|| format!("column {}", field.name)).map(|()| sql);
    let value =
        |own: &ScalarValue| own.try_as_str().flatten().map(|text| dialect.string(text)).or_else(|| literal(own));
    Ok(match (&field.generated, &field.default_sql) {
        (Some(Generated::Expression(sql)), _) => format!(" GENERATED ALWAYS AS ({})", checked(sql)?),
        (Some(Generated::Identity(Identity { start, step, allows_explicit_insert })), _) => {
            let when = if *allows_explicit_insert { "BY DEFAULT" } else { "ALWAYS" };
            format!(" GENERATED {when} AS IDENTITY (START WITH {start} INCREMENT BY {step})")
        }
        (None, Some(sql)) if tokens(sql).len() == 1 && !sql.contains("--") => format!(" DEFAULT {}", checked(sql)?),
        (None, Some(sql)) => format!(" DEFAULT ({})", checked(sql)?),
        (None, None) => {
            field.write_default.as_ref().and_then(value).map(|value| format!(" DEFAULT {value}")).unwrap_or_default()
        }
    })
}

pub(super) fn create_table(place: &Place, name: &String, table: &dyn Table, dialect: Dialect) -> Result<String> {
    let stored = table.details().stored_names;
    let column = |field: &Field| {
        Ok(format!(
            "  {} {}{}{}{}",
            identifier(&field.name),
            type_sql(field, &stored, dialect),
            if field.required { " NOT NULL" } else { "" },
            source_of_value(field, dialect)?,
            comment(&field.doc, dialect)
        ))
    };
    // The names of types and transforms that we don't know are text that any writer of the table can set.
    table.schema().fields.iter().try_for_each(Field::check_supported)?;
    if let Some(field) =
        table.details().spec.fields.iter().find(|field| matches!(field.transform, Transform::Unknown(_)))
    {
        return Err(Error::unsupported(format!("the transform of partition field {} is not supported", field.name)));
    }
    let columns: Vec<_> = table.schema().fields.iter().map(column).collect::<Result<_>>()?;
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
    let keys = details.clustering.iter().filter_map(|id| column_name(table, *id));
    clauses.extend(keys.reduce(|all, key| format!("{all}, {key}")).map(|keys| format!("CLUSTER BY ({keys})")));
    let location = &details.location;
    clauses
        .extend((!place.catalog().is_own_location(location)).then(|| format!("LOCATION {}", dialect.string(location))));
    clauses.extend(last_clauses(with_layout(table.stated_properties(), table)?, dialect));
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

pub(super) fn create_view(view: &FoundView, dialect: Dialect) -> Result<String> {
    let columns: Vec<_> = view
        .columns()?
        .fields
        .iter()
        .map(|field| format!("  {}{}", identifier(&field.name), comment(&field.doc, dialect)))
        .collect();
    let head = format!("CREATE VIEW {} (\n{})", dotted(&view.path()), columns.join(",\n"));
    let properties = view.properties().map(|(key, value)| (key.clone(), value.clone())).collect();
    Ok([vec![head], last_clauses(properties, dialect), vec![format!("AS {}", view.query()?.1)]].concat().join("\n"))
}
