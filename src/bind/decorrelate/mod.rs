//! Turns subqueries into joins, one plan node at a time and from the innermost query outwards.
//!
//! A test such as EXISTS, IN or ANY becomes a semi, anti or mark join (`existence.rs`), and a
//! correlated value becomes a left join (`scalar.rs`). If the subquery's conditions on the outer row can simply be lifted
//! into that join, they are. Otherwise `push.rs` computes the subquery for all outer rows at once, by the general method
//! of Neumann and Kemper ("Unnesting Arbitrary Queries", 2015).
//!
//! All of this relies on column identities: a reference to an outer column belongs to whichever input has that column.
//! One that no input has is left for a query further out.

mod domain;
mod existence;
mod push;
mod scalar;

use std::sync::Arc;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Case, Expr, Join, JoinType, LogicalPlan, lit};
use datafusion::optimizer::AnalyzerRule;

use self::existence::Test;
use super::identity::Identities;
use super::plans::{self, below, columns_read, named, outer_column, replace, subquery_of, value_of, values_of};
use crate::error::{Error, Result};

#[derive(Clone, Copy)]
pub(crate) struct Decorrelator<'a> {
    pub identities: &'a Identities,
    /// The conditions of the CASEs round the subquery. It need not be computed for other rows, and may fail on them.
    pub guards: &'a [Expr],
}

/// DataFusion computes an uncorrelated value once, which no join would better.
fn is_for_us(expr: &Expr) -> bool {
    subquery_of(expr)
        .is_some_and(|query| !matches!(expr, Expr::ScalarSubquery(_)) || !query.outer_ref_columns.is_empty())
}

fn any_part(expr: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
    expr.exists(|part| Ok(test(part))).unwrap_or(true)
}

/// Of the node's own expressions.
fn any_expression(node: &LogicalPlan, test: impl Fn(&Expr) -> bool) -> bool {
    let stop_at =
        |expr: &Expr| Ok(if any_part(expr, &test) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    !matches!(node.apply_expressions(stop_at), Ok(TreeNodeRecursion::Continue))
}

/// The columns of `outer` that `plan` refers to.
fn correlation(plan: &LogicalPlan, outer: &DFSchema) -> Vec<Column> {
    plan.all_out_ref_exprs()
        .iter()
        .filter_map(outer_column)
        .filter(|column| outer.has_column(column))
        .cloned()
        .collect()
}

/// Makes plain columns of the references to `outer`, for an expression that moves to where its rows are.
fn localized(expr: Expr, outer: &DFSchema) -> Result<Expr> {
    replace(expr, |part| outer_column(part).filter(|column| outer.has_column(column)).map(value_of))
}

impl Decorrelator<'_> {
    /// The same rows and columns, without the subqueries of this one node.
    pub fn node(self, plan: LogicalPlan) -> Result<LogicalPlan> {
        if !any_expression(&plan, is_for_us) {
            return Ok(plan);
        }
        let columns = plan.schema().columns();
        let plan = match plan {
            LogicalPlan::Filter(filter) => self.filter(Arc::unwrap_or_clone(filter.input), filter.predicate)?,
            LogicalPlan::Join(join) => self.join(join)?,
            other @ (LogicalPlan::Projection(_)
            | LogicalPlan::Aggregate(_)
            | LogicalPlan::Window(_)
            | LogicalPlan::Sort(_)) => {
                let mut input = other.inputs()[0].clone();
                let names = NamePreserver::new(&other);
                let restate = |expr: Expr| {
                    let name = names.save(&expr);
                    Ok(name.restore(self.value(&mut input, expr)?))
                };
                let exprs = other.expressions().into_iter().map(restate).collect::<Result<_>>()?;
                other.with_new_exprs(exprs, vec![input])?
            }
            _ => return Err(Error::unsupported("a subquery cannot stand in this place")),
        };
        plans::project(plan, values_of(&columns))
    }

    /// Joins to `input` what `expr` needs, and gives the expression on those columns.
    fn value(self, input: &mut LogicalPlan, expr: Expr) -> Result<Expr> {
        let part = match expr {
            Expr::Case(case) => return self.case(input, case),
            other => other.map_children(|child| Ok(Transformed::yes(self.value(input, child)?)))?.data,
        };
        match &part {
            Expr::ScalarSubquery(query) if is_for_us(&part) => self.scalar(input, &query.subquery),
            _ if is_for_us(&part)
                && let Some(test) = Test::of(&part) =>
            {
                self.truth(input, test)
            }
            _ => Ok(part),
        }
    }

    fn case(self, input: &mut LogicalPlan, Case { expr, when_then_expr, else_expr }: Case) -> Result<Expr> {
        let operand = expr.map(|operand| self.value(input, *operand).map(Box::new)).transpose()?;
        // Restates a part that is computed only where the first of `whens` to hold gives true.
        let mut guarded = |part: Box<Expr>, whens: &[(Box<Expr>, Box<Expr>)], is_last_taken: bool| {
            if whens.is_empty() || !any_part(&part, is_for_us) {
                return self.value(input, *part).map(Box::new);
            }
            let branch = |(place, (when, _)): (usize, &(Box<Expr>, _))| {
                (when.clone(), Box::new(lit(is_last_taken && place + 1 == whens.len())))
            };
            let guard = Case::new(
                operand.clone(),
                whens.iter().enumerate().map(branch).collect(),
                Some(Box::new(lit(!is_last_taken))),
            );
            let guards = [self.guards, &[Expr::Case(guard)]].concat();
            Decorrelator { guards: &guards, ..self }.value(input, *part).map(Box::new)
        };
        let mut branches = Vec::new();
        for (when, then) in when_then_expr {
            let when = guarded(when, &branches, false)?;
            branches.push((when.clone(), Box::default()));
            let then = guarded(then, &branches, true)?;
            branches.pop();
            branches.push((when, then));
        }
        let otherwise = else_expr.map(|otherwise| guarded(otherwise, &branches, false)).transpose()?;
        Ok(Expr::Case(Case::new(operand, branches, otherwise)))
    }

    /// The plain conditions come first. They join the tables of FROM, and leave fewer rows to look up.
    fn filter(self, input: LogicalPlan, condition: Expr) -> Result<LogicalPlan> {
        let (ours, plain): (Vec<_>, Vec<_>) =
            split_conjunction_owned(condition).into_iter().partition(|one| any_part(one, is_for_us));
        ours.into_iter().try_fold(plans::filter(input, plain)?, |input, condition| self.keep_where(input, condition))
    }

    fn join(self, join: Join) -> Result<LogicalPlan> {
        let Join { left, right, on, filter, join_type, .. } = join;
        let (mut left, mut right) = (Arc::unwrap_or_clone(left), Arc::unwrap_or_clone(right));
        let conditions = on.into_iter().map(|(left, right)| left.eq(right)).chain(filter);
        let condition = conditions.reduce(Expr::and).ok_or_else(|| Error::internal("a join has lost its condition"))?;
        if join_type == JoinType::Inner {
            return self.filter(plans::join(left, right, join_type, [])?, condition);
        }
        let reads = |part: &Expr, side: &LogicalPlan| {
            columns_read(part).into_iter().any(|column| side.schema().has_column(column))
        };
        if any_part(&condition, |part| is_for_us(part) && reads(part, &left) && reads(part, &right)) {
            return match join_type {
                JoinType::Full => self.full_join(left, right, condition),
                JoinType::Right | JoinType::RightSemi | JoinType::RightAnti => {
                    self.lateral(right, left, join_type.swap(), vec![condition])
                }
                _ => self.lateral(left, right, join_type, vec![condition]),
            };
        }
        let condition = condition.transform_down(|part| {
            if !is_for_us(&part) {
                return Ok(Transformed::no(part));
            }
            let side = if reads(&part, &right) { &mut right } else { &mut left };
            Ok(Transformed::new(self.value(side, part)?, true, TreeNodeRecursion::Jump))
        });
        plans::join(left, right, join_type, [condition?.data])
    }

    /// A left join, and then the rows of `right` that nothing matches.
    fn full_join(self, left: LogicalPlan, right: LogicalPlan, condition: Expr) -> Result<LogicalPlan> {
        let (left, right) = (domain::repeatable(left)?, domain::repeatable(right)?);
        if condition.is_volatile() {
            return Err(Error::unsupported(
                "with random values, a subquery in the ON of a FULL JOIN can read only one of its sides",
            ));
        }
        let null = |(column, field): (Column, &FieldRef)| {
            Ok(named(lit(ScalarValue::try_new_null(field.data_type())?), &column))
        };
        let nulls =
            left.schema().columns().into_iter().zip(left.schema().fields()).map(null).collect::<Result<Vec<_>>>()?;
        let padded = [nulls, values_of(&right.schema().columns())].concat();
        let unmatched = self.lateral(right.clone(), left.clone(), JoinType::LeftAnti, vec![condition.clone()])?;
        let parts = [self.lateral(left, right, JoinType::Left, vec![condition])?, plans::project(unmatched, padded)?];
        // A union's columns lose their qualifiers.
        let columns = parts[0].schema().columns();
        let own: Vec<_> = columns.iter().map(|column| self.identities.fresh(&column.name)).collect();
        let renamed = |rows: LogicalPlan, from: &[Column], to: &[Column]| {
            plans::project(rows, from.iter().zip(to).map(|(from, to)| named(value_of(from), to)).collect())
        };
        let parts = parts.into_iter().map(|part| renamed(part, &columns, &own)).collect::<Result<_>>()?;
        renamed(plans::union(parts)?, &own, &columns)
    }

    /// Joins each row of `left` with the rows that `right` has for it.
    pub fn lateral(
        self,
        mut left: LogicalPlan,
        right: LogicalPlan,
        kind: JoinType,
        conditions: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        let own = right.schema().columns();
        let conditions = conditions.into_iter().flat_map(split_conjunction_owned);
        let (ours, mut conditions): (Vec<_>, Vec<_>) = conditions.partition(|one| any_part(one, is_for_us));
        // A condition with a subquery becomes a filter of the right side, to which the left side's columns are outer.
        let outer = |part: &Expr| {
            let column = part.try_as_col()?;
            let index = left.schema().maybe_index_of_column(column)?;
            Some(Expr::OuterReferenceColumn(Arc::clone(left.schema().field(index)), column.clone()))
        };
        let right =
            ours.into_iter().try_fold(right, |right, condition| self.keep_where(right, replace(condition, outer)?))?;
        let (right, same_keys) = self.for_each_row(&mut left, &right)?;
        conditions.extend(same_keys);
        let columns = [left.schema().columns(), own].concat();
        let joined = plans::join(left, right, kind, conditions)?;
        let columns: Vec<_> = columns.into_iter().filter(|column| joined.schema().has_column(column)).collect();
        plans::project(joined, values_of(&columns))
    }
}

/// For the plans that are put together after their expressions were bound, which are those of writes.
#[derive(Debug)]
pub(crate) struct Decorrelate;

impl AnalyzerRule for Decorrelate {
    fn name(&self) -> &str {
        "nunatak_decorrelate"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> datafusion::common::Result<LogicalPlan> {
        if !plan.exists(|node| Ok(any_expression(node, is_for_us)))? {
            return Ok(plan);
        }
        let identities = Identities::default();
        plan.apply_with_subqueries(|node| {
            for field in node.schema().fields() {
                identities.claim(field.name());
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        let decorrelator = Decorrelator { identities: &identities, guards: &[] };
        Ok(plan.transform_up_with_subqueries(|node| Ok(Transformed::yes(decorrelator.node(node)?)))?.data)
    }
}
