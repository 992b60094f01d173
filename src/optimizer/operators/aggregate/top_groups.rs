//! For `GROUP BY ... ORDER BY ... LIMIT n`, drops before the aggregate the rows that cannot matter, because `n` groups have
//! been seen that come earlier. The aggregate and the sort still run, so dropping too few rows does no harm.
//!
//! If the order begins with grouping keys, a row is dropped only if its whole group is too late, so the first groups keep all
//! their rows. If it begins with the query's only aggregate, as in `max(x) DESC`, they keep the row that has that value.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode, AggregateOutputMode};
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlanProperties, replace_children_if_necessary};
use futures::TryStreamExt;

use super::Exprs;
use crate::optimizer::few_groups::FewGroupsExec;
use crate::optimizer::operators::sizes::evaluate;
use crate::optimizer::operators::{Hint, Operator, Output, OwnExec, Plan, Task};

/// With more, the aggregate's own table is about as fast.
const MAX_GROUPS: usize = 10_000;
/// It gives up if most of this many rows were kept, as they are where groups are few or the rows come in reverse order.
const TRIAL_ROWS: usize = 64 << 10;

#[derive(Debug, Clone)]
pub(in crate::optimizer::operators) struct TopGroups {
    pub count: usize,
    keys: Exprs,
    /// A group comes where its first row by this order does.
    order: Vec<PhysicalSortExpr>,
}

/// `None` unless `plan` is such a sort.
pub(in crate::optimizer::operators) fn with_top_groups(plan: &Plan) -> Result<Option<Plan>> {
    match plan.downcast_ref::<SortExec>().and_then(|sort| Some((sort.expr(), sort.fetch()?))) {
        Some((order, count @ 1..=MAX_GROUPS)) => below(plan, order.to_vec(), count),
        _ => Ok(None),
    }
}

fn place_of(expr: &Arc<dyn PhysicalExpr>) -> Option<usize> {
    expr.downcast_ref::<Column>().map(Column::index)
}

/// `order` is on the columns of the node's input.
fn below(plan: &Plan, order: Vec<PhysicalSortExpr>, count: usize) -> Result<Option<Plan>> {
    let [input] = plan.children()[..] else { return Ok(None) };
    let aggregate = input.downcast_ref().or_else(|| Some(&*input.downcast_ref::<FewGroupsExec>()?.aggregate));
    let changed = if let Some(projection) = input.downcast_ref::<ProjectionExec>() {
        // A late group may have lost rows, and an expression could fail on its wrong totals.
        let is_plain = projection.expr().iter().all(|output| output.expr.is::<Column>());
        let inner = |key: &PhysicalSortExpr| {
            Some(PhysicalSortExpr::new(Arc::clone(&projection.expr().get(place_of(&key.expr)?)?.expr), key.options))
        };
        match is_plain {
            true => below(input, order.iter().map_while(inner).collect(), count)?,
            false => None,
        }
    } else if let Some(aggregate) =
        aggregate.filter(|own: &&AggregateExec| own.mode().output_mode() == AggregateOutputMode::Final)
    {
        before_first_step(input, aggregate, &order, count)?
    } else {
        None
    };
    changed.map(|input| replace_children_if_necessary(Arc::clone(plan), vec![input])).transpose()
}

/// `plan` is the `last` step of an aggregate, or a node between that and the first.
fn before_first_step(
    plan: &Plan,
    last: &AggregateExec,
    order: &[PhysicalSortExpr],
    count: usize,
) -> Result<Option<Plan>> {
    let [input] = plan.children()[..] else { return Ok(None) };
    let aggregate = plan.downcast_ref().or_else(|| Some(&*plan.downcast_ref::<FewGroupsExec>()?.aggregate));
    let changed = match aggregate.filter(|own: &&AggregateExec| own.mode().input_mode() == AggregateInputMode::Raw) {
        Some(first) => TopGroups::of(first, order, count)
            .filter(|_| !input.boundedness().is_unbounded())
            .map(|top| OwnExec::keeping(Arc::new(CooperativeExec::new(Arc::clone(input))), Some(Hint::TopGroups(top)))),
        None if aggregate.is_some_and(|own| std::ptr::eq(own, last))
            || matches!(plan.name(), "RepartitionExec" | "CoalescePartitionsExec" | "ForgetExec") =>
        {
            before_first_step(input, last, order, count)?
        }
        None => None,
    };
    changed.map(|input| replace_children_if_necessary(Arc::clone(plan), vec![input])).transpose()
}

impl TopGroups {
    /// `order` is on the aggregate's result.
    fn of(first: &AggregateExec, order: &[PhysicalSortExpr], count: usize) -> Option<Self> {
        let (keys, schema) = (first.group_expr().input_exprs(), first.input().schema());
        let by_key = |key: &PhysicalSortExpr| {
            Some(PhysicalSortExpr::new(Arc::clone(keys.get(place_of(&key.expr)?)?), key.options))
        };
        let by_extreme = |key: &PhysicalSortExpr| {
            let ([call], [None]) = (first.aggr_expr(), first.filter_expr()) else { return None };
            let argument = call.expressions().pop()?;
            let is_extreme = call.fun().name() == if key.options.descending { "max" } else { "min" };
            // A group that kept only its NULLs would come first.
            let nulls_come_last = !key.options.nulls_first || !argument.nullable(&schema).ok()?;
            (place_of(&key.expr) == Some(keys.len()) && is_extreme && nulls_come_last)
                .then(|| vec![PhysicalSortExpr::new(argument, key.options)])
        };
        let order = by_extreme(order.first()?).unwrap_or_else(|| order.iter().map_while(by_key).collect());
        // They are evaluated twice, and groups and sorts disagree on -0.0.
        let suits = |expr: &Arc<dyn PhysicalExpr>| {
            !datafusion::physical_expr_common::physical_expr::is_volatile(expr)
                && expr.data_type(&schema).is_ok_and(|ty| ty.is_primitive() && !ty.is_floating() || ty.is_string())
        };
        let is_plain = first.group_expr().is_single() && first.limit_options().is_none();
        (is_plain
            && !keys.is_empty()
            && !order.is_empty()
            && keys.iter().chain(order.iter().map(|key| &key.expr)).all(suits))
        .then_some(Self { count, keys, order })
    }

    pub fn operator(&self, stock: &Plan) -> Option<Arc<dyn Operator>> {
        Some(Arc::new(Dropping { top: self.clone(), input: Arc::clone(stock.children().first()?) }))
    }
}

#[derive(Debug)]
struct Dropping {
    top: TopGroups,
    input: Plan,
}

/// A row in Arrow's comparable format.
type Row = Box<[u8]>;

/// The first groups of one partition so far.
struct Leaders {
    ranks: RowConverter,
    keys: RowConverter,
    /// Each group's rank, and its key.
    in_order: BTreeSet<(Row, Row)>,
    rank_by_key: HashMap<Row, Row>,
    bytes: usize,
}

impl Leaders {
    fn last_rank(&self, count: usize) -> Option<&[u8]> {
        self.in_order.last().filter(|_| self.in_order.len() >= count).map(|(rank, _)| &**rank)
    }

    fn offer(&mut self, rank: &[u8], key: &[u8], count: usize) {
        let known = self.rank_by_key.get(key);
        if known.is_some_and(|known| **known <= *rank) || self.last_rank(count).is_some_and(|last| last <= rank) {
            return;
        }
        let replaced = self.rank_by_key.insert(key.into(), rank.into());
        let gone = match replaced {
            Some(earlier) => self.in_order.take(&(earlier, key.into())),
            None if self.in_order.len() >= count => {
                self.in_order.pop_last().inspect(|(_, key)| drop(self.rank_by_key.remove(key)))
            }
            None => None,
        };
        self.in_order.insert((rank.into(), key.into()));
        self.bytes = self.bytes + rank.len() + key.len() - gone.map_or(0, |(rank, key)| rank.len() + key.len());
    }

    /// The rows that are not behind the last of the leaders, which are then brought up to date.
    fn keep(&mut self, batch: RecordBatch, top: &TopGroups) -> Result<RecordBatch> {
        let ranks = self.ranks.convert_columns(&evaluate(top.order.iter().map(|key| &key.expr), &batch)?)?;
        let last = self.last_rank(top.count);
        let kept =
            BooleanBuffer::collect_bool(batch.num_rows(), |row| last.is_none_or(|last| ranks.row(row).data() <= last));
        let batch = filter_record_batch(&batch, &BooleanArray::new(kept.clone(), None))?;
        let keys = self.keys.convert_columns(&evaluate(&top.keys, &batch)?)?;
        kept.set_indices().zip(&keys).for_each(|(row, key)| self.offer(ranks.row(row).data(), key.data(), top.count));
        Ok(batch)
    }
}

#[async_trait]
impl Operator for Dropping {
    async fn run(self: Arc<Self>, task: Task, output: &mut Output) -> Result<()> {
        let (schema, memory) = (self.input.schema(), task.memory("TopGroups"));
        let rank = |key: &PhysicalSortExpr| Ok(SortField::new_with_options(key.expr.data_type(&schema)?, key.options));
        let key = |key: &Arc<dyn PhysicalExpr>| key.data_type(&schema).map(SortField::new);
        let mut leaders = Some(Leaders {
            ranks: RowConverter::new(self.top.order.iter().map(rank).collect::<Result<_>>()?)?,
            keys: RowConverter::new(self.top.keys.iter().map(key).collect::<Result<_>>()?)?,
            in_order: BTreeSet::new(),
            rank_by_key: HashMap::new(),
            bytes: 0,
        });
        let (mut batches, mut seen, mut kept) = (task.read(&self.input, task.partition)?, 0, 0);
        while let Some(mut batch) = batches.try_next().await? {
            if let Some(own) = &mut leaders {
                seen += batch.num_rows();
                batch = own.keep(batch, &self.top)?;
                kept += batch.num_rows();
                if (seen >= TRIAL_ROWS && kept > seen / 2) || memory.try_resize(2 * own.bytes).is_err() {
                    leaders = None;
                    memory.free();
                }
            }
            output.send(batch).await?;
        }
        Ok(())
    }
}
