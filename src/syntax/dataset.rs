//! A query that a client has built from calls of Spark's DataFrame API, and not from text.
//!
//! Like a parsed query it is unresolved, and its expressions are sqlparser's. It is a list of steps, so a long chain of
//! calls makes no deep tree.

// Only the server builds these.
#![cfg_attr(not(feature = "serve"), allow(dead_code))]

use std::sync::Arc;

use datafusion::arrow::datatypes::Fields;
use datafusion::catalog::TableProvider;
use datafusion::logical_expr::JoinType;
use datafusion::sql::sqlparser::ast::{Expr, Ident, JoinConstraint, OrderByExpr, Query, SelectItem};
use datafusion::sql::sqlparser::ast::{SetOperator, TableFactor};

/// The calls for `Column.withField` and `Column.dropFields`. They take a struct, a path and, for the first, a value.
pub(crate) const WITH_FIELD: &str = "with field";
pub(crate) const DROP_FIELD: &str = "drop field";

/// The qualifier of a column that was taken from one DataFrame, as in `orders["id"]`. Spark's SQL has no such quotes.
pub(crate) fn plan_qualifier(plan_id: i64) -> Ident {
    Ident::with_quote('[', format!("plan {plan_id}"))
}

/// The plan id of a [`plan_qualifier`].
pub(crate) fn plan_of(qualifier: &Ident) -> Option<i64> {
    qualifier.value.strip_prefix("plan ").filter(|_| qualifier.quote_style == Some('['))?.parse().ok()
}

#[derive(Debug, Clone)]
pub(crate) struct Dataset {
    pub source: Source,
    pub steps: Vec<Step>,
}

#[derive(Debug, Clone)]
pub(crate) enum Source {
    Query(Box<Query>),
    Table(Box<TableFactor>),
    Rows(Rows),
}

/// Rows that the server holds.
#[derive(Debug, Clone)]
pub(crate) struct Rows {
    pub provider: Arc<dyn TableProvider>,
    /// One for each of its columns. Two may be equal.
    pub labels: Vec<String>,
}

#[derive(Debug, Clone)]
pub(crate) enum Item {
    Select(Box<SelectItem>),
    /// The columns whose names a regular expression matches.
    Matching(String),
}

#[derive(Debug, Clone)]
pub(crate) enum Step {
    /// The rows so far are the DataFrame that has this plan id.
    Mark(i64),
    /// The rows so far have been computed already.
    Stored(Rows),
    Alias(Ident),
    Select(Vec<Item>),
    WithColumns(Vec<(String, Expr)>),
    /// Old names and new ones, which apply one after another.
    Rename(Vec<(String, String)>),
    /// A new name for each column.
    Names(Vec<String>),
    Drop {
        names: Vec<String>,
        columns: Vec<Vec<Ident>>,
    },
    /// The columns of these names, in these types.
    Conform(Fields),
    Filter(Box<Expr>),
    Sort(Vec<OrderByExpr>),
    Limit {
        skip: usize,
        fetch: Option<usize>,
    },
    Sample(Sample),
    /// Without keys, by all columns.
    Deduplicate(Option<Vec<String>>),
    Aggregate(Box<Aggregate>),
    Unpivot(Box<Unpivot>),
    Join(Box<Join>),
    SetOperation(SetOperation),
    Missing(Missing),
    /// Each statistic of the given columns, or else of all numbers and strings.
    Summary {
        columns: Vec<Vec<Ident>>,
        statistics: Vec<String>,
    },
}

/// Each row draws a number from 0 to 1, and stays if that is in the range.
#[derive(Debug, Clone)]
pub(crate) struct Sample {
    pub range: std::ops::Range<f64>,
    pub seed: i64,
    pub with_replacement: bool,
    /// Whether a row must draw the same number in each run, so that two ranges never share a row.
    pub is_repeatable: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Aggregate {
    pub keys: Vec<SelectItem>,
    pub values: Vec<SelectItem>,
    pub grouping: Grouping,
    /// The aggregates that only a later filter or sort uses, under the names that it has for them.
    pub unlisted: Vec<(String, Expr)>,
}

#[derive(Debug, Clone)]
pub(crate) enum Grouping {
    Plain,
    Rollup,
    Cube,
    Sets(Vec<Vec<Expr>>),
    Pivot { key: Box<Expr>, values: Vec<Expr> },
}

#[derive(Debug, Clone)]
pub(crate) struct Unpivot {
    pub ids: Vec<Item>,
    /// `None` for all columns that are no ids.
    pub values: Option<Vec<Item>>,
    pub variable_name: String,
    pub value_name: String,
}

#[derive(Debug, Clone)]
pub(crate) struct Join {
    pub right: Dataset,
    pub kind: JoinType,
    pub constraint: JoinConstraint,
    pub is_lateral: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct SetOperation {
    pub right: Box<Dataset>,
    pub operator: SetOperator,
    pub is_all: bool,
    pub by_name: bool,
    pub allows_missing_columns: bool,
}

/// The calls of `DataFrame.na`. An empty list of columns means all of them.
#[derive(Debug, Clone)]
pub(crate) enum Missing {
    /// One value for all the columns, or one for each.
    Fill {
        columns: Vec<Vec<Ident>>,
        values: Vec<Expr>,
    },
    /// `needed` is how many of the columns must have a value. `None` means all.
    Drop {
        columns: Vec<Vec<Ident>>,
        needed: Option<i32>,
    },
    Replace {
        columns: Vec<Vec<Ident>>,
        pairs: Vec<(Expr, Expr)>,
    },
}
