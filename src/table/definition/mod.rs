//! A table's definition while CREATE or ALTER works on it.
//!
//! A statement asks a table for its [`Definition`], edits that, and hands it back to be staged. The staged table
//! already shows the new definition, which is stored with its first commit. Columns are known here by id.

mod columns;
mod layout;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;

pub(crate) use self::columns::Position;
pub(crate) use self::layout::{PartitionTerm, default_partition_names};
use super::schema::descendants;
use super::{Check, Constraint, Schema, SortField, Table, TableProperties, column_of};
use crate::error::{Error, ErrorClass, Result};

/// The properties that name folders to write to.
pub(crate) const FOLDER_PROPERTIES: [&str; 3] = ["write.data.path", "write.folder-storage.path", "write.metadata.path"];

#[derive(Debug, Clone, Default)]
pub(crate) struct Definition {
    pub schema: Schema,
    /// New fields get ids above this.
    pub last_column_id: i32,
    /// The columns that together identify a row.
    pub identifier_ids: Vec<i32>,
    pub partitioning: Vec<PartitionTerm>,
    pub sort_fields: Vec<SortField>,
    /// The columns of `CLUSTER BY`.
    pub clustering: Vec<i32>,
    pub constraints: Vec<Constraint>,
    /// With the table's comment.
    pub properties: BTreeMap<String, String>,
    /// The properties that the statement has set or unset, even to the values that they had.
    pub stated_keys: BTreeSet<String>,
}

/// What a changed definition is staged for, which decides the commits that it conflicts with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum AlterPurpose {
    /// It holds whatever rows the table has.
    Definition,
    /// The statement has checked the table's rows against it, so it holds only while they stay as they are.
    CheckedRows,
    /// It goes out with a write that needs it.
    Write,
}

/// How a table's definition is read and changed.
#[async_trait]
pub(crate) trait Definitions {
    fn definition(&self) -> Result<Definition>;

    /// The start of a definition that is to replace this table's, with these columns.
    fn replacement(&self, schema: Schema) -> Result<Definition>;

    /// This table, emptied and with a new definition. It keeps its history and its folder.
    fn stage_replace(&self, definition: Definition) -> Result<Arc<dyn Table>>;

    /// This table as `definition` changes it.
    async fn stage_alter(&self, definition: Definition, purpose: AlterPurpose) -> Result<Arc<dyn Table>>;

    /// Commits what is staged, with no rows. It fails with a conflict if another writer has changed the definition.
    async fn commit_staged(&self) -> Result<()>;

    /// Commits a new table that is staged, with the Parquet files below `folder`. Gives their count.
    async fn commit_with_files(&self, folder: &str) -> Result<usize>;

    /// Whether a write may widen a column's type.
    fn may_widen_types(&self) -> Result<bool>;

    /// The properties as SHOW TBLPROPERTIES lists them in Spark.
    fn shown_properties(&self) -> BTreeMap<String, String>;

    /// The properties that CREATE TABLE needs to make a table like this one.
    fn stated_properties(&self) -> BTreeMap<String, String>;

    /// What every row must satisfy. The table takes rows only once it has them as checks.
    fn constraints(&self) -> &[Constraint] {
        &[]
    }

    /// The last value that any writer has generated for an identity column.
    fn identity_mark(&self, _field_id: i32) -> Option<i64> {
        None
    }

    /// The table with its constraints in the form that writers evaluate.
    fn with_checks(self: Arc<Self>, checks: Vec<Check>) -> Arc<dyn Table>;
}

impl Definition {
    /// Unpartitioned and unsorted, with these columns, whose ids are assigned here.
    pub fn new(schema: Schema) -> Result<Self> {
        Self::default().with_columns(schema)
    }

    /// Like [`Definition::new`], but it keeps the properties, and a column that stays keeps its id.
    pub fn with_columns(self, mut schema: Schema) -> Result<Self> {
        let mut last_column_id = self.last_column_id;
        schema.check_names()?;
        columns::assign_ids(&mut schema.fields, &self.schema.fields, &mut last_column_id);
        Ok(Self { schema, last_column_id, properties: self.properties, ..Self::default() })
    }

    /// A value of `None` removes it.
    pub fn set_property(&mut self, key: &str, value: Option<String>) -> Result<()> {
        self.stated_keys.insert(key.to_owned());
        let Some(value) = value else {
            self.properties.remove(key);
            return Ok(());
        };
        let names = || descendants(&self.schema.fields).map(|field| self.schema.path_name(field.id));
        if let Some((_, column)) = column_of(key).filter(|(_, column)| !names().any(|name| name == *column)) {
            let cause = format!("table property {key} is for {column}, which is not a column");
            return Err(Error::of(ErrorClass::ColumnNotFound, cause).suggesting(column, names()));
        }
        self.properties.insert(key.to_owned(), value);
        Ok(())
    }

    /// The folders outside the table's own that it is to write to, and that `old` did not name.
    pub fn new_folders(&self, old: Option<TableProperties>) -> Vec<String> {
        let new_value = |key| self.properties.get(key).filter(|new| old.and_then(|old| old.get(key)) != Some(new));
        FOLDER_PROPERTIES.into_iter().filter_map(new_value).cloned().collect()
    }
}
