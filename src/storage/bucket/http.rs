//! What lies between `object_store` and the network: time limits, `Retry-After`, and errors that
//! are short and hold no secret.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use http::header::RETRY_AFTER;
use http::{HeaderMap, Method, StatusCode};
use http_body_util::{BodyExt, Limited, StreamBody};
use object_store::ClientOptions;
use object_store::client::{HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest};
use object_store::client::{HttpResponse, HttpResponseBody, HttpService};
use tokio::time::timeout;

use super::delete::SingleDelete;
use super::odd_keys;

/// A server that asks for a longer one ends the statement.
pub(crate) const MAX_PAUSE: Duration = Duration::from_secs(30);
/// An upload's time limit grows as if it went this slowly.
const MIN_BYTES_PER_SECOND: usize = 128 << 10;
const MAX_ERROR_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    /// Other credentials might do.
    #[error("{0}")]
    Refused(String),
    #[error("there is no such bucket")]
    NoSuchBucket,
    #[error("{0}")]
    NotImplemented(String),
    #[error("{0}")]
    Other(String),
}

/// Travels with a write, and is set if any attempt at it may have been applied unseen.
#[derive(Debug, Clone, Default)]
pub(super) struct Doubt(pub Arc<AtomicBool>);

#[derive(Debug, Clone)]
pub(super) struct Network {
    pub client: reqwest::Client,
    /// For a reply to begin, and for each part of its body.
    pub timeout: Duration,
}

/// Seconds or a date.
pub(crate) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    text.parse().ok().map(Duration::from_secs).or_else(|| {
        let time = chrono::DateTime::parse_from_rfc2822(text).ok()?;
        Some(time.signed_duration_since(chrono::Utc::now()).to_std().unwrap_or_default())
    })
}

/// The start of the text of an element in a store's error.
fn element<'a>(body: &'a str, name: &str) -> Option<&'a str> {
    body.split_once(&format!("<{name}>"))?.1.split(['<', '\n']).next()
}

/// The rest of a store's error can repeat the request, with its token.
fn gist(body: &str) -> String {
    match element(body, "Code") {
        Some(code) => format!("{code}: {:.300}", element(body, "Message").unwrap_or_default()),
        None => format!("{:.300}", body.trim()),
    }
}

fn other(kind: HttpErrorKind, message: String) -> HttpError {
    HttpError::new(kind, Failure::Other(message))
}

impl HttpConnector for Network {
    /// A cloud's metadata service comes with a short limit, since most machines have none.
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let is_brief =
            options.get_config_value(&object_store::ClientConfigKey::ConnectTimeout).as_deref() == Some("1s");
        Ok(HttpClient::new(Self {
            timeout: if is_brief { Duration::from_secs(2) } else { self.timeout },
            ..self.clone()
        }))
    }
}

impl Network {
    async fn exchange(&self, request: HttpRequest, server: &str) -> Result<HttpResponse, HttpError> {
        let (limit, stall) = (self.timeout, format!("{server} sent nothing for {} s", self.timeout.as_secs_f64()));
        let sending = Duration::from_secs((request.body().content_length() / MIN_BYTES_PER_SECOND) as u64);
        let reply = timeout(limit + sending, HttpService::call(&self.client, request)).await;
        let reply = reply.map_err(|_| other(HttpErrorKind::Timeout, stall.clone()))?.map_err(|error| {
            let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            let what = if error.kind() == HttpErrorKind::Connect { "cannot connect to" } else { "no reply from" };
            other(
                error.kind(),
                format!("{what} {server}: {}", causes.last().map(ToString::to_string).unwrap_or_default()),
            )
        })?;
        Ok(reply.map(|body| {
            let frames = futures::stream::unfold((body, stall), move |(mut body, stall)| async move {
                let stalled = |_| Some(Err(other(HttpErrorKind::Timeout, stall.clone())));
                Some((timeout(limit, body.frame()).await.unwrap_or_else(stalled)?, (body, stall)))
            });
            HttpResponseBody::new(StreamBody::new(futures::StreamExt::fuse(frames)))
        }))
    }
}

#[async_trait]
impl HttpService for Network {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let single_delete = request.extensions_mut().remove::<SingleDelete>();
        if let Some(delete) = &single_delete {
            delete.convert(&mut request).await.map_err(|error| HttpError::new(HttpErrorKind::Unknown, error))?;
        }
        let (uri, is_head) = (request.uri(), request.method() == Method::HEAD);
        let is_listing =
            uri.query().is_some_and(|query| query.split('&').any(|pair| ["list-type=2", "comp=list"].contains(&pair)));
        let server = uri.authority().map(ToString::to_string).unwrap_or_default();
        let doubt = request.extensions().get::<Doubt>().cloned().unwrap_or_default();
        let reply = self.exchange(request, &server).await;
        let is_in_doubt = match &reply {
            // Even a success can be reported as an error, if it has no ETag.
            Ok(reply) => {
                reply.status().is_success()
                    || reply.status().is_server_error()
                    || reply.status() == StatusCode::REQUEST_TIMEOUT
            }
            Err(error) => error.kind() != HttpErrorKind::Connect,
        };
        doubt.0.fetch_or(is_in_doubt, Ordering::SeqCst);
        let (mut head, mut body) = reply?.into_parts();
        if head.status.is_success() {
            if single_delete.is_some() {
                // It is the answer to a HEAD that `object_store` waits for.
                head.status = StatusCode::NOT_FOUND;
            } else if is_listing {
                body = odd_keys::rename_in(String::from_utf8_lossy(&body.bytes().await?).into_owned()).into();
            }
            return Ok(HttpResponse::from_parts(head, body));
        }
        let body = Limited::new(body, MAX_ERROR_BYTES).collect().await.unwrap_or_default().to_bytes();
        let body = String::from_utf8_lossy(&body);
        let cause = gist(&body);
        let code = element(&body, "Code").unwrap_or_default();
        let is_about_token = ["ExpiredToken", "InvalidToken", "TokenRefreshRequired"].contains(&code);
        let answer = format!("{server} answered {} {cause}", head.status).trim_end().to_owned();
        // S3 calls an upload that stalled a bad request. Under this status it is sent again.
        if head.status == StatusCode::BAD_REQUEST && code == "RequestTimeout" {
            head.status = StatusCode::REQUEST_TIMEOUT;
        }
        let region = head.headers.get("x-amz-bucket-region").and_then(|region| region.to_str().ok());
        match (head.status.as_u16(), retry_after(&head.headers)) {
            (301 | 400, _) if let Some(region) = region.filter(|_| !is_about_token) => {
                Err(other(HttpErrorKind::Unknown, format!("{answer}; set s3.region to the bucket's, {region}")))
            }
            // S3 calls an expired token a bad request, and says no more than that to a HEAD.
            (status @ (400 | 401 | 403), _) if status != 400 || is_head || is_about_token => {
                Err(HttpError::new(HttpErrorKind::Unknown, Failure::Refused(answer)))
            }
            _ if ["NoSuchBucket", "ContainerNotFound"].contains(&code) => {
                Err(HttpError::new(HttpErrorKind::Unknown, Failure::NoSuchBucket))
            }
            (501, _) => Err(HttpError::new(HttpErrorKind::Unknown, Failure::NotImplemented(answer))),
            (416, _) => Err(other(HttpErrorKind::Unknown, "the file is truncated".to_owned())),
            (429 | 503, Some(pause)) if pause > MAX_PAUSE => {
                Err(other(HttpErrorKind::Unknown, format!("{answer}, and asks for a pause of {} s", pause.as_secs())))
            }
            (_, pause) => {
                tokio::time::sleep(pause.unwrap_or_default().min(MAX_PAUSE)).await;
                Ok(HttpResponse::from_parts(head, cause.into()))
            }
        }
    }
}
