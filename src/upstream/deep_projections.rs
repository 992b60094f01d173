//! DataFusion merges projections however deep the merged expression gets, and it plans nested calls in cubic time. A chain of
//! WITH queries that each add to a column would become one such expression.
//!
//! It never merges two projections if the upper one reads a computed column twice. So that is what a projection is made to do
//! where a column's expression would get too deep.
//!
//! A filter that moves down a physical plan takes in the expressions of each projection that it passes, and can double at
//! each. So a filter on a computed column stays above a stack of them.

use std::collections::HashMap;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::projection::ProjectionExec;

use super::fence::Plan;
use super::rules::fold;
use super::shield::Shield;

const MAX_DEPTH: usize = 16;

/// A filter on a computed column passes at most this many projections that compute something.
const MAX_STACK: usize = 4;

fn computed_columns(plan: &Plan) -> Vec<usize> {
    let exprs = plan.downcast_ref::<ProjectionExec>().map_or(&[][..], ProjectionExec::expr);
    (0..exprs.len()).filter(|index| !exprs[*index].expr.is::<Column>()).collect()
}

/// The columns of a node that no filter may pass on.
pub(super) fn impassable(plan: &Plan) -> Result<Vec<usize>> {
    let (computed, mut stack) = (computed_columns(plan), 0);
    let is_deep = |node: &Plan| {
        stack += usize::from(!computed_columns(node).is_empty());
        Ok(stack > MAX_STACK)
    };
    Ok(if !computed.is_empty() && plan.exists(is_deep)? { computed } else { Vec::new() })
}

#[derive(Debug)]
pub(crate) struct DeepProjections;

impl AnalyzerRule for DeepProjections {
    fn name(&self) -> &str {
        "nunatak_deep_projections"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        // How deep each computed column would be after merging. A mix-up of two names changes no result.
        let mut depths = HashMap::<String, usize>::new();
        let rewritten = plan.transform_up_with_subqueries(|mut plan| {
            let names = NamePreserver::new_for_projection();
            let LogicalPlan::Projection(projection) = &mut plan else { return Ok(Transformed::no(plan)) };
            let mut own_depths = Vec::new();
            for (expr, field) in projection.expr.iter_mut().zip(projection.schema.fields()) {
                let of_column = |part: &Expr| part.try_as_col().and_then(|column| depths.get(&column.name)).copied();
                let is_deep = |part: &Expr| of_column(part).is_some_and(|depth| depth > MAX_DEPTH);
                if expr.try_as_col().is_none() && expr.exists(|part| Ok(is_deep(part)))? {
                    let name = names.save(expr);
                    let twice = |part: Expr| {
                        Ok(if is_deep(&part) {
                            Transformed::yes(Shield::AsWritten.call(vec![part; 2]))
                        } else {
                            Transformed::no(part)
                        })
                    };
                    *expr = name.restore(std::mem::take(expr).transform_up(twice)?.data);
                    own_depths.push((field.name().clone(), 1));
                    continue;
                }
                let depth = fold(expr, &|part, operands: Vec<usize>| match operands.into_iter().max() {
                    Some(deepest) => deepest + usize::from(!matches!(part, Expr::Alias(_))),
                    None => of_column(part).unwrap_or(0),
                });
                own_depths.extend((depth > 0).then(|| (field.name().clone(), depth)));
            }
            depths.extend(own_depths);
            Ok(Transformed::yes(plan))
        });
        Ok(rewritten?.data)
    }
}
