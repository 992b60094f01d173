//! The storage credentials that a server gives with a table, and how to get them anew.

use std::sync::Arc;

use async_trait::async_trait;
use reqwest::Method;
use reqwest::header::HeaderValue;
use serde::Deserialize;

use super::client::{Client, Endpoint};
use super::{TABLE, TABLES};
use crate::error::{Error, Result};
use crate::iceberg::spec::{Extra, Json};
use crate::storage::{Grant, StorageProperties, Vendor};
use crate::table::TableId;

const CREDENTIALS: Endpoint = Endpoint(Method::GET, "namespaces/{namespace}/tables/{table}/credentials");

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Credentials {
    config: Option<Extra>,
    storage_credentials: Option<Vec<ForPrefix>>,
}

#[derive(Deserialize)]
struct ForPrefix {
    prefix: String,
    config: Extra,
}

impl Credentials {
    /// For the catalog's own requests about this table.
    pub fn token(&self) -> Option<String> {
        let token = self.config.as_ref()?.get("token")?.as_str()?;
        HeaderValue::try_from(token).is_ok().then(|| token.to_owned())
    }

    /// `None` if it has nothing for storage.
    pub fn grant(&self) -> Result<Option<Grant>> {
        let specific = self.storage_credentials.iter().flatten().map(|each| (each.prefix.as_str(), &each.config));
        let mut grant = Grant::default();
        for (prefix, config) in self.config.iter().map(|config| ("", config)).chain(specific) {
            let known = StorageProperties::from_server(
                config.iter().filter_map(|(key, value)| Some((key.as_str(), value.as_str()?))),
            )?;
            grant.0.extend((known != StorageProperties::default()).then(|| (prefix.to_owned(), known)));
        }
        Ok((!grant.0.is_empty()).then_some(grant))
    }
}

pub(super) struct Source {
    pub client: Arc<Client>,
    pub id: TableId,
    pub token: Option<String>,
    /// The request that staged the table, which the server knows no other way until it is committed.
    pub creation: Option<Json>,
}

#[async_trait]
impl Vendor for Source {
    fn issuer(&self) -> Option<uuid::Uuid> {
        Some(self.client.connection.id)
    }

    async fn renew(&self, old: &Grant) -> Result<Grant> {
        let (client, id) = (&self.client, &self.id);
        let has_endpoint = client.has(&CREDENTIALS) && old.0.iter().any(|(prefix, _)| !prefix.is_empty());
        let ask = if has_endpoint { CREDENTIALS.of(id) } else { Endpoint(Method::GET, TABLE).of(id) };
        let reply = match (client.find(&ask.bearing(self.token.clone())).await?, &self.creation) {
            (Some(reply), _) => reply,
            (None, Some(body)) => {
                client.send(&Endpoint(Method::POST, TABLES).within(&id.namespace).with(body).repeatable()).await?
            }
            (None, None) => return Err(Error::invalid(format!("table {id} has been dropped or renamed"))),
        };
        let new = reply.json::<Credentials>()?.grant()?.ok_or_else(|| Error::invalid("the server gave none"))?;
        // That endpoint leaves out the table's other settings, such as its region.
        let kept = old.0.iter().filter(|(prefix, _)| has_endpoint && prefix.is_empty());
        Ok(Grant(kept.map(|(prefix, old)| (prefix.clone(), old.without_credentials())).chain(new.0).collect()))
    }
}
