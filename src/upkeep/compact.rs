//! Rewrites data files into fewer, larger or sorted ones, with their deletes folded in and their row ids kept.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::TaskContext;
use futures::{StreamExt, TryStreamExt, stream};

use super::curve;
use super::select::{Group, Policy, bytes, partitions, runs};
use crate::error::{Error, Result, task_failed};
use crate::scan::Scan;
use crate::storage::Written;
use crate::table::{
    CLUSTERED_ENDING, Change, DeleteKind, MetadataColumn, NewFile, Operation, Predicate, ScanFile, SortField,
    SortOrder, Table, UTC, WriteSettings,
};
use crate::write;

#[derive(Debug, Clone)]
pub(crate) enum Order {
    /// The table's write order or clustering, if it has one.
    Table,
    Sort(Vec<SortField>),
    /// By these fields' ids.
    Z(Vec<i32>),
}

#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Rewritten {
    pub removed_files: u64,
    pub removed_bytes: u64,
    pub added_files: u64,
    pub added_bytes: u64,
    pub removed_delete_files: u64,
    pub failed_files: u64,
}

impl Rewritten {
    pub fn add(&mut self, other: Self) {
        self.removed_files += other.removed_files;
        self.removed_bytes += other.removed_bytes;
        self.added_files += other.added_files;
        self.added_bytes += other.added_bytes;
        self.removed_delete_files += other.removed_delete_files;
    }
}

#[derive(Clone)]
pub(crate) struct Compaction {
    table: Arc<dyn Table>,
    /// Covers the files that are rewritten.
    filter: Predicate,
    pub settings: WriteSettings,
    /// The ids of the columns that a curve runs through, if one orders the rows.
    curve_ids: Vec<i32>,
    scan: Scan,
    width: usize,
    context: Arc<TaskContext>,
}

impl Compaction {
    pub fn new(table: Arc<dyn Table>, filter: Predicate, order: Order, session: &dyn Session) -> Result<Self> {
        table.check_may_compact()?;
        let (mut settings, mut fields, mut curve_ids) =
            (table.write_settings()?, table.schema().fields.clone(), Vec::new());
        match order {
            Order::Table if !settings.clustering.is_empty() => {
                curve_ids.clone_from(&settings.clustering);
                settings.sort_order = None;
                CLUSTERED_ENDING.clone_into(&mut settings.file_ending);
            }
            _ if !settings.clustering.is_empty() => {
                let cause = format!("table {} has CLUSTER BY, and so takes no other order", table.name());
                return Err(Error::invalid(cause));
            }
            Order::Sort(fields) if settings.sort_order.as_ref().is_none_or(|own| own.fields != fields) => {
                settings.sort_order = Some(SortOrder { order_id: 0, fields, is_global: true });
            }
            Order::Z(ids) => {
                // The name is how a later OPTIMIZE knows that there is nothing to do.
                let tag = crc32fast::hash(&ids.iter().flat_map(|id| id.to_le_bytes()).collect::<Vec<_>>());
                (settings.sort_order, settings.file_ending, curve_ids) = (None, format!("-z{tag:08x}.parquet"), ids);
            }
            Order::Sort(_) | Order::Table => {}
        }
        for mut field in
            MetadataColumn::LINEAGE.map(|column| column.field([])).into_iter().filter(|_| table.has_row_lineage())
        {
            while fields.iter().any(|other| other.name == field.name) {
                field.name.push('_');
            }
            fields.push(field);
        }
        let (width, scan) = (fields.len(), Scan::new(Arc::clone(&table), fields, UTC.into(), session));
        Ok(Self { table, filter, settings, curve_ids, scan, width, context: session.task_ctx() })
    }

    pub async fn files(&self) -> Result<Vec<Arc<ScanFile>>> {
        Ok(self.table.plan(&self.filter).await?.files)
    }

    /// The partitions that one rewrite has not put in this z-order, and those that are `needy` anyway.
    pub fn not_in_z_order(&self, files: &[Arc<ScanFile>], needy: &[Group]) -> Vec<Group> {
        let needy: std::collections::HashSet<_> =
            needy.iter().flatten().filter(|file| !file.deletes.is_empty()).map(|file| &file.path).collect();
        let is_done = |group: &Group| {
            group.iter().all(|file| {
                file.path.ends_with(&self.settings.file_ending)
                    && file.data_sequence_number == group[0].data_sequence_number
                    && !needy.contains(&file.path)
            })
        };
        partitions(files, &self.settings).into_iter().filter(|group| !is_done(group)).collect()
    }

    /// Rewrites the groups, one on each core, and commits once. With no groups it only removes
    /// delete files that no longer apply.
    pub async fn run(&self, groups: &[Group], policy: &Policy) -> Result<Rewritten> {
        let written = Arc::new(Written::new(self.table.storage()));
        let is_sorted = self.settings.sort_order.is_some() || !self.curve_ids.is_empty();
        // Unsorted files of one partition can be shared out, in runs that fill a file each.
        let bins = groups.iter().flat_map(|group| {
            match is_sorted || group.iter().any(|file| file.spec.spec_id != self.settings.spec.spec_id) {
                true => vec![group.clone()],
                false => runs(group.clone(), |filled, _| filled >= policy.target_bytes),
            }
        });
        let start = |bin: Group| {
            let (mut this, written) = (self.clone(), Arc::clone(&written));
            // One file that is a little large is better than one and a scrap. A writer overestimates
            // what it has not compressed yet, so it gets ample room.
            let is_one_file = bytes(&bin) <= policy.max_bytes.min(policy.target_bytes.saturating_mul(2));
            let limit = policy.target_bytes.saturating_mul(if is_one_file { 4 } else { 1 });
            this.settings.target_file_bytes = limit.try_into().unwrap_or(usize::MAX);
            SpawnedTask::spawn(async move { this.copy(&bin, &written).await })
        };
        let cores = self.context.session_config().target_partitions().max(1);
        let copies = stream::iter(bins.collect::<Vec<_>>())
            .map(start)
            .buffer_unordered(cores)
            .map(|joined| joined.map_err(task_failed)?);
        let added_files: Vec<NewFile> = copies.boxed().try_concat().await?;
        let old = groups.concat();
        let mut counts =
            Rewritten { removed_files: old.len() as u64, removed_bytes: bytes(&old), ..counted(&added_files) };
        let removed_files = old.iter().map(|file| Arc::clone(&file.path)).collect();
        let change = Change { added_files, removed_files, ..rewrite(self.table.as_ref(), &self.filter) };
        counts.removed_delete_files = write::commit(&self.table, change, written).await?.removed_deletes.0;
        Ok(counts)
    }

    async fn copy(self, files: &[Arc<ScanFile>], written: &Arc<Written>) -> Result<Vec<NewFile>> {
        let mut rows = self.scan.in_order(files, &(0..self.width).collect::<Vec<_>>());
        if !self.curve_ids.is_empty() {
            let curve = (&self.curve_ids[..], !self.settings.clustering.is_empty());
            rows = curve::sorted(rows, &self.scan, files, self.table.schema(), curve, &self.context).await?;
        }
        write::copy_rows(self.table.as_ref(), self.settings, rows, written, &self.context).await
    }
}

fn counted<'a>(added: impl IntoIterator<Item = &'a NewFile>) -> Rewritten {
    let (added_files, added_bytes) =
        added.into_iter().fold((0, 0), |(files, bytes), file| (files + 1, bytes + file.size));
    Rewritten { added_files, added_bytes, ..Rewritten::default() }
}

fn rewrite(table: &dyn Table, filter: &Predicate) -> Change {
    Change::new(Operation::Rewrite, table.snapshot_id(), filter.clone())
}

/// Gives each data file one delete file or vector of its own, where it has several or shares one.
/// The counts are of delete files.
pub(crate) async fn rewrite_deletes(
    table: &Arc<dyn Table>,
    filter: &Predicate,
    rewrites_all: bool,
) -> Result<Rewritten> {
    let (files, mut sharers, mut deletes) = (table.plan(filter).await?.files, HashMap::<_, usize>::new(), Vec::new());
    files.iter().flat_map(|file| &file.deletes).for_each(|delete| *sharers.entry(delete).or_default() += 1);
    // A vector would come out the same, and Spark leaves it too.
    let rewrites_all = rewrites_all && !table.has_row_lineage();
    for file in &files {
        let own: Vec<_> =
            file.deletes.iter().filter(|delete| !matches!(delete.kind, DeleteKind::Equality(_))).collect();
        let is_untidy = |delete: &&Arc<_>| sharers.get(*delete) > Some(&1);
        let should_be_vector = table.has_row_lineage() && own.iter().any(|delete| delete.kind == DeleteKind::Positions);
        if own.len() > usize::from(!rewrites_all) || should_be_vector || own.iter().any(is_untidy) {
            deletes.push((Arc::clone(file), (*table.deleted_positions(file).await?).clone()));
        }
    }
    deletes.retain(|(_, positions)| !positions.is_empty());
    let written = Arc::new(Written::new(table.storage()));
    let added_deletes = if deletes.is_empty() { Vec::new() } else { table.write_deletes(deletes, &written).await? };
    let size = |deletes: &crate::table::NewDeletes| {
        deletes.vector.as_ref().map_or(deletes.file.size, |range| range.end - range.start)
    };
    let (added_files, added_bytes) = (added_deletes.len() as u64, added_deletes.iter().map(size).sum());
    let change = Change { added_deletes, ..rewrite(table.as_ref(), filter) };
    let (removed_files, removed_bytes) = write::commit(table, change, written).await?.removed_deletes;
    Ok(Rewritten { removed_files, removed_bytes, added_files, added_bytes, ..Rewritten::default() })
}
