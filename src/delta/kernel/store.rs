//! A table's folder as the object store that the kernel wants. Going through the table's own storage
//! gives it vended credentials, durable writes and a root whose name needs no escaping.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryFutureExt};
use object_store::path::Path as Key;
use object_store::{CopyOptions, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta};
use object_store::{ObjectStore, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, UploadPart};
use parking_lot::Mutex;

use crate::delta::log;
use crate::error::{Error, ErrorKind};
use crate::storage::Storage;
use crate::storage::location::{below, join};

pub(super) const ROOT: &str = "memory:///";
const HINT: &str = "_last_checkpoint";

#[derive(Debug, Clone)]
pub(super) struct TableStore {
    storage: Storage,
    root: String,
    /// A checkpoint is read in many ranges, and nearly whole.
    checkpoint: Arc<Mutex<Option<(Key, Bytes)>>>,
    hides_hint: bool,
}

fn failed(error: Error) -> object_store::Error {
    match error.kind() {
        ErrorKind::NotFound => object_store::Error::NotFound { path: error.to_string(), source: Box::new(error) },
        _ => object_store::Error::Generic { store: "Nunatak", source: Box::new(error) },
    }
}

fn unneeded<T>() -> Result<T> {
    Err(failed(Error::unsupported("the Delta kernel asked for more than reading and writing files")))
}

impl TableStore {
    pub fn new(storage: &Storage, root: &str) -> Self {
        Self { storage: storage.clone(), root: root.to_owned(), checkpoint: Arc::default(), hides_hint: false }
    }

    pub fn without_hint(self) -> Self {
        Self { hides_hint: true, ..self }
    }

    fn location(&self, key: &Key) -> String {
        join(&self.root, key.as_ref())
    }

    async fn read(&self, key: &Key) -> Result<Bytes> {
        if self.hides_hint && key.filename() == Some(HINT) {
            return Err(object_store::Error::NotFound { path: key.to_string(), source: "it is out of date".into() });
        }
        if let Some((_, content)) = self.checkpoint.lock().as_ref().filter(|(known, _)| known == key) {
            return Ok(content.clone());
        }
        let content = self.storage.read(&self.location(key)).await.map_err(failed)?;
        if key.extension() == Some("json") {
            log::check_is_whole(&self.location(key), &content).map_err(failed)?;
        }
        if key.extension() == Some("parquet") {
            *self.checkpoint.lock() = Some((key.clone(), content.clone()));
        }
        Ok(content)
    }
}

impl fmt::Display for TableStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.root)
    }
}

#[async_trait]
impl ObjectStore for TableStore {
    async fn put_opts(&self, key: &Key, content: PutPayload, options: PutOptions) -> Result<PutResult> {
        // A checkpoint that is replaced would change under its readers, and any one for a version will do.
        let replaces = options.mode == PutMode::Overwrite && key.filename() == Some(HINT);
        self.storage.io().publish(&self.location(key), content.into(), replaces).await.map_err(failed)?;
        Ok(PutResult { e_tag: None, version: None })
    }

    async fn put_multipart_opts(&self, key: &Key, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        Ok(Box::new(Parts { store: self.clone(), key: key.clone(), content: Vec::new() }))
    }

    async fn get_opts(&self, key: &Key, options: GetOptions) -> Result<GetResult> {
        let content = self.read(key).await?;
        let size = content.len() as u64;
        let range = options
            .range
            .map_or(Ok(0..size), |range| range.as_range(size))
            .map_err(|error| failed(Error::invalid(error)))?;
        let part = content.slice(range.start as usize..range.end as usize);
        let meta =
            ObjectMeta { location: key.clone(), last_modified: Default::default(), size, e_tag: None, version: None };
        Ok(GetResult {
            payload: GetResultPayload::Stream(stream::iter([Ok(part)]).boxed()),
            meta,
            range,
            attributes: Default::default(),
        })
    }

    fn list(&self, prefix: Option<&Key>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.list_with_offset(prefix, &Key::default())
    }

    fn list_with_offset(&self, prefix: Option<&Key>, offset: &Key) -> BoxStream<'static, Result<ObjectMeta>> {
        let (this, folder, offset) = (self.clone(), self.location(prefix.unwrap_or(&Key::default())), offset.clone());
        let listing = async move {
            let files = this.storage.io().walk_after(&folder, &this.location(&offset)).await.map_err(failed)?;
            let object = |file: &crate::storage::FileEntry| {
                let location = Key::parse(below(&this.root, &file.location)?).ok().filter(|key| *key > offset)?;
                let last_modified = chrono::DateTime::from_timestamp_millis(file.modified_ms).unwrap_or_default();
                // The kernel would pass over an empty commit without reading it.
                let size = if location.extension() == Some("json") { file.size.max(1) } else { file.size };
                Some(ObjectMeta { location, last_modified, size, e_tag: None, version: None })
            };
            let mut objects: Vec<_> = files.iter().filter_map(object).collect();
            objects.sort_by(|a, b| a.location.cmp(&b.location));
            Ok(stream::iter(objects).map(Ok))
        };
        listing.try_flatten_stream().boxed()
    }

    fn delete_stream(&self, _: BoxStream<'static, Result<Key>>) -> BoxStream<'static, Result<Key>> {
        stream::iter([unneeded()]).boxed()
    }

    async fn list_with_delimiter(&self, _: Option<&Key>) -> Result<ListResult> {
        unneeded()
    }

    async fn copy_opts(&self, _: &Key, _: &Key, _: CopyOptions) -> Result<()> {
        unneeded()
    }
}

/// A checkpoint must appear whole.
#[derive(Debug)]
struct Parts {
    store: TableStore,
    key: Key,
    content: Vec<Bytes>,
}

#[async_trait]
impl MultipartUpload for Parts {
    fn put_part(&mut self, part: PutPayload) -> UploadPart {
        self.content.extend(part);
        std::future::ready(Ok(())).boxed()
    }

    async fn complete(&mut self) -> Result<PutResult> {
        self.store.put_opts(&self.key, self.content.drain(..).collect(), PutOptions::default()).await
    }

    async fn abort(&mut self) -> Result<()> {
        Ok(())
    }
}
