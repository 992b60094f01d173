//! `$name` and `IDENTIFIER(...)`. A value becomes tokens of one kind, and is never read as SQL.

use std::collections::HashMap;

use datafusion::sql::sqlparser::dialect::Dialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Span, Token, TokenWithSpan, Tokenizer, Word};

use super::is_word;
use crate::error::{Error, Result};

/// A parameter with no variable is left for `DataFrame::with_param_values`.
pub(super) fn bind(
    tokens: Vec<TokenWithSpan>,
    variables: &HashMap<String, String>,
    dialect: &dyn Dialect,
) -> Result<Vec<TokenWithSpan>> {
    let mut bound: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    let mut question_marks = 0;
    for mut token in tokens {
        // JDBC writes its parameters so.
        if matches!(&token.token, Token::Placeholder(mark) if mark == "?") {
            question_marks += 1;
            token.token = Token::Placeholder(format!("${question_marks}"));
        }
        let mut before =
            bound.iter().enumerate().rev().filter(|(_, token)| !matches!(token.token, Token::Whitespace(_)));
        if let Token::Placeholder(name) = &token.token
            && let Some(value) = name.strip_prefix('$').and_then(|name| variables.get(name))
        {
            // Elsewhere text is converted to the type that is needed.
            let is_count =
                before.next().is_some_and(|(_, word)| is_word(&word.token, "LIMIT") || is_word(&word.token, "OFFSET"));
            token.token = match value.parse::<u64>() {
                Ok(count) if is_count => Token::Number(count.to_string(), false),
                _ => Token::SingleQuotedString(value.clone()),
            };
        } else if token.token == Token::RParen
            && let (Some((_, argument)), Some((_, opening)), Some((start, word))) =
                (before.next(), before.next(), before.next())
            && matches!(argument.token, Token::SingleQuotedString(_) | Token::Placeholder(_))
            && opening.token == Token::LParen
            && is_word(&word.token, "IDENTIFIER")
        {
            let span = Span::new(word.span.start, token.span.end);
            let name = name_tokens(&argument.token, variables, dialect).map_err(|error| error.at(span))?;
            bound.truncate(start);
            bound.extend(name.into_iter().map(|token| TokenWithSpan::new(token, span)));
            continue;
        }
        bound.push(token);
    }
    Ok(bound)
}

/// Words with points between them, none of which is a keyword any more.
fn name_tokens(argument: &Token, variables: &HashMap<String, String>, dialect: &dyn Dialect) -> Result<Vec<Token>> {
    let Token::SingleQuotedString(text) = argument else {
        let known = variables.keys().map(|name| format!("${name}"));
        return Err(Error::not_found(format!("{argument} has no value")).suggesting(&argument.to_string(), known));
    };
    let tokens = Tokenizer::new(dialect, text.trim()).tokenize().unwrap_or_default();
    let part = |(index, token): (usize, Token)| match (index % 2, token) {
        (0, Token::Word(word)) => Some(Token::Word(Word { keyword: Keyword::NoKeyword, ..word })),
        (1, Token::Period) => Some(Token::Period),
        _ => None,
    };
    let name: Option<Vec<_>> = tokens.into_iter().enumerate().map(part).collect();
    name.filter(|name| name.len() % 2 == 1).ok_or_else(|| {
        Error::invalid(format!("'{text}' is not a name; put double quotes round a part that has spaces or symbols"))
    })
}
