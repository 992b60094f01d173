//! A catalog in PostgreSQL.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::connection::{Cell, Connection, Connector, Dialect};
use super::{libpq, tls};
use crate::error::{Error, ErrorKind, Result};

#[derive(Clone)]
pub(super) struct PostgresServer {
    config: Config,
    tls: Arc<rustls::ClientConfig>,
    /// For each exchange.
    timeout: Duration,
}

impl Connector for PostgresServer {
    fn connection(&self) -> Box<dyn Connection> {
        Box::new(Postgres { server: self.clone(), client: None, is_writing: false })
    }
}

struct Postgres {
    server: PostgresServer,
    /// With the task that drives it.
    client: Option<(Client, JoinHandle<()>)>,
    is_writing: bool,
}

fn failed(error: &tokio_postgres::Error) -> Error {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    let cause = error.as_db_error().map(|refusal| refusal.message().to_owned());
    let cause = cause.or_else(|| causes.last().map(ToString::to_string)).unwrap_or_default();
    Error::new(ErrorKind::Io, format!("PostgreSQL: {cause}"))
}

fn typed<'a>(values: &'a [Option<&str>]) -> Vec<(&'a (dyn ToSql + Sync), Type)> {
    values.iter().map(|value| (value as _, Type::TEXT)).collect()
}

impl PostgresServer {
    /// `address` is what follows the scheme. No error quotes it, as it may hold a password.
    pub fn new(address: &str, user: Option<&str>, password: Option<&str>, timeout: Duration) -> Result<Self> {
        let given = [("user", user), ("password", password)].into_iter();
        let mut settings = libpq::settings(
            address,
            given.filter_map(|(key, value)| Some((key.to_owned(), value?.to_owned()))).collect(),
        )?;
        let [mode, roots, certificate, key] =
            ["sslmode", "sslrootcert", "sslcert", "sslkey"].map(|key| settings.remove(key));
        let usual = if roots.as_deref() == Some("system") { "verify-full" } else { "prefer" };
        let identity = certificate.as_deref().zip(key.as_deref());
        let (mode, tls) = tls::configure(mode.as_deref().unwrap_or(usual), roots.as_deref(), identity)?;
        let pair =
            |(key, value): (&String, &String)| format!("{key}='{}'", value.replace('\\', "\\\\").replace('\'', "\\'"));
        let malformed =
            |error| Error::invalid(format!("the database's URL or a PG variable is malformed: {}", failed(&error)));
        let mut config: Config = settings.iter().map(pair).collect::<Vec<_>>().join(" ").parse().map_err(malformed)?;
        config.ssl_mode(mode);
        Ok(Self { config, tls: Arc::new(tls), timeout })
    }
}

impl Postgres {
    /// A connection that has timed out is closed, which ends its transaction.
    fn wait<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        Handle::current().block_on(async { tokio::time::timeout(self.server.timeout, work).await }).map_err(|_| {
            self.client.iter().for_each(|(_, task)| task.abort());
            Error::new(ErrorKind::Io, format!("PostgreSQL did not answer within {} s", self.server.timeout.as_secs()))
        })
    }

    fn client(&self) -> Result<&Client> {
        self.client
            .as_ref()
            .map(|(client, _)| client)
            .ok_or_else(|| Error::new(ErrorKind::Io, "PostgreSQL is not connected"))
    }

    fn send(&self, statement: &str) -> Result<()> {
        self.wait(self.client()?.batch_execute(statement))?.map_err(|error| failed(&error))
    }

    fn connect(&mut self) -> Result<()> {
        self.client.take().into_iter().for_each(|(_, task)| task.abort());
        let connecting = self.server.config.connect(MakeRustlsConnect::new((*self.server.tls).clone()));
        let (client, connection) = self.wait(connecting)?.map_err(|error| failed(&error).context("cannot connect"))?;
        // Its failure reaches whoever uses the client next.
        self.client = Some((client, tokio::spawn(async move { drop(connection.await) })));
        Ok(())
    }
}

impl Connection for Postgres {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    /// Each read is one statement, and so needs no transaction.
    fn begin(&mut self, writes: bool) -> Result<bool> {
        const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
        self.is_writing = writes;
        // The server may have closed an idle connection.
        if self.client().is_ok_and(|client| !client.is_closed()) && (!writes || self.send(BEGIN).is_ok()) {
            return Ok(true);
        }
        self.connect()?;
        if writes { self.send(BEGIN).map(|()| true) } else { Ok(true) }
    }

    fn commit(&mut self) -> Result<()> {
        let outcome = self.wait(self.client()?.batch_execute("COMMIT"));
        outcome.map_err(|error| error.with_kind(ErrorKind::CommitUnknown))?.map_err(|error| {
            // Only these say that the transaction was rolled back. 40003, for one, says that nobody knows.
            match error.code().map(SqlState::code) {
                Some(code) if code.starts_with("23") || ["40000", "40001", "40002", "40P01"].contains(&code) => {
                    failed(&error)
                }
                _ => failed(&error).with_kind(ErrorKind::CommitUnknown),
            }
        })
    }

    fn roll_back(&mut self) {
        if self.is_writing && self.send("ROLLBACK").is_err() {
            self.client.take().into_iter().for_each(|(_, task)| task.abort());
        }
    }

    fn execute(&self, statement: &str, values: &[Option<&str>]) -> Result<u64> {
        self.wait(self.client()?.execute_typed(statement, &typed(values)))?.map_err(|error| failed(&error))
    }

    fn query(&self, query: &str, values: &[Option<&str>]) -> Result<Vec<Vec<Cell>>> {
        let rows = self.wait(self.client()?.query_typed(query, &typed(values)))?.map_err(|error| failed(&error))?;
        let cell = |row: &tokio_postgres::Row, index: usize| {
            let text = row.try_get(index).map(|text: Option<String>| text.map_or(Cell::Null, Cell::Text));
            let number = || row.try_get(index).map(|number: Option<i64>| number.map_or(Cell::Null, Cell::Integer));
            text.or_else(|_| number()).unwrap_or(Cell::Other)
        };
        Ok(rows.iter().map(|row| (0..row.len()).map(|index| cell(row, index)).collect()).collect())
    }
}
