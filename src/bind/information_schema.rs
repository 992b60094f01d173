//! `information_schema`, read from the catalogs when a query names it.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::catalog::information_schema::InformationSchemaProvider;
use datafusion::catalog::{MemTable, SchemaProvider, TableProvider};
use datafusion::sql::sqlparser::ast::Ident;

use super::columns::{ColumnDescription, describe_field, describe_schema, describe_table};
use super::objects::{Object, ObjectKind};
use crate::bind::catalogs::Place;
use crate::bind::names::{can_mean, quoted};
use crate::bind::planner::Planner;
use crate::error::Result;
use crate::syntax::trees::select_all;
use crate::table::report::{rows, texts};

const NAME: &str = "information_schema";

enum Kind {
    Table(Place),
    View(Place),
    Temporary,
}

struct Listed {
    kind: Kind,
    name: String,
}

/// What loading a table or a view tells.
#[derive(Default)]
struct Details {
    columns: Vec<ColumnDescription>,
    comment: Option<String>,
    /// A view's dialect and SQL.
    query: Option<(String, String)>,
}

/// The full name and rows of `[catalog.]information_schema.table`. Without a catalog it covers all.
pub(crate) async fn find(
    planner: &mut Planner<'_>,
    name: &[Ident],
) -> Result<Option<(Vec<String>, Arc<dyn TableProvider>)>> {
    let (catalog, table) = match name {
        [schema, table] if can_mean(schema, NAME) => (None, table.value.to_lowercase()),
        [catalog, schema, table] if can_mean(schema, NAME) => (Some(catalog), table.value.to_lowercase()),
        _ => return Ok(None),
    };
    let roots: Vec<_> = planner
        .environment
        .catalogs
        .roots()
        .filter(|root| catalog.is_none_or(|name| can_mean(name, root.catalog().name())))
        .collect();
    let Some(first) = roots.first() else { return Ok(None) };
    let path = vec![first.catalog().name().to_owned(), NAME.to_owned(), table.clone()];
    if !["schemata", "tables", "views", "columns"].contains(&table.as_str()) {
        // Settings and functions are DataFusion's to list.
        let provider = InformationSchemaProvider::new(Arc::clone(planner.state.catalog_list())).table(&table).await?;
        return Ok(provider.map(|provider| (path, provider)));
    }
    let mut places = Vec::new();
    for root in roots {
        planner.accesses.reads.insert(Object::new(ObjectKind::Catalog, root.path()));
        places.extend(root.with_descendants().await?.into_iter().skip(1));
    }
    let batch = match table.as_str() {
        "schemata" => schemata(&places).await?,
        table => {
            let mut all = Vec::new();
            for listed in list(planner, &places, catalog.is_none()).await? {
                if table != "views" || matches!(listed.kind, Kind::View(_)) {
                    // One table that cannot be read must not hide the rest; naming it in a query gives the cause.
                    let details = load(planner, &listed, table == "columns").await;
                    let details = details
                        .inspect_err(|error| tracing::warn!("information_schema cannot read {}: {error}", listed.name));
                    all.push((listed, details.unwrap_or_default()));
                }
            }
            if table == "columns" { columns(&all)? } else { tables(&all, table == "views")? }
        }
    };
    Ok(Some((path, Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?))))
}

async fn schemata(places: &[Place]) -> Result<RecordBatch> {
    let mut comments = Vec::new();
    for place in places {
        comments.push(place.catalog().namespace_properties(&place.namespace).await?.remove("comment"));
    }
    rows(vec![
        ("catalog_name", texts(places.iter().map(|place| Some(place.catalog().name())))),
        ("schema_name", texts(places.iter().map(|place| Some(place.namespace.join("."))))),
        ("comment", texts(comments)),
    ])
}

async fn list(planner: &Planner<'_>, places: &[Place], with_temporary: bool) -> Result<Vec<Listed>> {
    let mut listed = Vec::new();
    for place in places {
        let (tables, views) =
            (place.catalog().tables(&place.namespace).await?, place.catalog().views(&place.namespace).await?);
        listed.extend(tables.into_iter().map(|name| Listed { kind: Kind::Table(place.clone()), name }));
        listed.extend(views.into_iter().map(|name| Listed { kind: Kind::View(place.clone()), name }));
    }
    let temporary = planner.temporary_names().into_iter().filter(|_| with_temporary);
    listed.extend(temporary.map(|name| Listed { kind: Kind::Temporary, name }));
    Ok(listed)
}

async fn load(planner: &mut Planner<'_>, Listed { kind, name }: &Listed, needs_columns: bool) -> Result<Details> {
    let mut details = Details::default();
    match kind {
        Kind::Table(place) => {
            if let Some(table) = Arc::clone(place.catalog()).load_table(&place.id(name)).await? {
                details.columns = describe_table(&*table);
                details.comment = table.details().comment;
            }
        }
        Kind::View(place) => {
            if let Some(view) = place.clone().load_view(name).await? {
                details.columns = view.columns()?.fields.iter().map(describe_field).collect();
                details.comment = view.stored.properties().get("comment").cloned();
                details.query = Some(view.query()?);
            }
        }
        Kind::Temporary if needs_columns => {
            let plan = Box::pin(planner.query(select_all(vec![quoted(name)].into()))).await?;
            details.columns = describe_schema(plan.schema().as_arrow());
        }
        Kind::Temporary => {}
    }
    Ok(details)
}

fn name_columns<'a>(tables: impl Iterator<Item = &'a Listed> + Clone) -> Vec<(&'static str, ArrayRef)> {
    let places = tables.clone().map(|table| match &table.kind {
        Kind::Table(place) | Kind::View(place) => Some(place),
        Kind::Temporary => None,
    });
    vec![
        ("table_catalog", texts(places.clone().map(|place| Some(place?.catalog().name())))),
        ("table_schema", texts(places.map(|place| Some(place?.namespace.join("."))))),
        ("table_name", texts(tables.map(|table| Some(&table.name)))),
    ]
}

fn tables(tables: &[(Listed, Details)], are_views: bool) -> Result<RecordBatch> {
    let mut columns = name_columns(tables.iter().map(|(table, _)| table));
    let queries = || tables.iter().map(|(_, details)| details.query.as_ref());
    let table_type = |(table, _): &(Listed, _)| match table.kind {
        Kind::Table(_) => Some("BASE TABLE"),
        Kind::View(_) => Some("VIEW"),
        Kind::Temporary => Some("LOCAL TEMPORARY"),
    };
    columns.extend(match are_views {
        true => vec![
            ("view_definition", texts(queries().map(|query| Some(&query?.1)))),
            ("dialect", texts(queries().map(|query| Some(&query?.0)))),
        ],
        false => vec![("table_type", texts(tables.iter().map(table_type)))],
    });
    columns.push(("comment", texts(tables.iter().map(|(_, details)| details.comment.as_ref()))));
    rows(columns)
}

fn columns(tables: &[(Listed, Details)]) -> Result<RecordBatch> {
    let all = tables.iter().flat_map(|(table, details)| {
        details.columns.iter().zip(1_i64..).map(move |(column, position)| (table, column, position))
    });
    let each = || all.clone().map(|(_, column, _)| column);
    let mut columns = name_columns(all.clone().map(|(table, ..)| table));
    columns.extend([
        ("column_name", texts(each().map(|column| Some(&column.name)))),
        ("ordinal_position", Arc::new(all.clone().map(|(.., position)| position).collect::<Int64Array>()) as _),
        ("is_nullable", texts(each().map(|column| Some(if column.is_nullable? { "YES" } else { "NO" })))),
        ("data_type", texts(each().map(|column| Some(&column.data_type)))),
        ("comment", texts(each().map(|column| column.comment.as_ref()))),
        ("column_default", texts(each().map(|column| column.default.as_ref()))),
    ]);
    rows(columns)
}
