//! Gives a row for each element of one list. The elements already lie one after another, so most often none is copied.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListArray, UInt32Array};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::{NullHandling, Result, internal_datafusion_err};
use datafusion::physical_plan::unnest::UnnestExec;
use futures::TryStreamExt;

use super::sizes::{BATCH_BYTES, batch_of, rows_within};
use super::{Operator, Output, Plan, Task};

#[derive(Debug)]
struct Unnest {
    input: Plan,
    schema: SchemaRef,
    /// The list's place among the input's columns, which is its elements' place among the output's.
    place: usize,
    nulls: NullHandling,
}

pub(super) fn operator(plan: &Plan) -> Option<Arc<dyn Operator>> {
    let stock = plan.downcast_ref::<UnnestExec>()?;
    let ([list], []) = (stock.list_column_indices(), stock.struct_column_indices()) else { return None };
    let (input, place, nulls) = (Arc::clone(stock.input()), list.index_in_input_schema, stock.options().null_handling);
    let is_plain = list.depth == 1 && matches!(input.schema().field(place).data_type(), DataType::List(_));
    is_plain.then(|| Arc::new(Unnest { input, schema: plan.schema(), place, nulls }) as _)
}

impl Unnest {
    /// The output's column, and where each row of the input begins in it.
    fn elements(&self, lists: &ListArray) -> Result<(OffsetBuffer<i32>, ArrayRef)> {
        let offsets = lists.offsets();
        let gives_null = |row: usize| match self.nulls {
            NullHandling::Drop => false,
            NullHandling::Preserve => lists.is_null(row),
            NullHandling::PreserveAndExpandEmpty => lists.is_null(row) || lists.value_length(row) == 0,
        };
        let hides_elements = |row: usize| lists.is_null(row) && lists.value_length(row) > 0;
        let can_differ = lists.null_count() > 0 || self.nulls == NullHandling::PreserveAndExpandEmpty;
        if !can_differ || !(0..lists.len()).any(|row| gives_null(row) || hides_elements(row)) {
            return Ok((offsets.clone(), Arc::clone(lists.values())));
        }
        let places = |row: usize| {
            let own = offsets[row]..if lists.is_null(row) { offsets[row] } else { offsets[row + 1] };
            own.map(|place| Some(place.cast_unsigned())).chain(gives_null(row).then_some(None))
        };
        let all: UInt32Array = (0..lists.len()).flat_map(places).collect();
        let lengths = (0..lists.len()).map(|row| places(row).size_hint().0);
        Ok((OffsetBuffer::from_lengths(lengths), take(lists.values(), &all, None)?))
    }
}

#[async_trait]
impl Operator for Unnest {
    async fn run(self: Arc<Self>, task: Task, output: &mut Output) -> Result<()> {
        let mut batches = task.read(&self.input, task.partition)?;
        while let Some(mut batch) = batches.try_next().await? {
            let lists = batch.remove_column(self.place);
            let lists = lists.as_list_opt().ok_or_else(|| internal_datafusion_err!("there is no list to unnest"))?;
            let (offsets, elements) = self.elements(lists)?;
            let [first, last] = [0, lists.len()].map(|row| offsets[row] as usize);
            let (step, mut row) = (task.batch_size().min(rows_within(BATCH_BYTES, &batch)), 0);
            for start in (first..last).step_by(step) {
                let (length, mut rows) = (step.min(last - start), Vec::new());
                while batch.num_columns() > 0 && rows.len() < length {
                    let end = offsets[row + 1] as usize - start;
                    rows.resize(end.min(length), row as u32);
                    row += usize::from(end <= length);
                }
                let rows = UInt32Array::from(rows);
                let mut columns =
                    batch.columns().iter().map(|own| take(own, &rows, None)).collect::<Result<Vec<_>, _>>()?;
                columns.insert(self.place, elements.slice(start, length));
                output.send_now(batch_of(&self.schema, columns, length)?).await?;
            }
        }
        Ok(())
    }
}
