//! `AddArtifacts`, by which a client uploads a local DataFrame that is too large for a plan.

use bytes::Bytes;
use datafusion::execution::memory_pool::MemoryReservation;
use tonic::{Status, Streaming};

use super::client::{Caller, Client};
use super::errors::{failure, lacks, refused};
use super::proto::add_artifacts_request::{ArtifactChunk, Payload};
use super::proto::add_artifacts_response::ArtifactSummary;
use super::proto::artifact_statuses_response::ArtifactStatus;
use super::proto::{self, AddArtifactsRequest};
use crate::error::{Error, Result};

const PREFIX: &str = "cache/";

pub(super) struct Artifact {
    pub bytes: Bytes,
    _memory: MemoryReservation,
}

struct Upload {
    name: String,
    bytes: Vec<u8>,
    chunks_left: i64,
    memory: MemoryReservation,
}

impl Upload {
    fn new(client: &Client, name: String, chunks: i64) -> Result<Self> {
        if !name.starts_with(PREFIX) {
            return Err(refused("artifacts such as Python files and jars"));
        }
        Ok(Self { name, bytes: Vec::new(), chunks_left: chunks, memory: client.reservation() })
    }

    /// Gives itself back if more chunks are to come.
    fn add(
        mut self,
        client: &Client,
        chunk: Option<ArtifactChunk>,
        done: &mut Vec<ArtifactSummary>,
    ) -> Result<Option<Self>> {
        let chunk = chunk.filter(|own| i64::from(crc32fast::hash(&own.data)) == own.crc);
        let chunk = chunk.ok_or_else(|| Error::invalid("a piece of an upload is missing or damaged"))?;
        self.memory.try_grow(chunk.data.len())?;
        self.bytes.extend_from_slice(&chunk.data);
        if self.chunks_left > 1 {
            return Ok(Some(Self { chunks_left: self.chunks_left - 1, ..self }));
        }
        self.bytes.shrink_to_fit();
        let artifact = Artifact { bytes: self.bytes.into(), _memory: self.memory };
        client.kept.lock().artifacts.insert(self.name[PREFIX.len()..].to_owned(), artifact);
        done.push(ArtifactSummary { name: self.name, is_crc_successful: true });
        Ok(None)
    }
}

fn take(
    client: &Client,
    payload: Option<Payload>,
    open: Option<Upload>,
    done: &mut Vec<ArtifactSummary>,
) -> Result<Option<Upload>> {
    match (payload, open) {
        (Some(Payload::Chunk(chunk)), Some(upload)) => upload.add(client, Some(chunk), done),
        (Some(Payload::BeginChunk(own)), None) => {
            Upload::new(client, own.name, own.num_chunks)?.add(client, own.initial_chunk, done)
        }
        (Some(Payload::Batch(batch)), None) => {
            for own in batch.artifacts {
                Upload::new(client, own.name, 1)?.add(client, own.data, done)?;
            }
            Ok(None)
        }
        _ => Err(lacks("the next piece of an upload")),
    }
}

pub(super) async fn add(
    caller: Caller,
    mut requests: Streaming<AddArtifactsRequest>,
) -> Result<proto::AddArtifactsResponse, Status> {
    let (mut response, mut open) = (proto::AddArtifactsResponse::default(), None);
    while let Some(request) = requests.message().await? {
        let client = caller.client(&request.session_id, &request.client_observed_server_side_session_id)?;
        open = take(&client, request.payload, open, &mut response.artifacts).map_err(failure)?;
        (response.session_id, response.server_side_session_id) = (request.session_id, client.server_id.clone());
    }
    open.map_or(Ok(response), |_| Err(failure(lacks("the end of an upload"))))
}

pub(super) async fn statuses(
    caller: Caller,
    request: proto::ArtifactStatusesRequest,
) -> Result<proto::ArtifactStatusesResponse, Status> {
    let client = caller.client(&request.session_id, &request.client_observed_server_side_session_id)?;
    let status = |name: String| {
        let exists = name.strip_prefix(PREFIX).is_some_and(|hash| client.kept.lock().artifacts.contains_key(hash));
        (name, ArtifactStatus { exists })
    };
    Ok(proto::ArtifactStatusesResponse {
        statuses: request.names.into_iter().map(status).collect(),
        session_id: request.session_id,
        server_side_session_id: client.server_id.clone(),
    })
}
