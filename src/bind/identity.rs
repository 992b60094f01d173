//! Gives each column of a statement an identity of its own.
//!
//! DataFusion knows a column only by its name, so two columns of one name, or two calls that print alike, get mixed up.
//! In a bound plan no two columns have the same name. The first table that has a column `id` keeps that name for it, so
//! that plans stay readable. Any other column gets a number, as in `id#1` and `sum(x)#1`. What the user calls a column is
//! only a label in a scope.

use std::collections::{HashMap, HashSet};

use datafusion::common::Column;
use datafusion::logical_expr::Aggregate;
use parking_lot::Mutex;

/// DataFusion gives this name to the column that a mark join adds.
pub(super) const MARK: &str = "mark";
const MAX_NAME_CHARS: usize = 40;

#[derive(Debug, Default)]
pub(crate) struct Identities(Mutex<Names>);

#[derive(Debug, Default)]
struct Names {
    taken: HashSet<String>,
    /// The highest number that each label has had.
    numbers: HashMap<String, usize>,
    has_parameters: bool,
}

impl Identities {
    /// Takes a name. Returns false if a column has it already.
    pub fn claim(&self, name: &str) -> bool {
        name != MARK && name != Aggregate::INTERNAL_GROUPING_ID && self.0.lock().taken.insert(name.to_owned())
    }

    pub fn note_parameter(&self) {
        self.0.lock().has_parameters = true;
    }

    /// From the first parameter on, the types of columns may still change.
    pub fn has_parameters(&self) -> bool {
        self.0.lock().has_parameters
    }

    /// A new column, whose name recalls its label.
    pub fn fresh(&self, label: &str) -> Column {
        let label = label
            .rsplit_once('#')
            .filter(|(_, number)| number.parse::<usize>().is_ok())
            .map_or(label, |(stem, _)| stem);
        // Some of DataFusion's rules would take what comes before a dot for a table's name.
        let stem: String = label.chars().take(MAX_NAME_CHARS).map(|c| if c == '.' { '_' } else { c }).collect();
        let Names { taken, numbers, .. } = &mut *self.0.lock();
        let number = numbers.entry(stem.clone()).or_default();
        loop {
            *number += 1;
            let name = format!("{stem}#{number}");
            if taken.insert(name.clone()) {
                return Column::new_unqualified(name);
            }
        }
    }
}
