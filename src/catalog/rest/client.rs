//! Turns the specification's endpoints into requests to one server.

use std::collections::{BTreeMap, HashSet};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::Method;
use serde::Deserialize;

use super::connection::Connection;
use super::http::{Effect, Reply, has_status};
use super::options::base_address;
use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::spec::Json;
use crate::storage::{Storage, StorageProperties};
use crate::table::TableId;

/// A method, and a path below `/v1/{prefix}/` as the server's list of endpoints spells it.
#[derive(Debug, Clone)]
pub(super) struct Endpoint(pub Method, pub &'static str);

pub(super) struct Request<'a> {
    endpoint: Endpoint,
    namespace: &'a [String],
    name: &'a str,
    query: String,
    body: Option<String>,
    effect: Effect,
    /// A table's own, to be tried before the catalog's.
    token: Option<String>,
}

pub(super) struct Client {
    pub connection: Connection,
    /// Up to and with the prefix.
    root: String,
    config: Config,
}

#[derive(Default, Deserialize)]
struct Config {
    defaults: Option<BTreeMap<String, Json>>,
    overrides: Option<BTreeMap<String, Json>>,
    endpoints: Option<HashSet<String>>,
}

pub(in crate::catalog) fn escaped(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// Even escaped, these would make the URL name something else.
fn segment(name: &str) -> Result<String> {
    match name {
        "" | "." | ".." => Err(Error::invalid(format!("a REST catalog cannot have the name '{name}'"))),
        _ => Ok(escaped(name)),
    }
}

impl Endpoint {
    pub fn at_root(self) -> Request<'static> {
        self.within(&[])
    }

    pub fn within(self, namespace: &[String]) -> Request<'_> {
        let effect = if self.0 == Method::GET { Effect::Reads } else { Effect::Changes };
        Request { endpoint: self, namespace, name: "", query: String::new(), body: None, effect, token: None }
    }

    pub fn of(self, id: &TableId) -> Request<'_> {
        Request { name: &id.name, ..self.within(&id.namespace) }
    }
}

impl Request<'_> {
    pub fn with(self, body: &Json) -> Self {
        Self { body: Some(body.to_string()), ..self }
    }

    pub fn asking(self, query: &str) -> Self {
        Self { query: format!("?{query}"), ..self }
    }

    pub fn bearing(self, token: Option<String>) -> Self {
        Self { token, ..self }
    }

    /// Whether it is about a namespace inside another. A listing of namespaces takes its own as their parent.
    fn is_nested(&self) -> bool {
        self.namespace.len() > usize::from(self.endpoint.1.contains("{namespace}"))
    }

    /// For a POST that stores nothing.
    pub fn repeatable(self) -> Self {
        Self { effect: Effect::Reads, ..self }
    }
}

impl Client {
    /// Signs in and reads the server's configuration.
    pub async fn connect(uri: &str, options: BTreeMap<String, String>, storage: &Storage) -> Result<Self> {
        let connection = Connection::open(uri, options, "/v1/oauth/tokens", storage).await?;
        let (uri, mut client) =
            (connection.uri.clone(), Self { connection, root: String::new(), config: Config::default() });
        let query =
            client.connection.options.get("warehouse").map(|warehouse| format!("?warehouse={}", escaped(warehouse)));
        let url = format!("{uri}/v1/config{}", query.unwrap_or_default());
        client.config = client.send_to(&url, &Endpoint(Method::GET, "").at_root()).await?.json()?;
        for (values, is_default) in [(&client.config.defaults, true), (&client.config.overrides, false)] {
            for (key, value) in values.iter().flatten().filter_map(|(key, value)| Some((key, value.as_str()?))) {
                client.connection.configure(key, value, is_default).await?;
            }
        }
        let uri =
            client.setting("uri").map_or(Ok(uri), |other| base_address("the address that the server gives", other))?;
        // The prefix arrives escaped, and may have several segments.
        let prefix = client.setting("prefix").unwrap_or_default().trim_matches('/');
        client.root = format!("{uri}/v1/{prefix}").trim_end_matches('/').to_owned();
        Ok(client)
    }

    /// The server's overrides go before the user's options, and those before its defaults.
    pub fn setting(&self, key: &str) -> Option<&str> {
        let [overridden, default] =
            [&self.config.overrides, &self.config.defaults].map(|values| values.as_ref()?.get(key)?.as_str());
        overridden.or(self.connection.options.get(key)).or(default.filter(|_| key != "uri"))
    }

    /// The server's settings whose keys have this prefix, without it.
    pub fn settings_below(&self, prefix: &str) -> BTreeMap<String, String> {
        let all = [&self.config.defaults, &self.config.overrides].into_iter().flatten().flatten();
        all.filter_map(|(key, value)| Some((key.strip_prefix(prefix)?.to_owned(), value.as_str()?.to_owned())))
            .collect()
    }

    /// `own` is the catalog's storage, with the user's options.
    pub fn storage(&self, own: &Storage) -> Result<Storage> {
        let [defaults, overrides] = [&self.config.defaults, &self.config.overrides].map(|values| {
            StorageProperties::from_server(
                values.iter().flatten().filter_map(|(key, value)| Some((key.as_str(), value.as_str()?))),
            )
        });
        Ok(own.with_defaults(&defaults?).configured(&overrides?))
    }

    /// A server that lists no endpoints has all of ours but those of views and credentials.
    pub fn has(&self, Endpoint(method, path): &Endpoint) -> bool {
        match self.config.endpoints.as_ref().filter(|listed| !listed.is_empty()) {
            Some(listed) => listed.contains(&format!("{method} /v1/{{prefix}}/{path}")),
            None => !path.contains("views") && !path.ends_with("credentials"),
        }
    }

    fn joined(&self, namespace: &[String]) -> Result<String> {
        let separator = self.setting("namespace-separator").filter(|text| !text.is_empty()).unwrap_or("%1F");
        let plain = percent_decode_str(separator).decode_utf8_lossy();
        let level = |level: &String| match level.contains(&*plain) || level.contains('\x1F') {
            true => Err(Error::invalid(format!(
                "the namespace '{}' has the catalog's separator in its name",
                level.escape_default()
            ))),
            false => segment(level),
        };
        Ok(namespace.iter().map(level).collect::<Result<Vec<_>>>()?.join(separator))
    }

    /// Fails unless the server reports success.
    pub async fn send(&self, request: &Request<'_>) -> Result<Reply> {
        let Endpoint(method, template) = &request.endpoint;
        if !self.has(&request.endpoint) {
            return Err(Error::unsupported(format!("the server has no endpoint {method} /v1/{{prefix}}/{template}")));
        }
        let fill = |part: &str| match part {
            "{namespace}" => self.joined(request.namespace),
            "{table}" | "{view}" => segment(request.name),
            _ => Ok(part.to_owned()),
        };
        let path = template.split('/').map(fill).collect::<Result<Vec<_>>>()?.join("/");
        self.send_to(&format!("{}/{path}{}", self.root, request.query), request).await
    }

    async fn send_to(&self, url: &str, request: &Request<'_>) -> Result<Reply> {
        self.connection
            .send(request.endpoint.0.clone(), url, request.body.clone(), request.effect, request.token.clone())
            .await
    }

    /// `None` if the server has no such thing.
    pub async fn find(&self, request: &Request<'_>) -> Result<Option<Reply>> {
        match self.send(request).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            // Glue and S3 Tables have no namespace inside another, and call it a bad request to ask for one.
            Err(error) if request.is_nested() && has_status(&error, &[400]) => Ok(None),
            other => other.map(Some),
        }
    }

    /// The items under `key` of every page. The listing of namespaces takes `namespace` as their parent.
    pub async fn list(&self, endpoint: Endpoint, namespace: &[String], key: &str) -> Result<Vec<Json>> {
        let has_parent = !namespace.is_empty() && !endpoint.1.contains("{namespace}");
        let parent = has_parent.then(|| self.joined(namespace).map(|name| format!("parent={name}"))).transpose()?;
        let (mut request, mut items) = (endpoint.within(namespace), Vec::new());
        let (mut page, mut pages) = (None, HashSet::new());
        loop {
            let terms: Vec<_> = parent.iter().chain(&page).map(String::as_str).collect();
            request.query = if terms.is_empty() { String::new() } else { format!("?{}", terms.join("&")) };
            let reply = if page.is_none() { self.find(&request).await? } else { Some(self.send(&request).await?) };
            let Some(reply) = reply else { return Ok(items) };
            let mut body: serde_json::Map<String, Json> = reply.json()?;
            items.extend(body.get_mut(key).and_then(Json::as_array_mut).map(std::mem::take).unwrap_or_default());
            match body.get("next-page-token").and_then(Json::as_str).filter(|token| !token.is_empty()) {
                None => return Ok(items),
                Some(token) if pages.insert(token.to_owned()) => page = Some(format!("pageToken={}", escaped(token))),
                Some(_) => return Err(Error::invalid("the server's listing repeats a page, and would never end")),
            }
        }
    }
}
