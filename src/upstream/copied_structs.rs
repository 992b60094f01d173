//! DataFusion moves the reading of a struct's field down the plan, and where the struct is computed it computes it again for
//! each field. So the fields of a struct that holds `random()` disagree, and `from_json` parses its text many times.
//!
//! The move stops at a projection that renames a column. So the struct is computed under another name, and a projection above
//! gives it its own. Unless that one has taken over some reads of fields, the rule that merges projections removes it again.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, ExpressionPlacement, LogicalPlan, Projection, ident};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::rules::{Rule, Stock};

pub(super) fn install(rules: Vec<Rule>) -> Vec<Rule> {
    Stock::ExtractLeaves.preceded(rules, Arc::new(KeepComputedStructs))
}

#[derive(Debug)]
struct KeepComputedStructs;

impl OptimizerRule for KeepComputedStructs {
    fn name(&self) -> &str {
        "nunatak_copied_structs"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Projection(projection) = &plan else { return Ok(Transformed::no(plan)) };
        let is_computed = |place: &usize| {
            projection.schema.field(*place).data_type().is_nested()
                && projection.expr[*place].placement() == ExpressionPlacement::KeepInPlace
        };
        let computed: Vec<_> = (0..projection.expr.len()).filter(is_computed).collect();
        if computed.is_empty() {
            return Ok(Transformed::no(plan));
        }
        let mut inner = projection.expr.clone();
        let mut outer: Vec<_> = projection.schema.columns().into_iter().map(Expr::Column).collect();
        for place in computed {
            let (name, (table, field)) =
                (config.alias_generator().next("__struct"), projection.schema.qualified_field(place));
            outer[place] = ident(&name).alias_qualified(table.cloned(), field.name());
            match &mut inner[place] {
                // An alias can carry the column's metadata.
                Expr::Alias(alias) => (alias.relation, alias.name) = (None, name),
                other => *other = std::mem::take(other).alias(name),
            }
        }
        let inner = LogicalPlan::Projection(Projection::try_new(inner, Arc::clone(&projection.input))?);
        Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(outer, Arc::new(inner))?)))
    }
}
