//! GROUP BY. In its first step each thread groups the rows that it has, and the last step merges those groups.
//!
//! When the pool refuses more, the first step passes its groups on. The last step deals their states into files by the hash of
//! their keys, and in the end merges each file by itself, in the same way. DataFusion's must sort its groups to spill them, and
//! fails where that needs memory too.

mod grouping_sets;
mod packed_keys;
mod top_groups;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use datafusion::arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::common::cast::as_boolean_array;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::{GroupsAccumulatorAdapter, PhysicalExpr};
use datafusion::physical_plan::InputOrderMode;
use datafusion::physical_plan::aggregates::group_values::GroupValues;
use datafusion::physical_plan::aggregates::{
    AggregateExec, AggregateInputMode, AggregateOutputMode, aggregate_expressions,
};
use futures::{StreamExt, TryStreamExt};

pub(super) use self::packed_keys::group_values;
pub(super) use self::top_groups::{TopGroups, with_top_groups};
use super::hashing::Buckets;
use super::sizes::{BATCH_BYTES, batch_of, evaluate, pieces, rows_within};
use super::task::Batches;
use super::{Operator, Output, Plan, SpillFile, Task};

type Exprs = Vec<Arc<dyn PhysicalExpr>>;

/// A smaller table stays, whatever the pool says. Spilling it would free next to nothing.
const MIN_SPILLED_BYTES: usize = 256 << 10;
/// How often groups are dealt out again.
const MAX_DEPTH: u64 = 8;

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
    use datafusion::physical_plan::aggregates::AggregateMode::{Final, PartialReduce};
    let stock = plan.downcast_ref::<AggregateExec>()?;
    let (groups, calls, schema) = (stock.group_expr(), stock.aggr_expr(), plan.schema());
    let suits = *stock.mode() != PartialReduce
        && *stock.input_order_mode() == InputOrderMode::Linear
        && stock.limit_options().is_none()
        && groups.is_single()
        && !groups.is_empty();
    if !suits {
        return grouping_sets::operator(plan);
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

fn verdicts(filter: &Option<Arc<dyn PhysicalExpr>>, batch: &RecordBatch) -> Result<Option<BooleanArray>> {
    evaluate(filter, batch)?.pop().map(|verdicts| as_boolean_array(&verdicts).cloned()).transpose()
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
        let groups = group_values(&self.keys, 2)?;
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
            let filter = verdicts(filter, batch)?;
            accumulator.update_batch(&evaluate(arguments, batch)?, numbers, filter.as_ref(), count)?;
        }
        Ok(())
    }

    async fn send(&self, all: RecordBatch, task: &Task, output: &mut Output) -> Result<()> {
        let step = task.batch_size().min(rows_within(BATCH_BYTES, &all));
        for start in (0..all.num_rows()).step_by(step) {
            output.send(all.slice(start, step.min(all.num_rows() - start))).await?;
        }
        Ok(())
    }

    async fn first_step(&self, mut input: Batches, task: &Task, output: &mut Output) -> Result<()> {
        let options = &task.context.session_config().options().execution;
        let (enough_rows, most_groups) = (
            options.skip_partial_aggregation_probe_rows_threshold,
            options.skip_partial_aggregation_probe_ratio_threshold,
        );
        let can_skip = self.stock.aggr_expr().iter().all(|call| call.groups_accumulator_supported());
        let (memory, mut has_ended, mut is_useless) = (task.spillable_memory("PartialAggregate"), false, false);
        while !has_ended && !is_useless {
            let (mut table, mut rows) = (self.new_table()?, 0);
            has_ended = true;
            while has_ended && let Some(batch) = input.try_next().await? {
                self.add(&mut table, &self.of_input, &batch)?;
                rows += batch.num_rows();
                is_useless = can_skip && rows >= enough_rows && table.groups.len() as f64 > most_groups * rows as f64;
                has_ended = !is_useless && memory.try_resize(table.memory_size()).is_ok();
            }
            self.send(table.into_batch(&self.schema, |accumulator| accumulator.state(EmitTo::All))?, task, output)
                .await?;
            memory.free();
        }
        // Nearly every row has been a group of its own, so the others go on as they are.
        let table = self.new_table()?;
        while !has_ended && let Some(batch) = input.try_next().await? {
            let mut columns = evaluate(&self.of_input.keys, &batch)?;
            for ((accumulator, arguments), filter) in
                table.accumulators.iter().zip(&self.of_input.arguments).zip(self.stock.filter_expr())
            {
                columns.extend(
                    accumulator.convert_to_state(&evaluate(arguments, &batch)?, verdicts(filter, &batch)?.as_ref())?,
                );
            }
            output.send(batch_of(&self.schema, columns, batch.num_rows())?).await?;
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
                // No hash can split one group, and some keys have the same hash every time.
                Err(refusal) if table.groups.len() < 2 || depth >= MAX_DEPTH => return Err(refusal),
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
        self.send(all, task, output).await.map(|()| Vec::new())
    }
}

#[async_trait]
impl Operator for Aggregate {
    async fn run(self: Arc<Self>, task: Task, output: &mut Output) -> Result<()> {
        let input = task.read(self.stock.input(), task.partition)?;
        if self.stock.mode().output_mode() == AggregateOutputMode::Partial {
            return self.first_step(input, &task, output).await;
        }
        let files = self.group(input, 0, &task, output).await?;
        let mut pending: Vec<_> = files.into_iter().map(|file| (file, 1)).collect();
        while let Some((file, depth)) = pending.pop() {
            let files = self.group(file.read()?.boxed(), depth, &task, output).await?;
            pending.extend(files.into_iter().map(|file| (file, depth + 1)));
        }
        Ok(())
    }
}
