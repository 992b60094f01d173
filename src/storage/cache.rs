//! A bounded cache of what was decoded from immutable files: metadata, manifests, footers, deletes.

use std::any::{Any, TypeId};
use std::sync::Arc;

use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use parking_lot::Mutex;
use quick_cache::sync::DefaultLifecycle;
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter};

use crate::error::{Error, Result};

const MAX_BYTES: usize = 512 << 20;
/// It takes at most one part in this many of a memory limit.
const PARTS_OF_LIMIT: usize = 4;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub value_type: TypeId,
    /// The file's location, and which part of it.
    pub name: String,
    /// Stands for the credentials that read the file, so that no others find the entry.
    pub credentials: u64,
}

type Entry = (Arc<dyn Any + Send + Sync>, usize);

#[derive(Clone)]
struct BySize;

impl Weighter<Key, Entry> for BySize {
    fn weight(&self, key: &Key, entry: &Entry) -> u64 {
        (key.name.len() + entry.1) as u64
    }
}

#[derive(Debug)]
pub(super) struct Cache {
    entries: quick_cache::sync::Cache<Key, Entry, BySize>,
    pool: Arc<dyn MemoryPool>,
    reservation: Mutex<MemoryReservation>,
}

impl Cache {
    pub fn new(pool: &Arc<dyn MemoryPool>) -> Self {
        let capacity = match pool.memory_limit() {
            MemoryLimit::Finite(bytes) => MAX_BYTES.min(bytes / PARTS_OF_LIMIT),
            MemoryLimit::Infinite | MemoryLimit::Unknown => MAX_BYTES,
        } as u64;
        // One shard, because an entry may be no larger than its shard and manifests can be large.
        let entries =
            match OptionsBuilder::new().estimated_items_capacity(4096).weight_capacity(capacity).shards(1).build() {
                Ok(options) => quick_cache::sync::Cache::with_options(
                    options,
                    BySize,
                    DefaultHashBuilder::default(),
                    DefaultLifecycle::default(),
                ),
                Err(_) => quick_cache::sync::Cache::with_weighter(4096, capacity, BySize),
            };
        let reservation = Mutex::new(MemoryConsumer::new("MetadataCache").register(pool));
        Self { entries, pool: Arc::clone(pool), reservation }
    }

    /// An empty one, which is charged to the same pool.
    pub fn another(&self) -> Self {
        Self::new(&self.pool)
    }

    pub fn get<T: Send + Sync + 'static>(&self, key: &Key) -> Option<Arc<T>> {
        self.entries.get(key)?.0.downcast().ok()
    }

    pub fn insert<T: Send + Sync + 'static>(&self, key: &Key, value: T, size: usize) {
        self.entries.insert(key.clone(), (Arc::new(value), size));
        self.charge(key);
    }

    /// `may_keep` is asked after the load.
    pub async fn get_or_load<T: Send + Sync + 'static>(
        &self,
        key: &Key,
        load: impl Future<Output = Result<(T, usize)>>,
        may_keep: impl FnOnce() -> bool,
    ) -> Result<Arc<T>> {
        let vacancy = match self.entries.get_value_or_guard_async(key).await {
            Ok((value, _)) => return value.downcast().map_err(|_| Error::internal("a cache entry has the wrong type")),
            Err(vacancy) => vacancy,
        };
        let (value, size) = load.await?;
        let value = Arc::new(value);
        if may_keep() && vacancy.insert((Arc::clone(&value) as _, size)).is_ok() {
            self.charge(key);
        }
        Ok(value)
    }

    /// If the pool has no room for the newest entry, that goes again.
    fn charge(&self, newest: &Key) {
        let reservation = self.reservation.lock();
        if reservation.try_resize(self.entries.weight() as usize).is_err() {
            self.entries.remove(newest);
            // What is still too much is another task's newest entry, which that task charges or removes.
            reservation.resize(reservation.size().min(self.entries.weight() as usize));
        }
    }
}
