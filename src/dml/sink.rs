//! Puts a [`Write`] on top of a logical plan.
//!
//! Every write poses as an INSERT into a provider of its own, which any query planner can plan.
//! An extension node would need the application to give up its planner for ours.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchemaRef, Result as DataFusionResult, TableReference, ToDFSchema, internal_err};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{DmlStatement, Expr, LogicalPlan, TableType, WriteOp};
use datafusion::physical_plan::ExecutionPlan;

use crate::error::Result;
use crate::table::Table;
use crate::write::{AfterWrite, Write};

pub(super) fn write(write: Write, input: LogicalPlan) -> Result<LogicalPlan> {
    write.table.write_settings()?;
    let name = write.table.name().to_owned();
    let schema = write.result_schema().to_dfschema_ref()?;
    let sink = Sink::of_write(Arc::new(write), None, Arc::clone(input.schema().inner()));
    Ok(node(input, &name, schema, sink))
}

pub(super) fn write_of(plan: &LogicalPlan) -> Option<Arc<Write>> {
    let LogicalPlan::Dml(statement) = plan else { return None };
    source_as_provider(&statement.target).ok()?.downcast_ref::<Sink>()?.write.clone()
}

/// The plan of a write, whose rows keep their columns but go through `change` first.
pub(super) fn with_input(
    plan: LogicalPlan,
    change: impl FnOnce(LogicalPlan) -> Result<LogicalPlan>,
) -> Result<LogicalPlan> {
    let LogicalPlan::Dml(statement) = plan else { return Ok(plan) };
    let input = Arc::new(change(Arc::unwrap_or_clone(statement.input))?);
    Ok(LogicalPlan::Dml(DmlStatement { input, ..statement }))
}

/// The table that a plan writes to, if it ends in a write.
pub(crate) fn written_table(plan: &LogicalPlan) -> Option<Arc<dyn Table>> {
    write_of(plan).map(|write| Arc::clone(&write.table))
}

/// The plan of a write, with what is to follow it. Any other plan stays as it is.
pub(crate) fn followed_by(plan: LogicalPlan, after_write: Arc<dyn AfterWrite>) -> LogicalPlan {
    match (write_of(&plan), plan) {
        (Some(write), LogicalPlan::Dml(statement)) => {
            let sink = Sink::of_write(write, Some(after_write), statement.target.schema());
            LogicalPlan::Dml(DmlStatement { target: provider_as_source(Arc::new(sink)), ..statement })
        }
        (_, other) => other,
    }
}

type Plan = Arc<dyn ExecutionPlan>;

/// A node whose physical plan is what `plan` makes of its input's.
pub(crate) fn on_top(
    input: LogicalPlan,
    name: &str,
    output_schema: DFSchemaRef,
    plan: impl Fn(Plan) -> Result<Plan> + Send + Sync + 'static,
) -> LogicalPlan {
    let input_schema = Arc::clone(input.schema().inner());
    node(input, name, output_schema, Sink { plan: Box::new(plan), input_schema, write: None })
}

fn node(input: LogicalPlan, name: &str, output_schema: DFSchemaRef, sink: Sink) -> LogicalPlan {
    LogicalPlan::Dml(DmlStatement {
        table_name: TableReference::bare(name),
        output_schema,
        target: provider_as_source(Arc::new(sink)),
        op: WriteOp::Insert(InsertOp::Append),
        input: Arc::new(input),
    })
}

struct Sink {
    plan: Box<dyn Fn(Plan) -> Result<Plan> + Send + Sync>,
    input_schema: SchemaRef,
    write: Option<Arc<Write>>,
}

impl Sink {
    fn of_write(write: Arc<Write>, after_write: Option<Arc<dyn AfterWrite>>, input_schema: SchemaRef) -> Self {
        let planned = Arc::clone(&write);
        Self { plan: Box::new(move |input| planned.plan(input, after_write.clone())), input_schema, write: Some(write) }
    }
}

impl std::fmt::Debug for Sink {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Sink").finish_non_exhaustive()
    }
}

#[async_trait]
impl TableProvider for Sink {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.input_schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        internal_err!("a write's sink cannot be read")
    }

    async fn insert_into(
        &self,
        _: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        _: InsertOp,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Ok((self.plan)(input)?)
    }
}
