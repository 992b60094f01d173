//! Spark's strings, numbers, names and parameters, restated as the tokens that the rest of the parser knows.

use std::any::TypeId;

use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, Word};

use crate::error::{Error, Result};
use crate::syntax::parser::is_word;

const SUFFIXES: [&str; 6] = ["Y", "S", "L", "F", "D", "BD"];

#[derive(Debug)]
pub(crate) struct SparkTokens;

impl Dialect for SparkTokens {
    /// The tokenizer reads raw strings only for the dialects that it knows.
    fn dialect(&self) -> TypeId {
        TypeId::of::<GenericDialect>()
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        character == '`'
    }

    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || character == '_'
    }

    fn supports_string_literal_backslash_escape(&self) -> bool {
        true
    }

    fn supports_nested_comments(&self) -> bool {
        true
    }

    fn supports_pipe_operator(&self) -> bool {
        true
    }
}

/// Names match in any letter case even in backticks, so those lose their quotes and are only no keywords.
fn name(value: String) -> Token {
    Token::Word(Word { value, quote_style: None, keyword: Keyword::NoKeyword })
}

/// Without spaces and comments, and so without hints, which only tune Spark.
pub(crate) fn tokenize(sql: &str) -> Result<Vec<TokenWithSpan>> {
    let all = Tokenizer::new(&SparkTokens, sql).with_unescape(false).tokenize_with_location();
    let (mut tokens, mut parameters) = (Vec::<TokenWithSpan>::new(), 0);
    for TokenWithSpan { token, mut span } in all.map_err(ParserError::from)? {
        let joined = tokens.last().filter(|last| last.span.end == span.start).map(|last| &last.token);
        let token = match (token, joined) {
            (Token::Whitespace(_), _) => continue,
            (Token::Word(word), _) if word.quote_style.is_some() => name(word.value.replace("``", "`")),
            (Token::Word(word), Some(Token::Number(digits, _))) => {
                let text = format!("{digits}{}", word.value);
                span = tokens.pop().map_or(span, |last| last.span.union(&span));
                match SUFFIXES.iter().any(|suffix| suffix.eq_ignore_ascii_case(&word.value)) {
                    true => Token::Number(text, false),
                    false if text.contains(['.', '+', '-']) => {
                        return Err(Error::syntax(format!("{text} is neither a number nor a name")).at(span));
                    }
                    false => name(text),
                }
            }
            (Token::Number(digits, true), _) => Token::Number(digits + "L", false),
            (Token::SingleQuotedString(text), _) => Token::SingleQuotedString(unescaped(&text, '\'')),
            (Token::DoubleQuotedString(text), _) => Token::SingleQuotedString(unescaped(&text, '"')),
            (Token::SingleQuotedRawStringLiteral(text) | Token::DoubleQuotedRawStringLiteral(text), _) => {
                Token::SingleQuotedString(text)
            }
            (Token::Placeholder(mark), _) if mark == "?" => {
                parameters += 1;
                Token::Placeholder(format!("${parameters}"))
            }
            (Token::LBrace, Some(Token::Placeholder(mark))) if mark == "$" => {
                let cause = "${...} is not supported; use a session variable, or IDENTIFIER of one for a name";
                return Err(Error::unsupported(cause).at(span));
            }
            (other, _) => other,
        };
        tokens.push(TokenWithSpan { token, span });
    }
    Ok(tokens)
}

/// `\%` and `\_` keep their backslashes, for LIKE.
fn unescaped(text: &str, quote: char) -> String {
    let (mut units, mut rest) = (Vec::<u16>::new(), text);
    while let Some(own) = rest.chars().next() {
        rest = &rest[own.len_utf8()..];
        let number = |range: std::ops::Range<usize>, radix| {
            let digits = rest.get(range).filter(|digits| digits.chars().all(|digit| digit.is_digit(radix)))?;
            u32::from_str_radix(digits, radix).ok()
        };
        let (meant, length) = match (own, rest.chars().next()) {
            // One half of a pair of surrogates is no character.
            ('\\', Some('u')) if let Some(unit) = number(1..5, 16) => {
                units.push(unit as u16);
                rest = &rest[5..];
                continue;
            }
            ('\\', Some('U')) if let Some(code) = number(1..9, 16).and_then(char::from_u32) => (code, 9),
            ('\\', Some('0' | '1')) if let Some(code) = number(0..3, 8).and_then(char::from_u32) => (code, 3),
            ('\\', Some('%' | '_')) => ('\\', 0),
            ('\\', Some(next)) => {
                let known = [('0', '\0'), ('b', '\x08'), ('n', '\n'), ('r', '\r'), ('t', '\t'), ('Z', '\x1a')];
                (
                    known.into_iter().find(|(letter, _)| *letter == next).map_or(next, |(_, meant)| meant),
                    next.len_utf8(),
                )
            }
            (_, Some(next)) if own == quote && next == quote => (quote, 1),
            _ => (own, 0),
        };
        units.extend_from_slice(meant.encode_utf16(&mut [0; 2]));
        rest = &rest[length..];
    }
    char::decode_utf16(units).map(|own| own.unwrap_or('?')).collect()
}

/// Puts a name in the place of each `IDENTIFIER(...)`. `text_of` gives the value of the tokens in its brackets.
pub(crate) fn resolve_identifiers(
    tokens: Vec<TokenWithSpan>,
    text_of: impl Fn(Vec<TokenWithSpan>) -> Result<String>,
) -> Result<Vec<TokenWithSpan>> {
    let (mut resolved, mut open) = (Vec::<TokenWithSpan>::new(), Vec::new());
    for token in tokens {
        if token.token == Token::LParen {
            open.push(resolved.len().checked_sub(1).filter(|last| is_word(&resolved[*last].token, "IDENTIFIER")));
        } else if token.token == Token::RParen
            && let Some(start) = open.pop().flatten()
        {
            let span = resolved[start].span.union(&token.span);
            let text = text_of(resolved.drain(start..).skip(2).collect()).map_err(|error| error.at(span))?;
            let parts = name_tokens(&text).ok_or_else(|| {
                let cause = format!("'{text}' is not a name; put backticks round a part that has spaces or symbols");
                Error::invalid(cause).at(span)
            })?;
            resolved.extend(parts.into_iter().map(|part| TokenWithSpan::new(part, span)));
            continue;
        }
        resolved.push(token);
    }
    Ok(resolved)
}

fn name_tokens(text: &str) -> Option<Vec<Token>> {
    let part = |(place, token): (usize, TokenWithSpan)| match (place % 2, token.token) {
        (0, Token::Word(word)) => Some(name(word.value)),
        (1, Token::Period) => Some(Token::Period),
        _ => None,
    };
    let parts: Vec<_> = tokenize(text).ok()?.into_iter().enumerate().map(part).collect::<Option<_>>()?;
    (parts.len() % 2 == 1).then_some(parts)
}

/// Puts the text of each `${name}` in its place, even inside a string. As in Spark, a name that is not set gives no text.
pub(crate) fn substituted(sql: &str, variables: &std::collections::HashMap<String, String>) -> Result<String> {
    let mut parts = sql.split("${");
    let mut whole = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let named = part.split_once('}').filter(|(name, _)| !name.is_empty() && !name.contains(char::is_whitespace));
        let Some((name, rest)) = named else {
            whole.extend(["${", part]);
            continue;
        };
        let own = ["hivevar:", "hiveconf:"].iter().find_map(|space| name.strip_prefix(space)).unwrap_or(name);
        if own.contains(':') || (own.starts_with("spark.") && !variables.contains_key(own)) {
            return Err(Error::unsupported(format!(
                "${{{name}}} is not supported; only a variable that SET gave can stand there"
            )));
        }
        whole.extend([variables.get(own).map_or("", String::as_str), rest]);
        crate::syntax::parser::limits::check_size(&whole)?;
    }
    Ok(whole)
}
