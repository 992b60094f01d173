//! Hides from DataFusion's simplifier the expressions that it would rewrite into something else.

mod boolean_case;
mod casts;
mod in_lists;
mod regex;
mod xor;

use std::collections::HashMap;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;

use self::in_lists::{has_null_item, list_operand, with_both_zeros};
use super::null_structs::with_null_fields;
use super::rules::{Failures, rewrite_expressions};
use super::shield::Shield;

/// Runs after type coercion, so that it sees the casts that nobody wrote.
#[derive(Debug)]
pub(crate) struct Shields(pub Failures);

impl AnalyzerRule for Shields {
    fn name(&self) -> &str {
        "nunatak_shields"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewritten = plan.transform_up_with_subqueries(|plan| match plan {
            LogicalPlan::Unnest(unnest) if !unnest.struct_type_columns.is_empty() => with_null_fields(unnest),
            other => self.shield(other),
        });
        Ok(rewritten?.data)
    }
}

impl Shields {
    fn shield(&self, plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        let mut lists = HashMap::<Expr, usize>::new();
        plan.apply_expressions(|root| {
            root.apply(|expr| {
                if let Some(operand) = list_operand(expr) {
                    *lists.entry(operand.clone()).or_default() += 1;
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })?;
        rewrite_expressions(plan, |expr, schema| {
            let is_shared = list_operand(&expr).is_some_and(|operand| lists.get(operand) != Some(&1));
            let is_hidden = is_shared || has_null_item(&expr) || casts::changes_value(&expr, schema);
            let mut expr = with_both_zeros(expr, schema)?;
            expr.transformed |= xor::shield(&mut expr.data)
                || in_lists::shield_items(&mut expr.data)
                || regex::shield(&mut expr.data, schema)?
                || boolean_case::shield(&mut expr.data, schema, self.0);
            Ok(if is_hidden { Transformed::yes(Shield::AsWritten.call(vec![expr.data])) } else { expr })
        })
    }
}
