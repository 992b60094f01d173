//! GROUP BY. Its keys are always columns, and ROLLUP and CUBE become the sets that they stand for.

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, FunctionalDependence};
use datafusion::logical_expr::{Expr, GroupingSet, LogicalPlan, lit};
use datafusion::sql::sqlparser::ast::{self, GroupByExpr, GroupByWithModifier};

use super::definitions::{Definition, Kind};
use super::scope::Frame;
use super::select::UNGROUPED;
use super::{Binder, distinct};
use crate::bind::plans::{self, columns_read, count_rows, named, values_of};
use crate::error::{Error, ErrorClass, Result};
use crate::upstream::without_derived_keys;

const MAX_GROUPING_SETS: usize = 4096;

type Sets = Vec<Vec<Column>>;

fn too_many_sets() -> Error {
    Error::of(ErrorClass::LimitExceeded, format!("a GROUP BY can have at most {MAX_GROUPING_SETS} grouping sets"))
}

/// Each set of `left` with each of `right`.
fn product(left: &Sets, right: &Sets) -> Result<Sets> {
    if left.len() * right.len() > MAX_GROUPING_SETS {
        return Err(too_many_sets());
    }
    Ok(left.iter().flat_map(|left| right.iter().map(move |right| distinct(left.iter().chain(right)))).collect())
}

fn rollup(terms: &Sets) -> Sets {
    (0..=terms.len()).rev().map(|length| distinct(terms[..length].iter().flatten())).collect()
}

fn cube(terms: &Sets) -> Result<Sets> {
    terms.iter().try_fold(vec![Vec::new()], |sets, term| product(&sets, &vec![term.clone(), Vec::new()]))
}

/// The other columns of the tables whose declared key is among `keys`. Each has one value in a group.
fn determined_by(keys: &[Column], plan: &LogicalPlan) -> Result<Vec<Column>> {
    if plan.schema().functional_dependencies().is_empty() {
        return Ok(Vec::new());
    }
    let plan = plan.clone().transform_up(without_derived_keys)?.data;
    let (columns, declared) = (plan.schema().columns(), plan.schema().functional_dependencies());
    let has_key = |one: &&FunctionalDependence| {
        !one.nullable && one.source_indices.iter().all(|index| keys.contains(&columns[*index]))
    };
    let determined = declared.iter().filter(has_key).flat_map(|one| &one.target_indices).map(|index| &columns[*index]);
    Ok(distinct(determined.filter(|column| !keys.contains(column))))
}

fn is_grouping_call(definition: &Definition) -> bool {
    matches!(&definition.expr, Expr::AggregateFunction(call) if call.func.name() == "grouping")
}

impl Binder<'_> {
    /// `None` if there is no GROUP BY.
    pub(super) fn grouping_sets(&mut self, group_by: &GroupByExpr) -> Result<Option<Sets>> {
        let is_all =
            |key: &ast::Expr| matches!(key, ast::Expr::Identifier(name) if name.value.eq_ignore_ascii_case("all"));
        if self.is_spark()
            && matches!(group_by, GroupByExpr::Expressions(keys, modifiers) if keys.len() == 1 && is_all(&keys[0]) && modifiers.is_empty())
            && !self.has_column_all()
        {
            return self.grouping_sets(&GroupByExpr::All(Vec::new()));
        }
        let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = group_by;
        let elements: Vec<Sets> = match group_by {
            GroupByExpr::Expressions(keys, _) if keys.is_empty() && modifiers.is_empty() => return Ok(None),
            GroupByExpr::Expressions(keys, _) => keys.iter().map(|key| self.element(key)).collect::<Result<_>>()?,
            GroupByExpr::All(_) => {
                let frame = self.frame()?;
                let outputs = frame.outputs.iter().map(|output| &output.column);
                let keys = outputs.filter(|column| frame.definitions.call_behind([*column]).is_none());
                keys.map(|key| vec![vec![key.clone()]]).collect()
            }
        };
        let terms = || elements.iter().map(|sets| sets.concat()).collect::<Sets>();
        let are_plain = elements.iter().all(|sets| sets.len() == 1);
        Ok(Some(match &modifiers[..] {
            [] if are_plain => vec![distinct(elements.iter().flatten().flatten())],
            [] => elements.iter().try_fold(vec![Vec::new()], |sets, element| product(&sets, element))?,
            [GroupByWithModifier::Rollup] if are_plain => rollup(&terms()),
            [GroupByWithModifier::Cube] if are_plain => cube(&terms())?,
            [GroupByWithModifier::GroupingSets(sets)] => self.element(sets)?,
            [other, ..] => return Err(Error::unsupported(format!("GROUP BY ... {other} is not supported here"))),
        }))
    }

    fn element(&mut self, key: &ast::Expr) -> Result<Sets> {
        match key {
            ast::Expr::Rollup(terms) => Ok(rollup(&self.terms(terms)?)),
            ast::Expr::Cube(terms) => cube(&self.terms(terms)?),
            ast::Expr::GroupingSets(sets) => {
                let mut all = Vec::new();
                for set in sets {
                    all.extend(set.iter().try_fold(vec![Vec::new()], |sets, key| product(&sets, &self.element(key)?))?);
                }
                if all.len() > MAX_GROUPING_SETS { Err(too_many_sets()) } else { Ok(all) }
            }
            // Inside GROUPING SETS, the parser takes these for calls.
            ast::Expr::Function(call)
                if let name @ ("rollup" | "cube") = &*call.name.to_string().to_lowercase()
                    && let Some(arguments) = super::calls::plain_arguments(call) =>
            {
                let terms =
                    arguments.into_iter().map(|term| Ok(self.element(term)?.concat())).collect::<Result<Sets>>()?;
                if name == "cube" { cube(&terms) } else { Ok(rollup(&terms)) }
            }
            ast::Expr::Tuple(keys) => self.terms(std::slice::from_ref(keys)),
            _ => Ok(vec![vec![self.output_or_value(key, "GROUP BY")?]]),
        }
    }

    fn terms(&mut self, terms: &[Vec<ast::Expr>]) -> Result<Sets> {
        terms.iter().map(|keys| keys.iter().map(|key| self.output_or_value(key, "GROUP BY")).collect()).collect()
    }

    /// Aggregates the rows, if the query has a GROUP BY, an aggregate or a HAVING.
    pub(super) fn group(&mut self, plan: LogicalPlan, sets: Option<Sets>, has_having: bool) -> Result<LogicalPlan> {
        let Frame { definitions, read, .. } = self.frame()?;
        if sets.is_none() && !has_having && definitions.all.iter().all(|one| one.kind != Kind::Aggregate) {
            return Ok(plan);
        }
        let mut sets = sets.unwrap_or_else(|| vec![Vec::new()]);
        if let [only] = &mut sets[..] {
            only.extend(determined_by(only, &plan)?.into_iter().filter(|column| read.contains(column)));
        }
        let keys = distinct(sets.iter().flatten());
        if let Some(call) = definitions.call_behind(&keys) {
            return Err(call.misplaced("GROUP BY"));
        }
        definitions.reuse(&keys, is_grouping_call)?;
        let calls: Vec<_> = definitions.all.iter().filter(|one| one.kind == Kind::Aggregate).cloned().collect();
        let arguments = distinct(calls.iter().flat_map(|call| columns_read(&call.expr)));
        if let Some(call) = definitions.call_behind(&arguments) {
            return Err(call.misplaced("an aggregate"));
        }
        let mut plan = self.provide(plan, [&keys[..], &arguments].concat(), UNGROUPED)?;
        if self.is_spark() {
            plan = self.with_sorted_maps(plan, &keys)?;
        }
        self.frame()?.definitions.reuse(&keys, |one| one.kind != Kind::Aggregate)?;

        let mut calls: Vec<_> = calls.into_iter().map(|call| named(call.expr, &call.column)).collect();
        // In Spark even the grand total needs a row.
        let needs_rows = self.is_spark() && sets.len() > 1 && sets.iter().any(Vec::is_empty);
        let count = (keys.is_empty() || needs_rows).then(|| self.tables.identities.fresh("rows"));
        calls.extend(count.iter().map(|count| named(count_rows(), count)));
        let has_rows = count.filter(|_| needs_rows).map(|count| Expr::Column(count).gt(lit(0_i64)));
        if keys.is_empty() {
            // DataFusion needs something to compute, and takes no sets that are all empty.
            let total = self.decorrelator().node(plans::aggregate(plan, Vec::new(), calls)?)?;
            return plans::union(vec![plans::filter(total, has_rows)?; sets.len()]);
        }
        let keys = match &sets[..] {
            [only] => values_of(&distinct(only)),
            _ => vec![Expr::GroupingSet(GroupingSet::GroupingSets(
                sets.iter().map(|set| values_of(&distinct(set))).collect(),
            ))],
        };
        plans::filter(self.decorrelator().node(plans::aggregate(plan, keys, calls)?)?, has_rows)
    }
}
