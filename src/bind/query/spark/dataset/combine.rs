//! The steps that take a second dataset: joins and set operations.

use datafusion::sql::sqlparser::ast::{Ident, SetOperator, SetQuantifier};

use super::{check_are_distinct, visible};
use crate::bind::query::scope::choose;
use crate::bind::query::{Binder, Relation};
use crate::error::{Error, ErrorClass, Result};
use crate::functions::spark::Typed;
use crate::syntax::dataset::{Join, SetOperation, Step};

fn only_visible(rows: Relation) -> Relation {
    Relation { columns: visible(&rows.columns), plan: rows.plan }
}

impl Binder<'_> {
    /// `last_step` is that of the left side.
    pub(super) fn joined_datasets(
        &mut self,
        left: Relation,
        last_step: Option<&Step>,
        join: &Join,
    ) -> Result<Relation> {
        let left_mark = self.spark_scope.marks.made_by(last_step);
        let right = |binder: &mut Self| {
            let rows = match join.is_lateral {
                true => binder.lateral(|binder| binder.dataset(&join.right))?,
                false => binder.dataset(&join.right)?,
            };
            let marks = &mut binder.spark_scope.marks;
            marks.sides = [left_mark, marks.made_by(join.right.steps.last())];
            Ok(rows)
        };
        self.join(left, right, join.kind, &join.constraint)
    }

    pub(super) fn combined(&mut self, left: Relation, operation: &SetOperation) -> Result<Relation> {
        let (mut left, mut right) = (only_visible(left), only_visible(self.dataset(&operation.right)?));
        let old = left.columns.clone();
        if operation.by_name {
            let mut labels: Vec<_> = old.iter().map(|own| own.label.clone()).collect();
            check_are_distinct(&labels)?;
            check_are_distinct(right.columns.iter().map(|own| &own.label))?;
            for own in &right.columns {
                labels.extend(choose(&Ident::new(&own.label), &old)?.is_none().then(|| own.label.clone()));
            }
            left = self.in_order_of(left, &labels, operation.allows_missing_columns)?;
            right = self.in_order_of(right, &labels, operation.allows_missing_columns)?;
        }
        let rows = match operation.operator {
            SetOperator::Union if operation.is_all => self.union(vec![left, right], SetQuantifier::All)?,
            SetOperator::Union => self.union(vec![left, right], SetQuantifier::Distinct)?,
            other => self.compare_sets(left, other, operation.is_all, right)?,
        };
        self.spark_scope.marks.follow(&old, &rows.columns);
        Ok(rows)
    }

    fn in_order_of(&mut self, rows: Relation, labels: &[String], allows_missing: bool) -> Result<Relation> {
        let columns = rows.columns.clone();
        self.projected(rows, &[], |binder| {
            for label in labels {
                match choose(&Ident::new(label), &columns)? {
                    Some(own) => binder.frame()?.outputs.push(own.clone()),
                    None if allows_missing => binder.add_output(label, Typed::null())?,
                    None => {
                        let cause = format!("only one side of the union has a column {label}; see allowMissingColumns");
                        return Err(Error::of(ErrorClass::ColumnNotFound, cause));
                    }
                }
            }
            Ok(())
        })
    }
}
