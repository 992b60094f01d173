//! An application's stream of batches, as a table that can be read once.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use crate::error::Error;

#[derive(Clone)]
pub(crate) struct StreamTable {
    name: Arc<str>,
    schema: SchemaRef,
    batches: Arc<Mutex<Option<SendableRecordBatchStream>>>,
}

impl StreamTable {
    pub fn new(name: &str, batches: SendableRecordBatchStream) -> Self {
        Self { name: name.into(), schema: batches.schema(), batches: Arc::new(Mutex::new(Some(batches))) }
    }
}

impl fmt::Debug for StreamTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StreamTable").field(&self.name).finish()
    }
}

impl PartitionStream for StreamTable {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// A second reading fails. No rows would be a wrong answer, and a MERGE might delete by it.
    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let Self { name, schema, .. } = self.clone();
        let Some(batches) = self.batches.lock().take() else {
            let error = Error::invalid(format!("{name} is a stream, and can be read only once"));
            return Box::pin(RecordBatchStreamAdapter::new(schema, stream::iter([Err(error.into())])));
        };
        // Operators trust a plan's schema, and panic on a batch that breaks it.
        let checked = batches.map(move |batch| match batch? {
            batch if schema.fields().contains(batch.schema_ref().fields()) => Ok(batch),
            _ => Err(Error::invalid(format!("a batch of {name} does not have the stream's schema")).into()),
        });
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), checked))
    }
}

#[async_trait]
impl TableProvider for StreamTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        let (schema, partitions) = (Arc::clone(&self.schema), vec![Arc::new(self.clone()) as _]);
        Ok(Arc::new(StreamingTableExec::try_new(schema, partitions, projection, [], false, limit)?))
    }
}
