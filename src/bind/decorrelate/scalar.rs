//! A correlated subquery that is used as a value.

use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::logical_expr::{Aggregate, Expr, JoinType, LogicalPlan, lit, when};

use super::push::Pusher;
use super::{Decorrelator, below, localized};
use crate::bind::plans::{self, count_rows, named, replace, value_of, values_of};
use crate::error::{Error, Result};
use crate::functions::at_most_one;

/// The node that always gives one row, if only projections lie above it.
fn single_row(plan: &LogicalPlan) -> Option<&LogicalPlan> {
    match plan {
        LogicalPlan::Projection(projection) if !projection.expr.iter().any(Expr::is_volatile) => {
            single_row(&projection.input)
        }
        LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => Some(plan),
        LogicalPlan::EmptyRelation(empty) if empty.produce_one_row => Some(plan),
        _ => None,
    }
}

impl Decorrelator<'_> {
    pub(super) fn scalar(self, input: &mut LogicalPlan, mut rows: &LogicalPlan) -> Result<Expr> {
        let column = rows.schema().columns().pop().ok_or_else(|| Error::internal("a subquery has no column"))?;
        if single_row(rows).is_none() {
            // Rows are counted apart, so that only a value which is really used can fail the statement.
            let (count, first) = (self.identities.fresh("rows"), self.identities.fresh(&column.name));
            let calls =
                vec![named(count_rows(), &count), named(first_value_udaf().call(vec![value_of(&column)]), &first)];
            let value = at_most_one().call(values_of([&count, &first]));
            return self.scalar(
                input,
                &plans::project(plans::aggregate(rows.clone(), Vec::new(), calls)?, vec![named(value, &column)])?,
            );
        }
        // The projections are computed after the join, so that they also hold for an outer row that nothing matches.
        let mut value = value_of(&column);
        while let LogicalPlan::Projection(projection) = rows {
            value = below(value, projection)?;
            rows = &projection.input;
        }
        let value = localized(value, input.schema())?;
        match rows {
            LogicalPlan::Aggregate(aggregate) => self.join_aggregate(input, rows, aggregate, value),
            _ => Ok(value),
        }
    }

    /// Joins the aggregate of each outer row to it, and restates `value` on the joined columns.
    fn join_aggregate(
        self,
        input: &mut LogicalPlan,
        whole: &LogicalPlan,
        aggregate: &Aggregate,
        value: Expr,
    ) -> Result<Expr> {
        let mut pusher = Pusher::new(self, input, whole)?;
        let rows = pusher.push(&aggregate.input)?;
        let (mut calls, mut results) = (Vec::new(), Vec::new());
        for ((call, old), field) in
            aggregate.aggr_expr.iter().zip(aggregate.schema.columns()).zip(aggregate.schema.fields())
        {
            // One subquery can be joined twice, so its columns are new each time.
            let (call, new) = (call.clone().unalias(), self.identities.fresh(&old.name));
            let of_no_rows = match &call {
                Expr::AggregateFunction(call)
                    if ["count", "approx_distinct", "regr_count"].contains(&call.func.name()) =>
                {
                    ScalarValue::new_zero(field.data_type())?
                }
                Expr::AggregateFunction(call) => call.func.default_value(field.data_type())?,
                _ => ScalarValue::Null,
            };
            let result = match of_no_rows.is_null() {
                true => value_of(&new),
                false => when(value_of(&new).is_null(), lit(of_no_rows)).otherwise(value_of(&new))?,
            };
            calls.push(named(pusher.on_keys(call, &rows.keys)?, &new));
            results.push((old, result));
        }
        let same_keys = pusher.same_keys(&rows.keys)?;
        let groups = plans::aggregate(rows.plan, values_of(&rows.keys), calls)?;
        *input = plans::join(input.clone(), groups, JoinType::Left, same_keys)?;
        replace(value, |part| {
            results.iter().find(|(old, _)| part.try_as_col() == Some(old)).map(|(_, new)| new.clone())
        })
    }
}
