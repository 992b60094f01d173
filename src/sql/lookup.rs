//! Finds the version of a table that a name means. Each table is loaded once in a statement.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{Expr, Ident};

use super::delta::path_in;
use super::parser::VERSION_AS_OF;
use super::planner::Planner;
use super::statement::display_name;
use super::table_functions::DELTA_SCAN;
use crate::catalog::AnyTable;
use crate::delta::{self, DeltaTable};
use crate::error::{Error, Result};
use crate::iceberg::{IcebergTable, Point, Version};
use crate::table::{Field, MetadataColumn, Table};
use crate::write::ReadLog;

/// A version of a table as one statement sees it.
#[derive(Debug, Clone)]
pub(super) struct Loaded {
    pub table: AnyTable,
    /// The catalog, the namespace's levels and the name, and then any part that names the version.
    pub path: Vec<String>,
    pub reads: Arc<ReadLog>,
}

fn version_of(table: &AnyTable) -> Version {
    match table {
        AnyTable::Iceberg(table) => table.version().clone(),
        AnyTable::Delta(table) => {
            table.snapshot_id().filter(|_| table.is_pinned()).map_or_else(Version::main, Version::Snapshot)
        }
    }
}

impl Loaded {
    pub fn version(&self) -> Version {
        version_of(&self.table)
    }

    /// Those of `columns` whose names the table's own columns leave free.
    pub fn metadata_fields(&self, columns: &[MetadataColumn]) -> Vec<Field> {
        let is_free = |column: &&MetadataColumn| {
            !self.table.schema().fields.iter().any(|field| field.name.eq_ignore_ascii_case(column.name()))
        };
        columns.iter().filter(is_free).map(|column| column.field_of(&*self.table)).collect()
    }
}

/// The version that a last part such as `branch_audit` or `snapshot_id_7` names.
fn named_version(table: &IcebergTable, part: &str) -> Result<Option<Version>> {
    let after = |prefix: &str| {
        part.split_at_checked(prefix.len()).filter(|(own, _)| own.eq_ignore_ascii_case(prefix)).map(|(_, rest)| rest)
    };
    let number = |prefix: &str| after(prefix)?.parse().ok();
    let point = after("branch_").or(after("tag_")).map(|name| Point::Ref(name.to_owned()));
    let point = point.or(number("snapshot_id_").map(Point::SnapshotId)).or(number("at_timestamp_").map(Point::Time));
    match (point.map(|point| table.find_version(&point)).transpose()?, after("branch_"), after("tag_")) {
        (Some(Version::Snapshot(_)), Some(name), _) => Err(Error::invalid(format!("{name} is a tag, not a branch"))),
        (Some(Version::Branch { .. }), _, Some(name)) => Err(Error::invalid(format!("{name} is a branch, not a tag"))),
        (version, ..) => Ok(version),
    }
}

pub(super) fn version_number(value: &ScalarValue) -> Option<i64> {
    if let ScalarValue::Int64(number) = value { *number } else { value.try_as_str()??.parse().ok() }
}

impl Planner<'_> {
    /// The main branch of a table of one of the session's catalogs.
    pub async fn find_table(&mut self, name: &[Ident]) -> Result<Option<Loaded>> {
        if let Some(path) = path_in(name) {
            return self.delta_at(path, None).await.map(Some);
        }
        let found = self.catalogs.find_table(name).await?;
        found.map(|(place, id, table)| self.first_loaded([place.path(), vec![id.name]].concat(), table)).transpose()
    }

    /// A Delta table by its folder. `read_only` is why it must not be written, if so.
    pub async fn delta_at(&mut self, path: &str, read_only: Option<&str>) -> Result<Loaded> {
        let site = delta::Site { read_only: read_only.map(str::to_owned), ..self.site_at(path)? };
        let path = vec![if read_only.is_some() { DELTA_SCAN } else { "delta" }.to_owned(), site.root.clone()];
        let table = DeltaTable::open(site.root.clone(), site).await?;
        self.first_loaded(path, table.into())
    }

    pub fn delta_context(&self) -> delta::CommitContext {
        let transaction = self.environment.delta_transaction.clone().filter(|_| self.commit.transaction.is_some());
        delta::CommitContext {
            summary: self.commit.summary.clone(),
            transaction,
            turn: self.commit.turn.clone(),
            is_mirroring: false,
        }
    }

    pub async fn table(&mut self, name: &[Ident]) -> Result<Loaded> {
        let is_view = self.is_session_name(name).await?;
        match if is_view { None } else { self.find_table(name).await? } {
            Some(loaded) => Ok(loaded),
            None => Err(self.not_a_table(name).await),
        }
    }

    /// A table may be reached by several names, such as its own and its path.
    pub fn first_loaded(&mut self, path: Vec<String>, table: AnyTable) -> Result<Loaded> {
        let key = (path.clone(), version_of(&table));
        if let Some(known) = self.loaded.get(&key) {
            return Ok(known.clone());
        }
        let reads = Arc::default();
        let table = match table {
            AnyTable::Iceberg(table) => {
                let mut table = Arc::unwrap_or_clone(table).with_context(self.commit.clone());
                if let Some(transaction) = &self.commit.transaction {
                    table = transaction.view(table)?;
                    transaction.watch(&table, &reads);
                }
                table.into()
            }
            AnyTable::Delta(table) => {
                let (context, table) = (self.delta_context(), Arc::unwrap_or_clone(table).in_zone(self.zone())?);
                match context.transaction.clone().filter(|_| !table.is_pinned()) {
                    Some(transaction) => transaction.view(table, &reads)?.with_context(context).into(),
                    None => table.with_context(context).into(),
                }
            }
        };
        Ok(self.loaded.entry(key).or_insert(Loaded { table, path, reads }).clone())
    }

    pub fn at(&mut self, main: Loaded, version: Version) -> Result<Loaded> {
        self.first_loaded(main.path, main.table.iceberg("a branch or a tag")?.at(version)?.into())
    }

    /// The version that a name chooses, or else the session's branch.
    pub async fn version(&mut self, name: &[Ident]) -> Result<Loaded> {
        match self.find_version(name).await? {
            Some((named, true)) => Ok(named),
            Some((main, false)) => self.on_session_branch(main),
            None => Err(self.not_a_table(name).await),
        }
    }

    /// A table, and whether the name chose its version.
    pub async fn find_version(&mut self, name: &[Ident]) -> Result<Option<(Loaded, bool)>> {
        if let Some(main) = self.find_table(name).await? {
            return Ok(Some((main, false)));
        }
        let Some((last, table @ [_, ..])) = name.split_last() else { return Ok(None) };
        let Some(main) = self.find_table(table).await? else { return Ok(None) };
        let AnyTable::Iceberg(table) = &main.table else { return Ok(None) };
        let version = named_version(table, &last.value).map_err(|error| error.at(last.span))?;
        let Some(mut loaded) = version.map(|version| self.at(main, version)).transpose()? else { return Ok(None) };
        loaded.path.push(last.value.clone());
        Ok(Some((loaded, true)))
    }

    /// `spark.wap.branch`, if it is set and the table heeds it.
    pub fn wap_branch(&self, table: &IcebergTable) -> Result<Option<&String>> {
        match &self.environment.wap_branch {
            Some(name) if table.properties().wap_enabled()? => Ok(Some(name)),
            _ => Ok(None),
        }
    }

    /// The branch that the session reads and writes.
    pub fn session_version(&self, table: &IcebergTable) -> Result<Version> {
        let Some(name) = self.environment.wap_branch.clone() else { return Ok(Version::main()) };
        let known =
            table.find_version(&Point::Ref(name.clone())).ok().filter(|known| matches!(known, Version::Branch { .. }));
        match known {
            _ if table.properties().wap_enabled()? => Ok(known.unwrap_or(Version::Branch { name, may_be_new: true })),
            // Spark would go on with main, and publish rows that were surely meant for the branch.
            Some(branch) if branch != Version::main() => Err(Error::invalid(format!(
                "spark.wap.branch is {name}, and table {} has that branch but lacks 'write.wap.enabled' = 'true'",
                table.name()
            ))),
            _ => Ok(Version::main()),
        }
    }

    pub fn on_session_branch(&mut self, main: Loaded) -> Result<Loaded> {
        let AnyTable::Iceberg(table) = &main.table else { return Ok(main) };
        match self.session_version(table)? {
            version if version == Version::main() => Ok(main),
            version => self.at(main, version),
        }
    }

    /// Follows `VERSION AS OF` or `TIMESTAMP AS OF`.
    pub async fn travel(&mut self, main: Loaded, (clause, value): (&str, &Expr)) -> Result<Loaded> {
        let value = self.evaluate(value.clone(), None)?;
        let table = match &main.table {
            AnyTable::Iceberg(table) => table,
            AnyTable::Delta(table) => {
                let version =
                    match clause {
                        VERSION_AS_OF => version_number(&value)
                            .ok_or_else(|| Error::invalid("a Delta table's version is a number"))?,
                        _ => table.version_at(self.milliseconds(value)?).await?.ok_or_else(|| {
                            Error::not_found(format!("table {} was made after that time", table.name()))
                        })?,
                    };
                let then = table.at_version(version).await?;
                return self.first_loaded(main.path, then.into());
            }
        };
        let point = match value {
            time if clause != VERSION_AS_OF => Point::Time(self.milliseconds(time)?),
            ScalarValue::Int64(Some(id)) => Point::SnapshotId(id),
            // As in Spark, a snapshot's id goes before a ref's name.
            other => match other.try_as_str().flatten().map(|text| (text, text.parse())) {
                Some((text, Ok(id)))
                    if table.metadata().snapshot(id).is_some() || !table.metadata().refs.contains_key(text) =>
                {
                    Point::SnapshotId(id)
                }
                Some((text, _)) => Point::Ref(text.to_owned()),
                None => {
                    return Err(Error::invalid(format!(
                        "{clause} takes a snapshot id, or a branch or a tag in quotes"
                    )));
                }
            },
        };
        let version = table.find_version(&point)?;
        self.at(main, version)
    }

    /// The table that a statement writes to.
    pub async fn target(&mut self, name: &[Ident]) -> Result<Loaded> {
        let found = if self.is_session_name(name).await? { None } else { self.find_version(name).await? };
        let mut loaded = match found {
            None => return Err(self.not_a_table(name).await),
            Some((named, true)) => named,
            Some((main, false)) => self.on_session_branch(main)?,
        };
        match &loaded.table {
            AnyTable::Iceberg(table) => {
                if let Some(wap) = self.wap_branch(table)?
                    && !matches!(table.version(), Version::Branch { name, .. } if name == wap)
                {
                    let name = display_name(name);
                    return Err(Error::invalid(format!("cannot write to {name} while spark.wap.branch is {wap}")));
                }
                self.environment
                    .delta_transaction
                    .iter()
                    .try_for_each(|delta| delta.check_is_alone(table.name(), None))?;
                self.commit.transaction.iter().try_for_each(|transaction| transaction.check_can_write(table))?;
            }
            AnyTable::Delta(table) => {
                self.check_may_write_delta(table.name())?;
                self.environment
                    .delta_transaction
                    .iter()
                    .try_for_each(|delta| delta.check_is_alone(table.name(), Some(table.root())))?;
                table.check_writable()?;
                loaded.table = self.with_checks(table)?.into();
            }
        }
        loaded.table.write_settings()?;
        self.written = Some(loaded.table.clone());
        Ok(loaded)
    }

    /// After a statement that commits as it runs.
    pub async fn update_mirrors(&self) {
        for loaded in self.loaded.values().filter(|loaded| loaded.version() == Version::main()) {
            super::procedures::follow_with_mirror(&loaded.table).await;
        }
    }

    pub fn check_may_write_delta(&self, name: &str) -> Result<()> {
        let cause =
            match (&self.environment.wap_branch, self.commit.transaction.as_ref().and_then(|open| open.changed())) {
                // Rows that were meant to be held back would be published.
                (Some(branch), _) => format!("spark.wap.branch is {branch}, and a Delta table has no branches"),
                (_, Some(other)) => format!("the transaction has changed {other}, and a Delta table commits alone"),
                _ => return Ok(()),
            };
        Err(Error::unsupported(format!("cannot write to table {name}: {cause}")))
    }

    pub async fn not_a_table(&self, name: &[Ident]) -> Error {
        let is_other = self.is_session_name(name).await.unwrap_or(false)
            || matches!(self.catalogs.find_view(name).await, Ok(Some(_)));
        match is_other {
            true => Error::unsupported(format!(
                "{} is not an Iceberg or Delta table, and this statement needs one",
                display_name(name)
            )),
            false => self.catalogs.no_such_table(name, Vec::new()).await,
        }
    }
}
