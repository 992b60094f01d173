//! Builds plan nodes over columns that have identities.
//!
//! `LogicalPlanBuilder` looks every name up again, and matches expressions by how they print. These do neither.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Fields, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, NullEquality, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Aggregate, EmptyRelation, Filter, Join, Projection, SortExpr, Subquery, Union, Window};
use datafusion::logical_expr::{Expr, JoinConstraint, JoinType, LogicalPlan, Operator, WindowFrame, binary_expr, lit};

use crate::error::Result;

/// It stands in the place of a namespace, in the name of a table that no catalog has.
const LAST_ROUND: &str = "#last round";

pub(super) fn value_of(column: &Column) -> Expr {
    Expr::Column(column.clone())
}

pub(super) fn values_of<'a>(columns: impl IntoIterator<Item = &'a Column>) -> Vec<Expr> {
    columns.into_iter().map(value_of).collect()
}

/// `expr` as the value of `column`.
pub(super) fn named(expr: Expr, column: &Column) -> Expr {
    match expr {
        Expr::Column(own) if own == *column => Expr::Column(own),
        other => other.alias_qualified(column.relation.clone(), &column.name),
    }
}

pub(super) fn one_row() -> LogicalPlan {
    let schema = Arc::new(datafusion::common::DFSchema::empty());
    LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: true, schema })
}

/// It adds no node that would change nothing.
pub(super) fn project(input: LogicalPlan, mut exprs: Vec<Expr>) -> Result<LogicalPlan> {
    // DataFusion adds this column to grouping sets, and takes it away again if the query calls `grouping`.
    exprs.retain(|expr| expr.try_as_col().is_none_or(|column| column.name != Aggregate::INTERNAL_GROUPING_ID));
    if exprs == values_of(&input.schema().columns()) {
        return Ok(input);
    }
    Ok(LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(input))?))
}

/// All the columns of `input`, and then `more`.
pub(super) fn extend(input: LogicalPlan, more: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    let exprs = input.schema().columns().into_iter().map(Expr::Column).chain(more).collect();
    project(input, exprs)
}

pub(super) fn filter(input: LogicalPlan, conditions: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    Ok(match conjunction(conditions) {
        Some(condition) => LogicalPlan::Filter(Filter::try_new(condition, Arc::new(input))?),
        None => input,
    })
}

pub(super) fn join(
    left: LogicalPlan,
    right: LogicalPlan,
    kind: JoinType,
    conditions: impl IntoIterator<Item = Expr>,
) -> Result<LogicalPlan> {
    let condition = conjunction(conditions).or_else(|| (kind != JoinType::Inner).then(|| lit(true)));
    let (left, right, nulls) = (Arc::new(left), Arc::new(right), NullEquality::NullEqualsNothing);
    Ok(LogicalPlan::Join(Join::try_new(left, right, Vec::new(), condition, kind, JoinConstraint::On, nulls, false)?))
}

pub(super) fn aggregate(input: LogicalPlan, keys: Vec<Expr>, calls: Vec<Expr>) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(input), keys, calls)?))
}

pub(super) fn window(input: LogicalPlan, calls: Vec<Expr>) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Window(Window::try_new(calls, Arc::new(input))?))
}

/// The inputs have columns of the same names. The analyzer gives each column a common type.
pub(super) fn union(mut inputs: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    match inputs.pop() {
        Some(only) if inputs.is_empty() => Ok(only),
        last => {
            let inputs = inputs.into_iter().chain(last).map(Arc::new).collect();
            Ok(LogicalPlan::Union(Union::try_new_with_loose_types(inputs)?))
        }
    }
}

/// A scan of the rows that the last round of the recursive query `name` added.
pub(super) fn last_round(name: &str, fields: &Fields) -> Result<LogicalPlan> {
    let fields: Vec<_> = fields.iter().map(|field| Field::clone(field).with_nullable(true)).collect();
    let table = crate::upstream::recursion::last_round(name, Arc::new(Schema::new(fields)))?;
    Ok(LogicalPlanBuilder::scan(TableReference::partial(LAST_ROUND, name), provider_as_source(Arc::new(table)), None)?
        .build()?)
}

/// The recursive query whose last round this node scans.
pub(super) fn round_of(node: &LogicalPlan) -> Option<&str> {
    let LogicalPlan::TableScan(scan) = node else { return None };
    (scan.table_name.schema() == Some(LAST_ROUND)).then(|| scan.table_name.table())
}

pub(super) fn count_rows() -> Expr {
    count_udaf().call(vec![lit(1_i64)])
}

pub(super) fn row_number(partition_by: Vec<Expr>, order_by: Vec<SortExpr>) -> Expr {
    let mut call = WindowFunction::new(row_number_udwf(), Vec::new());
    call.params.window_frame = WindowFrame::new((!order_by.is_empty()).then_some(true));
    call.params.partition_by = partition_by;
    call.params.order_by = order_by;
    call.into()
}

pub(super) fn is_not_distinct(left: Expr, right: Expr) -> Expr {
    binary_expr(left, Operator::IsNotDistinctFrom, right)
}

pub(super) fn subquery(plan: LogicalPlan) -> Subquery {
    Subquery { outer_ref_columns: plan.all_out_ref_exprs(), subquery: Arc::new(plan), spans: Default::default() }
}

/// The subquery of `expr` itself, and not of an operand.
pub(super) fn subquery_of(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::ScalarSubquery(query) => Some(query),
        Expr::Exists(test) => Some(&test.subquery),
        Expr::InSubquery(test) => Some(&test.subquery),
        Expr::SetComparison(test) => Some(&test.subquery),
        _ => None,
    }
}

pub(super) fn outer_column(expr: &Expr) -> Option<&Column> {
    if let Expr::OuterReferenceColumn(_, column) = expr { Some(column) } else { None }
}

/// The columns that an expression reads, those that its subqueries take from outside included.
pub(super) fn columns_read(expr: &Expr) -> Vec<&Column> {
    let mut columns = Vec::new();
    // The visitor never fails.
    let _ = expr.apply(|part| {
        columns.extend(part.try_as_col());
        columns
            .extend(subquery_of(part).into_iter().flat_map(|query| &query.outer_ref_columns).filter_map(outer_column));
        Ok(TreeNodeRecursion::Continue)
    });
    columns
}

/// Replaces the outermost parts of `expr` for which `replacement` has something.
pub(super) fn replace(expr: Expr, replacement: impl Fn(&Expr) -> Option<Expr>) -> Result<Expr> {
    let replaced = expr.transform_down(|part| {
        Ok(match replacement(&part) {
            Some(new) => Transformed::new(new, true, TreeNodeRecursion::Jump),
            None => Transformed::no(part),
        })
    });
    Ok(replaced?.data)
}

/// An expression on the columns of a projection, restated on those of its input.
pub(super) fn below(expr: Expr, projection: &Projection) -> Result<Expr> {
    replace(expr, |part| {
        let index = projection.schema.maybe_index_of_column(part.try_as_col()?)?;
        Some(projection.expr[index].clone().unalias())
    })
}

/// Whether it needs neither a subquery nor an outer row.
pub(super) fn is_self_contained(expr: &Expr) -> bool {
    expr.exists(|part| Ok(subquery_of(part).is_some() || outer_column(part).is_some()))
        .is_ok_and(|needs_more| !needs_more)
}
