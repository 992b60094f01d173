//! The steps that choose or order rows.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, LogicalPlan, Sort, lit};
use datafusion::sql::sqlparser::ast::{self, Ident, OrderByExpr};

use super::{is_visible, visible};
use crate::bind::names::can_mean;
use crate::bind::plans::{self, row_number, value_of, values_of};
use crate::bind::query::definitions::Kind;
use crate::bind::query::scope::{Frame, Labelled};
use crate::bind::query::select::UNGROUPED;
use crate::bind::query::spark::calls::invalid;
use crate::bind::query::{Binder, Relation, distinct};
use crate::error::{Error, ErrorClass, Result};
use crate::functions::spark::Typed;
use crate::syntax::dataset::Sample;
use crate::table::arrays::{holds, is_variant_or_geo};

/// The most copies of a row that a sample with replacement may expect.
const MAX_EXPECTED_COPIES: f64 = 100.0;

/// The chances that a Poisson variable is at most 0, 1 and so on, until the rest is too small to matter.
fn poisson_steps(mean: f64) -> Vec<f64> {
    let (mut chance, mut steps) = ((-mean).exp(), vec![(-mean).exp()]);
    while let Some(&below) = steps.last().filter(|below| **below < 1.0 - 1e-12) {
        chance *= mean / steps.len() as f64;
        steps.push(below + chance);
    }
    steps
}

impl Binder<'_> {
    fn seeing<T>(
        &mut self,
        rows: &Relation,
        carried: &[Labelled],
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        Ok(self.within(Frame { columns: [&rows.columns, carried].concat(), ..Frame::default() }, bind)?.0)
    }

    pub(super) fn filtered(&mut self, rows: Relation, carried: &[Labelled], condition: &ast::Expr) -> Result<Relation> {
        let condition = self.seeing(&rows, carried, |binder| {
            let value = binder.value(condition)?;
            binder.frame()?.definitions.check_is_empty("a filter")?;
            binder.apply("as condition", [binder.with_type(value)?])
        })?;
        Ok(Relation { plan: self.decorrelator().node(plans::filter(rows.plan, [condition.expr])?)?, ..rows })
    }

    pub(super) fn sorted(&mut self, rows: Relation, carried: &[Labelled], keys: &[OrderByExpr]) -> Result<Relation> {
        let plan = self.seeing(&rows, carried, |binder| {
            let keys = binder.sort_keys(keys, |binder, key| {
                let value = binder.value(key)?;
                binder.key_column("key", value).map(Expr::Column)
            })?;
            let columns = keys.iter().filter_map(|key| key.expr.try_as_col()).cloned().collect();
            let input = Arc::new(binder.provide(rows.plan.clone(), columns, "cannot be sorted by here")?);
            Ok(LogicalPlan::Sort(Sort { expr: keys, input, fetch: None }))
        })?;
        Ok(Relation { plan, ..rows })
    }

    /// Of the rows with one key it keeps the first, if they have been sorted.
    pub(super) fn deduplicated(&mut self, rows: Relation, names: Option<&[String]>) -> Result<Relation> {
        let columns = visible(&rows.columns);
        let mut keys = Vec::new();
        for name in names.unwrap_or_default() {
            let before = keys.len();
            keys.extend(columns.iter().filter(|own| can_mean(&Ident::new(name), &own.label)).map(|own| &own.column));
            if keys.len() == before {
                let error = Error::of(ErrorClass::ColumnNotFound, format!("column {name} does not exist"));
                return Err(error.suggesting(name, columns.iter().map(|own| &own.label)));
            }
        }
        let (keys, all) = (distinct(keys), distinct(columns.iter().map(|own| &own.column)));
        if names.is_none() || keys.len() == all.len() {
            let bind =
                |binder: &mut Self| binder.frame().map(|frame| frame.outputs = columns).map(|()| Some(vec![all]));
            return self.grouped(rows, &[], bind);
        }
        let order = crate::bind::query::spark::order_of(&rows.plan);
        let plan = self.seeing(&rows, &[], |binder| {
            let number = binder.define(Kind::Window, "row_number()", row_number(values_of(&keys), order))?;
            let plan = binder.provide(rows.plan.clone(), vec![number.clone()], UNGROUPED)?;
            plans::filter(plan, [value_of(&number).eq(lit(1_u64))])
        })?;
        Ok(Relation { plan, columns })
    }

    /// A number from 0 to 1 that depends on the row's values, and not on the order in which the cores read the rows.
    fn repeatable_draw(&mut self, seed: i64) -> Result<Typed> {
        let columns = visible(&self.frame()?.columns);
        let all = columns.iter().map(|own| self.typed_column(own)).collect::<Result<Vec<_>>>()?;
        let is_opaque = |ty: &DataType| matches!(ty, DataType::Map(..)) || is_variant_or_geo(ty);
        let mut values: Vec<_> = all.iter().filter(|own| !holds(&own.ty, &is_opaque)).cloned().collect();
        // Equal rows draw apart by their numbers. Rows that only seem equal could swap those.
        if values.len() == all.len() {
            let keys = values_of(&distinct(columns.iter().map(|own| &own.column)));
            let number = self.define(Kind::Window, "row_number()", row_number(keys, Vec::new()))?;
            values.push(self.spark()?.cast_as(self.with_type(value_of(&number))?, "bigint", false)?);
        }
        let hash = self.apply("xxhash64", [vec![Typed::literal(seed)], values].concat())?;
        let bits = self.apply("shiftrightunsigned", [hash, Typed::literal(11)])?;
        self.apply("/", [bits, Typed::literal(2_f64.powi(53))])
    }

    pub(super) fn sample_of(&mut self, rows: Relation, sample: &Sample) -> Result<Relation> {
        let Sample { range, seed, with_replacement, is_repeatable } = sample.clone();
        let most = if with_replacement { MAX_EXPECTED_COPIES } else { 1.0 + 1e-6 };
        if !(0.0..=most).contains(&(range.end - range.start)) {
            return Err(invalid(format!("the fraction of a sample is from 0 to {most:.0}")));
        }
        let plan = self.seeing(&rows, &[], |binder| {
            let draw = match is_repeatable {
                true => binder.repeatable_draw(seed)?,
                false => binder.apply("rand", [Typed::literal(seed)])?,
            };
            let draw = binder.define(Kind::Scalar, "draw", draw.expr)?;
            if with_replacement {
                let is_passed =
                    |step| datafusion::logical_expr::cast(value_of(&draw).gt_eq(lit(step)), DataType::Int32);
                let count =
                    poisson_steps(range.end - range.start).into_iter().map(is_passed).reduce(|sum, one| sum + one);
                let count = Typed::new(count.unwrap_or_default(), DataType::Int32);
                let copies = binder.apply("array_repeat", [Typed::literal(true), count])?;
                let copy = binder.define_unnest("copy", copies.expr, false)?;
                return binder.provide(rows.plan.clone(), vec![copy], UNGROUPED);
            }
            let plan = binder.provide(rows.plan.clone(), vec![draw.clone()], UNGROUPED)?;
            plans::filter(plan, [value_of(&draw).gt_eq(lit(range.start)).and(value_of(&draw).lt(lit(range.end)))])
        })?;
        Ok(Relation { plan, columns: rows.columns.iter().filter(is_visible).cloned().collect() })
    }
}
