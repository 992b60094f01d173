//! `erase` for a table that can give up only its whole history, and not single versions.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::dataframe::DataFrame;
use datafusion::sql::sqlparser::ast::{Expr, Ident};

use super::clean::delete;
use super::erase::{STOPPED, report_columns};
use crate::bind::planner::Planner;
use crate::command::vacuum::spare_other_tables;
use crate::dml;
use crate::error::{Context, Error, Result};
use crate::storage::location::{below, canonical};
use crate::table::{History, Past, Predicate, ScanFile, Table, is_abandoned};

fn history_of(table: &dyn Table) -> Result<&dyn History> {
    table.as_history().ok_or_else(|| table.lacks("erase"))
}

impl Planner<'_> {
    pub(super) async fn erase_with_history(
        &mut self,
        name: &[Ident],
        condition: &Expr,
        [expires, is_dry_run]: [bool; 2],
    ) -> Result<Vec<ArrayRef>> {
        // Before anything changes, because this may refuse the table.
        let mut past = self.past_of(name).await?;
        let holding = self.live_files_holding(name, condition).await.map_err(|error| error.about("where"))?;
        if !is_dry_run {
            past = Box::pin(self.erase_now(name, condition, expires)).await.context(|| STOPPED)?;
        }
        let outcome = if expires { "removed" } else { "remains" };
        let mut report =
            Vec::from_iter((!holding.is_empty()).then(|| ["branch", "main", "rewritten"].map(str::to_owned)));
        // A file outside the table's folder is never deleted.
        let (table, mut files) = (self.target(name).await?.table, BTreeMap::new());
        let folder = canonical(&table.details().location)?;
        for file in &holding {
            let file = canonical(file)?;
            let stays = match is_dry_run {
                true => below(&folder, &file).is_none(),
                false => table.storage().io().version(&file).await?.is_some(),
            };
            files.insert(file, if stays { "remains" } else { outcome });
        }
        files.extend(past.files.into_iter().map(|file| (file, outcome)));
        let line = |kind: &str, name: String, outcome: &str| [kind.to_owned(), name, outcome.to_owned()];
        report.extend(files.into_iter().map(|(file, outcome)| line("data file", file, outcome)));
        report.extend(past.versions.iter().map(|version| line("snapshot", version.to_string(), outcome)));
        for orphan in past.orphans {
            let outcome = if expires && is_abandoned(&orphan) { "removed" } else { "spared" };
            report.push(line("orphan", orphan.location, outcome));
        }
        Ok(report_columns(&report))
    }

    async fn past_of(&mut self, name: &[Ident]) -> Result<Past> {
        self.loaded.clear();
        let table = self.target(name).await?.table;
        let mut past = history_of(&*table)?.past().await?;
        spare_other_tables(&mut past.orphans, &*table, self.catalog_of(name)?).await?;
        Ok(past)
    }

    /// Gives the past as it was once the rows had left the newest version.
    async fn erase_now(&mut self, name: &[Ident], condition: &Expr, expires: bool) -> Result<Past> {
        self.loaded.clear();
        let (target, rows) = self.condition_on(name, condition.clone()).await?;
        DataFrame::new(self.state.clone(), dml::delete(&target, rows, self.state).await?).collect().await?;
        let holding = self.live_files_holding(name, condition).await?;
        let table = self.target(name).await?.table;
        self.rewrite_chosen(&table, &Predicate::True, |file| holding.contains(&file.path)).await?;
        let past = self.past_of(name).await?;
        if expires {
            let table = self.target(name).await?.table;
            let old: Vec<_> = past.orphans.iter().filter(|orphan| is_abandoned(orphan)).cloned().collect();
            self.commit.watch.begin_sending()?;
            delete(&*table, &old, false).await?;
            history_of(&*table)?.forget(past.files.clone()).await.map_err(Error::into_lost_race)?;
        }
        Ok(past)
    }

    /// The files of the newest version that hold a matching row, even one that is deleted.
    async fn live_files_holding(&mut self, name: &[Ident], condition: &Expr) -> Result<HashSet<Arc<str>>> {
        self.loaded.clear();
        let table = self.target(name).await?.table;
        let files = table.plan(&self.file_filter(name, Some(condition.clone())).await?).await?.files;
        let whole = files.iter().map(|file| Arc::new(ScanFile { deletes: Vec::new(), ..ScanFile::clone(file) }));
        let mut holding = self.files_holding(name, condition, whole.collect()).await?;
        // The condition sees today's columns, so it cannot tell what a dropped one holds.
        holding.extend(table.files_with_dropped_columns().await?);
        Ok(holding)
    }
}
