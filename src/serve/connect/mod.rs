//! Spark Connect, which PySpark and dbt speak.
//!
//! A request holds a plan of unresolved relations. `translate/` makes a [`Dataset`](crate::syntax::dataset::Dataset) of it,
//! which the binder takes like any parsed query. `execute.rs` runs the statement on a task of its own, and `operations.rs`
//! holds its replies, so that a client whose connection broke can attach again without running it twice.

mod analyze;
mod artifacts;
mod catalog;
mod client;
mod config;
mod errors;
mod execute;
mod files;
mod held;
mod operations;
mod proto;
mod show;
mod translate;
mod types;
mod writes;

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, Request, State};
use axum::response::Response;
use axum::routing::post;
use futures::future::{BoxFuture, FutureExt};
use tonic::Status;
use tonic::server::Grpc;
use tonic_prost::ProstCodec;

use self::client::Caller;
pub(super) use self::client::Client;
use super::{MAX_MESSAGE_BYTES, Shared};
use crate::catalog::User;

pub(super) const SERVICE: &str = "/spark.connect.SparkConnectService/";
pub(super) const METHODS: &[&str] = &[
    "ExecutePlan",
    "ReattachExecute",
    "ReleaseExecute",
    "Interrupt",
    "AnalyzePlan",
    "Config",
    "AddArtifacts",
    "ArtifactStatus",
    "ReleaseSession",
    "FetchErrorDetails",
    "CloneSession",
];

/// A function as the service that tonic calls once it has decoded a request.
struct Handler<F>(Caller, F);

impl<In, Out, F, Reply> tonic::codegen::Service<tonic::Request<In>> for Handler<F>
where
    F: Fn(Caller, In) -> Reply,
    Reply: Future<Output = Result<Out, Status>> + Send + 'static,
{
    type Response = tonic::Response<Out>;
    type Error = Status;
    type Future = BoxFuture<'static, Result<Self::Response, Status>>;

    fn poll_ready(&mut self, _: &mut std::task::Context<'_>) -> std::task::Poll<Result<(), Status>> {
        Ok(()).into()
    }

    fn call(&mut self, request: tonic::Request<In>) -> Self::Future {
        (self.1)(self.0.clone(), request.into_inner()).map(|reply| reply.map(tonic::Response::new)).boxed()
    }
}

fn grpc<Out, In>() -> Grpc<ProstCodec<Out, In>>
where
    Out: prost::Message + 'static,
    In: prost::Message + Default + 'static,
{
    Grpc::new(ProstCodec::default()).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

async fn dispatch(State(shared): State<Arc<Shared>>, Path(method): Path<String>, request: Request) -> Response {
    let Some(user) = request.extensions().get::<User>().cloned() else {
        return Status::internal("the request has no user").into_http();
    };
    let caller = Caller { shared, user };
    let response = match &*method {
        "ExecutePlan" => grpc().server_streaming(Handler(caller, execute::execute), request).await,
        "ReattachExecute" => grpc().server_streaming(Handler(caller, operations::reattach), request).await,
        "ReleaseExecute" => grpc().unary(Handler(caller, operations::release), request).await,
        "Interrupt" => grpc().unary(Handler(caller, operations::interrupt), request).await,
        "AnalyzePlan" => grpc().unary(Handler(caller, analyze::analyze), request).await,
        "Config" => grpc().unary(Handler(caller, config::configure), request).await,
        "AddArtifacts" => grpc().client_streaming(Handler(caller, artifacts::add), request).await,
        "ArtifactStatus" => grpc().unary(Handler(caller, artifacts::statuses), request).await,
        "ReleaseSession" => grpc().unary(Handler(caller, client::release), request).await,
        other => Status::unimplemented(format!("{} is not supported", crate::error::excerpt(other))).into_http(),
    };
    response.map(Body::new)
}

pub(super) fn routes() -> Router<Arc<Shared>> {
    Router::new().route(&format!("{SERVICE}{{method}}"), post(dispatch))
}
