//! INSERT, TRUNCATE, DELETE, UPDATE and MERGE.

use datafusion::sql::sqlparser::ast::{Expr, With};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::precedence::regrouped;
use super::{Parser, is_word};
use crate::dml::Matching;
use crate::error::{Error, Result};
use crate::syntax::statement::{Assignments, Insert, Merge, MergeAction, MergeClause, Name, Planned, TargetName};

impl Parser<'_> {
    /// `None` if the statement is none of these, with or without WITH queries before it.
    pub(super) fn write_after_with(&mut self) -> Result<Option<Planned>> {
        if !self.at_words("WITH") || !self.has_write_after_with() {
            return self.write();
        }
        let with_token = self.inner.parser.next_token().into();
        let with = if self.is_spark {
            self.spark_with()?
        } else {
            let recursive = self.words("RECURSIVE");
            let cte_tables = self.separated(&Token::Comma, |parser| regrouped(parser.inner.parser.parse_cte()?))?;
            With { with_token, recursive, cte_tables }
        };
        let write = self.write()?.ok_or_else(|| self.expected("INSERT, UPDATE, DELETE or MERGE"))?;
        Ok(Some(Planned::AfterWith(with, Box::new(write))))
    }

    /// Whether such a word comes straight after a bracket that closes a WITH query.
    fn has_write_after_with(&self) -> bool {
        let parser = &self.inner.parser;
        let tokens = (parser.index()..).map(|place| &parser.token_at(place).token);
        let (mut depth, mut follows_query) = (0_i64, false);
        for token in
            tokens.take_while(|token| **token != Token::EOF).filter(|token| !matches!(token, Token::Whitespace(_)))
        {
            if follows_query && *token != Token::Comma && !is_word(token, "AS") {
                return ["INSERT", "UPDATE", "DELETE", "MERGE"].iter().any(|word| is_word(token, word));
            }
            depth += i64::from(*token == Token::LParen) - i64::from(*token == Token::RParen);
            follows_query = depth == 0 && *token == Token::RParen;
        }
        false
    }

    fn write(&mut self) -> Result<Option<Planned>> {
        let Some(command) = self.one_of(&["INSERT", "TRUNCATE", "DELETE", "UPDATE", "MERGE"]) else { return Ok(None) };
        let statement = match command {
            "INSERT" => Planned::Insert(self.insert()?),
            "TRUNCATE" => {
                self.words("TABLE");
                Planned::Truncate(self.written_table()?)
            }
            "DELETE" => {
                self.expect_words("FROM")?;
                Planned::Delete { table: self.target()?, condition: self.condition("WHERE")? }
            }
            "UPDATE" => {
                let table = self.target()?;
                self.expect_words("SET")?;
                Planned::Update { table, assignments: self.assignments()?, condition: self.condition("WHERE")? }
            }
            _ => Planned::Merge(Box::new(self.merge()?)),
        };
        match self.one_of(&["USING", "FROM", "RETURNING", "LIMIT", "ORDER BY", "ON CONFLICT", "PARTITION"]) {
            Some(clause @ ("USING" | "FROM")) => {
                Err(Error::unsupported(format!("{command} ... {clause} is not supported; use MERGE or a subquery")))
            }
            Some(clause) => Err(Error::unsupported(format!("{command} ... {clause} is not supported"))),
            None => Ok(Some(match self.write_options.take() {
                Some(options) => Planned::With(options, Box::new(statement)),
                None => statement,
            })),
        }
    }

    fn insert(&mut self) -> Result<Insert> {
        let evolves_schema = self.words("WITH SCHEMA EVOLUTION");
        let overwrite =
            self.one_of(&["INTO", "OVERWRITE INTO", "OVERWRITE"]).ok_or_else(|| self.expected("INTO or OVERWRITE"))?
                != "INTO";
        if self.is_spark && overwrite && (self.at_words("DIRECTORY") || self.at_words("LOCAL DIRECTORY")) {
            return Err(Error::unsupported("INSERT OVERWRITE DIRECTORY is not supported; use COPY"));
        }
        self.words("TABLE");
        let table = self.written_table()?;
        let value = |parser: &mut Self| {
            Ok((parser.identifier()?, parser.symbol(&Token::Eq).then(|| parser.expression()).transpose()?))
        };
        let partition = if self.words("PARTITION") { self.parenthesized(value)? } else { Vec::new() };
        let has_columns = self.peek(0).token == Token::LParen
            && (!self.at_query() || matches!(self.peek(2).token, Token::Comma | Token::RParen));
        let columns = has_columns.then(|| self.parenthesized(Self::identifier)).transpose()?;
        let by_name = !has_columns && self.one_of(&["BY NAME", "BY POSITION"]) == Some("BY NAME");
        let mut replace_where = None;
        if self.words("REPLACE WHERE") {
            let start = self.peek(0).span.start;
            replace_where = Some(Box::new((self.expression()?, self.text_from(start).to_owned())));
        }
        if let Some(clause) = self.one_of(&["REPLACE USING", "REPLACE ON"]) {
            return Err(Error::unsupported(format!("INSERT ... {clause} is not supported; use MERGE")));
        }
        if overwrite && replace_where.is_some() {
            return Err(Error::invalid("REPLACE WHERE goes with INSERT INTO, and not with INSERT OVERWRITE"));
        }
        Ok(Insert {
            table,
            overwrite,
            partition,
            columns,
            by_name,
            evolves_schema,
            replace_where,
            query: self.query()?,
        })
    }

    fn written_table(&mut self) -> Result<Name> {
        let name = self.name()?;
        self.options().map(|()| name)
    }

    fn options(&mut self) -> Result<()> {
        if self.write_options.is_none() && self.peek(1).token == Token::LParen && self.words("WITH") {
            self.write_options = Some(self.properties()?);
        }
        Ok(())
    }

    fn target(&mut self) -> Result<TargetName> {
        let name = self.written_table()?;
        let is_clause = ["WHERE", "SET", "USING", "RETURNING", "LIMIT", "ORDER"].iter().any(|word| self.at_words(word));
        let has_alias = self.words("AS") || (matches!(self.peek(0).token, Token::Word(_)) && !is_clause);
        let alias = has_alias.then(|| self.identifier()).transpose()?;
        self.options().map(|()| TargetName { name, alias })
    }

    pub(super) fn condition(&mut self, keyword: &str) -> Result<Option<Expr>> {
        self.words(keyword).then(|| self.expression()).transpose()
    }

    fn assignments(&mut self) -> Result<Assignments> {
        self.separated(&Token::Comma, |parser| {
            let column = parser.name()?;
            parser.expect_symbol(&Token::Eq)?;
            Ok((column, parser.expression()?))
        })
    }

    fn merge(&mut self) -> Result<Merge> {
        let evolves_schema = self.words("WITH SCHEMA EVOLUTION");
        self.expect_words("INTO")?;
        let table = self.target()?;
        self.expect_words("USING")?;
        let source =
            if self.is_spark { self.spark_table()? } else { regrouped(self.inner.parser.parse_table_factor()?)? };
        self.expect_words("ON")?;
        let on = self.expression()?;
        let mut clauses: Vec<MergeClause> = Vec::new();
        while self.words("WHEN") {
            let clause = self.merge_clause()?;
            if clauses.iter().any(|earlier| earlier.matching == clause.matching && earlier.condition.is_none()) {
                return Err(Error::invalid(
                    "a WHEN clause without a condition must be the last of its kind, or the next can never apply",
                ));
            }
            clauses.push(clause);
        }
        if clauses.is_empty() {
            Err(self.expected("WHEN"))
        } else {
            Ok(Merge { evolves_schema, table, source, on, clauses })
        }
    }

    fn merge_clause(&mut self) -> Result<MergeClause> {
        let matching = match self.one_of(&["MATCHED", "NOT MATCHED BY SOURCE", "NOT MATCHED BY TARGET", "NOT MATCHED"])
        {
            Some("MATCHED") => Matching::Matched,
            Some("NOT MATCHED BY SOURCE") => Matching::NotMatchedBySource,
            Some(_) => Matching::NotMatchedByTarget,
            None => return Err(self.expected("MATCHED or NOT MATCHED")),
        };
        let condition = self.condition("AND")?;
        self.expect_words("THEN")?;
        let action = if matching == Matching::NotMatchedByTarget {
            self.expect_words("INSERT")?;
            if self.symbol(&Token::Mul) {
                MergeAction::InsertAll
            } else {
                let columns =
                    (self.peek(0).token == Token::LParen).then(|| self.parenthesized(Self::name)).transpose()?;
                self.expect_words("VALUES")?;
                MergeAction::Insert { columns, values: self.parenthesized(Self::expression)? }
            }
        } else if self.words("DELETE") {
            MergeAction::Delete
        } else if !self.words("UPDATE SET") {
            return Err(self.expected("UPDATE SET or DELETE"));
        } else if matching == Matching::Matched && self.symbol(&Token::Mul) {
            MergeAction::UpdateAll
        } else {
            MergeAction::Update(self.assignments()?)
        };
        Ok(MergeClause { matching, condition, action })
    }
}
