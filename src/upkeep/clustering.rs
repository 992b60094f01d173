//! Chooses the files that OPTIMIZE clusters in a table with `CLUSTER BY`.

use std::sync::Arc;

use super::select::{Group, Policy, bytes, partitions, runs};
use crate::table::{CLUSTERED_ENDING, ScanFile, WriteSettings};

pub(super) fn is_clustered(file: &ScanFile) -> bool {
    file.path.ends_with(CLUSTERED_ENDING) || file.stats.is_clustered()
}

/// The files that are not clustered or that `must_go`, and with them small ones that were clustered before.
pub(super) fn due(
    files: &[Arc<ScanFile>],
    settings: &WriteSettings,
    policy: &Policy,
    must_go: impl Fn(&Arc<ScanFile>) -> bool,
) -> Vec<Group> {
    let chosen = |partition: Group| {
        let (mut group, mut others): (Group, Group) =
            partition.into_iter().partition(|file| !is_clustered(file) || must_go(file));
        others.sort_by_key(|file| file.size);
        // A file is taken along only if that makes its rows' next file half as large again. Small files thus stay few,
        // and a row is copied a logarithmic number of times.
        let mut total = bytes(&group);
        for file in others.into_iter().take_while(|file| file.size < policy.min_bytes) {
            if file.size / 2 >= total {
                break;
            }
            total = total.saturating_add(file.size);
            group.push(file);
        }
        runs(group, |filled, next| filled.saturating_add(next) > policy.max_group_bytes)
    };
    partitions(files, settings).into_iter().flat_map(chosen).collect()
}
