//! Columns that were taken from one DataFrame, as in `orders["id"]`.
//!
//! The name is looked up among the columns that this DataFrame had, and the column must still be there. That tells the two
//! sides of a join apart, even where they have the same names.

use std::collections::{HashMap, HashSet};

use datafusion::common::Column;
use datafusion::sql::sqlparser::ast::Ident;

use super::visible;
use crate::bind::plans::{self, named, value_of};
use crate::bind::query::scope::{Found, Frame, Labelled};
use crate::bind::query::{Binder, Relation};
use crate::error::{Error, ErrorClass, Result};
use crate::syntax::dataset::Step;
use crate::syntax::statement::display_name;

/// A plan id, and the place among its marks.
pub(super) type MarkId = (i64, usize);

#[derive(Default)]
pub(in crate::bind::query::spark) struct Marks {
    /// By plan id. A DataFrame that a query uses twice has two marks.
    scopes: HashMap<i64, Vec<Frame>>,
    /// The whole sides of the last join. In `a.join(a.filter(...))`, that is the one that `a` means.
    pub(super) sides: [Option<MarkId>; 2],
}

impl Marks {
    pub(super) fn add(&mut self, plan_id: i64, columns: &[Labelled]) {
        self.scopes.entry(plan_id).or_default().push(Frame { columns: columns.to_vec(), ..Frame::default() });
    }

    /// The mark that `step`, which was bound last, has made.
    pub(super) fn made_by(&self, step: Option<&Step>) -> Option<MarkId> {
        let Some(Step::Mark(plan_id)) = step else { return None };
        Some((*plan_id, self.scopes.get(plan_id)?.len().checked_sub(1)?))
    }

    /// Those of `columns` that a mark has, if `step` can give them another name.
    pub(super) fn among(&self, step: &Step, columns: &[Labelled]) -> Vec<Labelled> {
        if !matches!(step, Step::Select(_) | Step::WithColumns(_) | Step::Rename(_) | Step::Names(_)) {
            return Vec::new();
        }
        let marked: HashSet<_> =
            self.scopes.values().flatten().flat_map(|scope| &scope.columns).map(|own| &own.column).collect();
        columns.iter().filter(|own| marked.contains(&own.column)).cloned().collect()
    }

    /// The columns of a set operation are still those of its left side.
    pub(super) fn follow(&mut self, old: &[Labelled], new: &[Labelled]) {
        let successors: HashMap<&Column, &Column> =
            old.iter().zip(new).map(|(old, new)| (&old.column, &new.column)).collect();
        for own in self.scopes.values_mut().flatten().flat_map(|scope| &mut scope.columns) {
            if let Some(successor) = successors.get(&own.column) {
                own.column = Column::clone(successor);
            }
        }
    }
}

impl Binder<'_> {
    /// Under a new name, one of `marked` is another column, which its DataFrame does not have.
    pub(super) fn with_own_columns(&mut self, mut rows: Relation, marked: &[Labelled]) -> Result<Relation> {
        let labels: HashMap<_, _> = marked.iter().map(|own| (&own.column, &own.label)).collect();
        let mut copies = Vec::new();
        for own in &mut rows.columns {
            if labels.get(&own.column).is_some_and(|old| !old.eq_ignore_ascii_case(&own.label)) {
                let value = value_of(&own.column);
                own.column = self.column_for(&own.label, &value)?;
                copies.push(named(value, &own.column));
            }
        }
        Ok(if copies.is_empty() { rows } else { Relation { plan: plans::extend(rows.plan, copies)?, ..rows } })
    }

    /// What `look` finds in the one mark whose columns are in scope, and the depth of the frame that has them.
    fn in_marks<T>(
        &self,
        plan_id: i64,
        written: &str,
        look: impl Fn(&Frame) -> Result<Option<(Vec<Labelled>, T)>>,
    ) -> Result<(usize, Vec<Labelled>, T)> {
        let mut candidates = Vec::new();
        let marks = &self.spark_scope.marks;
        for (place, scope) in marks.scopes.get(&plan_id).into_iter().flatten().enumerate() {
            candidates.extend(look(scope)?.map(|found| (marks.sides.contains(&Some((plan_id, place))), found)));
        }
        let frames = self.frames.iter().enumerate().skip(self.spark_scope.hidden_frames());
        for (depth, frame) in frames.rev().filter(|(_, frame)| frame.is_visible()) {
            let is_in_scope = |own: &Labelled| frame.columns.iter().any(|other| other.column == own.column);
            let mut present: Vec<_> = candidates.extract_if(.., |(_, (own, _))| own.iter().all(is_in_scope)).collect();
            if present.iter().any(|(is_side, _)| *is_side) {
                present.retain(|(is_side, _)| *is_side);
            }
            match present.pop() {
                Some((_, (columns, detail))) if present.is_empty() => return Ok((depth, columns, detail)),
                Some(_) => {
                    let cause = format!(
                        "column {written} is ambiguous, since both sides of a join come from its DataFrame; give each an alias, and use col(\"alias.{written}\")"
                    );
                    return Err(Error::of(ErrorClass::AmbiguousReference, cause));
                }
                None => {}
            }
        }
        let cause = format!(
            "column {written} of that DataFrame is not among these columns; use col(\"{written}\") to go by the name alone"
        );
        Err(Error::of(ErrorClass::ColumnNotFound, cause))
    }

    pub(in crate::bind::query) fn find_in_plan<'p>(&mut self, plan_id: i64, parts: &'p [Ident]) -> Result<Found<'p>> {
        let look = |scope: &Frame| Ok(scope.find(parts)?.map(|(own, length)| (vec![own.clone()], length)));
        let (depth, mut columns, length) = self.in_marks(plan_id, &display_name(parts), look)?;
        let labelled = columns.pop().ok_or_else(|| Error::internal("a name has no column"))?;
        Ok(Found { value: self.reference(depth, &labelled.column)?, labelled, fields: &parts[length..] })
    }

    /// The columns of `df["*"]`.
    pub(in crate::bind::query) fn columns_of_plan(&mut self, plan_id: i64) -> Result<Vec<Labelled>> {
        Ok(self.in_marks(plan_id, "*", |scope| Ok(Some((visible(&scope.columns), ()))))?.1)
    }
}
