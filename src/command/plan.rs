//! Binds the statements that become a plan: queries, and those that write rows.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;

use super::create_table::PendingTable;
use crate::bind::planner::Planner;
use crate::error::{Error, Result};
use crate::syntax::statement::{Original, Planned, Properties};
use crate::table::{IDEMPOTENCY_KEY, check_snapshot_property, half_seen_commit};

/// Each try but the last is followed by a commit to several of the statement's tables, in the moment between two loads.
const MAX_TRIES: usize = 20;
const SNAPSHOT_PROPERTY: &str = "snapshot-property.";
const KEY_OPTION: &str = "idempotency-key";

pub(crate) enum Bound {
    Plan(LogicalPlan),
    /// `None` if the table exists, and may.
    CreateTableAs(Option<Box<PendingTable>>),
    /// A write whose idempotency key is that of this earlier snapshot.
    Repeat(i64),
}

impl Planner<'_> {
    /// Binds a statement to tables of which none has half of a commit to several.
    pub async fn plan_consistently(&mut self, mut statement: Planned, original: &Original) -> Result<Bound> {
        let mut tries = 1;
        loop {
            let bound = self.plan(statement).await?;
            let tables = match &self.transaction {
                Some(transaction) => transaction.queried(&self.queried),
                None => self.queried.clone(),
            };
            let Some([older, newer]) = half_seen_commit(&tables).await? else { return Ok(bound) };
            if self.transaction.is_some() || tries == MAX_TRIES {
                return Err(Error::conflict(format!(
                    "another transaction changed both {older} and {newer} after {older} was first read, and half of \
                     it would show; begin again"
                )));
            }
            *self = Self { commit: self.commit.clone(), ..Self::new(self.environment, self.state) };
            statement = self.parse_again(original)?;
            tries += 1;
        }
    }

    pub async fn plan(&mut self, statement: Planned) -> Result<Bound> {
        let plan = match statement {
            Planned::DataFusion(statement) => self.datafusion_statement(statement).await,
            Planned::CreateTableAs(table, query) => {
                return Ok(Bound::CreateTableAs(self.bind_create_table_as(table, query).await?.map(Box::new)));
            }
            Planned::Insert(insert) => self.insert(insert).await,
            Planned::Append(table, rows) => self.append(&table, rows).await,
            Planned::Truncate(name) => self.truncate(name).await,
            Planned::Delete { table, condition } => self.delete(table, condition).await,
            Planned::Update { table, assignments, condition } => self.update(table, assignments, condition).await,
            Planned::Merge(merge) => self.merge(*merge).await,
            Planned::AfterWith(with, write) => {
                self.with = Some(with);
                return Box::pin(self.plan(*write)).await;
            }
            Planned::With(options, write) => return self.with_options(options, *write).await,
        };
        self.generating(plan?).map(Bound::Plan)
    }

    /// A write with the options of its `WITH (...)`.
    async fn with_options(&mut self, options: Properties, write: Planned) -> Result<Bound> {
        for (option, value) in options {
            let key = match option.strip_prefix(SNAPSHOT_PROPERTY) {
                Some(key) => check_snapshot_property(key).map(|()| key).map_err(|error| error.about(&option))?,
                None if option == KEY_OPTION && value.is_empty() => {
                    return Err(Error::invalid("an idempotency key cannot be empty"));
                }
                None if option == KEY_OPTION => IDEMPOTENCY_KEY,
                None => {
                    let error = Error::invalid(format!(
                        "there is no option {option}; a write takes '{KEY_OPTION}' and '{SNAPSHOT_PROPERTY}NAME'"
                    ));
                    return Err(error.about(&option));
                }
            };
            self.commit.summary.insert(key.to_owned(), value);
        }
        let bound = Box::pin(self.plan(write)).await?;
        let Some(table) = self.written.as_ref().map(Arc::clone) else { return Ok(bound) };
        Ok(table.earlier_run().await?.map_or(bound, Bound::Repeat))
    }
}
