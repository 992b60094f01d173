//! Our way into buckets as DataFusion wants it, for text files and its external tables.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::execution::object_store::ObjectStoreRegistry;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use object_store::path::Path as Key;
use object_store::{CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore};
use object_store::{ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result};
use url::{Position, Url};

use super::stores::Store;
use super::{Buckets, failed, wrapped};
use crate::error::Error;
use crate::storage::location::{Cloud, join};

/// The session's stores, the application's, and ours for every other bucket.
#[derive(Debug)]
pub(in crate::storage) struct Registry(pub Buckets);

impl ObjectStoreRegistry for Registry {
    fn register_store(&self, url: &Url, store: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        match &mut self.0.session.lock().stores {
            Some(own) => own.set(url, Some(store)),
            None => self.0.stores.registry.register_store(url, store),
        }
    }

    fn deregister_store(&self, url: &Url) -> datafusion::error::Result<Arc<dyn ObjectStore>> {
        let missing = || Error::not_found(format!("this session has registered no store for {url}")).into();
        match &mut self.0.session.lock().stores {
            Some(own) => own.set(url, None).ok_or_else(missing),
            None => self.0.stores.registry.deregister_store(url),
        }
    }

    fn get_store(&self, url: &Url) -> datafusion::error::Result<Arc<dyn ObjectStore>> {
        let bucket = url[..Position::BeforePath].to_owned();
        if let Some(store) = self.0.stores.lent(&bucket).or_else(|| self.0.store_at(url)) {
            return Ok(store);
        }
        Cloud::of(&bucket)?;
        Ok(Arc::new(Bucket { buckets: self.0.clone(), bucket }))
    }
}

#[derive(Debug, Clone)]
struct Bucket {
    buckets: Buckets,
    bucket: String,
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.bucket)
    }
}

impl Bucket {
    async fn send<T, F>(&self, key: Option<&Key>, send: impl Fn(Arc<Store>, Key) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let location = join(&self.bucket, key.map_or("", Key::as_ref));
        self.buckets.try_request(&location, send).await.map_err(|error| match error {
            object_store::Error::Generic { .. } => wrapped(failed(error).context(location)),
            telling => telling,
        })
    }
}

#[async_trait]
impl ObjectStore for Bucket {
    async fn put_opts(&self, key: &Key, content: PutPayload, options: PutOptions) -> Result<PutResult> {
        let (content, options) = (&content, &options);
        self.send(Some(key), |store, key| async move {
            store.objects.put_opts(&key, content.clone(), options.clone()).await
        })
        .await
    }

    async fn put_multipart_opts(&self, key: &Key, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        let options = &options;
        self.send(Some(key), |store, key| async move { store.objects.put_multipart_opts(&key, options.clone()).await })
            .await
    }

    async fn get_opts(&self, key: &Key, options: GetOptions) -> Result<GetResult> {
        let options = &options;
        self.send(Some(key), |store, key| async move { store.objects.get_opts(&key, options.clone()).await }).await
    }

    fn delete_stream(&self, keys: BoxStream<'static, Result<Key>>) -> BoxStream<'static, Result<Key>> {
        let this = self.clone();
        let delete = move |key: Key| {
            let this = this.clone();
            async move {
                this.send(Some(&key), |store, key| async move { store.objects.delete(&key).await.map(|()| key) }).await
            }
        };
        keys.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Key>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (this, prefix) = (self.clone(), prefix.cloned());
        let all = async move {
            this.send(prefix.as_ref(), |store, key| store.objects.list(Some(&key)).try_collect::<Vec<_>>()).await
        };
        all.map_ok(|objects| stream::iter(objects).map(Ok)).try_flatten_stream().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Key>) -> Result<ListResult> {
        self.send(prefix, |store, key| async move { store.objects.list_with_delimiter(Some(&key)).await }).await
    }

    async fn copy_opts(&self, from: &Key, to: &Key, options: CopyOptions) -> Result<()> {
        let options = &options;
        self.send(Some(from), |store, from| async move { store.objects.copy_opts(&from, to, options.clone()).await })
            .await
    }
}
