//! What the process may use, and the memory pool and the threads that fit into that.

use std::io;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};
use tokio::runtime::{Builder, Handle, Runtime};

use crate::error::Result;
use crate::storage::LendingPool;
use crate::threads::no_thread;
use crate::write::open_file_limit;

/// The rest is for what DataFusion does not count, such as batches on their way between operators.
const POOL_PERCENT: u64 = 70;

/// DataFusion recurses as deep as an expression is long. This is enough for a statement at the parser's limits, and
/// only the pages that are used cost memory.
pub(crate) const STACK_BYTES: usize = if cfg!(debug_assertions) { 192 << 20 } else { 64 << 20 };
const MAX_THREADS: usize = 256;
/// For a writer's file, a scan's, and their spills.
const OPEN_FILES_PER_THREAD: u64 = 8;
/// For DataFusion's spill files, and for looking up hosts. Our own blocking work is in `threads.rs`.
const MAX_BLOCKING_THREADS: usize = 8;

/// The limit of `ulimit -v` or `ulimit -d`, whichever is lower.
fn address_space_limit() -> u64 {
    #[cfg(unix)]
    let limits = [rlimit::Resource::AS, rlimit::Resource::DATA].map(|resource| resource.get_soft().unwrap_or(u64::MAX));
    #[cfg(not(unix))]
    let limits = [u64::MAX];
    limits.into_iter().fold(u64::MAX, u64::min)
}

/// The lowest limit of the control groups that `membership`, the text of `/proc/self/cgroup`, names, and of those above.
fn cgroup_limit(membership: &str, mount: &Path) -> Option<u64> {
    let limit_of = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => (mount.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let read = |group: &Path| std::fs::read_to_string(root.join(group).join(file)).ok()?.trim().parse::<u64>().ok();
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(read).min()
    };
    membership.lines().filter_map(limit_of).min()
}

fn default_memory_limit() -> usize {
    let machine =
        System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()));
    let membership = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits = [
        Some(machine.total_memory()).filter(|bytes| *bytes > 0),
        cgroup_limit(&membership, Path::new("/sys/fs/cgroup")),
        // Code, stacks and what the allocator sets aside count towards this limit, though they are mostly never touched.
        Some(address_space_limit() / 3),
    ];
    let lowest = limits.into_iter().flatten().fold(u64::MAX, u64::min);
    usize::try_from(lowest / 100 * POOL_PERCENT).unwrap_or(usize::MAX)
}

/// Engines with no limit of their own share one pool, so that together they stay within what the process may use.
///
/// It serves whoever asks first. Equal shares would make a query spill while most of the machine's memory is free.
pub(super) fn default_pool() -> Arc<dyn MemoryPool> {
    static POOL: LazyLock<Arc<dyn MemoryPool>> =
        LazyLock::new(|| LendingPool::over(Arc::new(GreedyMemoryPool::new(default_memory_limit()))));
    Arc::clone(&*POOL)
}

/// As many as are wanted, unless their stacks or their files would not fit the process's limits.
fn affordable_threads(wanted: usize, address_space: u64, open_files: u64) -> usize {
    let affordable = (address_space / 4 / STACK_BYTES as u64).min(open_files / OPEN_FILES_PER_THREAD);
    wanted.min(usize::try_from(affordable).unwrap_or(usize::MAX)).clamp(1, MAX_THREADS)
}

pub(super) fn build_runtime(threads: Option<NonZeroUsize>) -> io::Result<Runtime> {
    let wanted = threads.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
    Builder::new_multi_thread()
        .thread_name("nunatak")
        .worker_threads(affordable_threads(wanted, address_space_limit(), open_file_limit()))
        .max_blocking_threads(MAX_BLOCKING_THREADS)
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()
}

/// It lives as long as the process, so a commit that was sent goes on when its engine is dropped.
pub(super) fn default_runtime() -> Result<Handle> {
    static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| build_runtime(None));
    RUNTIME.as_ref().map(|runtime| runtime.handle().clone()).map_err(no_thread)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_of_any_enclosing_cgroup_counts() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("user.slice/memory.max", "5000\n"),
            ("user.slice/job/memory.max", "max\n"),
            ("memory/docker/memory.limit_in_bytes", "3000\n"),
        ] {
            let path = mount.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, limit).unwrap();
        }
        assert_eq!(cgroup_limit("0::/user.slice/job\n", mount.path()), Some(5000));
        assert_eq!(cgroup_limit("5:cpu:/user.slice\n4:blkio,memory:/docker/abc\n", mount.path()), Some(3000));
        assert_eq!(cgroup_limit("0::/other\n", mount.path()), None);
    }

    #[test]
    fn threads_are_bounded_for_any_core_count() {
        assert_eq!(affordable_threads(24, u64::MAX, 1024), 24);
        assert_eq!(affordable_threads(4096, u64::MAX, u64::MAX), MAX_THREADS);
        assert_eq!(affordable_threads(192, u64::MAX, 256), 32);
        assert_eq!(affordable_threads(192, 12 * STACK_BYTES as u64, 1024), 3);
        assert_eq!(affordable_threads(192, 1 << 20, 1), 1);
    }
}
