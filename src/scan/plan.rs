//! Builds the `DataSourceExec` for a set of files.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, ScalarValue, Statistics};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;

use super::estimate::statistics;
use super::filter::to_predicate;
use super::origin::Origin;
use super::read_ahead::Run;
use super::source::TableSource;
use super::split::Split;
use crate::error::Result;
use crate::table::{
    CHANGE_TYPE, ChangeType, DistinctCount, Field, Positions, Predicate, ScanFile, ScanPlan, Schema, Table,
};
use crate::write::{Cluster, RemovedRows, Survivors};

/// Several splits for each core let one that finishes early take over work.
const SPLITS_PER_CORE: u64 = 8;
const MIN_SPLIT_BYTES: u64 = 4 << 20;
/// A split of a file in a bucket is fetched as a whole.
const MAX_REMOTE_SPLIT_BYTES: u64 = 32 << 20;
const MAX_SPLITS_IN_A_RUN: usize = 128;
/// What one task on a cluster reads, about.
const TASK_BYTES: u64 = 256 << 20;
/// A smaller split counts as this, which bounds the files that a task's plan lists.
const MIN_SPLIT_COST: u64 = 1 << 20;

/// One version of a table, as a given list of columns.
#[derive(Debug, Clone)]
pub(crate) struct Scan {
    pub(super) table: Arc<dyn Origin>,
    /// The table's own columns and any metadata columns, with distinct names.
    pub(super) fields: Vec<Field>,
    pub(super) zone: Arc<str>,
    pub(super) schema: SchemaRef,
    pub(super) pool: Arc<dyn MemoryPool>,
    pub(super) cores: usize,
    pub(super) is_for_cluster: bool,
    /// By field id.
    pub(super) distinct_counts: HashMap<i32, DistinctCount>,
}

impl Scan {
    pub fn new(table: Arc<dyn Table>, fields: Vec<Field>, zone: Arc<str>, session: &dyn Session) -> Self {
        let distinct_counts = table.as_manifests().map(|own| own.distinct_counts()).unwrap_or_default();
        Self { distinct_counts, ..Self::of_origin(Arc::new(table), fields, zone, session) }
    }

    pub fn of_origin(table: Arc<dyn Origin>, fields: Vec<Field>, zone: Arc<str>, session: &dyn Session) -> Self {
        let fields = Schema { fields };
        let schema = Arc::new(fields.to_arrow(&zone));
        let pool = Arc::clone(&session.runtime_env().memory_pool);
        let cores = session.config().target_partitions().max(1);
        let is_for_cluster = session.config().get_extension::<Cluster>().is_some();
        Self {
            table,
            fields: fields.fields,
            zone,
            schema,
            pool,
            cores,
            is_for_cluster,
            distinct_counts: HashMap::new(),
        }
    }

    /// Reads the rows that pass `filters` from `files`, which were chosen among `total_files`.
    pub fn of_files<'a>(
        self,
        files: impl Iterator<Item = &'a Arc<ScanFile>>,
        total_files: usize,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let columns = projection.cloned().unwrap_or_else(|| (0..self.fields.len()).collect());
        let translate = |filter| translate(filter, &self.schema, &self.fields, &self.zone, session);
        let (filters, predicates): (Vec<_>, Vec<_>) = filters.iter().map(translate).collect::<Result<_>>()?;
        let predicate = Predicate::all(predicates);
        let files = files.filter(|file| file.might_match(&predicate)).cloned().collect();
        Ok(self.plan(&ScanPlan { files, total_files, ..ScanPlan::default() }, &columns, filters, &predicate))
    }

    /// Reads `columns` of the rows that pass `filters`, of which `predicate` is the translation.
    pub(super) fn plan(
        self,
        files: &ScanPlan,
        columns: &[usize],
        filters: Vec<Arc<dyn PhysicalExpr>>,
        predicate: &Predicate,
    ) -> Arc<dyn ExecutionPlan> {
        let statistics = statistics(&self, &files.files, columns, predicate);
        let groups = self.groups(files.files.iter().map(|file| Split::new(Arc::clone(file), None)).collect());
        let storage = self.table.storage();
        let is_remote =
            storage.meter().requests.value() > 0 || files.files.iter().any(|file| storage.is_remote(&file.path));
        let source = TableSource::new(Arc::new(self), columns, filters);
        source.record_pruning("manifests", files.manifests_read, files.total_manifests);
        source.record_pruning("files", files.files.len(), files.total_files);
        if is_remote {
            source.record_requests();
        }
        exec(source, groups, statistics)
    }

    /// Reads `columns` of just these files.
    pub fn of_splits(&self, splits: Vec<Split>, columns: &[usize]) -> Arc<dyn ExecutionPlan> {
        let source = TableSource::new(Arc::new(self.clone()), columns, Vec::new());
        exec(source, self.groups(splits), Statistics::new_unknown(&self.schema))
    }

    /// Reads `columns` of these files one after another, so that their rows keep their order.
    pub fn in_order(&self, files: &[Arc<ScanFile>], columns: &[usize]) -> Arc<dyn ExecutionPlan> {
        Self { cores: 1, is_for_cluster: false, ..self.clone() }
            .of_splits(files.iter().map(|file| Split::new(Arc::clone(file), None)).collect(), columns)
    }

    /// Cuts large files into splits and deals them out, in runs, to one group for each core.
    fn groups(&self, mut files: Vec<Split>) -> Vec<FileGroup> {
        let total_bytes = files.iter().map(|split| split.file.size).fold(0, u64::saturating_add);
        let split_bytes = (total_bytes / (self.cores as u64 * SPLITS_PER_CORE)).max(MIN_SPLIT_BYTES);
        let is_remote = files.first().is_some_and(|split| self.table.storage().is_remote(&split.file.path));
        let is_bounded = is_remote || self.is_for_cluster;
        let split_bytes = if is_bounded { split_bytes.min(MAX_REMOTE_SPLIT_BYTES) } else { split_bytes };
        let count_of = |split: &Split| match self.cores == 1 && !is_bounded {
            true => 1,
            false => split.file.size.div_ceil(split_bytes).max(1) as usize,
        };
        let pieces = |split: Split| {
            let (size, count) = (split.file.size, count_of(&split));
            let edge = move |index: usize| (u128::from(size) * index as u128 / count as u128) as i64;
            let piece = move |(index, whole): (usize, PartitionedFile)| match count {
                1 => whole,
                _ => whole.with_range(edge(index), edge(index + 1)),
            };
            std::iter::repeat_n(split.whole(), count).enumerate().map(piece)
        };
        let groups = if self.is_for_cluster {
            tasks(files.into_iter().flat_map(pieces).collect(), self.cores)
        } else {
            // A `PartitionedFile` is large, so each one is made in the place where it stays.
            files.sort_by(|a, b| a.file.path.cmp(&b.file.path));
            let total: usize = files.iter().map(count_of).sum();
            let (length, mut splits) = (total.div_ceil(self.cores).max(1), files.into_iter().flat_map(pieces));
            let group = |_| {
                let mut group = Vec::with_capacity(length);
                group.extend(splits.by_ref().take(length));
                FileGroup::new(group)
            };
            (0..total.div_ceil(length)).map(group).collect::<Vec<_>>()
        };
        match groups {
            none if none.is_empty() => vec![FileGroup::default()],
            groups if is_remote => groups.iter().map(in_runs).collect(),
            groups => groups,
        }
    }
}

/// A simplified filter on `fields`, whose Arrow form is `schema`, as the scan evaluates it and as it prunes by it.
pub(super) fn translate(
    filter: &Expr,
    schema: &SchemaRef,
    fields: &[Field],
    zone: &str,
    session: &dyn Session,
) -> Result<(Arc<dyn PhysicalExpr>, Predicate)> {
    let physical =
        session.create_physical_expr(unnormalize_col(filter.clone()), &DFSchema::try_from(Arc::clone(schema))?)?;
    let predicate = to_predicate(&physical, fields, zone);
    Ok((physical, predicate))
}

/// Groups of about equal cost, because no task takes over another's work. A larger table gets more of them.
fn tasks(splits: Vec<PartitionedFile>, at_least: usize) -> Vec<FileGroup> {
    let cost = |split: &PartitionedFile| u128::from(split.effective_size().max(MIN_SPLIT_COST));
    let total: u128 = splits.iter().map(cost).sum();
    let count = (total.div_ceil(TASK_BYTES.into()) as usize).max(at_least).min(splits.len());
    let (mut groups, mut dealt) = (vec![FileGroup::default(); count], 0);
    for split in splits {
        let middle = dealt + cost(&split) / 2;
        dealt += cost(&split);
        groups[(middle * count as u128 / total) as usize].push(split);
    }
    groups.retain(|group| !group.is_empty());
    groups
}

/// DataFusion opens one file at a time, so to read ahead each of its files must stand for several.
pub(super) fn in_runs(group: &FileGroup) -> FileGroup {
    let run = |splits: &[PartitionedFile]| {
        let part = |file: &PartitionedFile| Some((file.extension::<Split>()?.clone(), file.range().0..file.range().1));
        let run = Run(splits.iter().filter_map(part).collect());
        let name = format!("{} splits", run.0.len());
        PartitionedFile::new(name, run.0.iter().map(|(_, bytes)| bytes.end - bytes.start).sum()).with_extension(run)
    };
    group.files().chunks(MAX_SPLITS_IN_A_RUN).map(run).collect()
}

impl Survivors for Scan {
    fn scan(&self, files: Vec<(Arc<ScanFile>, Positions)>) -> Result<Arc<dyn ExecutionPlan>> {
        let splits = files.into_iter().map(|(file, deleted)| Split::new(file, Some(deleted))).collect();
        Ok(self.of_splits(splits, &(0..self.fields.len()).collect::<Vec<_>>()))
    }
}

impl RemovedRows for Scan {
    fn scan(&self, files: Vec<(Arc<ScanFile>, Option<Positions>, ChangeType)>) -> Arc<dyn ExecutionPlan> {
        let split = |(file, chosen, kind): (Arc<ScanFile>, Option<Positions>, ChangeType)| Split {
            constants: Arc::new([(CHANGE_TYPE, ScalarValue::Utf8View(Some(kind.name().to_owned())))]),
            ..chosen.map_or_else(|| Split::new(Arc::clone(&file), None), |chosen| Split::of_rows(&file, &chosen))
        };
        self.of_splits(files.into_iter().map(split).collect(), &(0..self.fields.len()).collect::<Vec<_>>())
    }
}

fn exec(source: TableSource, groups: Vec<FileGroup>, statistics: Statistics) -> Arc<dyn ExecutionPlan> {
    let config = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source));
    DataSourceExec::from_data_source(config.with_file_groups(groups).with_statistics(statistics).build())
}
