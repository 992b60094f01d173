//! CALL, and the other statements that do their work at once and then return rows, such as OPTIMIZE and VACUUM.

mod adopt;
mod branches;
mod changelog;
mod clean;
mod erase;
mod erase_history;
mod mirror;
pub(super) mod rewrite;
mod signatures;
mod statistics;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int32Array, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::sql::sqlparser::ast::{FunctionArg, Ident};

pub(super) use self::signatures::PROCEDURES;
use self::signatures::{MOVED, Procedure, REPAIRED, REWRITTEN, REWRITTEN_MANIFESTS, VACUUMED, schema};
use super::after_commit::follow_with_mirror;
use crate::bind::arguments::Arguments;
use crate::bind::names::can_mean;
use crate::bind::objects::Object;
use crate::bind::planner::Planner;
use crate::catalog::update_mirror;
use crate::error::{Error, ErrorClass, Result};
use crate::syntax::statement::{Call, display_name};
use crate::table::Version;
use crate::table::report::longs;

/// Whether the procedure of this name may change anything.
pub(crate) fn writes(name: &[Ident]) -> bool {
    !name.last().is_some_and(|name| can_mean(name, "ancestors_of") || can_mean(name, "create_changelog_view"))
}

fn long(count: impl TryInto<i64>) -> ArrayRef {
    longs([count.try_into().ok()])
}

pub(super) fn int(count: impl TryInto<i32>) -> ArrayRef {
    Arc::new(Int32Array::from(vec![count.try_into().ok()]))
}

/// The procedure, and the catalog that its name begins with, if any.
fn find(name: &[Ident]) -> Result<(&'static Procedure, Option<&Ident>)> {
    let missing = |cause: String| Error::of(ErrorClass::RoutineNotFound, cause);
    let (catalog, written) = match name {
        [written] => (None, written),
        [system, written] if can_mean(system, "system") => (None, written),
        [catalog, system, written] if can_mean(system, "system") => (Some(catalog), written),
        _ => return Err(missing(format!("procedure {} does not exist; all are in system", display_name(name)))),
    };
    let procedure = PROCEDURES.iter().find(|procedure| can_mean(written, procedure.name)).ok_or_else(|| {
        let error = missing(format!("procedure {written} does not exist")).at(written.span);
        error.suggesting(&written.value, PROCEDURES.iter().map(|procedure| procedure.name))
    })?;
    Ok((procedure, catalog))
}

fn result_schema(call: &Call) -> Result<SchemaRef> {
    Ok(match call {
        Call::Procedure { name, .. } => schema(find(name)?.0.columns),
        Call::Optimize { .. } => schema(REWRITTEN.iter().chain(&REWRITTEN_MANIFESTS[..1])),
        Call::CreateToken { .. } => super::accounts::new_token_schema(),
        Call::Purge { .. } => schema(REWRITTEN),
        Call::Repair { .. } => schema(REPAIRED),
        Call::Analyze { .. } => schema([]),
        Call::Vacuum { .. } => schema(VACUUMED),
        Call::Restore { .. } => schema(MOVED),
    })
}

impl Planner<'_> {
    /// Notes the objects that a call reads and writes, and gives the schema of its result. It changes nothing.
    pub async fn describe_call(&mut self, call: &Call) -> Result<SchemaRef> {
        match call {
            Call::CreateToken { .. } => {}
            Call::Optimize { table, .. }
            | Call::Purge { table, .. }
            | Call::Repair { table, .. }
            | Call::Analyze { table, .. }
            | Call::Vacuum { table, .. }
            | Call::Restore { table, .. } => {
                let table = self.changed_table(table).await?;
                self.accesses.writes.insert(table);
            }
            Call::Procedure { name, arguments } => {
                let (procedure, catalog) = find(name)?;
                let arguments = &Arguments::new(self, procedure.name, procedure.parameters, arguments)?;
                let table = self.catalogs.within(catalog, arguments.required("table", Arguments::name)?)?;
                let source = match procedure.name {
                    "add_files" | "snapshot" => Some(adopt::source_folder(arguments)?),
                    _ => arguments.text("metadata_file")?,
                };
                let folder = arguments.text("location")?.or(arguments.text("staging_location")?);
                if let Some(view) = clean::file_list_query(arguments)? {
                    self.query(self.read(|reader| reader.query(&view))?).await?;
                }
                self.accesses.reads.extend(source.as_deref().map(Object::path));
                self.accesses.writes.extend(folder.as_deref().map(Object::path));
                let table = self.changed_table(&table).await?;
                if writes(name) { &mut self.accesses.writes } else { &mut self.accesses.reads }.insert(table);
            }
        }
        result_schema(call)
    }

    pub async fn call(&mut self, call: Call) -> Result<RecordBatch> {
        let schema = result_schema(&call)?;
        let is_write = !matches!(&call, Call::Procedure { name, .. } if !writes(name));
        let columns = match call {
            Call::Procedure { name, arguments } => self.procedure(&name, &arguments).await,
            Call::Optimize { table, condition, z_order, is_full } => {
                self.optimize(&table, condition.map(|boxed| *boxed), &z_order, is_full).await
            }
            Call::Purge { table, condition } => self.purge(&table, condition.map(|boxed| *boxed)).await,
            Call::CreateToken { user, lifetime_ms } => self.create_token(&user, lifetime_ms).await,
            Call::Repair { table, is_dry_run } => self.repair(&table, is_dry_run).await,
            Call::Analyze { table, columns, is_optional } => {
                let analyzed = self.analyze(&table, &columns, is_optional).await;
                return analyzed.map(|()| RecordBatch::new_empty(schema));
            }
            Call::Vacuum { table, retain_ms, is_dry_run } => self.vacuum(&table, retain_ms, is_dry_run).await,
            Call::Restore { table, clause, point } => self.restore(&table, clause, &point).await,
        };
        // One that failed may have committed a part.
        for loaded in self.loaded.values().filter(|loaded| is_write && loaded.table.version() == Version::main()) {
            follow_with_mirror(&*loaded.table).await;
        }
        RecordBatch::try_new(schema, columns?).map_err(Error::internal)
    }

    async fn procedure(&mut self, name: &[Ident], arguments: &[FunctionArg]) -> Result<Vec<ArrayRef>> {
        let (procedure, catalog) = find(name)?;
        let constants = Planner::new(self.environment, self.state);
        let arguments = &Arguments::new(&constants, procedure.name, procedure.parameters, arguments)?;
        let name = &self.catalogs.within(catalog, arguments.required("table", Arguments::name)?)?;
        if ["expire_snapshots", "remove_orphan_files"].contains(&procedure.name) {
            // A mirror that is behind may need files that the table no longer does.
            update_mirror(&*self.table(name).await?.table).await?;
        }
        match procedure.name {
            "add_files" => self.add_files(name, arguments).await,
            "ancestors_of" => {
                branches::ancestors(self.table(name).await?.table, arguments.integer("snapshot_id")?).await
            }
            "compute_table_stats" => self.compute_table_stats(name, arguments).await,
            "compute_partition_stats" => self.compute_partition_stats(name, arguments).await,
            "create_changelog_view" => self.create_changelog_view(name, arguments).await,
            "migrate" => Box::pin(self.migrate(name, arguments)).await,
            "rewrite_table_path" => self.rewrite_table_path(name, arguments).await,
            "snapshot" => Box::pin(self.snapshot(name, arguments)).await,
            "erase" => self.erase(name, arguments).await,
            "expire_snapshots" => clean::expire_snapshots(&*self.table(name).await?.table, arguments).await,
            "mirror" => self.mirror(name, arguments).await,
            "register_table" => self.register_table(name, arguments).await,
            "relocate" => self.relocate(name).await,
            "remove_orphan_files" => Box::pin(self.remove_orphan_files(name, arguments)).await,
            "rewrite_data_files" => self.rewrite_data_files(name, arguments).await,
            "rewrite_manifests" => rewrite::rewrite_manifests(&*self.target(name).await?.table, arguments).await,
            "rewrite_position_delete_files" => self.rewrite_position_delete_files(name, arguments).await,
            other => branches::move_branch(&*self.table(name).await?.table, other, arguments).await,
        }
    }
}
