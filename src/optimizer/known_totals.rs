//! Answers `SELECT min(a), max(b), count(*) FROM t` from the table's metadata, where that proves each of them.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::{Column, Literal, lit};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion::physical_plan::projection::ProjectionExec;

use crate::scan::WholeFiles;

type Plan = Arc<dyn ExecutionPlan>;

/// Runs before any rule puts a node between the two steps of an aggregate.
#[derive(Debug)]
pub(super) struct KnownTotals;

impl PhysicalOptimizerRule for KnownTotals {
    fn name(&self) -> &str {
        "nunatak_known_totals"
    }

    /// A literal is never NULL, though the total that it stands for could have been.
    fn schema_check(&self) -> bool {
        false
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let replace = |plan: Plan| {
            let Some(totals) = totals(&plan) else { return Ok(Transformed::no(plan)) };
            let schema = plan.schema();
            let columns = totals.into_iter().map(lit).zip(schema.fields().iter().map(|field| field.name().clone()));
            let one_row = Arc::new(PlaceholderRowExec::new(Arc::new(Schema::empty())));
            Ok(Transformed::yes(Arc::new(ProjectionExec::try_new(columns, one_row)?) as Plan))
        };
        Ok(plan.transform_down(replace)?.data)
    }
}

fn totals(plan: &Plan) -> Option<Vec<ScalarValue>> {
    let last = plan.downcast_ref::<AggregateExec>().filter(|last| *last.mode() == AggregateMode::Final)?;
    let first = last.input().downcast_ref::<AggregateExec>().filter(|first| *first.mode() == AggregateMode::Partial)?;
    let is_plain = first.group_expr().is_true_no_grouping() && first.filter_expr().iter().all(Option::is_none);
    let names = || first.aggr_expr().iter().map(|call| call.fun().name());
    // A count alone is left to DataFusion's rule.
    let are_candidates =
        names().all(|name| matches!(name, "min" | "max" | "count")) && names().any(|name| name != "count");
    let files = (is_plain && are_candidates).then(|| WholeFiles::of(first.input().as_ref()))??;
    let total = |call: &Arc<AggregateFunctionExpr>| {
        let [argument] = &call.expressions()[..] else { return None };
        let total = match call.fun().name() {
            "count" if call.is_distinct() || argument.downcast_ref::<Literal>()?.value().is_null() => None,
            "count" => files.row_count().map(ScalarValue::from),
            name => files.extreme(argument.downcast_ref::<Column>()?.index(), name == "max"),
        };
        total.filter(|total| total.data_type() == *call.field().data_type())
    };
    first.aggr_expr().iter().map(total).collect()
}
