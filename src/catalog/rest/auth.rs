//! Bearer tokens: one that was given, or those that OAuth2 client credentials buy.

use std::time::{Duration, Instant};

use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde::Deserialize;
use url::Url;

use super::http::{Effect, Http};
use crate::error::{Context, ErrorKind, Result};

/// Has no `Debug`, like everything that holds a secret.
pub(super) struct Auth {
    credentials: Option<ClientCredentials>,
    /// With the time to renew it.
    token: tokio::sync::Mutex<Option<(String, Option<Instant>)>>,
}

pub(super) struct ClientCredentials {
    pub server: Url,
    pub headers: HeaderMap,
    pub form: Vec<(&'static str, String)>,
}

#[derive(Deserialize)]
struct Grant {
    access_token: String,
    expires_in: Option<u32>,
}

impl Auth {
    pub fn new(token: Option<String>, credentials: Option<ClientCredentials>) -> Self {
        Self { credentials, token: token.map(|token| (token, None)).into() }
    }

    /// Renews it a little before it expires. Tasks that ask at once share one request.
    pub async fn token(&self, http: &Http) -> Result<Option<String>> {
        let mut held = self.token.lock().await;
        let is_due = held.as_ref().is_none_or(|(_, due)| due.is_some_and(|due| due <= Instant::now()));
        if let Some(credentials) = self.credentials.as_ref().filter(|_| is_due) {
            let asked = Instant::now();
            let grant = credentials.grant(http).await.context(|| "cannot get an OAuth2 token")?;
            let due = grant.expires_in.map(|seconds| asked + Duration::from_secs(seconds.into()).mul_f64(0.8));
            *held = Some((grant.access_token, due));
        }
        Ok(held.as_ref().map(|(token, _)| token.clone()))
    }

    pub async fn replace(&self, token: &str) {
        *self.token.lock().await = Some((token.to_owned(), None));
    }

    /// Drops a token that a reply of this status refused. Returns whether another can be had.
    pub async fn forget(&self, token: Option<&str>, status: StatusCode) -> bool {
        let renews = matches!(status.as_u16(), 401 | 419) && self.credentials.is_some();
        self.token.lock().await.take_if(|(held, _)| renews && Some(held.as_str()) == token);
        renews
    }
}

impl ClientCredentials {
    async fn grant(&self, http: &Http) -> Result<Grant> {
        let reply = http
            .exchange(Effect::Reads, || {
                http.client.post(self.server.clone()).headers(self.headers.clone()).form(&self.form)
            })
            .await?;
        // This server's 404 or 409 must not pass for the catalog's.
        if reply.status.is_success() { reply.json() } else { Err(reply.error().with_kind(ErrorKind::PermissionDenied)) }
    }
}
