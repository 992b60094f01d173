//! What surrounds a statement that writes: its idempotency key before, and after it another run
//! if it conflicted, or a little upkeep if it committed.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::metadata::FieldMetadata;
use datafusion::dataframe::DataFrame;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, lit};

use crate::bind::environment::Environment;
use crate::bind::planner::Planner;
use crate::command::after_commit::follow_commit;
use crate::command::plan::Bound;
use crate::dml;
use crate::error::{Error, ErrorKind, Result};
use crate::syntax::parser;
use crate::table::{IDEMPOTENCY_KEY, Retries, Table};
use crate::write::{AfterWrite, RESULT_COLUMNS};

/// The plan of a bound statement. A CREATE TABLE AS is staged here.
pub(super) async fn plan_of(bound: Bound, planner: &mut Planner<'_>) -> Result<LogicalPlan> {
    match bound {
        Bound::Plan(plan) => Ok(plan),
        Bound::CreateTableAs(None) => Ok(super::no_result()),
        Bound::CreateTableAs(Some(table)) => {
            Ok(planner.stage_with_rows(*table).await?.unwrap_or_else(super::no_result))
        }
        Bound::Repeat(earlier) => {
            let values = [0, 0, 0, 0, earlier].into_iter().zip(RESULT_COLUMNS);
            // This tells the result from a query's, as there is no commit to do so.
            let mark = FieldMetadata::from(BTreeMap::from([(IDEMPOTENCY_KEY.to_owned(), String::new())]));
            let column = |(value, name): (i64, &str)| lit(value).alias_with_metadata(name, Some(mark.clone()));
            Ok(LogicalPlanBuilder::empty(true).project(values.map(column))?.build()?)
        }
    }
}

#[derive(Debug)]
struct Rerun {
    /// `None` if a second run might not read the same.
    sql: Option<String>,
    environment: Arc<Environment>,
    state: SessionState,
    table: Arc<dyn Table>,
}

/// `planner` has just made `plan` of `sql`.
pub(crate) fn arrange(
    plan: &LogicalPlan,
    sql: Option<&str>,
    environment: &Arc<Environment>,
    planner: Planner,
) -> Result<()> {
    let sql = sql.filter(|_| planner.written.is_some());
    let Some((write, table)) = dml::write_of(plan)
        .map(|write| (Arc::clone(&write), Arc::clone(&write.table)))
        .filter(|_| environment.transaction.is_none())
    else {
        return Ok(());
    };
    // The values of parameters are given later, to the plan alone.
    let has_parameters = sql.is_some_and(|sql| sql.contains(['$', '?'])) && !plan.get_parameter_names()?.is_empty();
    let sql = sql.filter(|_| !planner.reads_once && !has_parameters).map(str::to_owned);
    write.follow_with(Arc::new(Rerun {
        sql,
        environment: Arc::clone(environment),
        state: planner.state.clone(),
        table,
    }));
    Ok(())
}

/// For the writes of a provider, which are never run again.
pub(crate) fn after_commits(
    table: Arc<dyn Table>,
    environment: Arc<Environment>,
    state: SessionState,
) -> Arc<dyn AfterWrite> {
    Arc::new(Rerun { sql: None, environment, state, table })
}

#[async_trait]
impl AfterWrite for Rerun {
    async fn after(&self, mut outcome: Result<RecordBatch>) -> Result<RecordBatch> {
        let (mut retries, mut must_queue) = (Retries::new(), false);
        while let Some(sql) = &self.sql
            && outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Conflict)
            && let Ok(table) = self.table.refresh().await
            && retries.may_run_again(&*table).await?
        {
            outcome = self.run(sql, &*table, must_queue).await;
            must_queue = true;
        }
        if outcome.is_ok() {
            follow_commit(&*self.table, &self.state).await;
        }
        outcome
    }
}

impl Rerun {
    /// A statement that keeps losing takes the table's turn before it reads, so that no writer on
    /// this machine can come between.
    async fn run(&self, sql: &str, table: &dyn Table, must_queue: bool) -> Result<RecordBatch> {
        let mut planner = Planner::new(&self.environment, &self.state);
        if must_queue {
            planner.commit.turn = Some(Arc::new(table.take_turn().await));
        }
        let write = parser::parse_planned(sql, &self.environment.variables, self.state.config_options())?;
        let bound = planner.plan_consistently(write, sql).await?;
        let result = DataFrame::new(self.state.clone(), plan_of(bound, &mut planner).await?).collect().await?.pop();
        result.ok_or_else(|| Error::invalid("the write gave no result"))
    }
}
