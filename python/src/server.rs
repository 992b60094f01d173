//! A server inside the Python process, for `nunatak.spark`.

use std::path::PathBuf;

use nunatak::server::ServerOptions;
use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::errors::raised;
use crate::threads::Threads;

struct Serving {
    /// The server stops when this is dropped.
    keeps_going: oneshot::Sender<()>,
    task: JoinHandle<nunatak::Result<()>>,
}

#[pyclass(frozen)]
pub struct Server {
    #[pyo3(get)]
    port: u16,
    #[pyo3(get)]
    token: String,
    serving: Mutex<Option<Serving>>,
    threads: Threads,
}

#[pymethods]
impl Server {
    #[new]
    fn new(py: Python<'_>, warehouse: PathBuf, memory_limit: Option<usize>) -> PyResult<Self> {
        let (threads, mut options) = (Threads::get()?, ServerOptions::default());
        options.listen = "127.0.0.1:0".to_owned();
        // A notebook keeps its views however long it is left alone.
        options.idle_timeout = std::time::Duration::MAX;
        let engine = threads.engine(&warehouse, memory_limit)?;
        let bind = async move { nunatak::server::Server::bind(engine.open()?, options).await };
        let server = threads.wait(py, bind)?.map_err(raised)?;
        let (port, token, (keeps_going, dropped)) = (server.address().port(), server.own_token(), oneshot::channel());
        let task = threads.handle()?.spawn(server.run(async move { dropped.await.unwrap_or_default() }));
        Ok(Self { port, token, serving: Mutex::new(Some(Serving { keeps_going, task })), threads })
    }

    /// Cancels the queries and waits for the writes.
    fn stop(&self, py: Python<'_>) -> PyResult<()> {
        let Some(Serving { keeps_going, task }) = self.serving.lock().take() else { return Ok(()) };
        drop(keeps_going);
        self.threads.wait(py, task)?.map_err(std::io::Error::other)?.map_err(raised)
    }
}
