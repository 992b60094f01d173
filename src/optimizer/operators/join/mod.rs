//! A hash join that spills.
//!
//! The left input builds a table, and only then is the right input started, to probe it. So every scan on the probe side knows
//! the build side's keys from its first row, through any number of joins. Rows with equal keys are stored together, so that a
//! semi join or an anti join takes linear time however many rows share a key.
//!
//! A nested loop join runs here too, as a join in which all rows have one key. DataFusion's gives wrong rows when it spills.

mod buckets;
mod keys;
mod probe;
mod scan_filter;
mod table;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, BooleanArray, BooleanBufferBuilder, RecordBatch, new_null_array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::FilterBuilder;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{DataFusionError, JoinSide, JoinType, NullEquality, Result};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter, build_join_schema};
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use self::probe::{Probe, no_bits};
use self::scan_filter::ScanFilter;
use self::table::{Table, load};
use super::hashing::without_negative_zeros;
use super::sizes::{batch_of, evaluate};
use super::task::Handout;
use super::{Operator, Output, Plan, SpillFile, Task};

#[derive(Debug)]
struct HashJoin {
    kind: JoinType,
    build: Plan,
    probe: Plan,
    build_keys: Vec<Arc<dyn PhysicalExpr>>,
    probe_keys: Vec<Arc<dyn PhysicalExpr>>,
    filter: Option<JoinFilter>,
    null_equality: NullEquality,
    schema: SchemaRef,
    /// Where each column of `schema` comes from. The build side is the left one.
    columns: Vec<ColumnIndex>,
    /// Whether all partitions probe one table. Otherwise each builds its own.
    is_shared: bool,
    is_nested_loop: bool,
    scan_filter: Option<ScanFilter>,
}

type Building = Shared<BoxFuture<'static, Result<Arc<Built>, Arc<DataFusionError>>>>;

#[derive(Debug)]
struct JoinOperator {
    join: Arc<HashJoin>,
    building: Handout<Building>,
}

#[derive(Debug)]
struct Built {
    rows: BuildRows,
    /// Which build rows have been matched, and how many partitions are still probing.
    progress: Mutex<(BooleanBufferBuilder, usize)>,
}

#[derive(Debug)]
enum BuildRows {
    InMemory(Table),
    Spilled(Vec<SpillFile>),
}

pub(super) fn operator(plan: &Plan) -> Option<Arc<dyn Operator>> {
    let join = match plan.downcast_ref::<NestedLoopJoinExec>() {
        Some(stock) => HashJoin::of(plan, *stock.join_type(), stock.filter(), stock.projection().as_deref()),
        None if plan.is::<CrossJoinExec>() => HashJoin::of(plan, JoinType::Inner, None, None),
        None => with_keys(plan),
    };
    let join = join.filter(|join| !join.is_shared || join.build.output_partitioning().partition_count() == 1)?;
    Some(Arc::new(JoinOperator { join: Arc::new(join), building: Handout::default() }))
}

fn with_keys(plan: &Plan) -> Option<HashJoin> {
    let stock = plan.downcast_ref::<HashJoinExec>().filter(|stock| !stock.null_aware)?;
    let (build, probe) = (stock.left(), stock.right());
    let builds = build.output_partitioning().partition_count();
    let is_shared = match stock.partition_mode() {
        PartitionMode::CollectLeft => true,
        PartitionMode::Partitioned if builds == probe.output_partitioning().partition_count() => false,
        _ => return None,
    };
    let is_comparable = |(a, b): &(Arc<dyn PhysicalExpr>, Arc<dyn PhysicalExpr>)| {
        a.data_type(&build.schema()).is_ok_and(|ty| b.data_type(&probe.schema()).is_ok_and(|other| ty == other))
    };
    let (build_keys, probe_keys) = stock.on().iter().all(is_comparable).then(|| stock.on().iter().cloned().unzip())?;
    Some(HashJoin {
        build_keys,
        probe_keys,
        null_equality: stock.null_equality(),
        is_shared,
        is_nested_loop: false,
        scan_filter: ScanFilter::of(stock, builds),
        ..HashJoin::of(plan, *stock.join_type(), stock.filter(), stock.projection.as_deref())?
    })
}

fn keys_of(exprs: &[Arc<dyn PhysicalExpr>], batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    Ok(without_negative_zeros(&evaluate(exprs, batch)?))
}

/// The rows of one side that a join gives by whether they were matched.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ByMatch {
    Matched,
    Unmatched,
    /// Each with a mark.
    All,
}

impl HashJoin {
    /// As a nested loop join.
    fn of(plan: &Plan, kind: JoinType, filter: Option<&JoinFilter>, projection: Option<&[usize]>) -> Option<Self> {
        let [build, probe] = plan.children()[..] else { return None };
        let (_, mut columns) = build_join_schema(&build.schema(), &probe.schema(), &kind);
        if let Some(projection) = projection {
            columns = projection.iter().map(|index| columns.get(*index).cloned()).collect::<Option<_>>()?;
        }
        Some(Self {
            kind,
            build: Arc::clone(build),
            probe: Arc::clone(probe),
            build_keys: vec![lit(0)],
            probe_keys: vec![lit(0)],
            filter: filter.cloned(),
            null_equality: NullEquality::NullEqualsNothing,
            schema: plan.schema(),
            columns,
            is_shared: true,
            is_nested_loop: true,
            scan_filter: None,
        })
    }

    fn by_match(&self, side: JoinSide) -> Option<ByMatch> {
        use JoinType::*;
        match (self.kind, side) {
            (LeftSemi, JoinSide::Left) | (RightSemi, JoinSide::Right) => Some(ByMatch::Matched),
            (Left | LeftAnti | Full, JoinSide::Left) | (Right | RightAnti | Full, JoinSide::Right) => {
                Some(ByMatch::Unmatched)
            }
            (LeftMark, JoinSide::Left) | (RightMark, JoinSide::Right) => Some(ByMatch::All),
            _ => None,
        }
    }

    fn tracks(&self, side: JoinSide) -> bool {
        self.by_match(side).is_some()
    }

    /// Sends what the join gives for rows of one side, once it is known which of them have a match.
    async fn send_by_match(
        &self,
        side: JoinSide,
        rows: &RecordBatch,
        matched: BooleanBuffer,
        output: &mut Output,
    ) -> Result<()> {
        let wanted = match self.by_match(side) {
            None => return Ok(()),
            Some(ByMatch::Matched) => matched.clone(),
            Some(ByMatch::Unmatched) => !&matched,
            Some(ByMatch::All) => BooleanBuffer::new_set(matched.len()),
        };
        let wanted = FilterBuilder::new(&BooleanArray::new(wanted, None)).optimize().build();
        let columns = self.columns.iter().zip(self.schema.fields()).map(|(column, field)| match column.side {
            own if own == side => Ok(wanted.filter(rows.column(column.index))?),
            JoinSide::None => Ok(Arc::new(BooleanArray::new(matched.clone(), None)) as _),
            _ => Ok(new_null_array(field.data_type(), wanted.count())),
        });
        let batch = batch_of(&self.schema, columns.collect::<Result<_>>()?, wanted.count())?;
        output.send(batch).await
    }

    async fn build(&self, task: &Task) -> Result<Built> {
        let mut input = task.read(&self.build, if self.is_shared { 0 } else { task.partition })?;
        let (loaded, schema, mut count) = (load(&mut input, task).await?, self.build.schema(), 0);
        let rows = if loaded.is_all {
            let (table, keys) = Table::new(self, &schema, loaded, task)?;
            if let Some(filter) = &self.scan_filter {
                filter.add(&keys)?;
                filter.finish(self.is_shared.then_some((&table, &keys)), &self.probe.schema())?;
            }
            count = table.rows.num_rows();
            BuildRows::InMemory(table)
        } else {
            let schema = buckets::numbered_schema(&schema);
            let all = stream::iter(loaded.into_batches().map(Ok)).chain(input).map(|batch| {
                let batch = buckets::numbered(&schema, &batch?, count)?;
                count += batch.num_rows();
                if let Some(filter) = &self.scan_filter {
                    filter.add(&keys_of(&self.build_keys, &batch)?)?;
                }
                Ok(batch)
            });
            let files = buckets::deal(all, Arc::clone(&schema), &self.build_keys, 0, task).await?;
            self.scan_filter.iter().try_for_each(|filter| filter.finish(None, &self.probe.schema()))?;
            BuildRows::Spilled(files)
        };
        let probes = if self.is_shared { self.probe.output_partitioning().partition_count() } else { 1 };
        let matched = no_bits(if self.tracks(JoinSide::Left) { count } else { 0 });
        Ok(Built { rows, progress: Mutex::new((matched, probes)) })
    }

    async fn probe_table(&self, built: &Built, table: &Table, task: &Task, output: &mut Output) -> Result<()> {
        // A partition must not skip its input alone, since the other partitions' rows can wait behind its own.
        let keeps_unmatched = matches!(self.by_match(JoinSide::Right), Some(ByMatch::Unmatched | ByMatch::All));
        if table.distinct_keys == 0 && self.is_shared && !keeps_unmatched {
            return Ok(());
        }
        let (mut probe, mut input) = (Probe::new(self, table, task), task.read(&self.probe, task.partition)?);
        while let Some(batch) = input.try_next().await? {
            probe.join(&batch, output).await?;
        }
        if let Some(mut matched) = probe.matched {
            built.mark(matched.finish().set_indices());
        }
        Ok(())
    }

    async fn send_build_rows(
        &self,
        built: &Built,
        matched: BooleanBuffer,
        task: &Task,
        output: &mut Output,
    ) -> Result<()> {
        match &built.rows {
            BuildRows::InMemory(table) => {
                for start in (0..matched.len()).step_by(task.batch_size()) {
                    let length = task.batch_size().min(matched.len() - start);
                    let rows = table.rows.slice(start, length);
                    self.send_by_match(JoinSide::Left, &rows, matched.slice(start, length), output).await?;
                }
            }
            BuildRows::Spilled(files) => {
                for file in files {
                    let mut batches = file.read()?;
                    while let Some(rows) = batches.try_next().await? {
                        let own =
                            buckets::numbers(&rows).iter().map(|number| matched.value(*number as usize)).collect();
                        self.send_by_match(JoinSide::Left, &rows, own, output).await?;
                    }
                }
            }
        }
        Ok(())
    }
}

impl Built {
    fn mark(&self, rows: impl Iterator<Item = usize>) {
        let (matched, _) = &mut *self.progress.lock();
        rows.for_each(|row| matched.set_bit(row, true));
    }

    /// The last partition to finish learns which build rows were matched.
    fn finish_probing(&self) -> Option<BooleanBuffer> {
        let (matched, probes) = &mut *self.progress.lock();
        *probes = probes.saturating_sub(1);
        (*probes == 0).then(|| matched.finish())
    }
}

impl JoinOperator {
    fn shared_table(&self, task: &Task) -> Building {
        self.building.get(self.join.probe.output_partitioning().partition_count(), || {
            let (join, task) = (Arc::clone(&self.join), task.clone());
            async move { join.build(&task).await.map(Arc::new).map_err(Arc::new) }.boxed().shared()
        })
    }
}

#[async_trait]
impl Operator for JoinOperator {
    async fn run(self: Arc<Self>, task: Task, output: &mut Output) -> Result<()> {
        let join = &*self.join;
        let built = match join.is_shared {
            true => self.shared_table(&task).await.map_err(DataFusionError::Shared)?,
            false => Arc::new(join.build(&task).await?),
        };
        match &built.rows {
            BuildRows::InMemory(table) => join.probe_table(&built, table, &task, output).await?,
            BuildRows::Spilled(files) => buckets::join(join, &built, files, &task, output).await?,
        }
        match built.finish_probing() {
            Some(matched) if join.tracks(JoinSide::Left) => join.send_build_rows(&built, matched, &task, output).await,
            _ => Ok(()),
        }
    }
}
