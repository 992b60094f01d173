//! Gives out a Delta table's definition, and stages a changed one.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;

use super::actions::Action;
use super::columns::{FIRST_OWN_ID, Mapping};
use super::commit::{Staged, TIMESTAMPS_SINCE};
use super::define::{COMMENT, Draft, define};
use super::protocol::{
    CONSTRAINT_PREFIX, DELETION_VECTORS, LINEAGE_COLUMNS, MAX_COLUMN_ID, PROTECTED_BEFORE, TYPE_WIDENING,
};
use super::snapshot::Snapshot;
use super::{DeltaTable, clustering, generated};
use crate::error::{Error, Result};
use crate::scan::describe_folder;
use crate::table::schema::descendants;
use crate::table::{AlterPurpose, Check, Constraint, Definition, Definitions, GC_ENABLED, MIRROR_LOCATION};
use crate::table::{Change, NameMapping, Operation, Predicate};
use crate::table::{PartitionTerm, Schema, Table, TableFolder, Transform, Upkeep};

impl TryFrom<Definition> for Draft {
    type Error = Error;

    fn try_from(
        Definition { schema, partitioning, clustering, constraints, mut properties, .. }: Definition,
    ) -> Result<Self> {
        let plain_column = |term: &PartitionTerm| match term.transform {
            Transform::Identity => Ok(term.source_id),
            _ => Err(Error::unsupported(format!(
                "a Delta table is partitioned by plain columns, and not by {}",
                term.transform.of(&schema.path_name(term.source_id))
            ))),
        };
        let partition_ids = partitioning.iter().map(plain_column).collect::<Result<_>>()?;
        properties.extend(constraints.into_iter().map(|one| (format!("{CONSTRAINT_PREFIX}{}", one.name), one.sql)));
        Ok(Self {
            schema,
            partition_ids,
            clustering_ids: clustering,
            properties,
            earlier_types: BTreeMap::new(),
            stored_names: Arc::default(),
        })
    }
}

/// What Spark's history calls the change from `old` to `new`.
fn operation_name(old: &Definition, new: &Definition) -> &'static str {
    let lacks_field_of =
        |schema: &Schema, other: &Schema| descendants(&other.fields).any(|one| schema.field(one.id).is_none());
    let is_renamed =
        || descendants(&old.schema.fields).any(|was| new.schema.field(was.id).is_some_and(|is| is.name != was.name));
    match () {
        () if new.constraints.len() > old.constraints.len() => "ADD CONSTRAINT",
        () if new.constraints.len() < old.constraints.len() => "DROP CONSTRAINT",
        () if lacks_field_of(&old.schema, &new.schema) => "ADD COLUMNS",
        () if lacks_field_of(&new.schema, &old.schema) => "DROP COLUMNS",
        () if is_renamed() => "RENAME COLUMN",
        () if new.clustering != old.clustering => "CLUSTER BY",
        () if new.schema != old.schema => "CHANGE COLUMN",
        () => "SET TBLPROPERTIES",
    }
}

impl DeltaTable {
    pub(super) fn stage_create(name: String, mut folder: TableFolder, mut definition: Definition) -> Result<Self> {
        if let Some(ratifier) = &folder.ratifier {
            for (key, value) in ratifier.required_properties() {
                definition.properties.entry(key.clone()).or_insert_with(|| value.clone());
            }
            folder.storage = folder.storage.with_stand_ins();
        }
        let table = Self::new(name, folder, Arc::new(define(definition.try_into()?, None, true, false)?));
        table.staging(Staged::new(None, "CREATE TABLE"))
    }

    pub(super) fn staging(self, staged: Staged) -> Result<Self> {
        self.check_writable().and(self.layout_settings())?;
        Ok(Self { staged: Some(Arc::new(staged)), ..self })
    }

    /// This table's files under the definition of `new`.
    pub(super) async fn restaged(&self, new: Snapshot, staged: Staged) -> Result<Self> {
        let adds: Vec<_> = self.snapshot.files.iter().map(|file| Action::adding((*file.add).clone())).collect();
        self.with_snapshot(Arc::new(new.with_files(&adds, self.storage(), self.root()).await?)).staging(staged)
    }

    /// With the comment, and without the constraints.
    fn plain_properties(&self) -> BTreeMap<String, String> {
        let mut properties = self.snapshot.metadata.configuration.clone();
        properties.retain(|key, _| !key.starts_with(CONSTRAINT_PREFIX));
        properties.extend(self.snapshot.metadata.description.clone().map(|text| (COMMENT.to_owned(), text)));
        properties
    }
}

#[async_trait]
impl Definitions for DeltaTable {
    fn definition(&self) -> Result<Definition> {
        let columns = &self.snapshot.columns;
        let constraint = |(key, sql): (&String, &String)| {
            Some(Constraint { name: key.strip_prefix(CONSTRAINT_PREFIX)?.to_owned(), sql: sql.clone() })
        };
        let ids = descendants(&columns.schema.fields).map(|field| field.id);
        Ok(Definition {
            schema: columns.schema.clone(),
            last_column_id: ids.filter(|id| *id < FIRST_OWN_ID).fold(0, i32::max),
            partitioning: columns.spec().fields.iter().map(PartitionTerm::from).collect(),
            clustering: clustering::field_ids(&self.snapshot),
            constraints: self.properties().0.iter().filter_map(constraint).collect(),
            properties: self.plain_properties(),
            ..Definition::default()
        })
    }

    fn replacement(&self, schema: Schema) -> Result<Definition> {
        let mut definition = Definition::new(schema)?;
        definition.properties.extend(self.folder.ratifier.iter().flat_map(|own| own.required_properties().clone()));
        // It still has its mirror, and the files of its earlier versions are still shared.
        for key in [MIRROR_LOCATION, GC_ENABLED] {
            definition.properties.extend(self.properties().get(key).map(|value| (key.to_owned(), value.to_owned())));
        }
        Ok(definition)
    }

    fn stage_replace(&self, mut definition: Definition) -> Result<Arc<dyn Table>> {
        self.check_writable()?;
        let mirror = self.properties().get(MIRROR_LOCATION);
        definition.properties.extend(mirror.map(|folder| (MIRROR_LOCATION.to_owned(), folder.to_owned())));
        let table = self.with_snapshot(Arc::new(define(definition.try_into()?, Some(&self.snapshot), true, false)?));
        let staged = Staged { replaces: true, ..Staged::new(Some(&self.snapshot), "CREATE OR REPLACE TABLE") };
        Ok(Arc::new(table.staging(staged)?))
    }

    async fn stage_alter(&self, definition: Definition, purpose: AlterPurpose) -> Result<Arc<dyn Table>> {
        self.check_writable()?;
        // A commit that also writes rows is named after the write.
        let operation =
            if purpose == AlterPurpose::Write { "" } else { operation_name(&self.definition()?, &definition) };
        let claims_files = definition.stated_keys.contains(GC_ENABLED);
        let new = define(definition.try_into()?, Some(&self.snapshot), false, false)?;
        let old = &self.snapshot;
        if (&new.metadata, &new.protocol, &new.clustering) == (&old.metadata, &old.protocol, &old.clustering) {
            return Ok(Arc::new(Self { claims_files, ..self.clone() }));
        }
        let depends_on_rows = purpose == AlterPurpose::CheckedRows;
        let staged = Staged { depends_on_rows, ..Staged::new(Some(&self.snapshot), operation) };
        Ok(Arc::new(Self { claims_files, ..self.restaged(new, staged).await? }))
    }

    async fn commit_staged(&self) -> Result<()> {
        if let Some(staged) = &self.staged {
            self.commit_definition(staged).await?;
        }
        match self.folder.entry.as_ref().filter(|_| self.claims_files) {
            Some(entry) => entry.claim(self.root()).await,
            None => Ok(()),
        }
    }

    async fn commit_with_files(&self, folder: &str) -> Result<usize> {
        if self.snapshot.columns.mapping != Mapping::None {
            return Err(Error::unsupported(
                "its columns would need column mapping, and the files have no names for that; load them with INSERT",
            ));
        }
        let added_files = describe_folder(self, folder, &BTreeMap::new(), &mut NameMapping::default()).await?;
        let change = Change { added_files, ..Change::new(Operation::Append, None, Predicate::False) };
        self.commit(&change).await.map(|_| change.added_files.len())
    }

    fn may_widen_types(&self) -> Result<bool> {
        self.properties().flag(TYPE_WIDENING, false)
    }

    fn shown_properties(&self) -> BTreeMap<String, String> {
        let versions = ["delta.minReaderVersion", "delta.minWriterVersion"].into_iter().zip(self.details().versions);
        let mut properties = self.properties().0.clone();
        properties.extend(versions.map(|(key, version)| (key.to_owned(), version.to_string())));
        properties
    }

    fn stated_properties(&self) -> BTreeMap<String, String> {
        let mut properties = self.plain_properties();
        for record in LINEAGE_COLUMNS.into_iter().chain(TIMESTAMPS_SINCE).chain([
            MAX_COLUMN_ID,
            MIRROR_LOCATION,
            PROTECTED_BEFORE,
        ]) {
            properties.remove(record);
        }
        // A catalog would give a new table its own.
        properties.retain(|key, _| {
            self.folder.ratifier.as_ref().is_none_or(|own| !own.required_properties().contains_key(key))
        });
        // A new table would get our default, which is not Delta's.
        properties.entry(DELETION_VECTORS.to_owned()).or_insert_with(|| "false".to_owned());
        properties
    }

    fn constraints(&self) -> &[Constraint] {
        &self.snapshot.columns.constraints
    }

    fn identity_mark(&self, field_id: i32) -> Option<i64> {
        let index = self.schema().fields.iter().position(|field| field.id == field_id)?;
        generated::high_water_mark(&self.snapshot.metadata.schema_string, index)
    }

    fn with_checks(self: Arc<Self>, checks: Vec<Check>) -> Arc<dyn Table> {
        Arc::new(Self { checks, ..Arc::unwrap_or_clone(self) })
    }
}
