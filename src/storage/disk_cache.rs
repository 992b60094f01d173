//! An optional cache, on a local disk, of the data files that were read from buckets. Several processes can share its folder.
//!
//! A file's blocks are named by a hash of its location and its last bytes. Those bytes always come from the bucket, so a
//! session finds only the blocks of files that its own credentials can read, and never those of a file that was replaced.
//!
//! The cache only saves time. A block that is missing or damaged is read from the bucket, and one that cannot be stored is not.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use parking_lot::Mutex;
use sha1::{Digest, Sha1};

use super::Storage;
use crate::error::{Context, Error, Result};
use crate::threads::BlockingPool;

const BLOCK_BYTES: u64 = 1 << 20;
/// Only files with this extension are ever removed from the folder.
const EXTENSION: &str = "nunatak-block";

#[derive(Debug)]
pub(crate) struct DiskCache {
    folder: PathBuf,
    capacity: u64,
    /// How much may be stored before the folder is measured again. Other processes add to it too.
    allowance: Mutex<u64>,
}

/// What the cache may have of one file.
#[derive(Debug)]
pub(crate) struct CachedFile {
    cache: Arc<DiskCache>,
    name: String,
    size: u64,
}

impl DiskCache {
    pub fn open(folder: &Path, capacity: u64) -> Result<Self> {
        if capacity < 16 * BLOCK_BYTES {
            return Err(Error::invalid("a disk cache needs at least 16 MB"));
        }
        fs::create_dir_all(folder).context(|| format!("cannot make the disk cache {}", folder.display()))?;
        Ok(Self { folder: std::path::absolute(folder)?, capacity, allowance: Mutex::new(0) })
    }

    /// Removes the blocks that were used longest ago, until an eighth of the capacity is free.
    fn make_room(&self) -> io::Result<u64> {
        let block = |entry: fs::DirEntry| {
            let metadata =
                entry.metadata().ok().filter(|_| entry.path().extension().is_some_and(|own| own == EXTENSION))?;
            Some((metadata.modified().ok()?, metadata.len(), entry.path()))
        };
        let mut blocks: Vec<_> = self.folder.read_dir()?.flatten().filter_map(block).collect();
        blocks.sort_unstable();
        let (mut used, room) = (blocks.iter().map(|(_, bytes, _)| bytes).sum::<u64>(), self.capacity / 8);
        for (_, bytes, path) in blocks {
            if used + room <= self.capacity {
                break;
            }
            // Another process may have removed it.
            fs::remove_file(path)
                .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
            used -= bytes;
        }
        Ok(room)
    }
}

impl Storage {
    /// `tail` is the end of a data file of `size` bytes, as this handle has just read it.
    pub async fn cached_file(&self, location: &str, size: u64, tail: &[u8]) -> Option<Arc<CachedFile>> {
        let cache = Arc::clone(self.disk_cache.as_ref().filter(|_| self.is_remote(location))?);
        let (location, mut properties) = (self.resolve(location), self.properties());
        if let Some(lease) = &self.io.buckets.lease {
            properties = properties.under(&lease.grant().await.properties(&location));
        }
        // Whatever can choose the server is part of the name, so that nobody's own server fills the blocks of another's file.
        let server = (properties.without_credentials().0, properties.get("adls.connection-string"));
        let place = format!("{:?}", (server, location, size));
        let name = Sha1::new_with_prefix(place)
            .chain_update(tail)
            .finalize()
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        Some(Arc::new(CachedFile { cache, name, size }))
    }
}

impl CachedFile {
    fn path(&self, block: u64) -> PathBuf {
        self.cache.folder.join(format!("{}-{block}.{EXTENSION}", self.name))
    }

    fn bytes_of(&self, block: u64) -> Range<u64> {
        block * BLOCK_BYTES..self.size.min((block + 1) * BLOCK_BYTES)
    }

    /// A block is stored with its checksum after it, so it needs no sync and may be read while it is written.
    fn load(&self, block: u64) -> Option<Bytes> {
        let (mut file, mut content) = (File::open(self.path(block)).ok()?, Vec::new());
        file.read_to_end(&mut content).ok()?;
        let (bytes, checksum) = content.split_last_chunk()?;
        let (length, whole) = (bytes.len(), self.bytes_of(block));
        if length as u64 != whole.end - whole.start || crc32fast::hash(bytes).to_le_bytes() != *checksum {
            return None;
        }
        // If this fails, the block is only evicted sooner.
        let _ = file.set_modified(SystemTime::now());
        Some(Bytes::from(content).slice(..length))
    }

    fn store(&self, block: u64, content: &[u8]) -> io::Result<()> {
        let (checksum, mut allowance) = (crc32fast::hash(content).to_le_bytes(), self.cache.allowance.lock());
        let bytes = (content.len() + checksum.len()) as u64;
        *allowance = if *allowance < bytes { self.cache.make_room()? } else { *allowance } - bytes;
        drop(allowance);
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        // A new file, so that nothing is written through a link that someone has put in its place.
        let _ = fs::remove_file(self.path(block));
        let mut file = options.write(true).create_new(true).open(self.path(block))?;
        file.write_all(content).and_then(|()| file.write_all(&checksum))
    }

    /// As [`Storage::read_ranges`].
    pub async fn read(
        self: &Arc<Self>,
        storage: &Storage,
        location: &str,
        ranges: &[Range<u64>],
    ) -> Result<Vec<Bytes>> {
        if ranges.is_empty() || ranges.iter().any(|range| range.is_empty() || range.end > self.size) {
            return storage.read_ranges(location, ranges).await;
        }
        let blocks_of = |range: &Range<u64>| range.start / BLOCK_BYTES..range.end.div_ceil(BLOCK_BYTES);
        let (wanted, file): (BTreeSet<_>, _) = (ranges.iter().flat_map(blocks_of).collect(), Arc::clone(self));
        let load = move || wanted.into_iter().map(|block| (block, file.load(block))).collect();
        let mut blocks: BTreeMap<_, _> = BlockingPool::Disk.run(load).await?;
        let missing: Vec<_> = blocks.iter().filter(|(_, kept)| kept.is_none()).map(|(block, _)| *block).collect();
        if !missing.is_empty() {
            let spans: Vec<_> = missing.iter().map(|block| self.bytes_of(*block)).collect();
            let fetched: Vec<_> = missing.into_iter().zip(storage.read_ranges(location, &spans).await?).collect();
            blocks.extend(fetched.iter().map(|(block, content)| (*block, Some(content.clone()))));
            let file = Arc::clone(self);
            let store = move || fetched.iter().try_for_each(|(block, content)| file.store(*block, content));
            if let Err(error) = BlockingPool::Disk.run(store).await? {
                tracing::debug!("cannot write to the disk cache: {error}");
            }
        }
        let cut = |range: &Range<u64>| {
            let part = |block: u64| {
                let own = self.bytes_of(block);
                let [start, end] =
                    [range.start.max(own.start), range.end.min(own.end)].map(|at| (at - own.start) as usize);
                blocks.get(&block)?.as_ref()?.get(start..end)
            };
            Some(Bytes::from(blocks_of(range).map(part).collect::<Option<Vec<_>>>()?.concat()))
        };
        ranges.iter().map(cut).collect::<Option<_>>().ok_or_else(|| Error::invalid(format!("{location} is cut short")))
    }
}
