//! `fillna`, `dropna` and `replace`. The first two take NaN for a missing value too.

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, lit};
use datafusion::sql::sqlparser::ast::Ident;

use super::{is_visible, visible};
use crate::bind::plans;
use crate::bind::query::scope::{Frame, Labelled};
use crate::bind::query::{Binder, Relation};
use crate::error::{Error, Result};
use crate::functions::spark::Typed;
use crate::syntax::dataset::Missing;

/// A number is meant for the columns of numbers, and likewise a string or a boolean.
fn suits(value: &DataType, column: &DataType) -> bool {
    (value.is_numeric() && column.is_numeric()) || (value.is_string() && column.is_string()) || value == column
}

impl Binder<'_> {
    pub(super) fn with_missing_values_handled(
        &mut self,
        rows: Relation,
        carried: &[Labelled],
        missing: &Missing,
    ) -> Result<Relation> {
        match missing {
            Missing::Fill { columns, values } => self.projected(rows, carried, |binder| {
                let values = values.iter().map(|value| binder.spark_expr(value)).collect::<Result<Vec<_>>>()?;
                binder.change_each(columns, |binder, place, old| match &values[..] {
                    [only] if !suits(&only.ty, &old.ty) => Ok(None),
                    [only] => binder.filled(old, only).map(Some),
                    each => binder
                        .filled(old, each.get(place).ok_or_else(|| Error::invalid("a column has no value"))?)
                        .map(Some),
                })
            }),
            Missing::Replace { columns, pairs } => self.projected(rows, carried, |binder| {
                let pairs = pairs.iter().map(|(old, new)| Ok((binder.spark_expr(old)?, binder.spark_expr(new)?)));
                let pairs = pairs.collect::<Result<Vec<_>>>()?;
                binder.change_each(columns, |binder, _, value| binder.replaced(value, &pairs))
            }),
            Missing::Drop { columns, needed } => {
                let frame = Frame { columns: rows.columns.clone(), ..Frame::default() };
                let (condition, _) = self.within(frame, |binder| binder.has_enough_values(columns, *needed))?;
                Ok(Relation { plan: plans::filter(rows.plan, [condition])?, ..rows })
            }
        }
    }

    /// `change` gets a column's place among `names`, and gives `None` to leave the column as it is.
    fn change_each(
        &mut self,
        names: &[Vec<Ident>],
        change: impl Fn(&Self, usize, Typed) -> Result<Option<Typed>>,
    ) -> Result<()> {
        let chosen = names.iter().map(|name| self.named_column(name)).collect::<Result<Vec<_>>>()?;
        for own in self.frame()?.columns.clone() {
            let place = chosen.iter().position(|other| other.column == own.column && other.label == own.label);
            let place = place.or(names.is_empty().then_some(0)).filter(|_| is_visible(&&own));
            match place.map(|place| change(self, place, self.typed_column(&own)?)).transpose()?.flatten() {
                Some(value) => self.add_output(&own.label, value)?,
                None => self.frame()?.outputs.push(own),
            }
        }
        Ok(())
    }

    fn without_nan(&self, value: Typed) -> Result<Typed> {
        match value.ty.is_floating() {
            true => self.apply("if", [self.apply("isnan", [value.clone()])?, Typed::null(), value]),
            false => Ok(value),
        }
    }

    fn filled(&self, old: Typed, value: &Typed) -> Result<Typed> {
        let value = self.spark()?.cast_like(value.clone(), &old)?;
        self.apply("coalesce", [self.without_nan(old)?, value])
    }

    fn replaced(&self, value: Typed, pairs: &[(Typed, Typed)]) -> Result<Option<Typed>> {
        let mut parts = Vec::new();
        for (old, new) in pairs.iter().filter(|(old, _)| suits(&old.ty, &value.ty)) {
            parts.extend([
                self.apply("=", [value.clone(), old.clone()])?,
                self.spark()?.cast_like(new.clone(), &value)?,
            ]);
        }
        (!parts.is_empty()).then(|| self.apply("case when", [parts, vec![value]].concat())).transpose()
    }

    fn has_enough_values(&mut self, names: &[Vec<Ident>], needed: Option<i32>) -> Result<Expr> {
        let values = match names {
            [] => {
                visible(&self.frame()?.columns).iter().map(|own| self.typed_column(own)).collect::<Result<Vec<_>>>()?
            }
            _ => names.iter().map(|name| self.spark_name(name)).collect::<Result<_>>()?,
        };
        let tests = values.into_iter().map(|value| self.apply("isnotnull", [self.without_nan(value)?]));
        let tests = tests.collect::<Result<Vec<_>>>()?;
        match needed {
            _ if tests.is_empty() => Ok(lit(needed.unwrap_or(0) <= 0)),
            None => Ok(self.balanced("and", tests)?.expr),
            Some(needed) => {
                let counts = tests.into_iter().map(|test| self.spark()?.cast_as(test, "int", false));
                Ok(self.balanced("+", counts.collect::<Result<_>>()?)?.expr.gt_eq(lit(needed)))
            }
        }
    }
}
