//! One client's session, with its prepared statements, its transaction and the results that it has not fetched.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use futures::future::BoxFuture;
use parking_lot::Mutex;

use crate::error::{Error, ErrorClass, ErrorKind, Result, task_failed};
use crate::serve::work::Work;
use crate::session::built::Draft;
use crate::session::{Session, Statement, StatementHandle, StatementKind};
use crate::syntax::statement::Command;

const COOKIE_ADVICE: &str = "for ADBC, set adbc.flight.sql.rpc.with_cookie_middleware to true";

/// Beyond this many, the oldest ticket is forgotten.
const MAX_TICKETS: usize = 256;
const MAX_PREPARED_STATEMENTS: usize = 1024;

pub(in crate::serve) struct Client {
    pub(super) session: Session,
    work: Arc<Work>,
    /// Whether the session is known by its cookie, and so is safe from a new connection.
    pub(super) has_cookie: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    tickets: VecDeque<Ticket>,
    prepared: HashMap<Bytes, Prepared>,
    transaction_id: Option<Bytes>,
    has_written_in_transaction: bool,
}

struct Ticket {
    id: Bytes,
    /// `None` once it has been fetched.
    answer: Option<Answer>,
    handle: Option<StatementHandle>,
}

pub(super) enum Answer {
    Query(Statement),
    Rows(RecordBatch),
}

#[derive(Clone)]
pub(super) struct Prepared {
    pub sql: Arc<str>,
    pub needs_transaction: bool,
    /// A row for each run.
    pub parameters: Option<Arc<super::ingest::Parameters>>,
}

fn new_id() -> Bytes {
    uuid::Uuid::new_v4().to_string().into()
}

fn out_of_order(cause: &str) -> Error {
    Error::of(ErrorClass::InvalidTransactionState, cause)
}

/// The rows that a write reports. It is never -1 for "unknown", on which the JDBC driver runs the statement again.
fn affected_rows(kind: StatementKind, result: &[RecordBatch]) -> Result<i64> {
    let counts =
        result.first().filter(|own| kind == StatementKind::Write && own.num_columns() > 0 && own.num_rows() > 0);
    let Some(counts) = counts else { return Ok(0) };
    let count = cast(counts.column(0), &DataType::Int64)?;
    Ok(if count.is_null(0) { 0 } else { ScalarValue::try_from_array(&count, 0)?.try_into()? })
}

impl Client {
    pub(super) fn new(session: Session, work: Arc<Work>) -> Self {
        Self { session, work, has_cookie: AtomicBool::new(false), state: Mutex::default() }
    }

    /// A request for a transaction that has been lost must not commit by itself.
    pub(super) fn check_transaction(&self, id: Option<&Bytes>) -> Result<()> {
        match id.filter(|id| !id.is_empty()) {
            Some(id) if self.state.lock().transaction_id.as_ref() != Some(id) || !self.session.is_in_transaction() => {
                Err(out_of_order("that transaction has ended, or was lost with its connection"))
            }
            _ => Ok(()),
        }
    }

    /// A driver uses a prepared statement in its later transactions too, and does not say so.
    pub(super) fn check_may_run(&self, prepared: &Prepared) -> Result<()> {
        match prepared.needs_transaction && self.state.lock().transaction_id.is_none() {
            true => Err(out_of_order("the statement was prepared in a transaction, and none is open now")),
            false => Ok(()),
        }
    }

    fn check_command(&self, statement: &Statement) -> Result<()> {
        match statement.command() {
            Some(Command::Commit | Command::Rollback) if self.state.lock().transaction_id.is_some() => {
                Err(out_of_order("the driver has begun this transaction, so use its own commit or rollback"))
            }
            // The driver could connect again unnoticed. A later write would then commit by itself, or go to another table.
            Some(Command::Begin | Command::Use(_) | Command::Set { .. } | Command::Attach { .. })
                if !self.has_cookie.load(Ordering::Relaxed) =>
            {
                Err(Error::unsupported(format!(
                    "BEGIN, USE, SET and ATTACH need a driver that keeps cookies; {COOKIE_ADVICE}"
                )))
            }
            _ => Ok(()),
        }
    }

    /// A driver keeps a transaction open all the time, and a transaction can change only rows. So a statement that only
    /// creates something runs by itself, provided that the transaction has no changes for it to miss.
    pub(super) async fn prepare_with(
        &self,
        prepare: impl Fn(Draft) -> BoxFuture<'static, Result<Statement>>,
    ) -> Result<Statement> {
        let error = match prepare(self.session.draft()).await {
            Err(error) if error.kind() == ErrorKind::Unsupported => error,
            other => {
                let writes = other.as_ref().is_ok_and(|statement| statement.writes().next().is_some());
                self.state.lock().has_written_in_transaction |= writes;
                return other;
            }
        };
        let may_leave = {
            let state = self.state.lock();
            state.transaction_id.is_some() && !state.has_written_in_transaction
        };
        if !may_leave {
            return Err(error);
        }
        match prepare(self.session.draft().outside_transaction()).await? {
            statement if statement.only_creates() => Ok(statement),
            _ => Err(error.advising("or turn on the driver's autocommit")),
        }
    }

    pub(super) async fn prepare(&self, sql: &str, values: Vec<ScalarValue>) -> Result<Statement> {
        let statement = self.prepare_with(|draft| draft.prepare_text(sql)).await?;
        if values.is_empty() {
            return Ok(statement);
        }
        if values.len() != statement.parameters().len() {
            let cause = format!(
                "the statement has {} parameters, and {} values came",
                statement.parameters().len(),
                values.len()
            );
            return Err(Error::of(ErrorClass::UnboundParameter, cause));
        }
        let names = statement.parameters().iter().map(|own| own.name().to_owned());
        let values: Vec<(String, ScalarValue)> = names.zip(values).collect();
        statement.with_parameters(values).await
    }

    /// Runs a statement to its end, and gives its result with the count of the rows that it changed.
    pub(super) async fn run(&self, statement: Statement) -> Result<(Vec<RecordBatch>, i64)> {
        self.check_command(&statement)?;
        let kind = statement.kind();
        let result = self.work.collect(statement).await?;
        let count = affected_rows(kind, &result)?;
        Ok((result, count))
    }

    /// Runs a write once for each row of values. Outside a transaction, they still commit together.
    pub(super) async fn run_each(
        &self,
        sql: &str,
        rows: impl ExactSizeIterator<Item = Result<Vec<ScalarValue>>>,
    ) -> Result<i64> {
        let has_own_transaction = rows.len() > 1 && !self.session.is_in_transaction();
        // A session of its own cannot leave a transaction open if the client goes away.
        let fork = has_own_transaction.then(|| Self::new(self.session.fork(), Arc::clone(&self.work)));
        let client = fork.as_ref().unwrap_or(self);
        if has_own_transaction {
            client.control("BEGIN").await?;
        }
        let mut total = 0_i64;
        for values in rows {
            let (_, count) = client.run(client.prepare(sql, values?).await?).await?;
            total += count;
        }
        if has_own_transaction {
            client.control("COMMIT").await?;
        }
        Ok(total)
    }

    async fn control(&self, sql: &str) -> Result<()> {
        self.work.collect(self.session.prepare(sql).await?).await.map(drop)
    }

    /// This and [`Client::end`] run on a task of their own. If they stopped halfway, the transaction would have no id.
    pub(super) async fn begin(self: Arc<Self>) -> Result<Bytes> {
        let begin = async move {
            self.control("BEGIN").await?;
            let (id, mut state) = (new_id(), self.state.lock());
            state.transaction_id = Some(id.clone());
            state.has_written_in_transaction = false;
            Ok(id)
        };
        tokio::spawn(begin).await.map_err(task_failed)?
    }

    pub(super) async fn end(self: Arc<Self>, id: &Bytes, commits: bool) -> Result<()> {
        if self.state.lock().transaction_id.take_if(|open| open == id).is_none() {
            let cause =
                "that transaction is not open; unless an earlier commit of it got through, none of it is committed";
            return if commits { Err(out_of_order(cause)) } else { Ok(()) };
        }
        let end = async move { self.control(if commits { "COMMIT" } else { "ROLLBACK" }).await };
        tokio::spawn(end).await.map_err(task_failed)?
    }

    /// Gives the ticket by which the answer can be fetched once.
    pub(super) fn keep(&self, answer: Answer) -> Bytes {
        let handle = if let Answer::Query(query) = &answer { Some(query.handle()) } else { None };
        let (id, mut state) = (new_id(), self.state.lock());
        if state.tickets.len() == MAX_TICKETS {
            state.tickets.pop_front();
        }
        state.tickets.push_back(Ticket { id: id.clone(), answer: Some(answer), handle });
        id
    }

    pub(super) fn fetch(&self, id: &[u8]) -> Result<Answer> {
        let answer = self.state.lock().tickets.iter_mut().find(|own| own.id == id).and_then(|own| own.answer.take());
        answer.ok_or_else(|| {
            Error::not_found(format!(
                "that ticket has been used, is too old, or is another session's; behind a proxy and {COOKIE_ADVICE}"
            ))
        })
    }

    /// Returns false if the ticket is not that of a query.
    pub(super) fn cancel(&self, id: &[u8]) -> bool {
        let handle = self.state.lock().tickets.iter().find(|own| own.id == id).and_then(|own| own.handle.clone());
        handle.inspect(StatementHandle::cancel).is_some()
    }

    pub(super) fn add_prepared(&self, prepared: Prepared) -> Result<Bytes> {
        let (id, mut state) = (new_id(), self.state.lock());
        if state.prepared.len() >= MAX_PREPARED_STATEMENTS {
            let cause = format!("the session has {MAX_PREPARED_STATEMENTS} prepared statements; close some");
            return Err(Error::of(ErrorClass::ResourceExhausted, cause));
        }
        state.prepared.insert(id.clone(), prepared);
        Ok(id)
    }

    pub(super) fn with_prepared<T>(&self, id: &Bytes, use_it: impl FnOnce(&mut Prepared) -> T) -> Result<T> {
        let used = self.state.lock().prepared.get_mut(id).map(use_it);
        used.ok_or_else(|| {
            Error::not_found(format!(
                "that prepared statement is closed, or is another session's; behind a proxy and {COOKIE_ADVICE}"
            ))
        })
    }

    pub(super) fn close_prepared(&self, id: &Bytes) {
        self.state.lock().prepared.remove(id);
    }
}
