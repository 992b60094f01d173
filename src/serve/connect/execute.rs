//! `ExecutePlan`: runs a relation or a command, and sends its result.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use futures::{FutureExt, TryStreamExt};
use prost::Message;
use tonic::Status;

use super::client::Caller;
use super::errors::{lacks, refused};
use super::held::{encoded, held};
use super::operations::{Operation, Replies};
use super::proto::command::CommandType;
use super::proto::execute_plan_request::request_option::RequestOption;
use super::proto::execute_plan_response::{ArrowBatch, ResponseType, SqlCommandResult};
use super::proto::plan::OpType;
use super::proto::relation::RelType;
use super::proto::{self, Relation};
use super::translate::Translator;
use super::types::{client_schema, struct_type};
use crate::error::{Error, Result};
use crate::serve::arrays::{converted, in_messages};
use crate::syntax::statement::{Command, CreateView, Statement as Tree};

pub(super) async fn execute(caller: Caller, request: proto::ExecutePlanRequest) -> Result<Replies, Status> {
    let client = caller.client(&request.session_id, &request.client_observed_server_side_session_id)?;
    let is_reattachable = request
        .request_options
        .iter()
        .any(|option| matches!(&option.request_option, Some(RequestOption::ReattachOptions(own)) if own.reattachable));
    let id = request.operation_id.unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
    let operation = client.operations.open(id, request.tags, is_reattachable)?;
    let replies = Arc::clone(&operation).attach(Arc::clone(&client), 0)?;
    caller.shared.engine.spawn(async move {
        let mut translator = Translator::new(&client, operation.interrupted.clone());
        let outcome = AssertUnwindSafe(translator.run_plan(request.plan, &operation)).catch_unwind().await;
        let outcome = outcome.unwrap_or_else(|_| Err(Error::internal("the plan met a fault in the server")));
        operation.end(&client, outcome).await;
    });
    Ok(replies)
}

fn arrow_batch(batch: &RecordBatch) -> Result<Option<ResponseType>> {
    let (row_count, data) = (batch.num_rows() as i64, encoded(batch)?);
    Ok(Some(ResponseType::ArrowBatch(ArrowBatch { row_count, data, ..ArrowBatch::default() })))
}

impl Translator<'_> {
    async fn run_plan(&mut self, plan: Option<proto::Plan>, operation: &Operation) -> Result<()> {
        match plan.and_then(|plan| plan.op_type).ok_or_else(|| lacks("a plan"))? {
            OpType::Root(relation) => self.send_rows(relation, operation).await,
            OpType::Command(command) => {
                let result = Box::pin(self.command(command.command_type.ok_or_else(|| lacks("a command"))?)).await?;
                if result.is_some() {
                    operation.send(self.client, result, None).await;
                }
                Ok(())
            }
            OpType::CompressedOperation(_) => Err(refused("compressed plans")),
        }
    }

    async fn send_rows(&mut self, relation: Bytes, operation: &Operation) -> Result<()> {
        let dataset = self.relation(relation).await?;
        let statement = self.prepare_query(dataset).await?;
        let (client, schema) = (self.client, client_schema(statement.schema(), &self.draft.spark()?));
        let mut announced = Some(struct_type(&schema, statement.schema())?);
        let mut batches = self.start(statement).await?;
        while let Some(batch) = batches.try_next().await? {
            for message in in_messages(converted(&batch, &schema)?) {
                operation.send(client, arrow_batch(&message)?, announced.take()).await;
            }
        }
        // The client needs a batch even where there are no rows.
        if announced.is_some() {
            operation.send(client, arrow_batch(&RecordBatch::new_empty(schema))?, announced).await;
        }
        Ok(())
    }

    async fn command(&mut self, command: CommandType) -> Result<Option<ResponseType>> {
        use CommandType::*;
        let what = match command {
            SqlCommand(command) => {
                let relation = self.sql_command(command).await?;
                return Ok(Some(ResponseType::SqlCommandResult(SqlCommandResult { relation })));
            }
            CreateDataframeView(view) if view.is_global => "global temporary views",
            CreateDataframeView(view) => return self.create_view(view).await.map(|()| None),
            WriteOperation(write) => return Box::pin(self.write(write)).await.map(|()| None),
            WriteOperationV2(write) => return Box::pin(self.write_to(write)).await.map(|()| None),
            MergeIntoTableCommand(merge) => return Box::pin(self.merge_into(merge)).await.map(|()| None),
            CheckpointCommand(checkpoint) => {
                let dataset = self.relation(checkpoint.relation).await?;
                let statement = self.prepare_query(dataset).await?;
                let (rows, relation_id) =
                    (held(self.client, self.start(statement).await?).await?, uuid::Uuid::new_v4().to_string());
                self.client.kept.lock().checkpoints.insert(relation_id.clone(), rows);
                let relation = Some(proto::CachedRemoteRelation { relation_id });
                return Ok(Some(ResponseType::CheckpointCommandResult(proto::CheckpointCommandResult { relation })));
            }
            RemoveCachedRemoteRelationCommand(removal) => {
                self.client.kept.lock().checkpoints.remove(&removal.relation.unwrap_or_default().relation_id);
                return Ok(None);
            }
            RegisterFunction(_) | RegisterTableFunction(_) | RegisterDataSource(_) => super::translate::PYTHON_CODE,
            WriteStreamOperationStart(_)
            | StreamingQueryCommand(_)
            | StreamingQueryManagerCommand(_)
            | StreamingQueryListenerBusCommand(_) => "streaming",
            MlCommand(_) => "ML",
            PipelineCommand(_) => "declarative pipelines",
            GetResourcesCommand(_) | CreateResourceProfileCommand(_) => "resource profiles",
            ExecuteExternalCommand(_) | Extension(_) => "extensions of Spark Connect",
        };
        Err(refused(what))
    }

    async fn create_view(&mut self, view: proto::CreateDataFrameViewCommand) -> Result<()> {
        let name = self.name(&view.name)?;
        if name.len() > 1 {
            return Err(Error::invalid("a temporary view belongs to the session, so its name has no namespace"));
        }
        let dataset = self.relation(view.input).await?;
        let create = CreateView { or_replace: view.replace, ..CreateView::temporary(name, self.datasets.add(dataset)) };
        self.run(Tree::Command(Command::CreateView(create))).await
    }

    /// Gives the relation that the client will read the result from. That of a query is the query itself, once it has been
    /// checked. Any other statement runs now, and its relation holds its result.
    async fn sql_command(&mut self, command: proto::SqlCommand) -> Result<Bytes> {
        let input = match command.input.is_empty() {
            false => command.input,
            true => {
                let proto::SqlCommand { sql: query, args, pos_args, named_arguments, pos_arguments, .. } = command;
                relation_of(RelType::Sql(proto::SQL { query, args, pos_args, named_arguments, pos_arguments }))
            }
        };
        let sql = Box::pin(self.sql_of(input.clone())).await?;
        let arguments = self.arguments(&sql)?;
        let statement = match self.parsed_query(&sql.query, &arguments)? {
            Some(query) => return self.prepare(Tree::query(query)).await.map(|_| input),
            None => self.draft_with_datasets().with_arguments(&arguments)?.prepare_text(&sql.query).await?,
        };
        let schema = client_schema(statement.schema(), &self.draft.spark()?);
        let batches: Vec<_> = self.start(statement).await?.try_collect().await?;
        let batches = batches.iter().filter(|own| own.num_columns() > 0).map(|own| converted(own, &schema));
        let data = encoded(&concat_batches(&schema, &batches.collect::<Result<Vec<_>>>()?)?)?;
        Ok(relation_of(RelType::LocalRelation(proto::LocalRelation { data: Some(data), schema: None })))
    }
}

fn relation_of(kind: RelType) -> Bytes {
    Relation { common: None, rel_type: Some(kind) }.encode_to_vec().into()
}
