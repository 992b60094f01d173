//! What another process needs to reach a table's files.

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::OptionFuture;
use serde::{Deserialize, Serialize};

use super::lease::Lease;
use super::{Grant, Relocation, Storage, StorageProperties, Vendor, location};
use crate::error::{Error, ErrorKind, Result};

/// Its only credentials are those that a catalog vended for the table.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Access {
    properties: StorageProperties,
    grant: Option<Grant>,
    relocation: Option<Relocation>,
}

struct NoCatalog;

#[async_trait]
impl Vendor for NoCatalog {
    async fn renew(&self, _: &Grant) -> Result<Grant> {
        Err(Error::new(ErrorKind::Io, "an executor has only those that the catalog vended when the statement began"))
    }
}

impl Storage {
    pub async fn access(&self) -> Access {
        let grant = OptionFuture::from(self.io.buckets.lease.as_deref().map(Lease::grant)).await;
        Access {
            properties: self.properties().without_secrets(),
            grant: grant.map(Arc::unwrap_or_clone),
            relocation: self.relocation.as_deref().cloned(),
        }
    }

    /// With this process's own credentials, unless some were vended.
    pub fn reached_by(&self, Access { properties, grant, relocation }: Access) -> Self {
        let storage = self.configured(&properties);
        let storage = grant.into_iter().fold(storage, |storage, grant| storage.leased(grant, NoCatalog));
        Self { relocation: relocation.map(Arc::new), ..storage }
    }

    /// Whether the application has registered a store for it, which no other process has.
    pub fn is_private(&self, location: &str) -> bool {
        let location = self.resolve(location);
        location::bucket_and_key(&location).is_some_and(|(bucket, _)| self.io.buckets.registered(bucket).is_some())
    }

    /// Starts work that [`Storage::finish_cleanups`] waits for.
    pub fn clean_up(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.io.buckets.stores.clean_up(work);
    }
}

impl StorageProperties {
    fn without_secrets(&self) -> Self {
        let mut shared = self.without_credentials();
        // Then it is the key itself, and not a key's name.
        if self.get("s3.sse.type").is_some_and(|kind| kind.eq_ignore_ascii_case("custom")) {
            shared.0.remove("s3.sse.key");
        }
        // One account's connection string is either a server's address or has its key.
        let is_address = |value: &str| value.starts_with("http") && !value.contains('=');
        shared.0.retain(|key, value| !key.starts_with("adls.connection-string") || is_address(value));
        let anonymous = ["s3.anonymous", "gcs.no-auth", "adls.anon"].into_iter();
        let anonymous = anonymous.filter(|name| matches!(self.flag(name), Ok(Some(true))));
        shared.0.extend(anonymous.map(|name| (name.to_owned(), "true".to_owned())));
        shared
    }
}
