//! Lets into a node only the filters on some of its columns, while DataFusion moves filters down a physical plan.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::filter_pushdown::{ChildFilterDescription, FilterDescription, FilterPushdownPhase};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

use super::fence::{Fence, Plan};
use super::{deep_projections, duplicate_names};

pub(super) const FENCE: Fence = Fence {
    over: |plan| {
        let mut passable = duplicate_names::passable(plan);
        for column in deep_projections::impassable(plan)? {
            passable.remove(&column);
        }
        let is_needed = passable.len() < plan.schema().fields().len();
        Ok(is_needed.then(|| Arc::new(FilterFenceExec { input: Arc::clone(plan), passable }) as Plan))
    },
    under: |plan| plan.downcast_ref::<FilterFenceExec>().map(|fence| Arc::clone(&fence.input)),
};

/// Lets no filter into `plan`.
pub(super) fn closed(plan: &Plan) -> Plan {
    Arc::new(FilterFenceExec { input: Arc::clone(plan), passable: HashSet::new() })
}

#[derive(Debug)]
struct FilterFenceExec {
    input: Plan,
    passable: HashSet<usize>,
}

impl DisplayAs for FilterFenceExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for FilterFenceExec {
    fn name(&self) -> &str {
        "FilterFenceExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let Some(input) = children.pop() else { return internal_err!("FilterFenceExec needs an input") };
        Ok(Arc::new(Self { input, passable: self.passable.clone() }))
    }

    fn gather_filters_for_pushdown(
        &self,
        _: FilterPushdownPhase,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        let input =
            ChildFilterDescription::from_child_with_allowed_indices(&filters, self.passable.clone(), &self.input)?;
        Ok(FilterDescription::new().with_child(input))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }
}
