//! The nodes of one stage.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::TaskContext;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use prost::Message;

use super::Plan;
use super::expressions::Converter;
use super::node::{Node, Source};
use crate::error::{Error, Result};
use crate::storage::{Access, Storage};

/// A node of a stage, on the client.
pub(in crate::distributed) struct Piece {
    pub plan: Plan,
    /// Of a leaf: the index of the task's input that has its rows or its files.
    pub input: Option<usize>,
    pub access: Access,
}

/// A list and not a tree, because a message can be nested only so deep.
#[derive(Message)]
#[prost(skip_debug)]
pub(in crate::distributed) struct Body {
    /// Each is a [`Node`], and comes after its children.
    #[prost(bytes, repeated, tag = 1)]
    nodes: Vec<Vec<u8>>,
    /// The session's [`Access`], as JSON, for files that are no table's.
    #[prost(bytes, tag = 2)]
    access: Vec<u8>,
}

impl Body {
    pub fn of(pieces: Vec<Piece>, access: &Access, context: &TaskContext) -> Result<Self> {
        // The filter of a partitioned join depends on all of its partitions, and a task has only some.
        let is_whole = |piece: &&Piece| {
            let join = piece.plan.downcast_ref::<HashJoinExec>();
            join.is_none_or(|join| *join.partition_mode() == PartitionMode::CollectLeft)
        };
        let filters = pieces.iter().filter(is_whole).flat_map(|piece| piece.plan.dynamic_expressions_produced());
        let fed: HashSet<_> = filters.filter_map(|filter| filter.expression_id()).collect();
        let converter = Converter::new(context);
        let encode = |Piece { plan, input, access }| {
            let mut node = Node::encode(&plan, access, Some(&fed), &converter)?;
            node.input = input.map(|index| index as u32);
            Ok(node.encode_to_vec())
        };
        let nodes = pieces.into_iter().map(encode).collect::<Result<_>>()?;
        if !converter.awaited.borrow().is_empty() {
            return Err(Error::unsupported("a subquery's value is needed before it has run"));
        }
        Ok(Self { nodes, access: serde_json::to_vec(access).map_err(Error::internal)? })
    }

    /// The plan of one task, and the context to run it in.
    pub fn plan(&self, inputs: &[Plan], storage: &Storage, context: TaskContext) -> Result<(Plan, Arc<TaskContext>)> {
        let files = storage.reached_by(serde_json::from_slice(&self.access).map_err(Error::invalid)?);
        let runtime =
            RuntimeEnv { object_store_registry: files.registry(), ..RuntimeEnv::clone(&context.runtime_env()) };
        let context = Arc::new(context.with_runtime(Arc::new(runtime)));
        let (converter, mut plans) = (Converter::new(&context), Vec::new());
        for node in &self.nodes {
            let node: Node = Message::decode(&node[..]).map_err(Error::invalid)?;
            let children = plans.split_off(plans.len().checked_sub(node.children as usize).ok_or_else(incomplete)?);
            let input = node.input.map(|index| inputs.get(index as usize).ok_or_else(incomplete)).transpose()?;
            let lists = input.filter(|_| !node.reads_rows()).map(lists_in).transpose()?;
            // The stage has its own way to merge partitions, which may keep their order.
            let rows = input.map(|rows| rows.downcast_ref().map_or(rows, CoalescePartitionsExec::input));
            let source = lists.as_deref().map(Source::FileLists).or(rows.map(Source::Rows));
            plans.push(node.decode(children, source, storage, &converter)?);
        }
        Ok((crate::optimizer::with_own_operators(crate::write::only_child(plans)?)?, Arc::clone(&context)))
    }
}

fn incomplete() -> Error {
    Error::invalid("a task's plan is incomplete")
}

/// Each partition of `input` is one value.
fn lists_in(input: &Plan) -> Result<Vec<&[u8]>> {
    fn list(partition: &[RecordBatch]) -> Option<&[u8]> {
        partition.first()?.columns().first()?.as_binary_opt::<i32>()?.iter().next()?
    }
    let source = input.downcast_ref::<DataSourceExec>();
    let memory = source.and_then(|source| source.data_source().downcast_ref::<MemorySourceConfig>());
    memory.and_then(|memory| memory.partitions().iter().map(|batches| list(batches)).collect()).ok_or_else(incomplete)
}
