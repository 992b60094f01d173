//! Finds the version of a table that a name means. Each table is loaded once in a statement.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{Expr, Ident};

use super::names::can_mean;
use super::objects::{Object, ObjectKind};
use super::planner::Planner;
use crate::catalog::{FORMATS, any_format};
use crate::error::{Error, Result};
use crate::syntax::parser::VERSION_AS_OF;
use crate::syntax::statement::display_name;
use crate::table::{Branching, Field, Format, MetadataColumn, Point, ReadLog, Table, TableFolder, Version};

/// A version of a table as one statement sees it.
#[derive(Debug, Clone)]
pub(crate) struct Loaded {
    pub table: Arc<dyn Table>,
    pub object: Object,
    /// The catalog, the namespace's levels and the name, and then any part that names the version.
    pub path: Vec<String>,
    pub reads: Arc<ReadLog>,
}

impl Loaded {
    /// Those of `columns` whose names the table's own columns leave free.
    pub fn metadata_fields(&self, columns: &[MetadataColumn]) -> Vec<Field> {
        let is_free = |column: &&MetadataColumn| {
            !self.table.schema().fields.iter().any(|field| field.name.eq_ignore_ascii_case(column.name()))
        };
        columns.iter().filter(is_free).map(|column| column.field_of(&*self.table)).collect()
    }
}

/// The format and the folder in Spark's name for a table by its path, ``format.`/path` ``.
pub(crate) fn path_in(name: &[Ident]) -> Option<(&'static dyn Format, &str)> {
    let [written, path] = name else { return None };
    let format = FORMATS.into_iter().find(|format| format.in_folder().is_some() && can_mean(written, format.name()))?;
    path.value.contains('/').then_some((format, &path.value))
}

/// The version that a last part such as `branch_audit` or `snapshot_id_7` names.
fn named_version(table: &dyn Branching, part: &str) -> Result<Option<Version>> {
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

pub(super) fn has_ref(table: &dyn Table, name: &str) -> bool {
    table.as_branching().is_some_and(|branching| branching.refs().iter().any(|known| known.name == name))
}

/// What the value of `VERSION AS OF` names.
fn version_point(table: &dyn Table, value: &ScalarValue) -> Result<Point> {
    if let ScalarValue::Int64(Some(id)) = value {
        return Ok(Point::SnapshotId(*id));
    }
    let text = value.try_as_str().flatten();
    let text = text.ok_or_else(|| {
        Error::invalid(format!("{VERSION_AS_OF} takes a snapshot id, or a branch or a tag in quotes"))
    })?;
    let is_snapshot =
        |id| table.as_branching().is_some_and(|branching| branching.find_version(&Point::SnapshotId(id)).is_ok());
    Ok(match text.parse() {
        // As in Spark, a snapshot's id goes before a ref's name.
        Ok(id) if is_snapshot(id) || !has_ref(table, text) => Point::SnapshotId(id),
        _ => Point::Ref(text.to_owned()),
    })
}

impl Planner<'_> {
    /// The main branch of a table of one of the session's catalogs.
    pub async fn find_table(&mut self, name: &[Ident]) -> Result<Option<Loaded>> {
        if let Some((format, path)) = path_in(name)
            && let Some(in_folder) = format.in_folder()
        {
            let folder = self.folder_at(path)?;
            let root = folder.root.clone();
            let table = in_folder.open(root.clone(), folder).await?;
            return self.first_loaded(Object::path(&root), vec![format.name().to_owned(), root], table).map(Some);
        }
        let Some((place, id, table)) = self.catalogs.find_table(name).await? else { return Ok(None) };
        let object = place.object(ObjectKind::Table, &id.name);
        let path = object.name().to_vec();
        self.first_loaded(object, path, table).map(Some)
    }

    /// It is reached with the storage properties of the current catalog.
    pub fn folder_at(&self, path: &str) -> Result<TableFolder> {
        let storage = self.catalogs.current.catalog().storage();
        Ok(TableFolder::new(storage.absolute(path)?, storage))
    }

    pub async fn table(&mut self, name: &[Ident]) -> Result<Loaded> {
        let is_view = self.is_session_name(name).await?;
        match if is_view { None } else { self.find_table(name).await? } {
            Some(loaded) => Ok(loaded),
            None => Err(self.not_a_table(name).await),
        }
    }

    /// The version that the statement already has under this path, if it has one, and otherwise `table`.
    pub(super) fn first_loaded(&mut self, object: Object, path: Vec<String>, table: Arc<dyn Table>) -> Result<Loaded> {
        let key = (path.clone(), table.version());
        if let Some(known) = self.loaded.get(&key) {
            return Ok(known.clone());
        }
        let reads = Arc::default();
        let mut table = table.with_context(self.commit.clone()).in_zone(self.zone())?;
        // An earlier version never changes, so a transaction need not know of it.
        if let Some(transaction) = self.transaction.as_ref().filter(|_| table.version().is_branch()) {
            table = transaction.join(&*table, &reads)?;
        }
        Ok(self.loaded.entry(key).or_insert(Loaded { table, object, path, reads }).clone())
    }

    fn at(&mut self, main: Loaded, version: Version) -> Result<Loaded> {
        let table = main.table.branching("branches and tags")?.at_version(version)?;
        self.first_loaded(main.object, main.path, table)
    }

    /// For reading: the version that a name chooses, or else the session's branch.
    pub async fn version(&mut self, name: &[Ident]) -> Result<Loaded> {
        let loaded = match self.find_version(name).await? {
            Some((named, true)) => named,
            Some((main, false)) => self.on_session_branch(main)?,
            None => return Err(self.not_a_table(name).await),
        };
        self.accesses.reads.insert(loaded.object.clone());
        Ok(loaded)
    }

    /// A table, and whether the name chose its version.
    pub async fn find_version(&mut self, name: &[Ident]) -> Result<Option<(Loaded, bool)>> {
        if let Some(main) = self.find_table(name).await? {
            return Ok(Some((main, false)));
        }
        let Some((last, table @ [_, ..])) = name.split_last() else { return Ok(None) };
        let Some(main) = self.find_table(table).await? else { return Ok(None) };
        let Some(branching) = main.table.as_branching() else { return Ok(None) };
        let Some(version) = named_version(branching, &last.value).map_err(|error| error.at(last.span))? else {
            return Ok(None);
        };
        let mut loaded = self.at(main, version)?;
        loaded.path.push(last.value.clone());
        Ok(Some((loaded, true)))
    }

    /// `spark.wap.branch`, if it is set and the table heeds it.
    pub fn wap_branch(&self, table: &dyn Table) -> Result<Option<&String>> {
        let Some(name) = &self.environment.wap_branch else { return Ok(None) };
        // Without branches, rows that were meant to be held back would be published.
        let branching = table.branching(&format!("branches, and spark.wap.branch is {name}"))?;
        Ok(branching.is_wap_enabled()?.then_some(name))
    }

    /// `spark.wap.id`, if it is set and the table heeds it.
    pub fn wap_id(&self, table: &dyn Table) -> Result<Option<&String>> {
        let Some(id) = self.environment.summary.get(crate::table::WAP_ID) else { return Ok(None) };
        Ok(table.branching(&format!("staged writes, and spark.wap.id is {id}"))?.is_wap_enabled()?.then_some(id))
    }

    /// The branch that the session reads and writes.
    pub fn session_version(&self, table: &dyn Table) -> Result<Version> {
        let Some((name, branching)) = self.environment.wap_branch.clone().zip(table.as_branching()) else {
            return Ok(Version::main());
        };
        match branching.find_version(&Point::Ref(name.clone())).ok().filter(Version::is_branch) {
            known if branching.is_wap_enabled()? => Ok(known.unwrap_or(Version::Branch { name, may_be_new: true })),
            // Spark would go on with main, and publish rows that were surely meant for the branch.
            Some(branch) if branch != Version::main() => Err(Error::invalid(format!(
                "spark.wap.branch is {name}, and table {} has that branch but lacks 'write.wap.enabled' = 'true'",
                table.name()
            ))),
            _ => Ok(Version::main()),
        }
    }

    pub fn on_session_branch(&mut self, main: Loaded) -> Result<Loaded> {
        match self.session_version(&*main.table)? {
            version if version == Version::main() => Ok(main),
            version => self.at(main, version),
        }
    }

    /// Follows `VERSION AS OF` or `TIMESTAMP AS OF`.
    pub async fn travel(&mut self, main: Loaded, (clause, value): (&str, &Expr)) -> Result<Loaded> {
        let value = self.evaluate(value.clone(), None)?;
        let point = match clause {
            VERSION_AS_OF => version_point(&*main.table, &value)?,
            _ => Point::Time(self.milliseconds(value)?),
        };
        let then = main.table.travel(&point).await?;
        self.first_loaded(main.object, main.path, then)
    }

    /// The table that a statement writes to.
    pub async fn target(&mut self, name: &[Ident]) -> Result<Loaded> {
        let found = if self.is_session_name(name).await? { None } else { self.find_version(name).await? };
        let mut loaded = match found {
            None => return Err(self.not_a_table(name).await),
            Some((named, true)) => named,
            Some((main, false)) => self.on_session_branch(main)?,
        };
        let table = &*loaded.table;
        if let Some(wap) = self.wap_branch(table)?
            && !matches!(table.version(), Version::Branch { name, .. } if name == *wap)
        {
            let name = display_name(name);
            return Err(Error::invalid(format!("cannot write to {name} while spark.wap.branch is {wap}")));
        }
        if self.wap_id(table)?.is_some() && (table.version() != Version::main() || self.transaction.is_some()) {
            return Err(Error::invalid(
                "while spark.wap.id is set, a write can be neither to a branch nor in a transaction",
            ));
        }
        table.check_writable()?;
        if let Some(membership) = &table.context().transaction {
            membership.check_can_write(table)?;
        }
        loaded.table = self.with_checks(loaded.table)?;
        loaded.table.write_settings()?;
        self.written = Some(Arc::clone(&loaded.table));
        self.accesses.writes.insert(loaded.object.clone());
        Ok(loaded)
    }

    pub async fn not_a_table(&self, name: &[Ident]) -> Error {
        let is_other = self.is_session_name(name).await.unwrap_or(false)
            || matches!(self.catalogs.find_view(name).await, Ok(Some(_)));
        match is_other {
            true => Error::unsupported(format!(
                "{} is not an {} table, and this statement needs one",
                display_name(name),
                any_format()
            )),
            false => self.catalogs.no_such_table(name, Vec::new()).await,
        }
    }
}
