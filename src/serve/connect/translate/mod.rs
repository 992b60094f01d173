//! Makes datasets and syntax trees of a request's relations and expressions. It resolves no name.

mod eager;
mod expressions;
mod functions;
mod literals;
mod options;
mod relations;
mod sources;
mod statistics;

use std::collections::HashMap;

use bytes::Bytes;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::sql::sqlparser::ast::{Expr, Ident, SelectItem, SetExpr};
use futures::{StreamExt, TryStreamExt};
use tokio_util::sync::CancellationToken;

pub(super) use self::options::Options;
use super::client::Client;
use crate::bind::datasets::Datasets;
use crate::error::{Error, ErrorClass, Result};
use crate::session::Statement;
use crate::session::built::Draft;
use crate::syntax::dataset::{Dataset, Item, Source, Step};
use crate::syntax::parser::parse_name;
use crate::syntax::statement::{Name, Statement as Tree};
use crate::syntax::trees::{query_of, select_from};

pub(super) const PYTHON_CODE: &str =
    "Python UDFs and other code that runs on the server; use SQL functions or toPandas";

/// The state of one request.
pub(super) struct Translator<'a> {
    pub client: &'a Client,
    pub draft: Draft,
    pub datasets: Datasets,
    pub plan_columns: PlanColumns,
    interrupted: CancellationToken,
    /// By plan id, the datasets that subqueries stand for.
    references: HashMap<i64, Dataset>,
    /// The relations so far, and how deep the current relation and the current expression lie.
    relations: usize,
    nesting: usize,
    depth: usize,
}

/// What a column such as `df["id"]` becomes.
pub(super) enum PlanColumns {
    /// The binder finds it by the plan id.
    ById,
    /// In a condition on a table's rows, only its name counts.
    ByName,
    /// In a MERGE it is the source's, if it has one of these plan ids.
    OfSource { ids: Vec<i64>, qualifier: Ident, is_used: bool },
}

pub(super) fn decoded<T: prost::Message + Default>(encoded: &Bytes) -> Result<T> {
    T::decode(encoded.clone()).map_err(|error| Error::invalid(format!("the request is damaged: {error}")))
}

pub(super) fn select(items: Vec<SelectItem>) -> Step {
    Step::Select(items.into_iter().map(|item| Item::Select(Box::new(item))).collect())
}

/// One row, with no columns.
pub(super) fn one_row() -> Source {
    let mut nothing = select_from(Vec::new());
    nothing.projection.clear();
    Source::Query(query_of(SetExpr::Select(nothing)))
}

/// The parts of an expression that is only a name.
pub(super) fn name_in(value: &Expr) -> Option<Name> {
    match value {
        Expr::Identifier(name) => Some(vec![name.clone()]),
        Expr::CompoundIdentifier(parts) => Some(parts.clone()),
        Expr::Nested(inner) => name_in(inner),
        _ => None,
    }
}

/// A column's name has dots before its fields, and backticks round a part that has a dot of its own.
fn column_name(written: &str) -> Result<Name> {
    let (mut parts, mut is_quoted, mut characters) = (vec![String::new()], false, written.chars().peekable());
    while let Some(character) = characters.next() {
        match character {
            '`' if !(is_quoted && characters.next_if_eq(&'`').is_some()) => is_quoted = !is_quoted,
            '.' if !is_quoted => parts.push(String::new()),
            other => parts.last_mut().into_iter().for_each(|last| last.push(other)),
        }
    }
    if is_quoted {
        return Err(Error::of(ErrorClass::InvalidStatement, format!("the name {written} has an open backtick")));
    }
    Ok(parts.into_iter().map(Ident::new).collect())
}

fn column_names(written: &[String]) -> Result<Vec<Name>> {
    written.iter().map(|name| column_name(name)).collect()
}

fn too_complex(cause: String) -> Error {
    Error::of(ErrorClass::LimitExceeded, cause)
}

impl<'a> Translator<'a> {
    pub fn new(client: &'a Client, interrupted: CancellationToken) -> Self {
        Self {
            client,
            draft: client.session.draft(),
            datasets: Datasets::default(),
            plan_columns: PlanColumns::ById,
            interrupted,
            references: HashMap::new(),
            relations: 0,
            nesting: 0,
            depth: 0,
        }
    }

    /// Of a table or a namespace.
    pub fn name(&self, written: &str) -> Result<Name> {
        parse_name(written, self.draft.state().config_options())
    }

    pub fn draft_with_datasets(&self) -> Draft {
        self.draft.clone().with_datasets(self.datasets.clone())
    }

    pub async fn prepare(&self, tree: Tree) -> Result<Statement> {
        let prepared = self.draft_with_datasets().prepare(tree);
        self.interrupted.run_until_cancelled(prepared).await.unwrap_or_else(|| Err(Error::cancelled()))
    }

    pub async fn prepare_query(&mut self, dataset: Dataset) -> Result<Statement> {
        let query = self.datasets.add(dataset);
        self.prepare(Tree::query(query)).await
    }

    /// An interrupt cancels the statement, which then tells how it ended. A write may have committed all the same.
    pub async fn start(&self, statement: Statement) -> Result<SendableRecordBatchStream> {
        let (handle, interrupted, ended) = (statement.handle(), self.interrupted.clone(), CancellationToken::new());
        let ends = ended.clone().drop_guard();
        tokio::spawn(async move {
            if ended.run_until_cancelled(interrupted.cancelled()).await.is_some() {
                handle.cancel();
            }
        });
        let batches = self.client.work.execute(statement).await?;
        Ok(Box::pin(RecordBatchStreamAdapter::new(batches.schema(), batches.map(move |batch| (&ends, batch).1))))
    }

    /// For a statement whose result the client does not want.
    pub async fn run(&self, tree: Tree) -> Result<()> {
        let batches = self.start(self.prepare(tree).await?).await?;
        Ok(batches.try_for_each(async |_| Ok(())).await?)
    }
}
