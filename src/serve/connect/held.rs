//! Rows that the server holds in memory for a client: local DataFrames, checkpoints and small results.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::arrow::ipc::reader::StreamDecoder;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::catalog::{MemTable, Session, TableProvider};
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::TryStreamExt;

use super::client::Client;
use super::types::labels_of;
use crate::error::{Context as _, Error, Result};
use crate::functions::spark::Context;
use crate::serve::arrays::converted;
use crate::syntax::dataset::Rows;
use crate::table::arrays::holds;
use crate::table::variant;

/// It is charged to the pool for as long as a view or a plan has it.
#[derive(Debug)]
struct HeldTable(MemTable, #[allow(dead_code)] MemoryReservation);

#[async_trait]
impl TableProvider for HeldTable {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        self.0.scan(session, projection, filters, limit).await
    }
}

/// Gathers batches in the types of a schema, whose names may repeat.
pub(super) struct Holder {
    labels: Vec<String>,
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    memory: MemoryReservation,
}

impl Holder {
    pub fn new(client: &Client, schema: &Schema) -> Self {
        let numbered =
            schema.fields().iter().enumerate().map(|(place, own)| Field::clone(own).with_name(format!("c{place}")));
        Self {
            labels: labels_of(schema),
            schema: Arc::new(Schema::new(numbered.collect::<Vec<_>>())),
            batches: Vec::new(),
            memory: client.reservation(),
        }
    }

    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_columns() != self.labels.len() {
            return Err(Error::invalid(format!(
                "the rows have {} columns, and their schema {}",
                batch.num_columns(),
                self.labels.len()
            )));
        }
        let batch = converted(batch, &self.schema)?;
        self.memory.try_grow(datafusion::common::utils::memory::get_record_batch_memory_size(&batch))?;
        self.batches.push(batch);
        Ok(())
    }

    pub fn finish(self) -> Result<Rows> {
        let table = MemTable::try_new(self.schema, vec![self.batches])?;
        Ok(Rows { provider: Arc::new(HeldTable(table, self.memory)), labels: self.labels })
    }
}

pub(super) fn held_batch(client: &Client, batch: &RecordBatch) -> Result<Rows> {
    let mut holder = Holder::new(client, batch.schema_ref());
    holder.add(batch).and_then(|()| holder.finish())
}

pub(super) async fn held(client: &Client, mut batches: SendableRecordBatchStream) -> Result<Rows> {
    let mut holder = Holder::new(client, &batches.schema());
    while let Some(batch) = batches.try_next().await? {
        holder.add(&batch)?;
    }
    holder.finish()
}

/// As a stream of Arrow's, with its schema.
pub(super) fn encoded(batch: &RecordBatch) -> Result<Bytes> {
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
    writer.write(batch)?;
    Ok(writer.into_inner()?.into())
}

/// The client spells a variant as a struct of its value and its metadata.
fn with_variants(batch: &RecordBatch, fields: &[FieldRef]) -> Result<RecordBatch> {
    let mut columns = Vec::new();
    for (column, field) in batch.columns().iter().zip(fields) {
        columns.push(match field.data_type() {
            ty if variant::is_variant(ty) => variant::from_stored(column)?,
            ty if holds(ty, &variant::is_variant) => {
                return Err(Error::unsupported("a local DataFrame cannot have a nested variant"));
            }
            _ => Arc::clone(column),
        });
    }
    columns.extend(batch.columns().iter().skip(fields.len()).cloned());
    let own = columns.iter().map(|column| Field::new("", column.data_type().clone(), true));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(own.collect::<Vec<_>>())), columns, &options)?)
}

/// The rows of `createDataFrame`. `declared` is their schema, in JSON or as SQL spells it.
pub(super) fn local_rows(client: &Client, spark: &Context, streams: &[Bytes], declared: Option<&str>) -> Result<Rows> {
    let (mut batches, mut sent) = (Vec::new(), None);
    for stream in streams {
        let (mut decoder, mut bytes) = (StreamDecoder::new(), Buffer::from(stream.clone()));
        while !bytes.is_empty() {
            batches.extend(decoder.decode(&mut bytes).context(|| "the rows of a local DataFrame")?);
        }
        decoder.finish()?;
        sent = decoder.schema().or(sent);
    }
    let is_nullable =
        |place: usize| sent.as_ref().and_then(|own| own.fields().get(place)).is_none_or(|own| own.is_nullable());
    let fields: Vec<FieldRef> =
        match declared.map(|text| spark.field("", text)).transpose()?.as_ref().map(Field::data_type) {
            Some(DataType::Struct(fields)) => fields
                .iter()
                .enumerate()
                .map(|(place, own)| Field::clone(own).with_nullable(is_nullable(place)).into())
                .collect(),
            Some(other) => vec![Field::new("value", other.clone(), true).into()],
            None => {
                let usual = |own: &FieldRef| {
                    Field::new(own.name(), spark.usual_type(own.data_type()), own.is_nullable()).into()
                };
                sent.iter().flat_map(|schema| schema.fields().iter().map(usual)).collect()
            }
        };
    let mut holder = Holder::new(client, &Schema::new(fields.clone()));
    batches.into_iter().try_for_each(|batch| holder.add(&with_variants(&batch, &fields)?))?;
    holder.finish()
}
