//! Spark's queries and expressions, and the statements that only Spark has.
//!
//! sqlparser has a dialect for Spark, but it lacks much of the grammar and gives some operators another precedence, which
//! would change answers. So these files follow Spark's grammar themselves. They use sqlparser's tokens and build its trees,
//! and they never go back, so their time grows with the statement's length.

mod calls;
mod expression;
mod from;
mod pipes;
mod query;
mod statements;
mod tokens;

use datafusion::sql::sqlparser::ast::Ident;
use datafusion::sql::sqlparser::tokenizer::Token;

pub(super) use self::tokens::{SparkTokens, resolve_identifiers, substituted, tokenize};
use super::{Parser, is_word};
use crate::error::{Error, Result};

/// The words that cannot be an alias without AS, since a clause begins with them.
const CLAUSES: [&str; 33] = [
    "FROM",
    "WHERE",
    "GROUP BY",
    "HAVING",
    "QUALIFY",
    "WINDOW",
    "ORDER BY",
    "SORT BY",
    "CLUSTER BY",
    "DISTRIBUTE BY",
    "LIMIT",
    "OFFSET",
    "UNION",
    "INTERSECT",
    "EXCEPT",
    "MINUS",
    "LATERAL",
    "JOIN",
    "INNER",
    "LEFT",
    "RIGHT",
    "FULL",
    "CROSS",
    "NATURAL",
    "SEMI",
    "ANTI",
    "ON",
    "USING",
    "PIVOT",
    "UNPIVOT",
    "TABLESAMPLE",
    "SELECT",
    "INSERT",
];

impl Parser<'_> {
    /// Spark's tokens have no spaces among them, so this takes no longer for one that is far ahead.
    fn token(&self, ahead: usize) -> &Token {
        &self.inner.parser.token_at(self.inner.parser.index() + ahead).token
    }

    fn word_at(&self, ahead: usize, words: &[&str]) -> bool {
        words.iter().any(|word| is_word(self.token(ahead), word))
    }

    fn skip(&mut self, count: usize) {
        (0..count).for_each(|_| self.inner.parser.advance_token());
    }

    /// Any word, since Spark reserves none.
    fn word(&mut self) -> Result<Ident> {
        let Token::Word(word) = self.token(0) else { return Err(self.expected("a name")) };
        let name = Ident::with_span(self.peek(0).span, &word.value);
        self.skip(1);
        Ok(name)
    }

    /// How far ahead the bracket is that closes the one at `open`.
    fn closing(&self, open: usize) -> Option<usize> {
        let mut depth = 0;
        (open..).take_while(|ahead| *self.token(*ahead) != Token::EOF).find(|ahead| {
            depth += i32::from(*self.token(*ahead) == Token::LParen) - i32::from(*self.token(*ahead) == Token::RParen);
            depth == 0
        })
    }

    pub(super) fn commas<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.separated(&Token::Comma, item)
    }

    fn in_brackets<T>(&mut self, inner: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect_symbol(&Token::LParen)?;
        let parsed = inner(self)?;
        self.expect_symbol(&Token::RParen).map(|()| parsed)
    }

    /// In brackets, and perhaps empty.
    fn bracketed_list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.in_brackets(|parser| if *parser.token(0) == Token::RParen { Ok(Vec::new()) } else { parser.commas(item) })
    }

    /// Whether an alias comes next, with its AS taken if it has one.
    fn takes_alias(&mut self) -> bool {
        let ends_item = matches!(self.token(1), Token::Comma | Token::RParen | Token::EOF | Token::SemiColon);
        let is_clause = !ends_item && CLAUSES.iter().any(|words| self.at_words(words));
        self.words("AS") || (matches!(self.token(0), Token::Word(_)) && !is_clause)
    }

    /// A type, as text. The functions read it, since `from_json` takes one in a string.
    fn type_text(&mut self) -> Result<String> {
        let is_nested = self.word_at(0, &["ARRAY", "MAP", "STRUCT"]);
        let is_interval = self.word_at(0, &["INTERVAL"]);
        let mut parts = vec![self.word().map_err(|_| self.expected("a type"))?.value.to_uppercase()];
        let mut depth = 0_i32;
        while depth > 0 || (parts.len() == 1 && (*self.token(0) == Token::LParen || is_nested)) {
            depth += match self.token(0) {
                Token::Lt | Token::LParen => 1,
                Token::Gt | Token::RParen => -1,
                Token::ShiftRight => -2,
                Token::EOF => return Err(self.expected("the end of a type")),
                _ => 0,
            };
            parts.push(match self.inner.parser.next_token().token {
                Token::Word(word) if !word.value.chars().all(|own| own.is_ascii_alphanumeric() || own == '_') => {
                    format!("`{}`", word.value.replace('`', "``"))
                }
                Token::SingleQuotedString(_) => "''".to_owned(),
                other => other.to_string(),
            });
        }
        let units = ["YEAR", "MONTH", "DAY", "HOUR", "MINUTE", "SECOND"];
        if is_interval && let Some(first) = self.one_of(&units) {
            parts.push(first.to_owned());
            if self.words("TO") {
                parts.push(format!("TO {}", self.one_of(&units).ok_or_else(|| self.expected("a unit"))?));
            }
        }
        parts.extend(self.one_of(&["WITHOUT TIME ZONE"]).map(str::to_owned));
        if self.at_words("COLLATE") {
            return Err(no_collations());
        }
        let mut text = String::new();
        for part in parts {
            let is_wordy = |own: char| own.is_alphanumeric() || "_`'".contains(own);
            text.extend((text.ends_with(is_wordy) && part.starts_with(is_wordy)).then_some(' '));
            text += &part;
        }
        Ok(text)
    }
}

pub(super) fn no_collations() -> Error {
    Error::unsupported("collations are not supported; strings are compared by their bytes")
}
