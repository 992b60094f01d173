//! Deletes one key by a plain DELETE. `object_store` sends every delete to S3 and Azure as a batch, which OneLake and
//! some S3 servers refuse.
//!
//! So we have it make a HEAD request, with the address, the credentials and the retries that those get, and
//! [`SingleDelete`] travels with that request and turns it into a DELETE just before it leaves.

use http::header::AUTHORIZATION;
use http::{HeaderValue, Method};
use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use object_store::azure::{AzureAuthorizer, AzureCredentialProvider};
use object_store::client::HttpRequest;
use object_store::path::Path as Key;
use object_store::{GetOptions, ObjectStoreExt, Result};

use super::stores::Store;

/// How to sign the request anew, since a signature covers the method.
#[derive(Debug, Clone)]
pub(super) enum SingleDelete {
    Aws { credentials: AwsCredentialProvider, region: String },
    Azure(AzureCredentialProvider),
}

impl SingleDelete {
    pub async fn convert(&self, request: &mut HttpRequest) -> Result<()> {
        *request.method_mut() = Method::DELETE;
        let authorization = request.headers().get(AUTHORIZATION).map(HeaderValue::to_str).and_then(Result::ok);
        let authorization = authorization.unwrap_or_default().to_owned();
        match self {
            Self::Aws { credentials, region } if !authorization.is_empty() => {
                // A DELETE takes no key for decryption.
                let keys = request.headers().keys().filter(|name| name.as_str().starts_with("x-amz-server-side"));
                for name in keys.cloned().collect::<Vec<_>>() {
                    request.headers_mut().remove(name);
                }
                AwsAuthorizer::new(&*credentials.get_credential().await?, "s3", region).authorize(request, None);
            }
            Self::Azure(credentials) if let Some(signed) = authorization.strip_prefix("SharedKey ") => {
                request.headers_mut().remove(AUTHORIZATION);
                let account = signed.split(':').next().unwrap_or_default();
                AzureAuthorizer::new(&*credentials.get_credential().await?, account).authorize(request);
            }
            // A token holds for any method.
            _ => {}
        }
        Ok(())
    }
}

impl Store {
    /// Fails with `NotFound` once the key is gone, whether or not it was there.
    pub async fn delete(&self, key: &Key) -> Result<()> {
        let Some(single) = &self.single_delete else { return self.objects.delete(key).await };
        let mut options = GetOptions { head: true, ..GetOptions::default() };
        options.extensions.insert(single.clone());
        self.objects.get_opts(key, options).await.map(drop)
    }
}
