//! What follows a statement that writes: another run if it conflicted, or a little upkeep if it committed.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::ParamValues;
use datafusion::dataframe::DataFrame;
use datafusion::execution::SessionState;

use super::parameters;
use super::prepare::Work;
use crate::bind::environment::Environment;
use crate::bind::planner::Planner;
use crate::command::after_commit::follow_commit;
use crate::error::{Error, ErrorKind, Result};
use crate::syntax::statement::Original;
use crate::table::{Retries, Table};
use crate::write::AfterWrite;

#[derive(Debug, Clone)]
pub(super) struct Rerun {
    /// `None` if a second run might not read the same.
    pub original: Option<Original>,
    pub values: Option<ParamValues>,
    pub environment: Arc<Environment>,
    pub state: SessionState,
    pub table: Arc<dyn Table>,
}

#[async_trait]
impl AfterWrite for Rerun {
    async fn after(&self, mut outcome: Result<RecordBatch>) -> Result<RecordBatch> {
        let mut retries = Retries::new();
        let mut must_queue = false;
        while let Some(original) = &self.original
            && outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Conflict)
            && let Ok(table) = self.table.refresh().await
            && retries.may_run_again(&*table).await?
        {
            outcome = self.run(original, &*table, must_queue).await;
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
    async fn run(&self, original: &Original, table: &dyn Table, must_queue: bool) -> Result<RecordBatch> {
        let mut planner = Planner::new(&self.environment, &self.state);
        if must_queue {
            planner.commit.turn = Some(Arc::new(table.take_turn().await));
        }
        let write = planner.parse_again(original)?;
        let plan = match (Work::of(planner.plan_consistently(write, original).await?)?, &self.values) {
            (Work::Plan(plan), Some(values)) => parameters::bind(plan, values)?,
            (Work::Plan(plan), None) => plan,
            _ => return Err(Error::internal("only a write to a table that exists can be run again")),
        };
        let result = DataFrame::new(self.state.clone(), plan).collect().await?.pop();
        result.ok_or_else(|| Error::internal("the write gave no result"))
    }
}
