//! Filters that a join or a top-k sort tightens while the scan runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::DynamicFilterPhysicalExpr;
use datafusion::physical_expr::utils::{collect_columns, split_conjunction};

use super::key_set::KeySet;

/// A filter that didn't pay for itself sits out this many morsels, as later rows may differ.
const MORSELS_TO_SIT_OUT: usize = 7;

/// Its sender checks the rows again, so the scan tests them only while that removes enough.
#[derive(Debug)]
pub(super) struct DynamicFilter {
    pub expr: Arc<dyn PhysicalExpr>,
    sits_out: AtomicUsize,
    /// How many of a thousand rows passed it last time.
    passing: AtomicUsize,
}

impl DynamicFilter {
    pub fn new(expr: Arc<dyn PhysicalExpr>) -> Self {
        Self { expr, sits_out: AtomicUsize::new(0), passing: AtomicUsize::new(0) }
    }

    /// `None` until the sender has set a condition.
    pub fn current(&self) -> Option<Arc<dyn PhysicalExpr>> {
        let current = self.expr.downcast_ref::<DynamicFilterPhysicalExpr>()?.current().ok()?;
        (!collect_columns(&current).is_empty()).then_some(current)
    }

    /// The condition to test the next morsel with, if that is worth it.
    pub fn take_turn(&self) -> Option<Arc<dyn PhysicalExpr>> {
        let is_sitting_out =
            self.sits_out.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1)).is_ok();
        let whole = self.current().filter(|_| !is_sitting_out)?;
        let keys = split_conjunction(&whole).into_iter().find(|part| part.is::<KeySet>()).cloned();
        keys.or(Some(whole))
    }

    /// The filter that lets the fewest rows pass is best tested first.
    pub fn passing(&self) -> usize {
        self.passing.load(Ordering::Relaxed)
    }

    pub fn record(&self, tested: usize, passed: usize) {
        if let Some(share) = (passed * 1000).checked_div(tested) {
            self.passing.store(share, Ordering::Relaxed);
        }
        if passed * 2 > tested {
            self.sits_out.store(MORSELS_TO_SIT_OUT, Ordering::Relaxed);
        }
    }
}
