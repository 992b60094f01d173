//! The memory pool of an engine whose limit the user has set.

use std::fmt;

use datafusion::common::{Result, human_readable_size, resources_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use parking_lot::Mutex;

/// Gives equal shares to the operators that can spill, and never more than its limit to all operators together. While half
/// of the pool is free, an operator can have more than its share, since many of the others will never ask for theirs.
///
/// DataFusion's `FairSpillPool` does not suit many statements at once. It checks each share only as it grows, so early
/// statements keep their large shares and the total passes the limit. And once the shares are smaller than a batch,
/// it refuses operators that have nothing to spill, however much is free.
#[derive(Debug)]
pub(super) struct SharedPool {
    limit: usize,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    spilling_consumers: usize,
    spillable: usize,
    unspillable: usize,
}

impl State {
    fn bytes_of(&mut self, reservation: &MemoryReservation) -> &mut usize {
        if reservation.consumer().can_spill() { &mut self.spillable } else { &mut self.unspillable }
    }
}

impl SharedPool {
    pub fn new(limit: usize) -> Self {
        Self { limit, state: Mutex::default() }
    }
}

impl fmt::Display for SharedPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a limit of {}", human_readable_size(self.limit))
    }
}

impl MemoryPool for SharedPool {
    fn name(&self) -> &str {
        "nunatak"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.state.lock().spilling_consumers += usize::from(consumer.can_spill());
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.state.lock().spilling_consumers -= usize::from(consumer.can_spill());
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        *self.state.lock().bytes_of(reservation) += bytes;
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        *self.state.lock().bytes_of(reservation) -= bytes;
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let mut state = self.state.lock();
        let mut room = self.limit.saturating_sub(state.spillable + state.unspillable);
        let plenty = room.saturating_sub(self.limit / 2);
        // Refusing an operator that holds nothing would not make it spill, but fail.
        if reservation.consumer().can_spill() && reservation.size() > 0 {
            let share = self.limit.saturating_sub(state.unspillable) / state.spilling_consumers.max(1);
            room = room.min(share.saturating_sub(reservation.size()).max(plenty));
        }
        if bytes > room {
            let (name, [held, wanted, room]) =
                (reservation.consumer().name(), [reservation.size(), bytes, room].map(human_readable_size));
            return resources_err!(
                "{name} holds {held} and needs {wanted} more, but only {room} is left for it under {self}"
            );
        }
        *state.bytes_of(reservation) += bytes;
        Ok(())
    }

    fn reserved(&self) -> usize {
        let state = self.state.lock();
        state.spillable + state.unspillable
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.limit)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn idle_operators_leave_half_of_the_pool_to_a_busy_one() {
        let pool: Arc<dyn MemoryPool> = Arc::new(SharedPool::new(100));
        let all = [(); 10].map(|()| MemoryConsumer::new("sorter").with_can_spill(true).register(&pool));
        (0..50).for_each(|_| all[0].try_grow(1).unwrap());
        assert!(all[0].try_grow(1).is_err());
        (0..10).for_each(|_| all[1].try_grow(1).unwrap());
    }

    #[test]
    fn shares_are_equal_and_the_total_is_bounded() {
        let pool: Arc<dyn MemoryPool> = Arc::new(SharedPool::new(100));
        let sorter = || MemoryConsumer::new("sorter").with_can_spill(true).register(&pool);
        let early = sorter();
        early.try_grow(60).unwrap();
        let (late, idle) = (sorter(), [sorter(), sorter()]);
        assert!(early.try_grow(1).is_err(), "it is over its new share");
        assert!(late.try_grow(41).is_err(), "the total would pass the limit");
        late.try_grow(30).unwrap();
        assert!(late.try_grow(1).is_err(), "only its first batch may be larger than its share");
        drop((early, idle));
        late.try_grow(70).unwrap();
        assert_eq!(pool.reserved(), 100);
    }
}
