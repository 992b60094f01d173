//! DataFusion fails a query if, having moved a sort, it can no longer prove that rows arrive in order.
//!
//! Reported at <https://github.com/apache/datafusion/issues/16171>.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::physical_expr::LexRequirement;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlanProperties, replace_children_if_necessary};

use super::fence::Plan;
use super::forget::{Equalities, ForgetExec, Kept};

/// Sorts them again, and sees to it that no sort skips its work.
#[derive(Debug)]
pub(super) struct Resort;

impl PhysicalOptimizerRule for Resort {
    fn name(&self) -> &str {
        "nunatak_resort"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        Ok(plan.transform_up(with_sorted_inputs)?.data)
    }
}

fn with_sorted_inputs(plan: Plan) -> Result<Transformed<Plan>> {
    let (mut inputs, mut is_changed): (Vec<_>, _) = (plan.children().into_iter().cloned().collect(), false);
    for (input, required) in inputs.iter_mut().zip(plan.required_input_ordering()) {
        let known = input.equivalence_properties();
        if plan.is::<SortExec>() && !known.constraints().is_empty() && !known.oeq_class().is_empty() {
            // It would if its input is sorted by what a projection has mistaken for a unique key.
            let kept = Kept { equalities: Equalities::All, orders_of: 0..input.schema().fields().len(), ranks: 0 };
            *input = ForgetExec::over(Arc::clone(input), kept)?;
            is_changed = true;
        } else if let Some(order) = required.map(|required| required.into_single())
            && !input.boundedness().is_unbounded()
            && !known.ordering_satisfy_requirement(order.clone())?
            && !is_sorted_by(input, &order)
        {
            *input = Arc::new(SortExec::new(order.into(), Arc::clone(input)).with_preserve_partitioning(true));
            is_changed = true;
        }
    }
    Ok(if is_changed { Transformed::yes(replace_children_if_necessary(plan, inputs)?) } else { Transformed::no(plan) })
}

fn is_sorted_by(input: &Plan, required: &LexRequirement) -> bool {
    input.output_ordering().is_some_and(|order| {
        order.len() >= required.len()
            && order.iter().zip(required.iter()).all(|(key, required)| key.satisfy(required, &input.schema()))
    })
}

/// Whether DataFusion doubts an order that [`Resort`] has seen to. It does if it fails to work out
/// the range of a key, as for `abs(id % 2)`, even straight after a sort by that key.
pub(super) fn has_unproved_order(plan: &Plan) -> Result<bool> {
    plan.exists(|node| {
        for (input, required) in node.children().into_iter().zip(node.required_input_ordering()) {
            if let Some(required) = required
                && !input.boundedness().is_unbounded()
                && !input.equivalence_properties().ordering_satisfy_requirement(required.into_single())?
            {
                return Ok(true);
            }
        }
        Ok(false)
    })
}
