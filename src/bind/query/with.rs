//! WITH queries. Each is bound once, and each use gets columns of its own.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::TableReference;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::logical_expr::planner::ContextProvider;
use datafusion::sql::sqlparser::ast::{ObjectName, SetExpr, SetOperator, TableAlias, With};

use super::from::aliased;
use super::scope::Labelled;
use super::sets::{check_same_width, identities, is_by_name, keeps_repeats};
use super::{Binder, Order, Relation, refuse};
use crate::bind::names::pick;
use crate::error::{Error, ErrorClass, Result};

pub(super) struct WithQuery {
    name: String,
    relation: Relation,
    uses: usize,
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

    fn add_with_query(&mut self, relation: Relation, alias: &TableAlias) -> Result<()> {
        let relation = Relation { columns: aliased(relation.columns, Some(alias))?, ..relation };
        self.with_queries.push(WithQuery { name: alias.name.value.clone(), relation, uses: 0 });
        Ok(())
    }

    /// `None` if no WITH query has this name.
    pub(super) fn with_query(&mut self, name: &ObjectName) -> Result<Option<Relation>> {
        let [only] = &name.0[..] else { return Ok(None) };
        let Some(only) = only.as_ident() else { return Ok(None) };
        let Some(query) = pick(only, self.with_queries.iter_mut().rev(), |query| &query.name)? else { return Ok(None) };
        query.uses += 1;
        let relation = query.relation.clone();
        // Its names are all taken, so each column gets a new one.
        let Relation { plan, columns } = self.positional(relation)?;
        let copy = self.adopt(plan)?;
        let relabel = |(own, new): (Labelled, Labelled)| Labelled { column: new.column, ..own };
        Ok(Some(Relation { plan: copy.plan, columns: columns.into_iter().zip(copy.columns).map(relabel).collect() }))
    }

    /// The body of a query of WITH RECURSIVE. The last part of its union may read the rows that the last round added.
    pub(super) fn recursive_union(&mut self, body: &SetExpr, alias: &TableAlias) -> Result<Relation> {
        let SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right } = body else {
            return self.body(body, Order::Unseen);
        };
        let first = self.body(left, Order::Unseen)?;
        let first = self.renamed(&first)?;
        let name = self.tables.identities.fresh(&alias.name.value).name;
        let fields = first.plan.schema().fields().iter().map(|field| Field::clone(field).with_nullable(true));
        let source =
            self.tables.context.create_cte_work_table(&name, Arc::new(Schema::new(fields.collect::<Vec<_>>())))?;
        let mut last_round =
            self.adopt(LogicalPlanBuilder::scan(TableReference::bare(&*name), source, None)?.build()?)?;
        let relabel = |(own, first): (Labelled, &Labelled)| Labelled::new(&first.label, own.column);
        last_round.columns = last_round.columns.into_iter().zip(&first.columns).map(relabel).collect();

        self.add_with_query(last_round, alias)?;
        let next = self.body(right, Order::Unseen)?;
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
        let next = next.as_columns(&identities(&first.columns))?;
        let plan =
            LogicalPlanBuilder::from(first.plan).to_recursive_query(name, next, !keeps_repeats(*set_quantifier))?;
        Ok(Relation { plan: plan.build()?, columns: first.columns })
    }
}
