//! The threads on which work may block, apart from those that run tasks.
//!
//! Work that blocks can wait for other work that does: a checkpoint of a table's log waits for the disk to sync its
//! file. In one bounded pool, the waiters could fill it and keep out what they wait for. So
//! each kind of work has a pool of its own, and none waits for work of its own kind. The pools belong to the process,
//! because a plan can run on an application's runtime, with no engine at hand.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use tokio::runtime::{Builder, Handle, Runtime};

use crate::error::{Error, ErrorKind, Result, task_failed};

#[derive(Debug, Clone, Copy)]
pub(crate) enum BlockingPool {
    /// Syncs files and walks folders. It waits for nothing else.
    Disk,
    /// Runs the statements of a SQL catalog.
    Catalog,
    /// Replays and checkpoints a table's log, through a library whose calls block.
    #[cfg_attr(not(feature = "delta"), allow(dead_code))]
    Log,
    /// Reads CSV and JSON files.
    Text,
}

impl BlockingPool {
    /// Its threads' name, the most that it starts, and the size of their stacks. An idle thread ends after ten seconds.
    fn limits(self) -> (&'static str, usize, usize) {
        match self {
            Self::Disk => ("nunatak-disk", 64, 1 << 20),
            Self::Catalog => ("nunatak-catalog", 32, 2 << 20),
            Self::Log => ("nunatak-log", 16, 8 << 20),
            Self::Text => ("nunatak-text", 256, 2 << 20),
        }
    }

    /// Runs `work` to its end, even if the future is dropped. It can block on futures of the caller's runtime.
    pub async fn run<T: Send + 'static>(self, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        static POOLS: [OnceLock<std::io::Result<Runtime>>; 4] = [const { OnceLock::new() }; 4];
        let (name, threads, stack_bytes) = self.limits();
        // Only the blocking threads of these runtimes are used.
        let build = || {
            Builder::new_current_thread()
                .thread_name(name)
                .max_blocking_threads(threads)
                .thread_stack_size(stack_bytes)
                .build()
        };
        let pool = POOLS[self as usize].get_or_init(build).as_ref().map_err(no_thread)?;
        let caller = Handle::current();
        let in_caller = move || {
            let _entered = caller.enter();
            work()
        };
        // Tokio panics if it cannot start a pool's first thread.
        let task = catch_unwind(AssertUnwindSafe(|| pool.spawn_blocking(in_caller)))
            .map_err(|_| no_thread("the system refused"))?;
        task.await.map_err(task_failed)
    }
}

pub(crate) fn no_thread(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::ResourceExhausted, format!("cannot start a thread: {cause}"))
}
