//! Encodes one plan node, without its children and its files.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::protobuf::{self, PhysicalExprNode, PhysicalPlanNode};
use prost::Message;
use serde::{Deserialize, Serialize};

use super::Plan;
use super::expressions::Converter;
use super::input::{Fact, InputExec};
use super::pinned::TableSpec;
use crate::error::{Error, Result};
use crate::optimizer::FewGroupsExec;
use crate::scan::wire::{PlannedScan, ScanSpec};
use crate::storage::{Access, Storage};
use crate::upkeep::PairExec;
use crate::upstream::{ForgetExec, Kept};
use crate::write::only_child;
use crate::write::wire::{WriteSpec, target};

#[derive(Message)]
#[prost(skip_debug)]
pub(super) struct Node {
    /// A [`Kind`], as JSON.
    #[prost(bytes, tag = 1)]
    kind: Vec<u8>,
    #[prost(uint32, tag = 2)]
    pub children: u32,
    /// Of a leaf: the task's input that has its rows or its files.
    #[prost(uint32, optional, tag = 3)]
    pub input: Option<u32>,
    #[prost(message, optional, boxed, tag = 4)]
    stock: Option<Box<PhysicalPlanNode>>,
    #[prost(message, repeated, tag = 5)]
    exprs: Vec<PhysicalExprNode>,
    #[prost(message, optional, tag = 6)]
    schema: Option<protobuf::Schema>,
}

#[derive(Serialize, Deserialize)]
enum Kind {
    /// DataFusion's own.
    Stock,
    FewGroups,
    Forget(Kept),
    Input(Vec<Fact>),
    Pair {
        change_type: Option<usize>,
        has_updates: bool,
    },
    Scan(Box<(TableSpec, ScanSpec, Access)>),
    Write(Box<(WriteSpec, Access)>),
}

/// What a leaf reads.
pub(super) enum Source<'a> {
    Rows(&'a Plan),
    FileLists(&'a [&'a [u8]]),
}

/// Of a table, or of Parquet files that a statement names. Another's may have state that we don't know of.
pub(in crate::distributed) fn file_scan(plan: &dyn ExecutionPlan) -> Option<PlannedScan<'_>> {
    PlannedScan::of(plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()?)
}

/// That of the table which a node reads or writes.
pub(in crate::distributed) fn storage_of(plan: &dyn ExecutionPlan) -> Option<&Storage> {
    let read = file_scan(plan).map(|scan| scan.table().storage());
    read.or(target(plan).map(|(storage, _)| storage))
}

impl Node {
    /// A scan keeps only the dynamic filters whose ids are `fed`, since nothing would tighten the others.
    pub fn encode(plan: &Plan, access: Access, fed: Option<&HashSet<u64>>, converter: &Converter) -> Result<Self> {
        let mut node = Self { children: plan.children().len() as u32, ..Self::default() };
        let mut stock = |plan: &Plan| converter.encode_node(plan).map(|stock| node.stock = Some(Box::new(stock)));
        let (kind, exprs) = if let Some(scan) = file_scan(plan.as_ref()) {
            let is_fed = |id| fed.is_none_or(|fed| fed.contains(&id));
            let filters = scan.filters().filter(|filter| filter.expression_id().is_none_or(is_fed));
            (Kind::Scan(Box::new((TableSpec::of(scan.table()), scan.spec(), access))), filters.cloned().collect())
        } else if let Some((spec, conditions)) = WriteSpec::of(plan.as_ref()) {
            (Kind::Write(Box::new((spec, access))), conditions)
        } else if let Some(pair) = plan.downcast_ref::<PairExec>() {
            (Kind::Pair { change_type: pair.change_type, has_updates: pair.has_updates }, Vec::new())
        } else if let Some(few) = plan.downcast_ref::<FewGroupsExec>() {
            stock(&(Arc::clone(&few.aggregate) as Plan)).map(|()| (Kind::FewGroups, Vec::new()))?
        } else if let Some(forget) = plan.downcast_ref::<ForgetExec>() {
            (Kind::Forget(forget.kept.clone()), Vec::new())
        } else if let Some(input) = plan.downcast_ref::<InputExec>() {
            node.schema = Some(plan.schema().as_ref().try_into().map_err(Error::unsupported)?);
            let (facts, exprs) = input.facts(converter);
            (Kind::Input(facts), exprs)
        } else {
            stock(plan).map(|()| (Kind::Stock, Vec::new()))?
        };
        Ok(Self {
            kind: serde_json::to_vec(&kind).map_err(Error::internal)?,
            exprs: converter.encode_all(&exprs)?,
            ..node
        })
    }

    pub fn reads_rows(&self) -> bool {
        self.schema.is_some()
    }

    /// `storage` is this process's own.
    pub fn decode(
        &self,
        children: Vec<Plan>,
        source: Option<Source>,
        storage: &Storage,
        converter: &Converter,
    ) -> Result<Plan> {
        let incomplete = || Error::invalid("a task's plan is incomplete");
        let stock =
            |children| Ok::<_, Error>(converter.decode_node(self.stock.as_ref().ok_or_else(incomplete)?, children)?);
        Ok(match (serde_json::from_slice(&self.kind).map_err(Error::invalid)?, source) {
            (Kind::Stock, None) => stock(children)?,
            (Kind::FewGroups, None) => stock(children).map(|plan| FewGroupsExec::over(&plan).unwrap_or(plan))?,
            (Kind::Forget(kept), None) => ForgetExec::over(only_child(children)?, kept)?,
            (Kind::Pair { change_type, has_updates }, None) => {
                Arc::new(PairExec::new(only_child(children)?, change_type, has_updates)?)
            }
            (Kind::Write(write), None) => {
                let (input, (spec, access)) = (only_child(children)?, *write);
                spec.plan(converter.decode_all(&self.exprs, &input.schema())?, input, &storage.reached_by(access))?
            }
            (Kind::Scan(scan), Some(Source::FileLists(lists))) => {
                let (table, spec, access) = *scan;
                let filters = converter.decode_all(&self.exprs, &spec.schema())?;
                spec.plan(table.on(storage.reached_by(access)), filters, lists, converter.context.memory_pool())?
            }
            (Kind::Input(facts), Some(Source::Rows(rows))) => {
                let schema = Schema::try_from(self.schema.as_ref().ok_or_else(incomplete)?).map_err(Error::invalid)?;
                let exprs = converter.decode_all(&self.exprs, &schema)?;
                InputExec::over(Arc::clone(rows), Arc::new(schema), facts, exprs)?
            }
            _ => return Err(incomplete()),
        })
    }
}
