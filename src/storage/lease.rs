//! Storage credentials that a catalog vends for one table, renewed as they run out.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::StorageProperties;
use super::location::normalised;
use crate::error::{Context, Result};

const MAX_LEAD: Duration = Duration::from_secs(300);
/// Credentials that arrive expired, by our clock, must not be renewed for every request.
const MIN_LIFE: Duration = Duration::from_secs(1);

/// Properties for the locations that begin with each prefix. Those of the empty one apply to all.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Grant(pub Vec<(String, StorageProperties)>);

#[async_trait]
pub(crate) trait Vendor: Send + Sync {
    async fn renew(&self, old: &Grant) -> Result<Grant>;

    /// Stands for the user to whom it vends. What one of its grants has read may be shown to the holder of another.
    /// With `None`, only the holders of the very same grant share.
    fn issuer(&self) -> Option<uuid::Uuid> {
        None
    }
}

pub(super) struct Lease {
    vendor: Box<dyn Vendor>,
    /// It may hold a secret.
    pub issuer: String,
    /// With the time to renew it.
    held: tokio::sync::Mutex<(Arc<Grant>, Option<Instant>)>,
}

impl Grant {
    pub(super) fn properties(&self, location: &str) -> StorageProperties {
        // A prefix with a closing slash covers the folder itself.
        let location = normalised(location) + "/";
        let fitting = self.0.iter().filter(|(prefix, _)| location.starts_with(&normalised(prefix)));
        let longest = fitting.clone().max_by_key(|(prefix, _)| prefix.len());
        let layers = fitting.filter(|(prefix, _)| prefix.is_empty()).chain(longest);
        layers.fold(StorageProperties::default(), |all, (_, top)| all.under(top))
    }

    fn hold(self) -> (Arc<Self>, Option<Instant>) {
        let due = self.0.iter().filter_map(|(_, properties)| properties.expiry()).min().and_then(|expiry| {
            let left = expiry.saturating_sub(chrono::Utc::now().timestamp_millis());
            let left = Duration::from_millis(left.try_into().unwrap_or(0));
            Instant::now().checked_add((left - MAX_LEAD.min(left / 5)).max(MIN_LIFE))
        });
        (Arc::new(self), due)
    }
}

impl Lease {
    pub fn new(grant: Grant, vendor: Box<dyn Vendor>) -> Self {
        let whole_grant = || serde_json::to_string(&grant).unwrap_or_else(|_| uuid::Uuid::new_v4().to_string());
        let issuer = vendor.issuer().map_or_else(whole_grant, |id| id.to_string());
        Self { vendor, issuer, held: grant.hold().into() }
    }

    /// Tasks that ask at once share one renewal. If that fails, the old grant may do for a while yet.
    pub async fn grant(&self) -> Arc<Grant> {
        let mut held = self.held.lock().await;
        if held.1.is_some_and(|due| due <= Instant::now()) {
            match self.vendor.renew(&held.0).await {
                Ok(grant) => *held = grant.hold(),
                Err(error) => {
                    tracing::warn!("cannot renew the storage credentials: {error}");
                    held.1 = Some(Instant::now() + MAX_LEAD / 10);
                }
            }
        }
        Arc::clone(&held.0)
    }

    /// Another grant than one that a store has refused.
    pub async fn replace(&self, refused: &Arc<Grant>) -> Result<Arc<Grant>> {
        let mut held = self.held.lock().await;
        if Arc::ptr_eq(&held.0, refused) {
            *held = self.vendor.renew(refused).await.context(|| "cannot renew the storage credentials")?.hold();
        }
        Ok(Arc::clone(&held.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_prefix_wins_in_any_spelling() {
        let key = |id| StorageProperties::from_server([("s3.access-key-id", id)]).unwrap();
        let prefixes = [("s3://b/t/data/", "data"), ("", "any"), ("s3a://b/t", "table"), ("s3", "cloud")];
        let grant = Grant(prefixes.map(|(prefix, id)| (prefix.to_owned(), key(id))).into());
        for (location, id) in [
            ("s3a://b/t/data/f", "data"),
            ("s3://b/t/data", "data"),
            ("s3://b/t/database", "table"),
            ("s3://b/t/m", "table"),
            ("s3://c/t", "cloud"),
            ("gs://b/t", "any"),
        ] {
            assert_eq!(grant.properties(location).get("s3.access-key-id"), Some(id));
        }
    }
}
