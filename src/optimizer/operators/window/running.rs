//! `sum`, `count`, `avg`, `min` and `max` from the start of a partition to the current row, or to its last peer.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, ArrowPrimitiveType, BooleanBufferBuilder, Float64Array, Int64Array};
use datafusion::arrow::array::{PrimitiveArray, RecordBatch, UInt32Array, downcast_primitive};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::compute::{concat, take};
use datafusion::arrow::datatypes::{ArrowNativeTypeOp, DataType, Float64Type, Int64Type};
use datafusion::common::Result;
use datafusion::common::cast::as_primitive_array;
use datafusion::functions_aggregate::average::avg_udaf;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::{WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::WindowExpr;

use super::aggregates::aggregate_of;
use super::{Call, Results, Starts};
use crate::upstream::sliding_frames;

/// Takes a batch's values and the rows that begin a partition, and gives the aggregate up to each row.
type Scan = Box<dyn FnMut(&ArrayRef, &BooleanBuffer) -> Result<ArrayRef> + Send>;

struct RunningAggregate {
    argument: Arc<dyn PhysicalExpr>,
    scan: Scan,
    includes_peers: bool,
    /// The result so far of the peers that may go on in the next batch, and how many they are.
    open: Option<(ArrayRef, usize)>,
}

/// It is NULL until the partition has had a value.
fn folding<T: ArrowPrimitiveType>(
    ty: DataType,
    step: impl Fn(T::Native, T::Native) -> T::Native + Send + 'static,
) -> Scan {
    let mut state = None;
    Box::new(move |values, starts| {
        let (values, mut valid) = (as_primitive_array::<T>(values)?, BooleanBufferBuilder::new(starts.len()));
        let folded = values.iter().zip(starts).map(|(value, is_first)| {
            state = match (state.filter(|_| !is_first), value) {
                (Some(state), Some(value)) => Some(step(state, value)),
                (state, value) => state.or(value),
            };
            valid.append(state.is_some());
            state.unwrap_or_default()
        });
        let folded: Vec<_> = folded.collect();
        let valid = Some(NullBuffer::new(valid.finish())).filter(|valid| valid.null_count() > 0);
        Ok(Arc::new(PrimitiveArray::<T>::try_new(folded.into(), valid)?.with_data_type(ty.clone())))
    })
}

fn counting() -> Scan {
    let mut count = 0;
    Box::new(move |values, starts| {
        let valid = values.logical_nulls();
        let counts = starts.iter().enumerate().map(|(row, is_first)| {
            count =
                if is_first { 0 } else { count } + i64::from(valid.as_ref().is_none_or(|valid| valid.is_valid(row)));
            count
        });
        Ok(Arc::new(Int64Array::from_iter_values(counts)))
    })
}

fn averaging() -> Scan {
    let (mut sums, mut counts) = (folding::<Float64Type>(DataType::Float64, |sum, value| sum + value), counting());
    Box::new(move |values, starts| {
        let (sums, counts) = (sums(values, starts)?, counts(values, starts)?);
        let (sums, counts) = (as_primitive_array::<Float64Type>(&sums)?, as_primitive_array::<Int64Type>(&counts)?);
        let averages = sums.values().iter().zip(counts.values()).map(|(sum, count)| sum / *count as f64);
        Ok(Arc::new(Float64Array::try_new(averages.collect(), sums.nulls().cloned())?))
    })
}

fn of_numbers<T: ArrowPrimitiveType>(name: &str, ty: DataType) -> Scan {
    match name {
        // The dialect has made the type wide enough.
        "sum" => folding::<T>(ty, ArrowNativeTypeOp::add_wrapping),
        "min" => folding::<T>(ty, |least, value| if value.is_lt(least) { value } else { least }),
        _ => folding::<T>(ty, |most, value| if value.is_gt(most) { value } else { most }),
    }
}

pub(super) fn of(expr: &Arc<dyn WindowExpr>) -> Option<Box<dyn Call>> {
    let (aggregate, frame) = (aggregate_of(expr)?, expr.get_window_frame());
    let [argument] = <[_; 1]>::try_from(expr.expressions()).ok()?;
    if frame.end_bound != WindowFrameBound::CurrentRow || aggregate.is_distinct() {
        return None;
    }
    let (function, ty) = (sliding_frames::unwrapped(aggregate.fun()), aggregate.field().data_type().clone());
    macro_rules! typed {
        ($t:ty) => {
            of_numbers::<$t>(function.name(), ty.clone())
        };
    }
    let is_interval = matches!(ty, DataType::Interval(_));
    let scan = match () {
        () if *function == *count_udaf() => counting(),
        () if *function == *avg_udaf() && ty == DataType::Float64 => averaging(),
        () if [sum_udaf(), min_udaf(), max_udaf()].iter().any(|stock| **stock == *function) && !is_interval => {
            downcast_primitive! { ty => (typed), _ => return None }
        }
        () => return None,
    };
    Some(Box::new(RunningAggregate {
        argument,
        scan,
        includes_peers: frame.units != WindowFrameUnits::Rows,
        open: None,
    }))
}

impl Call for RunningAggregate {
    fn push(&mut self, batch: &RecordBatch, starts: &Starts, results: &mut Results) -> Result<()> {
        let values = (self.scan)(&self.argument.evaluate(batch)?.into_array(batch.num_rows())?, &starts.partitions)?;
        if !self.includes_peers {
            results.push(values);
            return Ok(());
        }
        // A run of peers gets the value of the row before the next run.
        let (earlier, open_rows) = self.open.take().unwrap_or_else(|| (values.slice(0, 1), 0));
        let ends = UInt32Array::from_iter_values(starts.peers.set_indices_u32());
        let of_runs = take(&concat(&[&earlier, &values])?, &ends, None)?;
        let open_rows = results.close_runs(&of_runs, open_rows, &starts.peers)?;
        self.open = Some((values.slice(values.len() - 1, 1), open_rows));
        Ok(())
    }

    fn finish(&mut self, results: &mut Results) -> Result<()> {
        self.open.take().into_iter().for_each(|(value, rows)| results.repeat(value, rows));
        Ok(())
    }

    fn needs_peers(&self) -> bool {
        self.includes_peers
    }
}
