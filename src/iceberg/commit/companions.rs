//! Tells a reader that it holds one table from before a transaction and another from after it.
//!
//! Tables are loaded one after another, so a commit to several can fall between two loads. Each snapshot of such a
//! commit therefore names the other tables, with the sequence numbers that it gave them. Checking that costs a reader
//! no request.

use crate::error::Result;
use crate::iceberg::{IcebergTable, Version};
use crate::table::Table;

/// Its value is a list such as `uuid:7,uuid:12`.
pub(super) const COMMITTED_WITH: &str = "nunatak.committed-with";

/// The value of [`COMMITTED_WITH`] for the next commit to these tables.
pub(super) fn describe<'a>(heads: impl Iterator<Item = &'a IcebergTable>) -> String {
    let entry = |head: &IcebergTable| {
        let metadata = head.metadata();
        Some(format!("{}:{}", metadata.table_uuid.as_ref()?, metadata.last_sequence_number.saturating_add(1)))
    };
    heads.filter_map(entry).collect::<Vec<_>>().join(",")
}

/// The names of two of these tables, of which the first lacks a commit that the second has.
pub(crate) async fn half_seen_commit(tables: &[IcebergTable]) -> Result<Option<[String; 2]>> {
    let tables: Vec<_> = tables.iter().filter(|table| matches!(table.version, Version::Branch { .. })).collect();
    for newer in tables.iter().filter(|_| tables.len() > 1) {
        let lists = newer.metadata().snapshots.iter().filter_map(|snapshot| snapshot.summary.get(COMMITTED_WITH));
        let companions = lists.flat_map(|list| list.split(',')).filter_map(|entry| entry.split_once(':'));
        for (uuid, sequence_number) in companions.collect::<Vec<_>>() {
            let Ok(sequence_number) = sequence_number.parse::<i64>() else { continue };
            for older in tables.iter().filter(|table| table.metadata().table_uuid.as_deref() == Some(uuid)) {
                // A copy or a backup of the table has its id too, and will never get the commit.
                if older.metadata().last_sequence_number < sequence_number
                    && older.reload().await?.metadata().last_sequence_number >= sequence_number
                {
                    return Ok(Some([older.name().to_owned(), newer.name().to_owned()]));
                }
            }
        }
    }
    Ok(None)
}
