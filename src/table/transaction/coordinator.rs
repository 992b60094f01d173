//! COMMIT: checks all that a transaction read, and commits all that it changed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::{CommitScope, Member, Participant, Transaction, check_commit_together, ended};
use crate::error::{Error, Result};
use crate::table::{CommitOutcome, Predicate, Retries, Table, Version};

impl Transaction {
    /// Ends it, and gives the tables that it changed. It fails if another commit has changed rows that it read.
    pub async fn commit(&self) -> Result<Vec<Arc<dyn Table>>> {
        let members = self.0.lock().take().ok_or_else(ended)?;
        let changed: Vec<_> = members.iter().filter(|member| member.is_changed()).collect();
        let Some((first, others)) = changed.split_first() else { return Ok(Vec::new()) };
        // Two writes that were planned before either ran have passed every earlier check.
        for other in others {
            check_commit_together(&*other.base, &*first.base)?;
        }

        // Holding the turn of a table that was only read keeps this machine's writers from changing it between the
        // check and the commit. Turns are taken in one order, so that two transactions cannot wait for each other.
        let by_location: BTreeMap<_, _> =
            members.iter().map(|member| (member.base.details().location, member)).collect();
        let mut turns = Vec::new();
        for member in by_location.values() {
            turns.push(member.base.take_turn().await);
        }

        for member in &changed {
            member.check_files_exist().await?;
        }
        let files: Vec<_> = changed.iter().map(|member| member.data.hand_over()).collect();
        let committed = commit_until_decided(&members, &*first.base).await;
        committed.inspect_err(|error| files.iter().for_each(|files| files.settle(error)))?;
        Ok(changed.iter().map(|member| Arc::clone(&member.base)).collect())
    }
}

async fn commit_until_decided(members: &[Member], first_changed: &dyn Table) -> Result<()> {
    let scope = first_changed.commit_scope()?;
    let is_in_scope = |table: &dyn Table| {
        matches!(scope, CommitScope::Catalog(_)) && table.commit_scope().is_ok_and(|own| own == scope)
    };
    let mut retries = Retries::new();
    loop {
        let mut participants = Vec::new();
        for member in members {
            // A table that was only read, and that this commit cannot include, is checked here and not held.
            let checked = member.check_reads().await?;
            participants.extend(checked.filter(|_| member.is_changed() || is_in_scope(&*member.base)));
        }
        if first_changed.commit_transaction(&participants).await? == CommitOutcome::Committed {
            return Ok(());
        }
        if retries.has_lost() {
            retries.pause(first_changed).await?;
        }
    }
}

impl Member {
    /// Checks what was read against the table's newest version. `None` if it was neither read nor changed.
    async fn check_reads(&self) -> Result<Option<Participant<'_>>> {
        let mut filters = HashMap::<&Version, Vec<_>>::new();
        for (version, log) in &self.reads {
            filters.entry(version).or_default().push(log.filter());
        }
        let reads = filters.into_iter().map(|(version, filters)| (version.clone(), Predicate::any(filters)));
        let reads: Vec<_> = reads.filter(|(_, filter)| *filter != Predicate::False).collect();
        if reads.is_empty() && !self.is_changed() {
            return Ok(None);
        }
        for other in &self.other_names {
            other.refresh().await.map_err(Error::into_lost_race)?;
        }
        let head = self.base.refresh().await.map_err(Error::into_lost_race)?;
        for (version, filter) in &reads {
            self.base.check_reads(&*head, version, filter).await?;
        }
        Ok(Some(Participant { base: &*self.base, view: &*self.view, head, steps: &self.steps, reads }))
    }

    /// After a day, VACUUM takes the files of an open transaction for orphans.
    async fn check_files_exist(&self) -> Result<()> {
        let paths: HashSet<_> =
            self.steps.iter().flat_map(|step| step.change.new_files()).map(|file| &file.path).collect();
        for path in paths {
            if self.base.storage().io().version(path).await?.is_none() {
                return Err(Error::conflict(format!(
                    "{path}, which the transaction wrote, has been removed as an orphan; nothing was committed"
                )));
            }
        }
        Ok(())
    }
}
