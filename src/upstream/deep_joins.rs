//! At each join, several of DataFusion's rules work out the statistics of all that lies below it, and the join's keys are
//! offered as a filter to all those nodes. A filter too works them out whenever it is rebuilt. So a chain of joins or filters
//! is planned in quadratic time.
//!
//! While the rules run, a long chain has a cut after every so many of them. A cut knows its statistics, and lets no filter pass.
//!
//! Reported in part at <https://github.com/apache/datafusion/issues/20184>.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, StatisticsArgs};
use datafusion::physical_plan::{StatisticsContext, replace_children_if_necessary};

use super::fence::Plan;
use crate::write::only_child;

/// More than people write by hand, so that ordinary queries keep all their filters.
const MAX_LINKS: usize = 32;

#[derive(Debug)]
pub(super) struct CutJoins;

impl PhysicalOptimizerRule for CutJoins {
    fn name(&self) -> &str {
        "nunatak_cut_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        Ok(with_cuts(plan)?.0)
    }
}

/// Also gives the most joins and filters on a path from the top of the plan to a cut.
fn with_cuts(plan: Plan) -> Result<(Plan, usize)> {
    let is_link = plan.name().ends_with("JoinExec") || plan.is::<FilterExec>();
    let (mut inputs, mut links) = (Vec::new(), 0);
    for input in plan.children() {
        match with_cuts(Arc::clone(input))? {
            (input, MAX_LINKS..) if is_link => {
                let known = StatisticsContext::new().compute(input.as_ref(), &StatisticsArgs::new())?;
                inputs
                    .push(Arc::new(CutExec { input, statistics: Arc::new(Statistics::clone(&known).to_inexact()) })
                        as Plan);
            }
            (input, below) => {
                inputs.push(input);
                links = links.max(below);
            }
        }
    }
    Ok((replace_children_if_necessary(plan, inputs)?, links + usize::from(is_link)))
}

#[derive(Debug)]
pub(super) struct RemoveCuts;

impl PhysicalOptimizerRule for RemoveCuts {
    fn name(&self) -> &str {
        "nunatak_remove_cuts"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let uncut = |plan: Plan| {
            let input = plan.downcast_ref::<CutExec>().map(|cut| Arc::clone(&cut.input));
            Ok(input.map_or(Transformed::no(plan), Transformed::yes))
        };
        Ok(plan.transform_up(uncut)?.data)
    }
}

#[derive(Debug)]
struct CutExec {
    input: Plan,
    statistics: Arc<Statistics>,
}

impl DisplayAs for CutExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for CutExec {
    fn name(&self) -> &str {
        "CutExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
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

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { input: only_child(children)?, statistics: Arc::clone(&self.statistics) }))
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(Arc::clone(&self.statistics))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }
}
