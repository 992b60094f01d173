//! The `FileSource` for text files. Each is cut into pieces from its start, and several threads convert those.

use std::sync::Arc;

use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileOpenFuture, FileOpener, FileScanConfig, FileSource};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_plan::apply_expression_roots;
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder};
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion_datasource::TableSchema;
use datafusion_datasource::projection::{ProjectionOpener, SplitProjection};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use object_store::ObjectStore;

use super::{Input, NextPiece, TextFormat};
use crate::error::Error;
use crate::files::Options;
use crate::files::listing::Listed;
use crate::threads::BlockingPool;

/// A NULL takes as much memory as a value, so a short text can fill a wide table.
const MAX_BATCH_VALUES: usize = 2 << 20;
/// In all the batches that are being made of one file.
const MAX_VALUES_IN_WORK: usize = 8 << 20;

#[derive(Debug, Clone)]
pub(super) struct TextSource {
    format: Arc<dyn TextFormat>,
    options: Arc<Options>,
    schema: TableSchema,
    projection: SplitProjection,
    batch_size: usize,
    threads_per_file: usize,
    metrics: ExecutionPlanMetricsSet,
}

impl TextSource {
    pub fn new(
        format: Arc<dyn TextFormat>,
        options: Arc<Options>,
        schema: TableSchema,
        threads_per_file: usize,
    ) -> Self {
        let (projection, metrics) = (SplitProjection::unprojected(&schema), ExecutionPlanMetricsSet::new());
        Self { format, options, schema, projection, batch_size: 8192, threads_per_file, metrics }
    }
}

impl FileSource for TextSource {
    fn create_file_opener(
        &self,
        store: Arc<dyn ObjectStore>,
        _: &FileScanConfig,
        partition: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        let bytes = MetricBuilder::new(&self.metrics).counter("bytes_scanned", partition);
        let opener = Opener { source: Arc::new(self.clone()), store, bytes };
        ProjectionOpener::try_new(self.projection.clone(), Arc::new(opener), self.schema.file_schema())
    }

    fn table_schema(&self) -> &TableSchema {
        &self.schema
    }

    fn with_batch_size(&self, batch_size: usize) -> Arc<dyn FileSource> {
        Arc::new(Self { batch_size, ..self.clone() })
    }

    fn try_pushdown_projection(&self, projection: &ProjectionExprs) -> Result<Option<Arc<dyn FileSource>>> {
        let projection =
            SplitProjection::new(self.schema.file_schema(), &self.projection.source.try_merge(projection)?);
        Ok(Some(Arc::new(Self { projection, ..self.clone() })))
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        Some(&self.projection.source)
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        &self.metrics
    }

    fn file_type(&self) -> &str {
        "text"
    }

    /// Only a reader that began at the top knows whether a line break is inside quotes.
    fn supports_repartitioning(&self) -> bool {
        false
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(self.projection.source.iter(), f)
    }
}

#[derive(Clone)]
struct Opener {
    source: Arc<TextSource>,
    store: Arc<dyn ObjectStore>,
    bytes: Count,
}

impl FileOpener for Opener {
    fn open(&self, file: PartitionedFile) -> Result<FileOpenFuture> {
        let listed = file.extension::<Listed>().cloned();
        let listed = listed.ok_or_else(|| internal_datafusion_err!("{} lost its name", file.path()))?;
        let Self { source, store, bytes } = self.clone();
        let schema = Arc::new(source.schema.file_schema().project(&source.projection.file_indices)?);
        let columns = schema.flattened_fields().len().max(1);
        let batch_size = source.batch_size.min(MAX_BATCH_VALUES / columns).max(1);
        let threads = source.threads_per_file.min(MAX_VALUES_IN_WORK / (batch_size * columns)).max(1);
        let batches = async move {
            let (mut batches, wanted) = (RecordBatchReceiverStreamBuilder::new(schema, 2), Arc::new(()));
            let (sender, weak) = (batches.tx(), Arc::downgrade(&wanted));
            let open = move || {
                let input = Input::open(&store, &listed, &source.options, &bytes, weak)?;
                source.format.read(input, &source.projection.file_indices, batch_size)
            };
            batches.spawn(async move {
                let pieces = stream::try_unfold(BlockingPool::Text.run(open).await??, |mut next: NextPiece| async {
                    BlockingPool::Text.run(move || Ok::<_, Error>(next()?.map(|piece| (piece, next)))).await?
                });
                let converted = pieces.map(|piece| async { BlockingPool::Text.run(piece?).await? });
                let mut in_order = converted.buffered(threads).boxed();
                // It holds no thread while it waits for its consumer, which may be waiting for another file.
                while let Some(batches) = in_order.try_next().await? {
                    for batch in batches {
                        sender.send(Ok(batch)).await.map_err(|_| Error::cancelled())?;
                    }
                }
                Ok(())
            });
            Ok(batches.build().inspect(move |_| drop(Arc::clone(&wanted))).boxed())
        };
        Ok(batches.boxed())
    }
}
