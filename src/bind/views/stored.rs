//! Binds the views that a catalog stores.

use datafusion::common::Column;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::{Origin, View, first_names};
use crate::bind::catalogs::Place;
use crate::bind::objects::{Object, ObjectKind};
use crate::bind::planner::Planner;
use crate::dml::assign;
use crate::error::{Context, Error, Result};
use crate::syntax::dialect::{Dialect, Language};
use crate::syntax::parser::{self, Reader, is_word};
use crate::table::{Field, OWN_DIALECT, Schema, StoredView, TableId, ViewVersion};

/// As a view's metadata names it.
pub(crate) const SPARK_DIALECT: &str = "spark";

/// The names that the query gave at the view's creation, under Spark's key.
pub(crate) const QUERY_COLUMNS: &str = "spark.query-column-names";

/// The view's [`TableColumns`](super::TableColumns) as JSON, if its query has a `*`.
pub(crate) const TABLE_COLUMNS: &str = "nunatak.table-columns";
/// Which rules its SQL was written for. A view of format 1 lacks it.
pub(crate) const FORMAT_VERSION: &str = "nunatak.view-format";
pub(crate) const OWN_PROPERTIES: [&str; 3] = [QUERY_COLUMNS, TABLE_COLUMNS, FORMAT_VERSION];

pub(crate) struct FoundView {
    pub place: Place,
    pub id: TableId,
    pub stored: Box<dyn StoredView>,
}

impl FoundView {
    pub fn path(&self) -> Vec<String> {
        [self.place.path(), vec![self.id.name.clone()]].concat()
    }

    pub fn object(&self) -> Object {
        self.place.object(ObjectKind::View, &self.id.name)
    }

    pub fn current(&self) -> Result<ViewVersion> {
        self.stored.current().context(|| format!("view {}", self.id))
    }

    /// A dialect and its SQL: ours if there is any, or else Spark's.
    pub fn query(&self) -> Result<(String, String)> {
        let rank = |(dialect, _): &(String, String)| {
            [OWN_DIALECT, SPARK_DIALECT].map(|wanted| !dialect.eq_ignore_ascii_case(wanted))
        };
        let best = self.current()?.queries.into_iter().min_by_key(rank);
        best.ok_or_else(|| Error::unsupported(format!("view {} has no SQL", self.id)))
    }

    pub fn columns(&self) -> Result<Schema> {
        Ok(self.current()?.columns)
    }

    /// Without those that only a reader needs.
    pub fn properties(&self) -> impl Iterator<Item = (&String, &String)> {
        self.stored.properties().iter().filter(|(key, _)| !OWN_PROPERTIES.contains(&key.as_str()))
    }
}

impl Planner<'_> {
    pub async fn expand_stored(&mut self, found: &FoundView) -> Result<LogicalPlan> {
        let name = found.path().join(".");
        let properties = found.stored.properties();
        let about = |error: Error| error.context(format!("view {name}")).about(&found.id.name);
        let version = found.stored.current().map_err(about)?;
        let (dialect, text) = &found.query()?;
        let options = self.state.config_options();
        let dialect = match dialect.to_ascii_lowercase().as_str() {
            OWN_DIALECT => Dialect::DataFusion,
            SPARK_DIALECT => Dialect::Spark,
            _ => {
                return Err(about(Error::unsupported(format!(
                    "its SQL is in the dialect {dialect}, which is not supported"
                ))));
            }
        };
        let language = Language { dialect, ..Language::of(options) };
        let recorded = properties.get(TABLE_COLUMNS).filter(|_| !language.is_spark());
        let table_columns = recorded.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        let catalogs = self.catalogs.starting_from(
            &found.place,
            version.default_catalog.as_deref(),
            &version.default_namespace,
        )?;
        let view = View {
            name: name.clone(),
            columns: Vec::new(),
            query: Reader { language, ..Reader::new(options) }.query(text).map_err(about)?,
            catalogs,
            is_new: false,
            has_first_names: !language.is_spark() && !properties.contains_key(FORMAT_VERSION),
            origin: Origin::Stored,
            language,
            table_columns,
            datasets: None,
        };
        let (plan, _) = self.plan_view(&view).await?;
        let has_star = has_star(&tokens_of(text, language));
        let sources = query_columns(&plan, has_star, &version.columns, properties.get(QUERY_COLUMNS)).map_err(about)?;
        let schema = std::sync::Arc::clone(plan.schema());
        let is_same_text = |source: &Column, field: &Field| {
            let ty = field.ty.to_arrow(self.zone());
            ty.is_string() && schema.qualified_field_from_column(source).is_ok_and(|(_, own)| *own.data_type() == ty)
        };
        let column = |(source, field): (Column, &Field)| match dialect {
            // Text that is left alone keeps the length of a CHAR.
            Dialect::Spark if !is_same_text(&source, field) => {
                assign(Expr::Column(source), field, self.zone()).alias(&field.name)
            }
            _ => Expr::Column(source).alias(&field.name),
        };
        Ok(LogicalPlanBuilder::from(plan)
            .project(sources.into_iter().zip(&version.columns.fields).map(column))?
            .build()?)
    }
}

pub(crate) fn tokens_of(text: &str, language: Language) -> Vec<Token> {
    if language.is_spark() { parser::spark_tokens(text) } else { parser::tokens(text) }
}

pub(crate) fn has_star(tokens: &[Token]) -> bool {
    let is_before_star = |token: &Token| {
        matches!(token, Token::Comma | Token::Period)
            || ["SELECT", "DISTINCT", "ALL"].iter().any(|word| is_word(token, word))
    };
    tokens.first().is_some_and(|first| is_word(first, "FROM") || is_word(first, "TABLE"))
        || tokens.windows(2).any(|pair| is_before_star(&pair[0]) && pair[1] == Token::Mul)
}

/// The query's column for each of the view's. A `*` can lose columns, and in Spark's views gain some.
fn query_columns(
    plan: &LogicalPlan,
    has_star: bool,
    columns: &Schema,
    recorded: Option<&String>,
) -> Result<Vec<Column>> {
    let given = plan.schema().columns();
    let is_unchanged = recorded == Some(&given.iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join(","));
    if (!has_star || is_unchanged) && given.len() == columns.fields.len() {
        return Ok(given);
    }
    let names = recorded.map(|names| first_names::split(names)).filter(|names| names.len() == columns.fields.len());
    let names = names.unwrap_or_else(|| columns.fields.iter().map(|field| field.name.as_str()).collect());
    let is_renamed = |name: &str| first_names::is_generated(name) && given.iter().all(|other| other.name != name);
    if given.len() == names.len()
        && given.iter().zip(&names).all(|(column, name)| column.name == *name || is_renamed(name))
    {
        return Ok(given);
    }
    let find = |name: &str| match &given
        .iter()
        .filter(|column| {
            column.name.eq_ignore_ascii_case(name) || (is_renamed(name) && first_names::was_named(&column.name, name))
        })
        .collect::<Vec<_>>()[..]
    {
        [only] => Ok((*only).clone()),
        [] => Err(Error::not_found(format!("its query no longer has the column {name}; replace the view"))),
        _ => Err(Error::invalid(format!("its query now has several columns named {name}; replace the view"))),
    };
    names.into_iter().map(find).collect()
}
