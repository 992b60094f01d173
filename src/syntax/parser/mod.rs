//! Parses our statements. No sqlparser dialect has Spark's Iceberg syntax, so this drives its
//! parser for the frame of each statement and leaves queries and expressions to it.

mod accounts;
mod alter;
mod attach;
mod ddl;
mod deep_calls;
mod dml;
mod limits;
mod precedence;
mod rewrite;
mod script;
mod show;
mod spark;
mod types;
mod upkeep;
mod variables;

use std::collections::HashMap;

use datafusion::config::ConfigOptions;
use datafusion::sql::parser::{CopyToSource, DFParser, DFParserBuilder, Statement as DataFusionStatement};
use datafusion::sql::sqlparser::ast::{self, Ident, Query};
use datafusion::sql::sqlparser::dialect::{GenericDialect, dialect_from_str};
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer};

pub(crate) use rewrite::{TIMESTAMP_AS_OF, VARIANT_PATH, VERSION_AS_OF};
pub use script::{Splitter, split_statements};
pub(crate) use upkeep::Ordering;

use self::precedence::{regroup, regrouped};
use crate::error::{Error, Result};
use crate::syntax::dialect::Language;
use crate::syntax::statement::{Call, Command, Name, Planned, Properties, SortTerm, Statement};
use crate::table::Type;

const FIRST_WORDS: [&str; 33] = [
    "SELECT", "WITH", "VALUES", "FROM", "INSERT", "UPDATE", "DELETE", "MERGE", "TRUNCATE", "CREATE", "DROP", "SHOW",
    "DESCRIBE", "EXPLAIN", "ATTACH", "USE", "SET", "COPY", "ALTER", "CALL", "COMMENT", "RESET", "BEGIN", "COMMIT",
    "ROLLBACK", "OPTIMIZE", "VACUUM", "DETACH", "RESTORE", "ANALYZE", "REORG", "FSCK", "CONVERT",
];

/// What a text is read with.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    pub options: &'a ConfigOptions,
    pub language: Language,
    /// The values of `$name`.
    pub variables: Option<&'a HashMap<String, String>>,
    /// Gives the value of what stands in Spark's `IDENTIFIER(...)`, where that is more than a string.
    pub text_of: Option<&'a dyn Fn(ast::Expr) -> Result<String>>,
}

impl<'a> Reader<'a> {
    /// In the session's dialect, with no variables.
    pub fn new(options: &'a ConfigOptions) -> Self {
        Self { options, language: Language::of(options), variables: None, text_of: None }
    }

    pub fn statement(self, sql: &str) -> Result<Statement> {
        match self.variables.filter(|_| self.language.is_spark() && sql.contains("${")) {
            Some(variables) => self.whole(&spark::substituted(sql, variables)?, |parser| parser.statement()),
            None => self.whole(sql, |parser| parser.statement()),
        }
    }

    pub fn query(self, text: &str) -> Result<Box<Query>> {
        self.whole(text, |parser| parser.query())
    }

    pub fn expression(self, text: &str) -> Result<ast::Expr> {
        self.whole(text, |parser| parser.expression())
    }

    /// An expression of Spark's with its alias, or a star.
    #[cfg(feature = "serve")]
    pub fn select_item(self, text: &str) -> Result<ast::SelectItem> {
        self.whole(text, |parser| parser.select_item())
    }

    fn whole<T>(self, sql: &str, parse: impl FnOnce(&mut Parser) -> Result<T>) -> Result<T> {
        limits::check_size(sql)?;
        if self.language.is_spark() {
            return self.parse_tokens(self.spark_tokens(sql)?, &spark::SparkTokens, sql, parse);
        }
        let (dialect, recursion_limit) =
            (self.options.sql_parser.dialect, self.options.sql_parser.recursion_limit.get());
        let dialect = dialect_from_str(dialect)
            .ok_or_else(|| Error::unsupported(format!("the SQL dialect {dialect} is not supported")))?;
        let tokens = Tokenizer::new(dialect.as_ref(), sql).tokenize_with_location().map_err(ParserError::from)?;
        let mut tokens = variables::bind(tokens, self.variables.unwrap_or(&HashMap::new()), dialect.as_ref())?;
        limits::unreserve_qualified_names(&mut tokens);
        limits::check_depth(&tokens, Some(recursion_limit))?;
        let mut tokens = rewrite::rewrite(tokens, dialect.as_ref())?;
        deep_calls::check(&mut tokens, dialect.as_ref(), recursion_limit)?;
        self.parse_tokens(tokens, dialect.as_ref(), sql, parse)
    }

    fn spark_tokens(self, sql: &str) -> Result<Vec<TokenWithSpan>> {
        let no_variables = HashMap::new();
        let bound = |tokens| variables::bind(tokens, self.variables.unwrap_or(&no_variables), &spark::SparkTokens);
        let text_of =
            |tokens| match self.parse_tokens(bound(tokens)?, &spark::SparkTokens, sql, |parser| parser.expression())? {
                ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::SingleQuotedString(text), .. }) => Ok(text),
                other => self.text_of.ok_or_else(|| Error::unsupported("here IDENTIFIER takes only a string"))?(other),
            };
        let mut tokens = spark::tokenize(sql)?;
        limits::unreserve_qualified_names(&mut tokens);
        limits::check_depth(&tokens, None)?;
        bound(spark::resolve_identifiers(tokens, text_of)?)
    }

    fn parse_tokens<T>(
        self,
        tokens: Vec<TokenWithSpan>,
        dialect: &dyn datafusion::sql::sqlparser::dialect::Dialect,
        sql: &str,
        parse: impl FnOnce(&mut Parser) -> Result<T>,
    ) -> Result<T> {
        let limit = self.options.sql_parser.recursion_limit.get();
        let inner = DFParserBuilder::new(tokens).with_dialect(dialect).with_recursion_limit(limit).build()?;
        let mut parser = Parser { inner, sql, is_spark: self.language.is_spark(), write_options: None };
        let parsed = parse(&mut parser)?;
        while parser.symbol(&Token::SemiColon) {}
        match parser.peek(0).token {
            Token::EOF => Ok(parsed),
            _ => Err(parser.expected("the end of the statement")),
        }
    }
}

/// Whether a statement of Spark's is an EXECUTE IMMEDIATE, which stands for another statement.
pub(crate) fn is_execute(sql: &str) -> bool {
    let mut first = Vec::new();
    // The first words may end in an open quote, which is no fault.
    let start = &sql[..sql.floor_char_boundary(64 << 10)];
    let _ = Tokenizer::new(&spark::SparkTokens, start).tokenize_with_location_into_buf(&mut first);
    first
        .iter()
        .find(|one| !matches!(one.token, Token::Whitespace(_)))
        .is_some_and(|one| is_word(&one.token, "EXECUTE"))
}

/// Fails unless text from a table's metadata, when put in brackets, stays inside them.
pub(crate) fn check_is_one_expression(text: &str) -> Result<()> {
    let tokens = Tokenizer::new(&GenericDialect, &format!("({text})")).tokenize().unwrap_or_default();
    let mut depth = 0;
    let end = tokens.iter().position(|token| {
        depth += i32::from(*token == Token::LParen) - i32::from(*token == Token::RParen);
        depth == 0 || *token == Token::SemiColon
    });
    match end.is_some_and(|end| end + 1 == tokens.len() && tokens[end] == Token::RParen) {
        true => Ok(()),
        false => Err(Error::invalid("its text is not one expression")),
    }
}

pub(crate) fn parse_name(name: &str, options: &ConfigOptions) -> Result<Name> {
    Reader::new(options).whole(name, |parser| parser.name())
}

pub(crate) fn parse_type(text: &str, options: &ConfigOptions) -> Result<Type> {
    Reader::new(options).whole(text, |parser| parser.data_type(0, &mut 0))
}

pub(crate) fn parse_names(text: &str, options: &ConfigOptions) -> Result<Vec<Name>> {
    Reader::new(options).whole(text, |parser| parser.list(Parser::name))
}

pub(crate) fn parse_sort_order(text: &str, options: &ConfigOptions) -> Result<Vec<SortTerm>> {
    Reader::new(options).whole(text, |parser| parser.list(Parser::sort_term))
}

pub(crate) fn parse_ordering(text: &str, options: &ConfigOptions) -> Result<Ordering> {
    Reader::new(options).whole(text, |parser| parser.ordering())
}

/// Without spaces and comments. None if Spark could not read the text.
pub(crate) fn spark_tokens(sql: &str) -> Vec<Token> {
    spark::tokenize(sql).unwrap_or_default().into_iter().map(|one| one.token).collect()
}

/// Without spaces and comments. None if the text has an open quote.
pub(crate) fn tokens(sql: &str) -> Vec<Token> {
    let tokens = Tokenizer::new(&GenericDialect, sql).tokenize().unwrap_or_default();
    tokens.into_iter().filter(|token| !matches!(token, Token::Whitespace(_))).collect()
}

/// Where a name, in quotes of any kind or none, is first written.
pub(crate) fn find_name(sql: &str, name: &str) -> Option<Span> {
    limits::check_size(sql).ok()?;
    let tokens = Tokenizer::new(&GenericDialect, sql).tokenize_with_location().ok()?;
    let is_name = |token: &&TokenWithSpan| match &token.token {
        Token::Word(word) => word.value.to_lowercase() == name.to_lowercase(),
        Token::SingleQuotedString(text) => text == name,
        _ => false,
    };
    tokens.iter().find(is_name).map(|token| token.span)
}

pub(crate) fn is_word(token: &Token, word: &str) -> bool {
    let Token::Word(found) = token else { return false };
    // A name from IDENTIFIER has no keyword, whatever its spelling.
    found.value.eq_ignore_ascii_case(word) && *token == Token::make_word(&found.value, None)
}

struct Parser<'a> {
    inner: DFParser<'a>,
    sql: &'a str,
    is_spark: bool,
    /// What follows the target of a write, as `WITH (...)`.
    write_options: Option<Properties>,
}

impl Parser<'_> {
    fn statement(&mut self) -> Result<Statement> {
        let command = Statement::Command;
        if self.is_spark
            && let Some(statement) = self.spark_statement()?
        {
            Ok(statement)
        } else if let Some(statement) = self.account_statement()? {
            Ok(statement)
        } else if self.words("EXPLAIN") {
            self.explain()
        } else if self.words("ATTACH") {
            self.attach().map(command)
        } else if self.words("DETACH") {
            self.detach().map(command)
        } else if self.words("USE") {
            self.name().map(Command::Use).map(command)
        } else if self.words("SET") {
            self.set().map(command)
        } else if self.words("RESET") {
            Ok(command(Command::Set { key: self.setting_key()?, value: None, written: String::new() }))
        } else if self.words("DROP") {
            self.drop().map(command)
        } else if self.words("ALTER") {
            self.alter().map(command)
        } else if self.words("COMMENT ON") {
            self.comment_on().map(command)
        } else if self.words("CALL") {
            self.call().map(Statement::Call)
        } else if self.words("OPTIMIZE") {
            self.optimize().map(Statement::Call)
        } else if self.words("REORG") {
            self.reorg().map(Statement::Call)
        } else if self.words("CONVERT TO") {
            self.convert().map(Statement::Command)
        } else if self.words("FSCK") {
            self.expect_words("REPAIR TABLE")?;
            Ok(Statement::Call(Call::Repair { table: self.name()?, is_dry_run: self.words("DRY RUN") }))
        } else if self.words("ANALYZE") {
            self.words("TABLE");
            let table = self.name()?;
            let refusal = || Error::unsupported("NOSCAN is not supported; a table always knows its rows and its size");
            self.analyze(table)?.map(Statement::Call).ok_or_else(refusal)
        } else if self.words("VACUUM") {
            self.vacuum().map(Statement::Call)
        } else if self.words("RESTORE") {
            self.restore().map(Statement::Call)
        } else if let Some(control) = self.transaction()? {
            Ok(command(control))
        } else if self.words("REPLACE TABLE") {
            Err(Error::unsupported("REPLACE TABLE is not supported; use CREATE OR REPLACE TABLE"))
        } else if !self.at_words("CREATE EXTERNAL") && self.words("CREATE") {
            self.create()
        } else if let Some(show) = self.show()? {
            Ok(Statement::Show(show))
        } else {
            self.planned().map(Statement::Plan)
        }
    }

    fn planned(&mut self) -> Result<Planned> {
        if let Some(write) = self.write_after_with()? {
            return Ok(write);
        }
        let is_query = self.at_query();
        if self.is_spark && is_query {
            let query = ast::Statement::Query(self.query()?);
            return Ok(Planned::DataFusion(DataFusionStatement::Statement(Box::new(query))));
        }
        if self.is_spark && self.peek(1).token == Token::LParen && self.words("COPY") {
            return self.spark_copy();
        }
        if !is_query && !["COPY", "SHOW", "CREATE EXTERNAL"].iter().any(|words| self.at_words(words)) {
            let known = ["EXECUTE", "PREPARE", "REPLACE", "SAVEPOINT"];
            return Err(match known.iter().find(|word| self.at_words(word)) {
                Some(word) => Error::unsupported(format!("{word} statements are not supported")).at(self.peek(0).span),
                None => self.expected("a statement").suggesting(&self.peek(0).to_string(), FIRST_WORDS),
            });
        }
        let mut statement = self.inner.parse_statement()?;
        match &mut statement {
            DataFusionStatement::Statement(statement) => regroup(statement)?,
            DataFusionStatement::CopyTo(copy) => {
                if let CopyToSource::Query(query) = &mut copy.source {
                    regroup(query)?;
                }
            }
            _ => {}
        }
        Ok(Planned::DataFusion(statement))
    }

    /// DataFusion parses the rest of it, after a stand-in for the query.
    fn spark_copy(&mut self) -> Result<Planned> {
        self.expect_symbol(&Token::LParen)?;
        let query = self.query()?;
        self.expect_symbol(&Token::RParen)?;
        let mut tokens: Vec<_> = ["COPY", "t"].map(|word| TokenWithSpan::wrap(Token::make_word(word, None))).into();
        while self.peek(0).token != Token::EOF {
            tokens.push(self.inner.parser.next_token());
        }
        let mut statements = DFParserBuilder::new(tokens).build()?.parse_statements()?;
        match statements.pop_front() {
            Some(DataFusionStatement::CopyTo(mut copy)) if statements.is_empty() => {
                copy.source = CopyToSource::Query(query);
                Ok(Planned::DataFusion(DataFusionStatement::CopyTo(copy)))
            }
            _ => Err(Error::syntax("expected one statement")),
        }
    }

    /// DataFusion parses and applies the options, in front of a stand-in for the statement.
    fn explain(&mut self) -> Result<Statement> {
        let mut options = String::from("EXPLAIN");
        if self.peek(0).token == Token::LParen && !self.at_query() {
            while !options.ends_with(')') && self.peek(0).token != Token::EOF {
                options = format!("{options} {}", self.inner.parser.next_token());
            }
        }
        if self.is_spark {
            // They choose among Spark's views of a plan.
            self.one_of(&["EXTENDED", "FORMATTED", "COST", "CODEGEN", "LOGICAL"]);
        }
        while let Some(word) = self.one_of(&["ANALYZE", "VERBOSE", "FORMAT"]) {
            options = format!("{options} {word}");
            if word == "FORMAT" {
                options = format!("{options} {}", self.inner.parser.next_token());
            }
        }
        let explain = DFParser::parse_sql(&format!("{options} SELECT 1"))?
            .pop_front()
            .ok_or_else(|| self.expected("a statement"))?;
        if self.at_words("EXPLAIN") {
            return Err(self.expected("a statement to explain"));
        }
        match self.statement()? {
            Statement::Plan(planned)
                if !matches!(planned, Planned::DataFusion(DataFusionStatement::CreateExternalTable(_))) =>
            {
                Ok(Statement::Explain(explain, planned))
            }
            _ => Err(Error::unsupported("EXPLAIN takes a query or a statement that writes rows")),
        }
    }

    fn set(&mut self) -> Result<Command> {
        let key = self.setting_key()?;
        let _ = self.symbol(&Token::Eq) || self.words("TO");
        let start = self.peek(0).span.start;
        let value = match self.is_spark
            && self.peek(1).token != Token::EOF
            && !matches!((&self.peek(0).token, &self.peek(1).token), (Token::SingleQuotedString(_), Token::SemiColon))
        {
            // In Spark the value is all the rest.
            true => {
                while !matches!(self.peek(0).token, Token::EOF | Token::SemiColon) {
                    self.inner.parser.advance_token();
                }
                self.text_from(start).to_owned()
            }
            false => self.bare_text(|token| matches!(token, Token::SemiColon))?,
        };
        match self.peek(0) {
            TokenWithSpan { token: Token::EOF | Token::SemiColon, .. } => {
                Ok(Command::Set { key, value: Some(value), written: self.text_from(start).to_owned() })
            }
            // The usual message quotes what it found, which here may be a secret.
            found => Err(Error::syntax(format!("expected SET {key} = 'value'")).at(found.span)),
        }
    }

    fn setting_key(&mut self) -> Result<String> {
        if self.words("TIME ZONE") {
            return Ok("timezone".to_owned());
        }
        let mut key = self.identifier()?.value;
        while let Some(joint) = [Token::Period, Token::Minus, Token::Colon].into_iter().find(|joint| self.symbol(joint))
        {
            key = format!("{key}{joint}{}", self.identifier()?.value);
        }
        Ok(key)
    }

    fn call(&mut self) -> Result<Call> {
        let name = self.name()?;
        if self.is_spark {
            return Ok(Call::Procedure { name, arguments: self.spark_arguments()? });
        }
        self.expect_symbol(&Token::LParen)?;
        Ok(Call::Procedure { name, arguments: regrouped(self.inner.parser.parse_optional_args()?)? })
    }
}

/// The small steps that the statement parsers share.
impl Parser<'_> {
    fn peek(&self, ahead: usize) -> &TokenWithSpan {
        self.inner.parser.peek_nth_token_ref(ahead)
    }

    fn expected(&self, what: &str) -> Error {
        let found = self.peek(0);
        match found.token {
            Token::EOF => Error::syntax(format!("expected {what}, but the statement ended")),
            _ => Error::syntax(format!("expected {what}, found {found}")).at(found.span),
        }
    }

    fn at_words(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(ahead, word)| is_word(&self.peek(ahead).token, word))
    }

    /// Consumes these space-separated keywords if they come next.
    fn words(&mut self, words: &str) -> bool {
        let found = self.at_words(words);
        if found {
            words.split(' ').for_each(|_| self.inner.parser.advance_token());
        }
        found
    }

    fn expect_words(&mut self, words: &str) -> Result<()> {
        if self.words(words) { Ok(()) } else { Err(self.expected(words)) }
    }

    fn one_of(&mut self, choices: &[&'static str]) -> Option<&'static str> {
        choices.iter().copied().find(|words| self.words(words))
    }

    fn symbol(&mut self, token: &Token) -> bool {
        self.inner.parser.consume_token(token)
    }

    fn expect_symbol(&mut self, token: &Token) -> Result<()> {
        if self.symbol(token) { Ok(()) } else { Err(self.expected(&format!("'{token}'"))) }
    }

    fn identifier(&mut self) -> Result<Ident> {
        match self.inner.parser.parse_identifier()? {
            name if name.value.is_empty() => Err(Error::invalid("a name cannot be empty")),
            name => Ok(name),
        }
    }

    fn separated<T>(&mut self, separator: &Token, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.symbol(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn name(&mut self) -> Result<Name> {
        self.separated(&Token::Period, Self::identifier)
    }

    fn parenthesized<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect_symbol(&Token::LParen)?;
        let items = self.separated(&Token::Comma, item)?;
        self.expect_symbol(&Token::RParen)?;
        Ok(items)
    }

    /// Text in quotes of either kind, as Spark takes it where no name can stand.
    fn quoted_text(&mut self) -> Option<String> {
        let text = match &self.peek(0).token {
            Token::SingleQuotedString(text) | Token::DoubleQuotedString(text) => text.clone(),
            Token::Word(word) if word.quote_style.is_some() => word.value.clone(),
            _ => return None,
        };
        self.inner.parser.advance_token();
        Some(text)
    }

    fn string(&mut self) -> Result<String> {
        self.quoted_text().ok_or_else(|| self.expected("text in quotes"))
    }

    /// A string, or what is written up to a space or a token that `ends` it, such as `merge-on-read`.
    fn bare_text(&mut self, ends: impl Fn(&Token) -> bool) -> Result<String> {
        if let Some(text) = self.quoted_text() {
            return Ok(text);
        }
        let (mut text, mut end) = (String::new(), self.peek(0).span.start);
        while self.peek(0).span.start == end && self.peek(0).token != Token::EOF && !ends(&self.peek(0).token) {
            let token = self.inner.parser.next_token();
            text += &token.to_string();
            end = token.span.end;
        }
        if text.is_empty() { Err(self.expected("a value")) } else { Ok(text) }
    }

    fn number<T: TryFrom<u64>>(&mut self) -> Result<T> {
        let number = self.inner.parser.parse_literal_uint()?;
        number.try_into().map_err(|_| Error::invalid(format!("{number} is too large here")))
    }

    fn at_query(&self) -> bool {
        if self.is_spark {
            return self.is_query_at(0);
        }
        let first = (0..).map(|ahead| &self.peek(ahead).token).find(|token| **token != Token::LParen);
        first.is_some_and(|token| ["SELECT", "WITH", "VALUES", "FROM"].iter().any(|word| is_word(token, word)))
    }

    fn query(&mut self) -> Result<Box<Query>> {
        if self.is_spark { self.spark_query() } else { regrouped(self.inner.parser.parse_query()?) }
    }

    /// What was written from `start` up to the next token.
    fn text_from(&self, start: Location) -> &str {
        self.text_between(start, self.peek(0).span.start)
    }

    fn text_between(&self, start: Location, end: Location) -> &str {
        let offset = |place: Location| {
            let line: usize =
                self.sql.split_inclusive('\n').take(place.line.checked_sub(1)? as usize).map(str::len).sum();
            Some(line + self.sql[line..].char_indices().nth(place.column.checked_sub(1)? as usize)?.0)
        };
        let end = offset(end).unwrap_or(self.sql.len());
        self.sql.get(offset(start).unwrap_or(end)..end).unwrap_or_default().trim_end()
    }

    /// The text from `start` on, for a table to keep. `what` names it in the refusal of any that Spark would read otherwise.
    fn stored_text(&self, start: Location, what: &str) -> Result<String> {
        let differs = |token: &Token| match token {
            Token::Word(word) => word.quote_style == Some('"'),
            Token::SingleQuotedString(text) => text.contains('\\'),
            other => *other == Token::LBracket,
        };
        // A comment may follow, and is no part of it.
        let read = (0..self.inner.parser.index()).rev().map(|index| self.inner.parser.token_at(index));
        let last = read.into_iter().find(|last| !matches!(last.token, Token::Whitespace(_)));
        let end = last.map(|last| last.span.end).filter(|end| *end > start).unwrap_or(self.peek(0).span.start);
        match self.text_between(start, end) {
            text if !self.is_spark && tokens(text).iter().any(differs) => Err(Error::unsupported(format!(
                "{what} is kept in Spark's SQL, where double quotes, backslashes and subscripts mean something else"
            ))),
            text => Ok(text.to_owned()),
        }
    }

    /// The text of an expression in brackets.
    fn stored_expression(&mut self, what: &str) -> Result<String> {
        self.expect_symbol(&Token::LParen)?;
        let start = self.peek(0).span.start;
        self.expression()?;
        let text = self.stored_text(start, what)?;
        self.expect_symbol(&Token::RParen).map(|()| text)
    }

    fn expression(&mut self) -> Result<ast::Expr> {
        if self.is_spark { self.spark_expression() } else { regrouped(self.inner.parser.parse_expr()?) }
    }
}
