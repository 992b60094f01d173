//! The table functions that read a table: `iceberg_scan`, `delta_scan`, `table_changes` and `table_health`.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::datasource::MemTable;
use datafusion::sql::sqlparser::ast::FunctionArg;

use super::arguments::Arguments;
use super::definition::find_field;
use super::lookup::{Loaded, version_number};
use super::planner::{Planner, Source};
use crate::catalog::{AnyTable, table_at};
use crate::error::{Error, Result};
use crate::iceberg::Point;
use crate::table::Table;
use crate::upkeep::Feed;

pub(super) const DELTA_SCAN: &str = "delta_scan";
pub(super) const ICEBERG_SCAN: &str = "iceberg_scan";
pub(super) const TABLE_CHANGES: &str = "table_changes";
pub(super) const TABLE_HEALTH: &str = "table_health";

impl Planner<'_> {
    pub async fn scan_by_path(&mut self, is_delta: bool, arguments: &[FunctionArg]) -> Result<Loaded> {
        let function = if is_delta { DELTA_SCAN } else { ICEBERG_SCAN };
        let path = Arguments::new(self, function, &["path"], arguments)?.required("path", Arguments::text)?;
        if is_delta {
            return self.delta_at(&path, Some("delta_scan only reads")).await;
        }
        let table = table_at(self.catalogs.current.catalog().storage(), &path).await?;
        self.first_loaded(vec![table.name().to_owned(), ICEBERG_SCAN.to_owned()], table.into())
    }

    pub async fn health_source(&mut self, arguments: &[FunctionArg]) -> Result<Source> {
        let name = Arguments::new(self, TABLE_HEALTH, &["table"], arguments)?.required("table", Arguments::name)?;
        let loaded = self.version(&name).await?;
        let report = self.table_health(loaded).await?;
        let provider = Arc::new(MemTable::try_new(report.schema(), vec![vec![report]])?);
        Ok(Source { path: vec![TABLE_HEALTH.to_owned()], provider, hidden_columns: 0 })
    }

    pub async fn table_changes(&mut self, arguments: &[FunctionArg]) -> Result<Source> {
        let parameters = ["table", "from", "to?", "identifier_columns?", "net?"];
        let arguments = Arguments::new(self, TABLE_CHANGES, &parameters, arguments)?;
        let (name, identifiers) =
            (arguments.required("table", Arguments::name)?, arguments.names("identifier_columns")?);
        let (from, to) = (arguments.value("from", None)?, arguments.value("to", None)?);
        let is_net = arguments.flag("net")?.unwrap_or(false);
        let table = self.version(&name).await?.table;
        let (from, to) =
            (self.range_end(&table, from, None).await?, self.range_end(&table, to, table.snapshot_id()).await?);
        let own_identifiers = table.iceberg("").map(|table| table.identifier_ids()).unwrap_or_default();
        let id = |name: &Vec<_>| match find_field(table.schema(), name, "identify rows by")? {
            field if table.schema().full_name(field.id).is_some() => Ok(field.id),
            field => {
                Err(Error::invalid(format!("cannot identify rows by {}, which is inside a list or a map", field.name)))
            }
        };
        let identifiers = [identifiers.iter().map(id).collect::<Result<_>>()?, own_identifiers];
        let feed = Feed::new(table.shared(), table.changes(from, to, is_net).await?, is_net, identifiers, self.zone())?;
        Ok(Source {
            path: vec![TABLE_CHANGES.to_owned()],
            provider: Arc::new(feed),
            hidden_columns: Feed::HIDDEN_COLUMNS,
        })
    }

    /// A snapshot id, a ref or a time. `None` is before the table's first snapshot.
    async fn range_end(
        &self,
        table: &AnyTable,
        value: Option<ScalarValue>,
        default: Option<i64>,
    ) -> Result<Option<i64>> {
        let Some(value) = value else { return Ok(default) };
        let table = match (table, version_number(&value)) {
            (AnyTable::Iceberg(table), _) => table,
            (AnyTable::Delta(_), Some(version)) => return Ok(Some(version)),
            (AnyTable::Delta(table), None) => return table.version_at(self.milliseconds(value)?).await,
        };
        let metadata = table.metadata();
        let point = match (&value, value.try_as_str().flatten()) {
            (ScalarValue::Int64(Some(id)), _) => Point::SnapshotId(*id),
            (_, Some(name)) if metadata.refs.contains_key(name) => Point::Ref(name.to_owned()),
            (_, Some(text)) if let Ok(id) = text.parse() => Point::SnapshotId(id),
            (_, Some(name)) => {
                self.milliseconds(value.clone()).map_or_else(|_| Point::Ref(name.to_owned()), Point::Time)
            }
            _ => Point::Time(self.milliseconds(value)?),
        };
        let first = metadata.snapshot_log.first().and_then(|entry| metadata.snapshot(entry.snapshot_id));
        match point {
            // With no history expired, an earlier time is the empty table.
            Point::Time(time)
                if metadata.snapshot_id_at(time).is_none()
                    && first.is_none_or(|first| first.parent_snapshot_id.is_none()) =>
            {
                Ok(None)
            }
            point => table.find_snapshot_id(&point),
        }
    }
}
