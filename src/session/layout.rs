//! How a table's rows are spread over partitions and files.

use std::collections::{BTreeMap, HashSet};

use crate::error::Result;
use crate::table::{DeleteKind, Predicate, Table};
use crate::write::describe_partition;

/// One partition's live data files.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct PartitionLayout {
    /// Such as `at_month=2026-01/region=east`. Empty in an unpartitioned table.
    pub name: String,
    /// Data files.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
    /// Deleted ones included.
    pub rows: u64,
    /// By vectors and position delete files.
    pub deleted_rows: u64,
    /// Only a scan could count the rows that these delete.
    pub equality_delete_files: u64,
}

/// In the order of their specs and values.
pub(crate) async fn layout(table: &dyn Table) -> Result<Vec<PartitionLayout>> {
    let mut partitions = BTreeMap::<_, (PartitionLayout, HashSet<_>)>::new();
    for file in table.plan(&Predicate::True).await?.files {
        let (partition, equality_deletes) =
            partitions.entry((file.spec.spec_id, file.partition.clone())).or_insert_with(|| {
                let levels =
                    describe_partition(&file.spec, &file.partition).map(|(name, value)| format!("{name}={value}"));
                (PartitionLayout { name: levels.collect::<Vec<_>>().join("/"), ..Default::default() }, HashSet::new())
            });
        partition.files += 1;
        partition.bytes = partition.bytes.saturating_add(file.size);
        partition.rows = partition.rows.saturating_add(file.record_count);
        partition.deleted_rows += match file.live_rows() {
            Some(live) => file.record_count - live,
            None => table.deleted_positions(&file).await?.len(),
        };
        let by_key = file.deletes.iter().filter(|delete| matches!(delete.kind, DeleteKind::Equality(_)));
        equality_deletes.extend(by_key.map(|delete| delete.path.clone()));
        partition.equality_delete_files = equality_deletes.len() as u64;
    }
    Ok(partitions.into_values().map(|(partition, _)| partition).collect())
}
