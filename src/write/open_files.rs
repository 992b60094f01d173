//! Shares out the files that the process may have open, among all its writers.

use std::sync::LazyLock;

use tokio::sync::{Semaphore, SemaphorePermit};

/// Writers take up to one part in this many of the limit. The rest is for scans, spills, sockets and the application.
const PARTS_OF_LIMIT: u64 = 4;

static SPARE: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new((open_file_limit() / PARTS_OF_LIMIT).min(1 << 16) as usize));

/// The most files that the process may have open.
pub(crate) fn open_file_limit() -> u64 {
    #[cfg(unix)]
    if let Ok(limit) = rlimit::Resource::NOFILE.get_soft() {
        return limit;
    }
    u64::MAX
}

/// The files that one writer may have open, until this is dropped.
pub(super) struct OpenFiles(Option<SemaphorePermit<'static>>);

impl OpenFiles {
    /// Up to `wanted`, and always one. It never waits, because a writer that waited would hold up those with the files.
    pub fn take(wanted: usize) -> Self {
        let extra = wanted.saturating_sub(1).min(SPARE.available_permits());
        Self(SPARE.try_acquire_many(extra as u32).ok())
    }

    pub fn count(&self) -> usize {
        1 + self.0.as_ref().map_or(0, SemaphorePermit::num_permits)
    }
}
