//! Decodes the selected rows of some top-level columns. Plain numbers go to our own decoder, and the rest to Parquet's.

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;

use super::numbers::{NumberColumn, Parts};
use super::parquet::{Batches, ParquetReader};
use super::read_ahead::pages;
use super::selection::{Decoding, keep_rows};
use crate::error::Result;

pub(super) struct ColumnDecoder {
    reader: ParquetReader,
    row_group: usize,
    roots: Vec<usize>,
    batch_size: usize,
    /// A bit for each row of the row group from `next_row` on, and how many of them are set.
    selected: BooleanBuffer,
    next_row: usize,
    remaining: usize,
    /// `None` until the first batch is asked for.
    sources: Option<Sources>,
}

struct Sources {
    /// For each root, unless it comes from `others`.
    numbers: Vec<Option<NumberColumn>>,
    others: Option<Batches>,
    /// Which of the rows that `others` has still to decode are selected; `None` if all are.
    wanted: Option<BooleanBuffer>,
}

impl ColumnDecoder {
    /// `roots` must be ascending, and `selected` begins `first_row` rows into the row group.
    pub fn new(
        reader: &ParquetReader,
        row_group: usize,
        roots: Vec<usize>,
        first_row: usize,
        selected: BooleanBuffer,
        batch_size: usize,
    ) -> Self {
        let (reader, remaining) = (reader.clone(), selected.count_set_bits());
        Self { reader, row_group, roots, batch_size, selected, next_row: first_row, remaining, sources: None }
    }

    /// An array for each root, with at least one row. It must not be called once all selected rows are given.
    pub async fn next(&mut self) -> Result<Vec<ArrayRef>> {
        let mut sources = match self.sources.take() {
            Some(sources) => sources,
            None => {
                let numbers = self.number_columns().await?;
                self.sources_with(numbers)?
            }
        };
        loop {
            let others = sources.next_of_others(&self.reader, self.remaining).await?;
            let count = others.as_ref().map_or(self.remaining.min(self.batch_size), RecordBatch::num_rows);
            let rows = first_set_bits(&self.selected, count);
            let mut others = others.iter().flat_map(RecordBatch::columns);
            let column = |number: &mut Option<NumberColumn>| match number {
                Some(number) => number.read(self.next_row, &rows),
                None => others.next().cloned(),
            };
            let passed = rows.last().ok_or_else(|| self.reader.miscounted())? + 1;
            match sources.numbers.iter_mut().map(column).collect() {
                Some(columns) => {
                    self.selected = self.selected.slice(passed as usize, self.selected.len() - passed as usize);
                    self.next_row += passed as usize;
                    self.remaining -= count;
                    self.sources = Some(sources);
                    return Ok(columns);
                }
                None if sources.numbers.iter().all(Option::is_none) => return Err(self.reader.miscounted()),
                // Parquet's decoder knows every encoding, and says what is wrong with a damaged page.
                None => sources = self.sources_with(self.roots.iter().map(|_| None).collect())?,
            }
        }
    }

    async fn number_columns(&mut self) -> Result<Vec<Option<NumberColumn>>> {
        let (reader, row_group) = (&self.reader, self.row_group);
        let (group, schema) = (reader.metadata().row_group(row_group), reader.footer.schema());
        let leaf_of = |root: &usize| {
            let leaf = reader.first_leaf(*root)?;
            NumberColumn::suits(group.column(leaf), schema.field(*root).data_type()).then_some(leaf)
        };
        let leaves: Vec<_> = self.roots.iter().map(leaf_of).collect();
        let suited: Vec<_> = self.roots.iter().zip(&leaves).filter_map(|(root, leaf)| leaf.map(|_| *root)).collect();
        if suited.is_empty() {
            return Ok(leaves.iter().map(|_| None).collect());
        }
        let pages_of = |roots: &[usize]| pages(reader, row_group, roots, self.next_row, &self.selected);
        if let Some(fetched) = &reader.fetched {
            // Both decoders' pages come in one round of requests.
            fetched.fetch(&reader.storage, &reader.path, &fetched.missing(&pages_of(&self.roots))).await?;
        }
        let ranges = pages_of(&suited);
        let parts = Parts::new(&ranges, reader.read(&ranges).await?);
        let column = |(root, leaf): (&usize, Option<usize>)| {
            NumberColumn::new(reader.metadata(), row_group, leaf?, schema.field(*root).data_type(), &parts)
        };
        Ok(self.roots.iter().zip(leaves).map(column).collect())
    }

    fn sources_with(&self, numbers: Vec<Option<NumberColumn>>) -> Result<Sources> {
        let others: Vec<_> =
            self.roots.iter().zip(&numbers).filter(|(_, own)| own.is_none()).map(|(root, _)| *root).collect();
        if others.is_empty() {
            return Ok(Sources { numbers, others: None, wanted: None });
        }
        let Decoding { selection, wanted } = Decoding::new(&self.selected, self.next_row);
        let batches =
            self.reader.batches(&others, self.row_group..self.row_group + 1, Some(selection), self.batch_size)?;
        Ok(Sources { numbers, others: Some(batches), wanted })
    }
}

impl Sources {
    async fn next_of_others(&mut self, reader: &ParquetReader, remaining: usize) -> Result<Option<RecordBatch>> {
        let Some(batches) = &mut self.others else { return Ok(None) };
        loop {
            let undecoded = self.wanted.as_ref().map_or(remaining, BooleanBuffer::len);
            let batch = batches.next().await?.filter(|batch| (1..=undecoded).contains(&batch.num_rows()));
            let batch = batch.ok_or_else(|| reader.miscounted())?;
            let Some(wanted) = &mut self.wanted else { return Ok(Some(batch)) };
            let mask = wanted.slice(0, batch.num_rows());
            *wanted = wanted.slice(mask.len(), undecoded - mask.len());
            // A batch that is decoded in bulk may hold no selected row.
            if mask.count_set_bits() > 0 {
                return keep_rows(&batch, mask).map(Some);
            }
        }
    }
}

fn first_set_bits(mask: &BooleanBuffer, count: usize) -> Vec<u32> {
    if count <= mask.len() && mask.slice(0, count).count_set_bits() == count {
        return (0..count as u32).collect();
    }
    let mut rows = Vec::with_capacity(count);
    rows.extend(mask.set_indices_u32().take(count));
    rows
}
