//! Keeps one of DataFusion's rules from passing the nodes that it would get wrong.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;

pub(crate) type Plan = Arc<dyn ExecutionPlan>;

/// Puts nodes into the plan before the rule runs, and takes them out after.
#[derive(Debug, Clone, Copy)]
pub(super) struct Fence {
    pub over: fn(&Plan) -> Result<Option<Plan>>,
    pub under: fn(&Plan) -> Option<Plan>,
}

#[derive(Debug)]
pub(super) struct Fenced(pub Arc<dyn PhysicalOptimizerRule + Send + Sync>, pub Fence);

impl PhysicalOptimizerRule for Fenced {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        replace(self.0.optimize(replace(plan, self.1.over)?, config)?, |plan| Ok((self.1.under)(plan)))
    }
}

/// Leaves alone the plans for which the function holds.
#[derive(Debug)]
pub(super) struct Unless(pub Arc<dyn PhysicalOptimizerRule + Send + Sync>, pub fn(&Plan) -> Result<bool>);

impl PhysicalOptimizerRule for Unless {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if (self.1)(&plan)? { Ok(plan) } else { self.0.optimize(plan, config) }
    }
}

fn replace(plan: Plan, by: impl Fn(&Plan) -> Result<Option<Plan>>) -> Result<Plan> {
    Ok(plan.transform_up(|plan| Ok(by(&plan)?.map_or(Transformed::no(plan), Transformed::yes)))?.data)
}
