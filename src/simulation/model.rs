//! Decides whether a history could have happened one operation at a time.
//!
//! It knows nothing of formats or commits. It sees only when each operation began and ended, what it returned, and what
//! the tables hold in the end, and it searches for a serial order that explains all of that.

use std::collections::BTreeSet;

use super::operation::{Kind, Operation, Rows, Setup, State, first_state};
use crate::error::{ErrorClass, ErrorKind, Result};

#[derive(Debug)]
pub struct Record {
    pub operation: Operation,
    /// Ticks of a clock that all the actors share.
    pub began: usize,
    pub ended: usize,
    /// Whether the disk or the catalog was made to fail during it.
    pub met_fault: bool,
    pub outcome: Result<Answer>,
}

/// What an operation's last statement returned.
#[derive(Debug, Default)]
pub struct Answer {
    pub rows: Rows,
    pub count: Option<usize>,
}

/// The rows and the added columns of each table that exists.
pub type Found = [Option<(Rows, BTreeSet<String>)>; 2];

impl Record {
    fn may_have_effect(&self) -> bool {
        self.outcome.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::CommitUnknown)
    }

    /// Whether something in the history accounts for its error, if it has one.
    fn has_fair_outcome(&self, records: &[Self]) -> bool {
        let Err(error) = &self.outcome else { return true };
        let earlier = || records.iter().filter(|other| other.began < self.ended && !std::ptr::eq(*other, self));
        let concurrent = || earlier().filter(|other| other.ended > self.began);
        let was_dropped = earlier().any(|other| other.operation.kind == Kind::Drop && other.may_have_effect());
        let deletes_files = |other: &Self| matches!(other.operation.kind, Kind::Upkeep(_, true));
        match (error.kind(), self.operation.kind) {
            (ErrorKind::Io | ErrorKind::CommitUnknown, _) => self.met_fault,
            (ErrorKind::Conflict, _) => concurrent().next().is_some(),
            (ErrorKind::NotFound, Kind::Restore) => was_dropped || earlier().any(deletes_files),
            (ErrorKind::NotFound, _) => was_dropped || concurrent().any(deletes_files),
            (_, Kind::Create) => error.class() == ErrorClass::TableAlreadyExists,
            (_, Kind::Replace) => error.class() == ErrorClass::TableAlreadyExists && was_dropped,
            _ => false,
        }
    }

    /// The state after it, if its answer is the one that it would give in `state`.
    fn replay(&self, state: &State, setups: &[Setup; 2]) -> Option<State> {
        let (next, count) = self.operation.apply(state.clone(), setups)?;
        let fits = match &self.outcome {
            Ok(answer) if self.operation.kind == Kind::Read => {
                answer.rows == state[self.operation.table].as_ref()?.rows
            }
            Ok(answer) => count.is_none() || answer.count == count,
            Err(_) => true,
        };
        fits.then_some(next)
    }
}

pub fn check(records: &[Record], setups: &[Setup; 2], found: &Found) -> Result<(), String> {
    if let Some(unfair) = records.iter().find(|record| !record.has_fair_outcome(records)) {
        return Err(format!("nothing accounts for the error of {unfair:?}"));
    }
    // One that certainly failed must have had no effect, and upkeep never has one.
    let counts = |record: &&Record| record.may_have_effect() && !matches!(record.operation.kind, Kind::Upkeep(..));
    let pending: Vec<_> = records.iter().filter(counts).collect();
    match has_serial_order(&pending, &first_state(), setups, found) {
        true => Ok(()),
        false => Err(format!("{NO_SERIAL_ORDER}, which end with {found:?}")),
    }
}

pub const NO_SERIAL_ORDER: &str = "no serial order explains these operations";

fn has_serial_order(pending: &[&Record], state: &State, setups: &[Setup; 2], found: &Found) -> bool {
    let Some(first_end) = pending.iter().map(|record| record.ended).min() else {
        return state.clone().map(|table| table.map(|table| (table.rows, table.columns))) == *found;
    };
    // An operation cannot come before one that had ended when it began.
    pending.iter().enumerate().filter(|(_, record)| record.began < first_end).any(|(index, record)| {
        let rest = [&pending[..index], &pending[index + 1..]].concat();
        let is_possible = |state: &State| has_serial_order(&rest, state, setups, found);
        // One whose outcome is unknown may have had no effect.
        record.replay(state, setups).is_some_and(|next| is_possible(&next))
            || (record.outcome.is_err() && is_possible(state))
    })
}
