//! The options of a REST catalog, by the names that Iceberg's Java client gives them.

use std::collections::BTreeMap;
use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

use super::auth::{Auth, ClientCredentials};
use super::http::Http;
use super::sigv4::Signer;
use crate::catalog::{option_name, unknown_option};
use crate::error::{Error, Result};
use crate::storage::{Storage, StorageProperties};

const TIMEOUT: &str = "rest.client.socket-timeout-ms";
const MAX_RETRIES: &str = "rest.client.max-retries";
const OAUTH_SERVER: &str = "oauth2-server-uri";
const HEADER: &str = "header.";
pub(super) const DELEGATION: &str = "x-iceberg-access-delegation";
const NAMES: [&str; 18] = [
    "warehouse",
    "prefix",
    "token",
    "credential",
    OAUTH_SERVER,
    "scope",
    "audience",
    "resource",
    TIMEOUT,
    MAX_RETRIES,
    "stage-create",
    "rest.auth.type",
    "rest.sigv4-enabled",
    "rest.signing-name",
    "rest.signing-region",
    "rest.access-key-id",
    "rest.secret-access-key",
    "rest.session-token",
];

pub(super) struct Options {
    values: BTreeMap<String, String>,
    pub headers: HeaderMap,
}

/// Its errors don't quote the text, which may have a password in it.
fn web_address(what: &str, text: &str) -> Result<Url> {
    let cause = match Url::parse(text) {
        Ok(url) if !["http", "https"].contains(&url.scheme()) => "must begin with http:// or https://".to_owned(),
        Ok(url) if !url.username().is_empty() || url.password().is_some() => {
            "cannot hold a user or a password; use the option token or credential".to_owned()
        }
        Ok(url) => return Ok(url),
        Err(error) => format!("is not a URL: {error}"),
    };
    Err(Error::invalid(format!("{what} {cause}")))
}

pub(super) fn base_address(what: &str, text: &str) -> Result<String> {
    match web_address(what, text)? {
        url if url.query().is_none() && url.fragment().is_none() => Ok(url.as_str().trim_end_matches('/').to_owned()),
        _ => Err(Error::invalid(format!("{what} cannot have a ? or a # in it"))),
    }
}

fn header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue)> {
    let parsed = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
    let (name, mut value) = parsed.ok_or_else(|| {
        Error::invalid(format!("the option {HEADER}{} is not a valid HTTP header", option_name(name)))
    })?;
    value.set_sensitive(true);
    Ok((name, value))
}

impl Options {
    pub fn new(given: BTreeMap<String, String>) -> Result<Self> {
        let (mut values, mut headers) = (BTreeMap::new(), HeaderMap::new());
        for (key, value) in given {
            match key.to_ascii_lowercase().as_str() {
                key if NAMES.contains(&key) => drop(values.insert(key.to_owned(), value)),
                key if let Some(name) = key.strip_prefix(HEADER) => headers.extend([header(name, &value)?]),
                _ => return Err(unknown_option(&key, &[&NAMES[..], &["header.<name>"]].concat())),
            }
        }
        if values.get("token").is_some_and(|token| HeaderValue::try_from(token).is_err()) {
            return Err(Error::invalid("the option token has a line break or another control character in it"));
        }
        Ok(Self { values, headers })
    }

    /// Takes a header or a token that the server's configuration has, and returns whether it did.
    pub fn take_from_server(&mut self, key: &str, value: &str, is_default: bool) -> Result<bool> {
        if let Some(name) = key.strip_prefix(HEADER) {
            let (name, value) = header(name, value)?;
            let is_taken = !is_default || !self.headers.contains_key(&name);
            if is_taken {
                self.headers.insert(name, value);
            }
            return Ok(is_taken);
        }
        let is_signed_in = self.get("token").or(self.get("credential")).is_some();
        let is_taken = key == "token" && HeaderValue::try_from(value).is_ok() && !(is_default && is_signed_in);
        self.values.extend(is_taken.then(|| (key.to_owned(), value.to_owned())));
        Ok(is_taken)
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }

    fn number(&self, key: &str, default: u32) -> Result<u32> {
        let parse = |text: &str| text.parse().map_err(|_| Error::invalid(format!("the option {key} must be a count")));
        self.get(key).map_or(Ok(default), parse)
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        let parse = |text: &str| text.to_ascii_lowercase().parse();
        self.get(key)
            .map(parse)
            .transpose()
            .map_err(|_| Error::invalid(format!("the option {key} must be true or false")))
    }

    /// Without keys of its own, it signs with those of `storage`.
    pub async fn signer(&self, storage: &Storage) -> Result<Option<Signer>> {
        let kind = self.get("rest.auth.type").map(str::to_ascii_lowercase);
        match kind.as_deref() {
            Some("sigv4") => {}
            None | Some("oauth2" | "none") if self.flag("rest.sigv4-enabled")? == Some(true) => {}
            None | Some("oauth2" | "none") => return Ok(None),
            Some(_) => return Err(Error::unsupported("rest.auth.type can only be none, oauth2 or sigv4")),
        }
        let mut own = StorageProperties::default();
        for name in ["signing-region", "access-key-id", "secret-access-key", "session-token"] {
            let value = self.get(&format!("rest.{name}")).map(str::to_owned);
            own.set(&format!("s3.{}", name.trim_start_matches("signing-")), value)?;
        }
        let service = self.get("rest.signing-name").unwrap_or("execute-api");
        Signer::new(service, &storage.properties().under(&own)).await.map(Some)
    }

    pub fn http(&self) -> Result<Http> {
        Http::new(Duration::from_millis(self.number(TIMEOUT, 30_000)?.into()), self.number(MAX_RETRIES, 5)?)
    }

    /// The client's id, if it has one, and its secret.
    fn credential(&self) -> Option<(Option<&str>, &str)> {
        self.get("credential").map(|text| text.split_once(':').map_or((None, text), |(id, secret)| (Some(id), secret)))
    }

    pub fn auth(&self, token_url: &str) -> Result<Auth> {
        let token = self.get("token").map(str::to_owned);
        let Some((id, secret)) = self.credential() else { return Ok(Auth::new(token, None)) };
        let server = web_address(OAUTH_SERVER, self.get(OAUTH_SERVER).unwrap_or(token_url))?;
        let fields = [
            ("grant_type", Some("client_credentials")),
            ("client_id", id),
            ("client_secret", Some(secret)),
            ("scope", self.get("scope").or(Some("catalog"))),
            ("audience", self.get("audience")),
            ("resource", self.get("resource")),
        ];
        let form = fields.into_iter().filter_map(|(key, value)| Some((key, value?.to_owned()))).collect();
        let is_the_catalog = web_address(OAUTH_SERVER, token_url)?.origin() == server.origin();
        let headers = if is_the_catalog { self.headers.clone() } else { HeaderMap::new() };
        Ok(Auth::new(token, Some(ClientCredentials { server, headers, form })))
    }

    /// What no message may repeat, though a server does.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        // Short header values are such words as `true`, which hiding would garble messages for.
        let given = self.headers.iter().filter(|(name, _)| *name != DELEGATION);
        let headers = given.filter_map(|(_, value)| value.to_str().ok()).filter(|value| value.len() > 7);
        self.get("token").into_iter().chain(self.credential().map(|(_, secret)| secret)).chain(headers)
    }
}
