//! Stages the changes of several statements to one table, and commits their sum.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

use super::actions::FileAction;
use super::commit::Edit;
use super::snapshot::{LiveFile, Snapshot};
use super::{CommitContext, DeltaTable, conflicts};
use crate::error::{Error, Result};
use crate::storage::Written;
use crate::table::{Change, Committed, IDEMPOTENCY_KEY, Operation, Predicate, Table};
use crate::write::ReadLog;

/// By the tables' folders. `None` once it has ended.
#[derive(Debug)]
pub(crate) struct Transaction(Mutex<Option<BTreeMap<String, Joined>>>);

#[derive(Debug)]
struct Joined {
    /// As the transaction first saw it.
    base: DeltaTable,
    view: Arc<Snapshot>,
    reads: Vec<Arc<ReadLog>>,
    steps: Vec<Change>,
    summary: BTreeMap<String, String>,
    data: Written,
}

fn ended() -> Error {
    Error::invalid("the transaction that this statement was planned in has ended")
}

/// The files of `snapshot` that `other` does not have with the same vector.
pub(super) fn only_in<'a>(snapshot: &'a Snapshot, other: &Snapshot) -> Vec<&'a LiveFile> {
    let shared: HashSet<_> = other.files.iter().map(|file| (&file.scan.path, &file.scan.deletes)).collect();
    snapshot.files.iter().filter(|file| !shared.contains(&(&file.scan.path, &file.scan.deletes))).collect()
}

impl Transaction {
    pub fn new() -> Self {
        Self(Mutex::new(Some(BTreeMap::new())))
    }

    /// The table as the transaction sees it. The commit holds only if no other has changed what `reads` comes to cover.
    pub fn view(&self, table: DeltaTable, reads: &Arc<ReadLog>) -> Result<DeltaTable> {
        let mut tables = self.0.lock();
        let joined = tables.as_mut().ok_or_else(ended)?.entry(table.root().to_owned()).or_insert_with(|| Joined {
            base: table.clone(),
            view: Arc::clone(&table.snapshot),
            reads: Vec::new(),
            steps: Vec::new(),
            summary: BTreeMap::new(),
            data: Written::new(table.storage()),
        });
        joined.reads.push(Arc::clone(reads));
        Ok(table.with_snapshot(Arc::clone(&joined.view)))
    }

    /// The table that it has changed.
    pub fn changed(&self) -> Option<DeltaTable> {
        self.0
            .lock()
            .iter()
            .flatten()
            .find(|(_, joined)| !joined.steps.is_empty())
            .map(|(_, joined)| joined.base.clone())
    }

    /// Fails if it has changed another table than the Delta table at `root`.
    pub fn check_is_alone(&self, name: &str, root: Option<&str>) -> Result<()> {
        match self.changed().filter(|other| Some(other.root()) != root) {
            Some(other) => Err(Error::unsupported(format!(
                "the transaction cannot change table {name}: it has changed {}, and a Delta table commits alone",
                other.name()
            ))),
            None => Ok(()),
        }
    }

    pub(super) async fn stage(&self, table: &DeltaTable, change: &Change) -> Result<Committed> {
        self.check_is_alone(table.name(), Some(table.root()))?;
        if table.staged.is_some() || table.context.summary.contains_key(IDEMPOTENCY_KEY) {
            return Err(Error::unsupported(
                "in a transaction, a write to a Delta table can have no new definition and no idempotency key",
            ));
        }
        let edit = table.edit_for(&table.snapshot, change)?;
        let actions = table.file_actions(&table.snapshot, &edit)?;
        let view = Snapshot::clone(&table.snapshot).with_files(&actions, table.storage(), table.root()).await?;
        let mut tables = self.0.lock();
        let joined = tables.as_mut().and_then(|tables| tables.get_mut(table.root())).ok_or_else(ended)?;
        if !Arc::ptr_eq(&joined.view, &table.snapshot) {
            return Err(Error::conflict(format!(
                "the transaction has changed table {} since this statement was planned",
                table.name()
            )));
        }
        let new_files = change.added_files.iter().chain(change.added_deletes.iter().map(|deletes| &deletes.file));
        joined.data.adopt(new_files.map(|file| file.path.clone()));
        joined.summary.extend(table.context.summary.clone());
        joined.steps.push(change.clone());
        joined.view = Arc::new(view);
        // The version is not known until the commit.
        Ok(Committed {
            replaced_rows: edit.removes.iter().map(|file| file.scan.live_rows()).sum(),
            ..Committed::default()
        })
    }

    /// Removes the files that it wrote.
    pub fn roll_back(&self) {
        self.0.lock().take();
    }

    /// Every table that it has used, as it first saw it.
    pub fn tables(&self) -> Vec<DeltaTable> {
        self.0.lock().iter().flatten().map(|(_, joined)| joined.base.clone()).collect()
    }

    /// Fails if another commit has changed rows that it read, in a table that it has not changed itself.
    pub async fn check_reads(&self) -> Result<()> {
        let read = |joined: &Joined| (joined.base.clone(), Predicate::any(joined.reads.iter().map(|log| log.filter())));
        let tables: Vec<_> = self
            .0
            .lock()
            .iter()
            .flatten()
            .filter(|(_, joined)| joined.steps.is_empty())
            .map(|(_, joined)| read(joined))
            .collect();
        for (base, filter) in tables.into_iter().filter(|(_, filter)| *filter != Predicate::False) {
            let head = base.reload().await.map_err(Error::into_lost_race)?;
            conflicts::check(&base, &base.snapshot, &head.snapshot, &Edit::new("", filter)).await?;
        }
        Ok(())
    }

    /// Gives the table that it changed. The caller holds that table's turn.
    pub async fn commit(&self) -> Result<Option<DeltaTable>> {
        let tables = self.0.lock().take().ok_or_else(ended)?;
        let Some(joined) = tables.into_values().find(|joined| !joined.steps.is_empty()) else { return Ok(None) };
        let context =
            CommitContext { summary: joined.summary.clone(), turn: Some(Arc::default()), ..CommitContext::default() };
        let (table, sent) = (joined.base.clone().with_context(context), joined.data.hand_over());
        let outcome = async {
            joined.check_files_exist().await?;
            table.commit_edit(|head| joined.edit(head)).await
        };
        outcome.await.inspect_err(|error| sent.settle(error))?;
        Ok(Some(table))
    }
}

impl Joined {
    /// After a day they pass for orphans.
    async fn check_files_exist(&self) -> Result<()> {
        let files = self
            .steps
            .iter()
            .flat_map(|step| step.added_files.iter().chain(step.added_deletes.iter().map(|one| &one.file)));
        for path in files.map(|file| &file.path).collect::<HashSet<_>>() {
            if self.base.storage().io().version(path).await?.is_none() {
                return Err(Error::conflict(format!(
                    "{path}, which the transaction wrote, has been removed as an orphan; nothing was committed"
                )));
            }
        }
        Ok(())
    }

    fn edit(&self, head: &Snapshot) -> Result<Edit> {
        let base = &self.base.snapshot;
        // What an overwrite replaced was fixed when it was staged.
        let replaced = self.steps.iter().map(|step| match &step.operation {
            Operation::Overwrite(filter) => filter.clone(),
            Operation::ReplacePartitions => Predicate::True,
            _ => Predicate::False,
        });
        let mut edit =
            Edit::new("TRANSACTION", Predicate::any(self.reads.iter().map(|reads| reads.filter()).chain(replaced)));
        edit.removes = only_in(base, &self.view).into_iter().cloned().collect();
        edit.adds = only_in(&self.view, base).into_iter().map(|file| FileAction::clone(&file.add)).collect();
        let may_have_copied_ids =
            base.tracks_rows() && self.steps.iter().skip(1).any(|step| matches!(step.operation, Operation::Rows(_)));
        if head.version != base.version {
            if may_have_copied_ids {
                let name = self.base.name();
                return Err(Error::conflict(format!(
                    "version {} of table {name} may have taken the ids of rows that the transaction wrote; nothing was committed",
                    head.version
                )));
            }
            for add in edit.adds.iter_mut().filter(|add| add.default_row_commit_version > Some(base.version)) {
                (add.base_row_id, add.default_row_commit_version) = (None, None);
            }
        }
        Ok(edit)
    }
}
