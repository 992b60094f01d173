//! The one coordinator of transactions, over tables of any format.
//!
//! A table joins a [`Transaction`] when a statement first names it, and later statements see it as it was then. A write
//! is staged: its data files are written, and the format shows how the table would look with them. COMMIT, in
//! `coordinator.rs`, checks everything that was read against the newest version of each table, and then has one format
//! commit the changes on exactly those versions.

mod companions;
mod coordinator;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

pub(crate) use self::companions::{CommitMark, half_seen_commit};
use super::{Change, CommitContext, CommitOutcome, Committed, Predicate, ReadLog, Table, Version};
use crate::error::{Error, ErrorClass, Result};
use crate::storage::{Turn, Written};

/// What statements and transactions need of a table in order to commit to it.
#[async_trait]
pub(crate) trait Transactional {
    /// The same for all versions of a table, and different for one that later takes its name.
    fn identity(&self) -> String;

    fn context(&self) -> &CommitContext;

    fn with_context(&self, context: CommitContext) -> Arc<dyn Table>;

    /// As a session in this time zone reads it.
    fn in_zone(self: Arc<Self>, zone: &str) -> Result<Arc<dyn Table>>;

    /// With its own name, branch and context, but the metadata of `other`, which has the same identity.
    fn with_state_of(&self, other: &dyn Table) -> Result<Arc<dyn Table>>;

    /// Queues behind this machine's other writers of the table, unless the statement already has.
    async fn take_turn(&self) -> Turn;

    /// The snapshot of this branch that has the statement's idempotency key, if any does.
    async fn earlier_run(&self) -> Result<Option<i64>>;

    /// Fails if the table cannot be changed in a transaction.
    fn commit_scope(&self) -> Result<CommitScope>;

    /// Applies a change without committing it. `first_seen` is the table before the transaction's changes, and files
    /// that only the preview needs go into `scratch`.
    async fn preview(&self, change: &Change, first_seen: &dyn Table, scratch: &Written) -> Result<Preview>;

    /// Fails with a conflict if a commit between this state and `head` changed rows of `version` that might match.
    async fn check_reads(&self, head: &dyn Table, version: &Version, filter: &Predicate) -> Result<()>;

    /// Makes one try at committing the steps of all the participants, if each is still at its head. They are all in
    /// this table's [`CommitScope`], their reads have been checked, and the caller holds their turns.
    async fn commit_transaction(&self, participants: &[Participant<'_>]) -> Result<CommitOutcome>;

    /// How far this table's commits have come, if its commits can include other tables.
    fn commit_mark(&self) -> Option<CommitMark> {
        None
    }

    /// How far the commits that this table shares with other tables brought those.
    fn companions(&self) -> Vec<CommitMark> {
        Vec::new()
    }
}

/// The tables that a table can be committed together with.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum CommitScope {
    /// Those of its format in the catalog of this name.
    Catalog(String),
    /// None, for this reason.
    Alone(String),
}

pub(crate) struct Preview {
    pub table: Arc<dyn Table>,
    pub committed: Committed,
    /// Whether the change copied row ids that an earlier step handed out. Any other commit takes those ids.
    pub copies_own_row_ids: bool,
}

/// One statement's change.
#[derive(Debug)]
pub(crate) struct Step {
    pub version: Version,
    pub summary: BTreeMap<String, String>,
    /// What the statement reported.
    pub snapshot_id: Option<i64>,
    pub change: Change,
    pub copies_own_row_ids: bool,
}

/// A table in one try at a commit. One with no steps was only read, and must stay at its head.
pub(crate) struct Participant<'a> {
    /// As the transaction first saw it.
    pub base: &'a dyn Table,
    /// With the steps applied to `base`.
    pub view: &'a dyn Table,
    /// Its newest version.
    pub head: Arc<dyn Table>,
    pub steps: &'a [Step],
    /// For each branch that was read, a filter that covers the rows.
    pub reads: Vec<(Version, Predicate)>,
}

/// `None` once it has ended.
#[derive(Debug)]
pub(crate) struct Transaction(Mutex<Option<Vec<Member>>>);

/// A table that a transaction has used.
#[derive(Debug)]
struct Member {
    identity: String,
    base: Arc<dyn Table>,
    /// The table under the other names that were its base. Each must still name it at COMMIT.
    other_names: Vec<Arc<dyn Table>>,
    view: Arc<dyn Table>,
    steps: Vec<Step>,
    reads: Vec<(Version, Arc<ReadLog>)>,
    /// Whether a query has named it, and not only a write as its target.
    is_queried: bool,
    data: Written,
    scratch: Arc<Written>,
}

/// Ties a table, as one statement sees it, to its transaction.
#[derive(Debug, Clone)]
pub(crate) struct Membership {
    transaction: Arc<Transaction>,
    /// The table's place among the members.
    index: usize,
    steps_seen: usize,
}

fn ended() -> Error {
    Error::of(ErrorClass::InvalidTransactionState, "the transaction that this statement was planned in has ended")
}

/// Fails unless one commit can change both tables.
fn check_commit_together(table: &dyn Table, changed: &dyn Table) -> Result<()> {
    let cause = match (table.commit_scope()?, changed.commit_scope()?) {
        (CommitScope::Catalog(own), CommitScope::Catalog(other)) if own == other => return Ok(()),
        (CommitScope::Catalog(_), CommitScope::Catalog(_)) => "of another catalog".to_owned(),
        (CommitScope::Alone(reason), _) | (_, CommitScope::Alone(reason)) => format!("and {reason}"),
    };
    let (table, changed) = (table.name(), changed.name());
    Err(Error::unsupported(format!("the transaction cannot change table {table}: it has changed {changed}, {cause}")))
}

impl Transaction {
    pub fn new() -> Self {
        Self(Mutex::new(Some(Vec::new())))
    }

    /// The table as the transaction sees it. The commit holds only if no other has changed what `reads` comes to cover.
    pub fn join(self: &Arc<Self>, table: &dyn Table, reads: &Arc<ReadLog>) -> Result<Arc<dyn Table>> {
        let identity = table.identity();
        let mut members = self.0.lock();
        let members = members.as_mut().ok_or_else(ended)?;
        let known = members.iter().position(|member| member.identity == identity);
        // Another writer may have dropped a table, and made a new one of its name.
        let known = known.or_else(|| members.iter().position(|member| member.base.name() == table.name()));
        let index = known.unwrap_or_else(|| {
            members.push(Member::new(table));
            members.len() - 1
        });
        let member = &mut members[index];
        member.reads.push((table.version(), Arc::clone(reads)));
        let view = if member.identity == identity { table.with_state_of(&*member.view)? } else { member.view.clone() };
        let membership = Membership { transaction: Arc::clone(self), index, steps_seen: member.steps.len() };
        Ok(view.with_context(CommitContext { transaction: Some(membership), ..table.context().clone() }))
    }

    /// Notes that a statement queries these tables, and gives all that have been queried, as it first saw them.
    pub fn queried(&self, tables: &[Arc<dyn Table>]) -> Vec<Arc<dyn Table>> {
        let named: Vec<_> =
            tables.iter().filter_map(|table| Some(table.context().transaction.as_ref()?.index)).collect();
        let mut members = self.0.lock();
        let queried = members.iter_mut().flatten().enumerate().filter_map(|(index, member)| {
            member.is_queried |= named.contains(&index);
            member.is_queried.then(|| Arc::clone(&member.base))
        });
        queried.collect()
    }

    /// Ends it, and removes the files that it wrote.
    pub fn roll_back(&self) {
        self.0.lock().take();
    }
}

impl Member {
    fn new(table: &dyn Table) -> Self {
        let base = table.with_context(CommitContext::default());
        Self {
            identity: table.identity(),
            view: Arc::clone(&base),
            base,
            other_names: Vec::new(),
            steps: Vec::new(),
            reads: Vec::new(),
            is_queried: false,
            data: Written::new(table.storage()),
            scratch: Arc::new(Written::new(table.storage())),
        }
    }

    fn is_changed(&self) -> bool {
        !self.steps.is_empty()
    }
}

impl Membership {
    /// Fails unless `table` can be committed together with the tables that the transaction has changed.
    pub fn check_can_write(&self, table: &dyn Table) -> Result<()> {
        table.commit_scope()?;
        let members = self.transaction.0.lock();
        let mut others = members.iter().flatten().enumerate().filter(|(index, _)| *index != self.index);
        match others.find(|(_, member)| member.is_changed()) {
            Some((_, changed)) => check_commit_together(table, &*changed.base),
            None => Ok(()),
        }
    }

    fn with_member<T>(&self, work: impl FnOnce(&mut Member) -> Result<T>) -> Result<T> {
        let mut members = self.transaction.0.lock();
        let member = members.as_mut().and_then(|members| members.get_mut(self.index)).ok_or_else(ended)?;
        if member.steps.len() != self.steps_seen {
            let name = member.base.name();
            return Err(Error::conflict(format!(
                "the transaction has changed table {name} since this statement was planned"
            )));
        }
        work(member)
    }

    /// Makes a change to `table` a step of the transaction.
    pub async fn stage(&self, table: &dyn Table, change: &Change) -> Result<Committed> {
        self.check_can_write(table)?;
        let (base, scratch) = self.with_member(|member| Ok((Arc::clone(&member.base), Arc::clone(&member.scratch))))?;
        let preview = table.preview(change, &*base, &scratch).await?;
        self.with_member(|member| {
            // The table may have joined under a name that only reads it, so the commit goes through the writer's.
            if member.base.name() != table.name() || member.base.commit_scope().is_err() {
                member.base = table.with_state_of(&*base)?.with_context(CommitContext::default());
                member.other_names.extend(base.commit_scope().is_ok().then(|| Arc::clone(&base)));
            }
            member.view = member.base.with_state_of(&*preview.table)?;
            member.data.adopt(change.new_files().map(|file| file.path.clone()));
            member.steps.push(Step {
                version: table.version(),
                summary: table.context().summary.clone(),
                snapshot_id: preview.committed.snapshot_id,
                change: change.clone(),
                copies_own_row_ids: preview.copies_own_row_ids,
            });
            Ok(preview.committed)
        })
    }
}
