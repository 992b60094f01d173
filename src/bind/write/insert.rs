//! INSERT.

use std::sync::Arc;

use datafusion::arrow::datatypes::Fields;
use datafusion::catalog::TableProvider;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Values, lit};
use datafusion::sql::sqlparser::ast::{self, Query, SetExpr};

use super::{check_width, column_indexes, is_default};
use crate::bind::mentions::Mentions;
use crate::bind::names::{can_mean, quoted};
use crate::bind::planner::Planner;
use crate::bind::plans::is_self_contained;
use crate::dml::{self, assign};
use crate::error::{Error, Result};
use crate::syntax::statement::Insert;
use crate::table::{Column, Field, OF_FILES, Operation, Predicate, Primitive, Table, Test, Transform, Value};

impl Planner<'_> {
    pub async fn insert(
        &mut self,
        Insert { table: name, overwrite, partition, columns, by_name, evolves_schema, replace_where, query }: Insert,
    ) -> Result<LogicalPlan> {
        let mut loaded = self.target(&name).await?;
        let named = if by_name || evolves_schema { Some(self.query(query.clone()).await?) } else { None };
        let own_names = named.as_ref().map(|rows| column_names(rows.schema().fields()));
        let columns = own_names.clone().filter(|_| by_name).or(columns);
        if let Some(rows) = named.as_ref().filter(|_| evolves_schema) {
            // By position, the columns after the table's last are new, and keep the names that the query gives them.
            let targets = columns.clone().unwrap_or_else(|| {
                let is_fixed = |field: &Field| {
                    partition.iter().any(|(name, value)| value.is_some() && can_mean(name, &field.name))
                };
                let known = loaded.table.schema().fields.iter().filter(|field| !is_fixed(field));
                let known: Vec<_> = known.map(|field| quoted(&field.name)).collect();
                known.iter().cloned().chain(own_names.into_iter().flatten().skip(known.len())).collect()
            });
            loaded.table = self.evolved(&*loaded.table, rows, targets.into_iter().map(Some).collect()).await?;
        }
        let table = &*loaded.table;
        let fields = &table.schema().fields;
        let mut fixed = Vec::new();
        for (index, (name, value)) in
            column_indexes(table, partition.iter().map(|(name, _)| name))?.into_iter().zip(partition)
        {
            if !table
                .details()
                .spec
                .fields
                .iter()
                .any(|field| field.source_id == fields[index].id && field.transform == Transform::Identity)
            {
                return Err(Error::invalid(format!(
                    "PARTITION takes columns that {} is partitioned by as they are, and {name} is not one",
                    table.name()
                )));
            }
            if let Some(value) = value {
                fixed.push((index, self.evaluate(value, Some(&fields[index]))?));
            }
        }
        let fixed_value = |index: usize| fixed.iter().find(|(fixed, _)| *fixed == index).map(|(_, value)| value);
        let given = match &columns {
            Some(columns) => column_indexes(table, columns)?,
            None => (0..fields.len()).filter(|index| fixed_value(*index).is_none()).collect(),
        };
        if let Some(twice) = given.iter().find(|index| fixed_value(**index).is_some()) {
            return Err(Error::invalid(format!(
                "column {} has a value both in PARTITION and in the rows",
                fields[*twice].name
            )));
        }
        let rows = match named {
            Some(rows) => check_given(table, &given, &rows).map(|()| rows)?,
            None => self.rows_for(table, &given, query).await?,
        };
        let rows = whole_rows(rows, &given, &fixed, fields, self, !by_name && !evolves_schema)?;
        if let Some(condition) = replace_where {
            return Box::pin(self.replace_where(name, loaded, *condition, rows)).await;
        }
        // For a table of files, a PARTITION that has all its values is replaced even if no row comes.
        let is_static = table.properties().get(OF_FILES).is_some() && fixed.len() == table.details().spec.fields.len();
        let operation = match overwrite {
            false => Operation::Append,
            true if self.environment.overwrites_dynamically && !is_static => Operation::ReplacePartitions,
            true => Operation::Overwrite(Predicate::all(
                fixed.iter().map(|(index, value)| equal_to(&fields[*index], value)).collect::<Result<Vec<_>>>()?,
            )),
        };
        dml::insert(Arc::clone(&loaded.table), rows, operation, loaded.reads)
    }

    /// Adds all the rows of `source`, whose columns are matched by name.
    pub(crate) async fn append(&mut self, table: &[ast::Ident], source: Arc<dyn TableProvider>) -> Result<LogicalPlan> {
        let loaded = self.target(table).await?;
        let given = column_indexes(&*loaded.table, &column_names(source.schema().fields()))?;
        let rows = LogicalPlanBuilder::scan("source", provider_as_source(source), None)?.build()?;
        check_given(&*loaded.table, &given, &rows)?;
        let rows = whole_rows(rows, &given, &[], &loaded.table.schema().fields, self, false)?;
        dml::insert(Arc::clone(&loaded.table), rows, Operation::Append, loaded.reads)
    }

    /// The rows of an INSERT, with one column for each of `given`.
    async fn rows_for(&mut self, table: &dyn Table, given: &[usize], mut query: Box<Query>) -> Result<LogicalPlan> {
        let mut mentions = Mentions::default();
        mentions.add(&mut query);
        let is_plain =
            query.with.is_none() && query.order_by.is_none() && query.limit_clause.is_none() && query.fetch.is_none();
        let values = match &mut *query.body {
            SetExpr::Values(values) if is_plain => std::mem::take(&mut values.rows),
            _ => {
                let rows = self.query(query).await?;
                return check_given(table, given, &rows).map(|()| rows);
            }
        };
        // Each value goes straight to its column's type, with no common type for the rows between.
        let tables = self.load(&mut mentions).await;
        let (no_columns, zone) = (DFSchema::empty(), self.zone());
        let fields: Vec<_> = given.iter().map(|index| &table.schema().fields[*index]).collect();
        let cell = |(value, field): (ast::Expr, &&Field)| {
            if is_default(&value) {
                return self.default_value(field);
            }
            field.check_may_insert()?;
            let value = tables.row_expression(&[], &no_columns, &value)?;
            Ok(assign(self.for_column(value, &no_columns, field, true)?, field, zone))
        };
        let mut rows: Vec<Vec<Expr>> = Vec::new();
        for row in values {
            check_width(table, given.len(), row.content.len())?;
            rows.push(row.content.into_iter().zip(&fields).map(cell).collect::<Result<_>>()?);
        }
        if !rows.iter().flatten().all(is_self_contained) {
            // DataFusion evaluates VALUES while planning, where no subquery can run.
            let select = |row: Vec<Expr>| {
                LogicalPlanBuilder::empty(true)
                    .project(row.into_iter().zip(&fields).map(|(value, field)| value.alias(&field.name)))
            };
            let union = rows.into_iter().map(select).reduce(|all, row| all?.union(row?.build()?));
            return Ok(union.ok_or_else(|| Error::invalid("VALUES needs a row"))??.build()?);
        }
        // DataFusion gives the columns these names again when it puts in the values of parameters.
        let column = |(field, position): (&&Field, usize)| {
            field.to_arrow(zone).with_name(format!("column{position}")).with_nullable(true)
        };
        let schema =
            DFSchema::from_unqualified_fields(fields.iter().zip(1..).map(column).collect(), Default::default())?;
        Ok(LogicalPlan::Values(Values { schema: Arc::new(schema), values: rows }))
    }
}

/// Fails unless the columns at the indexes `given` can take their values from `rows`.
fn check_given(table: &dyn Table, given: &[usize], rows: &LogicalPlan) -> Result<()> {
    check_width(table, given.len(), rows.schema().fields().len())?;
    given.iter().try_for_each(|index| table.schema().fields[*index].check_may_insert())
}

fn column_names(fields: &Fields) -> Vec<ast::Ident> {
    fields.iter().map(|field| ast::Ident::new(field.name())).collect()
}

/// All the table's columns: from `rows` those at the indexes `given`, then the `fixed`, then defaults.
fn whole_rows(
    rows: LogicalPlan,
    given: &[usize],
    fixed: &[(usize, ScalarValue)],
    fields: &[Field],
    planner: &Planner,
    by_position: bool,
) -> Result<LogicalPlan> {
    let zone = planner.zone();
    let sources = rows.schema().columns();
    let value = |(index, field): (usize, &Field)| {
        let value =
            match (given.iter().position(|given| *given == index), fixed.iter().find(|(fixed, _)| *fixed == index)) {
                (Some(source), _) => assign(
                    planner.for_column(sources[source].clone().into(), rows.schema(), field, by_position)?,
                    field,
                    zone,
                ),
                (None, Some((_, value))) => lit(value.clone()),
                (None, None) => planner.default_value(field)?,
            };
        Ok(value.alias(&field.name))
    };
    let values = fields.iter().enumerate().map(value).collect::<Result<Vec<_>>>()?;
    Ok(LogicalPlanBuilder::from(rows).project(values)?.build()?)
}

fn equal_to(field: &Field, value: &ScalarValue) -> Result<Predicate> {
    let ty = field.ty.as_primitive().cloned().unwrap_or(Primitive::Unknown);
    let test = match Value::from_scalar(value) {
        Some(Value::Bytes(text)) if ty == Primitive::Uuid => {
            Test::equal_to(Value::bytes(uuid::Uuid::try_parse_ascii(&text).map_err(Error::invalid)?))
        }
        Some(value) => Test::equal_to(value),
        None => Test::IsNull,
    };
    Ok(Predicate::Leaf(Column { id: field.id, ty }, test))
}
