//! The table functions that read a table: each format's scan function, `table_changes` and `table_health`.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{Expr, FunctionArg};

use super::arguments::Arguments;
use super::columns::find_field;
use super::lookup::has_ref;
use super::objects::Object;
use super::planner::{Planner, Source};
use crate::catalog::{FORMATS, open_read_only};
use crate::error::{Error, Result};
use crate::files;
use crate::table::{Feature, Format, MetadataColumn, Point, Table, report};
use crate::upkeep::Feed;

pub(crate) const TABLE_CHANGES: &str = "table_changes";
pub(crate) const TABLE_HEALTH: &str = "table_health";

/// The names of the table functions that Nunatak adds to DataFusion's.
pub fn table_functions() -> Vec<String> {
    let others = files::Format::ALL.map(files::Format::function).into_iter().chain([TABLE_CHANGES, TABLE_HEALTH]);
    FORMATS.into_iter().map(|format| format.scan_function()).chain(others.map(str::to_owned)).collect()
}

impl Planner<'_> {
    pub async fn scan_by_path(
        &mut self,
        format: &'static dyn Format,
        arguments: &[FunctionArg],
        travel: Option<(&str, &Expr)>,
        metadata_columns: &[MetadataColumn],
    ) -> Result<Source> {
        let function = format.scan_function();
        let path = Arguments::new(self, &function, &["path"], arguments)?.required("path", Arguments::text)?;
        let table = open_read_only(format, self.catalogs.current.catalog().storage(), &path).await?;
        let name = table.name().to_owned();
        let mut loaded = self.first_loaded(Object::path(&name), vec![function.clone(), name.clone()], table)?;
        if let Some(travel) = travel {
            loaded = self.travel(loaded, travel).await?;
        }
        // As with any table function, the function's name qualifies the columns.
        Ok(Source { path: vec![name, function], ..self.scan_source(loaded, metadata_columns) })
    }

    pub async fn health_source(&mut self, arguments: &[FunctionArg]) -> Result<Source> {
        let name = Arguments::new(self, TABLE_HEALTH, &["table"], arguments)?.required("table", Arguments::name)?;
        let loaded = self.version(&name).await?;
        let provider = report::provider(super::health::report(loaded).await?)?;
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
        let is_sparks = self.language().is_spark() && table.format().has(Feature::VersionNumbers);
        let from = match from {
            Some(start) if is_sparks => self.version_before(&*table, start).await?,
            from => self.range_end(&*table, from, None).await?,
        };
        let to = self.range_end(&*table, to, table.snapshot_id()).await?;
        let own_identifiers = table.definition()?.identifier_ids;
        let id = |name: &Vec<_>| match find_field(table.schema(), name, "identify rows by")? {
            field if table.schema().full_name(field.id).is_some() => Ok(field.id),
            field => {
                Err(Error::invalid(format!("cannot identify rows by {}, which is inside a list or a map", field.name)))
            }
        };
        let identifiers = [identifiers.iter().map(id).collect::<Result<_>>()?, own_identifiers];
        let feed =
            Feed::new(Arc::clone(&table), table.changes(from, to, is_net).await?, is_net, identifiers, self.zone())?;
        Ok(Source {
            path: vec![TABLE_CHANGES.to_owned()],
            provider: Arc::new(if is_sparks { feed.with_versions() } else { feed }),
            // Spark's feed has no row id.
            hidden_columns: Feed::HIDDEN_COLUMNS + usize::from(is_sparks),
        })
    }

    /// In Spark a range has the commit at its start too.
    async fn version_before(&self, table: &dyn Table, start: ScalarValue) -> Result<Option<i64>> {
        let before = match start {
            ScalarValue::Int64(Some(version)) if (0..=table.snapshot_id().unwrap_or(0)).contains(&version) => {
                Point::SnapshotId(version - 1)
            }
            ScalarValue::Int64(_) => {
                return Err(Error::invalid(format!("table {} has no version {start}", table.name())));
            }
            time => Point::Time(self.milliseconds(time)?.saturating_sub(1)),
        };
        table.range_end(&before).await
    }

    /// A snapshot id, a ref or a time. `None` is before the table's first snapshot.
    async fn range_end(
        &self,
        table: &dyn Table,
        value: Option<ScalarValue>,
        default: Option<i64>,
    ) -> Result<Option<i64>> {
        let Some(value) = value else { return Ok(default) };
        let point = match (&value, value.try_as_str().flatten()) {
            (ScalarValue::Int64(Some(id)), _) => Point::SnapshotId(*id),
            (_, Some(name)) if has_ref(table, name) => Point::Ref(name.to_owned()),
            (_, Some(text)) if let Ok(id) = text.parse() => Point::SnapshotId(id),
            // Text that is no time is probably a slip for a ref's name.
            (_, Some(name)) if table.as_branching().is_some() => {
                self.milliseconds(value.clone()).map_or_else(|_| Point::Ref(name.to_owned()), Point::Time)
            }
            _ => Point::Time(self.milliseconds(value)?),
        };
        table.range_end(&point).await
    }
}
