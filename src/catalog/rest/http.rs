//! One HTTP exchange, tried again for as long as that cannot change anything twice.

use std::time::Duration;

use reqwest::{RequestBuilder, StatusCode};

use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::spec::Json;
use crate::storage::{MAX_PAUSE, retry_after};

const MAX_REPLY_BYTES: usize = 256 << 20;

/// Whether a request may be sent again when nobody knows what became of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::catalog) enum Effect {
    Reads,
    Changes,
}

pub(in crate::catalog) struct Reply {
    pub status: StatusCode,
    pub body: Vec<u8>,
    retry_after: Option<Duration>,
}

/// The cause of an error that a server reported.
#[derive(Debug, Clone, thiserror::Error)]
#[error("the status {status}")]
pub(super) struct Refusal {
    status: u16,
    /// The type of the error, such as `NoSuchTableException`.
    pub kind: String,
}

pub(super) fn has_status(error: &Error, statuses: &[u16]) -> bool {
    error.cause::<Refusal>().is_some_and(|refusal| statuses.contains(&refusal.status))
}

#[derive(Debug, Clone)]
pub(super) struct Http {
    pub client: reqwest::Client,
    max_retries: u32,
}

impl Reply {
    pub fn json<'a, T: serde::Deserialize<'a>>(&'a self) -> Result<T> {
        // Serde's own message may quote a value, and a reply can hold credentials.
        serde_json::from_slice(&self.body).map_err(|error| {
            let place = format!("line {}, column {}", error.line(), error.column());
            Error::invalid(format!("the server's reply is not what a catalog of its type sends (at {place})"))
        })
    }

    /// A success that is not the catalog's own, such as a proxy's page, says nothing of a change.
    pub fn confirming(self, effect: Effect) -> Result<Self> {
        // Unity Catalog's server repeats the status as text.
        let is_bare = self.body.is_empty() || self.body == self.status.to_string().as_bytes();
        if effect == Effect::Changes && !is_bare {
            #[derive(serde::Deserialize)]
            struct Outcome {
                #[serde(rename = "Output")]
                output: Option<Json>,
            }
            // Glue reports an exception with the status 200.
            let outcome: Outcome = self.json().map_err(|error| error.with_kind(ErrorKind::CommitUnknown))?;
            if let Some(exception) = outcome.output.unwrap_or_default()["__type"].as_str() {
                let kind = if exception.contains("UnknownOperation") {
                    ErrorKind::Unsupported
                } else {
                    ErrorKind::CommitUnknown
                };
                return Err(Error::new(kind, format!("the server answered with the exception {exception:.200}")));
            }
        }
        Ok(self)
    }

    /// The failure that it reports, in Iceberg's form or in OAuth's.
    pub fn error(&self) -> Error {
        let body: Json = serde_json::from_slice(&self.body).unwrap_or_default();
        let cause = [&body["error"]["message"], &body["error_description"], &body["message"], &body["error"]];
        let cause = cause.into_iter().find_map(Json::as_str).map(|cause| format!(": {cause:.2000}"));
        let refusal = Refusal {
            status: self.status.as_u16(),
            kind: body["error"]["type"].as_str().unwrap_or_default().to_owned(),
        };
        let kind = match refusal.status {
            // Glue's answer for a table in another format.
            404 if refusal.kind == "NoSuchIcebergTableException" => ErrorKind::Unsupported,
            401 | 403 | 419 => ErrorKind::PermissionDenied,
            404 => ErrorKind::NotFound,
            405 | 406 | 501 => ErrorKind::Unsupported,
            409 => ErrorKind::Conflict,
            408 | 429 | 500.. => ErrorKind::Io,
            _ => ErrorKind::InvalidInput,
        };
        Error::new(kind, format!("the server answered {}{}", self.status, cause.unwrap_or_default())).caused_by(refusal)
    }
}

fn failed(error: &reqwest::Error) -> Error {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
    let server = error.url().map_or("the server".to_owned(), |url| url.origin().ascii_serialization());
    let what = if error.is_connect() { "cannot connect to" } else { "no whole reply from" };
    Error::new(ErrorKind::Io, format!("{what} {server}: {cause}"))
}

/// `None` if the reply is too long.
async fn attempt(request: RequestBuilder) -> reqwest::Result<Option<Reply>> {
    let mut response = request.send().await?;
    let retry_after = retry_after(response.headers());
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > MAX_REPLY_BYTES {
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Some(Reply { status: response.status(), body, retry_after }))
}

impl Http {
    /// `timeout` bounds each attempt, from connecting to the body's end.
    pub fn new(timeout: Duration, max_retries: u32) -> Result<Self> {
        let builder = reqwest::Client::builder()
            .timeout(timeout)
            .connect_timeout(timeout / 4)
            // Following one turns a POST into a GET, whose success would pass for the commit's.
            .redirect(reqwest::redirect::Policy::none())
            .user_agent(concat!("nunatak/", env!("CARGO_PKG_VERSION")));
        let client = builder.build().map_err(|error| Error::new(ErrorKind::Io, error))?;
        Ok(Self { client, max_retries })
    }

    /// The server's last word. A change fails with `CommitUnknown` if it may have been made.
    pub async fn exchange(&self, effect: Effect, request: impl Fn() -> RequestBuilder) -> Result<Reply> {
        let (mut retries, mut is_in_doubt) = (0, false);
        let error = loop {
            // The error, whether the server may have acted, and the pause that it asks for.
            let (error, may_have_acted, asked) = match attempt(request()).await {
                Ok(Some(reply)) => match reply.status.as_u16() {
                    200..300 => return Ok(reply),
                    429 => (reply.error(), false, reply.retry_after),
                    503 => (reply.error(), true, reply.retry_after),
                    408 | 500 | 502 | 504.. => (reply.error(), true, None),
                    _ if is_in_doubt => break reply.error(),
                    _ => return Ok(reply),
                },
                Ok(None) => {
                    is_in_doubt = effect == Effect::Changes;
                    break Error::unsupported(format!("the reply is over the limit of {} MB", MAX_REPLY_BYTES >> 20));
                }
                Err(error) => (failed(&error), !error.is_connect() && !error.is_builder(), None),
            };
            let is_risky = may_have_acted && effect == Effect::Changes;
            is_in_doubt |= is_risky;
            // The specification lets a change be sent again only where the server asks for that.
            if (is_risky && asked.is_none()) || retries == self.max_retries || asked > Some(MAX_PAUSE) {
                break error;
            }
            let own = Duration::from_millis(100 << retries.min(7)).mul_f64(0.5 + rand::random::<f64>());
            tokio::time::sleep(asked.unwrap_or_default().max(own)).await;
            retries += 1;
        };
        Err(if is_in_doubt { error.with_kind(ErrorKind::CommitUnknown) } else { error })
    }
}
