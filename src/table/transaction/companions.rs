//! Tells a reader that it holds one table from before a transaction and another from after it.
//!
//! Tables are loaded one after another, so a commit to several can fall between two loads. Each snapshot of such a
//! commit therefore names the other tables, with the sequence numbers that it gave them. Checking that costs a reader
//! no request.

use std::fmt::{self, Display};
use std::sync::Arc;

use crate::error::Result;
use crate::table::Table;

/// A table, and the sequence number of one of its commits. It is stored as `uuid:7`.
#[derive(Debug, Clone)]
pub(crate) struct CommitMark {
    pub table_uuid: String,
    pub sequence_number: i64,
}

impl CommitMark {
    pub fn parse(text: &str) -> Option<Self> {
        let (table_uuid, sequence_number) = text.split_once(':')?;
        Some(Self { table_uuid: table_uuid.to_owned(), sequence_number: sequence_number.parse().ok()? })
    }

    fn is_ahead_of(&self, own: &Self) -> bool {
        own.table_uuid == self.table_uuid && own.sequence_number < self.sequence_number
    }
}

impl Display for CommitMark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.table_uuid, self.sequence_number)
    }
}

/// The names of two of these tables, of which the first lacks a commit that the second has.
pub(crate) async fn half_seen_commit(tables: &[Arc<dyn Table>]) -> Result<Option<[String; 2]>> {
    let marked: Vec<_> = tables.iter().filter_map(|table| Some((table, table.commit_mark()?))).collect();
    for (newer, _) in marked.iter().filter(|_| marked.len() > 1) {
        for companion in newer.companions() {
            for (older, own) in &marked {
                // A copy or a backup of the table has its id too, and will never get the commit.
                if companion.is_ahead_of(own)
                    && older.refresh().await?.commit_mark().is_some_and(|now| !companion.is_ahead_of(&now))
                {
                    return Ok(Some([older.name().to_owned(), newer.name().to_owned()]));
                }
            }
        }
    }
    Ok(None)
}
