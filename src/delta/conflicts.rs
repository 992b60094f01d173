//! Whether an edit still holds after the commits that came since its statement began.

use std::collections::{HashMap, HashSet};

use super::actions::{Action, location_of};
use super::commit::{Edit, Purpose};
use super::keys::application_id;
use super::snapshot::{Snapshot, redefines};
use super::vacuum::announced_cutoff;
use super::{DeltaTable, log};
use crate::error::{Error, Result};
use crate::storage::location::Spelling;
use crate::table::{IDEMPOTENCY_KEY, Predicate, Table};

pub(super) const ISOLATION_LEVEL: &str = "delta.isolationLevel";
/// Whether each lets a write go on top of a plain append that it did not see.
pub(super) const LEVELS: [(&str, bool); 3] =
    [("serializable", false), ("writeserializable", true), ("snapshotisolation", true)];

struct ConflictChecker<'a> {
    table: &'a DeltaTable,
    purpose: &'a Purpose,
    head: &'a Snapshot,
    /// `None` if no row that the statement read bears on what it writes.
    filter: Option<&'a Predicate>,
    skips_appends: bool,
    /// Each file so far, and whether it may hold a row that was read. Compaction can move such a row.
    is_read: HashMap<String, bool>,
    /// Files that the edit removes, and that are no longer as it saw them.
    stale: HashSet<&'a str>,
}

impl ConflictChecker<'_> {
    /// What a commit did that conflicts, if anything.
    async fn check_commit(&mut self, actions: &[Action]) -> Result<Option<String>> {
        let (storage, root) = (self.table.storage(), self.table.root());
        if redefines(actions) {
            return Ok(Some("changed its definition".to_owned()));
        }
        match self.purpose {
            Purpose::Restore(_) if announced_cutoff(actions).is_some() => {
                return Ok(Some("began a VACUUM".to_owned()));
            }
            Purpose::Vacuum(doomed) => {
                let mut spelling = Spelling::default();
                for add in actions.iter().filter_map(|action| action.add.as_ref()) {
                    for location in add.locations(root)? {
                        if doomed.contains(&spelling.of(&location)?) {
                            return Ok(Some(format!("added {location} again")));
                        }
                    }
                }
            }
            _ => {}
        }
        let key = self.table.context.summary.get(IDEMPOTENCY_KEY).map(|key| application_id(key));
        if actions.iter().filter_map(|action| action.txn.as_ref()).any(|txn| Some(&txn.app_id) == key.as_ref()) {
            return Ok(Some("has its idempotency key".to_owned()));
        }
        for remove in actions.iter().filter_map(|action| action.remove.as_ref()) {
            let path = location_of(&remove.path, root)?;
            if self.stale.contains(&*path) || (remove.data_change && self.is_read.get(&path) == Some(&true)) {
                return Ok(Some(format!("removed or deleted rows of {path}")));
            }
        }
        let Some(filter) = self.filter else { return Ok(None) };
        let is_blind =
            actions.iter().filter_map(|action| action.commit_info.as_ref()).any(|info| info["isBlindAppend"] == true);
        for add in actions.iter().filter_map(|action| action.add.as_ref()) {
            let file = self.head.bind(add, storage, root).await?.scan;
            let matches = file.might_match(filter);
            if matches && add.data_change && !(is_blind && self.skips_appends) {
                return Ok(Some(format!("added rows that may match, in {}", file.path)));
            }
            self.is_read.insert(file.path.to_string(), matches);
        }
        Ok(None)
    }
}

pub(super) async fn check(table: &DeltaTable, base: &Snapshot, head: &Snapshot, edit: &Edit) -> Result<()> {
    let conflict = |cause: String| {
        Err(Error::conflict(format!(
            "table {} changed while the statement ran: {cause}; nothing was committed",
            table.name()
        )))
    };
    // A compaction moves rows without changing any, which matters only to the files that it touches.
    let filter = Some(&edit.read_filter).filter(|filter| **filter != Predicate::False && edit.changes_data);
    let read = base.files.iter().filter(|file| filter.is_some_and(|filter| file.scan.might_match(filter)));
    let live: HashSet<_> = head
        .files
        .iter()
        .filter(|_| !edit.removes.is_empty())
        .map(|file| (&file.scan.path, &file.scan.deletes))
        .collect();
    let stale = edit.removes.iter().filter(|file| !live.contains(&(&file.scan.path, &file.scan.deletes)));
    let mut checker = ConflictChecker {
        table,
        purpose: &edit.purpose,
        head,
        filter,
        skips_appends: base.properties().choice(ISOLATION_LEVEL, &LEVELS)?.unwrap_or(false) && table.staged.is_none(),
        is_read: read.map(|file| (file.scan.path.to_string(), true)).collect(),
        stale: stale.map(|file| &*file.scan.path).collect(),
    };
    let versions = base.version + 1..=head.version;
    for (version, actions) in
        versions.clone().zip(log::read_each(table.storage(), table.root(), versions.collect()).await?)
    {
        let Some(actions) = actions else { return conflict(format!("version {version} has already left its log")) };
        if let Some(cause) = checker.check_commit(&actions).await? {
            return conflict(format!("version {version} {cause}"));
        }
    }
    match checker.stale.iter().next() {
        _ if head.version < base.version => conflict("its log was cut back".to_owned()),
        Some(path) => conflict(format!("{path} has changed")),
        None => Ok(()),
    }
}
