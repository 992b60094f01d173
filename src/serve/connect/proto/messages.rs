//! The messages of Spark Connect 4.1, which `generate.py` has written. Do not edit them.
//!
//! The protocol is defined by Apache Spark, Copyright The Apache Software Foundation, under the Apache License 2.0.

#![allow(dead_code, unused_imports, clippy::all)]

use std::collections::HashMap;

use bytes::Bytes;

use super::messages as root;

/// One of the messages is named `String`.
type Text = String;

#[derive(Clone, PartialEq, prost::Message)] pub struct AddArtifactsRequest {
    #[prost(string, tag = "1")] pub session_id: Text,
    #[prost(bytes = "bytes", tag = "2")] pub user_context: Bytes,
    #[prost(string, optional, tag = "7")] pub client_observed_server_side_session_id: Option<Text>,
    #[prost(string, optional, tag = "6")] pub client_type: Option<Text>,
    #[prost(oneof = "add_artifacts_request::Payload", tags = "3, 4, 5")] pub payload: Option<add_artifacts_request::Payload>,
}
pub mod add_artifacts_request {
    use super::{Bytes, HashMap, Text, root};
    #[derive(Clone, PartialEq, prost::Oneof)] pub enum Payload {
        #[prost(message, tag = "3")] Batch(root::add_artifacts_request::Batch),
        #[prost(message, tag = "4")] BeginChunk(root::add_artifacts_request::BeginChunkedArtifact),
        #[prost(message, tag = "5")] Chunk(root::add_artifacts_request::ArtifactChunk),
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct ArtifactChunk {
        #[prost(bytes = "bytes", tag = "1")] pub data: Bytes,
        #[prost(int64, tag = "2")] pub crc: i64,
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct SingleChunkArtifact {
        #[prost(string, tag = "1")] pub name: Text,
        #[prost(message, optional, tag = "2")] pub data: Option<root::add_artifacts_request::ArtifactChunk>,
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Batch { #[prost(message, repeated, tag = "1")] pub artifacts: Vec<root::add_artifacts_request::SingleChunkArtifact>, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct BeginChunkedArtifact {
        #[prost(string, tag = "1")] pub name: Text,
        #[prost(int64, tag = "2")] pub total_bytes: i64,
        #[prost(int64, tag = "3")] pub num_chunks: i64,
        #[prost(message, optional, tag = "4")] pub initial_chunk: Option<root::add_artifacts_request::ArtifactChunk>,
    }
}
#[derive(Clone, PartialEq, prost::Message)] pub struct AddArtifactsResponse {
    #[prost(string, tag = "2")] pub session_id: Text,
    #[prost(string, tag = "3")] pub server_side_session_id: Text,
    #[prost(message, repeated, tag = "1")] pub artifacts: Vec<root::add_artifacts_response::ArtifactSummary>,
}
pub mod add_artifacts_response {
    use super::{Bytes, HashMap, Text, root};
    #[derive(Clone, PartialEq, prost::Message)] pub struct ArtifactSummary {
        #[prost(string, tag = "1")] pub name: Text,
        #[prost(bool, tag = "2")] pub is_crc_successful: bool,
    }
}
#[derive(Clone, PartialEq, prost::Message)] pub struct Aggregate {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(enumeration = "root::aggregate::GroupType", tag = "2")] pub group_type: i32,
    #[prost(bytes = "bytes", repeated, tag = "3")] pub grouping_expressions: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "4")] pub aggregate_expressions: Vec<Bytes>,
    #[prost(message, optional, tag = "5")] pub pivot: Option<root::aggregate::Pivot>,
    #[prost(message, repeated, tag = "6")] pub grouping_sets: Vec<root::aggregate::GroupingSets>,
}
pub mod aggregate {
    use super::{Bytes, HashMap, Text, root};
    #[derive(Clone, Copy, Debug, PartialEq, prost::Enumeration)] #[repr(i32)] pub enum GroupType { Unspecified = 0, Groupby = 1, Rollup = 2, Cube = 3, Pivot = 4, GroupingSets = 5, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Pivot {
        #[prost(bytes = "bytes", tag = "1")] pub col: Bytes,
        #[prost(message, repeated, tag = "2")] pub values: Vec<root::expression::Literal>,
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct GroupingSets { #[prost(bytes = "bytes", repeated, tag = "1")] pub grouping_set: Vec<Bytes>, }
}
#[derive(Clone, PartialEq, prost::Message)] pub struct AnalyzePlanRequest {
    #[prost(string, tag = "1")] pub session_id: Text,
    #[prost(string, optional, tag = "17")] pub client_observed_server_side_session_id: Option<Text>,
    #[prost(bytes = "bytes", tag = "2")] pub user_context: Bytes,
    #[prost(string, optional, tag = "3")] pub client_type: Option<Text>,
    #[prost(oneof = "analyze_plan_request::Analyze", tags = "4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 18")] pub analyze: Option<analyze_plan_request::Analyze>,
}
pub mod analyze_plan_request {
    use super::{Bytes, HashMap, Text, root};
    #[derive(Clone, PartialEq, prost::Oneof)] pub enum Analyze {
        #[prost(message, tag = "4")] Schema(root::analyze_plan_request::Schema),
        #[prost(message, tag = "5")] Explain(root::analyze_plan_request::Explain),
        #[prost(message, tag = "6")] TreeString(root::analyze_plan_request::TreeString),
        #[prost(message, tag = "7")] IsLocal(root::analyze_plan_request::IsLocal),
        #[prost(message, tag = "8")] IsStreaming(root::analyze_plan_request::IsStreaming),
        #[prost(message, tag = "9")] InputFiles(root::analyze_plan_request::InputFiles),
        #[prost(message, tag = "10")] SparkVersion(root::analyze_plan_request::SparkVersion),
        #[prost(message, tag = "11")] DdlParse(root::analyze_plan_request::DDLParse),
        #[prost(message, tag = "12")] SameSemantics(root::analyze_plan_request::SameSemantics),
        #[prost(message, tag = "13")] SemanticHash(root::analyze_plan_request::SemanticHash),
        #[prost(message, tag = "14")] Persist(root::analyze_plan_request::Persist),
        #[prost(message, tag = "15")] Unpersist(root::analyze_plan_request::Unpersist),
        #[prost(message, tag = "16")] GetStorageLevel(root::analyze_plan_request::GetStorageLevel),
        #[prost(message, tag = "18")] JsonToDdl(root::analyze_plan_request::JsonToDDL),
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Schema { #[prost(message, optional, tag = "1")] pub plan: Option<root::Plan>, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Explain {
        #[prost(message, optional, tag = "1")] pub plan: Option<root::Plan>,
        #[prost(enumeration = "root::analyze_plan_request::explain::ExplainMode", tag = "2")] pub explain_mode: i32,
    }
    pub mod explain {
        use super::{Bytes, HashMap, Text, root};
        #[derive(Clone, Copy, Debug, PartialEq, prost::Enumeration)] #[repr(i32)] pub enum ExplainMode { Unspecified = 0, Simple = 1, Extended = 2, Codegen = 3, Cost = 4, Formatted = 5, }
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct TreeString {
        #[prost(message, optional, tag = "1")] pub plan: Option<root::Plan>,
        #[prost(int32, optional, tag = "2")] pub level: Option<i32>,
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct IsLocal { #[prost(message, optional, tag = "1")] pub plan: Option<root::Plan>, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct IsStreaming { #[prost(message, optional, tag = "1")] pub plan: Option<root::Plan>, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct InputFiles { #[prost(message, optional, tag = "1")] pub plan: Option<root::Plan>, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct SparkVersion { }
    #[derive(Clone, PartialEq, prost::Message)] pub struct DDLParse { #[prost(string, tag = "1")] pub ddl_string: Text, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct SameSemantics {
        #[prost(message, optional, tag = "1")] pub target_plan: Option<root::Plan>,
        #[prost(message, optional, tag = "2")] pub other_plan: Option<root::Plan>,
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct SemanticHash { #[prost(message, optional, tag = "1")] pub plan: Option<root::Plan>, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Persist {
        #[prost(bytes = "bytes", tag = "1")] pub relation: Bytes,
        #[prost(message, optional, tag = "2")] pub storage_level: Option<root::StorageLevel>,
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Unpersist {
        #[prost(bytes = "bytes", tag = "1")] pub relation: Bytes,
        #[prost(bool, optional, tag = "2")] pub blocking: Option<bool>,
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct GetStorageLevel { #[prost(bytes = "bytes", tag = "1")] pub relation: Bytes, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct JsonToDDL { #[prost(string, tag = "1")] pub json_string: Text, }
}
#[derive(Clone, PartialEq, prost::Message)] pub struct AnalyzePlanResponse {
    #[prost(string, tag = "1")] pub session_id: Text,
    #[prost(string, tag = "15")] pub server_side_session_id: Text,
    #[prost(oneof = "analyze_plan_response::Result", tags = "2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 16")] pub result: Option<analyze_plan_response::Result>,
}
pub mod analyze_plan_response {
    use super::{Bytes, HashMap, Text, root};
    #[derive(Clone, PartialEq, prost::Oneof)] pub enum Result {
        #[prost(message, tag = "2")] Schema(root::analyze_plan_response::Schema),
        #[prost(message, tag = "3")] Explain(root::analyze_plan_response::Explain),
        #[prost(message, tag = "4")] TreeString(root::analyze_plan_response::TreeString),
        #[prost(message, tag = "5")] IsLocal(root::analyze_plan_response::IsLocal),
        #[prost(message, tag = "6")] IsStreaming(root::analyze_plan_response::IsStreaming),
        #[prost(message, tag = "7")] InputFiles(root::analyze_plan_response::InputFiles),
        #[prost(message, tag = "8")] SparkVersion(root::analyze_plan_response::SparkVersion),
        #[prost(message, tag = "9")] DdlParse(root::analyze_plan_response::DDLParse),
        #[prost(message, tag = "10")] SameSemantics(root::analyze_plan_response::SameSemantics),
        #[prost(message, tag = "11")] SemanticHash(root::analyze_plan_response::SemanticHash),
        #[prost(message, tag = "12")] Persist(root::analyze_plan_response::Persist),
        #[prost(message, tag = "13")] Unpersist(root::analyze_plan_response::Unpersist),
        #[prost(message, tag = "14")] GetStorageLevel(root::analyze_plan_response::GetStorageLevel),
        #[prost(message, tag = "16")] JsonToDdl(root::analyze_plan_response::JsonToDDL),
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Schema { #[prost(message, optional, tag = "1")] pub schema: Option<root::DataType>, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Explain { #[prost(string, tag = "1")] pub explain_string: Text, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct TreeString { #[prost(string, tag = "1")] pub tree_string: Text, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct IsLocal { #[prost(bool, tag = "1")] pub is_local: bool, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct IsStreaming { #[prost(bool, tag = "1")] pub is_streaming: bool, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct InputFiles { #[prost(string, repeated, tag = "1")] pub files: Vec<Text>, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct SparkVersion { #[prost(string, tag = "1")] pub version: Text, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct DDLParse { #[prost(message, optional, tag = "1")] pub parsed: Option<root::DataType>, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct SameSemantics { #[prost(bool, tag = "1")] pub result: bool, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct SemanticHash { #[prost(int32, tag = "1")] pub result: i32, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Persist { }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Unpersist { }
    #[derive(Clone, PartialEq, prost::Message)] pub struct GetStorageLevel { #[prost(message, optional, tag = "1")] pub storage_level: Option<root::StorageLevel>, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct JsonToDDL { #[prost(string, tag = "1")] pub ddl_string: Text, }
}
#[derive(Clone, PartialEq, prost::Message)] pub struct ArtifactStatusesRequest {
    #[prost(string, tag = "1")] pub session_id: Text,
    #[prost(string, optional, tag = "5")] pub client_observed_server_side_session_id: Option<Text>,
    #[prost(bytes = "bytes", tag = "2")] pub user_context: Bytes,
    #[prost(string, optional, tag = "3")] pub client_type: Option<Text>,
    #[prost(string, repeated, tag = "4")] pub names: Vec<Text>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct ArtifactStatusesResponse {
    #[prost(string, tag = "2")] pub session_id: Text,
    #[prost(string, tag = "3")] pub server_side_session_id: Text,
    #[prost(map = "string, message", tag = "1")] pub statuses: HashMap<Text, root::artifact_statuses_response::ArtifactStatus>,
}
pub mod artifact_statuses_response {
    use super::{Bytes, HashMap, Text, root};
    #[derive(Clone, PartialEq, prost::Message)] pub struct ArtifactStatus { #[prost(bool, tag = "1")] pub exists: bool, }
}
#[derive(Clone, PartialEq, prost::Message)] pub struct Bools { #[prost(bool, repeated, tag = "1")] pub values: Vec<bool>, }
#[derive(Clone, PartialEq, prost::Message)] pub struct CacheTable {
    #[prost(string, tag = "1")] pub table_name: Text,
    #[prost(message, optional, tag = "2")] pub storage_level: Option<root::StorageLevel>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct CachedLocalRelation { #[prost(string, tag = "3")] pub hash: Text, }
#[derive(Clone, PartialEq, prost::Message)] pub struct CachedRemoteRelation { #[prost(string, tag = "1")] pub relation_id: Text, }
#[derive(Clone, PartialEq, prost::Message)] pub struct CallFunction {
    #[prost(string, tag = "1")] pub function_name: Text,
    #[prost(bytes = "bytes", repeated, tag = "2")] pub arguments: Vec<Bytes>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct Catalog { #[prost(oneof = "catalog::CatType", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26")] pub cat_type: Option<catalog::CatType>, }
pub mod catalog {
    use super::{Bytes, HashMap, Text, root};
    #[derive(Clone, PartialEq, prost::Oneof)] pub enum CatType {
        #[prost(message, tag = "1")] CurrentDatabase(root::CurrentDatabase),
        #[prost(message, tag = "2")] SetCurrentDatabase(root::SetCurrentDatabase),
        #[prost(message, tag = "3")] ListDatabases(root::ListDatabases),
        #[prost(message, tag = "4")] ListTables(root::ListTables),
        #[prost(message, tag = "5")] ListFunctions(root::ListFunctions),
        #[prost(message, tag = "6")] ListColumns(root::ListColumns),
        #[prost(message, tag = "7")] GetDatabase(root::GetDatabase),
        #[prost(message, tag = "8")] GetTable(root::GetTable),
        #[prost(message, tag = "9")] GetFunction(root::GetFunction),
        #[prost(message, tag = "10")] DatabaseExists(root::DatabaseExists),
        #[prost(message, tag = "11")] TableExists(root::TableExists),
        #[prost(message, tag = "12")] FunctionExists(root::FunctionExists),
        #[prost(message, tag = "13")] CreateExternalTable(root::CreateExternalTable),
        #[prost(message, tag = "14")] CreateTable(root::CreateTable),
        #[prost(message, tag = "15")] DropTempView(root::DropTempView),
        #[prost(message, tag = "16")] DropGlobalTempView(root::DropGlobalTempView),
        #[prost(message, tag = "17")] RecoverPartitions(root::RecoverPartitions),
        #[prost(message, tag = "18")] IsCached(root::IsCached),
        #[prost(message, tag = "19")] CacheTable(root::CacheTable),
        #[prost(message, tag = "20")] UncacheTable(root::UncacheTable),
        #[prost(message, tag = "21")] ClearCache(root::ClearCache),
        #[prost(message, tag = "22")] RefreshTable(root::RefreshTable),
        #[prost(message, tag = "23")] RefreshByPath(root::RefreshByPath),
        #[prost(message, tag = "24")] CurrentCatalog(root::CurrentCatalog),
        #[prost(message, tag = "25")] SetCurrentCatalog(root::SetCurrentCatalog),
        #[prost(message, tag = "26")] ListCatalogs(root::ListCatalogs),
    }
}
#[derive(Clone, PartialEq, prost::Message)] pub struct CheckpointCommand {
    #[prost(bytes = "bytes", tag = "1")] pub relation: Bytes,
    #[prost(bool, tag = "2")] pub local: bool,
    #[prost(bool, tag = "3")] pub eager: bool,
    #[prost(message, optional, tag = "4")] pub storage_level: Option<root::StorageLevel>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct CheckpointCommandResult { #[prost(message, optional, tag = "1")] pub relation: Option<root::CachedRemoteRelation>, }
#[derive(Clone, PartialEq, prost::Message)] pub struct ChunkedCachedLocalRelation {
    #[prost(string, repeated, tag = "1")] pub data_hashes: Vec<Text>,
    #[prost(string, optional, tag = "2")] pub schema_hash: Option<Text>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct ClearCache { }
#[derive(Clone, PartialEq, prost::Message)] pub struct Command { #[prost(oneof = "command::CommandType", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 999")] pub command_type: Option<command::CommandType>, }
pub mod command {
    use super::{Bytes, HashMap, Text, root};
    #[derive(Clone, PartialEq, prost::Oneof)] pub enum CommandType {
        #[prost(bytes = "bytes", tag = "1")] RegisterFunction(Bytes),
        #[prost(message, tag = "2")] WriteOperation(root::WriteOperation),
        #[prost(message, tag = "3")] CreateDataframeView(root::CreateDataFrameViewCommand),
        #[prost(message, tag = "4")] WriteOperationV2(root::WriteOperationV2),
        #[prost(message, tag = "5")] SqlCommand(root::SqlCommand),
        #[prost(bytes = "bytes", tag = "6")] WriteStreamOperationStart(Bytes),
        #[prost(bytes = "bytes", tag = "7")] StreamingQueryCommand(Bytes),
        #[prost(bytes = "bytes", tag = "8")] GetResourcesCommand(Bytes),
        #[prost(bytes = "bytes", tag = "9")] StreamingQueryManagerCommand(Bytes),
        #[prost(bytes = "bytes", tag = "10")] RegisterTableFunction(Bytes),
        #[prost(bytes = "bytes", tag = "11")] StreamingQueryListenerBusCommand(Bytes),
        #[prost(bytes = "bytes", tag = "12")] RegisterDataSource(Bytes),
        #[prost(bytes = "bytes", tag = "13")] CreateResourceProfileCommand(Bytes),
        #[prost(message, tag = "14")] CheckpointCommand(root::CheckpointCommand),
        #[prost(message, tag = "15")] RemoveCachedRemoteRelationCommand(root::RemoveCachedRemoteRelationCommand),
        #[prost(message, tag = "16")] MergeIntoTableCommand(root::MergeIntoTableCommand),
        #[prost(bytes = "bytes", tag = "17")] MlCommand(Bytes),
        #[prost(bytes = "bytes", tag = "18")] ExecuteExternalCommand(Bytes),
        #[prost(bytes = "bytes", tag = "19")] PipelineCommand(Bytes),
        #[prost(bytes = "bytes", tag = "999")] Extension(Bytes),
    }
}
#[derive(Clone, PartialEq, prost::Message)] pub struct ConfigRequest {
    #[prost(string, tag = "1")] pub session_id: Text,
    #[prost(string, optional, tag = "8")] pub client_observed_server_side_session_id: Option<Text>,
    #[prost(bytes = "bytes", tag = "2")] pub user_context: Bytes,
    #[prost(message, optional, tag = "3")] pub operation: Option<root::config_request::Operation>,
    #[prost(string, optional, tag = "4")] pub client_type: Option<Text>,
}
pub mod config_request {
    use super::{Bytes, HashMap, Text, root};
    #[derive(Clone, PartialEq, prost::Message)] pub struct Operation { #[prost(oneof = "operation::OpType", tags = "1, 2, 3, 4, 5, 6, 7")] pub op_type: Option<operation::OpType>, }
    pub mod operation {
        use super::{Bytes, HashMap, Text, root};
        #[derive(Clone, PartialEq, prost::Oneof)] pub enum OpType {
            #[prost(message, tag = "1")] Set(root::config_request::Set),
            #[prost(message, tag = "2")] Get(root::config_request::Get),
            #[prost(message, tag = "3")] GetWithDefault(root::config_request::GetWithDefault),
            #[prost(message, tag = "4")] GetOption(root::config_request::GetOption),
            #[prost(message, tag = "5")] GetAll(root::config_request::GetAll),
            #[prost(message, tag = "6")] Unset(root::config_request::Unset),
            #[prost(message, tag = "7")] IsModifiable(root::config_request::IsModifiable),
        }
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Set {
        #[prost(message, repeated, tag = "1")] pub pairs: Vec<root::KeyValue>,
        #[prost(bool, optional, tag = "2")] pub silent: Option<bool>,
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Get { #[prost(string, repeated, tag = "1")] pub keys: Vec<Text>, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct GetWithDefault { #[prost(message, repeated, tag = "1")] pub pairs: Vec<root::KeyValue>, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct GetOption { #[prost(string, repeated, tag = "1")] pub keys: Vec<Text>, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct GetAll { #[prost(string, optional, tag = "1")] pub prefix: Option<Text>, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Unset { #[prost(string, repeated, tag = "1")] pub keys: Vec<Text>, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct IsModifiable { #[prost(string, repeated, tag = "1")] pub keys: Vec<Text>, }
}
#[derive(Clone, PartialEq, prost::Message)] pub struct ConfigResponse {
    #[prost(string, tag = "1")] pub session_id: Text,
    #[prost(string, tag = "4")] pub server_side_session_id: Text,
    #[prost(message, repeated, tag = "2")] pub pairs: Vec<root::KeyValue>,
    #[prost(string, repeated, tag = "3")] pub warnings: Vec<Text>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct CreateDataFrameViewCommand {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(string, tag = "2")] pub name: Text,
    #[prost(bool, tag = "3")] pub is_global: bool,
    #[prost(bool, tag = "4")] pub replace: bool,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct CreateExternalTable {
    #[prost(string, tag = "1")] pub table_name: Text,
    #[prost(string, optional, tag = "2")] pub path: Option<Text>,
    #[prost(string, optional, tag = "3")] pub source: Option<Text>,
    #[prost(message, optional, tag = "4")] pub schema: Option<root::DataType>,
    #[prost(map = "string, string", tag = "5")] pub options: HashMap<Text, Text>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct CreateTable {
    #[prost(string, tag = "1")] pub table_name: Text,
    #[prost(string, optional, tag = "2")] pub path: Option<Text>,
    #[prost(string, optional, tag = "3")] pub source: Option<Text>,
    #[prost(string, optional, tag = "4")] pub description: Option<Text>,
    #[prost(message, optional, tag = "5")] pub schema: Option<root::DataType>,
    #[prost(map = "string, string", tag = "6")] pub options: HashMap<Text, Text>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct CurrentCatalog { }
#[derive(Clone, PartialEq, prost::Message)] pub struct CurrentDatabase { }
#[derive(Clone, PartialEq, prost::Message)] pub struct DataType { #[prost(oneof = "data_type::Kind", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 25, 23, 26, 27, 24, 28")] pub kind: Option<data_type::Kind>, }
pub mod data_type {
    use super::{Bytes, HashMap, Text, root};
    #[derive(Clone, PartialEq, prost::Oneof)] pub enum Kind {
        #[prost(message, tag = "1")] Null(root::data_type::NULL),
        #[prost(message, tag = "2")] Binary(root::data_type::Binary),
        #[prost(message, tag = "3")] Boolean(root::data_type::Boolean),
        #[prost(message, tag = "4")] Byte(root::data_type::Byte),
        #[prost(message, tag = "5")] Short(root::data_type::Short),
        #[prost(message, tag = "6")] Integer(root::data_type::Integer),
        #[prost(message, tag = "7")] Long(root::data_type::Long),
        #[prost(message, tag = "8")] Float(root::data_type::Float),
        #[prost(message, tag = "9")] Double(root::data_type::Double),
        #[prost(message, tag = "10")] Decimal(root::data_type::Decimal),
        #[prost(message, tag = "11")] String(root::data_type::String),
        #[prost(message, tag = "12")] Char(root::data_type::Char),
        #[prost(message, tag = "13")] VarChar(root::data_type::VarChar),
        #[prost(message, tag = "14")] Date(root::data_type::Date),
        #[prost(message, tag = "15")] Timestamp(root::data_type::Timestamp),
        #[prost(message, tag = "16")] TimestampNtz(root::data_type::TimestampNTZ),
        #[prost(message, tag = "17")] CalendarInterval(root::data_type::CalendarInterval),
        #[prost(message, tag = "18")] YearMonthInterval(root::data_type::YearMonthInterval),
        #[prost(message, tag = "19")] DayTimeInterval(root::data_type::DayTimeInterval),
        #[prost(message, tag = "20")] Array(root::data_type::Array),
        #[prost(message, tag = "21")] Struct(root::data_type::Struct),
        #[prost(message, tag = "22")] Map(root::data_type::Map),
        #[prost(message, tag = "25")] Variant(root::data_type::Variant),
        #[prost(message, tag = "23")] Udt(root::data_type::UDT),
        #[prost(message, tag = "26")] Geometry(root::data_type::Geometry),
        #[prost(message, tag = "27")] Geography(root::data_type::Geography),
        #[prost(message, tag = "24")] Unparsed(root::data_type::Unparsed),
        #[prost(message, tag = "28")] Time(root::data_type::Time),
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Boolean { #[prost(uint32, tag = "1")] pub type_variation_reference: u32, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Byte { #[prost(uint32, tag = "1")] pub type_variation_reference: u32, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Short { #[prost(uint32, tag = "1")] pub type_variation_reference: u32, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Integer { #[prost(uint32, tag = "1")] pub type_variation_reference: u32, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Long { #[prost(uint32, tag = "1")] pub type_variation_reference: u32, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Float { #[prost(uint32, tag = "1")] pub type_variation_reference: u32, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Double { #[prost(uint32, tag = "1")] pub type_variation_reference: u32, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct String {
        #[prost(uint32, tag = "1")] pub type_variation_reference: u32,
        #[prost(string, tag = "2")] pub collation: Text,
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Binary { #[prost(uint32, tag = "1")] pub type_variation_reference: u32, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct NULL { #[prost(uint32, tag = "1")] pub type_variation_reference: u32, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Timestamp { #[prost(uint32, tag = "1")] pub type_variation_reference: u32, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Date { #[prost(uint32, tag = "1")] pub type_variation_reference: u32, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct TimestampNTZ { #[prost(uint32, tag = "1")] pub type_variation_reference: u32, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Time {
        #[prost(int32, optional, tag = "1")] pub precision: Option<i32>,
        #[prost(uint32, tag = "2")] pub type_variation_reference: u32,
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct CalendarInterval { #[prost(uint32, tag = "1")] pub type_variation_reference: u32, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct YearMonthInterval {
        #[prost(int32, optional, tag = "1")] pub start_field: Option<i32>,
        #[prost(int32, optional, tag = "2")] pub end_field: Option<i32>,
        #[prost(uint32, tag = "3")] pub type_variation_reference: u32,
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct DayTimeInterval {
        #[prost(int32, optional, tag = "1")] pub start_field: Option<i32>,
        #[prost(int32, optional, tag = "2")] pub end_field: Option<i32>,
        #[prost(uint32, tag = "3")] pub type_variation_reference: u32,
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Char {
        #[prost(int32, tag = "1")] pub length: i32,
        #[prost(uint32, tag = "2")] pub type_variation_reference: u32,
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct VarChar {
        #[prost(int32, tag = "1")] pub length: i32,
        #[prost(uint32, tag = "2")] pub type_variation_reference: u32,
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Decimal {
        #[prost(int32, optional, tag = "1")] pub scale: Option<i32>,
        #[prost(int32, optional, tag = "2")] pub precision: Option<i32>,
        #[prost(uint32, tag = "3")] pub type_variation_reference: u32,
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct StructField {
        #[prost(string, tag = "1")] pub name: Text,
        #[prost(message, boxed, optional, tag = "2")] pub data_type: Option<Box<root::DataType>>,
        #[prost(bool, tag = "3")] pub nullable: bool,
        #[prost(string, optional, tag = "4")] pub metadata: Option<Text>,
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Struct {
        #[prost(message, repeated, tag = "1")] pub fields: Vec<root::data_type::StructField>,
        #[prost(uint32, tag = "2")] pub type_variation_reference: u32,
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Array {
        #[prost(message, boxed, optional, tag = "1")] pub element_type: Option<Box<root::DataType>>,
        #[prost(bool, tag = "2")] pub contains_null: bool,
        #[prost(uint32, tag = "3")] pub type_variation_reference: u32,
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Map {
        #[prost(message, boxed, optional, tag = "1")] pub key_type: Option<Box<root::DataType>>,
        #[prost(message, boxed, optional, tag = "2")] pub value_type: Option<Box<root::DataType>>,
        #[prost(bool, tag = "3")] pub value_contains_null: bool,
        #[prost(uint32, tag = "4")] pub type_variation_reference: u32,
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Geometry {
        #[prost(int32, tag = "1")] pub srid: i32,
        #[prost(uint32, tag = "2")] pub type_variation_reference: u32,
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Geography {
        #[prost(int32, tag = "1")] pub srid: i32,
        #[prost(uint32, tag = "2")] pub type_variation_reference: u32,
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Variant { #[prost(uint32, tag = "1")] pub type_variation_reference: u32, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct UDT {
        #[prost(string, tag = "1")] pub r#type: Text,
        #[prost(string, optional, tag = "2")] pub jvm_class: Option<Text>,
        #[prost(string, optional, tag = "3")] pub python_class: Option<Text>,
        #[prost(string, optional, tag = "4")] pub serialized_python_class: Option<Text>,
        #[prost(message, boxed, optional, tag = "5")] pub sql_type: Option<Box<root::DataType>>,
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Unparsed { #[prost(string, tag = "1")] pub data_type_string: Text, }
}
#[derive(Clone, PartialEq, prost::Message)] pub struct DatabaseExists { #[prost(string, tag = "1")] pub db_name: Text, }
#[derive(Clone, PartialEq, prost::Message)] pub struct Deduplicate {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(string, repeated, tag = "2")] pub column_names: Vec<Text>,
    #[prost(bool, optional, tag = "3")] pub all_columns_as_keys: Option<bool>,
    #[prost(bool, optional, tag = "4")] pub within_watermark: Option<bool>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct Doubles { #[prost(double, repeated, tag = "1")] pub values: Vec<f64>, }
#[derive(Clone, PartialEq, prost::Message)] pub struct Drop {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(bytes = "bytes", repeated, tag = "2")] pub columns: Vec<Bytes>,
    #[prost(string, repeated, tag = "3")] pub column_names: Vec<Text>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct DropGlobalTempView { #[prost(string, tag = "1")] pub view_name: Text, }
#[derive(Clone, PartialEq, prost::Message)] pub struct DropTempView { #[prost(string, tag = "1")] pub view_name: Text, }
#[derive(Clone, PartialEq, prost::Message)] pub struct ExecutePlanRequest {
    #[prost(string, tag = "1")] pub session_id: Text,
    #[prost(string, optional, tag = "8")] pub client_observed_server_side_session_id: Option<Text>,
    #[prost(bytes = "bytes", tag = "2")] pub user_context: Bytes,
    #[prost(string, optional, tag = "6")] pub operation_id: Option<Text>,
    #[prost(message, optional, tag = "3")] pub plan: Option<root::Plan>,
    #[prost(string, optional, tag = "4")] pub client_type: Option<Text>,
    #[prost(message, repeated, tag = "5")] pub request_options: Vec<root::execute_plan_request::RequestOption>,
    #[prost(string, repeated, tag = "7")] pub tags: Vec<Text>,
}
pub mod execute_plan_request {
    use super::{Bytes, HashMap, Text, root};
    #[derive(Clone, PartialEq, prost::Message)] pub struct RequestOption { #[prost(oneof = "request_option::RequestOption", tags = "1, 2, 999")] pub request_option: Option<request_option::RequestOption>, }
    pub mod request_option {
        use super::{Bytes, HashMap, Text, root};
        #[derive(Clone, PartialEq, prost::Oneof)] pub enum RequestOption {
            #[prost(message, tag = "1")] ReattachOptions(root::ReattachOptions),
            #[prost(message, tag = "2")] ResultChunkingOptions(root::ResultChunkingOptions),
            #[prost(bytes = "bytes", tag = "999")] Extension(Bytes),
        }
    }
}
#[derive(Clone, PartialEq, prost::Message)] pub struct ExecutePlanResponse {
    #[prost(string, tag = "1")] pub session_id: Text,
    #[prost(string, tag = "15")] pub server_side_session_id: Text,
    #[prost(string, tag = "12")] pub operation_id: Text,
    #[prost(string, tag = "13")] pub response_id: Text,
    #[prost(bytes = "bytes", tag = "4")] pub metrics: Bytes,
    #[prost(bytes = "bytes", repeated, tag = "6")] pub observed_metrics: Vec<Bytes>,
    #[prost(message, optional, tag = "7")] pub schema: Option<root::DataType>,
    #[prost(oneof = "execute_plan_response::ResponseType", tags = "2, 5, 8, 9, 10, 11, 16, 14, 17, 18, 19, 20, 21, 22, 23, 999")] pub response_type: Option<execute_plan_response::ResponseType>,
}
pub mod execute_plan_response {
    use super::{Bytes, HashMap, Text, root};
    #[derive(Clone, PartialEq, prost::Oneof)] pub enum ResponseType {
        #[prost(message, tag = "2")] ArrowBatch(root::execute_plan_response::ArrowBatch),
        #[prost(message, tag = "5")] SqlCommandResult(root::execute_plan_response::SqlCommandResult),
        #[prost(bytes = "bytes", tag = "8")] WriteStreamOperationStartResult(Bytes),
        #[prost(bytes = "bytes", tag = "9")] StreamingQueryCommandResult(Bytes),
        #[prost(bytes = "bytes", tag = "10")] GetResourcesCommandResult(Bytes),
        #[prost(bytes = "bytes", tag = "11")] StreamingQueryManagerCommandResult(Bytes),
        #[prost(bytes = "bytes", tag = "16")] StreamingQueryListenerEventsResult(Bytes),
        #[prost(message, tag = "14")] ResultComplete(root::execute_plan_response::ResultComplete),
        #[prost(bytes = "bytes", tag = "17")] CreateResourceProfileCommandResult(Bytes),
        #[prost(bytes = "bytes", tag = "18")] ExecutionProgress(Bytes),
        #[prost(message, tag = "19")] CheckpointCommandResult(root::CheckpointCommandResult),
        #[prost(bytes = "bytes", tag = "20")] MlCommandResult(Bytes),
        #[prost(bytes = "bytes", tag = "21")] PipelineEventResult(Bytes),
        #[prost(bytes = "bytes", tag = "22")] PipelineCommandResult(Bytes),
        #[prost(bytes = "bytes", tag = "23")] PipelineQueryFunctionExecutionSignal(Bytes),
        #[prost(bytes = "bytes", tag = "999")] Extension(Bytes),
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct SqlCommandResult { #[prost(bytes = "bytes", tag = "1")] pub relation: Bytes, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct ArrowBatch {
        #[prost(int64, tag = "1")] pub row_count: i64,
        #[prost(bytes = "bytes", tag = "2")] pub data: Bytes,
        #[prost(int64, optional, tag = "3")] pub start_offset: Option<i64>,
        #[prost(int64, optional, tag = "4")] pub chunk_index: Option<i64>,
        #[prost(int64, optional, tag = "5")] pub num_chunks_in_batch: Option<i64>,
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct ResultComplete { }
}
#[derive(Clone, PartialEq, prost::Message)] pub struct Expression {
    #[prost(bytes = "bytes", tag = "18")] pub common: Bytes,
    #[prost(oneof = "expression::ExprType", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 19, 20, 21, 22, 999")] pub expr_type: Option<expression::ExprType>,
}
pub mod expression {
    use super::{Bytes, HashMap, Text, root};
    #[derive(Clone, PartialEq, prost::Oneof)] pub enum ExprType {
        #[prost(message, tag = "1")] Literal(root::expression::Literal),
        #[prost(message, tag = "2")] UnresolvedAttribute(root::expression::UnresolvedAttribute),
        #[prost(message, tag = "3")] UnresolvedFunction(root::expression::UnresolvedFunction),
        #[prost(message, tag = "4")] ExpressionString(root::expression::ExpressionString),
        #[prost(message, tag = "5")] UnresolvedStar(root::expression::UnresolvedStar),
        #[prost(message, tag = "6")] Alias(root::expression::Alias),
        #[prost(message, tag = "7")] Cast(root::expression::Cast),
        #[prost(message, tag = "8")] UnresolvedRegex(root::expression::UnresolvedRegex),
        #[prost(message, tag = "9")] SortOrder(root::expression::SortOrder),
        #[prost(message, tag = "10")] LambdaFunction(root::expression::LambdaFunction),
        #[prost(message, tag = "11")] Window(root::expression::Window),
        #[prost(message, tag = "12")] UnresolvedExtractValue(root::expression::UnresolvedExtractValue),
        #[prost(message, tag = "13")] UpdateFields(root::expression::UpdateFields),
        #[prost(message, tag = "14")] UnresolvedNamedLambdaVariable(root::expression::UnresolvedNamedLambdaVariable),
        #[prost(bytes = "bytes", tag = "15")] CommonInlineUserDefinedFunction(Bytes),
        #[prost(message, tag = "16")] CallFunction(root::CallFunction),
        #[prost(message, tag = "17")] NamedArgumentExpression(root::NamedArgumentExpression),
        #[prost(message, tag = "19")] MergeAction(root::MergeAction),
        #[prost(bytes = "bytes", tag = "20")] TypedAggregateExpression(Bytes),
        #[prost(message, tag = "21")] SubqueryExpression(root::SubqueryExpression),
        #[prost(message, tag = "22")] DirectShufflePartitionId(root::expression::DirectShufflePartitionID),
        #[prost(bytes = "bytes", tag = "999")] Extension(Bytes),
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Window {
        #[prost(bytes = "bytes", tag = "1")] pub window_function: Bytes,
        #[prost(bytes = "bytes", repeated, tag = "2")] pub partition_spec: Vec<Bytes>,
        #[prost(message, repeated, tag = "3")] pub order_spec: Vec<root::expression::SortOrder>,
        #[prost(message, optional, tag = "4")] pub frame_spec: Option<root::expression::window::WindowFrame>,
    }
    pub mod window {
        use super::{Bytes, HashMap, Text, root};
        #[derive(Clone, PartialEq, prost::Message)] pub struct WindowFrame {
            #[prost(enumeration = "root::expression::window::window_frame::FrameType", tag = "1")] pub frame_type: i32,
            #[prost(message, optional, tag = "2")] pub lower: Option<root::expression::window::window_frame::FrameBoundary>,
            #[prost(message, optional, tag = "3")] pub upper: Option<root::expression::window::window_frame::FrameBoundary>,
        }
        pub mod window_frame {
            use super::{Bytes, HashMap, Text, root};
            #[derive(Clone, Copy, Debug, PartialEq, prost::Enumeration)] #[repr(i32)] pub enum FrameType { Undefined = 0, Row = 1, Range = 2, }
            #[derive(Clone, PartialEq, prost::Message)] pub struct FrameBoundary { #[prost(oneof = "frame_boundary::Boundary", tags = "1, 2, 3")] pub boundary: Option<frame_boundary::Boundary>, }
            pub mod frame_boundary {
                use super::{Bytes, HashMap, Text, root};
                #[derive(Clone, PartialEq, prost::Oneof)] pub enum Boundary {
                    #[prost(bool, tag = "1")] CurrentRow(bool),
                    #[prost(bool, tag = "2")] Unbounded(bool),
                    #[prost(bytes = "bytes", tag = "3")] Value(Bytes),
                }
            }
        }
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct SortOrder {
        #[prost(bytes = "bytes", tag = "1")] pub child: Bytes,
        #[prost(enumeration = "root::expression::sort_order::SortDirection", tag = "2")] pub direction: i32,
        #[prost(enumeration = "root::expression::sort_order::NullOrdering", tag = "3")] pub null_ordering: i32,
    }
    pub mod sort_order {
        use super::{Bytes, HashMap, Text, root};
        #[derive(Clone, Copy, Debug, PartialEq, prost::Enumeration)] #[repr(i32)] pub enum SortDirection { Unspecified = 0, Ascending = 1, Descending = 2, }
        #[derive(Clone, Copy, Debug, PartialEq, prost::Enumeration)] #[repr(i32)] pub enum NullOrdering { Unspecified = 0, First = 1, Last = 2, }
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct DirectShufflePartitionID { #[prost(bytes = "bytes", tag = "1")] pub child: Bytes, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Cast {
        #[prost(bytes = "bytes", tag = "1")] pub expr: Bytes,
        #[prost(enumeration = "root::expression::cast::EvalMode", tag = "4")] pub eval_mode: i32,
        #[prost(oneof = "cast::CastToType", tags = "2, 3")] pub cast_to_type: Option<cast::CastToType>,
    }
    pub mod cast {
        use super::{Bytes, HashMap, Text, root};
        #[derive(Clone, Copy, Debug, PartialEq, prost::Enumeration)] #[repr(i32)] pub enum EvalMode { Unspecified = 0, Legacy = 1, Ansi = 2, Try = 3, }
        #[derive(Clone, PartialEq, prost::Oneof)] pub enum CastToType {
            #[prost(message, tag = "2")] Type(root::DataType),
            #[prost(string, tag = "3")] TypeStr(Text),
        }
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Literal {
        #[prost(message, optional, tag = "100")] pub data_type: Option<root::DataType>,
        #[prost(oneof = "literal::LiteralType", tags = "1, 2, 3, 4, 5, 6, 7, 10, 11, 12, 13, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26")] pub literal_type: Option<literal::LiteralType>,
    }
    pub mod literal {
        use super::{Bytes, HashMap, Text, root};
        #[derive(Clone, PartialEq, prost::Oneof)] pub enum LiteralType {
            #[prost(message, tag = "1")] Null(root::DataType),
            #[prost(bytes = "bytes", tag = "2")] Binary(Bytes),
            #[prost(bool, tag = "3")] Boolean(bool),
            #[prost(int32, tag = "4")] Byte(i32),
            #[prost(int32, tag = "5")] Short(i32),
            #[prost(int32, tag = "6")] Integer(i32),
            #[prost(int64, tag = "7")] Long(i64),
            #[prost(float, tag = "10")] Float(f32),
            #[prost(double, tag = "11")] Double(f64),
            #[prost(message, tag = "12")] Decimal(root::expression::literal::Decimal),
            #[prost(string, tag = "13")] String(Text),
            #[prost(int32, tag = "16")] Date(i32),
            #[prost(int64, tag = "17")] Timestamp(i64),
            #[prost(int64, tag = "18")] TimestampNtz(i64),
            #[prost(message, tag = "19")] CalendarInterval(root::expression::literal::CalendarInterval),
            #[prost(int32, tag = "20")] YearMonthInterval(i32),
            #[prost(int64, tag = "21")] DayTimeInterval(i64),
            #[prost(message, tag = "22")] Array(root::expression::literal::Array),
            #[prost(message, tag = "23")] Map(root::expression::literal::Map),
            #[prost(message, tag = "24")] Struct(root::expression::literal::Struct),
            #[prost(message, tag = "25")] SpecializedArray(root::expression::literal::SpecializedArray),
            #[prost(message, tag = "26")] Time(root::expression::literal::Time),
        }
        #[derive(Clone, PartialEq, prost::Message)] pub struct Decimal {
            #[prost(string, tag = "1")] pub value: Text,
            #[prost(int32, optional, tag = "2")] pub precision: Option<i32>,
            #[prost(int32, optional, tag = "3")] pub scale: Option<i32>,
        }
        #[derive(Clone, PartialEq, prost::Message)] pub struct CalendarInterval {
            #[prost(int32, tag = "1")] pub months: i32,
            #[prost(int32, tag = "2")] pub days: i32,
            #[prost(int64, tag = "3")] pub microseconds: i64,
        }
        #[derive(Clone, PartialEq, prost::Message)] pub struct Array {
            #[prost(message, optional, tag = "1")] pub element_type: Option<root::DataType>,
            #[prost(message, repeated, tag = "2")] pub elements: Vec<root::expression::Literal>,
        }
        #[derive(Clone, PartialEq, prost::Message)] pub struct Map {
            #[prost(message, optional, tag = "1")] pub key_type: Option<root::DataType>,
            #[prost(message, optional, tag = "2")] pub value_type: Option<root::DataType>,
            #[prost(message, repeated, tag = "3")] pub keys: Vec<root::expression::Literal>,
            #[prost(message, repeated, tag = "4")] pub values: Vec<root::expression::Literal>,
        }
        #[derive(Clone, PartialEq, prost::Message)] pub struct Struct {
            #[prost(message, optional, tag = "1")] pub struct_type: Option<root::DataType>,
            #[prost(message, repeated, tag = "2")] pub elements: Vec<root::expression::Literal>,
        }
        #[derive(Clone, PartialEq, prost::Message)] pub struct SpecializedArray { #[prost(oneof = "specialized_array::ValueType", tags = "1, 2, 3, 4, 5, 6")] pub value_type: Option<specialized_array::ValueType>, }
        pub mod specialized_array {
            use super::{Bytes, HashMap, Text, root};
            #[derive(Clone, PartialEq, prost::Oneof)] pub enum ValueType {
                #[prost(message, tag = "1")] Bools(root::Bools),
                #[prost(message, tag = "2")] Ints(root::Ints),
                #[prost(message, tag = "3")] Longs(root::Longs),
                #[prost(message, tag = "4")] Floats(root::Floats),
                #[prost(message, tag = "5")] Doubles(root::Doubles),
                #[prost(message, tag = "6")] Strings(root::Strings),
            }
        }
        #[derive(Clone, PartialEq, prost::Message)] pub struct Time {
            #[prost(int64, tag = "1")] pub nano: i64,
            #[prost(int32, optional, tag = "2")] pub precision: Option<i32>,
        }
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct UnresolvedAttribute {
        #[prost(string, tag = "1")] pub unparsed_identifier: Text,
        #[prost(int64, optional, tag = "2")] pub plan_id: Option<i64>,
        #[prost(bool, optional, tag = "3")] pub is_metadata_column: Option<bool>,
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct UnresolvedFunction {
        #[prost(string, tag = "1")] pub function_name: Text,
        #[prost(bytes = "bytes", repeated, tag = "2")] pub arguments: Vec<Bytes>,
        #[prost(bool, tag = "3")] pub is_distinct: bool,
        #[prost(bool, tag = "4")] pub is_user_defined_function: bool,
        #[prost(bool, optional, tag = "5")] pub is_internal: Option<bool>,
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct ExpressionString { #[prost(string, tag = "1")] pub expression: Text, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct UnresolvedStar {
        #[prost(string, optional, tag = "1")] pub unparsed_target: Option<Text>,
        #[prost(int64, optional, tag = "2")] pub plan_id: Option<i64>,
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct UnresolvedRegex {
        #[prost(string, tag = "1")] pub col_name: Text,
        #[prost(int64, optional, tag = "2")] pub plan_id: Option<i64>,
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct UnresolvedExtractValue {
        #[prost(bytes = "bytes", tag = "1")] pub child: Bytes,
        #[prost(bytes = "bytes", tag = "2")] pub extraction: Bytes,
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct UpdateFields {
        #[prost(bytes = "bytes", tag = "1")] pub struct_expression: Bytes,
        #[prost(string, tag = "2")] pub field_name: Text,
        #[prost(bytes = "bytes", tag = "3")] pub value_expression: Bytes,
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Alias {
        #[prost(bytes = "bytes", tag = "1")] pub expr: Bytes,
        #[prost(string, repeated, tag = "2")] pub name: Vec<Text>,
        #[prost(string, optional, tag = "3")] pub metadata: Option<Text>,
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct LambdaFunction {
        #[prost(bytes = "bytes", tag = "1")] pub function: Bytes,
        #[prost(message, repeated, tag = "2")] pub arguments: Vec<root::expression::UnresolvedNamedLambdaVariable>,
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct UnresolvedNamedLambdaVariable { #[prost(string, repeated, tag = "1")] pub name_parts: Vec<Text>, }
}
#[derive(Clone, PartialEq, prost::Message)] pub struct Filter {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(bytes = "bytes", tag = "2")] pub condition: Bytes,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct Floats { #[prost(float, repeated, tag = "1")] pub values: Vec<f32>, }
#[derive(Clone, PartialEq, prost::Message)] pub struct FunctionExists {
    #[prost(string, tag = "1")] pub function_name: Text,
    #[prost(string, optional, tag = "2")] pub db_name: Option<Text>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct GetDatabase { #[prost(string, tag = "1")] pub db_name: Text, }
#[derive(Clone, PartialEq, prost::Message)] pub struct GetFunction {
    #[prost(string, tag = "1")] pub function_name: Text,
    #[prost(string, optional, tag = "2")] pub db_name: Option<Text>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct GetTable {
    #[prost(string, tag = "1")] pub table_name: Text,
    #[prost(string, optional, tag = "2")] pub db_name: Option<Text>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct Hint {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(string, tag = "2")] pub name: Text,
    #[prost(bytes = "bytes", repeated, tag = "3")] pub parameters: Vec<Bytes>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct HtmlString {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(int32, tag = "2")] pub num_rows: i32,
    #[prost(int32, tag = "3")] pub truncate: i32,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct InterruptRequest {
    #[prost(string, tag = "1")] pub session_id: Text,
    #[prost(string, optional, tag = "7")] pub client_observed_server_side_session_id: Option<Text>,
    #[prost(bytes = "bytes", tag = "2")] pub user_context: Bytes,
    #[prost(string, optional, tag = "3")] pub client_type: Option<Text>,
    #[prost(enumeration = "root::interrupt_request::InterruptType", tag = "4")] pub interrupt_type: i32,
    #[prost(oneof = "interrupt_request::Interrupt", tags = "5, 6")] pub interrupt: Option<interrupt_request::Interrupt>,
}
pub mod interrupt_request {
    use super::{Bytes, HashMap, Text, root};
    #[derive(Clone, Copy, Debug, PartialEq, prost::Enumeration)] #[repr(i32)] pub enum InterruptType { Unspecified = 0, All = 1, Tag = 2, OperationId = 3, }
    #[derive(Clone, PartialEq, prost::Oneof)] pub enum Interrupt {
        #[prost(string, tag = "5")] OperationTag(Text),
        #[prost(string, tag = "6")] OperationId(Text),
    }
}
#[derive(Clone, PartialEq, prost::Message)] pub struct InterruptResponse {
    #[prost(string, tag = "1")] pub session_id: Text,
    #[prost(string, tag = "3")] pub server_side_session_id: Text,
    #[prost(string, repeated, tag = "2")] pub interrupted_ids: Vec<Text>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct Ints { #[prost(int32, repeated, tag = "1")] pub values: Vec<i32>, }
#[derive(Clone, PartialEq, prost::Message)] pub struct IsCached { #[prost(string, tag = "1")] pub table_name: Text, }
#[derive(Clone, PartialEq, prost::Message)] pub struct Join {
    #[prost(bytes = "bytes", tag = "1")] pub left: Bytes,
    #[prost(bytes = "bytes", tag = "2")] pub right: Bytes,
    #[prost(bytes = "bytes", tag = "3")] pub join_condition: Bytes,
    #[prost(enumeration = "root::join::JoinType", tag = "4")] pub join_type: i32,
    #[prost(string, repeated, tag = "5")] pub using_columns: Vec<Text>,
    #[prost(message, optional, tag = "6")] pub join_data_type: Option<root::join::JoinDataType>,
}
pub mod join {
    use super::{Bytes, HashMap, Text, root};
    #[derive(Clone, Copy, Debug, PartialEq, prost::Enumeration)] #[repr(i32)] pub enum JoinType { Unspecified = 0, Inner = 1, FullOuter = 2, LeftOuter = 3, RightOuter = 4, LeftAnti = 5, LeftSemi = 6, Cross = 7, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct JoinDataType {
        #[prost(bool, tag = "1")] pub is_left_struct: bool,
        #[prost(bool, tag = "2")] pub is_right_struct: bool,
    }
}
#[derive(Clone, PartialEq, prost::Message)] pub struct KeyValue {
    #[prost(string, tag = "1")] pub key: Text,
    #[prost(string, optional, tag = "2")] pub value: Option<Text>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct LateralJoin {
    #[prost(bytes = "bytes", tag = "1")] pub left: Bytes,
    #[prost(bytes = "bytes", tag = "2")] pub right: Bytes,
    #[prost(bytes = "bytes", tag = "3")] pub join_condition: Bytes,
    #[prost(enumeration = "root::join::JoinType", tag = "4")] pub join_type: i32,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct Limit {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(int32, tag = "2")] pub limit: i32,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct ListCatalogs { #[prost(string, optional, tag = "1")] pub pattern: Option<Text>, }
#[derive(Clone, PartialEq, prost::Message)] pub struct ListColumns {
    #[prost(string, tag = "1")] pub table_name: Text,
    #[prost(string, optional, tag = "2")] pub db_name: Option<Text>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct ListDatabases { #[prost(string, optional, tag = "1")] pub pattern: Option<Text>, }
#[derive(Clone, PartialEq, prost::Message)] pub struct ListFunctions {
    #[prost(string, optional, tag = "1")] pub db_name: Option<Text>,
    #[prost(string, optional, tag = "2")] pub pattern: Option<Text>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct ListTables {
    #[prost(string, optional, tag = "1")] pub db_name: Option<Text>,
    #[prost(string, optional, tag = "2")] pub pattern: Option<Text>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct LocalRelation {
    #[prost(bytes = "bytes", optional, tag = "1")] pub data: Option<Bytes>,
    #[prost(string, optional, tag = "2")] pub schema: Option<Text>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct Longs { #[prost(int64, repeated, tag = "1")] pub values: Vec<i64>, }
#[derive(Clone, PartialEq, prost::Message)] pub struct MergeAction {
    #[prost(enumeration = "root::merge_action::ActionType", tag = "1")] pub action_type: i32,
    #[prost(bytes = "bytes", tag = "2")] pub condition: Bytes,
    #[prost(message, repeated, tag = "3")] pub assignments: Vec<root::merge_action::Assignment>,
}
pub mod merge_action {
    use super::{Bytes, HashMap, Text, root};
    #[derive(Clone, Copy, Debug, PartialEq, prost::Enumeration)] #[repr(i32)] pub enum ActionType { Invalid = 0, Delete = 1, Insert = 2, InsertStar = 3, Update = 4, UpdateStar = 5, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct Assignment {
        #[prost(bytes = "bytes", tag = "1")] pub key: Bytes,
        #[prost(bytes = "bytes", tag = "2")] pub value: Bytes,
    }
}
#[derive(Clone, PartialEq, prost::Message)] pub struct MergeIntoTableCommand {
    #[prost(string, tag = "1")] pub target_table_name: Text,
    #[prost(bytes = "bytes", tag = "2")] pub source_table_plan: Bytes,
    #[prost(bytes = "bytes", tag = "3")] pub merge_condition: Bytes,
    #[prost(bytes = "bytes", repeated, tag = "4")] pub match_actions: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "5")] pub not_matched_actions: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "6")] pub not_matched_by_source_actions: Vec<Bytes>,
    #[prost(bool, tag = "7")] pub with_schema_evolution: bool,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct NADrop {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(string, repeated, tag = "2")] pub cols: Vec<Text>,
    #[prost(int32, optional, tag = "3")] pub min_non_nulls: Option<i32>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct NAFill {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(string, repeated, tag = "2")] pub cols: Vec<Text>,
    #[prost(message, repeated, tag = "3")] pub values: Vec<root::expression::Literal>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct NAReplace {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(string, repeated, tag = "2")] pub cols: Vec<Text>,
    #[prost(message, repeated, tag = "3")] pub replacements: Vec<root::na_replace::Replacement>,
}
pub mod na_replace {
    use super::{Bytes, HashMap, Text, root};
    #[derive(Clone, PartialEq, prost::Message)] pub struct Replacement {
        #[prost(message, optional, tag = "1")] pub old_value: Option<root::expression::Literal>,
        #[prost(message, optional, tag = "2")] pub new_value: Option<root::expression::Literal>,
    }
}
#[derive(Clone, PartialEq, prost::Message)] pub struct NamedArgumentExpression {
    #[prost(string, tag = "1")] pub key: Text,
    #[prost(bytes = "bytes", tag = "2")] pub value: Bytes,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct Offset {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(int32, tag = "2")] pub offset: i32,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct Parse {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(enumeration = "root::parse::ParseFormat", tag = "2")] pub format: i32,
    #[prost(message, optional, tag = "3")] pub schema: Option<root::DataType>,
    #[prost(map = "string, string", tag = "4")] pub options: HashMap<Text, Text>,
}
pub mod parse {
    use super::{Bytes, HashMap, Text, root};
    #[derive(Clone, Copy, Debug, PartialEq, prost::Enumeration)] #[repr(i32)] pub enum ParseFormat { Unspecified = 0, Csv = 1, Json = 2, }
}
#[derive(Clone, PartialEq, prost::Message)] pub struct Plan { #[prost(oneof = "plan::OpType", tags = "1, 2, 3")] pub op_type: Option<plan::OpType>, }
pub mod plan {
    use super::{Bytes, HashMap, Text, root};
    #[derive(Clone, PartialEq, prost::Oneof)] pub enum OpType {
        #[prost(bytes = "bytes", tag = "1")] Root(Bytes),
        #[prost(message, tag = "2")] Command(root::Command),
        #[prost(bytes = "bytes", tag = "3")] CompressedOperation(Bytes),
    }
}
#[derive(Clone, PartialEq, prost::Message)] pub struct Project {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(bytes = "bytes", repeated, tag = "3")] pub expressions: Vec<Bytes>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct Range {
    #[prost(int64, optional, tag = "1")] pub start: Option<i64>,
    #[prost(int64, tag = "2")] pub end: i64,
    #[prost(int64, tag = "3")] pub step: i64,
    #[prost(int32, optional, tag = "4")] pub num_partitions: Option<i32>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct Read {
    #[prost(bool, tag = "3")] pub is_streaming: bool,
    #[prost(oneof = "read::ReadType", tags = "1, 2")] pub read_type: Option<read::ReadType>,
}
pub mod read {
    use super::{Bytes, HashMap, Text, root};
    #[derive(Clone, PartialEq, prost::Oneof)] pub enum ReadType {
        #[prost(message, tag = "1")] NamedTable(root::read::NamedTable),
        #[prost(message, tag = "2")] DataSource(root::read::DataSource),
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct NamedTable {
        #[prost(string, tag = "1")] pub unparsed_identifier: Text,
        #[prost(map = "string, string", tag = "2")] pub options: HashMap<Text, Text>,
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct DataSource {
        #[prost(string, optional, tag = "1")] pub format: Option<Text>,
        #[prost(string, optional, tag = "2")] pub schema: Option<Text>,
        #[prost(map = "string, string", tag = "3")] pub options: HashMap<Text, Text>,
        #[prost(string, repeated, tag = "4")] pub paths: Vec<Text>,
        #[prost(string, repeated, tag = "5")] pub predicates: Vec<Text>,
    }
}
#[derive(Clone, PartialEq, prost::Message)] pub struct ReattachExecuteRequest {
    #[prost(string, tag = "1")] pub session_id: Text,
    #[prost(string, optional, tag = "6")] pub client_observed_server_side_session_id: Option<Text>,
    #[prost(bytes = "bytes", tag = "2")] pub user_context: Bytes,
    #[prost(string, tag = "3")] pub operation_id: Text,
    #[prost(string, optional, tag = "4")] pub client_type: Option<Text>,
    #[prost(string, optional, tag = "5")] pub last_response_id: Option<Text>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct ReattachOptions { #[prost(bool, tag = "1")] pub reattachable: bool, }
#[derive(Clone, PartialEq, prost::Message)] pub struct RecoverPartitions { #[prost(string, tag = "1")] pub table_name: Text, }
#[derive(Clone, PartialEq, prost::Message)] pub struct RefreshByPath { #[prost(string, tag = "1")] pub path: Text, }
#[derive(Clone, PartialEq, prost::Message)] pub struct RefreshTable { #[prost(string, tag = "1")] pub table_name: Text, }
#[derive(Clone, PartialEq, prost::Message)] pub struct Relation {
    #[prost(message, optional, tag = "1")] pub common: Option<root::RelationCommon>,
    #[prost(oneof = "relation::RelType", tags = "2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 44, 45, 90, 91, 92, 100, 101, 102, 103, 104, 105, 106, 107, 200, 300, 998, 999")] pub rel_type: Option<relation::RelType>,
}
pub mod relation {
    use super::{Bytes, HashMap, Text, root};
    #[derive(Clone, PartialEq, prost::Oneof)] pub enum RelType {
        #[prost(message, tag = "2")] Read(root::Read),
        #[prost(message, tag = "3")] Project(root::Project),
        #[prost(message, tag = "4")] Filter(root::Filter),
        #[prost(message, tag = "5")] Join(root::Join),
        #[prost(message, tag = "6")] SetOp(root::SetOperation),
        #[prost(message, tag = "7")] Sort(root::Sort),
        #[prost(message, tag = "8")] Limit(root::Limit),
        #[prost(message, tag = "9")] Aggregate(root::Aggregate),
        #[prost(message, tag = "10")] Sql(root::SQL),
        #[prost(message, tag = "11")] LocalRelation(root::LocalRelation),
        #[prost(message, tag = "12")] Sample(root::Sample),
        #[prost(message, tag = "13")] Offset(root::Offset),
        #[prost(message, tag = "14")] Deduplicate(root::Deduplicate),
        #[prost(message, tag = "15")] Range(root::Range),
        #[prost(message, tag = "16")] SubqueryAlias(root::SubqueryAlias),
        #[prost(message, tag = "17")] Repartition(root::Repartition),
        #[prost(message, tag = "18")] ToDf(root::ToDF),
        #[prost(message, tag = "19")] WithColumnsRenamed(root::WithColumnsRenamed),
        #[prost(message, tag = "20")] ShowString(root::ShowString),
        #[prost(message, tag = "21")] Drop(root::Drop),
        #[prost(message, tag = "22")] Tail(root::Tail),
        #[prost(message, tag = "23")] WithColumns(root::WithColumns),
        #[prost(message, tag = "24")] Hint(root::Hint),
        #[prost(message, tag = "25")] Unpivot(root::Unpivot),
        #[prost(message, tag = "26")] ToSchema(root::ToSchema),
        #[prost(message, tag = "27")] RepartitionByExpression(root::RepartitionByExpression),
        #[prost(bytes = "bytes", tag = "28")] MapPartitions(Bytes),
        #[prost(bytes = "bytes", tag = "29")] CollectMetrics(Bytes),
        #[prost(message, tag = "30")] Parse(root::Parse),
        #[prost(bytes = "bytes", tag = "31")] GroupMap(Bytes),
        #[prost(bytes = "bytes", tag = "32")] CoGroupMap(Bytes),
        #[prost(bytes = "bytes", tag = "33")] WithWatermark(Bytes),
        #[prost(bytes = "bytes", tag = "34")] ApplyInPandasWithState(Bytes),
        #[prost(message, tag = "35")] HtmlString(root::HtmlString),
        #[prost(message, tag = "36")] CachedLocalRelation(root::CachedLocalRelation),
        #[prost(message, tag = "37")] CachedRemoteRelation(root::CachedRemoteRelation),
        #[prost(bytes = "bytes", tag = "38")] CommonInlineUserDefinedTableFunction(Bytes),
        #[prost(bytes = "bytes", tag = "39")] AsOfJoin(Bytes),
        #[prost(bytes = "bytes", tag = "40")] CommonInlineUserDefinedDataSource(Bytes),
        #[prost(message, tag = "41")] WithRelations(root::WithRelations),
        #[prost(bytes = "bytes", tag = "42")] Transpose(Bytes),
        #[prost(message, tag = "43")] UnresolvedTableValuedFunction(root::UnresolvedTableValuedFunction),
        #[prost(message, tag = "44")] LateralJoin(root::LateralJoin),
        #[prost(message, tag = "45")] ChunkedCachedLocalRelation(root::ChunkedCachedLocalRelation),
        #[prost(message, tag = "90")] FillNa(root::NAFill),
        #[prost(message, tag = "91")] DropNa(root::NADrop),
        #[prost(message, tag = "92")] Replace(root::NAReplace),
        #[prost(message, tag = "100")] Summary(root::StatSummary),
        #[prost(message, tag = "101")] Crosstab(root::StatCrosstab),
        #[prost(message, tag = "102")] Describe(root::StatDescribe),
        #[prost(message, tag = "103")] Cov(root::StatCov),
        #[prost(message, tag = "104")] Corr(root::StatCorr),
        #[prost(message, tag = "105")] ApproxQuantile(root::StatApproxQuantile),
        #[prost(message, tag = "106")] FreqItems(root::StatFreqItems),
        #[prost(message, tag = "107")] SampleBy(root::StatSampleBy),
        #[prost(message, tag = "200")] Catalog(root::Catalog),
        #[prost(bytes = "bytes", tag = "300")] MlRelation(Bytes),
        #[prost(bytes = "bytes", tag = "998")] Extension(Bytes),
        #[prost(message, tag = "999")] Unknown(root::Unknown),
    }
}
#[derive(Clone, PartialEq, prost::Message)] pub struct RelationCommon {
    #[prost(string, tag = "1")] pub source_info: Text,
    #[prost(int64, optional, tag = "2")] pub plan_id: Option<i64>,
    #[prost(bytes = "bytes", tag = "3")] pub origin: Bytes,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct ReleaseExecuteRequest {
    #[prost(string, tag = "1")] pub session_id: Text,
    #[prost(string, optional, tag = "7")] pub client_observed_server_side_session_id: Option<Text>,
    #[prost(bytes = "bytes", tag = "2")] pub user_context: Bytes,
    #[prost(string, tag = "3")] pub operation_id: Text,
    #[prost(string, optional, tag = "4")] pub client_type: Option<Text>,
    #[prost(oneof = "release_execute_request::Release", tags = "5, 6")] pub release: Option<release_execute_request::Release>,
}
pub mod release_execute_request {
    use super::{Bytes, HashMap, Text, root};
    #[derive(Clone, PartialEq, prost::Oneof)] pub enum Release {
        #[prost(message, tag = "5")] ReleaseAll(root::release_execute_request::ReleaseAll),
        #[prost(message, tag = "6")] ReleaseUntil(root::release_execute_request::ReleaseUntil),
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct ReleaseAll { }
    #[derive(Clone, PartialEq, prost::Message)] pub struct ReleaseUntil { #[prost(string, tag = "1")] pub response_id: Text, }
}
#[derive(Clone, PartialEq, prost::Message)] pub struct ReleaseExecuteResponse {
    #[prost(string, tag = "1")] pub session_id: Text,
    #[prost(string, tag = "3")] pub server_side_session_id: Text,
    #[prost(string, optional, tag = "2")] pub operation_id: Option<Text>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct ReleaseSessionRequest {
    #[prost(string, tag = "1")] pub session_id: Text,
    #[prost(bytes = "bytes", tag = "2")] pub user_context: Bytes,
    #[prost(string, optional, tag = "3")] pub client_type: Option<Text>,
    #[prost(bool, tag = "4")] pub allow_reconnect: bool,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct ReleaseSessionResponse {
    #[prost(string, tag = "1")] pub session_id: Text,
    #[prost(string, tag = "2")] pub server_side_session_id: Text,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct RemoveCachedRemoteRelationCommand { #[prost(message, optional, tag = "1")] pub relation: Option<root::CachedRemoteRelation>, }
#[derive(Clone, PartialEq, prost::Message)] pub struct Repartition {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(int32, tag = "2")] pub num_partitions: i32,
    #[prost(bool, optional, tag = "3")] pub shuffle: Option<bool>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct RepartitionByExpression {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(bytes = "bytes", repeated, tag = "2")] pub partition_exprs: Vec<Bytes>,
    #[prost(int32, optional, tag = "3")] pub num_partitions: Option<i32>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct ResultChunkingOptions {
    #[prost(bool, tag = "1")] pub allow_arrow_batch_chunking: bool,
    #[prost(int64, optional, tag = "2")] pub preferred_arrow_chunk_size: Option<i64>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct SQL {
    #[prost(string, tag = "1")] pub query: Text,
    #[prost(map = "string, message", tag = "2")] pub args: HashMap<Text, root::expression::Literal>,
    #[prost(message, repeated, tag = "3")] pub pos_args: Vec<root::expression::Literal>,
    #[prost(map = "string, bytes", tag = "4")] pub named_arguments: HashMap<Text, Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "5")] pub pos_arguments: Vec<Bytes>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct Sample {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(double, tag = "2")] pub lower_bound: f64,
    #[prost(double, tag = "3")] pub upper_bound: f64,
    #[prost(bool, optional, tag = "4")] pub with_replacement: Option<bool>,
    #[prost(int64, optional, tag = "5")] pub seed: Option<i64>,
    #[prost(bool, tag = "6")] pub deterministic_order: bool,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct SetCurrentCatalog { #[prost(string, tag = "1")] pub catalog_name: Text, }
#[derive(Clone, PartialEq, prost::Message)] pub struct SetCurrentDatabase { #[prost(string, tag = "1")] pub db_name: Text, }
#[derive(Clone, PartialEq, prost::Message)] pub struct SetOperation {
    #[prost(bytes = "bytes", tag = "1")] pub left_input: Bytes,
    #[prost(bytes = "bytes", tag = "2")] pub right_input: Bytes,
    #[prost(enumeration = "root::set_operation::SetOpType", tag = "3")] pub set_op_type: i32,
    #[prost(bool, optional, tag = "4")] pub is_all: Option<bool>,
    #[prost(bool, optional, tag = "5")] pub by_name: Option<bool>,
    #[prost(bool, optional, tag = "6")] pub allow_missing_columns: Option<bool>,
}
pub mod set_operation {
    use super::{Bytes, HashMap, Text, root};
    #[derive(Clone, Copy, Debug, PartialEq, prost::Enumeration)] #[repr(i32)] pub enum SetOpType { Unspecified = 0, Intersect = 1, Union = 2, Except = 3, }
}
#[derive(Clone, PartialEq, prost::Message)] pub struct ShowString {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(int32, tag = "2")] pub num_rows: i32,
    #[prost(int32, tag = "3")] pub truncate: i32,
    #[prost(bool, tag = "4")] pub vertical: bool,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct Sort {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(message, repeated, tag = "2")] pub order: Vec<root::expression::SortOrder>,
    #[prost(bool, optional, tag = "3")] pub is_global: Option<bool>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct SqlCommand {
    #[prost(string, tag = "1")] pub sql: Text,
    #[prost(map = "string, message", tag = "2")] pub args: HashMap<Text, root::expression::Literal>,
    #[prost(message, repeated, tag = "3")] pub pos_args: Vec<root::expression::Literal>,
    #[prost(map = "string, bytes", tag = "4")] pub named_arguments: HashMap<Text, Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "5")] pub pos_arguments: Vec<Bytes>,
    #[prost(bytes = "bytes", tag = "6")] pub input: Bytes,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct StatApproxQuantile {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(string, repeated, tag = "2")] pub cols: Vec<Text>,
    #[prost(double, repeated, tag = "3")] pub probabilities: Vec<f64>,
    #[prost(double, tag = "4")] pub relative_error: f64,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct StatCorr {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(string, tag = "2")] pub col1: Text,
    #[prost(string, tag = "3")] pub col2: Text,
    #[prost(string, optional, tag = "4")] pub method: Option<Text>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct StatCov {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(string, tag = "2")] pub col1: Text,
    #[prost(string, tag = "3")] pub col2: Text,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct StatCrosstab {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(string, tag = "2")] pub col1: Text,
    #[prost(string, tag = "3")] pub col2: Text,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct StatDescribe {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(string, repeated, tag = "2")] pub cols: Vec<Text>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct StatFreqItems {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(string, repeated, tag = "2")] pub cols: Vec<Text>,
    #[prost(double, optional, tag = "3")] pub support: Option<f64>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct StatSampleBy {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(bytes = "bytes", tag = "2")] pub col: Bytes,
    #[prost(message, repeated, tag = "3")] pub fractions: Vec<root::stat_sample_by::Fraction>,
    #[prost(int64, optional, tag = "5")] pub seed: Option<i64>,
}
pub mod stat_sample_by {
    use super::{Bytes, HashMap, Text, root};
    #[derive(Clone, PartialEq, prost::Message)] pub struct Fraction {
        #[prost(message, optional, tag = "1")] pub stratum: Option<root::expression::Literal>,
        #[prost(double, tag = "2")] pub fraction: f64,
    }
}
#[derive(Clone, PartialEq, prost::Message)] pub struct StatSummary {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(string, repeated, tag = "2")] pub statistics: Vec<Text>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct StorageLevel {
    #[prost(bool, tag = "1")] pub use_disk: bool,
    #[prost(bool, tag = "2")] pub use_memory: bool,
    #[prost(bool, tag = "3")] pub use_off_heap: bool,
    #[prost(bool, tag = "4")] pub deserialized: bool,
    #[prost(int32, tag = "5")] pub replication: i32,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct Strings { #[prost(string, repeated, tag = "1")] pub values: Vec<Text>, }
#[derive(Clone, PartialEq, prost::Message)] pub struct SubqueryAlias {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(string, tag = "2")] pub alias: Text,
    #[prost(string, repeated, tag = "3")] pub qualifier: Vec<Text>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct SubqueryExpression {
    #[prost(int64, tag = "1")] pub plan_id: i64,
    #[prost(enumeration = "root::subquery_expression::SubqueryType", tag = "2")] pub subquery_type: i32,
    #[prost(message, optional, tag = "3")] pub table_arg_options: Option<root::subquery_expression::TableArgOptions>,
    #[prost(bytes = "bytes", repeated, tag = "4")] pub in_subquery_values: Vec<Bytes>,
}
pub mod subquery_expression {
    use super::{Bytes, HashMap, Text, root};
    #[derive(Clone, Copy, Debug, PartialEq, prost::Enumeration)] #[repr(i32)] pub enum SubqueryType { Unknown = 0, Scalar = 1, Exists = 2, TableArg = 3, In = 4, }
    #[derive(Clone, PartialEq, prost::Message)] pub struct TableArgOptions {
        #[prost(bytes = "bytes", repeated, tag = "1")] pub partition_spec: Vec<Bytes>,
        #[prost(message, repeated, tag = "2")] pub order_spec: Vec<root::expression::SortOrder>,
        #[prost(bool, optional, tag = "3")] pub with_single_partition: Option<bool>,
    }
}
#[derive(Clone, PartialEq, prost::Message)] pub struct TableExists {
    #[prost(string, tag = "1")] pub table_name: Text,
    #[prost(string, optional, tag = "2")] pub db_name: Option<Text>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct Tail {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(int32, tag = "2")] pub limit: i32,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct ToDF {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(string, repeated, tag = "2")] pub column_names: Vec<Text>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct ToSchema {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(message, optional, tag = "2")] pub schema: Option<root::DataType>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct UncacheTable { #[prost(string, tag = "1")] pub table_name: Text, }
#[derive(Clone, PartialEq, prost::Message)] pub struct Unknown { }
#[derive(Clone, PartialEq, prost::Message)] pub struct Unpivot {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(bytes = "bytes", repeated, tag = "2")] pub ids: Vec<Bytes>,
    #[prost(message, optional, tag = "3")] pub values: Option<root::unpivot::Values>,
    #[prost(string, tag = "4")] pub variable_column_name: Text,
    #[prost(string, tag = "5")] pub value_column_name: Text,
}
pub mod unpivot {
    use super::{Bytes, HashMap, Text, root};
    #[derive(Clone, PartialEq, prost::Message)] pub struct Values { #[prost(bytes = "bytes", repeated, tag = "1")] pub values: Vec<Bytes>, }
}
#[derive(Clone, PartialEq, prost::Message)] pub struct UnresolvedTableValuedFunction {
    #[prost(string, tag = "1")] pub function_name: Text,
    #[prost(bytes = "bytes", repeated, tag = "2")] pub arguments: Vec<Bytes>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct WithColumns {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(message, repeated, tag = "2")] pub aliases: Vec<root::expression::Alias>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct WithColumnsRenamed {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(map = "string, string", tag = "2")] pub rename_columns_map: HashMap<Text, Text>,
    #[prost(message, repeated, tag = "3")] pub renames: Vec<root::with_columns_renamed::Rename>,
}
pub mod with_columns_renamed {
    use super::{Bytes, HashMap, Text, root};
    #[derive(Clone, PartialEq, prost::Message)] pub struct Rename {
        #[prost(string, tag = "1")] pub col_name: Text,
        #[prost(string, tag = "2")] pub new_col_name: Text,
    }
}
#[derive(Clone, PartialEq, prost::Message)] pub struct WithRelations {
    #[prost(bytes = "bytes", tag = "1")] pub root: Bytes,
    #[prost(bytes = "bytes", repeated, tag = "2")] pub references: Vec<Bytes>,
}
#[derive(Clone, PartialEq, prost::Message)] pub struct WriteOperation {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(string, optional, tag = "2")] pub source: Option<Text>,
    #[prost(enumeration = "root::write_operation::SaveMode", tag = "5")] pub mode: i32,
    #[prost(string, repeated, tag = "6")] pub sort_column_names: Vec<Text>,
    #[prost(string, repeated, tag = "7")] pub partitioning_columns: Vec<Text>,
    #[prost(message, optional, tag = "8")] pub bucket_by: Option<root::write_operation::BucketBy>,
    #[prost(map = "string, string", tag = "9")] pub options: HashMap<Text, Text>,
    #[prost(string, repeated, tag = "10")] pub clustering_columns: Vec<Text>,
    #[prost(oneof = "write_operation::SaveType", tags = "3, 4")] pub save_type: Option<write_operation::SaveType>,
}
pub mod write_operation {
    use super::{Bytes, HashMap, Text, root};
    #[derive(Clone, Copy, Debug, PartialEq, prost::Enumeration)] #[repr(i32)] pub enum SaveMode { Unspecified = 0, Append = 1, Overwrite = 2, ErrorIfExists = 3, Ignore = 4, }
    #[derive(Clone, PartialEq, prost::Oneof)] pub enum SaveType {
        #[prost(string, tag = "3")] Path(Text),
        #[prost(message, tag = "4")] Table(root::write_operation::SaveTable),
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct SaveTable {
        #[prost(string, tag = "1")] pub table_name: Text,
        #[prost(enumeration = "root::write_operation::save_table::TableSaveMethod", tag = "2")] pub save_method: i32,
    }
    pub mod save_table {
        use super::{Bytes, HashMap, Text, root};
        #[derive(Clone, Copy, Debug, PartialEq, prost::Enumeration)] #[repr(i32)] pub enum TableSaveMethod { Unspecified = 0, SaveAsTable = 1, InsertInto = 2, }
    }
    #[derive(Clone, PartialEq, prost::Message)] pub struct BucketBy {
        #[prost(string, repeated, tag = "1")] pub bucket_column_names: Vec<Text>,
        #[prost(int32, tag = "2")] pub num_buckets: i32,
    }
}
#[derive(Clone, PartialEq, prost::Message)] pub struct WriteOperationV2 {
    #[prost(bytes = "bytes", tag = "1")] pub input: Bytes,
    #[prost(string, tag = "2")] pub table_name: Text,
    #[prost(string, optional, tag = "3")] pub provider: Option<Text>,
    #[prost(bytes = "bytes", repeated, tag = "4")] pub partitioning_columns: Vec<Bytes>,
    #[prost(map = "string, string", tag = "5")] pub options: HashMap<Text, Text>,
    #[prost(map = "string, string", tag = "6")] pub table_properties: HashMap<Text, Text>,
    #[prost(enumeration = "root::write_operation_v2::Mode", tag = "7")] pub mode: i32,
    #[prost(bytes = "bytes", tag = "8")] pub overwrite_condition: Bytes,
    #[prost(string, repeated, tag = "9")] pub clustering_columns: Vec<Text>,
}
pub mod write_operation_v2 {
    use super::{Bytes, HashMap, Text, root};
    #[derive(Clone, Copy, Debug, PartialEq, prost::Enumeration)] #[repr(i32)] pub enum Mode { Unspecified = 0, Create = 1, Overwrite = 2, OverwritePartitions = 3, Append = 4, Replace = 5, CreateOrReplace = 6, }
}
