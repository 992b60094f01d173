//! Stages a definition, of a new table or of one that exists, to go out with a write's commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::commit::Attempt;
use super::spec::update::{self, Requirement, Update};
use super::{Draft, IcebergTable, StoredTable, TableCommit, TableOperations};
use crate::error::{Error, Result};
use crate::storage::Storage;
use crate::table::Table;
use crate::table::TableId;
use crate::table::schema::descendants;

pub(crate) const NEW_TABLE_PROPERTIES: [(&str, &str); 4] = [
    ("write.parquet.compression-codec", "zstd"),
    ("write.delete.mode", "merge-on-read"),
    ("write.update.mode", "merge-on-read"),
    ("write.merge.mode", "merge-on-read"),
];

/// What a catalog decides about a new table.
#[derive(Debug)]
pub(crate) struct Site {
    pub location: String,
    pub uuid: Option<String>,
    /// They go before the statement's.
    pub properties: BTreeMap<String, String>,
    /// For what the statement leaves unsaid.
    pub default_properties: Vec<(&'static str, &'static str)>,
    pub default_format_version: Option<u32>,
    pub storage: Storage,
}

impl Site {
    /// For a catalog that decides only the folder.
    pub fn at(location: String, storage: &Storage) -> Self {
        Self {
            location,
            uuid: None,
            properties: BTreeMap::new(),
            default_properties: NEW_TABLE_PROPERTIES.into(),
            default_format_version: None,
            storage: storage.clone(),
        }
    }
}

impl IcebergTable {
    /// A table that exists once its first change is committed.
    pub fn stage_create(
        catalog: &Arc<dyn TableOperations>,
        id: &TableId,
        site: Site,
        mut draft: Draft,
    ) -> Result<Self> {
        draft.properties.extend(site.properties);
        if let Some(version) = site.default_format_version.filter(|_| !draft.states_format_version()) {
            draft.format_version = version;
        }
        for (key, value) in site.default_properties {
            draft.properties.entry(key.to_owned()).or_insert_with(|| value.to_owned());
        }
        let uuid = site.uuid.unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        let mut updates = vec![Update::AssignUuid(uuid), Update::SetLocation(site.location)];
        updates.extend(draft.updates()?);
        let commit = TableCommit { id: id.clone(), requirements: vec![Requirement::Create], updates };
        Self::stage(catalog, None, &site.storage, commit)
    }

    /// The commit of `draft`, which holds only while these refs stay where they are.
    pub(super) fn definition_change(&self, draft: Draft, unmoved_refs: &[&str]) -> Result<Attempt> {
        let (old, mut attempt) = (self.metadata(), Attempt::default());
        if draft.format_version < 2 {
            self.writable()?;
        }
        attempt.requirements = vec![
            Requirement::TableUuid(old.table_uuid.clone()),
            Requirement::CurrentSchemaId(old.current_schema_id),
            Requirement::LastAssignedFieldId(old.last_column_id),
            Requirement::DefaultSpecId(old.default_spec_id),
            Requirement::LastAssignedPartitionId(old.last_partition_id),
            Requirement::DefaultSortOrderId(old.default_sort_order_id),
        ];
        unmoved_refs.iter().for_each(|name| attempt.require_ref(self, name));
        attempt.updates = draft.updates()?;
        attempt.updates.extend(old.table_uuid.is_none().then(|| Update::AssignUuid(uuid::Uuid::new_v4().to_string())));
        Ok(attempt)
    }

    /// This new table with one more property.
    pub(super) fn with_staged_property(&self, key: &str, value: String) -> Result<Self> {
        let mut commit = self.staged.clone().ok_or_else(|| Error::internal("the table is not staged"))?;
        commit.updates.push(Update::SetProperties([(key.to_owned(), value)].into()));
        Ok(Self::stage(&self.home()?.0, None, self.storage(), commit)?.in_context(self.context.clone()))
    }

    pub(super) fn stage_attempt(&self, Attempt { requirements, updates, .. }: Attempt) -> Result<Self> {
        let (catalog, id) = self.home()?;
        Self::stage(catalog, Some(self), self.storage(), TableCommit { id: id.clone(), requirements, updates })
    }

    fn stage(
        catalog: &Arc<dyn TableOperations>,
        old: Option<&Self>,
        storage: &Storage,
        commit: TableCommit,
    ) -> Result<Self> {
        let metadata = update::apply(old.map(Self::metadata), &commit.updates, 0)
            .ok_or_else(|| Error::internal("the table's definition reuses an id"))?;
        let stored = StoredTable {
            metadata: Arc::new(metadata),
            metadata_location: None,
            storage: storage.clone(),
            read_only: None,
        };
        let mut table = Self::in_catalog(catalog, &commit.id, stored)?;
        // A value that another engine set, and that we can't write under, must not block the ALTER that mends it.
        let fault = |table: &Self| table.properties().check(table.schema()).err();
        let old_fault = old.and_then(fault).map(|error| error.to_string());
        fault(&table).filter(|error| Some(error.to_string()) != old_fault).map_or(Ok(()), Err)?;
        table.check_partition_names()?;
        table.staged = Some(commit);
        table.context = old.map(|old| old.context.clone()).unwrap_or_default();
        Ok(table)
    }

    /// Java cannot load a table where, in any spec, a partition field has another column's name.
    fn check_partition_names(&self) -> Result<()> {
        let fields = self.specs().iter().flat_map(|spec| &spec.fields);
        let columns: std::collections::BTreeMap<_, _> = descendants(&self.schema().fields)
            .filter_map(|field| Some((self.schema().full_name(field.id)?, field.id)))
            .collect();
        match fields.into_iter().find(|field| columns.get(&field.name).is_some_and(|id| *id != field.source_id)) {
            Some(field) => Err(Error::invalid(format!(
                "column {0} has the name of a partition field, {0}, that the table has or had",
                field.name
            ))),
            None => Ok(()),
        }
    }
}
