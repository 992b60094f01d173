//! DESCRIBE.

use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::datatypes::Schema;
use datafusion::sql::sqlparser::ast::Ident;

use super::create;
use crate::bind::columns::{ColumnDescription, describe_field, describe_schema, describe_table};
use crate::bind::planner::Planner;
use crate::bind::views::FoundView;
use crate::error::Result;
use crate::syntax::trees::select_all;
use crate::table::report::{rows, texts};
use crate::table::schema::descendants;
use crate::table::{MetadataColumn, Table};

/// A heading and what is under it, laid out as Spark does.
fn section<'a>(title: &'a str, facts: impl IntoIterator<Item = (&'a str, String)>) -> Vec<ColumnDescription> {
    let facts = [("", String::new()), (title, String::new())]
        .into_iter()
        .chain(facts.into_iter().filter(|(_, fact)| !fact.is_empty()));
    facts
        .map(|(name, data_type)| ColumnDescription { name: name.to_owned(), data_type, ..Default::default() })
        .collect()
}

fn listed<K: std::fmt::Display, V: std::fmt::Display>(properties: impl IntoIterator<Item = (K, V)>) -> String {
    format!("[{}]", properties.into_iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(","))
}

fn table_details(table: &dyn Table) -> Result<Vec<ColumnDescription>> {
    let (own, columns) = (table.details(), descendants(&table.schema().fields));
    let defaults: Vec<_> = columns
        .filter_map(|field| Some((table.schema().path_name(field.id), describe_field(field).default?)))
        .collect();
    let mut details = Vec::new();
    if !defaults.is_empty() {
        details =
            section("# Column Default Values", defaults.iter().map(|(name, default)| (name.as_str(), default.clone())));
    }
    let hidden = MetadataColumn::ALL.map(|column| (column.name(), column.field_of(table).ty.to_string()));
    details.extend(section("# Metadata Columns", hidden));
    let facts = [
        ("Name", table.name().to_owned()),
        ("Comment", own.comment.unwrap_or_default()),
        ("Location", own.location),
        ("Provider", table.format().name().to_owned()),
        ("Table Properties", listed(create::shown_properties(table)?)),
    ];
    details.extend(section("# Detailed Table Information", facts));
    Ok(details)
}

fn view_details(view: &FoundView) -> Result<Vec<ColumnDescription>> {
    let (dialect, text) = view.query()?;
    let facts = [
        ("Name", view.path().join(".")),
        ("Comment", view.stored.properties().get("comment").cloned().unwrap_or_default()),
        ("Location", view.stored.location().to_owned()),
        ("View Text", text),
        ("View Dialect", dialect),
        ("View Properties", listed(view.properties())),
    ];
    Ok(section("# Detailed View Information", facts))
}

impl Planner<'_> {
    pub(super) async fn describe(&mut self, name: Vec<Ident>, is_extended: bool) -> Result<RecordBatch> {
        let is_stored = !self.is_session_name(&name).await? && name[0].quote_style != Some('\'');
        let (mut columns, details) = if is_stored && let Some((loaded, _)) = self.find_version(&name).await? {
            self.accesses.reads.insert(loaded.object);
            let mut columns =
                self.in_dialect(describe_table(&*loaded.table), &loaded.table.schema().to_arrow(self.zone()));
            if self.language().is_spark() {
                columns.extend(super::spark::partitioning(&*loaded.table, &columns));
            }
            (columns, table_details(&*loaded.table)?)
        } else if is_stored && let Some(view) = self.catalogs.find_view(&name).await? {
            self.accesses.reads.insert(view.object());
            let columns = view.columns()?;
            (
                self.in_dialect(columns.fields.iter().map(describe_field).collect(), &columns.to_arrow(self.zone())),
                view_details(&view)?,
            )
        } else {
            let plan = self.query(select_all(name.into())).await?;
            (self.describe_columns(plan.schema().as_arrow()), Vec::new())
        };
        columns.extend(details.into_iter().filter(|_| is_extended));
        self.description_rows(&columns)
    }

    pub(super) fn describe_columns(&self, schema: &Schema) -> Vec<ColumnDescription> {
        self.in_dialect(describe_schema(schema), schema)
    }

    /// With the names that the session's dialect has for the types.
    fn in_dialect(&self, mut columns: Vec<ColumnDescription>, schema: &Schema) -> Vec<ColumnDescription> {
        for (column, field) in columns.iter_mut().zip(schema.fields()).filter(|_| self.language().is_spark()) {
            column.data_type = crate::functions::spark::type_name(field);
        }
        columns
    }

    pub(super) fn description_rows(&self, columns: &[ColumnDescription]) -> Result<RecordBatch> {
        let all = rows(vec![
            ("col_name", texts(columns.iter().map(|column| Some(&column.name)))),
            ("data_type", texts(columns.iter().map(|column| Some(&column.data_type)))),
            ("nullable", Arc::new(columns.iter().map(|column| column.is_nullable).collect::<BooleanArray>())),
            ("comment", texts(columns.iter().map(|column| column.comment.as_ref()))),
            ("partitioning", texts(columns.iter().map(|column| column.partitioning.as_ref()))),
        ])?;
        Ok(if self.language().is_spark() { all.project(&[0, 1, 3])? } else { all })
    }
}
