//! Cuts a plan at its exchanges, into the [`TaskExec`]s and shuffles that Ballista schedules.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BinaryArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning, execute_stream_partitioned};
use futures::future::{BoxFuture, OptionFuture, try_join_all};
use futures::{StreamExt, TryStreamExt};

use super::Plan;
use super::exec::ClientExec;
use crate::distributed::wire::{self, Body, Input, InputExec, Piece, TaskExec};
use crate::error::{Error, Result};
use crate::storage::{Access, Storage};

pub(super) fn partitions(plan: &Plan) -> usize {
    plan.output_partitioning().partition_count()
}

/// Whether it merges several partitions into one.
pub(super) fn is_gather(plan: &Plan) -> bool {
    (plan.is::<CoalescePartitionsExec>() || plan.is::<SortPreservingMergeExec>())
        && plan.children().into_iter().any(|input| partitions(input) > 1)
}

pub(in crate::distributed) struct Cutter<'a> {
    /// The session's.
    pub access: Access,
    pub context: &'a Arc<TaskContext>,
    /// For the rows and the lists of files that go with the plan.
    pub reservation: &'a MemoryReservation,
}

#[derive(Default)]
struct Stage {
    pieces: Vec<Piece>,
    inputs: Vec<Input>,
}

impl Stage {
    fn push(&mut self, plan: Plan, input: Option<Input>, access: Option<Access>) {
        let index = input.is_some().then_some(self.inputs.len());
        self.inputs.extend(input);
        self.pieces.push(Piece { plan, input: index, access: access.unwrap_or_default() });
    }

    /// Has each task read its share of `rows` in place of `plan`.
    fn read_share(&mut self, plan: &Plan, rows: Plan) {
        self.push(InputExec::like(plan, true), Some(Input { plan: rows, is_whole: false }), None);
    }
}

impl Cutter<'_> {
    /// A plan with the same partitions, of nothing but tasks and their inputs.
    pub fn task<'a>(&'a self, plan: &'a Plan) -> BoxFuture<'a, Result<Plan>> {
        Box::pin(async move {
            let mut stage = Stage::default();
            self.add(plan, &mut stage).await?;
            if stage.inputs.iter().any(|input| !input.is_whole && partitions(&input.plan) != partitions(plan)) {
                return Err(Error::unsupported(format!("the inputs of this {} cannot be shared out", plan.name())));
            }
            let body = Body::of(stage.pieces, &self.access, self.context)?;
            Ok(Arc::new(TaskExec::new(&body, plan.schema(), stage.inputs)?) as Plan)
        })
    }

    fn add<'a>(&'a self, plan: &'a Plan, stage: &'a mut Stage) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let access = OptionFuture::from(wire::storage_of(plan.as_ref()).map(Storage::access)).await;
            if let Some(scan) = wire::file_scan(plan.as_ref()) {
                let input = Input { plan: self.lists(scan.file_lists()?)?, is_whole: false };
                stage.push(Arc::clone(plan), Some(input), access);
            } else if plan.is::<ClientExec>() {
                stage.read_share(plan, self.rows(plan).await?);
            } else if plan.is::<UnionExec>() {
                let branches = try_join_all(plan.children().into_iter().map(|branch| self.task(branch))).await?;
                stage.read_share(plan, UnionExec::try_new(branches)?);
            } else if let Some(repartition) = plan.downcast_ref::<RepartitionExec>() {
                let input = Input { plan: self.shuffle(repartition).await?, is_whole: false };
                stage.push(InputExec::like(plan, false), Some(input), None);
                if let Some(ordering) = plan.output_ordering() {
                    let sort = SortExec::new(ordering.clone(), Arc::clone(plan)).with_preserve_partitioning(true);
                    stage.push(Arc::new(sort), None, None);
                }
            } else {
                for child in plan.children() {
                    // What several tasks share is made once, or they might each get other rows.
                    let is_made_once = is_gather(child) && child.fetch().is_none();
                    let is_shared = partitions(child) == 1 && partitions(plan) > 1 && !is_made_once;
                    if is_shared || is_gather(plan) {
                        let whole = Arc::new(CoalescePartitionsExec::new(self.task(child).await?));
                        stage.push(InputExec::like(child, true), Some(Input { plan: whole, is_whole: true }), None);
                    } else {
                        self.add(child, stage).await?;
                    }
                }
                stage.push(Arc::clone(plan), None, access);
            }
            Ok(())
        })
    }

    /// Ballista can encode only DataFusion's own expressions as keys, so the others become columns.
    async fn shuffle(&self, repartition: &RepartitionExec) -> Result<Plan> {
        let (input, Partitioning::Hash(keys, count)) = (repartition.input(), repartition.partitioning()) else {
            return Err(Error::unsupported("rows can be shuffled only by their hash"));
        };
        let column = |name: &str, index| Arc::new(Column::new(name, index)) as Arc<dyn PhysicalExpr>;
        let schema = input.schema();
        let names = schema.fields().iter().map(|field| field.name());
        let mut columns: Vec<_> = names.enumerate().map(|(index, name)| (column(name, index), name.clone())).collect();
        let as_column = |key: &Arc<dyn PhysicalExpr>| {
            if key.is::<Column>() {
                return Arc::clone(key);
            }
            let (name, index) = (format!("shuffle key {}", columns.len()), columns.len());
            columns.push((Arc::clone(key), name.clone()));
            column(&name, index)
        };
        let keys = keys.iter().map(as_column).collect();
        let keyed = match columns.len() > schema.fields().len() {
            true => Arc::new(ProjectionExec::try_new(columns, Arc::clone(input))?),
            false => Arc::clone(input),
        };
        Ok(Arc::new(RepartitionExec::try_new(self.task(&keyed).await?, Partitioning::Hash(keys, *count))?))
    }

    /// A partition for each, so that a task gets only its own.
    fn lists(&self, lists: Vec<Vec<u8>>) -> Result<Plan> {
        self.reservation.grow(lists.iter().map(Vec::len).sum());
        let schema = Arc::new(Schema::new(vec![Field::new("files", DataType::Binary, false)]));
        let partition = |list| {
            let value: ArrayRef = Arc::new(BinaryArray::from_iter_values([list]));
            Ok(vec![RecordBatch::try_new(Arc::clone(&schema), vec![value])?])
        };
        let partitions: Vec<_> = lists.into_iter().map(partition).collect::<Result<_>>()?;
        Ok(MemorySourceConfig::try_new_exec(&partitions, schema, None)?)
    }

    async fn rows(&self, plan: &Plan) -> Result<Plan> {
        let schema = plan.schema();
        let hold = |batch: datafusion::error::Result<RecordBatch>| {
            let batch = wire::restamped(&batch?, &schema)?;
            self.reservation.try_grow(batch.get_array_memory_size()).map(|()| batch)
        };
        let streams = execute_stream_partitioned(Arc::clone(plan), Arc::clone(self.context))?;
        let partitions = try_join_all(streams.into_iter().map(|batches| batches.map(hold).try_collect())).await?;
        Ok(MemorySourceConfig::try_new_exec(&partitions, plan.schema(), None)?)
    }
}
