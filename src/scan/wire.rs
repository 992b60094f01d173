//! A scan as data, for another process to run: what to read, and apart from that each partition's files.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig, FileScanConfigBuilder, FileSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{Column as ColumnExpr, DynamicFilterPhysicalExpr};
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::ExecutionPlan;
use serde::{Deserialize, Serialize};

use super::dynamic_filter::DynamicFilter;
use super::filter::to_predicate;
use super::origin::Origin;
use super::plan::{Scan, in_runs};
use super::read_ahead::Run;
use super::source::TableSource;
use super::split::Split;
use crate::error::{Error, Result};
use crate::table::wire::Scalar;
use crate::table::{
    Column, ColumnStats, DeleteFile, Field, FileStats, Partition, PartitionSpec, Predicate, ScanFile, Schema, vector,
};

type Expr = Arc<dyn PhysicalExpr>;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ScanSpec {
    fields: Vec<Field>,
    zone: Arc<str>,
    /// The index in `fields` and the name of each output column.
    projection: Vec<(usize, String)>,
    read_order: Option<(Column, bool)>,
    limit: Option<usize>,
    preserve_order: bool,
}

/// One partition's splits. What several share stands once.
#[derive(Default, Serialize, Deserialize)]
struct FileList {
    specs: HashMap<i32, Arc<PartitionSpec>>,
    deletes: Vec<Arc<DeleteFile>>,
    /// Those that the scan filters or orders by.
    columns: Arc<[Column]>,
    splits: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    path: Arc<str>,
    size: u64,
    bytes: Range<u64>,
    rows: u64,
    spec_id: i32,
    partition: Partition,
    sequence_number: i64,
    first_row_id: Option<i64>,
    stats: Vec<ColumnStats>,
    deletes: Vec<usize>,
    /// A vector in Z85.
    deleted: Option<String>,
    constants: Vec<(i32, Scalar)>,
}

#[derive(Debug)]
struct SentStats(Arc<[Column]>, Vec<ColumnStats>);

impl FileStats for SentStats {
    fn column(&self, column: &Column) -> ColumnStats {
        self.0.iter().zip(&self.1).find(|(sent, _)| *sent == column).map(|(_, stats)| stats.clone()).unwrap_or_default()
    }

    fn column_size(&self, _: i32) -> Option<u64> {
        None
    }

    fn sort_order_id(&self) -> Option<i32> {
        None
    }
}

/// A scan of a table, as the planner left it.
pub(crate) struct PlannedScan<'a>(&'a FileScanConfig, &'a TableSource);

impl<'a> PlannedScan<'a> {
    pub fn of(config: &'a FileScanConfig) -> Option<Self> {
        Some(Self(config, config.file_source.downcast_ref()?))
    }

    pub fn table(&self) -> &'a dyn Origin {
        &*self.1.scan.table
    }

    pub fn filters(&self) -> impl Iterator<Item = &'a Expr> {
        self.1.all_filters()
    }

    pub fn spec(&self) -> ScanSpec {
        let Self(config, source) = self;
        let column =
            |output: &ProjectionExpr| Some((output.expr.downcast_ref::<ColumnExpr>()?.index(), output.alias.clone()));
        ScanSpec {
            fields: source.scan.fields.clone(),
            zone: Arc::clone(&source.scan.zone),
            projection: source.projection.iter().filter_map(column).collect(),
            read_order: source.read_order.clone(),
            limit: config.limit,
            preserve_order: config.preserve_order,
        }
    }

    pub fn first_path(&self) -> Option<Arc<str>> {
        self.0.file_groups.iter().flat_map(splits_of).next().map(|(split, _)| Arc::clone(&split.file.path))
    }

    /// One for each partition, without the files that a join's keys have ruled out by now.
    pub fn file_lists(&self) -> Result<Vec<Vec<u8>>> {
        let Scan { fields, zone, .. } = &*self.1.scan;
        let filtered = self.filters().flat_map(collect_columns).filter_map(|column| fields.get(column.index()));
        let filtered = filtered.filter_map(|field| Some(Column { id: field.id, ty: field.ty.as_primitive()?.clone() }));
        let mut columns: Vec<_> = filtered.chain(self.1.read_order.clone().map(|(column, _)| column)).collect();
        columns.sort_by_key(|column| column.id);
        columns.dedup();
        let columns: Arc<[Column]> = columns.into();
        let keys = Predicate::all(self.1.dynamic_filters.iter().map(|filter| to_predicate(&filter.expr, fields, zone)));
        let list = |group| {
            let (mut list, mut known) =
                (FileList { columns: Arc::clone(&columns), ..Default::default() }, HashMap::new());
            for (split, bytes) in splits_of(group).filter(|(split, _)| split.file.might_match(&keys)) {
                list.add(split, bytes, &mut known)?;
            }
            serde_json::to_vec(&list).map_err(Error::internal)
        };
        self.0.file_groups.iter().map(list).collect()
    }
}

fn splits_of(group: &FileGroup) -> impl Iterator<Item = (&Split, Range<u64>)> {
    group.iter().flat_map(|file| {
        let run = file.extension::<Run>().into_iter().flat_map(|run| &run.0);
        let alone = file.extension::<Split>().map(|split| (split, file.range().0..file.range().1));
        run.map(|(split, bytes)| (split, bytes.clone())).chain(alone)
    })
}

impl FileList {
    fn add(&mut self, split: &Split, bytes: Range<u64>, known: &mut HashMap<Arc<DeleteFile>, usize>) -> Result<()> {
        let file = &split.file;
        self.specs.entry(file.spec.spec_id).or_insert_with(|| Arc::clone(&file.spec));
        let index = |delete: &Arc<DeleteFile>| {
            *known.entry(Arc::clone(delete)).or_insert_with(|| {
                self.deletes.push(Arc::clone(delete));
                self.deletes.len() - 1
            })
        };
        let deletes = file.deletes.iter().map(index).collect();
        self.splits.push(Entry {
            path: Arc::clone(&file.path),
            size: file.size,
            bytes,
            rows: file.record_count,
            spec_id: file.spec.spec_id,
            partition: Arc::clone(&file.partition),
            sequence_number: file.data_sequence_number,
            first_row_id: file.first_row_id,
            stats: self.columns.iter().map(|column| file.stats.column(column)).collect(),
            deletes,
            deleted: split.deleted.as_deref().map(vector::encode).transpose()?.map(z85::encode),
            constants: split.constants.iter().map(|(id, value)| (*id, Scalar(value.clone()))).collect(),
        });
        Ok(())
    }

    fn into_group(self) -> Result<FileGroup> {
        let incomplete = || Error::invalid("a task's list of files is incomplete");
        let file = |entry: Entry| {
            let deletes = entry.deletes.iter().map(|index| self.deletes.get(*index).cloned().ok_or_else(incomplete));
            let file = ScanFile {
                path: entry.path,
                size: entry.size,
                record_count: entry.rows,
                spec: self.specs.get(&entry.spec_id).cloned().ok_or_else(incomplete)?,
                partition: entry.partition,
                data_sequence_number: entry.sequence_number,
                first_row_id: entry.first_row_id,
                stats: Arc::new(SentStats(Arc::clone(&self.columns), entry.stats)),
                deletes: deletes.collect::<Result<_>>()?,
            };
            let deleted = entry.deleted.map(|text| vector::decode(&z85::decode(text).map_err(Error::invalid)?));
            let constants = entry.constants.into_iter().map(|(id, value)| (id, value.0)).collect();
            let split = Split { constants, ..Split::new(Arc::new(file), deleted.transpose()?) };
            Ok(split.whole().with_range(entry.bytes.start.cast_signed(), entry.bytes.end.cast_signed()))
        };
        self.splits.into_iter().map(file).collect::<Result<Vec<PartitionedFile>>>().map(FileGroup::new)
    }
}

impl ScanSpec {
    /// The columns that its filters refer to.
    pub fn schema(&self) -> SchemaRef {
        Arc::new(Schema { fields: self.fields.clone() }.to_arrow(&self.zone))
    }

    /// A partition for each of `file_lists`.
    pub fn plan(
        self,
        table: Arc<dyn Origin>,
        filters: Vec<Expr>,
        file_lists: &[&[u8]],
        pool: &Arc<dyn MemoryPool>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let group = |list: &&[u8]| {
            let list: FileList = serde_json::from_slice(list).map_err(Error::invalid)?;
            let is_remote = list.splits.first().is_some_and(|entry| table.storage().is_remote(&entry.path));
            list.into_group().map(|group| if is_remote { in_runs(&group) } else { group })
        };
        let groups: Vec<_> = file_lists.iter().map(group).collect::<Result<_>>()?;
        let (schema, pool, cores) = (self.schema(), Arc::clone(pool), groups.len().max(1));
        let column = |(index, name): (usize, String)| {
            let field = self.fields.get(index).ok_or_else(|| Error::invalid("a task reads a column that it lacks"))?;
            Ok(ProjectionExpr::new(Arc::new(ColumnExpr::new(&field.name, index)), name))
        };
        let projection = ProjectionExprs::new(self.projection.into_iter().map(column).collect::<Result<Vec<_>>>()?);
        let scan = Scan {
            table,
            fields: self.fields,
            zone: self.zone,
            schema,
            pool,
            cores,
            is_for_cluster: false,
            distinct_counts: Default::default(),
        };
        let (dynamic, exact): (Vec<_>, _) =
            filters.into_iter().partition(|expr| expr.is::<DynamicFilterPhysicalExpr>());
        let mut source = TableSource::new(Arc::new(scan), &[], exact);
        source.dynamic_filters = dynamic.into_iter().map(DynamicFilter::new).map(Arc::new).collect();
        (source.projection, source.read_order) = (projection, self.read_order);
        let source: Arc<dyn FileSource> = Arc::new(source);
        let config = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), source).with_file_groups(groups);
        Ok(DataSourceExec::from_data_source(
            config.with_limit(self.limit).with_preserve_order(self.preserve_order).build(),
        ))
    }
}
