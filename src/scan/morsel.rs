//! Reads a run of rows within one row group, narrowing them stage by stage.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, BooleanBufferBuilder, Int64Array, RecordBatch, RecordBatchOptions, StructArray,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{self as arrow, DataType, Int64Type, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;

use super::conversion::ColumnSource;
use super::decoded::{BLOCK_ROWS, Visit, blocks_of, widened};
use super::decoding::ColumnDecoder;
use super::file_columns::FileColumns;
use super::parquet::ParquetReader;
use super::selection::{Ready, keep_rows, scatter};
use crate::error::{Context, Result};
use crate::table::value::nullable_scalar;
use crate::table::{Field, MetadataColumn, ScanFile};

/// One column that a split can produce.
#[derive(Debug)]
pub(super) struct Slot {
    pub field: arrow::FieldRef,
    source: SlotSource,
}

#[derive(Debug)]
enum SlotSource {
    File(ColumnSource),
    Position,
    /// The stored value, or where that is null `base + step * position`.
    Inherited {
        stored: ColumnSource,
        base: i64,
        step: i64,
    },
}

impl Slot {
    pub fn new(field: &Field, zone: &str, file: &ScanFile, columns: &FileColumns) -> Result<Self> {
        let constant = |value| SlotSource::File(ColumnSource::Constant(value));
        let source = match (MetadataColumn::from_id(field.id), file.first_row_id) {
            (None, _) => SlotSource::File(columns.source(field, zone)?),
            (Some(MetadataColumn::File), _) => constant(ScalarValue::Utf8View(Some(file.path.to_string()))),
            (Some(MetadataColumn::Pos), _) => SlotSource::Position,
            (Some(MetadataColumn::SpecId), _) => constant(ScalarValue::Int32(Some(file.spec.spec_id))),
            (Some(MetadataColumn::Partition), _) => constant(partition_struct(field, file, zone)?),
            (Some(MetadataColumn::RowId), Some(base)) => {
                SlotSource::Inherited { stored: columns.source(field, zone)?, base, step: 1 }
            }
            (Some(MetadataColumn::LastUpdatedSequenceNumber), Some(_)) => {
                SlotSource::Inherited { stored: columns.source(field, zone)?, base: file.data_sequence_number, step: 0 }
            }
            (Some(MetadataColumn::RowId | MetadataColumn::LastUpdatedSequenceNumber), None) => {
                constant(ScalarValue::Int64(None))
            }
        };
        Ok(Self { field: Arc::new(field.to_arrow(zone)), source })
    }

    pub fn constant(field: &Field, zone: &str, value: ScalarValue) -> Self {
        Self { field: Arc::new(field.to_arrow(zone)), source: SlotSource::File(ColumnSource::Constant(value)) }
    }

    pub fn stored(&self) -> Option<&ColumnSource> {
        match &self.source {
            SlotSource::File(stored) | SlotSource::Inherited { stored, .. } => Some(stored),
            SlotSource::Position => None,
        }
    }
}

fn partition_struct(field: &Field, file: &ScanFile, zone: &str) -> Result<ScalarValue> {
    let DataType::Struct(fields) = field.ty.to_arrow(zone) else { return Ok(ScalarValue::Null) };
    let value = |child: &Field| {
        let value = file.spec.fields.iter().zip(file.partition.iter()).find(|(field, _)| field.field_id == child.id);
        let ty = child.ty.as_primitive().unwrap_or(&crate::table::Primitive::Unknown);
        let value = value.and_then(|(_, value)| value.as_ref()).filter(|_| *ty != crate::table::Primitive::Unknown);
        Ok(nullable_scalar(value, ty, zone)?.to_array()?)
    };
    let values = field.ty.children().iter().map(value).collect::<Result<_>>()?;
    Ok(ScalarValue::Struct(Arc::new(StructArray::try_new(fields, values, None)?)))
}

/// Where a morsel's first row is.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub row_group: usize,
    /// Within the row group.
    pub first_row: usize,
    /// Within the file.
    pub first_position: u64,
}

/// Some rows of one row group, and the columns decoded for them so far.
pub(super) struct Morsel {
    reader: ParquetReader,
    slots: Arc<[Slot]>,
    place: Place,
    /// One bit for each row.
    selected: BooleanBuffer,
    held_slots: Vec<usize>,
    /// The values of `held_slots` in the selected rows.
    held: VecDeque<RecordBatch>,
    batch_size: usize,
    visit: Visit,
}

impl Morsel {
    pub fn new(
        reader: &ParquetReader,
        slots: &Arc<[Slot]>,
        place: Place,
        selected: BooleanBuffer,
        batch_size: usize,
        visit: &Visit,
    ) -> Self {
        let (reader, slots, visit) = (reader.clone(), Arc::clone(slots), visit.clone());
        Self { reader, slots, place, selected, held_slots: Vec::new(), held: VecDeque::new(), batch_size, visit }
    }

    pub fn row_count(&self) -> usize {
        self.selected.count_set_bits()
    }

    pub fn memory_size(&self) -> usize {
        // Batches share the pages that their strings lie in.
        let mut counter = RecordBatchMemoryCounter::new();
        self.held.iter().map(|batch| counter.count_batch(batch)).sum()
    }

    /// Keeps the rows that pass `test`, which sees the slots `inputs`. Decoded columns are held on
    /// to if they are `needed_later`.
    pub async fn narrow(
        &mut self,
        inputs: &[usize],
        needed_later: &[usize],
        mut test: impl FnMut(&RecordBatch) -> Result<BooleanBuffer>,
    ) -> Result<()> {
        let is_worth_holding =
            |slot: &usize| matches!(self.slots[*slot].source, SlotSource::File(ColumnSource::Stored(..)));
        let kept: Vec<usize> = needed_later
            .iter()
            .copied()
            .filter(|slot| self.held_slots.contains(slot) || (inputs.contains(slot) && is_worth_holding(slot)))
            .collect();
        let mut rows = self.read(&[inputs, &kept].concat()).await?;
        let (input_columns, kept_columns): (Vec<_>, Vec<_>) =
            (0..inputs.len() + kept.len()).partition(|index| *index < inputs.len());

        let mut passed = BooleanBufferBuilder::new(rows.remaining);
        while let Some(batch) = rows.next().await? {
            let verdict = test(&batch.project(&input_columns)?)?;
            passed.append_buffer(&verdict);
            if !kept.is_empty() && verdict.count_set_bits() > 0 {
                self.held.push_back(keep_rows(&batch.project(&kept_columns)?, verdict)?);
            }
            tokio::task::coop::consume_budget().await;
        }
        self.held_slots = kept;
        self.selected = scatter(&passed.finish(), &self.selected);
        Ok(())
    }

    /// Streams `slots` for the selected rows, and uses up the held columns.
    pub async fn read(&mut self, slots: &[usize]) -> Result<Rows> {
        let unread = slots.iter().filter(|slot| !self.held_slots.contains(slot));
        let roots = ColumnSource::roots(unread.filter_map(|slot| self.slots[*slot].stored()));
        let remaining = self.row_count();
        let Place { row_group, first_row, first_position } = self.place;
        let (cached, is_cached) = self.cached(&roots).await?;
        let uncached: Vec<_> =
            roots.iter().zip(&is_cached).filter(|(_, is_cached)| !**is_cached).map(|(root, _)| *root).collect();
        let decoder = (!uncached.is_empty()).then(|| {
            ColumnDecoder::new(&self.reader, row_group, uncached, first_row, self.selected.clone(), self.batch_size)
        });
        Ok(Rows {
            schema: self.schema_of(slots),
            columns: slots.iter().map(|slot| (*slot, self.held_slots.iter().position(|held| held == slot))).collect(),
            slots: Arc::clone(&self.slots),
            reader: self.reader.clone(),
            roots,
            is_cached,
            cached,
            decoder,
            held: Ready(std::mem::take(&mut self.held).into_iter().map(|batch| (batch, None)).collect()),
            unvisited: self.selected.clone(),
            next_position: first_position,
            remaining,
            batch_size: self.batch_size,
        })
    }

    /// The selected rows of those columns that the cache has or takes, and which of `roots` these are.
    async fn cached(&self, roots: &[usize]) -> Result<(Ready, Vec<bool>)> {
        let Place { row_group, first_row, .. } = self.place;
        let (blocks, bits): (Vec<_>, Vec<_>) = blocks_of(&self.selected, first_row).unzip();
        let (mut columns, mut is_cached) = (Vec::new(), Vec::new());
        for root in roots {
            let column = self.reader.cached_blocks(row_group, *root, &blocks, &self.visit).await?;
            is_cached.push(column.is_some());
            columns.extend(column);
        }
        if columns.is_empty() || blocks.is_empty() {
            return Ok((Ready::default(), is_cached));
        }
        let field = |blocks: &Vec<ArrayRef>| arrow::Field::new("cached", blocks[0].data_type().clone(), true);
        let schema = Arc::new(arrow::Schema::new(columns.iter().map(field).collect::<arrow::Fields>()));
        let batch = |(index, bits): (usize, Range<usize>)| {
            let start = (first_row + bits.start) % BLOCK_ROWS;
            let columns = columns.iter().map(|blocks| blocks[index].slice(start, bits.len())).collect();
            let mask =
                Some(self.selected.slice(bits.start, bits.len())).filter(|mask| mask.count_set_bits() < bits.len());
            Ok((RecordBatch::try_new(Arc::clone(&schema), columns)?, mask))
        };
        Ok((Ready(bits.into_iter().enumerate().map(batch).collect::<Result<_>>()?), is_cached))
    }

    fn schema_of(&self, slots: &[usize]) -> SchemaRef {
        Arc::new(arrow::Schema::new(
            slots.iter().map(|slot| Arc::clone(&self.slots[*slot].field)).collect::<arrow::Fields>(),
        ))
    }
}

/// Batches of a morsel's selected rows.
pub(super) struct Rows {
    schema: SchemaRef,
    /// Each column's slot and, if it is held, its index in `held`.
    columns: Vec<(usize, Option<usize>)>,
    slots: Arc<[Slot]>,
    reader: ParquetReader,
    roots: Vec<usize>,
    /// For each of `roots`, whether it comes from `cached` or from `decoder`.
    is_cached: Vec<bool>,
    cached: Ready,
    decoder: Option<ColumnDecoder>,
    held: Ready,
    /// The selection from `next_position` on.
    unvisited: BooleanBuffer,
    next_position: u64,
    remaining: usize,
    batch_size: usize,
}

impl Rows {
    pub async fn next(&mut self) -> Result<Option<RecordBatch>> {
        if self.remaining == 0 {
            return Ok(None);
        }
        let decoded = match &mut self.decoder {
            Some(decoder) => decoder.next().await?,
            None => Vec::new(),
        };
        // With nothing to decode, batches go out as they are unless they are small.
        let ready_rows = self.held.next_rows(self.batch_size).or_else(|| self.cached.next_rows(self.batch_size));
        let rows =
            decoded.first().map(|column| column.len()).or(ready_rows).unwrap_or(self.remaining.min(self.batch_size));
        self.remaining -= rows;
        let (held, cached) = (self.held.take(rows)?, self.cached.take(rows)?);
        let (mut decoded, mut cached) = (decoded.into_iter(), cached.iter().flat_map(RecordBatch::columns));
        let next = |(root, is_cached): (&usize, &bool)| match is_cached {
            true => Some(widened(cached.next()?, self.reader.footer.schema().field(*root).data_type())),
            false => decoded.next(),
        };
        let arrays: Vec<_> = self.roots.iter().zip(&self.is_cached).map_while(next).collect();
        let needs_positions =
            self.columns.iter().any(|(slot, _)| !matches!(self.slots[*slot].source, SlotSource::File(_)));
        let positions = self.take_positions(if needs_positions { rows } else { 0 });
        let stored = |source: &ColumnSource| source.extract(&self.roots, &arrays, rows);
        let column = |(slot, held_index): &(usize, Option<usize>)| match (
            held_index.zip(held.as_ref()),
            &self.slots[*slot].source,
        ) {
            (Some((index, held)), _) => Ok(Arc::clone(held.column(index))),
            (None, SlotSource::File(source)) => stored(source),
            (None, SlotSource::Position) => Ok(Arc::new(positions.clone()) as ArrayRef),
            (None, SlotSource::Inherited { stored: source, base, step }) => {
                let stored = stored(source)?;
                let values = stored.as_primitive::<Int64Type>().iter().zip(positions.values());
                Ok(Arc::new(Int64Array::from_iter_values(
                    values.map(|(stored, position)| stored.unwrap_or(base.wrapping_add(step * position))),
                )) as _)
            }
        };
        let columns = self.columns.iter().map(column).collect::<Result<_>>();
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = columns
            .and_then(|columns| Ok(RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options)?));
        batch.map(Some).context(|| format!("cannot read {}", self.reader.path))
    }

    fn take_positions(&mut self, rows: usize) -> Int64Array {
        let first = self.next_position.cast_signed();
        let mut positions = Vec::with_capacity(rows);
        positions.extend(self.unvisited.set_indices().take(rows).map(|index| first + index as i64));
        let visited = positions.last().map_or(0, |last| (last + 1 - first) as usize);
        self.unvisited = self.unvisited.slice(visited, self.unvisited.len() - visited);
        self.next_position += visited as u64;
        positions.into()
    }
}
