//! OPTIMIZE, REORG, VACUUM, RESTORE and the statements of a transaction.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::{Parser, TIMESTAMP_AS_OF, VERSION_AS_OF};
use crate::error::{Error, Result};
use crate::syntax::statement::{Call, Command, Name, SortTerm};

/// The `sort_order` of `rewrite_data_files`.
pub(crate) enum Ordering {
    Sort(Vec<SortTerm>),
    Z(Vec<Name>),
}

impl Parser<'_> {
    pub(super) fn ordering(&mut self) -> Result<Ordering> {
        match self.peek(1).token == Token::LParen && self.words("ZORDER") {
            true => self.parenthesized(Self::name).map(Ordering::Z),
            false => self.list(Self::sort_term).map(Ordering::Sort),
        }
    }

    pub(super) fn optimize(&mut self) -> Result<Call> {
        let (table, is_full, condition) = (self.name()?, self.words("FULL"), self.condition("WHERE")?.map(Box::new));
        let z_order = if self.words("ZORDER BY") { self.list(Self::name)? } else { Vec::new() };
        Ok(Call::Optimize { table, condition, z_order, is_full })
    }

    pub(super) fn reorg(&mut self) -> Result<Call> {
        self.words("TABLE");
        let (table, condition) = (self.name()?, self.condition("WHERE")?.map(Box::new));
        self.expect_words("APPLY")?;
        self.expect_symbol(&Token::LParen)?;
        if let Some(other) = self.one_of(&["UPGRADE UNIFORM", "CHECKPOINT"]) {
            return Err(Error::unsupported(format!("REORG TABLE ... APPLY ({other}) is not supported")));
        }
        self.expect_words("PURGE")?;
        self.expect_symbol(&Token::RParen).map(|()| Call::Purge { table, condition })
    }

    /// `None` if it asks only for what every table's metadata has anyway.
    pub(super) fn analyze(&mut self, table: Name) -> Result<Option<Call>> {
        self.words("COMPUTE STATISTICS");
        let columns = match self.one_of(&["NOSCAN", "FOR ALL COLUMNS", "FOR COLUMNS"]) {
            Some("FOR COLUMNS") => self.commas(Self::name)?,
            Some("NOSCAN") => return Ok(None),
            None if self.is_spark => return Ok(None),
            _ => Vec::new(),
        };
        Ok(Some(Call::Analyze { table, columns, is_optional: self.is_spark }))
    }

    pub(super) fn vacuum(&mut self) -> Result<Call> {
        let (table, retain_ms) = (self.name()?, self.words("RETAIN").then(|| self.duration()).transpose()?);
        Ok(Call::Vacuum { table, retain_ms, is_dry_run: self.words("DRY RUN") })
    }

    pub(super) fn restore(&mut self) -> Result<Call> {
        self.words("TABLE");
        let table = self.name()?;
        self.words("TO");
        let clause = self.one_of(&[VERSION_AS_OF, TIMESTAMP_AS_OF]);
        let clause = clause.ok_or_else(|| self.expected("VERSION AS OF or TIMESTAMP AS OF"))?;
        Ok(Call::Restore { table, clause, point: Box::new(self.expression()?) })
    }

    /// `None` if the statement is none of these.
    pub(super) fn transaction(&mut self) -> Result<Option<Command>> {
        let command = match self.one_of(&["BEGIN", "START TRANSACTION", "COMMIT", "ROLLBACK"]) {
            Some("COMMIT") => Command::Commit,
            Some("ROLLBACK") => Command::Rollback,
            Some(_) => Command::Begin,
            None => return Ok(None),
        };
        self.one_of(&["TRANSACTION", "WORK"]);
        match self.one_of(&["TO", "ISOLATION LEVEL", "READ ONLY", "AND CHAIN"]) {
            Some("TO") => Err(Error::unsupported("savepoints are not supported")),
            Some(clause) => Err(Error::unsupported(format!("{clause} is not supported in a transaction"))),
            None => Ok(Some(command)),
        }
    }
}
