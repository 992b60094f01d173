//! Keys as files and folders.

use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, ObjectStoreExt};

use super::upload::Upload;
use super::{Buckets, address};
use crate::error::{Context, Error, Result, unless_missing};
use crate::storage::location::{join, split};
use crate::storage::{FileEntry, FileIo, FolderEntry, Links, MAX_CONCURRENT_REQUESTS, OutputFile, coalesced};

/// Keeps a folder that has no files, as a bucket knows only keys.
const FOLDER_MARKER: &str = ".nunatak-folder";

pub(crate) fn is_folder_marker(name: &str) -> bool {
    name == FOLDER_MARKER
}

/// Hadoop marks a folder by an empty key that ends in a slash, and a listing drops the slash.
pub(crate) fn is_folder(object: &ObjectMeta) -> bool {
    object.size == 0 && object.location.filename().is_none_or(|name| !name.contains('.') && !name.starts_with('_'))
}

impl Buckets {
    async fn read_range(&self, location: &str, range: Range<u64>) -> Result<Bytes> {
        let range = &range;
        let get =
            self.request(location, |store, key| async move { store.objects.get_range(&key, range.clone()).await });
        let content = get.await?;
        self.meter.bytes.add(content.len());
        match range.start + content.len() as u64 {
            end if end == range.end => Ok(content),
            end => Err(Error::invalid(format!("the file is truncated: it has {end} bytes and needs {}", range.end))),
        }
    }
}

#[async_trait]
impl FileIo for Buckets {
    async fn read(&self, location: &str) -> Result<Bytes> {
        let content = self.request(location, |store, key| async move { store.objects.get(&key).await?.bytes().await });
        content.await.inspect(|content| self.meter.bytes.add(content.len()))
    }

    async fn read_ranges(&self, location: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let spans = coalesced(ranges);
        let reads: Vec<_> = spans.iter().map(|span| self.read_range(location, span.clone())).collect();
        let contents: Vec<_> = stream::iter(reads).buffered(MAX_CONCURRENT_REQUESTS).try_collect().await?;
        let cut = |range: &Range<u64>| {
            let mut holders =
                spans.iter().zip(&contents).filter(|(span, _)| span.start <= range.start && range.end <= span.end);
            match holders.next() {
                _ if range.start == range.end => Ok(Bytes::new()),
                Some((span, content)) if range.start < range.end => {
                    Ok(content.slice((range.start - span.start) as usize..(range.end - span.start) as usize))
                }
                _ => Err(Error::invalid("a range of the file ends before it starts")),
            }
        };
        ranges.iter().map(cut).collect()
    }

    async fn version(&self, location: &str) -> Result<Option<String>> {
        if address(location)?.1.is_root() {
            return Ok(None);
        }
        let object = self.request(location, |store, key| async move { store.objects.head(&key).await }).await;
        let object = unless_missing(object).context(|| format!("cannot read {location}"))?;
        let file = object.filter(|object| !is_folder(object));
        Ok(file.map(|file| format!("{} {} {:?}", file.size, file.last_modified, file.e_tag)))
    }

    async fn list(&self, folder: &str) -> Result<Vec<FolderEntry>> {
        let listing = self.request(folder, |store, key| async move {
            let mut listing = store.objects.list_with_delimiter(Some(&key)).await?;
            listing.objects.retain(|object| object.location != key);
            Ok(listing)
        });
        let listing = listing.await.context(|| format!("cannot list {folder}"))?;
        let folders = listing.common_prefixes.iter().map(|key| (key, true));
        let all = folders.chain(listing.objects.iter().map(|object| (&object.location, false)));
        Ok(all
            .filter_map(|(key, is_folder)| Some(FolderEntry { name: key.filename()?.to_owned(), is_folder }))
            .collect())
    }

    async fn walk(&self, folder: &str, _: Links) -> Result<Vec<FileEntry>> {
        self.walk_after(folder, folder).await
    }

    async fn walk_after(&self, folder: &str, offset: &str) -> Result<Vec<FileEntry>> {
        let offset = &address(offset)?.1;
        let objects = self.request(folder, |store, key| {
            let all = if key >= *offset {
                store.objects.list(Some(&key))
            } else {
                store.objects.list_with_offset(Some(&key), offset)
            };
            all.try_collect::<Vec<_>>()
        });
        let (objects, (bucket, _)) = (objects.await.context(|| format!("cannot list {folder}"))?, address(folder)?);
        let entry = |object: &ObjectMeta| FileEntry {
            location: join(bucket, object.location.as_ref()),
            size: object.size,
            modified_ms: object.last_modified.timestamp_millis(),
        };
        Ok(objects.iter().filter(|object| !is_folder(object)).map(entry).collect())
    }

    fn create(&self, location: &str) -> Result<Box<dyn OutputFile>> {
        self.check(address(location)?.0)?;
        Ok(Box::new(Upload::new(self.clone(), location)))
    }

    async fn publish(&self, location: &str, content: Bytes, replace: bool) -> Result<bool> {
        let published = match replace {
            true => self.put(location, content.into()).await.map(|()| true),
            false => self.put_if_absent(location, content).await,
        };
        published.context(|| format!("cannot write {location}"))
    }

    async fn create_folder(&self, folder: &str) -> Result<()> {
        self.publish(&join(folder, FOLDER_MARKER), Bytes::new(), true).await.map(drop)
    }

    async fn remove_empty_folder(&self, folder: &str) -> Result<bool> {
        let files = self.walk(folder, Links::Skip).await?;
        let is_empty = files.iter().all(|file| split(&file.location).1 == FOLDER_MARKER);
        for marker in files.iter().filter(|_| is_empty) {
            self.delete(&marker.location).await?;
        }
        Ok(is_empty)
    }

    async fn delete(&self, location: &str) -> Result<()> {
        let deleted = self.request(location, |store, key| async move { store.delete(&key).await }).await;
        unless_missing(deleted).map(drop).context(|| format!("cannot delete {location}"))
    }

    fn discard(&self, locations: &[String]) {
        if locations.is_empty() {
            return;
        }
        let (this, locations) = (self.clone(), stream::iter(locations.to_vec()));
        self.stores.clean_up(locations.for_each_concurrent(MAX_CONCURRENT_REQUESTS, move |location| {
            let this = this.clone();
            async move {
                this.delete(&location).await.unwrap_or_else(|error| tracing::warn!("an unused file stays: {error}"))
            }
        }));
    }
}
