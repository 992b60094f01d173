//! Decodes chosen rows of a top-level column of numbers, dates or times.
//!
//! The Parquet crate decodes a scattered choice of rows in bulk, then spreads the values among their NULLs, then widens
//! decimals, and only then can the other rows be dropped. Here only the chosen rows are ever made into values.
//!
//! The crate still finds, checks and decompresses the pages. This decoder takes the two encodings that nearly all files use.
//! It gives up on anything else, damage included, and its caller then leaves the column to the crate.

mod page;
mod runs;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use datafusion::arrow::array::{ArrayData, ArrayRef, NullBufferBuilder, make_array};
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::datatypes::DataType;
use datafusion::parquet::basic::{Encoding, Type as Physical};
use datafusion::parquet::column::page::{Page, PageReader};
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use datafusion::parquet::file::reader::{ChunkReader, Length};
use datafusion::parquet::file::serialized_reader::SerializedPageReader;

use self::page::{DataPage, Output, PART_ROWS, Scratch, Stored};

/// The parts of a file that have been read, each with its offset, in order.
pub(super) struct Parts(Vec<(u64, Bytes)>);

impl Parts {
    pub fn new(ranges: &[Range<u64>], contents: Vec<Bytes>) -> Arc<Self> {
        let mut parts: Vec<_> = ranges.iter().map(|range| range.start).zip(contents).collect();
        parts.sort_by_key(|(start, _)| *start);
        Arc::new(Self(parts))
    }

    /// From `start` to the end of its part, which must be at least `length` further on.
    fn rest(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        let found = self.0[..self.0.partition_point(|(own, _)| *own <= start)].last().and_then(|(own, content)| {
            let offset = usize::try_from(start - own).ok()?;
            (offset.checked_add(length)? <= content.len()).then(|| content.slice(offset..))
        });
        found.ok_or_else(|| ParquetError::General("a page lies outside its column".to_owned()))
    }
}

impl Length for Parts {
    fn len(&self) -> u64 {
        self.0.last().map_or(0, |(start, content)| start + content.len() as u64)
    }
}

impl ChunkReader for Parts {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> ParquetResult<Self::T> {
        self.rest(start, 0).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        self.rest(start, length).map(|rest| rest.slice(..length))
    }
}

trait Decode: Send {
    fn decode(&mut self, base: usize, rows: &[u32], ty: &DataType) -> Option<ArrayRef>;
}

/// One column of one row group.
pub(super) struct NumberColumn {
    decoder: Box<dyn Decode>,
    ty: DataType,
}

/// The bytes of a stored value and of a decoded one, if the column suits this decoder.
fn widths(chunk: &ColumnChunkMetaData, ty: &DataType) -> Option<(usize, usize)> {
    let stored = match chunk.column_type() {
        Physical::INT32 | Physical::FLOAT => 4,
        Physical::INT64 | Physical::DOUBLE => 8,
        _ => return None,
    };
    let decoded = ty.primitive_width().filter(|own| *own == stored || matches!(ty, DataType::Decimal128(..)))?;
    let is_other = |encoding| matches!(encoding, Encoding::DELTA_BINARY_PACKED | Encoding::BYTE_STREAM_SPLIT);
    (!chunk.encodings().any(is_other)).then_some((stored, decoded))
}

impl NumberColumn {
    /// `ty` is the type of the top-level column that `chunk` is a part of.
    pub fn suits(chunk: &ColumnChunkMetaData, ty: &DataType) -> bool {
        widths(chunk, ty).is_some()
    }

    /// `parts` must have the dictionary and each page that holds a row which will be asked for.
    pub fn new(
        file: &ParquetMetaData,
        row_group: usize,
        leaf: usize,
        ty: &DataType,
        parts: &Arc<Parts>,
    ) -> Option<Self> {
        let (group, index) =
            (file.row_group(row_group), file.offset_index().and_then(|all| all.get(row_group)?.get(leaf)));
        let (chunk, rows) = (group.column(leaf), group.num_rows() as usize);
        let places = index.map(|index| index.page_locations().clone()).filter(|places| !places.is_empty());
        let pages =
            catch_unwind(AssertUnwindSafe(|| SerializedPageReader::new(Arc::clone(parts), chunk, rows, places)));
        let (pages, is_optional) = (pages.ok()?.ok()?, chunk.column_descr().max_def_level() > 0);
        let decoder: Box<dyn Decode> = match widths(chunk, ty)? {
            (4, 4) => Box::new(Decoder::<i32, 4>::new(pages, is_optional)),
            (4, _) => Box::new(Decoder::<i128, 4>::new(pages, is_optional)),
            (_, 8) => Box::new(Decoder::<i64, 8>::new(pages, is_optional)),
            _ => Box::new(Decoder::<i128, 8>::new(pages, is_optional)),
        };
        Some(Self { decoder, ty: ty.clone() })
    }

    /// `rows` count from the row `base` of the row group. They ascend, also from one call to the next. After `None`, the
    /// column must not be used again.
    pub fn read(&mut self, base: usize, rows: &[u32]) -> Option<ArrayRef> {
        // The crate can panic on a damaged page.
        catch_unwind(AssertUnwindSafe(|| self.decoder.decode(base, rows, &self.ty))).ok()?
    }
}

struct Decoder<T, const BYTES: usize> {
    pages: SerializedPageReader<Parts>,
    is_optional: bool,
    dictionary: Vec<T>,
    page: Option<DataPage>,
    /// The rows that are left of the page, counted within the row group.
    unread: Range<usize>,
    scratch: Scratch,
}

impl<T: Stored<BYTES>, const BYTES: usize> Decoder<T, BYTES> {
    fn new(pages: SerializedPageReader<Parts>, is_optional: bool) -> Self {
        Self { pages, is_optional, dictionary: Vec::new(), page: None, unread: 0..0, scratch: Scratch::default() }
    }

    /// Moves on to the page that holds `row`, without decompressing those before it.
    fn turn_to(&mut self, row: usize) -> Option<()> {
        while self.unread.end <= row {
            let (next, start) = (self.pages.peek_next_page().ok()??, self.unread.end);
            let rows = next.num_rows.or(next.num_levels).filter(|_| !next.is_dict);
            self.unread = start..start.checked_add(rows.unwrap_or(0))?;
            if rows.is_some() && self.unread.end <= row {
                self.pages.skip_next_page().ok()?;
                continue;
            }
            match self.pages.get_next_page().ok()?? {
                Page::DictionaryPage {
                    buf,
                    num_values,
                    encoding: Encoding::PLAIN | Encoding::PLAIN_DICTIONARY,
                    ..
                } if next.is_dict => {
                    let stored = buf.as_chunks::<BYTES>().0.get(..num_values as usize)?;
                    self.dictionary = stored.iter().map(|value| T::decode(*value)).collect();
                }
                page => self.page = Some(DataPage::new(&page, self.is_optional).filter(|own| Some(own.rows) == rows)?),
            }
        }
        Some(())
    }
}

impl<T: Stored<BYTES>, const BYTES: usize> Decode for Decoder<T, BYTES> {
    fn decode(&mut self, base: usize, rows: &[u32], ty: &DataType) -> Option<ArrayRef> {
        let mut output = Output { values: Vec::with_capacity(rows.len()), nulls: NullBufferBuilder::new(rows.len()) };
        let (within_group, mut rest) = (|row: &u32| base + *row as usize, rows);
        while let Some(first) = rest.first().map(within_group) {
            self.turn_to(first)?;
            let page = self.page.as_mut()?;
            page.skip(first.checked_sub(self.unread.start)?, BYTES, &mut self.scratch)?;
            let end = self.unread.end.min(first + PART_ROWS);
            let (part, later) = rest.split_at(rest.partition_point(|row| within_group(row) < end));
            page.read::<T, BYTES>(part, &self.dictionary, &mut self.scratch, &mut output)?;
            self.unread.start = within_group(part.last()?) + 1;
            rest = later;
        }
        let data = ArrayData::builder(ty.clone()).len(rows.len()).add_buffer(Buffer::from_vec(output.values));
        data.nulls(output.nulls.finish()).build().ok().map(make_array)
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{Int64Array, RecordBatch, UInt32Array};
    use datafusion::arrow::compute::{cast, take};
    use datafusion::parquet::arrow::ArrowWriter;
    use datafusion::parquet::file::metadata::{PageIndexPolicy, ParquetMetaDataReader};
    use datafusion::parquet::file::properties::{WriterProperties, WriterVersion};
    use rand::prelude::*;

    use super::*;

    /// With runs of equal values, and of NULLs.
    fn column(random: &mut StdRng, rows: usize) -> ArrayRef {
        let types = [DataType::Int32, DataType::Float64, DataType::Decimal128(9, 1), DataType::Decimal128(18, 2)];
        let (distinct, nulls) = (1 << random.random_range(0..17), *[0.0, 0.03, 0.6, 1.0].choose(random).unwrap());
        let (repeats, mut value) = (*[0.0, 0.9, 0.999].choose(random).unwrap(), None);
        let values = (0..rows).map(|row| {
            if row == 0 || !random.random_bool(repeats) {
                value = (!random.random_bool(nulls)).then(|| random.random_range(0..distinct) - 3);
            }
            value
        });
        cast(&values.collect::<Int64Array>(), types.choose(random).unwrap()).unwrap()
    }

    #[test]
    fn any_choice_of_rows_has_the_values_that_were_written() {
        let mut random = StdRng::seed_from_u64(0);
        for _ in 0..150 {
            let length = random.random_range(1..30_000);
            let values = column(&mut random, length);
            let properties = WriterProperties::builder()
                .set_writer_version(
                    *[WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0].choose(&mut random).unwrap(),
                )
                .set_encoding(Encoding::PLAIN)
                .set_dictionary_enabled(random.random_bool(0.8))
                .set_dictionary_page_size_limit(*[2000, 1 << 20].choose(&mut random).unwrap())
                .set_data_page_row_count_limit(*[1000, 20_000].choose(&mut random).unwrap());
            let batch = RecordBatch::try_from_iter([("n", Arc::clone(&values))]).unwrap();
            let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
            writer.write(&batch).unwrap();
            let file = Bytes::from(writer.into_inner().unwrap());
            let index = if random.random() { PageIndexPolicy::Required } else { PageIndexPolicy::Skip };
            let metadata = ParquetMetaDataReader::new().with_page_index_policy(index).parse_and_finish(&file).unwrap();
            let parts = Arc::new(Parts(vec![(0, file)]));
            for density in [0.001, 0.05, 0.7, 1.0] {
                let mut column = NumberColumn::new(&metadata, 0, 0, values.data_type(), &parts).unwrap();
                let base = random.random_range(0..length.div_ceil(3));
                let rows: Vec<_> = (0..(length - base) as u32).filter(|_| random.random_bool(density)).collect();
                for rows in rows.chunks(random.random_range(50..10_000)) {
                    let expected = take(&values.slice(base, length - base), &UInt32Array::from(rows.to_vec()), None);
                    assert_eq!(&column.read(base, rows).unwrap(), &expected.unwrap());
                }
            }
        }
    }
}
