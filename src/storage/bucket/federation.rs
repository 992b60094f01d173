//! Google's workload identity federation (AIP-4117): a token that another provider gave is exchanged for Google's.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use object_store::CredentialProvider;
use object_store::gcp::GcpCredential;
use reqwest::RequestBuilder;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::http::Network;
use super::wrapped;
use crate::error::{Context, Error, ErrorKind, Result};

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
/// What is asked for a service account's token.
const LIFETIME_SECONDS: u64 = 3600;

#[derive(Deserialize)]
struct Account {
    audience: String,
    subject_token_type: String,
    token_url: String,
    service_account_impersonation_url: Option<String>,
    workforce_pool_user_project: Option<String>,
    credential_source: Source,
}

#[derive(Deserialize)]
struct Source {
    file: Option<String>,
    url: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    #[serde(default)]
    format: BTreeMap<String, String>,
    environment_id: Option<String>,
}

pub(super) struct ExternalAccount {
    account: Account,
    network: Network,
    /// With the time to renew it.
    held: tokio::sync::Mutex<Option<(Arc<GcpCredential>, Instant)>>,
}

impl std::fmt::Debug for ExternalAccount {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ExternalAccount").finish_non_exhaustive()
    }
}

impl ExternalAccount {
    /// `None` unless the file, or else the one that Google's tools would use, is of this type.
    pub fn open(file: Option<&str>, network: &Network) -> Result<Option<Self>> {
        let ambient = || std::env::var_os("GOOGLE_APPLICATION_CREDENTIALS").map(PathBuf::from);
        let usual = || Some(std::env::home_dir()?.join(".config/gcloud/application_default_credentials.json"));
        let content = file.map(PathBuf::from).or_else(ambient).or_else(usual).and_then(|path| std::fs::read(path).ok());
        let json: Json = content.and_then(|content| serde_json::from_slice(&content).ok()).unwrap_or_default();
        if json["type"] != "external_account" {
            return Ok(None);
        }
        let account: Account =
            serde_json::from_value(json).map_err(Error::invalid).context(|| "the external account")?;
        let source = &account.credential_source;
        if source.environment_id.is_some() || source.file.as_ref().or(source.url.as_ref()).is_none() {
            return Err(Error::unsupported("an external account's credential_source can only be a file or a URL"));
        }
        Ok(Some(Self { account, network: network.clone(), held: None.into() }))
    }

    /// No error quotes a reply, which may hold a token.
    async fn ask(&self, request: RequestBuilder) -> Result<String> {
        let send = async { request.timeout(self.network.timeout).send().await?.error_for_status()?.text().await };
        send.await.map_err(|error| Error::new(ErrorKind::Io, error.without_url()))
    }

    async fn subject_token(&self) -> Result<String> {
        let Source { file, url, headers, format, .. } = &self.account.credential_source;
        let text = match file {
            Some(file) => tokio::fs::read_to_string(file).await.context(|| format!("cannot read {file}"))?,
            None => {
                let request = self.network.client.get(url.as_deref().unwrap_or_default());
                self.ask(headers.iter().fold(request, |request, (name, value)| request.header(name, value))).await?
            }
        };
        match format.get("subject_token_field_name").filter(|_| format.get("type").is_some_and(|kind| kind == "json")) {
            Some(name) => field(&text, name),
            None => Ok(text.trim().to_owned()),
        }
    }

    /// Gives a token and the seconds for which it holds.
    async fn exchange(&self) -> Result<(String, u64)> {
        let (account, client) = (&self.account, &self.network.client);
        let options =
            account.workforce_pool_user_project.as_ref().map(|project| json!({"userProject": project}).to_string());
        let subject_token = self.subject_token().await?;
        let mut form = vec![
            ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
            ("requested_token_type", "urn:ietf:params:oauth:token-type:access_token"),
            ("audience", &account.audience),
            ("scope", SCOPE),
            ("subject_token_type", &account.subject_token_type),
            ("subject_token", &subject_token),
        ];
        form.extend(options.as_deref().map(|options| ("options", options)));
        let reply = self.ask(client.post(&account.token_url).form(&form)).await?;
        let token = field(&reply, "access_token")?;
        let Some(url) = &account.service_account_impersonation_url else {
            let seconds = serde_json::from_str::<Json>(&reply).unwrap_or_default()["expires_in"].as_u64();
            return Ok((token, seconds.unwrap_or(LIFETIME_SECONDS).min(LIFETIME_SECONDS)));
        };
        let body = json!({"scope": [SCOPE], "lifetime": format!("{LIFETIME_SECONDS}s")}).to_string();
        let request = client.post(url).bearer_auth(token).header("content-type", "application/json").body(body);
        Ok((field(&self.ask(request).await?, "accessToken")?, LIFETIME_SECONDS))
    }
}

fn field(json: &str, name: &str) -> Result<String> {
    let value = serde_json::from_str::<Json>(json).unwrap_or_default()[name].as_str().map(str::to_owned);
    value
        .filter(|token| !token.contains(char::is_control))
        .ok_or_else(|| Error::invalid(format!("there is no {name} in what was given")))
}

#[async_trait]
impl CredentialProvider for ExternalAccount {
    type Credential = GcpCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<GcpCredential>> {
        let mut held = self.held.lock().await;
        if let Some((credential, _)) = held.as_ref().filter(|(_, due)| Instant::now() < *due) {
            return Ok(Arc::clone(credential));
        }
        let asked = Instant::now();
        let (bearer, seconds) =
            self.exchange().await.context(|| "cannot get a token for the external account").map_err(wrapped)?;
        let due = asked + Duration::from_secs(seconds).mul_f64(0.8);
        Ok(Arc::clone(&held.insert((Arc::new(GcpCredential { bearer }), due)).0))
    }
}
