//! Files in S3, GCS, Azure or a store that the application has registered with DataFusion.

mod adapter;
mod aws;
mod azure;
mod delete;
mod federation;
mod files;
mod gcs;
mod http;
mod odd_keys;
mod publish;
mod session;
mod stores;
mod upload;

use std::fmt;
use std::sync::Arc;

use datafusion::physical_plan::metrics::Count;
use futures::future::OptionFuture;
use object_store::ObjectStore;
use object_store::path::Path as Key;
use parking_lot::Mutex;
use url::Url;

pub(super) use self::adapter::Registry;
pub(crate) use self::aws::AwsIdentity;
pub(crate) use self::files::{is_folder, is_folder_marker};
use self::http::Failure;
pub(crate) use self::http::{MAX_PAUSE, retry_after};
pub(crate) use self::odd_keys::{ODD_KEY, odd_key};
pub(super) use self::session::{OwnStores, SessionBuckets};
use self::stores::Store;
pub(super) use self::stores::Stores;
use super::StorageProperties;
use super::lease::{Grant, Lease};
use super::location::{Cloud, bucket_and_key, normalised};
use crate::error::{Error, ErrorClass, ErrorKind, Result};

/// What was asked of buckets, and the bytes that came from them.
#[derive(Debug, Clone, Default)]
pub(crate) struct Meter {
    pub requests: Count,
    pub bytes: Count,
}

/// One table's way into buckets.
#[derive(Clone)]
pub(super) struct Buckets {
    pub stores: Arc<Stores>,
    pub session: Arc<Mutex<SessionBuckets>>,
    /// Its catalog's. They go before the session's, and the lease's before them.
    pub properties: Arc<StorageProperties>,
    pub lease: Option<Arc<Lease>>,
    pub meter: Meter,
}

impl fmt::Debug for Buckets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buckets").finish_non_exhaustive()
    }
}

fn causes(error: &object_store::Error) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source())
}

fn failed(error: object_store::Error) -> Error {
    if let Some(ours) = causes(&error).find_map(|cause| cause.downcast_ref::<Error>()) {
        return ours.clone();
    }
    let cause = causes(&error).last().map(ToString::to_string).unwrap_or_default();
    match (failure(&error), &error) {
        (Some(Failure::NoSuchBucket), _) => Error::invalid(Failure::NoSuchBucket),
        (Some(Failure::Refused(_)), _) => Error::of(ErrorClass::StorageAccessDenied, cause),
        (_, object_store::Error::NotFound { .. }) => Error::not_found("there is no such file"),
        _ => Error::new(ErrorKind::Io, cause),
    }
}

fn failure(error: &object_store::Error) -> Option<&Failure> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

fn wrapped(error: Error) -> object_store::Error {
    object_store::Error::Generic { store: "Nunatak", source: Box::new(error) }
}

/// The key is the rest of the location as it is written.
fn address(location: &str) -> Result<(&str, Key)> {
    let (bucket, key) = bucket_and_key(location).ok_or_else(|| Error::invalid("it names no bucket"))?;
    let refusal =
        || Error::unsupported("a key with //, a . or .. between slashes, or a control character is not supported");
    Ok((bucket, Key::parse(key).ok().filter(|_| !key.starts_with('/')).ok_or_else(refusal)?))
}

impl Buckets {
    /// A number above 0 that only handles with the same credentials share.
    pub fn credentials_id(&self) -> u64 {
        let issuer = self.lease.as_ref().map(|lease| lease.issuer.clone());
        let session = self.session.lock();
        let own_stores = session.stores.as_ref().map_or(0, |stores| stores.id);
        self.stores.credentials_id((session.properties.under(&self.properties), issuer, own_stores))
    }

    /// The session's store for a URL, or else the application's.
    fn store_at(&self, url: &Url) -> Option<Arc<dyn ObjectStore>> {
        let own = self.session.lock().stores.as_ref().and_then(|stores| stores.get(url));
        own.or_else(|| self.stores.registry.get_store(url).ok())
    }

    pub fn registered(&self, bucket: &str) -> Option<Arc<dyn ObjectStore>> {
        let spellings = [bucket.to_owned(), normalised(bucket), bucket.replacen("s3://", "s3a://", 1)];
        spellings.iter().find_map(|bucket| self.store_at(&Url::parse(bucket).ok()?))
    }

    /// Fails if no store could serve the bucket.
    pub fn check(&self, bucket: &str) -> Result<()> {
        if self.registered(bucket).is_some() { Ok(()) } else { Cloud::of(bucket).map(drop) }
    }

    async fn store(&self, location: &str, grant: Option<&Arc<Grant>>) -> Result<(Arc<Store>, Key)> {
        let (bucket, key) = address(location)?;
        let vended = grant.map(|grant| grant.properties(location)).unwrap_or_default();
        let own = self.properties.under(&vended);
        let all = self.session.lock().properties.under(&own);
        // A registered store serves its bucket, unless the catalog has properties for that cloud.
        let is_configured = Cloud::of(bucket).is_ok_and(|cloud| own.mentions(cloud.family()));
        let registered = if is_configured { None } else { self.registered(bucket) };
        Ok((self.stores.open(bucket, registered, all).await?, key))
    }

    async fn current_store(&self, location: &str) -> Result<Arc<Store>> {
        let grant = OptionFuture::from(self.lease.as_deref().map(Lease::grant)).await;
        Ok(self.store(location, grant.as_ref()).await?.0)
    }

    /// Makes one request, and once more with new credentials if vended ones are refused.
    async fn try_request<T, F>(&self, location: &str, send: impl Fn(Arc<Store>, Key) -> F) -> object_store::Result<T>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        let attempt = async |grant: Option<&Arc<Grant>>| {
            let (store, key) = self.store(location, grant).await.map_err(wrapped)?;
            self.meter.requests.add(1);
            send(store, key).await
        };
        let Some(lease) = &self.lease else { return attempt(None).await };
        let grant = lease.grant().await;
        match attempt(Some(&grant)).await {
            Err(error) if matches!(failure(&error), Some(Failure::Refused(_))) => {
                let renewed = lease.replace(&grant).await.map_err(|cause| wrapped(cause.context(failed(error))))?;
                attempt(Some(&renewed)).await
            }
            other => other,
        }
    }

    async fn request<T, F>(&self, location: &str, send: impl Fn(Arc<Store>, Key) -> F) -> Result<T>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        self.try_request(location, send).await.map_err(failed)
    }
}
