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

#[derive(Debug)]
pub(crate) struct ExternalTable {
    name: String,
    paths: Vec<String>,
    columns: Schema,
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
        let declared: Vec<_> = create.schema.fields().iter().map(declared).collect::<Result<_>>()?;
        let (files, options) = (list(&paths, session).await?, Options::default());
        if declared.is_empty() && files.is_empty() {
            return Err(Error::not_found(format!(
                "there are no files at '{}' to take the columns from",
                paths.join("', '")
            )));
        }
        let columns = if declared.is_empty() { Columns::Found(&options) } else { Columns::Declared(&declared) };
        let columns = ParquetFiles::open(&name, &files, columns, storage, zone).await?.columns;
        Ok(Self { name, paths, columns, storage: storage.clone(), zone: zone.to_owned() })
    }
}

#[async_trait]
impl TableProvider for ExternalTable {
    fn schema(&self) -> SchemaRef {
        Arc::new(self.columns.to_arrow(&self.zone))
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
        let (files, columns) = (list(&self.paths, session).await?, Columns::Declared(&self.columns.fields));
        let files = ParquetFiles::open(&self.name, &files, columns, &self.storage, &self.zone).await?;
        files.scan(session, projection, filters, limit).await
    }
}
