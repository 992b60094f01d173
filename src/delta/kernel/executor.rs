//! Runs the kernel's I/O on the session's runtime, of whichever flavour that is.

use delta_kernel::{KernelError, KernelResult};
use delta_kernel_default_engine::executor::TaskExecutor;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::runtime::{EnterGuard, Handle};

use crate::threads::BlockingPool;

#[derive(Debug)]
pub(super) struct Executor(Handle);

impl Executor {
    pub fn new() -> Self {
        Self(Handle::current())
    }
}

impl TaskExecutor for Executor {
    type Guard<'a> = EnterGuard<'a>;

    /// On the calling thread, which is one of the log's pool. The kernel blocks again inside some tasks, which Tokio's
    /// own `block_on` forbids.
    fn block_on<T>(&self, task: T) -> T::Output
    where
        T: Future + Send + 'static,
        T::Output: Send + 'static,
    {
        let _entered = self.0.enter();
        pollster::block_on(task)
    }

    fn spawn<F: Future<Output = ()> + Send + 'static>(&self, task: F) {
        self.0.spawn(task);
    }

    fn spawn_blocking<T, R>(&self, task: T) -> BoxFuture<'_, KernelResult<R>>
    where
        T: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        BlockingPool::Disk.run(task).map(|joined| joined.map_err(KernelError::generic_err)).boxed()
    }

    fn enter(&self) -> Self::Guard<'_> {
        self.0.enter()
    }
}
