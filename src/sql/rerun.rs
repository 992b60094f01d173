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

use super::parser;
use super::planner::Planner;
use super::procedures::follow_commit;
use super::session::Environment;
use super::statement::{Planned, Properties};
use crate::catalog::AnyTable;
use crate::dml;
use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::check_snapshot_property;
use crate::table::{IDEMPOTENCY_KEY, Retries, Table};
use crate::write::{RESULT_COLUMNS, Sequel};

const SNAPSHOT_PROPERTY: &str = "snapshot-property.";
const KEY_OPTION: &str = "idempotency-key";

impl Planner<'_> {
    /// A write with the options of its `WITH (...)`.
    pub async fn with_options(&mut self, options: Properties, write: Planned) -> Result<LogicalPlan> {
        for (option, value) in options {
            let key = match option.strip_prefix(SNAPSHOT_PROPERTY) {
                Some(key) => check_snapshot_property(key).map(|()| key).map_err(|error| error.about(&option))?,
                None if option == KEY_OPTION && value.is_empty() => {
                    return Err(Error::invalid("an idempotency key cannot be empty"));
                }
                None if option == KEY_OPTION => IDEMPOTENCY_KEY,
                None => {
                    let error = Error::invalid(format!(
                        "there is no option {option}; a write takes '{KEY_OPTION}' and '{SNAPSHOT_PROPERTY}NAME'"
                    ));
                    return Err(error.about(&option));
                }
            };
            self.commit.summary.insert(key.to_owned(), value);
        }
        let plan = Box::pin(self.plan(write)).await?;
        let earlier = match &self.written {
            Some(AnyTable::Iceberg(table)) => table.earlier_run()?,
            Some(AnyTable::Delta(table)) => table.earlier_run().await?,
            None => None,
        };
        let Some(earlier) = earlier else { return Ok(plan) };
        let values = [0, 0, 0, 0, earlier].into_iter().zip(RESULT_COLUMNS);
        // This tells the result from a query's, as there is no commit to do so.
        let mark = FieldMetadata::from(BTreeMap::from([(IDEMPOTENCY_KEY.to_owned(), String::new())]));
        let column = |(value, name): (i64, &str)| lit(value).alias_with_metadata(name, Some(mark.clone()));
        Ok(LogicalPlanBuilder::empty(true).project(values.map(column))?.build()?)
    }
}

#[derive(Debug)]
struct Rerun {
    /// `None` if a second run might not read the same.
    sql: Option<String>,
    environment: Arc<Environment>,
    state: SessionState,
    table: AnyTable,
}

/// `planner` has just made `plan` of `sql`.
pub(super) fn arrange(
    plan: &LogicalPlan,
    sql: Option<&str>,
    environment: &Arc<Environment>,
    planner: Planner,
) -> Result<()> {
    let sql = sql.filter(|_| planner.written.is_some());
    let Some((write, table)) = dml::write_of(plan)
        .zip(planner.written.or(planner.created))
        .filter(|_| environment.commit.transaction.is_none())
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
pub(super) fn after_commits(table: AnyTable, environment: Arc<Environment>, state: SessionState) -> Arc<dyn Sequel> {
    Arc::new(Rerun { sql: None, environment, state, table })
}

#[async_trait]
impl Sequel for Rerun {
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
            follow_commit(&self.table, &self.state).await;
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
        let result =
            DataFrame::new(self.state.clone(), planner.plan_consistently(write, sql).await?).collect().await?.pop();
        result.ok_or_else(|| Error::invalid("the write gave no result"))
    }
}
