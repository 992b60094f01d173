//! Whether a node can travel. DataFusion's encoding drops what it has no field for, without a word.

use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::expressions::DynamicFilterPhysicalExpr;
use datafusion::physical_expr::split_conjunction;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::displayable;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use prost::Message;

use super::Plan;
use super::expressions::Converter;
use super::node::{Node, Source, file_scan};
use crate::error::{Error, Result};
use crate::storage::{Access, Storage};
use crate::write::wire::target;

/// Fails, with the reason, unless the node comes out of its encoding as it went in.
pub(in crate::distributed) fn check(plan: &Plan, storage: &Storage, context: &TaskContext) -> Result<()> {
    let scan = file_scan(plan.as_ref());
    let is_private = match (&scan, target(plan.as_ref())) {
        (Some(scan), _) => scan.first_path().is_some_and(|path| scan.table().storage().is_private(&path)),
        (None, target) => target.is_some_and(|(storage, folder)| storage.is_private(folder)),
    };
    if is_private {
        return Err(Error::unsupported("executors lack the application's object store"));
    }
    let converter = Converter::new(context);
    let copy = Node::encode(plan, Access::default(), None, &converter).and_then(|node| {
        let (node, children) = (node.encode_to_vec(), plan.children().into_iter().cloned().collect());
        let node: Node = Message::decode(&node[..]).map_err(Error::invalid)?;
        node.decode(children, scan.map(|_| Source::FileLists(&[])), storage, &converter)
    });
    // The copy works out for itself which columns can be null.
    let columns = |plan: &Plan| -> Vec<_> {
        plan.schema().fields().iter().map(|field| field.as_ref().clone().with_nullable(true)).collect()
    };
    let awaited = converter.awaited.take();
    let as_sent = |plan: &Plan| awaited.iter().fold(describe(plan), |text, subquery| text.replace(subquery, "NULL"));
    let is_same = |copy: &Plan| columns(copy) == columns(plan) && as_sent(copy) == as_sent(plan);
    match converter.functions.missing.lock().take() {
        Some(name) => Err(Error::unsupported(format!("executors lack the function {name}"))),
        None if copy.as_ref().is_ok_and(is_same) => Ok(()),
        None => Err(Error::unsupported(format!("this {} cannot be sent to executors", plan.name()))),
    }
}

/// What decides the node's rows. Its display leaves out the options of its functions.
fn describe(plan: &Plan) -> String {
    let source = plan.downcast_ref().map(DataSourceExec::data_source);
    if let Some(config) = source.and_then(|source| source.downcast_ref::<FileScanConfig>()) {
        let filter = config.file_source.filter();
        let exact = filter.iter().flat_map(split_conjunction).filter(|part| !part.is::<DynamicFilterPhysicalExpr>());
        return format!("{:?} {:?}", exact.map(ToString::to_string).collect::<Vec<_>>(), config.limit);
    }
    let bounded = plan.downcast_ref().map(BoundedWindowAggExec::window_expr);
    let windows = bounded.or(plan.downcast_ref().map(WindowAggExec::window_expr)).unwrap_or_default();
    // A window function shows these in no other way.
    let marks = ["filter: Some(", "ignore_nulls: true", "is_reversed: true"];
    let windows = windows.iter().map(|one| format!("{one:?}")).map(|text| marks.map(|mark| text.contains(mark)));
    let aggregates = plan.downcast_ref().map_or(&[][..], AggregateExec::aggr_expr).iter();
    let aggregates = aggregates.map(|one| [one.is_distinct(), one.ignore_nulls(), one.is_reversed()]);
    format!("{} {:?}", displayable(plan.as_ref()).one_line(), windows.chain(aggregates).collect::<Vec<_>>())
}
