//! EXISTS, IN, ANY and ALL. Each asks whether a subquery has a row that fits some conditions.

use std::sync::Arc;

use datafusion::common::{Column, ScalarValue, TableReference};
use datafusion::logical_expr::expr::SetQuantifier;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, FetchType, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, SubqueryAlias};
use datafusion::logical_expr::{binary_expr, lit, when};

use super::{Decorrelator, any_part, below, correlation, localized};
use crate::bind::identity::MARK;
use crate::bind::plans::{self, count_rows, named, outer_column, replace, value_of, values_of};
use crate::error::Result;

/// `operands op ANY (rows)`. EXISTS has no operands.
pub(super) struct Test {
    rows: LogicalPlan,
    operands: Vec<Expr>,
    op: Operator,
    is_negated: bool,
}

impl Test {
    /// `None` unless `expr` is such a test, under any number of NOTs.
    pub fn of(expr: &Expr) -> Option<Self> {
        let (query, operands, op, is_negated) = match expr {
            Expr::Not(inner) => return Self::of(inner).map(|test| Self { is_negated: !test.is_negated, ..test }),
            Expr::Exists(test) => (&test.subquery, Vec::new(), Operator::Eq, test.negated),
            Expr::InSubquery(test) => {
                let operands = match &*test.expr {
                    Expr::ScalarFunction(row) if test.subquery.subquery.schema().fields().len() > 1 => row.args.clone(),
                    single => vec![single.clone()],
                };
                (&test.subquery, operands, Operator::Eq, test.negated)
            }
            Expr::SetComparison(test) => {
                let is_all = test.quantifier == SetQuantifier::All;
                (&test.subquery, vec![(*test.expr).clone()], if is_all { test.op.negate()? } else { test.op }, is_all)
            }
            _ => return None,
        };
        Some(Self { rows: LogicalPlan::clone(&query.subquery), operands, op, is_negated })
    }

    fn comparisons(&self) -> Vec<Expr> {
        let pairs = self.operands.iter().zip(self.rows.schema().columns());
        pairs.map(|(operand, column)| binary_expr(operand.clone(), self.op, Expr::Column(column))).collect()
    }
}

/// Rows that no longer refer to the outer row, and the conditions under which one of them fits it.
struct Probe {
    rows: LogicalPlan,
    conditions: Vec<Expr>,
}

impl Probe {
    /// The answer, if it is the same for all outer rows that fit the conditions. A count is computed once, where a join
    /// would have no key.
    fn without_join(&self, count: impl FnOnce() -> Column) -> Result<Option<Expr>> {
        let reads_rows = |one: &Expr| one.column_refs().into_iter().any(|column| self.rows.schema().has_column(column));
        if self.conditions.iter().any(reads_rows) || !self.rows.all_out_ref_exprs().is_empty() {
            return Ok(None);
        }
        let first = LogicalPlanBuilder::from(self.rows.clone()).limit(0, Some(1))?.build()?;
        let count = plans::aggregate(first, Vec::new(), vec![named(count_rows(), &count())])?;
        let has_row = Expr::ScalarSubquery(plans::subquery(count)).gt(lit(0_i64));
        Ok(Some(self.conditions.iter().fold(has_row, |all, one| all.and(one.clone().is_true()))))
    }
}

impl Decorrelator<'_> {
    /// The rows of `input` for which `condition` is true. They may have more columns.
    pub(super) fn keep_where(self, mut input: LogicalPlan, condition: Expr) -> Result<LogicalPlan> {
        let Some(test) = Test::of(&condition) else {
            let condition = self.is_true(&mut input, condition)?;
            return plans::filter(input, [condition]);
        };
        let test = self.with_plain_operands(&mut input, test)?;
        let probe = self.probe(&mut input, test.rows.clone(), test.comparisons())?;
        let mut input = match probe.without_join(|| self.identities.fresh("rows"))? {
            Some(fits) => plans::filter(input, [if test.is_negated { !fits } else { fits }])?,
            None => plans::join(
                input,
                probe.rows,
                if test.is_negated { JoinType::LeftAnti } else { JoinType::LeftSemi },
                probe.conditions,
            )?,
        };
        let is_unknown = if test.is_negated { self.is_unknown(&mut input, &test)? } else { None };
        plans::filter(input, is_unknown.map(|is_unknown| !is_unknown))
    }

    /// Like [`Decorrelator::value`], where NULL and false count alike.
    fn is_true(self, input: &mut LogicalPlan, condition: Expr) -> Result<Expr> {
        match (Test::of(&condition), condition) {
            (Some(test), _) if !test.is_negated => {
                let test = self.with_plain_operands(input, test)?;
                self.has_row(input, &test.rows, test.comparisons())
            }
            (_, Expr::BinaryExpr(both)) if matches!(both.op, Operator::And | Operator::Or) => {
                Ok(binary_expr(self.is_true(input, *both.left)?, both.op, self.is_true(input, *both.right)?))
            }
            (_, other) => self.value(input, other),
        }
    }

    /// True if a row fits, and else NULL if a comparison with one is NULL.
    pub(super) fn truth(self, input: &mut LogicalPlan, test: Test) -> Result<Expr> {
        let test = self.with_plain_operands(input, test)?;
        let fits = self.has_row(input, &test.rows, test.comparisons())?;
        let value = match self.is_unknown(input, &test)? {
            Some(is_unknown) => {
                when(fits, lit(true)).when(is_unknown, lit(ScalarValue::Boolean(None))).otherwise(lit(false))?
            }
            None => fits,
        };
        Ok(if test.is_negated { !value } else { value })
    }

    /// An operand is used several times, so one that is random must be drawn before.
    fn with_plain_operands(self, input: &mut LogicalPlan, mut test: Test) -> Result<Test> {
        for operand in &mut test.operands {
            *operand = self.value(input, std::mem::take(operand))?;
            if operand.is_volatile() {
                let column = self.identities.fresh("operand");
                *input = plans::extend(input.clone(), [named(std::mem::replace(operand, value_of(&column)), &column)])?;
            }
        }
        Ok(test)
    }

    /// Whether the comparison with some row is NULL, given that none fits. `None` if it cannot be.
    fn is_unknown(self, input: &mut LogicalPlan, test: &Test) -> Result<Option<Expr>> {
        Ok(match (&test.operands[..], &test.rows.schema().columns()[..]) {
            ([], _) => None,
            // Neither of these compares each outer row with each inner one.
            ([operand], [column]) => {
                let has_null = self.has_row(input, &test.rows, vec![value_of(column).is_null()])?;
                Some(has_null.or(operand.clone().is_null().and(self.has_row(input, &test.rows, Vec::new())?)))
            }
            _ => Some(self.has_row(
                input,
                &test.rows,
                test.comparisons().into_iter().map(Expr::is_not_false).collect(),
            )?),
        })
    }

    /// It is never NULL.
    fn has_row(self, input: &mut LogicalPlan, rows: &LogicalPlan, conditions: Vec<Expr>) -> Result<Expr> {
        let probe = self.probe(input, rows.clone(), conditions)?;
        if let Some(answer) = probe.without_join(|| self.identities.fresh("rows"))? {
            return Ok(answer);
        }
        // The join names its column after the one qualifier of its right side.
        let found = self.identities.fresh("found");
        let alias = TableReference::bare(&*found.name);
        let qualified = |part: &Expr| {
            let column = part.try_as_col().filter(|column| probe.rows.schema().has_column(column))?;
            Some(Expr::Column(Column::new(Some(alias.clone()), &column.name)))
        };
        let conditions =
            probe.conditions.iter().map(|one| replace(one.clone(), qualified)).collect::<Result<Vec<_>>>()?;
        let rows = LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(Arc::new(probe.rows), alias.clone())?);
        let mut columns = values_of(&input.schema().columns());
        columns.push(named(Expr::Column(Column::new(Some(alias), MARK)), &found));
        *input = plans::project(plans::join(input.clone(), rows, JoinType::LeftMark, conditions)?, columns)?;
        Ok(value_of(&found))
    }

    /// Lifts the conditions on the outer row out of the top of `rows`, through the nodes that don't change whether a row
    /// exists. What still refers to the outer row below those is computed for all outer rows at once.
    fn probe(self, input: &mut LogicalPlan, mut rows: LogicalPlan, mut conditions: Vec<Expr>) -> Result<Probe> {
        let outer = &Arc::clone(input.schema());
        while !correlation(&rows, outer).is_empty() {
            let next = match &rows {
                LogicalPlan::Filter(filter) if !filter.predicate.is_volatile() => {
                    conditions.splice(..0, split_conjunction_owned(filter.predicate.clone()));
                    &filter.input
                }
                LogicalPlan::Projection(projection) if !projection.expr.iter().any(Expr::is_volatile) => {
                    conditions = conditions.into_iter().map(|one| below(one, projection)).collect::<Result<_>>()?;
                    &projection.input
                }
                LogicalPlan::Aggregate(distinct)
                    if distinct.aggr_expr.is_empty()
                        && distinct.group_expr.iter().all(|key| key.try_as_col().is_some()) =>
                {
                    &distinct.input
                }
                LogicalPlan::Sort(sort) => &sort.input,
                LogicalPlan::Limit(limit)
                    if conditions.is_empty()
                        && limit.skip.is_none()
                        && matches!(limit.get_fetch_type(), Ok(FetchType::Literal(Some(1..)))) =>
                {
                    &limit.input
                }
                _ => {
                    let same_keys;
                    (rows, same_keys) = self.for_each_row(input, &rows)?;
                    conditions.extend(same_keys);
                    break;
                }
            };
            rows = LogicalPlan::clone(next);
        }
        let reads_outer =
            |part: &Expr| part.try_as_col().or(outer_column(part)).is_some_and(|column| outer.has_column(column));
        let (conditions, own): (Vec<_>, Vec<_>) = conditions.into_iter().partition(|one| any_part(one, reads_outer));
        let conditions = conditions.into_iter().map(|one| localized(one, outer)).collect::<Result<_>>()?;
        Ok(Probe { rows: plans::filter(rows, own)?, conditions })
    }
}
