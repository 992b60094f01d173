//! Estimates a plan's rows and bytes. Unlike DataFusion's estimate, it carries each key's domain
//! through filters and joins, so a filter on one table shows in the size of every join above it.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{ExecutionPlan, StatisticsArgs, StatisticsContext};

use super::few_groups::FewGroupsExec;
use super::operators::OwnExec;
use super::shared::SharedExec;

/// These have the columns of their input, and its rows unless they have a limit.
const PASSING_NODES: [&str; 8] = [
    "BoundedWindowAggExec",
    "CoalescePartitionsExec",
    "CooperativeExec",
    "ForgetExec",
    "RepartitionExec",
    "SortExec",
    "SortPreservingMergeExec",
    "WindowAggExec",
];
pub(super) const FILTER_SELECTIVITY: f64 = 0.25;
const VARIABLE_WIDTH_BYTES: f64 = 32.0;

#[derive(Debug, Clone)]
pub(super) struct Estimate {
    pub rows: f64,
    columns: Vec<ColumnEstimate>,
}

#[derive(Debug, Clone, Copy, Default)]
struct ColumnEstimate {
    /// How many distinct values its table has, before any filter.
    domain: Option<f64>,
    width: Option<f64>,
}

impl Estimate {
    /// `None` if some input has no statistics.
    pub fn of(plan: &dyn ExecutionPlan) -> Option<Self> {
        let mut estimate = if let Some(own) = plan.downcast_ref::<OwnExec>() {
            Self::of(own.stock.as_ref())?
        } else if let Some(few) = plan.downcast_ref::<FewGroupsExec>() {
            Self::of(few.aggregate.as_ref())?
        } else if let Some(shared) = plan.downcast_ref::<SharedExec>() {
            shared.estimate()?
        } else if let ([input], true) = (&plan.children()[..], PASSING_NODES.contains(&plan.name())) {
            let input = Self::of(input.as_ref())?;
            Self { rows: plan.fetch().map_or(input.rows, |limit| input.rows.min(limit as f64)), ..input }
        } else if matches!(plan.name(), "UnionExec" | "InterleaveExec") {
            let parts: Vec<_> =
                plan.children().into_iter().map(|part| Self::of(part.as_ref())).collect::<Option<_>>()?;
            let rows = parts.iter().map(|part| part.rows).sum();
            Self { rows, ..parts.into_iter().max_by(|a, b| a.rows.total_cmp(&b.rows))? }
        } else if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
            Self::of_join(join)?
        } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            let input = Self::of(projection.input().as_ref())?;
            Self {
                rows: input.rows,
                columns: projection.expr().iter().map(|output| input.column(&output.expr)).collect(),
            }
        } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            let input = Self::of(filter.input().as_ref())?;
            Self { rows: input.rows * FILTER_SELECTIVITY, ..input }.projected(filter.projection().as_deref())
        } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
            Self::of_aggregate(aggregate)?
        } else {
            Self::from_statistics(plan)?
        };
        let schema = plan.schema();
        estimate.columns.resize(schema.fields().len(), ColumnEstimate::default());
        for (column, field) in estimate.columns.iter_mut().zip(schema.fields()) {
            column.width = field.data_type().primitive_width().map(|bytes| bytes as f64).or(column.width);
        }
        Some(estimate)
    }

    pub fn unbounded() -> Self {
        Self { rows: f64::MAX, columns: Vec::new() }
    }

    pub fn bytes(&self) -> f64 {
        self.rows * self.columns.iter().map(|column| column.width.unwrap_or(VARIABLE_WIDTH_BYTES)).sum::<f64>()
    }

    fn from_statistics(plan: &dyn ExecutionPlan) -> Option<Self> {
        let statistics = StatisticsContext::new().compute(plan, &StatisticsArgs::new()).ok()?;
        let rows = *statistics.num_rows.get_value()? as f64;
        let columns = statistics.column_statistics.iter().map(|column| ColumnEstimate {
            domain: column.distinct_count.get_value().map(|count| *count as f64),
            width: column.byte_size.get_value().map(|bytes| *bytes as f64 / rows.max(1.0)),
        });
        Some(Self { rows, columns: columns.collect() })
    }

    fn of_aggregate(aggregate: &AggregateExec) -> Option<Self> {
        let input = Self::of(aggregate.input().as_ref())?;
        if aggregate.mode().input_mode() == AggregateInputMode::Partial {
            return Some(input);
        }
        let columns: Vec<_> = aggregate.group_expr().expr().iter().map(|(key, _)| input.column(key)).collect();
        let groups: f64 = columns.iter().map(|key| key.domain.unwrap_or(input.rows)).product();
        Some(Self { rows: groups.min(input.rows.max(1.0)), columns })
    }

    fn of_join(join: &HashJoinExec) -> Option<Self> {
        let (left, right) = (Self::of(join.left().as_ref())?, Self::of(join.right().as_ref())?);
        let keys: Vec<_> = join.on().iter().map(|(a, b)| [column_index(a), column_index(b)]).collect();
        let larger = left.rows.max(right.rows);
        let matches = left.rows * right.rows / Self::key_values(&left, &right, &keys);
        let (rows, columns) = match join.join_type() {
            JoinType::LeftSemi => (matches.min(left.rows), left.columns),
            JoinType::RightSemi => (matches.min(right.rows), right.columns),
            JoinType::LeftAnti | JoinType::LeftMark => (left.rows, left.columns),
            JoinType::RightAnti | JoinType::RightMark => (right.rows, right.columns),
            JoinType::Inner => (matches, [left.columns, right.columns].concat()),
            JoinType::Left => (matches.max(left.rows), [left.columns, right.columns].concat()),
            JoinType::Right => (matches.max(right.rows), [left.columns, right.columns].concat()),
            JoinType::Full => (matches.max(larger), [left.columns, right.columns].concat()),
        };
        Some(Self { rows, columns }.projected(join.projection.as_deref()))
    }

    /// How many values a join's key can have. Each of `keys` is a column of `left` and one of `right`, or else `None`.
    pub fn key_values(left: &Self, right: &Self, keys: &[[Option<usize>; 2]]) -> f64 {
        let (smaller, larger) = (left.rows.min(right.rows), left.rows.max(right.rows));
        let of_key = |[a, b]: &[Option<usize>; 2]| {
            let sides = [(left.rows, left.column_at(*a).domain), (right.rows, right.column_at(*b).domain)];
            // One side's keys are taken to be among the other's, so the smaller domain is the shared one.
            let shared = sides.iter().filter_map(|(_, domain)| *domain).reduce(f64::min)?;
            // But a side with no more rows than values has each only once, so no row of the other side matches twice.
            let unique = sides.iter().filter(|(rows, domain)| domain.is_some_and(|domain| domain >= *rows));
            Some(unique.map(|(rows, _)| *rows).fold(shared, f64::max))
        };
        match keys {
            [key] => of_key(key).unwrap_or(smaller),
            // The columns of a key depend on each other, so they have far fewer combinations than they could.
            keys => {
                let each: Vec<_> = keys.iter().map(|key| of_key(key).unwrap_or(larger)).collect();
                each.iter().product::<f64>().min(each.iter().copied().fold(larger, f64::max))
            }
        }
        .max(1.0)
    }

    fn column(&self, expr: &Arc<dyn PhysicalExpr>) -> ColumnEstimate {
        self.column_at(column_index(expr))
    }

    fn column_at(&self, index: Option<usize>) -> ColumnEstimate {
        index.and_then(|index| self.columns.get(index).copied()).unwrap_or_default()
    }

    fn projected(self, indexes: Option<&[usize]>) -> Self {
        let Some(indexes) = indexes else { return self };
        Self {
            rows: self.rows,
            columns: indexes.iter().map(|index| self.columns.get(*index).copied().unwrap_or_default()).collect(),
        }
    }
}

fn column_index(expr: &Arc<dyn PhysicalExpr>) -> Option<usize> {
    expr.downcast_ref::<CastExpr>().map_or(expr, CastExpr::expr).downcast_ref::<Column>().map(Column::index)
}
