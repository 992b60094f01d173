//! `erase`, which takes rows out of the files themselves and says where they still are.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::dataframe::DataFrame;
use datafusion::sql::sqlparser::ast::{Expr, Ident};

use super::clean::delete;
use crate::bind::arguments::Arguments;
use crate::bind::names::quoted;
use crate::bind::planner::Planner;
use crate::command::vacuum::spare_other_tables;
use crate::dml;
use crate::error::{Error, Result};
use crate::table::report::texts;
use crate::table::{Expiry, MAIN_BRANCH, Predicate, Ref, ScanFile, Table, is_abandoned};
use crate::upkeep::has_equality_deletes;

const ERASE: &str = "erase";
pub(super) const STOPPED: &str = "erase stopped part of the way, and can be run again";

/// Each line has a kind, a name and an outcome.
pub(super) fn report_columns<T: AsRef<str>>(lines: &[[T; 3]]) -> Vec<ArrayRef> {
    (0..3).map(|index| texts(lines.iter().map(|line| Some(&line[index])))).collect()
}

/// Where the rows are in one version of a table's metadata.
struct Traces {
    table: Arc<dyn Table>,
    all_refs: Vec<Ref>,
    /// Of each data file that was scanned, whether it holds one of the rows.
    verdicts: HashMap<Arc<str>, bool>,
    snapshot_ids: Vec<i64>,
}

impl Traces {
    fn files(&self) -> impl Iterator<Item = &Arc<str>> {
        self.verdicts.iter().filter(|(_, holds)| **holds).map(|(file, _)| file)
    }

    /// Their kinds and names.
    fn refs(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let holding = self.all_refs.iter().filter(|head| self.snapshot_ids.contains(&head.snapshot_id));
        holding.map(|head| (head.kind, &head.name))
    }

    fn listed(&self) -> BTreeSet<(&'static str, String)> {
        let files = self.files().map(|file| {
            (
                if self.table.as_expiration().is_some_and(|table| table.is_imported(file)) {
                    "imported file"
                } else {
                    "data file"
                },
                file.to_string(),
            )
        });
        let snapshots = self.snapshot_ids.iter().map(|id| ("snapshot", id.to_string()));
        self.refs().map(|(kind, name)| (kind, name.clone())).chain(snapshots).chain(files).collect()
    }
}

impl Planner<'_> {
    pub(super) async fn erase(&mut self, name: &[Ident], arguments: &Arguments<'_, '_>) -> Result<Vec<ArrayRef>> {
        let condition = &arguments.required("where", Arguments::condition)?;
        let (expires, is_dry_run) =
            (arguments.flag("expire")?.unwrap_or(false), arguments.flag("dry_run")?.unwrap_or(false));
        self.environment.check_publishes("erase")?;
        let table = self.table(name).await?.table;
        // Its statistics hold values too.
        if let Some(mirror) = table.properties().get(crate::table::MIRROR_LOCATION) {
            return Err(crate::table::still_mirrored(table.name(), mirror));
        }
        let Some(expiration) = table.as_expiration() else {
            return Box::pin(self.erase_with_history(name, condition, [expires, is_dry_run])).await;
        };
        // Before anything changes, because this may refuse the table.
        let looks_for_orphans = expires || expiration.check_may_delete().is_ok();
        let (mut orphans, strays) = if looks_for_orphans {
            (expiration.orphans(None, false).await?, expiration.strays().await?)
        } else {
            Default::default()
        };
        spare_other_tables(&mut orphans, &*table, self.catalog_of(name)?).await?;
        let before = self.traces(name, condition).await.map_err(|error| error.about("where"))?;
        let (old, young): (Vec<_>, Vec<_>) = orphans.into_iter().partition(|orphan| expires && is_abandoned(orphan));
        let is_due = |kind: &str, name: &str| expires || (kind, name) == ("branch", MAIN_BRANCH);
        let mut remaining = before.listed();
        if is_dry_run {
            remaining.retain(|(kind, name)| !is_due(kind, name));
        } else {
            let work = async {
                for (_, branch) in before.refs().filter(|(kind, name)| *kind == "branch" && is_due(kind, name)) {
                    self.erase_on_branch(name, branch, condition).await?;
                }
                if expires {
                    expire(&self.traces(name, condition).await?).await?;
                    delete(&*table, &old, false).await?;
                    // A partition's folder has its value in its name.
                    table.storage().io().remove_empty_folder(&table.write_settings()?.data_folder).await?;
                }
                self.traces(name, condition).await
            };
            remaining = work.await.map_err(|error| error.context(STOPPED))?.listed();
            // Expiry only warns of a file that it could not delete.
            for (kind, file) in before.listed().into_iter().filter(|(kind, _)| *kind == "data file") {
                if table.storage().io().version(&file).await?.is_some() {
                    remaining.insert((kind, file));
                }
            }
        }
        let mut found = before.listed();
        remaining.extend(found.iter().filter(|(kind, _)| *kind == "imported file").cloned());
        found.extend(remaining.iter().cloned());
        let outcome = |entry: &(&str, String)| match entry.0 {
            _ if remaining.contains(entry) => "remains",
            "branch" => "rewritten",
            _ => "removed",
        };
        let mut report: Vec<_> = found.iter().map(|entry| [entry.0, entry.1.as_str(), outcome(entry)]).collect();
        report.extend(old.iter().map(|orphan| ["orphan", &orphan.location, "removed"]));
        report.extend(young.iter().chain(&strays).map(|orphan| ["orphan", &orphan.location, "spared"]));
        Ok(report_columns(&report))
    }

    /// Those of `files` that hold a row which matches.
    pub(super) async fn files_holding(
        &mut self,
        name: &[Ident],
        condition: &Expr,
        files: Vec<Arc<ScanFile>>,
    ) -> Result<HashSet<Arc<str>>> {
        let (target, condition) = self.condition_on(name, condition.clone()).await?;
        let found =
            DataFrame::new(self.state.clone(), dml::files_holding(&target, condition, files)?).collect().await?;
        let paths = found.iter().flat_map(|batch| batch.column(0).as_string_view_opt()).flatten().flatten();
        Ok(paths.map(Arc::from).collect())
    }

    /// Looks anew, in the table as it is now.
    async fn traces(&mut self, name: &[Ident], condition: &Expr) -> Result<Traces> {
        self.loaded.clear();
        let table = self.table(name).await?.table;
        let expiration = table.expiration(ERASE)?;
        let filter = self.file_filter(name, Some(condition.clone())).await?;
        let files = expiration.files_ever(&filter).await?;
        let mut verdicts: HashMap<_, _> = files.iter().map(|file| (Arc::clone(&file.path), false)).collect();
        verdicts.extend(self.files_holding(name, condition, files).await?.into_iter().map(|path| (path, true)));
        // The condition sees today's columns, so it cannot tell what a dropped one holds.
        verdicts.extend(table.files_with_dropped_columns().await?.into_iter().map(|path| (path, true)));
        let snapshot_ids = expiration.snapshots_holding(&filter, verdicts.clone()).await?;
        Ok(Traces { all_refs: table.branching(ERASE)?.refs(), snapshot_ids, table, verdicts })
    }

    async fn erase_on_branch(&mut self, name: &[Ident], branch: &str, condition: &Expr) -> Result<()> {
        let (on_branch, state) = ([name, &[quoted(&format!("branch_{branch}"))]].concat(), self.state);
        self.loaded.clear();
        let (target, rows) = self.condition_on(&on_branch, condition.clone()).await?;
        DataFrame::new(state.clone(), dml::delete(&target, rows, state).await?).collect().await?;
        let verdicts = &self.traces(name, condition).await?.verdicts;
        let table = self.target(&on_branch).await?.table;
        // An equality delete shows its keys, and goes only with all the files that it applies to.
        let is_due = |file: &ScanFile| verdicts.get(&file.path) == Some(&true) || has_equality_deletes(file);
        self.rewrite_chosen(&table, &Predicate::True, is_due).await?;
        // The entries of the files that have just gone still have their bounds.
        let table = table.refresh().await.map_err(Error::into_lost_race)?;
        table.manifests(ERASE)?.rewrite_manifests(None, &[], true).await.map(drop)
    }
}

/// A branch that a writer has just given such a row again keeps its head.
async fn expire(traces: &Traces) -> Result<()> {
    let newest = async || traces.table.refresh().await.map_err(Error::into_lost_race);
    for (kind, tag) in traces.refs().filter(|(kind, _)| *kind == "tag") {
        newest().await?.branching(ERASE)?.drop_ref(kind, tag, true).await?;
    }
    let table = newest().await?;
    let heads = table.branching(ERASE)?.refs();
    let mut ids = traces.snapshot_ids.clone();
    ids.retain(|id| heads.iter().all(|head| head.snapshot_id != *id));
    table.expiration(ERASE)?.expire(&Expiry { snapshot_ids: Some(ids), ..Expiry::default() }).await.map(drop)
}
