//! Finds a table's columns by name, and describes them and other names as SQL writes them.

use datafusion::arrow::datatypes::{FieldRef, Schema as ArrowSchema};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::Ident;
use datafusion::sql::sqlparser::keywords::{RESERVED_FOR_COLUMN_ALIAS, RESERVED_FOR_TABLE_ALIAS};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::names::pick;
use crate::error::{Error, ErrorClass, Result};
use crate::syntax::dialect::Dialect;
use crate::syntax::statement::display_name;
use crate::table::schema::descendants;
use crate::table::{Details, Field, Schema, Table, Type};

/// A list's field is `element`, and a map's are `key` and `value`. `element` may be left out.
pub(crate) fn find_field<'s>(schema: &'s Schema, name: &[Ident], action: &str) -> Result<&'s Field> {
    let mut found: Option<&Field> = None;
    for part in name {
        let mut fields = found.map_or(&schema.fields[..], |parent| parent.ty.children());
        if let Some(Type::List(element)) = found.map(|parent| &parent.ty)
            && pick(part, fields, |field| &field.name)?.is_none()
        {
            fields = element.ty.children();
        }
        found = Some(pick(part, fields, |field| &field.name)?.ok_or_else(|| {
            let error = Error::of(
                ErrorClass::ColumnNotFound,
                format!("cannot {action} {}: there is no such column", display_name(name)),
            );
            error.at(part.span).suggesting(&part.value, fields.iter().map(|field| &field.name))
        })?);
    }
    found.ok_or_else(|| Error::invalid("a column needs a name"))
}

/// Backticks quote a name both here and in Spark.
pub(crate) fn identifier(name: &str) -> String {
    let is_reserved = matches!(Token::make_keyword(name), Token::Word(word)
        if RESERVED_FOR_COLUMN_ALIAS.contains(&word.keyword) || RESERVED_FOR_TABLE_ALIAS.contains(&word.keyword));
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
        && !is_reserved
        && !["constraint", "foreign", "primary"].contains(&name.to_ascii_lowercase().as_str());
    if is_plain { name.to_owned() } else { format!("`{}`", name.replace('`', "``")) }
}

pub(crate) fn dotted<'a>(parts: impl IntoIterator<Item = &'a String>) -> String {
    parts.into_iter().map(|part| identifier(part)).collect::<Vec<_>>().join(".")
}

/// Text converts to any type, exactly, when it is stored.
pub(crate) fn literal(value: &ScalarValue) -> Option<String> {
    let (ty, text) = (value.data_type(), array_value_to_string(&value.to_array().ok()?, 0).ok()?);
    Some(match value {
        ScalarValue::Binary(_) | ScalarValue::FixedSizeBinary(..) => format!("X'{text}'"),
        ScalarValue::Boolean(_) => text,
        _ if ty.is_integer() || ty.is_decimal() => text,
        _ => Dialect::DataFusion.string(&text),
    })
}

/// One row of DESCRIBE.
#[derive(Default)]
pub(crate) struct ColumnDescription {
    pub name: String,
    pub data_type: String,
    /// `None` in a row that is not a column's.
    pub is_nullable: Option<bool>,
    pub comment: Option<String>,
    pub default: Option<String>,
    pub partitioning: Option<String>,
}

pub(crate) fn describe_field(field: &Field) -> ColumnDescription {
    ColumnDescription {
        name: field.name.clone(),
        data_type: field.ty.to_string(),
        is_nullable: Some(!field.required),
        comment: field.doc.clone(),
        default: field.write_default.as_ref().and_then(literal).or_else(|| field.default_sql.clone()),
        partitioning: None,
    }
}

pub(crate) fn describe_table(table: &dyn Table) -> Vec<ColumnDescription> {
    let Details { spec, clustering, .. } = table.details();
    let describe = |field: &Field| {
        let inside: Vec<_> = descendants(std::slice::from_ref(field)).map(|field| field.id).collect();
        let terms = spec.fields.iter().filter(|term| inside.contains(&term.source_id));
        let terms = terms.filter_map(|term| Some(term.transform.of(&table.schema().full_name(term.source_id)?)));
        let keys = clustering.iter().filter(|id| inside.contains(id));
        let terms = terms.chain(keys.map(|id| format!("cluster by {}", table.schema().path_name(*id))));
        ColumnDescription { partitioning: terms.reduce(|all, term| format!("{all}, {term}")), ..describe_field(field) }
    };
    table.schema().fields.iter().map(describe).collect()
}

/// Types are shown as the column types that would hold them.
pub(crate) fn describe_schema(schema: &ArrowSchema) -> Vec<ColumnDescription> {
    let describe = |field: &FieldRef| ColumnDescription {
        name: field.name().clone(),
        data_type: Type::describe(field.data_type()),
        is_nullable: Some(field.is_nullable()),
        ..Default::default()
    };
    schema.fields().iter().map(describe).collect()
}
