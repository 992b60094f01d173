//! The SHOW and DESCRIBE statements that only Spark has, and those that have other columns there.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::Ident;

use super::matching;
use crate::bind::columns::ColumnDescription;
use crate::bind::planner::Planner;
use crate::error::{Error, ErrorClass, Result};
use crate::functions::spark;
use crate::syntax::trees::select_all;
use crate::table::arrays::checked_cast;
use crate::table::report::{rows, texts};
use crate::table::{Details, Predicate, Table, Transform};
use crate::write::describe_partition;

/// The rows that follow the columns of a partitioned or a clustered table.
pub(super) fn partitioning(table: &dyn Table, columns: &[ColumnDescription]) -> Vec<ColumnDescription> {
    let row = |name: &str, data_type: &str| ColumnDescription {
        name: name.to_owned(),
        data_type: data_type.to_owned(),
        ..Default::default()
    };
    let Details { spec, clustering, .. } = table.details();
    let section = |title: &str, names: Vec<String>| {
        let column = |name: &String| match columns.iter().find(|own| own.name == *name) {
            Some(own) => ColumnDescription { comment: own.comment.clone(), ..row(name, &own.data_type) },
            None => row(name, ""),
        };
        let heading = ColumnDescription { comment: Some("comment".to_owned()), ..row("# col_name", "data_type") };
        [row(title, ""), heading]
            .into_iter()
            .filter(|_| !names.is_empty())
            .chain(names.iter().map(column))
            .collect::<Vec<_>>()
    };
    let clustering =
        section("# Clustering Information", clustering.iter().map(|id| table.schema().path_name(*id)).collect());
    let terms: Vec<_> = spec
        .fields
        .iter()
        .filter_map(|term| Some((&term.transform, table.schema().full_name(term.source_id)?)))
        .collect();
    if terms.iter().any(|(transform, _)| **transform != Transform::Identity) {
        let parts = terms
            .iter()
            .enumerate()
            .map(|(place, (transform, name))| row(&format!("Part {place}"), &transform.of(name)));
        return [row("", ""), row("# Partitioning", "")].into_iter().chain(parts).chain(clustering).collect();
    }
    section("# Partition Information", terms.into_iter().map(|(_, name)| name).collect())
        .into_iter()
        .chain(clustering)
        .collect()
}

impl Planner<'_> {
    pub(super) async fn show_columns(&mut self, name: Vec<Ident>) -> Result<RecordBatch> {
        let plan = self.query(select_all(name.into())).await?;
        rows(vec![("col_name", texts(plan.schema().fields().iter().map(|field| Some(field.name()))))])
    }

    pub(super) async fn show_partitions(&mut self, name: &[Ident]) -> Result<RecordBatch> {
        let loaded = self.version(name).await?;
        self.accesses.reads.insert(loaded.object);
        if loaded.table.details().spec.fields.is_empty() {
            return Err(Error::invalid(format!("table {} is not partitioned", loaded.table.name())));
        }
        let files = loaded.table.plan(&Predicate::True).await?.files;
        let names = files.iter().map(|file| {
            describe_partition(&file.spec, &file.partition)
                .map(|(name, value)| format!("{name}={value}"))
                .collect::<Vec<_>>()
                .join("/")
        });
        rows(vec![("partition", texts(names.collect::<BTreeSet<_>>().iter().map(Some)))])
    }

    /// The tables and the views of a namespace, each with lines such as `Type: VIEW`, which dbt reads.
    pub(super) async fn show_tables_extended(
        &mut self,
        within: Option<Vec<Ident>>,
        like: Option<String>,
    ) -> Result<RecordBatch> {
        let place = match within {
            Some(name) => self.catalogs.namespace(&name).await?,
            None => self.catalogs.current.clone(),
        };
        self.note_listed(&place);
        let (catalog, namespace) = (place.catalog(), place.namespace.join("."));
        let (tables, views) = (catalog.tables(&place.namespace).await?, catalog.views(&place.namespace).await?);
        let names = matching(rows(vec![("name", texts(tables.iter().chain(&views).map(Some)))])?, 0, like)?;
        let names = checked_cast(names.column(0), &DataType::Utf8)?;
        let mut information = Vec::new();
        for name in names.as_string::<i32>().iter().flatten() {
            let kind = match views.iter().any(|view| view == name) {
                true => "VIEW".to_owned(),
                // One table that cannot be read must not hide the rest.
                false => match Arc::clone(catalog).load_table(&place.id(name)).await {
                    Ok(Some(table)) => {
                        format!("MANAGED\nProvider: {}\nLocation: {}", table.format().name(), table.details().location)
                    }
                    _ => "MANAGED".to_owned(),
                },
            };
            information.push(Some(format!(
                "Catalog: {}\nDatabase: {namespace}\nTable: {name}\nType: {kind}\n",
                catalog.name()
            )));
        }
        rows(vec![
            ("namespace", texts(information.iter().map(|_| Some(&namespace)))),
            ("tableName", names),
            ("isTemporary", Arc::new(BooleanArray::from(vec![false; information.len()]))),
            ("information", texts(information)),
        ])
    }

    pub(super) fn show_current_namespace(&self) -> Result<RecordBatch> {
        let current = &self.environment.catalogs.current;
        rows(vec![
            ("catalog", texts([Some(current.catalog().name())])),
            ("namespace", texts([Some(current.namespace.join("."))])),
        ])
    }

    pub(super) fn show_functions(&self, like: Option<String>, built_in: bool, temporary: bool) -> Result<RecordBatch> {
        let own =
            self.environment.objects.functions.iter().filter(|_| temporary).map(|own| own.name.value.to_lowercase());
        let names: BTreeSet<_> = spark::reference()
            .filter(|_| built_in)
            .flat_map(|entry| entry.names().map(str::to_owned).collect::<Vec<_>>())
            .chain(own)
            .collect();
        matching(rows(vec![("function", texts(names.iter().map(Some)))])?, 0, like)
    }

    pub(super) fn describe_function(&self, name: &str) -> Result<RecordBatch> {
        let name = name.to_lowercase();
        let usage = match (
            self.environment.objects.function(&name),
            spark::reference().find(|entry| entry.names().any(|own| own == name)),
        ) {
            (Some(own), _) => {
                let parameters: Vec<_> =
                    own.parameters.iter().map(|parameter| format!("{} {}", parameter.name, parameter.ty)).collect();
                format!(
                    "{name}({}){}",
                    parameters.join(", "),
                    own.comment.as_ref().map(|text| format!(" - {text}")).unwrap_or_default()
                )
            }
            (None, Some(entry)) => format!("{name}{} - {}", entry.parameters(), entry.description),
            (None, None) => {
                return Err(Error::of(ErrorClass::RoutineNotFound, format!("function {name} does not exist")));
            }
        };
        rows(vec![("function_desc", texts([Some(format!("Function: {name}")), Some(format!("Usage: {usage}"))]))])
    }
}
