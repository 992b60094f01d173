//! The bytes of a file in a bucket that a split has fetched, so that it asks for none twice.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::storage::{CachedFile, Storage, coalesced};

#[derive(Debug, Default)]
pub(super) struct Fetched {
    /// Each with its offset.
    parts: Mutex<Vec<(u64, Bytes)>>,
    pub on_disk: OnceLock<Arc<CachedFile>>,
    /// Without one, only what is put here is kept.
    reservation: Mutex<Option<MemoryReservation>>,
}

fn cut(parts: &[(u64, Bytes)], range: &Range<u64>) -> Option<Bytes> {
    let holds = |(start, content): &&(u64, Bytes)| *start <= range.start && range.end <= start + content.len() as u64;
    let (start, content) = parts.iter().find(holds).filter(|_| range.start <= range.end)?;
    Some(content.slice((range.start - start) as usize..(range.end - start) as usize))
}

pub(super) fn total_bytes(ranges: &[Range<u64>]) -> usize {
    ranges.iter().map(|range| range.end.saturating_sub(range.start) as usize).fold(0, usize::saturating_add)
}

impl Fetched {
    pub fn put(&self, offset: u64, content: Bytes) {
        self.parts.lock().push((offset, content));
    }

    /// From here on it keeps what it reads, as far as the pool allows.
    pub fn charge_to(&self, pool: &Arc<dyn MemoryPool>) {
        let reservation = MemoryConsumer::new("ReadAhead").with_can_spill(true).register(pool);
        let mut parts = self.parts.lock();
        parts.retain(|(_, content)| reservation.try_grow(content.len()).is_ok());
        *self.reservation.lock() = Some(reservation);
    }

    fn may_keep(&self, spans: &[Range<u64>]) -> bool {
        self.reservation.lock().as_ref().is_some_and(|held| held.try_grow(total_bytes(spans)).is_ok())
    }

    /// The requests that would get what it lacks of these.
    pub fn missing(&self, ranges: &[Range<u64>]) -> Vec<Range<u64>> {
        let parts = self.parts.lock();
        coalesced(&ranges.iter().filter(|range| cut(&parts, range).is_none()).cloned().collect::<Vec<_>>())
    }

    async fn download(&self, storage: &Storage, path: &str, spans: &[Range<u64>]) -> Result<Vec<Bytes>> {
        match self.on_disk.get() {
            Some(file) => file.read(storage, path, spans).await,
            None => storage.read_ranges(path, spans).await,
        }
    }

    /// Does nothing if the pool has no room.
    pub async fn fetch(&self, storage: &Storage, path: &str, spans: &[Range<u64>]) -> Result<()> {
        if !spans.is_empty() && self.may_keep(spans) {
            let contents = self.download(storage, path, spans).await?;
            self.parts.lock().extend(spans.iter().map(|span| span.start).zip(contents));
        }
        Ok(())
    }

    pub async fn read(&self, storage: &Storage, path: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let spans = self.missing(ranges);
        let mut fresh: Vec<_> =
            spans.iter().map(|span| span.start).zip(self.download(storage, path, &spans).await?).collect();
        let may_keep = self.may_keep(&spans);
        let mut parts = self.parts.lock();
        let find = |range: &Range<u64>| {
            cut(&fresh, range).or_else(|| cut(&parts, range)).or((range.start == range.end).then(Bytes::new))
        };
        let found = ranges.iter().map(find).collect::<Option<_>>();
        if may_keep {
            parts.append(&mut fresh);
        }
        found.ok_or_else(|| Error::invalid(format!("cannot read {path}: a page ends before it starts")))
    }
}
