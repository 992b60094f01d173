//! A table's storage handle. Scans, writers and delete loading reach files only through it.

#[cfg(feature = "distributed")]
mod access;
mod bucket;
mod cache;
mod disk_cache;
mod export;
mod lease;
mod local;
pub(crate) mod location;
mod pool;
mod properties;
mod router;
mod turn;
mod written;

use std::any::TypeId;
use std::fmt::{Debug, Display};
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::execution::object_store::ObjectStoreRegistry;
use futures::{Stream, StreamExt};
use object_store::ObjectStore;
use parking_lot::Mutex;

#[cfg(feature = "distributed")]
pub(crate) use access::Access;
pub(crate) use bucket::{AwsIdentity, MAX_PAUSE, Meter, ODD_KEY, is_folder, is_folder_marker, odd_key, retry_after};
pub(crate) use disk_cache::{CachedFile, DiskCache};
pub(crate) use export::{Export, HIVE_NULL, NULL_STAND_IN};
pub(crate) use lease::{Grant, Vendor};
pub(crate) use local::LocalFileIo;
pub(crate) use pool::{Age, Evictable, LendingPool};
pub(crate) use properties::StorageProperties;
pub(crate) use turn::Turn;
pub(crate) use written::{Syncing, Written};

use self::bucket::{Buckets, OwnStores, Registry, SessionBuckets, Stores};
use self::cache::{Cache, Key};
use self::lease::Lease;
use self::router::Router;
use crate::error::{Context, Result};

/// A smaller file in a bucket is read whole, as that takes about as long as asking for a part.
pub(crate) const SMALL_FILE_BYTES: u64 = 2 << 20;
pub(crate) const MAX_CONCURRENT_REQUESTS: usize = 32;
/// A longer read is faster as several.
const MAX_REQUEST_BYTES: u64 = 32 << 20;

/// One kind of place to keep files. Locations are used as written, never decoded.
#[async_trait]
pub(crate) trait FileIo: Debug + Send + Sync {
    async fn read(&self, location: &str) -> Result<Bytes>;

    async fn read_ranges(&self, location: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>>;

    /// A value that changes when the file is replaced, or `None` if there is no such file.
    async fn version(&self, location: &str) -> Result<Option<String>>;

    /// The entries directly in a folder, in no order. A missing folder is empty.
    async fn list(&self, folder: &str) -> Result<Vec<FolderEntry>>;

    /// Every file below a folder, at any depth.
    async fn walk(&self, folder: &str, links: Links) -> Result<Vec<FileEntry>>;

    /// Like [`FileIo::walk`], but it may leave out the files that sort before `offset`.
    async fn walk_after(&self, folder: &str, _offset: &str) -> Result<Vec<FileEntry>> {
        self.walk(folder, Links::Follow).await
    }

    /// Queues with this machine's other writers of a folder. It only saves them from racing, so it
    /// gives up in the end, and never fails.
    async fn take_turn(&self, _folder: &str) -> Turn {
        Turn::default()
    }

    /// Starts a new file, which must not exist.
    fn create(&self, location: &str) -> Result<Box<dyn OutputFile>>;

    /// Makes a whole, durable file appear at once. Returns false if the name was taken and
    /// `replace` is off.
    async fn publish(&self, location: &str, content: Bytes, replace: bool) -> Result<bool>;

    async fn create_folder(&self, folder: &str) -> Result<()>;

    /// Removes a folder in which no file is left at any depth. Returns false if one is.
    async fn remove_empty_folder(&self, folder: &str) -> Result<bool>;

    /// Removes a file if it exists.
    async fn delete(&self, location: &str) -> Result<()>;

    /// Removes files that nothing refers to, as far as it can. Usable from `Drop`.
    fn discard(&self, locations: &[String]);
}

/// A file being written.
#[async_trait]
pub(crate) trait OutputFile: Send {
    async fn write(&mut self, content: Bytes) -> Result<()>;

    /// Returns once the file would survive a power cut.
    async fn finish(self: Box<Self>) -> Result<()>;

    /// The bytes that it has taken and still holds.
    fn memory_size(&self) -> usize {
        0
    }
}

#[derive(Debug)]
pub(crate) struct FolderEntry {
    pub name: String,
    pub is_folder: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct FileEntry {
    pub location: String,
    pub size: u64,
    pub modified_ms: i64,
}

/// What a walk does with symbolic links.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Links {
    Skip,
    Follow,
}

/// Where a copied or moved table says it is, and where it is.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Relocation {
    pub recorded: String,
    pub actual: String,
}

/// File access for one table: a [`FileIo`], the table's relocation and the engine's cache.
#[derive(Debug, Clone)]
pub(crate) struct Storage {
    io: Arc<Router>,
    relocation: Option<Arc<Relocation>>,
    cache: Arc<Cache>,
    disk_cache: Option<Arc<DiskCache>>,
}

/// The requests that get these ranges from a bucket, in order. Each range lies within one.
pub(crate) fn coalesced(ranges: &[Range<u64>]) -> Vec<Range<u64>> {
    let mut sorted: Vec<_> = ranges.iter().filter(|range| !range.is_empty()).cloned().collect();
    sorted.sort_by_key(|range| range.start);
    sorted.dedup_by(|next, span| {
        let is_near = next.start.saturating_sub(span.end) <= SMALL_FILE_BYTES;
        let joins = next.end <= span.end || (is_near && next.end - span.start <= MAX_REQUEST_BYTES);
        span.end = if joins { span.end.max(next.end) } else { span.end };
        joins
    });
    sorted
}

impl Storage {
    /// `registry` has the application's own stores, and the cache is charged to `pool`.
    pub fn new(disk: Arc<dyn FileIo>, registry: Arc<dyn ObjectStoreRegistry>, pool: &Arc<dyn MemoryPool>) -> Self {
        let stores = Arc::new(Stores::new(registry));
        let buckets = Buckets {
            stores,
            session: Arc::default(),
            properties: Arc::default(),
            lease: None,
            meter: Meter::default(),
        };
        Self {
            io: Arc::new(Router { disk, buckets, stand_ins: None }),
            relocation: None,
            cache: Arc::new(Cache::new(pool)),
            disk_cache: None,
        }
    }

    pub fn with_disk_cache(self, cache: Option<DiskCache>) -> Self {
        Self { disk_cache: cache.map(Arc::new), ..self }
    }

    /// With no application's stores, and a cache that no pool limits.
    #[cfg(any(test, feature = "distributed"))]
    pub fn on(disk: impl FileIo + 'static) -> Self {
        use datafusion::execution::memory_pool::UnboundedMemoryPool;
        use datafusion::execution::object_store::DefaultObjectStoreRegistry;
        Self::new(
            Arc::new(disk),
            Arc::new(DefaultObjectStoreRegistry::new()),
            &(Arc::new(UnboundedMemoryPool::default()) as _),
        )
    }

    #[cfg(test)]
    pub fn local() -> Self {
        Self::on(LocalFileIo)
    }

    fn with_buckets(&self, change: impl FnOnce(&mut Buckets)) -> Self {
        let mut changed = self.clone();
        change(&mut Arc::make_mut(&mut changed.io).buckets);
        changed
    }

    /// With a copy of the session's properties, so that [`Storage::set_default`] on either leaves the other alone.
    pub fn for_new_session(&self) -> Self {
        let properties = self.io.buckets.session.lock().properties.clone();
        let session = SessionBuckets { properties, stores: Some(OwnStores::default()) };
        self.with_buckets(|buckets| buckets.session = Arc::new(Mutex::new(session)))
    }

    /// A shared catalog's handle, with the session's properties taken from `session`.
    pub fn in_session(&self, session: &Self) -> Self {
        self.with_buckets(|buckets| buckets.session = Arc::clone(&session.io.buckets.session))
    }

    /// For a catalog that has these properties.
    pub fn configured(&self, properties: &StorageProperties) -> Self {
        self.with_buckets(|buckets| buckets.properties = Arc::new(buckets.properties.under(properties)))
    }

    /// For what a server suggests, which the catalog's own properties go before.
    pub fn with_defaults(&self, properties: &StorageProperties) -> Self {
        self.with_buckets(|buckets| buckets.properties = Arc::new(properties.under(&buckets.properties)))
    }

    /// For a table whose catalog vends its credentials.
    pub fn leased(&self, grant: Grant, vendor: impl Vendor + 'static) -> Self {
        self.with_buckets(|buckets| buckets.lease = Some(Arc::new(Lease::new(grant, Box::new(vendor)))))
    }

    /// A handle that takes [`Storage::stand_in`], and shares those with its clones.
    pub fn with_stand_ins(&self) -> Self {
        let mut changed = self.clone();
        Arc::make_mut(&mut changed.io).stand_ins = Some(Arc::default());
        changed
    }

    /// From now on, whoever lists `location` or reads it whole gets `file`.
    pub fn stand_in(&self, location: String, file: FileEntry) {
        if let Some(stand_ins) = &self.io.stand_ins {
            stand_ins.lock().insert(location, file);
        }
    }

    /// With a meter that starts at zero.
    pub fn metered(&self) -> Self {
        self.with_buckets(|buckets| buckets.meter = Meter::default())
    }

    /// For files that can be replaced, so that nothing cached of an earlier one is used.
    pub fn with_own_cache(&self) -> Self {
        Self { cache: Arc::new(self.cache.another()), disk_cache: None, ..self.clone() }
    }

    pub fn meter(&self) -> &Meter {
        &self.io.buckets.meter
    }

    /// Changes what the whole session has where no catalog says otherwise.
    pub fn set_default(&self, key: &str, value: Option<String>) -> Result<()> {
        self.io.buckets.session.lock().properties.set(key, value)
    }

    /// The session's properties under the catalog's.
    pub fn properties(&self) -> StorageProperties {
        self.io.buckets.session.lock().properties.under(&self.io.buckets.properties)
    }

    pub fn registry(&self) -> Arc<dyn ObjectStoreRegistry> {
        Arc::new(Registry(self.io.buckets.clone()))
    }

    /// Makes [`Storage::registry`] know a store for as long as it lives, and gives its URL.
    pub fn lend(&self, store: &Arc<dyn ObjectStore>) -> String {
        self.io.buckets.stores.lend(store)
    }

    /// Waits, for a few seconds at most, until discarded files have left their buckets.
    pub async fn finish_cleanups(&self) {
        self.io.buckets.stores.finish_cleanups().await;
    }

    /// A folder as it is recorded: the same from wherever a later process starts.
    pub fn absolute(&self, location: &str) -> Result<String> {
        location::bucket_and_key(location).map_or(Ok(()), |(bucket, _)| self.io.buckets.check(bucket))?;
        location::absolute(location)
    }

    pub fn relocated(&self, relocation: Relocation) -> Self {
        Self { relocation: Some(Arc::new(relocation)), ..self.clone() }
    }

    pub fn io(&self) -> &dyn FileIo {
        &*self.io
    }

    pub fn is_remote(&self, location: &str) -> bool {
        match self.relocation {
            Some(_) => location::is_remote(&self.resolve(location)),
            None => location::is_remote(location),
        }
    }

    /// Where the file that metadata records as `location` is now.
    pub fn resolve(&self, location: &str) -> String {
        self.relocation
            .as_ref()
            .and_then(|moved| Some(location::join(&moved.actual, location::below(&moved.recorded, location)?)))
            .unwrap_or_else(|| location.to_owned())
    }

    pub async fn read(&self, location: &str) -> Result<Bytes> {
        let location = self.resolve(location);
        self.io.read(&location).await.context(|| format!("cannot read {location}"))
    }

    pub async fn read_ranges(&self, location: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let location = self.resolve(location);
        self.io.read_ranges(&location, ranges).await.context(|| format!("cannot read {location}"))
    }

    pub async fn read_range(&self, location: &str, range: Range<u64>) -> Result<Bytes> {
        Ok(self.read_ranges(location, &[range]).await?.pop().unwrap_or_default())
    }

    /// For an immutable file of `size` bytes, whose other parts are likely to be wanted too.
    pub async fn read_part(&self, location: &str, size: u64, range: Range<u64>) -> Result<Bytes> {
        if size <= SMALL_FILE_BYTES && self.is_remote(location) {
            let whole = self.cached(location, "", async { Ok((self.read(location).await?, size as usize)) }).await?;
            if range.start <= range.end && range.end <= whole.len() as u64 {
                return Ok(whole.slice(range.start as usize..range.end as usize));
            }
        }
        self.read_range(location, range).await
    }

    /// Deletes files, several at once, and tells how it went with each, in order.
    pub fn delete_each<'a>(
        &'a self,
        locations: impl IntoIterator<Item = &'a String>,
    ) -> impl Stream<Item = Result<()>> + Send {
        let locations: Vec<_> = locations.into_iter().collect();
        let at_once =
            if locations.iter().any(|location| location::is_remote(location)) { MAX_CONCURRENT_REQUESTS } else { 1 };
        futures::stream::iter(locations.into_iter().map(|location| self.io.delete(location)).collect::<Vec<_>>())
            .buffered(at_once)
    }

    /// The place in the cache for the decoded form of a file, or of the part that `detail` names.
    pub fn cache_slot<T: Send + Sync + 'static>(&self, location: &str, detail: impl Display) -> CacheSlot<'_, T> {
        let location = self.resolve(location);
        let is_remote = location::is_remote(&location);
        let credentials = if is_remote { self.io.buckets.credentials_id() } else { LOCAL_CREDENTIALS };
        let key = Key { value_type: TypeId::of::<T>(), name: format!("{location}\0{detail}"), credentials };
        CacheSlot { storage: self, key, value: PhantomData }
    }

    /// The decoded form of an immutable file, or of the part that `detail` names. `load` gives
    /// the value and its size in bytes, and runs once however many tasks ask.
    pub async fn cached<T: Send + Sync + 'static>(
        &self,
        location: &str,
        detail: impl Display,
        load: impl Future<Output = Result<(T, usize)>>,
    ) -> Result<Arc<T>> {
        let slot = self.cache_slot::<T>(location, detail);
        self.cache.get_or_load(&slot.key, load, || slot.has_same_credentials()).await
    }
}

/// Every session of a process reads the disk with the same rights.
const LOCAL_CREDENTIALS: u64 = 0;

/// A place in the cache, which only handles with the same credentials share.
pub(crate) struct CacheSlot<'a, T> {
    storage: &'a Storage,
    key: Key,
    value: PhantomData<T>,
}

impl<T: Send + Sync + 'static> CacheSlot<'_, T> {
    pub fn get(&self) -> Option<Arc<T>> {
        self.storage.cache.get(&self.key)
    }

    /// Stores what has been read since the slot was found.
    pub fn put(&self, value: T, size: usize) {
        if self.has_same_credentials() {
            self.storage.cache.insert(&self.key, value, size);
        }
    }

    /// A SET during a read may have given it credentials that the slot's other users lack.
    fn has_same_credentials(&self) -> bool {
        self.key.credentials == LOCAL_CREDENTIALS || self.key.credentials == self.storage.io.buckets.credentials_id()
    }
}
