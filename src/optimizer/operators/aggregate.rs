//! The last step of a GROUP BY. DataFusion's must sort its groups to spill them, and fails where that needs memory too.
//!
//! When the pool refuses more, this one deals its groups' states into files by the hash of their keys, and starts afresh. In
//! the end it merges each file by itself, in the same way.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::common::cast::as_boolean_array;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::{GroupsAccumulatorAdapter, PhysicalExpr};
use datafusion::physical_plan::InputOrderMode;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use datafusion::physical_plan::aggregates::{
    AggregateExec, AggregateInputMode, AggregateOutputMode, aggregate_expressions,
};
use futures::{StreamExt, TryStreamExt};

use super::hashing::Buckets;
use super::sizes::{BATCH_BYTES, batch_of, evaluate, pieces, rows_within};
use super::task::Batches;
use super::{Operator, Output, Plan, SpillFile, Task};

type Exprs = Vec<Arc<dyn PhysicalExpr>>;

/// A smaller table stays, whatever the pool says. Spilling it would free next to nothing.
const MIN_SPILLED_BYTES: usize = 256 << 10;

#[derive(Debug)]
struct Aggregate {
    stock: AggregateExec,
    schema: SchemaRef,
    keys: SchemaRef,
    /// Of a spilled group: its keys, and the state of each call.
    states: SchemaRef,
    of_input: Reading,
    of_file: Reading,
}

/// How rows are added to the groups.
#[derive(Debug)]
struct Reading {
    keys: Exprs,
    /// For each call.
    arguments: Vec<Exprs>,
    are_states: bool,
}

pub(super) fn operator(plan: &Plan) -> Option<Arc<dyn Operator>> {
    use datafusion::physical_plan::aggregates::AggregateMode::Final;
    let stock = plan.downcast_ref::<AggregateExec>()?;
    let (groups, calls, schema) = (stock.group_expr(), stock.aggr_expr(), plan.schema());
    let suits = stock.mode().output_mode() == AggregateOutputMode::Final
        && *stock.input_order_mode() == InputOrderMode::Linear
        && stock.limit_options().is_none()
        && groups.is_single()
        && !groups.is_empty();
    if !suits {
        return None;
    }
    let keys = Fields::from(schema.fields().get(..groups.expr().len())?);
    let states = calls.iter().map(|call| call.state_fields()).collect::<Result<Vec<_>>>().ok()?.concat();
    let states = keys.iter().chain(&states).map(|field| field.as_ref().clone().with_nullable(true));
    let of_input = Reading {
        keys: groups.input_exprs(),
        arguments: aggregate_expressions(calls, stock.mode(), keys.len()).ok()?,
        are_states: stock.mode().input_mode() == AggregateInputMode::Partial,
    };
    let arguments = aggregate_expressions(calls, &Final, keys.len()).ok()?;
    let of_file = Reading { keys: groups.output_exprs(), arguments, are_states: true };
    let (states, keys) = (Arc::new(Schema::new(states.collect::<Fields>())), Arc::new(Schema::new(keys)));
    Some(Arc::new(Aggregate { stock: stock.clone(), schema, keys, states, of_input, of_file }))
}

fn accumulator(call: &Arc<AggregateFunctionExpr>) -> Result<Box<dyn GroupsAccumulator>> {
    if call.groups_accumulator_supported() {
        return call.create_groups_accumulator();
    }
    let call = Arc::clone(call);
    Ok(Box::new(GroupsAccumulatorAdapter::new(move || call.create_accumulator())))
}

struct Table {
    groups: Box<dyn GroupValues>,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
    numbers: Vec<usize>,
}

impl Table {
    fn memory_size(&self) -> usize {
        self.groups.size() + self.accumulators.iter().map(|accumulator| accumulator.size()).sum::<usize>()
    }

    fn into_batch(
        mut self,
        schema: &SchemaRef,
        columns_of: impl Fn(&mut dyn GroupsAccumulator) -> Result<Vec<ArrayRef>>,
    ) -> Result<RecordBatch> {
        let rows = self.groups.len();
        if rows == 0 {
            return Ok(RecordBatch::new_empty(Arc::clone(schema)));
        }
        let mut columns = self.groups.emit(EmitTo::All)?;
        for mut accumulator in self.accumulators {
            columns.extend(columns_of(accumulator.as_mut())?);
        }
        batch_of(schema, columns, rows)
    }
}

impl Aggregate {
    fn new_table(&self) -> Result<Table> {
        let groups = new_group_values(Arc::clone(&self.keys), &GroupOrdering::None)?;
        let accumulators = self.stock.aggr_expr().iter().map(accumulator).collect::<Result<_>>()?;
        Ok(Table { groups, accumulators, numbers: Vec::new() })
    }

    fn add(&self, table: &mut Table, reading: &Reading, batch: &RecordBatch) -> Result<()> {
        table.groups.intern(&evaluate(&reading.keys, batch)?, &mut table.numbers)?;
        let (numbers, count) = (&table.numbers, table.groups.len());
        for ((accumulator, arguments), filter) in
            table.accumulators.iter_mut().zip(&reading.arguments).zip(self.stock.filter_expr())
        {
            if reading.are_states {
                accumulator.merge_batch(&evaluate(arguments, batch)?, numbers, count)?;
                continue;
            }
            let filter = evaluate(filter, batch)?.pop();
            let filter = filter.as_ref().map(|filter| as_boolean_array(filter)).transpose()?;
            // An argument may fail on the rows that its FILTER leaves out.
            let argument = |expr: &Arc<dyn PhysicalExpr>| {
                filter
                    .map_or_else(|| expr.evaluate(batch), |filter| expr.evaluate_selection(batch, filter))?
                    .into_array(batch.num_rows())
            };
            accumulator.update_batch(
                &arguments.iter().map(argument).collect::<Result<Vec<_>>>()?,
                numbers,
                filter,
                count,
            )?;
        }
        Ok(())
    }

    fn spill(&self, table: Table, buckets: &mut Buckets) -> Result<()> {
        let states = table.into_batch(&self.states, |accumulator| accumulator.state(EmitTo::All))?;
        pieces(states, BATCH_BYTES)
            .try_for_each(|piece| buckets.write(&piece, &piece.columns()[..self.keys.fields().len()]))
    }

    /// Sends the groups of `input` if they fit in memory, and otherwise gives the files that have them.
    async fn group(&self, mut input: Batches, depth: u64, task: &Task, output: &mut Output) -> Result<Vec<SpillFile>> {
        let reading = if depth == 0 { &self.of_input } else { &self.of_file };
        let (mut table, mut buckets, memory) = (self.new_table()?, None, task.spillable_memory("Aggregate"));
        while let Some(batch) = input.try_next().await? {
            self.add(&mut table, reading, &batch)?;
            let bytes = table.memory_size();
            match memory.try_resize(bytes) {
                Ok(()) => {}
                Err(_) if bytes < MIN_SPILLED_BYTES => memory.resize(bytes),
                // No hash can split one group.
                Err(refusal) if table.groups.len() < 2 => return Err(refusal),
                Err(_) => {
                    let buckets =
                        buckets.get_or_insert_with(|| Buckets::new(&task.spiller(Arc::clone(&self.states)), depth));
                    self.spill(std::mem::replace(&mut table, self.new_table()?), buckets)?;
                    memory.free();
                }
            }
        }
        drop(input);
        if let Some(mut buckets) = buckets {
            self.spill(table, &mut buckets)?;
            return buckets.finish();
        }
        let all = table.into_batch(&self.schema, |accumulator| Ok(vec![accumulator.evaluate(EmitTo::All)?]))?;
        let step = task.batch_size().min(rows_within(BATCH_BYTES, &all));
        for start in (0..all.num_rows()).step_by(step) {
            output.send(all.slice(start, step.min(all.num_rows() - start))).await?;
        }
        Ok(Vec::new())
    }
}

#[async_trait]
impl Operator for Aggregate {
    async fn run(self: Arc<Self>, task: Task, output: &mut Output) -> Result<()> {
        let files = self.group(task.read(self.stock.input(), task.partition)?, 0, &task, output).await?;
        let mut pending: Vec<_> = files.into_iter().map(|file| (file, 1)).collect();
        while let Some((file, depth)) = pending.pop() {
            let files = self.group(file.read()?.boxed(), depth, &task, output).await?;
            pending.extend(files.into_iter().map(|file| (file, depth + 1)));
        }
        Ok(())
    }
}
