//! The last optimizer rule of a session on a cluster. It puts each largest part of a plan that can
//! travel, and that reads or writes a table, under a [`ClusterExec`].

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::TaskContext;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning, replace_children_if_necessary};

use super::exec::{ClientExec, ClusterExec};
use super::joins::needs_all_probe_rows;
use super::stages::{is_gather, partitions};
use super::{Client, Plan};
use crate::distributed::wire::{self, STOCK};
use crate::files::Listed;
use crate::optimizer::{OwnExec, with_own_operators};

/// Nodes whose partition `n` needs only partition `n` of each input, or the whole of one that has
/// just one; and the exchanges, at which stages are cut.
const KNOWN_NODES: [&str; 24] = [
    "AggregateExec",
    "BoundedWindowAggExec",
    "BufferExec",
    "CoalescePartitionsExec",
    "CooperativeExec",
    "CrossJoinExec",
    "FewGroupsExec",
    "FilterExec",
    "ForgetExec",
    "GlobalLimitExec",
    "HashJoinExec",
    "InterleaveExec",
    "LocalLimitExec",
    "NestedLoopJoinExec",
    "PairExec",
    "ProjectionExec",
    "RepartitionExec",
    "SortExec",
    "SortExec(TopK)",
    "SortMergeJoinExec",
    "SortPreservingMergeExec",
    "UnnestExec",
    "WindowAggExec",
    "WriteExec",
];
/// Of rows in memory or of text files, which the client reads and sends along with the plan.
const MAX_SENT_BYTES: u64 = 32 << 20;
/// Of stages that feed one another. A scheduler cannot decode a deeper plan.
const MAX_DEPTH: usize = 20;

#[derive(Debug)]
pub(in crate::distributed) struct Placement(pub Arc<Client>);

/// A node, and what is known of the plan below it.
struct Assessed {
    plan: Plan,
    children: Vec<Assessed>,
    /// Why the node itself cannot run on an executor.
    obstacle: Option<String>,
    travels: bool,
    has_work: bool,
    depth: usize,
}

fn is_work(plan: &Plan) -> bool {
    wire::file_scan(plan.as_ref()).is_some() || wire::storage_of(plan.as_ref()).is_some()
}

fn has_work(plan: &Plan) -> bool {
    is_work(plan) || plan.children().into_iter().any(has_work)
}

fn is_exchange(plan: &Plan) -> bool {
    plan.is::<RepartitionExec>() || is_gather(plan)
}

/// Whether it is a leaf whose rows are few enough to be sent.
fn is_small_source(plan: &Plan) -> bool {
    let Some(source) = plan.downcast_ref::<DataSourceExec>().map(DataSourceExec::data_source) else {
        return plan.name() == "EmptyExec";
    };
    let in_memory = source.downcast_ref::<MemorySourceConfig>().map(|memory| {
        memory.partitions().iter().flatten().map(|batch| batch.get_array_memory_size() as u64).sum::<u64>()
    });
    let in_text = source.downcast_ref::<FileScanConfig>().filter(|_| !is_work(plan)).and_then(|scan| {
        let files = scan.file_groups.iter().flat_map(FileGroup::iter);
        files.map(|file| Some(file.extension::<Listed>()?.object.size)).sum()
    });
    in_memory.or(in_text).is_some_and(|bytes| bytes <= MAX_SENT_BYTES)
}

fn is_generator(plan: &Plan) -> bool {
    // A series loses its projection in the encoding.
    let is_series = plan.name() == "LazyMemoryExec" && !plan.schema().fields().is_empty();
    (is_series || plan.name() == "PlaceholderRowExec") && partitions(plan) == 1
}

/// Whether it is a light step over the gathered output of tasks, which is not worth a stage of its own.
fn is_last_step(plan: &Plan) -> bool {
    let is_light = matches!(plan.name(), "AggregateExec" | "FilterExec" | "GlobalLimitExec" | "ProjectionExec");
    is_light && plan.children().into_iter().all(|input| is_gather(input) || is_last_step(input))
}

impl Placement {
    fn assess(&self, plan: &Plan, context: &TaskContext) -> Assessed {
        let children: Vec<_> = plan.children().into_iter().map(|child| self.assess(child, context)).collect();
        let is_cut = is_exchange(plan) || plan.name() == "UnionExec" || plan.name().ends_with("JoinExec");
        let depth = children.iter().map(|child| child.depth).max().unwrap_or(0) + usize::from(is_cut);
        let is_known =
            KNOWN_NODES.contains(&plan.name()) && !matches!(plan.output_partitioning(), Partitioning::Range(_));
        let obstacle = match plan.name() {
            // A node above one that stays has no need of a reason.
            _ if children.iter().any(|child| !child.travels) => None,
            _ if depth > MAX_DEPTH => Some("the plan has too many stages for one job".to_owned()),
            "UnionExec" => None,
            _ if is_small_source(plan) => None,
            _ if is_known || is_generator(plan) || is_work(plan) => {
                wire::check(plan, &self.0.storage, context).err().map(|error| error.to_string())
            }
            "CommitExec" => Some("the client commits".to_owned()),
            "DataSourceExec" => Some("executors read only tables and Parquet files".to_owned()),
            name => Some(format!("executors do not run {name}")),
        };
        Assessed {
            travels: obstacle.is_none() && children.iter().all(|child| child.travels),
            has_work: is_work(plan) || children.iter().any(|child| child.has_work),
            plan: Arc::clone(plan),
            children,
            obstacle,
            depth,
        }
    }

    /// `is_regrouped` says that the node above doesn't count on which rows are in which partition.
    fn place(&self, node: Assessed, is_regrouped: bool, obstacles: &mut Vec<String>) -> Result<Plan> {
        let Assessed { plan, .. } = &node;
        // Ballista need not hash as DataFusion does.
        let can_end_here = is_regrouped || !matches!(plan.output_partitioning(), Partitioning::Hash(..));
        if node.travels && node.has_work && can_end_here && !is_exchange(plan) && !is_last_step(plan) {
            return Ok(Arc::new(ClusterExec::new(for_executors(plan)?, Arc::clone(&self.0))));
        }
        obstacles.extend(node.obstacle.filter(|obstacle| !obstacles.contains(obstacle)));
        let is_regrouped = is_exchange(&node.plan);
        let children = node.children.into_iter().map(|child| self.place(child, is_regrouped, obstacles));
        replace_children_if_necessary(node.plan, children.collect::<Result<_>>()?).map(OwnExec::over)
    }
}

fn for_executors(plan: &Plan) -> Result<Plan> {
    if is_small_source(plan) {
        return Ok(ClientExec::over(Arc::clone(plan), vec!["its rows are sent with the plan".to_owned()]));
    }
    let mut children: Vec<_> = plan.children().into_iter().map(for_executors).collect::<Result<_>>()?;
    if plan.is::<RepartitionExec>() && !matches!(plan.output_partitioning(), Partitioning::Hash(..)) {
        // Dealing rows out in turn is not worth a shuffle.
        return crate::write::only_child(children);
    }
    if let Some(probe) = children.last_mut().filter(|probe| needs_all_probe_rows(plan) && partitions(probe) > 1) {
        *probe = Arc::new(CoalescePartitionsExec::new(Arc::clone(probe)));
    }
    replace_children_if_necessary(Arc::clone(plan), children)
}

impl PhysicalOptimizerRule for Placement {
    fn name(&self) -> &str {
        "nunatak_placement"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        // An application's table may have had a plan made and placed for its own scan.
        let unmarked = |plan: Plan| match plan.children()[..] {
            [input] if plan.is::<ClusterExec>() || plan.is::<ClientExec>() => Ok(Transformed::yes(Arc::clone(input))),
            // DataFusion's node travels, and the executor puts our operator round it again.
            _ if let Some(own) = plan.downcast_ref::<OwnExec>() => Ok(Transformed::yes(Arc::clone(&own.stock))),
            _ => Ok(Transformed::no(Arc::clone(&plan))),
        };
        let plan = plan.transform_up(unmarked)?.data;
        if !has_work(&plan) {
            return Ok(ClientExec::over(with_own_operators(plan)?, vec!["it reads no table".to_owned()]));
        }
        let runtime =
            RuntimeEnv { object_store_registry: self.0.storage.registry(), ..(**STOCK.runtime_env()).clone() };
        let context = TaskContext::from(&*STOCK).with_session_config(options.clone().into());
        let (assessed, mut obstacles) = (self.assess(&plan, &context.with_runtime(Arc::new(runtime))), Vec::new());
        let plan = self.place(assessed, true, &mut obstacles)?;
        Ok(if plan.is::<ClusterExec>() { plan } else { ClientExec::over(plan, obstacles) })
    }
}
