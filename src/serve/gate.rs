//! What every request passes before any handler: the check of its token, and a line in the log.

use std::net::IpAddr;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Instant;

use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use futures::{FutureExt, stream};
use http::uri::Authority;
use http::{HeaderMap, StatusCode, header};
use http_body_util::BodyExt;
use sha2::{Digest, Sha256};
use tonic::{Code, Status};

use super::listener::Connection;
use super::{Shared, connect, flight};
use crate::catalog::User;
use crate::error::{Error, ErrorClass, ErrorKind};

/// The one path that needs no token. It tells nothing but that the server answers.
pub(super) const HEALTH: &str = "/health";
/// A client refuses headers of more than 8 kB, and a message may stand there twice.
const MAX_MESSAGE_BYTES: usize = 1500;

/// The text of an error, cut to fit into a header.
pub(super) fn short_message(error: &Error) -> String {
    let mut message = error.to_string();
    if message.len() > MAX_MESSAGE_BYTES {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        message += "...";
    }
    message
}

/// Never `Unavailable`, on which a client would send a write again.
pub(super) fn status_of(error: Error) -> Status {
    let code = match (error.kind(), error.class()) {
        (_, ErrorClass::TableAlreadyExists | ErrorClass::NamespaceAlreadyExists) => Code::AlreadyExists,
        (ErrorKind::InvalidInput, _) => Code::InvalidArgument,
        (ErrorKind::NotFound, _) => Code::NotFound,
        (ErrorKind::Unsupported, _) => Code::Unimplemented,
        (ErrorKind::Conflict, _) => Code::Aborted,
        (ErrorKind::Cancelled, _) => Code::Cancelled,
        (ErrorKind::PermissionDenied, _) => Code::PermissionDenied,
        (ErrorKind::ResourceExhausted, _) => Code::ResourceExhausted,
        (ErrorKind::CommitUnknown, _) => Code::Unknown,
        (ErrorKind::Io | ErrorKind::Internal, _) => Code::Internal,
    };
    Status::new(code, format!("[{}] {}", error.class(), short_message(&error)))
}

/// A bearer token, or the password of a BI tool's login, whose user name does not matter.
pub(super) fn token_in(headers: &HeaderMap) -> Option<String> {
    let (scheme, value) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    match &*scheme.to_ascii_lowercase() {
        "bearer" => Some(value.trim().to_owned()),
        "basic" => {
            let login = String::from_utf8(STANDARD_NO_PAD.decode(value.trim().trim_end_matches('=')).ok()?).ok()?;
            Some(login.rsplit_once(':')?.1.to_owned())
        }
        _ => None,
    }
}

/// A web page can send requests to this machine, and can make a name of its own point here. Its requests show both.
fn is_from_this_machine(request: &Request) -> bool {
    let text = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let host = request.uri().authority().cloned().or_else(|| text(header::HOST)?.parse::<Authority>().ok());
    let Some(host) = host else { return false };
    let name = host.host().trim_matches(['[', ']']);
    let is_own = |origin: &str| origin.split_once("://").is_some_and(|(_, rest)| rest == host.as_str());
    (name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()))
        && text(header::ORIGIN).is_none_or(is_own)
}

/// Tokens are compared by these, so that the time of a comparison tells nothing about them.
pub(super) fn digest(token: &str) -> Vec<u8> {
    Sha256::digest(token).to_vec()
}

async fn user_of(shared: &Shared, token: Option<String>, is_local: bool) -> Result<User, Status> {
    let administrator = User { name: "admin".to_owned(), id: String::new(), is_admin: true, created_ms: 0 };
    if shared.options.no_auth {
        let refusal =
            || Status::permission_denied("without tokens, the server answers only as localhost and to no web page");
        return is_local.then_some(administrator).ok_or_else(refusal);
    }
    let token = token.ok_or_else(|| Status::unauthenticated("the request has no token; see CREATE TOKEN"))?;
    if shared.own_token.lock().as_ref().is_some_and(|own| *own == digest(&token)) {
        return Ok(administrator);
    }
    let holder = async { shared.engine.main().accounts()?.holder_of(&token).await };
    match holder.await {
        Ok(Some(user)) if user.is_admin => Ok(user),
        Ok(Some(user)) => {
            Err(Status::permission_denied(format!("user {} is no ADMIN, and so cannot connect", user.name)))
        }
        Ok(None) => Err(Status::unauthenticated("the token is wrong, has expired or has been dropped")),
        // The cause may name a file, and the caller is not known yet.
        Err(error) => {
            tracing::warn!("cannot read the tokens: {error}");
            Err(Status::internal("the server cannot check tokens now"))
        }
    }
}

/// A request that its client has cancelled could look as if it had ended, and half an upload would be committed.
fn whole_or_failed(body: Body) -> Body {
    let next = |mut body: Body| async move {
        let broken = || Status::aborted("the client did not finish its request");
        match body.frame().await {
            Some(frame) => Ok(frame.map_err(|_| broken())?.into_data().ok().map(|data| (data, body))),
            None if body.is_end_stream() => Ok(None),
            None => Err(broken()),
        }
    };
    Body::from_stream(stream::try_unfold(body, next))
}

fn refusal(status: Status, is_grpc: bool) -> Response {
    let text = format!("{}\n", status.message());
    match status.code() {
        _ if is_grpc => status.into_http(),
        Code::Unauthenticated => {
            (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], text).into_response()
        }
        Code::PermissionDenied => (StatusCode::FORBIDDEN, text).into_response(),
        _ => (StatusCode::INTERNAL_SERVER_ERROR, text).into_response(),
    }
}

pub(super) async fn admit(State(shared): State<Arc<Shared>>, mut request: Request, next: Next) -> Response {
    if let Some(connection) = request.extensions().get::<Arc<Connection>>() {
        connection.has_had_request.cancel();
    }
    if request.uri().path() == HEALTH {
        return next.run(request).await;
    }
    let (start, path) = (Instant::now(), request.uri().path());
    // Any other path is the caller's text, which may hold a secret.
    let (protocol, method) =
        [("connect", connect::SERVICE, connect::METHODS), ("flight", flight::SERVICE, flight::METHODS)]
            .into_iter()
            .find_map(|(protocol, service, methods)| {
                let method = path.strip_prefix(service)?;
                Some((protocol, methods.iter().copied().find(|known| *known == method).unwrap_or("other")))
            })
            .unwrap_or(("http", if path == "/metrics" { "metrics" } else { "other" }));
    let is_grpc = protocol != "http";
    let user = user_of(&shared, token_in(request.headers()), is_from_this_machine(&request)).await;
    let name = user.as_ref().map_or_else(|_| String::new(), |user| user.name.clone());
    let response = match user {
        Ok(user) => {
            request.extensions_mut().insert(user);
            let request = if is_grpc { request.map(whole_or_failed) } else { request };
            let response = AssertUnwindSafe(next.run(request)).catch_unwind().await;
            response.unwrap_or_else(|_| refusal(Status::internal("the request met a fault in the server"), is_grpc))
        }
        Err(status) => refusal(status, is_grpc),
    };
    let outcome = match response.headers().get("grpc-status") {
        Some(code) => format!("{:?}", Code::from_bytes(code.as_bytes())),
        None if response.status().is_success() => "Ok".to_owned(),
        None => response.status().as_u16().to_string(),
    };
    let milliseconds = start.elapsed().as_secs_f64() * 1000.0;
    tracing::info!("{protocol} {method} user={name:?} status={outcome} ms={milliseconds:.1}");
    shared.metrics.count_request(protocol, method, outcome, start.elapsed());
    response
}
