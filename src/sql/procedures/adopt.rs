//! The procedures that take in files and tables where they lie.

use datafusion::arrow::array::RecordBatch;
use datafusion::sql::sqlparser::ast::Ident;

use super::{long, longs};
use crate::catalog::table_at;
use crate::error::{Error, Result};
use crate::iceberg::CommitOutcome;
use crate::sql::arguments::Arguments;
use crate::sql::planner::Planner;
use crate::sql::show::{rows, texts};
use crate::storage::Written;
use crate::table::Table;

impl Planner<'_> {
    pub(super) async fn add_files(&mut self, name: &[Ident], arguments: &Arguments<'_, '_>) -> Result<RecordBatch> {
        let folder = match arguments.name("source_table").ok().flatten().as_deref() {
            Some([format, folder]) if format.value.eq_ignore_ascii_case("parquet") => folder.value.clone(),
            _ => {
                let error =
                    Error::unsupported("source_table must be a folder of Parquet files, written '`parquet`.`path`'");
                return Err(error.about("source_table"));
            }
        };
        let (wanted, refuses_duplicates) =
            (arguments.map("partition_filter")?, arguments.flag("check_duplicate_files")?.unwrap_or(true));
        let [files, partitions] = self
            .target(name)
            .await?
            .table
            .iceberg("add_files")?
            .add_files(&folder, &wanted, refuses_duplicates)
            .await?;
        rows(vec![("added_files_count", long(files)), ("changed_partition_count", long(partitions))])
    }

    pub(super) async fn register_table(&self, name: &[Ident], arguments: &Arguments<'_, '_>) -> Result<RecordBatch> {
        let (home, new) = self.catalogs.new_home(name).await?;
        if let Some((kind, taken)) = home.occupant(new).await? {
            return Err(home.already_has(kind, &taken));
        }
        let table = table_at(home.catalog().storage(), &arguments.required("metadata_file", Arguments::text)?).await?;
        self.commit.begin_sending();
        home.catalog().register(&home.id(&new.value), table.stored()).await?;
        let total = |key: &str| longs([table.snapshot().and_then(|snapshot| snapshot.summary.get(key)?.parse().ok())]);
        rows(vec![
            ("current_snapshot_id", longs([table.snapshot_id()])),
            ("total_records_count", total("total-records")),
            ("total_data_files_count", total("total-data-files")),
        ])
    }

    pub(super) async fn relocate(&self, name: &[Ident]) -> Result<RecordBatch> {
        let Some((place, id, table)) = self.catalogs.find_table(name).await? else {
            return Err(self.not_a_table(name).await);
        };
        let table = table.iceberg("relocate")?;
        let written = Written::new(table.storage());
        let new = table.relocated(&written).await?;
        self.commit.begin_sending();
        let sent = written.hand_over();
        if place.catalog().relocate(&id, table.stored(), &new).await.inspect_err(|error| sent.settle(error))?
            == CommitOutcome::LostRace
        {
            sent.discard();
            return Err(Error::conflict(format!(
                "another writer changed table {} first; nothing was committed",
                table.name()
            )));
        }
        rows(vec![
            ("previous_location", texts([Some(&table.metadata().location)])),
            ("location", texts([Some(&new.location)])),
        ])
    }
}
