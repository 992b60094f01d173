//! WITH queries. Each is bound once, and each use gets columns of its own.

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::sql::sqlparser::ast::{ObjectName, TableAlias, With};

use super::scope::Labelled;
use super::{Binder, Order, Relation, refuse};
use crate::bind::names::{can_mean, pick};
use crate::error::{Error, ErrorClass, Result};

/// A WITH query is copied for each use, so a chain of them that each use the one before twice would double at each step.
const MAX_COPIED_NODES: usize = 20_000;

pub(super) struct WithQuery {
    name: String,
    relation: Relation,
    pub uses: usize,
}

impl Binder<'_> {
    pub(super) fn with(&mut self, with: &With) -> Result<()> {
        let first = self.with_queries.len();
        for query in &with.cte_tables {
            let name = &query.alias.name;
            refuse([(query.from.is_some(), "FROM after a WITH query")])?;
            if self.with_queries[first..].iter().any(|other| other.name == name.value) {
                return Err(
                    Error::of(ErrorClass::InvalidStatement, format!("WITH has two queries named {name}")).at(name.span)
                );
            }
            let relation = self.query_of(&query.query, Order::Unseen, with.recursive.then_some(&query.alias))?;
            self.add_with_query(relation, &query.alias)?;
        }
        Ok(())
    }

    /// Binds the WITH before a write, which cannot see the row that is being written.
    pub(super) fn begin_statement_with(&mut self) -> Result<()> {
        let Some(with) = self.statement_with.take() else { return Ok(()) };
        let frames = std::mem::take(&mut self.frames);
        let bound = self.with(with);
        self.frames = frames;
        bound
    }

    pub(super) fn add_with_query(&mut self, relation: Relation, alias: &TableAlias) -> Result<()> {
        let relation = self.aliased(relation, Some(alias))?;
        self.with_queries.push(WithQuery { name: alias.name.value.clone(), relation, uses: 0 });
        Ok(())
    }

    /// `None` if no WITH query has this name.
    pub(super) fn with_query(&mut self, name: &ObjectName) -> Result<Option<Relation>> {
        let [only] = &name.0[..] else { return Ok(None) };
        let Some(only) = only.as_ident() else { return Ok(None) };
        let (is_spark, mut known) = (self.is_spark(), self.with_queries.iter_mut().rev());
        let found = match is_spark {
            true => known.find(|query| can_mean(only, &query.name)),
            false => pick(only, known, |query| &query.name)?,
        };
        let Some(query) = found else { return Ok(None) };
        query.uses += 1;
        let relation = query.relation.clone();
        if query.uses > 1 {
            relation.plan.apply_with_subqueries(|_| {
                self.copied_nodes += 1;
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        if self.copied_nodes > MAX_COPIED_NODES {
            let cause = format!(
                "the WITH queries use each other so often that their copies have over {MAX_COPIED_NODES} steps; store one in a table first"
            );
            return Err(Error::of(ErrorClass::LimitExceeded, cause).at(only.span));
        }
        // Its names are all taken, so each column gets a new one.
        let Relation { plan, columns } = self.positional(relation)?;
        let copy = self.adopt(plan)?;
        let relabel = |(own, new): (Labelled, Labelled)| Labelled { column: new.column, ..own };
        Ok(Some(Relation { plan: copy.plan, columns: columns.into_iter().zip(copy.columns).map(relabel).collect() }))
    }
}
