//! The replies of the plans that are running, and the streams that are attached to them.
//!
//! A reply stays until the client releases it, so a client that lost its connection goes on after the last one that it got.
//! The id of an operation that has ended is remembered. A client that is told "not found" sends its plan again, and for a
//! write that must never happen.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::client::{Caller, Client};
use super::errors::{failure, invalid_handle, lacks};
use super::proto::execute_plan_response::ResponseType;
use super::proto::interrupt_request::{Interrupt, InterruptType};
use super::proto::release_execute_request::Release;
use super::proto::{self, ExecutePlanResponse};
use crate::error::{Error, ErrorClass};

/// The bytes that a query may have ready before its client takes them.
const MAX_UNSENT_BYTES: usize = 1 << 20;
/// The bytes that are kept after sending, for a client that attaches again.
const MAX_RESENDABLE_BYTES: usize = 16 << 20;
/// How long a client may be away before its operation is cancelled. PySpark's fifth try comes after about 17 seconds.
const REATTACH_TIMEOUT: Duration = Duration::from_secs(25);
const MAX_OPERATIONS: usize = 1024;
const REMEMBERED_IDS: usize = 4096;

pub(super) type Replies = BoxStream<'static, Result<ExecutePlanResponse, Status>>;

#[derive(Default)]
pub(super) struct Operations(Mutex<Known>);

#[derive(Default)]
struct Known {
    open: HashMap<String, Arc<Operation>>,
    ended: VecDeque<String>,
}

pub(super) struct Operation {
    id: String,
    tags: Vec<String>,
    is_reattachable: bool,
    /// Asks for its work to stop. The client may still be told so.
    pub interrupted: CancellationToken,
    /// Nobody will take another reply.
    released: CancellationToken,
    outbox: watch::Sender<Outbox>,
}

#[derive(Default)]
struct Outbox {
    /// Each with its size. A reply's id is its number, and `first` is that of the first one here.
    replies: VecDeque<(ExecutePlanResponse, usize)>,
    first: usize,
    /// The number of the next one to send.
    next: usize,
    ending: Option<Result<(), Status>>,
    /// Counts the streams that have been attached. Only the last one may send.
    attachments: u64,
}

impl Outbox {
    fn bytes(&self, numbers: impl std::ops::RangeBounds<usize>) -> usize {
        self.replies
            .iter()
            .zip(self.first..)
            .filter(|(_, number)| numbers.contains(number))
            .map(|((_, size), _)| size)
            .sum()
    }

    fn forget_first(&mut self) {
        self.replies.pop_front();
        self.first += 1;
    }

    /// `None` once all has been sent.
    fn take(&mut self) -> Option<Result<ExecutePlanResponse, Status>> {
        let Some((reply, _)) = self.replies.get(self.next - self.first).cloned() else {
            return self.ending.clone()?.err().map(Err);
        };
        self.next += 1;
        while self.bytes(..self.next - 1) > MAX_RESENDABLE_BYTES {
            self.forget_first();
        }
        Some(Ok(reply))
    }
}

impl Operation {
    /// Adds a reply at once, and then waits until the client has room for another.
    pub async fn send(&self, client: &Client, content: Option<ResponseType>, schema: Option<proto::DataType>) {
        self.outbox.send_modify(|outbox| {
            let reply = ExecutePlanResponse {
                session_id: client.id.clone(),
                server_side_session_id: client.server_id.clone(),
                operation_id: self.id.clone(),
                response_id: (outbox.first + outbox.replies.len()).to_string(),
                response_type: content,
                schema,
                ..ExecutePlanResponse::default()
            };
            let size = reply.encoded_len();
            outbox.replies.push_back((reply, size));
        });
        let mut changes = self.outbox.subscribe();
        let has_room = async { drop(changes.wait_for(|outbox| outbox.bytes(outbox.next..) < MAX_UNSENT_BYTES).await) };
        self.interrupted.run_until_cancelled(has_room).await;
    }

    pub async fn end(&self, client: &Client, outcome: Result<(), Error>) {
        if outcome.is_ok() && self.is_reattachable {
            self.send(client, Some(ResponseType::ResultComplete(Default::default())), None).await;
        }
        self.outbox.send_modify(|outbox| outbox.ending = Some(outcome.map_err(failure)));
    }

    /// The replies from the number `start` on.
    pub fn attach(self: Arc<Self>, client: Arc<Client>, start: usize) -> Result<Replies, Status> {
        let mut number = None;
        self.outbox.send_modify(|outbox| {
            if (outbox.first..=outbox.first + outbox.replies.len()).contains(&start) {
                outbox.next = start;
                outbox.attachments += 1;
                number = Some(outbox.attachments);
            }
        });
        let number = number.ok_or_else(|| invalid_handle("OPERATION_ABANDONED", "those replies are no longer kept"))?;
        let attachment = Attachment { changes: self.outbox.subscribe(), operation: self, client, number };
        Ok(stream::unfold(attachment, async |mut own| Some((own.next().await?, own))).boxed())
    }
}

struct Attachment {
    client: Arc<Client>,
    operation: Arc<Operation>,
    changes: watch::Receiver<Outbox>,
    number: u64,
}

impl Attachment {
    async fn next(&mut self) -> Option<Result<ExecutePlanResponse, Status>> {
        let is_ready = |outbox: &Outbox| {
            outbox.attachments != self.number
                || outbox.ending.is_some()
                || outbox.next < outbox.first + outbox.replies.len()
        };
        drop(self.changes.wait_for(is_ready).await);
        let mut reply = Some(Err(invalid_handle("OPERATION_ABANDONED", "another stream has taken this one's place")));
        self.operation.outbox.send_modify(|outbox| {
            if outbox.attachments == self.number {
                reply = outbox.take();
            }
        });
        reply
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let (client, operation, number) = (Arc::clone(&self.client), Arc::clone(&self.operation), self.number);
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        runtime.spawn(async move {
            if operation.is_reattachable {
                let _ = tokio::time::timeout(REATTACH_TIMEOUT, operation.released.cancelled()).await;
            }
            if operation.outbox.borrow().attachments == number {
                client.operations.release(&operation.id);
            }
        });
    }
}

impl Operations {
    pub fn open(&self, id: String, tags: Vec<String>, is_reattachable: bool) -> Result<Arc<Operation>, Status> {
        let mut known = self.0.lock();
        if uuid::Uuid::try_parse(&id).is_err() {
            return Err(invalid_handle("FORMAT", "the id of an operation must be a UUID"));
        }
        if known.open.contains_key(&id) || known.ended.contains(&id) {
            return Err(invalid_handle(
                "OPERATION_ALREADY_EXISTS",
                "an operation with that id has been started already",
            ));
        }
        if known.open.len() >= MAX_OPERATIONS {
            let cause = format!("the session has {MAX_OPERATIONS} operations open, which is its limit");
            return Err(failure(Error::of(ErrorClass::ResourceExhausted, cause)));
        }
        let (released, outbox) = (CancellationToken::new(), watch::Sender::default());
        let interrupted = released.child_token();
        let operation = Arc::new(Operation { id: id.clone(), tags, is_reattachable, interrupted, released, outbox });
        known.open.insert(id, Arc::clone(&operation));
        Ok(operation)
    }

    fn find(&self, id: &String) -> Result<Arc<Operation>, Status> {
        let known = self.0.lock();
        known.open.get(id).cloned().ok_or_else(|| match known.ended.contains(id) {
            true => invalid_handle(
                "OPERATION_ABANDONED",
                "the operation was given up while its client was away; if it was a write, it may have committed",
            ),
            false => invalid_handle("OPERATION_NOT_FOUND", "no operation has that id"),
        })
    }

    fn release(&self, id: &str) {
        let mut known = self.0.lock();
        let Some((id, operation)) = known.open.remove_entry(id) else { return };
        if known.ended.len() == REMEMBERED_IDS {
            known.ended.pop_front();
        }
        known.ended.push_back(id);
        operation.released.cancel();
    }

    pub fn release_all(&self) {
        let ids: Vec<_> = self.0.lock().open.keys().cloned().collect();
        ids.iter().for_each(|id| self.release(id));
    }
}

/// The number of the reply after the one with this id.
fn after(id: &str) -> Result<usize, Status> {
    id.parse::<usize>().ok().and_then(|last| last.checked_add(1)).ok_or_else(|| failure(lacks("the id of a reply")))
}

pub(super) async fn reattach(caller: Caller, request: proto::ReattachExecuteRequest) -> Result<Replies, Status> {
    let client = caller.client(&request.session_id, &request.client_observed_server_side_session_id)?;
    if request.client_observed_server_side_session_id.as_ref().is_none_or(String::is_empty) {
        // Without the server's id, the plan may have gone to a server that has since stopped.
        client.operations.find(&request.operation_id).map_err(|_| {
            invalid_handle(
                "OPERATION_ABANDONED",
                "the session's first plan was lost; if it was a write, it may have committed",
            )
        })?;
    }
    let start = request.last_response_id.as_deref().map_or(Ok(0), after)?;
    client.operations.find(&request.operation_id)?.attach(client, start)
}

pub(super) async fn release(
    caller: Caller,
    request: proto::ReleaseExecuteRequest,
) -> Result<proto::ReleaseExecuteResponse, Status> {
    // It may come after the session's end, and must not open a new one.
    let client = caller.shared.connect.find(&caller.user, &request.session_id);
    match (&client, &request.release) {
        (Some(client), Some(Release::ReleaseUntil(until)))
            if let Ok(operation) = client.operations.find(&request.operation_id) =>
        {
            let end = after(&until.response_id)?;
            operation
                .outbox
                .send_modify(|outbox| (outbox.first..end.min(outbox.next)).for_each(|_| outbox.forget_first()));
        }
        (Some(client), Some(Release::ReleaseAll(_))) => client.operations.release(&request.operation_id),
        _ => {}
    }
    Ok(proto::ReleaseExecuteResponse {
        session_id: request.session_id,
        server_side_session_id: client.map(|client| client.server_id.clone()).unwrap_or_default(),
        operation_id: Some(request.operation_id),
    })
}

pub(super) async fn interrupt(
    caller: Caller,
    request: proto::InterruptRequest,
) -> Result<proto::InterruptResponse, Status> {
    let client = caller.client(&request.session_id, &request.client_observed_server_side_session_id)?;
    let is_meant = |operation: &&Arc<Operation>| match &request.interrupt {
        Some(Interrupt::OperationTag(tag)) => operation.tags.contains(tag),
        Some(Interrupt::OperationId(id)) => operation.id == *id,
        None => request.interrupt_type() == InterruptType::All,
    };
    let mut interrupted_ids = Vec::new();
    for operation in client.operations.0.lock().open.values().filter(is_meant) {
        if !operation.interrupted.is_cancelled() && operation.outbox.borrow().ending.is_none() {
            operation.interrupted.cancel();
            interrupted_ids.push(operation.id.clone());
        }
    }
    Ok(proto::InterruptResponse {
        session_id: client.id.clone(),
        server_side_session_id: client.server_id.clone(),
        interrupted_ids,
    })
}
