//! A session, and the rows of a statement.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use arrow_pyarrow::PyArrowType;
use futures::lock::Mutex;
use futures::{TryStreamExt, stream};
use nunatak::datafusion::arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use nunatak::datafusion::arrow::datatypes::Schema;
use nunatak::datafusion::arrow::ffi_stream::ArrowArrayStreamReader;
use nunatak::datafusion::common::{DataFusionError, ParamValues, ScalarValue, TableReference};
use nunatak::datafusion::datasource::MemTable;
use nunatak::datafusion::execution::SendableRecordBatchStream;
use nunatak::datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use nunatak::{CommitStatus, Dialect, ErrorClass, ErrorKind, StatementHandle, StatementKind};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::errors::{of_kind, raised};
use crate::threads::Threads;

#[pyclass(frozen)]
pub struct Session {
    /// `None` only while it is dropped.
    session: Option<Arc<nunatak::Session>>,
    threads: Threads,
}

impl Drop for Session {
    fn drop(&mut self) {
        self.threads.release(self.session.take());
    }
}

/// The one row of `values` has a column for each parameter.
fn parameters(values: &RecordBatch, are_named: bool) -> nunatak::Result<ParamValues> {
    let scalars = values.columns().iter().map(|column| ScalarValue::try_from_array(column, 0));
    let scalars = scalars.collect::<Result<Vec<_>, _>>()?;
    let names = values.schema_ref().fields().iter().map(|field| field.name().clone());
    Ok(if are_named { names.zip(scalars).collect::<Vec<_>>().into() } else { scalars.into() })
}

/// Python may have to make each batch, so a thread that may block asks for it.
fn stream_of(reader: ArrowArrayStreamReader) -> SendableRecordBatchStream {
    let schema = reader.schema();
    let next = |mut reader: ArrowArrayStreamReader| async move {
        let read = tokio::task::spawn_blocking(move || reader.next().map(|batch| batch.map(|batch| (batch, reader))));
        Ok(read.await.map_err(|error| DataFusionError::External(error.into()))?.transpose()?)
    };
    Box::pin(RecordBatchStreamAdapter::new(schema, stream::try_unfold(reader, next)))
}

impl Session {
    fn shared(&self) -> PyResult<Arc<nunatak::Session>> {
        self.threads.handle()?;
        self.session.clone().ok_or_else(|| PyValueError::new_err("the connection is closed"))
    }

    /// Cancels a statement. A commit that was sent goes on, and the exception then says how it has ended.
    fn interrupted(&self, py: Python<'_>, handle: StatementHandle, exception: PyErr) -> PyResult<PyErr> {
        handle.cancel();
        Ok(match self.threads.wait(py, async move { handle.commit_status().await })? {
            CommitStatus::Committed { .. } | CommitStatus::Staged => {
                PyErr::from_type(exception.get_type(py), "the statement had already made its change")
            }
            CommitStatus::Unknown(error) => raised(error),
            _ => exception,
        })
    }
}

#[pymethods]
impl Session {
    #[new]
    fn new(
        py: Python<'_>,
        warehouse: PathBuf,
        dialect: Option<&str>,
        read_only: bool,
        memory_limit: Option<usize>,
    ) -> PyResult<Self> {
        let (threads, dialect) = (Threads::get()?, dialect.map(str::parse::<Dialect>).transpose().map_err(raised)?);
        let engine = threads.engine(&warehouse, memory_limit)?;
        let session = threads.wait(py, async move { engine.open_session() })?.map_err(raised)?;
        dialect.into_iter().for_each(|dialect| session.set_dialect(dialect));
        if read_only {
            session.set_read_only();
        }
        Ok(Self { session: Some(Arc::new(session)), threads })
    }

    fn warnings(&self) -> PyResult<Vec<String>> {
        Ok(self.shared()?.engine().configuration_warnings().iter().map(ToString::to_string).collect())
    }

    fn is_in_transaction(&self) -> PyResult<bool> {
        Ok(self.shared()?.is_in_transaction())
    }

    /// `text` as a string literal of the session's dialect.
    fn literal(&self, text: &str) -> PyResult<String> {
        Ok(self.shared()?.dialect().string(text))
    }

    /// With `begins`, a query or a write opens a transaction if there is none.
    fn execute(
        &self,
        py: Python<'_>,
        sql: String,
        values: Option<PyArrowType<RecordBatch>>,
        are_named: bool,
        begins: bool,
    ) -> PyResult<Rows> {
        let (session, threads) = (self.shared()?, self.threads);
        let prepare = async move {
            let statement = session.prepare(&sql).await?;
            if begins
                && matches!(statement.kind(), StatementKind::Query | StatementKind::Write)
                && !session.is_in_transaction()
            {
                session.prepare("BEGIN").await?.collect().await?;
                return session.prepare(&sql).await;
            }
            Ok(statement)
        };
        let mut statement = threads.wait(py, prepare)?.map_err(raised)?;
        if let Some(PyArrowType(values)) = values {
            let places =
                statement.parameters().iter().filter_map(|own| own.name().parse().ok()).max().unwrap_or(0_usize);
            if !are_named && values.num_columns() > places {
                threads.release(statement);
                let cause = format!("the statement takes {places} parameters, and not {}", values.num_columns());
                return Err(of_kind(ErrorKind::InvalidInput, ErrorClass::InvalidStatement, cause));
            }
            let values = parameters(&values, are_named).map_err(raised)?;
            statement = threads.wait(py, statement.with_parameters(values))?.map_err(raised)?;
        }
        let (handle, is_write) = (statement.handle(), statement.kind() == StatementKind::Write);
        // Python would raise a late Ctrl-C by itself, without a word about the commit.
        let batches =
            match threads.wait(py, statement.execute()).and_then(|started| py.check_signals().map(|()| started)) {
                Ok(started) => started.map_err(raised)?,
                Err(exception) => return Err(self.interrupted(py, handle, exception)?),
            };
        let schema = Schema::clone(&batches.schema());
        Ok(Rows { schema, is_write, batches: Arc::new(Mutex::new(batches)), failure: OnceLock::new(), handle, threads })
    }

    fn register_table(&self, py: Python<'_>, name: &str, rows: PyArrowType<ArrowArrayStreamReader>) -> PyResult<()> {
        let schema = rows.0.schema();
        let batches = py.detach(move || rows.0.collect::<Result<_, _>>()).map_err(raised)?;
        let table = Arc::new(MemTable::try_new(schema, vec![batches]).map_err(raised)?);
        self.unregister(name)?;
        self.shared()?.context().register_table(TableReference::bare(name), table).map(drop).map_err(raised)
    }

    fn register_stream(&self, name: &str, rows: PyArrowType<ArrowArrayStreamReader>) -> PyResult<()> {
        self.unregister(name)?;
        self.shared()?.register_stream(name, stream_of(rows.0)).map_err(raised)
    }

    fn unregister(&self, name: &str) -> PyResult<()> {
        self.shared()?.context().deregister_table(TableReference::bare(name)).map(drop).map_err(raised)
    }

    /// Waits until the files of failed and cancelled writes are removed.
    fn finish_cleanups(&self, py: Python<'_>) -> PyResult<()> {
        let engine = self.shared()?.engine().clone();
        self.threads.wait(py, async move { engine.finish_cleanups().await })
    }
}

#[pyclass(frozen)]
pub struct Rows {
    schema: Schema,
    #[pyo3(get)]
    is_write: bool,
    batches: Arc<Mutex<SendableRecordBatchStream>>,
    /// Raised by every later call too, so that the rows never seem to have ended.
    failure: OnceLock<PyErr>,
    handle: StatementHandle,
    threads: Threads,
}

impl Rows {
    fn wait<T: Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl Future<Output = Result<T, DataFusionError>> + Send + 'static,
    ) -> PyResult<T> {
        if let Some(failure) = self.failure.get() {
            return Err(failure.clone_ref(py));
        }
        self.threads.wait(py, work).and_then(|done| done.map_err(raised)).inspect_err(|failure| {
            self.handle.cancel();
            let _ = self.failure.set(failure.clone_ref(py));
        })
    }
}

#[pymethods]
impl Rows {
    #[getter]
    fn schema(&self) -> PyArrowType<Schema> {
        self.schema.clone().into()
    }

    fn next_batch(&self, py: Python<'_>) -> PyResult<Option<PyArrowType<RecordBatch>>> {
        let batches = Arc::clone(&self.batches);
        Ok(self.wait(py, async move { batches.lock().await.try_next().await })?.map(PyArrowType))
    }

    fn all_batches(&self, py: Python<'_>) -> PyResult<PyArrowType<Box<dyn RecordBatchReader + Send>>> {
        let batches = Arc::clone(&self.batches);
        let all: Vec<_> = self.wait(py, async move { (&mut *batches.lock().await).try_collect().await })?;
        Ok(PyArrowType(Box::new(RecordBatchIterator::new(all.into_iter().map(Ok), Arc::new(self.schema.clone())))))
    }
}
