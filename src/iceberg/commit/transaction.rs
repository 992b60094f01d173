//! Stages the changes of several statements, serves reads of them, and commits them at once.
//!
//! A change is built twice: when it is staged, into scratch manifests that later statements read,
//! and at the commit, on the table as it then is.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

use super::companions::{self, COMMITTED_WITH};
use super::{Attempt, CommitContext, build, conflicts, send};
use crate::error::{Error, Result};
use crate::iceberg::spec::update::{self, Requirement, Update};
use crate::iceberg::{CommitOutcome, IcebergTable, StoredTable, Version};
use crate::storage::Written;
use crate::table::{Change, Committed, Operation, Predicate, Retries, RowCommand, Table};
use crate::write::ReadLog;

/// By the tables' names. `None` once it has ended.
#[derive(Debug)]
pub(crate) struct Transaction(Mutex<Option<BTreeMap<String, Joined>>>);

#[derive(Debug)]
struct Joined {
    /// As the transaction first saw it.
    base: IcebergTable,
    /// With its steps applied.
    view: StoredTable,
    steps: Vec<Step>,
    reads: Vec<(Version, Arc<ReadLog>)>,
    /// Whether a step copied row ids that an earlier one handed out, which hold only on `base`.
    has_copied_own_ids: bool,
    /// Whether a query has named it, and not only a write as its target.
    is_queried: bool,
    data: Written,
    scratch: Arc<Written>,
}

#[derive(Debug)]
struct Step {
    version: Version,
    context: CommitContext,
    change: Change,
}

fn ended() -> Error {
    Error::invalid("the transaction that this statement was planned in has ended")
}

fn catalog_name(table: &IcebergTable) -> Option<&str> {
    table.catalog.as_ref().map(|(catalog, _)| catalog.name())
}

fn touched(change: &Change) -> impl Iterator<Item = &Arc<str>> {
    change.removed_files.iter().chain(change.added_deletes.iter().map(|deletes| &deletes.data_file))
}

impl Transaction {
    pub fn new() -> Self {
        Self(Mutex::new(Some(BTreeMap::new())))
    }

    /// The table as the transaction sees it.
    pub fn view(&self, table: IcebergTable) -> Result<IcebergTable> {
        let mut tables = self.0.lock();
        let joined = tables.as_mut().ok_or_else(ended)?.entry(table.name().to_owned()).or_insert_with(|| Joined {
            view: table.stored.clone(),
            steps: Vec::new(),
            reads: Vec::new(),
            has_copied_own_ids: false,
            is_queried: false,
            data: Written::new(table.storage()),
            scratch: Arc::new(Written::new(table.storage())),
            base: table.clone().with_context(CommitContext::default()),
        });
        table.with_stored(joined.view.clone())
    }

    /// The commit holds only if no other has changed what `reads` comes to cover.
    pub fn watch(&self, table: &IcebergTable, reads: &Arc<ReadLog>) {
        if let Some(joined) = self.0.lock().as_mut().and_then(|tables| tables.get_mut(table.name())) {
            joined.reads.push((table.version.clone(), Arc::clone(reads)));
        }
    }

    /// The name of a table that it has changed.
    pub fn changed(&self) -> Option<String> {
        self.0.lock().iter().flatten().find(|(_, joined)| !joined.steps.is_empty()).map(|(name, _)| name.clone())
    }

    /// Fails unless its catalog can commit `table` together with those that have changes.
    pub fn check_can_write(&self, table: &IcebergTable) -> Result<()> {
        let ((catalog, _), tables) = (table.writable()?, self.0.lock());
        let others = tables.iter().flatten().filter(|(name, joined)| *name != table.name() && !joined.steps.is_empty());
        let cause = match others.map(|(_, joined)| &joined.base).next() {
            _ if table.staged.is_some() => "a table's definition cannot change in a transaction".to_owned(),
            Some(other) if catalog_name(other) != Some(catalog.name()) => {
                format!("it has changed {}, of another catalog", other.name())
            }
            Some(other) if !catalog.commits_several_tables() => {
                format!(
                    "it has changed {}, and the catalog {} commits one table at a time",
                    other.name(),
                    catalog.name()
                )
            }
            _ => return Ok(()),
        };
        Err(Error::unsupported(format!("the transaction cannot change table {}: {cause}", table.name())))
    }

    fn with_joined<T>(&self, table: &IcebergTable, change: impl FnOnce(&mut Joined) -> T) -> Result<T> {
        match self.0.lock().as_mut().and_then(|tables| tables.get_mut(table.name())).ok_or_else(ended)? {
            joined if Arc::ptr_eq(&joined.view.metadata, &table.stored.metadata) => Ok(change(joined)),
            _ => Err(Error::conflict(format!(
                "the transaction has changed table {} since this statement was planned",
                table.name()
            ))),
        }
    }

    pub(in crate::iceberg) async fn stage(&self, table: &IcebergTable, change: &Change) -> Result<Committed> {
        self.check_can_write(table)?;
        let (scratch, first_own_id) =
            self.with_joined(table, |joined| (Arc::clone(&joined.scratch), joined.base.metadata().next_row_id))?;
        let (view, _, committed) = apply(table, change, &scratch).await?;
        let paths: HashSet<_> = touched(change).filter(|_| !change.added_files.is_empty()).collect();
        let files = if paths.is_empty() { Vec::new() } else { table.plan(&change.read_filter).await?.files };
        let copies_own_ids = files
            .iter()
            .any(|file| paths.contains(&file.path) && file.first_row_id.is_some() && file.first_row_id >= first_own_id);
        self.with_joined(table, |joined| {
            let new_files = change.added_files.iter().chain(change.added_deletes.iter().map(|deletes| &deletes.file));
            joined.data.adopt(new_files.map(|file| file.path.clone()));
            let context = CommitContext {
                summary: table.context.summary.clone(),
                snapshot_id: committed.snapshot_id,
                ..Default::default()
            };
            joined.steps.push(Step { version: table.version.clone(), context, change: change.clone() });
            joined.has_copied_own_ids |= copies_own_ids;
            joined.view = view.stored;
            committed
        })
    }

    /// Removes the files that it wrote.
    pub fn roll_back(&self) {
        self.0.lock().take();
    }

    /// Every table that it has used, as it first saw it.
    pub fn tables(&self) -> Vec<IcebergTable> {
        self.0.lock().iter().flatten().map(|(_, joined)| joined.base.clone()).collect()
    }

    /// Notes that a statement queries the tables of these names, and gives all that have been queried, as it first saw them.
    pub fn queried(&self, names: &[&str]) -> Vec<IcebergTable> {
        let mut tables = self.0.lock();
        let queried = tables.iter_mut().flatten().filter_map(|(name, joined)| {
            joined.is_queried |= names.contains(&name.as_str());
            joined.is_queried.then(|| joined.base.clone())
        });
        queried.collect()
    }

    /// Ends a transaction that changed none of these tables. Fails if another commit has changed rows that it read.
    pub async fn check_reads(&self) -> Result<()> {
        let tables = self.0.lock().take().ok_or_else(ended)?;
        for joined in tables.values() {
            joined.validate(&joined.base.rival().await?).await?;
        }
        Ok(())
    }

    /// Gives the tables that it changed. The caller holds their turns.
    pub async fn commit(&self) -> Result<Vec<IcebergTable>> {
        let tables: Vec<_> = self.0.lock().take().ok_or_else(ended)?.into_values().collect();
        let changed = || tables.iter().filter(|joined| !joined.steps.is_empty());
        let Some(first) = changed().next().map(|joined| &joined.base) else { return Ok(Vec::new()) };
        let mut retries = Retries::new();
        let data: Vec<_> = changed().map(|joined| joined.data.hand_over()).collect();
        let outcome = async {
            for joined in changed() {
                joined.check_files_exist().await?;
            }
            while try_commit(&tables, first).await? == CommitOutcome::LostRace {
                if retries.has_lost() {
                    retries.pause(first).await?;
                }
            }
            Ok(changed().map(|joined| joined.base.clone()).collect())
        };
        outcome.await.inspect_err(|error| data.iter().for_each(|files| files.settle(error)))
    }
}

/// The table with the change applied, whose manifests are now in `written`.
async fn apply(
    table: &IcebergTable,
    change: &Change,
    written: &Written,
) -> Result<(IcebergTable, Vec<Update>, Committed)> {
    let (Attempt { updates, files, .. }, committed) = build(table, table, change).await?;
    written.put_all(files, Default::default()).await?.wait().await?;
    let metadata = update::apply(Some(table.metadata()), &updates, 0);
    let metadata =
        metadata.ok_or_else(|| Error::invalid(format!("the change does not apply to table {}", table.name())))?;
    Ok((table.with_stored(StoredTable { metadata: Arc::new(metadata), ..table.stored.clone() })?, updates, committed))
}

async fn try_commit(tables: &[Joined], first: &IcebergTable) -> Result<CommitOutcome> {
    let (mut written, mut heads, mut attempts) = (Vec::new(), Vec::new(), Vec::new());
    let is_atomic = first.home()?.0.commits_several_tables();
    let mut newest = Vec::new();
    for joined in tables {
        newest.push(joined.base.rival().await?);
    }
    let changed = || tables.iter().zip(&newest).filter(|(joined, _)| !joined.steps.is_empty()).map(|(_, head)| head);
    let companions = (changed().count() > 1).then(|| companions::describe(changed()));
    for (joined, head) in tables.iter().zip(newest) {
        let own = Written::new(head.storage());
        let attempt = joined.replay(&head, &own, companions.as_deref()).await?;
        written.push(own);
        // What was only read, elsewhere, has just been checked and cannot be held.
        if !joined.steps.is_empty() || (is_atomic && catalog_name(&head) == catalog_name(first)) {
            heads.push(head);
            attempts.push(attempt);
        }
    }
    let sent: Vec<_> = written.iter().map(Written::hand_over).collect();
    let outcome = send(heads.iter().zip(attempts).collect())
        .await
        .inspect_err(|error| sent.iter().for_each(|sent| sent.settle(error)))?;
    if outcome == CommitOutcome::LostRace {
        sent.iter().for_each(|sent| sent.discard());
    }
    Ok(outcome)
}

impl Joined {
    /// After a day they pass for orphans.
    async fn check_files_exist(&self) -> Result<()> {
        for Step { change, .. } in &self.steps {
            for file in change.added_files.iter().chain(change.added_deletes.iter().map(|deletes| &deletes.file)) {
                if self.base.storage().io().version(&file.path).await?.is_none() {
                    return Err(Error::conflict(format!(
                        "{}, which the transaction wrote, has been removed as an orphan; nothing was committed",
                        file.path
                    )));
                }
            }
        }
        Ok(())
    }

    /// Fails unless its reads and changes hold on `head`, and gives the requirements that keep it so.
    async fn validate(&self, head: &IcebergTable) -> Result<Attempt> {
        if self.has_copied_own_ids && head.metadata().last_sequence_number != self.base.metadata().last_sequence_number
        {
            let (name, id) = (head.name(), head.metadata().snapshots.last().map_or(0, |last| last.snapshot_id));
            return Err(Error::conflict(format!(
                "snapshot {id} of table {name} took the ids of rows that the transaction wrote and then changed again; nothing was committed"
            )));
        }
        let mut attempt = Attempt::default();
        attempt.requirements.push(Requirement::CurrentSchemaId(head.metadata().current_schema_id));
        let own: HashSet<_> =
            self.steps.iter().flat_map(|step| &step.change.added_files).map(|file| file.path.as_str()).collect();
        for Step { version, context, change } in &self.steps {
            let mut change = Change {
                removed_files: touched(change).filter(|path| !own.contains(&***path)).cloned().collect(),
                ..change.clone()
            };
            change.added_deletes.clear();
            self.check(head, version, context, change, &mut attempt).await?;
        }
        let versions: HashSet<_> = self.reads.iter().map(|(version, _)| version).collect();
        for version in versions {
            let read_filter =
                Predicate::any(self.reads.iter().filter(|(read, _)| read == version).map(|(_, reads)| reads.filter()));
            if read_filter != Predicate::False {
                let reading = Change::new(Operation::Rows(RowCommand::Update), None, read_filter);
                self.check(head, version, &CommitContext::default(), reading, &mut attempt).await?;
            }
        }
        Ok(attempt)
    }

    async fn replay(&self, head: &IcebergTable, written: &Written, companions: Option<&str>) -> Result<Attempt> {
        let (mut attempt, mut view) = (self.validate(head).await?, head.clone());
        for Step { version, context, change } in &self.steps {
            let mut context = context.clone();
            context.summary.extend(companions.map(|list| (COMMITTED_WITH.to_owned(), list.to_owned())));
            let (next, updates, _) = apply(&view.at(version.clone())?.with_context(context), change, written).await?;
            attempt.updates.extend(updates);
            view = next;
        }
        Ok(attempt)
    }

    async fn check(
        &self,
        head: &IcebergTable,
        version: &Version,
        context: &CommitContext,
        mut change: Change,
        attempt: &mut Attempt,
    ) -> Result<()> {
        let Version::Branch { name, .. } = version else { return Ok(()) };
        // A branch that the transaction itself made started from main.
        let version = Version::Branch { name: name.clone(), may_be_new: !self.base.metadata().refs.contains_key(name) };
        let now = head
            .at(version.clone())
            .map_err(|error| error.with_kind(crate::ErrorKind::Conflict))?
            .with_context(context.clone());
        let before = self.base.at(version)?;
        change.base_snapshot_id = before.snapshot_id();
        attempt.require_ref(head, name);
        conflicts::check(&before, &now, &change).await
    }
}
