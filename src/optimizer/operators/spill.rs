//! Rows in temporary files.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, internal_err};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::SpillMetrics;
use futures::TryStreamExt;

use super::sizes::{held, pieces};

/// A file is written in batches of about this size, so that many files can be read at once.
pub(super) const PIECE_BYTES: usize = 128 << 10;

#[derive(Debug, Clone)]
pub(in crate::optimizer) struct Spiller(SpillManager);

type File = Arc<dyn datafusion::execution::SpillFile>;

/// DataFusion does not name the type of a file that is being written. `None` finishes it.
type Append = Box<dyn FnMut(Option<&RecordBatch>) -> Result<Option<File>> + Send>;

impl Spiller {
    pub fn new(context: &TaskContext, metrics: SpillMetrics, schema: SchemaRef) -> Self {
        let compression = context.session_config().spill_compression();
        Self(SpillManager::new(context.runtime_env(), metrics, schema).with_compression_type(compression))
    }

    /// The file is made when it gets its first row.
    pub fn writer(&self) -> SpillWriter {
        SpillWriter { spiller: self.clone(), append: None, rows: 0 }
    }
}

pub(in crate::optimizer) struct SpillWriter {
    spiller: Spiller,
    append: Option<Append>,
    rows: usize,
}

impl SpillWriter {
    pub fn write(&mut self, batch: RecordBatch) -> Result<()> {
        for piece in pieces(batch, PIECE_BYTES) {
            let append = match &mut self.append {
                Some(append) => append,
                none => {
                    let mut file = self.spiller.0.create_in_progress_file("spilling rows")?;
                    none.insert(Box::new(move |batch| match batch {
                        Some(batch) => file.append_batch(batch).map(|_| None),
                        None => file.finish(),
                    }))
                }
            };
            self.rows += piece.num_rows();
            append(Some(&held(piece)?.0))?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<SpillFile> {
        let file = self.append.map(|mut append| append(None)).transpose()?.flatten();
        Ok(SpillFile { spiller: self.spiller, file, rows: self.rows })
    }
}

/// It can be read many times, and is removed when its last copy is dropped.
#[derive(Clone)]
pub(in crate::optimizer) struct SpillFile {
    spiller: Spiller,
    file: Option<File>,
    pub rows: usize,
}

impl fmt::Debug for SpillFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SpillFile({} rows)", self.rows)
    }
}

impl SpillFile {
    pub fn read(&self) -> Result<SendableRecordBatchStream> {
        let manager = &self.spiller.0;
        match &self.file {
            Some(file) => manager.read_spill_as_stream_unbuffered(Arc::clone(file), None),
            None => Ok(Box::pin(datafusion::physical_plan::EmptyRecordBatchStream::new(Arc::clone(manager.schema())))),
        }
    }
}

/// Batches that come out in the order in which they went in. Those that the pool has no room for wait on disk, and may
/// come out in pieces.
pub(super) struct Queue {
    spiller: Spiller,
    memory: MemoryReservation,
    parts: VecDeque<Part>,
    /// It has the newest rows.
    writer: Option<SpillWriter>,
}

pub(super) enum Part {
    /// With the memory that is charged for it.
    Batch(RecordBatch, usize),
    File(SendableRecordBatchStream),
}

impl Queue {
    pub fn new(spiller: Spiller, memory: MemoryReservation) -> Self {
        Self { spiller, memory, parts: VecDeque::new(), writer: None }
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        if let Some(writer) = &mut self.writer {
            return writer.write(batch);
        }
        // The first few batches are usually about to leave again.
        let (batch, bytes) = if self.is_short() { (batch, 0) } else { held(batch)? };
        if bytes > 0 && self.memory.try_grow(bytes).is_err() {
            return self.writer.insert(self.spiller.writer()).write(batch);
        }
        self.parts.push_back(Part::Batch(batch, bytes));
        Ok(())
    }

    pub fn is_short(&self) -> bool {
        self.parts.len() < 2 && self.writer.is_none()
    }

    pub fn pop_part(&mut self) -> Result<Option<Part>> {
        if let Some(Part::Batch(_, bytes)) = self.parts.front() {
            self.memory.shrink(*bytes);
        }
        match self.parts.pop_front() {
            None => self.writer.take().map(|writer| Ok(Part::File(writer.finish()?.read()?))).transpose(),
            part => Ok(part),
        }
    }

    /// There must be a row left.
    pub async fn pop(&mut self) -> Result<RecordBatch> {
        loop {
            match self.pop_part()? {
                Some(Part::Batch(batch, _)) => return Ok(batch),
                Some(Part::File(mut batches)) => {
                    if let Some(batch) = batches.try_next().await? {
                        self.parts.push_front(Part::File(batches));
                        return Ok(batch);
                    }
                }
                None => return internal_err!("a queue has lost rows"),
            }
        }
    }
}
