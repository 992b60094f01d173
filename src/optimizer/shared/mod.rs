//! Rows that are computed once, and read in several places of a plan.
//!
//! A logical plan is a tree, so each place has a copy of the rows' plan, under a [`Shared`] node with the same id. No filter
//! or projection passes that node, so the copies stay alike. Only the first one is then run, and its rows are kept.

mod columns;
mod filters;
mod repeats;
mod rows;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Column, DFSchemaRef, Result};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};

pub(super) use self::columns::{PruneShared, UnlessShared};
pub(super) use self::filters::FilterShared;
pub(super) use self::repeats::ShareRepeats;
pub(super) use self::rows::{SharedExec, SharingPlanner, ShowShared};
use crate::write::only_child;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Hash)]
pub(crate) struct Shared {
    pub id: u64,
    pub input: LogicalPlan,
    pruning: Pruning,
    purpose: Purpose,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Hash)]
enum Purpose {
    /// The copies must give the same rows, which they might not if each were run.
    SameRows,
    /// To save work, unless the readers' filters would save more. A filter on these columns would reach the scans.
    Undecided(Vec<Column>),
    LessWork,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash)]
enum Pruning {
    Pending,
    /// In a plan that is made only to see which columns each copy needs.
    Trial,
    Done,
}

impl Shared {
    /// Every copy of the result gives the same rows.
    pub fn over(input: LogicalPlan) -> LogicalPlan {
        Self { id: new_id(), input, pruning: Pruning::Pending, purpose: Purpose::SameRows }.into_plan()
    }

    fn into_plan(self) -> LogicalPlan {
        LogicalPlan::Extension(Extension { node: Arc::new(self) })
    }

    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        if let LogicalPlan::Extension(Extension { node }) = plan { node.as_any().downcast_ref() } else { None }
    }
}

impl UserDefinedLogicalNodeCore for Shared {
    fn name(&self) -> &str {
        "Shared"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Shared")
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self { input: only_child(inputs)?, ..self.clone() })
    }

    fn necessary_children_exprs(&self, needed: &[usize]) -> Option<Vec<Vec<usize>>> {
        (self.pruning == Pruning::Trial).then(|| vec![needed.to_vec()])
    }
}

fn new_id() -> u64 {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    NEXT_ID.fetch_add(1, Ordering::Relaxed)
}

fn all_shared(plan: &LogicalPlan, mut each: impl FnMut(&Shared)) -> Result<()> {
    let visit = |node: &LogicalPlan| {
        if let Some(shared) = Shared::of(node) {
            each(shared);
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_with_subqueries(visit).map(drop)
}
