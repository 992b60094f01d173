//! Sends each location to the disk or to its bucket.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;

use super::bucket::Buckets;
use super::location::{below, is_remote};
use super::{FileEntry, FileIo, FolderEntry, Links, OutputFile, Turn};
use crate::error::Result;

#[derive(Debug, Clone)]
pub(super) struct Router {
    pub disk: Arc<dyn FileIo>,
    pub buckets: Buckets,
    /// By location, the files that are read and listed in the place of ones that may not be there yet.
    pub stand_ins: Option<Arc<Mutex<HashMap<String, FileEntry>>>>,
}

impl Router {
    fn stand_in(&self, location: &str) -> Option<String> {
        Some(self.stand_ins.as_ref()?.lock().get(location)?.location.clone())
    }

    fn with_stand_ins(&self, folder: &str, mut files: Vec<FileEntry>) -> Vec<FileEntry> {
        if let Some(stand_ins) = self.stand_ins.as_ref().map(|all| all.lock()) {
            files.retain(|file| !stand_ins.contains_key(&file.location));
            let inside = stand_ins.iter().filter(|(location, _)| below(folder, location).is_some());
            files.extend(inside.map(|(location, file)| FileEntry { location: location.clone(), ..*file }));
        }
        files
    }

    fn to(&self, location: &str) -> &dyn FileIo {
        if is_remote(location) { &self.buckets } else { &*self.disk }
    }
}

#[async_trait]
impl FileIo for Router {
    async fn read(&self, location: &str) -> Result<Bytes> {
        self.to(location).read(self.stand_in(location).as_deref().unwrap_or(location)).await
    }

    async fn read_ranges(&self, location: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.to(location).read_ranges(location, ranges).await
    }

    async fn version(&self, location: &str) -> Result<Option<String>> {
        self.to(location).version(self.stand_in(location).as_deref().unwrap_or(location)).await
    }

    async fn list(&self, folder: &str) -> Result<Vec<FolderEntry>> {
        self.to(folder).list(folder).await
    }

    async fn walk(&self, folder: &str, links: Links) -> Result<Vec<FileEntry>> {
        Ok(self.with_stand_ins(folder, self.to(folder).walk(folder, links).await?))
    }

    async fn walk_after(&self, folder: &str, offset: &str) -> Result<Vec<FileEntry>> {
        Ok(self.with_stand_ins(folder, self.to(folder).walk_after(folder, offset).await?))
    }

    async fn take_turn(&self, folder: &str) -> Turn {
        self.to(folder).take_turn(folder).await
    }

    fn create(&self, location: &str) -> Result<Box<dyn OutputFile>> {
        self.to(location).create(location)
    }

    async fn publish(&self, location: &str, content: Bytes, replace: bool) -> Result<bool> {
        self.to(location).publish(location, content, replace).await
    }

    async fn create_folder(&self, folder: &str) -> Result<()> {
        self.to(folder).create_folder(folder).await
    }

    async fn remove_empty_folder(&self, folder: &str) -> Result<bool> {
        self.to(folder).remove_empty_folder(folder).await
    }

    async fn delete(&self, location: &str) -> Result<()> {
        self.to(location).delete(location).await
    }

    fn discard(&self, locations: &[String]) {
        let (remote, local): (Vec<_>, Vec<_>) = locations.iter().cloned().partition(|location| is_remote(location));
        self.disk.discard(&local);
        self.buckets.discard(&remote);
    }
}
