//! An engine's clients of buckets, one for each bucket and set of properties.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use datafusion::execution::object_store::ObjectStoreRegistry;
use object_store::multipart::MultipartStore;
use object_store::{BackoffConfig, ObjectStore, RetryConfig};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::task::JoinHandle;
use url::Url;

use super::delete::SingleDelete;
use super::http::Network;
use super::{aws, azure, failed, gcs};
use crate::error::{Error, ErrorKind, Result};
use crate::storage::StorageProperties;
use crate::storage::location::{Cloud, normalised};

const MAX_STORES: usize = 256;
const MAX_CREDENTIALS: usize = 4096;
/// S3 takes no smaller part.
const MIN_PART_BYTES: usize = 5 << 20;
const MAX_WAIT_FOR_CLEANUP: Duration = Duration::from_secs(5);

pub(super) struct Store {
    pub objects: Arc<dyn ObjectStore>,
    /// `None` for the application's store, which we know only as an `ObjectStore`.
    pub parts: Option<Arc<dyn MultipartStore>>,
    pub part_bytes: usize,
    pub single_delete: Option<SingleDelete>,
    /// Whether it refuses to create a key that exists, once that is known.
    pub creates_atomically: OnceCell<bool>,
}

/// The properties, the issuer of any vended credentials, and the id of the session's own stores.
type Credentials = (StorageProperties, Option<String>, u64);

pub(in crate::storage) struct Stores {
    /// The application's.
    pub registry: Arc<dyn ObjectStoreRegistry>,
    /// One that is forgotten gets a new number.
    credentials_ids: quick_cache::sync::Cache<Credentials, u64>,
    client: OnceCell<reqwest::Client>,
    /// By the bucket, the properties, and the address of a registered store.
    open: quick_cache::sync::Cache<(String, StorageProperties, Option<usize>), Arc<Store>>,
    cleanups: Mutex<Vec<JoinHandle<()>>>,
    /// The stores that statements have made for themselves, by their URLs.
    lent: Mutex<HashMap<String, Weak<dyn ObjectStore>>>,
}

/// What every cloud's client is built from.
pub(super) struct Connection<'a> {
    /// The bucket, or for Azure `container@host`.
    pub authority: &'a str,
    pub properties: &'a StorageProperties,
    pub network: Network,
    pub retries: RetryConfig,
}

/// Its errors don't quote the text, which may have a secret in it.
pub(super) fn endpoint(name: &str, text: &str) -> Result<Url> {
    let is_plain =
        |url: &Url| ["http", "https"].contains(&url.scheme()) && url.password().is_none() && url.query().is_none();
    let url = Url::parse(text).ok().filter(|url| is_plain(url) && http::Uri::try_from(url.as_str()).is_ok());
    url.ok_or_else(|| Error::invalid(format!("{name} must be a plain URL that begins with http:// or https://")))
}

impl Store {
    pub fn new(store: object_store::Result<impl ObjectStore + MultipartStore>, is_known_atomic: bool) -> Result<Self> {
        let store = Arc::new(store.map_err(|error| failed(error).with_kind(ErrorKind::InvalidInput))?);
        Ok(Self {
            parts: Some(Arc::clone(&store) as _),
            objects: store,
            part_bytes: 0,
            single_delete: None,
            creates_atomically: OnceCell::new_with(is_known_atomic.then_some(true)),
        })
    }
}

impl Stores {
    pub fn new(registry: Arc<dyn ObjectStoreRegistry>) -> Self {
        let (client, cleanups, lent) = Default::default();
        Self {
            registry,
            credentials_ids: quick_cache::sync::Cache::new(MAX_CREDENTIALS),
            client,
            open: quick_cache::sync::Cache::new(MAX_STORES),
            cleanups,
            lent,
        }
    }

    pub fn credentials_id(&self, credentials: Credentials) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let next = || Ok::<_, std::convert::Infallible>(NEXT.fetch_add(1, Ordering::Relaxed));
        let Ok(id) = self.credentials_ids.get_or_insert_with(&credentials, next);
        id
    }

    pub fn lend(&self, store: &Arc<dyn ObjectStore>) -> String {
        let (url, mut lent) = (format!("nunatak://{}", uuid::Uuid::new_v4()), self.lent.lock());
        lent.retain(|_, store| store.strong_count() > 0);
        lent.insert(url.clone(), Arc::downgrade(store));
        url
    }

    pub fn lent(&self, url: &str) -> Option<Arc<dyn ObjectStore>> {
        self.lent.lock().get(url)?.upgrade()
    }

    /// Our own client of a bucket, unless a store is `registered` for it.
    pub(super) async fn open(
        &self,
        bucket: &str,
        registered: Option<Arc<dyn ObjectStore>>,
        properties: StorageProperties,
    ) -> Result<Arc<Store>> {
        let part_bytes =
            properties.parsed("storage.part-size-bytes", "a count")?.unwrap_or(8 << 20).max(MIN_PART_BYTES);
        // An entry keeps its store alive, so no other store can get that address meanwhile.
        let key = (normalised(bucket), properties, registered.as_ref().map(|store| Arc::as_ptr(store).addr()));
        let open = async {
            Ok(Arc::new(match registered {
                Some(objects) => {
                    Store { objects, parts: None, part_bytes, single_delete: None, creates_atomically: OnceCell::new() }
                }
                None => Store { part_bytes, ..Box::pin(self.connect(Cloud::of(bucket)?, &key.0, &key.1)).await? },
            }))
        };
        self.open.get_or_insert_async(&key, open).await
    }

    async fn connect(&self, cloud: Cloud, bucket: &str, properties: &StorageProperties) -> Result<Store> {
        let authority = bucket.split_once("://").map_or(bucket, |(_, authority)| authority);
        if authority.is_empty() || !authority.chars().all(|c| c.is_ascii_alphanumeric() || "-._@$".contains(c)) {
            return Err(Error::invalid(format!("'{authority}' is not the name of a bucket")));
        }
        let build = || async {
            // HTTP/1 gives each request a connection, and so its own share of the bandwidth.
            let builder = reqwest::Client::builder().http1_only().redirect(reqwest::redirect::Policy::none());
            let builder = builder.connect_timeout(Duration::from_secs(10));
            builder.user_agent(concat!("nunatak/", env!("CARGO_PKG_VERSION"))).build()
        };
        let client = self.client.get_or_try_init(build).await.map_err(|error| Error::new(ErrorKind::Io, error))?;
        let seconds: f64 = properties.parsed("storage.timeout", "a number of seconds")?.unwrap_or(30.0);
        let timeout = Duration::try_from_secs_f64(seconds.min(86_400.0))
            .map_err(|_| Error::invalid("the storage property storage.timeout cannot be negative"))?;
        let retries = RetryConfig {
            max_retries: properties.parsed("storage.max-retries", "a count")?.unwrap_or(5),
            backoff: BackoffConfig { base: 3.0, ..BackoffConfig::default() },
            // A signature lasts no longer.
            retry_timeout: Duration::from_secs(300),
        };
        let connection =
            Connection { authority, properties, network: Network { client: client.clone(), timeout }, retries };
        match cloud {
            Cloud::S3 => aws::open(connection).await,
            Cloud::Gcs => gcs::open(connection),
            Cloud::Azure => azure::open(connection),
        }
    }

    /// For `Drop`, which cannot wait.
    pub fn clean_up(&self, work: impl Future<Output = ()> + Send + 'static) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let mut cleanups = self.cleanups.lock();
            cleanups.retain(|task| !task.is_finished());
            cleanups.push(runtime.spawn(work));
        }
    }

    pub async fn finish_cleanups(&self) {
        let tasks = std::mem::take(&mut *self.cleanups.lock());
        if !tasks.is_empty() {
            let _ = tokio::time::timeout(MAX_WAIT_FOR_CLEANUP, futures::future::join_all(tasks)).await;
        }
    }
}
