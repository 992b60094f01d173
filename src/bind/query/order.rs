//! ORDER BY, LIMIT, OFFSET and FETCH.

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::logical_expr::{Expr, Limit, LogicalPlan, Sort, SortExpr, lit};
use datafusion::sql::sqlparser::ast::{self, LimitClause, OrderByExpr, OrderByKind, OrderByOptions, Query, Value};

use super::scope::{Frame, Outputs};
use super::{Binder, Order, Relation, distinct, refuse};
use crate::bind::plans::{self, value_of, values_of};
use crate::error::{Error, ErrorClass, Result};

/// What ends a query.
#[derive(Debug, Default)]
pub(super) struct Ending {
    /// Each is by a column.
    keys: Vec<SortExpr>,
    skip: Option<Expr>,
    fetch: Option<Expr>,
}

impl Ending {
    pub fn sort_keys(&self) -> Vec<SortExpr> {
        self.keys.clone()
    }
}

/// The parser takes ALL for a name in most dialects.
fn order_by_all(kind: &OrderByKind) -> Option<OrderByOptions> {
    let is_all = |name: &ast::Ident| name.quote_style.is_none() && name.value.eq_ignore_ascii_case("all");
    match kind {
        OrderByKind::All(options) => Some(*options),
        OrderByKind::Expressions(keys) => match &keys[..] {
            [OrderByExpr { expr: ast::Expr::Identifier(name), options, with_fill: None }] if is_all(name) => {
                Some(*options)
            }
            _ => None,
        },
    }
}

impl Binder<'_> {
    /// Ends a query that is not a plain SELECT, whose ORDER BY sees only its columns.
    pub(super) fn ordered(&mut self, rows: Relation, query: &Query, order: Order) -> Result<Relation> {
        if query.order_by.is_none() && query.limit_clause.is_none() && query.fetch.is_none() {
            return Ok(rows);
        }
        let frame =
            Frame { columns: rows.columns.clone(), outputs: rows.columns, rank: Outputs::First, ..Frame::default() };
        let (plan, frame) = self.within(frame, |binder| {
            let ending = binder.ending(query)?;
            binder.end(rows.plan, ending, order, "cannot stand in the ORDER BY of a set operation")
        })?;
        Ok(Relation { plan, columns: frame.outputs })
    }

    pub(super) fn ending(&mut self, query: &Query) -> Result<Ending> {
        refuse([
            (query.order_by.as_ref().is_some_and(|order| order.interpolate.is_some()), "INTERPOLATE"),
            (query.fetch.as_ref().is_some_and(|fetch| fetch.percent), "FETCH ... PERCENT"),
            (query.fetch.as_ref().is_some_and(|fetch| fetch.with_ties), "FETCH ... WITH TIES"),
        ])?;
        let keys = match query.order_by.as_ref().map(|order| &order.kind) {
            Some(kind) if let Some(options) = order_by_all(kind).filter(|_| !self.has_column_all()) => {
                let outputs = distinct(self.frame()?.outputs.iter().map(|output| &output.column));
                outputs.iter().map(|column| self.sorted_by(value_of(column), options)).collect()
            }
            Some(OrderByKind::Expressions(keys)) => {
                self.sort_keys(keys, |binder, key| binder.output_or_value(key, "ORDER BY").map(Expr::Column))?
            }
            Some(OrderByKind::All(_)) | None => Vec::new(),
        };
        let (skip, limit) = match &query.limit_clause {
            None => (None, None),
            Some(LimitClause::OffsetCommaLimit { offset, limit }) => (Some(offset), Some(limit)),
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) => {
                refuse([(!limit_by.is_empty(), "LIMIT BY")])?;
                (offset.as_ref().map(|offset| &offset.value), limit.as_ref())
            }
        };
        let mut count = |count: Option<&ast::Expr>| {
            self.over(&mut Vec::new(), "LIMIT", |binder| count.map(|count| binder.value(count)).transpose())
        };
        let fetch = match (limit, &query.fetch) {
            (Some(_), Some(_)) => {
                return Err(Error::of(ErrorClass::InvalidStatement, "a query takes LIMIT or FETCH, not both"));
            }
            (None, Some(fetch)) => count(fetch.quantity.as_ref())?.or(Some(lit(1_i64))),
            (limit, None) => count(limit)?,
        };
        Ok(Ending { keys, skip: count(skip)?, fetch })
    }

    /// In Spark, ALL after GROUP BY or ORDER BY means a column of that name if there is one.
    pub(super) fn has_column_all(&mut self) -> bool {
        self.is_spark() && self.find(&[ast::Ident::new("all")]).is_ok_and(|found| !found.value.contains_outer())
    }

    pub(super) fn sort_keys(
        &mut self,
        keys: &[OrderByExpr],
        bind: impl Fn(&mut Self, &ast::Expr) -> Result<Expr>,
    ) -> Result<Vec<SortExpr>> {
        refuse([(keys.iter().any(|key| key.with_fill.is_some()), "WITH FILL")])?;
        keys.iter().map(|key| bind(self, &key.expr).map(|value| self.sorted_by(value, key.options))).collect()
    }

    fn sorted_by(&self, value: Expr, options: OrderByOptions) -> SortExpr {
        let is_ascending = options.asc.unwrap_or(true);
        value.sort(is_ascending, options.nulls_first.unwrap_or_else(|| self.null_ordering.nulls_first(is_ascending)))
    }

    /// A key of `clause`, in which a number is a position in the select list.
    pub(super) fn output_or_value(&mut self, key: &ast::Expr, clause: &str) -> Result<Column> {
        // In Spark only an INT is one, even in brackets.
        let position = match if self.is_spark() { super::select::unbracketed(key) } else { key } {
            ast::Expr::Value(ast::ValueWithSpan { value: Value::Number(digits, _), span }) => {
                Some((digits, span)).filter(|_| !self.is_spark() || digits.parse::<i32>().is_ok())
            }
            _ => None,
        };
        let Some((digits, span)) = position else {
            let rank = self.frame()?.rank;
            if rank == Outputs::FirstIfBare && matches!(key, ast::Expr::Identifier(_)) {
                self.frame()?.rank = Outputs::First;
            }
            let value = self.value(key)?;
            self.frame()?.rank = rank;
            return self.key_column(&key.to_string(), value);
        };
        let outputs = &self.frame()?.outputs;
        let output = digits.parse::<usize>().ok().and_then(|position| outputs.get(position.checked_sub(1)?));
        output.map(|output| output.column.clone()).ok_or_else(|| {
            let cause = format!("{clause} {digits} is no position in the select list, which has {}", outputs.len());
            Error::of(ErrorClass::InvalidStatement, cause).at(*span)
        })
    }

    /// Computes the select list, sorts it and limits it.
    pub(super) fn end(&mut self, plan: LogicalPlan, ending: Ending, order: Order, why: &str) -> Result<LogicalPlan> {
        let Ending { keys, skip, fetch } = ending;
        let outputs = distinct(self.frame()?.outputs.iter().map(|output| &output.column));
        let columns = distinct(outputs.iter().chain(keys.iter().filter_map(|key| key.expr.try_as_col())));
        let mut plan = self.project(plan, &columns, why)?;
        let has_limit = skip.is_some() || fetch.is_some();
        // Spark keeps a subquery's order, and jobs rely on that.
        let may_skip_sort =
            self.tables.context.state.config_options().sql_parser.enable_subquery_sort_elimination && !self.is_spark();
        if !keys.is_empty() && (has_limit || order == Order::Seen || !may_skip_sort) {
            plan = LogicalPlan::Sort(Sort { expr: keys, input: Arc::new(plan), fetch: None });
        }
        if has_limit {
            plan = LogicalPlan::Limit(Limit {
                skip: skip.map(Box::new),
                fetch: fetch.map(Box::new),
                input: Arc::new(plan),
            });
        }
        plans::project(plan, values_of(&outputs))
    }
}
