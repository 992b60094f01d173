//! `first_value`, `last_value` and `nth_value` of a whole partition. They keep one value, and not the partition's rows.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array, new_null_array};
use datafusion::arrow::compute::{concat, take};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::functions_window::nth_value::{NthValue, NthValueKind};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_plan::WindowExpr;

use super::positions::{function_of, respects_nulls};
use super::{Call, Results, Starts};
use crate::optimizer::operators::sizes::compacted;

pub(super) struct ChosenRow {
    argument: Arc<dyn PhysicalExpr>,
    /// Counted from 1. `None` chooses the last row.
    number: Option<u64>,
    respects_nulls: bool,
    /// Of the partition that is open: the value so far, its rows, and those of them that count.
    chosen: ArrayRef,
    open_rows: usize,
    counted: u64,
}

impl ChosenRow {
    pub fn of(expr: &Arc<dyn WindowExpr>) -> Option<Box<dyn Call>> {
        let (function, frame) = (function_of(expr)?, expr.get_window_frame());
        if !frame.start_bound.is_unbounded() || !frame.end_bound.is_unbounded() {
            return None;
        }
        // DataFusion negates the number of a call whose order it has reversed.
        let is_reversed = format!("{function:?}").contains("is_reversed: true, ignore_nulls:");
        let number = match function.fun().inner().downcast_ref::<NthValue>()?.kind() {
            NthValueKind::First => Some(1),
            NthValueKind::Last => None,
            NthValueKind::Nth if is_reversed => return None,
            NthValueKind::Nth => {
                let number =
                    function.args().get(1)?.downcast_ref::<Literal>()?.value().cast_to(&DataType::UInt64).ok()?;
                Some(u64::try_from(number).ok().filter(|number| *number > 0)?)
            }
        };
        Some(Box::new(Self {
            argument: Arc::clone(function.args().first()?),
            number,
            respects_nulls: respects_nulls(function),
            chosen: new_null_array(expr.field().ok()?.data_type(), 1),
            open_rows: 0,
            counted: 0,
        }))
    }
}

impl Call for ChosenRow {
    fn push(&mut self, batch: &RecordBatch, starts: &Starts, results: &mut Results) -> Result<()> {
        let own = self.argument.evaluate(batch)?.into_array(batch.num_rows())?;
        let nulls = own.logical_nulls().filter(|_| !self.respects_nulls);
        // For each partition, the place of its value among `chosen` and then the batch's rows.
        let (mut picks, mut pick) = (Vec::new(), Some(0));
        for (row, is_first) in starts.partitions.iter().enumerate() {
            if is_first {
                picks.push(pick.take());
                self.counted = 0;
            }
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                self.counted += 1;
                if self.number.is_none_or(|number| number == self.counted) {
                    pick = Some(row as u32 + 1);
                }
            }
        }
        picks.push(pick);
        let values = take(&concat(&[&self.chosen, &own])?, &UInt32Array::from(picks), None)?;
        self.open_rows = results.close_runs(&values, self.open_rows, &starts.partitions)?;
        self.chosen = compacted(&values.slice(values.len() - 1, 1))?;
        Ok(())
    }

    fn finish(&mut self, results: &mut Results) -> Result<()> {
        results.repeat(Arc::clone(&self.chosen), self.open_rows);
        Ok(())
    }
}
