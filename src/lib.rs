//! Reads, changes and maintains Apache Iceberg and Delta Lake tables from Apache DataFusion, with no JVM.
//!
//! A [`Session`] runs SQL against a warehouse folder and returns DataFusion `DataFrame`s:
//!
//! ```
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let warehouse = tempfile::tempdir()?;
//! let session = nunatak::Session::open(&warehouse)?;
//! session.sql("CREATE TABLE events (id BIGINT, at TIMESTAMP) PARTITIONED BY (days(at))").await?;
//!
//! // A write runs when its DataFrame does.
//! session.sql("INSERT INTO events VALUES (1, '2026-01-01'), (2, '2026-01-02')").await?.collect().await?;
//! session.sql("DELETE FROM events WHERE id = 1").await?.collect().await?;
//! assert_eq!(session.sql("SELECT * FROM events").await?.count().await?, 1);
//!
//! // An error that comes out of DataFusion converts back to ours.
//! let failed = session.sql("UPDATE events SET id = id * 9223372036854775807").await?.collect().await;
//! assert_eq!(failed.map_err(|error| nunatak::Error::from(error).kind()).err(), Some(nunatak::ErrorKind::InvalidInput));
//! # Ok(())
//! # }
//! ```
//!
//! [`Session::prepare`] gives a [`Statement`] instead, which can be looked at before it runs, and followed and
//! cancelled while it does. An [`Engine`] has many sessions, which share its catalogs, memory and threads.
//!
//! # In an application's own session
//!
//! [`Session::with_state`] keeps the application's tables, functions, memory pool and object stores.
//! [`Session::table`] goes the other way, and gives a table to a session that knows nothing of Nunatak.
//!
//! ```
//! use nunatak::datafusion::dataframe::DataFrameWriteOptions;
//! use nunatak::datafusion::prelude::SessionContext;
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let warehouse = tempfile::tempdir()?;
//! let application = SessionContext::new();
//! application.sql("CREATE TABLE wanted (id BIGINT) AS VALUES (1), (2)").await?;
//!
//! let session = nunatak::Session::with_state(&warehouse, application.state())?;
//! session.sql("CREATE TABLE kept AS SELECT id FROM wanted").await?.collect().await?;
//!
//! application.register_table("kept", session.table("kept").await?)?;
//! application.sql("SELECT id + 10 AS id FROM wanted").await?.write_table("kept", DataFrameWriteOptions::new()).await?;
//! assert_eq!(application.sql("SELECT * FROM kept WHERE id > 1").await?.count().await?, 3);
//! # Ok(())
//! # }
//! ```
//!
//! # Arrow streams
//!
//! A stream is written as it arrives, and committed whole or not at all.
//!
//! ```
//! use std::sync::Arc;
//!
//! use nunatak::datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
//! use nunatak::datafusion::physical_plan::stream::RecordBatchStreamAdapter;
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let warehouse = tempfile::tempdir()?;
//! let batch = |ids: Vec<i64>| RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(ids)) as ArrayRef)]);
//! let stream = |batch: RecordBatch| {
//!     Box::pin(RecordBatchStreamAdapter::new(batch.schema(), futures::stream::iter([Ok(batch)])))
//! };
//! let session = nunatak::Session::open(&warehouse)?;
//! session.sql("CREATE TABLE t (id BIGINT)").await?;
//! session.append("t", stream(batch(vec![1, 2])?)).await?.collect().await?;
//!
//! session.register_stream("news", stream(batch(vec![2, 3])?))?;
//! let merge = "MERGE INTO t USING news ON t.id = news.id WHEN NOT MATCHED THEN INSERT *";
//! session.sql(merge).await?.collect().await?;
//! assert_eq!(session.sql("SELECT * FROM t").await?.count().await?, 3);
//! # Ok(())
//! # }
//! ```
//!
//! # Features
//!
//! `shell`, `serve` and `delta` are the defaults. `shell` builds the `nunatak` binary, and `serve` adds the server for
//! Spark Connect and Flight SQL; a library user turns them off.
//! Without `delta`, a Delta table is refused. `slt` adds a runner of sqllogictest files. `distributed` adds
//! `Session::with_cluster`, which sends a session's work to Apache Ballista.
//!
//! # How it works
//!
//! A query's filter prunes manifests, files, row groups and pages, and the scan reads what is left
//! by field id, without its deleted rows. A write is an ordinary query for the rows to add and the
//! positions to delete. Writers on every core turn those into files, and one step commits them,
//! on top of other writers' commits unless they conflict. `docs/architecture.md` has the rest.

#![warn(missing_docs)]
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::unreachable))]

mod bind;
mod catalog;
mod command;
mod delta;
mod dialect;
#[cfg(feature = "distributed")]
mod distributed;
mod dml;
mod engine;
mod error;
mod files;
mod functions;
#[cfg(test)]
mod fuzz;
mod iceberg;
mod optimizer;
mod scan;
#[cfg(feature = "serve")]
mod serve;
mod session;
#[cfg(test)]
mod simulation;
#[cfg(feature = "slt")]
pub mod slt;
mod storage;
mod syntax;
mod table;
mod threads;
mod upkeep;
mod upstream;
mod write;

/// The DataFusion that Nunatak is built on. Its major version may move between releases.
pub use datafusion;

pub use bind::objects::{Object, ObjectKind};
pub use bind::table_functions::table_functions;
pub use catalog::CatalogOptions;
pub use engine::{Engine, EngineBuilder};
pub use error::{Error, ErrorClass, ErrorKind, Result};
pub use session::{
    CommitStatus, Parameter, PartitionLayout, Progress, Session, Statement, StatementHandle, StatementKind,
};
pub use syntax::dialect::Dialect;
pub use table::METADATA_TABLES;

/// The scheduler and the executors of a cluster, for a program that starts them itself.
#[cfg(feature = "distributed")]
pub mod cluster {
    pub use crate::distributed::{Address, Executor, Listener, Scheduler};
}

/// The server for Spark Connect and Flight SQL, for a program that starts it itself.
#[cfg(feature = "serve")]
pub mod server {
    pub use crate::serve::{Server, ServerOptions};
}

/// Shows values and types as the shell does.
pub mod display {
    pub use crate::table::display::{printable, type_name};
}

/// For programs that take SQL from people, as a shell or an editor does.
pub mod script {
    pub use crate::error::nearest;
    pub use crate::syntax::parser::{Splitter, split_statements};
}
