//! The calls with which a BI tool fills its tree, and learns what the server can do.

use std::sync::Arc;

use arrow_flight::error::FlightError;
use arrow_flight::sql::metadata::{SqlInfoDataBuilder, XdbcTypeInfo, XdbcTypeInfoDataBuilder};
use arrow_flight::sql::{CommandGetCatalogs, CommandGetDbSchemas, CommandGetSqlInfo, CommandGetTableTypes};
use arrow_flight::sql::{CommandGetTables, CommandGetXdbcTypeInfo, Nullable, Searchable, SqlInfo};
use arrow_flight::sql::{SqlSupportedTransaction, XdbcDataType};
use datafusion::arrow::array::{RecordBatch, Scalar, StringArray};
use datafusion::arrow::compute::like;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::sql::sqlparser::ast::Ident;

use crate::bind::names::quoted;
use crate::error::{Error, Result};
use crate::serve::arrays::plain_schema;
use crate::session::built::Draft;
use crate::session::listing::Kind;
use crate::syntax::dialect::Language;
use crate::syntax::statement::Statement as Tree;
use crate::syntax::trees::select_all;

fn built(batch: Result<RecordBatch, FlightError>) -> Result<RecordBatch> {
    batch.map_err(Error::invalid)
}

fn exactly(path: &[String]) -> Vec<Ident> {
    path.iter().map(|part| quoted(part)).collect()
}

fn is_like(name: &str, pattern: Option<&String>) -> Result<bool> {
    let Some(pattern) = pattern else { return Ok(true) };
    Ok(like(&StringArray::from(vec![name]), &Scalar::new(StringArray::from(vec![&**pattern])))?.value(0))
}

pub(super) fn catalogs(draft: &Draft, query: CommandGetCatalogs) -> Result<RecordBatch> {
    let mut rows = query.into_builder();
    draft.catalog_names().into_iter().for_each(|name| rows.append(name));
    built(rows.build())
}

/// Their full names. In a list of all catalogs, one that cannot be reached does not hide the others.
async fn namespaces(draft: &Draft, catalog: Option<&String>, pattern: Option<&String>) -> Result<Vec<Vec<String>>> {
    let mut found = Vec::new();
    for name in draft.catalog_names().into_iter().filter(|name| catalog.is_none_or(|wanted| wanted == name)) {
        match draft.namespaces(&[quoted(&name)]).await {
            Ok(paths) => found.extend(paths),
            Err(error) if catalog.is_none() => tracing::warn!("cannot list the catalog {name}: {error}"),
            Err(error) => return Err(error),
        }
    }
    let kept = found.into_iter().map(|path| Ok(is_like(&path[1..].join("."), pattern)?.then_some(path)));
    kept.filter_map(Result::transpose).collect()
}

pub(super) async fn schemas(draft: &Draft, query: CommandGetDbSchemas) -> Result<RecordBatch> {
    let paths = namespaces(draft, query.catalog.as_ref(), query.db_schema_filter_pattern.as_ref()).await?;
    let mut rows = query.into_builder();
    paths.iter().for_each(|path| rows.append(&path[0], path[1..].join(".")));
    built(rows.build())
}

fn type_name(kind: Kind) -> &'static str {
    if kind == Kind::Table { "TABLE" } else { "VIEW" }
}

pub(super) async fn tables(draft: &Draft, query: CommandGetTables) -> Result<RecordBatch> {
    let mut rows = query.clone().into_builder();
    for path in namespaces(draft, query.catalog.as_ref(), query.db_schema_filter_pattern.as_ref()).await? {
        for entry in draft.entries(&exactly(&path)).await? {
            let mut schema = Arc::new(Schema::empty());
            if query.include_schema && is_like(&entry.name, query.table_name_filter_pattern.as_ref())? {
                let name = [exactly(&path), vec![quoted(&entry.name)]].concat();
                // One table that cannot be read must not hide the rest.
                match draft.clone().prepare(Tree::query(select_all(name.into()))).await {
                    Ok(statement) => schema = plain_schema(statement.schema()),
                    Err(error) => tracing::warn!("cannot describe {}: {error}", entry.name),
                }
            }
            rows.append(&path[0], path[1..].join("."), &entry.name, type_name(entry.kind), &schema)
                .map_err(Error::invalid)?;
        }
    }
    built(rows.build())
}

pub(super) fn table_types(query: CommandGetTableTypes) -> Result<RecordBatch> {
    let mut rows = query.into_builder();
    [Kind::Table, Kind::View].into_iter().for_each(|kind| rows.append(type_name(kind)));
    built(rows.build())
}

pub(super) fn sql_info(draft: &Draft, query: CommandGetSqlInfo) -> Result<RecordBatch> {
    let is_spark = Language::of(draft.state().config_options()).is_spark();
    let mut all = SqlInfoDataBuilder::new();
    for (name, text) in [
        (SqlInfo::FlightSqlServerName, "Nunatak"),
        (SqlInfo::FlightSqlServerVersion, env!("CARGO_PKG_VERSION")),
        (SqlInfo::FlightSqlServerArrowVersion, datafusion::arrow::ARROW_VERSION),
        (SqlInfo::SqlIdentifierQuoteChar, if is_spark { "`" } else { "\"" }),
        (SqlInfo::SqlSearchStringEscape, "\\"),
        (SqlInfo::SqlExtraNameCharacters, ""),
        (SqlInfo::SqlSchemaTerm, "schema"),
        (SqlInfo::SqlProcedureTerm, "procedure"),
        (SqlInfo::SqlCatalogTerm, "catalog"),
    ] {
        all.append(name, text);
    }
    for name in [SqlInfo::FlightSqlServerReadOnly, SqlInfo::FlightSqlServerSubstrait, SqlInfo::SqlDdlCatalog] {
        all.append(name, false);
    }
    for name in [
        SqlInfo::FlightSqlServerSql,
        SqlInfo::FlightSqlServerCancel,
        SqlInfo::FlightSqlServerBulkIngestion,
        SqlInfo::FlightSqlServerIngestTransactionsSupported,
        SqlInfo::SqlDdlSchema,
        SqlInfo::SqlDdlTable,
        SqlInfo::SqlAllTablesAreSelectable,
        SqlInfo::SqlCatalogAtStart,
        SqlInfo::SqlSupportsColumnAliasing,
        SqlInfo::SqlNullPlusNullIsNull,
        SqlInfo::SqlSupportsTableCorrelationNames,
        SqlInfo::SqlSupportsExpressionsInOrderBy,
        SqlInfo::SqlSupportsOrderByUnrelated,
        SqlInfo::SqlCorrelatedSubqueriesSupported,
        SqlInfo::SqlTransactionsSupported,
    ] {
        all.append(name, true);
    }
    all.append(SqlInfo::FlightSqlServerTransaction, SqlSupportedTransaction::Transaction as i32);
    built(all.build().and_then(|all| query.into_builder(&all).build()))
}

pub(super) fn type_info(query: CommandGetXdbcTypeInfo) -> Result<RecordBatch> {
    use XdbcDataType::*;
    let mut all = XdbcTypeInfoDataBuilder::new();
    for (name, data_type) in [
        ("BOOLEAN", XdbcBit),
        ("INT", XdbcInteger),
        ("BIGINT", XdbcBigint),
        ("FLOAT", XdbcReal),
        ("DOUBLE", XdbcDouble),
        ("DECIMAL", XdbcDecimal),
        ("STRING", XdbcVarchar),
        ("BINARY", XdbcVarbinary),
        ("DATE", XdbcDate),
        ("TIMESTAMP", XdbcTimestamp),
    ] {
        let (nullable, searchable) = (Nullable::NullabilityNullable, Searchable::Full);
        let (type_name, case_sensitive) = (name.to_owned(), data_type == XdbcVarchar);
        all.append(XdbcTypeInfo {
            type_name,
            data_type,
            sql_data_type: data_type,
            nullable,
            searchable,
            case_sensitive,
            ..XdbcTypeInfo::default()
        });
    }
    built(all.build().and_then(|all| query.into_builder(&all).build()))
}

/// A result without rows, since tables have no keys. Those of `names` that end in `?` may be NULL.
fn no_keys(names: &str) -> RecordBatch {
    let field = |name: &str| {
        let ty = match name {
            "key_sequence" => DataType::Int32,
            "update_rule" | "delete_rule" => DataType::UInt8,
            _ => DataType::Utf8,
        };
        Field::new(name.trim_end_matches('?'), ty, name.ends_with('?'))
    };
    RecordBatch::new_empty(Arc::new(Schema::new(names.split_whitespace().map(field).collect::<Vec<_>>())))
}

pub(super) fn primary_keys() -> RecordBatch {
    no_keys("catalog_name? db_schema_name? table_name column_name key_name? key_sequence")
}

pub(super) fn foreign_keys() -> RecordBatch {
    no_keys(
        "pk_catalog_name? pk_db_schema_name? pk_table_name pk_column_name fk_catalog_name? fk_db_schema_name? \
         fk_table_name fk_column_name key_sequence fk_key_name? pk_key_name? update_rule delete_rule",
    )
}
