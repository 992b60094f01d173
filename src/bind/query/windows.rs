//! Window calls, named windows, and the nodes that compute them.

use std::cmp::Reverse;
use std::sync::Arc;

use datafusion::logical_expr::expr::{WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::planner::RawWindowExpr;
use datafusion::logical_expr::{Expr, LogicalPlan, WindowFrame, WindowFunctionDefinition};
use datafusion::sql::sqlparser::ast::{
    self, Ident, NamedWindowDefinition, NamedWindowExpr, Value, WindowFrameBound, WindowSpec, WindowType,
};

use super::calls::Call;
use super::definitions::Definition;
use super::{Binder, refuse};
use crate::bind::names::pick;
use crate::bind::plans::{self, named};
use crate::error::{Error, ErrorClass, Result};

/// A named window, which can build only on those before it.
fn named_window(name: &Ident, known: &[NamedWindowDefinition]) -> Result<WindowSpec> {
    let missing = || Error::of(ErrorClass::InvalidStatement, format!("there is no window named {name}")).at(name.span);
    let (index, window) = pick(name, known.iter().enumerate(), |(_, window)| &window.0.value)?.ok_or_else(missing)?;
    if known[index + 1..].iter().any(|other| other.0.value == window.0.value) {
        return Err(
            Error::of(ErrorClass::InvalidStatement, format!("there are two windows named {name}")).at(name.span)
        );
    }
    match &window.1 {
        NamedWindowExpr::NamedWindow(other) => named_window(other, &known[..index]),
        NamedWindowExpr::WindowSpec(own) => whole_window(own, &known[..index]),
    }
}

/// With what it takes from the window that it builds on.
fn whole_window(own: &WindowSpec, known: &[NamedWindowDefinition]) -> Result<WindowSpec> {
    let Some(name) = &own.window_name else { return Ok(own.clone()) };
    let base = named_window(name, known)?;
    let overrides = !own.partition_by.is_empty()
        || !(own.order_by.is_empty() || base.order_by.is_empty())
        || (base.window_frame.is_some() && (own.window_frame.is_some() || !own.order_by.is_empty()));
    if overrides {
        let cause = format!("a window that builds on {name} can only add an ORDER BY or a frame that {name} lacks");
        return Err(Error::of(ErrorClass::InvalidStatement, cause).at(name.span));
    }
    Ok(WindowSpec {
        window_name: None,
        partition_by: base.partition_by,
        order_by: [&base.order_by[..], &own.order_by].concat(),
        window_frame: own.window_frame.clone().or(base.window_frame),
    })
}

/// DataFusion reads `INTERVAL '1' DAY` in a frame, but not `INTERVAL 1 DAY`.
fn with_quoted_intervals(mut frame: ast::WindowFrame) -> ast::WindowFrame {
    for bound in [&mut frame.start_bound].into_iter().chain(&mut frame.end_bound) {
        if let WindowFrameBound::Preceding(Some(offset)) | WindowFrameBound::Following(Some(offset)) = bound
            && let ast::Expr::Interval(interval) = &mut **offset
            && let ast::Expr::Value(count) = &mut *interval.value
            && let Value::Number(digits, _) = &count.value
        {
            count.value = Value::SingleQuotedString(digits.clone());
        }
    }
    frame
}

fn parameters(call: &Expr) -> Option<&WindowFunctionParams> {
    if let Expr::WindowFunction(call) = call { Some(&call.params) } else { None }
}

impl Binder<'_> {
    /// The partitions, the order and the frame of a call's window.
    pub(super) fn window_of(
        &mut self,
        call: &Call,
    ) -> Result<(Vec<Expr>, Vec<datafusion::logical_expr::SortExpr>, WindowFrame)> {
        let known = &self.frame()?.windows;
        let window = match &call.syntax.over {
            Some(WindowType::NamedWindow(name)) => named_window(name, known)?,
            Some(WindowType::WindowSpec(own)) => whole_window(own, known)?,
            None => return Err(Error::internal("a window call has no OVER")),
        };
        let mut partition_by = self.exprs(&window.partition_by)?;
        // A key that is the same for all rows parts nothing, and DataFusion fails on some.
        let varies = |part: &Expr| {
            Ok(matches!(part, Expr::Column(_) | Expr::OuterReferenceColumn(..))
                || part.is_volatile_node()
                || crate::bind::plans::subquery_of(part).is_some_and(|own| !own.outer_ref_columns.is_empty()))
        };
        partition_by.retain(|key| datafusion::common::tree_node::TreeNode::exists(key, varies).unwrap_or(true));
        let mut order_by = self.sort_keys(&window.order_by, Self::expr)?;
        let frame = match window.window_frame {
            Some(frame) => {
                let frame = if self.is_spark() {
                    self.spark_frame(&frame, &order_by)?
                } else {
                    WindowFrame::try_from(with_quoted_intervals(frame))?
                };
                frame.regularize_order_bys(&mut order_by)?;
                frame
            }
            None => {
                order_by.retain(|key| key.expr.as_literal().is_none());
                WindowFrame::new((!order_by.is_empty()).then_some(false))
            }
        };
        Ok((partition_by, order_by, frame))
    }

    pub(super) fn window_call(&mut self, call: &Call) -> Result<Expr> {
        let (state, name) = (self.tables.context.state, call.name.as_str());
        refuse([
            (!call.syntax.within_group.is_empty(), "WITHIN GROUP with OVER"),
            (!call.order_by.is_empty(), "ORDER BY among the arguments of a window function"),
        ])?;
        // `first_value` and its kin are both, and only the window function knows about frames.
        let aggregate = state
            .aggregate_functions()
            .get(name)
            .filter(|own| !["first_value", "last_value", "nth_value"].contains(&own.name()));
        let function = match (aggregate, state.window_functions().get(name)) {
            (Some(function), _) => WindowFunctionDefinition::AggregateUDF(Arc::clone(function)),
            (None, Some(_)) if call.is_distinct() => {
                return Err(Error::unsupported(format!("DISTINCT in the window function {name} is not supported")));
            }
            (None, Some(function)) => WindowFunctionDefinition::WindowUDF(Arc::clone(function)),
            (None, None) => {
                return Err(Error::of(ErrorClass::RoutineNotFound, format!("there is no window function {name}")));
            }
        };
        let (partition_by, order_by, window_frame) = self.window_of(call)?;
        let raw = RawWindowExpr {
            args: self.arguments(call, Vec::new(), &function.signature())?,
            func_def: function,
            partition_by,
            order_by,
            window_frame,
            filter: call.syntax.filter.as_ref().map(|filter| self.expr(filter).map(Box::new)).transpose()?,
            null_treatment: call.null_treatment.map(Into::into),
            distinct: call.is_distinct(),
        };
        let value = self.offer(raw, |planner, raw| planner.plan_window(raw))?.unwrap_or_else(|raw| {
            let RawWindowExpr {
                func_def,
                args,
                partition_by,
                order_by,
                window_frame,
                filter,
                null_treatment,
                distinct,
            } = raw;
            let params =
                WindowFunctionParams { args, partition_by, order_by, window_frame, filter, null_treatment, distinct };
            WindowFunction { fun: func_def, params }.into()
        });
        self.define_calls(&call.syntax.to_string(), value)
    }

    /// Calls with the same partitions and order share a node. The one with the most keys sorts first, since its order
    /// may serve the others too.
    pub(super) fn compute_windows(&self, mut plan: LogicalPlan, mut calls: Vec<Definition>) -> Result<LogicalPlan> {
        let keys = |call: &Definition| {
            parameters(&call.expr).map(|own| (own.partition_by.clone(), own.order_by.clone())).unwrap_or_default()
        };
        calls.sort_by_cached_key(|call| {
            let (partition_by, order_by) = keys(call);
            Reverse(partition_by.len() + order_by.len())
        });
        while let Some(first) = calls.first().map(keys) {
            let alike =
                calls.extract_if(.., |call| keys(call) == first).map(|call| named(call.expr, &call.column)).collect();
            plan = self.decorrelator().node(plans::window(plan, alike)?)?;
        }
        Ok(plan)
    }
}
