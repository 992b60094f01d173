//! `CREATE EXTERNAL TABLE ... STORED AS PARQUET`: a name for the Parquet files that lie at some paths whenever a query
//! runs.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::{CreateExternalTable, Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;

use super::listing::{self, Listed};
use super::parquet::{Columns, ParquetFiles};
use super::{Format, Options};
use crate::error::{Context, Error, Result, unless_missing};
use crate::scan::Provider;
use crate::storage::Storage;
use crate::table::{Field, Schema, Type};

/// The others among DataFusion's options for reading Parquet only tune its own reader.
const OPTIONS_THAT_CHANGE_VALUES: [&str; 3] = ["binary_as_string", "coerce_int96", "crypto"];

#[derive(Debug, Clone)]
pub(crate) struct ExternalTable {
    name: String,
    paths: Vec<String>,
    columns: Schema,
    metadata_fields: Vec<Field>,
    /// Whether its files lay in folders such as `year=2026` when it was created, or were declared to.
    is_partitioned: bool,
    storage: Storage,
    zone: String,
}

async fn list(paths: &[String], session: &dyn Session) -> Result<Vec<Listed>> {
    let mut files = Vec::new();
    for path in paths {
        let found = unless_missing(listing::list(path, session).await).context(|| format!("cannot read '{path}'"))?;
        let found = found.map(|listing| listing.files).unwrap_or_default();
        // As in DataFusion, a folder's files of other kinds are passed over.
        files
            .extend(found.into_iter().filter(|file| file.format().ok().is_none_or(|format| format == Format::Parquet)));
    }
    Ok(files)
}

/// As in DataFusion and Hive, a file beside the partitions' folders is no part of a partitioned table.
fn is_in_partition(file: &Listed) -> bool {
    file.folders.iter().any(|folder| folder.contains('='))
}

impl ExternalTable {
    pub async fn new(
        create: &CreateExternalTable,
        storage: &Storage,
        zone: &str,
        session: &dyn Session,
    ) -> Result<Self> {
        if let Some(key) =
            create.options.keys().find(|key| OPTIONS_THAT_CHANGE_VALUES.iter().any(|part| key.contains(part)))
        {
            return Err(Error::unsupported(format!("the option {key} is not supported; declare the column's type")));
        }
        let (name, paths) = (create.name.to_string(), create.locations.clone());
        let declared = |field: &Arc<datafusion::arrow::datatypes::Field>| {
            Ok(Field::optional(0, field.name(), Type::from_arrow(field.data_type())?))
        };
        let mut declared: Vec<_> = create.schema.fields().iter().map(declared).collect::<Result<_>>()?;
        // As in DataFusion and Hive, the partition columns come last.
        declared.sort_by_key(|field| create.table_partition_cols.iter().position(|name| *name == field.name));
        let (mut files, options) = (list(&paths, session).await?, Options::default());
        if create.table_partition_cols.is_empty()
            && !session.config_options().execution.listing_table_factory_infer_partitions
        {
            files.iter_mut().for_each(|file| file.folders.clear());
        }
        let is_partitioned =
            !create.table_partition_cols.is_empty() || (!files.is_empty() && files.iter().all(is_in_partition));
        files.retain(|file| !is_partitioned || is_in_partition(file));
        if declared.is_empty() && files.is_empty() {
            return Err(Error::not_found(format!(
                "there are no files at '{}' to take the columns from",
                paths.join("', '")
            )));
        }
        let columns = if declared.is_empty() { Columns::Found(&options) } else { Columns::Declared(&declared) };
        let columns = ParquetFiles::open(&name, &files, columns, storage, zone).await?.columns;
        Ok(Self {
            name,
            paths,
            columns,
            metadata_fields: Vec::new(),
            is_partitioned,
            storage: storage.clone(),
            zone: zone.to_owned(),
        })
    }

    pub(super) fn with_metadata_fields(self, metadata_fields: Vec<Field>) -> Self {
        Self { metadata_fields, ..self }
    }
}

#[async_trait]
impl TableProvider for ExternalTable {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema { fields: [&self.columns.fields[..], &self.metadata_fields].concat() }.to_arrow(&self.zone))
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
        limit: Option<usize>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        let (mut files, columns) = (list(&self.paths, session).await?, Columns::Declared(&self.columns.fields));
        files.retain(|file| !self.is_partitioned || is_in_partition(file));
        let files = ParquetFiles::open(&self.name, &files, columns, &self.storage, &self.zone).await?;
        files.with_metadata_fields(&self.metadata_fields).scan(session, projection, filters, limit).await
    }
}
