//! Aggregates and window functions. Spark's function gives an expression with DataFusion's calls in it, and each of those
//! gets the DISTINCT, FILTER and OVER of the call that was written.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::{
    Expr, Filter, Limit, LogicalPlan, SortExpr, WindowFrame, WindowFrameBound, WindowFrameUnits,
    WindowFunctionDefinition,
};
use datafusion::sql::sqlparser::ast::{self, ExprWithAlias, FunctionArg, FunctionArgExpr};

use super::calls::invalid;
use super::label_of;
use crate::bind::plans::{count_rows, value_of, values_of};
use crate::bind::query::Binder;
use crate::bind::query::calls::Call;
use crate::bind::query::scope::{Labelled, Outputs};
use crate::error::{Error, Result};
use crate::functions::spark::{Function, Role, Typed};

/// The aggregates whose results depend on the order of their rows.
const SEE_ORDER: [&str; 8] =
    ["first", "first_value", "last", "last_value", "collect_list", "array_agg", "listagg", "string_agg"];

/// The clauses that each of DataFusion's calls gets.
struct Clauses {
    filter: Option<Expr>,
    order_by: Vec<SortExpr>,
    window: Option<(Vec<Expr>, Vec<SortExpr>, WindowFrame)>,
}

/// The order of a subquery's rows, as far as its keys are among its columns.
pub(in crate::bind::query) fn order_of(plan: &LogicalPlan) -> Vec<SortExpr> {
    let (below, outputs) = match plan {
        LogicalPlan::Sort(sort) => return sort.expr.clone(),
        LogicalPlan::Filter(Filter { input, .. }) | LogicalPlan::Limit(Limit { input, .. }) => return order_of(input),
        LogicalPlan::Projection(own) => (&own.input, own.expr.iter().cloned().map(Expr::unalias).collect()),
        LogicalPlan::SubqueryAlias(own) => (&own.input, values_of(&own.input.schema().columns())),
        _ => return Vec::new(),
    };
    let columns = plan.schema().columns();
    let above =
        |key: SortExpr| Some(key.with_expr(value_of(columns.get(outputs.iter().position(|own| *own == key.expr)?)?)));
    order_of(below).into_iter().map_while(above).collect()
}

impl Binder<'_> {
    pub(super) fn spark_aggregate(&mut self, call: &Call, function: &Function) -> Result<Typed> {
        let (name, is_windowed) = (call.name.as_str(), call.syntax.over.is_some());
        if function.role == Role::Window && !is_windowed {
            return Err(invalid(format!("the window function {name} needs OVER")));
        }
        let skips_nulls = ["first", "first_value", "last", "last_value", "any_value", "lag", "lead", "nth_value"];
        if call.null_treatment.is_some() && !skips_nulls.contains(&name) {
            return Err(invalid(format!("{name} takes neither IGNORE NULLS nor RESPECT NULLS")));
        }
        // An aggregate's arguments are the tables' columns, whatever the select list calls its own.
        let rank = self.frame()?.rank;
        self.frame()?.rank = if rank == Outputs::First && !is_windowed { Outputs::AfterColumns } else { rank };
        let pivot_filter = self.spark_scope.pivot_filter.take();
        let (mut value, order_by) = self.without_clauses(call, function)?;
        let filter = call
            .syntax
            .filter
            .as_deref()
            .map(|filter| self.typed(filter).and_then(|filter| self.apply("as condition", [filter])))
            .transpose()?;
        let filter = filter.map(|filter| filter.expr).into_iter().chain(pivot_filter.clone()).reduce(Expr::and);
        let mut clauses = Clauses { filter, order_by, window: is_windowed.then(|| self.window_of(call)).transpose()? };
        if SEE_ORDER.contains(&name) && !call.is_distinct() {
            self.keep_input_order(&mut clauses)?;
        }
        (self.frame()?.rank, self.spark_scope.pivot_filter) = (rank, pivot_filter);
        let with_clauses = value.expr.transform_up(|part| match part {
            Expr::AggregateFunction(_) | Expr::WindowFunction(_) => {
                Ok(Transformed::yes(self.with_clauses(part, call, &clauses)?))
            }
            other => Ok(Transformed::no(other)),
        });
        value.expr = self.define_calls(&label_of(&ast::Expr::Function(call.syntax.clone())), with_clauses?.data)?;
        Ok(value)
    }

    /// Jobs sort a subquery so that `collect_list` or `first` sees its rows in order. Here the call is told the order.
    fn keep_input_order(&mut self, clauses: &mut Clauses) -> Result<()> {
        let order = match &mut clauses.window {
            None => &mut clauses.order_by,
            Some((_, order, frame)) if frame.units == WindowFrameUnits::Rows => order,
            Some(_) => return Ok(()),
        };
        if order.is_empty() {
            order.clone_from(&self.frame()?.input_order);
            for column in order.iter().filter_map(|key| key.expr.try_as_col()) {
                self.reference(self.frames.len() - 1, column)?;
            }
        }
        Ok(())
    }

    /// With the order in which the aggregate takes its values.
    fn without_clauses(&mut self, call: &Call, function: &Function) -> Result<(Typed, Vec<SortExpr>)> {
        let (name, keys) = (call.name.as_str(), &call.syntax.within_group[..]);
        let mut arguments = match (name, call.arguments) {
            ("count", [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)]) if !call.is_distinct() => {
                vec![Typed::literal(1_i64)]
            }
            ("grouping_id", []) => {
                self.frame()?.keys.clone().iter().map(|key| self.typed(key)).collect::<Result<_>>()?
            }
            _ => self.arguments_for(function, call.arguments)?,
        };
        let value = match (name, keys) {
            // The value of an ordered-set aggregate is what it is ordered by.
            ("percentile_cont" | "percentile_disc" | "mode", [key]) => {
                arguments.insert(0, self.typed(&key.expr)?);
                arguments.extend((name == "mode").then(|| Typed::literal(true)));
                self.apply(
                    &format!("{name}{}", if key.options.asc == Some(false) { " descending" } else { "" }),
                    arguments,
                )?
            }
            ("listagg" | "string_agg", _) => {
                return Ok((function.apply(&self.spark()?, arguments)?, self.sort_keys(keys, Self::expr)?));
            }
            ("lag" | "lead", [])
                if call.null_treatment == Some(ast::NullTreatment::IgnoreNulls) && arguments.len() == 3 =>
            {
                let (context, default) = (self.spark()?, arguments.remove(2));
                let found = function.apply(&context, arguments)?;
                self.apply("coalesce", [found.clone(), context.cast_like(default, &found)?])?
            }
            (_, []) => function.apply(&self.spark()?, arguments)?,
            _ => return Err(invalid(format!("{name} cannot take this WITHIN GROUP"))),
        };
        Ok((value, Vec::new()))
    }

    fn with_clauses(&self, mut part: Expr, call: &Call, clauses: &Clauses) -> Result<Expr> {
        let null_treatment = call.null_treatment.map(Into::into);
        if let Expr::AggregateFunction(AggregateFunction { params, .. }) = &mut part {
            params.distinct |= call.is_distinct();
            params.filter = params
                .filter
                .take()
                .map(|own| *own)
                .into_iter()
                .chain(clauses.filter.clone())
                .reduce(Expr::and)
                .map(Box::new);
            params.order_by.extend(clauses.order_by.iter().cloned());
            params.null_treatment = null_treatment.or(params.null_treatment);
        }
        let Some((partition_by, order_by, window_frame)) = clauses.window.clone() else { return Ok(part) };
        let (fun, args, filter, null_treatment, distinct) = match part {
            Expr::WindowFunction(own) if clauses.filter.is_none() && !call.is_distinct() => {
                (own.fun, own.params.args, None, null_treatment, false)
            }
            Expr::AggregateFunction(AggregateFunction { func, params }) if params.order_by.is_empty() => {
                // `first_value` and its kin are both, and only the window function knows about frames.
                let fun = match self.tables.context.state.window_functions().get(func.name()) {
                    Some(_) if params.filter.is_some() => {
                        return Err(Error::unsupported(format!("{} with FILTER and OVER is not supported", call.name)));
                    }
                    Some(own) => WindowFunctionDefinition::WindowUDF(Arc::clone(own)),
                    None => WindowFunctionDefinition::AggregateUDF(func),
                };
                (fun, params.args, params.filter, params.null_treatment, params.distinct)
            }
            _ => return Err(Error::unsupported(format!("{} with these clauses and OVER is not supported", call.name))),
        };
        Ok(WindowFunction {
            fun,
            params: WindowFunctionParams {
                args,
                partition_by,
                order_by,
                window_frame,
                filter,
                null_treatment,
                distinct,
            },
        }
        .into())
    }

    /// An offset is any constant. DataFusion takes that of a RANGE as text, which it reads in the type of the key.
    pub(in crate::bind::query) fn spark_frame(
        &mut self,
        frame: &ast::WindowFrame,
        order_by: &[SortExpr],
    ) -> Result<WindowFrame> {
        let is_range = frame.units == ast::WindowFrameUnits::Range;
        let key = order_by.first().map_or(Ok(DataType::Null), |key| self.type_of(&key.expr))?;
        let mut bound = |bound: &ast::WindowFrameBound| -> Result<WindowFrameBound> {
            let (offset, mut precedes) = match bound {
                ast::WindowFrameBound::CurrentRow => return Ok(WindowFrameBound::CurrentRow),
                ast::WindowFrameBound::Preceding(offset) => (offset, true),
                ast::WindowFrameBound::Following(offset) => (offset, false),
            };
            let offset = match offset {
                None => ScalarValue::UInt64(None),
                Some(offset) => {
                    let offset = self.spark_expr(offset)?;
                    let (text, is_negative) = self.spark()?.frame_offset(offset, &key)?;
                    precedes ^= is_negative;
                    let rows = || text.parse().map_err(|_| invalid("the offset of ROWS is a whole number".to_owned()));
                    if is_range { ScalarValue::Utf8(Some(text)) } else { ScalarValue::UInt64(Some(rows()?)) }
                }
            };
            Ok(if precedes { WindowFrameBound::Preceding(offset) } else { WindowFrameBound::Following(offset) })
        };
        let (start, end) = (
            bound(&frame.start_bound)?,
            frame.end_bound.as_ref().map_or(Ok(WindowFrameBound::CurrentRow), &mut bound)?,
        );
        if matches!(&start, WindowFrameBound::Following(own) if own.is_null())
            || matches!(&end, WindowFrameBound::Preceding(own) if own.is_null())
        {
            return Err(invalid(
                "a frame cannot start at UNBOUNDED FOLLOWING or end at UNBOUNDED PRECEDING".to_owned(),
            ));
        }
        Ok(WindowFrame::new_bounds(if is_range { WindowFrameUnits::Range } else { WindowFrameUnits::Rows }, start, end))
    }

    /// The columns of a PIVOT for one of its values.
    pub(in crate::bind::query) fn pivot_columns(
        &mut self,
        keys: &[ast::Expr],
        value: &ExprWithAlias,
        calls: &[ExprWithAlias],
    ) -> Result<Vec<Labelled>> {
        let key = match keys {
            [only] => self.spark_expr(only)?,
            several => self.members(several).and_then(|members| self.struct_of(members, "named_struct"))?,
        };
        let (context, wanted) = (self.spark()?, self.spark_expr(&value.expr)?);
        let shown = context.folded(context.cast_as(wanted.clone(), "string", false)?)?;
        let shown = shown.expr.as_literal().and_then(|text| text.try_as_str()?).unwrap_or("null");
        let stem = value.alias.as_ref().map_or(shown, |alias| &alias.value);
        let condition = self.apply("<=>", [key.clone(), context.cast_like(wanted, &key)?])?.expr;
        self.spark_scope.pivot_filter = Some(condition.clone());
        let values = calls.iter().map(|call| self.spark_expr(&call.expr)).collect::<Result<Vec<_>>>();
        self.spark_scope.pivot_filter = None;
        let mut values = values?;
        // Spark then works on the groups that have rows, so that even a count is NULL where there are none.
        if values.iter().all(|own| own.ty.is_numeric() || own.ty == DataType::Boolean) {
            let mut rows = count_rows();
            if let Expr::AggregateFunction(count) = &mut rows {
                count.params.filter = Some(Box::new(condition));
            }
            let has_rows =
                Typed::condition(self.define_calls("count(1)", rows)?.gt(datafusion::logical_expr::lit(0_i64)));
            values = values
                .into_iter()
                .map(|own| self.apply("case when", [has_rows.clone(), own]))
                .collect::<Result<_>>()?;
        }
        let column = |(call, value): (&ExprWithAlias, Typed)| {
            let own = call.alias.as_ref().map_or_else(|| label_of(&call.expr), |alias| alias.value.clone());
            self.labelled(&if calls.len() > 1 { format!("{stem}_{own}") } else { stem.to_owned() }, value.expr)
        };
        calls.iter().zip(values).map(column).collect()
    }
}
