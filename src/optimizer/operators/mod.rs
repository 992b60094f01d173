//! Our own ways to run some of DataFusion's nodes, because they are faster or because they can spill.
//!
//! DataFusion's rules know only DataFusion's nodes. So a plan is made of those, and a last rule puts an [`OwnExec`] round each
//! one that an [`Operator`] can run. The node inside still gives the plan its columns, its properties and its line in EXPLAIN.

mod aggregate;
mod exchange;
mod hashing;
mod join;
mod sizes;
mod sort;
mod spill;
mod task;
mod unnest;
mod window;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties};
use datafusion::physical_plan::{Statistics, StatisticsArgs, replace_children_if_necessary};

use self::aggregate::TopGroups;
pub(super) use self::sizes::held;
use self::sort::FirstRows;
pub(super) use self::spill::{SpillFile, Spiller};
use self::task::{Output, Task};

type Plan = Arc<dyn ExecutionPlan>;

#[async_trait]
trait Operator: fmt::Debug + Send + Sync {
    /// Makes the rows of one partition.
    async fn run(self: Arc<Self>, task: Task, output: &mut Output) -> Result<()>;
}

#[derive(Debug)]
pub(super) struct OwnOperators;

impl PhysicalOptimizerRule for OwnOperators {
    fn name(&self) -> &str {
        "nunatak_own_operators"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        with_own_operators(plan)
    }
}

pub(crate) fn with_own_operators(plan: Plan) -> Result<Plan> {
    let hinted = plan.transform_down(|node| {
        let hinted =
            sort::with_first_rows(&node)?.map_or_else(|| aggregate::with_top_groups(&node), |own| Ok(Some(own)))?;
        Ok(hinted.map_or(Transformed::no(node), Transformed::yes))
    })?;
    Ok(hinted.data.transform_up(|node| Ok(Transformed::yes(OwnExec::over(node))))?.data)
}

/// Which rows a node may drop, because a node further up would drop them anyway.
#[derive(Debug, Clone)]
enum Hint {
    /// For a sort below a window whose rank is filtered.
    FirstRows(FirstRows),
    /// For a node that passes its rows on to an aggregate.
    TopGroups(TopGroups),
}

#[derive(Debug)]
pub(crate) struct OwnExec {
    pub stock: Plan,
    operator: Arc<dyn Operator>,
    hint: Option<Hint>,
    metrics: ExecutionPlanMetricsSet,
}

impl OwnExec {
    /// Gives `stock` back if no operator can run it.
    pub fn over(stock: Plan) -> Plan {
        Self::keeping(stock, None)
    }

    fn keeping(stock: Plan, hint: Option<Hint>) -> Plan {
        // Our operators wait for more rows than an endless stream may have yet.
        if stock.children().iter().any(|input| input.boundedness().is_unbounded()) {
            return stock;
        }
        let operator = match &hint {
            Some(Hint::FirstRows(first)) => sort::operator(&stock, Some(first.clone())),
            Some(Hint::TopGroups(top)) => top.operator(&stock),
            None => join::operator(&stock)
                .or_else(|| sort::operator(&stock, None))
                .or_else(|| window::operator(&stock))
                .or_else(|| unnest::operator(&stock))
                .or_else(|| exchange::operator(&stock))
                .or_else(|| aggregate::operator(&stock)),
        };
        match operator {
            Some(operator) => Arc::new(Self { stock, operator, hint, metrics: ExecutionPlanMetricsSet::new() }),
            None => stock,
        }
    }
}

impl DisplayAs for OwnExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.stock.fmt_as(format, f)?;
        let (name, count) = match &self.hint {
            Some(Hint::FirstRows(first)) => ("first_rows", first.count),
            Some(Hint::TopGroups(top)) => ("top_groups", top.count),
            None => return Ok(()),
        };
        if format == DisplayFormatType::TreeRender {
            writeln!(f, "{name}={count}")
        } else {
            write!(f, ", {name}={count}")
        }
    }
}

impl ExecutionPlan for OwnExec {
    fn name(&self) -> &str {
        self.stock.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.stock.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.stock.children()
    }

    // An application's table may plan a query for its scan, which is then optimized a second time.
    fn input_distribution_requirements(&self) -> datafusion::physical_plan::InputDistributionRequirements {
        self.stock.input_distribution_requirements()
    }

    fn required_input_ordering(&self) -> Vec<Option<datafusion::physical_expr::OrderingRequirements>> {
        self.stock.required_input_ordering()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        self.stock.benefits_from_input_partitioning()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.stock.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Self::keeping(replace_children_if_necessary(Arc::clone(&self.stock), children)?, self.hint.clone()))
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        Ok(Self::keeping(Arc::clone(&self.stock).reset_state()?, self.hint.clone()))
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<datafusion::physical_plan::ChildStats> {
        self.stock.child_stats_requests(partition)
    }

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        self.stock.statistics_from_inputs(inputs, args)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        Ok(task::start(self, partition, context))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
