//! The queries of WITH RECURSIVE.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::planner::ContextProvider;
use datafusion::logical_expr::{JoinType, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{SetExpr, SetOperator, TableAlias};

use super::scope::Labelled;
use super::sets::{check_same_width, identities, is_by_name, keeps_repeats};
use super::{Binder, Order, Relation, refuse};
use crate::bind::plans::{last_round, round_of};
use crate::error::{Error, ErrorClass, Result};

/// Whether rows come from the last round of the recursive query `name`.
fn reads(plan: &LogicalPlan, name: &str) -> bool {
    plan.exists(|node| Ok(round_of(node) == Some(name))).unwrap_or(true)
}

impl Binder<'_> {
    /// The body of a query of WITH RECURSIVE. The last part of its union may read the rows that the last round added.
    pub(super) fn recursive_union(&mut self, body: &SetExpr, alias: &TableAlias) -> Result<Relation> {
        let SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right } = body else {
            return self.body(body, Order::Unseen);
        };
        let first = self.before_recursion(alias, |binder| binder.body(left, Order::Unseen))?;
        let first = self.renamed(&first)?;
        let name = self.tables.identities.fresh(&alias.name.value).name;
        let mut round = self.adopt(last_round(&name, first.plan.schema().fields())?)?;
        let relabel = |(own, first): (Labelled, &Labelled)| Labelled::new(&first.label, own.column);
        round.columns = round.columns.into_iter().zip(&first.columns).map(relabel).collect();

        self.add_with_query(round, alias)?;
        // Format 1 had no checks, and its views keep their rows.
        let outer = self.recursions.len();
        self.recursions.extend((!self.takes_first_names).then(|| (alias.name.clone(), name.clone())));
        let next = self.body(right, Order::Unseen);
        self.recursions.truncate(outer);
        let next = next?;
        match self.with_queries.pop().map_or(0, |query| query.uses) {
            0 => return self.union(vec![first, next], *set_quantifier),
            1 => {}
            _ => {
                let cause = format!("the recursive query {} can name itself only once", alias.name);
                return Err(Error::of(ErrorClass::InvalidStatement, cause).at(alias.name.span));
            }
        }
        refuse([
            (is_by_name(*set_quantifier), "a recursive UNION BY NAME"),
            (!self.tables.context.options().execution.enable_recursive_ctes, "with this session's settings, recursion"),
        ])?;
        check_same_width(SetOperator::Union, &first, &next)?;
        let next = if self.is_spark() { self.in_types_of(next, &first)? } else { next };
        let next = next.as_columns(&identities(&first.columns))?;
        let plan = LogicalPlanBuilder::from(Arc::new(first.plan)).to_recursive_query(
            name,
            next,
            !keeps_repeats(*set_quantifier),
        )?;
        Ok(Relation { plan: plan.build()?, columns: first.columns })
    }

    /// Gives the real cause if a query names itself where it has no rows yet.
    pub(super) fn before_recursion<T>(
        &mut self,
        alias: &TableAlias,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.unstarted.push(alias.name.clone());
        let bound = bind(self);
        self.unstarted.pop();
        bound
    }

    /// Each round sees only the rows of the one before. So the standard forbids what would need all rows at once, or what
    /// would take a row back when more rows come.
    pub(super) fn check_is_not_recursive(&self, rows: &LogicalPlan, place: &str) -> Result<()> {
        match self.recursions.iter().find(|(_, name)| reads(rows, name)) {
            Some((written, _)) => {
                let cause = format!("the recursive query {written} cannot name itself {place}");
                Err(Error::of(ErrorClass::InvalidStatement, cause).at(written.span))
            }
            None => Ok(()),
        }
    }

    pub(super) fn check_recursive_join(&self, left: &LogicalPlan, right: &LogicalPlan, kind: JoinType) -> Result<()> {
        use JoinType::*;
        let sides = [(left, matches!(kind, Right | Full | RightAnti)), (right, matches!(kind, Left | Full | LeftAnti))];
        let mut optional = sides.into_iter().filter(|(_, is_optional)| *is_optional);
        optional
            .try_for_each(|(side, _)| self.check_is_not_recursive(side, "on the side of a join that may lack a match"))
    }
}
