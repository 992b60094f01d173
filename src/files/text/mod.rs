//! What CSV and JSON share: decoded input, a sample that settles the types, and strict conversion.

mod column;
mod date;
mod input;
mod number;
mod source;

use std::fmt::Debug;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::datasource::physical_plan::FileSource;
use datafusion::physical_plan::metrics::Count;
use datafusion_datasource::TableSchema;

pub(super) use self::column::{Column, Style, is_missing, trimmed};
pub(super) use self::date::{Moment, Moments, Order};
pub(super) use self::input::{Input, Line};
pub(super) use self::number::{Mark, Number, Numbers};
use self::source::TextSource;
use super::Options;
use super::listing::Listing;
use crate::error::Result;
use crate::threads::BlockingPool;

/// The text that types are settled from, shared among the files. Most files are read whole.
const SAMPLE_BYTES: u64 = 64 << 20;
const MIN_SAMPLE_BYTES_PER_FILE: u64 = 32 << 10;
/// Ends a batch of long rows early.
pub(super) const MAX_BATCH_BYTES: u64 = 16 << 20;

/// A format whose columns are settled.
pub(super) trait TextFormat: Debug + Send + Sync {
    fn schema(&self) -> SchemaRef;

    /// Begins to read these columns of the schema from a file.
    fn read(&self, input: Input, columns: &[usize], batch_size: usize) -> Result<NextPiece>;
}

/// Each call blocks until it has cut the next rows off a file, or gives `None` at the end. Only a reader that began at the
/// top knows where a row ends, so this step runs on one thread, and leaves all the work that it can to the piece.
pub(super) type NextPiece = Box<dyn FnMut() -> Result<Option<Piece>> + Send>;

/// Converts some rows of a file. It can run on any thread, beside other pieces.
pub(super) type Piece = Box<dyn FnOnce() -> Result<Vec<RecordBatch>> + Send>;

/// For rows that could not be cut off without converting them.
pub(super) fn converted(batch: RecordBatch) -> Piece {
    Box::new(move || Ok(vec![batch]))
}

/// The start of each file.
pub(super) struct Sample<'a> {
    listing: &'a Listing,
    options: &'a Options,
    wanted: std::sync::Weak<()>,
    estimated_rows: Vec<usize>,
}

impl Sample<'_> {
    /// `look` gets each file and how many of its bytes to use, and says how many rows those held.
    pub fn each(&mut self, mut look: impl FnMut(Input, u64) -> Result<u64>) -> Result<()> {
        let share = (SAMPLE_BYTES / self.listing.files.len() as u64).max(MIN_SAMPLE_BYTES_PER_FILE);
        for file in &self.listing.files {
            let read = Count::new();
            let input = Input::open(&self.listing.store, file, self.options, &read, self.wanted.clone())?;
            let rows = look(input, if self.options.full_scan { u64::MAX } else { share })?;
            self.estimated_rows.push((rows as f64 * file.object.size as f64 / read.value().max(1) as f64) as usize);
        }
        Ok(())
    }
}

#[derive(Debug)]
pub(super) struct Text {
    format: Arc<dyn TextFormat>,
    options: Arc<Options>,
    /// For each file of the listing.
    pub estimated_rows: Vec<usize>,
}

pub(super) async fn open(
    listing: &Arc<Listing>,
    options: Options,
    infer: impl FnOnce(&mut Sample, &Arc<Options>) -> Result<Arc<dyn TextFormat>> + Send + 'static,
) -> Result<Text> {
    // Dropping this future drops `wanted`, which stops the reading.
    let (listing, options, wanted) = (Arc::clone(listing), Arc::new(options), Arc::new(()));
    let weak = Arc::downgrade(&wanted);
    let task = BlockingPool::Text.run(move || {
        let mut sample = Sample { listing: &listing, options: &options, wanted: weak, estimated_rows: Vec::new() };
        let format = infer(&mut sample, &options)?;
        let estimated_rows = sample.estimated_rows;
        Ok(Text { format, estimated_rows, options })
    });
    task.await?
}

impl Text {
    pub fn schema(&self) -> SchemaRef {
        self.format.schema()
    }

    pub fn source(&self, schema: TableSchema, threads_per_file: usize) -> Arc<dyn FileSource> {
        Arc::new(TextSource::new(Arc::clone(&self.format), Arc::clone(&self.options), schema, threads_per_file))
    }
}
