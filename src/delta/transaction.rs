//! Delta's part in a transaction, whose changes to a table become one version.

use std::sync::Arc;

use async_trait::async_trait;

use super::actions::FileAction;
use super::columns::Columns;
use super::commit::Edit;
use super::snapshot::{Snapshot, only_in};
use super::{DeltaTable, conflicts, log};
use crate::error::{Error, Result};
use crate::storage::location::join;
use crate::storage::{Turn, Written};
use crate::table::{Change, CommitContext, CommitOutcome, CommitScope, Committed, IDEMPOTENCY_KEY, Operation};
use crate::table::{Participant, Predicate, Preview, Table, Transactional, Version};

#[async_trait]
impl Transactional for DeltaTable {
    /// By the folder, because a table may be named both in a catalog and by its path.
    fn identity(&self) -> String {
        format!("{} {}", self.root(), self.snapshot.metadata.id)
    }

    fn context(&self) -> &CommitContext {
        &self.context
    }

    fn with_context(&self, context: CommitContext) -> Arc<dyn Table> {
        Arc::new(self.clone().in_context(context))
    }

    fn in_zone(self: Arc<Self>, zone: &str) -> Result<Arc<dyn Table>> {
        let zone = zone.into();
        let table = Arc::unwrap_or_clone(self);
        Ok(Arc::new(Self { snapshot: table.snapshot.in_zone(&zone)?, zone, ..table }))
    }

    fn with_state_of(&self, other: &dyn Table) -> Result<Arc<dyn Table>> {
        Ok(Arc::new(self.with_snapshot(Arc::clone(&other.downcast::<Self>()?.snapshot))))
    }

    async fn take_turn(&self) -> Turn {
        match self.context.turn {
            Some(_) => Turn::default(),
            None => self.storage().io().take_turn(&join(self.root(), log::FOLDER)).await,
        }
    }

    async fn earlier_run(&self) -> Result<Option<i64>> {
        self.version_with_key().await
    }

    fn commit_scope(&self) -> Result<CommitScope> {
        self.check_writable().map(|()| CommitScope::Alone("a Delta table commits alone".to_owned()))
    }

    async fn preview(&self, change: &Change, first_seen: &dyn Table, _scratch: &Written) -> Result<Preview> {
        if self.staged.is_some() || self.context.summary.contains_key(IDEMPOTENCY_KEY) {
            return Err(Error::unsupported(
                "in a transaction, a write to a Delta table can have no new definition and no idempotency key",
            ));
        }
        let edit = self.edit_for(&self.snapshot, change)?;
        let actions = self.file_actions(&self.snapshot, &edit)?;
        let mut view = Snapshot::clone(&self.snapshot).with_files(&actions, self.storage(), self.root()).await?;
        if !edit.identity_marks.is_empty() {
            view.metadata = Arc::new(self.metadata_with_marks(&edit)?);
            view.columns = Arc::new(Columns::of(&view.metadata, &view.protocol)?);
        }
        let follows_a_step = !Arc::ptr_eq(&self.snapshot, &first_seen.downcast::<Self>()?.snapshot);
        Ok(Preview {
            table: Arc::new(self.with_snapshot(Arc::new(view))),
            // The version is not known until the commit.
            committed: Committed { replaced_rows: edit.replaced_rows(), ..Committed::default() },
            copies_own_row_ids: follows_a_step
                && self.snapshot.tracks_rows()
                && matches!(change.operation, Operation::Rows(_)),
        })
    }

    async fn check_reads(&self, head: &dyn Table, _version: &Version, filter: &Predicate) -> Result<()> {
        // The simulation must show that it would notice if this check were missing.
        #[cfg(test)]
        if self.properties().get("test.skip-read-validation").is_some() {
            return Ok(());
        }
        conflicts::check(self, &self.snapshot, &head.downcast::<Self>()?.snapshot, &Edit::new("", filter.clone())).await
    }

    async fn commit_transaction(&self, participants: &[Participant<'_>]) -> Result<CommitOutcome> {
        let [participant] = participants else { return Err(Error::internal("a Delta table must commit alone")) };
        let summary = participant.steps.iter().flat_map(|step| step.summary.clone()).collect();
        let table = self.clone().in_context(CommitContext { summary, ..CommitContext::default() });
        let head = &participant.head.downcast::<Self>()?.snapshot;

        let mut edit = table.sum_of_steps(participant, head)?;
        conflicts::check(&table, &table.snapshot, head, &edit).await?;
        if table.is_needless(head, &edit).await? {
            return Ok(CommitOutcome::Committed);
        }
        // The reads have been checked, but other writers must still see that this is no blind append.
        let reads = participant.reads.iter().map(|(_, filter)| filter.clone());
        edit.read_filter = Predicate::any(reads.chain([edit.read_filter]));
        let Some(checksum) = table.publish(head, &edit).await? else { return Ok(CommitOutcome::LostRace) };
        table.finish(head.version + 1, &edit, &checksum).await.map(|()| CommitOutcome::Committed)
    }
}

impl DeltaTable {
    /// The one edit that has the effect of all the steps, for this table as the transaction first saw it.
    fn sum_of_steps(&self, participant: &Participant, head: &Snapshot) -> Result<Edit> {
        let base = &self.snapshot;
        let view = &participant.view.downcast::<Self>()?.snapshot;
        // What an overwrite replaced was fixed when it was staged, so it counts as read.
        let replaced = participant.steps.iter().map(|step| match &step.change.operation {
            Operation::Overwrite(filter) => filter.clone(),
            Operation::ReplacePartitions => Predicate::True,
            _ => Predicate::False,
        });
        let mut edit = Edit::new("TRANSACTION", Predicate::any(replaced));
        edit.removes = only_in(base, view).into_iter().cloned().collect();
        edit.adds = only_in(view, base).into_iter().map(|file| FileAction::clone(&file.add)).collect();
        edit.identity_marks = participant.steps.iter().flat_map(|step| step.change.identity_marks.clone()).collect();
        let is_empty = |change: &&Change| {
            change.new_files().next().is_none()
                && change.removed_files.is_empty()
                && !matches!(change.operation, Operation::Overwrite(_))
        };
        let changes: Vec<_> =
            participant.steps.iter().map(|step| &step.change).filter(|change| !is_empty(change)).collect();
        match changes[..] {
            [only] => edit.change_files = self.edit_for(base, only)?.change_files,
            // A version's changes have no order, so those of several steps cannot be put together. Readers can tell
            // plain inserts and deletes from the data files, but not updated rows or copied ones.
            _ if changes.iter().any(|change| !change.change_files.is_empty() && !change.added_files.is_empty()) => {
                return Err(Error::unsupported(format!(
                    "table {} has a change data feed, so a statement that updates or copies its rows must be the \
                     only write of its transaction; nothing was committed",
                    self.name()
                )));
            }
            _ => {}
        }
        if head.version == base.version {
            return Ok(edit);
        }
        if participant.steps.iter().any(|step| step.copies_own_row_ids) {
            return Err(Error::conflict(format!(
                "version {} of table {} may have taken the ids of rows that the transaction wrote; nothing was committed",
                head.version,
                self.name()
            )));
        }
        // The new files get their row ids anew, above those that the other commits took.
        for add in edit.adds.iter_mut().filter(|add| add.default_row_commit_version > Some(base.version)) {
            add.base_row_id = None;
            add.default_row_commit_version = None;
        }
        Ok(edit)
    }
}
