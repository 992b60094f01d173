//! What a name means: the labels that each enclosing query makes visible.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::{Column, ExprSchema};
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast::{Ident, NamedWindowDefinition};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::Binder;
use super::definitions::Definitions;
use crate::bind::names::can_mean;
use crate::bind::views::was_named;
use crate::error::{Error, ErrorClass, Result};
use crate::syntax::dataset::plan_of;

#[derive(Debug)]
pub(super) struct TableName {
    /// Its full name, any ending of which can qualify a column.
    pub path: Vec<String>,
    /// As much of it as the statement has, which qualifies the columns of a result.
    pub written: Vec<String>,
}

impl TableName {
    pub fn new(path: &[String], written: &[String]) -> Arc<Self> {
        Arc::new(Self { path: path.to_vec(), written: written.to_vec() })
    }

    pub fn alias(name: &str) -> Arc<Self> {
        Arc::new(Self { path: vec![name.to_owned()], written: vec![name.to_owned()] })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Visibility {
    Visible,
    /// A metadata column. It can be named, but `*` leaves it out.
    Hidden,
    /// A key that USING has merged into another. Only its table's name reaches it.
    Qualified,
}

#[derive(Debug, Clone)]
pub(super) struct Labelled {
    pub label: String,
    pub table: Option<Arc<TableName>>,
    pub visibility: Visibility,
    pub column: Column,
}

impl Labelled {
    pub fn new(label: &str, column: Column) -> Self {
        Self { label: label.to_owned(), table: None, visibility: Visibility::Visible, column }
    }

    pub fn is_of(&self, qualifier: &[Ident]) -> bool {
        self.table.as_ref().is_some_and(|table| {
            qualifier.len() <= table.path.len()
                && qualifier.iter().rev().zip(table.path.iter().rev()).all(|(written, name)| can_mean(written, name))
        })
    }

    pub fn full_name(&self) -> String {
        let table = self.table.iter().flat_map(|table| &table.written);
        table.chain([&self.label]).map(String::as_str).collect::<Vec<_>>().join(".")
    }
}

/// Where the labels of a select list rank among the names.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Outputs {
    /// In the list itself, even the columns of outer queries come first.
    #[default]
    Last,
    AfterColumns,
    /// In ORDER BY.
    First,
    /// First for a key that is just a name, and else after the columns.
    FirstIfBare,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Role {
    #[default]
    Query,
    /// The tables to the left of the one that is being bound. Only LATERAL sees them.
    Siblings { is_visible: bool },
}

/// One query, or one clause, that is being bound.
#[derive(Debug, Default)]
pub(super) struct Frame {
    pub role: Role,
    pub columns: Vec<Labelled>,
    pub outputs: Vec<Labelled>,
    pub rank: Outputs,
    pub definitions: Definitions,
    pub windows: Vec<NamedWindowDefinition>,
    /// The keys of its GROUP BY, as they are written. Only Spark's dialect notes them.
    pub keys: Vec<datafusion::sql::sqlparser::ast::Expr>,
    pub is_past_where: bool,
    /// The order in which its rows come. Only Spark's dialect notes it.
    pub input_order: Vec<datafusion::logical_expr::SortExpr>,
    /// Whether a name has meant one of its columns.
    pub is_used: bool,
    /// The columns that names have meant.
    pub read: HashSet<Column>,
}

/// The one of `candidates` that `written` means. The exact spelling wins, and then a table's own column.
pub(super) fn choose<'c>(
    written: &Ident,
    candidates: impl IntoIterator<Item = &'c Labelled>,
) -> Result<Option<&'c Labelled>> {
    let rank = |one: &Labelled| (one.label != written.value, one.visibility != Visibility::Visible);
    let matching: Vec<_> = candidates.into_iter().filter(|one| can_mean(written, &one.label)).collect();
    let Some(best) = matching.iter().copied().min_by_key(|one| rank(one)) else { return Ok(None) };
    // Spelling decides only within one table.
    let is_elsewhere =
        |other: &Labelled| other.table.as_ref().zip(best.table.as_ref()).is_some_and(|(a, b)| !Arc::ptr_eq(a, b));
    let ties = |other: &Labelled| rank(other) == rank(best) || (rank(other).1 == rank(best).1 && is_elsewhere(other));
    match matching.iter().find(|other| ties(other) && other.column != best.column) {
        Some(other) => {
            let (one, other) = (best.full_name(), other.full_name());
            let cause = format!("the name {written} is ambiguous: it could be \"{one}\" or \"{other}\"");
            Err(Error::of(ErrorClass::AmbiguousReference, cause).at(written.span))
        }
        None => Ok(Some(best)),
    }
}

impl Frame {
    /// The column that the first of `parts` mean, and how many of them that takes. The rest are its fields.
    pub fn find(&self, parts: &[Ident]) -> Result<Option<(&Labelled, usize)>> {
        for length in (1..parts.len()).rev() {
            let (qualifier, name) = (&parts[..length], &parts[length]);
            if let Some(found) = choose(name, self.columns.iter().filter(|column| column.is_of(qualifier)))? {
                return Ok(Some((found, length + 1)));
            }
        }
        let Some(name) = parts.first() else { return Ok(None) };
        let column =
            || choose(name, self.columns.iter().filter(|one| one.visibility != Visibility::Qualified)).transpose();
        let output = || choose(name, &self.outputs).transpose();
        let found = match self.rank {
            Outputs::Last => column(),
            Outputs::AfterColumns | Outputs::FirstIfBare => column().or_else(output),
            Outputs::First => output().or_else(column),
        };
        Ok(found.transpose()?.map(|found| (found, 1)))
    }

    pub fn is_visible(&self) -> bool {
        self.role != Role::Siblings { is_visible: false }
    }
}

/// What a dotted name means.
pub(super) struct Found<'p> {
    pub labelled: Labelled,
    pub value: Expr,
    /// The parts of the name after the column's.
    pub fields: &'p [Ident],
}

impl Binder<'_> {
    pub(super) fn frame(&mut self) -> Result<&mut Frame> {
        self.frames.last_mut().ok_or_else(|| Error::internal("an expression is outside any query"))
    }

    /// Binds with `frame` as the innermost, and gives it back.
    pub(super) fn within<T>(&mut self, frame: Frame, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, Frame)> {
        let depth = self.frames.len();
        self.frames.push(frame);
        let bound = bind(self);
        let frame = self.frames.drain(depth..).next().unwrap_or_default();
        Ok((bound?, frame))
    }

    /// Binds expressions on single rows of `columns`. `place` names the clause, for the error about an aggregate.
    pub(super) fn over<T>(
        &mut self,
        columns: &mut Vec<Labelled>,
        place: &str,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let (bound, frame) = self.within(Frame { columns: std::mem::take(columns), ..Frame::default() }, bind)?;
        frame.definitions.check_is_empty(place)?;
        *columns = frame.columns;
        Ok(bound)
    }

    /// Looks a name up from the innermost query outwards.
    pub(super) fn find<'p>(&mut self, parts: &'p [Ident]) -> Result<Found<'p>> {
        if let Some((plan_id, name)) = parts.split_first().and_then(|(first, rest)| Some((plan_of(first)?, rest))) {
            return self.find_in_plan(plan_id, name);
        }
        let frames = || {
            self.frames
                .iter()
                .enumerate()
                .skip(self.spark_scope.hidden_frames())
                .rev()
                .filter(|(_, frame)| frame.is_visible())
        };
        let column = frames().find_map(|(depth, frame)| {
            // In Spark an earlier alias of the select list comes before the columns of outer queries.
            let alias = || {
                choose(parts.first().filter(|_| self.is_spark())?, &frame.outputs)
                    .transpose()
                    .map(|one| one.map(|one| (one, 1)))
            };
            Some((depth, frame.find(parts).transpose().or_else(alias)?))
        });
        let earlier_output = || {
            let name = parts.first()?;
            frames()
                .find_map(|(depth, frame)| Some((depth, choose(name, &frame.outputs).transpose()?.map(|one| (one, 1)))))
        };
        let renamed = || {
            let (name, qualifier) = parts.split_last().filter(|_| self.takes_first_names)?;
            let is_meant =
                |one: &&Labelled| (qualifier.is_empty() || one.is_of(qualifier)) && was_named(&one.label, &name.value);
            frames().find_map(|(depth, frame)| {
                let mut meant = frame.columns.iter().chain(&frame.outputs).filter(is_meant);
                let first = meant.next()?;
                meant.all(|other| other.column == first.column).then_some((depth, Ok((first, parts.len()))))
            })
        };
        let Some((depth, found)) = column.or_else(earlier_output).or_else(renamed) else {
            return Err(self.no_such_column(parts));
        };
        let (labelled, length) = found.map(|(labelled, length)| (labelled.clone(), length))?;
        let value = self.reference(depth, &labelled.column)?;
        Ok(Found { labelled, value, fields: &parts[length..] })
    }

    /// A column of the frame at `depth`, as the innermost frame reads it.
    pub(super) fn reference(&mut self, depth: usize, column: &Column) -> Result<Expr> {
        self.frames[depth].is_used = true;
        self.frames[depth].read.insert(column.clone());
        if depth + 1 < self.frames.len() {
            return Ok(Expr::OuterReferenceColumn(Arc::clone(self.fields.field_from_column(column)?), column.clone()));
        }
        if !self.used.contains(column) {
            self.used.push(column.clone());
        }
        Ok(Expr::Column(column.clone()))
    }

    fn no_such_column(&self, parts: &[Ident]) -> Error {
        let written = parts.iter().map(|part| part.value.as_str()).collect::<Vec<_>>().join(".");
        let message = format!("column {written} does not exist");
        let span = Span::union_iter(parts.iter().map(|part| part.span));
        let frames = self.frames.iter().rev().filter(|frame| frame.is_visible());
        let known: Vec<_> = frames.flat_map(|frame| frame.columns.iter().chain(&frame.outputs)).collect();
        let name = parts.last().map_or("", |last| last.value.as_str());
        // The column may be right, and its table wrong.
        match known.iter().find(|other| other.label == name) {
            Some(other) => {
                Error::of(ErrorClass::ColumnNotFound, format!("{message}; did you mean {}?", other.full_name()))
                    .at(span)
            }
            None => Error::of(ErrorClass::ColumnNotFound, message)
                .at(span)
                .suggesting(name, known.iter().map(|one| &one.label)),
        }
    }
}
