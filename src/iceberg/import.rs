//! Adds Parquet files to a table where they lie.

use std::collections::{BTreeMap, HashSet};

use super::IcebergTable;
use super::properties::NAME_MAPPING;
use crate::error::{Error, Result};
use crate::scan::describe_folder;
use crate::storage::location::Spelling;
use crate::table::{AlterPurpose, Change, Definitions, NameMapping, Operation, Predicate, RowCommand, Table};

impl IcebergTable {
    /// The files below `folder` whose `key=value` folders have all of `wanted`. Gives their count and their partitions'.
    pub(super) async fn import(
        &self,
        folder: &str,
        wanted: &BTreeMap<String, String>,
        refuses_duplicates: bool,
    ) -> Result<[usize; 2]> {
        self.write_settings()?;
        let mut mapping = self.name_mapping().cloned().unwrap_or_default();
        let added_files = describe_folder(self, folder, wanted, &mut mapping).await?;
        if refuses_duplicates {
            let (mut spelling, files) = (Spelling::default(), self.plan(&Predicate::True).await?.files);
            let known: HashSet<_> = files.iter().filter_map(|file| spelling.of(&file.path).ok()).collect();
            if let Some(twice) =
                added_files.iter().find(|file| spelling.of(&file.path).is_ok_and(|path| known.contains(&path)))
            {
                return Err(Error::invalid(format!("table {} already has {}", self.name(), twice.path)));
            }
        }
        let counts = [added_files.len(), added_files.iter().map(|file| &file.partition).collect::<HashSet<_>>().len()];
        let mut definition = self.definition()?;
        if Some(&mapping) != self.name_mapping() {
            definition.set_property(NAME_MAPPING, Some(serde_json::to_string(&mapping).map_err(Error::internal)?))?;
        }
        // Looking for duplicates has read the whole table, as a MERGE would.
        let (operation, read_filter) = if refuses_duplicates {
            (Operation::Rows(RowCommand::Merge), Predicate::True)
        } else {
            (Operation::Append, Predicate::False)
        };
        let change = Change { added_files, ..Change::new(operation, self.snapshot_id(), read_filter) };
        self.context.watch.begin_sending()?;
        self.stage_alter(definition, AlterPurpose::Write).await?.commit(&change).await.map(|_| counts)
    }

    /// Creates this staged table, with the files below `folder`. Gives their count.
    pub(super) async fn create_with_files(&self, folder: &str) -> Result<usize> {
        let mut mapping = NameMapping::default();
        let added_files = describe_folder(self, folder, &BTreeMap::new(), &mut mapping).await?;
        let table =
            self.with_staged_property(NAME_MAPPING, serde_json::to_string(&mapping).map_err(Error::internal)?)?;
        let change = Change { added_files, ..Change::new(Operation::Append, None, Predicate::False) };
        table.commit(&change).await.map(|_| change.added_files.len())
    }
}
