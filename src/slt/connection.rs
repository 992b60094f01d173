//! A session, as the `sqllogictest` runner sees it.

use std::process::{Command, Output};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{FieldRef, Schema};
use futures::TryStreamExt;
use parking_lot::Mutex;
use sqllogictest::{AsyncDB, DBOutput};

use super::values::{Letter, rows};
use crate::error::{Error, Result};
use crate::session::{Session, StatementKind};
use crate::syntax::parser::Splitter;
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
    /// Gets the columns of the last statement, or the class of its error.
    pub outcome: Arc<Mutex<String>>,
}

fn describe(schema: &Schema) -> String {
    schema.fields().iter().map(|field| format!("{} {}", field.name(), field.data_type())).collect::<Vec<_>>().join(", ")
}

fn is_write(schema: &Schema) -> bool {
    schema.fields().iter().map(|field| field.name()).eq(RESULT_COLUMNS)
}

/// Every test thereby checks that a prepared statement knows its result's columns.
fn check_is_as_promised(actual: &Schema, promised: &Schema) -> Result<()> {
    let is_same = |(a, b): (&FieldRef, &FieldRef)| a.name() == b.name() && a.data_type().equals_datatype(b.data_type());
    match actual.fields().len() == promised.fields().len() && actual.fields().iter().zip(promised.fields()).all(is_same)
    {
        true => Ok(()),
        false => Err(Error::internal(format!(
            "the columns are {}, but were prepared as {}",
            describe(actual),
            describe(promised)
        ))),
    }
}

impl Connection {
    async fn run_one(&self, sql: &str) -> Result<DBOutput<Letter>> {
        let statement = self.session.prepare(sql).await?;
        let (kind, promised) = (statement.kind(), Arc::clone(statement.schema()));
        let mut batches = statement.execute().await?;
        let schema = batches.schema();
        check_is_as_promised(&schema, &promised)?;
        *self.outcome.lock() = match kind {
            StatementKind::Write | StatementKind::Command => format!("{kind:?}").to_lowercase(),
            StatementKind::Query | StatementKind::Procedure => describe(&schema),
        };
        let mut all = Vec::new();
        while let Some(batch) = batches.try_next().await? {
            all.extend(rows(&batch)?);
        }
        let mut types: Vec<_> = schema.fields().iter().map(|field| Letter::of(field.data_type())).collect();
        if let ([row], true) = (&mut all[..], kind == StatementKind::Write && is_write(&schema)) {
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
        let ((statements, last), mut output) = (Splitter::new(self.session.dialect()).split(sql), None);
        for statement in statements.into_iter().chain(last) {
            let note = |error: &Error| *self.outcome.lock() = format!("error {}", error.class());
            output = Some(self.run_one(statement).await.inspect_err(note)?);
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
