//! The plan node that hides rows which only moved, and marks updates.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{
    AsArray, BinaryViewArray, RecordBatch, RecordBatchOptions, StringViewArray, UInt32Array,
};
use datafusion::arrow::compute::{concat_batches, partition, take_arrays};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{Distribution, LexOrdering, OrderingRequirements, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, InputDistributionRequirements, PlanProperties,
};
use futures::{TryStreamExt, stream};

use super::{DELETE, INSERT};
use crate::table::ChangeType;
use crate::write::{final_properties, only_child, sorted};

/// Its input has the output's columns, and then a row's key, its state and its change type.
#[derive(Debug)]
pub(crate) struct PairExec {
    input: Arc<dyn ExecutionPlan>,
    /// Where the output has the change type, if it does.
    pub change_type: Option<usize>,
    pub has_updates: bool,
    properties: Arc<PlanProperties>,
}

impl PairExec {
    pub fn new(input: Arc<dyn ExecutionPlan>, change_type: Option<usize>, has_updates: bool) -> Result<Self> {
        let schema = input.schema().project(&(0..input.schema().fields().len() - 3).collect::<Vec<_>>())?;
        Ok(Self { input, change_type, has_updates, properties: final_properties(Arc::new(schema), 1) })
    }

    fn ordering(&self) -> Option<LexOrdering> {
        let (schema, width) = (self.input.schema(), self.schema().fields().len());
        let column = |index| PhysicalSortExpr::new_default(Arc::new(Column::new(schema.field(index).name(), index)));
        LexOrdering::new((width..width + 3).map(column))
    }
}

impl DisplayAs for PairExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "PairExec: finds_updates={}", self.has_updates)
    }
}

impl ExecutionPlan for PairExec {
    fn name(&self) -> &str {
        "PairExec"
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        vec![self.ordering().map(Into::into)]
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![Distribution::SinglePartition])
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(only_child(children)?, self.change_type, self.has_updates)?))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let pairer = Pairer {
            reservation: MemoryConsumer::new("PairExec").register(context.memory_pool()),
            input: sorted(Arc::clone(&self.input), self.ordering(), true)?.execute(0, context)?,
            schema: self.schema(),
            change_type: self.change_type,
            has_updates: self.has_updates,
            held: Vec::new(),
        };
        let batches =
            stream::try_unfold(pairer, |mut pairer| async { Ok(pairer.next().await?.map(|rows| (rows, pairer))) });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

struct Pairer {
    input: SendableRecordBatchStream,
    schema: SchemaRef,
    change_type: Option<usize>,
    has_updates: bool,
    /// The rows of the last key seen, which the next batch may go on with.
    held: Vec<RecordBatch>,
    reservation: MemoryReservation,
}

impl Pairer {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let width = self.schema.fields().len();
        while let Some(batch) = self.input.try_next().await? {
            let Some(last) = partition(&batch.columns()[width..=width])?.ranges().pop() else { continue };
            let key =
                |batch: &RecordBatch, row| BinaryViewArray::value(batch.column(width).as_binary_view(), row).to_owned();
            if last.start == 0 && self.held.first().is_none_or(|held| key(held, 0) == key(&batch, 0)) {
                self.reservation.try_grow(batch.get_array_memory_size())?;
                self.held.push(batch);
                continue;
            }
            let mut whole = std::mem::replace(&mut self.held, vec![batch.slice(last.start, last.len())]);
            whole.push(batch.slice(0, last.start));
            self.reservation.free();
            return self.pair(&whole).map(Some);
        }
        let rest = std::mem::take(&mut self.held);
        (!rest.is_empty()).then(|| self.pair(&rest)).transpose()
    }

    /// Takes all the rows of some keys.
    fn pair(&self, batches: &[RecordBatch]) -> Result<RecordBatch> {
        let batch = concat_batches(&self.input.schema(), batches)?;
        let (values, helpers) = batch.columns().split_at(self.schema.fields().len());
        let is_removed = |row: usize| helpers[2].as_string_view().value(row) == DELETE;
        let mut states = partition(&helpers[..2])?.ranges().into_iter().peekable();
        let (mut rows, mut types) = (Vec::new(), Vec::new());
        for key in partition(&helpers[..1])?.ranges() {
            let (mut removed, mut added) = (Vec::new(), Vec::new());
            while let Some(state) = states.next_if(|state| state.start < key.end) {
                // Its removed rows sort first, and each cancels an added one.
                let first_added = state.clone().find(|row| !is_removed(*row)).unwrap_or(state.end);
                let moved = (first_added - state.start).min(state.end - first_added);
                removed.extend(state.start + moved..first_added);
                added.extend(first_added + moved..state.end);
            }
            let is_update = self.has_updates && removed.len() == 1 && added.len() == 1;
            let images = [ChangeType::UpdatePreimage, ChangeType::UpdatePostimage].map(ChangeType::name);
            let names = if is_update { images } else { [DELETE, INSERT] };
            for (side, name) in [removed, added].into_iter().zip(names) {
                types.extend(std::iter::repeat_n(name, side.len()));
                rows.extend(side.into_iter().map(|row| row as u32));
            }
        }
        let rows = UInt32Array::from(rows);
        let mut columns = take_arrays(values, &rows, None)?;
        if let Some(index) = self.change_type {
            columns[index] = Arc::new(StringViewArray::from(types));
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        Ok(RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options)?)
    }
}
