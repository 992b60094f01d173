//! For a filter such as `row_number() OVER (PARTITION BY k ORDER BY t) <= 3`, drops before the sort the rows that cannot be
//! among the first of their partition. The window and the filter still run, so dropping too few rows does no harm.

use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, BooleanBufferBuilder, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{filter, filter_record_batch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::row::{RowConverter, Rows};
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::async_try_stream;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column, Literal};
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr, split_conjunction};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::replace_children_if_necessary;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::BoundedWindowAggExec;
use futures::{StreamExt, TryStreamExt};

use super::sort_fields;
use crate::optimizer::operators::aggregate::group_values;
use crate::optimizer::operators::sizes::{evaluate, held};
use crate::optimizer::operators::task::Batches;
use crate::optimizer::operators::window::Ranking;
use crate::optimizer::operators::{Hint, OwnExec, Plan, Task};
use crate::upstream::ForgetExec;

type Expr = Arc<dyn PhysicalExpr>;

/// The best rows so far are passed on when this much is held, or when the pool has no more.
const MAX_BYTES: usize = 512 << 20;

#[derive(Debug, Clone)]
pub(in crate::optimizer::operators) struct FirstRows {
    pub count: usize,
    keeps_ties: bool,
    partition_by: Vec<Expr>,
    order_by: Vec<PhysicalSortExpr>,
}

/// `None` unless `plan` is such a filter.
pub(in crate::optimizer::operators) fn with_first_rows(plan: &Plan) -> Result<Option<Plan>> {
    let Some(filter) = plan.downcast_ref::<FilterExec>() else { return Ok(None) };
    for (column, count) in split_conjunction(filter.predicate()).into_iter().filter_map(upper_bound) {
        if let Some(input) = limited(filter.input(), column, count)? {
            return replace_children_if_necessary(Arc::clone(plan), vec![input]).map(Some);
        }
    }
    Ok(None)
}

fn column_of(expr: &Expr) -> Option<usize> {
    match expr.downcast_ref::<CastExpr>() {
        Some(cast) if cast.cast_type().is_integer() || cast.cast_type().is_decimal() => column_of(cast.expr()),
        _ => expr.downcast_ref::<Column>().map(Column::index),
    }
}

/// A column, and the most that the condition lets it be.
fn upper_bound(condition: &Expr) -> Option<(usize, usize)> {
    let test = condition.downcast_ref::<BinaryExpr>()?;
    let bound = test.right().downcast_ref::<Literal>()?.value();
    let is_whole = bound.data_type().is_integer() || matches!(bound, ScalarValue::Decimal128(_, _, 0));
    let bound: u64 = bound.cast_to(&DataType::UInt64).ok().filter(|_| is_whole)?.try_into().ok()?;
    let most = match test.op() {
        Operator::Eq | Operator::LtEq => bound,
        Operator::Lt => bound.checked_sub(1)?,
        _ => return None,
    };
    Some((column_of(test.left())?, usize::try_from(most).ok().filter(|most| *most > 0)?))
}

fn limited(plan: &Plan, column: usize, count: usize) -> Result<Option<Plan>> {
    let [input] = plan.children()[..] else { return Ok(None) };
    let input = if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        let Some(column) = projection.expr().get(column).and_then(|own| column_of(&own.expr)) else { return Ok(None) };
        limited(input, column, count)?
    } else if let Some(window) = plan.downcast_ref::<BoundedWindowAggExec>() {
        let is_sort = input.is::<SortExec>() && input.fetch().is_none();
        FirstRows::of_window(window, column, count)
            .filter(|_| is_sort)
            .map(|first| OwnExec::keeping(Arc::clone(input), Some(Hint::FirstRows(first))))
    } else if plan.is::<ForgetExec>() || plan.name() == "RepartitionExec" {
        limited(input, column, count)?
    } else {
        None
    };
    input.map(|input| replace_children_if_necessary(Arc::clone(plan), vec![input])).transpose()
}

/// For each group, the first 16 bytes of the best key that has come. A row that is worse in these is not the group's first.
#[derive(Default)]
struct BestSoFar(Vec<u128>);

impl BestSoFar {
    /// Tells which rows may be first, and leaves only theirs in `groups`.
    fn admit(&mut self, groups: &mut Vec<usize>, keys: &Rows) -> BooleanArray {
        self.0.resize(groups.iter().map(|group| group + 1).fold(self.0.len(), usize::max), u128::MAX);
        let is_kept = BooleanBuffer::collect_bool(groups.len(), |row| {
            let (key, best) = (keys.row(row).data(), &mut self.0[groups[row]]);
            let padded = || std::array::from_fn(|at| key.get(at).copied().unwrap_or(0));
            let start = u128::from_be_bytes(key.first_chunk().copied().unwrap_or_else(padded));
            *best = start.min(*best);
            start == *best
        });
        *groups = is_kept.set_indices().map(|row| groups[row]).collect();
        BooleanArray::new(is_kept, None)
    }
}

impl FirstRows {
    fn of_window(window: &BoundedWindowAggExec, column: usize, count: usize) -> Option<Self> {
        let (calls, schema) = (window.window_expr(), window.input().schema());
        let call = calls.get(column.checked_sub(schema.fields().len())?)?;
        let (partition_by, order_by) = (call.partition_by().to_vec(), call.order_by().to_vec());
        // Any other call may need the rows that are dropped.
        let are_alike = calls.iter().all(|other| {
            Ranking::of(other).is_some() && other.partition_by() == partition_by && other.order_by() == order_by
        });
        // Groups and partitions disagree on -0.0.
        let can_group = |key: &Expr| key.data_type(&schema).is_ok_and(|ty| !ty.is_floating() && !ty.is_nested());
        let can_order = RowConverter::supports_fields(&sort_fields(&order_by, &schema).ok()?) && !order_by.is_empty();
        let keeps_ties = Ranking::of(call).filter(|kind| *kind != Ranking::DenseRank)? == Ranking::Rank;
        (are_alike && can_order && partition_by.iter().all(can_group)).then_some(Self {
            count,
            keeps_ties,
            partition_by,
            order_by,
        })
    }

    pub(super) fn of(&self, mut input: Batches, schema: SchemaRef, task: &Task) -> Batches {
        let (this, memory) = (self.clone(), task.spillable_memory("FirstRows"));
        let batches = async_try_stream(move |mut emitter| async move {
            let converter = RowConverter::new(sort_fields(&this.order_by, &schema)?)?;
            let field = |key: &Expr| Ok(Field::new("key", key.data_type(&schema)?, true));
            let keys = Arc::new(Schema::new(this.partition_by.iter().map(field).collect::<Result<Vec<_>>>()?));
            let mut has_more = true;
            while has_more {
                let is_grouped = !this.partition_by.is_empty();
                let mut groups = is_grouped.then(|| group_values(&keys, 1)).transpose()?;
                let (mut batches, mut order) = (Vec::<RecordBatch>::new(), converter.empty_rows(0, 0));
                let (mut group_of, mut numbers, mut bytes) = (Vec::new(), Vec::new(), 0);
                let mut best = BestSoFar::default();
                has_more = false;
                while !has_more && let Some(mut batch) = input.try_next().await? {
                    if let Some(groups) = &mut groups {
                        groups.intern(&evaluate(&this.partition_by, &batch)?, &mut numbers)?;
                    }
                    numbers.resize(batch.num_rows(), 0);
                    // Only once, since a key may be random.
                    let mut order_keys = evaluate(this.order_by.iter().map(|key| &key.expr), &batch)?;
                    if this.count == 1 {
                        let is_kept = best.admit(&mut numbers, &converter.convert_columns(&order_keys)?);
                        batch = filter_record_batch(&batch, &is_kept)?;
                        order_keys = order_keys.iter().map(|key| filter(key, &is_kept)).collect::<Result<_, _>>()?;
                    }
                    let (batch, own) = held(batch)?;
                    group_of.extend(numbers.iter().map(|number| *number as u32));
                    converter.append(&mut order, &order_keys)?;
                    bytes += own + batch.num_rows() * size_of::<[u32; 3]>();
                    batches.push(batch);
                    let all = bytes
                        + order.size()
                        + size_of_val(&best.0[..])
                        + groups.as_ref().map_or(0, |groups| groups.size());
                    has_more = all > MAX_BYTES || memory.try_resize(all).is_err();
                }
                let kept = this.kept(&group_of, groups.map_or(1, |groups| groups.len()), &order).finish();
                drop((group_of, order, best));
                let mut start = 0;
                for batch in batches {
                    let own = BooleanArray::new(kept.slice(start, batch.num_rows()), None);
                    start += batch.num_rows();
                    memory.shrink(memory.size().min(batch.get_array_memory_size()));
                    emitter.emit(filter_record_batch(&batch, &own)?).await;
                }
                memory.free();
            }
            Ok(())
        });
        batches.boxed()
    }

    /// A bit for each row.
    fn kept(&self, group_of: &[u32], groups: usize, order: &Rows) -> BooleanBufferBuilder {
        let mut kept = BooleanBufferBuilder::new(group_of.len());
        kept.append_n(group_of.len(), false);
        let key = |row: &u32| order.row(*row as usize);
        let mut ends = vec![0_u32; groups];
        group_of.iter().for_each(|group| ends[*group as usize] += 1);
        let mut total = 0;
        ends.iter_mut().for_each(|end| total += std::mem::replace(end, total));
        let mut rows = vec![0; group_of.len()];
        for (group, row) in group_of.iter().zip(0_u32..) {
            rows[ends[*group as usize] as usize] = row;
            ends[*group as usize] += 1;
        }
        let mut start = 0;
        for end in ends {
            let mut first = &mut rows[start..end as usize];
            start = end as usize;
            if first.len() > self.count {
                let (_, last, later) = first.select_nth_unstable_by_key(self.count - 1, |row| (key(row), *row));
                let ties = later.iter().take_while(|_| self.keeps_ties).filter(|row| key(row) == key(last));
                ties.for_each(|row| kept.set_bit(*row as usize, true));
                first = &mut first[..self.count];
            }
            first.iter().for_each(|row| kept.set_bit(*row as usize, true));
        }
        kept
    }
}
