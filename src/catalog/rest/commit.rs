//! Sends commits, and works out what became of one that the server did not plainly accept.

use std::time::Duration;

use reqwest::Method;
use serde_json::json;

use super::client::Endpoint;
use super::http::{Refusal, has_status};
use super::{Loaded, RestCatalog, TABLE, TABLES, TRANSACTION, bodies};
use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::spec::Json;
use crate::iceberg::spec::metadata::TableMetadata;
use crate::iceberg::spec::update::{self, Requirement, Update};
use crate::iceberg::{TableCommit, TableOperations};
use crate::table::CommitOutcome;

/// How often a server may answer 409 while its table stands still, before that counts as a refusal.
const MAX_UNEXPLAINED_CONFLICTS: u32 = 4;

/// What a look at their tables tells of some commits.
enum Fate {
    Settled(CommitOutcome),
    /// They could still be made. With the times of the tables' last changes.
    Open(Vec<Option<i64>>),
}

/// Whether the table has an id that only this update could have given it.
fn has_left_its_mark(update: &Update, table: &TableMetadata) -> bool {
    match update {
        Update::AddSnapshot(snapshot) => table.snapshot(snapshot.snapshot_id).is_some(),
        Update::AssignUuid(uuid) => table.table_uuid.as_ref() == Some(uuid),
        _ => false,
    }
}

/// Whether the table no longer shows who got the sequence number of our snapshot. Nessie shows no history at all.
fn may_have_lost_its_mark(commit: &TableCommit, table: &TableMetadata) -> bool {
    let ours = commit.updates.iter().find_map(|update| match update {
        Update::AddSnapshot(snapshot) => Some(snapshot.sequence_number()),
        _ => None,
    });
    ours.is_some_and(|ours| {
        table.last_sequence_number > ours && table.snapshots.iter().all(|snapshot| snapshot.sequence_number() > ours)
    })
}

impl RestCatalog {
    /// `was_sent` if the commits may have reached the server.
    async fn fate(&self, commits: &[TableCommit], was_sent: bool) -> Result<Fate> {
        let (mut is_lost, mut times) = (false, Vec::new());
        let unknown = |cause: String| Err(Error::new(ErrorKind::CommitUnknown, format!("{}: {cause}", self.about())));
        for commit in commits {
            let table = self.load(&commit.id).await?;
            let base = table.as_ref().map(|table| &*table.metadata);
            if base.is_some_and(|base| commit.updates.iter().any(|update| has_left_its_mark(update, base))) {
                // Not every server's transactions are atomic, so the caller must look at each table.
                return match commits {
                    [_] => Ok(Fate::Settled(CommitOutcome::Committed)),
                    _ => unknown(format!("it refused the transaction, but has changed {}", commit.id)),
                };
            }
            if was_sent && base.is_some_and(|base| may_have_lost_its_mark(commit, base)) {
                return unknown(format!(
                    "it reported a conflict, and shows too little history of {} to confirm that",
                    commit.id
                ));
            }
            is_lost |= !commit.requirements.iter().all(|requirement| requirement.holds(base))
                || update::apply(base, &commit.updates, 0).is_none();
            times.push(base.map(|base| base.last_updated_ms));
        }
        Ok(if is_lost { Fate::Settled(CommitOutcome::LostRace) } else { Fate::Open(times) })
    }

    async fn send_commit(&self, commit: &TableCommit) -> Result<()> {
        let token = self.tokens.lock().get(&commit.id).cloned();
        let request = match matches!(commit.requirements[..], [Requirement::Create]) && !self.stages_tables {
            true => Endpoint(Method::POST, TABLES).within(&commit.id.namespace).with(&bodies::new_table(commit)?),
            false => Endpoint(Method::POST, TABLE).of(&commit.id).with(&bodies::table_commit(commit)).bearing(token),
        };
        let reply = self.send(request).await?;
        reply.json::<Loaded>().map(drop).map_err(|error| error.with_kind(ErrorKind::CommitUnknown))
    }

    async fn send_commits(&self, commits: &[TableCommit]) -> Result<()> {
        if let [commit] = commits {
            return self.send_commit(commit).await;
        }
        let changes: Json = commits.iter().map(bodies::table_commit).collect();
        let sent = self.send(TRANSACTION.at_root().with(&json!({"table-changes": changes}))).await;
        let changing: Vec<_> = commits.iter().filter(|commit| !commit.updates.is_empty()).collect();
        match (sent, &changing[..]) {
            (Ok(reply), _) if reply.body.trim_ascii().is_empty() => Ok(()),
            (Ok(_), _) => {
                let cause = format!("{}: its reply to a transaction is not the specification's", self.about());
                Err(Error::new(ErrorKind::CommitUnknown, cause))
            }
            // Glue and Horizon have no transactions, and don't say so. The tables that were only read have just been
            // checked, which is all that any catalog without transactions allows.
            (Err(error), [only]) if error.kind() == ErrorKind::Unsupported || has_status(&error, &[403]) => {
                self.send_commit(only).await
            }
            (Err(error), _) => Err(error),
        }
    }

    pub(super) async fn commit_all(&self, commits: &[TableCommit]) -> Result<CommitOutcome> {
        let mut requirements = commits.iter().flat_map(|commit| &commit.requirements);
        if requirements.any(|requirement| bodies::requirement(requirement).is_none())
            && let Fate::Settled(outcome) = self.fate(commits, false).await?
        {
            return Ok(outcome);
        }
        let (mut earlier_times, mut conflicts) = (None, 0);
        loop {
            let Err(error) = self.send_commits(commits).await else { return Ok(CommitOutcome::Committed) };
            // Some versions of Polaris give this the status 400.
            if error.cause::<Refusal>().is_some_and(|refusal| refusal.kind.contains("CommitStateUnknown")) {
                return Err(error.with_kind(ErrorKind::CommitUnknown));
            }
            // A gateway that sends a commit twice makes it conflict with itself. And some servers call it a bad
            // request when a commit to another branch took the sequence number.
            use ErrorKind::{Conflict, InvalidInput, NotFound, PermissionDenied};
            if !matches!(error.kind(), Conflict | InvalidInput | NotFound | PermissionDenied) {
                return Err(error);
            }
            let times = match self.fate(commits, true).await {
                Ok(Fate::Settled(outcome)) => return Ok(outcome),
                Ok(Fate::Open(times)) if error.kind() == ErrorKind::Conflict => times,
                Ok(Fate::Open(_)) => return Err(error),
                Err(unsettled) if unsettled.kind() == ErrorKind::CommitUnknown => return Err(unsettled),
                Err(_) if !has_status(&error, &[400, 409]) => return Err(error),
                Err(unsettled) => return Err(unsettled.context(error).with_kind(ErrorKind::CommitUnknown)),
            };
            if earlier_times.replace(times.clone()).is_some_and(|earlier| earlier != times) {
                return Ok(CommitOutcome::LostRace);
            }
            // Lakekeeper, Horizon and Databricks answer 409 to changes that they will never make.
            conflicts += 1;
            if conflicts == MAX_UNEXPLAINED_CONFLICTS {
                return Err(error.with_kind(ErrorKind::InvalidInput));
            }
            tokio::time::sleep(Duration::from_millis(25 << conflicts)).await;
        }
    }
}
