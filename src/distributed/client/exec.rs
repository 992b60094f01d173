//! The nodes that mark, in a plan, where its parts run.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::output::Output;
use super::stages::partitions;
use super::{Client, Plan};
use crate::distributed::wire::restamped;
use crate::write::only_child;

type Job = Shared<BoxFuture<'static, crate::error::Result<Arc<Output>>>>;

/// Runs the plan below it on the cluster, as one job for all its partitions.
#[derive(Debug)]
pub(super) struct ClusterExec {
    input: Plan,
    client: Arc<Client>,
    metrics: ExecutionPlanMetricsSet,
    /// The latest job, for each partition that has not taken it yet. It ends with its last holder.
    untaken: Mutex<Vec<Option<Job>>>,
    properties: Arc<PlanProperties>,
}

impl ClusterExec {
    pub fn new(input: Plan, client: Arc<Client>) -> Self {
        let partitioning = Partitioning::UnknownPartitioning(partitions(&input));
        let properties = Arc::new(PlanProperties::clone(input.properties()).with_partitioning(partitioning));
        Self { input, client, metrics: ExecutionPlanMetricsSet::new(), untaken: Mutex::default(), properties }
    }

    fn job(&self, partition: usize, context: Arc<TaskContext>) -> Job {
        let mut untaken = self.untaken.lock();
        untaken.get_mut(partition).and_then(Option::take).unwrap_or_else(|| {
            let job = Arc::clone(&self.client).run(Arc::clone(&self.input), context, self.metrics.clone());
            let job = job.boxed().shared();
            *untaken = (0..partitions(&self.input)).map(|other| (other != partition).then(|| job.clone())).collect();
            job
        })
    }
}

impl DisplayAs for ClusterExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let name = if format == DisplayFormatType::TreeRender { "" } else { "ClusterExec: " };
        write!(f, "{name}on the executors of {}", self.client.scheduler)
    }
}

impl ExecutionPlan for ClusterExec {
    fn name(&self) -> &str {
        "ClusterExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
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
        Ok(Arc::new(Self::new(only_child(children)?, Arc::clone(&self.client))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (job, schema) = (self.job(partition, context), self.schema());
        let batches = stream::once(async move { job.await?.fetch(partition).await }).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches.map(move |batch| restamped(&batch?, &schema)),
        )))
    }
}

/// Says that the plan below it, down to any [`ClusterExec`], runs on the client, and why.
#[derive(Debug)]
pub(super) struct ClientExec {
    input: Plan,
    reasons: Vec<String>,
}

impl ClientExec {
    pub fn over(input: Plan, reasons: Vec<String>) -> Plan {
        Arc::new(Self { input, reasons })
    }
}

impl DisplayAs for ClientExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let name = if format == DisplayFormatType::TreeRender { "" } else { "ClientExec: " };
        match self.reasons.join("; ") {
            none if none.is_empty() => write!(f, "{name}on the client"),
            reasons => write!(f, "{name}on the client ({reasons})"),
        }
    }
}

impl ExecutionPlan for ClientExec {
    fn name(&self) -> &str {
        "ClientExec"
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

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Self::over(only_child(children)?, self.reasons.clone()))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }
}
