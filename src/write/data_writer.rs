//! Sends one task's rows to the files of their partitions, within the memory pool.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::metrics::{Count, SpillMetrics};
use tokio::task::JoinSet;

use super::backlog::Backlog;
use super::open_files::OpenFiles;
use super::task::Destination;
use super::{ParquetFile, new_file_location};
use crate::error::{Context, Result, task_failed};
use crate::table::{NewFile, Partition, Value};

/// Each open column holds a compressor and a dictionary, so wide tables get fewer open files.
const MAX_OPEN_COLUMNS: usize = 512;
/// What those take before the column has any value. The encoder does not count it.
const OPEN_COLUMN_BYTES: usize = 128 << 10;
const MAX_OPEN_FILES: usize = 16;
/// Bounds the backlog when the pool has no limit.
const MAX_BACKLOG_BYTES: usize = 1 << 30;
const MAX_CLOSING_FILES: usize = 16;

#[derive(Clone)]
pub(super) struct WriteMetrics {
    pub spills: SpillMetrics,
    pub rows: Count,
    /// Grows as each row group ends.
    pub bytes: Count,
    pub files: Count,
}

/// The first few partitions stream into open files. Rows of the others wait in a [`Backlog`] and
/// are written one partition at a time at the end, so that no partition is cut into small files.
pub(super) struct DataWriter {
    destination: Arc<Destination>,
    /// Partitions in order of first sight; an ordinal is an index here.
    partitions: Vec<Partition>,
    ordinals: hashbrown::HashMap<Vec<u8>, u32>,
    keys: Option<RowConverter>,
    open: Vec<Option<ParquetFile>>,
    backlog: Option<Backlog>,
    /// Files that are waiting for the disk, so that encoding need not.
    closing: JoinSet<Result<NewFile>>,
    /// For the files that are open and those that are closing.
    allowance: OpenFiles,
    finished: Vec<NewFile>,
    reservation: MemoryReservation,
    unsent: MemoryReservation,
    /// For the columns of a table that has more than [`MAX_OPEN_COLUMNS`].
    encoders: MemoryReservation,
    can_spill: bool,
    metrics: WriteMetrics,
}

impl DataWriter {
    pub fn new(destination: Arc<Destination>, context: &TaskContext, metrics: WriteMetrics) -> Self {
        let wanted = match destination.settings.spec.fields.is_empty() {
            true => 1,
            false => (MAX_OPEN_COLUMNS / destination.schema.parquet.num_columns().max(1)).clamp(1, MAX_OPEN_FILES),
        };
        let allowance = OpenFiles::take(wanted + MAX_CLOSING_FILES);
        let open_files = wanted.min(allowance.count().div_ceil(2));
        Self {
            partitions: Vec::new(),
            ordinals: hashbrown::HashMap::new(),
            keys: None,
            open: std::iter::repeat_with(|| None).take(open_files).collect(),
            backlog: Some(Backlog::new(&destination.schema.arrow, context, metrics.spills.clone())),
            metrics,
            closing: JoinSet::new(),
            allowance,
            finished: Vec::new(),
            reservation: MemoryConsumer::new("DataWriter").with_can_spill(true).register(context.memory_pool()),
            unsent: MemoryConsumer::new("Upload").register(context.memory_pool()),
            encoders: MemoryConsumer::new("ColumnEncoders").register(context.memory_pool()),
            can_spill: context.runtime_env().disk_manager.tmp_files_enabled(),
            destination,
        }
    }

    /// Takes the columns of [`Destination::schema`], as queries see them.
    pub async fn write(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.destination.admit(columns)?;
        let batch = self.destination.schema.conform(columns)?;
        if batch.num_rows() == 0 {
            return Ok(());
        }
        if self.destination.settings.spec.fields.is_empty() {
            self.partitions.resize(1, Partition::default());
            self.append(0, 0, &batch).await?;
            return self.stay_within_memory().await;
        }
        let ordinals = self.ordinals_of(columns)?;
        let mut slots = vec![Vec::new(); self.open.len() + 1];
        for (ordinal, row) in ordinals.iter().zip(0_u32..) {
            slots[self.open.len().min(*ordinal as usize)].push(row);
        }
        for (slot, rows) in slots.into_iter().enumerate().filter(|(_, rows)| !rows.is_empty()) {
            let rows = UInt32Array::from(rows);
            let part = if rows.len() == batch.num_rows() { batch.clone() } else { take_record_batch(&batch, &rows)? };
            match &mut self.backlog {
                Some(backlog) if slot == self.open.len() => {
                    backlog.push(&part, rows.unary(|row| ordinals[row as usize]))?
                }
                _ => self.append(slot, slot, &part).await?,
            }
        }
        self.stay_within_memory().await
    }

    fn ordinals_of(&mut self, columns: &[ArrayRef]) -> Result<Vec<u32>> {
        let values = self.destination.partition_values(columns)?;
        let converter = match &self.keys {
            Some(converter) => converter,
            None => self.keys.insert(RowConverter::new(
                values.iter().map(|array| SortField::new(array.data_type().clone())).collect(),
            )?),
        };
        let keys = converter.convert_columns(&values)?;
        let ordinal = |(row, key): (usize, datafusion::arrow::row::Row)| {
            *self.ordinals.entry_ref(key.data()).or_insert_with(|| {
                self.partitions.push(values.iter().map(|array| Value::at(array, row)).collect());
                self.partitions.len() as u32 - 1
            })
        };
        Ok(keys.iter().enumerate().map(ordinal).collect())
    }

    /// Adds rows to the file in `slot`, and closes it once it reaches the target size.
    async fn append(&mut self, slot: usize, ordinal: usize, batch: &RecordBatch) -> Result<()> {
        let file = match &mut self.open[slot] {
            Some(file) => file,
            empty => {
                let Destination { schema, settings, written, .. } = &*self.destination;
                let columns = schema.parquet.num_columns();
                let charged = self.encoders.try_resize(columns.saturating_sub(MAX_OPEN_COLUMNS) * OPEN_COLUMN_BYTES);
                charged.context(|| format!("cannot write a table of {columns} columns and nested fields"))?;
                let partition = Arc::clone(&self.partitions[ordinal]);
                let path = new_file_location(&settings.data_folder, &settings.spec, &partition, &settings.file_ending);
                let file = empty.insert(ParquetFile::create(path, partition, batch, schema, settings, written)?);
                file.bytes_written = self.metrics.bytes.clone();
                self.metrics.files.add(1);
                file
            }
        };
        file.write(batch).await?;
        self.metrics.rows.add(batch.num_rows());
        if file.is_full() { self.close(slot).await } else { Ok(()) }
    }

    async fn close(&mut self, slot: usize) -> Result<()> {
        if let Some(mut file) = self.open[slot].take() {
            file.flush().await?;
            self.closing.spawn(file.finish());
        }
        self.await_closing(self.allowance.count() - self.open.len()).await
    }

    async fn await_closing(&mut self, allowed: usize) -> Result<()> {
        while self.closing.len() > allowed
            && let Some(file) = self.closing.join_next().await
        {
            self.finished.push(file.map_err(task_failed)??);
        }
        Ok(())
    }

    /// Spills the backlog or ends the largest row group until the pool accepts what is left.
    async fn stay_within_memory(&mut self) -> Result<()> {
        loop {
            self.unsent.resize(self.open.iter().flatten().map(ParquetFile::unsent_bytes).sum());
            let waiting = self.backlog.as_ref().map_or(0, Backlog::memory_size);
            let encoding: usize = self.open.iter().flatten().map(ParquetFile::memory_size).sum();
            let granted = self.reservation.try_resize(waiting + encoding);
            if granted.is_ok() && (waiting < MAX_BACKLOG_BYTES || !self.can_spill) {
                return Ok(());
            }
            let largest = self
                .open
                .iter_mut()
                .flatten()
                .max_by_key(|file| file.memory_size())
                .filter(|file| file.memory_size() > 0);
            match (&mut self.backlog, largest) {
                (Some(backlog), largest) if waiting > largest.as_ref().map_or(0, |file| file.memory_size()) => {
                    backlog.spill()?
                }
                (_, Some(file)) => file.flush().await?,
                _ => return Ok(granted?),
            }
        }
    }

    pub async fn finish(mut self) -> Result<Vec<NewFile>> {
        for slot in 0..self.open.len() {
            self.close(slot).await?;
        }
        if let Some(mut backlog) = self.backlog.take() {
            // The rows still in memory stay charged while they are written, beside the open file.
            if self.reservation.try_resize(backlog.memory_size() * 2).is_err() {
                backlog.spill()?;
            }
            self.reservation.resize(backlog.memory_size());
            let _waiting = self.reservation.take();
            let mut sorted = backlog.into_sorted().await?;
            let mut current = None;
            while let Some((ordinal, rows)) = sorted.next().await? {
                if current.replace(ordinal) != Some(ordinal) {
                    self.close(0).await?;
                }
                self.append(0, ordinal as usize, &rows).await?;
                self.stay_within_memory().await?;
                tokio::task::coop::consume_budget().await;
            }
            self.close(0).await?;
        }
        self.await_closing(0).await?;
        Ok(self.finished)
    }
}
