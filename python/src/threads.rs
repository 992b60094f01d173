//! All work runs on the engine's threads, whose stacks fit any statement. Python's thread only waits, without the GIL.

use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use nunatak::{Engine, EngineBuilder};
use parking_lot::Mutex;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tokio::runtime::{Handle, Runtime};

use crate::errors::raised;

/// How soon Ctrl-C is noticed.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// The one runtime of the process.
#[derive(Clone, Copy)]
pub struct Threads {
    runtime: &'static Runtime,
    process: u32,
}

impl Threads {
    pub fn get() -> PyResult<Self> {
        static STARTED: Mutex<Option<Threads>> = Mutex::new(None);
        let mut started = STARTED.lock();
        if let Some(threads) = *started {
            return threads.handle().map(|_| threads);
        }
        let runtime = Box::leak(Box::new(Engine::runtime(None).map_err(raised)?));
        Ok(*started.insert(Self { runtime, process: std::process::id() }))
    }

    /// A forked process has none of the threads, and shares its parent's locks and connections.
    pub fn handle(self) -> PyResult<&'static Handle> {
        match self.process == std::process::id() {
            true => Ok(self.runtime.handle()),
            false => Err(PyRuntimeError::new_err(
                "Nunatak cannot run in a process that was forked after it had started; use multiprocessing's method spawn",
            )),
        }
    }

    pub fn engine(self, warehouse: &Path, memory_limit: Option<usize>) -> PyResult<EngineBuilder> {
        let engine = Engine::builder(warehouse).with_runtime(self.handle()?.clone()).with_user_configuration();
        Ok(memory_limit.into_iter().fold(engine, EngineBuilder::with_memory_limit))
    }

    /// Drops `work` if a signal's handler raises an exception first, as that of Ctrl-C does.
    pub fn wait<T: Send + 'static>(
        self,
        py: Python<'_>,
        work: impl Future<Output = T> + Send + 'static,
    ) -> PyResult<T> {
        let (sender, mut receiver) = mpsc::channel();
        let task = self.handle()?.spawn(async move { drop(sender.send(work.await)) });
        loop {
            let receiver = &mut receiver;
            match py.detach(move || receiver.recv_timeout(SIGNAL_INTERVAL)) {
                Ok(done) => return Ok(done),
                Err(RecvTimeoutError::Timeout) => py.check_signals().inspect_err(|_| task.abort())?,
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(PyRuntimeError::new_err("a task of Nunatak has failed"));
                }
            }
        }
    }

    /// Dropping a deep plan needs a deep stack too. It waits, because the value may hold Python's memory, which must be
    /// given back before Python ends.
    pub fn release(self, value: impl Send + 'static) {
        match self.handle() {
            Ok(handle) => {
                let task = handle.spawn(async move { drop(value) });
                Python::try_attach(|py| py.detach(|| drop(futures::executor::block_on(task))));
            }
            Err(_) => std::mem::forget(value),
        }
    }
}
