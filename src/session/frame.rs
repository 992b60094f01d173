//! Gives a statement to an application as a `DataFrame`, which it can build on and run on its own runtime.
//!
//! DataFusion recurses as deep as a plan is, so a deep one would overflow an ordinary stack. The `DataFrame` of such a
//! statement only scans a table whose rows are the statement's, and the plan itself runs on the engine's threads.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result as DataFusionResult};
use datafusion::dataframe::DataFrame;
use datafusion::datasource::provider_as_source;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::{StreamExt, TryStreamExt, stream};

use super::execute::{Remainder, followed_by};
use super::handle::StatementHandle;
use super::parameters::{self, awaiting};
use super::rerun::Rerun;
use super::statement::stream_on_engine;
use crate::engine::{Engine, STACK_BYTES};
use crate::error::{Error, Result};
use crate::threads::no_thread;

/// The nodes and expressions on one path down a plan that a stack of 2 MiB holds, even in a debug build.
const MAX_SHALLOW_DEPTH: usize = 40;

pub(super) fn data_frame(
    engine: &Engine,
    Remainder { plan, state, parameters, rerun }: Remainder,
) -> Result<DataFrame> {
    let is_deep = is_deeper_than(&plan, MAX_SHALLOW_DEPTH)?;
    if parameters.is_empty() {
        let plan = followed_by(plan, rerun);
        return Ok(DataFrame::new(state.clone(), if is_deep { on_engine(engine, &state, plan)? } else { plan }));
    }
    let has_rerun = rerun.is_some();
    let with_values =
        move |plan, values| followed_by(plan, rerun.clone().map(|rerun| Rerun { values: Some(values), ..rerun }));
    let plan = if is_deep {
        let (engine, state, stand_in) = (engine.clone(), state.clone(), on_engine(engine, &state, plan.clone())?);
        awaiting(stand_in, &parameters, move |_, values| {
            on_large_stack(|| on_engine(&engine, &state, with_values(parameters::bind(plan.clone(), &values)?, values)))
        })
    } else if has_rerun {
        awaiting(plan, &parameters, move |plan, values| Ok(with_values(plan, values)))
    } else {
        plan
    };
    Ok(DataFrame::new(state, plan))
}

fn is_deeper_than(plan: &LogicalPlan, depth: usize) -> DataFusionResult<bool> {
    fn expression(expr: &Expr, depth: usize) -> DataFusionResult<bool> {
        let Some(depth) = depth.checked_sub(1) else { return Ok(true) };
        Ok(expr.apply_children(|child| expression(child, depth).map(stop_if))? == TreeNodeRecursion::Stop)
    }
    fn stop_if(is_deep: bool) -> TreeNodeRecursion {
        if is_deep { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue }
    }
    let Some(depth) = depth.checked_sub(1) else { return Ok(true) };
    let below = |input: &LogicalPlan| is_deeper_than(input, depth).map(stop_if);
    let ends = [
        plan.apply_expressions(|expr| expression(expr, depth).map(stop_if))?,
        plan.apply_subqueries(below)?,
        plan.apply_children(below)?,
    ];
    Ok(ends.contains(&TreeNodeRecursion::Stop))
}

/// For a rule of the analyzer, which cannot wait for a task.
fn on_large_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).map_err(no_thread)?;
        thread.join().unwrap_or_else(|_| Err(Error::internal("binding the parameters failed")))
    })
}

/// A shallow plan with the columns and the rows of `plan`.
fn on_engine(engine: &Engine, state: &SessionState, plan: LogicalPlan) -> Result<LogicalPlan> {
    // Analysis can change the columns' types. If it fails, running the plan will say why.
    let analyzed = state.analyzer().execute_and_check(plan.clone(), state.config_options(), |_, _| {});
    let columns = Arc::clone(analyzed.as_ref().unwrap_or(&plan).schema());
    // Two columns may have one name, under different qualifiers.
    let numbered = columns
        .fields()
        .iter()
        .enumerate()
        .map(|(index, field)| Field::clone(field).with_name(index.to_string()).with_nullable(true));
    let schema = Arc::new(Schema::new(numbered.collect::<Vec<_>>()));
    let rows = DeepPlan {
        engine: engine.clone(),
        state: Arc::new(state.clone()),
        plan: Arc::new(plan),
        schema: Arc::clone(&schema),
    };
    let table = provider_as_source(Arc::new(StreamingTable::try_new(schema, vec![Arc::new(rows)])?));
    let named = columns.iter().enumerate().map(|(index, (qualifier, field))| {
        Expr::Column(Column::new_unqualified(index.to_string())).alias_qualified(qualifier.cloned(), field.name())
    });
    Ok(LogicalPlanBuilder::scan("statement", table, None)?.project(named)?.build()?)
}

struct DeepPlan {
    engine: Engine,
    state: Arc<SessionState>,
    plan: Arc<LogicalPlan>,
    schema: SchemaRef,
}

impl fmt::Debug for DeepPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeepPlan").finish_non_exhaustive()
    }
}

impl PartitionStream for DeepPlan {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (state, plan) = (Arc::clone(&self.state), Arc::clone(&self.plan));
        let start = async move { Ok((state.create_physical_plan(&plan).await?, state.task_ctx())) };
        let batches = stream_on_engine(self.engine.clone(), StatementHandle::new(Arc::default(), false), start);
        let schema = Arc::clone(&self.schema);
        let renamed = move |batch: DataFusionResult<RecordBatch>| {
            let batch = batch?;
            let options =
                RecordBatchOptions::new().with_match_field_names(false).with_row_count(Some(batch.num_rows()));
            Ok(RecordBatch::try_new_with_options(Arc::clone(&schema), batch.columns().to_vec(), &options)?)
        };
        Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&self.schema),
            stream::once(batches).try_flatten().map(renamed),
        ))
    }
}
