//! Inline tables, `range`, samples, and the common types of a set operation.

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, TableSampleKind, TableSampleUnit};

use super::calls::invalid;
use super::labels::own_name;
use crate::bind::plans::{self, named, value_of};
use crate::bind::query::scope::{Frame, Labelled};
use crate::bind::query::{Binder, Relation};
use crate::error::{Error, ErrorClass, Result};
use crate::functions::spark::Typed;
use crate::table::arrays::holds;

impl Binder<'_> {
    /// Casts the values to their common type.
    pub(in crate::bind::query) fn in_common_type(&self, values: Vec<Expr>, place: &str) -> Result<Vec<Expr>> {
        let values = values.into_iter().map(|value| self.with_type(value)).collect::<Result<Vec<_>>>()?;
        let (context, mut types) = (self.spark()?, values.iter().map(Typed::type_name).collect::<Vec<_>>());
        let unified = context.unified(values)?.ok_or_else(|| {
            types.dedup();
            Error::of(
                ErrorClass::TypeMismatch,
                format!("a column of {place} has types with nothing in common: {}", types.join(", ")),
            )
        })?;
        Ok(unified.into_iter().map(|own| own.expr).collect())
    }

    /// The same labels for other values of the rows.
    pub(super) fn with_values(&mut self, rows: Relation, values: Vec<Expr>) -> Result<Relation> {
        if rows.columns.iter().zip(&values).all(|(own, value)| value.try_as_col() == Some(&own.column)) {
            return self.positional(rows);
        }
        let (mut columns, mut exprs) = (rows.columns, Vec::new());
        for (own, value) in columns.iter_mut().zip(values) {
            own.column = self.column_for(&own.label, &value)?;
            exprs.push(named(value, &own.column));
        }
        Ok(Relation { plan: plans::project(rows.plan, exprs)?, columns })
    }

    /// Two maps are one key of GROUP BY if they have the same entries in any order.
    pub(in crate::bind::query) fn with_sorted_maps(&self, plan: LogicalPlan, keys: &[Column]) -> Result<LogicalPlan> {
        let value = |((table, field), column): ((_, &FieldRef), Column)| match keys.contains(&column)
            && holds(field.data_type(), &|ty| matches!(ty, DataType::Map(..)))
        {
            true => {
                let own = Typed::new(Column::from((table, field)).into(), field.data_type().clone());
                Ok(named(self.apply("sorted maps", [own])?.expr, &column))
            }
            false => Ok(value_of(&column)),
        };
        let values = plan.schema().iter().zip(plan.schema().columns()).map(value).collect::<Result<_>>()?;
        plans::project(plan, values)
    }

    /// The sides of a set operation, with each column in the common type.
    pub(in crate::bind::query) fn widened(&mut self, parts: Vec<Relation>) -> Result<Vec<Relation>> {
        let width = parts.first().map_or(0, |first| first.columns.len());
        if !self.is_spark() || parts.iter().any(|part| part.columns.len() != width) {
            return Ok(parts);
        }
        let mut values = vec![Vec::new(); parts.len()];
        for place in 0..width {
            let column = self.in_common_type(
                parts.iter().map(|part| value_of(&part.columns[place].column)).collect(),
                "a set operation",
            )?;
            values.iter_mut().zip(column).for_each(|(own, value)| own.push(value));
        }
        parts.into_iter().zip(values).map(|(part, values)| self.with_values(part, values)).collect()
    }

    /// The recursive part of a query, in the types of its first rows.
    pub(in crate::bind::query) fn in_types_of(&mut self, next: Relation, first: &Relation) -> Result<Relation> {
        let context = self.spark()?;
        let cast = |(own, like): (&Labelled, &Labelled)| {
            Ok(context
                .cast_like(self.with_type(value_of(&own.column))?, &self.with_type(value_of(&like.column))?)?
                .expr)
        };
        let values = next.columns.iter().zip(&first.columns).map(cast).collect::<Result<_>>()?;
        self.with_values(next, values)
    }

    /// The columns of VALUES are named by the aliases in its first row, or else by their places.
    pub(in crate::bind::query) fn label_inline_columns(&self, rows: &mut Relation, values: &ast::Values) {
        let first = values.rows.first().into_iter().flat_map(|row| &row.content);
        for ((own, cell), position) in rows.columns.iter_mut().zip(first).zip(1..) {
            own.label = own_name(cell)
                .filter(|_| matches!(cell, ast::Expr::Named { .. }))
                .unwrap_or_else(|| format!("col{position}"));
        }
    }

    fn constant_of(&mut self, value: Typed, ty: &str) -> Result<ScalarValue> {
        let context = self.spark()?;
        let value = context.folded(context.cast_as(value, ty, false)?)?.expr;
        value
            .as_literal()
            .filter(|value| !value.is_null())
            .cloned()
            .ok_or_else(|| invalid("this needs a constant that is not NULL".to_owned()))
    }

    /// `range([start,] end [, step [, partitions]])`.
    pub(in crate::bind::query) fn spark_range(&mut self, arguments: &[FunctionArg]) -> Result<Relation> {
        let given =
            self.lateral(|binder| binder.over(&mut Vec::new(), "FROM", |binder| binder.named_arguments(arguments)))?;
        if !(1..=4).contains(&given.len()) || given.iter().any(|(name, _)| name.is_some()) {
            return Err(Error::of(
                ErrorClass::WrongNumberOfArguments,
                "range is called as range([start, ]end[, step[, partitions]])",
            ));
        }
        let numbers = given
            .into_iter()
            .take(3)
            .map(|(_, value)| self.constant_of(value, "bigint").map(lit))
            .collect::<Result<_>>()?;
        let mut rows = self.table_function_of("range", numbers)?;
        rows.columns.iter_mut().for_each(|only| only.label = "id".to_owned());
        Ok(rows)
    }

    pub(in crate::bind::query) fn sampled(&mut self, rows: Relation, sample: &TableSampleKind) -> Result<Relation> {
        let (TableSampleKind::BeforeTableAlias(sample) | TableSampleKind::AfterTableAlias(sample)) = sample;
        let quantity = sample.quantity.as_ref().ok_or_else(|| Error::internal("a sample has no size"))?;
        let (size, _) = self.within(Frame::default(), |binder| binder.spark_expr(&quantity.value))?;
        let plan = match (quantity.unit, self.constant_of(size, "double")?) {
            (Some(TableSampleUnit::Rows), ScalarValue::Float64(Some(count @ 0.0..))) => {
                LogicalPlanBuilder::from(rows.plan).limit(0, Some(count as usize))?.build()?
            }
            (_, ScalarValue::Float64(Some(percent @ 0.0..=100.0))) => {
                let seed = sample.seed.iter().map(|seed| crate::functions::spark::number(&seed.value.to_string()));
                plans::filter(
                    rows.plan,
                    [self.apply("rand", seed.collect::<Result<Vec<_>>>()?)?.expr.lt(lit(percent / 100.0))],
                )?
            }
            _ => return Err(invalid("a sample has from 0 to 100 percent, or a number of rows".to_owned())),
        };
        Ok(Relation { plan, columns: rows.columns })
    }
}
