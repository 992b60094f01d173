//! Binds a [`Dataset`], one step after another.
//!
//! A filter or a sort can use a column that an earlier step has left out, as in `df.select("name").orderBy("age")`. So a
//! column whose name such a step mentions is *carried*: it stays in the plan, and only those steps can see it.

mod aggregate;
mod columns;
mod combine;
mod fields;
mod marks;
mod missing;
mod order;
mod rows;
mod summary;

use std::collections::{HashMap, HashSet};

use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::sql::sqlparser::ast::{self, Ident};

pub(super) use self::marks::Marks;
use super::order_of;
use crate::bind::names::can_mean;
use crate::bind::plans::value_of;
use crate::bind::query::definitions::Kind;
use crate::bind::query::scope::{Frame, Labelled, Visibility};
use crate::bind::query::select::UNGROUPED;
use crate::bind::query::sets::identities;
use crate::bind::query::{Binder, Order, Relation, distinct};
use crate::error::{Error, ErrorClass, Result};
use crate::functions::spark::Typed;
use crate::syntax::dataset::{Dataset, Rows, Source, Step};
use crate::syntax::trees::alias;
use crate::syntax::visit::{Visitor, visit};

/// The grouping sets of a step, if it has keys.
type Sets = Option<Vec<Vec<datafusion::common::Column>>>;

/// For each name in lower case, the place of the last filter or sort that has it.
#[derive(Default)]
struct LastUses {
    places: HashMap<String, usize>,
    place: usize,
}

impl Visitor for LastUses {
    fn enter_expr(&mut self, expr: &mut ast::Expr) -> Result<()> {
        let parts = match expr {
            ast::Expr::Identifier(name) => std::slice::from_ref(name),
            ast::Expr::CompoundIdentifier(parts) => parts,
            _ => &[],
        };
        self.places.extend(parts.iter().map(|part| (part.value.to_lowercase(), self.place)));
        Ok(())
    }
}

impl LastUses {
    fn of(steps: &[Step]) -> Result<Self> {
        let mut uses = Self::default();
        for (place, step) in steps.iter().enumerate() {
            uses.place = place;
            match step {
                Step::Filter(condition) => visit(&mut ast::Expr::clone(condition), &mut uses)?,
                Step::Sort(keys) => keys.iter().try_for_each(|key| visit(&mut key.expr.clone(), &mut uses))?,
                _ => {}
            }
        }
        Ok(uses)
    }

    fn is_after(&self, place: usize, column: &Labelled) -> bool {
        !self.places.is_empty() && self.places.get(&column.label.to_lowercase()).is_some_and(|last| *last > place)
    }
}

fn is_visible(column: &&Labelled) -> bool {
    column.visibility == Visibility::Visible
}

fn visible(columns: &[Labelled]) -> Vec<Labelled> {
    columns.iter().filter(is_visible).cloned().collect()
}

/// Those of `wanted` that the rows have in their plan and not among their labels. An earlier one hides a later one.
fn carried_by(rows: &Relation, wanted: Vec<Labelled>) -> Vec<Labelled> {
    let mut carried: Vec<Labelled> = Vec::new();
    for own in wanted.into_iter().filter(|own| rows.plan.schema().has_column(&own.column)) {
        let name = Ident::new(&own.label);
        let namesakes: Vec<_> =
            rows.columns.iter().chain(&carried).filter(|other| can_mean(&name, &other.label)).collect();
        if namesakes.iter().all(|other| other.column != own.column) {
            let is_free = namesakes.is_empty() && own.visibility != Visibility::Qualified;
            carried
                .push(Labelled { visibility: if is_free { Visibility::Hidden } else { Visibility::Qualified }, ..own });
        }
    }
    carried
}

impl Binder<'_> {
    pub(in crate::bind::query) fn dataset(&mut self, dataset: &Dataset) -> Result<Relation> {
        let mut rows = match &dataset.source {
            Source::Query(query) => self.query(query, Order::Seen)?,
            Source::Table(table) => self.table(table)?,
            Source::Rows(rows) => self.held_rows(rows)?,
        };
        let (uses, mut carried) = (LastUses::of(&dataset.steps)?, Vec::new());
        for (place, step) in dataset.steps.iter().enumerate() {
            let seen = rows.columns.iter().chain(&carried);
            let mut wanted: Vec<_> = seen.filter(|own| uses.is_after(place, own)).cloned().collect();
            let order =
                if matches!(step, Step::Filter(_) | Step::Sample(_)) { order_of(&rows.plan) } else { Vec::new() };
            let marked = self.spark_scope.marks.among(step, &rows.columns);
            rows = match step {
                Step::Filter(condition) => self.filtered(rows, &carried, condition)?,
                Step::Sort(keys) => self.sorted(rows, &carried, keys)?,
                Step::Aggregate(aggregate) => {
                    let (rows, unlisted) = self.aggregated(rows, aggregate)?;
                    wanted = unlisted;
                    rows
                }
                Step::Join(join) => {
                    wanted.clear();
                    self.joined_datasets(rows, dataset.steps[..place].last(), join)?
                }
                other => self.step(rows, other, &mut wanted)?,
            };
            rows = self.with_own_columns(Relation { plan: order::in_order(rows.plan, order), ..rows }, &marked)?;
            carried = carried_by(&rows, wanted);
        }
        Ok(rows)
    }

    /// It clears `wanted` if no column can be carried past the step.
    fn step(&mut self, rows: Relation, step: &Step, wanted: &mut Vec<Labelled>) -> Result<Relation> {
        if matches!(step, Step::Alias(_) | Step::SetOperation(_) | Step::Deduplicate(_) | Step::Unpivot(_)) {
            wanted.clear();
        }
        match step {
            Step::Mark(plan_id) => {
                if self.tables.datasets.as_ref().is_some_and(|all| all.used_plan_ids.contains(plan_id)) {
                    self.spark_scope.marks.add(*plan_id, &rows.columns);
                }
                Ok(rows)
            }
            Step::Stored(stored) => {
                let rows = self.positional(Relation { columns: visible(&rows.columns), plan: rows.plan })?;
                Ok(Relation { plan: self.held_rows(stored)?.as_columns(&identities(&rows.columns))?, ..rows })
            }
            Step::Alias(name) => self.aliased(rows, Some(&alias(name.clone(), Vec::new()))),
            Step::Select(items) => self.projected(rows, wanted, |binder| binder.items(items)),
            Step::WithColumns(columns) => self.projected(rows, wanted, |binder| binder.with_columns(columns)),
            Step::Conform(fields) => self.projected(rows, wanted, |binder| binder.conformed_columns(fields)),
            Step::Rename(pairs) => Ok(columns::renamed(rows, pairs)),
            Step::Names(names) => columns::with_names(rows, names),
            Step::Drop { names, columns } => self.without_columns(rows, names, columns),
            Step::Limit { skip, fetch } => {
                Ok(Relation { plan: LogicalPlanBuilder::from(rows.plan).limit(*skip, *fetch)?.build()?, ..rows })
            }
            Step::Sample(sample) => self.sample_of(rows, sample),
            Step::Deduplicate(keys) => self.deduplicated(rows, keys.as_deref()),
            Step::Unpivot(unpivot) => self.projected(rows, &[], |binder| binder.unpivoted_columns(unpivot)),
            Step::SetOperation(operation) => self.combined(rows, operation),
            Step::Missing(missing) => self.with_missing_values_handled(rows, wanted, missing),
            Step::Summary { columns, statistics } => self.summary(rows, columns, statistics),
            Step::Filter(_) | Step::Sort(_) | Step::Aggregate(_) | Step::Join(_) => {
                Err(Error::internal("this step needs the steps before it"))
            }
        }
    }

    fn held_rows(&mut self, rows: &Rows) -> Result<Relation> {
        let scan = LogicalPlanBuilder::scan("rows", provider_as_source(rows.provider.clone()), None)?.build()?;
        let mut relation = self.adopt(scan)?;
        relation.columns.iter_mut().zip(&rows.labels).for_each(|(own, label)| own.label.clone_from(label));
        Ok(relation)
    }

    /// The rows with the columns that `bind` makes outputs of its frame, and with `carried` unless it aggregates.
    fn projected(
        &mut self,
        rows: Relation,
        carried: &[Labelled],
        bind: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Relation> {
        self.grouped(rows, carried, |binder| bind(binder).map(|()| None))
    }

    fn grouped(
        &mut self,
        rows: Relation,
        carried: &[Labelled],
        bind: impl FnOnce(&mut Self) -> Result<Sets>,
    ) -> Result<Relation> {
        let input_order = order_of(&rows.plan);
        let frame = Frame { columns: rows.columns, input_order, is_past_where: true, ..Frame::default() };
        let (plan, frame) = self.within(frame, |binder| {
            let sets = bind(binder)?;
            let frame = binder.frame()?;
            let keeps_rows = sets.is_none() && frame.definitions.columns(|kind| kind == Kind::Aggregate).is_empty();
            let all = frame.outputs.iter().chain(carried.iter().filter(|_| keeps_rows));
            // Any other window puts the rows in its own order.
            let keeps_order =
                frame.definitions.all.iter().all(|own| own.kind != Kind::Window || own.text == order::ROW_ID);
            let order = if keeps_rows && keeps_order { frame.input_order.clone() } else { Vec::new() };
            let columns = distinct(all.map(|own| &own.column).chain(order::key_columns(&order)));
            frame.read.extend(columns.iter().cloned());
            let windows = frame.definitions.columns(|kind| kind == Kind::Window);
            let plan = binder.group(rows.plan, sets, false)?;
            let plan = binder.provide(plan, windows, UNGROUPED)?;
            Ok(order::in_order(binder.project(plan, &columns, UNGROUPED)?, order))
        })?;
        Ok(Relation { plan, columns: frame.outputs })
    }

    fn typed_column(&self, own: &Labelled) -> Result<Typed> {
        self.with_type(value_of(&own.column))
    }

    fn add_output(&mut self, label: &str, value: Typed) -> Result<()> {
        let output = self.labelled(label, value.expr)?;
        self.frame().map(|frame| frame.outputs.push(output))
    }

    /// A column of the innermost frame by its name.
    fn named_column(&mut self, name: &[Ident]) -> Result<Labelled> {
        match self.find(name)? {
            found if found.fields.is_empty() => Ok(found.labelled),
            _ => Err(Error::unsupported("this takes whole columns, and no field of a struct")),
        }
    }
}

/// Fails if two of the names differ at most in their letter case.
fn check_are_distinct<'n>(names: impl IntoIterator<Item = &'n String>) -> Result<()> {
    let mut seen = HashSet::new();
    match names.into_iter().find(|name| !seen.insert(name.to_lowercase())) {
        Some(name) => {
            let cause = format!("there are two columns named {name}");
            Err(Error::of(ErrorClass::ColumnAlreadyExists, cause))
        }
        None => Ok(()),
    }
}
