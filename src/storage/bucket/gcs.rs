//! Google Cloud Storage.

use std::sync::Arc;

use object_store::StaticCredentialProvider;
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};

use super::federation::ExternalAccount;
use super::stores::{Connection, Store, endpoint};
use crate::error::Result;

pub(super) fn open(Connection { authority, properties, network, retries }: Connection) -> Result<Store> {
    let mut builder = match properties.has_credentials("gcs") {
        true => GoogleCloudStorageBuilder::new(),
        false => GoogleCloudStorageBuilder::from_env(),
    };
    let (token, is_anonymous) = (properties.get("gcs.oauth2.token"), properties.flag("gcs.no-auth")? == Some(true));
    if token.is_some() || is_anonymous {
        let credential = GcpCredential { bearer: token.unwrap_or_default().to_owned() };
        builder = builder.with_credentials(Arc::new(StaticCredentialProvider::new(credential)));
    }
    let file = properties.get("gcs.service-account-file");
    let may_be_external = token.is_none() && !is_anonymous;
    match may_be_external.then(|| ExternalAccount::open(file, &network)).transpose()?.flatten() {
        Some(account) => builder = builder.with_credentials(Arc::new(account)),
        None => builder = file.into_iter().fold(builder, |builder, file| builder.with_service_account_path(file)),
    }
    let server = properties.get("gcs.service.host").map(|text| endpoint("gcs.service.host", text)).transpose()?;
    if let Some(url) = &server {
        builder = builder.with_base_url(url.as_str().trim_end_matches('/'));
    }
    let builder = builder.with_bucket_name(authority).with_skip_signature(is_anonymous);
    Store::new(builder.with_retry(retries).with_http_connector(network).build(), server.is_none())
}
