//! A window fails if DataFusion cannot prove that its rows are sorted by the PARTITION BY key, even straight after a sort
//! by that key. It cannot for a key such as `abs(id % 2)`, so that becomes a column first.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, Window, col};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalSortExpr, create_physical_expr};

use super::repeated_sort_keys::without_repeated_keys;
use super::rules::rewrite_expressions;

/// It runs last, because other rules change keys.
#[derive(Debug)]
pub(super) struct SortKeys;

impl OptimizerRule for SortKeys {
    fn name(&self) -> &str {
        "nunatak_sort_keys"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        match &plan {
            LogicalPlan::Aggregate(_) => rewrite_expressions(plan, |expr, _| Ok(without_repeated_keys(expr))),
            LogicalPlan::Window(window) if has_unprovable_key(window)? => {
                with_keys_as_columns(window, config).map(Transformed::yes)
            }
            _ => Ok(Transformed::no(plan)),
        }
    }
}

/// Whether DataFusion can't tell that rows sorted by `key` are in its order, as with `abs(id % 2)`.
fn is_unprovable(key: &Expr, schema: &DFSchema) -> bool {
    let Ok(key) = create_physical_expr(key, schema, &ExecutionProps::new(), &Default::default()) else { return false };
    let order = [PhysicalSortExpr::new_default(key)];
    let sorted = EquivalenceProperties::new_with_orderings(Arc::clone(schema.inner()), [order.clone()]);
    !sorted.ordering_satisfy(order).unwrap_or(false)
}

fn has_unprovable_key(window: &Window) -> Result<bool> {
    let has_one = |expr: &Expr| {
        let Expr::WindowFunction(call) = expr else { return Ok(false) };
        Ok(call.params.partition_by.iter().any(|key| is_unprovable(key, window.input.schema())))
    };
    window.window_expr.iter().try_fold(false, |found, call| Ok(found || call.exists(has_one)?))
}

/// Computes each such PARTITION BY key below the window, which insists on that proof.
fn with_keys_as_columns(window: &Window, config: &dyn OptimizerConfig) -> Result<LogicalPlan> {
    let (schema, mut computed) = (window.input.schema(), Vec::<(Expr, String)>::new());
    let mut replace_keys = |mut expr: Expr| {
        let Expr::WindowFunction(call) = &mut expr else { return Ok(Transformed::no(expr)) };
        for key in call.params.partition_by.iter_mut().filter(|key| is_unprovable(key, schema)) {
            let known = computed.iter().find(|(other, _)| other == key).map(|(_, name)| name.clone());
            let name = known.unwrap_or_else(|| {
                let name = config.alias_generator().next("__partition_key");
                computed.push((key.clone(), name.clone()));
                name
            });
            *key = col(name);
        }
        Ok(Transformed::yes(expr))
    };
    let names = window.schema.fields().iter().skip(schema.fields().len());
    let calls = window.window_expr.iter().zip(names).map(|(call, field)| {
        Ok(call.clone().transform_up(&mut replace_keys)?.data.unalias_nested().data.alias(field.name()))
    });
    let calls = calls.collect::<Result<_>>()?;
    let columns = |schema: &DFSchema| schema.columns().into_iter().map(Expr::Column).collect::<Vec<_>>();
    let keys = computed.into_iter().map(|(key, name)| key.unalias().alias(name));
    let input = Projection::try_new(columns(schema).into_iter().chain(keys).collect(), Arc::clone(&window.input))?;
    let inner = LogicalPlan::Window(Window::try_new(calls, Arc::new(LogicalPlan::Projection(input)))?);
    Ok(LogicalPlan::Projection(Projection::try_new(columns(&window.schema), Arc::new(inner))?))
}
