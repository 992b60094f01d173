//! A session, as the `sqllogictest` runner sees it.

use std::process::{Command, Output};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::arrow::datatypes::Schema;
use futures::TryStreamExt;
use parking_lot::Mutex;
use sqllogictest::{AsyncDB, DBOutput};

use super::values::{Letter, rows};
use crate::error::{Error, Result};
use crate::session::Session;
use crate::syntax::parser::split_statements;
use crate::table::IDEMPOTENCY_KEY;
use crate::write::RESULT_COLUMNS;

/// What the record being run expects of a write.
#[derive(Clone, Copy, Default)]
pub(super) enum Expects {
    /// `statement count N`.
    #[default]
    Count,
    /// `query I`, which is how DataFusion's suite checks a write.
    CountColumn,
    Row,
}

pub(super) struct Connection {
    pub session: Session,
    pub expects: Arc<Mutex<Expects>>,
}

fn is_write(schema: &Schema) -> bool {
    schema.fields().iter().map(|field| field.name()).eq(RESULT_COLUMNS)
}

impl Connection {
    async fn run_one(&self, sql: &str) -> Result<DBOutput<Letter>> {
        let frame = self.session.sql(sql).await?;
        let is_repeat = frame.schema().fields().iter().any(|field| field.metadata().contains_key(IDEMPOTENCY_KEY));
        let mut batches = frame.execute_stream().await?;
        let (schema, mut all) = (batches.schema(), Vec::new());
        while let Some(batch) = batches.try_next().await? {
            all.extend(rows(&batch)?);
        }
        let mut types: Vec<_> = schema.fields().iter().map(|field| Letter::of(field.data_type())).collect();
        // A query may have such columns too, but it makes no commit.
        let has_committed = self.session.settle().await.is_some() || is_repeat;
        if let ([row], true) = (&mut all[..], has_committed && is_write(&schema)) {
            match *self.expects.lock() {
                Expects::Count => return Ok(DBOutput::StatementComplete(row[0].parse().unwrap_or(0))),
                Expects::CountColumn => {
                    row.truncate(1);
                    types.truncate(1);
                }
                // Snapshot ids are random.
                Expects::Row => {
                    row.last_mut().filter(|id| *id != "NULL").into_iter().for_each(|id| *id = "(snapshot)".to_owned())
                }
            }
        }
        Ok(if types.is_empty() { DBOutput::StatementComplete(0) } else { DBOutput::Rows { types, rows: all } })
    }
}

#[async_trait]
impl AsyncDB for Connection {
    type Error = Error;
    type ColumnType = Letter;

    /// A record of several statements has the result of its last.
    async fn run(&mut self, sql: &str) -> Result<DBOutput<Letter>> {
        let ((statements, last), mut output) = (split_statements(sql), None);
        for statement in statements.into_iter().chain(last) {
            let result = self.run_one(statement).await;
            self.session.settle().await;
            output = Some(result?);
        }
        output.ok_or_else(|| Error::invalid("the record has no statement"))
    }

    async fn shutdown(&mut self) {}

    fn engine_name(&self) -> &str {
        "nunatak"
    }

    async fn sleep(duration: Duration) {
        tokio::time::sleep(duration).await;
    }

    async fn run_command(mut command: Command) -> std::io::Result<Output> {
        tokio::task::spawn_blocking(move || command.output()).await?
    }
}
