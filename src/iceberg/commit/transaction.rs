//! Iceberg's part in a transaction.
//!
//! A change is built twice: when it is staged, into scratch manifests that later statements read,
//! and at the commit, on the table as it then is.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;

use super::{Attempt, build, conflicts, send};
use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::spec::update::{self, Requirement, Update};
use crate::iceberg::{IcebergTable, StoredTable};
use crate::storage::{Turn, Written};
use crate::table::{COMMITTED_WITH, Change, CommitContext, CommitMark, CommitOutcome, CommitScope, Committed};
use crate::table::{Operation, Participant, Predicate, Preview, RowCommand, Step, Table, Transactional, Version};

#[async_trait]
impl Transactional for IcebergTable {
    /// With the name, because a copy of a table has the same uuid.
    fn identity(&self) -> String {
        format!("{} {}", self.name(), self.metadata().table_uuid.as_deref().unwrap_or_default())
    }

    fn context(&self) -> &CommitContext {
        &self.context
    }

    fn with_context(&self, context: CommitContext) -> Arc<dyn Table> {
        Arc::new(self.clone().in_context(context))
    }

    fn in_zone(self: Arc<Self>, _zone: &str) -> Result<Arc<dyn Table>> {
        Ok(self)
    }

    fn with_state_of(&self, other: &dyn Table) -> Result<Arc<dyn Table>> {
        Ok(Arc::new(self.with_stored(other.downcast::<Self>()?.stored.clone())?))
    }

    async fn take_turn(&self) -> Turn {
        match &self.context.turn {
            Some(_) => Turn::default(),
            None => self.storage().io().take_turn(&self.properties().metadata_folder()).await,
        }
    }

    async fn earlier_run(&self) -> Result<Option<i64>> {
        self.snapshot_with_key()
    }

    fn commit_scope(&self) -> Result<CommitScope> {
        let (catalog, _) = self.writable()?;
        if self.staged.is_some() {
            let cause = "a table's definition cannot change in a transaction";
            return Err(Error::unsupported(format!("the transaction cannot change table {}: {cause}", self.name())));
        }
        Ok(match catalog.commits_several_tables() {
            true => CommitScope::Catalog(catalog.name().to_owned()),
            false => CommitScope::Alone(format!("the catalog {} commits one table at a time", catalog.name())),
        })
    }

    async fn preview(&self, change: &Change, first_seen: &dyn Table, scratch: &Written) -> Result<Preview> {
        let (table, _, committed) = apply(self, change, scratch).await?;
        // A change that both removes and adds rows copies their ids. Those from here up are the transaction's own.
        let first_own_id = first_seen.downcast::<Self>()?.metadata().next_row_id;
        let sources: HashSet<_> = change.touched_files().filter(|_| !change.added_files.is_empty()).collect();
        let files = if sources.is_empty() { Vec::new() } else { self.plan(&change.read_filter).await?.files };
        let copies_own_row_ids = files.iter().any(|file| {
            sources.contains(&file.path) && file.first_row_id.is_some() && file.first_row_id >= first_own_id
        });
        Ok(Preview { table: Arc::new(table), committed, copies_own_row_ids })
    }

    async fn check_reads(&self, head: &dyn Table, version: &Version, filter: &Predicate) -> Result<()> {
        // Reading is checked like an UPDATE that changed nothing.
        let reading = Change::new(Operation::Rows(RowCommand::Update), None, filter.clone());
        check_on_branch(self, head.downcast()?, version, CommitContext::default(), reading).await
    }

    async fn commit_transaction(&self, participants: &[Participant<'_>]) -> Result<CommitOutcome> {
        let changed: Vec<_> = participants.iter().filter(|participant| !participant.steps.is_empty()).collect();
        let next_mark = |participant: &&Participant| {
            let mark = participant.head.commit_mark()?;
            Some(CommitMark { sequence_number: mark.sequence_number.saturating_add(1), ..mark }.to_string())
        };
        let companions =
            (changed.len() > 1).then(|| changed.iter().filter_map(next_mark).collect::<Vec<_>>().join(","));

        let mut manifests = Vec::new();
        let mut attempts = Vec::new();
        for participant in participants {
            let written = Written::new(participant.head.storage());
            attempts.push((participant.head.downcast()?, replay(participant, &written, companions.as_deref()).await?));
            manifests.push(written);
        }
        let sent: Vec<_> = manifests.iter().map(Written::hand_over).collect();
        let outcome = send(attempts).await.inspect_err(|error| sent.iter().for_each(|sent| sent.settle(error)))?;
        if outcome == CommitOutcome::LostRace {
            sent.iter().for_each(|sent| sent.discard());
        }
        Ok(outcome)
    }

    fn commit_mark(&self) -> Option<CommitMark> {
        let metadata = self.metadata();
        Some(CommitMark { table_uuid: metadata.table_uuid.clone()?, sequence_number: metadata.last_sequence_number })
    }

    fn companions(&self) -> Vec<CommitMark> {
        let lists = self.metadata().snapshots.iter().filter_map(|snapshot| snapshot.summary.get(COMMITTED_WITH));
        lists.flat_map(|list| list.split(',')).filter_map(CommitMark::parse).collect()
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
        metadata.ok_or_else(|| Error::internal(format!("the change does not apply to table {}", table.name())))?;
    Ok((table.with_stored(StoredTable { metadata: Arc::new(metadata), ..table.stored.clone() })?, updates, committed))
}

fn context_of(step: &Step) -> CommitContext {
    CommitContext { summary: step.summary.clone(), snapshot_id: step.snapshot_id, ..CommitContext::default() }
}

/// Builds the participant's steps on its head, with the requirements that keep that head in place.
async fn replay(participant: &Participant<'_>, written: &Written, companions: Option<&str>) -> Result<Attempt> {
    let head: &IcebergTable = participant.head.downcast()?;
    check_steps(participant.base.downcast()?, head, participant.steps).await?;

    let mut attempt = Attempt::default();
    attempt.requirements.push(Requirement::CurrentSchemaId(head.metadata().current_schema_id));
    let read = participant.reads.iter().map(|(version, _)| version);
    for version in participant.steps.iter().map(|step| &step.version).chain(read) {
        if let Version::Branch { name, .. } = version {
            attempt.require_ref(head, name);
        }
    }
    let mut view = head.clone();
    for step in participant.steps {
        let mut context = context_of(step);
        context.summary.extend(companions.map(|list| (COMMITTED_WITH.to_owned(), list.to_owned())));
        let (next, updates, _) =
            apply(&view.at(step.version.clone())?.in_context(context), &step.change, written).await?;
        attempt.updates.extend(updates);
        view = next;
    }
    Ok(attempt)
}

/// Fails unless changes that were made from `base` still hold on `head`.
async fn check_steps(base: &IcebergTable, head: &IcebergTable, steps: &[Step]) -> Result<()> {
    let has_moved = head.metadata().last_sequence_number != base.metadata().last_sequence_number;
    if has_moved && steps.iter().any(|step| step.copies_own_row_ids) {
        let id = head.metadata().snapshots.last().map_or(0, |last| last.snapshot_id);
        return Err(Error::conflict(format!(
            "snapshot {id} of table {} took the ids of rows that the transaction wrote and then changed again; nothing was committed",
            head.name()
        )));
    }
    // No other writer can have touched the files that the transaction itself added.
    let own: HashSet<_> =
        steps.iter().flat_map(|step| &step.change.added_files).map(|file| file.path.as_str()).collect();
    for step in steps {
        let removed_files = step.change.touched_files().filter(|path| !own.contains(&***path)).cloned().collect();
        let change = Change { removed_files, added_deletes: Vec::new(), ..step.change.clone() };
        check_on_branch(base, head, &step.version, context_of(step), change).await?;
    }
    Ok(())
}

async fn check_on_branch(
    base: &IcebergTable,
    head: &IcebergTable,
    version: &Version,
    context: CommitContext,
    mut change: Change,
) -> Result<()> {
    let Version::Branch { name, .. } = version else { return Ok(()) };
    // A branch that the transaction itself made started from main.
    let version = Version::Branch { name: name.clone(), may_be_new: !base.metadata().refs.contains_key(name) };
    let now = head.at(version.clone()).map_err(|error| error.with_kind(ErrorKind::Conflict))?.in_context(context);
    let before = base.at(version)?;
    change.base_snapshot_id = before.snapshot_id();
    conflicts::check(&before, &now, &change).await
}
