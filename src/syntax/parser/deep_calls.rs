//! Where a form such as `CAST(...)` does not parse, sqlparser tries it again as a plain function. So each such call that is
//! round a syntax error doubles the work. Deep calls are therefore parsed by themselves first, from the inside out.

use datafusion::sql::sqlparser::dialect::Dialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::error::Result;

/// This many calls round an error cost less than parsing each again.
const FEW: usize = 4;

/// The word that tells a special form from a plain function, if there are both.
fn separator(call: Keyword) -> Option<&'static [Keyword]> {
    use Keyword::*;
    match call {
        POSITION => Some(&[IN]),
        OVERLAY => Some(&[PLACING]),
        EXTRACT | CEIL | FLOOR | CONVERT | SUBSTR | SUBSTRING | CAST | TRY_CAST | SAFE_CAST | NOT | ARRAY => Some(&[]),
        _ => None,
    }
}

struct Bracket {
    /// The place of the word before it, if that begins a special form.
    call: Option<usize>,
    /// The words of which the form needs one, until one has come.
    awaited: &'static [Keyword],
}

pub(super) fn check(tokens: &mut [TokenWithSpan], dialect: &dyn Dialect, recursion_limit: usize) -> Result<()> {
    let (mut open, mut previous) = (Vec::<Bracket>::new(), None);
    let parse = |tokens: &[TokenWithSpan], open: &[Bracket]| -> Result<()> {
        if open.iter().filter(|outer| outer.call.is_some()).count() >= FEW {
            let parser = Parser::new(dialect).with_recursion_limit(recursion_limit);
            parser.with_tokens_with_locations(tokens.to_vec()).parse_expr()?;
        }
        Ok(())
    };
    for place in 0..tokens.len() {
        let keyword = if let Token::Word(word) = &tokens[place].token { word.keyword } else { Keyword::NoKeyword };
        match &tokens[place].token {
            Token::Whitespace(_) => continue,
            Token::LParen | Token::LBracket => {
                let form = previous.and_then(|(at, word)| Some((at, separator(word)?)));
                open.push(Bracket { call: form.map(|(at, _)| at), awaited: form.map_or(&[], |(_, words)| words) });
            }
            Token::RParen | Token::RBracket => match open.pop() {
                // It is a plain function, and would be parsed twice even without an error.
                Some(Bracket { call: Some(start), awaited: [_, ..] }) => {
                    if let Token::Word(word) = &mut tokens[start].token {
                        word.keyword = Keyword::NoKeyword;
                    }
                }
                Some(Bracket { call: Some(start), .. }) => parse(&tokens[start..=place], &open)?,
                _ => {}
            },
            _ => {
                if let Some(inner) = open.last_mut().filter(|inner| inner.awaited.contains(&keyword)) {
                    inner.awaited = &[];
                }
            }
        }
        previous = Some((place, keyword));
    }
    while let Some(unclosed) = open.pop() {
        if let Some(start) = unclosed.call {
            parse(&tokens[start..], &open)?;
        }
    }
    Ok(())
}
