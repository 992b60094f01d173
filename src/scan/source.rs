//! The `FileSource` by which DataFusion pushes projections, filters and sort hints into a scan.

use std::cmp::Reverse;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileOpenFuture, FileOpener, FileScanConfig, FileSource};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::physical_expr::expressions::{Column, DynamicFilterPhysicalExpr};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{
    EquivalenceProperties, PhysicalExpr, PhysicalSortExpr, conjunction_opt, split_conjunction,
};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::filter_pushdown::{FilterPushdownPropagation, PushedDown};
use datafusion::physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, MetricBuilder, MetricCategory, MetricType, MetricValue, PruningMetrics,
};
use datafusion::physical_plan::{DisplayFormatType, SortOrderPushdownResult, apply_expression_roots};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use object_store::ObjectStore;

use super::condition::is_cheap;
use super::decoded::{self, Visit};
use super::dynamic_filter::DynamicFilter;
use super::equality::EqualityDeletes;
use super::filter::to_predicate;
use super::plan::Scan;
use super::read_ahead::{ReadAhead, Run};
use super::split::{Split, SplitReader};
use crate::table::{self, Predicate};

/// Every filter that it accepts is applied exactly, but for dynamic ones, which are hints.
#[derive(Debug, Clone)]
pub(super) struct TableSource {
    pub scan: Arc<Scan>,
    schema: TableSchema,
    /// Plain columns only.
    pub projection: ProjectionExprs,
    filters: Vec<Arc<dyn PhysicalExpr>>,
    pub dynamic_filters: Vec<Arc<DynamicFilter>>,
    /// The column and direction of a sort above, whose first rows are best read first.
    pub read_order: Option<(table::Column, bool)>,
    batch_size: usize,
    equality_deletes: Arc<EqualityDeletes>,
    visit: Visit,
    metrics: ExecutionPlanMetricsSet,
}

/// What every split of one scan must produce.
#[derive(Debug)]
pub(super) struct Request {
    pub scan: Arc<Scan>,
    /// The scan's fields that the output or a filter needs. An index here is a slot.
    pub columns: Vec<usize>,
    /// The slot of each output column.
    pub output: Vec<usize>,
    pub output_schema: SchemaRef,
    /// The conditions that are cheap to test, and the others.
    pub filters: [Option<Arc<dyn PhysicalExpr>>; 2],
    /// Counts morsels that were kept small.
    pub small_morsels: AtomicUsize,
    pub predicate: Predicate,
    pub dynamic_filters: Vec<Arc<DynamicFilter>>,
    pub equality_deletes: Arc<EqualityDeletes>,
    pub visit: Visit,
    pub batch_size: usize,
    pub read_ahead: ReadAhead,
}

/// What `EXPLAIN ANALYZE` shows of a running scan.
#[derive(Debug, Clone)]
pub(super) struct Counters {
    pub files_read: Count,
    pub bytes_scanned: Count,
    pub files_skipped_at_run_time: Count,
    pub row_groups: PruningMetrics,
    pub rows_by_page: PruningMetrics,
    pub deleted_rows: Count,
    pub filtered_rows: Count,
}

impl TableSource {
    pub fn new(scan: Arc<Scan>, columns: &[usize], filters: Vec<Arc<dyn PhysicalExpr>>) -> Self {
        Self {
            schema: TableSchema::builder(Arc::clone(&scan.schema)).build(),
            projection: ProjectionExprs::from_indices(columns, &scan.schema),
            visit: Visit { time: decoded::now(), pool: Arc::clone(&scan.pool) },
            scan,
            filters,
            dynamic_filters: Vec::new(),
            read_order: None,
            batch_size: 8192,
            equality_deletes: Arc::default(),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    fn metric(&self) -> MetricBuilder<'_> {
        MetricBuilder::new(&self.metrics).with_type(MetricType::Summary)
    }

    /// Records how many of something planning kept.
    pub fn record_pruning(&self, name: &'static str, kept: usize, total: usize) {
        let metric = self.metric().pruning_metrics(name, 0);
        metric.add_matched(kept);
        metric.add_pruned(total.saturating_sub(kept));
    }

    /// Shows all that the statement asks of buckets for this table, planning included.
    pub fn record_requests(&self) {
        let meter = self.scan.table.storage().meter().clone();
        self.metric().build(MetricValue::Count { name: "storage_requests".into(), count: meter.requests });
        let bytes = MetricValue::Count { name: "storage_bytes".into(), count: meter.bytes };
        self.metric().with_category(MetricCategory::Bytes).build(bytes);
    }

    pub fn all_filters(&self) -> impl Iterator<Item = &Arc<dyn PhysicalExpr>> {
        self.filters.iter().chain(self.dynamic_filters.iter().map(|filter| &filter.expr))
    }

    fn request(&self, has_limit: bool) -> Result<Request> {
        let projected: Vec<_> = self
            .projection
            .iter()
            .filter_map(|output| output.expr.downcast_ref::<Column>())
            .map(Column::index)
            .collect();
        let mut columns: Vec<_> = self
            .all_filters()
            .flat_map(collect_columns)
            .map(|column| column.index())
            .chain(projected.clone())
            .collect();
        columns.sort_unstable();
        columns.dedup();
        columns.iter().try_for_each(|index| self.scan.fields[*index].check_supported())?;
        let filter = conjunction_opt(self.filters.iter().cloned());
        let (cheap, costly): (Vec<_>, Vec<_>) =
            self.filters.iter().flat_map(split_conjunction).cloned().partition(is_cheap);
        Ok(Request {
            scan: Arc::clone(&self.scan),
            output: projected.iter().filter_map(|index| columns.binary_search(index).ok()).collect(),
            columns,
            output_schema: Arc::new(self.projection.project_schema(&self.scan.schema)?),
            predicate: filter
                .as_ref()
                .map_or(Predicate::True, |filter| to_predicate(filter, &self.scan.fields, &self.scan.zone)),
            filters: [conjunction_opt(cheap), conjunction_opt(costly)],
            small_morsels: AtomicUsize::new(0),
            dynamic_filters: self.dynamic_filters.clone(),
            equality_deletes: Arc::clone(&self.equality_deletes),
            visit: self.visit.clone(),
            batch_size: self.batch_size,
            read_ahead: ReadAhead::new(self.scan.cores, has_limit && self.filters.is_empty()),
        })
    }
}

impl FileSource for TableSource {
    /// The store is ignored: files are read through the table's own storage handle.
    fn create_file_opener(
        &self,
        _: Arc<dyn ObjectStore>,
        config: &FileScanConfig,
        partition: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        let counters = Counters {
            files_read: MetricBuilder::new(&self.metrics).counter("files_read", partition),
            bytes_scanned: self.metric().with_category(MetricCategory::Bytes).counter("bytes_scanned", partition),
            files_skipped_at_run_time: self.metric().counter("files_skipped_at_run_time", partition),
            row_groups: self.metric().pruning_metrics("row_groups", partition),
            rows_by_page: self.metric().pruning_metrics("rows_by_page_index", partition),
            deleted_rows: self.metric().counter("rows_removed_by_deletes", partition),
            filtered_rows: self.metric().counter("rows_removed_by_filters", partition),
        };
        Ok(Arc::new(Opener { request: Arc::new(self.request(config.limit.is_some())?), counters }))
    }

    fn table_schema(&self) -> &TableSchema {
        &self.schema
    }

    fn with_batch_size(&self, batch_size: usize) -> Arc<dyn FileSource> {
        Arc::new(Self { batch_size, ..self.clone() })
    }

    fn filter(&self) -> Option<Arc<dyn PhysicalExpr>> {
        conjunction_opt(self.all_filters().cloned())
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        Some(&self.projection)
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        &self.metrics
    }

    fn file_type(&self) -> &str {
        "table"
    }

    fn fmt_extra(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let mut line = |name: &str, value: &dyn fmt::Display| match format {
            DisplayFormatType::TreeRender => writeln!(f, "{name}={value}"),
            _ => write!(f, ", {name}={value}"),
        };
        line("table", &self.scan.table.name())?;
        self.filter().map_or(Ok(()), |filter| line("predicate", &filter))
    }

    /// Planning has already cut the files into splits, which idle cores take from one queue.
    fn supports_repartitioning(&self) -> bool {
        false
    }

    fn try_pushdown_filters(
        &self,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn FileSource>>> {
        let mut source = self.clone();
        let mut accept = |filter: &Arc<dyn PhysicalExpr>| {
            if is_volatile(filter) {
                return PushedDown::No;
            }
            for conjunct in split_conjunction(filter).into_iter().cloned() {
                match conjunct.is::<DynamicFilterPhysicalExpr>() {
                    // A join's key set tells -0 from 0, though the join doesn't.
                    true if collect_columns(&conjunct)
                        .iter()
                        .any(|column| self.scan.schema.field(column.index()).data_type().is_floating()) => {}
                    true => source.dynamic_filters.push(Arc::new(DynamicFilter::new(conjunct))),
                    false => source.filters.push(conjunct),
                }
            }
            PushedDown::Yes
        };
        let verdicts = filters.iter().map(&mut accept).collect();
        Ok(FilterPushdownPropagation::with_parent_pushdown_result(verdicts).with_updated_node(Arc::new(source)))
    }

    fn try_pushdown_projection(&self, projection: &ProjectionExprs) -> Result<Option<Arc<dyn FileSource>>> {
        if !projection.iter().all(|output| output.expr.is::<Column>()) {
            return Ok(None);
        }
        Ok(Some(Arc::new(Self { projection: self.projection.try_merge(projection)?, ..self.clone() })))
    }

    fn try_pushdown_sort(
        &self,
        order: &[PhysicalSortExpr],
        _: &EquivalenceProperties,
    ) -> Result<SortOrderPushdownResult<Arc<dyn FileSource>>> {
        let read_order = order.first().and_then(|first| {
            let column = self.projection.unproject_expr(&first.expr).ok()?;
            let field = self.scan.fields.get(column.downcast_ref::<Column>()?.index())?;
            Some((table::Column { id: field.id, ty: field.ty.as_primitive()?.clone() }, first.options.descending))
        });
        Ok(match read_order {
            Some(_) => SortOrderPushdownResult::Inexact { inner: Arc::new(Self { read_order, ..self.clone() }) },
            None => SortOrderPushdownResult::Unsupported,
        })
    }

    fn reorder_files(&self, mut files: Vec<PartitionedFile>) -> Vec<PartitionedFile> {
        if let Some((column, descending)) = &self.read_order {
            let key = |split: &Split| {
                let stats = split.file.column_stats(column);
                if *descending { (None, Reverse(stats.upper)) } else { (stats.lower, Reverse(None)) }
            };
            for file in &mut files {
                if let Some(mut run) = file.extension::<Run>().cloned() {
                    run.0.sort_by_cached_key(|(split, _)| key(split));
                    *file = file.clone().with_extension(run);
                }
            }
            files.sort_by_cached_key(|file| {
                file.extension::<Split>().or_else(|| Some(&file.extension::<Run>()?.0.first()?.0)).map(key)
            });
        }
        files
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(self.all_filters().chain(self.projection.iter().map(|output| &output.expr)), f)
    }
}

struct Opener {
    request: Arc<Request>,
    counters: Counters,
}

impl FileOpener for Opener {
    fn open(&self, file: PartitionedFile) -> Result<FileOpenFuture> {
        if let Some(run) = file.extension::<Run>().cloned() {
            let batches = run.read(Arc::clone(&self.request), self.counters.clone());
            return Ok(std::future::ready(Ok(batches.err_into().boxed())).boxed());
        }
        let split = file
            .extension::<Split>()
            .cloned()
            .ok_or_else(|| internal_datafusion_err!("{} lost its deletes", file.path()))?;
        let (start, end) = file.range();
        let reader = SplitReader::open(Arc::clone(&self.request), split, start..end, self.counters.clone());
        let batches =
            async move { Ok(stream::iter(reader.await?).flat_map(SplitReader::into_stream).err_into().boxed()) };
        Ok(batches.boxed())
    }
}
