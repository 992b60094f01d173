//! Columns that were taken from one DataFrame, as in `orders["id"]`.
//!
//! The name is looked up among the columns that this DataFrame had, and the column must still be there. That tells the two
//! sides of a join apart, even where they have the same names.

use std::collections::HashMap;

use datafusion::common::Column;
use datafusion::sql::sqlparser::ast::Ident;

use super::visible;
use crate::bind::query::Binder;
use crate::bind::query::scope::{Found, Frame, Labelled};
use crate::error::{Error, ErrorClass, Result};
use crate::syntax::statement::display_name;

/// By plan id. A DataFrame that a query uses twice has two marks.
#[derive(Default)]
pub(in crate::bind::query::spark) struct Marks(HashMap<i64, Vec<Mark>>);

struct Mark {
    scope: Frame,
    /// Whether the DataFrame was a whole side of a join. In `a.join(a.filter(...))`, that is the one that `a` means.
    is_side: bool,
}

impl Marks {
    pub(super) fn add(&mut self, plan_id: i64, columns: &[Labelled]) {
        let scope = Frame { columns: columns.to_vec(), ..Frame::default() };
        self.0.entry(plan_id).or_default().push(Mark { scope, is_side: false });
    }

    /// For the DataFrame that was bound last.
    pub(super) fn note_side(&mut self, plan_id: i64) {
        if let Some(mark) = self.0.get_mut(&plan_id).and_then(|marks| marks.last_mut()) {
            mark.is_side = true;
        }
    }

    /// The columns of a set operation are still those of its left side.
    pub(super) fn follow(&mut self, old: &[Labelled], new: &[Labelled]) {
        let successors: HashMap<&Column, &Column> =
            old.iter().zip(new).map(|(old, new)| (&old.column, &new.column)).collect();
        for own in self.0.values_mut().flatten().flat_map(|mark| &mut mark.scope.columns) {
            if let Some(successor) = successors.get(&own.column) {
                own.column = Column::clone(successor);
            }
        }
    }
}

impl Binder<'_> {
    /// What `look` finds in the one mark whose columns are in scope, and the depth of the frame that has them.
    fn in_marks<T>(
        &self,
        plan_id: i64,
        written: &str,
        look: impl Fn(&Frame) -> Result<Option<(Vec<Labelled>, T)>>,
    ) -> Result<(usize, Vec<Labelled>, T)> {
        let mut candidates = Vec::new();
        for mark in self.spark_scope.marks.0.get(&plan_id).into_iter().flatten() {
            candidates.extend(look(&mark.scope)?.map(|found| (mark.is_side, found)));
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
