//! S3, and who we are to AWS.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::{ProfileFileCredentialsProvider, ProfileFileRegionProvider};
use aws_config::provider_config::ProviderConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_smithy_http_client::tls::Provider;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_types::service_config::ServiceConfigKey;
use object_store::CredentialProvider;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential, AwsCredentialProvider};

use super::delete::SingleDelete;

use super::stores::{Connection, Store, endpoint};
use super::{failed, wrapped};
use crate::error::{Error, ErrorKind, Result};
use crate::storage::StorageProperties;

const LEAD: Duration = Duration::from_secs(300);
const PATIENCE: Duration = Duration::from_secs(60);

/// Keys from the properties, or else from where AWS's own tools look.
#[derive(Debug)]
pub(crate) struct AwsIdentity {
    pub region: String,
    endpoint: Option<String>,
    source: SharedCredentialsProvider,
    held: tokio::sync::Mutex<Option<Credentials>>,
}

impl AwsIdentity {
    /// Reads files and the environment, and asks no server yet.
    pub async fn new(properties: &StorageProperties) -> Result<Self> {
        let get = |name: &str| properties.get(name).map(str::to_owned);
        let https = aws_smithy_http_client::Builder::new().tls_provider(Provider::Rustls(CryptoMode::Ring));
        let https = https.build_https();
        let mut loader = aws_config::defaults(BehaviorVersion::latest()).http_client(https.clone());
        let mut profile_region = ProfileFileRegionProvider::builder();
        if let Some(profile) = get("s3.profile-name") {
            (loader, profile_region) = (loader.profile_name(&profile), profile_region.profile_name(&profile));
        }
        // The usual chain would ask the metadata service, which takes seconds where there is none.
        let region = RegionProviderChain::first_try(get("s3.region").map(Region::new))
            .or_else(EnvironmentVariableRegionProvider::new())
            .or_else(profile_region.build())
            .or_else("us-east-1");
        let region = region.region().await;
        match (get("s3.access-key-id"), get("s3.secret-access-key"), get("s3.profile-name")) {
            (Some(id), Some(secret), _) => {
                loader =
                    loader.credentials_provider(Credentials::new(id, secret, get("s3.session-token"), None, "given"))
            }
            // The usual chain would prefer the environment's keys.
            (None, None, Some(profile)) => {
                let setup = ProviderConfig::without_region().with_region(region.clone()).with_http_client(https);
                let keys = ProfileFileCredentialsProvider::builder().configure(&setup).profile_name(profile);
                loader = loader.credentials_provider(keys.build());
            }
            (None, None, None) => {}
            _ => return Err(Error::invalid("an access key needs both its id and its secret")),
        }
        let config = loader.region(region).load().await;
        let region = config.region().map(ToString::to_string).unwrap_or_default();
        if !region.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
            return Err(Error::invalid(format!("'{region}' is not the name of a region")));
        }
        let source = match get("s3.role-arn") {
            Some(role) => {
                let role = AssumeRoleProvider::builder(role).configure(&config);
                let role = role.session_name(get("s3.role-session-name").unwrap_or_else(|| "nunatak".to_owned()));
                let role = get("s3.role-external-id").into_iter().fold(role, |role, id| role.external_id(id));
                SharedCredentialsProvider::new(role.build().await)
            }
            None => config.credentials_provider().ok_or_else(no_credentials)?,
        };
        // S3's own endpoint, in a variable or in the profile's `services`, goes before the one for all services.
        let key = ServiceConfigKey::builder().service_id("S3").env("AWS_ENDPOINT_URL").profile("endpoint_url").build();
        let endpoint = get("s3.endpoint").or_else(|| config.service_config()?.load_config(key.ok()?));
        Ok(Self { region, endpoint: endpoint.or(config.endpoint_url().map(str::to_owned)), source, held: None.into() })
    }

    async fn fetch(&self) -> Result<Credentials, CredentialsError> {
        let fetched = tokio::time::timeout(PATIENCE, self.source.provide_credentials()).await;
        fetched.unwrap_or_else(|_| Err(CredentialsError::provider_timed_out(PATIENCE)))
    }

    pub async fn credential(&self) -> Result<Arc<AwsCredential>> {
        self.get_credential().await.map_err(failed)
    }
}

fn no_credentials() -> Error {
    Error::invalid("there are no AWS credentials; set s3.access-key-id and s3.secret-access-key, or s3.anonymous")
}

#[async_trait]
impl CredentialProvider for AwsIdentity {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut held = self.held.lock().await;
        let keys = match held.take().filter(|keys| keys.expiry().is_none_or(|end| end > SystemTime::now() + LEAD)) {
            Some(keys) => keys,
            None => self.fetch().await.map_err(|error| {
                let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
                let cause = causes.last().map(ToString::to_string).unwrap_or_default();
                wrapped(match error {
                    CredentialsError::CredentialsNotLoaded(_) => no_credentials(),
                    _ => Error::new(ErrorKind::Io, format!("cannot get AWS credentials: {cause}")),
                })
            })?,
        };
        let keys = held.insert(keys);
        // They go into headers, and the signer would panic.
        if keys.session_token().into_iter().chain([keys.access_key_id()]).any(|text| text.contains(char::is_control)) {
            return Err(wrapped(Error::invalid("the AWS credentials have a line break in them")));
        }
        Ok(Arc::new(AwsCredential {
            key_id: keys.access_key_id().to_owned(),
            secret_key: keys.secret_access_key().to_owned(),
            token: keys.session_token().map(str::to_owned),
        }))
    }
}

pub(super) async fn open(Connection { authority, properties, network, retries }: Connection<'_>) -> Result<Store> {
    let identity = AwsIdentity::new(properties).await?;
    let server = identity.endpoint.as_deref().map(|text| endpoint("s3.endpoint", text)).transpose()?;
    let by_host = properties.flag("s3.path-style-access")?.map(|by_path| !by_path);
    let by_host = by_host.or(properties.flag("s3.force-virtual-addressing")?);
    // A dot in the name would not fit the certificate, and an IP address takes no name before it.
    let by_host = by_host.unwrap_or(server.is_none() && !authority.contains('.'))
        && server.as_ref().is_none_or(|url| url.domain().is_some());
    let (is_express, region) = (server.is_none() && authority.ends_with("--x-s3"), identity.region.clone());
    let credentials: AwsCredentialProvider = Arc::new(identity);
    let mut builder = AmazonS3Builder::new()
        .with_bucket_name(authority)
        .with_region(&region)
        .with_virtual_hosted_style_request(by_host)
        .with_s3_express(is_express)
        .with_skip_signature(properties.flag("s3.anonymous")?.unwrap_or(false))
        .with_request_payer(properties.flag("s3.requester-pays")?.unwrap_or(false))
        .with_retry(retries)
        .with_http_connector(network)
        .with_credentials(Arc::clone(&credentials));
    if let Some(url) = &server {
        let url = url.as_str().trim_end_matches('/');
        builder = builder.with_endpoint(if by_host {
            url.replacen("://", &format!("://{authority}."), 1)
        } else {
            url.into()
        });
    }
    // A directory bucket signs with a session's keys, which we don't have, and takes batches.
    let single_delete = (!is_express).then_some(SingleDelete::Aws { credentials, region });
    Ok(Store { single_delete, ..Store::new(encrypting(builder, properties)?.build(), server.is_none())? })
}

fn encrypting(builder: AmazonS3Builder, properties: &StorageProperties) -> Result<AmazonS3Builder> {
    let set = |builder: AmazonS3Builder, name: &str, value: &str| {
        Ok(builder.with_config(name.parse::<AmazonS3ConfigKey>().map_err(failed)?, value))
    };
    let (kind, key_name) = match properties.get("s3.sse.type").unwrap_or("none").to_ascii_lowercase().as_str() {
        "none" => return Ok(builder),
        "s3" | "aes256" => return set(builder, "aws_server_side_encryption", "AES256"),
        "kms" | "aws:kms" => ("aws:kms", "aws_sse_kms_key_id"),
        "dsse-kms" | "aws:kms:dsse" => ("aws:kms:dsse", "aws_sse_kms_key_id"),
        "custom" => ("sse-c", "aws_sse_customer_key_base64"),
        _ => return Err(Error::invalid("s3.sse.type must be none, s3, kms, dsse-kms or custom")),
    };
    let builder = set(builder, "aws_server_side_encryption", kind)?;
    properties.get("s3.sse.key").into_iter().try_fold(builder, |builder, key| set(builder, key_name, key))
}
