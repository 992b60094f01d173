//! Window calls that must see a whole partition before they have a result.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, new_null_array};
use datafusion::arrow::compute::{concat, concat_batches};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator, WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::window::{PlainAggregateWindowExpr, StandardWindowExpr};
use datafusion::physical_expr::{GroupsAccumulatorAdapter, PhysicalExpr};
use datafusion::physical_plan::WindowExpr;

use super::{Call, Results, Starts};
use crate::optimizer::operators::sizes::{batch_of, evaluate, held};

/// DataFusion shows an aggregate's FILTER in no other way.
fn is_unfiltered(expr: &Arc<dyn WindowExpr>) -> bool {
    format!("{expr:?}").ends_with("filter: None }")
}

/// An aggregate whose frame begins where the partition does, and that has no FILTER.
pub(super) fn aggregate_of(expr: &Arc<dyn WindowExpr>) -> Option<&AggregateFunctionExpr> {
    let plain = expr.as_any().downcast_ref::<PlainAggregateWindowExpr>()?;
    (is_unfiltered(expr) && expr.get_window_frame().start_bound.is_unbounded()).then(|| plain.get_aggregate_expr())
}

/// An aggregate of all the rows of each partition. It keeps only the aggregate's state.
pub(super) struct OfPartition {
    arguments: Vec<Arc<dyn PhysicalExpr>>,
    /// Its first group is the partition that is open.
    accumulator: Box<dyn GroupsAccumulator>,
    open_rows: usize,
}

impl OfPartition {
    pub fn of(expr: &Arc<dyn WindowExpr>) -> Option<Box<dyn Call>> {
        let (aggregate, frame) = (aggregate_of(expr)?, expr.get_window_frame());
        let are_all_peers = frame.units != WindowFrameUnits::Rows && expr.order_by().is_empty();
        if !(frame.end_bound.is_unbounded() || (frame.end_bound == WindowFrameBound::CurrentRow && are_all_peers)) {
            return None;
        }
        // The grouped `min` and `max` of floats go wrong at a NaN.
        let is_sound = match aggregate.fun().name() {
            "min" | "max" => {
                aggregate.field().data_type().is_primitive() && !aggregate.field().data_type().is_floating()
            }
            name => matches!(name, "sum" | "count" | "avg"),
        };
        let accumulator = if is_sound && !aggregate.is_distinct() && aggregate.groups_accumulator_supported() {
            aggregate.create_groups_accumulator().ok()?
        } else {
            let aggregate = aggregate.clone();
            Box::new(GroupsAccumulatorAdapter::new(move || aggregate.create_accumulator()))
        };
        let arguments = Some(expr.expressions()).filter(|arguments| !arguments.is_empty())?;
        Some(Box::new(Self { arguments, accumulator, open_rows: 0 }))
    }
}

impl Call for OfPartition {
    fn push(&mut self, batch: &RecordBatch, starts: &Starts, results: &mut Results) -> Result<()> {
        let mut starts = starts.partitions.clone();
        if self.open_rows == 0 {
            // The first partition has no other before it.
            starts = starts.iter().enumerate().map(|(row, is_first)| is_first && row > 0).collect();
        }
        let mut last = 0;
        let numbered = starts.iter().map(|is_first| {
            last += usize::from(is_first);
            last
        });
        let groups: Vec<_> = numbered.collect();
        self.accumulator.update_batch(&evaluate(&self.arguments, batch)?, &groups, None, last + 1)?;
        self.open_rows = match last {
            0 => self.open_rows + batch.num_rows(),
            closed => {
                results.close_runs(&self.accumulator.evaluate(EmitTo::First(closed))?, self.open_rows, &starts)?
            }
        };
        Ok(())
    }

    fn finish(&mut self, results: &mut Results) -> Result<()> {
        if self.open_rows > 0 {
            results.repeat(self.accumulator.evaluate(EmitTo::All)?, self.open_rows);
        }
        Ok(())
    }

    fn memory_size(&self) -> usize {
        self.accumulator.size()
    }
}

/// Any call, by DataFusion's code for one partition. The largest partition must fit in memory.
pub(super) struct WholePartitions {
    expr: Arc<dyn WindowExpr>,
    /// The columns that the call reads. `None` if they are not known.
    columns: Option<HashSet<usize>>,
    open: Vec<RecordBatch>,
    bytes: usize,
}

impl WholePartitions {
    pub fn new(expr: &Arc<dyn WindowExpr>) -> Self {
        let exprs = expr.expressions().into_iter().chain(expr.order_by().iter().map(|key| Arc::clone(&key.expr)));
        let columns = exprs.flat_map(|expr| collect_columns(&expr)).map(|column| column.index()).collect();
        let is_known = expr.as_any().is::<StandardWindowExpr>() || is_unfiltered(expr);
        Self { expr: Arc::clone(expr), columns: is_known.then_some(columns), open: Vec::new(), bytes: 0 }
    }

    /// The other columns become NULLs, which take no memory.
    fn needed(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let column = |(index, (field, values)): (usize, (&FieldRef, &ArrayRef))| match &self.columns {
            Some(columns) if !columns.contains(&index) => (
                Arc::new(Field::new(field.name(), DataType::Null, true)),
                new_null_array(&DataType::Null, batch.num_rows()),
            ),
            _ => (Arc::clone(field), Arc::clone(values)),
        };
        let (fields, columns): (Vec<_>, _) =
            batch.schema_ref().fields().iter().zip(batch.columns()).enumerate().map(column).unzip();
        batch_of(&Arc::new(Schema::new(fields)), columns, batch.num_rows())
    }

    fn close(&mut self) -> Result<Option<ArrayRef>> {
        let batches = std::mem::take(&mut self.open);
        self.bytes = 0;
        match &batches[..] {
            [] => Ok(None),
            [only] => self.expr.evaluate(only).map(Some),
            [first, ..] => self.expr.evaluate(&concat_batches(first.schema_ref(), &batches)?).map(Some),
        }
    }
}

impl Call for WholePartitions {
    fn push(&mut self, batch: &RecordBatch, starts: &Starts, results: &mut Results) -> Result<()> {
        let (batch, mut closed, mut start) = (self.needed(batch)?, Vec::new(), 0);
        for end in starts.partitions.set_indices() {
            self.open.extend((end > start).then(|| batch.slice(start, end - start)));
            closed.extend(self.close()?);
            start = end;
        }
        let (rest, bytes) = held(batch.slice(start, batch.num_rows() - start))?;
        self.open.push(rest);
        self.bytes += bytes;
        if !closed.is_empty() {
            results.push(concat(&closed.iter().map(AsRef::as_ref).collect::<Vec<_>>())?);
        }
        Ok(())
    }

    fn finish(&mut self, results: &mut Results) -> Result<()> {
        self.close()?.into_iter().for_each(|values| results.push(values));
        Ok(())
    }

    fn memory_size(&self) -> usize {
        self.bytes
    }
}
