//! A memory pool that lends what statements do not need to a cache, and takes it back first.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Weak};

use datafusion::common::{Result, human_readable_size, resources_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use parking_lot::Mutex;

/// The cache takes at most one part in this many of the limit.
const PARTS_OF_LIMIT: usize = 4;
/// For an application's pool that states no limit.
const ASSUMED_LIMIT: usize = 4 << 30;
/// Operators that can spill leave one part in this many to those that cannot.
const PARTS_OF_RESERVE: usize = 8;

/// Something that can be made again.
pub(crate) trait Evictable: Send + Sync {
    fn evict(&self);
}

/// When an entry was last used, and a number of its own.
pub(crate) type Age = (u64, u64);

#[derive(Debug)]
pub(crate) struct LendingPool {
    pool: Arc<dyn MemoryPool>,
    limit: Option<usize>,
    /// It is charged to `pool` itself, so that growing it evicts nothing.
    lent: MemoryReservation,
    entries: Mutex<BTreeMap<Age, Weak<dyn Evictable>>>,
}

impl LendingPool {
    pub fn over(pool: Arc<dyn MemoryPool>) -> Arc<dyn MemoryPool> {
        if pool.is::<Self>() {
            return pool;
        }
        let limit = if let MemoryLimit::Finite(bytes) = pool.memory_limit() { Some(bytes) } else { None };
        let lent = MemoryConsumer::new("ColumnCache").register(&pool);
        Arc::new(Self { pool, limit, lent, entries: Mutex::default() })
    }

    /// Evicts for it only the entries that have not been used since `unused_since`.
    pub fn lend(&self, bytes: usize, unused_since: u64) -> bool {
        let limit = self.limit.unwrap_or(ASSUMED_LIMIT);
        while self.lent.size() + bytes > limit / PARTS_OF_LIMIT {
            if bytes > limit / PARTS_OF_LIMIT || !self.evict_oldest(unused_since) {
                return false;
            }
        }
        // Statements that need half of the memory may soon need more.
        self.limit.is_none_or(|limit| self.pool.reserved() < limit / 2) && self.lent.try_grow(bytes).is_ok()
    }

    /// Corrects what was lent for an entry, once its size is known.
    pub fn settle(&self, lent: usize, used: usize) {
        self.lent.grow(used.saturating_sub(lent));
        self.lent.shrink(lent.saturating_sub(used));
    }

    /// Records that an entry was used. `None` stands for an entry that is new, or gone.
    pub fn move_entry(&self, from: Option<Age>, to: Option<(Age, Weak<dyn Evictable>)>) {
        let mut entries = self.entries.lock();
        from.and_then(|age| entries.remove(&age));
        entries.extend(to);
    }

    fn evict_oldest(&self, unused_since: u64) -> bool {
        let mut entries = self.entries.lock();
        let oldest = entries.first_entry().filter(|entry| entry.key().0 < unused_since).map(|entry| entry.remove());
        // An entry calls back when it is evicted or dropped.
        drop(entries);
        oldest.inspect(|entry| entry.upgrade().iter().for_each(|entry| entry.evict())).is_some()
    }

    fn try_once(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        // An operator that holds nothing has nothing to spill.
        if let Some(limit) = self.limit.filter(|_| reservation.consumer().can_spill() && reservation.size() > 0)
            && self.pool.reserved().saturating_add(bytes) > limit - limit / PARTS_OF_RESERVE
        {
            let (name, [held, wanted]) =
                (reservation.consumer().name(), [reservation.size(), bytes].map(human_readable_size));
            let limit = human_readable_size(limit);
            return resources_err!(
                "{name} holds {held} and needs {wanted} more, which is not left for it under a limit of {limit}"
            );
        }
        self.pool.try_grow(reservation, bytes)
    }
}

impl fmt::Display for LendingPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.pool, f)
    }
}

impl MemoryPool for LendingPool {
    fn name(&self) -> &str {
        self.pool.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.pool.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.pool.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.pool.grow(reservation, bytes);
        while self.lent.size() > 0
            && self.limit.is_some_and(|limit| self.pool.reserved() > limit)
            && self.evict_oldest(u64::MAX)
        {}
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.pool.shrink(reservation, bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        loop {
            match self.try_once(reservation, bytes) {
                Err(_) if self.evict_oldest(u64::MAX) => {}
                outcome => return outcome,
            }
        }
    }

    fn reserved(&self) -> usize {
        self.pool.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.pool.memory_limit()
    }
}
