//! Lets only so many statements start at once as the memory limit can serve.
//!
//! A sort or a join needs some memory that it cannot spill. If hundreds start together, each gets too little and fails,
//! though all would succeed in turn.

use std::sync::Arc;
use std::time::Duration;

use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

const BYTES_PER_SLOT: usize = 256 << 20;
const MIN_SLOTS: usize = 4;
const CHECK_EVERY: Duration = Duration::from_millis(250);
/// After this many checks a statement starts anyway, since those that run may be waiting for it.
const MAX_CHECKS: usize = 120;

#[derive(Debug)]
pub(super) struct Admission {
    pool: Arc<dyn MemoryPool>,
    limit: usize,
    slots: Arc<Semaphore>,
    /// Held by the statement that is next.
    queue: Mutex<()>,
}

impl Admission {
    pub fn new(pool: &Arc<dyn MemoryPool>) -> Self {
        let limit = if let MemoryLimit::Finite(bytes) = pool.memory_limit() { bytes } else { usize::MAX };
        let slots = (limit / BYTES_PER_SLOT).clamp(MIN_SLOTS, Semaphore::MAX_PERMITS);
        Self { pool: Arc::clone(pool), limit, slots: Arc::new(Semaphore::new(slots)), queue: Mutex::new(()) }
    }

    /// Waits for a slot, in the order of arrival. The slots may be held by statements that only wait, such as for an
    /// application's stream. So while half the memory is free, a few statements each second start without one.
    pub async fn admit(&self) -> Option<OwnedSemaphorePermit> {
        let _next = self.queue.lock().await;
        for _ in 0..MAX_CHECKS {
            match timeout(CHECK_EVERY, Arc::clone(&self.slots).acquire_owned()).await {
                Ok(slot) => return slot.ok(),
                Err(_) if self.pool.reserved() < self.limit / 2 => break,
                Err(_) => {}
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryConsumer};

    use super::*;

    #[tokio::test]
    async fn a_statement_waits_for_a_slot_only_while_memory_is_short() {
        let pool: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(100));
        let admission = Admission::new(&pool);
        let mut slots = futures::future::join_all([(); MIN_SLOTS].map(|()| admission.admit())).await;
        assert!(slots.iter().all(Option::is_some));
        assert!(admission.admit().await.is_none());

        let memory = MemoryConsumer::new("sort").register(&pool);
        memory.grow(60);
        let mut waiting = Box::pin(admission.admit());
        assert!(timeout(CHECK_EVERY * 3, &mut waiting).await.is_err());
        slots.pop();
        assert!(waiting.await.is_some());
    }
}
