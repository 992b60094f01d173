//! `AnalyzePlan`: what a client asks about a DataFrame without reading it.

use std::hash::{DefaultHasher, Hash, Hasher};

use bytes::Bytes;
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use datafusion::sql::parser::{DFParser, Statement as DataFusionStatement};
use futures::TryStreamExt;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::client::Caller;
use super::errors::{failure, lacks, refused};
use super::held::held;
use super::proto::analyze_plan_request::Analyze;
use super::proto::analyze_plan_response::{self as answers, Result as Answer};
use super::proto::plan::OpType;
use super::proto::{self, Relation, StorageLevel};
use super::translate::{Translator, decoded};
use super::types::{client_schema, struct_type, type_of};
use crate::error::{Error, Result};
use crate::functions::spark::json_types::backquoted;
use crate::functions::spark::type_name;
use crate::syntax::dataset::{Source, Step};
use crate::syntax::statement::{Planned, Statement as Tree};
use crate::table::arrays::checked_cast;

const SPARK_VERSION: &str = "4.1.0";

pub(super) async fn analyze(
    caller: Caller,
    request: proto::AnalyzePlanRequest,
) -> Result<proto::AnalyzePlanResponse, Status> {
    let client = caller.client(&request.session_id, &request.client_observed_server_side_session_id)?;
    let question = request.analyze.ok_or_else(|| failure(lacks("a question")))?;
    let answer =
        Box::pin(Translator::new(&client, CancellationToken::new()).answer(question)).await.map_err(failure)?;
    Ok(proto::AnalyzePlanResponse {
        session_id: request.session_id,
        server_side_session_id: client.server_id.clone(),
        result: Some(answer),
    })
}

fn root_of(plan: Option<proto::Plan>) -> Result<Bytes> {
    if let Some(OpType::Root(relation)) = plan.and_then(|plan| plan.op_type) {
        Ok(relation)
    } else {
        Err(lacks("a relation"))
    }
}

fn plan_id(relation: &Bytes) -> Result<i64> {
    decoded::<Relation>(relation)?.common.and_then(|own| own.plan_id).ok_or_else(|| lacks("a plan id"))
}

impl Translator<'_> {
    async fn answer(&mut self, question: Analyze) -> Result<Answer> {
        Ok(match question {
            Analyze::Schema(asked) => {
                let dataset = self.relation(root_of(asked.plan)?).await?;
                let statement = self.prepare_query(dataset).await?;
                let sent = client_schema(statement.schema(), &self.draft.spark()?);
                Answer::Schema(answers::Schema { schema: Some(struct_type(&sent, statement.schema())?) })
            }
            Analyze::Explain(asked) => {
                let plan = self.explained(asked.plan).await?;
                Answer::Explain(answers::Explain { explain_string: format!("== Physical Plan ==\n{plan}") })
            }
            Analyze::IsLocal(asked) => {
                let dataset = self.relation(root_of(asked.plan)?).await?;
                let has_no_steps = dataset.steps.iter().all(|step| matches!(step, Step::Mark(_)));
                Answer::IsLocal(answers::IsLocal {
                    is_local: has_no_steps && matches!(dataset.source, Source::Rows(_)),
                })
            }
            Analyze::IsStreaming(asked) => {
                self.relation(root_of(asked.plan)?).await?;
                Answer::IsStreaming(answers::IsStreaming { is_streaming: false })
            }
            Analyze::SparkVersion(_) => {
                Answer::SparkVersion(answers::SparkVersion { version: SPARK_VERSION.to_owned() })
            }
            Analyze::DdlParse(asked) => {
                let parsed = type_of(&self.draft.spark()?.field("", &asked.ddl_string)?)?;
                Answer::DdlParse(answers::DDLParse { parsed: Some(parsed) })
            }
            Analyze::JsonToDdl(asked) => {
                let whole = self.draft.spark()?.field("", &asked.json_string)?;
                let DataType::Struct(fields) = whole.data_type() else { return Err(lacks("a struct")) };
                let columns: Vec<_> =
                    fields.iter().map(|own| format!("{} {}", backquoted(own.name()), type_name(own))).collect();
                Answer::JsonToDdl(answers::JsonToDDL { ddl_string: columns.join(",") })
            }
            // Two plans that are written alike are the same. Spark also finds some others to be.
            Analyze::SameSemantics(asked) => Answer::SameSemantics(answers::SameSemantics {
                result: root_of(asked.target_plan)? == root_of(asked.other_plan)?,
            }),
            Analyze::SemanticHash(asked) => {
                let mut hasher = DefaultHasher::new();
                root_of(asked.plan)?.hash(&mut hasher);
                Answer::SemanticHash(answers::SemanticHash { result: hasher.finish() as i32 })
            }
            Analyze::Persist(asked) => {
                self.persist(asked.relation, asked.storage_level.unwrap_or_default()).await?;
                Answer::Persist(Default::default())
            }
            Analyze::Unpersist(asked) => {
                self.client.kept.lock().persisted.remove(&plan_id(&asked.relation)?);
                Answer::Unpersist(Default::default())
            }
            Analyze::GetStorageLevel(asked) => {
                let level =
                    self.client.kept.lock().persisted.get(&plan_id(&asked.relation)?).map(|(level, _)| level.clone());
                let level = level.unwrap_or(StorageLevel { replication: 1, ..StorageLevel::default() });
                Answer::GetStorageLevel(answers::GetStorageLevel { storage_level: Some(level) })
            }
            Analyze::TreeString(_) => return Err(refused("a schema as a tree; ask for the schema itself")),
            Analyze::InputFiles(_) => return Err(refused("inputFiles; select input_file_name() instead")),
        })
    }

    /// Jobs cache a DataFrame for speed, which the engine's own cache gives, and to fix what is random in it. Only that
    /// needs its rows.
    async fn persist(&mut self, relation: Bytes, level: StorageLevel) -> Result<()> {
        let id = plan_id(&relation)?;
        if self.client.kept.lock().persisted.contains_key(&id) {
            return Ok(());
        }
        let dataset = self.relation(relation).await?;
        let statement = self.prepare_query(dataset).await?;
        let rows =
            if statement.is_volatile() { Some(held(self.client, self.start(statement).await?).await?) } else { None };
        self.client.kept.lock().persisted.entry(id).or_insert((level, rows));
        Ok(())
    }

    async fn explained(&mut self, plan: Option<proto::Plan>) -> Result<String> {
        let dataset = self.relation(root_of(plan)?).await?;
        let query = datafusion::sql::sqlparser::ast::Statement::Query(self.datasets.add(dataset));
        let options = DFParser::parse_sql("EXPLAIN FORMAT indent SELECT 1")?
            .pop_front()
            .ok_or_else(|| Error::internal("no EXPLAIN"))?;
        let statement = self
            .prepare(Tree::Explain(options, Planned::DataFusion(DataFusionStatement::Statement(query.into()))))
            .await?;
        let rows: Vec<RecordBatch> = self.start(statement).await?.try_collect().await?;
        let plans = rows.last().and_then(|own| own.columns().last()).ok_or_else(|| Error::internal("no plan"))?;
        Ok(checked_cast(plans, &DataType::Utf8)?
            .as_string::<i32>()
            .iter()
            .flatten()
            .last()
            .unwrap_or_default()
            .to_owned())
    }
}
