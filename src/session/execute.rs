//! Takes a prepared statement as far as a plan: runs a command or a procedure, and stages the table of a CREATE TABLE AS.

use std::sync::Arc;

use datafusion::common::{DFSchema, TableReference};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{EmptyRelation, LogicalPlan, PlanType, ToStringifiedPlan};

use super::parameters::Parameter;
use super::prepare::{Prepared, Work};
use super::rerun::Rerun;
use crate::bind::environment::Environment;
use crate::bind::planner::Planner;
use crate::dml;
use crate::error::Result;

/// What remains of a statement once its immediate work is done.
pub(super) struct Remainder {
    pub plan: LogicalPlan,
    pub state: SessionState,
    /// Those that still need values.
    pub parameters: Vec<Parameter>,
    /// What is to follow, if the plan is a write that commits.
    pub rerun: Option<Rerun>,
}

impl Prepared {
    pub async fn start(self) -> Result<Remainder> {
        let Self {
            session, original, environment, state, work, explain, mut parameters, values, may_run_again, ..
        } = self;
        let mut plan = match work {
            Work::Nothing => no_result(),
            Work::Plan(plan) => plan,
            Work::Rows(rows) => session.context.read_batch(rows)?.into_unoptimized_plan(),
            Work::CreateExternalTable(create) => {
                session.create_external_table(*create, &state).await.map(|()| no_result())?
            }
            Work::Deregister(name) => {
                session.context.deregister_table(TableReference::bare(name)).map(|_| no_result())?
            }
            Work::CreateTableAs(table) => {
                Box::pin(Planner::new(&environment, &state).stage_with_rows(*table)).await?.unwrap_or_else(no_result)
            }
            // The query of a view, or a procedure's argument, may name a configured catalog that is not attached yet.
            Work::Command(command) => {
                let run = |environment: Arc<Environment>| {
                    let (command, session, state) = (command.clone(), &session, &state);
                    async move { session.run(*command, &mut Planner::new(&environment, state)).await }
                };
                session.attaching(Arc::clone(&environment), run).await.map(|()| no_result())?
            }
            Work::Call(call) => {
                let run = |environment: Arc<Environment>| {
                    let (call, session, state) = (call.clone(), &session, &state);
                    async move {
                        let mut planner = Planner::new(&environment, state);
                        let rows = Box::pin(planner.call(*call)).await?;
                        if let Some(view) = planner.new_view {
                            Box::pin(session.create_temporary_view(view, &environment, state)).await?;
                        }
                        Ok(rows)
                    }
                };
                session
                    .context
                    .read_batch(session.attaching(Arc::clone(&environment), run).await?)?
                    .into_unoptimized_plan()
            }
        };
        if let Some(explain) = explain {
            plan = explained(explain, plan);
        }
        if values.is_some() {
            parameters.clear();
        }
        let rerun = dml::written_table(&plan).filter(|_| environment.transaction.is_none()).map(|table| Rerun {
            original: Some(original).filter(|_| may_run_again),
            values,
            environment,
            state: state.clone(),
            table,
        });
        Ok(Remainder { plan, state, parameters, rerun })
    }
}

/// A write's plan with what is to follow it. Any other plan stays as it is.
pub(super) fn followed_by(plan: LogicalPlan, rerun: Option<Rerun>) -> LogicalPlan {
    match rerun {
        Some(rerun) => dml::followed_by(plan, Arc::new(rerun)),
        None => plan,
    }
}

fn no_result() -> LogicalPlan {
    LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema: Arc::new(DFSchema::empty()) })
}

/// Puts `plan` in place of the stand-in that an EXPLAIN was planned with.
fn explained(explain: LogicalPlan, plan: LogicalPlan) -> LogicalPlan {
    match explain {
        LogicalPlan::Explain(mut explain) => {
            explain.stringified_plans = vec![plan.to_stringified(PlanType::InitialLogicalPlan)];
            explain.plan = Arc::new(plan);
            LogicalPlan::Explain(explain)
        }
        LogicalPlan::Analyze(mut analyze) => {
            analyze.input = Arc::new(plan);
            LogicalPlan::Analyze(analyze)
        }
        other => other,
    }
}
