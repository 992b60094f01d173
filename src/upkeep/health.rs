//! What a table's files need, from metadata alone.

use std::collections::HashSet;
use std::sync::Arc;

use super::clustering;
use super::select::{Group, Policy, bytes, deleted_rows, has_equality_deletes, partitions};
use crate::table::{Column, ScanFile, Table, WriteSettings};

/// A scan spends this share of its time on rows that it drops.
const MAX_DELETED_SHARE: f64 = 0.1;
const MAX_OVERLAP: f64 = 2.0;
/// An automatic rewrite must not make its statement wait long.
const MAX_AUTOMATIC_BYTES: u64 = 256 << 20;
const MAX_AUTOMATIC_FILES: usize = 100;
/// Each rewrite then takes in many commits, so a row is copied seldom.
const MIN_AUTOMATIC_FILES: usize = 16;

#[derive(Debug, Default)]
pub(crate) struct Health {
    pub files: usize,
    pub small_files: usize,
    /// Small files that share a partition with enough others.
    pub mergeable_files: usize,
    pub deleted_share: f64,
    /// Files with too many deleted rows, or with equality deletes.
    pub thinned_files: usize,
    /// In the worst partition, how many files a value of the first sort column is in. `None` without a sort order.
    pub overlap: Option<f64>,
    pub unsorted_partitions: usize,
    /// `None` without `CLUSTER BY`.
    pub unclustered_files: Option<usize>,
    /// What would mend all of these.
    pub groups: Vec<Group>,
}

fn policy(settings: &WriteSettings) -> Policy {
    Policy {
        max_bytes: u64::MAX,
        enough_bytes: u64::MAX,
        delete_ratio_threshold: MAX_DELETED_SHARE,
        folds_equality_deletes: true,
        ..Policy::new(settings.target_file_bytes as u64)
    }
}

impl Health {
    pub fn of(table: &dyn Table, files: &[Arc<ScanFile>], settings: &WriteSettings) -> Self {
        let (policy, deleted) = (policy(settings), deleted_rows(files));
        let sum = |count: &dyn Fn(&ScanFile) -> u64| files.iter().map(|file| count(file) as f64).sum::<f64>();
        let merging = Policy { delete_ratio_threshold: f64::INFINITY, folds_equality_deletes: false, ..policy.clone() };
        let is_thinned = |file: &&Arc<ScanFile>| {
            has_equality_deletes(file)
                || (deleted(file) > 0 && deleted(file) as f64 >= file.record_count as f64 * MAX_DELETED_SHARE)
        };
        let mut health = Self {
            files: files.len(),
            small_files: files.iter().filter(|file| file.size < policy.min_bytes).count(),
            mergeable_files: merging.groups(files, settings).iter().map(Vec::len).sum(),
            deleted_share: sum(&deleted) / sum(&|file| file.record_count).max(1.0),
            thinned_files: files.iter().filter(is_thinned).count(),
            ..Self::default()
        };
        if !settings.clustering.is_empty() {
            // Clustering merges small files by a rule of its own.
            let groups = clustering::due(files, settings, &policy, |file| is_thinned(&file));
            let unclustered_files = Some(files.iter().filter(|file| !clustering::is_clustered(file)).count());
            return Self { mergeable_files: 0, unclustered_files, groups, ..health };
        }
        let key = settings.sort_order.as_ref().and_then(|order| {
            let first =
                order.fields.first().filter(|first| !matches!(first.transform, crate::table::Transform::Bucket(_)))?;
            Some((
                order.order_id,
                Column { id: first.source_id, ty: table.schema().field(first.source_id)?.ty.as_primitive()?.clone() },
            ))
        });
        if let Some((order_id, column)) = key {
            health.overlap = Some(1.0);
            for partition in partitions(files, settings) {
                // One write sorts a partition as well as it can be, whatever its shortened bounds suggest.
                let is_one_write = partition.iter().all(|file| {
                    file.stats.sort_order_id() == Some(order_id)
                        && file.data_sequence_number == partition[0].data_sequence_number
                });
                let overlap = if is_one_write { 1.0 } else { overlap(&partition, &column) };
                health.overlap = health.overlap.map(|worst| worst.max(overlap));
                health.groups.extend((overlap > MAX_OVERLAP).then_some(partition));
            }
            health.unsorted_partitions = health.groups.len();
        }
        let sorted: HashSet<_> = health.groups.iter().flatten().map(|file| Arc::clone(&file.path)).collect();
        let others: Vec<_> = files.iter().filter(|file| !sorted.contains(&file.path)).cloned().collect();
        health.groups.extend(policy.groups(&others, settings));
        health
    }

    /// A bounded piece of the work, if any is due: the smallest files of the partition that has most.
    pub fn automatic(files: &[Arc<ScanFile>], settings: &WriteSettings) -> Option<Group> {
        let policy = Policy { min_input_files: MIN_AUTOMATIC_FILES, ..policy(settings) };
        let mut group = policy.groups(files, settings).into_iter().max_by_key(Vec::len)?;
        group.sort_by_key(|file| file.size);
        group.truncate(MAX_AUTOMATIC_FILES);
        while bytes(&group) > MAX_AUTOMATIC_BYTES {
            group.pop();
        }
        // What is left may be a large file's neighbours, which are no use to rewrite alone.
        Policy { min_input_files: 2, ..policy }.groups(&group, settings).pop()
    }
}

/// The mean number of files whose range holds the start of a file's own. Ranges that only touch don't overlap.
fn overlap(files: &[Arc<ScanFile>], column: &Column) -> f64 {
    let ranges = files.iter().map(|file| file.column_stats(column)).filter_map(|stats| stats.lower.zip(stats.upper));
    let (mut starts, mut ends): (Vec<_>, Vec<_>) = ranges.filter(|(lower, upper)| lower < upper).unzip();
    starts.sort();
    ends.sort();
    let depth =
        |start| starts.partition_point(|other| other <= start).saturating_sub(ends.partition_point(|end| end <= start));
    (starts.iter().map(depth).sum::<usize>() as f64 / starts.len().max(1) as f64).max(1.0)
}
