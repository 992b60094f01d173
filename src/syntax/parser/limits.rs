//! Refuses a statement that is too large or too deep, before it becomes a tree.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::error::{Error, ErrorClass, Result};

const MAX_BYTES: usize = 16 << 20;
const MAX_BRACKETS: usize = 256;
/// The parser's own limit counts recursion, and it builds `a + b + c ...` in a loop.
const MAX_OPERATORS: usize = 4096;
const MAX_RELATIONS: usize = 1024;
/// After an error the parser tries each of these again as a plain function, which doubles the work at every level.
const SPECIAL_CALLS: [Keyword; 17] = {
    use Keyword::*;
    [
        ARRAY, CAST, CEIL, CONVERT, EXISTS, EXTRACT, FLOOR, INTERVAL, NOT, OVERLAY, POSITION, SAFE_CAST, STRUCT,
        SUBSTR, SUBSTRING, TRIM, TRY_CAST,
    ]
};
const MAX_SPECIAL_CALLS: usize = 20;
/// It tries each part of a dotted name twice, too.
const MAX_PERIODS: usize = 20;

pub(super) fn check_size(sql: &str) -> Result<()> {
    match sql.len() > MAX_BYTES {
        true => Err(Error::of(
            ErrorClass::LimitExceeded,
            format!("the statement is over the limit of {} MiB; load its rows from a file", MAX_BYTES >> 20),
        )),
        false => Ok(()),
    }
}

/// The operators of the expression that is being read inside one pair of brackets.
#[derive(Default, Clone, Copy)]
struct Chain {
    own: usize,
    /// The longest chain in its own brackets.
    inner: usize,
    longest: usize,
    /// How many of the brackets round it are those of special calls.
    special_calls: usize,
    /// INTERVALs that still wait for their values. They nest without brackets.
    intervals: usize,
    /// Until its first WHEN, a CASE may be tried again as a column's name.
    awaits_when: bool,
    is_in_from: bool,
    /// In the name that is being read.
    periods: usize,
}

impl Chain {
    fn length(self) -> usize {
        self.longest.max(self.own + self.inner)
    }

    /// Leaves a new chain in its place.
    fn enter(&mut self, is_special_call: bool) -> Self {
        let special_calls = self.special_calls + self.intervals.max(is_special_call.into());
        std::mem::replace(self, Self { special_calls, ..Self::default() })
    }
}

/// The parser would first try `t.case` or `t.not` as the start of an expression, and then as a name.
pub(super) fn unreserve_qualified_names(tokens: &mut [TokenWithSpan]) {
    let mut follows_period = false;
    for TokenWithSpan { token, .. } in tokens.iter_mut().filter(|one| !matches!(one.token, Token::Whitespace(_))) {
        if follows_period && let Token::Word(word) = token {
            word.keyword = Keyword::NoKeyword;
        }
        follows_period = *token == Token::Period;
    }
}

/// `recursion_limit` is sqlparser's. Without one the text is for our own parser, which never tries a part twice.
pub(super) fn check_depth(tokens: &[TokenWithSpan], recursion_limit: Option<usize>) -> Result<()> {
    use Keyword::*;
    let (mut open, mut chain, mut relations) = (Vec::new(), Chain::default(), 0);
    let (max_levels, mut previous, mut follows_period) =
        (recursion_limit.unwrap_or(usize::MAX).min(MAX_BRACKETS), NoKeyword, false);
    for TokenWithSpan { token, span } in tokens.iter().filter(|one| !matches!(one.token, Token::Whitespace(_))) {
        let keyword = if let Token::Word(word) = token { word.keyword } else { NoKeyword };
        if !follows_period && !matches!(token, Token::Period | Token::LBracket | Token::LParen) {
            chain.periods = 0;
        }
        let ended = Chain { longest: chain.length(), own: 0, inner: 0, intervals: 0, ..chain };
        match token {
            Token::LParen | Token::LBracket | Token::LBrace => {
                chain.own += usize::from(*token == Token::LBracket);
                // A WITH query.
                relations += usize::from(previous == AS);
                open.push(chain.enter(SPECIAL_CALLS.contains(&previous) && *token == Token::LParen));
            }
            Token::RParen | Token::RBracket | Token::RBrace => {
                let outer = open.pop().unwrap_or_default();
                chain = Chain { inner: outer.inner.max(chain.length()), intervals: 0, ..outer };
            }
            Token::Comma => (chain, relations) = (ended, relations + usize::from(chain.is_in_from)),
            Token::Word(_) => match keyword {
                UNION | INTERSECT | EXCEPT | MINUS | JOIN | APPLY | PIVOT | UNPIVOT => relations += 1,
                FROM if previous != DISTINCT => chain.is_in_from = true,
                SELECT | VALUES | WHERE | GROUP | HAVING | WINDOW | ORDER | SET => chain.is_in_from = false,
                INTERVAL => chain.intervals += 1,
                // The arms of a CASE lie side by side.
                CASE => {
                    open.push(chain.enter(true));
                    chain.awaits_when = true;
                }
                END => {
                    let outer = open.pop().unwrap_or(chain);
                    chain = Chain { inner: outer.inner.max(chain.length()), ..outer };
                }
                WHEN => {
                    let special_calls = chain.special_calls - usize::from(chain.awaits_when);
                    chain = Chain { special_calls, awaits_when: false, ..ended };
                }
                AND | OR | XOR | IS | IN | LIKE | ILIKE | RLIKE | REGEXP | SIMILAR | AT | COLLATE | DIV | NOTNULL
                | NOT | OPERATOR | MEMBER | OVERLAPS => chain.own += 1,
                _ => chain.intervals = 0,
            },
            Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_) => chain.intervals = 0,
            Token::Period => chain.periods += 1,
            _ => chain.own += 1,
        }
        (previous, follows_period) = (keyword, *token == Token::Period);
        let excess = match () {
            () if open.len() > max_levels => format!("is nested too deeply: the limit is {max_levels} levels"),
            () if recursion_limit.is_some() && chain.special_calls + chain.intervals > MAX_SPECIAL_CALLS => {
                format!("is nested too deeply: the limit is {MAX_SPECIAL_CALLS} levels of CAST, TRIM and the like")
            }
            () if chain.periods > MAX_PERIODS => format!("has a name with over {MAX_PERIODS} dots"),
            () if chain.length() > MAX_OPERATORS => {
                format!("chains over {MAX_OPERATORS} operators in one expression; use IN or a join")
            }
            () if relations > MAX_RELATIONS => {
                format!("has over {MAX_RELATIONS} joins, WITH queries and set operations")
            }
            () => continue,
        };
        return Err(Error::of(ErrorClass::LimitExceeded, format!("the statement {excess}")).at(*span));
    }
    Ok(())
}
