//! VALUES.

use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast;

use super::scope::Labelled;
use super::{Binder, Relation};
use crate::bind::plans::{self, named, one_row};
use crate::dialect::unify;
use crate::error::{Error, ErrorClass, Result};

impl Binder<'_> {
    pub(super) fn values(&mut self, values: &ast::Values) -> Result<Relation> {
        let mut rows = self.inline_rows(values)?;
        if self.is_spark() {
            self.label_inline_columns(&mut rows, values);
        }
        Ok(rows)
    }

    fn inline_rows(&mut self, values: &ast::Values) -> Result<Relation> {
        let mut rows: Vec<Vec<Expr>> = self.over(&mut Vec::new(), "VALUES", |binder| {
            values.rows.iter().map(|row| row.content.iter().map(|cell| binder.value(cell)).collect()).collect()
        })?;
        let width = rows.first().map_or(0, Vec::len);
        if let Some(other) = rows.iter().find(|row| row.len() != width) {
            let cause =
                format!("the rows of VALUES differ in length: one has {width} values, and another {}", other.len());
            return Err(Error::of(ErrorClass::InvalidStatement, cause));
        }
        for place in 0..width {
            if !self.is_spark() {
                unify(rows.iter_mut().map(|row| &mut row[place]), None, &self.fields)?;
                continue;
            }
            let column =
                self.in_common_type(rows.iter_mut().map(|row| std::mem::take(&mut row[place])).collect(), "VALUES")?;
            rows.iter_mut().zip(column).for_each(|(row, value)| row[place] = value);
        }
        // DataFusion evaluates VALUES while it plans, when there is no outer row and no subquery can run.
        if rows.iter().flatten().all(plans::is_self_contained) {
            return self.adopt(LogicalPlanBuilder::values(rows)?.build()?);
        }
        let labels = (1..=width).map(|position| format!("column{position}"));
        let label = |(label, value): (String, &Expr)| Ok(Labelled::new(&label, self.column_for(&label, value)?));
        let columns = labels.zip(rows.first().into_iter().flatten()).map(label).collect::<Result<Vec<_>>>()?;
        let select = |row: Vec<Expr>| -> Result<LogicalPlan> {
            let exprs = row.into_iter().zip(&columns).map(|(value, own)| named(value, &own.column)).collect();
            self.decorrelator().node(plans::project(one_row(), exprs)?)
        };
        let rows = rows.into_iter().map(select).collect::<Result<_>>()?;
        Ok(Relation { plan: self.united(rows)?, columns })
    }
}
