//! One version of an Iceberg table.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;

use super::spec::metadata::{Snapshot, TableMetadata};
use super::spec::{schema, sort_order};
use super::{Properties, StoredTable, TableCommit, TableOperations, metadata_files};
use crate::error::{Context, Error, Result};
use crate::storage::{Storage, Written};
use crate::table::schema::{descendants, struct_path};
use crate::table::{
    Change, Committed, Field, NameMapping, NewDeletes, PartitionSpec, Positions, Predicate, RowCommand,
};
use crate::table::{ColumnMatching, Details, MIRROR_SOURCE, TableProperties};
use crate::table::{CommitContext, TableId, Version};
use crate::table::{FileChanges, Format, SortField, Upkeep};
use crate::table::{ScanFile, ScanPlan, Schema, Table, Transform, Type, WriteMode, WriteSettings};

#[derive(Debug, Clone)]
pub(crate) struct IcebergTable {
    name: String,
    /// `None` for a table that was opened by its path.
    pub(super) catalog: Option<(Arc<dyn TableOperations>, TableId)>,
    pub(super) stored: StoredTable,
    /// A creation or replacement that `stored` already shows, and that goes out with the first commit.
    pub(super) staged: Option<TableCommit>,
    pub(super) version: Version,
    pub(super) context: CommitContext,
    schema: Arc<Schema>,
    specs: Vec<Arc<PartitionSpec>>,
    name_mapping: Option<NameMapping>,
}

impl IcebergTable {
    pub async fn load(catalog: &Arc<dyn TableOperations>, id: &TableId) -> Result<Option<Self>> {
        let stored = catalog.load(id).await.context(|| format!("table {}.{id}", catalog.name()))?;
        stored.map(|stored| Self::in_catalog(catalog, id, stored)).transpose()
    }

    pub(super) fn in_catalog(catalog: &Arc<dyn TableOperations>, id: &TableId, stored: StoredTable) -> Result<Self> {
        Self::new(format!("{}.{id}", catalog.name()), Some((Arc::clone(catalog), id.clone())), stored, Version::main())
    }

    /// Opens a table's folder or one of its metadata files, read-only.
    pub async fn at_path(storage: &Storage, path: &str) -> Result<Self> {
        let (path, storage) = (storage.absolute(path)?, &storage.metered());
        // The name saves a bucket the request.
        let is_file = (storage.is_remote(&path) && path.ends_with(".metadata.json"))
            || storage.io().version(&path).await?.is_some();
        let file = if is_file { Some(path.clone()) } else { metadata_files::newest(storage, &path).await? };
        let file = file.ok_or_else(|| {
            Error::not_found(format!(
                "no Iceberg table at {path}: expected a metadata file, or a folder with metadata/ in it"
            ))
        })?;
        Self::unattached(path, metadata_files::open(storage, file).await?)
    }

    /// Read-only, and without a catalog that could give a newer version.
    pub fn unattached(name: String, stored: StoredTable) -> Result<Self> {
        Self::new(name, None, stored, Version::main())
    }

    /// The same metadata, read and written at another branch or snapshot.
    pub fn at(&self, version: Version) -> Result<Self> {
        let table = Self::new(self.name.clone(), self.catalog.clone(), self.stored.clone(), version)?;
        Ok(Self { staged: self.staged.clone(), context: self.context.clone(), ..table })
    }

    pub(super) fn in_context(self, context: CommitContext) -> Self {
        Self { context, ..self }
    }

    /// The same table with other metadata.
    pub(super) fn with_stored(&self, stored: StoredTable) -> Result<Self> {
        Ok(Self::new(self.name.clone(), self.catalog.clone(), stored, self.version.clone())?
            .in_context(self.context.clone()))
    }

    pub fn stored(&self) -> &StoredTable {
        &self.stored
    }

    pub(super) fn new(
        name: String,
        catalog: Option<(Arc<dyn TableOperations>, TableId)>,
        stored: StoredTable,
        version: Version,
    ) -> Result<Self> {
        let metadata = &stored.metadata;
        let properties = Properties::of(metadata);
        let snapshot = super::version::snapshot_of(metadata, &version).context(|| format!("table {name}"))?;
        if properties.is_encrypted()
            || snapshot.is_some_and(|snapshot| snapshot.extra.get("key-id").is_some_and(|id| !id.is_null()))
        {
            return Err(Error::unsupported(format!("table {name} is encrypted, which is not supported")));
        }
        // ALTER makes no snapshot, so a branch has the current schema and only the past has its own.
        let schema_id = snapshot.filter(|_| matches!(version, Version::Snapshot(_))).and_then(|then| then.schema_id);
        let schema = metadata.schema(schema_id.unwrap_or(metadata.current_schema_id)).and_then(schema::from_json);
        let schema = Arc::new(schema.context(|| format!("table {name}"))?);
        let name_mapping = properties.name_mapping().context(|| format!("table {name}"))?;
        let mut table = Self {
            name,
            catalog,
            stored,
            staged: None,
            version,
            context: CommitContext::default(),
            schema,
            specs: Vec::new(),
            name_mapping,
        };
        let source_type = |id| table.find_in_any_schema(|schema| schema.field(id)?.ty.as_primitive().cloned());
        table.specs = table.metadata().partition_specs.iter().map(|spec| Arc::new(spec.bind(source_type))).collect();
        Ok(table)
    }

    pub fn metadata(&self) -> &TableMetadata {
        &self.stored.metadata
    }

    pub fn snapshot(&self) -> Option<&Arc<Snapshot>> {
        super::version::snapshot_of(self.metadata(), &self.version).ok().flatten()
    }

    /// The columns that together identify a row, if the table declares any.
    pub fn identifier_ids(&self) -> Vec<i32> {
        self.metadata().current_schema().map(schema::identifier_ids).unwrap_or_default()
    }

    pub fn sort_fields(&self) -> Vec<SortField> {
        let metadata = self.metadata();
        let order = metadata.sort_orders.iter().find(|order| order["order-id"] == metadata.default_sort_order_id);
        order.map(sort_order::from_json).unwrap_or_default()
    }

    pub(super) fn name_mapping(&self) -> Option<&NameMapping> {
        self.name_mapping.as_ref()
    }

    pub fn properties(&self) -> Properties<'_> {
        Properties::of(self.metadata())
    }

    pub(super) fn spec(&self, spec_id: i32) -> Result<&Arc<PartitionSpec>> {
        let spec = self.specs.iter().find(|spec| spec.spec_id == spec_id);
        spec.ok_or_else(|| Error::invalid(format!("table {} has no partition spec {spec_id}", self.name)))
    }

    pub fn default_spec(&self) -> Result<&Arc<PartitionSpec>> {
        self.spec(self.metadata().default_spec_id)
    }

    /// Looks in the current schema and then in older ones, for a field that may have been dropped.
    fn find_in_any_schema<T>(&self, find: impl Fn(&Schema) -> Option<T>) -> Option<T> {
        find(&self.schema)
            .or_else(|| self.metadata().schemas.iter().rev().find_map(|json| find(&schema::from_json(json).ok()?)))
    }

    /// The top-level column that holds an equality key, cut down to that key alone.
    pub(super) fn equality_key(&self, id: i32) -> Result<Field> {
        let key = self.find_in_any_schema(|schema| {
            let mut path = struct_path(&schema.fields, id)?.into_iter().rev().map(|(_, field)| field);
            // A column can become required while deleted rows still hold nulls.
            let leaf = Field { required: false, ..path.next()?.clone() };
            Some(path.fold(leaf, |child, parent| Field::optional(parent.id, &parent.name, Type::Struct(vec![child]))))
        });
        key.ok_or_else(|| {
            Error::invalid(format!("an equality delete of table {} uses field id {id}, which no schema has", self.name))
        })
    }

    /// The catalog and the name there, or the reason why this table cannot be changed.
    pub(super) fn writable(&self) -> Result<&(Arc<dyn TableOperations>, TableId)> {
        let upgrade =
            "it has format version 1; upgrade it with ALTER TABLE ... SET TBLPROPERTIES ('format-version' = '2')";
        let home = self.home()?;
        if self.metadata().format_version < 2 { Err(self.read_only(upgrade)) } else { Ok(home) }
    }

    /// Like [`IcebergTable::writable`], in any format version.
    pub(super) fn home(&self) -> Result<&(Arc<dyn TableOperations>, TableId)> {
        if let Some(source) = self.properties().get(MIRROR_SOURCE).filter(|_| !self.context.is_mirroring) {
            return Err(self.read_only(&format!("it is a mirror of {source}")));
        }
        match (&self.stored.read_only, &self.version, &self.catalog) {
            (Some(reason), ..) => Err(self.read_only(reason)),
            (_, Version::Snapshot(_), _) => Err(self.read_only("a tag or a snapshot cannot change; write to a branch")),
            (.., None) => Err(self.read_only("it was opened by its path; ATTACH its catalog to write to it")),
            (.., Some(home)) => Ok(home),
        }
    }

    fn read_only(&self, reason: &str) -> Error {
        Error::unsupported(format!("table {} is read-only: {reason}", self.name))
    }

    /// The newest version of this same table.
    pub async fn reload(&self) -> Result<Self> {
        let Some((catalog, id)) = &self.catalog else { return Ok(self.clone()) };
        match catalog.load(id).await.context(|| format!("table {}", self.name))? {
            Some(stored) if stored.metadata.table_uuid == self.metadata().table_uuid => self.with_stored(stored),
            _ => Err(Error::not_found(format!("table {} has been dropped or renamed", self.name))),
        }
    }
}

/// Each field's parent and name, and its id.
pub(super) fn places(schema: &Schema) -> impl Iterator<Item = ((Option<i32>, String), i32)> {
    let nested = descendants(&schema.fields).map(|parent| (Some(parent.id), parent.ty.children()));
    let families = nested.chain([(None, &schema.fields[..])]);
    families
        .flat_map(|(parent, fields)| fields.iter().map(move |field| ((parent, field.name.to_lowercase()), field.id)))
}

#[async_trait]
impl Table for IcebergTable {
    fn format(&self) -> &'static dyn Format {
        &super::Iceberg
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn specs(&self) -> &[Arc<PartitionSpec>] {
        &self.specs
    }

    fn column_matching(&self) -> ColumnMatching<'_> {
        ColumnMatching::Id(self.name_mapping())
    }

    fn properties(&self) -> TableProperties<'_> {
        TableProperties(&self.metadata().properties)
    }

    fn details(&self) -> Details {
        let (metadata, mut earlier_types) = (self.metadata(), BTreeMap::<_, Vec<_>>::new());
        let schemas: Vec<_> = metadata.schemas.iter().filter_map(|json| schema::from_json(json).ok()).collect();
        for field in schemas.iter().flat_map(|schema| descendants(&schema.fields)) {
            let now = self.schema.field(field.id).and_then(|now| now.ty.as_primitive());
            if let Some(was) =
                field.ty.as_primitive().filter(|was| now.is_some_and(|now| now != *was && was.widens_to(now)))
            {
                let known = earlier_types.entry(field.id).or_default();
                known.extend((!known.contains(was)).then(|| was.clone()));
            }
        }
        let mut bearers = HashMap::<_, HashSet<_>>::new();
        let mut names = HashMap::<_, HashSet<_>>::new();
        for (place, id) in schemas.iter().flat_map(places) {
            names.entry(id).or_default().insert(place.1.clone());
            bearers.entry(place).or_default().insert(id);
        }
        Details {
            clustering: self.clustering(),
            id: metadata.table_uuid.clone(),
            location: metadata.location.clone(),
            comment: metadata.properties.get("comment").cloned(),
            created_ms: None,
            versions: [metadata.format_version.cast_signed(); 2],
            features: Vec::new(),
            spec: self.default_spec().cloned().unwrap_or_default(),
            earlier_types,
            has_changed_names: bearers.values().any(|ids| ids.len() > 1) || names.values().any(|all| all.len() > 1),
            stored_names: Arc::new(self.properties().stored_names().unwrap_or_default()),
        }
    }

    fn storage(&self) -> &Storage {
        &self.stored.storage
    }

    fn snapshot_id(&self) -> Option<i64> {
        self.snapshot().map(|snapshot| snapshot.snapshot_id)
    }

    fn has_row_lineage(&self) -> bool {
        self.metadata().format_version >= 3
    }

    async fn refresh(&self) -> Result<Arc<dyn Table>> {
        Ok(Arc::new(self.reload().await?))
    }

    async fn plan(&self, filter: &Predicate) -> Result<ScanPlan> {
        self.plan_files(&self.current_manifests().await?, filter).await
    }

    async fn changes(&self, from: Option<i64>, to: Option<i64>, net: bool) -> Result<Vec<FileChanges>> {
        self.file_changes(from, to, net).await
    }

    async fn deleted_positions(&self, file: &ScanFile) -> Result<Arc<Positions>> {
        super::deletes::load(self.storage(), file).await
    }

    fn check_writable(&self) -> Result<()> {
        self.writable().map(drop)
    }

    fn write_settings(&self) -> Result<WriteSettings> {
        self.writable()?;
        let refuse = || format!("cannot write to table {}", self.name);
        self.schema.fields.iter().try_for_each(Field::check_supported).context(refuse)?;
        let spec = self.default_spec()?;
        if let Some(field) = spec
            .fields
            .iter()
            .find(|field| field.transform != Transform::Void && !field.transform.accepts(&field.source_type))
        {
            return Err(Error::unsupported(format!(
                "{}: the transform {} of partition field {} is not supported",
                refuse(),
                field.transform,
                field.name
            )));
        }
        self.layout_settings().context(refuse)
    }

    fn write_mode(&self, command: RowCommand) -> Result<WriteMode> {
        self.properties().write_mode(command)
    }

    async fn write_deletes(
        &self,
        deletes: Vec<(Arc<ScanFile>, Positions)>,
        written: &Written,
    ) -> Result<Vec<NewDeletes>> {
        let settings = self.write_settings()?;
        match self.metadata().format_version {
            3.. => super::deletes::write_vectors(&deletes, &settings, written).await,
            _ => super::deletes::write_position_files(&deletes, &settings, written).await,
        }
    }

    async fn commit(&self, change: &Change) -> Result<Committed> {
        super::commit::commit(self, change).await
    }
}
