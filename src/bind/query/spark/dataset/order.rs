//! In Spark, sorted rows stay in order through the steps that work on each row by itself. Jobs rely on that.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::logical_expr::{LogicalPlan, Sort, SortExpr, cast, lit};

use super::order_of;
use crate::bind::plans::{row_number, value_of};
use crate::bind::query::Binder;
use crate::bind::query::definitions::Kind;
use crate::error::Result;
use crate::functions::spark::Typed;

pub(super) const ROW_ID: &str = "monotonically_increasing_id()";

pub(super) fn key_columns(order: &[SortExpr]) -> impl Iterator<Item = &Column> {
    order.iter().flat_map(|key| key.expr.column_refs())
}

/// Sorts again if a step has lost the order.
pub(super) fn in_order(plan: LogicalPlan, order: Vec<SortExpr>) -> LogicalPlan {
    if order_of(&plan).len() >= order.len() || !key_columns(&order).all(|key| plan.schema().has_column(key)) {
        return plan;
    }
    LogicalPlan::Sort(Sort { expr: order, input: Arc::new(plan), fetch: None })
}

impl Binder<'_> {
    pub(in crate::bind::query::spark) fn has_sorted_input(&self) -> bool {
        self.frames.last().is_some_and(|frame| frame.is_past_where && !frame.input_order.is_empty())
    }

    /// `monotonically_increasing_id()` of sorted rows, which the cores would otherwise number as they come.
    pub(in crate::bind::query::spark) fn place_in_order(&mut self) -> Result<Typed> {
        let order = self.frame()?.input_order.clone();
        let number = self.define(Kind::Window, ROW_ID, row_number(Vec::new(), order))?;
        Ok(Typed::new(cast(value_of(&number), DataType::Int64) - lit(1_i64), DataType::Int64))
    }
}
