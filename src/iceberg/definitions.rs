//! Gives out an Iceberg table's definition, and stages a changed one.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;

use super::keys::INHERITED_KEYS;
use super::properties::{CLUSTERING, NAME_MAPPING, STORED_NAMES};
use super::spec::update::Update;
use super::{Draft, IcebergTable};
use crate::error::Result;
use crate::table::{AlterPurpose, Change, Check, Definition, Definitions, MAIN_BRANCH, MIRROR_LOCATION};
use crate::table::{Operation, PartitionTerm, Predicate, Schema, Table, Version};

impl IcebergTable {
    fn properties_with_version(&self) -> BTreeMap<String, String> {
        let mut properties = self.metadata().properties.clone();
        // Spark sets it by itself, and refuses it in a statement.
        properties.remove("owner");
        properties.insert("format-version".to_owned(), self.metadata().format_version.to_string());
        properties
    }

    /// The ids of the columns of `CLUSTER BY`, without any that another engine has dropped.
    pub(super) fn clustering(&self) -> Vec<i32> {
        let listed = self.metadata().properties.get(CLUSTERING).into_iter().flat_map(|ids| ids.split(','));
        let is_plain = |id: &i32| {
            let path = crate::table::schema::struct_path(&self.schema().fields, *id);
            path.and_then(|mut path| path.pop()?.1.ty.as_primitive()).is_some_and(|ty| ty.is_ordered())
        };
        listed.filter_map(|id| id.trim().parse().ok()).filter(is_plain).collect()
    }

    pub(super) fn replaced_by(&self, definition: Definition) -> Result<Self> {
        self.writable()?;
        let mut attempt = self.definition_change(Draft::fresh(definition, Some(self))?, &[MAIN_BRANCH])?;
        attempt.updates.push(Update::RemoveSnapshotRef(MAIN_BRANCH.to_owned()));
        self.stage_attempt(attempt)
    }
}

#[async_trait]
impl Definitions for IcebergTable {
    fn definition(&self) -> Result<Definition> {
        Ok(Definition {
            schema: self.schema().clone(),
            last_column_id: self.metadata().last_column_id,
            identifier_ids: self.identifier_ids(),
            partitioning: self.default_spec()?.fields.iter().map(PartitionTerm::from).collect(),
            sort_fields: self.sort_fields(),
            clustering: self.clustering(),
            properties: self.metadata().properties.clone(),
            ..Definition::default()
        })
    }

    fn replacement(&self, schema: Schema) -> Result<Definition> {
        self.writable()?;
        self.definition()?.with_columns(schema)
    }

    fn stage_replace(&self, definition: Definition) -> Result<Arc<dyn Table>> {
        Ok(Arc::new(self.replaced_by(definition)?))
    }

    async fn stage_alter(&self, definition: Definition, purpose: AlterPurpose) -> Result<Arc<dyn Table>> {
        let unmoved_refs = match (purpose, &self.version) {
            (AlterPurpose::Definition, _) => Vec::new(),
            (AlterPurpose::CheckedRows, _) => {
                self.metadata().refs.keys().map(String::as_str).chain([MAIN_BRANCH]).collect()
            }
            (AlterPurpose::Write, Version::Branch { name, .. }) => vec![name.as_str()],
            (AlterPurpose::Write, _) => self.writable().map(|_| Vec::new())?,
        };
        let attempt = self.definition_change(Draft::changing(self, definition)?, &unmoved_refs)?;
        if purpose == AlterPurpose::Write && attempt.updates.is_empty() {
            return Ok(Arc::new(self.clone()));
        }
        Ok(Arc::new(self.stage_attempt(attempt)?.at(self.version.clone())?))
    }

    async fn commit_staged(&self) -> Result<()> {
        self.commit(&Change::new(Operation::Append, None, Predicate::False)).await.map(drop)
    }

    async fn commit_with_files(&self, folder: &str) -> Result<usize> {
        self.create_with_files(folder).await
    }

    fn may_widen_types(&self) -> Result<bool> {
        Ok(true)
    }

    fn shown_properties(&self) -> BTreeMap<String, String> {
        let mut properties = self.properties_with_version();
        let file_format = properties.get("write.format.default").map_or("parquet", String::as_str);
        let snapshot = self.metadata().current_snapshot_id.map_or_else(|| "none".to_owned(), |id| id.to_string());
        let shown = [("format", format!("iceberg/{file_format}")), ("current-snapshot-id", snapshot)];
        properties.extend(shown.map(|(key, value)| (key.to_owned(), value)));
        properties
    }

    fn stated_properties(&self) -> BTreeMap<String, String> {
        let mut properties = self.properties_with_version();
        // The name mapping and the clustering are by field ids, which a new table assigns anew.
        let records = [CLUSTERING, MIRROR_LOCATION, STORED_NAMES, NAME_MAPPING];
        properties.retain(|key, _| !records.contains(&key.as_str()) && !key.starts_with(INHERITED_KEYS));
        // A new table would get our default, which is not Iceberg's.
        for command in ["delete", "update", "merge"] {
            properties.entry(format!("write.{command}.mode")).or_insert_with(|| "copy-on-write".to_owned());
        }
        properties
    }

    fn with_checks(self: Arc<Self>, _checks: Vec<Check>) -> Arc<dyn Table> {
        self
    }
}
