//! Requests to one server, signed in and with secrets kept out of their errors.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use reqwest::Method;
use reqwest::header::CONTENT_TYPE;

use super::auth::Auth;
use super::http::{Effect, Http, Refusal, Reply};
use super::options::{DELEGATION, Options, base_address};
use super::sigv4::Signer;
use crate::error::{Error, Result};
use crate::storage::Storage;

pub(in crate::catalog) struct Connection {
    /// With no slash at its end.
    /// Tells it from every other, whose user may have other rights.
    pub id: uuid::Uuid,
    pub uri: String,
    pub(super) options: Options,
    http: Http,
    auth: Auth,
    signer: Option<Signer>,
    /// Until the server says that it has none to give.
    asks_for_credentials: AtomicBool,
}

impl Connection {
    /// `token_path` is where below `uri` such a server gives tokens.
    pub async fn open(
        uri: &str,
        options: BTreeMap<String, String>,
        token_path: &str,
        storage: &Storage,
    ) -> Result<Self> {
        let (options, uri) = (Options::new(options)?, base_address("the catalog's address", uri)?);
        let (http, auth, signer) =
            (options.http()?, options.auth(&format!("{uri}{token_path}"))?, options.signer(storage).await?);
        Ok(Self { id: uuid::Uuid::new_v4(), uri, options, http, auth, signer, asks_for_credentials: true.into() })
    }

    /// Takes a header or a token from the server's configuration. One that is only a default gives way to the user's.
    pub(super) async fn configure(&mut self, key: &str, value: &str, is_default: bool) -> Result<()> {
        if self.options.take_from_server(key, value, is_default)? && key == "token" {
            self.auth.replace(value).await;
        }
        Ok(())
    }

    /// Fails unless the server reports success. `own_token` is tried before the connection's.
    pub async fn send(
        &self,
        method: Method,
        url: &str,
        body: Option<String>,
        effect: Effect,
        mut own_token: Option<String>,
    ) -> Result<Reply> {
        let (mut token, mut keys) = (None, None);
        let sent = async {
            let mut may_renew = true;
            let mut asks_for_credentials = self.asks_for_credentials.load(Ordering::Relaxed);
            loop {
                let is_own = own_token.is_some();
                token = if is_own { own_token.take() } else { self.auth.token(&self.http).await? };
                if let Some(signer) = &self.signer {
                    keys = Some(signer.keys().await?);
                }
                let build = || {
                    let mut built = self.http.client.request(method.clone(), url);
                    if let Some(token) = &token {
                        built = built.bearer_auth(token);
                    }
                    if let Some(body) = &body {
                        built = built.header(CONTENT_TYPE, "application/json").body(body.clone());
                    }
                    if asks_for_credentials {
                        built = built.header(DELEGATION, "vended-credentials");
                    }
                    built = built.headers(self.options.headers.clone());
                    match self.signer.as_ref().zip(keys.as_ref()) {
                        Some((signer, keys)) => signer.sign(built, keys),
                        None => built,
                    }
                };
                let reply = self.http.exchange(effect, build).await?;
                if reply.status.is_success() {
                    self.asks_for_credentials.fetch_and(asks_for_credentials, Ordering::Relaxed);
                    return reply.confirming(effect);
                }
                // Polaris refuses the whole request if its store has no temporary credentials. If it then
                // accepts the request without them, we stop asking.
                if asks_for_credentials && reply.status == 400 && effect == Effect::Reads {
                    asks_for_credentials = false;
                    continue;
                }
                if is_own && matches!(reply.status.as_u16(), 401 | 419) {
                    continue;
                }
                if !(std::mem::take(&mut may_renew) && self.auth.forget(token.as_deref(), reply.status).await) {
                    return Err(reply.error());
                }
            }
        };
        let result: Result<Reply> = sent.await;
        result.map_err(|error| {
            let secrets = self
                .options
                .secrets()
                .chain(token.as_deref())
                .chain(keys.as_ref().and_then(|keys| keys.token.as_deref()))
                .filter(|secret| !secret.is_empty());
            let hide = |text: String, secret: &str| {
                let in_a_form: String = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
                text.replace(secret, "***").replace(&in_a_form, "***")
            };
            let hidden = Error::new(error.kind(), secrets.fold(error.message().to_owned(), hide));
            error.cause::<Refusal>().cloned().into_iter().fold(hidden, Error::caused_by)
        })
    }
}
