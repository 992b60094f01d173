//! The window functions that go by a row's place in its partition: the ranks, `lag` and `lead`.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, RecordBatch, UInt32Array, UInt64Array, new_empty_array, new_null_array,
};
use datafusion::arrow::compute::{concat, take};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::functions_window::lead_lag::WindowShift;
use datafusion::functions_window::rank::{dense_rank_udwf, rank_udwf};
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::window::StandardWindowFunctionExpr;
use datafusion::physical_plan::WindowExpr;
use datafusion::physical_plan::windows::{StandardWindowExpr, WindowUDFExpr};

use super::{Call, Results, Starts};

/// This many values are copied for each batch.
const MAX_OFFSET: u64 = 4096;

pub(super) fn function_of(expr: &Arc<dyn WindowExpr>) -> Option<&WindowUDFExpr> {
    expr.as_any().downcast_ref::<StandardWindowExpr>()?.get_standard_func_expr().as_any().downcast_ref()
}

/// DataFusion shows this setting in no other way.
pub(super) fn respects_nulls(function: &WindowUDFExpr) -> bool {
    format!("{function:?}").ends_with("ignore_nulls: false }")
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::optimizer::operators) enum Ranking {
    RowNumber,
    Rank,
    DenseRank,
}

impl Ranking {
    pub fn of(expr: &Arc<dyn WindowExpr>) -> Option<Self> {
        let function = function_of(expr)?.fun();
        let known =
            [(row_number_udwf(), Self::RowNumber), (rank_udwf(), Self::Rank), (dense_rank_udwf(), Self::DenseRank)];
        known.into_iter().find(|(stock, _)| stock == function).map(|(_, kind)| kind)
    }
}

pub(super) struct Ranks {
    kind: Ranking,
    row_number: u64,
    rank: u64,
}

impl Ranks {
    pub fn of(expr: &Arc<dyn WindowExpr>) -> Option<Box<dyn Call>> {
        Some(Box::new(Self { kind: Ranking::of(expr)?, row_number: 0, rank: 0 }))
    }
}

impl Call for Ranks {
    fn push(&mut self, _: &RecordBatch, starts: &Starts, results: &mut Results) -> Result<()> {
        let next = |(is_first, is_new_peer): (bool, bool)| {
            self.row_number = if is_first { 1 } else { self.row_number + 1 };
            self.rank = match self.kind {
                Ranking::DenseRank if !is_first => self.rank + u64::from(is_new_peer),
                Ranking::Rank if !is_new_peer => self.rank,
                _ => self.row_number,
            };
            self.rank
        };
        results.push(Arc::new(UInt64Array::from_iter_values(starts.partitions.iter().zip(&starts.peers).map(next))));
        Ok(())
    }

    fn needs_peers(&self) -> bool {
        self.kind != Ranking::RowNumber
    }
}

pub(super) struct Shift {
    argument: Arc<dyn PhysicalExpr>,
    offset: usize,
    looks_back: bool,
    /// An array of one value.
    default: ArrayRef,
    /// The values of the last `offset` rows, and the numbers of their partitions.
    tail: ArrayRef,
    partitions: Vec<u64>,
}

impl Shift {
    pub fn of(expr: &Arc<dyn WindowExpr>) -> Option<Box<dyn Call>> {
        let function = function_of(expr).filter(|function| function.fun().inner().is::<WindowShift>())?;
        let offset: i64 = match function.args().get(1) {
            Some(offset) => {
                offset.downcast_ref::<Literal>()?.value().cast_to(&DataType::Int64).ok()?.try_into().ok()?
            }
            None => 1,
        };
        let ty = expr.field().ok()?.data_type().clone();
        if !respects_nulls(function) || !(1..=MAX_OFFSET).contains(&offset.unsigned_abs()) || ty.is_null() {
            return None;
        }
        let mut evaluator = function.create_evaluator().ok()?;
        Some(Box::new(Self {
            argument: function.expressions().into_iter().next()?,
            offset: offset.unsigned_abs() as usize,
            looks_back: evaluator.is_causal(),
            // The only row of a partition gets the default.
            default: evaluator.evaluate_all(&[new_null_array(&ty, 1)], 1).ok()?,
            tail: new_empty_array(&ty),
            partitions: Vec::new(),
        }))
    }
}

impl Call for Shift {
    fn push(&mut self, batch: &RecordBatch, starts: &Starts, results: &mut Results) -> Result<()> {
        let own = self.argument.evaluate(batch)?.into_array(batch.num_rows())?;
        let (values, earlier) = (concat(&[&self.tail, &own, &self.default])?, self.tail.len());
        let mut number = self.partitions.last().copied().unwrap_or(0);
        self.partitions.extend(starts.partitions.iter().map(|is_first| {
            number += u64::from(is_first);
            number
        }));
        let (partitions, all) = (&self.partitions, self.partitions.len());
        let pick = |row: usize, other: Option<usize>| {
            other.filter(|other| partitions[*other] == partitions[row]).unwrap_or(all) as u32
        };
        let settled = all.saturating_sub(self.offset);
        let picks: Vec<_> = match self.looks_back {
            true => (earlier..all).map(|row| pick(row, row.checked_sub(self.offset))).collect(),
            false => (0..settled).map(|row| pick(row, Some(row + self.offset))).collect(),
        };
        results.push(take(&values, &UInt32Array::from(picks), None)?);
        self.tail = crate::optimizer::operators::sizes::compacted(&values.slice(settled, all - settled))?;
        self.partitions.drain(..settled);
        Ok(())
    }

    fn finish(&mut self, results: &mut Results) -> Result<()> {
        if !self.looks_back {
            results.repeat(Arc::clone(&self.default), self.tail.len());
        }
        Ok(())
    }
}
