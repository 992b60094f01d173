//! The columns that a query computes, and the nodes that compute them.
//!
//! Binding an aggregate, a window call, `unnest` or an item of the select list only defines a column. Whatever uses it
//! reads that column, so nothing is computed twice, and a plan grows no faster than its statement.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use datafusion::common::{Column, NullHandling, UnnestOptions};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};

use super::Binder;
use crate::bind::plans::{self, columns_read, named, replace, value_of};
use crate::error::{Error, ErrorClass, Result};

/// In the order in which those that are ready get computed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Aggregate,
    Window,
    Scalar,
    /// Its expression is a list, and it has a row for each element. With `keeps_empty`, a list without any gives NULL.
    Unnest {
        keeps_empty: bool,
    },
}

#[derive(Debug, Clone)]
pub(super) struct Definition {
    pub kind: Kind,
    pub expr: Expr,
    pub column: Column,
    /// Its SQL, for messages.
    pub text: String,
}

impl Definition {
    pub fn misplaced(&self, place: &str) -> Error {
        let what = match self.kind {
            Kind::Aggregate => "an aggregate",
            Kind::Window => "a window function",
            Kind::Scalar | Kind::Unnest { .. } => "a function that gives rows",
        };
        Error::of(ErrorClass::InvalidStatement, format!("{} is {what}, which cannot stand in {place}", self.text))
    }
}

#[derive(Debug, Default)]
pub(super) struct Definitions {
    pub all: Vec<Definition>,
    indexes: HashMap<Column, usize>,
}

impl Definitions {
    pub fn get(&self, column: &Column) -> Option<&Definition> {
        self.all.get(*self.indexes.get(column)?)
    }

    pub fn add(&mut self, definition: Definition) {
        self.indexes.insert(definition.column.clone(), self.all.len());
        self.all.push(definition);
    }

    /// An earlier definition that computes the same.
    pub fn equal_to(&self, kind: Kind, expr: &Expr) -> Option<&Column> {
        self.all.iter().find(|other| other.kind == kind && other.expr == *expr).map(|other| &other.column)
    }

    pub fn columns(&self, is_wanted: impl Fn(Kind) -> bool) -> Vec<Column> {
        self.all.iter().filter(|one| is_wanted(one.kind)).map(|one| one.column.clone()).collect()
    }

    pub fn check_is_empty(&self, place: &str) -> Result<()> {
        self.all.first().map_or(Ok(()), |first| Err(first.misplaced(place)))
    }

    /// An aggregate or a window call that these columns are computed from.
    pub fn call_behind<'c>(&'c self, columns: impl IntoIterator<Item = &'c Column>) -> Option<&'c Definition> {
        let (mut pending, mut seen): (Vec<_>, _) = (columns.into_iter().collect(), HashSet::new());
        while let Some(column) = pending.pop() {
            match self.get(column).filter(|_| seen.insert(column)) {
                Some(call @ Definition { kind: Kind::Aggregate | Kind::Window, .. }) => return Some(call),
                Some(other) => pending.extend(columns_read(&other.expr)),
                None => {}
            }
        }
        None
    }

    /// The length of the longest chain of `unnest` that is built on a column, among the `pending` definitions.
    fn unnests_above(&self, column: &Column, pending: &BTreeMap<usize, Vec<Column>>) -> usize {
        let mut lengths = HashMap::from([(column, 0)]);
        // A definition reads only earlier ones.
        for (index, read) in pending {
            if let Some(below) = read.iter().filter_map(|column| lengths.get(column)).max().copied() {
                let own = &self.all[*index];
                lengths.insert(&own.column, below + usize::from(matches!(own.kind, Kind::Unnest { .. })));
            }
        }
        lengths.into_values().max().unwrap_or(0)
    }

    /// Makes the chosen definitions read `columns` wherever they would compute the same again. After GROUP BY `a + 1`, the
    /// rows have that key and no `a`.
    pub fn reuse(&mut self, columns: &[Column], is_chosen: impl Fn(&Definition) -> bool) -> Result<()> {
        let computed = columns.iter().filter_map(|column| self.get(column)).filter(|one| one.kind == Kind::Scalar);
        // A function may need a constant argument to stay one.
        let known: Vec<_> = computed.filter(|one| !columns_read(&one.expr).is_empty()).cloned().collect();
        if known.is_empty() {
            return Ok(());
        }
        let columns: HashSet<_> = columns.iter().collect();
        for definition in self.all.iter_mut().filter(|one| is_chosen(one) && !columns.contains(&one.column)) {
            let reused = |part: &Expr| known.iter().find(|one| one.expr == *part).map(|one| value_of(&one.column));
            definition.expr = replace(std::mem::take(&mut definition.expr), reused)?;
        }
        Ok(())
    }
}

impl Binder<'_> {
    /// Defines a column of the innermost frame.
    pub(super) fn define(&mut self, kind: Kind, text: &str, expr: Expr) -> Result<Column> {
        let column = self.column_for(text, &expr)?;
        self.frame()?.definitions.add(Definition { kind, expr, column: column.clone(), text: text.to_owned() });
        Ok(column)
    }

    /// A column with the value of `expr`: the expression itself if it is one, or else one that has that value already.
    pub(super) fn key_column(&mut self, text: &str, expr: Expr) -> Result<Column> {
        match expr {
            Expr::Column(column) => Ok(column),
            _ if let Some(known) = self.frame()?.definitions.equal_to(Kind::Scalar, &expr) => Ok(known.clone()),
            _ => self.define(Kind::Scalar, text, expr),
        }
    }

    /// The definitions that `plan` lacks for `wanted`, by their indexes, each with the columns that it reads.
    fn missing(&mut self, plan: &LogicalPlan, wanted: Vec<Column>, why: &str) -> Result<BTreeMap<usize, Vec<Column>>> {
        let present: HashSet<_> = plan.schema().columns().into_iter().collect();
        let (frame, mut pending, mut missing) = (self.frame()?, wanted, BTreeMap::new());
        while let Some(column) = pending.pop() {
            match frame.definitions.indexes.get(&column) {
                _ if present.contains(&column) => {}
                Some(index) if missing.contains_key(index) => {}
                Some(index) if frame.definitions.all[*index].kind != Kind::Aggregate => {
                    let read: Vec<_> = columns_read(&frame.definitions.all[*index].expr).into_iter().cloned().collect();
                    pending.extend(read.iter().cloned());
                    missing.insert(*index, read);
                }
                Some(index) => {
                    let cause = format!("{} {why}", frame.definitions.all[*index].text);
                    return Err(Error::of(ErrorClass::InvalidStatement, cause));
                }
                None if let Some(own) = frame.columns.iter().find(|own| own.column == column) => {
                    let cause = format!("column {} {why}", own.label);
                    return Err(Error::of(ErrorClass::InvalidStatement, cause).about(&own.label));
                }
                // A subquery reads it from a query further out.
                None => {}
            }
        }
        Ok(missing)
    }

    /// Adds those of `wanted` that the plan lacks. `why` ends the message about a column that the rows no longer have.
    pub(super) fn provide(&mut self, mut plan: LogicalPlan, wanted: Vec<Column>, why: &str) -> Result<LogicalPlan> {
        let mut missing = self.missing(&plan, wanted, why)?;
        loop {
            let definitions = &self.frame()?.definitions;
            let is_missing = |column| definitions.indexes.get(column).is_some_and(|index| missing.contains_key(index));
            let ready = missing.iter().filter(|(_, read)| !read.iter().any(is_missing)).map(|(index, _)| *index);
            let ready: Vec<_> = ready.map(|index| (index, definitions.all[index].clone())).collect();
            // Lists are unnested side by side. Those that are unnested again come first, so that the last rounds meet.
            let rank = |(_, one): &(usize, Definition)| match one.kind {
                Kind::Unnest { .. } => (true, Reverse(definitions.unnests_above(&one.column, &missing)), one.kind),
                other => (false, Reverse(0), other),
            };
            let Some(first @ (.., kind)) = ready.iter().map(rank).min() else { return Ok(plan) };
            let (indexes, layer): (Vec<_>, Vec<_>) = ready.into_iter().filter(|one| rank(one) == first).unzip();
            for index in indexes {
                missing.remove(&index);
            }
            plan = self.compute(plan, kind, layer)?;
        }
    }

    fn compute(&self, plan: LogicalPlan, kind: Kind, layer: Vec<Definition>) -> Result<LogicalPlan> {
        if kind == Kind::Window {
            return self.compute_windows(plan, layer);
        }
        let columns = layer.iter().map(|one| one.column.clone()).collect();
        let plan = self
            .decorrelator()
            .node(plans::extend(plan, layer.into_iter().map(|one| named(one.expr, &one.column)))?)?;
        let Kind::Unnest { keeps_empty } = kind else { return Ok(plan) };
        let nulls = if keeps_empty { NullHandling::PreserveAndExpandEmpty } else { NullHandling::Drop };
        let options = UnnestOptions::new().with_null_handling(nulls);
        Ok(LogicalPlanBuilder::from(plan).unnest_columns_with_options(columns, options)?.build()?)
    }

    /// The expression that defines a column, and `plan` with all that it reads.
    pub(super) fn inline(
        &mut self,
        plan: LogicalPlan,
        columns: &[Column],
        why: &str,
    ) -> Result<(LogicalPlan, Vec<Expr>)> {
        let present: HashSet<_> = plan.schema().columns().into_iter().collect();
        let definitions = &self.frame()?.definitions;
        let scalar =
            |column| definitions.get(column).filter(|one| one.kind == Kind::Scalar && !present.contains(column));
        let mut read: Vec<_> = columns
            .iter()
            .flat_map(|column| scalar(column).map_or(vec![column], |one| columns_read(&one.expr)))
            .cloned()
            .collect();
        let exprs: Vec<_> = columns.iter().map(|column| scalar(column).map(|one| one.expr.clone())).collect();
        read.dedup();
        let plan = self.provide(plan, read, why)?;
        // One of the columns may have been computed for another, and must not be drawn again if it is random.
        let present: HashSet<_> = plan.schema().columns().into_iter().collect();
        let value = |(column, expr): (&Column, Option<Expr>)| {
            expr.filter(|_| !present.contains(column)).unwrap_or_else(|| value_of(column))
        };
        Ok((plan, columns.iter().zip(exprs).map(value).collect()))
    }

    /// A plan with just these columns.
    pub(super) fn project(&mut self, plan: LogicalPlan, columns: &[Column], why: &str) -> Result<LogicalPlan> {
        let (plan, exprs) = self.inline(plan, columns, why)?;
        let exprs = exprs.into_iter().zip(columns).map(|(expr, column)| named(expr, column)).collect();
        self.decorrelator().node(plans::project(plan, exprs)?)
    }

    /// The rows for which the column `condition` is true.
    pub(super) fn filter(&mut self, plan: LogicalPlan, condition: Option<Column>, why: &str) -> Result<LogicalPlan> {
        let Some(condition) = condition else { return Ok(plan) };
        let (plan, conditions) = self.inline(plan, &[condition], why)?;
        self.decorrelator().node(plans::filter(plan, conditions)?)
    }
}
