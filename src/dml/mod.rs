//! INSERT, DELETE, UPDATE and MERGE as logical plans.
//!
//! Each is an ordinary query for the rows to add and the positions to delete, under a sink that
//! writes them. It is planned from the whole statement, never from the filters that DataFusion
//! hands its own DELETE and UPDATE hooks, which can be empty when the condition was not.

mod assign;
mod generate;
mod merge;
mod nested;
mod sink;
mod target;

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;

pub(crate) use assign::{assign, default_value};
pub(crate) use generate::generating;
pub(crate) use merge::{Clause, ClauseAction, Matching, merge};
pub(crate) use nested::with_field;
pub(crate) use sink::{followed_by, on_top, written_table};
pub(crate) use target::Target;
#[cfg(feature = "distributed")]
pub(crate) use {assign::Assign, nested::WithField};

use crate::error::{Error, Result};
use crate::scan::Provider;
use crate::table::ReadLog;
use crate::table::{Check, Constraint, Operation, Predicate, RowCommand, ScanFile, Table};
use crate::write::{Action, Layout, Write};

/// Adds `rows`, which has the table's columns in order, each through [`assign`].
pub(crate) fn insert(
    table: Arc<dyn Table>,
    rows: LogicalPlan,
    operation: Operation,
    reads: Arc<ReadLog>,
) -> Result<LogicalPlan> {
    sink::write(Write::new(table, operation, Layout::NewRows, reads), rows)
}

pub(crate) fn truncate(target: &Target) -> Result<LogicalPlan> {
    let no_rows = LogicalPlanBuilder::from(target.scan()?).filter(lit(false))?.project(target.position())?.build()?;
    sink::write(
        Write::new(target.table(), Operation::Overwrite(Predicate::True), Layout::Deletes, Arc::default()),
        no_rows,
    )
}

pub(crate) async fn delete(target: &Target, condition: Expr, state: &SessionState) -> Result<LogicalPlan> {
    let mut write = target.write(RowCommand::Delete, Layout::Deletes, state)?;
    write.dropped_files = covered_files(target, &condition, state).await?;
    let scan = target.scan_without(&write.dropped_files)?;
    sink::write(write, LogicalPlanBuilder::from(scan).filter(condition)?.project(target.position())?.build()?)
}

/// Deletes the rows that match and adds `rows`, as [`insert`] takes them, all of which must match. `sql` is the condition's text.
pub(crate) async fn replace_where(
    target: &Target,
    (condition, sql): (Expr, String),
    rows: LogicalPlan,
    state: &SessionState,
) -> Result<LogicalPlan> {
    let mut write = target.write(RowCommand::Merge, Layout::Changes, state)?;
    let (test, _) = translated(target, &condition, state)?
        .ok_or_else(|| Error::unsupported("the condition of REPLACE WHERE can have no subquery and no random value"))?;
    write.checks.push(Check { constraint: Constraint { name: "REPLACE WHERE".to_owned(), sql }, condition: test });
    write.dropped_files = covered_files(target, &condition, state).await?;
    let width = target.updated_row(&[])?.len();
    let columns = |values: Vec<Expr>, position: [Expr; 2], action: Action| {
        let nulls = (values.len()..width).map(|index| merge::null_column(target, index)).collect::<Result<Vec<_>>>()?;
        Ok::<_, Error>(target.name_changes([values, nulls, position.into(), vec![lit(action as i8)]].concat()))
    };
    let values = rows.schema().columns().into_iter().map(Expr::Column).collect();
    let nowhere = [ScalarValue::Utf8View(None), ScalarValue::Int64(None)].map(lit);
    let new = LogicalPlanBuilder::from(rows).project(columns(values, nowhere, Action::Insert)?)?;
    let old = LogicalPlanBuilder::from(target.scan_without(&write.dropped_files)?).filter(condition)?;
    sink::write(
        write,
        new.union(old.project(columns(Vec::new(), target.position(), Action::Delete)?)?.build()?)?.build()?,
    )
}

/// `values` has an expression for each column that changes, by its index.
pub(crate) fn update(
    target: &Target,
    values: &[(usize, Expr)],
    condition: Expr,
    state: &SessionState,
) -> Result<LogicalPlan> {
    let mut columns = target.updated_row(values)?;
    columns.extend(target.position());
    columns.push(lit(Action::Update as i8));
    let rows =
        LogicalPlanBuilder::from(target.scan()?).filter(condition)?.project(target.name_changes(columns))?.build()?;
    sink::write(target.write(RowCommand::Update, Layout::Changes, state)?, rows)
}

/// A query for the paths of those of `files` that hold a row for which the condition is TRUE.
pub(crate) fn files_holding(target: &Target, condition: Expr, files: Vec<Arc<ScanFile>>) -> Result<LogicalPlan> {
    let (rows, [file, _]) = (target.scan_of(target.provider().over(files))?, target.position());
    Ok(LogicalPlanBuilder::from(rows).filter(condition)?.project([file])?.distinct()?.build()?)
}

/// The files whose statistics prove that the condition is TRUE for every row.
async fn covered_files(target: &Target, condition: &Expr, state: &SessionState) -> Result<Vec<Arc<ScanFile>>> {
    let Some(predicate) = predicate_of(target, condition, state)? else { return Ok(Vec::new()) };
    let mut files = target.table().plan(&predicate).await?.files;
    // The statement reports how many rows it deleted, so a file that only a scan can count is scanned.
    files.retain(|file| file.must_match(&predicate) && file.live_rows().is_some());
    if !files.is_empty() {
        target.reads().record(&predicate, &files);
    }
    Ok(files)
}

/// `None` for a condition with a subquery or a random value.
pub(crate) fn predicate_of(target: &Target, condition: &Expr, state: &SessionState) -> Result<Option<Predicate>> {
    Ok(translated(target, condition, state)?.map(|(_, predicate)| predicate))
}

/// The condition as it is tested on rows, and as it is tested on statistics.
fn translated(
    target: &Target,
    condition: &Expr,
    state: &SessionState,
) -> Result<Option<(Arc<dyn PhysicalExpr>, Predicate)>> {
    if !Provider::can_evaluate(condition) {
        return Ok(None);
    }
    // The condition must mean here exactly what it means to the scan, so it takes the same steps.
    let filtered = LogicalPlanBuilder::from(target.scan()?).filter(condition.clone())?.build()?;
    let LogicalPlan::Filter(analyzed) =
        state.analyzer().execute_and_check(filtered, state.config_options(), |_, _| {})?
    else {
        return Ok(None);
    };
    let context = SimplifyContext::builder()
        .with_schema(Arc::clone(analyzed.input.schema()))
        .with_config_options(Arc::clone(state.config_options()))
        .with_query_execution_start_time(state.execution_props().query_execution_start_time);
    let simplified = ExprSimplifier::new(context.build()).simplify(analyzed.predicate)?;
    target.provider().translate(&simplified, state).map(Some)
}
