//! Restates, token by token, the syntax inside queries that sqlparser lacks or misreads.

use datafusion::sql::sqlparser::dialect::Dialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::is_word;
use crate::error::Result;

/// The arguments that time travel becomes. They have spaces, so no function has them already.
pub(crate) const VERSION_AS_OF: &str = "VERSION AS OF";
pub(crate) const TIMESTAMP_AS_OF: &str = "TIMESTAMP AS OF";
/// The type that `v:a.b` is cast to, with the path as its argument.
pub(crate) const VARIANT_PATH: &str = "variant path";

pub(super) fn rewrite(tokens: Vec<TokenWithSpan>, dialect: &dyn Dialect) -> Result<Vec<TokenWithSpan>> {
    let first = tokens.iter().find(|token| !matches!(token.token, Token::Whitespace(_)));
    if first.is_some_and(|token| is_word(&token.token, "RESTORE")) {
        return Ok(tokens);
    }
    time_travel(variant_paths(with_select(tokens)), dialect)
}

/// sqlparser takes `FROM t` alone, but no clause after it unless a SELECT comes first.
fn with_select(mut tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut depth = 0_i64;
    let outermost = tokens.iter().enumerate().filter(|(_, token)| {
        depth += i64::from(token.token == Token::LParen) - i64::from(token.token == Token::RParen);
        depth == 0 && matches!(token.token, Token::Word(_))
    });
    let owns_from = ["SELECT", "DELETE", "UPDATE", "MERGE", "SHOW", "ALTER", "COPY"];
    let words: Vec<_> = outermost
        .filter(|(_, token)| owns_from.iter().chain(&["FROM"]).any(|word| is_word(&token.token, word)))
        .collect();
    if let Some((at, from)) = words.first().filter(|_| words.iter().all(|(_, token)| is_word(&token.token, "FROM"))) {
        let select = [Token::make_keyword("SELECT"), Token::Mul].map(|token| TokenWithSpan::new(token, from.span));
        tokens.splice(*at..*at, select);
    }
    tokens
}

/// `t VERSION AS OF x` becomes `t("VERSION AS OF" => x)`. DataFusion would read the current snapshot.
fn time_travel(mut tokens: Vec<TokenWithSpan>, dialect: &dyn Dialect) -> Result<Vec<TokenWithSpan>> {
    let kind = |token: &Token| match token {
        _ if is_word(token, "VERSION") || is_word(token, "SYSTEM_VERSION") => Some(VERSION_AS_OF),
        _ if is_word(token, "TIMESTAMP") || is_word(token, "SYSTEM_TIME") => Some(TIMESTAMP_AS_OF),
        _ => None,
    };
    // From the end, so that a change moves nothing that is still to be seen.
    for at in (0..tokens.len()).rev() {
        let Some(name) = tokens.get(at).and_then(|token| kind(&token.token)) else { continue };
        let solid = |(_, token): &(usize, &TokenWithSpan)| !matches!(token.token, Token::Whitespace(_));
        let before: Vec<_> = tokens[..at].iter().enumerate().rev().filter(solid).take(3).collect();
        let after: Vec<_> = tokens.iter().enumerate().skip(at + 1).filter(solid).take(2).collect();
        let (table, value, is_closed) = match (&before[..], &after[..]) {
            // DuckDB's spelling.
            ([(_, opening), (_, word), table], [(arrow, symbol), ..])
                if opening.token == Token::LParen && is_word(&word.token, "AT") && symbol.token == Token::RArrow =>
            {
                (table, arrow + 1, true)
            }
            ([first, rest @ ..], [(_, r#as), (of, word)])
                if is_word(&r#as.token, "AS") && is_word(&word.token, "OF") =>
            {
                (rest.first().filter(|_| is_word(&first.1.token, "FOR")).unwrap_or(first), of + 1, false)
            }
            _ => continue,
        };
        let (table, is_call) = (table.0, table.1.token == Token::RParen);
        if !is_closed {
            let mut parser = Parser::new(dialect).with_tokens_with_locations(tokens[value..].to_vec());
            parser.parse_expr()?;
            tokens.insert((value + parser.index()).min(tokens.len()), TokenWithSpan::wrap(Token::RParen));
        }
        let opening = if is_call { Token::Comma } else { Token::LParen };
        let argument = [opening, Token::make_word(name, Some('"')), Token::RArrow].map(TokenWithSpan::wrap);
        tokens.splice(table + usize::from(!is_call)..value, argument);
    }
    Ok(tokens)
}

/// What a colon stands in.
#[derive(Clone, Copy, PartialEq)]
enum Within {
    Expression,
    /// `list[from:to]`
    Subscript,
    /// `STRUCT<name:type>`
    Type,
    /// `{key:value}`, before the colon.
    Key,
    Value,
}

/// Makes `v:a.b[1]` a cast, which binds tightly. sqlparser reads `1 + v:a` as `(1 + v):a`.
fn variant_paths(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    if !tokens.iter().any(|token| token.token == Token::Colon) {
        return tokens;
    }
    let (mut out, mut open, mut rest) = (Vec::<TokenWithSpan>::new(), Vec::new(), &tokens[..]);
    while let Some((token, after)) = rest.split_first() {
        rest = after;
        let previous = out.last().map_or(&Token::EOF, |token| &token.token);
        let follows_value = matches!(previous, Token::Word(_) | Token::RParen | Token::RBracket);
        let solid = || out.iter().rev().map(|token| &token.token).find(|token| !matches!(token, Token::Whitespace(_)));
        match (&token.token, open.last().copied().unwrap_or(Within::Expression)) {
            (Token::LBracket, _) if follows_value && !is_word(previous, "ARRAY") => open.push(Within::Subscript),
            (Token::LBracket | Token::LParen, _) => open.push(Within::Expression),
            (Token::LBrace, _) => open.push(Within::Key),
            (Token::Lt, within) if within == Within::Type || solid().is_some_and(|word| is_word(word, "STRUCT")) => {
                open.push(Within::Type);
            }
            (Token::ShiftRight, Within::Type) => {
                open.pop();
                open.pop_if(|last| *last == Within::Type);
            }
            (Token::Gt, Within::Type) | (Token::RBracket | Token::RParen | Token::RBrace, _) => drop(open.pop()),
            (Token::Colon, Within::Key) => open.last_mut().into_iter().for_each(|last| *last = Within::Value),
            (Token::Comma, Within::Value) => open.last_mut().into_iter().for_each(|last| *last = Within::Key),
            (Token::Colon, Within::Expression | Within::Value)
                if follows_value && let Some(path) = take_path(&mut rest) =>
            {
                let ty = Token::make_word(VARIANT_PATH, Some('"'));
                let cast = [Token::DoubleColon, ty, Token::LParen, Token::SingleQuotedString(path), Token::RParen];
                out.extend(cast.map(|cast| TokenWithSpan::new(cast, token.span)));
                continue;
            }
            _ => {}
        }
        out.push(token.clone());
    }
    out
}

/// The path as `variant_get` takes it.
fn take_path(tokens: &mut &[TokenWithSpan]) -> Option<String> {
    let mut path = String::from("$");
    let key = |key: &str| match key.chars().all(|character| character.is_alphanumeric() || character == '_') {
        true => format!(".{key}"),
        false => format!("[\"{}\"]", key.replace('\\', "\\\\").replace('"', "\\\"")),
    };
    loop {
        let (step, length) = match &tokens.iter().take(3).map(|token| &token.token).collect::<Vec<_>>()[..] {
            [Token::Word(word), ..] if path.len() == 1 => (key(&word.value), 1),
            [Token::Period, Token::Word(word), ..] if path.len() > 1 => (key(&word.value), 2),
            [Token::LBracket, Token::SingleQuotedString(text), Token::RBracket] => (key(text), 3),
            [Token::LBracket, Token::Number(index, _), Token::RBracket] => (format!("[{index}]"), 3),
            _ => return (path.len() > 1).then_some(path),
        };
        path += &step;
        *tokens = &tokens[length..];
    }
}
