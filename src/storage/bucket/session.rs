//! What one session has told Nunatak about buckets. No other session sees it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use object_store::ObjectStore;
use url::{Position, Url};

use crate::storage::StorageProperties;

#[derive(Clone, Default)]
pub(in crate::storage) struct SessionBuckets {
    pub properties: StorageProperties,
    /// `None` for an engine's only session, whose stores go into the application's registry.
    pub stores: Option<OwnStores>,
}

/// The object stores that were registered through a session's context, each with credentials of its own.
#[derive(Clone, Default)]
pub(in crate::storage) struct OwnStores {
    by_bucket: HashMap<String, Arc<dyn ObjectStore>>,
    /// Stands for these stores in the keys of the cache. It is 0 until there is one.
    pub id: u64,
}

/// As DataFusion's registry knows a store.
fn key(url: &Url) -> String {
    format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPort])
}

impl OwnStores {
    pub fn get(&self, url: &Url) -> Option<Arc<dyn ObjectStore>> {
        self.by_bucket.get(&key(url)).cloned()
    }

    /// `None` removes the store. Gives the one that was there.
    pub fn set(&mut self, url: &Url, store: Option<Arc<dyn ObjectStore>>) -> Option<Arc<dyn ObjectStore>> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        self.id = NEXT.fetch_add(1, Ordering::Relaxed);
        match store {
            Some(store) => self.by_bucket.insert(key(url), store),
            None => self.by_bucket.remove(&key(url)),
        }
    }
}
