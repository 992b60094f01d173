//! Writes a table's or a view's definition as SQL.

use std::collections::BTreeMap;

use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::keywords::{RESERVED_FOR_COLUMN_ALIAS, RESERVED_FOR_TABLE_ALIAS};
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::catalog::AnyTable;
use crate::delta::CONSTRAINT_PREFIX;
use crate::error::{Context, Error, Result};
use crate::iceberg::{Draft, INHERITED_KEYS, IcebergTable, STORED_NAMES};
use crate::sql::catalogs::Place;
use crate::sql::definition::{IDENTIFIER_FIELDS, SORT_ORDER};
use crate::sql::parser::check_is_one_expression;
use crate::sql::views::FoundView;
use crate::table::schema::path_to;
use crate::table::{Field, MIRROR_LOCATION, Primitive, SortField, Table, Transform, Type};

/// Backticks quote a name both here and in Spark.
fn identifier(name: &str) -> String {
    let is_reserved = matches!(Token::make_keyword(name), Token::Word(word)
        if RESERVED_FOR_COLUMN_ALIAS.contains(&word.keyword) || RESERVED_FOR_TABLE_ALIAS.contains(&word.keyword));
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
        && !is_reserved
        && !["constraint", "foreign", "primary"].contains(&name.to_ascii_lowercase().as_str());
    if is_plain { name.to_owned() } else { format!("`{}`", name.replace('`', "``")) }
}

pub(in crate::sql) fn dotted<'a>(parts: impl IntoIterator<Item = &'a String>) -> String {
    parts.into_iter().map(|part| identifier(part)).collect::<Vec<_>>().join(".")
}

fn string(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// Text converts to any type, exactly, when it is stored.
pub(super) fn literal(value: &ScalarValue) -> Option<String> {
    let (ty, text) = (value.data_type(), array_value_to_string(&value.to_array().ok()?, 0).ok()?);
    Some(match value {
        ScalarValue::Binary(_) | ScalarValue::FixedSizeBinary(..) => format!("X'{text}'"),
        ScalarValue::Boolean(_) => text,
        _ if ty.is_integer() || ty.is_decimal() => text,
        _ => string(&text),
    })
}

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

/// The table's own, and the parts of its definition that CREATE takes as properties.
fn defining_properties(table: &IcebergTable) -> BTreeMap<String, String> {
    let mut properties = table.metadata().properties.clone();
    // Spark sets it by itself, and refuses it in a statement.
    properties.remove("owner");
    properties.insert("format-version".to_owned(), table.metadata().format_version.to_string());
    let term = |field: &SortField| {
        let (direction, nulls) =
            (if field.descending { "DESC" } else { "ASC" }, if field.nulls_first { "FIRST" } else { "LAST" });
        Some(format!("{} {direction} NULLS {nulls}", field.transform.of(&column_name(table, field.source_id)?)))
    };
    let order: Vec<_> = table.sort_fields().iter().filter_map(term).collect();
    properties.extend((!order.is_empty()).then(|| (SORT_ORDER.to_owned(), order.join(", "))));
    let keys: Vec<_> = table.identifier_ids().into_iter().filter_map(|id| column_name(table, id)).collect();
    properties.extend((!keys.is_empty()).then(|| (IDENTIFIER_FIELDS.to_owned(), format!("[{}]", keys.join(",")))));
    properties
}

/// As Spark shows them.
pub(super) fn shown_properties(table: &AnyTable) -> BTreeMap<String, String> {
    let AnyTable::Iceberg(table) = table else {
        let versions = ["delta.minReaderVersion", "delta.minWriterVersion"].into_iter().zip(table.details().versions);
        return table
            .properties()
            .0
            .clone()
            .into_iter()
            .chain(versions.map(|(key, version)| (key.to_owned(), version.to_string())))
            .collect();
    };
    let mut properties = defining_properties(table);
    let format = properties.get("write.format.default").map_or("parquet", String::as_str);
    let snapshot = table.metadata().current_snapshot_id.map_or_else(|| "none".to_owned(), |id| id.to_string());
    properties
        .extend([("format".to_owned(), format!("iceberg/{format}")), ("current-snapshot-id".to_owned(), snapshot)]);
    properties
}

fn last_clauses(mut properties: BTreeMap<String, String>) -> Vec<String> {
    let mut clauses = Vec::from_iter(properties.remove("comment").map(|text| format!("COMMENT {}", string(&text))));
    let pairs: Vec<_> =
        properties.iter().map(|(key, value)| format!("  {} = {}", string(key), string(value))).collect();
    clauses.extend((!pairs.is_empty()).then(|| format!("TBLPROPERTIES (\n{})", pairs.join(",\n"))));
    clauses
}

pub(super) fn create_table(place: &Place, name: &String, table: &AnyTable) -> Result<String> {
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
        vec![format!("CREATE TABLE {name} (\n{})", columns.join(",\n")), format!("USING {}", details.format)];
    let terms = details.spec.fields.iter().filter_map(|field| {
        let term = field.transform.of(&column_name(&**table, field.source_id)?);
        let is_usual =
            field.name == Draft::partition_name(&table.schema().path_name(field.source_id), &field.transform);
        Some(if is_usual { term } else { format!("{term} AS {}", identifier(&field.name)) })
    });
    clauses.extend(terms.reduce(|all, term| format!("{all}, {term}")).map(|terms| format!("PARTITIONED BY ({terms})")));
    let location = &details.location;
    clauses.extend((!place.catalog().is_own_location(location)).then(|| format!("LOCATION {}", string(location))));
    let table = match table {
        AnyTable::Iceberg(table) => table,
        AnyTable::Delta(table) => {
            let constraints =
                table.properties().0.iter().filter_map(|(key, sql)| Some((key.strip_prefix(CONSTRAINT_PREFIX)?, sql)));
            let constraints = constraints.map(|(own, sql)| {
                check_is_one_expression(sql).context(|| format!("the constraint {own}"))?;
                Ok(format!(";\nALTER TABLE {name} ADD CONSTRAINT {} CHECK ({sql})", identifier(own)))
            });
            return Ok([clauses, last_clauses(table.stated_properties())].concat().join("\n")
                + &constraints.collect::<Result<String>>()?);
        }
    };
    let mut properties = defining_properties(table);
    properties
        .retain(|key, _| ![MIRROR_LOCATION, STORED_NAMES].contains(&key.as_str()) && !key.starts_with(INHERITED_KEYS));
    // It is by field ids, which a new table assigns anew.
    properties.remove("schema.name-mapping.default");
    for command in ["delete", "update", "merge"] {
        properties.entry(format!("write.{command}.mode")).or_insert_with(|| "copy-on-write".to_owned());
    }
    Ok([clauses, last_clauses(properties)].concat().join("\n"))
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
