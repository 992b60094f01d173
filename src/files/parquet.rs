//! Parquet files as a table. They go through the scan that reads Iceberg and Delta tables, so that the same rules say
//! which of their statistics can be trusted.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, TryStreamExt, stream};

use super::hive::Partitions;
use super::listing::Listed;
use super::{Options, unify};
use crate::error::{Context, Error, Result};
use crate::scan::{ForeignFile, Origin, Provider, Scan};
use crate::storage::{MAX_CONCURRENT_REQUESTS, Storage};
use crate::table::{ColumnMatching, Field, NameMapping, PartitionField, PartitionSpec, Positions, Primitive, ScanFile};
use crate::table::{Schema, StoredNames, Transform, Type, Value};

/// What a scan calls the format of plain files, which have no deletes.
#[cfg(feature = "distributed")]
pub(crate) const PLAIN: &str = "parquet";

#[derive(Debug)]
struct Source {
    name: String,
    storage: Storage,
    names: NameMapping,
}

#[async_trait]
impl Origin for Source {
    fn name(&self) -> &str {
        &self.name
    }

    #[cfg(feature = "distributed")]
    fn format(&self) -> &str {
        PLAIN
    }

    fn storage(&self) -> &Storage {
        &self.storage
    }

    fn column_matching(&self) -> ColumnMatching<'_> {
        ColumnMatching::Name(&self.names)
    }

    async fn deleted_positions(&self, _: &ScanFile) -> Result<Arc<Positions>> {
        Ok(Arc::default())
    }
}

#[derive(Debug, Clone)]
pub(super) struct ParquetFiles {
    source: Arc<Source>,
    pub columns: Schema,
    zone: Arc<str>,
    schema: SchemaRef,
    files: Vec<Arc<ScanFile>>,
    partitions: Partitions,
}

/// Numbers the fields, and puts each instant in the session's zone.
fn settle(fields: &mut [Field], last_id: &mut i32, zone: &str) {
    for field in fields {
        *last_id += 1;
        field.id = *last_id;
        if let Type::Primitive(Primitive::Arrow(DataType::Timestamp(_, Some(own)))) = &mut field.ty {
            *own = zone.into();
        }
        settle(field.ty.children_mut(), last_id, zone);
    }
}

/// Which columns a table of files has.
pub(super) enum Columns<'a> {
    /// Those of the files and their folders, with the types that the option `columns` gives some.
    Found(&'a Options),
    Declared(&'a [Field]),
}

impl ParquetFiles {
    pub fn with_metadata_fields(mut self, fields: &[Field]) -> Self {
        self.columns.fields.extend_from_slice(fields);
        Self { schema: Arc::new(self.columns.to_arrow(&self.zone)), ..self }
    }

    pub async fn open(
        name: &str,
        listed: &[Listed],
        columns: Columns<'_>,
        storage: &Storage,
        zone: &str,
    ) -> Result<Self> {
        // Unlike a table's, these files can be replaced, so nothing that was read of them is kept for a later statement.
        let storage = storage.with_own_cache().metered();
        let open = async |listed: &Listed| {
            let file = ForeignFile::open(&storage, &listed.location, listed.object.size).await?;
            Ok::<_, Error>((file.fields().await?, file))
        };
        let opening: Vec<_> = listed.iter().map(open).collect();
        let opened: Vec<_> = stream::iter(opening).buffered(MAX_CONCURRENT_REQUESTS).try_collect().await?;
        let mut fields = Vec::new();
        for (index, (own, _)) in opened.iter().enumerate() {
            if index == 0 || *own != opened[index - 1].0 {
                let advice = "the files give one column different types; read them apart, and join them by UNION ALL";
                unify::add_columns(&mut fields, own).context(|| format!("{advice}: {}", listed[index].name))?;
            }
        }
        let is_by_duckdb = opened.iter().all(|(_, file)| file.is_by_duckdb());
        let is_in = |fields: &[Field], name: &str| fields.iter().any(|field| field.name.eq_ignore_ascii_case(name));
        // A file that lacks a column takes it from its folder, whatever other files do.
        let is_key = |name: &str| {
            listed
                .iter()
                .take(1)
                .flat_map(|file| &file.folders)
                .any(|folder| folder.split_once('=').is_some_and(|(key, _)| key.eq_ignore_ascii_case(name)))
        };
        let is_stored = |name: &String| !is_key(name) || opened.iter().all(|(own, _)| is_in(own, name));
        let stored_names: Vec<_> = fields.iter().map(|field| field.name.clone()).filter(is_stored).collect();
        let mut partitions = Partitions::new(listed, &stored_names, is_by_duckdb)?;
        match columns {
            Columns::Found(options) => {
                for column in partitions.schema().fields() {
                    if !is_in(&fields, column.name()) {
                        fields.push(Field::optional(0, column.name(), Type::from_arrow(column.data_type())?));
                    }
                }
                options.check_declared(fields.iter().map(|field| field.name.as_str()))?;
                for field in &mut fields {
                    field.ty = options.declared(&field.name).map_or(&field.ty, |declared| &declared.ty).clone();
                }
            }
            Columns::Declared(declared) => fields = declared.to_vec(),
        }
        settle(&mut fields, &mut 0, zone);
        let columns = Schema { fields };
        let schema = Arc::new(columns.to_arrow(zone));
        partitions.conform_to(&schema)?;

        let term = |(column, field_id): (&datafusion::arrow::datatypes::FieldRef, i32)| {
            let source = columns.fields.iter().find(|field| field.name == *column.name())?;
            let source_type = source.ty.as_primitive()?.clone();
            Some(PartitionField {
                source_id: source.id,
                field_id,
                name: source.name.clone(),
                transform: Transform::Identity,
                source_type,
            })
        };
        let terms = partitions.schema().fields().iter().zip(1000..).map(term).collect::<Option<_>>();
        let terms = terms.ok_or_else(|| Error::unsupported("a folder cannot give a column of a nested type"))?;
        let spec = Arc::new(PartitionSpec { spec_id: 0, fields: terms });
        let names = NameMapping::of(&columns.fields, &StoredNames::default());
        let describe = |(row, (_, file)): (usize, &(_, ForeignFile))| {
            let partition = partitions.columns().iter().map(|column| Value::at(column, row)).collect();
            file.with_stats(file.scan_file(&spec, partition), ColumnMatching::Name(&names)).map(Arc::new)
        };
        let files = opened.iter().enumerate().map(describe).collect::<Result<_>>()?;
        let source = Arc::new(Source { name: name.to_owned(), storage, names });
        Ok(Self { source, columns, zone: zone.into(), schema, files, partitions })
    }
}

#[async_trait]
impl TableProvider for ParquetFiles {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> DataFusionResult<Vec<TableProviderFilterPushDown>> {
        Ok(Provider::pushdown(filters))
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        let (on_folders, on_rows): (Vec<_>, Vec<_>) =
            filters.iter().cloned().partition(|filter| self.partitions.can_evaluate(filter));
        let files = self.partitions.matching(&on_folders, session)?.into_iter().map(|index| &self.files[index]);
        let source = Arc::clone(&self.source);
        let scan = Scan::of_origin(source, self.columns.fields.clone(), Arc::clone(&self.zone), session);
        Ok(scan.of_files(files, self.files.len(), projection, &on_rows, session)?)
    }
}
