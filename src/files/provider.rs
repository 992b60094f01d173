//! Listed text files as one table.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{ScalarValue, Statistics};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_datasource::TableSchema;

use super::hive::Partitions;
use super::listing::Listing;
use super::text::Text;
use crate::error::Result;

#[derive(Debug)]
pub(super) struct Files {
    listing: Arc<Listing>,
    text: Text,
    partitions: Partitions,
    schema: TableSchema,
}

impl Files {
    pub fn new(listing: Arc<Listing>, text: Text) -> Result<Self> {
        let stored: Vec<_> = text.schema().fields().iter().map(|field| field.name().clone()).collect();
        let partitions = Partitions::new(&listing.files, &stored, false)?;
        let columns = partitions.schema().fields().clone();
        let schema = TableSchema::builder(text.schema()).with_table_partition_cols(columns).build();
        Ok(Self { listing, text, partitions, schema })
    }
}

#[async_trait]
impl TableProvider for Files {
    fn schema(&self) -> SchemaRef {
        Arc::clone(self.schema.table_schema())
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> DataFusionResult<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match self.partitions.can_evaluate(filter) {
            true => TableProviderFilterPushDown::Exact,
            false => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        let (mut files, mut rows) = (Vec::new(), 0);
        for index in self.partitions.matching(filters, session)? {
            let listed = &self.listing.files[index];
            let values = self.partitions.columns().iter().map(|column| ScalarValue::try_from_array(column, index));
            let file = PartitionedFile::new_from_meta(listed.object.clone());
            files.push(file.with_partition_values(values.collect::<Result<_, _>>()?).with_extension(listed.clone()));
            rows += self.text.estimated_rows[index];
        }
        let threads = session.config().target_partitions().max(1);
        let mut groups = FileGroup::new(files).split_files(threads);
        if groups.is_empty() {
            groups.push(FileGroup::default());
        }
        let source = self.text.source(self.schema.clone(), threads.div_ceil(groups.len()));
        let scan = FileScanConfigBuilder::new(self.listing.url.clone(), source)
            .with_file_groups(groups)
            .with_statistics(Statistics::new_unknown(&self.schema()).with_num_rows(Precision::Inexact(rows)))
            .with_projection_indices(projection.cloned())?
            .with_limit(limit);
        Ok(DataSourceExec::from_data_source(scan.build()))
    }
}
